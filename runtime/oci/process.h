// The `process` object of a config.json, which `exec` also takes.
#pragma once

#include <sys/ioctl.h>

#include "runtime/support/field.h"
#include "sentry/boot/spec.h"

struct oci_process {
	struct process_spec spec;
	bool terminal;
	struct winsize console_size;
};

struct oci_process oci_process_read(struct field process);
// Sets HOME, if the environment lacks it, from the /etc/passwd under the host directory `root`.
void oci_process_find_home(struct oci_process *process, const char *root);

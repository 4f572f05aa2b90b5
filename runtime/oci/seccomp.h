// The `linux.seccomp` of a config.json: a filter for the guest, which the Sentry runs.
#pragma once

#include "runtime/support/field.h"
#include "sentry/boot/spec.h"

// Does nothing if the profile is absent.
void oci_seccomp_compile(struct field profile, struct process_spec *process);

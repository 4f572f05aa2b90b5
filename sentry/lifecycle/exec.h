// Replacing a task's program.
#pragma once

#include "sentry/loader/arguments.h"

struct file;

struct exec_request {
	struct file *file; // from program_open
	const char *name;
	bool name_will_vanish; // it leads through a descriptor that the exec closes
	struct arguments *arguments;
};

// On success the task has new registers, and the old memory is gone.
MUST_USE long task_exec(struct task *t, const struct exec_request *request);

// The requests that read or change a stopped tracee's registers.
#pragma once

#include "sentry/task/task.h"

// -EIO for a request that is not one of them.
MUST_USE long ptrace_registers(struct task *t, struct task *tracee, long request, uint64_t address,
			       gaddr data);

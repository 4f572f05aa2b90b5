// A syscall's arguments as text, printed by the kinds in its row.
#pragma once

#include "base/text.h"
#include "sentry/syscall/table.h"

// What the call wrote is shown only if `result` says that it succeeded.
void show_arguments(struct text *line, struct task *t, const struct syscall *call,
		    const uint64_t *arguments, long result);

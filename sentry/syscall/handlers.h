// The prototype of every handler: `long sys_NAME(struct task *t, ...)`, from its row.
#pragma once

#include "sentry/syscall/kinds.h"

struct task;

#define PARAMETER(index, kind) , kind_##kind
#define SYSCALL(nr, name, support, ...) \
	long sys_##name(struct task *EACH_KIND(PARAMETER, __VA_ARGS__));
#include "sentry/syscalls.def"
#undef SYSCALL
#undef PARAMETER

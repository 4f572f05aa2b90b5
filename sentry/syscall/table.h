// The rows of syscalls.def, as data.
#pragma once

#include "platform/arch.h"
#include "platform/stub/answers.h"
#include "sentry/syscall/kinds.h"

struct task;

enum { SYSCALLS_MAX = PREFETCH_SYSCALLS };

struct syscall {
	const char *name; // NULL if we lack it
	const char *lacks;
	uint8_t kinds[SYSCALL_ARGUMENTS];
};

extern const struct syscall syscalls[SYSCALLS_MAX];

// Sends every call through syscall_serve_traced from now on.
void syscall_observe(void);
// Serves the call, for --strace and --profile.
long syscall_serve_traced(struct task *t, long nr, const uint64_t *arguments);
// For a call that we lack: names it, once, and gives -ENOSYS.
long syscall_refuse(struct task *t, long nr);

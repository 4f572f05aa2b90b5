// The parts of the Sentry that each kind of CPU supplies, in a folder of its own. Those are also
// the handlers of ptrace and of the syscalls that only that CPU has.
#pragma once

#include "platform/platform.h"

struct task;

// guest_thread_run for a traced task: it obeys single steps and the debug registers.
struct event ptrace_run(struct task *t);
// After a syscall gave EFAULT. If a vsyscall made it, that gets SIGSEGV instead of returning.
void vsyscall_raise_fault(struct task *t);

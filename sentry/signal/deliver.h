// What a task does about its signals on its way back to the guest.
#pragma once

#include "platform/platform.h"
#include "sentry/task/signal.h"

// Before going back to the guest: stops, dies or enters handlers, and restarts or fails an
// interrupted syscall.
void signals_handle(struct task *t);
void fault_handle(struct task *t, const struct event *fault);
// Pushes a frame and points the registers at the handler. `mask` is what sigreturn restores.
MUST_USE long signal_enter_handler(struct task *t, const struct signal_action *action,
				   const siginfo_t *info, sigbits mask);
// By each thread of a process that has a core_dump. The task is killed by the time that it returns.
void core_dump_join(struct task *t);

// How a syscall sleeps. These have the results of wait_interruptible and wait_killable
// (base/wait.h), and also end the calling task's pin to a CPU if the sleep is long.
#pragma once

#include "base/wait.h"

// While it is set, task_sleep gives -ERESTARTSYS at once: io_uring waits in the handler's place.
extern _Thread_local bool task_must_not_sleep;

// First busy-polls the network, and spins for a moment if a CPU is spare.
MUST_USE long task_sleep(int64_t deadline);
MUST_USE long task_sleep_killable(int64_t deadline);

// Sleeps for as long as `condition` holds, or until the deadline or a fatal signal. The caller
// holds tasks_lock, which is dropped meanwhile.
#define TASK_SLEEP_WHILE_LOCKED(condition, deadline)                                         \
	do {                                                                                 \
		for (long slept_ = 0; (condition) && slept_ == 0; mutex_lock(&tasks_lock)) { \
			mutex_unlock(&tasks_lock);                                           \
			slept_ = task_sleep_killable(deadline);                              \
		}                                                                            \
	} while (0)

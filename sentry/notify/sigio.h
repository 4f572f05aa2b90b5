// Signals about files: O_ASYNC, leases and F_NOTIFY, to the owner that F_SETOWN names.
//
// Locking: readiness changes under locks that rank after tasks_lock, so a signal is first noted,
//          and sent when the syscall that caused it returns, or else by the timer thread.
#pragma once

#include "fs/vfs/file.h"
#include <poll.h>

struct task;

// To wake a file's sigio_waitq with, for a signal that says POLL_HUP.
#define SIGIO_HANG_UP (POLLIN | POLLREMOVE)

extern atomic_bool sigio_is_due;
void sigio_send_due(void);

// Call it with no lock held.
static inline void sigio_flush(void)
{
	if (unlikely(atomic_load_explicit(&sigio_is_due, memory_order_relaxed)))
		sigio_send_due();
}

// `who` is numbered as `t` sees it; 0 is nobody.
MUST_USE long sigio_set_owner(struct task *t, struct file *file, struct f_owner_ex who);
struct f_owner_ex sigio_owner(struct task *t, struct file *file);
// Makes the caller's process the owner if there is none. Signals will name `fd`.
MUST_USE long sigio_claim(struct task *t, struct file *file, int fd);
MUST_USE long sigio_set_signal(struct file *file, int signal);
int sigio_signal(struct file *file);
// Sets or clears O_ASYNC. A file whose readiness never changes ignores it.
MUST_USE long sigio_set_async(struct file *file, int fd, bool on);

struct snapshot;
MUST_USE long sigio_snapshot(struct snapshot *s, struct file *file);

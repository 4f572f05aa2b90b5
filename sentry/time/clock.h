// The clocks that a guest can name: the host's own, and the CPU time of a thread or a process.
#pragma once

#include "sentry/task/task.h"

// The low bits of a CPU clock's id.
enum cpu_measure { CPU_PROFILE, CPU_USER, CPU_SCHEDULED };

struct guest_clock {
	clockid_t host;		 // if there is no `process`
	struct process *process; // a reference, for a CPU clock
	struct task *thread;	 // a reference, if it counts one thread only
	enum cpu_measure measure;
};

enum clock_use { CLOCK_TO_READ, CLOCK_TO_WAIT };

// -EINVAL if there is no such clock, -EOPNOTSUPP if it cannot be waited for.
MUST_USE long guest_clock_open(struct task *t, clockid_t id, enum clock_use use,
			       struct guest_clock *out);
struct guest_clock guest_clock_of_process(struct process *process, enum cpu_measure measure);
// Hold no lock.
void guest_clock_close(struct guest_clock *clock);
#define GUEST_CLOCK(name) CLEANUP(guest_clock_close) struct guest_clock name = { 0 }

// -ESRCH once the thread has exited or the process has been reaped.
int64_t guest_clock_read_locked(const struct guest_clock *clock);
int64_t guest_clock_read(const struct guest_clock *clock);

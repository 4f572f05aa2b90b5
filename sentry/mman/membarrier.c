// membarrier. A thread that the host interrupts has passed a barrier, which also serialises its
// instructions. So has one that is in the Sentry or in a futex wait.
#include <linux/membarrier.h>

#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"

enum { GET_REGISTRATIONS = 1 << 9 };

#define REGISTRATIONS                                                                           \
	(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED | MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED | \
	 MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE)
// Each expedited command is the bit below its registration.
#define COMMANDS (MEMBARRIER_CMD_GLOBAL | REGISTRATIONS | REGISTRATIONS >> 1 | GET_REGISTRATIONS)

// The host interrupts a running stub as soon as it is signalled. One that has not answered by now
// was waiting for a CPU, or has been interrupted and is stalling.
#define PATIENCE (10 * MILLISECOND)

static bool are_past_barrier(struct task *t, int command, bool asks)
{
	if (command >= MEMBARRIER_CMD_PRIVATE_EXPEDITED)
		return space_is_past_barrier(t->mm->space, asks);
	bool all = true;
	GUARD(&tasks_lock);
	TASK_FOR_EACH_LOCKED(other, pid_ns_first(t))
		if (other->thread &&
		    (command == MEMBARRIER_CMD_GLOBAL || other->mm->barriers & command << 1))
			all &= guest_thread_is_past_barrier(other->thread, asks);
	return all;
}

long sys_membarrier(struct task *t, int command, unsigned flags, int cpu)
{
	if (flags || command & ~COMMANDS || command & (command - 1))
		return -EINVAL;
	if (command == MEMBARRIER_CMD_QUERY)
		return COMMANDS;
	if (command == GET_REGISTRATIONS) // where Linux lets the stronger one imply the plain one
		return t->mm->barriers |
		       (t->mm->barriers & MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE
				? MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED
				: 0);
	if (command & REGISTRATIONS) {
		t->mm->barriers |= (unsigned)command;
		return 0;
	}
	if (command >= MEMBARRIER_CMD_PRIVATE_EXPEDITED && !(t->mm->barriers & command << 1))
		return -EPERM;
	bool have_come = are_past_barrier(t, command, true);
	int64_t deadline = deadline_after(PATIENCE);
	for (int64_t pause = MICROSECOND; !have_come && clock_now() < deadline; pause *= 2) {
		wait_uninterruptible(deadline_after(pause));
		have_come = are_past_barrier(t, command, false);
	}
	return 0;
}

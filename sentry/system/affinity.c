// CPU affinity.
#include "platform/platform.h"
#include "sentry/machine.h"
#include "sentry/syscall/handlers.h"
#include "sentry/system/priority.h"
#include "sentry/task/cgroup.h"
#include "sentry/uaccess/copy.h"
#include <sched.h>

static size_t affinity_words(void)
{
	return ((size_t)machine.cpus + 63) / 64;
}

long sys_sched_getaffinity(struct task *t, pid_t pid, unsigned size, gaddr mask_at)
{
	size_t needed = affinity_words() * sizeof(uint64_t);
	if (size < needed || size % sizeof(uint64_t))
		return -EINVAL;
	struct scheduling now;
	TRY(scheduling_of(t, pid, &now));
	TRY(copy_out(t, mask_at, now.affinity, needed));
	return (long)needed;
}

long sys_sched_setaffinity(struct task *t, pid_t pid, unsigned size, gaddr mask_at)
{
	struct scheduling every, wanted = { 0 };
	scheduling_init(&every);
	TRY(copy_in(t, wanted.affinity, mask_at, MIN(size, affinity_words() * sizeof(uint64_t))));
	bool any = false;
	GUARD(&tasks_lock);
	struct task *target = task_find_locked(t, pid);
	if (!target)
		return -ESRCH;
	if (!priority_may_change_locked(t, target))
		return -EPERM;
	for (size_t i = 0; i < affinity_words(); i++) {
		wanted.affinity[i] &= every.affinity[i] & ~target->process->cgroup->barred_cpus[i];
		any |= wanted.affinity[i] != 0;
	}
	if (!any)
		return -EINVAL;
	if (target->thread &&
	    guest_thread_set_affinity(target->thread, wanted.affinity, machine.cpus) == -EINVAL)
		return -EINVAL; // the container's cpuset has none of them
	for (size_t i = 0; i < affinity_words(); i++)
		target->scheduling.affinity[i] = wanted.affinity[i];
	return 0;
}

// Where its stub does not tell, threads are spread by their ids, so that per-CPU tables in the
// guest still share the load.
static int allowed_cpu_locked(const struct task *t, int start)
{
	start = start < 0 ? pid_number(t->pid, task_pid_ns(t)) : start;
	for (int i = 0; i < machine.cpus; i++) {
		int cpu = (start + i) % machine.cpus;
		if (t->scheduling.affinity[cpu / 64] >> (cpu % 64) & 1)
			return cpu;
	}
	return 0;
}

int task_cpu_locked(const struct task *t)
{
	return allowed_cpu_locked(t, t->thread ? guest_thread_cpu(t->thread) : -1);
}

static int cpu_of(const struct task *t)
{
	int found = guest_thread_find_cpu(t->thread);
	GUARD(&tasks_lock);
	return allowed_cpu_locked(t, found);
}

long sys_getcpu(struct task *t, gaddr cpu_at, gaddr node_at)
{
	int cpu = cpu_of(t), node = 0;
	if (!gaddr_is_null(cpu_at))
		TRY(copy_out(t, cpu_at, &cpu, sizeof cpu));
	return gaddr_is_null(node_at) ? 0 : copy_out(t, node_at, &node, sizeof node);
}

void scheduling_init(struct scheduling *scheduling)
{
	*scheduling = (struct scheduling){ .policy = SCHED_OTHER };
	for (int cpu = 0; cpu < machine.cpus; cpu++)
		scheduling->affinity[cpu / 64] |= UINT64_C(1) << (cpu % 64);
}

void scheduling_apply_locked(const struct task *t)
{
	const struct scheduling *now = &t->scheduling;
	if (!t->thread)
		return;
	IGNORE(guest_thread_set_affinity(t->thread, now->affinity, machine.cpus));
	if (now->policy != SCHED_OTHER || now->nice)
		IGNORE(guest_thread_set_priority(t->thread, now->policy, now->nice));
}

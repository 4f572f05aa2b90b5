// A guest thread's affinity and priority, which are its stub's on the host.
//
// The guest's CPUs are ours in order, and its nice values count from our own. The host lets the
// Sentry lower a stub's priority, but never raise it above that with which we started. A clone
// inherits both on the host too. Sentry threads keep their priority, since they share locks.

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "platform/thread.h"

static int own_policy, own_nice;

void scheduling_read_own(void)
{
	own_policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
	own_nice = getpriority(PRIO_PROCESS, 0);
}

long guest_thread_set_priority(struct guest_thread *thread, int policy, int nice)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t unused[7];
	} attributes = { sizeof attributes, (uint32_t)policy,
			 .nice = MIN(own_nice + nice, PRIO_MAX - 1) };
	if (own_policy == SCHED_IDLE || (own_policy == SCHED_BATCH && policy == SCHED_OTHER))
		attributes.policy = (uint32_t)own_policy;
	TRY(HOST(syscall(SYS_sched_setattr, thread->pid, &attributes, 0)));
	thread->has_priority = true;
	return 0;
}

// The guest's number for each of our CPUs is its place among them. It may count more than we have
// left.
static cpu_set_t host_cpus_of(const uint64_t *mask, int count)
{
	cpu_set_t chosen = { 0 };
	int ours = CPU_COUNT(&host_cpus);
	for (int cpu = 0, place = 0; cpu < CPU_SETSIZE && place < ours; cpu++) {
		if (!CPU_ISSET(cpu, &host_cpus))
			continue;
		for (int number = place++; number < count; number += ours)
			if (mask[number / 64] >> number % 64 & 1)
				CPU_SET(cpu, &chosen);
	}
	return chosen;
}

long guest_thread_set_affinity(struct guest_thread *thread, const uint64_t *mask, int count)
{
	cpu_set_t chosen = host_cpus_of(mask, count);
	bool binds = !CPU_EQUAL(&chosen, &host_cpus);
	GUARD(&thread->affinity_lock);
	if (binds)
		TRY(HOST(sched_setaffinity(thread->pid, sizeof chosen, &chosen)));
	else if (thread->is_bound)
		host_unpin(thread->pid);
	thread->is_bound = binds;
	return 0;
}

static int place_of(long cpu)
{
	int place = 0;
	if (cpu < 0 || cpu >= CPU_SETSIZE || !CPU_ISSET(cpu, &host_cpus))
		return -1;
	while (cpu--)
		place += CPU_ISSET(cpu, &host_cpus);
	return place;
}

int guest_thread_cpu(struct guest_thread *thread)
{
	return thread->slot ? place_of(READ_ONCE(thread->slot->event_cpu)) : -1;
}

int guest_thread_find_cpu(struct guest_thread *thread)
{
	return platform->find_cpu ? place_of(platform->find_cpu(thread)) : guest_thread_cpu(thread);
}

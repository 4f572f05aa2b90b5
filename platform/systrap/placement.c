#include "platform/systrap/placement.h"

#include <sched.h>

#include "platform/systrap/spin.h"
#include "platform/thread.h"

enum { NO_CPU = -1, TURNS_APART_MAX = 8, TURNS_CROWDED_MAX = 16 };

static int cpu_count;
static _Atomic int stubs_on[CPU_SETSIZE]; // awake ones, by where they last said that they ran

void placement_init(int cpus)
{
	cpu_count = cpus;
	host_cpus_read();
}

void placement_move_to(unsigned cpu)
{
	cpu_set_t only = { 0 };
	if (!CPU_ISSET(cpu, &host_cpus))
		return;
	CPU_SET(cpu, &only);
	if (sched_setaffinity(0, sizeof only, &only) == 0)
		sched_setaffinity(0, sizeof host_cpus, &host_cpus);
}

static void count_on(struct placement *placement, int cpu)
{
	unsigned now = cpu < CPU_SETSIZE ? (unsigned)(cpu + 1) : 0;
	if (placement->counted_on == now)
		return;
	if (placement->counted_on)
		stubs_on[placement->counted_on - 1]--;
	if (now)
		stubs_on[cpu]++;
	placement->counted_on = now;
}

void placement_leave(struct placement *placement)
{
	count_on(placement, NO_CPU);
}

// One without a stub, if stubs share `cpu` although they could fill them all. Else NO_CPU.
static int emptier_cpu(int cpu)
{
	if (cpu >= CPU_SETSIZE || stubs_on[cpu] < 2 || !spin_guests_fill_cpus())
		return NO_CPU;
	for (int other = 0, seen = 0; other < CPU_SETSIZE && seen < cpu_count; other++) {
		if (!CPU_ISSET(other, &host_cpus))
			continue;
		if (!stubs_on[other])
			return other;
		seen++;
	}
	return NO_CPU;
}

// Two pairs on one CPU switch so often that the host finds none of them worth moving to an idle
// one. Gives whether this stub is in such a crowd.
static bool leave_crowd(struct guest_thread *thread, uint16_t there)
{
	struct placement *placement = &thread->state.placement;
	count_on(placement, there);
	int emptier = emptier_cpu(there);
	placement->turns_crowded = emptier == NO_CPU ? 0 : placement->turns_crowded + 1;
	if (placement->turns_crowded >= TURNS_CROWDED_MAX) {
		placement->turns_crowded = 0;
		thread->move_to = (unsigned)emptier + 1;
		count_on(placement, emptier);
		if (current_cpu() != emptier)
			placement_move_to((unsigned)emptier);
	}
	return emptier != NO_CPU;
}

// With no CPU to spare, a turn is cheapest as a plain switch on one CPU. But the host wakes each
// side where it last ran, so a pair that has been split stays split, and pays for two interrupts.
void placement_review(struct guest_thread *thread, struct moment now)
{
	uint16_t there = READ_ONCE(thread->slot->event_cpu);
	unsigned *apart = &thread->state.placement.turns_apart;
	unsigned *together = &thread->state.placement.turns_together;
	*together = there == now.cpu ? MIN(*together + 1, (unsigned)TURNS_TOGETHER_MAX) : 0;
	bool crowded = leave_crowd(thread, there);
	*apart = !*together && !crowded && spin_cpus_are_full(now.cycles) ? *apart + 1 : 0;
	if (*apart >= TURNS_APART_MAX) {
		*apart = 0;
		placement_move_to(there);
	}
}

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

static void move_among(const cpu_set_t *cpus)
{
	if (sched_setaffinity(0, sizeof *cpus, cpus) == 0)
		sched_setaffinity(0, sizeof host_cpus, &host_cpus);
}

void placement_move_to(unsigned cpu)
{
	cpu_set_t only = { 0 };
	if (!CPU_ISSET(cpu, &host_cpus))
		return;
	CPU_SET(cpu, &only);
	move_among(&only);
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

// After a busy spell the host stops looking for an idle CPU, for about 0.1 s, so a pair that shares
// one stays there. Its Sentry thread tries another, and waits twice as long after each try in vain.
static void try_spare_cpu(struct placement *placement, struct moment now)
{
	enum { TURNS_BEFORE_TRY = 16, TRIES_COUNTED_MAX = 12, TURNS_OF_SUCCESS = 256 };
	if (!placement->turns_together) {
		if (++placement->turns_spread == TURNS_OF_SUCCESS)
			placement->tries = 0;
		return;
	}
	placement->turns_spread = 0;
	placement->turns_cramped =
		cpu_count == 1 || spin_cpus_are_full(now.cycles) ? 0 : placement->turns_cramped + 1;
	if (placement->turns_cramped < (unsigned)TURNS_BEFORE_TRY << placement->tries)
		return;
	placement->turns_cramped = placement->turns_together = 0;
	placement->tries = MIN(placement->tries + 1, (unsigned)TRIES_COUNTED_MAX);
	cpu_set_t others = host_cpus;
	CPU_CLR(now.cpu, &others);
	move_among(&others);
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
	try_spare_cpu(&thread->state.placement, now);
}

#include "platform/systrap/placement.h"

#include "base/clock.h"
#include "platform/systrap/spin.h"
#include "platform/thread.h"

enum { NO_CPU = -1, MOVES_BEFORE_HOLD = 3 };
#define HOLD_TIME (20 * MILLISECOND)

static int cpu_count;
static bool has_quota;			  // of fewer CPUs than we may run on
static _Atomic int stubs_on[CPU_SETSIZE]; // awake ones, by where they last said that they ran

void placement_init(int cpus)
{
	cpu_count = cpus;
	host_cpus_read();
	has_quota = cpus < CPU_COUNT(&host_cpus);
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

void placement_release(struct guest_thread *thread)
{
	if (!thread->state.placement.held_until)
		return;
	thread->state.placement.held_until = 0;
	host_unpin(thread->pid);
	host_unpin(0);
}

void placement_leave(struct guest_thread *thread)
{
	placement_release(thread);
	count_on(&thread->state.placement, NO_CPU);
}

// Gives a CPU with no stub, if several share `cpu` although there are enough to fill every CPU.
// Otherwise gives NO_CPU.
static int emptier_cpu(int cpu)
{
	if (has_quota || cpu >= CPU_SETSIZE || stubs_on[cpu] < 2 || !spin_guests_fill_cpus())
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

// Backs off exponentially, since the host may know better and undo each move.
static bool move_is_due(struct placement *placement, bool is_amiss)
{
	enum { MOVES_COUNTED_MAX = 10, TRIPS_OF_SUCCESS = 16 };
	placement->trips_amiss = is_amiss ? placement->trips_amiss + 1 : 0;
	placement->trips_in_place = is_amiss ? 0 : placement->trips_in_place + 1;
	if (placement->trips_in_place == TRIPS_OF_SUCCESS)
		placement->moves = 0;
	if (placement->trips_amiss < 1U << placement->moves)
		return false;
	placement->trips_amiss = 0;
	placement->moves = MIN(placement->moves + 1, (unsigned)MOVES_COUNTED_MAX);
	return true;
}

// The pin is short, since that CPU may get other work.
static void hold_on(struct guest_thread *thread, uint16_t cpu)
{
	if (!host_pin(0, cpu))
		return;
	thread->state.placement.held_until = deadline_after(HOLD_TIME);
	host_pin(thread->pid, cpu);
}

// The host wakes each side where it last ran, so a pair that has been split stays split. And two
// pairs on one CPU switch so often that the host finds no thread worth moving to an idle one.
static void keep_together(struct guest_thread *thread, uint16_t stub_cpu, struct moment now)
{
	struct placement *placement = &thread->state.placement;
	count_on(placement, stub_cpu);
	int emptier = emptier_cpu(stub_cpu);
	bool is_split = stub_cpu != now.cpu && spin_cpus_are_full(now.cycles);
	if (!move_is_due(placement, emptier != NO_CPU || is_split))
		return;
	placement_release(thread);
	if (emptier == NO_CPU && placement->moves > MOVES_BEFORE_HOLD) {
		hold_on(thread, stub_cpu);
		return;
	}
	int home = emptier == NO_CPU ? stub_cpu : emptier;
	if (home != now.cpu && host_pin(0, (unsigned)home))
		host_unpin(0);
	placement->fetches_stub = home != stub_cpu;
	count_on(placement, home);
}

// After a busy spell the host stops looking for an idle CPU, for about 0.1 s, so a pair that shares
// one stays there. Its Sentry thread tries another, and waits twice as long after each try in vain.
static void try_spare_cpu(struct placement *placement, struct moment now)
{
	enum { TRIPS_BEFORE_TRY = 16, TRIES_COUNTED_MAX = 12, TRIPS_OF_SUCCESS = 256 };
	if (!placement->trips_together) {
		if (++placement->trips_spread == TRIPS_OF_SUCCESS)
			placement->tries = 0;
		return;
	}
	placement->trips_spread = 0;
	placement->trips_cramped =
		cpu_count == 1 || spin_cpus_are_full(now.cycles) ? 0 : placement->trips_cramped + 1;
	if (placement->trips_cramped < (unsigned)TRIPS_BEFORE_TRY << placement->tries)
		return;
	placement->trips_cramped = placement->trips_together = 0;
	placement->tries = MIN(placement->tries + 1, (unsigned)TRIES_COUNTED_MAX);
	if (host_keep_off(now.cpu))
		host_unpin(0);
}

void placement_review(struct guest_thread *thread, struct moment now)
{
	struct placement *placement = &thread->state.placement;
	uint16_t stub_cpu = READ_ONCE(thread->slot->event_cpu);
	unsigned *together = &placement->trips_together;
	*together = stub_cpu == now.cpu ? MIN(*together + 1, (unsigned)TRIPS_TOGETHER_MAX) : 0;
	keep_together(thread, stub_cpu, now);
	try_spare_cpu(placement, now);
}

// A clone would inherit a pin.
bool placement_prepare(struct guest_thread *thread, uint16_t cpu)
{
	struct placement *placement = &thread->state.placement;
	if (placement->held_until && (thread->birth || placement->held_until <= clock_now()))
		placement_release(thread);
	if (!placement->fetches_stub || thread->birth)
		return false;
	placement->fetches_stub = false;
	return host_pin(thread->pid, cpu);
}

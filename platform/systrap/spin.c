#include "platform/systrap/spin.h"

#include <sched.h>

#include "platform/thread.h"

enum { RECOUNT_CYCLES = 1000000, RECOUNT_CYCLES_PER_THREAD = 10000 };

// Spinning stops for many times a long delay, so that trying it again costs little.
enum { LONG_DELAY_CYCLES = 2500000, COUNTED_DELAY_MAX = 25000000, REST_PER_DELAY = 10 };

static struct {
	int cpus;
	cpu_set_t allowed;
	_Atomic int awake, spinning;
	// Threads that wait on a futex in their stub do not tell us, so they are counted now and
	// then.
	_Atomic int parked;
	_Atomic uint64_t recount_at, resting_until;
} crowd;

void spin_init(int cpus)
{
	crowd.cpus = cpus;
	sched_getaffinity(0, sizeof crowd.allowed, &crowd.allowed);
}

void spin_count_awake(int change)
{
	crowd.awake += change;
}

static int cpus_wanted(void)
{
	return MAX(crowd.awake - crowd.parked, 1) + crowd.spinning;
}

static void recount_if_due(uint64_t now)
{
	uint64_t due = crowd.recount_at;
	if (now < due || !atomic_compare_exchange_strong(&crowd.recount_at, &due, UINT64_MAX))
		return;
	size_t total;
	crowd.parked = (int)guest_threads_parked(&total);
	crowd.recount_at = now + RECOUNT_CYCLES + total * RECOUNT_CYCLES_PER_THREAD;
}

bool spin_begin(uint64_t now)
{
	if (crowd.cpus == 1 || now < crowd.resting_until)
		return false;
	if (crowd.awake > 1 || crowd.parked)
		recount_if_due(now);
	if (cpus_wanted() >= crowd.cpus)
		return false;
	crowd.spinning++;
	return true;
}

bool spin_may_go_on(void)
{
	return cpus_wanted() <= crowd.cpus;
}

void spin_end(void)
{
	crowd.spinning--;
}

void spin_note_delay(uint32_t cycles)
{
	// A huge one is a counter that runs a little behind on another CPU.
	if (cycles > LONG_DELAY_CYCLES && cycles < INT32_MAX)
		crowd.resting_until =
			__builtin_ia32_rdtsc() +
			(uint64_t)MIN(cycles, (uint32_t)COUNTED_DELAY_MAX) * REST_PER_DELAY;
}

bool spin_cpus_are_full(void)
{
	return crowd.awake - crowd.parked >= crowd.cpus;
}

void spin_move_to(unsigned cpu)
{
	cpu_set_t only = { 0 };
	if (!CPU_ISSET(cpu, &crowd.allowed))
		return;
	CPU_SET(cpu, &only);
	if (sched_setaffinity(0, sizeof only, &only) == 0)
		sched_setaffinity(0, sizeof crowd.allowed, &crowd.allowed);
}

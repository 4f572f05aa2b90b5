#include "platform/systrap/spin.h"

#include "platform/thread.h"

enum { RECOUNT_CYCLES = 1000000, RECOUNT_CYCLES_PER_THREAD = 10000 };

static struct {
	int cpus;
	_Atomic int awake, spinning;
	// Threads that wait on a futex in their stub do not tell us, so they are counted now and
	// then.
	_Atomic int parked;
	_Atomic uint64_t recount_at;
} crowd;

void spin_init(int cpus)
{
	crowd.cpus = cpus;
}

void spin_count_awake(int change)
{
	crowd.awake += change;
}

static int cpus_wanted(void)
{
	return MAX(crowd.awake - crowd.parked, 1) + crowd.spinning;
}

static void recount_if_due(void)
{
	uint64_t now = __builtin_ia32_rdtsc(), due = crowd.recount_at;
	if (now < due || !atomic_compare_exchange_strong(&crowd.recount_at, &due, UINT64_MAX))
		return;
	size_t total;
	crowd.parked = (int)guest_threads_parked(&total);
	crowd.recount_at = now + RECOUNT_CYCLES + total * RECOUNT_CYCLES_PER_THREAD;
}

bool spin_begin(void)
{
	if (crowd.cpus > 1 && crowd.awake > 1)
		recount_if_due();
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

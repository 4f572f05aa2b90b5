#include "platform/systrap/spin.h"

#include "platform/thread.h"

enum { RECOUNT_CYCLES = 1000000, RECOUNT_CYCLES_PER_THREAD = 10000 };

// Long delays fill a leaky bucket, which drains at a quarter of the rate at which time passes. When
// it overflows, spinning stops for REST_CYCLES. One delay alone cannot fill it, because a single
// stall may be the hypervisor's, which no rest would cure.
enum { LONG_DELAY_CYCLES = 2500000, COUNTED_DELAY_MAX = 12000000, BUCKET_SIZE = 15000000 };
enum { LEAK_DIVISOR = 4, REST_CYCLES = 10 * BUCKET_SIZE };

static struct {
	int cpus;
	_Atomic int awake, spinning;
	// Threads that wait without telling us, as of the last recount.
	_Atomic int parked;
	_Atomic uint64_t recount_at, resting_until, bucket_empty_at;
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

static void recount_if_due(uint64_t now)
{
	uint64_t due = crowd.recount_at;
	if ((crowd.awake <= 1 && !crowd.parked) || now < due ||
	    !atomic_compare_exchange_strong(&crowd.recount_at, &due, UINT64_MAX))
		return;
	size_t total;
	crowd.parked = (int)guest_threads_parked(&total);
	crowd.recount_at = now + RECOUNT_CYCLES + total * RECOUNT_CYCLES_PER_THREAD;
}

bool spin_begin(uint64_t now)
{
	if (crowd.cpus == 1 || now < crowd.resting_until)
		return false;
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

int spin_spare_cpus(void)
{
	return crowd.cpus == 1 ? -1 : crowd.cpus - cpus_wanted();
}

void spin_end(void)
{
	crowd.spinning--;
}

void spin_make_way(void)
{
	uint64_t until = __builtin_ia32_rdtsc() + LONG_DELAY_CYCLES;
	if (spin_spare_cpus() < 2 && until > crowd.resting_until)
		crowd.resting_until = until;
}

void spin_note_delay(int32_t cycles)
{
	if (cycles < LONG_DELAY_CYCLES)
		return;
	uint64_t now = __builtin_ia32_rdtsc();
	uint64_t level = (MAX(crowd.bucket_empty_at, now) - now) / LEAK_DIVISOR +
			 MIN((uint64_t)cycles, (uint64_t)COUNTED_DELAY_MAX);
	if (level > BUCKET_SIZE)
		crowd.resting_until = now += REST_CYCLES;
	crowd.bucket_empty_at = now + MIN(level, (uint64_t)BUCKET_SIZE) * LEAK_DIVISOR;
}

bool spin_guests_fill_cpus(void)
{
	return crowd.awake - crowd.parked >= crowd.cpus;
}

bool spin_cpus_are_full(uint64_t now)
{
	recount_if_due(now);
	return spin_guests_fill_cpus() || now < crowd.resting_until;
}

#include "platform/systrap/placement.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#include "base/clock.h"
#include "platform/thread.h"

// Two context switches take about a sixth of this. With longer gaps between crossings, a second CPU
// would double the cost to save less than that.
#define SPIN_GAP_MAX (40 * MICROSECOND)
// The rule is applied again after this many round trips, within these bounds of time.
enum { TRIPS_PER_DECISION = 32 };
#define DECISION_TIME_MIN (250 * MICROSECOND)
#define DECISION_TIME_MAX (5 * MILLISECOND)
// Spinning stops after this many decisions against it in a row. Each counts once for every thread
// that is waiting for a CPU, and at least once.
enum { PATIENCE = 4 };
#define COUNT_LIFE MILLISECOND
#define PIN_TIME (5 * MILLISECOND)

static int cpu_count;
static hostfd host_load = { -1 };

void platform_open_host_load(void)
{
	host_load.raw = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
}

void placement_init(int cpus)
{
	cpu_count = cpus;
	host_cpus_read();
}

// The line reads like "0.20 0.18 0.12 3/180 1206", where 3 threads are runnable now. A host that
// does not tell counts as full.
static int spare_cpus(void)
{
	char line[128] = "";
	if (cpu_count > 1 && host_load.raw >= 0)
		IGNORE(preadv2(host_load.raw, &(struct iovec){ line, sizeof line - 1 }, 1, 0, 0));
	const char *slash = strchr(line, '/');
	const char *field = slash ? memrchr(line, ' ', (size_t)(slash - line)) : NULL;
	int runnable = field ? (int)strtol(field, NULL, 10) : 0;
	return runnable > 0 ? cpu_count - runnable : INT_MIN;
}

// A thread that has just answered us, as the gofer does, may have lost this CPU before it could
// sleep, and the host counts it until it has had a turn. A spinning thread never gives it one.
static int recount_spare_cpus(void)
{
	int spare = spare_cpus();
	if (spare >= 0)
		return spare;
	sched_yield();
	return spare_cpus();
}

// A count costs nearly as much as a crossing, so the last one serves all pairs for a while. But
// none begins to spin without its own.
static int recent_spare_cpus(int64_t now, bool would_spin)
{
	static _Atomic int64_t counted_at;
	static _Atomic int last;
	int spare = last;
	if (now - counted_at < COUNT_LIFE && (spare < 0 || !would_spin))
		return spare;
	counted_at = now;
	spare = spare_cpus();
	last = spare;
	return spare;
}

// A pair that is crossing ends its pin in time. The slack keeps the timer of each wait beyond the
// host's next tick, where it is cheap to set.
int64_t placement_deadline(const struct placement *placement)
{
	return placement->pinned_at ? placement->pinned_at + 2 * PIN_TIME : NEVER;
}

void placement_unpin(struct guest_thread *thread)
{
	if (!thread->state.placement.pinned_at)
		return;
	thread->state.placement.pinned_at = 0;
	host_unpin(0);
	GUARD(&thread->affinity_lock);
	if (!thread->is_bound)
		host_unpin(thread->pid);
}

static bool decision_is_due(const struct placement *placement, int64_t elapsed)
{
	return elapsed >=
	       (placement->trips < TRIPS_PER_DECISION ? DECISION_TIME_MAX : DECISION_TIME_MIN);
}

// Only now are both sides known to be in the host's count, unless the stub is asleep again already.
void placement_after_pass(struct guest_thread *thread)
{
	struct placement *placement = &thread->state.placement;
	int64_t now = placement->passed_at = clock_now(), elapsed = now - placement->decided_at;
	placement->trips++;
	if (now - placement->pinned_at >= PIN_TIME)
		placement_unpin(thread);
	if (!decision_is_due(placement, elapsed) ||
	    thread->slot->owner == (OWNER_SENTRY | PEER_SLEEPS))
		return;
	bool would_spin = elapsed < placement->trips * SPIN_GAP_MAX;
	bool is_spinning = placement_spin_cycles(placement);
	int spare = is_spinning ? recount_spare_cpus() : recent_spare_cpus(now, would_spin);
	int left = is_spinning ? placement->patience + MIN(spare, -1) : 0;
	placement->patience = would_spin && spare >= 0 ? PATIENCE : MAX(left, 0);
	placement->spare_cpus = spare;
	placement->decided_at = now;
	placement->trips = 0;
	if (!placement->patience || !placement->is_together)
		return;
	placement_unpin(thread);
	if (host_keep_off(placement->shared_cpu))
		host_unpin(0);
}

void placement_after_return(struct guest_thread *thread)
{
	struct placement *placement = &thread->state.placement;
	uint16_t stub_cpu = READ_ONCE(thread->slot->event_cpu), own_cpu = current_cpu();
	placement->is_together = stub_cpu == own_cpu;
	if (placement->is_together)
		placement->shared_cpu = own_cpu;
	if (placement->is_together || placement->patience || thread->birth)
		return;
	int64_t now = clock_now();
	if (now - placement->passed_at > DECISION_TIME_MIN) // the guest is computing or waiting
		return;
	// The stub has the larger cache to lose. But a full host moves a thread to even out its
	// load, so there the other side follows.
	bool stub_follows =
		!thread->is_bound && placement->spare_cpus < 0 && stub_cpu == placement->shared_cpu;
	uint16_t cpu = stub_follows ? own_cpu : stub_cpu;
	if (!host_pin(0, cpu))
		return;
	placement->pinned_at = now;
	GUARD(&thread->affinity_lock);
	if (!thread->is_bound)
		host_pin(thread->pid, cpu);
}

bool placement_may_spin_alone(const struct placement *placement)
{
	return placement->spare_cpus >= -1;
}

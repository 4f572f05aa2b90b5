#include "sentry/system/throttle.h"

#include "fs/goferfs/client.h"
#include "platform/platform.h"
#include "sentry/system/load.h"

#define CHARGE_INTERVAL (2 * MILLISECOND)
#define LOOK_INTERVAL_MIN (5 * MILLISECOND)
#define DEFAULT_PERIOD (100 * MILLISECOND)

// A thread that serves one container's tasks never serves another's (worker.c).
static _Thread_local int64_t charged_ns, charged_at;

void throttle_charge(struct task *t)
{
	if (!t->container->throttle.is_on)
		return;
	int64_t used = clock_read(CLOCK_THREAD_CPUTIME_ID);
	if (charged_ns || t->fork_server) // the first container's may be from before the pod
		t->container->throttle.sentry_ns += used - charged_ns;
	charged_ns = used;
}

// Those that only compute would otherwise take all of the quota, and starve the others.
static void recall_others_locked(struct task *t)
{
	TASK_FOR_EACH_LOCKED(other, pid_ns_first(t))
		if (other != t && other->container == t->container && other->thread &&
		    !guest_thread_is_parked(other->thread))
			guest_thread_recall(other->thread);
}

// The host gives a period's quota all at once, so the bucket holds two: then a container that
// only computes is never held up by both.
static void look(struct task *t, struct limits limits, int64_t period)
{
	struct cpu_throttle *it = &t->container->throttle;
	int64_t gofer_ns = 0;
	GOFER_REPLY(reply, &gofer_ns, sizeof gofer_ns);
	IGNORE(gofer_call(it->gofer, &(struct gofer_request){ GOFER_CPU_TIME }, &reply));
	struct usage stubs = usage_measure(t);
	GUARD(&tasks_lock);
	it->gofer_ns = MAX(it->gofer_ns, gofer_ns);
	int64_t used = stubs.user_ns + stubs.system_ns + it->sentry_ns + it->gofer_ns;
	int64_t now = clock_now();
	double rate = (double)limits.cpu_quota_us * MICROSECOND / (double)period;
	int busy_cpus = (int)MIN((int64_t)machine.cpus, 2 * t->container->root.tasks);
	int64_t gap = cpu_bucket_settle(&it->bucket, now, used, rate, 2 * period, busy_cpus);
	it->is_over = it->bucket.credit_ns < 0;
	it->next_look = now + MAX(MIN(gap, period), LOOK_INTERVAL_MIN);
	if (it->is_over)
		recall_others_locked(t);
}

// One task looks for all. The others go by the last result meanwhile.
static void look_if_due(struct task *t, int64_t now)
{
	struct cpu_throttle *it = &t->container->throttle;
	int64_t due = it->next_look;
	if (now < due ||
	    !atomic_compare_exchange_strong(&it->next_look, &due, now + LOOK_INTERVAL_MIN))
		return;
	struct limits limits = limits_of(t);
	if (limits.cpu_quota_us)
		look(t, limits, MIN(limits.cpu_period_us, 1000000) * 1000 ?: DEFAULT_PERIOD);
}

void throttle_wait(struct task *t)
{
	struct cpu_throttle *it = &t->container->throttle;
	while (it->is_on && READ_ONCE(t->container->limits.cpu_quota_us)) {
		int64_t now = clock_now();
		if (now - charged_at >= CHARGE_INTERVAL) {
			charged_at = now;
			throttle_charge(t);
		}
		look_if_due(t, now);
		if (!it->is_over || wait_killable(it->next_look) == -EINTR)
			return;
	}
}

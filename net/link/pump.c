#include "net/link/pump.h"

#include "base/clock.h"
#include "base/host.h"

// A stream is STREAM_BYTES in large frames within STREAM_TIME.
enum { LARGE_FRAME = 48 << 10, STREAM_BYTES = 2 << 20 };
#define STREAM_TIME (10 * MILLISECOND)
#define PUMP_INTERVAL (200 * MICROSECOND)

void pump_init(struct pump *pump, struct net_ns *ns, bool (*send)(struct pump *pump))
{
	*pump = (struct pump){ ns, send, .may_run = CPU_COUNT(&host_cpus) > 1 };
}

void pump_stop(struct pump *pump)
{
	pump->may_run = false;
	pump->runs_until = 0;
}

struct stroke {
	bool is_last, has_more;
	int task_cpu;
};

static struct stroke pump_once(struct pump *pump)
{
	NET_GUARD(pump->ns);
	pump->running = pump->ns->now < pump->runs_until;
	struct stroke stroke = { .is_last = !pump->running, .task_cpu = pump->task_cpu };
	stroke.has_more = pump->send(pump);
	return stroke;
}

static void *run(void *pump)
{
	_Atomic uint32_t never = 0;
	int avoided = -1;
	for (struct stroke stroke; !(stroke = pump_once(pump)).is_last; avoided = stroke.task_cpu) {
		// The host would often wake the pump beside the task, which it would only hold up.
		if (stroke.task_cpu != avoided)
			host_keep_off((unsigned)stroke.task_cpu);
		if (!stroke.has_more)
			host_futex_wait(&never, 0, deadline_after(PUMP_INTERVAL), false);
	}
	return NULL;
}

void pump_count(struct pump *pump, size_t len)
{
	int64_t now = pump->ns->now;
	if (len < LARGE_FRAME)
		return;
	if (now - pump->recent_since > STREAM_TIME) {
		pump->recent_since = now;
		pump->recent_bytes = 0;
	}
	pump->recent_bytes += len;
	if (pump->recent_bytes < STREAM_BYTES || !pump->may_run)
		return;
	pump->recent_since = 0;
	pump->runs_until = now + 2 * STREAM_TIME;
	pump->running = pump->running || host_thread_start(run, pump) >= 0;
}

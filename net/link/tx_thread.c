#include "net/link/tx_thread.h"

#include "base/clock.h"
#include "base/host.h"

// A stream is STREAM_BYTES in large frames within STREAM_TIME.
enum { LARGE_FRAME = 48 << 10, STREAM_BYTES = 2 << 20 };
#define STREAM_TIME (10 * MILLISECOND)
#define SEND_INTERVAL (200 * MICROSECOND)

void tx_thread_init(struct tx_thread *tx_thread, struct net_ns *ns,
		    bool (*send)(struct tx_thread *tx_thread))
{
	*tx_thread = (struct tx_thread){ ns, send, .may_run = CPU_COUNT(&host_cpus) > 1 };
}

void tx_thread_stop(struct tx_thread *tx_thread)
{
	tx_thread->may_run = false;
	tx_thread->runs_until = 0;
}

struct pass {
	bool is_last, has_more;
	int task_cpu;
};

static struct pass send_once(struct tx_thread *tx_thread)
{
	NET_GUARD(tx_thread->ns);
	tx_thread->running = tx_thread->ns->now < tx_thread->runs_until;
	struct pass pass = { .is_last = !tx_thread->running, .task_cpu = tx_thread->task_cpu };
	pass.has_more = tx_thread->send(tx_thread);
	return pass;
}

static void *run(void *tx_thread)
{
	_Atomic uint32_t never = 0;
	int avoided = -1;
	for (struct pass pass; !(pass = send_once(tx_thread)).is_last; avoided = pass.task_cpu) {
		// The host tends to wake this thread on the task's CPU, where it would only delay
		// the task.
		if (pass.task_cpu != avoided)
			host_keep_off((unsigned)pass.task_cpu);
		if (!pass.has_more)
			host_futex_wait(&never, 0, deadline_after(SEND_INTERVAL), false);
	}
	return NULL;
}

void tx_thread_count(struct tx_thread *tx_thread, size_t len)
{
	int64_t now = tx_thread->ns->now;
	if (len < LARGE_FRAME)
		return;
	if (now - tx_thread->recent_since > STREAM_TIME) {
		tx_thread->recent_since = now;
		tx_thread->recent_bytes = 0;
	}
	tx_thread->recent_bytes += len;
	if (tx_thread->recent_bytes < STREAM_BYTES || !tx_thread->may_run)
		return;
	tx_thread->recent_since = 0;
	tx_thread->runs_until = now + 2 * STREAM_TIME;
	tx_thread->running = tx_thread->running || host_thread_start(run, tx_thread) >= 0;
}

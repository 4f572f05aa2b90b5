// The Sentry's threads, one for each task. A few wait idle, so that a fork need not start one.

#include "sentry/lifecycle/lifecycle.h"

enum { IDLE_WORKERS_MAX = 8 };

struct worker {
	struct waiter waiter;
	// Under the pool's lock.
	struct list_node node;
	struct task *task;
	bool dismissed;
};

static struct {
	struct mutex lock; // RANK_LEAF
	struct list idle;
	size_t idle_count;
} pool = { .lock = MUTEX_INIT(RANK_LEAF) };

// False if the worker is dismissed.
static bool await_task(struct worker *worker, struct task **out)
{
	waiter_set_current(&worker->waiter);
	for (;; wait_uninterruptible(NEVER)) {
		GUARD(&pool.lock);
		*out = MOVE(worker->task);
		if (*out || worker->dismissed)
			return *out;
	}
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	for (struct task *t; await_task(worker, &t); worker_put(worker)) {
		task_run(t);
		waiter_set_current(&worker->waiter);
		task_put(t);
	}
	waiter_set_current(NULL);
	mem_free(worker);
	return NULL;
}

static struct worker *take_idle(void)
{
	GUARD(&pool.lock);
	struct worker *worker = LIST_FIRST_ITEM(&pool.idle, struct worker, node);
	if (worker) {
		list_remove(&pool.idle, &worker->node);
		pool.idle_count--;
	}
	return worker;
}

long worker_claim(struct worker **out)
{
	struct worker *worker = take_idle();
	if (!worker) {
		worker = NEW(&kernel_account, struct worker);
		if (!worker || host_thread_start(work, worker) < 0) {
			mem_free(worker);
			return -EAGAIN;
		}
	}
	*out = worker;
	return 0;
}

void worker_put(struct worker *worker)
{
	GUARD(&pool.lock);
	if (pool.idle_count < IDLE_WORKERS_MAX) {
		list_prepend(&pool.idle, &worker->node);
		pool.idle_count++;
	} else {
		worker->dismissed = true;
		waiter_wake(&worker->waiter);
	}
}

void worker_start(struct worker *worker, struct task *t)
{
	GUARD(&pool.lock);
	worker->task = task_get(t);
	waiter_wake(&worker->waiter);
}

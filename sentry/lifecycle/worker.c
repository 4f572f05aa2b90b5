// The Sentry's threads, one for each task. A few wait idle, so that a fork need not start one.
//
// Each keeps to one container, because it may be in that container's host cgroup, which it has from
// the thread that started it.

#include "sentry/lifecycle/fork_server.h"
#include "sentry/lifecycle/lifecycle.h"

enum { IDLE_WORKERS_MAX = 8 };

struct worker {
	struct waiter waiter;
	pid_t container; // the pid of its fork server, or 0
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
	mem_choose_arena();
	for (struct task *t; await_task(worker, &t); worker_put(worker)) {
		task_run(t);
		waiter_set_current(&worker->waiter);
		task_put(t);
	}
	waiter_set_current(NULL);
	mem_free(worker);
	return NULL;
}

static struct worker *take_idle(pid_t container)
{
	GUARD(&pool.lock);
	LIST_FOR_EACH(worker, &pool.idle, struct worker, node) {
		if (worker->container == container) {
			list_remove(&pool.idle, &worker->node);
			pool.idle_count--;
			return worker;
		}
	}
	return NULL;
}

long worker_claim(const struct task *t, struct worker **out)
{
	pid_t container = t->fork_server ? fork_server_host_pid(t->fork_server) : 0;
	struct worker *worker = take_idle(container);
	if (!worker) {
		worker = NEW(&kernel_account, struct worker);
		if (!worker || host_thread_start(work, worker) < 0) {
			mem_free(worker);
			return -EAGAIN;
		}
		worker->container = container;
	}
	*out = worker;
	return 0;
}

void worker_put(struct worker *worker)
{
	GUARD(&pool.lock);
	list_prepend(&pool.idle, &worker->node);
	if (pool.idle_count < IDLE_WORKERS_MAX) {
		pool.idle_count++;
		return;
	}
	struct worker *oldest = container_of(pool.idle.last, struct worker, node);
	list_remove(&pool.idle, &oldest->node);
	oldest->dismissed = true;
	waiter_wake(&oldest->waiter);
}

void worker_start(struct worker *worker, struct task *t)
{
	GUARD(&pool.lock);
	worker->task = task_get(t);
	waiter_wake(&worker->waiter);
}

#include "sentry/lifecycle/nursery.h"

#include "platform/shortcuts.h"

struct nursery {
	struct ref ref;		     // its thread holds one
	struct guest_thread *parent; // its thread's
	pid_t host_pid;
	struct waiter waiter; // its thread's; marked killed if the parent dies
	struct waitq changed;

	struct mutex lock; // RANK_LEAF; covers the rest
	struct guest_thread *spare;
	uint64_t failures;
	bool wanted, closed;
};

void nursery_put(struct nursery *nursery)
{
	if (ref_put(&nursery->ref))
		mem_free(nursery);
}

// 1 if it is time to fork, 0 if not yet, or -EAGAIN once it is closed.
static long next_step(struct nursery *nursery)
{
	GUARD(&nursery->lock);
	if (nursery->closed || nursery->waiter.killed)
		return -EAGAIN;
	return nursery->wanted && !nursery->spare;
}

// `spare` is NULL if the fork failed. Then the next waits for demand.
static void deliver(struct nursery *nursery, struct guest_thread *spare)
{
	GUARD(&nursery->lock);
	nursery->spare = spare;
	nursery->wanted = false;
	nursery->failures += !spare;
}

static long keep_stocked(struct nursery *nursery)
{
	TRY(guest_thread_attach(nursery->parent, &nursery->waiter));
	for (;;) {
		guest_thread_set_asleep(nursery->parent, true);
		while (!TRY(next_step(nursery)))
			IGNORE(wait_killable(NEVER));
		guest_thread_set_asleep(nursery->parent, false);
		struct guest_thread *spare = NULL;
		IGNORE(guest_thread_clone(nursery->parent, false, &spare));
		deliver(nursery, spare);
		waitq_wake(&nursery->changed, WAIT_ANY_EVENT);
	}
}

static struct guest_thread *close_and_take_spare(struct nursery *nursery)
{
	GUARD(&nursery->lock);
	nursery->closed = true;
	return MOVE(nursery->spare);
}

void nursery_close(struct nursery *nursery)
{
	OWNED(guest_thread) spare = close_and_take_spare(nursery);
	waiter_wake(&nursery->waiter);
	waitq_wake(&nursery->changed, WAIT_ANY_EVENT);
}

static void *run_nursery(void *argument)
{
	struct nursery *nursery = argument;
	waiter_set_current(&nursery->waiter);
	IGNORE(keep_stocked(nursery));
	nursery_close(nursery);
	guest_thread_put(nursery->parent);
	waiter_set_current(NULL);
	nursery_put(nursery);
	return NULL;
}

long nursery_new(struct nursery **out)
{
	OWNED(guest_thread) parent = NULL;
	TRY(guest_thread_fresh(&parent));
	SCRATCH struct nursery *nursery = NEW(&kernel_account, struct nursery);
	if (!nursery)
		return -ENOMEM;
	ref_init(&nursery->ref);
	ref_get(&nursery->ref);
	waitq_init(&nursery->changed);
	mutex_init(&nursery->lock, RANK_LEAF);
	nursery->parent = parent;
	nursery->host_pid = space_host_pid(guest_thread_space(parent));
	TRY(host_thread_start(run_nursery, nursery));
	IGNORE(MOVE(parent));
	*out = MOVE(nursery);
	return 0;
}

pid_t nursery_host_pid(const struct nursery *nursery)
{
	return nursery->host_pid;
}

// 1 if it took the spare, 0 if there is none yet. *failures is how many the caller has seen.
static long try_take(struct nursery *nursery, uint64_t *failures, struct guest_thread **out)
{
	GUARD(&nursery->lock);
	*failures = MIN(*failures, nursery->failures);
	if (nursery->closed || (!nursery->spare && nursery->failures != *failures))
		return -EAGAIN;
	nursery->wanted = true; // this one, or one ahead
	waiter_wake(&nursery->waiter);
	if (!nursery->spare)
		return 0;
	*out = MOVE(nursery->spare);
	return 1;
}

long nursery_take(struct nursery *nursery, struct guest_thread **out)
{
	if (!nursery)
		return guest_thread_fresh(out);
	WAITING_ON(&nursery->changed, WAIT_ANY_EVENT);
	uint64_t failures = UINT64_MAX;
	while (!TRY(try_take(nursery, &failures, out)))
		TRY(wait_killable(NEVER));
	return 0;
}

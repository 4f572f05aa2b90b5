#include "sentry/lifecycle/fork_server.h"

#include "platform/shortcuts.h"

struct fork_server {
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

void fork_server_put(struct fork_server *server)
{
	if (ref_put(&server->ref))
		mem_free(server);
}

// 1 if it is time to fork, 0 if not yet, or -EAGAIN once it is closed.
static long next_step(struct fork_server *server)
{
	GUARD(&server->lock);
	if (server->closed || server->waiter.killed)
		return -EAGAIN;
	return server->wanted && !server->spare;
}

// `spare` is NULL if the fork failed. Then the next waits for demand.
static void deliver(struct fork_server *server, struct guest_thread *spare)
{
	GUARD(&server->lock);
	server->spare = spare;
	server->wanted = false;
	server->failures += !spare;
}

static long keep_stocked(struct fork_server *server)
{
	TRY(guest_thread_attach(server->parent, &server->waiter));
	for (;;) {
		while (!TRY(next_step(server)))
			IGNORE(wait_killable(NEVER));
		struct guest_thread *spare = NULL;
		IGNORE(guest_thread_clone(server->parent, false, &spare));
		deliver(server, spare);
		waitq_wake(&server->changed, WAIT_ANY_EVENT);
	}
}

static struct guest_thread *close_and_take_spare(struct fork_server *server)
{
	GUARD(&server->lock);
	server->closed = true;
	return MOVE(server->spare);
}

void fork_server_close(struct fork_server *server)
{
	OWNED(guest_thread) spare = close_and_take_spare(server);
	waiter_wake(&server->waiter);
	waitq_wake(&server->changed, WAIT_ANY_EVENT);
}

static void *run_fork_server(void *argument)
{
	struct fork_server *server = argument;
	waiter_set_current(&server->waiter);
	IGNORE(keep_stocked(server));
	fork_server_close(server);
	guest_thread_put(server->parent);
	waiter_set_current(NULL);
	fork_server_put(server);
	return NULL;
}

long fork_server_new(struct fork_server **out)
{
	OWNED(guest_thread) parent = NULL;
	TRY(guest_thread_fresh(&parent));
	SCRATCH struct fork_server *server = NEW(&kernel_account, struct fork_server);
	if (!server)
		return -ENOMEM;
	ref_init(&server->ref);
	ref_get(&server->ref);
	waitq_init(&server->changed);
	mutex_init(&server->lock, RANK_LEAF);
	server->parent = parent;
	server->host_pid = space_host_pid(guest_thread_space(parent));
	TRY(host_thread_start(run_fork_server, server));
	IGNORE(MOVE(parent));
	*out = MOVE(server);
	return 0;
}

pid_t fork_server_host_pid(const struct fork_server *server)
{
	return server->host_pid;
}

// 1 if it took the spare, 0 if there is none yet. *failures is how many the caller has seen.
static long try_take(struct fork_server *server, uint64_t *failures, struct guest_thread **out)
{
	GUARD(&server->lock);
	*failures = MIN(*failures, server->failures);
	if (server->closed || (!server->spare && server->failures != *failures))
		return -EAGAIN;
	server->wanted = true; // this one, or one ahead
	waiter_wake(&server->waiter);
	if (!server->spare)
		return 0;
	*out = MOVE(server->spare);
	return 1;
}

long fork_server_take(struct fork_server *server, struct guest_thread **out)
{
	if (!server)
		return guest_thread_fresh(out);
	WAITING_ON(&server->changed, WAIT_ANY_EVENT);
	uint64_t failures = UINT64_MAX;
	while (!TRY(try_take(server, &failures, out)))
		TRY(wait_killable(NEVER));
	return 0;
}

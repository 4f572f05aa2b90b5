// This is the path of every command of an agent, so one that simply runs and exits makes a single
// connection, waits for no answer but its exit, and needs nothing of the launcher but an accept.
// The Sentry keeps the time, since this process can be stopped.
#include "runtime/do/execution.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "runtime/core/request.h"
#include "runtime/do/orders.h"
#include "runtime/flags/settings.h"

#define TICK (100 * MILLISECOND)

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

long open_null(void)
{
	return log_failure(HOST(open("/dev/null", O_RDWR | O_CLOEXEC)), "cannot open /dev/null");
}

static void take_tick(struct stand_in *stand_in)
{
	struct execution *e = container_of(stand_in, struct execution, stand_in);
	IGNORE(read(stand_in->changes.raw, &(uint64_t){ 0 }, sizeof(uint64_t)));
	messages_print(&e->messages);
	// A sandbox that is paused says nothing. It kills the command as it resumes.
	int64_t patience = e->process->timeout + sandbox_grace_milliseconds(false) * MILLISECOND;
	if (e->process->timeout && clock_now() - e->started_at > patience && !stand_in->has_ended) {
		stand_in->timed_out = true;
		stand_in_end_broken(stand_in);
	}
}

static long start_ticking(struct stand_in *stand_in)
{
	stand_in->changes.raw =
		(int)TRY(HOST(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)));
	stand_in->take_changes = take_tick;
	struct itimerspec period = { timespec_of(TICK), timespec_of(TICK) };
	return HOST(timerfd_settime(stand_in->changes.raw, 0, &period, NULL));
}

static uint32_t new_origin(void)
{
	uint32_t id = 0;
	while (!id)
		host_random(&id, sizeof id);
	return id;
}

long execution_start(struct execution *e)
{
	struct stand_in *stand_in = &e->stand_in;
	struct sandbox *sandbox = &stand_in->sandbox;
	e->process->origin = new_origin();
	e->process->find_program_first = false;
	e->process->ignored_signals = ignored_signals();
	TRY(stand_in_init(stand_in, NULL, e->is_detached));
	TRY(container_connect(e->state, &sandbox->rpc));
	e->messages = messages_follow(e->state, e->process->origin);
	log_set_patience(SECOND);
	sandbox->closed_stdio = settings.closed_stdio;
	e->started_at = clock_now();
	TRY(container_launch(sandbox, e->process, e->preserved));
	stand_in->job.terminal = HOSTFD_NONE;
	if (!e->is_detached)
		job_init(&stand_in->job);
	if (stand_in->job.terminal.raw >= 0)
		job_report(&stand_in->job, sandbox->rpc);
	rpc_send(sandbox->rpc, RPC_START, 0);
	return log_failure(start_ticking(stand_in), "cannot make a timer");
}

static void explain(const struct state *state, const char *program, int result)
{
	IGNORE(order_give(state, ORDER_EXPLAIN, result, program));
}

static struct outcome judge(struct execution *e)
{
	const struct stand_in *s = &e->stand_in;
	struct outcome outcome = stand_in_outcome(s);
	outcome.wall_ns = clock_now() - e->started_at;
	bool was_killed = outcome.signal == SIGKILL && !s->timed_out;
	bool passed_memory = s->host_killed && order_give(e->state, ORDER_PASSED_MEMORY, 0, "") > 0;
	if (passed_memory)
		log_error("killed %s for passing the sandbox's --memory",
			  was_killed ? "the program" : "a process");
	if (s->timed_out) {
		log_error("killed the program for passing --timeout %s", e->timeout_text);
		outcome.status = EXIT_TIMED_OUT;
		outcome.reason = "timeout";
	} else if (was_killed && passed_memory) {
		outcome.reason = "memory";
	} else if (stand_in_failed_to_start(s)) {
		explain(e->state, e->process->argv[0], s->exec_result);
	}
	return outcome;
}

int execution_finish(struct execution *e)
{
	stand_in_wait(&e->stand_in);
	job_end(&e->stand_in.job);
	messages_print(&e->messages);
	e->outcome = judge(e);
	return e->outcome.status;
}

long execution_start_disowned(const struct state *state, struct process_spec *process)
{
	struct stand_in caller = { .for_engine = true, .sandbox.closed_stdio = ~0U };
	TRY(container_connect(state, &caller.sandbox.rpc));
	OWNED_FD rpc = caller.sandbox.rpc;
	OWNED_FD null = { (int)TRY(open_null()) };
	for (int fd = 0; fd < STDIO_COUNT; fd++)
		rpc_send_descriptor(rpc, RPC_DESCRIPTOR, fd, null);
	process->origin = new_origin();
	TRY(sandbox_launch(&caller.sandbox, process));
	rpc_send(rpc, RPC_DISOWN, 0);
	rpc_send(rpc, RPC_START, 0);
	TRY(stand_in_await_exec(&caller));
	if (!caller.exec_result)
		return 0;
	explain(state, process->argv[0], caller.exec_result);
	return caller.exec_result == -ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

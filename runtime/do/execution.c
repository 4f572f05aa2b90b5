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
#include "runtime/do/ask_launcher.h"
#include "runtime/do/named.h"
#include "runtime/flags/settings.h"

#define TICK (100 * MILLISECOND)

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, DEBRIEF_MILLISECONDS = 30000 };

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

static int64_t sandbox_cpu(const struct state *state)
{
	return host_process_cpu(state->sentry.pid) + host_process_cpu(state->gofer.pid);
}

static long begin_report(struct execution *e)
{
	name_distrust_paths(e->state);
	TRY(report_begin(e->report_path, &e->report));
	TRY(container_connect_to(e->state, LAUNCHER_SOCKET, &e->launcher));
	e->sandbox_cpu_before = sandbox_cpu(e->state);
	return launcher_ask_on(e->launcher, ASK_WATCH, (int)e->process->origin, "",
			       e->report.gofer_journal);
}

static int finish_report(struct execution *e)
{
	hostfd rpc = e->stand_in.sandbox.rpc;
	if (e->stand_in.has_exited) {
		rpc_send(rpc, RPC_DEBRIEF, 0);
		rpc_send(rpc, RPC_SYNC, 0);
		e->outcome.was_debriefed = stand_in_await(&e->stand_in, DEBRIEF_MILLISECONDS) == 0;
	}
	e->outcome.sandbox_cpu_ns = MAX(sandbox_cpu(e->state) - e->sandbox_cpu_before, 0L);
	struct caps caps = caps_read(field_at(state_config(e->state), "limits"));
	caps.timeout = e->process->timeout;
	return report_finish(&e->report, e->process->argv, &caps, &e->outcome);
}

// The end of the link is its caller's death, which is ours.
static void take_link(struct stand_in *stand_in)
{
	unsigned char signal;
	if (read(stand_in->callers.raw, &signal, 1) != 1)
		_exit(EXIT_PICKET_FAILED);
	bool is_of_terminal = signal == SIGINT || signal == SIGWINCH;
	rpc_send(stand_in->sandbox.rpc, is_of_terminal ? RPC_SIGNAL_JOB : RPC_SIGNAL, signal);
}

long execution_start(struct execution *e)
{
	struct stand_in *stand_in = &e->stand_in;
	struct sandbox *sandbox = &stand_in->sandbox;
	e->process->origin = new_origin();
	e->process->find_program_first = false;
	e->process->ignored_signals = e->link.raw ? 0 : ignored_signals(); // a server ignores none
	if (e->report_path)
		TRY(begin_report(e));
	TRY(stand_in_init(stand_in, NULL, e->is_detached || e->link.raw));
	stand_in->callers = e->link;
	stand_in->take_callers = e->link.raw ? take_link : NULL;
	TRY(container_connect(e->state, &sandbox->rpc));
	e->messages = messages_follow(e->state, e->process->origin);
	log_set_patience(SECOND);
	sandbox->closed_stdio = settings.closed_stdio;
	e->started_at = clock_now();
	TRY(container_launch(sandbox, e->process, e->preserved));
	if (e->report_path)
		rpc_send_descriptor(sandbox->rpc, RPC_WATCH, 0, e->report.sentry_journal);
	stand_in->job.terminal = HOSTFD_NONE;
	if (!stand_in->for_engine)
		job_init(&stand_in->job);
	if (stand_in->job.terminal.raw >= 0)
		job_report(&stand_in->job, sandbox->rpc);
	rpc_send(sandbox->rpc, RPC_START, 0);
	return log_failure(start_ticking(stand_in), "cannot make a timer");
}

static void explain(const struct state *state, const char *program, int result)
{
	IGNORE(launcher_ask(state, ASK_EXPLAIN, result, program));
}

static struct outcome judge(struct execution *e)
{
	const struct stand_in *s = &e->stand_in;
	struct outcome outcome = stand_in_outcome(s);
	outcome.wall_ns = clock_now() - e->started_at;
	if (!s->has_exited) {
		outcome.status = EXIT_PICKET_FAILED;
		if (s->for_engine && !s->request_failed && !s->timed_out) // else that has been said
			log_error("the sandbox ended before the program did");
	}
	bool was_killed = outcome.signal == SIGKILL && !s->timed_out;
	bool passed_memory = s->host_killed && launcher_ask(e->state, ASK_PASSED_MEMORY, 0, "") > 0;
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
	if (e->report_path)
		e->outcome.status = finish_report(e);
	hostfd_close(&e->stand_in.sandbox.rpc);
	hostfd_close(&e->stand_in.signals);
	hostfd_close(&e->stand_in.changes);
	hostfd_close(&e->messages.file);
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

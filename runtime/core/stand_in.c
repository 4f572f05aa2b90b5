// Trust: the Sentry may have fallen, so all that it can choose is an exit status and log lines.
#include "runtime/core/stand_in.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "runtime/core/stub_files.h"
#include "runtime/flags/audit_log.h"
#include "runtime/support/host_process.h"

long stand_in_init(struct stand_in *stand_in, const char *program, bool for_engine)
{
	sigset_t all;
	sigfillset(&all);
	signal(SIGCHLD, SIG_DFL); // if it is ignored, children leave no status
	sigprocmask(SIG_SETMASK, &all, NULL);
	long fd = TRY(log_failure(HOST(signalfd(-1, &all, SFD_CLOEXEC)), "cannot take signals"));
	*stand_in = (struct stand_in){ program,
				       { .rpc = HOSTFD_NONE, .quiet = for_engine },
				       { (int)fd },
				       for_engine,
				       HOSTFD_NONE };
	return 0;
}

static void end_with(struct stand_in *stand_in, int status)
{
	if (!stand_in->has_ended)
		stand_in->status = status;
	stand_in->has_ended = true;
}

void stand_in_end_broken(struct stand_in *stand_in)
{
	end_with(stand_in, stand_in->for_engine ? EXIT_SIGNAL_BASE + SIGKILL : EXIT_PICKET_FAILED);
}

static void take_signal(struct stand_in *stand_in)
{
	struct signalfd_siginfo info;
	if (read(stand_in->signals.raw, &info, sizeof info) != sizeof info)
		return;
	int signal = (int)info.ssi_signo;
	hostfd rpc = stand_in->sandbox.rpc;
	if (signal == SIGCHLD) {
		if (stand_in->child_changed)
			stand_in->child_changed(stand_in);
		if (!sandbox_check(&stand_in->sandbox, false))
			stand_in_end_broken(stand_in);
	} else if (stand_in->take_signal) {
		stand_in->take_signal(signal);
	} else if (info.ssi_pid != (uint32_t)getpid()) { // else it is SIGPIPE from our own write
		stand_in->job.asked_to_stop |= signal == SIGTSTP;
		if (signal == SIGCONT && !stand_in->for_engine)
			job_report(&stand_in->job, rpc);
		bool for_job = info.ssi_code == SI_KERNEL || signal == SIGCONT || signal == SIGTSTP;
		rpc_send(rpc, for_job ? RPC_SIGNAL_JOB : RPC_SIGNAL, signal);
	}
}

static void explain_exec_failure(const struct stand_in *stand_in, int result)
{
	const char *program = stand_in->program;
	if (result == -ENOENT && !strchr(program, '/'))
		log_error("%s: command not found", program);
	else if (result >= -ERRNO_MAX)
		log_failure(result, "%s", program);
}

static void take_exit(struct stand_in *stand_in, int wait_status)
{
	// A program that lost its files has failed because of picket, whatever it says.
	if (!sandbox_check(&stand_in->sandbox, false))
		stand_in_end_broken(stand_in);
	stand_in->has_exited = !stand_in->has_ended;
	stand_in->wait_status = wait_status;
	end_with(stand_in, exit_status_of(wait_status));
}

// Gives the message's kind, or a negative errno if the Sentry has gone or a request has failed.
static long take_message(struct stand_in *stand_in)
{
	struct rpc_message message;
	if (rpc_receive(stand_in->sandbox.rpc, &message, NULL) < 0) {
		if (sandbox_check(&stand_in->sandbox, true) && !stand_in->for_engine)
			log_error("the Sentry ended before the program did");
		return -EPIPE;
	}
	if (message.kind == RPC_DONE && message.value == -ENOTCONN)
		sandbox_explain_lost_gofer(&stand_in->sandbox);
	if (message.kind == RPC_DONE && message.value < 0) {
		stand_in->request_failed = true;
		return -ECANCELED;
	}
	if (message.kind == RPC_DONE)
		stand_in->sandbox.fork_server = message.value;
	if (message.kind == RPC_LOG && (unsigned)message.value <= LOG_LEVEL_DEBUG)
		log_message((enum log_level)message.value, "%s", message.text);
	if (message.kind == RPC_AUDITED)
		audit_log_append(message.text, strlen(message.text) == RPC_TEXT_MAX - 1);
	stand_in->has_executed |= message.kind == RPC_EXECUTED;
	stand_in->timed_out |= message.kind == RPC_TIMED_OUT;
	stand_in->host_killed |= message.kind == RPC_HOST_KILLED;
	if (message.kind == RPC_EXECUTED)
		stand_in->exec_result = MIN(message.value, 0);
	if (message.kind == RPC_EXECUTED && stand_in->exec_result && stand_in->program)
		explain_exec_failure(stand_in, message.value);
	if (message.kind == RPC_COUNTED)
		stand_in->count = message.value;
	if (message.kind == RPC_EXITED)
		take_exit(stand_in, message.value);
	if (message.kind == RPC_LOST_TEMPLATE && !stand_in->has_ended) {
		log_error("the stub template was killed");
		stand_in_end_broken(stand_in);
	}
	if (!stand_in->for_engine)
		job_take_message(&stand_in->job, stand_in->sandbox.rpc, &message);
	return message.kind;
}

long stand_in_sync(struct stand_in *stand_in)
{
	rpc_send(stand_in->sandbox.rpc, RPC_SYNC, 0);
	long kind;
	do
		kind = take_message(stand_in);
	while (kind >= 0 && kind != RPC_DONE);
	return kind < 0 ? kind : 0;
}

long stand_in_await(struct stand_in *stand_in, int milliseconds)
{
	int64_t deadline = deadline_after(milliseconds * MILLISECOND);
	for (int64_t left; (left = deadline - clock_now()) > 0;) {
		struct pollfd rpc = { stand_in->sandbox.rpc.raw, POLLIN };
		if (poll(&rpc, 1, (int)(left / MILLISECOND) + 1) > 0 &&
		    TRY(take_message(stand_in)) == RPC_DONE)
			return 0;
	}
	return -ETIMEDOUT;
}

long stand_in_await_exec(struct stand_in *stand_in)
{
	while (!stand_in->has_executed)
		TRY(take_message(stand_in));
	return 0;
}

static void take_caller(struct stand_in *stand_in)
{
	OWNED_FD caller = { accept4(stand_in->control.raw, NULL, NULL, SOCK_CLOEXEC) };
	if (caller.raw >= 0)
		rpc_send_descriptor(stand_in->sandbox.rpc, RPC_ATTACH, 0, caller);
}

int stand_in_wait(struct stand_in *stand_in)
{
	// Whoever is at the other end of these should notice when the guest closes them.
	dup2(stand_in->signals.raw, STDIN_FILENO);
	dup2(stand_in->signals.raw, STDOUT_FILENO);
	while (!stand_in->has_ended) {
		struct pollfd watched[] = {
			{ stand_in->sandbox.rpc.raw, POLLIN },
			{ stand_in->signals.raw, POLLIN },
			{ stand_in->control.raw, POLLIN },
			{ stand_in->take_changes ? stand_in->changes.raw : -1, POLLIN },
			{ stand_in->take_callers ? stand_in->callers.raw : -1, POLLIN },
			{ stand_in->sandbox.stub_files.raw ?: -1, POLLIN },
		};
		if (poll(watched, ARRAY_SIZE(watched), -1) <= 0)
			continue;
		if (watched[0].revents && take_message(stand_in) < 0)
			stand_in_end_broken(stand_in);
		if (watched[1].revents && !stand_in->has_ended)
			take_signal(stand_in);
		// First, so that `start` finds the interfaces that were made before it.
		if (stand_in->take_changes && watched[3].revents)
			stand_in->take_changes(stand_in);
		if (watched[2].revents)
			take_caller(stand_in);
		if (stand_in->take_callers && watched[4].revents)
			stand_in->take_callers(stand_in);
		if (watched[5].revents)
			stub_files_serve(&stand_in->sandbox);
	}
	return stand_in->status;
}

// The stand-in blocks every signal, so SIGTTOU never interferes here.
#include "runtime/core/job.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

void job_init(struct job *job)
{
	*job = (struct job){ HOSTFD_NONE };
	for (int fd = 0; fd < STDIO_COUNT && job->terminal.raw < 0; fd++)
		if (isatty(fd))
			job->terminal.raw = fcntl(fd, F_DUPFD_CLOEXEC, STDIO_COUNT);
}

// A terminal that is not our controlling one has no foreground to be out of.
static bool is_in_foreground(const struct job *job)
{
	pid_t group = tcgetpgrp(job->terminal.raw);
	return group < 0 || group == getpgrp();
}

void job_report(struct job *job, hostfd rpc)
{
	bool in_foreground = is_in_foreground(job);
	if (in_foreground && !job->modes_changed)
		job->has_modes = tcgetattr(job->terminal.raw, &job->modes) == 0;
	rpc_send(rpc, RPC_FOREGROUND, in_foreground);
}

// False if the host would not stop us, because our group is orphaned.
static bool stop_with(int signal)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, signal);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	IGNORE(raise(signal));
	sigprocmask(SIG_BLOCK, &set, NULL);
	sigpending(&set);
	return sigismember(&set, SIGCONT);
}

static void follow_stop(struct job *job, hostfd rpc, int signal)
{
	bool has_terminal = job->terminal.raw >= 0;
	bool wants_terminal = signal == SIGTTIN || signal == SIGTTOU;
	// Any other stop is the guest's own affair, which it may well undo by itself.
	if (!job->asked_to_stop && !(has_terminal && (wants_terminal || signal == SIGTSTP))) {
		job_report(job, rpc);
		return;
	}
	job->asked_to_stop = false;
	// A shell does not tell a running job that it has brought it to the foreground.
	if (!wants_terminal || !is_in_foreground(job)) {
		rpc_send(rpc, RPC_FOREGROUND, false);
		if (stop_with(wants_terminal ? signal : SIGTSTP))
			return;
		if (wants_terminal || !has_terminal) {
			stop_with(SIGSTOP);
			return;
		}
	}
	job_report(job, rpc);
	rpc_send(rpc, RPC_SIGNAL_JOB, SIGCONT);
}

// As a shell does, so that keys meant for the guest's jobs do not signal our caller.
static void take_terminal(struct job *job)
{
	pid_t group = getpgrp();
	if (group == getpid() || tcgetpgrp(job->terminal.raw) != group || setpgid(0, 0) < 0)
		return;
	job->former_group = group;
	tcsetpgrp(job->terminal.raw, getpid());
}

void job_take_message(struct job *job, hostfd rpc, const struct rpc_message *message)
{
	if (message->kind == RPC_STOPPED)
		follow_stop(job, rpc, message->value);
	else if (message->kind == RPC_MODES_CHANGED)
		job->modes_changed = true;
	else if (message->kind == RPC_JOB_CONTROL)
		take_terminal(job);
}

// Another program of the pipeline may have set the modes, so only the guest's changes are undone.
void job_end(struct job *job)
{
	if (is_in_foreground(job)) {
		if (job->has_modes && job->modes_changed)
			tcsetattr(job->terminal.raw, TCSANOW, &job->modes);
		if (job->former_group)
			tcsetpgrp(job->terminal.raw, job->former_group);
	}
	hostfd_close(&job->terminal);
}

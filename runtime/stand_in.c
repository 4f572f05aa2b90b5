// Trust: the Sentry may have fallen, so all that it can choose is an exit status.
#include "runtime/stand_in.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"

enum { STILL_RUNNING = -1, EXIT_SIGNAL_BASE = 128, ERRNO_MAX = 4095 };

long stand_in_prepare(struct stand_in *stand_in)
{
	sigset_t all;
	sigfillset(&all);
	signal(SIGCHLD, SIG_DFL); // if it is ignored, children leave no status
	sigprocmask(SIG_SETMASK, &all, NULL);
	long fd = HOST(signalfd(-1, &all, SFD_CLOEXEC));
	stand_in->signals.raw = (int)TRY(log_failure(fd, "cannot take signals"));
	return 0;
}

// Stops the guest's job along with the stand-in, so that the caller's shell sees one job.
static void stop_together(struct stand_in *stand_in)
{
	tether_send(stand_in->sandbox.tether, TETHER_SIGNAL_JOB, SIGSTOP);
	raise(SIGSTOP);
}

static int take_signal(struct stand_in *stand_in)
{
	struct signalfd_siginfo info;
	if (read(stand_in->signals.raw, &info, sizeof info) != sizeof info)
		return STILL_RUNNING;
	int signal = (int)info.ssi_signo;
	if (signal == SIGCHLD)
		return sandbox_check(&stand_in->sandbox, false) ? STILL_RUNNING
								: EXIT_PICKET_FAILED;
	bool for_job = info.ssi_code == SI_KERNEL || signal == SIGCONT;
	bool our_own = info.ssi_pid == (uint32_t)getpid(); // SIGPIPE from our writes
	if (signal == SIGTSTP)
		stop_together(stand_in);
	else if (!our_own)
		tether_send(stand_in->sandbox.tether, for_job ? TETHER_SIGNAL_JOB : TETHER_SIGNAL,
			    signal);
	return STILL_RUNNING;
}

static void explain_exec_failure(const char *program, int result)
{
	if (result == -ENOENT && !strchr(program, '/'))
		log_error("%s: command not found", program);
	else if (result == -ENOENT && access(program, F_OK) == 0)
		log_error("%s: it or its interpreter is not in the sandbox; --ro PATH shows a host "
			  "path",
			  program);
	else if (result >= -ERRNO_MAX)
		log_failure(result, "%s", program);
}

static int take_message(struct stand_in *stand_in)
{
	struct tether_message message;
	if (tether_receive(stand_in->sandbox.tether, &message, NULL) < 0) {
		if (sandbox_check(&stand_in->sandbox, true))
			log_error("the Sentry ended before the program did");
		return EXIT_PICKET_FAILED;
	}
	if (message.kind == TETHER_DONE && message.value < 0)
		return EXIT_PICKET_FAILED;
	if (message.kind == TETHER_NO_EXEC)
		explain_exec_failure(stand_in->program, message.value);
	if (message.kind != TETHER_EXITED)
		return STILL_RUNNING;
	// A program that lost its files has failed because of picket, whatever it says.
	if (!sandbox_check(&stand_in->sandbox, false))
		return EXIT_PICKET_FAILED;
	return WIFEXITED(message.value) ? WEXITSTATUS(message.value)
					: EXIT_SIGNAL_BASE + WTERMSIG(message.value);
}

int stand_in_wait(struct stand_in *stand_in)
{
	// Whoever is at the other end of these should notice when the guest closes them.
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	int status = STILL_RUNNING;
	while (status == STILL_RUNNING) {
		struct pollfd watched[] = { { stand_in->sandbox.tether.raw, POLLIN },
					    { stand_in->signals.raw, POLLIN } };
		if (poll(watched, ARRAY_SIZE(watched), -1) > 0)
			status =
				watched[0].revents ? take_message(stand_in) : take_signal(stand_in);
	}
	return status;
}

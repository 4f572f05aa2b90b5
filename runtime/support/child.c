#include "runtime/support/child.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/support/host_process.h"

static long run_in_fork(const struct child *child, hostfd input, hostfd output)
{
	TRY(HOST(dup2(input.raw, STDIN_FILENO)));
	TRY(HOST(dup2(output.raw, STDOUT_FILENO)));
	TRY(HOST(dup2(output.raw, STDERR_FILENO)));
	TRY(HOST(close_range(STDERR_FILENO + 1, UINT32_MAX, CLOSE_RANGE_CLOEXEC)));
	sigset_t none;
	sigemptyset(&none);
	TRY(HOST(sigprocmask(SIG_SETMASK, &none, NULL)));
	return child->run(child->argument);
}

// Gives its exit status.
static long fork_and_wait(const struct child *child, hostfd output)
{
	OWNED_FD input = HOSTFD_NONE;
	TRY(host_memfd("input", 0, &input));
	if (child->input)
		TRY(HOST(pwrite(input.raw, child->input, strlen(child->input), 0)));
	struct sigaction old; // setting it needlessly would drop one that a stand-in has pending
	if (sigaction(SIGCHLD, NULL, &old) == 0 && old.sa_handler == SIG_IGN)
		signal(SIGCHLD, SIG_DFL);
	pid_t pid = (pid_t)TRY(HOST(fork()));
	if (pid == 0) {
		long result = run_in_fork(child, input, output);
		if (result < 0 && result != -ECANCELED)
			dprintf(output.raw, "%s", strerror((int)-result));
		_exit(result < 0 ? EXIT_PICKET_FAILED : (int)result);
	}
	OWNED_FD pidfd = { pidfd_open(pid, 0) };
	int milliseconds = child->timeout_seconds ? child->timeout_seconds * 1000 : -1;
	bool ended = pidfd.raw >= 0 && pidfd_wait(pidfd, milliseconds);
	if (!ended)
		kill(pid, SIGKILL);
	int status;
	TRY(HOST(waitpid(pid, &status, 0)));
	return ended ? exit_status_of(status) : -ETIMEDOUT;
}

long child_run(const struct child *child)
{
	OWNED_FD output = HOSTFD_NONE;
	TRY(log_failure(host_memfd("output", 0, &output), "cannot run %s", child->name));
	long status = TRY(log_failure(fork_and_wait(child, output), "%s failed", child->name));
	if (status == 0)
		return 0;
	char said[1024] = "";
	ssize_t len = pread(output.raw, said, sizeof said - 1, 0);
	if (len > 0 && said[len - 1] == '\n')
		said[len - 1] = '\0';
	if (!child->may_fail)
		log_error("%s failed with status %ld: %s", child->name, status, said);
	return -ECANCELED;
}

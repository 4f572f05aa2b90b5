#include "runtime/core/pause.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

#define PATIENCE (20 * SECOND)

enum { PAUSE_MICROSECONDS = 500 };

// Gives how many there are, and adds to `running` those that are not asleep or stopped.
static long signal_stubs(pid_t sentry, int signal, long *running)
{
	SCRATCH pid_t *stubs = host_list_children(sentry);
	if (!stubs)
		return -ENOTSUP;
	long count = 0;
	for (; stubs[count]; count++) {
		OWNED_FD stub = host_child_open(sentry, stubs[count]);
		pidfd_send_signal(stub.raw, signal, NULL, 0);
		*running += host_process_state(stubs[count]) == 'R';
	}
	return count;
}

// A thread first finishes the write that it is making.
static bool has_stopped(pid_t sentry)
{
	SCRATCH pid_t *threads = host_list_threads(sentry);
	for (const pid_t *at = threads; at && *at; at++)
		if (host_process_state(*at) != 'T')
			return false;
	return true;
}

// The Sentry comes first, since no stub can fork without it. One that was already forking adds a
// child, so this goes on until a round finds nothing new.
static long stop_all(pid_t sentry, hostfd pidfd)
{
	TRY(HOST(pidfd_send_signal(pidfd.raw, SIGSTOP, NULL, 0)));
	int64_t deadline = deadline_after(PATIENCE);
	for (long known = -1; clock_now() < deadline; usleep(PAUSE_MICROSECONDS)) {
		if (pidfd_wait(pidfd, 0))
			return -ESRCH;
		if (!has_stopped(sentry))
			continue;
		long running = 0, count = TRY(signal_stubs(sentry, SIGSTOP, &running));
		if (count == known && !running)
			return 0;
		known = running ? -1 : count;
	}
	return -ETIMEDOUT;
}

long sandbox_pause(struct host_process sentry)
{
	OWNED_FD pidfd = host_process_open(sentry);
	long result = pidfd.raw < 0 ? -ESRCH : stop_all(sentry.pid, pidfd);
	if (result < 0)
		sandbox_resume(sentry);
	return log_failure(result, "cannot pause the sandbox");
}

void sandbox_resume(struct host_process sentry)
{
	OWNED_FD pidfd = host_process_open(sentry);
	if (pidfd.raw < 0)
		return;
	signal_stubs(sentry.pid, SIGCONT, &(long){ 0 });
	pidfd_send_signal(pidfd.raw, SIGCONT, NULL, 0);
}

#include "runtime/do/warden.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "runtime/do/memory_sample.h"

#define SHORTEST_PAUSE (2 * MILLISECOND)
#define LONGEST_PAUSE (50 * MILLISECOND)
#define GRACE (5 * SECOND)

// The quickest that a program is taken to fill memory, and how many times the cost of a sample is
// waited before the next.
enum { BYTES_PER_NS = 4, PAUSE_PER_COST = 4, IDLE_PAUSE_PER_COST = 20, PEAK_STEPS = 16 };

struct watch {
	const struct sandbox *sandbox;
	struct findings *findings;
	int64_t deadline, memory_cap;
	bool wants_peak;
};

static void sleep_until(int64_t deadline)
{
	struct timespec time = timespec_of(deadline);
	while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL) == EINTR)
		continue;
}

// Gives how long to wait before the next sample.
static int64_t sample(const struct watch *w)
{
	int64_t began = clock_read(CLOCK_PROCESS_CPUTIME_ID), peak = w->findings->peak_memory;
	int64_t cap = w->memory_cap ?: INT64_MAX;
	int64_t exact_above = w->wants_peak ? MIN(cap, peak + peak / PEAK_STEPS) : cap;
	int64_t held = memory_sample(w->sandbox->sentry, exact_above);
	w->findings->peak_memory = MAX(peak, held);
	w->findings->out_of_memory = held > cap;
	int64_t cost = clock_read(CLOCK_PROCESS_CPUTIME_ID) - began;
	return MAX(MIN(MAX((cap - held) / BYTES_PER_NS, SHORTEST_PAUSE), LONGEST_PAUSE),
		   cost * (w->memory_cap ? PAUSE_PER_COST : IDLE_PAUSE_PER_COST));
}

// The Sentry is asked first, so that it can still save a layer and tell what happened.
static _Noreturn void keep_watch(const struct watch *w, pid_t launcher, hostfd sentry)
{
	prctl(PR_SET_NAME, "picket-warden");
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != launcher)
		_exit(0);
	setsid();
	close_range(STDIN_FILENO, STDERR_FILENO, 0);
	while (!w->findings->timed_out) {
		int64_t next = w->memory_cap || w->wants_peak ? deadline_after(sample(w)) : NEVER;
		if (w->findings->out_of_memory)
			break;
		sleep_until(MIN(next, w->deadline));
		w->findings->timed_out = clock_now() >= w->deadline;
	}
	// A Sentry that has stopped reading must not hold us here.
	struct tether_message request = { TETHER_SIGNAL_ALL, SIGKILL };
	send(w->sandbox->tether.raw, &request, offsetof(struct tether_message, text),
	     MSG_DONTWAIT | MSG_NOSIGNAL);
	kill(launcher, SIGCONT);
	sleep_until(deadline_after(GRACE));
	pidfd_send_signal(sentry.raw, SIGKILL, NULL, 0);
	kill(launcher, SIGCONT);
	_exit(0);
}

static long start(struct warden *warden, struct watch *watch)
{
	OWNED_FD sentry = { (int)TRY(HOST(pidfd_open(watch->sandbox->sentry, 0))) };
	warden->findings = watch->findings =
		(void *)TRY(HOST(mmap(NULL, sizeof *warden->findings, PROT_READ | PROT_WRITE,
				      MAP_SHARED | MAP_ANONYMOUS, -1, 0)));
	pid_t launcher = getpid();
	warden->pid = (pid_t)TRY(HOST(fork()));
	if (warden->pid == 0)
		keep_watch(watch, launcher, sentry);
	return 0;
}

long warden_start(struct warden *warden, const struct sandbox *sandbox, const struct caps *caps,
		  bool wants_peak)
{
	struct watch watch = { sandbox,
			       .deadline = caps->timeout ? deadline_after(caps->timeout) : NEVER,
			       .memory_cap = caps->memory_is_sampled ? caps->memory : 0,
			       .wants_peak = wants_peak && !memory_sample_obstacle() };
	if (!caps->timeout && !watch.memory_cap && !watch.wants_peak)
		return 0;
	return log_failure(start(warden, &watch), "cannot start the warden");
}

struct findings warden_dismiss(struct warden *warden)
{
	if (!warden->pid)
		return (struct findings){ 0 };
	kill(warden->pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(warden->pid, NULL, 0));
	return *warden->findings;
}

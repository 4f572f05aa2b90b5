#include "runtime/do/watchdog.h"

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
#include "runtime/support/host_process.h"

#define SHORTEST_PAUSE (2 * MILLISECOND)
#define LONGEST_PAUSE (50 * MILLISECOND)
#define TIME_TO_FREE (200 * MILLISECOND) // for the memory of a process that was killed

enum {
	BYTES_PER_NS = 4, // the quickest that a program is taken to fill memory
	// How many times the cost of a sample is waited before the next, with a limit and without.
	PAUSE_PER_COST = 4,
	IDLE_PAUSE_PER_COST = 20,
	ROOM_TO_CLEAN_UP = 12 << 20,
	PEAK_PRECISION = 32, // the peak may be low by one part in this many
};

// The last process that was killed for memory.
struct victim {
	int64_t held, freed_by; // the sandbox's memory then, and a deadline
	int64_t overshoot;
};

static void sleep_until(int64_t deadline)
{
	struct timespec time = timespec_of(deadline);
	while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL) == EINTR)
		continue;
}

// Shared memory outlives the process that filled it past the limit between two samples. The others
// are not killed for that, and get room to remove it.
static int64_t overshoot_of(struct memory_sample sample, int64_t cap)
{
	return MIN(MAX(sample.in_memfds + ROOM_TO_CLEAN_UP - cap, 0L), cap / 4);
}

// As the host's OOM killer would, until the rest fit. The Sentry ends a process's other threads.
static void kill_largest(const struct watchdog *w, struct memory_sample sample, struct victim *last)
{
	if (clock_now() < last->freed_by && sample.held <= last->held)
		return;
	int64_t overshoot = overshoot_of(sample, w->caps->memory), freed = 0;
	for (size_t i = 0; i < sample.process_count; i++) {
		OWNED_FD stub = host_child_open(w->sandbox->sentry, sample.processes[i].stub);
		if (stub.raw >= 0) {
			w->findings->has_killed_for_memory =
				true; // before the launcher hears of it
			pidfd_send_signal(stub.raw, SIGKILL, NULL, 0);
			*last = (struct victim){ sample.held, deadline_after(TIME_TO_FREE),
						 overshoot };
		}
		freed += sample.processes[i].bytes;
		if (sample.held - freed - overshoot <= w->caps->memory)
			return;
	}
}

// Gives how long to wait before the next sample.
static int64_t watch_memory(const struct watchdog *w, struct victim *last)
{
	const struct caps *caps = w->caps;
	struct findings *findings = w->findings;
	int64_t began = clock_read(CLOCK_PROCESS_CPUTIME_ID), peak = findings->most_held;
	int64_t cap = caps->memory_is_sampled ? caps->memory : INT64_MAX;
	int64_t exact_above = w->wants_peak ? MIN(cap, peak + peak / PEAK_PRECISION) : cap;
	struct memory_sample sample =
		caps->memory && !caps->memory_is_sampled
			? memory_sample_cgroup(&caps->cgroup)
			: memory_sample_processes(w->sandbox->sentry, exact_above);
	if (sample.is_exact)
		findings->most_held = MAX(peak, sample.held);
	findings->most_cache = MAX((int64_t)findings->most_cache, sample.cache);
	last->overshoot = MIN(last->overshoot, overshoot_of(sample, cap));
	if (sample.held - last->overshoot > cap)
		kill_largest(w, sample, last);
	else
		last->freed_by = 0;
	int64_t cost = clock_read(CLOCK_PROCESS_CPUTIME_ID) - began;
	return MAX(MIN(MAX((cap - sample.held) / BYTES_PER_NS, SHORTEST_PAUSE), LONGEST_PAUSE),
		   cost * (caps->memory_is_sampled ? PAUSE_PER_COST : IDLE_PAUSE_PER_COST));
}

// The Sentry is asked first, so that it can still save a layer and tell what happened.
static void end_guest(const struct watchdog *w, pid_t launcher, hostfd sentry)
{
	w->findings->timed_out = true;
	// A Sentry that has stopped reading must not hold us here.
	struct rpc_message request = { RPC_SIGNAL_ALL, SIGKILL };
	if (send(w->sandbox->rpc.raw, &request, offsetof(struct rpc_message, text),
		 MSG_DONTWAIT | MSG_NOSIGNAL) > 0)
		pidfd_send_signal(sentry.raw, SIGCONT, NULL, 0);
	caps_relax(w->caps);
	kill(launcher, SIGCONT);
	sleep_until(
		deadline_after(sandbox_grace_milliseconds(w->sandbox->has_relay) * MILLISECOND));
	pidfd_send_signal(sentry.raw, SIGKILL, NULL, 0);
	kill(launcher, SIGCONT);
}

static _Noreturn void keep_watch(const struct watchdog *w, pid_t launcher, hostfd sentry)
{
	prctl(PR_SET_NAME, "picket-warden");
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != launcher)
		_exit(0);
	setsid();
	hostfd_close_others(0, (hostfd[]){ w->sandbox->rpc, sentry }, 2);
	bool samples = w->caps->memory_is_sampled || w->wants_peak;
	for (struct victim last = { 0 }; clock_now() < w->deadline;)
		sleep_until(
			MIN(samples ? deadline_after(watch_memory(w, &last)) : NEVER, w->deadline));
	end_guest(w, launcher, sentry);
	_exit(0);
}

static long spawn(struct watchdog *w)
{
	if (!w->findings)
		w->findings =
			(void *)TRY(HOST(mmap(NULL, sizeof *w->findings, PROT_READ | PROT_WRITE,
					      MAP_SHARED | MAP_ANONYMOUS, -1, 0)));
	OWNED_FD sentry = { (int)TRY(HOST(pidfd_open(w->sandbox->sentry, 0))) };
	pid_t launcher = getpid(), pid = (pid_t)TRY(HOST(fork()));
	if (pid == 0)
		keep_watch(w, launcher, sentry);
	w->pidfd.raw = (int)TRY(HOST(pidfd_open(pid, 0)));
	return 0;
}

static void reap(struct watchdog *w)
{
	siginfo_t info;
	if (w->pidfd.raw < 0)
		return;
	pidfd_send_signal(w->pidfd.raw, SIGKILL, NULL, 0);
	TEMP_FAILURE_RETRY(waitid(P_PIDFD, (id_t)w->pidfd.raw, &info, WEXITED));
	hostfd_close(&w->pidfd);
}

long watchdog_start(struct watchdog *w, const struct sandbox *sandbox, const struct caps *caps,
		    bool wants_peak)
{
	*w = (struct watchdog){ sandbox, caps,
				caps->timeout ? deadline_after(caps->timeout) : NEVER,
				wants_peak && (caps->memory || !memory_sample_obstacle()),
				HOSTFD_NONE };
	if (!caps->timeout && !caps->memory_is_sampled && !w->wants_peak)
		return 0;
	return log_failure(spawn(w), "cannot start the watchdog");
}

long watchdog_restart(struct watchdog *w)
{
	reap(w);
	return log_failure(spawn(w), "cannot start the watchdog again");
}

bool watchdog_has_killed(const struct watchdog *w)
{
	return w->findings && w->findings->has_killed_for_memory;
}

struct findings watchdog_stop(struct watchdog *w)
{
	if (!w->findings)
		return (struct findings){ 0 };
	reap(w);
	return *w->findings;
}

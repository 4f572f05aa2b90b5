#include "sentry/syscall/profile.h"

#include <stdlib.h>
#include <sys/syscall.h>

#include "base/log.h"
#include "fs/goferfs/client.h"
#include "sentry/syscall/table.h"
#include "sentry/task/task.h"

static struct tally {
	_Atomic int64_t calls, errors, working_ns, waiting_ns;
} tallies[SYSCALLS_MAX];

static int64_t started_at;

void profile_enable(void)
{
	started_at = clock_now();
	syscall_observe();
	platform_count_crossings();
}

bool profile_is_enabled(void)
{
	return started_at;
}

long profile_serve(struct task *t, long nr, const uint64_t *arguments)
{
	uint64_t sleeps = t->waiter.sleeps;
	int64_t cpu_before = clock_read(CLOCK_THREAD_CPUTIME_ID), before = clock_now();
	long result = t->handlers[nr](t, arguments);
	int64_t took = clock_now() - before, working = took;
	// Waiting for the gofer or a stub is the sandbox's work. Waiting for an event is not, and
	// for a futex that is done in the stub.
	if (t->waiter.sleeps != sleeps || nr == SYS_futex)
		working = MIN(took, clock_read(CLOCK_THREAD_CPUTIME_ID) - cpu_before);
	struct tally *tally = &tallies[nr];
	tally->calls++;
	tally->errors += result < 0 && result > -ERESTARTSYS && nr != SYS_rt_sigreturn;
	tally->working_ns += working;
	tally->waiting_ns += took - working;
	return result;
}

static int costliest_first(const void *a, const void *b)
{
	int64_t first = tallies[*(const uint16_t *)a].working_ns;
	int64_t second = tallies[*(const uint16_t *)b].working_ns;
	return (first < second) - (first > second);
}

static double in_seconds(int64_t ns)
{
	return (double)ns / SECOND;
}

void profile_log(void)
{
	if (!profile_is_enabled())
		return;
	int64_t run_ns = clock_now() - started_at, calls = 0, working_ns = 0;
	uint16_t order[SYSCALLS_MAX];
	size_t count = 0;
	for (unsigned nr = 0; nr < SYSCALLS_MAX; nr++)
		if (tallies[nr].calls)
			order[count++] = (uint16_t)nr;
	// Only served calls count, so this is under the 1 KiB from which qsort makes a host call.
	qsort(order, count, sizeof order[0], costliest_first);
	log_trace("%-22s %10s %8s %11s %9s %11s", "syscall", "calls", "errors", "working s",
		  "us each", "waiting s");
	for (size_t i = 0; i < count; i++) {
		const struct tally *tally = &tallies[order[i]];
		log_trace("%-22s %10ld %8ld %11.6f %9.1f %11.6f", syscalls[order[i]].name,
			  (long)tally->calls, (long)tally->errors, in_seconds(tally->working_ns),
			  (double)tally->working_ns / (double)(tally->calls * MICROSECOND),
			  in_seconds(tally->waiting_ns));
		calls += tally->calls;
		working_ns += tally->working_ns;
	}
	log_trace("the sandbox worked on %ld calls for %.3f s, %.0f%% of the run's %.3f s,"
		  " with %ld requests for the host's files, in %lu crossings",
		  calls, in_seconds(working_ns), 100 * (double)working_ns / (double)run_ns,
		  in_seconds(run_ns), gofer_request_count(), platform_crossings());
}

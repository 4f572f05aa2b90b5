#include "runtime/core/clocks.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/host.h"
#include "base/log.h"
#include "runtime/support/host_path.h"

#define OFFSETS "/proc/self/timens_offsets"
// So that the coarse clock, which lags by a tick, does not go back either.
#define MARGIN (10 * MILLISECOND)

// The file's offsets are from the host's own clocks, which ours may already differ from.
static long add_offset(const char *offsets, const char *clock, int64_t change)
{
	char *rest = strstr(offsets, clock);
	if (!rest)
		return -EINVAL;
	int64_t ns = strtol(rest + strlen(clock), &rest, 10) * SECOND;
	ns += strtol(rest, NULL, 10) + change + MARGIN;
	int64_t seconds = ns / SECOND - (ns % SECOND < 0);
	OWNED_FD file = { (int)TRY(HOST(open(OFFSETS, O_WRONLY | O_CLOEXEC))) };
	return HOST(dprintf(file.raw, "%s %ld %ld", clock, seconds, ns - seconds * SECOND));
}

static long enter_namespace(int64_t monotonic, int64_t boottime)
{
	TRY(HOST(unshare(CLONE_NEWTIME)));
	char offsets[256];
	TRY(read_small_file(offsets, sizeof offsets, OFFSETS));
	TRY(add_offset(offsets, "monotonic", monotonic));
	TRY(add_offset(offsets, "boottime", boottime));
	OWNED_FD ns = { (int)TRY(
		HOST(open("/proc/self/ns/time_for_children", O_RDONLY | O_CLOEXEC))) };
	return HOST(setns(ns.raw, CLONE_NEWTIME));
}

long sandbox_clocks_enter(struct sandbox_clocks clocks)
{
	if (!clocks.monotonic)
		return 0;
	int64_t monotonic =
		MAX(clocks.monotonic - clock_now(), clocks.raw - clock_read(CLOCK_MONOTONIC_RAW));
	return log_failure(enter_namespace(monotonic, clocks.boottime - clock_read(CLOCK_BOOTTIME)),
			   "cannot create a time namespace for the snapshot's clocks");
}

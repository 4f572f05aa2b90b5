#include "runtime/cgroup/oom.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

// One lower could never be killed, and would hang a cgroup that has nothing else left.
enum { LOWEST_KILLABLE = 1 - OOM_SCORE_MAX };

static const char *path_of(pid_t pid)
{
	return pid ? lasting_printf("/proc/%d/oom_score_adj", pid) : "/proc/self/oom_score_adj";
}

int oom_score_of(pid_t pid)
{
	char text[16];
	read_small_file(text, sizeof text, "%s", path_of(pid));
	return (int)strtol(text, NULL, 10);
}

long oom_score_open(pid_t pid, hostfd *out)
{
	long fd = HOST(open(path_of(pid), O_WRONLY | O_CLOEXEC));
	out->raw = (int)TRY(log_failure(fd, "cannot open %s", path_of(pid)));
	return 0;
}

static long write_score(hostfd file, int score)
{
	const char *text = lasting_printf("%d", score);
	return HOST(write(file.raw, text, strlen(text)));
}

long oom_score_write(hostfd file, int score)
{
	return log_failure(write_score(file, score), "cannot set process.oomScoreAdj to %d", score);
}

long oom_score_set(pid_t pid, int score)
{
	OWNED_FD file = HOSTFD_NONE;
	TRY(oom_score_open(pid, &file));
	return oom_score_write(file, score);
}

long oom_scores_choose(int wanted, bool has_memory_limit, struct oom_scores *out)
{
	OWNED_FD file = HOSTFD_NONE;
	TRY(oom_score_open(0, &file));
	int own = oom_score_of(0), guest = wanted == OOM_SCORE_INHERITED ? own : wanted;
	// A difference of OOM_SCORE_MAX outweighs all the memory that the limit allows.
	int helpers =
		has_memory_limit ? MIN(guest, MAX(guest - OOM_SCORE_MAX, LOWEST_KILLABLE)) : guest;
	if (helpers < guest && write_score(file, helpers) < 0) { // that takes CAP_SYS_RESOURCE
		helpers = MIN(guest, own);
		guest = MIN(helpers + OOM_SCORE_MAX, OOM_SCORE_MAX);
	}
	*out = (struct oom_scores){ guest, helpers };
	return oom_score_write(file, helpers);
}

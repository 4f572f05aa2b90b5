#include "runtime/oci/oom.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "runtime/host_path.h"
#include "runtime/lasting.h"

// One lower could never be killed, and would hang a cgroup that has nothing else left.
enum { LOWEST_KILLABLE = 1 - OOM_SCORE_MAX };

static long write_score(pid_t pid, int score)
{
	const char *process = pid ? lasting_printf("%d", pid) : "self";
	const char *path = lasting_printf("/proc/%s/oom_score_adj", process);
	OWNED_FD fd = { (int)TRY(HOST(open(path, O_WRONLY | O_CLOEXEC))) };
	return HOST(dprintf(fd.raw, "%d", score));
}

static int own_score(void)
{
	char text[16];
	read_small_file(text, sizeof text, "/proc/self/oom_score_adj");
	return (int)strtol(text, NULL, 10);
}

long oom_score_set(pid_t pid, int score)
{
	return log_failure(write_score(pid, score), "cannot set process.oomScoreAdj to %d", score);
}

long oom_scores_choose(int wanted, bool has_memory_limit, struct oom_scores *out)
{
	int own = own_score(), guest = wanted == OOM_SCORE_INHERITED ? own : wanted;
	// A difference of OOM_SCORE_MAX outweighs all the memory that the limit allows.
	int helpers =
		has_memory_limit ? MIN(guest, MAX(guest - OOM_SCORE_MAX, LOWEST_KILLABLE)) : guest;
	if (helpers < guest && write_score(0, helpers) < 0) { // that takes CAP_SYS_RESOURCE
		helpers = MIN(guest, own);
		guest = MIN(helpers + OOM_SCORE_MAX, OOM_SCORE_MAX);
	}
	*out = (struct oom_scores){ guest, helpers };
	return oom_score_set(0, guest);
}

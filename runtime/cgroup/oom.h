// Whom the host kills when memory runs out. It takes the largest process, which could be the Sentry
// or another of picket's own, so those get a lower oom_score_adj than the stubs.
//
// The template must have the stubs' score, since they inherit it. But it is smaller than any stub
// that has loaded a program, so it is safe for as long as a guest process is left.
//
// All that can fail logs the cause.
#pragma once

#include <sys/types.h>

#include "base/host.h"

enum { OOM_SCORE_MAX = 1000, OOM_SCORE_INHERITED = OOM_SCORE_MAX + 1 };

struct oom_scores {
	int guest, helpers;
};

// In these, a pid of 0 is the caller.
int oom_score_of(pid_t pid);
MUST_USE long oom_score_set(pid_t pid, int score);
// For a process that must change its score after it has lost /proc.
MUST_USE long oom_score_open(pid_t pid, hostfd *out);
MUST_USE long oom_score_write(hostfd file, int score);

// Chooses them for a guest that is to have `wanted`, and gives the caller the helpers' score.
MUST_USE long oom_scores_choose(int wanted, bool has_memory_limit, struct oom_scores *out);

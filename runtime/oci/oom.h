// Whom the host kills when a container passes its memory limit. It takes the largest process, which
// could be the Sentry, the gofer or the stand-in, so these are given a lower score than the guest.
// All that can fail logs the cause.
#pragma once

#include <sys/types.h>

#include "base/compiler.h"

enum { OOM_SCORE_MAX = 1000, OOM_SCORE_INHERITED = OOM_SCORE_MAX + 1 };

// Values of oom_score_adj.
struct oom_scores {
	int guest, helpers;
};

// Chooses them, and gives the caller the guest's, for the stubs of its Sentry to inherit.
MUST_USE long oom_scores_choose(int wanted, bool has_memory_limit, struct oom_scores *out);
// 0 is the caller.
MUST_USE long oom_score_set(pid_t pid, int score);

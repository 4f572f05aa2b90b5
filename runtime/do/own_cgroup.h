// The cgroup that `picket do` makes for the Sentry and its stubs, within its caller's limits.
#pragma once

#include "runtime/do/caps.h"

// Sets the cgroup, scope and cleaner of `caps`. The cgroup has no directory if the caller can make
// none, and then cgroup_remedy says what would help. Logs the cause of any other failure.
MUST_USE long own_cgroup_make(struct caps *caps, bool for_memory, bool for_cpu);
void own_cgroup_remove(struct caps *caps);

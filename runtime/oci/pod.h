// A Sentry that works for several containers has a cgroup of its own, beside the first one's, so
// that no container's weight, limits or pause hold up the others. The first one's gofer, which
// relays for them all, goes with it. All that can fail logs the cause.
//
// Locking: each takes a container that is locked, and may then lock the first.
#pragma once

#include "runtime/core/state.h"

// Whether the Sentry works outside the container's cgroup.
bool pod_is_shared(const struct state *state);
// Fails if the sandbox that `member` is in cannot take another container now.
MUST_USE long pod_check(const struct state *member);
// Gives our pid for the child that the Sentry knows as `number`.
MUST_USE long pod_find_stub(const struct state *member, pid_t number);
// For a member that has been created: moves the Sentry, unless that was done, and balances. In
// version 1, the Sentry's threads that work for the member go to its cpuacct cgroup.
MUST_USE long pod_join(const struct state *member);
// Undoes that, so that the cgroup of one that has stopped can be removed.
void pod_take_threads_back(const struct state *member);
// Gives the Sentry's cgroup, if there is one, as much as its containers have together.
MUST_USE long pod_balance(const struct state *state);
// For a container whose processes have gone.
MUST_USE long pod_leave(const struct state *state);

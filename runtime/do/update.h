// `picket update` for a sandbox of `up` or `do`. Each of these logs the cause of a failure.
#pragma once

#include "runtime/core/state.h"
#include "runtime/do/caps.h"

// `changes` is as for caps_change.
MUST_USE long update_caps(const struct state *state, const struct caps *changes);
// `rules` is one list for --allow-net, or empty.
MUST_USE long update_rules(const struct state *state, bool allows_public, const char *rules);

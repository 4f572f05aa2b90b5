// What runs in a sandbox of `up` or `do`, and what it uses. Neither needs a cgroup. Each logs the
// cause of a failure.
#pragma once

#include "runtime/core/state.h"

// Prints the guest's processes.
MUST_USE long usage_list_processes(const struct state *state, bool as_json);
// Fills in the `data` of an event, as runc has it.
MUST_USE long usage_describe(const struct state *state, json_object *data);

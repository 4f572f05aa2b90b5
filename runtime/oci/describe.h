// A container's state as the specification has it, with runc's additions.
#pragma once

#include "runtime/core/state.h"

json_object *state_describe(const struct state *state, enum status status);

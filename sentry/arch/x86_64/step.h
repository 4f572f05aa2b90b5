// The debug registers.
#pragma once

#include "base/compiler.h"

enum { DEBUG_STATUS = 6, DEBUG_CONTROL = 7 };

// False if it enables a watch on reads or on I/O ports.
bool debug_control_is_possible(uint64_t control);

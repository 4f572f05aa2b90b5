// What the relay has refused, for the log and the report.
#pragma once

#include "base/compiler.h"

// Says once what was refused. `remedy` is the value of --allow-net that would allow it.
PRINTF(2, 3) void denial_log(const char *remedy, const char *format, ...);
// For a policy that allows nothing, whose user may not know the flags.
extern bool denial_offers_net;

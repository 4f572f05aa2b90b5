// What tc and XDP attach to a host interface. A packet socket gets a frame after XDP but before
// tc's ingress hook, and sends through the egress hook and the queueing discipline, so only the
// ingress hook is skipped. On the loopback all is, since the guest has its own.
#pragma once

#include "base/cursor.h"

// `link` is the body of an RTM_NEWLINK. If the guest's packets would skip something there, `out`
// says what; else it is left alone.
MUST_USE long traffic_control_find(struct cursor link, const char **out);
// Whether they would skip a tcx program, whose coming the host does not announce.
bool traffic_control_has_program(int index);

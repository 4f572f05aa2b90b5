// The host's network namespace of a container. The stand-in sits in it, because hooks and engines
// set the network up through its /proc/PID/ns/net.
#pragma once

#include "base/cursor.h"
#include "base/host.h"

// Enters the namespace at `path`, or a new one if that is empty, or none if it is NULL. With
// `take_over`, the host's kernel then stops answering in it, unless it is the host's own. Gives
// whether it did that, and logs the cause of a failure.
MUST_USE long network_enter(const char *path, bool take_over);
// Lets the host's kernel answer again in a namespace that outlasts the container.
void network_give_back(void);
// Of an RTM_NEWRULE: whether it is the one that marks a namespace as taken over.
bool network_rule_is_ours(struct cursor body);
// Whether that is the namespace of /proc/`process`.
bool network_is_of(hostfd ns, const char *process);

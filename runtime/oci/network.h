// The host's network namespace of a container. The stand-in sits in it, because hooks and engines
// set the network up through its /proc/PID/ns/net.
#pragma once

#include "base/cursor.h"
#include "base/host.h"

enum network_kind {
	NETWORK_LOOPBACK, // the container brings nothing to its sandbox
	NETWORK_LINKS,	  // the host's kernel has stopped answering on them
	NETWORK_RELAYED,  // see runtime/oci/relayed.h
};

// Enters the namespace at `path`, or a new one if that is empty, or none if it is NULL. Gives the
// kind of network that the settings make of it, and logs the cause of a failure. `is_shared` says
// that another container has brought it to the sandbox.
MUST_USE long network_enter(const char *path, bool is_shared);
// Lets the host's kernel answer again in a namespace that outlasts the container.
void network_give_back(void);
// Of an RTM_NEWRULE: whether it is the one that marks a namespace as taken over.
bool network_rule_is_ours(struct cursor body);
// Whether that is the namespace of /proc/`process`.
bool network_is_of(hostfd ns, const char *process);

// The ports of -p. The launcher binds them, so that it can say where they are, and the gofer
// inherits the sockets.
#pragma once

#include "runtime/do/options.h"

// For a value of -p that is PATH:GUEST_PORT. Gives NULL, or what is wrong with the text.
const char *ports_add_path(struct net_policy *policy, const char *text);
// Logs the cause of a failure.
MUST_USE long ports_bind(struct do_options *options);
// Once the gofer has them.
void ports_close(struct net_policy *policy);
// Removes the Unix sockets that were made.
void ports_remove(const struct net_policy *policy);
json_object *ports_describe(const struct net_policy *policy);

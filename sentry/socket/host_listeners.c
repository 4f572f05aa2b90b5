// A container that was given the host's network sees the host's TCP listeners among its own, and
// cannot bind their ports.
#include "base/relay_protocol.h"
#include "fs/goferfs/client.h"
#include "net/link/relay.h"
#include "sentry/socket/socket.h"

void host_listeners_refresh(struct net_ns *ns)
{
	enum { SIZE = RELAY_LISTENERS_MAX * sizeof(struct relay_listener) };
	SCRATCH void *buffer = ns->is_hosts ? mem_alloc_raw(ns->account, SIZE) : NULL;
	GOFER_REPLY(reply, buffer, SIZE);
	if (buffer && gofer_list_host_listeners(&reply) == 0)
		relay_set_host_listeners(ns, reply.body);
}

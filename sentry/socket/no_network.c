// A program's own message for a missing network seldom hints at the sandbox, so picket adds one.
#include <arpa/inet.h>

#include "base/journal.h"
#include "base/log.h"
#include "base/relay_protocol.h"
#include "sentry/socket/socket.h"
#include "sentry/task/origin.h"

bool socket_explains_no_network;

void socket_explain(struct task *t, const struct socket *socket, const struct socket_address *to,
		    long result)
{
	if (!socket_explains_no_network || !to || (to->family != AF_INET && to->family != AF_INET6))
		return;
	unsigned port = ntohs(to->in.sin_port);
	// The host's resolver may be at a loopback address, where a query is sent and gets no
	// answer. Any other datagram socket is often connected only to learn its own address.
	bool is_lookup = socket->type == SOCK_DGRAM && port == DNS_PORT;
	if (!(is_lookup || (socket->type == SOCK_STREAM && result == -ENETUNREACH)) ||
	    atomic_exchange(&origin_of(t)->told_of_network, true))
		return;
	const char *what = is_lookup ? "a lookup" : "a connection";
	journal_note(JOURNAL_DENIED, "%s\n--net", what);
	log_warning("denied %s, since the sandbox has no network; allow it with --net or "
		    "--allow-net HOST",
		    what);
}

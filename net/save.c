// The threads of links run on during a save, so all IP sockets are listed under one hold of the
// lock.
#include "net/save.h"

#include "net/core/save.h"
#include "net/inet/datagram.h"
#include "net/link/save.h"
#include "net/namespace.h"
#include "net/netfilter/netfilter.h"
#include "net/netlink/netlink.h"
#include "net/packet/packet.h"
#include "net/tcp/tcp.h"

// A listener brings its children.
static bool is_listed(struct inet_socket *inet)
{
	if (inet->socket.type != SOCK_STREAM)
		return true;
	const struct tcp_socket *tcp = tcp_of(&inet->socket);
	return !inet->stands_in && (tcp->owned || (!tcp->listener && !tcp_is_closed(tcp)));
}

static bool is_possible(struct socket_kind kind)
{
	if (kind.family != AF_INET && kind.family != AF_INET6)
		return false;
	if (kind.type == SOCK_RAW)
		return kind.protocol > 0 && kind.protocol <= IPPROTO_RAW;
	if (kind.type == SOCK_DGRAM)
		return kind.protocol == IPPROTO_UDP ||
		       kind.protocol == icmp_protocol(kind.family == AF_INET);
	return kind.type == SOCK_STREAM && kind.protocol == IPPROTO_TCP;
}

static long code_inet(struct snapshot *s, struct net_ns *ns, struct inet_socket *inet)
{
	struct socket_kind kind = { 0 };
	if (inet)
		kind = (struct socket_kind){ inet->socket.family, inet->socket.type,
					     inet->socket.protocol };
	TRY(SNAP(s, kind.family, kind.type, kind.protocol) ?: SNAP_CHECK(s, is_possible(kind)));
	if (kind.type == SOCK_STREAM) {
		struct tcp_socket *tcp =
			inet ? tcp_of(&inet->socket) : tcp_new(ns, s->account, kind.family);
		TRY(tcp ? tcp_snapshot(s, tcp) : -ENOMEM);
		if (!tcp->owned)
			return 0;
		inet = &tcp->inet;
	} else {
		inet = inet ?: datagram_new(ns, s->account, kind);
		TRY(inet ? datagram_snapshot(s, datagram_of(&inet->socket)) : -ENOMEM);
	}
	if (s->loading)
		net_ns_get(ns);
	return snapshot_give(s, &any_socket_kind, &inet->socket);
}

static long code_ip(struct snapshot *s, struct net_ns *ns)
{
	NET_GUARD(ns);
	TRY(links_snapshot(s, ns));
	if (!s->loading)
		LIST_FOR_EACH(inet, &ns->sockets, struct inet_socket, all_node)
			if (is_listed(inet))
				TRY(snapshot_flag(s, true) < 0 ? -ENOMEM : code_inet(s, ns, inet));
	while (TRY(snapshot_flag(s, false)))
		TRY(code_inet(s, ns, NULL));
	for (size_t i = 0; i < (s->version < 2 ? IP_FORWARDED : NET_COUNTERS); i++)
		TRY(SNAP(s, ns->counters[i]) ?: s->version < 2 ? 0 : SNAP(s, ns->ipv6_counters[i]));
	if (s->version >= 2)
		TRY(SNAP(s, ns->cookie) ?: packet_sockets_snapshot(s, ns));
	return netfilter_snapshot(s, ns);
}

long net_ns_snapshot(struct snapshot *s, struct net_ns *ns)
{
	static const struct snapshot_kind contents_kind = { "net_ns_contents" };
	if (snapshot_knows(s, &contents_kind, ns))
		return 0;
	TRY(snapshot_give(s, &contents_kind, ns));
	TRY(snapshot_net_settings(s, ns));
	TRY(code_ip(s, ns));
	TRY(links_snapshot_peers(s, ns, &net_ns_kind));
	return netlink_snapshot(s, ns);
}

static long code_net_ns(struct snapshot *s, void **object, void *context)
{
	struct net_ns *ns = *object;
	struct user_ns *owner = ns ? ns->owner : NULL;
	TRY(snapshot_object(s, &user_ns_kind, &owner, NULL));
	return (*object = ns ?: net_ns_new(s->account, owner, false)) ? 0 : -ENOMEM;
}

static long finish_net_ns(struct snapshot *s, void *object)
{
	return net_ns_snapshot(s, object);
}

DEFINE_SNAPSHOT_KIND(net_ns, .code = code_net_ns, .finish = finish_net_ns);

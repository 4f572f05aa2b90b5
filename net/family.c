#include "net/family.h"

#include "net/inet/datagram.h"
#include "net/netlink/netlink.h"
#include "net/packet/packet.h"
#include "net/tcp/tcp.h"
#include "net/unix/unix.h"

static bool may_ping(const struct net_ns *ns, const struct cred *cred)
{
	gid_t low = (gid_t)READ_ONCE(ns->settings.ping_groups[0]);
	gid_t high = (gid_t)READ_ONCE(ns->settings.ping_groups[1]);
	for (size_t i = 0; cred->groups && i < cred->groups->count; i++)
		if (cred->groups->ids[i] >= low && cred->groups->ids[i] <= high)
			return true;
	return cred->egid >= low && cred->egid <= high;
}

static long choose_protocol(const struct net_ns *ns, const struct cred *cred,
			    struct socket_kind *kind)
{
	if (kind->protocol < 0 || kind->protocol >= IPPROTO_MAX)
		return -EINVAL;
	switch (kind->type) {
	case SOCK_STREAM:
		kind->protocol = kind->protocol ? kind->protocol : IPPROTO_TCP;
		return kind->protocol == IPPROTO_TCP ? 0 : -EPROTONOSUPPORT;
	case SOCK_DGRAM:
		kind->protocol = kind->protocol ? kind->protocol : IPPROTO_UDP;
		if (kind->protocol == icmp_protocol(kind->family == AF_INET))
			return may_ping(ns, cred) ? 0 : -EACCES;
		return kind->protocol == IPPROTO_UDP ? 0 : -EPROTONOSUPPORT;
	case SOCK_RAW:
		if (!kind->protocol || kind->protocol > IPPROTO_RAW)
			return -EPROTONOSUPPORT;
		return net_capable(ns, cred, CAP_NET_RAW) ? 0 : -EPERM;
	default:
		return -ESOCKTNOSUPPORT;
	}
}

static long inet_new(struct net_ns *ns, const struct socket_caller *caller, struct socket_kind kind,
		     struct socket **out)
{
	TRY(choose_protocol(ns, caller->cred, &kind));
	NET_GUARD(ns);
	struct inet_socket *inet;
	if (kind.type == SOCK_STREAM) {
		struct tcp_socket *tcp = tcp_new(ns, caller->account, kind.family);
		inet = tcp ? &tcp->inet : NULL;
	} else {
		inet = datagram_new(ns, caller->account, kind);
	}
	if (!inet)
		return -ENOBUFS;
	net_ns_get(ns);
	*out = &inet->socket;
	return 0;
}

long socket_new(struct net_ns *ns, const struct socket_caller *caller, struct socket_kind kind,
		struct socket **out)
{
	if (kind.family < 0 || kind.family >= AF_MAX)
		return -EAFNOSUPPORT;
	if (kind.type < 0 || kind.type > SOCK_PACKET)
		return -EINVAL;
	switch (kind.family) {
	case AF_UNIX:
		TRY(unix_new(ns, caller, kind, out));
		break;
	case AF_INET:
	case AF_INET6:
		TRY(inet_new(ns, caller, kind, out));
		break;
	case AF_NETLINK:
		TRY(netlink_new(ns, caller, kind, out));
		break;
	case AF_PACKET:
		TRY(packet_socket_new(ns, caller, kind, out));
		break;
	default:
		return -EAFNOSUPPORT;
	}
	socket_set_owner(*out, caller->cred);
	return 0;
}

long socket_new_pair(struct net_ns *ns, const struct socket_caller *caller, struct socket_kind kind,
		     struct socket *out[2])
{
	OWNED(socket) first = NULL;
	OWNED(socket) second = NULL;
	TRY(socket_new(ns, caller, kind, &first));
	if (kind.family != AF_UNIX)
		return -EOPNOTSUPP;
	TRY(socket_new(ns, caller, kind, &second));
	unix_pair(first, second, caller);
	out[0] = MOVE(first);
	out[1] = MOVE(second);
	return 0;
}

void socket_put(struct socket *socket)
{
	struct net_ns *ns = socket->ns;
	backpressure_release(&socket->pressure);
	socket->ops->release(socket);
	net_ns_put(ns);
}

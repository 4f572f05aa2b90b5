// The life and the options of a datagram socket.
#include "net/inet/datagram.h"

#include <netinet/icmp6.h>
#include <netinet/udp.h>

#include "net/core/options.h"

enum { ICMPV4_FILTER = 1, ICMPV6_CHECKSUM_AT = 2 };

static void datagram_release(struct socket *socket)
{
	struct datagram_socket *d = datagram_of(socket);
	NET_GUARD(socket->ns);
	datagram_purge_locked(d);
	slice_put(&d->held);
	list_remove(&socket->ns->raw_sockets, &d->raw_node);
	list_remove(&socket->ns->members, &d->member_node);
	inet_finish(&d->inet);
	mem_free(d);
}

static long datagram_bind(struct socket *socket, const struct socket_caller *caller,
			  const struct socket_address *address)
{
	NET_GUARD(socket->ns);
	return inet_bind_locked(inet_of(socket), caller->cred, address);
}

static long datagram_connect(struct socket *socket, const struct socket_caller *caller,
			     const struct socket_address *address)
{
	struct inet_socket *inet = inet_of(socket);
	if (address->len < sizeof address->family)
		return -EINVAL;
	NET_GUARD(socket->ns);
	if (address->family == AF_UNSPEC) {
		inet_disconnect_locked(inet);
		socket->options.device = 0;
		return 0;
	}
	if (socket->type != SOCK_RAW && !inet->port && port_bind(inet, 0) < 0)
		return -EAGAIN;
	struct endpoint to;
	struct egress egress;
	int device = socket->options.device;
	if (address->family == AF_INET && socket->family == AF_INET6 && inet->v6_only)
		return -EAFNOSUPPORT;
	TRY(inet_parse_destination(inet, address, &to, &device));
	if (ip_needs_scope(to.address) && !device)
		return -EINVAL;
	TRY(inet_route(inet, to.address, device, &egress));
	if (egress.broadcast && !socket->options.broadcast)
		return -EACCES;
	if (ip_is_any(inet->local.address))
		inet->local.address = egress.source;
	socket->options.device = device;
	inet->remote = to;
	inet->connected = true;
	return 0;
}

// As on Linux, it wakes the socket's sleepers even when it fails.
static long datagram_shutdown(struct socket *socket, int directions)
{
	GUARD(socket->lock);
	socket->shutdown |= directions;
	waitq_wake(&socket->events, WAIT_ANY_EVENT);
	return inet_of(socket)->connected ? 0 : -ENOTCONN;
}

static uint32_t datagram_poll(struct socket *socket)
{
	const struct datagram_socket *d = datagram_of(socket);
	return POLL_WRITABLE | POLLWRBAND | (list_is_empty(&d->received) ? 0 : POLL_READABLE) |
	       (list_is_empty(&d->errors) ? 0 : POLLERR);
}

// The size of the ICMP filter that this option names, or 0.
static size_t filter_size(struct socket *socket, int level, int name)
{
	if (socket->type != SOCK_RAW)
		return 0;
	if (level == SOL_RAW && name == ICMPV4_FILTER && socket->protocol == IPPROTO_ICMP)
		return sizeof(uint32_t);
	if (level == SOL_ICMPV6 && name == ICMP6_FILTER && socket->protocol == IPPROTO_ICMPV6)
		return sizeof(struct icmp6_filter);
	return 0;
}

static bool is_checksum_option(const struct socket *socket, int level, int name)
{
	return socket->type == SOCK_RAW && socket->family == AF_INET6 && name == IPV6_CHECKSUM &&
	       (level == SOL_RAW || level == SOL_IPV6);
}

#define AT(field) OPTION_FIELD(struct datagram_socket, field)
static const struct option_row udp_rows[] = {
	{ SOL_UDP, UDP_CORK, AT(corked) },
	{ SOL_UDP, UDP_SEGMENT, AT(segment_size), 0, UINT16_MAX },
	{ SOL_UDP, UDP_GRO, AT(may_coalesce) },
};
const struct option_table udp_option_table = { udp_rows, ARRAY_SIZE(udp_rows) };

static long datagram_set_option(struct socket *socket, const struct socket_caller *caller,
				int level, int name, struct cursor value)
{
	struct datagram_socket *d = datagram_of(socket);
	int number;
	if (filter_size(socket, level, name)) {
		GUARD(socket->lock);
		return cur_bytes(&value, d->icmp_filter,
				 MIN(value.left, filter_size(socket, level, name)));
	}
	if (is_checksum_option(socket, level, name)) {
		TRY(option_take_int(value, &number));
		if ((number > 0 && number % 2) ||
		    (level == SOL_IPV6 && socket->protocol == IPPROTO_ICMPV6))
			return -EINVAL;
		GUARD(socket->lock);
		d->checksum_at = MAX(number, -1);
		return 0;
	}
	if (level != SOL_UDP || socket->protocol != IPPROTO_UDP)
		return inet_set_option(socket, level, name, value);
	TRY(option_take_int(value, &number));
	NET_GUARD(socket->ns);
	TRY(option_store(udp_option_table, d, level, name, number));
	if (name == UDP_CORK && !d->corked && d->held.chunk)
		IGNORE(datagram_flush_locked(d));
	return 0;
}

static long datagram_get_option(struct socket *socket, int level, int name, struct writer *value)
{
	const struct datagram_socket *d = datagram_of(socket);
	if (filter_size(socket, level, name)) {
		GUARD(socket->lock);
		return option_put(value, d->icmp_filter, filter_size(socket, level, name));
	}
	if (is_checksum_option(socket, level, name))
		return option_put_int(value, READ_ONCE(d->checksum_at));
	if (level != SOL_UDP || socket->protocol != IPPROTO_UDP)
		return inet_get_option(socket, level, name, value);
	int number;
	GUARD(socket->lock);
	TRY(option_load(udp_option_table, d, level, name, &number));
	return option_put_int(value, number);
}

static const struct socket_ops datagram_ops = {
	.release = datagram_release,
	.bind = datagram_bind,
	.connect = datagram_connect,
	.name = inet_name,
	.send = datagram_send,
	.receive = datagram_receive,
	.shutdown = datagram_shutdown,
	.poll = datagram_poll,
	.measure = datagram_measure,
	.set_option = datagram_set_option,
	.get_option = datagram_get_option,
};

struct inet_socket *datagram_new(struct net_ns *ns, struct account *account,
				 struct socket_kind kind)
{
	struct datagram_socket *d = mem_alloc_object(account, USE_SOCKETS, sizeof *d);
	if (!d)
		return NULL;
	inet_init(&d->inet, ns, &datagram_ops, kind, account);
	d->checksum_at = kind.protocol == IPPROTO_ICMPV6 ? ICMPV6_CHECKSUM_AT : -1;
	if (kind.type == SOCK_RAW) {
		d->inet.local.port = (uint16_t)kind.protocol;
		d->inet.header_included = kind.protocol == IPPROTO_RAW;
		list_append(&ns->raw_sockets, &d->raw_node);
	}
	return &d->inet;
}

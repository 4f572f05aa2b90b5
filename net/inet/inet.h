// What TCP, UDP, ping and raw sockets have in common: addresses, ports and the IP options.
#pragma once

#include "base/relay_protocol.h"
#include "net/core/socket.h"
#include "net/ip/ip.h"

enum { MEMBERSHIPS_MAX = 20, SOURCES_MAX = 10 };

// Those of one IP version. An AF_INET6 socket has both.
struct ip_options {
	int ttl; // -1 for the default
	int multicast_device;
	int unicast_device; // in network order
	uint8_t tos, least_ttl, multicast_ttl, mtu_discovery;
	bool multicast_loop, multicast_all, dont_fragment;
	bool receive_errors, receive_packet_info, receive_ttl, receive_tos, receive_destination;
};

struct membership {
	struct ip_address group;
	int device;
	bool includes; // it hears only the sources; otherwise all but those
	uint8_t source_count;
	struct ip_address sources[SOURCES_MAX];
};

struct group_change {
	enum {
		GROUP_JOIN,
		GROUP_LEAVE,
		GROUP_JOIN_SOURCE,
		GROUP_LEAVE_SOURCE,
		GROUP_BLOCK_SOURCE,
		GROUP_UNBLOCK_SOURCE
	} kind;
	struct ip_address group, source;
	int device;
};

struct inet_socket {
	struct socket socket;
	struct list_node all_node;
	struct endpoint local, remote;
	bool address_is_chosen, port_is_chosen; // by bind, so they outlast a connection
	bool connected;
	bool stands_in; // for another host, on the relay's behalf

	bool receives_all;   // it is in port.receivers
	bool port_is_shared; // it took the port for one connection only
	bool lingers;	     // in TIME-WAIT
	struct port *port;
	struct list_node port_node;
	uint64_t listener_id; // by which the gofer knows it as a listener, or 0

	struct ip_options v4, v6;
	int v6_only, free_bind, transparent, bind_without_port, header_included;
	// The stack drops IP options and extension headers, so there are never any to tell.
	bool receive_ip_options, receive_options, receive_hop_options, receive_end_options,
		receive_routing_header;
	int multicast_address; // as IP_MULTICAST_IF gave it
	unsigned membership_count;
	struct membership *memberships;
};

static inline bool inet_is_host_listener(const struct inet_socket *inet)
{
	return inet->stands_in && inet->socket.listening;
}

static inline struct inet_socket *inet_of(struct socket *socket)
{
	return container_of(socket, struct inet_socket, socket);
}

static inline const struct ip_options *inet_options(const struct inet_socket *inet,
						    struct ip_address peer)
{
	return ip_is_v4(peer) ? &inet->v4 : &inet->v6;
}

static inline struct route_key inet_route_key(const struct inet_socket *inet, struct ip_address to,
					      int device)
{
	const struct socket *socket = &inet->socket;
	return (struct route_key){ inet->local.address,
				   to,
				   device,
				   .mark = (uint32_t)socket->options.mark,
				   .uid = socket->owner,
				   .protocol = (uint8_t)socket->protocol };
}

// Whether what `from` sends to this port is for the host's kernel, which sees it too.
static inline bool inet_is_for_host(const struct net_ns *ns, struct endpoint from, uint16_t port)
{
	return ns->is_beside_host && from.port == DNS_PORT && port >= HOST_PORT_FIRST &&
	       port <= HOST_PORT_LAST && ip_is_v4(from.address) && !ip_is_loopback(from.address);
}

// `receiver` is the socket that would otherwise take the packet, or NULL. As under runc, the
// engine's resolver comes before a socket that is bound to every address.
static inline bool inet_is_for_relay(const struct net_ns *ns, const struct packet *packet,
				     uint16_t port, const struct inet_socket *receiver)
{
	struct ip_address to = packet->destination;
	if (ns->is_beside_host)
		return port == DNS_PORT && ip_equal(to, ip_from_v4(htobe32(ENGINE_RESOLVER))) &&
		       (!receiver || ip_is_any(receiver->local.address));
	return ns->relay && !receiver && (packet->foreign || ip_is_loopback(to));
}

// inet.c
// The namespace is locked.
void inet_init(struct inet_socket *inet, struct net_ns *ns, const struct socket_ops *ops,
	       struct socket_kind kind, struct account *account);
void inet_finish(struct inet_socket *inet);
// Where a connect or a send is to go. `device` is changed by an address with a scope.
MUST_USE long inet_parse_destination(const struct inet_socket *inet,
				     const struct socket_address *address, struct endpoint *out,
				     int *device);
struct socket_address inet_show(int family, struct endpoint endpoint, int device);
// As route_find, with the socket's own address as the source if it has one.
MUST_USE long inet_route(const struct inet_socket *inet, struct ip_address destination, int device,
			 struct egress *out);
MUST_USE long inet_bind_locked(struct inet_socket *inet, const struct cred *cred,
			       const struct socket_address *address);
// Forgets the peer, and the parts of its own name that bind did not choose.
void inet_disconnect_locked(struct inet_socket *inet);
MUST_USE long inet_name(struct socket *socket, bool of_peer, struct socket_address *out);
// Whether a socket that is not a TCP connection takes what `from` sends to `to`.
bool inet_accepts(const struct inet_socket *inet, struct endpoint from, struct ip_address to,
		  int device);

// Runs its filter, if it has one, on the transport's header and data, or `with_ip` on the whole
// packet. Gives how many of those bytes to keep, or -EPERM.
MUST_USE long inet_filter(const struct inet_socket *inet, const struct packet *packet,
			  bool with_ip);

// ports.c
// Takes port `number`, or any free one if that is 0.
MUST_USE long port_bind(struct inet_socket *inet, uint16_t number);
// The same, whoever else has it.
MUST_USE long port_take(struct inet_socket *inet, uint16_t number, bool shared);
// Takes a port that other connections may have too, for which `is_unique` holds.
MUST_USE long port_share(struct inet_socket *inet, bool (*is_unique)(struct inet_socket *));
void port_inherit(struct inet_socket *inet, const struct inet_socket *listener);
// Makes it a TCP listener, or ends that.
MUST_USE long port_listen(struct inet_socket *inet, bool listening);
// The same for one that has a port, whoever else has it.
void port_set_listening(struct inet_socket *inet, bool listening);
void port_release(struct inet_socket *inet);
// Of port_node: the listeners or the datagram sockets. NULL if the port is free.
const struct list *port_receivers(const struct net_ns *ns, int protocol, uint16_t number);
// The one of them that fits best, or NULL.
struct inet_socket *port_find_receiver(const struct net_ns *ns, int protocol, struct endpoint from,
				       struct endpoint to, int device);

// save.c
MUST_USE long inet_snapshot(struct snapshot *s, struct inet_socket *inet);

// ip_options.c: for SOL_IP and SOL_IPV6.
extern const struct option_table ip_option_table;
MUST_USE long inet_set_option(struct socket *socket, int level, int name, struct cursor value);
MUST_USE long inet_get_option(struct socket *socket, int level, int name, struct writer *value);

// membership.c
MUST_USE long inet_prepare_memberships(struct inet_socket *inet);
MUST_USE long inet_change_membership(struct inet_socket *inet, struct group_change change);
size_t inet_count_members(const struct net_ns *ns, struct ip_address group, int device);
// With IP_MULTICAST_ALL, it is enough that any socket has joined.
bool inet_hears_group(const struct inet_socket *inet, const struct packet *packet);

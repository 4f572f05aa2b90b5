// For the targets that need a network with something going on in it: the two hosts of
// tests/support/network.h, and sockets on them that the input uses.
#pragma once

#include "net/family.h"
#include "net/summary.h"
#include "tests/fuzz/parsers/input.h"
#include "tests/support/network.h"

enum { SOCKETS = 8 };

static struct socket *sockets[SOCKETS];
static _Alignas(8) uint8_t payload[UINT16_MAX];

static inline void drop_socket(struct socket **socket)
{
	if (*socket)
		socket_put(MOVE(*socket));
}

static inline void drop_sockets(void)
{
	for (int i = 0; i < SOCKETS; i++)
		drop_socket(&sockets[i]);
}

// Binds it to the server's port, or connects it to that port of one of `peers`.
static inline void open_socket(struct cursor *input, struct socket **out,
			       const char *const peers[static 4])
{
	static const int kinds[][2] = { { SOCK_STREAM, 0 },	    { SOCK_DGRAM, 0 },
					{ SOCK_RAW, IPPROTO_ICMP }, { SOCK_RAW, IPPROTO_ICMPV6 },
					{ SOCK_RAW, IPPROTO_UDP },  { SOCK_RAW, IPPROTO_RAW } };
	const int *kind = TAKE_ONE_OF(input, kinds);
	const char *peer = peers[take_below(input, 4)];
	bool serves = take_below(input, 2);
	int family = ip_family(address_of(peer));
	drop_socket(out);
	if (socket_new((serves ? world.server : world.client).ns, &world.caller,
		       (struct socket_kind){ family, kind[0], kind[1] }, out) < 0)
		return;
	(*out)->inode = 1; // or it would not be listed
	struct socket_address name =
		name_of(serves ? family == AF_INET ? "0.0.0.0" : "::" : peer, SERVER_PORT);
	IGNORE((serves ? socket_bind : socket_connect)(*out, &world.caller, &name));
	if (serves)
		IGNORE(socket_listen(*out, &world.caller, 1));
}

static inline void exchange(struct cursor *input, struct socket *socket, bool sends)
{
	static const int flags[] = { 0, MSG_OOB, MSG_PEEK, MSG_ERRQUEUE, MSG_MORE };
	uint8_t control[256];
	struct socket_address from;
	struct iobuf buf = iobuf_of(payload, TAKE(input, uint16_t));
	struct message message = { &buf, TAKE_ONE_OF(input, flags), .address = sends ? NULL : &from,
				   .control_out = writer_of(control, sizeof control) };
	IGNORE(sends ? socket_send(socket, &world.caller, &message)
		     : socket_receive(socket, &message));
	message_clear(&message);
}

static inline void set_any_option(struct cursor *input, struct socket *socket)
{
	static const int levels[] = { SOL_SOCKET,  IPPROTO_IP,	IPPROTO_IPV6,
				      IPPROTO_TCP, IPPROTO_UDP, SOL_NETLINK };
	int level = TAKE_ONE_OF(input, levels), name = TAKE(input, uint8_t);
	IGNORE(socket_set_option(socket, &world.caller, level, name,
				 take_up_to(input, take_below(input, 32))));
	uint8_t value[256];
	IGNORE(socket_get_option(socket, level, name, &(struct writer){ value, 0, sizeof value }));
}

// What a guest might do next.
static inline void use_socket(struct cursor *input, const char *const peers[static 4])
{
	enum { OPEN, SEND, RECEIVE, ACCEPT, SHUT_DOWN, SET_OPTION, CLOSE, USES };
	unsigned use = take_below(input, USES);
	struct socket **socket = &sockets[take_below(input, SOCKETS)], *accepted = NULL;
	struct socket_address peer;
	if (use == OPEN)
		open_socket(input, socket, peers);
	else if (use == CLOSE || !*socket)
		drop_socket(socket);
	else if (use == SEND || use == RECEIVE)
		exchange(input, *socket, use == SEND);
	else if (use == SHUT_DOWN)
		IGNORE(socket_shutdown(*socket, (int)take_below(input, 3)));
	else if (use == SET_OPTION)
		set_any_option(input, *socket);
	else if (socket_accept(*socket, &peer, &accepted) == 0)
		SWAP(accepted, sockets[SOCKETS - 1]);
	drop_socket(&accepted);
}

// Every answer must be well formed in its turn.
static inline void ask(struct socket *socket, struct cursor request)
{
	IGNORE(send_bytes(socket, request.at, request.left));
	for (long len; (len = receive_bytes(socket, payload, sizeof payload)) > 0;) {
		const struct nlmsghdr *answer = (const void *)payload;
		while (NLMSG_OK(answer, len))
			answer = NLMSG_NEXT(answer, len);
		REQUIRE(len <= 0);
	}
}

static inline struct socket *netlink_socket(struct net_ns *ns, int protocol)
{
	struct socket *socket = NULL;
	REQUIRE(socket_new(ns, &world.caller,
			   (struct socket_kind){ AF_NETLINK, SOCK_RAW, protocol }, &socket) == 0);
	return socket;
}

static inline void show_tables(struct net_ns *ns)
{
	for (enum net_table table = 0; table <= NET_TABLE_ICMP6; table++) {
		TEXT(text, &kernel_account);
		net_table_show(ns, table, world.caller.cred, &text);
	}
}

// Lets up to `count` frames or timers go by.
static inline void take_steps(unsigned count, int64_t duration)
{
	for (int64_t until = world.now + duration; count && world.now < until; count--)
		step(until);
}

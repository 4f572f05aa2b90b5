// Netlink sockets that talk to the kernel: NETLINK_ROUTE and NETLINK_SOCK_DIAG. A request is
// answered in full before its send returns.
//
// Linux: sockets cannot send to each other, and an announcement does not say who asked for it.
#pragma once

#include "base/netlink.h"
#include "base/text.h"
#include "net/core/interface.h"
#include "net/core/socket.h"

// One request, and where its answers go.
struct netlink_request {
	struct net_ns *ns;
	struct netlink_socket *socket;
	const struct cred *cred;
	struct nlmsghdr header;
	struct cursor body;
	bool may_change, is_dump;
	bool is_strict;	 // its dumps heed their filters
	bool is_of_host; // it has no socket or caller
	const struct socket_caller *caller;
	struct handle named[2]; // the other namespaces that it names
	long failure;		// of an answer that could not be queued
};

// socket.c
MUST_USE long netlink_new(struct net_ns *ns, const struct socket_caller *caller,
			  struct socket_kind kind, struct socket **out);
// Every netlink socket of the namespace. Hold no lock.
MUST_USE long netlink_snapshot(struct snapshot *s, struct net_ns *ns);
// /proc/net/netlink. The namespace is locked.
void netlink_sockets_show(const struct net_ns *ns, struct text *out);
// Queues a small datagram that is no netlink message, as mq_notify does. Dropped without room.
void netlink_deliver(struct socket *socket, const void *data, size_t len);
void netlink_emit(struct netlink_request *request, uint16_t type,
		  const struct netlink_answer *answer);
void netlink_emit_body(struct netlink_request *request, uint16_t type, struct cursor body);
// Ends the answer to the request, as the socket does with what a server returns.
void netlink_conclude(struct netlink_request *request, int result);
// Tells the sockets that have joined that RTNLGRP_ group. The namespace is locked.
void netlink_announce(struct net_ns *ns, int group, uint16_t type,
		      const struct netlink_answer *answer);

static inline void answer_add_ip(struct netlink_answer *answer, uint16_t type,
				 struct ip_address address)
{
	answer_add(answer, type, ip_bytes(&address), ip_size(address));
}

// rtnetlink.c and diag.c. The namespace is locked.
MUST_USE long rtnetlink_serve(struct netlink_request *request);
MUST_USE long sock_diag_serve(struct netlink_request *request);
// For struct net_protocols.
void rtnetlink_announce_link(struct interface *interface, bool exists);
void rtnetlink_announce_address(const struct interface_address *entry, bool exists);
void rtnetlink_announce_route(const struct route *route, bool exists);
void rtnetlink_announce_nsid(struct net_ns *ns, int id, bool exists);
// Adds or deletes an address, a route, a rule or a permanent neighbour as the host has. An address
// brings no route of its own.
MUST_USE long rtnetlink_follow_host(struct net_ns *ns, uint16_t type, struct cursor body);

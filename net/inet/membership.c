// Multicast groups, and the senders to them that a socket hears (RFC 3678). Nothing is told to the
// link, which floods.
#include "net/core/options.h"
#include "net/inet/datagram.h"

static struct membership *find(const struct inet_socket *inet, struct ip_address group, int device)
{
	for (size_t i = 0; i < inet->membership_count; i++)
		if (ip_equal(inet->memberships[i].group, group) &&
		    (!device || inet->memberships[i].device == device))
			return &inet->memberships[i];
	return NULL;
}

static struct ip_address *find_source(struct membership *membership, struct ip_address source)
{
	for (size_t i = 0; i < membership->source_count; i++)
		if (ip_equal(membership->sources[i], source))
			return &membership->sources[i];
	return NULL;
}

size_t inet_count_members(const struct net_ns *ns, struct ip_address group, int device)
{
	size_t count = 0;
	LIST_FOR_EACH(member, &ns->members, struct datagram_socket, member_node)
		count += find(&member->inet, group, device) != NULL;
	return count;
}

bool inet_hears_group(const struct inet_socket *inet, const struct packet *packet)
{
	struct ip_address group = packet->destination;
	struct membership *own = find(inet, group, packet->interface->index);
	if (own)
		return own->includes == !!find_source(own, packet->source);
	return ip_equal(group, IPV6_ALL_NODES) ||
	       ip_equal(group, ip_from_v4(htobe32(INADDR_ALLHOSTS_GROUP))) ||
	       (inet_options(inet, group)->multicast_all &&
		inet_count_members(inet->socket.ns, group, packet->interface->index));
}

long inet_prepare_memberships(struct inet_socket *inet)
{
	if (inet->memberships)
		return 0;
	inet->memberships = NEW_ARRAY(inet->socket.account, struct membership, MEMBERSHIPS_MAX);
	if (!inet->memberships)
		return -ENOMEM;
	list_append(&inet->socket.ns->members, &datagram_of(&inet->socket)->member_node);
	return 0;
}

static long change_source(struct inet_socket *inet, struct membership *known,
			  const struct group_change *change)
{
	bool includes = change->kind == GROUP_JOIN_SOURCE || change->kind == GROUP_LEAVE_SOURCE;
	bool adds = change->kind == GROUP_JOIN_SOURCE || change->kind == GROUP_BLOCK_SOURCE;
	if (!known || (known->source_count && known->includes != includes))
		return -EINVAL;
	struct ip_address *listed = find_source(known, change->source);
	if (adds == (listed != NULL))
		return -EADDRNOTAVAIL;
	if (adds && known->source_count == SOURCES_MAX)
		return -ENOBUFS;
	known->includes = includes;
	if (adds)
		known->sources[known->source_count++] = change->source;
	else
		*listed = known->sources[--known->source_count];
	if (includes && !known->source_count)
		*known = inet->memberships[--inet->membership_count];
	return 0;
}

long inet_change_membership(struct inet_socket *inet, struct group_change change)
{
	struct socket *socket = &inet->socket;
	if (socket->type == SOCK_STREAM)
		return -EPROTO;
	if (!ip_is_multicast(change.group))
		return -EINVAL;
	bool joins = change.kind == GROUP_JOIN || change.kind == GROUP_JOIN_SOURCE;
	struct egress egress;
	if (joins && route_find(socket->ns, change.group, change.device, &egress) < 0)
		return -ENODEV;
	int device = joins ? egress.interface->index : change.device;
	struct membership *known = find(inet, change.group, device);
	if (change.kind == GROUP_LEAVE && known)
		*known = inet->memberships[--inet->membership_count];
	if (change.kind == GROUP_LEAVE)
		return known ? 0 : -EADDRNOTAVAIL;
	if (change.kind == GROUP_JOIN && known)
		return -EADDRINUSE;
	if (joins && !known) {
		if (inet_prepare_memberships(inet) < 0 || inet->membership_count == MEMBERSHIPS_MAX)
			return -ENOBUFS;
		known = &inet->memberships[inet->membership_count++];
		*known = (struct membership){ change.group, device };
	}
	return change.kind == GROUP_JOIN ? 0 : change_source(inet, known, &change);
}

#include "net/netlink/rtnetlink.h"

enum { VERB_MASK = 3, VERB_GET = RTM_GETLINK & VERB_MASK };

long rtnetlink_find_ip(struct cursor attributes, uint16_t type, int family, struct ip_address *out)
{
	struct cursor value;
	if (family != AF_INET && family != AF_INET6)
		return -EOPNOTSUPP;
	*out = ip_any(family == AF_INET);
	return netlink_find(attributes, type, &value) < 0 ? 0
							  : cur_ip(&value, family == AF_INET, out);
}

struct interface *rtnetlink_interface(const struct netlink_request *request, uint32_t index)
{
	return (request->is_of_host ? interface_by_host_index : interface_by_index)(request->ns,
										    (int)index);
}

void rtnetlink_note_change(const struct netlink_request *request, const struct interface *interface)
{
	if (!request->is_of_host)
		interface_note_change(request->ns, interface);
}

// Letting go of a file or of a namespace may take the lock.
long rtnetlink_find_ns(struct netlink_request *request, struct cursor attributes, uint16_t pid_type,
		       uint16_t fd_type, struct net_ns **out)
{
	struct cursor value;
	bool by_pid = netlink_find(attributes, pid_type, &value) == 0;
	uint32_t number;
	*out = NULL;
	if (!by_pid && netlink_find(attributes, fd_type, &value) < 0)
		return 0;
	TRY(cur_le32(&value, &number));
	if (!request->caller->find_net_ns)
		return -EINVAL;
	struct handle *held = &request->named[request->named[0].object != NULL];
	mutex_unlock(&net_mutex);
	long result = request->caller->find_net_ns(by_pid, (int)number, held);
	net_lock(request->ns);
	TRY(result);
	net_enter(*out = held->object);
	return 0;
}

static void let_go(struct netlink_request *request)
{
	if (!request->named[0].object)
		return;
	net_unlock();
	for (size_t i = 0; i < ARRAY_SIZE(request->named); i++)
		handle_drop(&request->named[i]);
	net_lock(request->ns);
}

// All of IPv4 comes before IPv6. What this stack does not have, such as qdiscs, is an empty list.
static long dump(struct netlink_request *request, rtnetlink_dumper *dumper)
{
	static const int families[] = { AF_INET, AF_INET6 };
	int wanted = request->body.left ? request->body.at[0] : AF_UNSPEC;
	if (wanted == AF_BRIDGE && dumper == rtnetlink_dump_neighbours) {
		dumper(request, wanted);
		return 0;
	}
	for (size_t i = 0; dumper && i < ARRAY_SIZE(families); i++)
		if (wanted == families[i] || (wanted != AF_INET && wanted != AF_INET6))
			dumper(request, families[i]);
	return 0;
}

static const struct {
	rtnetlink_handler *serve;
	rtnetlink_dumper *dump;
} servers[RTM_MAX + 1] = {
	[RTM_NEWLINK] = { rtnetlink_set_link },
	[RTM_DELLINK] = { rtnetlink_delete_link },
	[RTM_GETLINK] = { rtnetlink_get_link },
	[RTM_SETLINK] = { rtnetlink_set_link },
	[RTM_NEWADDR] = { rtnetlink_add_address },
	[RTM_DELADDR] = { rtnetlink_delete_address },
	[RTM_GETADDR] = { NULL, rtnetlink_dump_addresses },
	[RTM_NEWROUTE] = { rtnetlink_add_route },
	[RTM_DELROUTE] = { rtnetlink_delete_route },
	[RTM_GETROUTE] = { rtnetlink_get_route, rtnetlink_dump_routes },
	[RTM_NEWNEIGH] = { rtnetlink_change_neighbour },
	[RTM_DELNEIGH] = { rtnetlink_change_neighbour },
	[RTM_GETNEIGH] = { rtnetlink_get_neighbour, rtnetlink_dump_neighbours },
	[RTM_NEWRULE] = { rtnetlink_add_rule },
	[RTM_DELRULE] = { rtnetlink_delete_rule },
	[RTM_GETRULE] = { NULL, rtnetlink_dump_rules },
	[RTM_NEWNSID] = { rtnetlink_add_nsid },
	[RTM_GETNSID] = { rtnetlink_get_nsid },
};

long rtnetlink_serve(struct netlink_request *request)
{
	uint16_t type = request->header.nlmsg_type;
	bool gets = (type & VERB_MASK) == VERB_GET;
	if (type > RTM_MAX)
		return -EOPNOTSUPP;
	if (!gets && !request->may_change)
		return -EPERM;
	request->is_dump = gets && (request->header.nlmsg_flags & NLM_F_DUMP);
	if (request->is_dump && type != RTM_GETLINK && type != RTM_GETNSID)
		return dump(request, servers[type].dump);
	long result = servers[type].serve ? servers[type].serve(request) : -EOPNOTSUPP;
	let_go(request);
	return result;
}

long rtnetlink_follow_host(struct net_ns *ns, uint16_t type, struct cursor body)
{
	struct netlink_request request = { ns, .header = { .nlmsg_type = type, NLM_F_CREATE },
					   .body = body, .is_of_host = true };
	if (type < RTM_NEWADDR || type > RTM_DELRULE || (type & VERB_MASK) >= VERB_GET)
		return -EINVAL;
	long result = servers[type].serve(&request);
	// The guest may already have made the same change, or have disabled IPv6.
	return result == -EEXIST || result == -EADDRNOTAVAIL || result == -ESRCH ||
			       result == -EACCES
		       ? 0
		       : result;
}

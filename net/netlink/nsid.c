// The numbers of other namespaces.
#include "net/core/nsid.h"

#include <linux/net_namespace.h>

#include "net/netlink/rtnetlink.h"

static void describe(int id, struct netlink_answer *answer)
{
	answer_begin(answer, &(struct rtgenmsg){ AF_UNSPEC }, sizeof(struct rtgenmsg));
	answer_add_u32(answer, NETNSA_NSID, (uint32_t)id);
}

void rtnetlink_announce_nsid(struct net_ns *ns, int id, bool exists)
{
	struct netlink_answer answer;
	describe(id, &answer);
	netlink_announce(ns, RTNLGRP_NSID, exists ? RTM_NEWNSID : RTM_DELNSID, &answer);
}

static long assign(struct net_ns *ns, struct net_ns *peer, int wanted)
{
	int id = (int)TRY(nsid_assign(ns, peer, wanted));
	rtnetlink_announce_nsid(ns, id, true);
	return id;
}

int rtnetlink_nsid_for(struct net_ns *ns, struct net_ns *peer)
{
	int id = nsid_of(ns, peer);
	return id >= 0 || ns->is_ending || peer->is_ending ? id
							   : (int)MAX(assign(ns, peer, -1), -1L);
}

static long parse(struct netlink_request *request, struct net_ns **peer, struct cursor *attributes)
{
	*attributes = request->body;
	TRY(cur_skip(attributes, NLMSG_ALIGN(sizeof(struct rtgenmsg))));
	return rtnetlink_find_ns(request, *attributes, NETNSA_PID, NETNSA_FD, peer);
}

long rtnetlink_add_nsid(struct netlink_request *request)
{
	struct net_ns *peer;
	struct cursor attributes, value;
	TRY(parse(request, &peer, &attributes));
	if (!peer || netlink_find(attributes, NETNSA_NSID, &value) < 0)
		return -EINVAL;
	TRY(assign(request->ns, peer, (int)netlink_u32_or(attributes, NETNSA_NSID, 0)));
	return 0;
}

static long show(struct netlink_request *request, int id)
{
	struct netlink_answer answer;
	describe(id, &answer);
	netlink_emit(request, RTM_NEWNSID, &answer);
	return 0;
}

long rtnetlink_get_nsid(struct netlink_request *request)
{
	if (request->is_dump) {
		LIST_FOR_EACH(entry, &request->ns->ids, struct net_ns_id, node)
			show(request, entry->id);
		return 0;
	}
	struct net_ns *peer;
	struct cursor attributes, value;
	TRY(parse(request, &peer, &attributes));
	if (netlink_find(attributes, NETNSA_TARGET_NSID, &value) == 0)
		return -EOPNOTSUPP;
	if (!peer && netlink_find(attributes, NETNSA_NSID, &value) < 0)
		return -EINVAL;
	peer = peer ?: nsid_find(request->ns, (int)netlink_u32_or(attributes, NETNSA_NSID, 0));
	return peer ? show(request, nsid_of(request->ns, peer)) : -ENOENT;
}

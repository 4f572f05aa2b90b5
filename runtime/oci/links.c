// The host's announcements only prompt a new survey, since it does not announce every change. The
// Sentry is told how that differs from the last, so what the guest has changed itself stays.
#include "runtime/oci/links.h"

#include <linux/if_packet.h>
#include <net/if_arp.h>

#include "base/list.h"
#include "base/log.h"
#include "runtime/oci/netlink.h"

enum { SOCKET_BUFFER = 8 << 20 };

struct link {
	struct list_node node;
	struct link_spec spec;
	uint16_t type;
	bool is_taken;	      // the Sentry has it
	struct text settings; // as netlink messages: its addresses, and then its routes
};

static struct list known_links;

static struct cursor cursor_of_text(const struct text *text)
{
	return cursor_of(text->data, text->len);
}

static void links_free(struct list *links)
{
	LIST_FOR_EACH(link, links, struct link, node) {
		text_free(&link->settings);
		mem_free(link);
	}
}

static struct link *link_by_index(const struct list *links, uint32_t index)
{
	LIST_FOR_EACH(link, links, struct link, node)
		if ((uint32_t)link->spec.index == index)
			return link;
	return NULL;
}

static void copy_attribute(struct cursor attributes, uint16_t type, void *out, size_t size)
{
	struct cursor value;
	if (netlink_find(attributes, type, &value) == 0)
		netlink_take_fixed(&value, out, size);
}

static long note_link(struct list *links, struct cursor body)
{
	struct ifinfomsg info;
	TRY(cur_bytes(&body, &info, sizeof info));
	if ((info.ifi_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)
		return 0;
	struct link *link = NEW(&kernel_account, struct link);
	if (!link)
		return -ENOMEM;
	link->type = info.ifi_type;
	link->settings.account = &kernel_account;
	link->spec.index = info.ifi_index;
	link->spec.mtu = netlink_u32_or(body, IFLA_MTU, 0);
	copy_attribute(body, IFLA_IFNAME, link->spec.name, sizeof link->spec.name - 1);
	copy_attribute(body, IFLA_ADDRESS, link->spec.mac, sizeof link->spec.mac);
	list_append(links, &link->node);
	return 0;
}

// Keeps only what the Sentry reads, and none of the flags and times that change by themselves.
static long note_setting(struct link *link, uint16_t type, struct cursor fixed,
			 struct cursor attributes, const uint16_t *kept)
{
	if (!link || (fixed.at[0] != AF_INET && fixed.at[0] != AF_INET6))
		return 0;
	struct netlink_answer setting;
	answer_begin(&setting, fixed.at, fixed.left);
	for (struct cursor value; *kept; kept++)
		if (netlink_find(attributes, *kept, &value) == 0)
			answer_add(&setting, *kept, value.at, value.left);
	netlink_append(&link->settings, type, cursor_of(setting.buffer, setting.out.len));
	return link->settings.failed ? -ENOMEM : 0;
}

static long note_address(struct list *links, struct cursor body)
{
	static const uint16_t kept[] = { IFA_ADDRESS, IFA_LOCAL, 0 };
	struct ifaddrmsg info;
	TRY(cur_bytes(&body, &info, sizeof info));
	if (info.ifa_flags & IFA_F_DADFAILED)
		return 0;
	info.ifa_flags = 0;
	return note_setting(link_by_index(links, info.ifa_index), RTM_NEWADDR,
			    cursor_of(&info, sizeof info), body, kept);
}

static long note_route(struct list *links, struct cursor body)
{
	static const uint16_t kept[] = { RTA_DST,      RTA_GATEWAY, RTA_VIA, RTA_PREFSRC,
					 RTA_PRIORITY, RTA_OIF,	    0 };
	struct rtmsg info;
	TRY(cur_bytes(&body, &info, sizeof info));
	if (info.rtm_table != RT_TABLE_MAIN || info.rtm_type != RTN_UNICAST ||
	    (info.rtm_flags & RTM_F_CLONED))
		return 0;
	info.rtm_flags = 0;
	return note_setting(link_by_index(links, netlink_u32_or(body, RTA_OIF, 0)), RTM_NEWROUTE,
			    cursor_of(&info, sizeof info), body, kept);
}

static long survey_each(hostfd socket, uint16_t type, long (*note)(struct list *, struct cursor),
			struct list *links)
{
	TEXT(dump, &kernel_account);
	const struct ifinfomsg any = { 0 };
	TRY(host_netlink_ask(socket, type, NLM_F_DUMP, cursor_of(&any, sizeof any), &dump));
	struct nlmsghdr header;
	for (struct cursor rest = cursor_of_text(&dump), body; netlink_next(&rest, &header, &body);)
		TRY(note(links, body));
	return 0;
}

static long survey(struct list *links)
{
	OWNED_FD socket = HOSTFD_NONE;
	TRY(host_netlink_open(0, &socket));
	TRY(survey_each(socket, RTM_GETLINK, note_link, links));
	if (list_is_empty(links))
		return 0;
	TRY(survey_each(socket, RTM_GETADDR, note_address, links));
	return survey_each(socket, RTM_GETROUTE, note_route, links);
}

static bool has_setting(const struct link *link, struct cursor wanted)
{
	struct nlmsghdr header;
	struct cursor rest = link ? cursor_of_text(&link->settings) : cursor_of(NULL, 0), body;
	while (netlink_next(&rest, &header, &body))
		if (body.left == wanted.left && memcmp(body.at, wanted.at, body.left) == 0)
			return true;
	return false;
}

// Adds or removes each setting of `link` that `other`, which may be NULL, lacks.
static void list_changes(const struct link *link, const struct link *other, bool removes,
			 struct text *out)
{
	struct nlmsghdr header;
	struct cursor rest = cursor_of_text(&link->settings), body;
	while (netlink_next(&rest, &header, &body)) {
		uint16_t removal = header.nlmsg_type == RTM_NEWADDR ? RTM_DELADDR : RTM_DELROUTE;
		if (!has_setting(other, body))
			netlink_append(out, removes ? removal : header.nlmsg_type, body);
	}
}

static long set_option(hostfd socket, int level, int name, int value)
{
	return HOST(setsockopt(socket.raw, level, name, &value, sizeof value));
}

static long open_packet_socket(const struct link *link, hostfd *out)
{
	if (link->type != ARPHRD_ETHER)
		return -EPROTONOSUPPORT;
	out->raw = (int)TRY(HOST(socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
	TRY(set_option(*out, SOL_PACKET, PACKET_VNET_HDR, 1));
	TRY(set_option(*out, SOL_PACKET, PACKET_IGNORE_OUTGOING, 1));
	// Only the host's root may pass net.core.rmem_max.
	if (set_option(*out, SOL_SOCKET, SO_RCVBUFFORCE, SOCKET_BUFFER) < 0)
		TRY(set_option(*out, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER));
	if (set_option(*out, SOL_SOCKET, SO_SNDBUFFORCE, SOCKET_BUFFER) < 0)
		TRY(set_option(*out, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER));
	struct sockaddr_ll where = { AF_PACKET, htobe16(ETH_P_ALL), link->spec.index };
	return HOST(bind(out->raw, (struct sockaddr *)&where, sizeof where));
}

// `old` is what the last survey found of it, or NULL.
static long pass_on(struct sandbox *sandbox, struct link *link, const struct link *old)
{
	if (old && !old->is_taken)
		return 0;
	OWNED_FD packets = HOSTFD_NONE;
	TEXT(changes, &kernel_account);
	if (old)
		list_changes(old, link, true, &changes);
	else
		TRY(open_packet_socket(link, &packets));
	link->is_taken = true;
	list_changes(link, old, false, &changes);
	if (changes.failed)
		return -ENOMEM;
	struct link_spec spec = link->spec;
	spec.changes = changes.data;
	spec.changes_len = changes.len;
	return old && !changes.len ? 0 : sandbox_change_link(sandbox, &spec, packets);
}

// One whose name, hardware address or MTU has changed counts as another.
static const struct link *find_same(const struct list *links, const struct link *like)
{
	const struct link *link = link_by_index(links, (uint32_t)like->spec.index);
	return link && link->spec.mtu == like->spec.mtu &&
			       strcmp(link->spec.name, like->spec.name) == 0 &&
			       memcmp(link->spec.mac, like->spec.mac, ETH_ALEN) == 0
		       ? link
		       : NULL;
}

static long catch_up(struct stand_in *stand_in)
{
	while (recv(stand_in->changes.raw, NULL, 0, MSG_DONTWAIT) >= 0 || errno == ENOBUFS)
		continue;
	CLEANUP(links_free) struct list links = { 0 };
	TRY(log_failure(survey(&links), "cannot read the container's network"));
	long failure = 0;
	LIST_FOR_EACH(old, &known_links, struct link, node) {
		old->spec.is_gone = old->is_taken && !find_same(&links, old);
		if (old->spec.is_gone)
			log_failure(
				sandbox_change_link(&stand_in->sandbox, &old->spec, HOSTFD_NONE),
				"cannot remove the interface %s", old->spec.name);
	}
	LIST_FOR_EACH(link, &links, struct link, node) {
		long result = pass_on(&stand_in->sandbox, link, find_same(&known_links, link));
		if (log_failure(result, "cannot take over the interface %s", link->spec.name) < 0)
			failure = result;
	}
	SWAP(links, known_links);
	return failure;
}

static void take_changes(struct stand_in *stand_in)
{
	IGNORE(catch_up(stand_in));
}

long links_follow(struct stand_in *stand_in)
{
	uint32_t groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV4_ROUTE |
			  RTMGRP_IPV6_IFADDR | RTMGRP_IPV6_ROUTE;
	TRY(log_failure(host_netlink_open(groups, &stand_in->changes),
			"cannot watch the container's network"));
	stand_in->take_changes = take_changes;
	return catch_up(stand_in);
}

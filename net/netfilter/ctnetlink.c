// Listing and deleting tracked connections over netlink.
#include "net/netfilter/attribute.h"
#include "net/netfilter/conntrack.h"
#include "net/netlink/netlink.h"

#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

// The attributes of IPv6 follow those of IPv4, in the same order.
static uint16_t address_attribute(bool v4, enum end end)
{
	return (v4 ? CTA_IP_V4_SRC : CTA_IP_V6_SRC) + end;
}

enum { ICMP_ID, ICMP_TYPE, ICMP_CODE };

static uint16_t icmp_attribute(bool v4, int field)
{
	return (uint16_t)((v4 ? CTA_PROTO_ICMP_ID : CTA_PROTO_ICMPV6_ID) + field);
}

static void put_be16_attribute(struct text *out, uint16_t type, uint16_t value)
{
	attribute_put(out, type, &(uint16_t){ htobe16(value) }, sizeof value);
}

static void put_tuple(struct text *out, uint16_t type, const struct tuple *tuple)
{
	bool v4 = ip_is_v4(tuple->address[SOURCE]);
	NEST(out, type | NLA_F_NESTED);
	{
		NEST(out, CTA_TUPLE_IP | NLA_F_NESTED);
		for (enum end end = SOURCE; end <= DESTINATION; end++)
			attribute_put(out, address_attribute(v4, end),
				      ip_bytes(&tuple->address[end]), ip_size(tuple->address[end]));
	}
	NEST(out, CTA_TUPLE_PROTO | NLA_F_NESTED);
	attribute_put(out, CTA_PROTO_NUM, &tuple->protocol, 1);
	if (has_ports(tuple->protocol)) {
		put_be16_attribute(out, CTA_PROTO_SRC_PORT, tuple->port[SOURCE]);
		put_be16_attribute(out, CTA_PROTO_DST_PORT, tuple->port[DESTINATION]);
	} else if (tuple_is_icmp(tuple)) {
		put_be16_attribute(out, icmp_attribute(v4, ICMP_ID), tuple->port[tuple->is_answer]);
		attribute_put(out, icmp_attribute(v4, ICMP_TYPE),
			      &(uint8_t){ tuple_icmp_type(tuple) }, 1);
		attribute_put(out, icmp_attribute(v4, ICMP_CODE),
			      &(uint8_t){ (uint8_t)tuple->port[!tuple->is_answer] }, 1);
	}
}

static long parse_tuple(struct cursor attributes, bool v4, struct tuple *out)
{
	struct cursor addresses = attribute(attributes, CTA_TUPLE_IP),
		      transport = attribute(attributes, CTA_TUPLE_PROTO),
		      value = attribute(transport, CTA_PROTO_NUM);
	TRY(cur_u8(&value, &out->protocol));
	for (enum end end = SOURCE; end <= DESTINATION; end++) {
		value = attribute(addresses, address_attribute(v4, end));
		TRY(cur_ip(&value, v4, &out->address[end]));
		value = attribute(transport, CTA_PROTO_SRC_PORT + end);
		if (has_ports(out->protocol))
			TRY(cur_be16(&value, &out->port[end]));
	}
	if (!tuple_is_icmp(out))
		return 0;
	struct cursor id = attribute(transport, icmp_attribute(v4, ICMP_ID)),
		      type = attribute(transport, icmp_attribute(v4, ICMP_TYPE)),
		      code = attribute(transport, icmp_attribute(v4, ICMP_CODE));
	uint16_t number;
	TRY(type.left && code.left ? cur_be16(&id, &number) : -EINVAL);
	return tuple_set_icmp(out, *type.at, *code.at, number) < 0 ? -ENOENT : 0;
}

static long send_text(struct netlink_request *request, uint16_t type, const struct text *body)
{
	if (body->failed)
		return -ENOMEM;
	netlink_emit_body(request, NFNL_SUBSYS_CTNETLINK << 8 | type,
			  cursor_of(body->data, body->len));
	return request->failure;
}

static long list(struct netlink_request *request, const struct connection *c)
{
	const struct tuple *original = &c->sides[ORIGINAL].tuple;
	TEXT(out, request->ns->account);
	nfgenmsg_put(&out, (uint8_t)ip_family(original->address[SOURCE]), 0);
	put_tuple(&out, CTA_TUPLE_ORIG, original);
	put_tuple(&out, CTA_TUPLE_REPLY, &c->sides[REPLY].tuple);
	if (original->zone)
		put_be16_attribute(&out, CTA_ZONE, original->zone);
	attribute_put_be32(&out, CTA_STATUS, c->status);
	attribute_put_be32(&out, CTA_MARK, c->mark);
	attribute_put_be32(&out, CTA_ID, (uint32_t)c->id_node.key);
	attribute_put_be32(&out, CTA_USE, 1);
	attribute_put_be32(&out, CTA_TIMEOUT,
			   (uint32_t)(connection_time_left(request->ns, c) / SECOND));
	if (original->protocol == IPPROTO_TCP) {
		NEST(&out, CTA_PROTOINFO | NLA_F_NESTED);
		NEST(&out, CTA_PROTOINFO_TCP | NLA_F_NESTED);
		attribute_put(&out, CTA_PROTOINFO_TCP_STATE, &c->tcp_state, 1);
	}
	return send_text(request, IPCTNL_MSG_CT_NEW, &out);
}

static long list_or_delete(struct netlink_request *request, struct connection *c)
{
	if (NFNL_MSG_TYPE(request->header.nlmsg_type) != IPCTNL_MSG_CT_DELETE)
		return list(request, c);
	connection_free(request->ns, c);
	return 0;
}

static bool is_selected(const struct connection *c, uint8_t family, struct cursor attributes)
{
	uint32_t mark = attribute_be32_or(attributes, CTA_MARK, c->mark),
		 status = attribute_be32_or(attributes, CTA_STATUS, 0);
	return (c->status & IPS_CONFIRMED) &&
	       (!family || family == ip_family(c->sides[ORIGINAL].tuple.address[SOURCE])) &&
	       (c->mark & attribute_be32_or(attributes, CTA_MARK_MASK, UINT32_MAX)) == mark &&
	       (c->status & attribute_be32_or(attributes, CTA_STATUS_MASK, status)) == status;
}

static long serve_all(struct netlink_request *request, uint8_t family, struct cursor attributes)
{
	if (has_attribute(attributes, CTA_FILTER))
		return -EOPNOTSUPP;
	TREE_FOR_EACH(c, &conntrack_of(request->ns)->by_id, struct connection, id_node)
		if (is_selected(c, family, attributes))
			TRY(list_or_delete(request, c));
	return 0;
}

static long serve_one(struct netlink_request *request, uint8_t family, struct cursor attributes)
{
	struct cursor named = attribute(attributes, CTA_TUPLE_ORIG),
		      zone = attribute(attributes, CTA_ZONE);
	struct tuple tuple = { 0 };
	enum direction direction;
	if (family != AF_INET && family != AF_INET6)
		return -EOPNOTSUPP;
	TRY(parse_tuple(named.at ? named : attribute(attributes, CTA_TUPLE_REPLY),
			family == AF_INET, &tuple));
	IGNORE(cur_be16(&zone, &tuple.zone));
	struct connection *c = connection_find(request->ns, &tuple, &direction);
	uint32_t id = c ? (uint32_t)c->id_node.key : 0;
	return c && attribute_be32_or(attributes, CTA_ID, id) == id ? list_or_delete(request, c)
								    : -ENOENT;
}

static long tell_count(struct netlink_request *request)
{
	TEXT(out, request->ns->account);
	nfgenmsg_put(&out, AF_UNSPEC, 0);
	attribute_put_be32(&out, CTA_STATS_GLOBAL_ENTRIES,
			   (uint32_t)conntrack_of(request->ns)->count);
	attribute_put_be32(&out, CTA_STATS_GLOBAL_MAX_ENTRIES, CONNECTIONS_MAX);
	return send_text(request, IPCTNL_MSG_CT_GET_STATS, &out);
}

long ctnetlink_serve(struct netlink_request *request, uint8_t family, struct cursor attributes)
{
	switch (NFNL_MSG_TYPE(request->header.nlmsg_type)) {
	case IPCTNL_MSG_CT_GET:
	case IPCTNL_MSG_CT_GET_CTRZERO:
		request->is_dump = request->header.nlmsg_flags & NLM_F_DUMP;
		return (request->is_dump ? serve_all : serve_one)(request, family, attributes);
	case IPCTNL_MSG_CT_DELETE:
		if (has_attribute(attributes, CTA_TUPLE_ORIG) ||
		    has_attribute(attributes, CTA_TUPLE_REPLY))
			return serve_one(request, family, attributes);
		// The family counts only if the version that follows it is not 0.
		return serve_all(request, request->body.at[1] ? family : AF_UNSPEC, attributes);
	case IPCTNL_MSG_CT_GET_STATS:
		return tell_count(request);
	default:
		return -EOPNOTSUPP;
	}
}

// The expressions that read a packet, its connection and its route, and that set their marks.
#include <netpacket/packet.h>

#include "net/core/socket.h"
#include "net/netfilter/ruleset.h"

#include <linux/rtnetlink.h>

// Reads across the packet's parts, of which `first` is the IP header or empty.
static long read_parts(struct cursor first, const struct packet *packet, size_t offset,
		       uint8_t *out, size_t len)
{
	struct cursor parts[] = { first, cursor_of(packet->header, packet->header_len),
				  slice_cursor(packet->payload) };
	for (struct cursor *part = parts; part < parts + ARRAY_SIZE(parts); part++) {
		size_t skipped = MIN(offset, part->left), taken = MIN(len, part->left - skipped);
		TRY(cur_skip(part, skipped) ?: cur_bytes(part, out, taken));
		offset -= skipped;
		out += taken;
		len -= taken;
	}
	return len ? -EINVAL : 0;
}

long packet_read(const struct packet *packet, size_t offset, void *out, size_t len)
{
	return packet->fragment_offset ? -EINVAL
				       : read_parts(cursor_of(NULL, 0), packet, offset, out, len);
}

static long payload_parse(struct batch *b, struct expression *e)
{
	uint32_t len;
	TRY(attribute_be32(e->given, NFTA_PAYLOAD_BASE, &e->operation));
	TRY(attribute_be32(e->given, NFTA_PAYLOAD_OFFSET, &e->offset));
	TRY(attribute_be32(e->given, NFTA_PAYLOAD_LEN, &len));
	if (e->operation != NFT_PAYLOAD_NETWORK_HEADER &&
	    e->operation != NFT_PAYLOAD_TRANSPORT_HEADER)
		return -EOPNOTSUPP;
	e->len = (uint8_t)len;
	return register_parse(e->given, NFTA_PAYLOAD_DREG, len, &e->destination);
}

static int payload_run(struct expression *e, struct evaluation *v)
{
	const struct packet *packet = v->p->packet;
	uint8_t bytes[REGISTER_BYTES];
	if (e->operation == NFT_PAYLOAD_TRANSPORT_HEADER)
		return packet_read(packet, e->offset, bytes, e->len) < 0
			       ? NFT_BREAK
			       : register_store(e, v, bytes);
	struct writer *header = &v->ip_header;
	if ((!header->len && ip_header_put(header, packet) < 0) ||
	    read_parts(cursor_of(header->start, header->len), packet, e->offset, bytes, e->len) < 0)
		return NFT_BREAK;
	return register_store(e, v, bytes);
}

const struct expression_type payload_type = { "payload", NFTA_PAYLOAD_LEN, payload_parse,
					      payload_run };

// Numbers in registers are in the host's byte order.
static int store_number(const struct expression *e, struct evaluation *v, uint32_t number)
{
	uint8_t byte = (uint8_t)number;
	uint16_t half = (uint16_t)number;
	return register_store(e, v,
			      e->len == 1   ? (void *)&byte
			      : e->len == 2 ? (void *)&half
					    : &number);
}

static int store_name(const struct expression *e, struct evaluation *v,
		      const struct interface *interface)
{
	char name[IFNAMSIZ] = "";
	if (interface)
		memcpy(name, interface->name, strnlen(interface->name, sizeof name));
	return register_store(e, v, name);
}

// "meta" and "ct" have the same first two attributes. `flags` tells whether it sets.
static long parse_key(struct expression *e, const uint8_t *lens, size_t count, uint16_t source,
		      uint32_t mark)
{
	TRY(attribute_be32(e->given, NFTA_META_KEY, &e->operation));
	e->flags = has_attribute(e->given, source);
	if (e->flags == has_attribute(e->given, NFTA_META_DREG))
		return -EINVAL;
	if (e->operation >= count || !lens[e->operation] || (e->flags && e->operation != mark))
		return -EOPNOTSUPP;
	e->len = lens[e->operation];
	return 0;
}

static long meta_parse(struct batch *b, struct expression *e)
{
	static const uint8_t lens[] = {
		[NFT_META_LEN] = 4,
		[NFT_META_PROTOCOL] = 2,
		[NFT_META_MARK] = 4,
		[NFT_META_IIF] = 4,
		[NFT_META_OIF] = 4,
		[NFT_META_IIFNAME] = IFNAMSIZ,
		[NFT_META_OIFNAME] = IFNAMSIZ,
		[NFT_META_IIFTYPE] = 2,
		[NFT_META_OIFTYPE] = 2,
		[NFT_META_SKUID] = 4,
		[NFT_META_SKGID] = 4,
		[NFT_META_NFPROTO] = 1,
		[NFT_META_L4PROTO] = 1,
		[NFT_META_PKTTYPE] = 1,
		[NFT_META_PRANDOM] = 4,
	};
	TRY(parse_key(e, lens, ARRAY_SIZE(lens), NFTA_META_SREG, NFT_META_MARK));
	return register_parse(e->given, e->flags ? NFTA_META_SREG : NFTA_META_DREG, e->len,
			      &e->destination);
}

bool sender_ids(const struct passage *p, uint32_t *uid, uint32_t *gid)
{
	const struct socket *socket = p->packet->sender;
	if (!socket || !READ_ONCE(socket->inode))
		return false;
	*uid = id_to_inside(&p->ns->owner->uids, socket->owner);
	*gid = id_to_inside(&p->ns->owner->gids, socket->group);
	return true;
}

static uint8_t family_of(const struct packet *packet)
{
	return packet_is_v4(packet) ? NFPROTO_IPV4 : NFPROTO_IPV6;
}

static int meta_run(struct expression *e, struct evaluation *v)
{
	const struct passage *p = v->p;
	struct packet *packet = p->packet;
	const struct interface *in = p->in, *out = p->egress ? p->egress->interface : NULL;
	uint32_t uid, gid;
	switch (e->operation) {
	case NFT_META_LEN:
		return store_number(e, v, packet_size(packet));
	case NFT_META_PROTOCOL:
		return store_number(e, v,
				    htobe16(packet_is_v4(packet) ? ETHERTYPE_IP : ETHERTYPE_IPV6));
	case NFT_META_MARK:
		if (e->flags)
			memcpy(&packet->mark, v->registers + e->destination, sizeof packet->mark);
		return store_number(e, v, packet->mark);
	case NFT_META_IIF:
		return store_number(e, v, in ? (uint32_t)in->index : 0);
	case NFT_META_OIF:
		return store_number(e, v, out ? (uint32_t)out->index : 0);
	case NFT_META_IIFNAME:
		return store_name(e, v, in);
	case NFT_META_OIFNAME:
		return store_name(e, v, out);
	case NFT_META_IIFTYPE:
		return in ? store_number(e, v, in->type) : NFT_BREAK;
	case NFT_META_OIFTYPE:
		return out ? store_number(e, v, out->type) : NFT_BREAK;
	case NFT_META_SKUID:
		return sender_ids(p, &uid, &gid) ? store_number(e, v, uid) : NFT_BREAK;
	case NFT_META_SKGID:
		return sender_ids(p, &uid, &gid) ? store_number(e, v, gid) : NFT_BREAK;
	case NFT_META_NFPROTO:
		return store_number(e, v, family_of(packet));
	case NFT_META_L4PROTO:
		return store_number(e, v, packet->protocol);
	case NFT_META_PKTTYPE:
		if (in && ip_is_multicast(packet->destination))
			return store_number(e, v, PACKET_MULTICAST);
		return store_number(e, v,
				    in && address_is_broadcast(p->ns, packet->destination)
					    ? PACKET_BROADCAST
					    : PACKET_HOST);
	default:
		return store_number(e, v, (uint32_t)net_random(p->ns));
	}
}

const struct expression_type meta_type = { "meta", NFTA_META_SREG, meta_parse, meta_run };

// `offset` is the direction.
static long ct_parse(struct batch *b, struct expression *e)
{
	static const uint8_t lens[] = {
		[NFT_CT_STATE] = 4,	[NFT_CT_DIRECTION] = 1,	 [NFT_CT_STATUS] = 4,
		[NFT_CT_MARK] = 4,	[NFT_CT_EXPIRATION] = 4, [NFT_CT_L3PROTOCOL] = 1,
		[NFT_CT_SRC] = 16,	[NFT_CT_DST] = 16,	 [NFT_CT_PROTOCOL] = 1,
		[NFT_CT_PROTO_SRC] = 2, [NFT_CT_PROTO_DST] = 2,	 [NFT_CT_ZONE] = 2,
		[NFT_CT_SRC_IP] = 4,	[NFT_CT_DST_IP] = 4,	 [NFT_CT_SRC_IP6] = 16,
		[NFT_CT_DST_IP6] = 16,	[NFT_CT_ID] = 4,
	};
	struct cursor direction = attribute(e->given, NFTA_CT_DIRECTION);
	bool is_zone = attribute_be32_or(e->given, NFTA_CT_KEY, 0) == NFT_CT_ZONE;
	TRY(parse_key(e, lens, ARRAY_SIZE(lens), NFTA_CT_SREG,
		      is_zone ? NFT_CT_ZONE : NFT_CT_MARK));
	e->offset = direction.left ? *direction.at : ORIGINAL;
	if (e->offset > REPLY || (is_zone && direction.left))
		return is_zone ? -EOPNOTSUPP : -EINVAL;
	if ((e->operation == NFT_CT_SRC || e->operation == NFT_CT_DST) && b->family == NFPROTO_IPV4)
		e->len = sizeof(in_addr_t);
	e->tracks = b->family;
	return register_parse(e->given, e->flags ? NFTA_CT_SREG : NFTA_CT_DREG, e->len,
			      &e->destination);
}

static int store_address(const struct expression *e, struct evaluation *v,
			 struct ip_address address)
{
	uint8_t bytes[sizeof address] = { 0 };
	memcpy(bytes, ip_bytes(&address), ip_size(address));
	return e->operation <= NFT_CT_DST || e->len == ip_size(address)
		       ? register_store(e, v, bytes)
		       : NFT_BREAK;
}

static int ct_run(struct expression *e, struct evaluation *v)
{
	struct passage *p = v->p;
	struct connection *c = p->connection;
	if (e->flags && (c || e->operation == NFT_CT_ZONE))
		memcpy(e->operation == NFT_CT_ZONE ? (void *)&p->zone : &c->mark,
		       v->registers + e->destination, e->len);
	if (e->flags)
		return NFT_CONTINUE;
	if (e->operation == NFT_CT_STATE)
		return store_number(e, v, p->packet->tracking.state ?: TRACKED_INVALID);
	if (!c)
		return NFT_BREAK;
	const struct tuple *tuple = &c->sides[e->offset].tuple;
	switch (e->operation) {
	case NFT_CT_DIRECTION:
		return store_number(e, v, p->packet->tracking.is_reply);
	case NFT_CT_STATUS:
		return store_number(e, v, c->status);
	case NFT_CT_MARK:
		return store_number(e, v, c->mark);
	case NFT_CT_EXPIRATION:
		return store_number(e, v, (uint32_t)(connection_time_left(p->ns, c) / MILLISECOND));
	case NFT_CT_L3PROTOCOL:
		return store_number(e, v, family_of(p->packet));
	case NFT_CT_PROTOCOL:
		return store_number(e, v, tuple->protocol);
	case NFT_CT_PROTO_SRC:
	case NFT_CT_PROTO_DST:
		return store_number(e, v, htobe16(tuple->port[e->operation == NFT_CT_PROTO_DST]));
	case NFT_CT_ZONE:
		return store_number(e, v, tuple->zone);
	case NFT_CT_ID:
		return store_number(e, v, htobe32((uint32_t)c->id_node.key));
	case NFT_CT_SRC:
	case NFT_CT_SRC_IP:
	case NFT_CT_SRC_IP6:
		return store_address(e, v, tuple->address[SOURCE]);
	default:
		return store_address(e, v, tuple->address[DESTINATION]);
	}
}

const struct expression_type ct_type = { "ct", NFTA_CT_SREG, ct_parse, ct_run };

unsigned address_type(struct net_ns *ns, struct ip_address address,
		      const struct interface *interface)
{
	const struct interface_address *owner = address_owner(ns, address);
	if (ip_is_multicast(address))
		return RTN_MULTICAST;
	if (ip_is_v4(address) && (ip_is_any(address) || address_is_broadcast(ns, address)))
		return RTN_BROADCAST;
	return owner && (!interface || owner->interface == interface) ? RTN_LOCAL : RTN_UNICAST;
}

static long fib_parse(struct batch *b, struct expression *e)
{
	enum {
		ENDS = NFTA_FIB_F_SADDR | NFTA_FIB_F_DADDR,
		SIDES = NFTA_FIB_F_IIF | NFTA_FIB_F_OIF
	};
	TRY(attribute_be32(e->given, NFTA_FIB_RESULT, &e->operation));
	TRY(attribute_be32(e->given, NFTA_FIB_FLAGS, &e->flags));
	bool is_type = e->operation == NFT_FIB_RESULT_ADDRTYPE;
	if (!e->operation || e->operation > NFT_FIB_RESULT_ADDRTYPE ||
	    e->flags >= 2 * NFTA_FIB_F_PRESENT || !(e->flags & ENDS) || (e->flags & ENDS) == ENDS ||
	    (e->flags & SIDES) == SIDES || (!is_type && (e->flags & NFTA_FIB_F_OIF)))
		return -EINVAL;
	if (!is_type || (e->flags & NFTA_FIB_F_IIF))
		e->barred[0] = AT_HOOK(HOOK_OUTPUT) | AT_HOOK(HOOK_POSTROUTING);
	if (e->flags & NFTA_FIB_F_OIF)
		e->barred[0] = AT_HOOK(HOOK_PREROUTING) | AT_HOOK(HOOK_INPUT);
	e->len = e->operation == NFT_FIB_RESULT_OIFNAME ? IFNAMSIZ : sizeof(uint32_t);
	return register_parse(e->given, NFTA_FIB_DREG, e->len, &e->destination);
}

static int fib_run(struct expression *e, struct evaluation *v)
{
	const struct passage *p = v->p;
	bool of_source = e->flags & NFTA_FIB_F_SADDR;
	struct ip_address address = of_source ? p->packet->source : p->packet->destination;
	const struct interface *only = e->flags & NFTA_FIB_F_IIF ? p->in : e->flags & NFTA_FIB_F_OIF ? p->egress->interface : NULL;
	if (e->operation == NFT_FIB_RESULT_ADDRTYPE)
		return store_number(e, v, address_type(p->ns, address, only));
	struct egress egress;
	const struct interface *found = NULL;
	if (p->in == p->ns->loopback || (of_source && ip_is_any(address)))
		found = p->in;
	else if (!address_owner(p->ns, address) && route_find(p->ns, address, 0, &egress) == 0 &&
		 (!only || egress.interface == only))
		found = egress.interface;
	if (e->flags & NFTA_FIB_F_PRESENT)
		return register_store(e, v, (uint8_t[IFNAMSIZ]){ !!found });
	return e->operation == NFT_FIB_RESULT_OIFNAME
		       ? store_name(e, v, found)
		       : store_number(e, v, found ? (uint32_t)found->index : 0);
}

const struct expression_type fib_type = { "fib", NFTA_FIB_FLAGS, fib_parse, fib_run };

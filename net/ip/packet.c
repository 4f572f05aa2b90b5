// IP headers, to and from their bytes.
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#include "net/ip/ip.h"

enum { IPV4_CHECKSUM_AT = 10, IPV6_MORE_FRAGMENTS = 1, FRAGMENT_HEADER = 8, EXTENSIONS_MAX = 8 };

struct packet *packet_clone(struct account *account, const struct packet *packet)
{
	struct packet *clone = mem_dup(account, packet, sizeof *packet);
	if (clone) {
		clone->node = (struct list_node){ 0 };
		clone->sender = NULL;
		clone->held = slice_get(clone->payload).chunk;
	}
	return clone;
}

void packet_put(struct packet *packet)
{
	slice_put(&(struct slice){ .chunk = packet->held });
	mem_free(packet);
}

long packet_flatten(struct account *account, const struct packet *packet, bool with_ip,
		    struct slice *out)
{
	uint8_t bytes[IP_HEADER_MAX + TRANSPORT_HEADER_MAX];
	struct writer head = writer_of(bytes, sizeof bytes);
	if (with_ip && !packet->is_opaque)
		TRY(ip_header_put(&head, packet));
	size_t checksum_at = head.len + packet->checksum_at;
	TRY(put_bytes(&head, packet->header, packet->header_len));
	if (packet->checksum_at) {
		uint16_t checksum = packet_checksum(packet);
		checksum = checksum ? checksum : UINT16_MAX; // to UDP, 0 means none
		memcpy(bytes + checksum_at, &checksum, sizeof checksum);
	}
	return slice_join(account, cursor_of(bytes, head.len), slice_cursor(packet->payload), out);
}

long packet_pull(struct packet *packet)
{
	if (packet->checksum_at)
		return 0;
	bool is_tcp = packet->protocol == IPPROTO_TCP;
	struct cursor bytes = slice_cursor(packet->payload);
	struct tcphdr tcp;
	struct udphdr udp;
	if ((!is_tcp && packet->protocol != IPPROTO_UDP) || packet->header_len ||
	    packet->fragment_offset || packet->more_fragments)
		return -EINVAL;
	TRY(is_tcp ? cur_bytes(&bytes, &tcp, sizeof tcp) : cur_bytes(&bytes, &udp, sizeof udp));
	size_t len = is_tcp ? (size_t)tcp.doff * 4 : sizeof udp;
	struct packet stated = *packet;
	if (!is_tcp)
		stated.payload.len = be16toh(udp.len);
	if (len < (is_tcp ? sizeof tcp : 0) || len > stated.payload.len ||
	    stated.payload.len > packet->payload.len ||
	    ((is_tcp || udp.check || !packet_is_v4(packet)) && !packet_is_intact(&stated)))
		return -EINVAL;
	packet->checksum_at =
		is_tcp ? offsetof(struct tcphdr, check) : offsetof(struct udphdr, check);
	packet->header_len = (uint8_t)len;
	memcpy(packet->header, stated.payload.data, len);
	memset(packet->header + packet->checksum_at, 0, sizeof(uint16_t));
	packet->payload = slice_after(stated.payload, len);
	packet->verified = true;
	return 0;
}

void packet_segment(const struct packet *burst, packet_taker *take, void *context)
{
	struct packet piece = *burst;
	piece.segment_size = 0;
	struct tcphdr tcp;
	memcpy(&tcp, burst->header, sizeof tcp);
	size_t at = 0;
	do {
		size_t len = MIN((size_t)burst->segment_size, burst->payload.len - at);
		piece.payload = slice_part(burst->payload, at, len);
		if (burst->protocol == IPPROTO_TCP) {
			struct tcphdr own = tcp;
			own.th_seq = htobe32(be32toh(tcp.th_seq) + (uint32_t)at);
			if (at + len < burst->payload.len)
				own.th_flags &= ~(TH_FIN | TH_PUSH);
			memcpy(piece.header, &own, sizeof own);
		} else {
			uint16_t stated = htobe16((uint16_t)packet_len(&piece));
			memcpy(piece.header + offsetof(struct udphdr, len), &stated, sizeof stated);
		}
		take(context, &piece);
		piece.id += piece.id != 0;
		at += len;
	} while (at < burst->payload.len);
}

static long put_v4(struct writer *out, const struct packet *packet)
{
	uint8_t *start = out->start + out->len;
	TRY(put_u8(out, IPVERSION << 4 | IPV4_HEADER / 4));
	TRY(put_u8(out, packet->tos));
	TRY(put_be16(out, (uint16_t)(IPV4_HEADER + packet_len(packet))));
	TRY(put_be16(out, (uint16_t)packet->id));
	TRY(put_be16(out, (packet->dont_fragment ? IP_DF : 0) |
				  (packet->more_fragments ? IP_MF : 0) |
				  packet->fragment_offset / 8));
	TRY(put_u8(out, packet->ttl));
	TRY(put_u8(out, packet->protocol));
	TRY(put_be16(out, 0));
	TRY(put_ip(out, packet->source));
	TRY(put_ip(out, packet->destination));
	uint16_t checksum = (uint16_t)~checksum_fold(checksum_add(0, start, IPV4_HEADER));
	memcpy(start + IPV4_CHECKSUM_AT, &checksum, sizeof checksum);
	return 0;
}

static long put_v6(struct writer *out, const struct packet *packet)
{
	bool fragment = packet->more_fragments || packet->fragment_offset;
	TRY(put_be32(out, 6U << 28 | (uint32_t)packet->tos << 20));
	TRY(put_be16(out, (uint16_t)(packet_len(packet) + (fragment ? FRAGMENT_HEADER : 0))));
	TRY(put_u8(out, fragment ? IPPROTO_FRAGMENT : packet->protocol));
	TRY(put_u8(out, packet->ttl));
	TRY(put_ip(out, packet->source));
	TRY(put_ip(out, packet->destination));
	if (!fragment)
		return 0;
	TRY(put_be16(out, (uint16_t)(packet->protocol << 8)));
	TRY(put_be16(out, packet->fragment_offset | packet->more_fragments));
	return put_be32(out, packet->id);
}

long ip_header_put(struct writer *out, const struct packet *packet)
{
	return packet_is_v4(packet) ? put_v4(out, packet) : put_v6(out, packet);
}

// Drops a link's padding from `c`, which should hold `stated` bytes.
static long fit_length(struct cursor *c, size_t stated, enum ip_origin origin)
{
	if (origin == IP_FROM_LINK && stated > c->left)
		return -EINVAL;
	if (origin != IP_FROM_SOCKET)
		c->left = MIN(c->left, stated);
	return 0;
}

static long parse_v4(struct cursor *c, enum ip_origin origin, struct packet *out)
{
	size_t header_len = (size_t)(c->at[0] & 0xf) * 4;
	struct cursor header;
	TRY(cur_split(c, header_len, &header));
	if (origin == IP_FROM_LINK &&
	    checksum_fold(checksum_add(0, header.at, header_len)) != 0xffff)
		return -EINVAL;
	uint16_t total, id, fragment;
	TRY(cur_skip(&header, 1));
	TRY(cur_u8(&header, &out->tos));
	TRY(cur_be16(&header, &total));
	TRY(cur_be16(&header, &id));
	TRY(cur_be16(&header, &fragment));
	TRY(cur_u8(&header, &out->ttl));
	TRY(cur_u8(&header, &out->protocol));
	TRY(cur_skip(&header, sizeof(uint16_t)));
	TRY(cur_ip(&header, true, &out->source));
	TRY(cur_ip(&header, true, &out->destination));
	out->id = id;
	out->dont_fragment = fragment & IP_DF;
	out->more_fragments = fragment & IP_MF;
	out->fragment_offset = (uint16_t)((fragment & IP_OFFMASK) * 8);
	return fit_length(c, total - header_len, origin);
}

static bool is_extension(uint8_t kind)
{
	return kind == IPPROTO_HOPOPTS || kind == IPPROTO_DSTOPTS || kind == IPPROTO_ROUTING ||
	       kind == IPPROTO_FRAGMENT;
}

// A further extension would hide the transport from rules, but not from the host that it is
// forwarded to.
static long parse_fragment_header(struct cursor *c, struct packet *out)
{
	uint16_t place;
	TRY(cur_u8(c, &out->protocol));
	TRY(cur_skip(c, 1));
	TRY(cur_be16(c, &place));
	out->dont_fragment = false;
	out->more_fragments = place & IPV6_MORE_FRAGMENTS;
	out->fragment_offset = place & ~7;
	return is_extension(out->protocol) ? -EINVAL : cur_be32(c, &out->id);
}

static long skip_extensions(struct cursor *c, struct packet *out)
{
	for (int i = 0; i < EXTENSIONS_MAX; i++) {
		uint8_t kind = out->protocol, units, hops_left;
		if (kind == IPPROTO_FRAGMENT)
			return parse_fragment_header(c, out);
		if (!is_extension(kind))
			return 0;
		TRY(cur_u8(c, &out->protocol));
		TRY(cur_u8(c, &units));
		TRY(cur_skip(c, 1));
		TRY(cur_u8(c, &hops_left));
		TRY(cur_skip(c, (size_t)units * 8 + 4));
		if (kind == IPPROTO_ROUTING && hops_left)
			break;
	}
	return -EINVAL;
}

static long parse_v6(struct cursor *c, enum ip_origin origin, struct packet *out)
{
	uint32_t flow;
	uint16_t len;
	TRY(cur_be32(c, &flow));
	TRY(cur_be16(c, &len));
	TRY(cur_u8(c, &out->protocol));
	TRY(cur_u8(c, &out->ttl));
	TRY(cur_ip(c, false, &out->source));
	TRY(cur_ip(c, false, &out->destination));
	out->tos = (uint8_t)(flow >> 20);
	out->dont_fragment = true;
	TRY(fit_length(c, len, origin));
	return skip_extensions(c, out);
}

long ip_parse(struct slice bytes, enum ip_origin origin, struct packet *out)
{
	*out = (struct packet){ .interface = NULL };
	struct cursor c = slice_cursor(bytes);
	int version = c.left ? c.at[0] >> 4 : 0;
	if (version != 4 && version != 6)
		return -EINVAL;
	TRY(version == 4 ? parse_v4(&c, origin, out) : parse_v6(&c, origin, out));
	out->payload = slice_part(bytes, (size_t)(c.at - bytes.data), c.left);
	return 0;
}

// The IP version must match the EtherType, by which the host's firewall judged the frame.
long ip_parse_opaque(struct packet *packet)
{
	if (!packet->is_opaque)
		return 0;
	struct packet parsed;
	TRY(ip_parse(packet->payload, IP_FROM_LINK, &parsed));
	if (packet->link.type != packet_link_type(&parsed))
		return -EPROTO;
	parsed.link = packet->link;
	parsed.interface = packet->interface;
	parsed.mark = packet->mark;
	parsed.held = packet->held;
	*packet = parsed;
	return 0;
}

// TCP headers, to and from their bytes.
#include "net/tcp/tcp.h"

enum { OPTION_END, OPTION_PAD, OPTION_MSS, OPTION_SCALE, OPTION_ALLOW_SACK, OPTION_SACK };
enum { OPTION_STAMPS = 8, DATA_OFFSET_AT = 12 };

static long parse_option(uint8_t kind, struct cursor value, struct tcp_segment *out)
{
	switch (kind) {
	case OPTION_MSS:
		return cur_be16(&value, &out->mss);
	case OPTION_SCALE:
		TRY(cur_u8(&value, &out->scale));
		out->has_scale = true;
		return 0;
	case OPTION_ALLOW_SACK:
		out->allows_sack = true;
		return 0;
	case OPTION_SACK:
		for (; value.left && out->sack_count < TCP_SACKS_MAX; out->sack_count++) {
			TRY(cur_be32(&value, &out->sacks[out->sack_count].start));
			TRY(cur_be32(&value, &out->sacks[out->sack_count].end));
		}
		return 0;
	case OPTION_STAMPS:
		TRY(cur_be32(&value, &out->stamp));
		TRY(cur_be32(&value, &out->echo));
		out->has_stamps = true;
		return 0;
	default:
		return 0;
	}
}

static long parse_options(struct cursor options, struct tcp_segment *out)
{
	for (uint8_t kind, len; cur_u8(&options, &kind) == 0 && kind != OPTION_END;) {
		if (kind == OPTION_PAD)
			continue;
		struct cursor value;
		TRY(cur_u8(&options, &len));
		TRY(cur_split(&options, (size_t)len - 2, &value));
		TRY(parse_option(kind, value, out));
	}
	return 0;
}

long tcp_segment_parse(const struct packet *packet, struct tcp_segment *out)
{
	*out = (struct tcp_segment){ .from.address = packet->source,
				     .to.address = packet->destination };
	struct cursor head = packet_head(packet), options;
	uint8_t offset;
	TRY(cur_be16(&head, &out->from.port));
	TRY(cur_be16(&head, &out->to.port));
	TRY(cur_be32(&head, &out->seq));
	TRY(cur_be32(&head, &out->ack));
	TRY(cur_u8(&head, &offset));
	TRY(cur_u8(&head, &out->flags));
	TRY(cur_be16(&head, &out->window));
	TRY(cur_skip(&head, sizeof(uint16_t)));
	TRY(cur_be16(&head, &out->urgent));
	TRY(cur_split(&head, (size_t)(offset >> 4) * 4 - TCP_HEADER, &options));
	IGNORE(parse_options(options, out)); // a malformed option only hides those after it
	out->data = packet_rest(packet, head);
	return packet_is_intact(packet) ? 0 : -EINVAL;
}

// Pads before it, so that it ends on a word.
static long put_option_header(struct writer *out, uint8_t kind, size_t value_len)
{
	for (size_t len = value_len + 2; len % 4; len++)
		TRY(put_u8(out, OPTION_PAD));
	TRY(put_u8(out, kind));
	return put_u8(out, (uint8_t)(value_len + 2));
}

static long put_options(struct writer *out, const struct tcp_segment *segment)
{
	if (segment->mss) {
		TRY(put_option_header(out, OPTION_MSS, sizeof segment->mss));
		TRY(put_be16(out, segment->mss));
	}
	if (segment->allows_sack)
		TRY(put_option_header(out, OPTION_ALLOW_SACK, 0));
	if (segment->has_scale) {
		TRY(put_option_header(out, OPTION_SCALE, sizeof segment->scale));
		TRY(put_u8(out, segment->scale));
	}
	if (segment->has_stamps) {
		TRY(put_option_header(out, OPTION_STAMPS, 2 * sizeof segment->stamp));
		TRY(put_be32(out, segment->stamp));
		TRY(put_be32(out, segment->echo));
	}
	if (segment->sack_count)
		TRY(put_option_header(out, OPTION_SACK,
				      segment->sack_count * sizeof segment->sacks[0]));
	for (size_t i = 0; i < segment->sack_count; i++) {
		TRY(put_be32(out, segment->sacks[i].start));
		TRY(put_be32(out, segment->sacks[i].end));
	}
	return 0;
}

static long put_header(struct writer *out, const struct tcp_segment *segment)
{
	TRY(put_be16(out, segment->from.port));
	TRY(put_be16(out, segment->to.port));
	TRY(put_be32(out, segment->seq));
	TRY(put_be32(out, segment->ack));
	TRY(put_be16(out, segment->flags));
	TRY(put_be16(out, segment->window));
	TRY(put_be32(out, segment->urgent));
	TRY(put_options(out, segment));
	out->start[DATA_OFFSET_AT] = (uint8_t)(out->len / 4 << 4);
	return 0;
}

struct packet tcp_segment_packet(const struct tcp_segment *segment)
{
	struct packet packet = { .source = segment->from.address,
				 .destination = segment->to.address,
				 .protocol = IPPROTO_TCP,
				 .dont_fragment = true,
				 .checksum_at = TCP_CHECKSUM_AT,
				 .payload = segment->data };
	struct writer header = writer_of(packet.header, sizeof packet.header);
	CHECK(put_header(&header, segment) == 0);
	packet.header_len = (uint8_t)header.len;
	return packet;
}

void tcp_segment_reply(struct net_ns *ns, const struct packet *packet,
		       const struct tcp_segment *cause, struct tcp_segment *reply)
{
	reply->from = cause->to;
	reply->to = cause->from;
	struct packet answer = tcp_segment_packet(reply);
	ip_send_reply(ns, &answer, packet);
}

void tcp_segment_refuse(struct net_ns *ns, const struct packet *packet,
			const struct tcp_segment *cause)
{
	struct tcp_segment reset = { .seq = cause->ack, .flags = TCP_RST };
	if (!(cause->flags & TCP_ACK))
		reset = (struct tcp_segment){ .ack = cause->seq + (uint32_t)cause->data.len +
						     !!(cause->flags & TCP_SYN) +
						     !!(cause->flags & TCP_FIN),
					      .flags = TCP_RST | TCP_ACK };
	if (!(cause->flags & TCP_RST))
		tcp_segment_reply(ns, packet, cause, &reset);
}

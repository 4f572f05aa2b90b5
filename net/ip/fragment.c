// Fragments. One that overlaps another dooms its packet (RFC 5722), and the oldest packets give way
// when the limits are reached.
#include "net/ip/ip.h"

enum {
	REASSEMBLY_BYTES_MAX = 4 << 20,
	REASSEMBLY_COST = 16 << 10, // beyond its fragments; this bounds the length of the list
	FRAGMENT_COST = 256,
	FRAGMENTS_MAX = 256,
};
#define REASSEMBLY_TIME (30 * SECOND)

struct reassembly {
	struct list_node node;
	struct net_timer timer;
	struct list fragments; // of packet.node, by offset; never empty
	size_t count, bytes, cost;
	size_t total; // 0 until the last fragment has come
};

long ip_fragment(struct net_ns *ns, const struct packet *packet, unsigned mtu, packet_taker *take,
		 void *context)
{
	size_t overhead = packet_is_v4(packet) ? IPV4_HEADER : IP_HEADER_MAX;
	size_t step = ALIGN_DOWN(mtu - overhead, 8);
	OWNED_SLICE(whole);
	TRY(packet_flatten(ns->account, packet, false, &whole));
	struct packet fragment = *packet;
	fragment.header_len = fragment.checksum_at = 0;
	fragment.dont_fragment = fragment.verified = false;
	fragment.id = packet->id ?: (uint32_t)net_random(ns);
	for (size_t at = 0; at < whole.len; at += step) {
		fragment.payload = slice_part(whole, at, MIN(step, whole.len - at));
		fragment.fragment_offset = (uint16_t)at;
		fragment.more_fragments = at + step < whole.len;
		count_packet(ns, packet, IP_FRAGMENTS_SENT);
		take(context, &fragment);
	}
	count_packet(ns, packet, IP_FRAGMENTED);
	return 0;
}

static void abandon(struct net_ns *ns, struct reassembly *reassembly)
{
	LIST_FOR_EACH(fragment, &reassembly->fragments, struct packet, node)
		packet_put(fragment);
	net_timer_set(ns, &reassembly->timer, NEVER);
	list_remove(&ns->reassemblies, &reassembly->node);
	ns->reassembly_bytes -= reassembly->cost;
	mem_free(reassembly);
}

static void expire(struct net_ns *ns, struct net_timer *timer)
{
	struct reassembly *reassembly = container_of(timer, struct reassembly, timer);
	count_packet(ns, LIST_FIRST_ITEM(&reassembly->fragments, struct packet, node),
		     IP_REASSEMBLY_FAILURES);
	abandon(ns, reassembly);
}

void ip_forget_fragments(struct net_ns *ns)
{
	LIST_FOR_EACH(reassembly, &ns->reassemblies, struct reassembly, node)
		abandon(ns, reassembly);
}

size_t ip_count_reassemblies(const struct net_ns *ns, bool v4, size_t *bytes)
{
	size_t count = 0;
	LIST_FOR_EACH(reassembly, &ns->reassemblies, struct reassembly, node)
		if (packet_is_v4(LIST_FIRST_ITEM(&reassembly->fragments, struct packet, node)) ==
		    v4) {
			count++;
			*bytes += reassembly->cost;
		}
	return count;
}

static struct reassembly *find_or_start(struct net_ns *ns, const struct packet *fragment)
{
	LIST_FOR_EACH(reassembly, &ns->reassemblies, struct reassembly, node) {
		const struct packet *first =
			container_of(reassembly->fragments.first, struct packet, node);
		if (first->id == fragment->id && first->protocol == fragment->protocol &&
		    ip_equal(first->source, fragment->source) &&
		    ip_equal(first->destination, fragment->destination))
			return reassembly;
	}
	struct reassembly *reassembly = NEW(ns->account, struct reassembly);
	if (!reassembly)
		return NULL;
	ns->reassembly_bytes += reassembly->cost = REASSEMBLY_COST;
	reassembly->timer.fire = expire;
	net_timer_set(ns, &reassembly->timer, ns->now + REASSEMBLY_TIME);
	list_append(&ns->reassemblies, &reassembly->node);
	return reassembly;
}

static size_t end_of(const struct packet *fragment)
{
	return fragment->fragment_offset + fragment->payload.len;
}

static long insert(struct net_ns *ns, struct reassembly *reassembly, const struct packet *fragment)
{
	struct list_node *next = NULL;
	LIST_FOR_EACH(other, &reassembly->fragments, struct packet, node) {
		if (other->fragment_offset == fragment->fragment_offset &&
		    end_of(other) == end_of(fragment))
			return 0;
		if (end_of(other) <= fragment->fragment_offset)
			continue;
		if (other->fragment_offset < end_of(fragment) || !fragment->more_fragments)
			return -EINVAL;
		next = &other->node;
		break;
	}
	if ((reassembly->total && end_of(fragment) > reassembly->total) ||
	    reassembly->count == FRAGMENTS_MAX)
		return -EINVAL;
	struct packet compact = *fragment;
	OWNED_SLICE(bytes);
	TRY(packet_flatten(ns->account, fragment, false, &bytes));
	compact.payload = bytes;
	struct packet *kept = packet_clone(ns->account, &compact);
	if (!kept)
		return -ENOMEM;
	list_insert(&reassembly->fragments, next, &kept->node);
	reassembly->count++;
	reassembly->bytes += bytes.len;
	reassembly->cost += bytes.len + FRAGMENT_COST;
	ns->reassembly_bytes += bytes.len + FRAGMENT_COST;
	if (!fragment->more_fragments)
		reassembly->total = end_of(fragment);
	return 0;
}

static struct packet *join(struct net_ns *ns, const struct reassembly *reassembly)
{
	OWNED_SLICE(bytes);
	if (slice_new(ns->account, reassembly->total, &bytes) < 0)
		return NULL;
	LIST_FOR_EACH(fragment, &reassembly->fragments, struct packet, node)
		memcpy(bytes.data + fragment->fragment_offset, fragment->payload.data,
		       fragment->payload.len);
	struct packet whole = *container_of(reassembly->fragments.first, struct packet, node);
	whole.payload = bytes;
	whole.more_fragments = whole.dont_fragment = whole.verified = false;
	whole.segment_size = 0;
	return packet_clone(ns->account, &whole);
}

struct packet *ip_reassemble(struct net_ns *ns, const struct packet *fragment)
{
	if (!fragment->payload.len || fragment->header_len ||
	    end_of(fragment) > ip_payload_max(fragment->destination) ||
	    (fragment->more_fragments && fragment->payload.len % 8))
		return NULL;
	while (ns->reassembly_bytes > REASSEMBLY_BYTES_MAX)
		abandon(ns, container_of(ns->reassemblies.first, struct reassembly, node));
	struct reassembly *reassembly = find_or_start(ns, fragment);
	if (!reassembly)
		return NULL;
	bool valid = insert(ns, reassembly, fragment) == 0;
	if (valid && reassembly->bytes != reassembly->total)
		return NULL;
	struct packet *whole = valid ? join(ns, reassembly) : NULL;
	abandon(ns, reassembly);
	if (whole) // that of the first may have gone
		whole->interface = fragment->interface;
	return whole;
}

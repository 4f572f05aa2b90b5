// NAT: choosing a connection's new address and port, and rewriting its packets.
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_nat.h>

#include "net/netfilter/conntrack.h"

enum { PORT_TRIES = 128, IPV6_SOURCE_AT = 8 };

enum end nat_end(enum ip_hook hook)
{
	return hook == HOOK_PREROUTING || hook == HOOK_OUTPUT ? DESTINATION : SOURCE;
}

static uint32_t done_bit(enum end end)
{
	return end == SOURCE ? IPS_SRC_NAT_DONE : IPS_DST_NAT_DONE;
}

static uint32_t changed_bit(enum end end)
{
	return end == SOURCE ? IPS_SRC_NAT : IPS_DST_NAT;
}

bool nat_is_open(const struct passage *p)
{
	return p->connection && p->packet->tracking.state == TRACKED_NEW &&
	       !(p->connection->status & (IPS_CONFIRMED | done_bit(nat_end(p->hook))));
}

static bool is_taken(struct net_ns *ns, const struct tuple *tuple)
{
	struct tuple reply = tuple_invert(tuple);
	enum direction direction;
	return connection_find(ns, &reply, &direction);
}

// A client keeps to one address of a range. Only the last 32 bits of one are varied.
static struct ip_address choose_address(const struct tuple *tuple, const struct nat_range *range)
{
	struct ip_address chosen = range->min;
	uint32_t first = be32toh(chosen.words[3]);
	uint32_t last = memcmp(&range->min, &range->max, IPV4_AT) ? UINT32_MAX
								  : be32toh(range->max.words[3]);
	uint64_t hash = hash_bytes(&tuple->address[SOURCE], sizeof chosen, 0);
	if (first < last)
		chosen.words[3] = htobe32(first + (uint32_t)(hash % ((uint64_t)last - first + 1)));
	return chosen;
}

// A connection for which no port is free is dropped when it is to be confirmed.
static void choose_port(struct net_ns *ns, struct tuple *tuple, enum end end,
			const struct nat_range *range)
{
	unsigned port = tuple->port[end], min = MIN(range->min_port, range->max_port),
		 max = MAX(range->min_port, range->max_port);
	bool is_given = range->flags & NF_NAT_RANGE_PROTO_SPECIFIED;
	if (!is_given && end == DESTINATION)
		return;
	if (!is_given) { // a privileged port stays privileged
		min = port < 512 ? 1 : port < IPPORT_RESERVED ? 600 : IPPORT_RESERVED;
		max = port < 512 ? 511 : port < IPPORT_RESERVED ? IPPORT_RESERVED - 1 : UINT16_MAX;
	}
	bool is_shifted = range->flags & NF_NAT_RANGE_PROTO_OFFSET;
	if (!is_shifted && !(range->flags & NF_NAT_RANGE_PROTO_RANDOM_ALL) &&
	    (!is_given || (port >= min && port <= max)) && !is_taken(ns, tuple))
		return;
	unsigned size = max - min + 1;
	uint64_t offset = is_shifted ? (uint16_t)(port - range->base_port) : net_random(ns);
	for (unsigned i = 0; i < MIN(size, (unsigned)PORT_TRIES); i++) {
		tuple->port[end] = (uint16_t)(min + offset % size);
		if (!is_taken(ns, tuple))
			return;
		offset = size <= PORT_TRIES ? offset % size + 1 : net_random(ns);
	}
}

int nat_bind(struct passage *p, struct nat_range range)
{
	if (!nat_is_open(p))
		return NF_ACCEPT;
	struct connection *c = p->connection;
	enum end end = nat_end(p->hook);
	struct tuple old = tuple_invert(&c->sides[REPLY].tuple), chosen = old;
	if (range.flags & NF_NAT_RANGE_MAP_IPS)
		chosen.address[end] = choose_address(&old, &range);
	if (ip_is_v4(chosen.address[end]) != ip_is_v4(old.address[end]))
		return NF_DROP;
	if (has_ports(old.protocol) || (tuple_is_icmp(&old) && end == SOURCE))
		choose_port(p->ns, &chosen, end, &range);
	c->sides[REPLY].tuple = tuple_invert(&chosen);
	c->status |= done_bit(end) | (memcmp(&old, &chosen, sizeof old) ? changed_bit(end) : 0);
	return NF_ACCEPT;
}

static int bind_to(struct passage *p, struct nat_range range, struct ip_address address)
{
	range.flags |= NF_NAT_RANGE_MAP_IPS;
	range.min = range.max = address;
	return ip_is_any(address) ? NF_DROP : nat_bind(p, range);
}

int nat_masquerade(struct passage *p, struct nat_range range)
{
	if (ip_is_any(p->packet->source)) // as DHCP's clients send
		return NF_ACCEPT;
	struct ip_address source =
		route_source(p->egress->interface, p->egress->next_hop, p->packet->destination);
	// For IPv4, Linux takes only an address that other hosts could answer.
	LIST_FOR_EACH(entry, &p->ns->addresses, struct interface_address, node)
		if (ip_is_v4(source) && ip_is_loopback(source) && ip_is_v4(entry->address))
			source = entry->address;
	return bind_to(p, range, source);
}

int nat_redirect(struct passage *p, struct nat_range range)
{
	struct ip_address to = p->packet->destination;
	return bind_to(p, range, p->in ? route_source(p->in, to, to) : ip_loopback(ip_is_v4(to)));
}

// Overwrites `len` bytes, and adds the difference to `sum` as RFC 1624 does.
static void replace(uint8_t *at, const void *bytes, size_t len, uint64_t *sum)
{
	*sum += (uint16_t)~checksum_fold(checksum_add(0, at, len)) + checksum_add(0, bytes, len);
	memcpy(at, bytes, len);
}

static void mend_checksum(uint8_t *at, uint64_t difference)
{
	uint16_t checksum;
	memcpy(&checksum, at, sizeof checksum);
	checksum = (uint16_t)~checksum_fold((uint16_t)~checksum + difference);
	memcpy(at, &checksum, sizeof checksum);
}

// Gives one end of the packet in `quote`, which is ours alone, the address and port of `tuple`.
static long rewrite_quote(struct slice quote, const struct tuple *tuple, enum end end)
{
	struct packet quoted;
	TRY(ip_parse(quote, IP_FROM_QUOTE, &quoted));
	struct ip_address address = tuple->address[end];
	bool v4 = ip_is_v4(address);
	if (packet_is_v4(&quoted) != v4 || quoted.payload.len < sizeof(struct udphdr))
		return -EINVAL;
	uint64_t sum = 0;
	replace(quote.data + (v4 ? offsetof(struct iphdr, saddr) : IPV6_SOURCE_AT) +
			end * ip_size(address),
		ip_bytes(&address), ip_size(address), &sum);
	if (v4)
		mend_checksum(quote.data + offsetof(struct iphdr, check), sum);
	uint8_t *head = quoted.payload.data;
	uint16_t port = htobe16(tuple->port[tuple_is_icmp(tuple) ? tuple->is_answer : end]);
	if (tuple_is_icmp(tuple)) {
		sum = v4 ? 0 : sum;
		replace(head + offsetof(struct icmphdr, un.echo.id), &port, sizeof port, &sum);
		mend_checksum(head + offsetof(struct icmphdr, checksum), sum);
	} else if (has_ports(tuple->protocol)) {
		size_t at = tuple->protocol == IPPROTO_TCP ? offsetof(struct tcphdr, check)
							   : offsetof(struct udphdr, check);
		replace(head + end * sizeof port, &port, sizeof port, &sum);
		if (at + sizeof(uint16_t) <= quoted.payload.len && (head[at] || head[at + 1]))
			mend_checksum(head + at, sum);
	}
	return 0;
}

// Others may share the bytes, so this works on a copy. `back` is the other direction's tuple.
static long rewrite_icmp(struct passage *p, const struct tuple *back, enum end end)
{
	struct packet *packet = p->packet, copy = *packet;
	OWNED_SLICE(bytes);
	TRY(packet_flatten(p->ns->account, packet, false, &bytes));
	if (bytes.len < sizeof(struct icmphdr))
		return -EINVAL;
	if (packet->tracking.state == TRACKED_RELATED)
		TRY(rewrite_quote(slice_after(bytes, sizeof(struct icmphdr)), back, !end));
	else
		memcpy(bytes.data + offsetof(struct icmphdr, un.echo.id),
		       &(uint16_t){ htobe16(back->port[back->is_answer]) }, sizeof(uint16_t));
	copy.header_len = 0;
	copy.payload = bytes;
	mend_checksum(bytes.data + offsetof(struct icmphdr, checksum),
		      (uint16_t)~packet_checksum(&copy));
	TRY(conntrack_keep(p->ns, &copy));
	*packet = copy;
	return 0;
}

long nat_rewrite(struct passage *p)
{
	struct packet *packet = p->packet;
	enum end end = nat_end(p->hook);
	bool replies = packet->tracking.is_reply;
	if (!p->connection || !(p->connection->status & changed_bit(end ^ replies)))
		return 0;
	const struct tuple *back = &p->connection->sides[!replies].tuple;
	*(end == SOURCE ? &packet->source : &packet->destination) = back->address[!end];
	if (packet->protocol == icmp_protocol(packet_is_v4(packet)))
		return rewrite_icmp(p, back, end);
	uint16_t port = htobe16(back->port[!end]);
	if (has_ports(packet->protocol)) // tracking has pulled its header
		memcpy(packet->header + end * sizeof port, &port, sizeof port);
	return 0;
}

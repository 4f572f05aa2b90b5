// IP addresses. An IPv4 address is kept as ::ffff:a.b.c.d, so one stack serves both versions.
#pragma once

#include <netinet/in.h>

#include "base/cursor.h"

enum { IPV4_AT = 12 }; // where the IPv4 bytes are

struct ip_address {
	union {
		uint8_t bytes[16];
		uint32_t words[4];
	};
};

struct endpoint {
	struct ip_address address;
	uint16_t port;
};

#define IPV6_ANY ((struct ip_address){ .bytes = { 0 } })
#define IPV6_LOOPBACK ((struct ip_address){ .bytes = { [15] = 1 } })
#define IPV6_ALL_NODES ((struct ip_address){ .bytes = { 0xff, 2, [15] = 1 } })

// `raw` is in network order.
static inline struct ip_address ip_from_v4(in_addr_t raw)
{
	return (struct ip_address){ .words = { 0, 0, htobe32(0xffff), raw } };
}

static inline struct ip_address ip_any(bool v4)
{
	return v4 ? ip_from_v4(INADDR_ANY) : IPV6_ANY;
}

static inline struct ip_address ip_loopback(bool v4)
{
	return v4 ? ip_from_v4(htobe32(INADDR_LOOPBACK)) : IPV6_LOOPBACK;
}

static inline bool ip_equal(struct ip_address a, struct ip_address b)
{
	return !memcmp(&a, &b, sizeof a);
}

static inline bool endpoint_equal(struct endpoint a, struct endpoint b)
{
	return a.port == b.port && ip_equal(a.address, b.address);
}

static inline bool ip_is_v4(struct ip_address a)
{
	return !a.words[0] && !a.words[1] && a.words[2] == htobe32(0xffff);
}

static inline int ip_family(struct ip_address a)
{
	return ip_is_v4(a) ? AF_INET : AF_INET6;
}

static inline bool ip_is_any(struct ip_address a)
{
	return ip_equal(a, ip_any(ip_is_v4(a)));
}

static inline bool ip_is_loopback(struct ip_address a)
{
	return ip_is_v4(a) ? a.bytes[IPV4_AT] == IN_LOOPBACKNET : ip_equal(a, IPV6_LOOPBACK);
}

static inline bool ip_is_multicast(struct ip_address a)
{
	return ip_is_v4(a) ? a.bytes[IPV4_AT] >> 4 == 0xe : a.bytes[0] == 0xff;
}

// An IPv6 address that means nothing without an interface.
static inline bool ip_needs_scope(struct ip_address a)
{
	return (a.bytes[0] == 0xfe && (a.bytes[1] & 0xc0) == 0x80) ||
	       (a.bytes[0] == 0xff && (a.bytes[1] & 0xf) <= 2);
}

// Its size on the wire.
static inline size_t ip_size(struct ip_address a)
{
	return ip_is_v4(a) ? sizeof(in_addr_t) : sizeof a;
}

static inline const uint8_t *ip_bytes(const struct ip_address *a)
{
	return a->bytes + sizeof *a - ip_size(*a);
}

// Keeps the first `prefix` bits of the address, counted as its own version counts them.
static inline struct ip_address ip_network(struct ip_address a, unsigned prefix)
{
	unsigned kept = prefix + (ip_is_v4(a) ? IPV4_AT * 8 : 0);
	for (unsigned i = 0; i < ARRAY_SIZE(a.words); i++, kept -= MIN(kept, 32U))
		if (kept < 32)
			a.words[i] &= htobe32(~(UINT32_MAX >> kept));
	return a;
}

// In network order.
static inline in_addr_t ipv4_mask(unsigned prefix)
{
	return ip_network(ip_from_v4(INADDR_BROADCAST), prefix).words[3];
}

static inline bool ip_in_network(struct ip_address a, struct ip_address network, unsigned prefix)
{
	return ip_is_v4(a) == ip_is_v4(network) &&
	       ip_equal(ip_network(a, prefix), ip_network(network, prefix));
}

// An IPv6 address that looks like an IPv4 one is refused.
MUST_USE static inline long cur_ip(struct cursor *c, bool v4, struct ip_address *out)
{
	*out = ip_any(v4);
	TRY(cur_bytes(c, out->bytes + (v4 ? IPV4_AT : 0), ip_size(*out)));
	return ip_is_v4(*out) == v4 ? 0 : -EINVAL;
}

MUST_USE static inline long put_ip(struct writer *w, struct ip_address a)
{
	return put_bytes(w, ip_bytes(&a), ip_size(a));
}

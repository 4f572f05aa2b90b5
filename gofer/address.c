#include "gofer/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#define IPV4(a, b, c, d) [10] = 0xff, 0xff, a, b, c, d

// The first match counts. From IANA's registries of special-purpose addresses.
static const struct {
	uint8_t start[16];
	unsigned prefix;
	enum address_scope scope;
} ranges[] = {
	{ { IPV4(0, 0, 0, 0) }, IPV4_PREFIX + 8, SCOPE_HOST },
	{ { IPV4(127, 0, 0, 0) }, IPV4_PREFIX + 8, SCOPE_HOST },
	{ { IPV4(169, 254, 0, 0) }, IPV4_PREFIX + 16, SCOPE_HOST },
	{ { IPV4(192, 0, 0, 0) }, IPV4_PREFIX + 24, SCOPE_HOST },
	{ { IPV4(224, 0, 0, 0) }, IPV4_PREFIX + 3, SCOPE_HOST },
	// Clouds that keep their metadata services outside the link-local range.
	{ { IPV4(100, 100, 100, 200) }, ADDRESS_BITS, SCOPE_HOST },
	{ { IPV4(168, 63, 129, 16) }, ADDRESS_BITS, SCOPE_HOST },
	{ { 0xfd, 0x00, 0x0e, 0xc2 }, 32, SCOPE_HOST },
	{ { IPV4(10, 0, 0, 0) }, IPV4_PREFIX + 8, SCOPE_PRIVATE },
	{ { IPV4(100, 64, 0, 0) }, IPV4_PREFIX + 10, SCOPE_PRIVATE },
	{ { IPV4(172, 16, 0, 0) }, IPV4_PREFIX + 12, SCOPE_PRIVATE },
	{ { IPV4(192, 168, 0, 0) }, IPV4_PREFIX + 16, SCOPE_PRIVATE },
	{ { IPV4(0, 0, 0, 0) }, IPV4_PREFIX, SCOPE_PUBLIC },
	{ { 0xfc }, 7, SCOPE_PRIVATE },
	{ { 0x20, 0x02 }, 16, SCOPE_HOST }, // 6to4 can carry any IPv4 address
	{ { 0x20 }, 3, SCOPE_PUBLIC },
};

struct endpoint endpoint_of_ipv4(uint32_t address, uint16_t port)
{
	return (struct endpoint){ { IPV4(address >> 24, address >> 16, address >> 8, address) },
				  port };
}

struct endpoint endpoint_of_socket(const struct sockaddr *address)
{
	union socket_address copy;
	memcpy(&copy, address, address->sa_family == AF_INET ? sizeof copy.v4 : sizeof copy.v6);
	if (address->sa_family == AF_INET)
		return endpoint_of_ipv4(ntohl(copy.v4.sin_addr.s_addr), ntohs(copy.v4.sin_port));
	struct endpoint endpoint = { .port = ntohs(copy.v6.sin6_port) };
	memcpy(endpoint.address, &copy.v6.sin6_addr, sizeof endpoint.address);
	return endpoint;
}

socklen_t endpoint_to_socket(const struct endpoint *endpoint, union socket_address *out)
{
	if (address_is_ipv4(endpoint->address)) {
		out->v4 = (struct sockaddr_in){ AF_INET, htons(endpoint->port) };
		memcpy(&out->v4.sin_addr, endpoint->address + IPV4_PREFIX / 8, sizeof(in_addr_t));
		return sizeof out->v4;
	}
	out->v6 = (struct sockaddr_in6){ AF_INET6, htons(endpoint->port) };
	memcpy(&out->v6.sin6_addr, endpoint->address, sizeof endpoint->address);
	return sizeof out->v6;
}

void endpoint_to_text(const struct endpoint *endpoint, char out[static ENDPOINT_TEXT_SIZE])
{
	bool is_ipv4 = address_is_ipv4(endpoint->address);
	char text[INET6_ADDRSTRLEN];
	inet_ntop(is_ipv4 ? AF_INET : AF_INET6, endpoint->address + (is_ipv4 ? IPV4_PREFIX / 8 : 0),
		  text, sizeof text);
	(void)snprintf(out, ENDPOINT_TEXT_SIZE,
		       !endpoint->port ? "%s"
		       : is_ipv4       ? "%s:%u"
				       : "[%s]:%u",
		       text, endpoint->port);
}

bool address_parse(const char *text, uint8_t out[static 16])
{
	memcpy(out, endpoint_of_ipv4(0, 0).address, 16);
	return inet_pton(AF_INET, text, out + IPV4_PREFIX / 8) == 1 ||
	       inet_pton(AF_INET6, text, out) == 1;
}

bool address_is_within(const uint8_t address[static 16], const uint8_t range[static 16],
		       unsigned prefix)
{
	size_t whole = prefix / 8;
	return memcmp(address, range, whole) == 0 &&
	       (prefix % 8 == 0 || (address[whole] ^ range[whole]) >> (8 - prefix % 8) == 0);
}

bool address_is_ipv4(const uint8_t address[static 16])
{
	return address_is_within(address, endpoint_of_ipv4(0, 0).address, IPV4_PREFIX);
}

bool address_is_loopback(const uint8_t address[static 16])
{
	return address_is_within(address, endpoint_of_ipv4(INADDR_LOOPBACK, 0).address,
				 IPV4_PREFIX + 8) ||
	       address_is_within(address, in6addr_loopback.s6_addr, ADDRESS_BITS);
}

enum address_scope address_scope(const uint8_t address[static 16], unsigned *prefix)
{
	// A NAT64 address is as public as the IPv4 address in it.
	static const uint8_t nat64[16] = { 0, 0x64, 0xff, 0x9b };
	struct endpoint real = endpoint_of_ipv4(0, 0);
	size_t from = address_is_within(address, nat64, IPV4_PREFIX) ? IPV4_PREFIX / 8 : 0;
	memcpy(real.address + from, address + from, sizeof real.address - from);
	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
		if (address_is_within(real.address, ranges[i].start, ranges[i].prefix)) {
			*prefix = ranges[i].scope == SCOPE_PUBLIC ? 0 : ranges[i].prefix;
			return ranges[i].scope;
		}
	}
	*prefix = 8;
	return SCOPE_HOST;
}

// Network addresses, all held as IPv6, and the kinds of place that they lead to.
#pragma once

#include <netinet/in.h>

#include "base/compiler.h"

struct endpoint {
	uint8_t address[16]; // IPv4 as ::ffff:a.b.c.d
	uint16_t port;
};

enum { IPV4_PREFIX = 96, ADDRESS_BITS = 128, ENDPOINT_TEXT_SIZE = INET6_ADDRSTRLEN + 8 };

enum address_scope {
	SCOPE_PUBLIC,
	SCOPE_PRIVATE,
	SCOPE_HOST, // loopback, link-local, multicast and reserved
};

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct endpoint endpoint_of_ipv4(uint32_t address, uint16_t port);
struct endpoint endpoint_of_socket(const struct sockaddr *address);
// Gives the length.
socklen_t endpoint_to_socket(const struct endpoint *endpoint, union socket_address *out);
// As 1.2.3.4:80 or [::1]:80. Port 0 is left out.
void endpoint_to_text(const struct endpoint *endpoint, char out[static ENDPOINT_TEXT_SIZE]);

bool address_parse(const char *text, uint8_t out[static 16]);
bool address_is_ipv4(const uint8_t address[static 16]);
bool address_is_loopback(const uint8_t address[static 16]);
bool address_is_within(const uint8_t address[static 16], const uint8_t range[static 16],
		       unsigned prefix);
// *prefix is that of the special range that holds it, or 0 for a public address.
enum address_scope address_scope(const uint8_t address[static 16], unsigned *prefix);

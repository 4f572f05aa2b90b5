// The relay: how the Sentry's netstack reaches the host's network through the gofer.
//
// Trust:   the gofer checks every request against its policy, and never passes a host network
//          socket. Each side validates all that it reads.
//
// The control channel is a SOCK_SEQPACKET pair that carries struct relay_message. Each flow, a TCP
// connection or an association of UDP or of ICMP echoes, is one more SOCK_SEQPACKET pair, which the
// gofer makes. A frame on it is one byte of enum relay_frame and then at most RELAY_FRAME_MAX bytes
// of data. A full pair is TCP's flow control, and drops datagrams.
//
// Either side ends a flow by closing it. For TCP, closing without having sent RELAY_END is a reset;
// what was sent before a close that follows RELAY_END must still be delivered.
#pragma once

#include "base/gofer_protocol.h"

// The sandbox's side of the relay. The IPv6 addresses end in the same number, under fd00:2::/64.
#define RELAY_GUEST_ADDRESS "10.0.2.15"
#define RELAY_GATEWAY_ADDRESS "10.0.2.2" // the source of published connections
#define RELAY_DNS_ADDRESS "10.0.2.3"	 // the gofer answers its port 53, UDP and TCP

// In a container, Docker serves DNS at this address of the host's namespace. It asks other servers
// from the container's own address, so answers to this range of ports are the host kernel's.
enum { ENGINE_RESOLVER = 0x7f00000b, HOST_PORT_FIRST = 61000, HOST_PORT_LAST = 65534 };
enum { DNS_PORT = 53 };

enum { RELAY_FRAME_MAX = 65536, RELAY_FLOWS_MAX = 4096 };

enum relay_frame {
	RELAY_DATA,  // bytes of a stream, one message, or one echo with its header
	RELAY_END,   // not for datagrams: no more data in this direction
	RELAY_CLOSE, // to the gofer, for a Unix socket: it closes the flow when it gets this far
};

enum relay_operation {
	// Sentry to gofer: connect to `address` and `port`. Answered once, in any order.
	RELAY_OPEN = 1,
	// The answers, with the request's `id`: the flow's descriptor, or an `error` such as
	// ECONNREFUSED, ENETUNREACH, ETIMEDOUT or, for a denial, EACCES.
	RELAY_OPENED,
	RELAY_REFUSED,
	// Gofer to Sentry, with a descriptor: a client has come for the guest's `port`. It
	// called `address`, or if that is all zeros a published port.
	RELAY_INCOMING,
	// Sentry to gofer, with no answer: a container listens for TCP at `address` and `port`, and
	// has closed the listeners with that `id`.
	RELAY_LISTEN,
	RELAY_UNLISTEN,
	// Sentry to gofer, with no answer: the RELAY_OPEN with that `id` need not be answered.
	RELAY_CANCEL,
};

// In the host's byte order, but for the address.
struct relay_message {
	uint8_t operation;
	uint8_t protocol; // IPPROTO_TCP, _UDP, _ICMP or _ICMPV6
	uint16_t port;
	union {
		int32_t error;	 // a positive errno
		uint32_t origin; // of RELAY_OPEN, as log_origin: it only says whom to tell
	};
	uint64_t id;
	uint8_t address[16]; // IPv4 as ::ffff:a.b.c.d
};
_Static_assert(sizeof(struct relay_message) == 32, "no padding");

// One of the host's TCP listeners, for GOFER_HOST_LISTENERS.
struct relay_listener {
	uint8_t address[16];
	uint16_t port, is_ipv6;
};
enum { RELAY_LISTENERS_MAX = 1024 };

// As gofer_receive, for a flow. The host may report the peer's close ahead of its last frames: once
// as a reset, if it left some of ours unread, and once as the end, if it closed during this call.
MUST_USE static inline long relay_receive_frame(hostfd flow, const struct iovec parts[static 2])
{
	enum { FALSE_ENDS_MAX = 2 };
	for (int ends = 0;; ends++) {
		OWNED_FD unwanted = HOSTFD_NONE;
		long len = gofer_receive(flow, parts, 2, &unwanted);
		if ((len && len != -ECONNRESET) || ends == FALSE_ENDS_MAX)
			return len;
	}
}

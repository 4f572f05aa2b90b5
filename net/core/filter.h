// SO_ATTACH_FILTER: a classic BPF program that says how much of each packet a socket gets.
#pragma once

#include "base/bpf.h"
#include "net/core/socket.h"

struct socket_filter {
	struct ref ref;
	size_t len;
	struct sock_filter code[];
};
DECLARE_REF(socket_filter)

// `code` is the instructions.
MUST_USE long socket_filter_new(struct account *account, struct cursor code,
				struct socket_filter **out);
// Takes the filter, or with NULL detaches it. The socket's lock is held, or it is being freed.
void socket_set_filter(struct socket *socket, struct socket_filter *filter);
// Gives how many bytes of packet->data to keep, or -EPERM to drop it. The socket's lock is held.
MUST_USE long socket_filter_run(const struct socket *socket, const struct bpf_packet *packet);

// For a message that has no headers.
static inline MUST_USE long socket_filter_bytes(const struct socket *socket, const void *data,
						size_t len)
{
	return socket_filter_run(socket, &(struct bpf_packet){ .data = cursor_of(data, len) });
}

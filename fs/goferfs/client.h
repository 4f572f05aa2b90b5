// The Sentry's end of a gofer. A request prefers a channel that was last used on the caller's CPU,
// and a busy channel gets a mailbox (base/mailbox.h).
//
// Locking: a call may be made under any lock outside RANK_LEAF. It has a channel to itself, so a
//          request that stalls holds up no other, and a fatal signal ends the wait for it.
#pragma once

#include <sys/types.h>

#include "base/filter.h"
#include "base/gofer_protocol.h"

struct gofer_client;

// Takes the socket, and closes it on failure. Makes no request. A client lasts as long as the
// Sentry, or until gofer_client_free, which ends the gofer.
struct gofer_client *gofer_client_new(struct account *account, hostfd socket);
void gofer_client_free(struct gofer_client *client);

struct gofer_reply {
	void *buffer; // the caller's
	size_t capacity;
	struct cursor body;
	hostfd fd;
	struct gofer_spares spares;
};

static inline void gofer_reply_close(struct gofer_reply *reply)
{
	hostfd_close(&reply->fd);
	gofer_spares_close(&reply->spares);
}

#define GOFER_REPLY(name, into, size) \
	CLEANUP(gofer_reply_close)    \
	struct gofer_reply name = { (into), (size), .fd = HOSTFD_NONE }

// Gives the gofer's result, -ENOTCONN if it has gone, or -EINTR if the caller was killed while it
// stalled. `reply` may be NULL.
MUST_USE long gofer_call(struct gofer_client *client, const struct gofer_request *request,
			 struct gofer_reply *reply);

// Of all clients together.
long gofer_request_count(void);

// The non-blocking control channel of base/relay_protocol.h.
MUST_USE long gofer_open_relay(struct gofer_client *client, hostfd *out);

// These need no export, and go to the oldest client; without one they give -ENOTCONN.
// A descriptor through which one of the Sentry's memfds cannot be written.
MUST_USE long gofer_reopen_read_only(hostfd memfd, hostfd *out);
// For a request whose reply has a fixed length.
MUST_USE long gofer_ask_about(hostfd fd, struct gofer_request request, void *answer, size_t len);
// `stub` is a pid in the Sentry's own namespace.
MUST_USE long gofer_resident_size(pid_t stub, unsigned flags, struct gofer_resident *out);

extern const struct filter_rule gofer_client_rules[];
MUST_USE long gofer_list_host_listeners(struct gofer_reply *reply);

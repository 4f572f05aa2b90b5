// A page that the two ends of a busy gofer channel share. A short message without descriptors goes
// through it, at about half the cost of a packet; for any other it says to look at the socket. An
// end that has waited long goes back to the socket, where it learns if the other has gone.
//
// Trust: the other end can rewrite all of it at any moment. A message is copied out before use.
#pragma once

#include <sys/uio.h>

#include "base/gofer_protocol.h"

struct mailbox;

enum mailbox_side { MAILBOX_SENTRY, MAILBOX_GOFER };

struct channel_end {
	hostfd socket;
	enum mailbox_side side;
	struct mailbox *mailbox; // NULL until the channel has one
};

// Gives the file that both ends are to map.
MUST_USE long mailbox_make(hostfd *out);
// -EBADF unless the file is sure to keep its size.
MUST_USE long mailbox_map(hostfd file, struct mailbox **out);
void mailbox_put(struct mailbox *mailbox);
DEFINE_OWNED(mailbox)

// As gofer_send_with_spares and gofer_receive_with_spares. The two ends must send alternately.
MUST_USE long channel_send(const struct channel_end *end, const struct iovec *parts, size_t count,
			   hostfd passed, const struct gofer_spares *spares);
MUST_USE long channel_receive(const struct channel_end *end, const struct iovec *parts,
			      size_t count, hostfd *passed, struct gofer_spares *spares);
// Before a send: its answer will come by the socket, so wait there at once.
void channel_expect_descriptor(const struct channel_end *end);
void channel_end_close(struct channel_end *end);

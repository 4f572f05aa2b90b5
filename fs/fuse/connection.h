// The queue of requests between a filesystem and its daemon.
//
// Theory of operation
//
// An open /dev/fuse is a connection. A caller queues a request and sleeps, the daemon reads it, and
// writes the reply. A signal only tells the daemon to hurry, since it may be halfway through a
// change. A fatal one ends the wait, and the request then stays behind to swallow its reply.
//
// Trust:   the daemon may answer anything, or never. A reply is bounded by what its request allows,
//          and parsed by the caller from a copy. Callers may wait with their filesystem's own locks
//          held, but can always be killed, and the end of the connection wakes them all.
// Locking: `lock` covers a connection and its requests.
#pragma once

#include <linux/fuse.h>

#include "base/cursor.h"
#include "fs/vfs/file.h"

enum { TRANSFER_MAX = 128 << 10 }; // in one read or write

struct connection {
	struct ref ref;
	struct account *account;
	struct waitq readable, started;
	_Atomic uint32_t write_max; // 0 until the daemon has answered FUSE_INIT
	_Atomic uint64_t lacking;   // a bit for each optional operation that the daemon lacks
	_Atomic int64_t doubted_at; // it has taken back all that it had said before then

	struct mutex lock; // RANK_PIPE
	bool is_mounted, has_ended;
	uint64_t last_unique;
	struct list unread; // of request.node
	struct tree unanswered;
};
DECLARE_REF(connection)

// Begins the connection of an open /dev/fuse, and gives a reference to it.
MUST_USE long connection_start(struct file *device, struct connection **out);
void connection_end(struct connection *connection);

struct message {
	struct fuse_in_header header; // but for its length and number
	struct cursor parts[3];
	size_t reply_max;
};
#define PART(value) cursor_of(&(value), sizeof(value))

static inline struct cursor name_part(const char *name)
{
	return cursor_of(name, strlen(name) + 1);
}

struct reply {
	void *bytes;
	struct cursor body;
};

static inline void reply_free(struct reply *reply)
{
	mem_free(reply->bytes);
}
#define REPLY(name) CLEANUP(reply_free) struct reply name = { NULL }

// Waits for the reply. `out` may be NULL.
MUST_USE long connection_call(struct connection *connection, const struct message *message,
			      struct reply *out);
// Does not wait, and drops the message if there is no memory for it.
void connection_post(struct connection *connection, const struct message *message);

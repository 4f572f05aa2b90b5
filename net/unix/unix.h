// Unix sockets: stream, datagram and seqpacket.
//
// All three types send by putting a message on the receiver's queue; a stream only reads across the
// boundaries. A message counts against its sender's buffer until it is read, which is what makes a
// sender wait. Guest memory cannot be copied under unix_lock, so a send checks for room, copies the
// data without the lock, and checks again as it queues the message (transfer.c).
//
// connect makes the server's end at once, and leaves it on the listener's list for accept. So a
// client can send before it is accepted.
//
// A message can carry files, and among them Unix sockets, whose own queues can carry more. That
// allows cycles which no descriptor leads to, so closing a socket may run a mark-and-sweep
// collection over the sockets in flight (rights.c).
//
// Locking: unix_lock covers every Unix socket, since a path or a passed file joins sockets of
//          different namespaces. Only the holder of a socket's receive_lock takes messages off its
//          queue, so it may copy from them without unix_lock. Handles to files and paths are
//          dropped with no lock held.
#pragma once

#include "base/domain.h"
#include "base/hash.h"
#include "net/core/socket.h"

extern struct mutex unix_lock; // RANK_NET

struct unix_message {
	struct list_node node;
	struct unix_socket *from; // a reference; its send buffer pays
	struct rights *rights;
	struct sender sender;
	int64_t sent_at;
	// An urgent byte is a message of its own. Once it has been read, it stays as a mark.
	enum urgency { UNIX_PLAIN, UNIX_URGENT, UNIX_MARK } urgency;
	size_t len, consumed;
	uint8_t data[];
};

struct unix_socket {
	struct socket socket;
	struct list_node all_node;
	uint64_t users; // its owner, its peers and its messages
	bool closed;
	bool connected;	 // stays true after the peer has closed
	bool is_relayed; // it stands in for a socket of the host's, or listens there too
	struct unix_socket *peer;
	struct domain *domain; // its maker's

	struct socket_address name;
	struct handle node; // if the name is a path
	struct hash_node name_node;
	bool named_here; // in the table of names, and not just accepted under one

	struct list messages;
	struct unix_message *urgent;
	size_t message_count, unread_bytes, sent_bytes;
	struct list_node stalled_node; // waits for room in another socket's queue

	struct list pending; // of pending_node: connections not yet accepted
	struct list_node pending_node;
	int pending_count, backlog;

	// While its own file is in messages.
	struct list_node in_flight_node, reached_node;
	struct handle file; // weak
	int64_t in_flight, unexplained;
	bool unreached;
};

static inline struct unix_socket *unix_of(struct socket *socket)
{
	return container_of(socket, struct unix_socket, socket);
}

// socket.c
MUST_USE long unix_new(struct net_ns *ns, const struct socket_caller *caller,
		       struct socket_kind kind, struct socket **out);
void unix_pair(struct socket *first, struct socket *second, const struct socket_caller *caller);
// For a stream socket that stands in for one of `outsider`'s: each connects the two.
MUST_USE long unix_join(struct unix_socket *u, struct unix_socket *stand_in,
			const struct socket_caller *outsider);
MUST_USE long unix_connect_to(struct unix_socket *stand_in, const struct socket_caller *outsider,
			      struct unix_socket *listener);
struct unix_socket *unix_hold_locked(struct unix_socket *u);
void unix_drop_locked(struct unix_socket *u);
// Has `u` woken when any full queue gets room.
void unix_stall_locked(struct unix_socket *u);
void unix_wake_stalled_locked(void);
// Every open socket, by all_node.
const struct list *unix_sockets_locked(void);

// names.c
// An address with its path looked up, which cannot be done under the lock.
struct unix_target {
	struct socket_address address;
	struct handle node;
	const struct domain *domain; // of whoever asks for it
};
MUST_USE long unix_address_check(const struct socket_address *address);
MUST_USE long unix_target_resolve(const struct socket_caller *caller,
				  const struct socket_address *address, struct unix_target *out);
void unix_target_free(struct unix_target *target);
#define UNIX_TARGET(name) CLEANUP(unix_target_free) struct unix_target name = { .node = { 0 } }
MUST_USE long unix_find_locked(const struct unix_socket *from, const struct unix_target *target,
			       struct unix_socket **out);
MUST_USE long unix_bind(struct socket *socket, const struct socket_caller *caller,
			const struct socket_address *address);
// Takes name->node.
MUST_USE long unix_take_name_locked(struct unix_socket *u, struct unix_target *name);
// A socket that receives credentials gets a name when it first connects or sends.
MUST_USE long unix_name_if_needed_locked(struct unix_socket *u);
void unix_unbind_locked(struct unix_socket *u);

// transfer.c
MUST_USE long unix_send(struct socket *socket, const struct socket_caller *caller,
			struct message *message);
MUST_USE long unix_receive(struct socket *socket, struct message *message);
uint32_t unix_poll(struct socket *socket);
MUST_USE long unix_measure(struct socket *socket, unsigned request);
// Takes the message, and wakes nobody.
void unix_append_locked(struct unix_socket *to, struct unix_socket *from,
			struct unix_message *queued);
// Empties its queue. The files that were in it go to `discarded`, for rights_put_all.
void unix_purge_locked(struct unix_socket *u, struct list *discarded);
// Leaves the peer of a datagram socket. The caller holds u's receive_lock.
void unix_leave_peer_locked(struct unix_socket *u, struct list *discarded);

// rights.c
MUST_USE long rights_depart_locked(struct rights *rights);
void rights_arrive_locked(struct rights *rights);
struct rights *rights_copy(struct account *account, const struct rights *rights);
// Declare it before the GUARD.
#define DISCARDED(name) CLEANUP(rights_put_all) struct list name = { 0 }
// Empties the sockets that are reachable only from each other's queues. With many in flight, only
// one call in several does so.
void unix_collect_cycles_locked(struct list *discarded);

// Frees the Unix sockets that only each other's queues keep open, which otherwise waits until
// another is closed. Hold no lock.
void unix_collect_garbage(void);

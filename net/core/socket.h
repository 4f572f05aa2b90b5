// The socket interface, common to every family. No operation sleeps: one that would gives -EAGAIN,
// and the caller waits on `events`.
//
// Trust:   addresses, options and control data are private copies of what a guest chose.
// Locking: `lock` is the family's or the namespace's. `receive_lock` and `send_lock` come before
//          it, and are all that is held while guest memory is copied.
#pragma once

#include <linux/netlink.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/backpressure.h"
#include "base/cursor.h"
#include "base/iobuf.h"
#include "base/wait.h"
#include "net/core/stack.h"

enum {
	RECEIVE_BUFFER_MIN = 2304,
	SOCKET_BUFFER_DEFAULT = 212992,
	SOCKET_BUFFER_MAX = 4 << 20, // net.core.rmem_max and wmem_max
	SOCKET_BACKLOG_MAX = 65535,
	// What a queued message counts against a buffer beyond its bytes, about as on Linux.
	MESSAGE_OVERHEAD = 768,
	PASSED_FILES_MAX = 253,
};

// Newer than the headers that we build with.
enum { ABI_SO_PASSPIDFD = 76, ABI_SO_PEERPIDFD, ABI_SO_PASSRIGHTS = 83, ABI_SCM_PIDFD = 4 };

enum { SHUT_RECEIVE = 1, SHUT_SEND = 2, SHUT_BOTH = 3 };

#define POLL_READABLE (POLLIN | POLLRDNORM)
#define POLL_WRITABLE (POLLOUT | POLLWRNORM)

struct socket_address {
	socklen_t len;
	union {
		sa_family_t family;
		struct sockaddr_in in;
		struct sockaddr_in6 in6;
		struct sockaddr_un un;
		struct sockaddr_nl nl;
		uint8_t bytes[sizeof(struct sockaddr_storage)];
	};
};

// A reference to something of the Sentry's: a process, an open file, a node in a filesystem.
struct handle {
	void *object; // NULL if there is none
	const struct handle_ops {
		void (*get)(void *object);
		void (*put)(void *object);
		int64_t (*count)(void *object);	       // of a file's references
		const void *(*identity)(void *object); // of a node, under any of its names
	} * ops;
};
struct handle handle_copy(struct handle handle);
void handle_drop(struct handle *handle);

// Who sent a message, as SCM_CREDENTIALS tells it.
struct sender {
	struct handle process;
	uid_t uid;
	gid_t gid;
};

// The files of one SCM_RIGHTS message.
struct rights {
	struct list_node node;
	size_t count;
	struct passed_file {
		struct handle file;
		struct socket *socket; // what the file is, if a socket
	} files[];
};
// Hold no lock.
void rights_put(struct rights *rights);
void rights_put_all(struct list *list);
DEFINE_OWNED(rights)

// On whose behalf an operation runs. All is borrowed.
struct socket_caller {
	struct account *account;
	struct cred *cred;
	struct handle process;
	pid_t pid;
	// For the node that a Unix address names.
	mode_t node_mode;
	int node_type; // its socket's
	const struct path_ops {
		long (*create)(const struct socket_caller *, const char *path, struct handle *out);
		long (*find)(const struct socket_caller *, const char *path, struct handle *out);
		void (*remove)(const struct socket_caller *, const char *path);
	} * paths;
	// The network namespace of a process, or that which a descriptor stands for. Hold no lock.
	long (*find_net_ns)(bool by_pid, int number, struct handle *out);
};

struct message {
	struct iobuf *data;
	int flags;	// the caller's MSG_ flags
	bool continued; // part has been moved already, so TCP keeps an error pending
	struct socket_address *address; // to send to, or to be told the source; may be NULL
	struct rights *rights;		// a send takes them, a receive gives them
	struct sender sender;		// the same

	struct cursor control_in;
	struct writer control_out;
	int result_flags;
	size_t peek_offset; // how much of the queue a peek passes over
	size_t datagram_len;
	bool at_boundary; // what follows must not be joined to this, unless a send may wait
	bool is_missing;  // the 0 that was given is the end, not an empty packet
};
void message_clear(struct message *message);

struct control_header {
	int level, type;
	struct cursor data;
};
// Gives 1 and the next control message, or 0 at the end.
MUST_USE long control_next(struct cursor *control, struct control_header *out);
// Cuts what does not fit, and then sets MSG_CTRUNC.
void control_put(struct message *message, int level, int type, const void *data, size_t len);
void control_put_int(struct message *message, int level, int type, int value);
// If the socket asked for one, and otherwise keeps it for SIOCGSTAMP. `time` is CLOCK_REALTIME, or
// 0 for now.
void control_put_timestamp(struct message *message, struct socket *socket, int64_t time);

// The SOL_SOCKET options. They change under the socket's lock.
struct socket_options {
	int send_buffer, receive_buffer, receive_low_water;
	int reuse_address, reuse_port, keep_alive, broadcast, oob_inline, pass_credentials;
	int debug, dont_route, no_checksum, priority, mark, pass_security, tells_drops,
		incoming_cpu;
	int peek_offset; // -1 if peeks begin at the start
	int timestamp;	 // 0, SO_TIMESTAMP, SO_TIMESTAMPNS, or one of those with _NEW
	int device;	 // the index of the interface that it is bound to, or 0
	bool pass_pidfd, pass_rights, locks_filter, zero_copy, tells_mark;
	bool send_buffer_is_set, receive_buffer_is_set;
	struct linger linger;
	int64_t send_timeout, receive_timeout; // NEVER if there is none
};

static inline bool options_want_sender(const struct socket_options *options)
{
	return options->pass_credentials || options->pass_pidfd;
}

struct host_file;

struct socket {
	const struct socket_ops *ops;
	struct account *account;
	struct net_ns *ns; // a reference until the socket is released
	int family, type, protocol;
	uid_t owner;
	gid_t group;
	uint64_t inode; // of its file, or 0 while it has none
	struct waitq events;
	struct mutex receive_lock, send_lock; // RANK_NET

	struct mutex *lock; // RANK_NET; covers the rest
	struct socket_options options;
	struct socket_filter *filter;
	// Of the last datagram that was read: 0 if that was not noted, and -1 before the first.
	_Atomic int64_t stamp;
	bool notes_stamps;		    // SIOCGSTAMP has been asked
	uint32_t copied_sends, copies_told; // with MSG_ZEROCOPY
	struct backpressure pressure;
	int error; // a positive errno, reported once
	int shutdown;
	bool listening;
	struct cred *peer_cred;
	struct handle peer_process;
};

// An empty slot gives -EOPNOTSUPP. `poll` and `measure` run under the socket's lock, and `receive`
// under its receive_lock.
struct socket_ops {
	void (*release)(struct socket *);
	long (*bind)(struct socket *, const struct socket_caller *, const struct socket_address *);
	long (*connect)(struct socket *, const struct socket_caller *,
			const struct socket_address *);
	long (*listen)(struct socket *, const struct socket_caller *, int backlog);
	long (*accept)(struct socket *, struct socket_address *peer, struct socket **out);
	long (*name)(struct socket *, bool of_peer, struct socket_address *out);
	long (*send)(struct socket *, const struct socket_caller *, struct message *);
	long (*receive)(struct socket *, struct message *);
	// As a file's, and under its receive_lock.
	long (*peek)(struct socket *, struct iobuf *, bool *ends);
	void (*drop)(struct socket *, size_t len);
	long (*shutdown)(struct socket *, int directions);
	uint32_t (*poll)(struct socket *);
	long (*measure)(struct socket *, unsigned request);
	long (*map)(struct socket *, struct host_file **out);
	long (*set_option)(struct socket *, const struct socket_caller *, int level, int name,
			   struct cursor value);
	long (*get_option)(struct socket *, int level, int name, struct writer *value);
	void (*option_changed)(struct socket *, int name); // one of SOL_SOCKET
};

struct socket_kind {
	int family, type, protocol;
};

MUST_USE long socket_bind(struct socket *socket, const struct socket_caller *caller,
			  const struct socket_address *address);
// After -EINPROGRESS, -EALREADY or -EAGAIN, wait and call it again for the outcome.
MUST_USE long socket_connect(struct socket *socket, const struct socket_caller *caller,
			     const struct socket_address *address);
MUST_USE long socket_listen(struct socket *socket, const struct socket_caller *caller, int backlog);
// -ESHUTDOWN if there is no connection, and none can come.
MUST_USE long socket_accept(struct socket *socket, struct socket_address *peer,
			    struct socket **out);
MUST_USE long socket_name(struct socket *socket, bool of_peer, struct socket_address *out);
// Each gives a count of bytes. A stream may move fewer than were asked for.
MUST_USE long socket_send(struct socket *socket, const struct socket_caller *caller,
			  struct message *message);
MUST_USE long socket_receive(struct socket *socket, struct message *message);
MUST_USE long socket_shutdown(struct socket *socket, int how);
// To whoever makes or accepts it.
void socket_set_owner(struct socket *socket, const struct cred *cred);
uint32_t socket_poll(struct socket *socket);
// Answers SIOCINQ, SIOCOUTQ, SIOCOUTQNSD and SIOCATMARK.
MUST_USE long socket_measure(struct socket *socket, unsigned request);
// For SIOCGSTAMP. -ENOENT before the first datagram.
MUST_USE long socket_last_stamp(struct socket *socket, int64_t *out);
// Takes the pending error, as a negative errno, or gives 0.
long socket_take_error_locked(struct socket *socket);

// For SO_ATTACH_FILTER the value is the instructions.
MUST_USE long socket_set_option(struct socket *socket, const struct socket_caller *caller,
				int level, int name, struct cursor value);
// The value is cut to fit. For PACKET_HDRLEN its buffer begins with what the caller had there.
MUST_USE long socket_get_option(struct socket *socket, int level, int name, struct writer *value);

// For the families. The reference to `ns` is theirs to take.
void socket_init(struct socket *socket, const struct socket_ops *ops, struct socket_kind kind,
		 struct account *account, struct mutex *lock);
// Copies a datagram to the receiver, and gives what the call returns.
MUST_USE long message_deliver(struct message *message, const void *data, size_t len);
// All of `len` bytes, or -EFAULT.
MUST_USE long message_fetch(struct message *message, void *data, size_t len);

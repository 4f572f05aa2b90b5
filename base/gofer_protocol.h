// What the Sentry and the gofer say to each other, over sequenced-packet Unix sockets.
//
// The first socket only hands out channels: one unasked, and one for each byte that the Sentry
// sends. A channel carries one request at a time and its reply, each with at most one descriptor,
// and the reply perhaps spares.
// A file is named by its export and its path there. A handle says which directory is meant by a
// part of that path, wherever the host has moved it since (gofer/handles.h).
//
// Trust: the gofer takes every request for hostile.
#pragma once

#include <sys/uio.h>
#include <time.h>

#include "base/abi.h"
#include "base/cursor.h"
#include "base/host.h"

enum {
	GOFER_PATH_MAX = 16 << 10, // with its NUL
	GOFER_DATA_MAX = 64 << 10, // of a request's data, and of a reply
	GOFER_HEADER_SIZE = 88,
	GOFER_REQUEST_MAX = GOFER_HEADER_SIZE + 2 * GOFER_PATH_MAX + GOFER_DATA_MAX,
	GOFER_ATTRS_SIZE = 114,
	GOFER_WALK_STEPS_MAX = 16,
	GOFER_CHANNELS_MAX = 64,
	GOFER_SPARES_MAX = 32,
	GOFER_LIST_MAX =
		36 << 10, // of its reply: enough to fill the buffer of a C library's readdir
};

// Each comment gives the fields that count, then the reply. `path` names the file to act on, unless
// a descriptor from an earlier reply comes with the request.
enum gofer_op {
	// other, flags. Steps: `path` itself, then each component of `other` up to the first that
	// is not a directory. With GOFER_WALK_OPEN, a descriptor too if the last is a regular file.
	GOFER_WALK,
	GOFER_OPEN, // flags (the access mode). Attributes and a descriptor.
	// mode (with the type), uid, gid, data (a symlink's target), number (a device's), flags.
	// Attributes, and for a
	// regular file a descriptor to read and write. With GOFER_CREATE_READER, a read-only spare.
	GOFER_CREATE,
	GOFER_LINK,    // other. Attributes.
	GOFER_REMOVE,  // flags (unlinkat's)
	GOFER_RENAME,  // other, flags (renameat2's)
	GOFER_SETATTR, // flags (GOFER_SET_*), mode, uid, gid, number (the size), times. Attributes.
	// number (where to go on from), mode (unless 0, about how many bytes are wanted), flags. A
	// 32-bit watch or 0, the directory's attributes, and entries; the result is 1 if more
	// follow.
	GOFER_LIST,
	GOFER_STATFS, // A struct gofer_statfs.
	GOFER_SYNC,   // For a directory.
	GOFER_SYNCFS,
	GOFER_XATTR_GET,    // other (the name). The value.
	GOFER_XATTR_SET,    // other, data, flags (setxattr's)
	GOFER_XATTR_LIST,   // The names.
	GOFER_XATTR_REMOVE, // other
	GOFER_NOTIFIER,	    // The descriptor of the export's inotify instance.
	GOFER_WATCH,	    // The result is a watch in that instance. flags: IN_EXCL_UNLINK.
	GOFER_UNWATCH,	    // number (the watch)
	GOFER_REOPEN_MEMFD, // Given a memfd, a read-only descriptor for it.
	GOFER_RESIDENT,	    // flags. Given a pidfd, a struct gofer_resident.
	GOFER_RELAY,	    // The control channel of base/relay_protocol.h, once.
	// data (names, each with its NUL), flags. As a GOFER_WALK from `path` to each name, for as
	// many
	// as fit: the directory's attributes, then for each its step, and a byte that is 1 if the
	// next
	// of the reply's descriptors is its own.
	GOFER_WALK_EACH,
	GOFER_MAILBOX, // Given the file of base/mailbox.h, the channel uses it from this reply on.
	// number (the holder), flags (LOCK_SH, LOCK_EX or LOCK_UN). The gofer keeps a flock on a
	// directory for that holder. It never waits, and LOCK_UN needs no path.
	GOFER_FLOCK,
	GOFER_DISK,   // flags (an enum gofer_disk_op), number (a file's)
	GOFER_LOCATE, // The path that the directory has now.
	// What the instance of GOFER_LIST_FOLLOW has to report, without the names. For an export
	// with
	// secrets, whose instance is not given out.
	GOFER_REPORTS,
	GOFER_CPU_TIME, // The gofer's own, in nanoseconds, as 64 bits.
	// For a Unix socket on a volume; -EPERM unless --host-uds allows it.
	GOFER_CONNECT, // number (the socket's type). A flow of base/relay_protocol.h.
	// For one that GOFER_CREATE has just made, with its type as the number. A socket that
	// brings a byte and such a flow for
	// each client.
	GOFER_LISTEN,
	// Given a regular file, what the host's page cache has of it; -EPERM on a read-only mount.
	GOFER_CACHED,	 // number (an offset), mode (how many pages). A byte for each, as mincore.
	GOFER_CACHESTAT, // data (cachestat's range). Its five counts.
	// number (an address). Given a pagemap, the first address from there that has a page.
	GOFER_NEXT_PAGE,
	// A struct relay_listener for each but the gofer's own, if the container has the host's
	// network.
	GOFER_HOST_LISTENERS,
	GOFER_OP_COUNT,
};

// For fs/disk. None needs an export.
enum gofer_disk_op {
	GOFER_DISK_SPACE,  // A struct gofer_disk_space.
	GOFER_DISK_CREATE, // The result is the number of a new file, whose descriptor comes too.
	GOFER_DISK_OPEN,
	GOFER_DISK_OPEN_READ_ONLY,
	GOFER_DISK_REMOVE,
	// These are for a disk that is kept, whose files have numbers that the Sentry chose.
	GOFER_DISK_OPEN_KEPT, // which is made if it is missing
	GOFER_DISK_OPEN_KEPT_READ_ONLY,
	GOFER_DISK_REMOVE_KEPT,
	GOFER_DISK_FLUSH_NAMES,
	GOFER_DISK_FLUSH_ALL,
};

struct gofer_disk_space {
	uint64_t size, available; // bytes
};

enum {
	GOFER_WALK_OPEN = 1,
	GOFER_WALK_ASKS_CASE = 2, // only the first step; the result is 1 if it ignores letter case
};
enum {
	GOFER_CREATE_NAMELESS = 1, // O_TMPFILE, in the directory `path`
	GOFER_CREATE_READER = 2,
	GOFER_CREATE_READ_ONLY = 4, // the first descriptor too, so that no watcher hears of a write
	GOFER_CREATE_EXCLUSIVE = 8, // the guest gave O_EXCL; the host is given it in any case
};
enum {
	// First watch the directory's names, in a second inotify instance of the export, unless the
	// host might not hear of every change. Only the newest few thousand such watches last.
	GOFER_LIST_FOLLOW = 1,
	GOFER_LIST_FOLLOW_WRITES = 2, // and writes to its files
	GOFER_LIST_INSTANCE = 4,      // with the watch, send that instance's descriptor
};
enum { GOFER_REPORTS_MAX = 16 << 10 }; // bytes
enum {
	GOFER_SET_MODE = 1,
	GOFER_SET_UID = 2,
	GOFER_SET_GID = 4,
	GOFER_SET_SIZE = 8,
	GOFER_SET_TIMES = 16,  // as utimensat takes them
	GOFER_SET_NODUMP = 32, // to whether `number` is not 0
};

struct gofer_handle {
	uint64_t value; // from a directory's attributes, or 0 to go by the path alone
	uint32_t len;	// of the start of the path that led to it
};

// A path is relative and has no empty, "." or ".." component. "" is the export itself.
struct gofer_request {
	enum gofer_op op;
	uint32_t export, flags, mode, uid, gid;
	uint64_t ino; // unless 0, the file must have this number, or the result is -ESTALE
	uint64_t number;
	struct timespec times[2];
	const char *path, *other; // NULL is sent as ""
	struct gofer_handle handle, other_handle;
	struct cursor data;
	const hostfd *fd; // NULL if none
	uint16_t cpu;	  // that the caller runs on, which gofer_call fills in
};

struct gofer_attrs {
	uint64_t dev, ino, size, blocks;
	uint32_t mode, nlink, uid, gid;
	uint32_t rdev_major, rdev_minor;
	struct timespec atime, mtime, ctime, btime;
	uint64_t handle; // never 0, and not that of a later file with this number
	uint8_t lacks;	 // GOFER_XATTR_* bits: those that it is known not to have
	uint8_t flags;	 // the lowest of stx_attributes
};

// The extended attributes that decide what a program may do, and are asked for on every file.
enum { GOFER_XATTR_ACCESS_ACL = 1, GOFER_XATTR_DEFAULT_ACL = 2, GOFER_XATTR_CAPABILITY = 4 };
// 0 for any other name.
uint8_t gofer_xattr_bit(const char *name);

// One file of a walk.
struct gofer_step {
	int error; // 0 or negative; if not 0 the rest is absent, and the walk has ended
	struct gofer_attrs attrs;
	const char *target; // a symlink's; "" for other files
};

struct gofer_entry {
	const char *name;
	uint64_t ino, next;
	uint8_t type; // DT_*
};

// These two have no padding, and travel as they are.
struct gofer_statfs {
	uint64_t type, block_size, blocks, blocks_free, blocks_available, files, files_free;
	uint64_t is_system; // the export is one of the host's system directories
	uint64_t is_noatime;
};

struct gofer_resident {
	uint64_t anonymous, file, shared, swapped, peak, page_tables; // bytes
	uint64_t preemptions, minor_faults, major_faults, run_delay_ns;
};
enum { GOFER_RESIDENT_FAULTS = 1, GOFER_RESIDENT_DELAY = 2 }; // or else those are 0

// A request travels as this header, then both paths with their NULs, then the data.
MUST_USE long gofer_put_header(struct writer *w, const struct gofer_request *request);
// Strings and data point into the message. Checks the form of `path`, but not of `other`.
MUST_USE long gofer_parse_request(struct cursor *c, struct gofer_request *out);
bool gofer_path_is_valid(const char *path);
// One component, with its NUL.
MUST_USE long gofer_parse_name(struct cursor *c, const char **out);

MUST_USE long gofer_put_attrs(struct writer *w, const struct gofer_attrs *attrs);
MUST_USE long gofer_parse_attrs(struct cursor *c, struct gofer_attrs *out);
MUST_USE long gofer_put_step(struct writer *w, const struct gofer_step *step);
MUST_USE long gofer_parse_step(struct cursor *c, struct gofer_step *out);
MUST_USE long gofer_put_entry(struct writer *w, const struct gofer_entry *entry);
MUST_USE long gofer_parse_entry(struct cursor *c, struct gofer_entry *out);

// One packet. A reply is a 32-bit result, then its body.
MUST_USE long gofer_send(hostfd socket, const struct iovec *parts, size_t count, hostfd passed);
// Gives its length: 0 once the peer has gone, -EMSGSIZE if it did not fit, -EMFILE if its
// descriptor did not. *passed becomes the descriptor, if there is one.
MUST_USE long gofer_receive(hostfd socket, const struct iovec *parts, size_t count, hostfd *passed);

// Descriptors that follow a packet's first. They are left out if they do not fit.
struct gofer_spares {
	size_t count;
	hostfd fds[GOFER_SPARES_MAX];
};
void gofer_spares_close(struct gofer_spares *spares);
// `spares` may be NULL. Those that are received must start empty.
MUST_USE long gofer_send_with_spares(hostfd socket, const struct iovec *parts, size_t count,
				     hostfd passed, const struct gofer_spares *spares);
MUST_USE long gofer_receive_with_spares(hostfd socket, const struct iovec *parts, size_t count,
					hostfd *passed, struct gofer_spares *spares);

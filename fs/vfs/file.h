// Open files.
//
// Locking: pos_lock covers the position, and is held around pread, pwrite, seek and readdir when
//          they use it. The last file_put runs release operations, so hold no lock around one.
#pragma once

#include <fcntl.h>
#include <poll.h>

#include "base/host.h"
#include "base/iobuf.h"
#include "fs/vfs/mount.h"

// glibc defines O_LARGEFILE as 0, and has O_TMPFILE only together with O_DIRECTORY.
enum { ABI_O_LARGEFILE = 0100000, ABI_O_TMPFILE_BIT = O_TMPFILE & ~O_DIRECTORY };

#define OPEN_FLAGS_KNOWN                                                                      \
	(O_ACCMODE | O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_APPEND | O_NONBLOCK | O_SYNC | \
	 O_ASYNC | O_DIRECT | ABI_O_LARGEFILE | O_NOFOLLOW | O_NOATIME | O_CLOEXEC | O_PATH | \
	 O_TMPFILE)
#define OPEN_FLAGS_FOR_PATH (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

// Where a directory's entries go. The VFS adds "." and "..".
struct dir_sink {
	off_t pos; // 0 at the start, and otherwise a `next` that was emitted; below 2^62
	// False if the entry was not taken, and then readdir stops.
	bool (*take)(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type,
		     off_t next);
	size_t room; // a hint: in how many bytes of getdents' records they must fit, or 0
};

// `type` is S_IFREG or the like, or 0 if unknown. `next` is where to go on after this entry.
static inline bool dir_emit(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type,
			    off_t next)
{
	if (!sink->take(sink, name, ino, type & S_IFMT, next))
		return false;
	sink->pos = next;
	return true;
}

struct dirent64;
// Makes a record for getdents64, and gives its size.
size_t dirent_fill(struct dirent64 *record, const char *name, uint64_t ino, mode_t type,
		   off_t next);

// What a map operation may give besides 0.
enum {
	FILE_MAP_ANONYMOUS = 1, // as /dev/zero does, leaving `out` alone
	FILE_MAP_LOWER,		// `out` is right only until the inode is_copied_up
};
// Counts the copy-ups of files that had been mapped.
extern _Atomic uint64_t mapped_copy_ups;

struct snapshot;

// Every slot is optional.
struct file_ops {
	// For a stream. They give -EAGAIN rather than sleep, and are also called with an empty
	// buffer. A blocking write is called until the buffer is used up, and -EPIPE raises
	// SIGPIPE.
	long (*read)(struct file *file, struct iobuf *buf);
	long (*write)(struct file *file, struct iobuf *buf);
	// For a file with a position; read(2) and write(2) use these if it lacks those above.
	// With `append`, pwrite first moves *pos to the end. It does not add the count.
	long (*pread)(struct file *file, struct iobuf *buf, off_t pos);
	long (*pwrite)(struct file *file, struct iobuf *buf, off_t *pos, bool append);
	// Gives the new position. If NULL, a file with pread, pwrite or readdir gets
	// file_seek_by_size, and any other -ESPIPE.
	long (*seek)(struct file *file, off_t offset, int whence);
	// Emits from sink->pos until the end or a refusal, and gives 0.
	long (*readdir)(struct file *file, struct dir_sink *sink);

	// For a stream whose data a stub may read. Copies all that is queued and leaves it there,
	// or fails. Sets *ends if reads would then give 0, not -EAGAIN. Any change wakes `waitq`.
	long (*peek)(struct file *file, struct iobuf *buf, bool *ends);
	void (*drop)(struct file *file, size_t len); // of that, as a read would
	// For an epoll instance. The first makes sure that so many additions will not lack memory,
	// and gives the instance's id, or 0. The second is epoll_ctl, without a result.
	uint32_t (*prepare_controls)(struct file *file, size_t count);
	void (*control)(struct file *instance, int operation, struct file *file, int fd,
			uint32_t events, uint64_t data);

	// The POLL bits that hold now. Without it the file is always ready, and epoll refuses it.
	uint32_t (*poll)(struct file *file);
	// Woken with those bits. It lives as long as the file.
	struct waitq *(*waitq)(struct file *file);
	// POLLIN if blocked reads may wait exclusively (base/wait.h), and POLLOUT for writes.
	uint32_t exclusive_waits;
	// The queue that O_ASYNC joins, if its signals do not follow its readiness.
	struct waitq *(*sigio_waitq)(struct file *file);
	// SO_RCVTIMEO or SO_SNDTIMEO in nanoseconds, or NEVER.
	int64_t (*timeout)(struct file *file, bool write);

	// `memory` is the caller's, from the address `value` on. -ENOTTY for an unknown request.
	long (*ioctl)(struct file *file, unsigned request, uint64_t value, struct iobuf *memory);
	// Commands that only some files know, such as F_SETPIPE_SZ and F_ADD_SEALS. -ENOTTY for
	// others.
	long (*fcntl)(struct file *file, int command, uint64_t value);
	// See file_mmap.
	long (*map)(struct file *file, bool may_write, struct host_file **out);
	// Where that has what a guest maps at `offset`, if not at the same offset. Before `map`.
	long (*locate)(struct file *file, uint64_t offset, uint64_t len);
	long (*copy_up)(struct file *file); // of an overlay: now, not at the first write
	long (*sync)(struct file *file, bool data_only);
	long (*allocate)(struct file *file, int mode, off_t offset, off_t len);
	void (*read_ahead)(struct file *file, off_t offset, off_t len); // 0 is to the end
	// Borrowed: a descriptor on which to repeat the file's locks, so that the host sees them.
	// NULL if they stay in the sandbox.
	struct host_file *(*host_for_locks)(struct file *file);
	void (*show_fdinfo)(struct file *file, struct text *out);
	// Runs for each descriptor that is closed, with no lock held, and gives close's result.
	long (*flush)(struct file *file);
	// Only mappings hold the file now, so it may give up a descriptor that is_reopened. After
	// this only map, sync and release are called. It may run again, and beside the first two.
	void (*left_to_mappings)(struct file *file);
	// Frees `private`.
	void (*release)(struct file *file);
	const struct snapshot_kind *saved_as; // see snapshot.h
	// For a file that a restore opens again: what its position refers to.
	long (*code_position)(struct snapshot *s, struct file *file);
	// O_ASYNC works on it although its inode has no type.
	bool signals_readiness;
	// Linux calls this kind of file for each segment of a vector, and never for a splice.
	bool reads_singly, writes_singly;
	bool never_splices_out;
	// It keeps other files open, so none may keep it open in turn: a socket's queue, or a ring.
	bool holds_files;
};

struct file {
	struct ref ref;
	const struct file_ops *ops;
	void *private;
	struct path path;    // empty for a file from file_open_layer
	struct inode *inode; // the path's
	struct inode *layer; // whose open operation set `ops`: under an overlay, not `inode`
	struct cred *cred;   // the opener's
	struct account *account;
	bool readable, writable;    // both false for O_PATH
	bool counted, denies_write; // in inode.writers or inode.readers
	uint16_t denied;	    // the rights that Landlock withheld from its opener
	bool created;		    // by the open that made this
	bool is_unseen;		    // we opened it for ourselves
	bool close_may_fail;	    // so that a stub may not answer it
	bool is_never_peeked;	    // its `peek` has given -EOPNOTSUPP
	bool closes_unheard;	    // by watches, since a stub closed it while none listened
	_Atomic int flags;	    // open's; O_CREAT and its kind are gone once it is open

	// For sentry/poll. The callback runs first on release, with no lock held.
	struct list epoll_items;
	// 0 if there are none. For one plain item, its descriptor << 32 | its instance's id.
	_Atomic uint64_t epoll_watcher;
	void (*_Atomic on_release)(struct file *file);
	struct file_owner *_Atomic owner; // who gets SIGIO

	struct mutex pos_lock; // RANK_FILE_POS
	off_t pos;
	bool is_listed_to_end; // by a stub, so nothing follows `pos` until a seek
};
DECLARE_REF(file)
// A mapping's reference. It keeps the file open, with its locks, like any other.
struct file *file_get_for_mapping(struct file *file);
void file_put_for_mapping(struct file *file);

// The part of F_SETOWN's state that the VFS knows.
struct file_owner {
	// Sends the file's signal with a POLL_ code, later. May be called under any lock.
	void (*notify)(struct file_owner *owner, int code);
	void (*release)(struct file_owner *owner);
};

// A file that has no name in any directory.
struct anonymous_file {
	struct account *account;
	struct cred *cred;
	const struct file_ops *ops;
	void *private; // still the caller's after a failure
	int flags;     // the access mode and status flags; O_CLOEXEC is ignored
	// As /proc shows it: "anon_inode:[eventfd]". If it ends in a colon, as "pipe:" and
	// "socket:" do, the inode's number is added.
	const char *name;
	struct inode *inode; // borrowed; if NULL, it gets a new one of this mode
	mode_t mode;	     // 0 stands for 0600 with no type
};
MUST_USE long file_new_anonymous(const struct anonymous_file *spec, struct file **out);
// For those who embed an inode of their own: the filesystem for a type (S_IFIFO, S_IFSOCK or any
// other), and a new number in it.
struct filesystem *anonymous_filesystem(mode_t type);
uint64_t anonymous_ino(void);
// A path that leads to `inode` and shows as `name`, for magic links to jump to.
MUST_USE long path_new_anonymous(struct account *account, struct inode *inode, const char *name,
				 struct path *out);

// Opens what a walk has found, with no permission check.
MUST_USE long file_open(struct account *account, struct cred *cred, const struct path *path,
			int flags, struct file **out);
// For our own reading of a file or directory: no watch, lease or access time tells of it.
MUST_USE long file_open_unseen(struct account *account, struct cred *cred, const struct path *path,
			       struct file **out);
// For an overlay's open operation: lets `layer` serve `file` from now on.
MUST_USE long file_use_layer(struct file *file, struct inode *layer);
// For an overlay's own use: a file without a path, which no watch or lease sees. It may be released
// under RANK_INODE. Call its operations directly, since the position's lock ranks earlier.
MUST_USE long file_open_layer(struct account *account, struct cred *cred, struct inode *layer,
			      int flags, struct file **out);
// As path_open_exec does, for a file that nobody else holds yet. The next ends the denial.
MUST_USE long file_deny_write(struct file *file);
void file_allow_write(struct file *file);

enum { ABI_RWF_NOAPPEND = 0x20 };
// Our own, for one piece of a longer copy: the caller tells the file's watchers at its end.
enum { RWF_UNREPORTED = 1 << 30 };

// One read or write, as the syscalls make it.
struct file_io {
	struct iobuf *buf;
	off_t *pos;		 // moved on; NULL for the file's own
	unsigned flags;		 // those of preadv2
	uint64_t size_limit;	 // RLIMIT_FSIZE, for a write
	const struct cred *cred; // the writer's, which may keep set-id bits; NULL for the opener's
	long (*sleep)(int64_t deadline); // NULL for wait_interruptible
	int signal;			 // set if the caller has earned SIGPIPE or SIGXFSZ
};
// They sleep unless the file is O_NONBLOCK.
MUST_USE long file_read(struct file *file, struct file_io *io);
MUST_USE long file_write(struct file *file, struct file_io *io);
MUST_USE long file_pread(struct file *file, struct iobuf *buf, off_t pos);
MUST_USE long file_pwrite(struct file *file, struct iobuf *buf, off_t pos);

MUST_USE long file_seek(struct file *file, off_t offset, int whence);
// From a stub, when nothing else refers to the file.
void file_take_position(struct file *file, uint32_t position);
// For a seek operation: treats the file as having no holes.
MUST_USE long file_seek_by_size(struct file *file, off_t offset, int whence);
// Uses and moves the file's position. Here sink->pos and `next` count "." and "..".
MUST_USE long file_readdir(struct file *file, struct dir_sink *sink);
// Whether the VFS moves its access time.
bool inode_keeps_atime(const struct inode *layer);
// Whether a read would now change its access time, by its flags and its mount's.
bool file_read_sets_atime(struct file *file);
// The same by the mount's flags alone, as if `layer` kept access times.
bool path_read_sets_atime(const struct path *path, struct inode *layer);
// Sets it then.
void file_accessed(struct file *file);
// For a symlink that is read or followed: whether its access time is due, and setting it.
bool link_read_sets_atime(const struct path *link);
void link_set_atime(struct inode *link);
MUST_USE long file_getattr(struct file *file, struct attr *out);
MUST_USE long file_sync(struct file *file, bool data_only);
MUST_USE long file_allocate(struct file *file, const struct cred *cred, int mode, off_t offset,
			    off_t len);

uint32_t file_poll(struct file *file);
// NULL if its readiness never changes.
struct waitq *file_waitq(struct file *file);

// A host descriptor for a stub to map: O_RDONLY unless `may_write`. Gives 0, a FILE_MAP_ value,
// -ENODEV, or -EPERM if a seal forbids `may_write`. The caller checks the access mode and
// MS_NOEXEC. Hold no lock.
MUST_USE long file_mmap(struct file *file, bool may_write, struct host_file **out);
// Mappings keep only descriptors below this number, and so cannot fill the Sentry's table. Keeping
// one lets a mapping wait for the syscall's reply. Call it before there are threads.
void mappings_allow_descriptors(size_t count);
size_t mappings_allowance(void);
bool mapping_may_keep(hostfd fd);

static inline bool file_has_position(const struct file *file)
{
	return file->ops->pread || file->ops->pwrite || file->ops->readdir;
}

static inline unsigned file_mount_flags(const struct file *file)
{
	return file->path.mount->flags;
}

// For an ioctl operation: all of the argument, or -EFAULT.
MUST_USE long ioctl_get(struct iobuf *memory, void *value, size_t size);
MUST_USE long ioctl_put(struct iobuf *memory, const void *value, size_t size);

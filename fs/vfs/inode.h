// Filesystems and inodes: what a filesystem implements. It embeds these structs in its own.
//
// Trust:   the VFS has checked permissions, read-only mounts, types and names (never empty, "." or
//          "..", no slash, at most ABI_NAME_MAX) before it calls an operation.
// Locking: `lock` of a directory is held around lookup, create, link, remove and rename in it.
//          The VFS holds no inode lock around any other operation, so a filesystem may use `lock`
//          of a regular file for its data. inode_put may take RANK_INODE and later.
#pragma once

#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "base/abi.h"
#include "base/cred.h"
#include "base/hash.h"
#include "base/letter_case.h"
#include "base/list.h"
#include "base/mutex.h"

struct dentry;
struct file;
struct inode;
struct mount_ns;
struct mount_request;
struct path;
struct snapshot;
struct snapshot_kind;
struct text;

// The fs's own: what filesystem_init fills in never changes.
struct filesystem {
	struct ref ref; // each inode holds one
	const struct filesystem_ops *ops;
	struct account *account; // pays for its dentries
	dev_t dev;
	struct mutex rename_lock; // RANK_RENAME; only its holder locks two directories
	const char *name;	  // with its subtype, as in "fuse.sshfs"; or NULL
	struct user_ns *owner;	  // in which it was first mounted; NULL before that
	atomic_bool read_only;
	bool is_read_only_by_choice; // a mounter's, so a remount can undo it
	uint8_t stack_depth;	     // how many filesystems a call may pass on its way down
	bool tells_changes; // so a name view may show it: each goes through the VFS, or `expires`
	bool checks_rights; // itself, so the VFS does not ask who owns a file that is to be changed
	bool is_volume;	    // the host shares it, so its directories are volatile
	bool host_sets_atime; // it is writable, and the host's mount behind `dev` is not noatime
	struct list mounts;   // of mount.fs_node; under dcache_lock, as is the next
	size_t cached_count;
	_Atomic uint64_t changes; // counts changes to its names
};

struct filesystem_ops {
	const char *name;
	long magic;
	bool inherits_acls; // its create gives a new file the directory's default list
	bool keeps_flags;   // its setattr takes ATTR_FLAGS, and the VFS enforces them
	bool keeps_nodump;  // it takes only a change of that one
	bool checks_names;  // its create, link and remove need no fresh lookup before them
	bool holds_whiteouts;
	// All are optional. statfs finds the type, block size and name length filled in.
	long (*statfs)(struct filesystem *fs, struct statfs *out);
	long (*sync)(struct filesystem *fs);
	long (*reconfigure)(struct filesystem *fs, const struct mount_request *request);
	void (*abort)(struct filesystem *fs);			       // for MNT_FORCE
	void (*show_options)(struct filesystem *fs, struct text *out); // each after a comma
	// Saves or loads all that lies below its root. Without it, the guest can change nothing
	// there that is not the host's.
	long (*snapshot)(struct snapshot *s, struct inode *root);
	// With inode_ops.reports_on: passes on to view_revoke what came before this epoch, or on a
	// volume before now.
	void (*read_reports)(struct filesystem *fs);
	void (*release)(struct filesystem *fs); // mem_free if NULL
};

// Gives it a device number of its own.
void filesystem_init(struct filesystem *fs, const struct filesystem_ops *ops,
		     struct account *account);
DECLARE_REF(filesystem)
MUST_USE long filesystem_sync(struct filesystem *fs);

static inline const char *filesystem_name(const struct filesystem *fs)
{
	return fs->name ?: fs->ops->name;
}

struct attr {
	mode_t mode; // with the type, which never changes
	uid_t uid;
	gid_t gid;
	uint32_t nlink;
	dev_t dev, rdev;
	uint64_t ino;
	int64_t size, blocks;
	struct timespec atime, mtime, ctime;
	struct timespec btime; // zero if unknown
	uint8_t flags;	       // INODE_ values
};

// As FS_IOC_GETFLAGS has them, and statx the first three.
enum {
	INODE_IMMUTABLE = 0x10,
	INODE_APPEND = 0x20,
	INODE_NODUMP = 0x40,
	INODE_NOATIME = 0x80,
	INODE_PROTECTED = INODE_IMMUTABLE | INODE_APPEND,
	INODE_INHERITED = INODE_NODUMP | INODE_NOATIME,
	INODE_FLAGS = INODE_PROTECTED | INODE_INHERITED,
};

enum {
	ATTR_MODE = 1 << 0, // without the type
	ATTR_UID = 1 << 1,
	ATTR_GID = 1 << 2,
	ATTR_SIZE = 1 << 3,
	ATTR_ATIME = 1 << 4,
	ATTR_MTIME = 1 << 5,
	ATTR_TIMES_NOW = 1 << 6, // the times given are the present: needs only write permission
	ATTR_CHOWN = 1 << 7,	 // for path_setattr: clears the set-id bits even if no id changes
	ATTR_FLAGS = 1 << 8,	 // alone
};

// The ctime always becomes the present, and with ATTR_SIZE the mtime too.
struct attr_change {
	unsigned mask;
	mode_t mode;
	uid_t uid;
	gid_t gid;
	int64_t size;
	struct timespec atime, mtime;
	struct file *file; // what ftruncate was called on, or NULL
	uint8_t flags;
};

struct lookup {
	const char *name;
	const char *rest; // what the walk will ask for next, such as "a//b/../c"; may be ""
	int open_flags;	  // if the walk is to open what it finds; else -1
	// The rest is zero when one filesystem calls another.
	struct dentry *parent;
	struct inode *cached;	  // what the directory gave before: give it again if still right
	bool is_cached;		  // it gave an answer before, which was a miss if `cached` is NULL
	uint64_t checked_at;	  // the serial of the last walk that it gave that answer to
	uint64_t serial, changes; // for dentry_prime
};

struct new_inode {
	mode_t mode; // with the type, and after the umask
	uid_t uid;
	gid_t gid;
	dev_t rdev;
	const char *target; // of a symlink
	int open_flags;	    // if it is opened next, whatever its mode; else -1
};

struct rename {
	struct inode *old_dir, *new_dir;
	const char *old_name, *new_name;
	struct inode *moved, *replaced; // `replaced` is NULL if the new name is free
	unsigned flags;			// RENAME_NOREPLACE or RENAME_EXCHANGE
};

// Every slot is optional. An `out` inode comes with a reference.
struct inode_ops {
	// -ENOENT is cached like any other answer.
	long (*lookup)(struct inode *dir, const struct lookup *lookup, struct inode **out);
	// With filesystem_ops.checks_names, create and link give -EEXIST if the name is taken, and
	// remove -ESTALE if it no longer leads to the victim.
	// Any type of inode. A NULL name is O_TMPFILE.
	long (*create)(struct inode *dir, const char *name, const struct new_inode *spec,
		       struct inode **out);
	long (*link)(struct inode *dir, const char *name, struct inode *target);
	// unlink, or rmdir if the victim is a directory. Like rename, it checks for -ENOTEMPTY.
	long (*remove)(struct inode *dir, const char *name, struct inode *victim);
	long (*rename)(const struct rename *rename);

	// Gives the length. `buffer` holds ABI_PATH_MAX bytes and needs no NUL.
	long (*readlink)(struct inode *inode, char *buffer);
	// Of a directory that the host may move: its path from the filesystem's root, in
	// ABI_PATH_MAX bytes. -ENOENT if it has none.
	long (*locate)(struct inode *dir, char *buffer);
	// Makes it a magic link, which leads straight to `out` (with references).
	long (*jump)(struct inode *inode, struct path *out);

	// Borrowed: the mount namespace that it stands for, or NULL.
	struct mount_ns *(*mount_ns)(struct inode *inode);

	// Sets file->ops, and may set file->private. If it fails, ops->release is not called.
	// O_TRUNC is done afterwards, through setattr.
	long (*open)(struct inode *inode, struct file *file);

	// If NULL, `attr` is the answer. `fresh` says that this very walk has looked the inode up.
	long (*getattr)(struct inode *inode, bool fresh, struct attr *out);
	// Must keep the mode and owner in `attr` right. If NULL, only `attr` changes.
	long (*setattr)(struct inode *inode, const struct attr_change *change);
	// In place of inode_permission_by_mode. A directory that has one is slower to walk through.
	long (*permission)(struct inode *inode, const struct cred *cred, int access);
	long (*access)(struct inode *inode, int access); // after that, for access(2) alone

	// As the syscalls: a size of 0 asks for the length. A NULL value removes.
	long (*getxattr)(struct inode *inode, const char *name, void *value, size_t size);
	long (*setxattr)(struct inode *inode, const char *name, const void *value, size_t size,
			 int flags);
	long (*listxattr)(struct inode *inode, char *names, size_t size);

	// For overlayfs: the file of its topmost layer, borrowed.
	struct inode *(*real)(struct inode *inode);
	// For an overlay or a union: the file whose contents it still shows, with a reference, or
	// NULL.
	struct inode *(*lower_for_locks)(struct inode *inode);
	// For a directory of the host's: repeats a flock there, without waiting. `holder` is a
	// number that stands for one lock until F_UNLCK.
	long (*flock)(struct inode *dir, uint64_t holder, int type);

	// For files that change behind our back. The first runs after a watch is added or has
	// ended. While `reports_changes` is set, the second runs in place of each NOTIFY_CHANGES
	// event, and passes on what has happened through notify_reported.
	void (*watches_changed)(struct inode *inode);
	void (*catch_up)(struct inode *inode);

	// Of a directory of the host's: whether view_revoke is sure to hear of each change by the
	// host after a lookup_serial. That is to `name` and the rights of `found`, which it leads
	// to or is NULL; or with no name, to the directory's own attributes and listing.
	bool (*reports_on)(struct inode *dir, const char *name, struct inode *found,
			   uint64_t since);
	// Whether it has reports at all. Being asked counts towards that, and more so for a
	// listing.
	bool (*seek_reports)(struct inode *dir, bool for_listing);

	void (*release)(struct inode *inode); // frees it; mem_free if NULL
	const struct snapshot_kind *saved_as; // see snapshot.h
};

struct inode {
	struct ref ref;
	const struct inode_ops *ops;
	struct filesystem *fs;
	bool is_volatile;  // a directory whose cached entries are looked up again by every walk
	bool expires;	   // the host may change it: its cached entries hold for one epoch
	bool ignores_case; // a directory, for ASCII letters
	bool is_delegable; // a regular file that holds data, which the host seldom changes
	bool is_shared_with_host; // the same, but the host may change it at any time
	bool keeps_times;	  // here, not on the host, so that each change to them is seen
	bool opens_itself; // a device, FIFO or socket that ops->open serves, even under MS_NODEV
	atomic_bool is_copied_up;	// by an overlay, from a lower file
	_Atomic uint8_t write_hint;	// F_SET_RW_HINT, which no filesystem acts on
	atomic_bool removed;		// a directory, after rmdir
	atomic_bool linkable;		// made by O_TMPFILE without O_EXCL, and not linked yet
	atomic_bool lacks_capabilities; // known to have no security.capability
	atomic_bool reports_changes;	// see ops->catch_up
	_Atomic uint32_t acl_hints;	// 0 if it is known to have no access control list
	_Atomic int writers; // files open for writing, or minus the programs that run from it
	_Atomic int writes;  // in progress; see WRITING_TO
	atomic_bool status_is_delegated, may_be_written_by_mapping;
	_Atomic int readers;  // files open only for reading
	_Atomic int changers; // see CHANGING
	struct list shown;    // its entries in name views, under views_lock
	_Atomic long holders; // all files, working directories and roots; see notify_hold
	void *endpoint; // a FIFO's pipe, a bound socket or a cgroup: weak, under its owner's lock
	void **shared_endpoint; // in its place, if other filesystems may show the same host file
	struct inode_locks *_Atomic locks;
	struct inode_watches *_Atomic watches;
	void (*_Atomic revoke_delegations)(struct inode *inode,
					   bool only_status); // set while there are any
	struct list delegations;			      // see sentry/fd/delegation.h
	struct mutex lock;				      // RANK_INODE

	struct mutex attr_lock; // RANK_LEAF
	struct attr attr;	// the mode, owner and numbers are also read without the lock
};

// Copies `attr`, filling in a zero `dev` from the filesystem.
void inode_init(struct inode *inode, struct filesystem *fs, const struct inode_ops *ops,
		const struct attr *attr);
DECLARE_REF(inode)

static inline mode_t inode_type(const struct inode *inode)
{
	return READ_ONCE(inode->attr.mode) & S_IFMT;
}

static inline bool inode_is_dir(const struct inode *inode)
{
	return inode_type(inode) == S_IFDIR;
}

// Borrowed: what stands behind it in the layers of overlayfs, or else itself.
static inline struct inode *inode_real(struct inode *inode)
{
	while (unlikely(inode->ops->real))
		inode = inode->ops->real(inode);
	return inode;
}

// Whether one of `flags` is ours to enforce. The host enforces its own.
static inline bool inode_has_flag(struct inode *inode, unsigned flags)
{
	inode = inode_real(inode);
	return unlikely(READ_ONCE(inode->attr.flags) & flags) && inode->fs->ops->keeps_flags;
}

// For a filesystem whose inode may have got an access control list, other than by inode_setxattr.
static inline void inode_expect_acl(struct inode *inode)
{
	while (!++inode->acl_hints)
		continue;
}

// For the names in a directory.
static inline uint64_t directory_hash_name(const struct inode *dir, const char *name, size_t len,
					   uint64_t salt)
{
	return unlikely(dir->ignores_case) ? name_loose_hash(name, len, salt)
					   : hash_bytes(name, len, salt);
}

static inline bool directory_names_match(const struct inode *dir, const char *a, const char *b,
					 size_t len)
{
	return (unlikely(dir->ignores_case) ? strncasecmp(a, b, len) : memcmp(a, b, len)) == 0;
}

// The VFS calls this after it has changed a file's attributes or names, or let a writer in.
void inode_changed(struct inode *inode);
// The part of that which concerns files that are open. Under any lock but an attr_lock.
void inode_revoke_delegations(struct inode *inode);

// To the end of the block, no stub answers with the file's size or times.
#define WRITING_TO(written)      \
	CLEANUP(inode_end_write) \
	struct inode *PASTE(writing_, __COUNTER__) = inode_begin_write(written)
struct inode *inode_begin_write(struct inode *inode);
static inline void inode_end_write(struct inode **inode)
{
	(*inode)->writes--;
}

// Its address also identifies a FIFO or a socket.
static inline void **inode_endpoint(struct inode *inode)
{
	return inode->shared_endpoint ? inode->shared_endpoint : &inode->endpoint;
}

// The present, as file times have it.
struct timespec attr_now(void);
// With one link and every time the present.
struct attr attr_of_new(mode_t mode, uid_t uid, gid_t gid, uint64_t ino);
void attr_apply(struct attr *attr, const struct attr_change *change);

// These fill in for an empty slot, and check no permission.
MUST_USE long inode_getattr(struct inode *inode, bool fresh, struct attr *out);
MUST_USE long inode_setattr(struct inode *inode, const struct attr_change *change);
// Adds the NUL. `buffer` holds ABI_PATH_MAX bytes.
MUST_USE long inode_readlink(struct inode *inode, char *buffer);
MUST_USE long inode_getxattr(struct inode *inode, const char *name, void *value, size_t size);
MUST_USE long inode_setxattr(struct inode *inode, const char *name, const void *value, size_t size,
			     int flags);
MUST_USE long inode_listxattr(struct inode *inode, char *names, size_t size);

// `access` is a mask of R_OK, W_OK and X_OK. Gives 0 or -EACCES.
MUST_USE long inode_permission(struct inode *inode, const struct cred *cred, int access);
// Leaves out access control lists, and so takes no lock.
MUST_USE long inode_permission_by_mode(const struct inode *inode, const struct cred *cred,
				       int access);
// As inode_permission, but for writing -EROFS on a read-only filesystem, and -EPERM if it is
// immutable.
MUST_USE long inode_may(struct inode *inode, const struct cred *cred, int access);
bool inode_capable(const struct inode *inode, const struct cred *cred, int capability);
// Or has CAP_FOWNER over it.
bool inode_is_owned_by(const struct inode *inode, const struct cred *cred);

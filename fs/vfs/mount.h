// Mounts, their namespaces, and a task's place in them. Every mount is private: none propagates.
//
// Locking: dcache_lock covers all that changes. Drop references with no lock later than RANK_INODE.
#pragma once

#include <sys/mount.h>

#include "base/status.h"
#include "base/wait.h"
#include "fs/vfs/dentry.h"

enum { MOUNTS_MAX = 10000 }; // in one namespace

// The flags that a mount keeps.
#define MOUNT_FLAGS                                                                                \
	(MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOATIME | MS_NODIRATIME | MS_RELATIME | \
	 MS_NOSYMFOLLOW)

// What a mount keeps of mount(2)'s flags.
static inline unsigned mount_flags_kept(uint64_t flags)
{
	unsigned kept =
		(flags & MOUNT_FLAGS & ~MS_RELATIME) | (flags & MS_NOATIME ? 0 : MS_RELATIME);
	return flags & MS_STRICTATIME ? kept & ~(MS_RELATIME | MS_NOATIME) : kept;
}

struct mount {
	struct ref ref; // a namespace holds one
	struct filesystem *fs;
	struct dentry *root;
	int id;
	_Atomic unsigned flags;
	_Atomic int writers; // files open for writing

	struct mount_ns *ns;  // weak; NULL while it is in none
	struct mount *parent; // weak; NULL for a namespace's root
	struct dentry *point;
	struct list children; // of mount.sibling_node
	struct list_node sibling_node, point_node;
	// Inherited from a more privileged namespace: it cannot be lifted, nor these flags cleared.
	bool locked;
	unsigned locked_flags;
	bool unbindable, expiring;
	// If the sandbox started with it: where, and with which flags. See snapshot.h.
	char *given_at;
	unsigned given_flags;
	char source[];
};
DECLARE_REF(mount)

// What statx and statmount call its unique id.
static inline uint64_t mount_unique_id(const struct mount *mount)
{
	return MOUNT_UNIQUE_ID_BASE + (uint64_t)mount->id;
}

struct path {
	struct mount *mount;
	struct dentry *dentry;
};

static inline struct path path_get(const struct path *path)
{
	return (struct path){ mount_get(path->mount), dentry_get(path->dentry) };
}

// Does nothing to an empty path, and leaves it empty.
void path_put(struct path *path);
#define OWNED_PATH(name) CLEANUP(path_put) struct path name = { NULL, NULL }

static inline struct path path_move(struct path *path)
{
	struct path was = *path;
	*path = (struct path){ NULL, NULL };
	return was;
}

static inline struct inode *path_inode(const struct path *path)
{
	return path->dentry->inode;
}

static inline bool path_equal(const struct path *a, const struct path *b)
{
	return a->mount == b->mount && a->dentry == b->dentry;
}

// Borrowed from the mount.
static inline struct path mount_root(struct mount *mount)
{
	return (struct path){ mount, mount->root };
}

bool path_is_within_locked(struct path path, const struct path *top);
// The root of the last mount on `path`, or else `path`, with references.
struct path path_topmost(const struct path *path);

struct disk;

// What mount(2), or the runtime, asks of a type of filesystem.
struct mount_request {
	struct account *account;
	struct cred *cred;
	const char *options; // separated by commas; may be ""
	struct disk *disk;   // where a tmpfs or an overlay is to hold its data; NULL for memory
};
// Each type has a function of this shape, listed in sentry/proc/procfs.c.
typedef long filesystem_maker(const struct mount_request *request, struct inode **root);

// A mount that is attached nowhere yet. `root` is borrowed, and may be of any type.
MUST_USE long mount_new(struct inode *root, const char *source, unsigned flags, struct mount **out);
// On top of whatever is mounted there.
MUST_USE long mount_attach(struct mount *mount, const struct path *at);
// `added_flags` are set on every new mount.
MUST_USE long mount_bind(struct account *account, const struct path *from, const struct path *at,
			 bool recursive, unsigned added_flags);
MUST_USE long mount_move(const struct path *from, const struct path *at);
MUST_USE long mount_set_flags(struct mount *mount, unsigned flags);
// The caller has one reference. `flags` are umount2's.
MUST_USE long mount_detach(struct mount *mount, int flags);
// 0 or -EROFS.
MUST_USE long mount_check_writable(const struct mount *mount);
// The next in a walk of the tree under `top`, parents first; NULL at the end.
struct mount *mount_next_locked(struct mount *mount, const struct mount *top);

struct mount_ns {
	struct ref ref;
	struct user_ns *owner;
	struct mount *root;
	size_t count, given_count;
	uint64_t generation;
	struct waitq changed; // woken with POLLPRI
};
struct mount_ns *mount_ns_new(struct account *account, struct mount *root, struct user_ns *owner);
DECLARE_REF(mount_ns)
// The mount with the lowest id from `id` up, or NULL.
struct mount *mount_ns_find_from(struct mount_ns *ns, int64_t id);
void mount_ns_sync(struct mount_ns *ns);

// What CLONE_FS shares.
struct fs_context {
	struct ref ref;
	_Atomic mode_t umask;
	struct path root, cwd;
	_Atomic uint64_t cwd_serial; // tells the working directory from earlier ones
	struct list_node node;
};
// Starts in `root`, with a umask of 022.
struct fs_context *fs_context_new(struct account *account, const struct path *root);
struct fs_context *fs_context_copy(struct account *account, struct fs_context *fs);
DECLARE_REF(fs_context)
// These give references.
struct path fs_context_root(struct fs_context *fs);
struct path fs_context_cwd(struct fs_context *fs);
// These borrow, and check nothing.
void fs_context_set_root(struct fs_context *fs, const struct path *root);
void fs_context_set_cwd(struct fs_context *fs, const struct path *cwd);
// For setns: moves both to the namespace's root.
void fs_context_enter(struct fs_context *fs, struct mount_ns *ns);
bool fs_context_is_chrooted(struct fs_context *fs, struct mount_ns *ns);

// For CLONE_NEWNS. Moves `fs`, which must not be shared, to the same places in the copy.
MUST_USE long mount_ns_copy(struct account *account, struct mount_ns *ns, struct user_ns *owner,
			    struct fs_context *fs, struct mount_ns **out);
MUST_USE long mount_pivot(struct fs_context *fs, const struct path *new_root,
			  const struct path *put_old);

// Where it is mounted (-ENOENT if not below `root`), and which directory of its filesystem it
// shows. `buffer` holds ABI_PATH_MAX bytes.
MUST_USE long mount_point_text_locked(struct mount *mount, const struct path *root, char *buffer);
MUST_USE long mount_root_text_locked(struct mount *mount, char *buffer);

enum mount_format { MOUNT_FORMAT_MOUNTS, MOUNT_FORMAT_MOUNTINFO };
// The text of /proc/PID/mounts or mountinfo, as seen from the root of `fs`.
void mount_ns_show(struct mount_ns *ns, struct fs_context *fs, enum mount_format format,
		   struct text *out);

// The path as /proc shows it from the root of `fs` (or of its namespace if that is NULL): with
// " (deleted)", or a name such as "pipe:[7]". `buffer` holds ABI_PATH_MAX bytes. Gives the length,
// without the NUL. Takes only dcache_lock.
MUST_USE long path_to_text(const struct path *path, struct fs_context *fs, char *buffer);
// The same for the working directory, as getcwd gives it.
MUST_USE long fs_context_cwd_text(struct fs_context *fs, char *buffer);

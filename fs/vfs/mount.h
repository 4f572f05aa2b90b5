// Mounts, their namespaces, and a task's place in them. mount_internal.h has the theory.
//
// Linux:   as mount_namespaces(7). A namespace's root lies on nothing, so it cannot be unmounted.
// Locking: dcache_lock covers all that changes. Drop references with no lock later than RANK_INODE.
#pragma once

#include <sys/mount.h>

#include "base/status.h"
#include "base/tree.h"
#include "base/wait.h"
#include "fs/vfs/dentry.h"

enum { MOUNTS_MAX = 100000 }; // in one namespace

// The flags that a mount keeps.
#define MOUNT_FLAGS                                                                                \
	(MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOATIME | MS_NODIRATIME | MS_RELATIME | \
	 MS_NOSYMFOLLOW)

#define MOUNT_ATIME_FLAGS (MS_NOATIME | MS_NODIRATIME | MS_RELATIME)

// What a mount keeps of mount(2)'s flags.
static inline unsigned mount_flags_kept(uint64_t flags)
{
	unsigned kept =
		(flags & MOUNT_FLAGS & ~MS_RELATIME) | (flags & MS_NOATIME ? 0 : MS_RELATIME);
	return flags & MS_STRICTATIME ? kept & ~(MS_RELATIME | MS_NOATIME) : kept;
}

struct mount {
	struct ref ref; // its parent holds one, or else its namespace
	struct filesystem *fs;
	struct dentry *root;
	int id;
	_Atomic unsigned flags;
	_Atomic int writers;	    // files open for writing
	_Atomic int puts_to_expiry; // 1 while MNT_EXPIRE may unmount it; any use ends that

	struct mount_ns *ns;  // weak; NULL while it is in none
	struct mount *parent; // weak; NULL for a namespace's root
	struct dentry *point;
	struct list children; // of mount.sibling_node
	struct list_node sibling_node, point_node, fs_node, peer_node;
	struct hash_node place_node;
	struct tree_node ns_node;
	struct peer_group *group;
	// Inherited from a more privileged namespace: it cannot be lifted, nor these flags cleared.
	bool locked;
	unsigned locked_flags;
	bool unbindable;
	// For the change in progress.
	struct list_node work_node;
	struct mount *receiver;
	unsigned marks;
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
// Moves on to the root of the last mount on it, if there is one.
void path_descend(struct path *path);

struct disk;
struct pathname;

// What mount(2), or the runtime, asks of a type of filesystem.
struct mount_request {
	struct account *account;
	struct cred *cred;
	const char *options; // separated by commas; may be ""
	struct disk *disk;   // where a tmpfs or an overlay is to hold its data; NULL for memory
	const struct pathname *caller; // for options that are paths; NULL for the runtime
	const char *subtype;	       // what follows a dot in the type, or NULL
	bool is_read_only;
	bool is_trial; // of some options alone, so it may succeed without making anything
};
// Each type has a function of this shape, listed in sentry/proc/procfs.c.
typedef long filesystem_maker(const struct mount_request *request, struct inode **root);

// A mount that is attached nowhere yet. `root` is borrowed, and may be of any type.
MUST_USE long mount_new(struct inode *root, const char *source, unsigned flags, struct mount **out);
// The same for a guest, with the root that a filesystem_maker has given for `request`.
MUST_USE long mount_new_requested(const struct mount_request *request, struct inode *root,
				  const char *source, unsigned flags, struct mount **out);
// Another that is attached nowhere, with no flags.
struct mount *mount_of_dentry(struct account *account, struct dentry *root, const char *source);
// Whether the set-id bits and capabilities of its files count for a task.
bool mount_may_elevate(const struct mount *mount, const struct mount_ns *ns,
		       const struct cred *cred);
// 0 or -EROFS.
MUST_USE long mount_check_writable(const struct mount *mount);
// The next in a walk of the tree under `top`, parents first; NULL at the end.
struct mount *mount_next_locked(struct mount *mount, const struct mount *top);

// Who changes mounts. All is borrowed.
struct mounter {
	struct account *account;
	struct mount_ns *ns; // NULL for the runtime, which may use any
};

// Whether it is in the mounter's namespace, or in an anonymous one that the mounter may use.
bool mounter_may_use_locked(const struct mounter *by, const struct mount *mount);
// A new mount goes on top of whatever is mounted there.
MUST_USE long mount_add(const struct mounter *by, struct mount *mount, const struct path *at);
static inline MUST_USE long mount_attach(struct mount *mount, const struct path *at)
{
	return mount_add(&(struct mounter){ mount->fs->account }, mount, at);
}
// `added_flags` are set on every new mount.
MUST_USE long mount_bind(const struct mounter *by, const struct path *from, const struct path *at,
			 bool recursive, unsigned added_flags);
// What a bind mount would show, in an anonymous namespace.
MUST_USE long mount_clone(const struct mounter *by, const struct path *from, bool recursive,
			  struct mount_ns **out);
// A private copy of one mount, for a filesystem that is stacked on `from`.
MUST_USE long mount_clone_layer(const struct mounter *by, const struct path *from,
				unsigned added_flags, struct mount **out);
// `root` is the caller's if it is to go beneath the mount at `at`, and otherwise NULL.
MUST_USE long mount_move(const struct mounter *by, const struct path *from, const struct path *at,
			 const struct path *root);
// MOVE_MOUNT_SET_GROUP.
MUST_USE long mount_set_group(const struct mounter *by, const struct cred *cred,
			      const struct path *from, const struct path *to);
// The caller has one reference. `flags` are umount2's.
MUST_USE long mount_detach(const struct mounter *by, struct mount *mount, int flags);
// Whether one is on it in `ns`, or in any namespace if that is NULL.
bool dentry_is_mount_point(const struct dentry *dentry, const struct mount_ns *ns);
// Once its name has gone. Hold no lock.
void dentry_detach_mounts(struct dentry *dentry);

struct mount_change {
	unsigned cleared, set; // of MOUNT_FLAGS
	unsigned propagation;  // MS_SHARED or the like, or 0
	bool recursive;
};
MUST_USE long mount_change(const struct mounter *by, struct mount *mount,
			   const struct mount_change *change);
static inline MUST_USE long mount_set_flags(struct mount *mount, unsigned flags)
{
	return mount_change(&(struct mounter){ NULL }, mount,
			    &(struct mount_change){ MOUNT_FLAGS, flags & MOUNT_FLAGS });
}
// 0 or -EPERM.
MUST_USE long mount_check_flags(const struct mount *mount, unsigned flags);
// Whether the holder of `cred` may remount it.
bool filesystem_is_owned_by(const struct filesystem *fs, const struct cred *cred);
// A remount, which holds for all its mounts.
MUST_USE long filesystem_reconfigure(struct filesystem *fs, const struct mount_request *request);

struct propagation {
	unsigned flags;		// MS_SHARED, MS_SLAVE and MS_UNBINDABLE, or else MS_PRIVATE
	int peer_group, master; // or 0
	int propagate_from;	// the nearest of its masters that has a member below `root`
};
struct propagation mount_propagation_locked(const struct mount *mount, const struct path *root);

struct mount_ns {
	struct ref ref;
	struct user_ns *owner;
	uint64_t id; // it may hold the files only of namespaces with higher ones
	bool is_anonymous;
	uint64_t origin;    // of an anonymous one: the id of the one that may use it, or 0 for any
	struct mount *root; // NULL once an anonymous one's tree has been attached
	struct tree mounts; // of mount.ns_node, by id
	size_t count, given_count, coming_count;
	uint64_t generation;
	struct waitq changed; // woken with POLLPRI
	struct tree_node id_node;
};
// `root` is new, or NULL.
struct mount_ns *mount_ns_new(struct account *account, struct mount *root, struct user_ns *owner);
struct mount_ns *mount_ns_new_anonymous(struct account *account, struct mount *root,
					struct user_ns *owner, uint64_t origin);
DECLARE_REF(mount_ns)
// NULL if none has the id.
struct mount_ns *mount_ns_find(uint64_t id);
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
MUST_USE long mount_pivot(const struct mounter *by, struct fs_context *fs,
			  const struct path *new_root, const struct path *put_old);

// Where it is mounted (-ENOENT if not below `root`), and which directory of its filesystem it
// shows. `buffer` holds ABI_PATH_MAX bytes.
MUST_USE long mount_point_text_locked(struct mount *mount, const struct path *root, char *buffer);
MUST_USE long mount_root_text_locked(struct mount *mount, char *buffer);

enum mount_format { MOUNT_FORMAT_MOUNTS, MOUNT_FORMAT_MOUNTINFO, MOUNT_FORMAT_MOUNTSTATS };
// The text of /proc/PID/mounts or one of its kind, as seen from the root of `fs`.
void mount_ns_show(struct mount_ns *ns, struct fs_context *fs, enum mount_format format,
		   struct text *out);

// The path as /proc shows it from the root of `fs` (or of its namespace if that is NULL): with
// " (deleted)", or a name such as "pipe:[7]". `buffer` holds ABI_PATH_MAX bytes. Gives the length,
// without the NUL. Takes only dcache_lock.
MUST_USE long path_to_text(const struct path *path, struct fs_context *fs, char *buffer);
// The same for the working directory, as getcwd gives it.
MUST_USE long fs_context_cwd_text(struct fs_context *fs, char *buffer);

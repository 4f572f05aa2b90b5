// What the files on mounts share. A `_locked` function that changes a tree needs DCACHE_WRITE.
//
// Theory of operation
//
// A mount holds its children, and a namespace holds its root. A mount is *new* until it first joins
// a namespace, and once it has left one it never joins another. A tree that open_tree or fsmount
// has made is in an anonymous namespace of its own until move_mount attaches it.
//
// Propagation follows a second tree, of peer groups. What is mounted or unmounted on one member of
// a shared group is repeated on its other members, and on those of every group below it. These are
// its *receivers*. A slave that is not shared has a group to itself, and a private mount needs
// none.
//
// A change first makes all that it needs, and only then links it in, so one that fails has changed
// nothing. The references that it frees are dropped after the lock.
#pragma once

#include "fs/vfs/internal.h"

struct peer_group {
	int id;
	bool is_shared;
	struct peer_group *master;
	struct list members; // of mount.peer_node; the last to leave frees the group
	struct list slaves;  // of peer_group.slave_node
	struct list_node slave_node;
	struct mount *model; // while a mount propagates: the copy that the slaves' copies follow
};

// Mounts whose references, and those to their former points, are dropped at the end of the block,
// by their sibling_node.
void mounts_drop(struct list *dropped);
#define DROPPED_MOUNTS(name) CLEANUP(mounts_drop) struct list name = { NULL, NULL }

#define MOUNT_TREE_FOR_EACH(item, top) \
	for (struct mount *item = (top); item; item = mount_next_locked(item, top))
#define RECEIVER_FOR_EACH(item, sender)                                     \
	for (struct mount *item = receiver_next_locked(NULL, sender); item; \
	     item = receiver_next_locked(item, sender))

// mount.c
struct mount *mount_alloc_locked(struct account *account, struct dentry *root, const char *source,
				 unsigned flags);
void mount_restore_id_locked(struct mount *mount, int id);
// Takes a reference to the mount.
void mount_link_locked(struct mount *mount, const struct path *at);
// The parent's reference passes to the caller, and mount.point stays as it is.
void mount_unlink_locked(struct mount *mount);
// Both. Gives the reference to the old point.
struct dentry *mount_relink_locked(struct mount *mount, const struct path *at);
struct mount *mounted_on_locked(const struct path *path);
// As mount_next_locked, leaving out what is on `mount`.
struct mount *mount_next_beside_locked(struct mount *mount, const struct mount *top);
bool mount_is_within_locked(const struct mount *mount, const struct mount *top);
size_t mount_tree_size_locked(struct mount *top);
// The namespace whose file it shows, or NULL.
struct mount_ns *mount_held_ns(const struct mount *mount);

// mount_ns.c. Both take a NULL namespace.
void mount_ns_changed_locked(struct mount_ns *ns);
void mount_join_locked(struct mount *mount, struct mount_ns *ns);
// For a load: no later namespace gets a lower id.
void mount_ns_restore_id(struct mount_ns *ns, uint64_t id);

// mount_copy.c
struct tree_copy {
	struct account *account;
	enum kinship {
		COPY_ALIKE,	      // a peer of what is shared, and a slave of its master
		COPY_SHARED_AS_SLAVE, // but a slave of what is shared
		COPY_PEER,
		COPY_SLAVE,
		COPY_SHARED_SLAVE,
		COPY_PRIVATE,
	} kinship;
	bool recursive, takes_unbindable, takes_namespaces;
	struct fs_context *fs; // where to look for `root` and `cwd`; may be NULL
	struct mount *root, *cwd;
};
// Adds the top to `made` even on failure, for the caller to drop without the lock.
MUST_USE long mount_copy_tree_locked(struct tree_copy *copy, const struct path *from,
				     struct list *made, struct mount **out);
// The same as a bind mount copies, with its checks.
MUST_USE long mount_copy_to_bind_locked(const struct mounter *by, const struct path *from,
					bool recursive, struct list *made, struct mount **out);
// For a less privileged namespace.
void mount_lock_tree_locked(struct mount *top);

// mount_detach.c. Takes the tree out of its namespace, and nothing out of others.
void mount_dissolve_locked(struct mount *top, bool stays_connected, struct list *dropped);

// propagation.c
// Of a new copy.
MUST_USE long group_inherit_locked(struct account *account, struct mount *twin,
				   const struct mount *original, enum kinship kinship);
// A group that is not shared yet. `master` may be NULL.
MUST_USE long group_found_locked(struct account *account, struct mount *mount,
				 struct peer_group *master);
void group_join_locked(struct mount *mount, struct peer_group *group);
// `master` may be NULL.
void group_follow_locked(struct peer_group *group, struct peer_group *master);
void group_leave_locked(struct mount *mount);
void group_restore_id_locked(struct peer_group *group, int id);
// The next in a walk of the groups under `top`, masters first; NULL at the end.
struct peer_group *group_next_locked(struct peer_group *group, const struct peer_group *top);
// The first if `mount` is NULL.
struct mount *receiver_next_locked(struct mount *mount, const struct mount *sender);

static inline bool mount_is_shared_locked(const struct mount *mount)
{
	return mount && mount->group && mount->group->is_shared;
}

static inline struct path mount_place_locked(const struct mount *mount)
{
	return (struct path){ mount->parent, mount->point };
}

// What the parts of a FUSE filesystem share.
//
// Theory of operation
//
// A node is what the daemon calls by one number. It counts how often it has named a node, and is
// told the count when the node is freed. Its directories are volatile, so each walk asks here, and
// is answered without a request for as long as the daemon has allowed.
//
// Trust: each directory entry gets a node of its own, so no reply can make the tree a graph. Ids
//        are those of the mounter's user namespace. Without allow_other, only tasks with the
//        mounter's ids are served, since the daemon learns what they do and can stall them.
#pragma once

#include "fs/fuse/connection.h"
#include "fs/fuse/fuse.h"

struct fusefs {
	struct filesystem fs;
	struct connection *connection;
	const struct fuse_tasks *tasks;
	void *pid_ns;
	uid_t user;
	gid_t group;
	bool allows_others;
	uint32_t read_max;

	struct mutex lock; // RANK_FILE_STATE
	struct tree nodes; // of fuse_node.id_node: all but directories
	char name[];
};

// A span of time in which an answer holds.
struct lease {
	int64_t from, until;
};

struct fuse_node {
	struct inode inode;
	struct tree_node id_node;
	uint64_t id, generation;
	_Atomic uint64_t lookups;

	// Under inode.attr_lock.
	struct lease name_lease, attr_lease;
	int64_t changed_at;
	const struct waiter *maker; // whose open is to take the handle that FUSE_CREATE gave
	struct fuse_open_out made;
	int made_flags;

	// Under inode.lock: what mappings show, as long as a file that was mapped is open.
	struct file *copy;
	struct timespec copied_mtime;
	size_t mapped_files;
};

static inline struct fuse_node *fuse_node_of(const struct inode *inode)
{
	return container_of(inode, struct fuse_node, inode);
}

static inline struct fusefs *fusefs_of(const struct inode *inode)
{
	return container_of(inode->fs, struct fusefs, fs);
}

// node.c
// A request about `inode` for the calling task. `out` may be NULL.
MUST_USE long fuse_call(struct inode *inode, uint32_t opcode, struct message message,
			struct reply *out);
// The same, for a reply of exactly `size` bytes.
MUST_USE long fuse_ask(struct inode *inode, uint32_t opcode, struct message message, void *out,
		       size_t size);
// 0 or -EACCES.
MUST_USE long fuse_check_caller(const struct fusefs *fs);
MUST_USE long fuse_root_new(struct fusefs *fs, mode_t mode, struct inode **out);
// For an entry that was asked for at `asked_at`. `known` is what had the name, or NULL.
MUST_USE long fuse_node_get(struct fusefs *fs, const struct fuse_entry_out *entry, int64_t asked_at,
			    struct inode *known, struct inode **out);
bool fuse_name_holds(struct inode *inode);
// Its attributes have changed.
void fuse_node_changed(struct inode *inode);

// names.c
long fuse_lookup(struct inode *dir, const struct lookup *lookup, struct inode **out);
long fuse_create(struct inode *dir, const char *name, const struct new_inode *spec,
		 struct inode **out);
long fuse_link(struct inode *dir, const char *name, struct inode *target);
long fuse_remove(struct inode *dir, const char *name, struct inode *victim);
long fuse_rename(const struct rename *rename);

// xattr.c
long fuse_getxattr(struct inode *inode, const char *name, void *value, size_t size);
long fuse_setxattr(struct inode *inode, const char *name, const void *value, size_t size,
		   int flags);
long fuse_listxattr(struct inode *inode, char *names, size_t size);

// file.c
long fuse_open(struct inode *inode, struct file *file);
uint64_t fuse_handle_of(const struct file *file);
void fuse_release_handle(struct fusefs *fs, uint64_t id, uint32_t opcode, uint64_t handle,
			 int flags);
void fuse_resize_copy(struct inode *inode, int64_t size);

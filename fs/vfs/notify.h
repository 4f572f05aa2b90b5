// Watches on inodes, and the events that the VFS sends them. Events are inotify's IN_ bits.
//
// Locking: watches_lock covers every watch. Send events with no lock later than RANK_INODE.
#pragma once

#include <sys/inotify.h>

#include "fs/vfs/file.h"

// A rename within one directory, which only F_NOTIFY asks for.
enum { NOTIFY_RENAMED = 0x1000 };

enum {
	NOTIFY_CHANGES = IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVE | IN_CREATE | IN_DELETE |
			 IN_MOVE_SELF
};

extern struct mutex watches_lock; // RANK_FILE_STATE
extern _Atomic size_t watch_count;

// Allocated, and the first member of what embeds it.
struct watch {
	const struct watch_ops *ops;
	void *owner;	       // the inotify instance, or the directory's file
	struct dentry *dentry; // held, so that the name keeps leading to the same struct inode
	uint32_t mask;	       // with IN_ONESHOT and IN_EXCL_UNLINK
	struct list_node inode_node, node;
};

// Both run under watches_lock. `name` is NULL for an event on the inode itself.
struct watch_ops {
	void (*event)(struct watch *watch, uint32_t mask, uint32_t cookie, const char *name);
	void (*ended)(struct watch *watch);
};

MUST_USE long watch_add_locked(struct watch *watch, struct account *account, struct dentry *dentry);
struct watch *watch_find_locked(const struct inode *inode, const void *owner);
// Moves it to `ended`, which frees it at the end of its scope, once the lock is dropped.
void watch_end_locked(struct watch *watch, struct list *ended);
void watches_free(struct list *ended);
#define ENDED_WATCHES(name) CLEANUP(watches_free) struct list name = { NULL, NULL }

bool inode_is_watched(const struct inode *inode);
bool inode_is_watched_for(const struct inode *inode, uint32_t mask);
// For a filesystem that reports its own changes: whether a watch has IN_EXCL_UNLINK. It must then
// report nothing that comes through a name that has gone, and the VFS tells the other watches.
bool inode_excludes_unlinked(const struct inode *inode);
// After a watch was added, with the lock dropped.
void notify_watches_changed(struct inode *inode);
// For a filesystem that reports its own changes. `name` is NULL for the inode itself.
void notify_reported(struct inode *inode, uint32_t mask, uint32_t cookie, const char *name);
void notify_overflowed(struct filesystem *fs);

void notify_inode(struct inode *inode, uint32_t mask);
void notify_entry(struct inode *dir, const char *name, const struct inode *subject, uint32_t mask,
		  uint32_t cookie);
// Tells the inode and its directory.
void notify_path(const struct path *path, uint32_t mask);
void notify_opened_file(const struct file *file, uint32_t mask);
// Whether a watch on the file or on its directory asks for one of these events.
bool notify_is_heard(const struct file *file, uint32_t mask);
void notify_unlinked(struct inode *inode);
void notify_renamed(const struct rename *rename);
void notify_released(struct file *file);
// IN_DELETE_SELF waits until each hold on the inode is dropped.
void notify_hold(struct inode *inode);
void notify_drop_hold(struct inode *inode);
void notify_unmounted(struct filesystem *fs);

static inline void notify_file(const struct file *file, uint32_t mask)
{
	if (unlikely(atomic_load_explicit(&watch_count, memory_order_relaxed)) &&
	    file->path.mount && !file->is_unseen)
		notify_opened_file(file, mask);
}

#include "fs/vfs/notify.h"

#include <stdio.h>
#include <string.h>

#include "fs/vfs/revoke.h"

struct inode_watches {
	struct list watches; // of watch.inode_node
	atomic_bool deleted; // says the host, while it is still held here
};

struct event {
	uint32_t mask, cookie;
	const char *name;
	bool unlinked; // it came through a name that has gone
	bool unseen;   // by a filesystem that reports changes
};

struct mutex watches_lock = MUTEX_INIT(RANK_FILE_STATE);
_Atomic size_t watch_count;
static struct list all_watches;

long watch_add_locked(struct watch *watch, struct account *account, struct dentry *dentry)
{
	struct inode *inode = dentry->inode;
	if (!inode->watches)
		inode->watches = NEW(account, struct inode_watches);
	if (!inode->watches)
		return -ENOMEM;
	watch->dentry = dentry_get(dentry);
	list_append(&inode->watches->watches, &watch->inode_node);
	list_append(&all_watches, &watch->node);
	watch_count++;
	view_revoke(inode, REVOKE_ALL, NULL); // so that no stub opens it, or a file in it, unheard
	return 0;
}

struct watch *watch_find_locked(const struct inode *inode, const void *owner)
{
	if (inode->watches)
		LIST_FOR_EACH(watch, &inode->watches->watches, struct watch, inode_node)
			if (watch->owner == owner)
				return watch;
	return NULL;
}

void watch_end_locked(struct watch *watch, struct list *ended)
{
	if (watch->ops->ended)
		watch->ops->ended(watch);
	list_remove(&watch->dentry->inode->watches->watches, &watch->inode_node);
	list_remove(&all_watches, &watch->node);
	list_append(ended, &watch->node);
	watch_count--;
}

bool inode_is_watched(const struct inode *inode)
{
	GUARD(&watches_lock);
	return inode->watches && !list_is_empty(&inode->watches->watches);
}

bool inode_is_watched_for(const struct inode *inode, uint32_t mask)
{
	GUARD(&watches_lock);
	if (inode->watches)
		LIST_FOR_EACH(watch, &inode->watches->watches, struct watch, inode_node)
			if (watch->mask & mask)
				return true;
	return false;
}

bool inode_excludes_unlinked(const struct inode *inode)
{
	return inode_is_watched_for(inode, IN_EXCL_UNLINK);
}

void notify_watches_changed(struct inode *inode)
{
	if (inode_is_watched(inode)) // its mask may have grown
		view_revoke(inode, REVOKE_ALL, NULL);
	if (inode->ops->watches_changed)
		inode->ops->watches_changed(inode);
}

void watches_free(struct list *ended)
{
	LIST_FOR_EACH(watch, ended, struct watch, node) {
		notify_watches_changed(watch->dentry->inode);
		dentry_put(watch->dentry);
		mem_free(watch);
	}
}

static void tell_watches(struct inode *inode, const struct event *event)
{
	if (likely(!inode->watches))
		return;
	ENDED_WATCHES(ended);
	GUARD(&watches_lock);
	LIST_FOR_EACH(watch, &inode->watches->watches, struct watch, inode_node) {
		bool wanted = watch->mask & event->mask & (IN_ALL_EVENTS | NOTIFY_RENAMED) &&
			      !(event->unlinked && watch->mask & IN_EXCL_UNLINK);
		if (wanted)
			watch->ops->event(watch, event->mask, event->cookie, event->name);
		if ((wanted && watch->mask & IN_ONESHOT) || event->mask & IN_DELETE_SELF)
			watch_end_locked(watch, &ended);
	}
}

static void deliver(struct inode *inode, const struct event *event)
{
	// Events that the host has already queued are delivered first, to keep the order.
	bool reports_changes = inode->reports_changes;
	if (unlikely(reports_changes))
		inode->ops->catch_up(inode);
	if (likely(!reports_changes) || !(event->mask & NOTIFY_CHANGES) || event->unseen ||
	    (event->unlinked && inode_excludes_unlinked(inode)))
		tell_watches(inode, event);
}

void notify_overflowed(struct filesystem *fs)
{
	GUARD(&watches_lock);
	LIST_FOR_EACH(watch, &all_watches, struct watch, node)
		if (watch->dentry->inode->fs == fs)
			watch->ops->event(watch, IN_Q_OVERFLOW, 0, NULL);
}

static uint32_t directory_bit(const struct inode *inode)
{
	return inode_is_dir(inode) ? IN_ISDIR : 0;
}

void notify_inode(struct inode *inode, uint32_t mask)
{
	if (!(mask & (IN_DELETE_SELF | IN_MOVE_SELF)))
		mask |= directory_bit(inode);
	deliver(inode, &(struct event){ .mask = mask });
}

void notify_entry(struct inode *dir, const char *name, const struct inode *subject, uint32_t mask,
		  uint32_t cookie)
{
	deliver(dir, &(struct event){ mask | directory_bit(subject), cookie, name });
}

static void notify_dentry(struct dentry *dentry, uint32_t mask, bool tells_directory,
			  bool is_through_file)
{
	struct event event = { .mask = mask | directory_bit(dentry->inode) };
	// A file's writers share one host descriptor, which only the last of them closes. A FIFO
	// is never opened on the host.
	event.unseen = mask == IN_CLOSE_WRITE &&
		       (dentry->inode->writers > 1 || inode_type(dentry->inode) != S_IFREG);
	char name[ABI_NAME_MAX + 1];
	OWNED(inode) dir = NULL;
	{
		GUARD(&dcache_lock);
		// IN_EXCL_UNLINK spares no change of attributes, the size and times included.
		event.unlinked = is_through_file && dentry->parent && !dentry->cached;
		if (tells_directory && dentry->parent && dentry->parent->inode->watches) {
			dir = inode_get(dentry->parent->inode);
			event.name = memcpy(name, dentry->name, dentry->name_len + 1U);
		}
	}
	if (dir)
		deliver(dir, &event);
	event.name = NULL;
	deliver(dentry->inode, &event);
}

void notify_path(const struct path *path, uint32_t mask)
{
	if (unlikely(watch_count))
		notify_dentry(path->dentry, mask, true, false);
}

// Whoever may watch /dev/pts must not learn from it when another user types.
void notify_opened_file(const struct file *file, uint32_t mask)
{
	bool is_special = inode_type(file->inode) != S_IFREG && !inode_is_dir(file->inode);
	notify_dentry(file->path.dentry, mask, !is_special || !(mask & (IN_ACCESS | IN_MODIFY)),
		      true);
}

static bool has_watch_for(const struct inode *inode, uint32_t mask)
{
	if (!inode->watches)
		return false;
	GUARD(&watches_lock);
	LIST_FOR_EACH(watch, &inode->watches->watches, struct watch, inode_node)
		if (watch->mask & mask)
			return true;
	return false;
}

bool notify_is_heard(const struct file *file, uint32_t mask)
{
	if (likely(!watch_count))
		return false;
	GUARD(&dcache_lock);
	const struct dentry *parent = file->path.dentry->parent;
	return has_watch_for(file->inode, mask) || (parent && has_watch_for(parent->inode, mask));
}

// A file is deleted when it has neither a name nor a holder.
static void notify_if_deleted(struct inode *inode)
{
	struct attr attr;
	if (inode->holders)
		return;
	if (atomic_exchange(&inode->watches->deleted, false) ||
	    (inode_is_dir(inode) ? inode->removed
				 : inode_getattr(inode, false, &attr) < 0 || attr.nlink == 0))
		notify_inode(inode, IN_DELETE_SELF);
}

void notify_hold(struct inode *inode)
{
	inode->holders++;
}

void notify_drop_hold(struct inode *inode)
{
	if (--inode->holders == 0 && unlikely(inode->watches) && inode_is_watched(inode))
		notify_if_deleted(inode);
}

void notify_reported(struct inode *inode, uint32_t mask, uint32_t cookie, const char *name)
{
	// The host does not know of every holder here, so the last of them reports this.
	if (mask & IN_DELETE_SELF && inode->watches) {
		inode->watches->deleted = true;
		if (inode->holders || !atomic_exchange(&inode->watches->deleted, false))
			return;
	}
	tell_watches(inode, &(struct event){ mask, cookie, name });
}

void notify_unlinked(struct inode *inode)
{
	if (likely(!inode->watches))
		return;
	if (!inode_is_dir(inode))
		notify_inode(inode, IN_ATTRIB);
	notify_if_deleted(inode);
}

static void notify_moved(struct inode *old_dir, const char *old_name, struct inode *new_dir,
			 const char *new_name, struct inode *moved)
{
	static _Atomic uint32_t cookies;
	uint32_t cookie = ++cookies;
	notify_entry(old_dir, old_name, moved, IN_MOVED_FROM, cookie);
	notify_entry(new_dir, new_name, moved, IN_MOVED_TO, cookie);
}

void notify_renamed(const struct rename *rename)
{
	if (likely(!watch_count))
		return;
	bool exchange = rename->flags & RENAME_EXCHANGE;
	notify_moved(rename->old_dir, rename->old_name, rename->new_dir, rename->new_name,
		     rename->moved);
	if (rename->old_dir == rename->new_dir)
		notify_entry(rename->old_dir, rename->old_name, rename->moved, NOTIFY_RENAMED, 0);
	if (rename->replaced && !exchange)
		notify_inode(rename->replaced, IN_ATTRIB);
	notify_inode(rename->moved, IN_MOVE_SELF);
	if (exchange) {
		notify_moved(rename->new_dir, rename->new_name, rename->old_dir, rename->old_name,
			     rename->replaced);
		notify_inode(rename->replaced, IN_MOVE_SELF);
	} else if (rename->replaced && rename->replaced->watches) {
		notify_if_deleted(rename->replaced);
	}
}

void notify_released(struct file *file)
{
	struct inode *inode = file->inode;
	if (likely(!inode->watches))
		return;
	ENDED_WATCHES(ended);
	GUARD(&watches_lock);
	struct watch *watch = watch_find_locked(inode, file);
	if (watch)
		watch_end_locked(watch, &ended);
}

void notify_unmounted(struct filesystem *fs)
{
	ENDED_WATCHES(ended);
	GUARD(&watches_lock);
	LIST_FOR_EACH(watch, &all_watches, struct watch, node) {
		if (watch->dentry->inode->fs != fs)
			continue;
		watch->ops->event(watch, IN_UNMOUNT | directory_bit(watch->dentry->inode), 0, NULL);
		watch_end_locked(watch, &ended);
	}
}

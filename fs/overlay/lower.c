// Following a lower tree that the host changes.
//
// Theory of operation
//
// What the guest has left alone is simply looked up below again, once in each epoch. What it has
// changed must not get lost with a name that the host removes, so it gets an entry in its
// directory, as does each directory above it. Such an entry is *settled*: it records no change to a
// name.
//
// A change cannot take the locks of the directories above. So it only puts the file on its
// directory's `unsettled` list, and the next lookup or listing there makes the entry.
//
// A settled entry gives way to the host where nothing is lost by that. A file whose contents the
// guest has not written follows its name. A directory that the host has removed takes the next one
// of that name for its lower one.
#include <string.h>

#include "fs/overlay/layered.h"

struct former_lower {
	struct former_lower *next;
	struct dentry *dentry;
};

static struct lower_attr lower_attr_of(const struct attr *attr)
{
	return (struct lower_attr){ attr->mode,	 attr->uid,   attr->gid,
				    attr->nlink, attr->mtime, attr->ctime };
}

void layered_start_following(struct layered *layered)
{
	layered->below = lower_attr_of(&layered->inode.attr);
	layered->inode.expires = layered->lower->inode->expires;
	layered->inode.ignores_case = layered->lower->inode->ignores_case;
}

// Of the guest's and the host's changes to one attribute, the later holds.
void layered_take_attr(struct layered *layered, const struct attr *now)
{
	struct attr *attr = &layered->inode.attr;
	struct lower_attr *was = &layered->below;
	GUARD(&layered->inode.attr_lock);
	if (now->mode != was->mode)
		WRITE_ONCE(attr->mode, now->mode);
	if (now->uid != was->uid)
		WRITE_ONCE(attr->uid, now->uid);
	if (now->gid != was->gid)
		WRITE_ONCE(attr->gid, now->gid);
	if (now->nlink != was->nlink && attr->nlink)
		WRITE_ONCE(attr->nlink, MAX(attr->nlink + now->nlink, was->nlink) - was->nlink);
	if (!timespec_equal(now->mtime, was->mtime))
		attr->mtime = now->mtime;
	if (!timespec_equal(now->ctime, was->ctime)) {
		attr->ctime = now->ctime;
		attr->atime = now->atime;
		attr->size = now->size;
		attr->blocks = now->blocks;
	}
	*was = lower_attr_of(now);
}

// The old one stays until the end, since it is used without a lock.
long layered_change_lower(struct layered *layered, struct dentry *lower)
{
	struct overlay *overlay = overlay_of(layered);
	SCRATCH struct former_lower *former = NEW(overlay->fs.account, struct former_lower);
	if (!former)
		return -ENOMEM;
	GUARD(&overlay->lock);
	*former = (struct former_lower){ layered->former_lowers, layered->lower };
	layered->former_lowers = MOVE(former);
	layered->lower = dentry_get(lower);
	hash_remove(&overlay->by_lower, &layered->hash_node);
	hash_insert(&overlay->by_lower, &layered->hash_node, lower_hash(lower->inode));
	return 0;
}

static struct layered *directory_above_locked(struct overlay *overlay, const struct dentry *lower)
{
	HASH_FOR_EACH(dir, &overlay->by_lower, lower_hash(lower->inode), struct layered, hash_node)
		if (dir->lower->inode == lower->inode && READ_ONCE(dir->inode.attr.nlink) &&
		    ref_tryget(&dir->inode.ref))
			return dir;
	return NULL;
}

void layered_hold_name_locked(struct layered *layered)
{
	struct overlay *overlay = overlay_of(layered);
	while (layered && !layered->holds_name && layered->lower) {
		const struct dentry *lower = layered->lower;
		struct layered *dir = READ_ONCE(lower->cached) && lower->parent->inode->expires
					      ? directory_above_locked(overlay, lower->parent)
					      : NULL;
		if (!dir)
			return;
		layered->holds_name = true;
		layered->unsettled_in = dir;
		list_append(&dir->unsettled, &layered->unsettled_node);
		if (dir == overlay->root || dir->kept_node.linked)
			CHECK(!ref_put(&dir->inode.ref));
		else
			list_append(&overlay->kept, &dir->kept_node); // with our reference
		layered = dir;
	}
}

static void leave_unsettled_locked(struct layered *layered)
{
	if (layered->unsettled_in)
		list_remove(&layered->unsettled_in->unsettled, &layered->unsettled_node);
	layered->unsettled_in = NULL;
}

static void stop_waiting(struct layered *layered)
{
	GUARD(&overlay_of(layered)->lock);
	leave_unsettled_locked(layered);
	LIST_FOR_EACH(child, &layered->unsettled, struct layered, unsettled_node)
		leave_unsettled_locked(child);
}

void layered_stop_following(struct layered *layered)
{
	stop_waiting(layered);
	while (layered->former_lowers) {
		SCRATCH struct former_lower *former = layered->former_lowers;
		layered->former_lowers = former->next;
		dentry_put(former->dentry);
	}
}

static struct inode *first_unsettled(struct layered *dir)
{
	GUARD(&overlay_of(dir)->lock);
	LIST_FOR_EACH(child, &dir->unsettled, struct layered, unsettled_node)
		if (ref_tryget(&child->inode.ref))
			return &child->inode;
	return NULL;
}

long layered_settle(struct layered *dir)
{
	while (READ_ONCE(dir->unsettled.first)) {
		OWNED(inode) file = first_unsettled(dir);
		if (!file)
			break;
		const char *name = layered_of(file)->lower->name;
		if (!entry_find(dir, name)) {
			struct entry *entry = entry_prepare(dir, name, file);
			if (!entry)
				return -ENOMEM;
			entry->is_settled = true;
		}
		GUARD(&overlay_of(dir)->lock);
		leave_unsettled_locked(layered_of(file));
	}
	return 0;
}

static bool is_removed(struct inode *lower)
{
	UNZEROED char path[ABI_PATH_MAX];
	return !lower->ops->locate || lower->ops->locate(lower, path) == -ENOENT;
}

static void let_go(struct layered *dir, struct entry *entry)
{
	struct layered *file = entry->file;
	struct overlay *overlay = overlay_of(dir);
	OWNED(inode) held = inode_get(&file->inode);
	entry_discard(dir, entry);
	GUARD(&overlay->lock);
	file->holds_name = false;
	if (!file->entry_count && file->kept_node.linked) {
		list_remove(&overlay->kept, &file->kept_node);
		CHECK(!ref_put(&file->inode.ref));
	}
}

// If the host does not answer, the entry stays: the guest's changes must remain within reach.
void entry_review(struct layered *dir, struct entry *entry, const char *rest)
{
	struct layered *file = entry->file;
	if (!entry->is_settled || file->has_data)
		return;
	OWNED(dentry) lower = NULL;
	long result = dentry_lookup(dir->lower, &(struct lookup){ entry->name, rest, -1 }, &lower);
	if ((result < 0 && result != -ENOENT) || (lower && lower->inode == file->lower->inode))
		return;
	if (inode_is_dir(&file->inode)) {
		if (lower && inode_is_dir(lower->inode) && is_removed(file->lower->inode))
			IGNORE(layered_change_lower(file, lower));
	} else if (file->inode.writers <= 0 && !file->has_data) { // or a write may be under way
		let_go(dir, entry);
	}
}

long layered_review(struct layered *dir)
{
	if (!dir->inode.expires)
		return 0;
	TRY(layered_settle(dir));
	TREE_FOR_EACH(entry, &dir->ordered, struct entry, order_node)
		if (entry->is_settled && !inode_is_dir(&entry->file->inode))
			entry_review(dir, entry, "");
	return 0;
}

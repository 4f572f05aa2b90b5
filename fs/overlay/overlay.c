// The overlay's inodes and their attributes.
#include "fs/overlay/layered.h"

#include <linux/magic.h>
#include <string.h>

#include "base/clock.h"
#include "fs/overlay/changes.h"
#include "fs/tmpfs/tmpfs.h"

static const struct inode_ops layered_ops;

bool overlay_holds(const struct inode *inode)
{
	return inode->ops == &layered_ops;
}

static struct layered *layered_alloc(struct overlay *overlay, const struct attr *attr)
{
	struct layered *layered = NEW(overlay->fs.account, struct layered);
	if (!layered)
		return NULL;
	inode_init(&layered->inode, &overlay->fs, &layered_ops, attr);
	if (overlay->log)
		layered->recorded.id = ++overlay->log->last_id;
	return layered;
}

// The host may have renamed a file that we know. Its changes stay with the old name.
static bool is_made_of(const struct layered *layered, const struct dentry *lower)
{
	const struct dentry *known = layered->lower;
	const struct inode *inode = lower->inode;
	return known->inode == inode &&
	       (known == lower || !inode->expires || READ_ONCE(inode->attr.nlink) > 1 ||
		(known->parent->inode == lower->parent->inode &&
		 !strcmp(known->name, lower->name)));
}

static struct inode *find_locked(struct overlay *overlay, const struct dentry *lower)
{
	HASH_FOR_EACH(known, &overlay->by_lower, lower_hash(lower->inode), struct layered,
		      hash_node)
		if (is_made_of(known, lower) && ref_tryget(&known->inode.ref))
			return &known->inode;
	return NULL;
}

static struct inode *find(struct overlay *overlay, const struct dentry *lower)
{
	GUARD(&overlay->lock);
	return find_locked(overlay, lower);
}

// Asks the host nothing, since the lookup has seen to what a walk needs.
static long take_lookup(struct layered *layered, struct dentry *lower)
{
	if (lower->inode->acl_hints)
		inode_expect_acl(&layered->inode);
	if (!layered->inode.expires || layered->has_data)
		return 0;
	if (layered->lower != lower && !READ_ONCE(layered->lower->cached))
		TRY(layered_change_lower(layered, lower));
	mutex_lock(&lower->inode->attr_lock);
	struct attr attr = lower->inode->attr;
	mutex_unlock(&lower->inode->attr_lock);
	layered_take_attr(layered, &attr);
	return 0;
}

long layered_of_lower(struct overlay *overlay, struct dentry *lower, struct inode **out)
{
	OWNED(inode) known = find(overlay, lower);
	if (known) {
		TRY(take_lookup(layered_of(known), lower));
		*out = MOVE(known);
		return 0;
	}
	struct attr attr;
	TRY(inode_getattr(lower->inode, true, &attr));
	// What the host has mounted below keeps its own device, since its numbers may repeat ours.
	if (attr.dev == overlay->lower->root->inode->attr.dev)
		attr.dev = overlay->fs.dev;
	attr.flags &= INODE_NODUMP; // the others guard the host's file, which we leave alone
	uint64_t hash = lower_hash(lower->inode);
	GUARD(&overlay->lock);
	if ((known = find_locked(overlay, lower))) {
		*out = MOVE(known);
		return 0;
	}
	struct layered *layered = layered_alloc(overlay, &attr);
	if (!layered)
		return -ENOMEM;
	layered->lower = dentry_get(lower);
	layered->inode.acl_hints = lower->inode->acl_hints;
	layered_start_following(layered);
	layered->inode.is_delegable =
		lower->inode->is_delegable; // a copy serves as a layer of its own
	hash_insert(&overlay->by_lower, &layered->hash_node, hash);
	*out = &layered->inode;
	return 0;
}

long layered_new(struct overlay *overlay, const struct new_inode *spec, struct inode **out)
{
	struct attr attr = attr_of_new(spec->mode, spec->uid, spec->gid, overlay->next_ino++);
	attr.btime = attr.ctime;
	attr.rdev = spec->rdev;
	attr.nlink = S_ISDIR(spec->mode) ? 1 : 0; // the name is counted when it is added
	if (S_ISDIR(spec->mode))
		attr.size = ABI_PAGE;
	if (S_ISLNK(spec->mode))
		attr.size = (int64_t)strlen(spec->target);
	struct layered *layered = layered_alloc(overlay, &attr);
	if (!layered)
		return -ENOMEM;
	OWNED(inode) inode = &layered->inode;
	inode->keeps_times = !S_ISREG(spec->mode); // whose upper file does
	if (overlay->log)			   // so that it is the same in the next run
		inode->attr.ino = OVERLAY_FIRST_INO + layered->recorded.id;
	if (S_ISLNK(spec->mode)) {
		layered->target = mem_strdup(overlay->fs.account, spec->target);
		if (!layered->target)
			return -ENOMEM;
	}
	if (S_ISREG(spec->mode)) {
		TRY(layered_make_upper(layered));
		layered->has_data = true;
	}
	*out = MOVE(inode);
	return 0;
}

void layered_changed(struct layered *layered, int entries)
{
	struct overlay *overlay = overlay_of(layered);
	OWNED(inode) let_go = NULL;
	GUARD(&overlay->lock);
	layered->entry_count += (size_t)entries;
	bool keep =
		layered != overlay->root &&
		(layered->entry_count || (layered->lower && READ_ONCE(layered->inode.attr.nlink)));
	if (keep && !layered->kept_node.linked) {
		inode_get(&layered->inode);
		list_append(&overlay->kept, &layered->kept_node);
	} else if (!keep && layered->kept_node.linked) {
		list_remove(&overlay->kept, &layered->kept_node);
		let_go = &layered->inode;
	}
	if (keep)
		layered_hold_name_locked(layered);
}

static void layered_release(struct inode *inode)
{
	struct layered *layered = layered_of(inode);
	struct overlay *overlay = overlay_of(layered);
	// Every dentry keeps the root, so nothing else can reach the overlay by now.
	if (layered == overlay->root) {
		overlay->is_ending = true;
		LIST_FOR_EACH(kept, &overlay->kept, struct layered, kept_node) {
			list_remove(&overlay->kept, &kept->kept_node);
			inode_put(&kept->inode);
		}
	}
	layered_record_end(layered);
	OWNED(dentry) lower = layered->lower;
	OWNED(inode) upper = layered->upper;
	if (lower) {
		GUARD(&overlay->lock);
		hash_remove(&overlay->by_lower, &layered->hash_node);
	}
	if (lower)
		layered_stop_following(layered);
	entries_free(layered);
	mem_free(layered->target);
	mem_free(layered);
}

static long layered_getattr(struct inode *inode, bool fresh, struct attr *out)
{
	struct layered *layered = layered_of(inode);
	bool has_data = layered->has_data;
	bool is_regular = inode_type(inode) == S_IFREG;
	struct attr data;
	bool follows = inode->expires && !has_data;
	if (is_regular)
		TRY(inode_getattr(has_data ? layered->upper : layered->lower->inode, fresh, &data));
	// A directory may hold changes, so it does without the host's answer.
	if (follows && (is_regular || inode_getattr(layered->lower->inode, fresh, &data) == 0))
		layered_take_attr(layered, &data);
	GUARD(&inode->attr_lock);
	*out = inode->attr;
	if (is_regular) {
		out->size = data.size;
		out->blocks = data.blocks;
	}
	if (is_regular && has_data)
		attr_take_contents(out, data);
	return 0;
}

static long layered_setattr(struct inode *inode, const struct attr_change *change)
{
	struct layered *layered = layered_of(inode);
	GUARD(&inode->lock);
	CLEANUP(layered_end_write) struct layered *written = NULL;
	enum log_need kind = change->mask & ATTR_SIZE && !change->size ? LOG_TO_FREE : LOG_TO_ALTER;
	TRY(change->mask & ATTR_SIZE ? layered_begin_write(layered, kind, &written)
				     : layered_reserve(layered, kind));
	if (change->mask & ATTR_SIZE)
		TRY(layered_copy_data(layered, change->size));
	struct attr_change of_data = *change;
	of_data.mask &= ATTR_SIZE | ATTR_ATIME | ATTR_MTIME;
	of_data.file = NULL;
	if (layered->has_data && of_data.mask)
		TRY(inode_setattr(layered->upper, &of_data));
	layered->is_altered = true;
	layered_changed(layered, 0);
	{
		GUARD(&inode->attr_lock);
		attr_apply(&inode->attr, change);
	}
	if (!written)
		layered_record(layered);
	return 0;
}

// Whichever has the extended attributes, or NULL.
static struct inode *xattr_holder(struct inode *inode)
{
	struct layered *layered = layered_of(inode);
	struct inode *upper = layered->upper;
	return upper || !layered->lower ? upper : layered->lower->inode;
}

static long layered_getxattr(struct inode *inode, const char *name, void *value, size_t size)
{
	struct inode *holder = xattr_holder(inode);
	return holder ? inode_getxattr(holder, name, value, size) : -ENODATA;
}

static long layered_listxattr(struct inode *inode, char *names, size_t size)
{
	struct inode *holder = xattr_holder(inode);
	return holder ? inode_listxattr(holder, names, size) : 0;
}

static long layered_setxattr(struct inode *inode, const char *name, const void *value, size_t size,
			     int flags)
{
	struct layered *layered = layered_of(inode);
	GUARD(&inode->lock);
	TRY(layered_reserve(layered, value ? LOG_TO_ADD : LOG_TO_ALTER));
	TRY(layered_make_upper(layered));
	CHANGELOG_BATCH(overlay_of(layered)->log);
	TRY(inode_setxattr(layered->upper, name, value, size, flags));
	layered->is_altered = true;
	{
		GUARD(&inode->attr_lock);
		inode->attr.ctime = attr_now();
	}
	layered_record_locked(layered);
	return 0;
}

static long layered_readlink(struct inode *inode, char *buffer)
{
	struct layered *layered = layered_of(inode);
	layered_note_read(layered);
	if (layered->lower)
		return inode_readlink(layered->lower->inode, buffer);
	return (char *)mempcpy(buffer, layered->target, strlen(layered->target)) - buffer;
}

// The guest's changes do not move with it.
static long layered_locate(struct inode *inode, char *buffer)
{
	const struct layered *layered = layered_of(inode);
	struct inode *lower = layered->lower ? layered->lower->inode : NULL;
	if (!lower || !lower->ops->locate || READ_ONCE(layered->kept_node.linked))
		return -ENOENT;
	return lower->ops->locate(lower, buffer);
}

static long layered_open(struct inode *inode, struct file *file)
{
	return inode_is_dir(inode) ? overlay_open_directory(file)
				   : overlay_open_regular(layered_of(inode), file);
}

static struct inode *layered_lower_for_locks(struct inode *inode)
{
	const struct layered *layered = layered_of(inode);
	return layered->lower && !layered->has_data ? inode_get(layered->lower->inode) : NULL;
}

static const struct inode_ops layered_ops = {
	.lookup = overlay_lookup,
	.create = overlay_create,
	.link = overlay_link,
	.remove = overlay_remove,
	.rename = overlay_rename,
	.readlink = layered_readlink,
	.locate = layered_locate,
	.open = layered_open,
	.getattr = layered_getattr,
	.setattr = layered_setattr,
	.getxattr = layered_getxattr,
	.setxattr = layered_setxattr,
	.listxattr = layered_listxattr,
	.lower_for_locks = layered_lower_for_locks,
	.release = layered_release,
	.saved_as = &layered_kind,
};

// The space that is left is the tmpfs's.
static long overlay_statfs(struct filesystem *fs, struct statfs *out)
{
	struct filesystem *store = container_of(fs, struct overlay, fs)->store->fs;
	return store->ops->statfs ? store->ops->statfs(store, out) : 0;
}

static long overlay_sync(struct filesystem *fs)
{
	struct changelog *log = container_of(fs, struct overlay, fs)->log;
	return log ? changelog_flush(log) ?: disk_flush_all(log->disk) : 0;
}

static void overlay_release(struct filesystem *fs)
{
	struct overlay *overlay = container_of(fs, struct overlay, fs);
	bases_free(&overlay->bases);
	bases_free(&overlay->reads);
	mount_putp(&overlay->lower);
	inode_putp(&overlay->store);
	cred_put(overlay->cred);
	changelog_putp(&overlay->log);
	mem_free(overlay);
}

static const struct filesystem_ops overlay_ops = {
	.name = "overlay",
	.magic = V9FS_MAGIC, // engines refuse to keep their layers on Linux's overlayfs
	.holds_whiteouts = true,
	.keeps_flags = true,
	.statfs = overlay_statfs,
	.sync = overlay_sync,
	.release = overlay_release,
	.snapshot = overlay_snapshot,
};

long overlay_make(const struct mount_request *request, struct inode *lower, struct inode **root)
{
	struct overlay *overlay = NEW(request->account, struct overlay);
	if (!overlay)
		return -ENOMEM;
	filesystem_init(&overlay->fs, &overlay_ops, request->account);
	OWNED(filesystem) ours = &overlay->fs;
	overlay->fs.tells_changes = true;
	mutex_init(&overlay->lock, RANK_FILE_STATE);
	overlay->cred = cred_get(request->cred);
	overlay->next_ino = OVERLAY_FIRST_INO;
	overlay->started = clock_read(CLOCK_REALTIME);
	TRY(tmpfs_make(request, &overlay->store));
	TRY(mount_new(lower, "lower", MS_RDONLY, &overlay->lower));
	TRY(layered_of_lower(overlay, overlay->lower->root, root));
	overlay->root = layered_of(*root);
	return 0;
}

// The overlay's inodes, their numbers and their attributes.
#include "fs/overlayfs/merged.h"

#include <linux/limits.h>
#include <string.h>
#include <unistd.h>

#include "base/acl.h"

static const struct inode_ops merged_ops;

static uint64_t upper_hash(const struct dentry *upper)
{
	return hash_bytes(NULL, 0, (uintptr_t)upper->inode);
}

static struct origin *origin_find_locked(const struct overlayfs *overlay, uint64_t ino)
{
	return ITEM_OF(tree_find(&overlay->origins, ino), struct origin, node);
}

uint64_t overlayfs_ino(struct overlayfs *overlay, const struct layer *layer, uint64_t ino)
{
	if (layer != &overlay->upper)
		return ino ^ layer->ino_salt;
	GUARD(&overlay->lock);
	const struct origin *origin = origin_find_locked(overlay, ino);
	return origin ? origin->ino : ino;
}

void overlayfs_forget_origin(struct overlayfs *overlay, uint64_t ino)
{
	GUARD(&overlay->lock);
	SCRATCH struct origin *origin = origin_find_locked(overlay, ino);
	if (origin)
		tree_remove(&overlay->origins, &origin->node);
}

// Gives the one that stands for its upper file, with a reference: an earlier one, or else itself.
static struct inode *enter(struct merged *merged)
{
	struct overlayfs *overlay = overlayfs_of(merged);
	struct dentry *upper = merged->upper;
	if (!upper || inode_is_dir(upper->inode))
		return inode_get(&merged->inode);
	GUARD(&overlay->lock);
	HASH_FOR_EACH(known, &overlay->by_upper, upper_hash(upper), struct merged, upper_node)
		if (known->upper->inode == upper->inode && ref_tryget(&known->inode.ref))
			return &known->inode;
	hash_insert(&overlay->by_upper, &merged->upper_node, upper_hash(upper));
	merged->is_entered = true;
	return inode_get(&merged->inode);
}

long merged_get(struct overlayfs *overlay, const struct found *found, struct inode **out)
{
	struct real top =
		found->upper ? (struct real){ &overlay->upper, found->upper } : found->lowers[0];
	const struct inode *real = top.dentry->inode;
	struct attr attr;
	TRY(inode_getattr(top.dentry->inode, true, &attr));
	attr.ino = overlayfs_ino(overlay, top.layer, attr.ino);
	// What the host has mounted in a layer keeps its own device, since its numbers may repeat.
	if (attr.dev == top.layer->mount->root->inode->attr.dev)
		attr.dev = overlay->fs.dev;
	struct account *account = overlay->fs.account;
	SCRATCH char *name = found->upper ? NULL : mem_strdup(account, found->name);
	struct merged *merged =
		found->upper || name ? NEW_FLEX(account, struct merged, lowers, found->lower_count)
				     : NULL;
	if (!merged)
		return -ENOMEM;
	inode_init(&merged->inode, &overlay->fs, &merged_ops, &attr);
	OWNED(inode) ours = &merged->inode;
	mutex_init(&ours->lock, RANK_STACKED_INODE);
	mutex_init(&merged->copy_lock, RANK_STACKED_INODE);
	ours->acl_hints = real->acl_hints;
	ours->is_delegable = S_ISREG(attr.mode) && overlay->fs.tells_changes;
	// No device opens on a filesystem that was mounted in another user namespace.
	ours->opens_itself =
		(S_ISCHR(attr.mode) || S_ISBLK(attr.mode)) && overlay->cred->user_ns->parent;
	merged->upper = found->upper ? dentry_get(found->upper) : NULL;
	merged->name = MOVE(name);
	if (!found->upper && found->parent)
		merged->parent = merged_of(inode_get(&found->parent->inode));
	for (; merged->lower_count < found->lower_count; merged->lower_count++) {
		merged->lowers[merged->lower_count] = found->lowers[merged->lower_count];
		dentry_get(found->lowers[merged->lower_count].dentry);
	}
	*out = enter(merged);
	return 0;
}

void merged_set_upper(struct merged *merged, struct dentry *upper, struct origin *origin)
{
	struct overlayfs *overlay = overlayfs_of(merged);
	uint64_t ino = upper->inode->attr.ino;
	overlayfs_forget_origin(overlay, ino); // of a file that the host gave this number before
	if (origin) {
		origin->ino = merged->inode.attr.ino;
		GUARD(&overlay->lock);
		tree_insert(&overlay->origins, &origin->node, ino);
	} else {
		GUARD(&merged->inode.attr_lock);
		WRITE_ONCE(merged->inode.attr.ino, ino);
		WRITE_ONCE(merged->inode.attr.dev, overlay->fs.dev);
	}
	merged->upper = upper;
	inode_put(enter(merged));
	merged_refresh(merged);
}

void merged_refresh(struct merged *merged)
{
	const struct attr *real = &merged_top(merged).dentry->inode->attr;
	struct attr *attr = &merged->inode.attr;
	GUARD(&merged->inode.attr_lock);
	WRITE_ONCE(attr->mode, READ_ONCE(real->mode));
	WRITE_ONCE(attr->uid, READ_ONCE(real->uid));
	WRITE_ONCE(attr->gid, READ_ONCE(real->gid));
	WRITE_ONCE(attr->nlink, merged->has_no_name ? 0 : READ_ONCE(real->nlink));
}

// A chain of parents can be too long to free by recursion, so the outermost call frees all.
static void merged_release(struct inode *inode)
{
	static _Thread_local struct merged **awaited;
	struct merged *merged = merged_of(inode), *parent = merged->parent;
	struct merged **outer = MOVE(awaited);
	if (merged->is_entered) {
		GUARD(&overlayfs_of(merged)->lock);
		hash_remove(&overlayfs_of(merged)->by_upper, &merged->upper_node);
	}
	dentry_put(merged->upper);
	while (merged->lower_count)
		dentry_put(merged->lowers[--merged->lower_count].dentry);
	mem_free(merged->name);
	mem_free(merged);
	if (outer)
		*outer = MOVE(parent);
	while (parent) {
		awaited = &parent;
		inode_put(&MOVE(parent)->inode);
		awaited = NULL;
	}
}

static long merged_getattr(struct inode *inode, bool fresh, struct attr *out)
{
	const struct merged *merged = merged_of(inode);
	TRY(inode_getattr(merged_top(merged).dentry->inode, fresh, out));
	out->dev = READ_ONCE(inode->attr.dev);
	out->ino = READ_ONCE(inode->attr.ino);
	if (inode_is_dir(inode) && merged->lower_count + !!merged->upper > 1)
		out->nlink = 1; // not known
	return 0;
}

static long merged_setattr(struct inode *inode, const struct attr_change *change)
{
	struct merged *merged = merged_of(inode);
	TRY(merged_copy_up(merged, change->mask & ATTR_SIZE ? change->size : INT64_MAX));
	struct attr_change real = *change;
	real.file = NULL;
	TRY(upper_setattr(overlayfs_of(merged), merged->upper, &real));
	merged_refresh(merged);
	return 0;
}

bool overlayfs_owns_xattr(const struct overlayfs *overlay, const char *name)
{
	const char *prefix = overlayfs_xattr_prefix(overlay);
	return !strncmp(name, prefix, strlen(prefix));
}

static struct inode *real_inode(struct inode *inode)
{
	return merged_top(merged_of(inode)).dentry->inode;
}

// The task was judged by our copy of the owner and mode, which a change in the layer leaves behind.
static long check_mounter(struct inode *inode, const char *name, int access)
{
	const struct cred *cred = overlayfs_of(merged_of(inode))->cred;
	if (!strncmp(name, "user.", strlen("user.")))
		return inode_may(real_inode(inode), cred, access);
	bool needs_owner = access == W_OK && is_acl_xattr(name);
	return needs_owner && !inode_is_owned_by(real_inode(inode), cred) ? -EPERM : 0;
}

static long merged_getxattr(struct inode *inode, const char *name, void *value, size_t size)
{
	if (overlayfs_owns_xattr(overlayfs_of(merged_of(inode)), name))
		return -ENODATA;
	TRY(check_mounter(inode, name, R_OK));
	return inode_getxattr(real_inode(inode), name, value, size);
}

static long merged_setxattr(struct inode *inode, const char *name, const void *value, size_t size,
			    int flags)
{
	struct merged *merged = merged_of(inode);
	if (overlayfs_owns_xattr(overlayfs_of(merged), name))
		return -EOPNOTSUPP;
	TRY(value ? 0 : inode_getxattr(real_inode(inode), name, NULL, 0));
	TRY(merged_copy_up(merged, INT64_MAX));
	TRY(check_mounter(inode, name, W_OK));
	return inode_setxattr(real_inode(inode), name, value, size, flags);
}

static long merged_listxattr(struct inode *inode, char *names, size_t size)
{
	SCRATCH char *all = mem_alloc_raw(inode->fs->account, XATTR_LIST_MAX + 1);
	if (!all)
		return -ENOMEM;
	char *end = all + TRY(inode_listxattr(real_inode(inode), all, XATTR_LIST_MAX));
	*end = '\0';
	size_t kept = 0;
	for (const char *name = all; name < end; name += strlen(name) + 1) {
		if (overlayfs_owns_xattr(overlayfs_of(merged_of(inode)), name))
			continue;
		if (size && strlen(name) >= size - kept)
			return -ERANGE;
		if (size)
			memcpy(names + kept, name, strlen(name) + 1);
		kept += strlen(name) + 1;
	}
	return (long)kept;
}

static long merged_readlink(struct inode *inode, char *buffer)
{
	return inode_readlink(real_inode(inode), buffer);
}

static long merged_open(struct inode *inode, struct file *file)
{
	if (inode->opens_itself)
		return -EACCES;
	return inode_is_dir(inode) ? merged_open_directory(file) : merged_open_regular(file);
}

static const struct inode_ops merged_ops = {
	.lookup = merged_lookup,
	.create = merged_create,
	.link = merged_link,
	.remove = merged_remove,
	.rename = merged_rename,
	.readlink = merged_readlink,
	.open = merged_open,
	.getattr = merged_getattr,
	.setattr = merged_setattr,
	.getxattr = merged_getxattr,
	.setxattr = merged_setxattr,
	.listxattr = merged_listxattr,
	.real = real_inode,
	.release = merged_release,
	.saved_as = &merged_kind,
};

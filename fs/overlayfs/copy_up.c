// Copying a lower file to the upper layer, with the directories above it.
#include <stdio.h>
#include <string.h>

#include "fs/overlayfs/merged.h"
#include "fs/vfs/copy.h"
#include "fs/vfs/revoke.h"

// They count wherever `rootid` is root. A user's FUSE daemon can name any, so it must be mapped.
static bool may_give_capabilities(const struct cred *cred, const void *value, size_t len)
{
	struct vfs_ns_cap_data data = { 0 };
	memcpy(&data, value, MIN(len, sizeof data));
	return cred_capable_in(cred, cred->user_ns, CAP_SETFCAP) &&
	       id_to_inside(&cred->user_ns->uids, data.rootid) != ID_NONE;
}

// A copy must not give a file what the mounter could not have given it.
static bool may_copy_xattr(const void *context, const char *name, const void *value, size_t len)
{
	const struct overlayfs *overlay = context;
	if (overlayfs_owns_xattr(overlay, name))
		return false;
	if (!strcmp(name, CAPABILITY_XATTR))
		return may_give_capabilities(overlay->cred, value, len);
	return !strncmp(name, "user.", strlen("user.")) ||
	       !strncmp(name, "system.", strlen("system.")) ||
	       cred_capable(overlay->cred, CAP_SYS_ADMIN);
}

static long copy_data(struct overlayfs *overlay, struct real lower, struct dentry *copy,
		      int64_t limit)
{
	OWNED(file) from = NULL;
	OWNED(file) to = NULL;
	TRY(real_open(overlay, lower, O_RDONLY, false, &from));
	TRY(real_open(overlay, (struct real){ &overlay->upper, copy }, O_WRONLY, false, &to));
	struct attr_change size = { ATTR_SIZE, .size = TRY(file_copy_data(from, to, limit)),
				    .file = to };
	TRY(upper_setattr(overlay, copy, &size));
	// Or a power cut could leave an empty file in the lower one's place.
	return size.size ? file_sync(to, true) : 0;
}

static struct attr_change times_of(const struct attr *attr)
{
	return (struct attr_change){ ATTR_ATIME | ATTR_MTIME, .atime = attr->atime,
				     .mtime = attr->mtime };
}

static long make_copy(struct overlayfs *overlay, struct real lower, const struct attr *attr,
		      struct upper_name name, int64_t limit, struct dentry **out)
{
	struct inode *original = lower.dentry->inode;
	const struct cred *cred = overlay->cred;
	if (id_to_inside(&cred->user_ns->uids, attr->uid) == ID_NONE ||
	    id_to_inside(&cred->user_ns->gids, attr->gid) == ID_NONE)
		return -EOVERFLOW;
	UNZEROED char target[ABI_PATH_MAX];
	TRY(S_ISLNK(attr->mode) ? inode_readlink(original, target) : 0);
	struct new_inode spec = { S_ISLNK(attr->mode) ? attr->mode
						      : (attr->mode & S_IFMT) | S_IRWXU,
				  cred->fsuid,
				  cred->fsgid,
				  attr->rdev,
				  target,
				  S_ISREG(attr->mode) ? O_WRONLY : -1 };
	OWNED(dentry) copy = NULL;
	TRY(upper_create(overlay, name, &spec, &copy));
	if (S_ISREG(attr->mode) && limit)
		TRY(copy_data(overlay, lower, copy, limit));
	// A change of owner would remove file capabilities, so it comes first.
	if (attr->uid != spec.uid || attr->gid != spec.gid)
		TRY(upper_setattr(overlay, copy,
				  &(struct attr_change){ ATTR_UID | ATTR_GID, .uid = attr->uid,
							 .gid = attr->gid }));
	TRY(inode_copy_xattrs(original, copy->inode, may_copy_xattr, overlay));
	struct attr_change rest = times_of(attr);
	rest.mask |= S_ISLNK(attr->mode) ? 0 : ATTR_MODE;
	rest.mode = attr->mode & ALLPERMS;
	TRY(upper_setattr(overlay, copy, &rest));
	*out = MOVE(copy);
	return 0;
}

// Its new name is no change to the directory, as the overlay shows that.
static long install(struct temporary *copy, struct merged *dir, const char *name)
{
	struct attr attr;
	TRY(inode_getattr(dir->upper->inode, false, &attr));
	long result =
		temporary_install(copy, (struct upper_name){ dir->upper, name }, RENAME_NOREPLACE);
	TRY(result == -EEXIST ? -ESTALE : result);
	struct attr_change times = times_of(&attr);
	IGNORE(upper_setattr(copy->overlay, dir->upper, &times));
	return 0;
}

// Its parent has been copied up, unless it has no name any more.
static long copy_one(struct merged *merged, int64_t limit)
{
	struct overlayfs *overlay = overlayfs_of(merged);
	GUARD(&merged->copy_lock);
	if (merged->upper)
		return 0;
	struct attr attr;
	TRY(inode_getattr(merged->lowers[0].dentry->inode, false, &attr));
	// The other names of a lower file go on leading to it, and keep its number.
	bool keeps_number = S_ISDIR(attr.mode) || attr.nlink == 1;
	SCRATCH struct origin *origin =
		keeps_number ? NEW(overlay->fs.account, struct origin) : NULL;
	if (keeps_number && !origin)
		return -ENOMEM;
	TEMPORARY(temporary, overlay);
	OWNED(dentry) copy = NULL;
	TRY(make_copy(overlay, merged->lowers[0], &attr, temporary.name, limit, &copy));
	CHANGING(&merged->inode, S_ISDIR(attr.mode) ? REVOKE_STATUS : REVOKE_ALL);
	CHANGING(merged->has_no_name ? NULL : &merged->parent->inode, REVOKE_STATUS);
	if (!merged->has_no_name)
		TRY(install(&temporary, merged->parent, merged->name));
	merged_set_upper(merged, MOVE(copy), MOVE(origin));
	inode_changed(&merged->inode);
	return 0;
}

long merged_copy_up(struct merged *merged, int64_t limit)
{
	if (likely(merged->upper))
		return 0;
	struct overlayfs *overlay = overlayfs_of(merged);
	if (!overlay->work)
		return -EROFS;
	size_t count = 0;
	for (const struct merged *at = merged; at && !at->upper;
	     at = at->has_no_name ? NULL : at->parent)
		count++;
	SCRATCH struct merged **chain = NEW_ARRAY(overlay->fs.account, struct merged *, count);
	if (!chain)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		chain[i] = i ? chain[i - 1]->parent : merged;
	while (count)
		TRY(copy_one(chain[--count], limit));
	return 0;
}

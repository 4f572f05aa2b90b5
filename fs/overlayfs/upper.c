// The steps of a change to the upper layer, each with the mounter's rights.
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "fs/overlayfs/merged.h"

// `dir` must outlive the result.
static struct pathname pathname_for(const struct overlayfs *overlay, struct upper_name name,
				    struct path *dir)
{
	*dir = upper_path(overlay, name.dir);
	return (struct pathname){ overlay->fs.account, overlay->cred, .start = dir,
				  .text = name.text };
}

long upper_create(struct overlayfs *overlay, struct upper_name name, const struct new_inode *spec,
		  struct dentry **out)
{
	struct path dir;
	struct pathname pathname = pathname_for(overlay, name, &dir);
	OWNED(cred) owner = NULL;
	if (spec->uid != overlay->cred->fsuid || spec->gid != overlay->cred->fsgid) {
		if (!(pathname.cred = owner = cred_copy(overlay->fs.account, overlay->cred)))
			return -ENOMEM;
		owner->fsuid = spec->uid;
		owner->fsgid = spec->gid;
	}
	OWNED_PATH(made);
	TRY(path_make(&pathname, *spec, &made));
	if (out)
		*out = dentry_get(made.dentry);
	return 0;
}

long upper_create_whiteout(struct overlayfs *overlay, struct upper_name name)
{
	struct new_inode spec = { S_IFCHR, overlay->cred->fsuid, overlay->cred->fsgid,
				  .open_flags = -1 };
	return upper_create(overlay, name, &spec, NULL);
}

long upper_link(struct overlayfs *overlay, struct upper_name name, struct dentry *target)
{
	struct path dir, file = upper_path(overlay, target);
	struct pathname pathname = pathname_for(overlay, name, &dir);
	return path_link(&file, &pathname);
}

long upper_rename(struct overlayfs *overlay, struct upper_name from, struct upper_name to,
		  unsigned flags)
{
	struct path old_dir, new_dir;
	struct pathname old = pathname_for(overlay, from, &old_dir);
	struct pathname new = pathname_for(overlay, to, &new_dir);
	return path_rename(&old, &new, flags);
}

// Goes `depth` directories down at most.
static long clear(struct overlayfs *overlay, struct dentry *dir, bool only_whiteouts, int depth);

static long remove_tree(struct overlayfs *overlay, struct upper_name name, int depth)
{
	OWNED(dentry) victim = NULL;
	TRY(layer_lookup(overlay, name.dir, name.text, &victim));
	if (!victim)
		return -ENOENT;
	struct path dir;
	struct pathname pathname = pathname_for(overlay, name, &dir);
	if (!inode_is_dir(victim->inode))
		return path_unlink(&pathname);
	long result = path_rmdir(&pathname);
	if (result != -ENOTEMPTY || !depth)
		return result;
	return clear(overlay, victim, false, depth - 1) ?: path_rmdir(&pathname);
}

static long clear(struct overlayfs *overlay, struct dentry *dir, bool only_whiteouts, int depth)
{
	NAMES(listing);
	TRY(names_add(&listing, overlay, (struct real){ &overlay->upper, dir }));
	TREE_FOR_EACH(entry, &listing.entries, struct listed, node)
		if (entry->is_whiteout || !only_whiteouts)
			TRY(remove_tree(overlay, (struct upper_name){ dir, entry->name }, depth));
	return 0;
}

long upper_remove(struct overlayfs *overlay, struct upper_name name)
{
	enum { DEPTH = 3 }; // as far as any overlay leaves something in its work directory
	return remove_tree(overlay, name, DEPTH);
}

long upper_clear_whiteouts(struct overlayfs *overlay, struct dentry *dir)
{
	return clear(overlay, dir, true, 0);
}

long upper_set_opaque(struct overlayfs *overlay, struct dentry *dir)
{
	if (overlay->has_user_xattrs)
		TRY(inode_may(dir->inode, overlay->cred, W_OK));
	else if (!cred_capable(overlay->cred, CAP_SYS_ADMIN))
		return -EPERM;
	char name[32];
	(void)snprintf(name, sizeof name, "%sopaque", overlayfs_xattr_prefix(overlay));
	return inode_setxattr(dir->inode, name, "y", 1, 0);
}

long upper_setattr(struct overlayfs *overlay, struct dentry *file, const struct attr_change *change)
{
	struct path path = upper_path(overlay, file);
	return path_setattr(&path, overlay->cred, change);
}

void temporary_begin(struct temporary *temporary, struct overlayfs *overlay)
{
	static _Atomic uint64_t count; // for all, since two overlays may be given one directory
	*temporary = (struct temporary){ overlay, { overlay->work, temporary->text } };
	(void)snprintf(temporary->text, sizeof temporary->text, "#%" PRIx64, ++count);
}

void temporary_end(struct temporary *temporary)
{
	if (temporary->name.dir)
		IGNORE(upper_remove(temporary->overlay, temporary->name));
}

long temporary_install(struct temporary *temporary, struct upper_name name, unsigned flags)
{
	TRY(upper_rename(temporary->overlay, temporary->name, name, flags));
	if (!(flags & RENAME_EXCHANGE))
		temporary->name.dir = NULL;
	return 0;
}

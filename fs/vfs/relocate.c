// Finding a directory that the host has moved, for getcwd and "..". Its entry stays where it was
// until the old name is looked up, and then counts as removed.
#include <string.h>

#include "fs/vfs/internal.h"

// Gives the parent and name of the first entry from `at` upwards that is due to be looked up again.
static struct dentry *parent_if_due(const struct path *path, uint64_t horizon, struct dentry *at,
				    char *name)
{
	DCACHE_READ();
	for (; at->parent && at != path->mount->root; at = at->parent) {
		const struct inode *dir = at->parent->inode;
		if (dir->ops->locate && (dir->is_volatile || dir->expires) &&
		    at->checked_at <= horizon) {
			*(char *)mempcpy(name, at->name, at->name_len) = '\0';
			return dentry_get(at->parent);
		}
	}
	return NULL;
}

static bool is_in_place(const struct path *path)
{
	uint64_t horizon = lookup_horizon();
	char name[ABI_NAME_MAX + 1];
	OWNED(dentry) at = dentry_get(path->dentry);
	for (;;) {
		OWNED(dentry) parent = parent_if_due(path, horizon, at, name);
		OWNED(dentry) found = NULL;
		if (!parent)
			break;
		// The "." says that its times are not wanted.
		IGNORE(dentry_lookup(parent, &(struct lookup){ name, ".", -1 }, &found));
		SWAP(at, parent);
	}
	DCACHE_READ();
	return path->dentry->cached || !path->dentry->parent;
}

static struct dentry *top_of(struct dentry *dentry)
{
	DCACHE_READ();
	while (dentry->parent)
		dentry = dentry->parent;
	return dentry_get(dentry);
}

bool path_relocate(const struct path *path, struct path *out)
{
	struct inode *dir = path_inode(path);
	if (!inode_is_dir(dir) || !dir->ops->locate || dir->removed || is_in_place(path))
		return false;
	char text[ABI_PATH_MAX];
	if (dir->ops->locate(dir, text) < 0)
		return false;
	OWNED(dentry) at = top_of(path->dentry);
	for (char *rest = text; rest;) {
		const char *name = strsep(&rest, "/");
		OWNED(dentry) next = NULL;
		if (strlen(name) > ABI_NAME_MAX ||
		    dentry_lookup(at, &(struct lookup){ name, rest ?: "", -1 }, &next) < 0)
			return false;
		SWAP(at, next);
	}
	DCACHE_READ();
	if (at->inode->attr.ino != dir->attr.ino || at->inode->attr.dev != dir->attr.dev ||
	    !dentry_is_within_locked(at, path->mount->root))
		return false;
	*out = (struct path){ mount_get(path->mount), MOVE(at) };
	return true;
}

void fs_context_relocate_cwd(struct fs_context *fs)
{
	OWNED_PATH(old);
	OWNED_PATH(moved);
	old = fs_context_cwd(fs);
	if (!path_relocate(&old, &moved))
		return;
	DCACHE_WRITE();
	if (!path_equal(&fs->cwd, &old))
		return;
	SWAP(fs->cwd, moved);
	views_forget_cwds_locked();
}

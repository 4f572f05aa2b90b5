// Dentries and paths in a snapshot. A dentry is its parent and its name, and is looked up again.
// One that has left its directory, or that never had one, brings its inode along.
#include "fs/vfs/internal.h"
#include "fs/vfs/snapshot.h"

static const struct snapshot_kind dentry_kind;

long snapshot_name(struct snapshot *s, const char **name)
{
	TRY(snapshot_string(s, name, ABI_NAME_MAX));
	return SNAP_CHECK(s, **name && !strchr(*name, '/') && strcmp(*name, ".") != 0 &&
				     strcmp(*name, "..") != 0);
}

static long code_root(struct snapshot *s, struct dentry **dentry)
{
	struct mount *given = s->loading ? NULL : mount_given_with_top(s->first_mounts, *dentry);
	TRY(snapshot_optional(s, &mount_kind, &given, NULL));
	if (given) {
		*dentry = *dentry ?: dentry_get(dentry_top(given->root));
		return 0;
	}
	const char *name = *dentry ? (*dentry)->name : NULL;
	struct inode *inode = *dentry ? (*dentry)->inode : NULL;
	TRY(snapshot_string(s, &name, ABI_NAME_MAX));
	TRY(snapshot_inode(s, &inode));
	*dentry = *dentry ?: dentry_new_root(s->account, inode, name);
	if (!*dentry)
		return -ENOMEM;
	__auto_type code_contents = inode->fs->ops->snapshot;
	return code_contents && inode_is_dir(inode) ? code_contents(s, inode) : 0;
}

static long look_up(struct dentry *dir, const char *name, struct dentry **out)
{
	return dentry_lookup(dir, &(struct lookup){ name, "", -1 }, out);
}

// The cache may have let go of a name that is still there.
static bool is_named(struct dentry *dentry)
{
	OWNED(dentry) found = NULL;
	return look_up(dentry->parent, dentry->name, &found) == 0 && found->inode == dentry->inode;
}

static long code_dentry(struct snapshot *s, void **object, void *context)
{
	struct dentry *dentry = *object, *parent = dentry ? dentry->parent : NULL;
	TRY(snapshot_optional(s, &dentry_kind, &parent, NULL));
	if (!parent)
		return code_root(s, (struct dentry **)object);
	const char *name = dentry ? dentry->name : NULL;
	TRY(snapshot_string(s, &name, ABI_NAME_MAX));
	if (TRY(snapshot_flag(s, dentry && is_named(dentry)))) {
		TRY(SNAP_CHECK(s, *name && !strchr(name, '/') && strcmp(name, ".") != 0 &&
					  strcmp(name, "..") != 0));
		long result = dentry ? 0 : look_up(parent, name, (struct dentry **)object);
		return result < 0 ? snapshot_refuse(s, "it has '%s' in '%s' in use: %s", name,
						    parent->name, strerrordesc_np(-result))
				  : 0;
	}
	struct inode *inode = dentry ? dentry->inode : NULL;
	if (inode && !inode->ops->saved_as)
		return snapshot_refuse(s, "'%s' in '%s' is in use, but the host has removed it",
				       name, parent->name);
	TRY(snapshot_inode_in(s, parent->inode, &inode));
	TRY(SNAP_CHECK(s, inode->fs == parent->inode->fs && inode_is_dir(parent->inode)));
	return (*object = dentry ?: dentry_new_unlinked(parent, inode, name)) ? 0 : -ENOMEM;
}

static void put_dentry(void *dentry)
{
	dentry_put(dentry);
}

static const struct snapshot_kind dentry_kind = { "dentry", .code = code_dentry,
						  .put = put_dentry };

// A path can be deeper than objects may nest, so its new dentries are listed from the top down.
long snapshot_dentry(struct snapshot *s, struct dentry **dentry)
{
	size_t count = 0;
	for (struct dentry *at = s->loading ? NULL : (*dentry)->parent;
	     at && !snapshot_knows(s, &dentry_kind, at); at = at->parent)
		count++;
	SCRATCH struct dentry **above =
		count ? NEW_ARRAY(&kernel_account, struct dentry *, count) : NULL;
	if (count && !above)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		above[i] = (i ? above[i - 1] : *dentry)->parent;
	while (TRY(snapshot_flag(s, count))) {
		struct dentry *next = count ? above[--count] : NULL;
		TRY(snapshot_object(s, &dentry_kind, &next, NULL));
	}
	return snapshot_object(s, &dentry_kind, dentry, NULL);
}

long snapshot_path(struct snapshot *s, struct path *path)
{
	struct mount *mount = !s->loading && path->mount->root ? path->mount : NULL;
	TRY(snapshot_optional(s, &mount_kind, &mount, NULL));
	TRY(snapshot_dentry(s, &path->dentry));
	if (!s->loading)
		return 0;
	path->mount = mount ?: anonymous_mount(path_inode(path));
	return SNAP_CHECK(s, mount ? mount->fs == path_inode(path)->fs : !path->dentry->parent);
}

static long code_fs_context(struct snapshot *s, void **object, void *context)
{
	struct fs_context *fs = *object;
	struct path root = fs ? fs->root : (struct path){ NULL }, cwd = fs ? fs->cwd : root;
	TRY(snapshot_path(s, &root));
	TRY(snapshot_path(s, &cwd));
	TRY(SNAP_CHECK(s, root.mount->root && cwd.mount->root && inode_is_dir(path_inode(&root)) &&
				  inode_is_dir(path_inode(&cwd))));
	if (s->loading) {
		if (!(fs = *object = fs_context_new(s->account, &root)))
			return -ENOMEM;
		fs_context_set_cwd(fs, &cwd);
	}
	return SNAP(s, fs->umask);
}

DEFINE_SNAPSHOT_KIND(fs_context, .code = code_fs_context);

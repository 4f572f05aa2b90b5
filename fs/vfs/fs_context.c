// A task's root, working directory and umask.
#include "fs/vfs/internal.h"
#include "fs/vfs/notify.h"

struct list fs_contexts;

static struct path place_get(const struct path *path)
{
	notify_hold(path_inode(path));
	return path_get(path);
}

static void place_put(struct path *place)
{
	notify_drop_hold(path_inode(place));
	path_put(place);
}

static struct fs_context *context_new_locked(struct account *account, const struct path *root,
					     const struct path *cwd, mode_t umask)
{
	struct fs_context *fs = NEW(account, struct fs_context);
	if (!fs)
		return NULL;
	ref_init(&fs->ref);
	fs->umask = umask;
	fs->root = place_get(root);
	fs->cwd = place_get(cwd);
	fs->cwd_serial = lookup_serial();
	list_append(&fs_contexts, &fs->node);
	return fs;
}

struct fs_context *fs_context_new(struct account *account, const struct path *root)
{
	GUARD(&dcache_lock);
	return context_new_locked(account, root, root, S_IWGRP | S_IWOTH);
}

struct fs_context *fs_context_copy(struct account *account, struct fs_context *fs)
{
	GUARD(&dcache_lock);
	return context_new_locked(account, &fs->root, &fs->cwd, fs->umask);
}

void fs_context_put(struct fs_context *fs)
{
	if (!ref_put(&fs->ref))
		return;
	mutex_lock(&dcache_lock);
	list_remove(&fs_contexts, &fs->node);
	mutex_unlock(&dcache_lock);
	place_put(&fs->root);
	place_put(&fs->cwd);
	mem_free(fs);
}

struct path fs_context_root(struct fs_context *fs)
{
	DCACHE_READ();
	return path_get(&fs->root);
}

struct path fs_context_cwd(struct fs_context *fs)
{
	DCACHE_READ();
	return path_get(&fs->cwd);
}

void fs_context_set_root(struct fs_context *fs, const struct path *root)
{
	CLEANUP(place_put) struct path old = { NULL };
	DCACHE_WRITE();
	old = fs->root;
	fs->root = place_get(root);
	if (!path_equal(&old, root))
		views_leave_root_locked(&old);
}

void fs_context_set_cwd(struct fs_context *fs, const struct path *cwd)
{
	CLEANUP(place_put) struct path old = { NULL };
	DCACHE_WRITE();
	old = fs->cwd;
	fs->cwd = place_get(cwd);
	fs->cwd_serial = lookup_serial();
	if (fs->ref.count > 1)
		views_forget_cwds_locked();
}

static struct path namespace_root(struct mount_ns *ns)
{
	GUARD(&dcache_lock);
	struct path root = mount_root(ns->root);
	path_descend_locked(&root);
	return path_get(&root);
}

void fs_context_enter(struct fs_context *fs, struct mount_ns *ns)
{
	OWNED_PATH(root);
	root = namespace_root(ns);
	fs_context_set_root(fs, &root);
	fs_context_set_cwd(fs, &root);
}

bool fs_context_is_chrooted(struct fs_context *fs, struct mount_ns *ns)
{
	OWNED_PATH(root);
	root = namespace_root(ns);
	GUARD(&dcache_lock);
	return !path_equal(&root, &fs->root);
}

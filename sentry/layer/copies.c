// Trust: the guest chose the tree, so nothing recurses, and the longest path bounds the depth.
#include "sentry/layer/copies.h"

#include <linux/magic.h>
#include <string.h>

#include "base/text.h"
#include "fs/goferfs/goferfs.h"
#include "fs/vfs/file.h"
#include "fs/vfs/mount.h"

// A directory that is being searched.
struct level {
	struct level *outer;
	struct dentry *dir;
	size_t path_len;
	struct dir_sink sink;
	struct text names; // each with a NUL
	size_t next;
};

struct search {
	struct level *innermost;
	char path[ABI_PATH_MAX];
};

bool copies_may_be_in(const struct mount *mount)
{
	return mount->fs->ops->magic == TMPFS_MAGIC && !(mount->flags & MS_RDONLY) &&
	       inode_is_dir(mount->root->inode) && !overlay_holds(mount->root->inode);
}

long copies_open(struct inode *inode, struct file **out)
{
	OWNED(cred) cred = cred_new(&kernel_account, 0, 0, 0);
	return cred ? file_open_layer(&kernel_account, cred, inode, O_RDONLY, out) : -ENOMEM;
}

static bool take_name(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type,
		      off_t next)
{
	if (type == S_IFREG || type == S_IFDIR)
		text_append(&container_of(sink, struct level, sink)->names, name, strlen(name) + 1);
	return true;
}

static long enter(struct search *search, struct dentry *dir)
{
	struct level *level = NEW(&kernel_account, struct level);
	if (!level)
		return -ENOMEM;
	*level = (struct level){ search->innermost, dentry_get(dir), strlen(search->path),
				 .sink = { 0, take_name }, .names = { &kernel_account } };
	search->innermost = level;
	OWNED(file) listing = NULL;
	TRY(copies_open(dir->inode, &listing));
	TRY(listing->ops->readdir(listing, &level->sink));
	return level->names.failed ? -ENOMEM : 0;
}

static void leave(struct search *search)
{
	SCRATCH struct level *level = search->innermost;
	search->innermost = level->outer;
	dentry_put(level->dir);
	text_free(&level->names);
}

static void search_end(struct search *search)
{
	while (search->innermost)
		leave(search);
}

static long visit_next(struct search *search, struct change_visitor *visitor)
{
	struct level *level = search->innermost;
	const char *name = level->names.data + level->next;
	size_t size = strlen(name) + 1;
	level->next += size;
	if (level->path_len + 1 + size > sizeof search->path) {
		if (visitor->skip)
			visitor->skip(visitor, name, -ENAMETOOLONG);
		return 0;
	}
	search->path[level->path_len] = '/';
	memcpy(search->path + level->path_len + 1, name, size);
	OWNED(dentry) entry = NULL;
	long found = dentry_lookup(level->dir, &(struct lookup){ name, "", -1 }, &entry);
	if (found < 0)
		return found == -ENOENT ? 0 : found;
	if (inode_is_dir(entry->inode))
		return enter(search, entry);
	struct attr attr;
	TRY(inode_getattr(entry->inode, false, &attr));
	if (!attr.size || !goferfs_may_have_removed(name, attr.size))
		return 0;
	return visitor->visit(
		visitor, &(struct overlay_change){ search->path, entry->inode, .is_new = true });
}

long copies_visit(struct dentry *root, struct change_visitor *visitor)
{
	if (!goferfs_removal_count())
		return 0;
	CLEANUP(search_end) struct search search = { NULL };
	TRY(enter(&search, root));
	while (search.innermost) {
		if (search.innermost->next < search.innermost->names.len)
			TRY(visit_next(&search, visitor));
		else
			leave(&search);
	}
	return 0;
}

#include "fs/vfs/public_paths.h"

#include <string.h>

#include "fs/vfs/internal.h"

#define SEARCH_FOR_ALL (S_IXUSR | S_IXGRP | S_IXOTH)

static struct list watches;

static bool is_plain_to_search(const struct inode *dir)
{
	return !dir->is_volatile && !dir->ops->permission && !dir->acl_hints &&
	       (READ_ONCE(dir->attr.mode) & SEARCH_FOR_ALL) == SEARCH_FOR_ALL;
}

// The cache holds no entry for "", "." or "..".
bool path_is_public_locked(const struct fs_context *fs, const char *text)
{
	struct path at = fs->root;
	uint64_t horizon = lookup_horizon();
	while (*text == '/' && is_plain_to_search(path_inode(&at))) {
		size_t len = strcspn(++text, "/");
		at.dentry = dentry_find_locked(at.dentry, text, len, 0, horizon);
		if (!at.dentry || !at.dentry->inode || !inode_is_dir(at.dentry->inode))
			return false;
		path_descend_locked(&at);
		text += len;
		if (!*text)
			return true;
	}
	return false;
}

void public_paths_watch_locked(struct public_paths_watch *watch, _Atomic uint32_t *word)
{
	watch->word = word;
	if (!watch->node.linked)
		list_append(&watches, &watch->node);
}

void public_paths_unwatch_locked(struct public_paths_watch *watch)
{
	if (!watch->node.linked)
		return;
	*watch->word = 0;
	list_remove(&watches, &watch->node);
}

void public_paths_invalidate_locked(void)
{
	LIST_FOR_EACH(watch, &watches, struct public_paths_watch, node)
		public_paths_unwatch_locked(watch);
}

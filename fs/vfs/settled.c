#include "fs/vfs/settled.h"

#include <string.h>

#include "fs/vfs/internal.h"

#define SEARCH_FOR_ALL (S_IXUSR | S_IXGRP | S_IXOTH)

static struct settled_watches {
	struct list list;
	_Atomic size_t count; // for a look without the lock
} directories, statuses;
static _Atomic uint32_t epoch_now = 1; // stays odd

static bool is_plain_to_search(const struct inode *dir)
{
	return !dir->is_volatile && !dir->ops->permission &&
	       (READ_ONCE(dir->attr.mode) & SEARCH_FOR_ALL) == SEARCH_FOR_ALL;
}

// The cache holds no entry for "", "." or "..".
bool directory_is_settled_locked(const struct fs_context *fs, const char *text)
{
	struct path at = fs->root;
	while (*text == '/' && is_plain_to_search(path_inode(&at))) {
		size_t len = strcspn(++text, "/");
		at.dentry = dentry_find_locked(at.dentry, text, len, 0);
		if (!at.dentry || !at.dentry->inode || !inode_is_dir(at.dentry->inode))
			return false;
		path_descend_locked(&at);
		text += len;
		if (!*text)
			return true;
	}
	return false;
}

static void watch_begin_locked(struct settled_watches *watches, struct settled_watch *watch,
			       _Atomic uint32_t *word)
{
	watch->word = word;
	if (watch->among)
		return;
	watch->among = watches;
	list_append(&watches->list, &watch->node);
	watches->count++;
}

void settled_watch_end_locked(struct settled_watch *watch)
{
	struct settled_watches *watches = MOVE(watch->among);
	if (!watches)
		return;
	*watch->word = 0;
	list_remove(&watches->list, &watch->node);
	watches->count--;
}

static void end_all_locked(struct settled_watches *watches)
{
	LIST_FOR_EACH(watch, &watches->list, struct settled_watch, node)
		settled_watch_end_locked(watch);
}

void directories_watch_locked(struct settled_watch *watch, _Atomic uint32_t *word)
{
	watch_begin_locked(&directories, watch, word);
}

void directories_unsettle_locked(void)
{
	epoch_now += 2;
	end_all_locked(&directories);
	end_all_locked(&statuses);
}

uint32_t statuses_epoch(void)
{
	return epoch_now;
}

// This counts the watch and then reads the epoch; a change does the reverse. So one sees the other.
void statuses_watch(struct settled_watch *watch, _Atomic uint32_t *word, uint32_t epoch)
{
	GUARD(&dcache_lock);
	watch_begin_locked(&statuses, watch, word);
	if (epoch == epoch_now)
		atomic_store_explicit(word, epoch, memory_order_relaxed);
	else
		settled_watch_end_locked(watch);
}

void statuses_unsettle(void)
{
	epoch_now += 2;
	if (!statuses.count)
		return;
	GUARD(&dcache_lock);
	end_all_locked(&statuses);
}

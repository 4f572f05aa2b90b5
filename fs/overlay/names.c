// The names in which a directory differs from its lower one.
#include <stdio.h>
#include <string.h>

#include "fs/overlay/layered.h"

enum { LINKS_MAX = 65000 };

static uint64_t hash_of(const struct layered *dir, const char *name)
{
	return directory_hash_name(&dir->inode, name, strlen(name), 0);
}

struct entry *entry_find(const struct layered *dir, const char *name)
{
	if (!dir->entries.count)
		return NULL;
	HASH_FOR_EACH(entry, &dir->entries, hash_of(dir, name), struct entry, hash_node)
		if (strlen(entry->name) == strlen(name) &&
		    directory_names_match(&dir->inode, entry->name, name, strlen(name)))
			return entry;
	return NULL;
}

static void entry_free(struct layered *dir, struct entry *entry)
{
	hash_remove(&dir->entries, &entry->hash_node);
	tree_remove(&dir->ordered, &entry->order_node);
	mem_free(entry);
}

void entries_free(struct layered *dir)
{
	TREE_FOR_EACH(entry, &dir->ordered, struct entry, order_node)
		entry_free(dir, entry);
}

void entry_point(struct entry *entry, struct layered *file)
{
	struct layered *old = entry->file;
	entry->file = file;
	entry->is_settled = false;
	if (file)
		layered_changed(file, 1);
	if (old)
		layered_changed(old, -1);
}

void entry_discard(struct layered *dir, struct entry *entry)
{
	entry_point(entry, NULL);
	entry_free(dir, entry);
}

struct entry *entry_prepare(struct layered *dir, const char *name, struct inode *present)
{
	struct entry *entry = entry_find(dir, name);
	if (entry)
		return entry;
	size_t size = strlen(name) + 1;
	struct account *account = dir->inode.fs->account;
	// A name that exists can be removed even when no new one fits.
	entry = present ? NEW_FLEX(account, struct entry, name, size)
			: mem_alloc_object(account, USE_NAMES, sizeof *entry + size);
	if (!entry)
		return NULL;
	memcpy(entry->name, name, size);
	entry->hides_lower = entry->covers_lower = present;
	hash_insert(&dir->entries, &entry->hash_node, hash_of(dir, name));
	tree_insert(&dir->ordered, &entry->order_node, dir->next_serial++);
	layered_changed(dir, 0);
	entry_point(entry, present ? layered_of(present) : NULL);
	return entry;
}

static void count_links(struct inode *inode, int change)
{
	GUARD(&inode->attr_lock);
	inode->attr.ctime = attr_now();
	if (change > 0 || inode->attr.nlink)
		WRITE_ONCE(inode->attr.nlink, inode->attr.nlink + (uint32_t)change);
}

static void count_name_lost(struct inode *victim)
{
	count_links(victim, inode_is_dir(victim) ? -(int)READ_ONCE(victim->attr.nlink) : -1);
}

// Some hosts give every directory one link, which says that they do not count subdirectories.
static void directory_touch(struct inode *dir, int subdirectories)
{
	GUARD(&dir->attr_lock);
	dir->attr.mtime = dir->attr.ctime = attr_now();
	if (dir->attr.nlink >= 2)
		WRITE_ONCE(dir->attr.nlink, MAX(dir->attr.nlink + (uint32_t)subdirectories, 2U));
}

// Makes the entry lead to `file`, or nowhere.
static void entry_change(struct layered *dir, struct entry *entry, struct inode *file)
{
	bool had_directory = entry->file && inode_is_dir(&entry->file->inode);
	directory_touch(&dir->inode, (file && inode_is_dir(file)) - had_directory);
	struct layered *former = entry->file;
	entry_point(entry, file ? layered_of(file) : NULL);
	if (former && entry->covers_lower)
		layered_note_base_locked(former, dir, entry->name);
	if (former)
		layered_record_locked(former);
	entry_record_locked(dir, entry);
	entry->is_changed = true;
	if (!file && !entry->hides_lower)
		entry_free(dir, entry);
}

long overlay_lookup(struct inode *inode, const struct lookup *lookup, struct inode **out)
{
	struct layered *dir = layered_of(inode);
	TRY(layered_settle(dir));
	struct entry *entry = entry_find(dir, lookup->name);
	if (entry && entry->is_settled) {
		entry_review(dir, entry, lookup->rest);
		entry = entry_find(dir, lookup->name);
	}
	if (entry ? !entry->file : !dir->lower)
		return -ENOENT;
	if (entry) {
		*out = inode_get(&entry->file->inode);
		return 0;
	}
	struct lookup below = { lookup->name, lookup->rest, lookup->open_flags };
	OWNED(dentry) lower = NULL;
	TRY(dentry_lookup(dir->lower, &below, &lower));
	return layered_of_lower(overlay_of(dir), lower, out);
}

long overlay_link(struct inode *inode, const char *name, struct inode *target)
{
	struct layered *dir = layered_of(inode);
	if (READ_ONCE(target->attr.nlink) >= LINKS_MAX)
		return -EMLINK;
	TRY(layered_reserve(dir, LOG_TO_ADD));
	struct entry *entry = entry_prepare(dir, name, NULL);
	if (!entry)
		return -ENOSPC;
	CHANGELOG_BATCH(overlay_of(dir)->log);
	count_links(target, 1);
	entry_change(dir, entry, target);
	return 0;
}

long overlay_create(struct inode *dir, const char *name, const struct new_inode *spec,
		    struct inode **out)
{
	OWNED(inode) made = NULL;
	TRY(layered_new(overlay_of(layered_of(dir)), spec, &made));
	made->ignores_case = dir->ignores_case;
	if (name)
		TRY(overlay_link(dir, name, made));
	*out = MOVE(made);
	return 0;
}

long overlay_remove(struct inode *inode, const char *name, struct inode *victim)
{
	struct layered *dir = layered_of(inode);
	if (inode_is_dir(victim))
		TRY(layered_check_empty(layered_of(victim)));
	struct entry *entry = entry_prepare(dir, name, victim);
	if (!entry)
		return -ENOMEM;
	TRY(layered_reserve(dir, LOG_TO_FREE));
	CHANGELOG_BATCH(overlay_of(dir)->log);
	count_name_lost(victim);
	entry_change(dir, entry, NULL);
	return 0;
}

long overlay_rename(const struct rename *rename)
{
	struct layered *old_dir = layered_of(rename->old_dir);
	struct layered *new_dir = layered_of(rename->new_dir);
	bool exchange = rename->flags & RENAME_EXCHANGE;
	if (!exchange && rename->replaced && inode_is_dir(rename->replaced))
		TRY(layered_check_empty(layered_of(rename->replaced)));
	TRY(layered_reserve(new_dir, LOG_TO_ALTER));
	struct entry *from = entry_prepare(old_dir, rename->old_name, rename->moved);
	struct entry *to = from ? entry_prepare(new_dir, rename->new_name, rename->replaced) : NULL;
	if (!to)
		return -ENOSPC;
	layered_digest_lower(layered_of(rename->moved));
	if (rename->replaced)
		layered_digest_lower(layered_of(rename->replaced));
	CHANGELOG_BATCH(overlay_of(new_dir)->log);
	count_links(rename->moved, 0);
	if (exchange)
		count_links(rename->replaced, 0);
	else if (rename->replaced)
		count_name_lost(rename->replaced);
	entry_change(new_dir, to, rename->moved);
	entry_change(old_dir, from, exchange ? rename->replaced : NULL);
	return 0;
}

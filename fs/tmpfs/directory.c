// tmpfs directories. An entry keeps the position that it was given, so a scan skips no survivor.
#include <stdio.h>
#include <string.h>

#include "fs/tmpfs/node.h"

struct entry {
	struct hash_node hash_node;
	struct tree_node position;
	struct inode *inode; // holds a reference
	char name[];
};

static void entry_put(struct entry *entry)
{
	inode_put(entry->inode);
	mem_free(entry);
}
DEFINE_OWNED(entry)

static struct entry *entry_new(struct inode *dir, const char *name, struct inode *inode)
{
	size_t size = strlen(name) + 1;
	struct entry *entry = mem_alloc_object(dir->fs->account, USE_NAMES, sizeof *entry + size);
	if (!entry)
		return NULL;
	memcpy(entry->name, name, size);
	entry->inode = inode_get(inode);
	return entry;
}

static uint64_t name_hash(const char *name)
{
	return hash_bytes(name, strlen(name), 0);
}

static struct entry *entry_find_locked(struct inode *dir, const char *name)
{
	HASH_FOR_EACH(entry, &node_of(dir)->directory.by_name, name_hash(name), struct entry,
		      hash_node)
		if (!strcmp(entry->name, name))
			return entry;
	return NULL;
}

// `change` is 1 when `dir` gains a name for `inode`, and -1 when it loses one.
static void count_link(struct inode *dir, struct inode *inode, int change)
{
	struct timespec now = attr_now();
	{
		GUARD(&inode->attr_lock);
		inode->attr.nlink += (uint32_t)change;
		inode->attr.ctime = now;
	}
	GUARD(&dir->attr_lock);
	dir->attr.nlink += inode_is_dir(inode) ? (uint32_t)change : 0;
	dir->attr.size += change * TMPFS_ENTRY_SIZE;
	dir->attr.mtime = dir->attr.ctime = now;
}

static void entry_link_locked(struct inode *dir, struct entry *entry)
{
	struct tmpfs_directory *directory = &node_of(dir)->directory;
	hash_insert(&directory->by_name, &entry->hash_node, name_hash(entry->name));
	tree_insert(&directory->by_position, &entry->position,
		    (uint64_t)++directory->last_position);
	count_link(dir, entry->inode, 1);
}

static void entry_unlink(struct tmpfs_directory *directory, struct entry *entry)
{
	hash_remove(&directory->by_name, &entry->hash_node);
	tree_remove(&directory->by_position, &entry->position);
}

// Takes the name away for good, and passes the entry to the caller.
static long entry_remove_locked(struct inode *dir, struct entry *entry, struct entry **out)
{
	struct inode *inode = entry->inode;
	if (inode_is_dir(inode) && node_of(inode)->directory.by_name.count)
		return -ENOTEMPTY;
	entry_unlink(&node_of(dir)->directory, entry);
	count_link(dir, inode, -1);
	if (inode_is_dir(inode)) {
		GUARD(&inode->attr_lock);
		inode->attr.nlink = 0;
	}
	*out = entry;
	return 0;
}

static long directory_lookup(struct inode *dir, const struct lookup *lookup, struct inode **out)
{
	GUARD(&tmpfs_of(dir)->lock);
	struct entry *entry = entry_find_locked(dir, lookup->name);
	if (!entry)
		return -ENOENT;
	*out = inode_get(entry->inode);
	return 0;
}

static long directory_link(struct inode *dir, const char *name, struct inode *target)
{
	OWNED(entry) entry = entry_new(dir, name, target);
	if (!entry)
		return -ENOSPC;
	GUARD(&tmpfs_of(dir)->lock);
	if (READ_ONCE(dir->attr.nlink) == 0)
		return -ENOENT;
	if (entry_find_locked(dir, name))
		return -EEXIST;
	entry_link_locked(dir, MOVE(entry));
	return 0;
}

static long directory_create(struct inode *dir, const char *name, const struct new_inode *spec,
			     struct inode **out)
{
	OWNED(inode) inode = NULL;
	TRY(tmpfs_node_new(tmpfs_of(dir), spec, &inode));
	if (name)
		TRY(directory_link(dir, name, inode));
	*out = MOVE(inode);
	return 0;
}

static long directory_remove(struct inode *dir, const char *name, struct inode *victim)
{
	OWNED(entry) removed = NULL;
	GUARD(&tmpfs_of(dir)->lock);
	struct entry *entry = entry_find_locked(dir, name);
	return entry ? entry_remove_locked(dir, entry, &removed) : -ENOENT;
}

static long directory_exchange(const struct rename *rename)
{
	GUARD(&tmpfs_of(rename->old_dir)->lock);
	struct entry *source = entry_find_locked(rename->old_dir, rename->old_name);
	struct entry *target = entry_find_locked(rename->new_dir, rename->new_name);
	if (!source || !target)
		return -ENOENT;
	count_link(rename->old_dir, target->inode, 1);
	count_link(rename->new_dir, source->inode, 1);
	count_link(rename->old_dir, source->inode, -1);
	count_link(rename->new_dir, target->inode, -1);
	SWAP(source->inode, target->inode);
	return 0;
}

static long directory_rename(const struct rename *rename)
{
	if (rename->flags & RENAME_EXCHANGE)
		return directory_exchange(rename);
	OWNED(entry) fresh = entry_new(rename->new_dir, rename->new_name, rename->moved);
	OWNED(entry) old = NULL;
	OWNED(entry) replaced = NULL;
	if (!fresh)
		return -ENOSPC;
	GUARD(&tmpfs_of(rename->old_dir)->lock);
	struct entry *source = entry_find_locked(rename->old_dir, rename->old_name);
	struct entry *target = entry_find_locked(rename->new_dir, rename->new_name);
	if (!source || source->inode != rename->moved)
		return -ENOENT;
	if (target == source)
		return 0;
	if (target)
		TRY(entry_remove_locked(rename->new_dir, target, &replaced));
	entry_link_locked(rename->new_dir, MOVE(fresh));
	entry_unlink(&node_of(rename->old_dir)->directory, source);
	count_link(rename->old_dir, source->inode, -1);
	old = source;
	return 0;
}

// Newest first, as on Linux: a scan ends even if it makes entries as it goes. Position n > 0 stands
// for the entries before the nth. The lock is dropped around the sink, which may be an overlay's.
static long directory_read(struct file *file, struct dir_sink *sink)
{
	struct inode *dir = file->layer;
	for (;;) {
		char name[ABI_NAME_MAX + 1];
		mutex_lock(&tmpfs_of(dir)->lock);
		struct entry *entry = ITEM_OF(
			tree_at_most(&node_of(dir)->directory.by_position, (uint64_t)sink->pos - 1),
			struct entry, position);
		if (!entry) {
			mutex_unlock(&tmpfs_of(dir)->lock);
			return 0;
		}
		name[0] = '\0';
		strncat(name, entry->name, ABI_NAME_MAX);
		uint64_t ino = entry->inode->attr.ino;
		mode_t type = inode_type(entry->inode);
		off_t next = (off_t)entry->position.key;
		mutex_unlock(&tmpfs_of(dir)->lock);
		if (!dir_emit(sink, name, ino, type, next))
			return 0;
	}
}

struct inode *tmpfs_entry_after(struct inode *dir, off_t *position, const char **name)
{
	GUARD(&tmpfs_of(dir)->lock);
	const struct tree *entries = &node_of(dir)->directory.by_position;
	struct entry *entry =
		ITEM_OF(tree_at_least(entries, (uint64_t)*position + 1), struct entry, position);
	if (!entry)
		return NULL;
	*position = (off_t)entry->position.key;
	*name = entry->name;
	return entry->inode;
}

void tmpfs_remove_unused(struct inode *dir)
{
	struct tmpfs_directory *directory = &node_of(dir)->directory;
	TREE_FOR_EACH(entry, &directory->by_position, struct entry, position) {
		if (entry->inode->ref.count > 1)
			continue;
		OWNED(entry) removed = entry;
		GUARD(&tmpfs_of(dir)->lock);
		entry_unlink(directory, entry);
		count_link(dir, entry->inode, -1);
	}
}

static long directory_open(struct inode *inode, struct file *file)
{
	static const struct file_ops ops = { .readdir = directory_read, .sync = tmpfs_sync };
	file->ops = &ops;
	return 0;
}

// A tree can be too deep to free by recursion, so the outermost call frees the entries of all.
static void directory_release(struct inode *inode)
{
	static _Thread_local struct entry *doomed; // chained through hash_node.next
	static _Thread_local bool freeing;
	struct tmpfs_directory *directory = &node_of(inode)->directory;
	TREE_FOR_EACH(entry, &directory->by_position, struct entry, position) {
		entry_unlink(directory, entry);
		entry->hash_node.next = doomed ? &doomed->hash_node : NULL;
		doomed = entry;
	}
	tmpfs_node_free(inode);
	if (freeing)
		return;
	freeing = true;
	while (doomed) {
		struct entry *entry = doomed;
		doomed = ITEM_OF(entry->hash_node.next, struct entry, hash_node);
		entry_put(entry);
	}
	freeing = false;
}

const struct inode_ops tmpfs_directory_ops = {
	.lookup = directory_lookup,
	.create = directory_create,
	.link = directory_link,
	.remove = directory_remove,
	.rename = directory_rename,
	.open = directory_open,
	TMPFS_XATTR_OPS,
	.release = directory_release,
	.saved_as = &tmpfs_node_kind,
};

// Reading a directory. An open file lists all its layers at once, and again after a rewind.
//
// A position is a hash of the name, so it still means the same in a later listing. A stub may begin
// a scan from a name view and leave the rest to us, after the program has removed what it has read.
#include <string.h>
#include <zlib.h>

#include "fs/overlayfs/merged.h"

enum { POSITION_MASK = (1 << 30) - 1 };

struct collector {
	struct dir_sink sink;
	struct names *listing;
	struct account *account;
	struct tree added;
	bool failed;
};

static void entries_free(struct names *listing, struct tree *entries)
{
	TREE_FOR_EACH(entry, entries, struct listed, node) {
		tree_remove(entries, &entry->node);
		hash_remove(&listing->by_name, &entry->name_node);
		mem_free(entry);
	}
}

void names_free(struct names *listing)
{
	entries_free(listing, &listing->entries);
}

static bool collect(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type, off_t next)
{
	struct collector *collector = container_of(sink, struct collector, sink);
	size_t len = strlen(name);
	uint64_t hash = hash_bytes(name, len, 0);
	HASH_FOR_EACH(known, &collector->listing->by_name, hash, struct listed, name_node)
		if (!strcmp(known->name, name))
			return true;
	struct listed *entry = NEW_FLEX(collector->account, struct listed, name, len + 1);
	collector->failed = !entry;
	if (!entry)
		return false;
	entry->ino = ino;
	entry->type = type;
	memcpy(entry->name, name, len);
	hash_insert(&collector->listing->by_name, &entry->name_node, hash);
	tree_insert(&collector->added, &entry->node,
		    crc32(0, (const Bytef *)name, (uInt)len) & POSITION_MASK);
	return true;
}

static long examine(struct overlayfs *overlay, struct real dir, struct listed *entry)
{
	entry->ino = overlayfs_ino(overlay, dir.layer, entry->ino);
	if (entry->type && entry->type != S_IFCHR)
		return 0;
	OWNED(dentry) found = NULL;
	TRY(layer_lookup(overlay, dir.dentry, entry->name, &found));
	entry->is_whiteout = found && is_whiteout(found->inode);
	entry->type = found ? inode_type(found->inode) : entry->type;
	return 0;
}

long names_add(struct names *listing, struct overlayfs *overlay, struct real dir)
{
	OWNED(file) file = NULL;
	TRY(real_open(overlay, dir, O_RDONLY, true, &file));
	struct collector collector = { { .take = collect }, listing, overlay->fs.account };
	long result = file->ops->readdir ? file->ops->readdir(file, &collector.sink) : 0;
	if (collector.failed)
		result = -ENOMEM;
	// The layer's locks have been dropped by now.
	TREE_FOR_EACH(entry, &collector.added, struct listed, node) {
		uint64_t position = entry->node.key;
		tree_remove(&collector.added, &entry->node);
		tree_insert(&listing->entries, &entry->node, position);
		result = result ?: examine(overlay, dir, entry);
	}
	return result;
}

// Leaves out the whiteouts, and gives each name a position of its own.
static long names_fill(struct names *listing, struct merged *dir)
{
	struct overlayfs *overlay = overlayfs_of(dir);
	if (dir->upper)
		TRY(names_add(listing, overlay, merged_top(dir)));
	for (size_t i = 0; i < merged_lower_count(dir); i++)
		TRY(names_add(listing, overlay, dir->lowers[i]));
	struct tree shown = { NULL };
	uint64_t next = 0;
	TREE_FOR_EACH(entry, &listing->entries, struct listed, node) {
		if (entry->is_whiteout)
			continue;
		next = MAX(next, entry->node.key);
		tree_remove(&listing->entries, &entry->node);
		tree_insert(&shown, &entry->node, next++);
	}
	names_free(listing);
	listing->entries = shown;
	return 0;
}

long merged_check_empty(struct merged *dir)
{
	NAMES(listing);
	TRY(names_fill(&listing, dir));
	return listing.entries.root ? -ENOTEMPTY : 0;
}

struct scan {
	struct names listing;
	bool is_filled;
};

static long directory_readdir(struct file *file, struct dir_sink *sink)
{
	struct scan *scan = file->private;
	if (!sink->pos || !scan->is_filled) {
		scan->is_filled = false;
		names_free(&scan->listing);
		GUARD(&file->inode->lock);
		TRY(names_fill(&scan->listing, merged_of(file->inode)));
		scan->is_filled = true;
	}
	for (struct tree_node *node = tree_at_least(&scan->listing.entries, (uint64_t)sink->pos);
	     node; node = tree_next(node)) {
		const struct listed *entry = container_of(node, struct listed, node);
		if (!dir_emit(sink, entry->name, entry->ino, entry->type, (off_t)node->key + 1))
			break;
	}
	return 0;
}

static long directory_sync(struct file *file, bool data_only)
{
	struct merged *dir = merged_of(file->inode);
	OWNED(file) real = NULL;
	if (dir->upper)
		TRY(real_open(overlayfs_of(dir), merged_top(dir), O_RDONLY, true, &real));
	return real ? file_sync(real, data_only) : 0;
}

static void directory_release(struct file *file)
{
	SCRATCH struct scan *scan = file->private;
	names_free(&scan->listing);
}

long merged_open_directory(struct file *file)
{
	static const struct file_ops ops = { .readdir = directory_readdir,
					     .sync = directory_sync,
					     .release = directory_release };
	file->ops = &ops;
	return (file->private = NEW(file->account, struct scan)) ? 0 : -ENOMEM;
}

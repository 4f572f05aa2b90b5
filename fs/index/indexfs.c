// The inodes and directories of indexfs.
#include <linux/magic.h>
#include <string.h>

#include "fs/index/indexed.h"

#define FIRST_INO (UINT64_C(1) << 51)
#define LEVEL_STEP (UINT64_C(1) << 32)

static const struct inode_ops indexed_ops;

static struct attr attr_of(const struct index_node *node, uint64_t ino)
{
	struct timespec time = { node->mtime_seconds, node->mtime_nanoseconds };
	bool is_dir = S_ISDIR(node->mode);
	return (struct attr){ node->mode,
			      node->uid,
			      node->gid,
			      node->nlink,
			      .rdev = node->rdev,
			      .ino = ino,
			      .size = is_dir ? (int64_t)ABI_PAGE : node->size,
			      .blocks = is_dir ? (int64_t)ABI_PAGE / S_BLKSIZE : node->blocks,
			      .atime = time,
			      .mtime = time,
			      .ctime = time };
}

static long indexed_get(struct indexfs *fs, uint32_t number, struct index_node node,
			struct inode **out)
{
	uint64_t hash = hash_bytes(NULL, 0, number);
	GUARD(&fs->lock);
	HASH_FOR_EACH(known, &fs->files, hash, struct indexed, hash_node) {
		// The index may have changed, and with it the directory's parent.
		if (known->number == number && !memcmp(&known->node, &node, sizeof node) &&
		    ref_tryget(&known->inode.ref)) {
			*out = &known->inode;
			return 0;
		}
	}
	struct indexed *indexed = NEW(fs->fs.account, struct indexed);
	if (!indexed)
		return -ENOMEM;
	struct attr attr = attr_of(&node, fs->ino_base + number);
	inode_init(&indexed->inode, &fs->fs, &indexed_ops, &attr);
	indexed->inode.is_delegable = S_ISREG(node.mode);
	if (node.xattrs_size)
		inode_expect_acl(&indexed->inode);
	indexed->number = number;
	indexed->node = node;
	hash_insert(&fs->files, &indexed->hash_node, hash);
	*out = &indexed->inode;
	return 0;
}

static void indexed_release(struct inode *inode)
{
	SCRATCH struct indexed *indexed = indexed_of(inode);
	OWNED(file) copy = indexed->copy;
	OWNED(file) copy_on_disk = indexed->copy_on_disk;
	GUARD(&indexfs_of(inode)->lock);
	hash_remove(&indexfs_of(inode)->files, &indexed->hash_node);
}

const struct index_node *indexfs_node(const struct inode *inode)
{
	return &indexed_of(inode)->node;
}

long indexfs_mentions(struct inode *dir, const char *name)
{
	INDEX_LISTING(listing, indexfs_of(dir)->index, indexfs_node(dir));
	return index_listing_find(&listing, name);
}

long indexfs_find(struct inode *dir, const char *name, struct inode **out)
{
	INDEX_LISTING(listing, indexfs_of(dir)->index, indexfs_node(dir));
	if (!TRY(index_listing_find(&listing, name)))
		return -ENOENT;
	*out = NULL;
	if (listing.entry.node == INDEX_WHITEOUT)
		return 0;
	struct index_node node;
	TRY(index_listing_node(&listing, indexed_of(dir)->number, &node));
	return indexed_get(indexfs_of(dir), listing.entry.node, node, out);
}

bool indexfs_mark_warned(struct inode *inode)
{
	return !atomic_exchange(&indexfs_of(inode)->has_warned, true);
}

bool indexfs_is_of_a_layer(uint64_t ino)
{
	return ino >= FIRST_INO + LEVEL_STEP && ino < 2 * FIRST_INO;
}

static long indexed_lookup(struct inode *dir, const struct lookup *lookup, struct inode **out)
{
	TRY(indexfs_find(dir, lookup->name, out));
	return *out ? 0 : -ENOENT;
}

long indexfs_list(struct inode *dir, struct dir_sink *sink)
{
	const struct indexfs *fs = indexfs_of(dir);
	INDEX_LISTING(listing, fs->index, indexfs_node(dir));
	const struct index_entry *entry = &listing.entry;
	for (off_t at = sink->pos; TRY(index_listing_read(&listing, at)); at++)
		if (entry->node != INDEX_WHITEOUT && !listing.is_left_out &&
		    !dir_emit(sink, listing.name, fs->ino_base + entry->node, entry->type, at + 1))
			break;
	return 0;
}

static long directory_readdir(struct file *file, struct dir_sink *sink)
{
	return indexfs_list(file->layer, sink);
}

static long indexed_open(struct inode *inode, struct file *file)
{
	static const struct file_ops directory_ops = { .readdir = directory_readdir };
	if (!inode_is_dir(inode))
		return indexed_open_regular(inode, file);
	file->ops = &directory_ops;
	return 0;
}

static const struct inode_ops indexed_ops = {
	.lookup = indexed_lookup,
	.readlink = indexed_readlink,
	.open = indexed_open,
	.getxattr = indexed_getxattr,
	.listxattr = indexed_listxattr,
	.release = indexed_release,
};

static void indexfs_release(struct filesystem *filesystem)
{
	struct indexfs *fs = container_of(filesystem, struct indexfs, fs);
	index_put(fs->index);
	mem_free(fs);
}

long indexfs_make(struct index *index, uint32_t top, dev_t dev, unsigned level, struct inode **root)
{
	static const struct filesystem_ops ops = { "indexfs", EROFS_SUPER_MAGIC_V1,
						   .release = indexfs_release };
	struct indexfs *fs = NEW(index->file->account, struct indexfs);
	if (!fs)
		return -ENOMEM;
	filesystem_init(&fs->fs, &ops, index->file->account);
	OWNED(filesystem) ours = &fs->fs;
	fs->fs.dev = dev ?: fs->fs.dev;
	fs->fs.read_only = fs->fs.tells_changes = true;
	fs->index = index_get(index);
	fs->ino_base = FIRST_INO + level * LEVEL_STEP;
	mutex_init(&fs->lock, RANK_FILE_STATE);
	struct index_node node;
	TRY(index_read_node(index, top, &node));
	return top == INDEX_ROOT && !S_ISDIR(node.mode) ? -EIO : indexed_get(fs, top, node, root);
}

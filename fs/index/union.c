// Theory of operation
//
// Only a directory that some layer has is an inode of the union. It holds the layers' directories
// of its name, down to the first that is opaque, and the base's unless one is. Every other file is
// the layer's or the base's own inode, so the union costs nothing where layers are silent.
//
// A directory that a layer only implies changes nothing but the names in it: its attributes are
// those of the one below, and it does not replace a file of another kind.
//
// Locking: a directory's lock covers `base`, and comes before that of the base's directory.
#include "fs/index/union.h"

#include <linux/magic.h>
#include <string.h>

#include "base/log.h"
#include "fs/vfs/dentry.h"

struct unionfs {
	struct filesystem fs;
	struct cred *cred;
	bool expires;		 // as the base does
	struct mutex lock;	 // RANK_FILE_STATE
	struct hash_table known; // of united.hash_node
};

struct parts {
	struct inode *base; // NULL if there is none to see
	size_t count;
	struct union_layer *layers;
};

// An overlay knows its lower files by their inodes, so there is one for each top layer's directory.
struct united {
	struct inode inode;
	struct hash_node hash_node;
	struct parts parts;
	uint64_t base_since; // a lookup_serial from when it last got another base
};

static const struct inode_ops united_ops;

static struct parts *parts_of(struct inode *inode)
{
	return &container_of(inode, struct united, inode)->parts;
}

static struct unionfs *unionfs_of(const struct inode *inode)
{
	return container_of(inode->fs, struct unionfs, fs);
}

static void parts_free(struct parts *parts)
{
	while (parts->count)
		inode_put(parts->layers[--parts->count].dir);
	inode_putp(&parts->base);
	mem_free(parts->layers);
}

static bool has_flag(const struct union_layer *layer, uint32_t flag)
{
	return *layer->at ? flag == INDEX_IMPLIED : indexfs_node(layer->dir)->flags & flag;
}

// The first layer that lists it, or NULL.
static struct inode *listed_in(const struct parts *parts)
{
	for (size_t i = 0; i < parts->count; i++)
		if (!has_flag(&parts->layers[i], INDEX_IMPLIED))
			return parts->layers[i].dir;
	return NULL;
}

static struct inode *attribute_holder(const struct parts *parts)
{
	return listed_in(parts) ?: parts->base ?: parts->layers[0].dir;
}

static struct inode *find_known(struct unionfs *fs, const struct union_layer *top, uint64_t hash)
{
	GUARD(&fs->lock);
	HASH_FOR_EACH(known, &fs->known, hash, struct united, hash_node)
		if (known->parts.layers[0].dir == top->dir &&
		    known->parts.layers[0].at == top->at && ref_tryget(&known->inode.ref))
			return &known->inode;
	return NULL;
}

// Takes what it needs of `parts`. The caller has locked the parent.
static long united_get(struct unionfs *fs, struct parts *parts, struct inode **out)
{
	uint64_t hash = hash_bytes(NULL, 0, (uintptr_t)parts->layers[0].dir);
	struct inode *known = find_known(fs, &parts->layers[0], hash);
	if (known) {
		GUARD(&known->lock);
		SWAP(parts_of(known)->base, parts->base); // the host may have replaced it
		if (parts_of(known)->base != parts->base)
			container_of(known, struct united, inode)->base_since = lookup_serial();
		if (attribute_holder(parts_of(known))->acl_hints)
			inode_expect_acl(known);
		*out = known;
		return 0;
	}
	struct attr attr;
	TRY(inode_getattr(attribute_holder(parts), true, &attr));
	if (parts->base) {
		attr.dev = parts->base->attr.dev;
		attr.ino = parts->base->attr.ino;
	}
	if (parts->base || parts->count > 1)
		attr.nlink = 1; // not known, as in Linux's overlayfs
	struct united *united = NEW(fs->fs.account, struct united);
	if (!united)
		return -ENOMEM;
	inode_init(&united->inode, &fs->fs, &united_ops, &attr);
	united->inode.is_volatile = parts->base && parts->base->is_volatile;
	united->inode.expires = fs->expires;
	united->inode.acl_hints = attribute_holder(parts)->acl_hints;
	SWAP(united->parts, *parts);
	GUARD(&fs->lock);
	hash_insert(&fs->known, &united->hash_node, hash);
	*out = &united->inode;
	return 0;
}

static void united_release(struct inode *inode)
{
	SCRATCH struct united *united = container_of(inode, struct united, inode);
	CLEANUP(parts_free) struct parts parts = united->parts;
	GUARD(&unionfs_of(inode)->lock);
	hash_remove(&unionfs_of(inode)->known, &united->hash_node);
}

// The new layer has a reference to its file, or NULL for a whiteout.
static long layer_step(const struct union_layer *from, const char *name, struct union_layer *out)
{
	*out = (struct union_layer){ NULL, from->at, from->name };
	if (!*from->at)
		return indexfs_find(from->dir, name, &out->dir);
	size_t len = strcspn(from->at, "/");
	if (strlen(name) != len || memcmp(name, from->at, len) != 0)
		return -ENOENT;
	out->dir = inode_get(from->dir);
	out->at += len + (from->at[len] == '/');
	return 0;
}

// Tells the base what it answered before, so that it need not ask the host again.
static long base_lookup(const struct parts *dir, const struct lookup *lookup, struct inode **out)
{
	struct lookup below = { lookup->name, "", lookup->open_flags, .serial = lookup->serial };
	struct inode *cached = lookup->cached;
	if (cached && cached->ops == &united_ops)
		cached = parts_of(cached)->base;
	if (lookup->checked_at > container_of(dir, struct united, parts)->base_since &&
	    (cached ? cached->fs == dir->base->fs : !lookup->cached)) {
		below.cached = cached;
		below.is_cached = true;
		below.checked_at = lookup->checked_at;
	}
	GUARD(&dir->base->lock);
	long result = dir->base->ops->lookup(dir->base, &below, out);
	return result == -ENOENT ? 0 : result;
}

// Gathers the directories of that name, until it meets something else, which goes in `other`.
static long gather(const struct parts *dir, const struct lookup *lookup, struct parts *found,
		   struct inode **other)
{
	for (size_t i = 0; i < dir->count; i++) {
		struct union_layer next;
		long result = layer_step(&dir->layers[i], lookup->name, &next);
		if (result == -ENOENT)
			continue;
		TRY(result);
		if (!next.dir || !inode_is_dir(next.dir)) {
			*other = next.dir;
			return 0;
		}
		found->layers[found->count++] = next;
		if (has_flag(&next, INDEX_OPAQUE))
			return 0;
	}
	if (dir->base)
		TRY(base_lookup(dir, lookup, other));
	if (found->count && *other && inode_is_dir(*other))
		found->base = MOVE(*other);
	return 0;
}

static long united_lookup(struct inode *inode, const struct lookup *lookup, struct inode **out)
{
	const struct parts *dir = parts_of(inode);
	CLEANUP(parts_free)
	struct parts found = { .layers = NEW_ARRAY(inode->fs->account, struct union_layer,
						   dir->count) };
	OWNED(inode) other = NULL;
	TRY(found.layers ? gather(dir, lookup, &found, &other) : -ENOMEM);
	if (found.count && (!other || listed_in(&found)))
		return united_get(unionfs_of(inode), &found, out);
	if (found.count && indexfs_mark_warned(found.layers[0].dir))
		log_warning("%s: left out what it has under %s, which is not a directory here",
			    found.layers[0].name, lookup->name);
	*out = MOVE(other);
	return *out ? 0 : -ENOENT;
}

// Each layer has as many positions as entries, and the base's come last.
struct merging_sink {
	struct dir_sink sink;
	struct dir_sink *out;
	struct inode *dir;
	size_t above; // how many layers come before the one that is being listed
	off_t start;
	long result; // 1 once `out` wants no more
};

static long is_covered(const struct merging_sink *merging, const char *name)
{
	const struct union_layer *layers = parts_of(merging->dir)->layers;
	for (size_t i = 0; i < merging->above; i++)
		if (!*layers[i].at && TRY(indexfs_mentions(layers[i].dir, name)))
			return 1;
	return 0;
}

static long pass_on(struct merging_sink *merging, const char *name, uint64_t ino, mode_t type,
		    off_t next)
{
	if (TRY(is_covered(merging, name)))
		return 0;
	OWNED(inode) found = NULL; // what lies below decides what a layer's directory is
	if (type == S_IFDIR && merging->above < parts_of(merging->dir)->count &&
	    united_lookup(merging->dir, &(struct lookup){ name, "", -1 }, &found) == 0) {
		ino = found->attr.ino;
		type = inode_type(found);
	}
	return !dir_emit(merging->out, name, ino, type, merging->start + next);
}

static bool take(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type, off_t next)
{
	struct merging_sink *merging = container_of(sink, struct merging_sink, sink);
	merging->result = pass_on(merging, name, ino, type, next);
	return merging->result == 0;
}

static long united_readdir(struct file *file, struct dir_sink *out)
{
	struct inode *inode = file->layer;
	GUARD(&inode->lock);
	const struct parts *parts = parts_of(inode);
	struct merging_sink merging = { { .take = take }, out, inode };
	for (; merging.above < parts->count; merging.above++) {
		const struct union_layer *layer = &parts->layers[merging.above];
		if (*layer->at)
			continue;
		merging.sink.pos = MAX(out->pos - merging.start, (off_t)0);
		TRY(indexfs_list(layer->dir, &merging.sink));
		if (TRY(merging.result))
			return 0;
		merging.start += indexfs_node(layer->dir)->size;
	}
	if (!parts->base)
		return 0;
	struct file *base = file->private;
	if (!base)
		TRY(file_open_layer(file->account, unionfs_of(inode)->cred, parts->base,
				    O_RDONLY | O_DIRECTORY, &base));
	file->private = base;
	merging.sink.pos = MAX(out->pos - merging.start, (off_t)0);
	TRY(base->ops->readdir(base, &merging.sink));
	return MIN(merging.result, 0L);
}

static void united_close(struct file *file)
{
	if (file->private)
		file_put(file->private);
}

static long united_open(struct inode *inode, struct file *file)
{
	static const struct file_ops ops = { .readdir = united_readdir, .release = united_close };
	file->ops = &ops;
	return 0;
}

static struct inode *attribute_holder_get(struct inode *inode)
{
	GUARD(&inode->lock);
	return inode_get(attribute_holder(parts_of(inode)));
}

// The host may have changed the base's.
static long united_getattr(struct inode *inode, bool fresh, struct attr *out)
{
	OWNED(inode) holder = attribute_holder_get(inode);
	TRY(inode_getattr(holder, fresh, out));
	out->dev = inode->attr.dev;
	out->ino = inode->attr.ino;
	out->nlink = inode->attr.nlink;
	GUARD(&inode->attr_lock);
	inode->attr = *out;
	return 0;
}

static long united_getxattr(struct inode *inode, const char *name, void *value, size_t size)
{
	OWNED(inode) holder = attribute_holder_get(inode);
	return inode_getxattr(holder, name, value, size);
}

static long united_listxattr(struct inode *inode, char *names, size_t size)
{
	OWNED(inode) holder = attribute_holder_get(inode);
	return inode_listxattr(holder, names, size);
}

static struct inode *united_lower_for_locks(struct inode *inode)
{
	GUARD(&inode->lock);
	return parts_of(inode)->base ? inode_get(parts_of(inode)->base) : NULL;
}

static const struct inode_ops united_ops = {
	.lookup = united_lookup,
	.open = united_open,
	.getattr = united_getattr,
	.getxattr = united_getxattr,
	.listxattr = united_listxattr,
	.lower_for_locks = united_lower_for_locks,
	.release = united_release,
};

static void unionfs_release(struct filesystem *filesystem)
{
	struct unionfs *fs = container_of(filesystem, struct unionfs, fs);
	cred_put(fs->cred);
	mem_free(fs);
}

long union_make(struct cred *cred, const struct union_layer *layers, size_t count,
		struct inode *base, struct inode **root)
{
	static const struct filesystem_ops ops = { "union", OVERLAYFS_SUPER_MAGIC,
						   .release = unionfs_release };
	struct account *account = base->fs->account;
	CLEANUP(parts_free)
	struct parts parts = { inode_get(base),
			       .layers = NEW_ARRAY(account, struct union_layer, count) };
	struct unionfs *fs = parts.layers ? NEW(account, struct unionfs) : NULL;
	if (!fs)
		return -ENOMEM;
	filesystem_init(&fs->fs, &ops, account);
	OWNED(filesystem) ours = &fs->fs;
	fs->fs.read_only = true;
	fs->cred = cred_get(cred);
	fs->expires = base->expires;
	mutex_init(&fs->lock, RANK_FILE_STATE);
	while (parts.count < count && parts.base) {
		struct union_layer *layer = &parts.layers[parts.count];
		*layer = layers[parts.count++];
		inode_get(layer->dir);
		if (has_flag(layer, INDEX_OPAQUE))
			inode_put(MOVE(parts.base));
	}
	return united_get(fs, &parts, root);
}

// tmpfs in a snapshot. A load copies the data in.
//
// A filesystem that was given already has the names that lead to other mounts. Those are kept, and
// a saved file of the same name is loaded into the one that is there.
#include <unistd.h>

#include "base/snapshot_store.h"
#include "fs/tmpfs/node.h"
#include "fs/vfs/snapshot.h"

static long code_tmpfs(struct snapshot *s, void **object, void *context)
{
	struct tmpfs *tmpfs = *object;
	struct user_ns *owner = tmpfs ? tmpfs->fs.owner : NULL;
	TRY(snapshot_object(s, &user_ns_kind, &owner, NULL));
	if (!(tmpfs = *object = tmpfs ?: tmpfs_new_unlimited(s->account, owner)))
		return -ENOMEM;
	if (TRY(snapshot_flag(s, tmpfs->fs.dev == TMPFS_NAMELESS_DEV)))
		tmpfs->fs.dev = TMPFS_NAMELESS_DEV;
	return SNAP(s, tmpfs->pages.limit, tmpfs->inode_limit);
}

static long finish_tmpfs(struct snapshot *s, void *object)
{
	struct tmpfs *tmpfs = object;
	uint64_t last = tmpfs->last_ino;
	TRY(SNAP(s, last));
	tmpfs->last_ino = MAX(last, (uint64_t)tmpfs->last_ino);
	return 0;
}

static void put_tmpfs(void *object)
{
	filesystem_put(&((struct tmpfs *)object)->fs);
}

static const struct snapshot_kind tmpfs_kind = { "tmpfs", NULL, code_tmpfs, finish_tmpfs,
						 put_tmpfs };

static long code_xattrs(struct snapshot *s, struct inode *inode)
{
	enum { VALUE_MAX = 64 << 10 };
	char *names = snapshot_buffer(s), *buffer = names + PIECE_MAX - VALUE_MAX;
	const char *end = names + (s->loading ? 0 : TRY(tmpfs_listxattr(inode, names, VALUE_MAX)));
	for (const char *next = names; TRY(snapshot_flag(s, next < end));) {
		const char *name = next;
		const void *value = buffer;
		size_t len = s->loading ? 0 : TRY(tmpfs_getxattr(inode, name, buffer, VALUE_MAX));
		TRY(snapshot_string(s, &name, ABI_NAME_MAX));
		TRY(snapshot_span(s, &value, &len, VALUE_MAX));
		if (s->loading) {
			inode_expect_acl(inode);
			TRY(tmpfs_setxattr(inode, name, value, len, 0));
		} else {
			next += strlen(name) + 1;
		}
	}
	return 0;
}

// Reads the next piece that is not a hole. *hole is where the data that it is in ends.
static long read_next(struct file *file, struct piece *piece, off_t *hole, void *bytes)
{
	off_t pos = (off_t)(piece->position + piece->len);
	long data = pos < *hole ? pos : file->ops->seek(file, pos, SEEK_DATA);
	piece->len = 0;
	if (data == -ENXIO)
		return 0;
	piece->position = (uint64_t)TRY(data);
	if (data >= *hole)
		*hole = TRY(file->ops->seek(file, data, SEEK_HOLE));
	size_t room = PIECE_MAX - piece->position % PIECE_MAX;
	struct iobuf buf = iobuf_of(bytes, MIN(room, (size_t)(*hole - data)));
	while (buf.left && TRY(file->ops->pread(file, &buf, (off_t)(piece->position + buf.done))))
		continue;
	piece->len = buf.done;
	return 0;
}

// Zeros that were written are no hole, and count towards the filesystem's size.
static long write_piece(struct file *file, const struct piece *piece, const char *bytes)
{
	for (struct iobuf buf = iobuf_of(bytes, piece->len); buf.left;)
		TRY(file->ops->pwrite(file, &buf, &(off_t){ (off_t)(piece->position + buf.done) },
				      false));
	return 0;
}

// What fallocate has reserved reads as a hole, so only the count of blocks tells of it. That is
// enough if it has left no hole.
static long code_reservation(struct snapshot *s, struct inode *inode, struct file *file)
{
	struct attr attr;
	TRY(inode_getattr(inode, false, &attr));
	int64_t had = attr.blocks * S_BLKSIZE, reserved = had >= attr.size ? had : 0;
	TRY(SNAP(s, reserved));
	return reserved > had ? file->ops->allocate(file, FALLOC_FL_KEEP_SIZE, 0, reserved) : 0;
}

static long code_contents(struct snapshot *s, struct inode *inode)
{
	struct attr_change resize = { ATTR_SIZE, .size = inode->attr.size };
	unsigned seals = contents_of(inode)->seals;
	TRY(SNAP(s, resize.size, seals));
	TRY(SNAP_CHECK(s, resize.size >= 0));
	OWNED(cred) cred = cred_new(&kernel_account, 0, 0, 0);
	OWNED(file) file = NULL;
	TRY(cred ? file_open_layer(&kernel_account, cred, inode, s->loading ? O_RDWR : O_RDONLY,
				   &file)
		 : -ENOMEM);
	struct piece_owner owner = { (uintptr_t)inode };
	void *bytes = snapshot_buffer(s);
	off_t hole = 0;
	for (struct piece piece = { 0 };;) {
		if (!s->loading)
			TRY(read_next(file, &piece, &hole, bytes));
		if (!TRY(snapshot_piece(s, &owner, &piece, bytes)))
			break;
		if (s->loading)
			TRY(piece_read(s, &piece, bytes) ?: write_piece(file, &piece, bytes));
	}
	TRY(s->loading ? inode_setattr(inode, &resize) : 0);
	TRY(s->version >= 3 ? code_reservation(s, inode, file) : 0);
	if (s->loading)
		contents_of(inode)->seals = seals;
	return 0;
}

// What adds or removes a name changes times, so this comes after.
static long code_attr(struct snapshot *s, struct inode *inode)
{
	struct attr attr;
	TRY(inode_getattr(inode, false, &attr));
	TRY(snapshot_attr(s, &attr));
	TRY(SNAP_CHECK(s, (attr.mode & S_IFMT) == inode_type(inode)));
	GUARD(&inode->attr_lock);
	if (s->loading)
		inode->attr = attr;
	return 0;
}

long tmpfs_snapshot_file(struct snapshot *s, struct inode *inode)
{
	if (inode_type(inode) == S_IFREG)
		TRY(code_contents(s, inode));
	TRY(code_xattrs(s, inode));
	return code_attr(s, inode);
}

// `context` is an inode to load it into, if the types agree.
static long code_node(struct snapshot *s, void **object, void *context)
{
	struct inode *inode = *object, *present = context;
	struct tmpfs *tmpfs = inode ? tmpfs_of(inode) : NULL;
	struct new_inode spec = { inode ? inode_type(inode) : 0 };
	bool was_removed = inode && inode_is_dir(inode) && !inode->attr.nlink;
	TRY(snapshot_object(s, &tmpfs_kind, &tmpfs, NULL));
	TRY(SNAP(s, spec.mode, was_removed));
	TRY(SNAP_CHECK(s, spec.mode && !(spec.mode & ~S_IFMT)));
	spec.target = inode && S_ISLNK(spec.mode) ? node_of(inode)->target : "";
	TRY(snapshot_string(s, &spec.target, ABI_PATH_MAX - 1));
	if (s->loading && present && present->fs == &tmpfs->fs &&
	    inode_type(present) == spec.mode && !S_ISLNK(spec.mode) &&
	    !snapshot_knows(s, &inode_kind, present))
		inode = inode_get(present);
	else if (s->loading)
		TRY(tmpfs_node_new(tmpfs, &spec, &inode));
	if (was_removed && S_ISDIR(spec.mode))
		inode->attr.nlink = 0;
	*object = inode;
	return tmpfs_snapshot_file(s, inode);
}

static long finish_node(struct snapshot *s, void *object)
{
	return code_attr(s, object);
}

const struct snapshot_kind tmpfs_node_kind = { "tmpfs-file", &inode_kind, code_node, finish_node };

static long load_entry(struct snapshot *s, struct inode *dir, const char *name, off_t position)
{
	OWNED(inode) present = NULL;
	IGNORE(dir->ops->lookup(dir, &(struct lookup){ name }, &present));
	struct inode *inode;
	size_t count = s->object_count;
	TRY(snapshot_object(s, &tmpfs_node_kind, &inode, present));
	// A directory gets its name when it is made, and no other, so the names make a tree.
	TRY(SNAP_CHECK(s,
		       inode->fs == dir->fs && (s->object_count > count || !inode_is_dir(inode))));
	if (present)
		return present == inode ? 0
					: snapshot_refuse(s, "a mount is in the way of '%s'", name);
	off_t *last = &node_of(dir)->directory.last_position, highest = MAX(*last, position);
	*last = position - 1;
	TRY(dir->ops->link(dir, name, inode));
	*last = highest;
	return 0;
}

static long code_entries(struct snapshot *s, struct inode *dir)
{
	if (s->loading)
		tmpfs_remove_unused(dir);
	for (off_t position = 0;;) {
		const char *name = NULL;
		struct inode *inode = s->loading ? NULL : tmpfs_entry_after(dir, &position, &name);
		if (!TRY(snapshot_flag(s, inode)))
			return 0;
		TRY(snapshot_name(s, &name));
		TRY(SNAP(s, position));
		TRY(SNAP_CHECK(s, position > 0 && position < INT64_C(1) << 61));
		TRY(s->loading ? load_entry(s, dir, name, position)
			       : snapshot_object(s, &tmpfs_node_kind, &inode, NULL));
	}
}

long tmpfs_snapshot(struct snapshot *s, struct inode *root)
{
	TRY(snapshot_give(s, &tmpfs_kind, tmpfs_of(root)));
	struct inode *top = root;
	TRY(snapshot_object(s, &tmpfs_node_kind, &top, root));
	TRY(SNAP_CHECK(s, top == root));
	if (s->loading && root->attr.nlink == 1) // it has just been made, and is its own parent
		root->attr.nlink++;
	size_t next = s->object_count;
	TRY(code_entries(s, root));
	for (; next < s->object_count; next++) {
		struct inode *inode = snapshot_nth(s, next, &tmpfs_node_kind);
		if (inode && inode_is_dir(inode))
			TRY(code_entries(s, inode));
	}
	return 0;
}

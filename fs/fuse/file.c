// Open files and directories. A stub can map only the host's memory, so a mapping shows a copy of
// the whole file, which our own writes keep up to date.
#include <dirent.h>

#include "fs/fuse/node.h"
#include "fs/tmpfs/tmpfs.h"
#include "fs/vfs/copy.h"

struct opened {
	uint64_t handle;
	bool has_handle, is_mapped;
	// Of a directory, whose positions count its entries: where the daemon's offset stands.
	off_t position;
	uint64_t offset;
};

uint64_t fuse_handle_of(const struct file *file)
{
	return ((const struct opened *)file->private)->handle;
}

static uint32_t flags_for_daemon(int flags)
{
	return (uint32_t)(flags & ~(O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_CLOEXEC));
}

static long read_piece(struct file *file, uint32_t opcode, uint64_t offset, size_t len,
		       struct reply *out)
{
	struct fuse_read_in in = { fuse_handle_of(file), offset, (uint32_t)len,
				   .flags = flags_for_daemon(file->flags) };
	return fuse_call(file->inode, opcode,
			 (struct message){ .parts = { PART(in) }, .reply_max = len }, out);
}

static long regular_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	long done = 0;
	while (buf->left) {
		size_t len = MIN(buf->left, (size_t)fusefs_of(file->inode)->read_max);
		REPLY(reply);
		long got = read_piece(file, FUSE_READ, (uint64_t)(pos + done), len, &reply)
				   ?: iobuf_write(buf, reply.body.at, reply.body.left);
		if (got < 0)
			return done ?: got;
		done += got;
		if ((size_t)got < len)
			break;
	}
	return done;
}

static long write_piece_locked(struct file *file, struct cursor data, off_t pos)
{
	struct fuse_write_in in = { fuse_handle_of(file), (uint64_t)pos, (uint32_t)data.left,
				    .flags = flags_for_daemon(file->flags) };
	struct fuse_write_out out;
	long result = fuse_ask(file->inode, FUSE_WRITE,
			       (struct message){ .parts = { PART(in), data } }, &out, sizeof out);
	fuse_node_changed(file->inode);
	TRY(result);
	if (out.size > in.size)
		return -EIO;
	struct file *copy = fuse_node_of(file->inode)->copy;
	struct iobuf written = iobuf_of(data.at, out.size);
	if (copy)
		IGNORE(file_pwrite(copy, &written, pos));
	return out.size;
}

static long regular_pwrite(struct file *file, struct iobuf *buf, off_t *pos, bool append)
{
	size_t room = MIN(buf->left, (size_t)fusefs_of(file->inode)->connection->write_max);
	SCRATCH char *piece = mem_alloc_raw(file->account, room);
	if (!piece)
		return -ENOMEM;
	GUARD(&file->inode->lock);
	if (append) {
		struct attr attr;
		TRY(inode_getattr(file->inode, false, &attr));
		if (buf->left > (size_t)(INT64_MAX - attr.size))
			return -EFBIG;
		*pos = attr.size;
	}
	long done = 0;
	while (buf->left) {
		long len = iobuf_read(buf, piece, room);
		long wrote = len < 0 ? len
				     : write_piece_locked(file, cursor_of(piece, (size_t)len),
							  *pos + done);
		if (len > 0)
			iobuf_rewind(buf, (size_t)(len - MAX(wrote, 0L)));
		if (wrote < 0)
			return done ?: wrote;
		done += wrote;
		if (wrote < len)
			break;
	}
	return done;
}

void fuse_resize_copy(struct inode *inode, int64_t size)
{
	GUARD(&inode->lock);
	struct file *copy = fuse_node_of(inode)->copy;
	if (copy)
		IGNORE(inode_setattr(copy->inode,
				     &(struct attr_change){ ATTR_SIZE, .size = size }));
}

// Gives a copy that is as new as the file's attributes.
static long copy_get(struct file *file, struct file **out)
{
	struct fuse_node *node = fuse_node_of(file->inode);
	struct opened *opened = file->private;
	OWNED(file) copy = NULL;
	GUARD(&file->inode->lock);
	struct attr attr;
	TRY(inode_getattr(file->inode, false, &attr));
	if (!node->copy || !timespec_equal(node->copied_mtime, attr.mtime)) {
		TRY(tmpfs_file_new(file->account, file->cred, "fuse", S_IRUSR | S_IWUSR, false,
				   &copy));
		long size = file_copy_data(file, copy, attr.size);
		TRY(size == -ENOSPC ? -ENOMEM : size);
		TRY(inode_setattr(copy->inode, &(struct attr_change){ ATTR_SIZE, .size = size }));
		node->copied_mtime = attr.mtime;
		SWAP(node->copy, copy);
	}
	node->mapped_files += !opened->is_mapped;
	opened->is_mapped = true;
	*out = file_get(node->copy);
	return 0;
}

static long regular_map(struct file *file, bool may_write, struct host_file **out)
{
	OWNED(file) copy = NULL;
	TRY(may_write ? -EPERM : copy_get(file, &copy));
	return file_mmap(copy, false, out);
}

static long regular_allocate(struct file *file, int mode, off_t offset, off_t len)
{
	struct fuse_fallocate_in in = { fuse_handle_of(file), (uint64_t)offset, (uint64_t)len,
					(uint32_t)mode };
	long result = fuse_call(file->inode, FUSE_FALLOCATE,
				(struct message){ .parts = { PART(in) } }, NULL);
	fuse_node_changed(file->inode);
	return result == -ENOSYS ? -EOPNOTSUPP : result;
}

static long call_if_served(struct file *file, uint32_t opcode, struct cursor argument)
{
	long result =
		fuse_call(file->inode, opcode, (struct message){ .parts = { argument } }, NULL);
	return result == -ENOSYS ? 0 : result;
}

static long opened_sync(struct file *file, bool data_only)
{
	struct fuse_fsync_in in = { fuse_handle_of(file), data_only ? FUSE_FSYNC_FDATASYNC : 0 };
	return call_if_served(file, inode_is_dir(file->inode) ? FUSE_FSYNCDIR : FUSE_FSYNC,
			      PART(in));
}

static long regular_flush(struct file *file)
{
	struct fuse_flush_in in = { fuse_handle_of(file) };
	return call_if_served(file, FUSE_FLUSH, PART(in));
}

// Gives 1 if the sink wants no more.
static long emit_entry(struct opened *opened, struct cursor *records, struct dir_sink *sink)
{
	struct fuse_dirent record;
	char name[ABI_NAME_MAX + 1] = "";
	if (cur_bytes(records, &record, FUSE_NAME_OFFSET) < 0 || record.namelen > ABI_NAME_MAX ||
	    cur_bytes(records, name, record.namelen) < 0 || !*name ||
	    strcspn(name, "/") != record.namelen)
		return -EIO;
	TRY(cur_skip(records, MIN(records->left, -record.namelen % sizeof(uint64_t))));
	bool is_dots = !strcmp(name, ".") || !strcmp(name, "..");
	if (!is_dots && opened->position == sink->pos &&
	    !dir_emit(sink, name, record.ino, DTTOIF(record.type), sink->pos + 1))
		return 1;
	opened->position += !is_dots;
	opened->offset = record.off;
	return 0;
}

static long directory_readdir(struct file *file, struct dir_sink *sink)
{
	struct opened *opened = file->private;
	if (sink->pos < opened->position)
		opened->position = 0, opened->offset = 0;
	for (;;) {
		REPLY(reply);
		TRY(read_piece(file, FUSE_READDIR, opened->offset, ABI_PAGE, &reply));
		if (!reply.body.left)
			return 0;
		// The last record may be cut short, and then comes again.
		for (size_t len = reply.body.left; reply.body.left;) {
			bool is_first = reply.body.left == len;
			long result = emit_entry(opened, &reply.body, sink);
			if (result > 0 || (result < 0 && is_first))
				return MIN(result, 0L);
			if (result < 0)
				break;
		}
	}
}

void fuse_release_handle(struct fusefs *fs, uint64_t id, uint32_t opcode, uint64_t handle,
			 int flags)
{
	struct fuse_release_in in = { handle, flags_for_daemon(flags) };
	connection_post(fs->connection,
			&(struct message){ { .opcode = opcode, .nodeid = id }, { PART(in) } });
}

static void opened_release(struct file *file)
{
	SCRATCH struct opened *opened = file->private;
	struct fuse_node *node = fuse_node_of(file->inode);
	if (opened->has_handle)
		fuse_release_handle(fusefs_of(file->inode), node->id,
				    inode_is_dir(file->inode) ? FUSE_RELEASEDIR : FUSE_RELEASE,
				    opened->handle, file->flags);
	if (!opened->is_mapped)
		return;
	OWNED(file) copy = NULL;
	GUARD(&file->inode->lock);
	if (--node->mapped_files == 0)
		copy = MOVE(node->copy);
}

static bool take_made_handle(struct fuse_node *node, struct fuse_open_out *out)
{
	GUARD(&node->inode.attr_lock);
	if (node->maker != waiter_current())
		return false;
	node->maker = NULL;
	*out = node->made;
	return true;
}

long fuse_open(struct inode *inode, struct file *file)
{
	static const struct file_ops regular_ops = { .pread = regular_pread,
						     .pwrite = regular_pwrite,
						     .map = regular_map,
						     .allocate = regular_allocate,
						     .sync = opened_sync,
						     .flush = regular_flush,
						     .release = opened_release };
	static const struct file_ops directory_ops = { .readdir = directory_readdir,
						       .sync = opened_sync,
						       .release = opened_release };
	if (inode->opens_itself)
		return -EACCES;
	SCRATCH struct opened *opened = NEW(file->account, struct opened);
	if (!opened)
		return -ENOMEM;
	struct fuse_open_in in = { flags_for_daemon(file->flags) };
	struct fuse_open_out out = { 0 };
	long result =
		take_made_handle(fuse_node_of(inode), &out)
			? 0
			: fuse_ask(inode, inode_is_dir(inode) ? FUSE_OPENDIR : FUSE_OPEN,
				   (struct message){ .parts = { PART(in) } }, &out, sizeof out);
	TRY(result == -ENOSYS ? 0 : result);
	*opened = (struct opened){ out.fh, result == 0 };
	file->ops = inode_is_dir(inode) ? &directory_ops : &regular_ops;
	file->private = MOVE(opened);
	file->close_may_fail = true;
	return 0;
}

#include "sentry/layer/excerpt.h"

#include "fs/host/io.h"
#include "fs/tmpfs/tmpfs.h"

enum { COPY_PIECE = 256 << 10 };

struct excerpt {
	struct inode inode;
	struct host_file *whole;
	off_t start;
	// A range of an archive is not aligned to pages, so mappings are of a copy.
	struct file *copy; // under inode.lock
};

static struct excerpt *excerpt_of(struct inode *inode)
{
	return container_of(inode, struct excerpt, inode);
}

static long excerpt_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	const struct excerpt *excerpt = excerpt_of(file->layer);
	if (pos >= excerpt->inode.attr.size)
		return 0;
	size_t beyond = buf->left - MIN(buf->left, (size_t)(excerpt->inode.attr.size - pos));
	buf->left -= beyond;
	long result = host_read(excerpt->whole->fd, buf, excerpt->start + pos, 0);
	buf->left += beyond;
	return result;
}

static long make_copy(struct file *file, struct file **out)
{
	OWNED(file) copy = NULL;
	TRY(tmpfs_file_new(file->account, file->cred, "layer", 0, false, &copy));
	SCRATCH char *piece = mem_alloc_raw(file->account, COPY_PIECE);
	if (!piece)
		return -ENOMEM;
	for (off_t pos = 0;;) {
		struct iobuf buf = iobuf_of(piece, COPY_PIECE);
		buf = iobuf_of(piece, (size_t)TRY(excerpt_pread(file, &buf, pos)));
		if (!buf.left)
			break;
		while (buf.left)
			pos += TRY(file_pwrite(copy, &buf, pos));
	}
	*out = MOVE(copy);
	return 0;
}

static struct file *copy_get(struct excerpt *excerpt, struct file **offered)
{
	GUARD(&excerpt->inode.lock);
	if (!excerpt->copy)
		excerpt->copy = MOVE(*offered);
	return excerpt->copy ? file_get(excerpt->copy) : NULL;
}

static long excerpt_map(struct file *file, bool may_write, struct host_file **out)
{
	OWNED(file) made = NULL;
	OWNED(file) copy = copy_get(excerpt_of(file->layer), &made);
	if (!copy) {
		TRY(make_copy(file, &made));
		copy = copy_get(excerpt_of(file->layer), &made);
	}
	return file_mmap(copy, false, out);
}

static long excerpt_open(struct inode *inode, struct file *file)
{
	static const struct file_ops ops = { .pread = excerpt_pread, .map = excerpt_map };
	file->ops = &ops;
	return 0;
}

static void excerpt_release(struct inode *inode)
{
	struct excerpt *excerpt = excerpt_of(inode);
	file_putp(&excerpt->copy);
	host_file_put(excerpt->whole);
	mem_free(excerpt);
}

long excerpt_new(struct account *account, struct host_file *whole, off_t start, int64_t size,
		 struct path *out)
{
	static const struct inode_ops ops = { .open = excerpt_open, .release = excerpt_release };
	struct excerpt *excerpt = NEW(account, struct excerpt);
	if (!excerpt)
		return -ENOMEM;
	struct attr attr = attr_of_new(S_IFREG, 0, 0, anonymous_ino());
	attr.size = size;
	attr.blocks = ALIGN_UP(size, S_BLKSIZE) / S_BLKSIZE;
	inode_init(&excerpt->inode, anonymous_filesystem(0), &ops, &attr);
	excerpt->whole = host_file_get(whole);
	excerpt->start = start;
	OWNED(inode) inode = &excerpt->inode;
	return path_new_anonymous(account, inode, "", out);
}

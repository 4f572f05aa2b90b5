#include "fs/vfs/copy.h"

#include <linux/limits.h>
#include <unistd.h>

enum { COPY_PIECE = 64 << 10 };

long inode_copy_xattrs(struct inode *from, struct inode *to, xattr_filter *is_wanted,
		       const void *context)
{
	SCRATCH char *names = mem_alloc_raw(to->fs->account, XATTR_LIST_MAX + XATTR_SIZE_MAX);
	if (!names)
		return -ENOMEM;
	char *value = names + XATTR_LIST_MAX;
	const char *end = names + TRY(inode_listxattr(from, names, XATTR_LIST_MAX));
	for (const char *name = names; name < end; name += strlen(name) + 1) {
		long len = inode_getxattr(from, name, value, XATTR_SIZE_MAX);
		if (len >= 0 && (!is_wanted || is_wanted(context, name, value, (size_t)len)))
			TRY(inode_setxattr(to, name, value, (size_t)len, 0));
	}
	return 0;
}

static bool is_all_zero(const char *data, size_t len)
{
	return data[0] == 0 && memcmp(data, data + 1, len - 1) == 0;
}

// Pages of zeros become holes.
static long write_all_but_zeros(struct file *to, const char *data, size_t len, off_t pos)
{
	for (size_t start = 0, end; start < len; start = end + ABI_PAGE) {
		for (end = start; end < len && !is_all_zero(data + end, MIN(len - end, ABI_PAGE));)
			end += ABI_PAGE;
		struct iobuf out = iobuf_of(data + start, MIN(end, len) - start);
		while (out.left)
			TRY(to->ops->pwrite(to, &out, &(off_t){ pos + (off_t)(start + out.done) },
					    false));
	}
	return 0;
}

long file_copy_data(struct file *from, struct file *to, int64_t limit)
{
	SCRATCH char *piece = mem_alloc_raw(from->account, COPY_PIECE);
	if (!piece)
		return -ENOMEM;
	for (off_t pos = 0;;) {
		long data = from->ops->seek ? from->ops->seek(from, pos, SEEK_DATA) : pos;
		if (data == -ENXIO) {
			struct attr attr;
			TRY(inode_getattr(from->inode, false, &attr));
			return MIN(MAX(attr.size, pos), limit);
		}
		pos = MIN(TRY(data), limit);
		struct iobuf in = iobuf_of(piece, (size_t)MIN(limit - pos, (int64_t)COPY_PIECE));
		size_t len = (size_t)TRY(from->ops->pread(from, &in, pos));
		if (!len)
			return pos;
		if (waiter_current()->killed)
			return -EINTR;
		TRY(write_all_but_zeros(to, piece, len, pos));
		pos += (off_t)len;
	}
}

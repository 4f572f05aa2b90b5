// What the files of indexfs hold: data, a symlink's target, and extended attributes.
#include <linux/limits.h>
#include <string.h>
#include <unistd.h>

#include "fs/index/indexed.h"
#include "fs/tmpfs/tmpfs.h"

static long hosted_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	struct file *host = file->private;
	return host->ops->pread(host, buf, pos);
}

static long hosted_seek(struct file *file, off_t offset, int whence)
{
	struct file *host = file->private;
	return host->ops->seek && (whence == SEEK_DATA || whence == SEEK_HOLE)
		       ? host->ops->seek(host, offset, whence)
		       : file_seek_by_size(file, offset, whence);
}

static long hosted_map(struct file *file, bool may_write, struct host_file **out)
{
	struct file *host = file->private;
	return may_write ? -EACCES : host->ops->map(host, false, out);
}

static void hosted_read_ahead(struct file *file, off_t offset, off_t len)
{
	struct file *host = file->private;
	if (host->ops->read_ahead)
		host->ops->read_ahead(host, offset, len);
}

static void hosted_left_to_mappings(struct file *file)
{
	struct file *host = file->private;
	if (host->ops->left_to_mappings)
		host->ops->left_to_mappings(host);
}

static void hosted_release(struct file *file)
{
	file_put(file->private);
}

static long inline_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	const struct index_node *node = &indexed_of(file->layer)->node;
	struct file *index = indexfs_of(file->layer)->index->file;
	if (pos >= node->size || !buf->left)
		return 0;
	size_t beyond = buf->left - MIN(buf->left, (size_t)(node->size - pos));
	buf->left -= beyond;
	long result = index->ops->pread(index, buf, (off_t)node->contents_at + pos);
	buf->left += beyond;
	return result ?: -EIO;
}

static long make_copy(struct file *file, struct disk *disk, struct file **out)
{
	OWNED(file) copy = NULL;
	TRY(tmpfs_file_new_on(disk, file->account, file->cred, "small", 0, false, &copy));
	for (off_t pos = 0; pos < indexed_of(file->layer)->node.size;) {
		char piece[ABI_PAGE];
		struct iobuf buf = iobuf_of(piece, sizeof piece);
		buf = iobuf_of(piece, (size_t)TRY(inline_pread(file, &buf, pos)));
		while (buf.left)
			pos += TRY(file_pwrite(copy, &buf, pos));
	}
	*out = MOVE(copy);
	return 0;
}

static void keep_first(struct file *_Atomic *slot, struct file *copy)
{
	OWNED(file) kept = file_get(copy);
	if (atomic_compare_exchange_strong(slot, &(struct file *){ NULL }, copy))
		kept = NULL;
}

// A copy in memory is the quicker to make, but has descriptors for as long as it is mapped.
static long choose_copy(struct file *file, struct indexed *indexed)
{
	struct disk *disk = indexfs_of(&indexed->inode)->index->disk;
	OWNED(file) copy = indexed->copy ? file_get(indexed->copy) : NULL;
	if (!copy)
		TRY(make_copy(file, NULL, &copy));
	OWNED(host_file) memfd = NULL;
	OWNED(file) on_disk = NULL;
	TRY(file_mmap(copy, false, &memfd));
	if (disk && !mapping_may_keep(memfd->fd) && make_copy(file, disk, &on_disk) == 0)
		keep_first(&indexed->copy_on_disk, on_disk);
	else
		keep_first(&indexed->copy, copy);
	return 0;
}

// A stub that was shown the index could read every small file.
static long inline_map(struct file *file, bool may_write, struct host_file **out)
{
	struct indexed *indexed = indexed_of(file->layer);
	if (may_write)
		return -EACCES;
	if (!indexed->copy_on_disk)
		TRY(choose_copy(file, indexed));
	if (indexed->copy_on_disk)
		return file_mmap(indexed->copy_on_disk, false, out);
	return file_mmap(indexed->copy, false, out);
}

long indexed_open_regular(struct inode *inode, struct file *file)
{
	static const struct file_ops inline_ops = { .pread = inline_pread, .map = inline_map };
	static const struct file_ops hosted_ops = {
		.pread = hosted_pread,
		.seek = hosted_seek,
		.map = hosted_map,
		.read_ahead = hosted_read_ahead,
		.left_to_mappings = hosted_left_to_mappings,
		.release = hosted_release,
	};
	const struct index_node *node = &indexed_of(inode)->node;
	struct file *host = NULL;
	if (node->host_file)
		TRY(index_open_host_file(indexfs_of(inode)->index, node, &host));
	file->private = host;
	file->ops = host ? &hosted_ops : &inline_ops;
	return 0;
}

long indexed_readlink(struct inode *inode, char *buffer)
{
	const struct index_node *node = &indexed_of(inode)->node;
	if (!S_ISLNK(node->mode))
		return -EINVAL;
	struct index_window window = { indexfs_of(inode)->index };
	TRY(index_read(&window, node->contents_at, buffer, (size_t)node->size));
	return memchr(buffer, '\0', (size_t)node->size) ? -EIO : node->size;
}

struct xattr_scan {
	struct index_window window;
	uint64_t at, end; // the value of the one that was read last ends at `at`
	size_t list_size;
	uint32_t value_size;
	char name[XATTR_NAME_MAX + 1];
};

static struct xattr_scan xattr_scan_of(const struct inode *inode)
{
	const struct index_node *node = &indexed_of(inode)->node;
	return (struct xattr_scan){ { indexfs_of(inode)->index },
				    node->xattrs_at,
				    node->xattrs_at + node->xattrs_size };
}

// Gives the size of the name with its NUL, or 0 at the end.
static long xattr_scan_next(struct xattr_scan *scan)
{
	if (scan->at + sizeof scan->value_size >= scan->end)
		return 0;
	TRY(index_read(&scan->window, scan->at, &scan->value_size, sizeof scan->value_size));
	scan->at += sizeof scan->value_size;
	size_t room = MIN(sizeof scan->name, scan->end - scan->at);
	TRY(index_read(&scan->window, scan->at, scan->name, room));
	size_t name_size = strnlen(scan->name, room) + 1;
	scan->at += name_size + scan->value_size;
	scan->list_size += name_size;
	if (name_size == 1 || name_size > room || scan->value_size > XATTR_SIZE_MAX ||
	    scan->at > scan->end || scan->list_size > XATTR_LIST_MAX)
		return -EIO;
	return (long)name_size;
}

long indexed_getxattr(struct inode *inode, const char *name, void *value, size_t size)
{
	if (!indexed_of(inode)->node.xattrs_size)
		return -ENODATA;
	for (struct xattr_scan scan = xattr_scan_of(inode); TRY(xattr_scan_next(&scan));) {
		if (strcmp(scan.name, name) != 0)
			continue;
		if (size && size < scan.value_size)
			return -ERANGE;
		if (size)
			TRY(index_read(&scan.window, scan.at - scan.value_size, value,
				       scan.value_size));
		return scan.value_size;
	}
	return -ENODATA;
}

long indexed_listxattr(struct inode *inode, char *names, size_t size)
{
	struct xattr_scan scan = xattr_scan_of(inode);
	for (size_t name_size; (name_size = (size_t)TRY(xattr_scan_next(&scan)));) {
		if (size && size < scan.list_size)
			return -ERANGE;
		if (size)
			names = mempcpy(names, scan.name, name_size);
	}
	return (long)scan.list_size;
}

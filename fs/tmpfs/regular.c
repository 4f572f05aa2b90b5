// Regular files of tmpfs: extents in the heap until the first mapping, and a memfd from then on.
//
// Trust:   a stub keeps any mapping it was given, so a write seal is also set on the host's memfd.
//          Pages that a stub dirties are charged to its cgroup, and reach the quota only when
//          the Sentry next changes the file.
#include <sys/mman.h>
#include <unistd.h>

#include "fs/host/io.h"
#include "fs/tmpfs/node.h"

#define WRITE_SEALS (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)
#define KNOWN_SEALS (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | WRITE_SEALS | ABI_F_SEAL_EXEC)
#define EXECUTE_BITS (S_IXUSR | S_IXGRP | S_IXOTH)
enum { BLOCKS_PER_PAGE = ABI_PAGE / S_BLKSIZE };

const struct filter_rule tmpfs_rules[] = {
	ALLOW(memfd_create, "a mapped tmpfs file", PIN(1, MFD_CLOEXEC | MFD_ALLOW_SEALING)),
	ALLOW(preadv2, "read it", PIN(5, 0)),
	ALLOW(pwritev2, "write it", PIN(5, 0)),
	ALLOW_ANY(ftruncate, "size it"),
	ALLOW_ANY(fallocate, "reserve and punch its pages"),
	ALLOW_ANY(fstat, "count its pages"),
	ALLOW_ANY(lseek, "find its holes"),
	ALLOW(fcntl, "seal it", PIN(1, F_ADD_SEALS), PIN(2, F_SEAL_WRITE)),
	RULES_END,
};

long (*tmpfs_reopen_read_only)(hostfd memfd, hostfd *out);

static struct tmpfs_contents *contents_of(struct inode *inode)
{
	return &node_of(inode)->contents;
}

static void memfd_refund(struct tmpfs_contents *contents, size_t pages)
{
	struct page_quota *quota = contents->extents.quota;
	contents->memfd_pages -= pages;
	quota->used -= pages;
	account_refund(quota->account, pages * ABI_PAGE);
}

static long memfd_charge(struct tmpfs_contents *contents, size_t pages)
{
	struct page_quota *quota = contents->extents.quota;
	TRY(page_quota_take(quota, pages));
	if (account_charge(quota->account, pages * ABI_PAGE) < 0) {
		quota->used -= pages;
		return -ENOSPC;
	}
	contents->memfd_pages += pages;
	return 0;
}

// Pays for the holes that filling a range of the memfd could close. Afterwards, call memfd_settle.
static long memfd_prepay(struct tmpfs_contents *contents, off_t start, off_t end)
{
	size_t pages =
		(ALIGN_UP((size_t)end, ABI_PAGE) - ALIGN_DOWN((size_t)start, ABI_PAGE)) / ABI_PAGE;
	if (memfd_charge(contents, pages) == 0)
		return 0;
	return HOST(lseek(contents->memfd->fd.raw, start, SEEK_HOLE)) >= end ? 0 : -ENOSPC;
}

static void memfd_settle(struct tmpfs_contents *contents)
{
	struct stat status;
	if (host_status(contents->memfd->fd, &status) < 0)
		return;
	size_t pages = (size_t)status.st_blocks / BLOCKS_PER_PAGE;
	if (pages < contents->memfd_pages)
		memfd_refund(contents, contents->memfd_pages - pages);
	else
		IGNORE(memfd_charge(contents, pages - contents->memfd_pages));
}

// Records a change to the contents.
static void modified(struct inode *inode, off_t size)
{
	struct tmpfs_contents *contents = contents_of(inode);
	if (contents->memfd)
		memfd_settle(contents);
	struct timespec now = attr_now();
	GUARD(&inode->attr_lock);
	inode->attr.size = size;
	inode->attr.blocks = (int64_t)contents->extents.pages * BLOCKS_PER_PAGE;
	inode->attr.mtime = inode->attr.ctime = now;
}

static long regular_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	struct inode *inode = file->layer;
	struct tmpfs_contents *contents = contents_of(inode);
	tmpfs_accessed(file);
	GUARD(&inode->lock);
	if (pos >= inode->attr.size)
		return 0;
	if (contents->memfd)
		return host_read(contents->memfd->fd, buf, pos, 0);
	return extents_read(&contents->extents, buf, pos,
			    MIN(buf->left, (size_t)(inode->attr.size - pos)));
}

static long regular_pwrite(struct file *file, struct iobuf *buf, off_t *pos, bool append)
{
	struct inode *inode = file->layer;
	struct tmpfs_contents *contents = contents_of(inode);
	if (!buf->left)
		return 0;
	GUARD(&inode->lock);
	off_t size = inode->attr.size;
	if (append)
		*pos = size;
	if (*pos == INT64_MAX)
		return -EFBIG;
	buf->left = MIN(buf->left, (size_t)(INT64_MAX - *pos));
	off_t end = *pos + (off_t)buf->left;
	if (contents->seals & WRITE_SEALS || (contents->seals & F_SEAL_GROW && end > size))
		return -EPERM;
	if (contents->memfd)
		TRY(memfd_prepay(contents, *pos, end));
	long wrote = contents->memfd ? host_write(contents->memfd->fd, buf, *pos, 0)
				     : extents_write(&contents->extents, buf, *pos);
	modified(inode, wrote > 0 ? MAX(size, *pos + wrote) : size);
	return wrote;
}

static long regular_seek(struct file *file, off_t offset, int whence)
{
	if (whence != SEEK_DATA && whence != SEEK_HOLE)
		return file_seek_by_size(file, offset, whence);
	struct inode *inode = file->layer;
	struct tmpfs_contents *contents = contents_of(inode);
	GUARD(&inode->lock);
	if (offset < 0 || offset >= inode->attr.size)
		return -ENXIO;
	if (contents->memfd)
		return HOST(lseek(contents->memfd->fd.raw, offset, whence));
	if (whence == SEEK_HOLE)
		return MIN(extents_next_hole(&contents->extents, offset), inode->attr.size);
	off_t data = extents_next_data(&contents->extents, offset);
	return data < inode->attr.size ? data : -ENXIO;
}

static long reserve_locked(struct inode *inode, int mode, off_t start, off_t end)
{
	struct tmpfs_contents *contents = contents_of(inode);
	struct page_quota *quota = contents->extents.quota;
	size_t len = (size_t)(end - start);
	if (len / ABI_PAGE > quota->limit || len > quota->account->limit)
		return -ENOSPC;
	if (contents->memfd) {
		TRY(memfd_prepay(contents, start, end));
		return HOST(fallocate(contents->memfd->fd.raw, mode, start, end - start));
	}
	long result = extents_reserve(&contents->extents, start, end);
	if (result < 0)
		extents_truncate(&contents->extents, inode->attr.size);
	return result;
}

static long regular_allocate(struct file *file, int mode, off_t offset, off_t len)
{
	struct inode *inode = file->layer;
	struct tmpfs_contents *contents = contents_of(inode);
	if (mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE))
		return -EOPNOTSUPP;
	GUARD(&inode->lock);
	off_t size = inode->attr.size;
	off_t end = offset + len;
	bool punches = mode & FALLOC_FL_PUNCH_HOLE;
	if (punches ? contents->seals & WRITE_SEALS : contents->seals & F_SEAL_GROW && end > size)
		return -EPERM;
	long result = 0;
	if (!punches)
		result = reserve_locked(inode, mode, offset, end);
	else if (contents->memfd)
		result = HOST(fallocate(contents->memfd->fd.raw, mode, offset, len));
	else
		extents_punch(&contents->extents, offset, end);
	modified(inode, result < 0 || mode & FALLOC_FL_KEEP_SIZE ? size : MAX(size, end));
	return result;
}

static long copy_to_memfd(struct inode *inode, hostfd memfd)
{
	off_t size = inode->attr.size;
	struct iobuf piece;
	for (off_t pos = 0; pos < size && (pos = extents_next_piece(&contents_of(inode)->extents,
								    pos, &piece)) < size;) {
		size_t len = piece.left = MIN(piece.left, (size_t)(size - pos));
		if (TRY(host_write(memfd, &piece, pos, 0)) != (long)len)
			return -ENOMEM;
		pos += (off_t)len;
	}
	return 0;
}

static long move_to_memfd_locked(struct inode *inode)
{
	struct tmpfs_contents *contents = contents_of(inode);
	OWNED_FD memfd = HOSTFD_NONE;
	TRY(host_memfd("tmpfs", (size_t)inode->attr.size, &memfd));
	TRY(copy_to_memfd(inode, memfd));
	contents->memfd = host_file_new(inode->fs->account, hostfd_move(&memfd));
	if (!contents->memfd)
		return -ENOMEM;
	size_t pages = contents->extents.pages;
	extents_truncate(&contents->extents, 0);
	IGNORE(memfd_charge(contents, pages));
	return 0;
}

static long regular_map(struct file *file, bool may_write, struct host_file **out)
{
	struct inode *inode = file->layer;
	struct tmpfs_contents *contents = contents_of(inode);
	GUARD(&inode->lock);
	if (may_write && contents->seals & WRITE_SEALS)
		return -EPERM;
	if (!contents->memfd)
		TRY(move_to_memfd_locked(inode));
	if (!may_write && !contents->read_only) {
		hostfd reopened;
		TRY(tmpfs_reopen_read_only ? tmpfs_reopen_read_only(contents->memfd->fd, &reopened)
					   : -ENODEV);
		contents->read_only = host_file_new(inode->fs->account, reopened);
		if (!contents->read_only)
			return -ENOMEM;
	}
	*out = host_file_get(may_write ? contents->memfd : contents->read_only);
	return 0;
}

static long regular_fcntl(struct file *file, int command, uint64_t value)
{
	struct inode *inode = file->layer;
	struct tmpfs_contents *contents = contents_of(inode);
	unsigned seals = (unsigned)value;
	GUARD(&inode->lock);
	if (command != F_ADD_SEALS)
		return command == F_GET_SEALS ? (long)contents->seals : -ENOTTY;
	if (!file->writable)
		return -EPERM;
	if (seals & ~KNOWN_SEALS)
		return -EINVAL;
	if (contents->seals & F_SEAL_SEAL)
		return -EPERM;
	if (seals & ABI_F_SEAL_EXEC && READ_ONCE(inode->attr.mode) & EXECUTE_BITS)
		seals |= F_SEAL_SHRINK | F_SEAL_GROW | WRITE_SEALS;
	if (seals & ~contents->seals & F_SEAL_WRITE && contents->memfd) {
		if (contents->memfd->ref.count > 1)
			return -EBUSY;
		TRY(HOST(fcntl(contents->memfd->fd.raw, F_ADD_SEALS, F_SEAL_WRITE)));
	}
	contents->seals |= seals;
	return 0;
}

const struct file_ops tmpfs_file_ops = {
	.pread = regular_pread,
	.pwrite = regular_pwrite,
	.seek = regular_seek,
	.fcntl = regular_fcntl,
	.map = regular_map,
	.sync = tmpfs_sync,
	.allocate = regular_allocate,
};

static long regular_open(struct inode *inode, struct file *file)
{
	file->ops = &tmpfs_file_ops;
	return 0;
}

static long regular_getattr(struct inode *inode, bool fresh, struct attr *out)
{
	mutex_lock(&inode->attr_lock);
	*out = inode->attr;
	mutex_unlock(&inode->attr_lock);
	struct host_file *memfd = contents_of(inode)->memfd;
	struct stat status;
	if (memfd && host_status(memfd->fd, &status) == 0)
		out->blocks = status.st_blocks;
	return 0;
}

static long regular_setattr(struct inode *inode, const struct attr_change *change)
{
	struct tmpfs_contents *contents = contents_of(inode);
	GUARD(&inode->lock);
	if (change->mask & ATTR_MODE && contents->seals & ABI_F_SEAL_EXEC &&
	    (change->mode ^ inode->attr.mode) & EXECUTE_BITS)
		return -EPERM;
	if (change->mask & ATTR_SIZE) {
		if ((change->size < inode->attr.size && contents->seals & F_SEAL_SHRINK) ||
		    (change->size > inode->attr.size && contents->seals & F_SEAL_GROW))
			return -EPERM;
		if (contents->memfd)
			TRY(HOST(ftruncate(contents->memfd->fd.raw, change->size)));
		if (change->size <= inode->attr.size)
			extents_truncate(&contents->extents, change->size);
		modified(inode, change->size);
	}
	GUARD(&inode->attr_lock);
	attr_apply(&inode->attr, change);
	return 0;
}

static void regular_release(struct inode *inode)
{
	struct tmpfs_contents *contents = contents_of(inode);
	extents_truncate(&contents->extents, 0);
	memfd_refund(contents, contents->memfd_pages);
	if (contents->memfd)
		host_file_put(contents->memfd);
	host_file_putp(&contents->read_only);
	tmpfs_node_free(inode);
}

const struct inode_ops tmpfs_regular_ops = {
	.open = regular_open,
	.getattr = regular_getattr,
	.setattr = regular_setattr,
	TMPFS_XATTR_OPS,
	.release = regular_release,
};

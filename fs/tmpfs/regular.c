// Regular files of tmpfs. Their bytes are extents in the heap, or while mapped a memfd. If the
// tmpfs has a disk, they may also be in a slot of its pool (spill.c) or a file there (on_disk.c).
#include <sys/mman.h>
#include <unistd.h>

#include "fs/host/io.h"
#include "fs/host/shared_memory.h"
#include "fs/tmpfs/node.h"
#include "fs/vfs/snapshot.h"

#define KNOWN_SEALS (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | WRITE_SEALS | ABI_F_SEAL_EXEC)
#define EXECUTE_BITS (S_IXUSR | S_IXGRP | S_IXOTH)

// Records a change to the contents.
static void modified(struct inode *inode, off_t size)
{
	struct tmpfs_contents *contents = contents_of(inode);
	memfd_refresh_locked(inode, false);
	spill_count_heap(inode);
	struct timespec now = attr_now();
	GUARD(&inode->attr_lock);
	inode->attr.size = size;
	if (!contents->memfd && !contents->on_disk && !contents->slot)
		inode->attr.blocks = (int64_t)contents->extents.pages * BLOCKS_PER_PAGE;
	inode->attr.mtime = inode->attr.ctime = now;
}

static long regular_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	struct inode *inode = file->layer;
	struct tmpfs_contents *contents = contents_of(inode);
	file_accessed(file);
	GUARD(&inode->lock);
	if (pos >= inode->attr.size)
		return 0;
	if (contents->on_disk)
		return on_disk_read(inode, buf, pos);
	if (contents->slot)
		return packed_read(inode, buf, pos);
	off_t heap_end = contents->memfd ? contents->heap_end : inode->attr.size;
	size_t len = pos < heap_end ? MIN(buf->left, (size_t)(heap_end - pos)) : 0;
	long got = TRY(extents_read(&contents->extents, buf, pos, len));
	if (!contents->memfd || (size_t)got < len)
		return got;
	long rest = host_read(contents->memfd->fd, buf, pos + got, 0);
	return rest < 0 && !got ? rest : got + MAX(rest, 0L);
}

// In a file without holes, only what lies beyond the end takes new pages.
static bool may_fill(struct inode *inode, off_t start, off_t end)
{
	off_t size = inode->attr.size;
	off_t from = inode->attr.blocks >= size / S_BLKSIZE ? MAX(start, size) : start;
	return from >= end || shared_memory_leaves_room(inode->fs->account, (size_t)(end - from));
}

static long write_locked(struct inode *inode, struct iobuf *buf, off_t start, off_t end)
{
	struct tmpfs_contents *contents = contents_of(inode);
	TRY(spill_before_filling(inode, start, end));
	if (contents->on_disk)
		return on_disk_write(inode, buf, start);
	if (!may_fill(inode, start, end))
		return -ENOSPC;
	if (!contents->memfd)
		return extents_write(&contents->extents, buf, start);
	TRY(memfd_prepay(contents, start, end));
	return host_write(contents->memfd->fd, buf, start, 0);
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
	if (contents->seals & WRITE_SEALS || (contents->seals & F_SEAL_GROW && end > size)) {
		modified(inode, size); // as on Linux, where the times come first
		return -EPERM;
	}
	long wrote = write_locked(inode, buf, *pos, end);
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
	if (contents->on_disk)
		return on_disk_seek(inode, offset, whence);
	if (contents->heap_end || contents->slot) // a filesystem need not show its holes
		return whence == SEEK_DATA ? offset : inode->attr.size;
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
	TRY(spill_before_filling(inode, start, end));
	if (contents->on_disk)
		return on_disk_allocate(inode, mode, start, end);
	if (len / ABI_PAGE > quota->limit || len > account_capacity(quota->account) ||
	    !may_fill(inode, start, end))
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
	if (contents->memfd && memfd_finish_move(contents) < 0)
		return -ENOSPC;
	TRY(spill_unpack(inode));
	long result = 0;
	if (!punches)
		result = reserve_locked(inode, mode, offset, end);
	else if (contents->on_disk)
		result = on_disk_allocate(inode, mode, offset, end);
	else if (contents->memfd)
		result = HOST(fallocate(contents->memfd->fd.raw, mode, offset, len));
	else
		extents_punch(&contents->extents, offset, end);
	modified(inode, result < 0 || mode & FALLOC_FL_KEEP_SIZE ? size : MAX(size, end));
	return result;
}

static long regular_fcntl(struct file *file, int command, uint64_t value)
{
	struct inode *inode = file->layer;
	struct tmpfs_contents *contents = contents_of(inode);
	unsigned seals = (unsigned)value;
	GUARD(&inode->lock);
	if (command != F_ADD_SEALS)
		return command == F_GET_SEALS ? (long)contents->seals : -ENOTTY;
	if (seals & ~KNOWN_SEALS)
		return -EINVAL;
	if (contents->seals & F_SEAL_SEAL)
		return -EPERM;
	if (seals & ABI_F_SEAL_EXEC && READ_ONCE(inode->attr.mode) & EXECUTE_BITS)
		seals |= F_SEAL_SHRINK | F_SEAL_GROW | WRITE_SEALS;
	if (seals & ~contents->seals & F_SEAL_WRITE && contents->memfd) {
		if (host_file_has_several_holders(contents->memfd))
			return -EBUSY;
		TRY(memfd_finish_move(contents));
		TRY(HOST(fcntl(contents->memfd->fd.raw, F_ADD_SEALS, F_SEAL_WRITE)));
	}
	contents->seals |= seals;
	return 0;
}

// Gives 1 if the file is to be mapped from memory: the disk has no room for all that the mapping
// could fill, or there is none.
static long map_from_disk(struct inode *inode, bool may_write, struct host_file **out)
{
	struct tmpfs_contents *contents = contents_of(inode);
	struct disk *disk = tmpfs_of(inode)->disk;
	GUARD(&inode->lock);
	if (!disk || contents->memfd)
		return 1;
	if (!contents->on_disk && contents->number)
		TRY(spill_to_own_file(inode));
	if (!contents->on_disk) {
		size_t spanned = pages_in((size_t)inode->attr.size);
		bool is_vast =
			may_write && spanned > DISK_SLOT_PAGES_MAX && spanned > disk_room(disk);
		if (is_vast || spill_to_own_file(inode) < 0)
			return 1;
	}
	long result = on_disk_map(inode, may_write, out);
	bool may_move = may_write && !contents->number && !contents->on_disk->was_mapped;
	return result == -ENOMEM && may_move && spill_back_to_heap(inode) == 0 ? 1 : result;
}

static long regular_map(struct file *file, bool may_write, struct host_file **out)
{
	file_accessed(file);
	return TRY(map_from_disk(file->layer, may_write, out))
		       ? memfd_map(file->layer, may_write, out)
		       : 0;
}

const struct file_ops tmpfs_file_ops = {
	.pread = regular_pread,
	.pwrite = regular_pwrite,
	.seek = regular_seek,
	.fcntl = regular_fcntl,
	.map = regular_map,
	.sync = tmpfs_sync,
	.allocate = regular_allocate,
	.release = spill_on_close,
	.saved_as = &reopened_kind,
};

static long regular_open(struct inode *inode, struct file *file)
{
	// Only a file that is kept is sure to stay on disk.
	const struct on_disk *own = contents_of(inode)->number ? contents_of(inode)->on_disk : NULL;
	if (own && READ_ONCE(own->is_unchecked)) {
		GUARD(&inode->lock);
		TRY(on_disk_check(inode));
	}
	file->ops = &tmpfs_file_ops;
	return 0;
}

static void refresh_locked(struct inode *inode)
{
	if (contents_of(inode)->on_disk)
		on_disk_refresh(inode);
	memfd_refresh_locked(inode, true);
}

static long regular_getattr(struct inode *inode, bool fresh, struct attr *out)
{
	if (unlikely(contents_of(inode)->memfd || READ_ONCE(contents_of(inode)->is_shared))) {
		GUARD(&inode->lock);
		refresh_locked(inode);
	}
	GUARD(&inode->attr_lock);
	*out = inode->attr;
	return 0;
}

static long regular_setattr(struct inode *inode, const struct attr_change *change)
{
	struct tmpfs_contents *contents = contents_of(inode);
	GUARD(&inode->lock);
	if (change->mask & ATTR_MODE && contents->seals & ABI_F_SEAL_EXEC &&
	    (change->mode ^ inode->attr.mode) & EXECUTE_BITS)
		return -EPERM;
	refresh_locked(inode);
	if (change->mask & ATTR_SIZE) {
		if ((change->size < inode->attr.size && contents->seals & F_SEAL_SHRINK) ||
		    (change->size > inode->attr.size && contents->seals & F_SEAL_GROW))
			return -EPERM;
		if (!change->size)
			packed_drop(inode);
		TRY(spill_unpack(inode));
		if (contents->number && !contents->on_disk && change->size)
			TRY(spill_to_own_file(inode));
		if (contents->on_disk)
			TRY(on_disk_truncate(inode, change->size));
		if (contents->memfd)
			TRY(HOST(ftruncate(contents->memfd->fd.raw, change->size)));
		if (change->size <= inode->attr.size)
			extents_truncate(&contents->extents, change->size);
		contents->heap_end = MIN(contents->heap_end, change->size);
		modified(inode, change->size);
	}
	GUARD(&inode->attr_lock);
	attr_apply(&inode->attr, change);
	return 0;
}

static void regular_release(struct inode *inode)
{
	memfd_drop(inode);
	on_disk_drop(inode);
	packed_drop(inode);
	extents_truncate(&contents_of(inode)->extents, 0);
	spill_count_heap(inode);
	tmpfs_node_free(inode);
}

const struct inode_ops tmpfs_regular_ops = {
	.open = regular_open,
	.getattr = regular_getattr,
	.setattr = regular_setattr,
	TMPFS_XATTR_OPS,
	.release = regular_release,
	.saved_as = &tmpfs_node_kind,
};

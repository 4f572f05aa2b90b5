// The data of a tmpfs file that has a host file to itself.
//
// Pages are paid for before the host is asked to fill them. A file without holes needs only those
// past its end. For any other we pay for the whole range, and then ask the host what it took.
//
// Trust: a stub keeps what it maps, so a file that one could write stays paid for up to its size.
#include <unistd.h>

#include "fs/host/io.h"
#include "fs/tmpfs/node.h"

static struct on_disk *own_of(struct inode *inode)
{
	return contents_of(inode)->on_disk;
}

static bool is_shared(struct inode *inode)
{
	return contents_of(inode)->is_shared;
}

static long charge(struct on_disk *own, size_t pages)
{
	struct disk *disk = own->file->disk;
	TRY(page_quota_take(&disk->pages, pages));
	own->pages += pages;
	if (disk_claim(disk, pages) == 0)
		return 0;
	disk->pages.used -= pages;
	own->pages -= pages;
	return -ENOSPC;
}

static void set_pages(struct on_disk *own, size_t filled, size_t promised)
{
	struct disk *disk = own->file->disk;
	disk->pages.used += filled + promised - own->pages;
	disk->promised_pages += promised - own->promised_pages;
	own->pages = filled + promised;
	own->promised_pages = promised;
}

// What it must pay for once it is shared. The host's count of blocks includes those past the end,
// which must not pass for holes that have been filled.
static size_t pages_reached(const struct on_disk *own, off_t size)
{
	return pages_in((size_t)MAX(size, own->reserved_end));
}

// Counts its pages anew. With `take_times`, shows a write through a mapping in the file's times.
static void settle(struct inode *inode, hostfd fd, off_t size, bool take_times)
{
	struct on_disk *own = own_of(inode);
	size_t reached = pages_reached(own, size), filled = pages_in((size_t)size);
	struct stat status = { 0 };
	if ((!own->is_dense || is_shared(inode)) && host_status(fd, &status) < 0)
		return;
	if (!own->is_dense)
		filled = pages_in((size_t)status.st_blocks * S_BLKSIZE);
	set_pages(own, filled, is_shared(inode) ? reached - MIN(reached, filled) : 0);
	int64_t written_at = timespec_to_ns(status.st_mtim);
	GUARD(&inode->attr_lock);
	inode->attr.blocks = (int64_t)filled * BLOCKS_PER_PAGE;
	if (take_times && written_at != own->written_at)
		inode->attr.mtime = inode->attr.ctime = status.st_mtim;
	own->written_at = written_at;
}

static long open_own(struct inode *inode, struct host_file **out)
{
	return disk_file_open(own_of(inode)->file, true, out);
}

void on_disk_refresh(struct inode *inode)
{
	OWNED(host_file) host = NULL;
	if (is_shared(inode) && open_own(inode, &host) == 0)
		settle(inode, host->fd, inode->attr.size, true);
}

long on_disk_read(struct inode *inode, struct iobuf *buf, off_t pos)
{
	OWNED(host_file) host = NULL;
	TRY(open_own(inode, &host));
	return host_read(host->fd, buf, pos, 0);
}

long on_disk_seek(struct inode *inode, off_t offset, int whence)
{
	OWNED(host_file) host = NULL;
	TRY(open_own(inode, &host));
	return HOST(lseek(host->fd.raw, offset, whence));
}

static long prepay(struct inode *inode, hostfd fd, off_t start, off_t end)
{
	struct on_disk *own = own_of(inode);
	size_t first = (size_t)start / ABI_PAGE, last = pages_in((size_t)end);
	size_t spanned = pages_in((size_t)inode->attr.size);
	own->is_dense &= first <= spanned;
	if (own->is_dense || is_shared(inode))
		return charge(own, last - MIN(last, spanned));
	if (charge(own, last - first) == 0)
		return 0;
	return HOST(lseek(fd.raw, start, SEEK_HOLE)) >= MIN(end, inode->attr.size) &&
			       last <= spanned
		       ? 0
		       : -ENOSPC;
}

long on_disk_write(struct inode *inode, struct iobuf *buf, off_t pos)
{
	OWNED(host_file) host = NULL;
	TRY(open_own(inode, &host));
	// As on Linux, a write that does not fit is cut short.
	size_t len = buf->left;
	while (prepay(inode, host->fd, pos, pos + (off_t)len) < 0) {
		size_t in_first_page = ABI_PAGE - (size_t)pos % ABI_PAGE;
		if (len <= in_first_page)
			return -ENOSPC;
		len = MAX(len / 2, in_first_page);
	}
	size_t beyond = buf->left - len;
	buf->left = len;
	long wrote = host_write(host->fd, buf, pos, 0);
	buf->left += beyond;
	settle(inode, host->fd, MAX(inode->attr.size, wrote > 0 ? pos + wrote : 0), false);
	return wrote;
}

long on_disk_allocate(struct inode *inode, int mode, off_t start, off_t end)
{
	OWNED(host_file) host = NULL;
	TRY(open_own(inode, &host));
	off_t size = inode->attr.size;
	own_of(inode)->is_dense &= !mode;
	if (!(mode & FALLOC_FL_PUNCH_HOLE))
		TRY(prepay(inode, host->fd, start, end));
	long result = HOST(fallocate(host->fd.raw, mode, start, end - start));
	if (mode == FALLOC_FL_KEEP_SIZE) // even one that fails may have got part of the way
		own_of(inode)->reserved_end = MAX(own_of(inode)->reserved_end, end);
	if (result < 0 && !mode) // the host may have got part of the way
		IGNORE(ftruncate(host->fd.raw, size));
	settle(inode, host->fd, result < 0 || mode ? size : MAX(size, end), false);
	return result;
}

long on_disk_truncate(struct inode *inode, off_t size)
{
	struct on_disk *own = own_of(inode);
	OWNED(host_file) host = NULL;
	TRY(open_own(inode, &host));
	size_t had = pages_in((size_t)inode->attr.size), wanted = pages_in((size_t)size);
	if (is_shared(inode) && wanted > had)
		TRY(charge(own, wanted - had));
	long result = HOST(ftruncate(host->fd.raw, size));
	if (result == 0 && (!size || size < inode->attr.size))
		own->reserved_end = 0;
	if (result == 0)
		own->is_dense = !size || (own->is_dense && wanted <= had);
	settle(inode, host->fd, result < 0 ? inode->attr.size : size, false);
	return result;
}

long on_disk_map(struct inode *inode, bool may_write, struct host_file **out)
{
	struct on_disk *own = own_of(inode);
	OWNED(host_file) host = NULL;
	TRY(disk_file_open(own->file, may_write, &host));
	if (may_write && !is_shared(inode)) {
		size_t reached = pages_reached(own, inode->attr.size);
		if (charge(own, reached - MIN(reached, own->pages)) < 0)
			return -ENOMEM;
		own->is_dense = false; // a stub can punch holes
		WRITE_ONCE(contents_of(inode)->is_shared, true);
		settle(inode, host->fd, inode->attr.size, false);
	}
	own->was_mapped = true;
	*out = MOVE(host);
	return 0;
}

long on_disk_check(struct inode *inode)
{
	OWNED(host_file) host = NULL;
	struct stat status;
	TRY(open_own(inode, &host));
	TRY(host_status(host->fd, &status));
	settle(inode, host->fd, status.st_size, false);
	WRITE_ONCE(own_of(inode)->is_unchecked, false);
	GUARD(&inode->attr_lock);
	inode->attr.size = status.st_size;
	return 0;
}

void tmpfs_number_data_file(struct inode *inode, uint64_t number)
{
	contents_of(inode)->number = number;
}

long tmpfs_restore(struct inode *inode, const struct attr *attr, bool was_written)
{
	GUARD(&inode->lock);
	contents_of(inode)->is_restored = true;
	inode->attr.size = attr->size;
	inode->attr.blocks = attr->blocks;
	inode->attr.atime = attr->atime;
	inode->attr.mtime = attr->mtime;
	inode->attr.ctime = attr->ctime;
	if (!attr->size && !attr->blocks && !was_written)
		return 0;
	SCRATCH struct on_disk *own = NEW(inode->fs->account, struct on_disk);
	if (!own)
		return -ENOMEM;
	TRY(disk_file_numbered(tmpfs_of(inode)->disk, contents_of(inode)->number, &own->file));
	own->is_unchecked = true;
	set_pages(own, pages_in((size_t)attr->blocks * S_BLKSIZE), 0);
	contents_of(inode)->on_disk = MOVE(own);
	if (!was_written)
		return 0;
	TRY(on_disk_check(inode));
	struct timespec written_at = timespec_of(own_of(inode)->written_at);
	if (timespec_is_after(written_at, attr->ctime))
		inode->attr.mtime = inode->attr.ctime = written_at;
	return 0;
}

long tmpfs_flush(struct inode *inode)
{
	OWNED(host_file) host = NULL;
	if (own_of(inode)) {
		GUARD(&inode->lock);
		TRY(open_own(inode, &host));
	}
	return host ? HOST(fsync(host->fd.raw)) : 0;
}

long tmpfs_remove_data_file(struct inode *inode)
{
	struct on_disk *own = own_of(inode);
	if (!own && !contents_of(inode)->is_restored)
		return 0;
	GUARD(&inode->lock);
	if (own && own->was_mapped)
		IGNORE(on_disk_truncate(inode, 0));
	return disk_remove_numbered(tmpfs_of(inode)->disk, contents_of(inode)->number);
}

void on_disk_drop(struct inode *inode)
{
	SCRATCH struct on_disk *own = atomic_exchange(&contents_of(inode)->on_disk, NULL);
	if (!own)
		return;
	OWNED(disk_file) file = own->file;
	OWNED(host_file) host = NULL;
	if (own->was_mapped && !file->is_kept && disk_file_open(file, true, &host) == 0)
		IGNORE(ftruncate(host->fd.raw, 0));
	set_pages(own, 0, 0);
}

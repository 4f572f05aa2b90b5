// When the data of a tmpfs that has a disk leaves the heap.
//
// Theory of operation
//
// A file starts in the heap, and a small one stays there while the heap's budget lasts. Past the
// budget, a small file is packed into a slot of the disk's pool when it is closed. It is read from
// there, and comes back to be changed. A file that grows large or is mapped moves to a host file of
// its own (on_disk.c). It comes back only if the disk has no room for the holes that its first
// mapping could fill. A file that is kept goes there with its first byte, for good.
//
// Each move writes the new copy before it frees the old one, so one that fails loses nothing.
#include <unistd.h>

#include "fs/host/io.h"
#include "fs/tmpfs/node.h"

enum { BUDGET_SHARE = 16, BUDGET_MAX = 64 << 20, READ_PIECE = 64 << 10 };

static size_t budget_pages(const struct disk *disk)
{
	size_t share = READ_ONCE(disk->pages.account->limit) / BUDGET_SHARE;
	return MIN(share, (size_t)BUDGET_MAX) / ABI_PAGE;
}

void spill_count_heap(struct inode *inode)
{
	struct tmpfs_contents *contents = contents_of(inode);
	struct disk *disk = tmpfs_of(inode)->disk;
	if (!disk || contents->budgeted_pages == contents->extents.pages)
		return;
	disk->heap_pages += contents->extents.pages - contents->budgeted_pages;
	contents->budgeted_pages = contents->extents.pages;
}

// Gives the pages' place in the quota to the copy on disk.
static void leave_heap(struct inode *inode)
{
	struct extents *extents = &contents_of(inode)->extents;
	extents->quota->used += extents->pages;
	extents_truncate(extents, 0);
	spill_count_heap(inode);
}

static long write_extents(const struct extents *extents, hostfd to, off_t base)
{
	struct iobuf piece;
	for (off_t pos = 0; (pos = extents_piece_from(extents, pos, &piece)) >= 0;)
		while (piece.left)
			pos += TRY(host_write(to, &piece, base + pos, 0));
	return 0;
}

static long pack(struct inode *inode)
{
	struct tmpfs_contents *contents = contents_of(inode);
	struct disk *disk = tmpfs_of(inode)->disk;
	size_t size = (size_t)inode->attr.size;
	SCRATCH char *bytes = mem_alloc_raw(&kernel_account, size);
	if (!bytes)
		return -ENOMEM;
	struct iobuf buf = iobuf_of(bytes, size);
	TRY(extents_read(&contents->extents, &buf, 0, size));
	TRY(disk_claim(disk, contents->extents.pages));
	struct disk_slot *slot;
	TRY(disk_slot_new(disk, contents->extents.pages, &slot));
	struct host_file *pool = disk->pool;
	buf = iobuf_of(bytes, size);
	if (host_write(pool->fd, &buf, slot->start, 0) != (long)size) {
		disk_slot_free(disk, slot);
		return -ENOSPC;
	}
	contents->slot = slot;
	leave_heap(inode);
	return 0;
}

long packed_read(struct inode *inode, struct iobuf *buf, off_t pos)
{
	struct host_file *pool = tmpfs_of(inode)->disk->pool;
	size_t beyond = buf->left - MIN(buf->left, (size_t)(inode->attr.size - pos));
	buf->left -= beyond; // the next slot is another file's
	long got = host_read(pool->fd, buf, contents_of(inode)->slot->start + pos, 0);
	buf->left += beyond;
	return got;
}

void packed_drop(struct inode *inode)
{
	struct disk *disk = tmpfs_of(inode)->disk;
	struct disk_slot *slot = MOVE(contents_of(inode)->slot);
	if (!slot)
		return;
	disk->pages.used -= slot->pages;
	disk_slot_free(disk, slot);
}

long spill_unpack(struct inode *inode)
{
	struct tmpfs_contents *contents = contents_of(inode);
	if (!contents->slot)
		return 0;
	size_t size = (size_t)inode->attr.size;
	SCRATCH char *bytes = mem_alloc_raw(&kernel_account, size);
	if (!bytes)
		return -ENOMEM;
	struct iobuf buf = iobuf_of(bytes, size);
	if (TRY(packed_read(inode, &buf, 0)) != (long)size)
		return -EIO;
	// Its pages are in the disk's quota already.
	struct page_quota unlimited = { inode->fs->account, PAGES_UNLIMITED };
	struct extents extents = { .quota = &unlimited };
	buf = iobuf_of(bytes, size);
	if (extents_write(&extents, &buf, 0) != (long)size) {
		extents_truncate(&extents, 0);
		return -ENOSPC;
	}
	extents.quota = contents->extents.quota;
	contents->extents = extents;
	disk_slot_free(tmpfs_of(inode)->disk, MOVE(contents->slot));
	spill_count_heap(inode);
	return 0;
}

long spill_to_own_file(struct inode *inode)
{
	struct tmpfs_contents *contents = contents_of(inode);
	struct disk *disk = tmpfs_of(inode)->disk;
	TRY(spill_unpack(inode));
	size_t pages = contents->extents.pages;
	TRY(disk_claim(disk, pages + 1));
	SCRATCH struct on_disk *own = NEW(inode->fs->account, struct on_disk);
	if (!own)
		return -ENOSPC;
	OWNED(disk_file) file = NULL;
	OWNED(host_file) host = NULL;
	TRY(contents->number ? disk_file_numbered(disk, contents->number, &file)
			     : disk_file_new(disk, &file));
	TRY(disk_file_open(file, true, &host));
	struct stat status; // a power cut may have left a file of that number
	if (contents->number && host_status(host->fd, &status) == 0 && status.st_size)
		TRY(HOST(ftruncate(host->fd.raw, 0)));
	TRY(write_extents(&contents->extents, host->fd, 0));
	if (inode->attr.size)
		TRY(HOST(ftruncate(host->fd.raw, inode->attr.size)));
	*own = (struct on_disk){ MOVE(file), pages, .is_dense = extents_are_dense(inode) };
	contents->on_disk = MOVE(own);
	leave_heap(inode);
	return 0;
}

static long read_extents(struct inode *inode, struct extents *out)
{
	SCRATCH char *bytes = mem_alloc_raw(&kernel_account, READ_PIECE);
	if (!bytes)
		return -ENOMEM;
	for (off_t pos = 0, end = 0; pos < inode->attr.size;) {
		if (pos == end) {
			long data = on_disk_seek(inode, pos, SEEK_DATA);
			if (data == -ENXIO)
				break;
			pos = TRY(data);
			end = TRY(on_disk_seek(inode, pos, SEEK_HOLE));
		}
		struct iobuf buf = iobuf_of(bytes, (size_t)MIN(end - pos, (off_t)READ_PIECE));
		long len = TRY(on_disk_read(inode, &buf, pos));
		buf = iobuf_of(bytes, (size_t)len);
		if (!len || extents_write(out, &buf, pos) != len)
			return -ENOMEM;
		pos += len;
	}
	return 0;
}

long spill_back_to_heap(struct inode *inode)
{
	struct tmpfs_contents *contents = contents_of(inode);
	if (contents->on_disk->pages > account_room(inode->fs->account, USE_FILE_DATA) / ABI_PAGE)
		return -ENOMEM;
	struct page_quota paid = { inode->fs->account, contents->on_disk->pages };
	struct extents extents = { .quota = &paid };
	long result = read_extents(inode, &extents);
	if (result < 0) {
		extents_truncate(&extents, 0);
		return result;
	}
	extents.quota = contents->extents.quota;
	extents.quota->used += extents.pages;
	contents->extents = extents;
	on_disk_drop(inode);
	spill_count_heap(inode);
	return 0;
}

// Files that are held open may pass the budget, but not by more than as much again.
static bool fits_in_heap(struct inode *inode, off_t start, off_t end)
{
	const struct extents *extents = &contents_of(inode)->extents;
	const struct disk *disk = tmpfs_of(inode)->disk;
	size_t len = (size_t)(end - start), added = pages_in(len);
	return (extents->pages + added <= DISK_SLOT_PAGES_MAX ||
		(size_t)end <= DISK_SLOT_PAGES_MAX * ABI_PAGE) &&
	       disk->heap_pages + added <= 2 * budget_pages(disk) &&
	       len + ABI_PAGE <= account_room(inode->fs->account, USE_FILE_DATA);
}

long spill_before_filling(struct inode *inode, off_t start, off_t end)
{
	struct tmpfs_contents *contents = contents_of(inode);
	if (!tmpfs_of(inode)->disk || contents->on_disk || contents->memfd)
		return 0;
	TRY(spill_unpack(inode));
	if (!contents->number && fits_in_heap(inode, start, end))
		return 0;
	long result = spill_to_own_file(inode);
	// A full disk still lets a program change the bytes that it has.
	return extents_next_hole(&contents->extents, start) >= end ? 0 : result;
}

void spill_on_close(struct file *file)
{
	struct inode *inode = file->layer;
	struct tmpfs_contents *contents = contents_of(inode);
	struct disk *disk = tmpfs_of(inode)->disk;
	if (!disk || !file->writable ||
	    (!contents->on_disk && disk->heap_pages <= budget_pages(disk)))
		return;
	GUARD(&inode->lock);
	if (contents->on_disk) // to learn how much its mappings have filled
		on_disk_refresh(inode);
	if (!contents->extents.pages || contents->memfd)
		return;
	// If the disk is full, it stays where it is.
	if (extents_are_dense(inode) && contents->extents.pages <= DISK_SLOT_PAGES_MAX)
		IGNORE(pack(inode));
	else if (disk->heap_pages > 2 * budget_pages(disk))
		IGNORE(spill_to_own_file(inode));
}

// A mapped tmpfs file that no disk takes lives in a host memfd. Each costs two host descriptors, so
// small files that are no longer mapped go back to the heap, oldest first.
//
// A file moves in from its end, and frees each piece as it goes, so it never has two copies. If the
// host refuses a piece, the file's head stays in the heap until the next attempt.
//
// Trust:   a stub keeps any mapping it was given, so a write seal is also set on the host's memfd.
//          Pages that a stub dirties are charged to its cgroup, and reach the quota only when the
//          Sentry next looks at the file, or is asked for the free space.
#include <sys/mman.h>
#include <unistd.h>

#include "fs/goferfs/goferfs.h"
#include "fs/host/io.h"
#include "fs/host/shared_memory.h"
#include "fs/tmpfs/node.h"

enum { MEMFDS_KEPT = 256, RETIRE_STEPS = 4, RETIRE_PAGES_MAX = 1024, RETIRE_PIECE = 64 << 10 };
enum { MOVED_BETWEEN_TRIMS = 2 << 20 };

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

static struct mutex memfds_lock = MUTEX_INIT(RANK_LEAF);
static struct list memfds; // of tmpfs_node.contents.memfd_node
static size_t memfd_count;

static void memfd_refund(struct tmpfs_contents *contents, size_t pages)
{
	struct page_quota *quota = contents->extents.quota;
	contents->memfd_pages -= pages;
	shared_memory_set_charged(contents->memfd, contents->memfd_pages * ABI_PAGE);
	quota->used -= pages;
	account_refund_for(quota->account, USE_FILE_DATA, pages * ABI_PAGE);
}

static void memfd_count_pages(struct tmpfs_contents *contents, size_t pages)
{
	account_force(contents->extents.quota->account, USE_FILE_DATA, pages * ABI_PAGE);
	contents->memfd_pages += pages;
	shared_memory_set_charged(contents->memfd, contents->memfd_pages * ABI_PAGE);
}

static long memfd_charge(struct tmpfs_contents *contents, size_t pages)
{
	struct page_quota *quota = contents->extents.quota;
	if (pages > account_room(quota->account, USE_FILE_DATA) / ABI_PAGE)
		return -ENOSPC;
	TRY(page_quota_take(quota, pages));
	memfd_count_pages(contents, pages);
	return 0;
}

// A mapping that was promised room may pass the quota, if writes have taken that room since.
static void memfd_note_growth(struct tmpfs_contents *contents, size_t pages)
{
	struct page_quota *quota = contents->extents.quota;
	if (pages > account_room(quota->account, USE_FILE_DATA) / ABI_PAGE)
		return;
	quota->used += pages;
	memfd_count_pages(contents, pages);
}

static void promise_exactly(struct inode *inode, size_t pages)
{
	tmpfs_of(inode)->promised_pages += pages - contents_of(inode)->promised_pages;
	contents_of(inode)->promised_pages = pages;
}

bool tmpfs_promise_pages(struct inode *inode, off_t end)
{
	struct tmpfs *tmpfs = tmpfs_of(inode);
	struct tmpfs_contents *contents = contents_of(inode);
	GUARD(&inode->lock);
	if (tmpfs->disk || !contents->memfd || tmpfs->pages.limit >= PAGES_UNLIMITED)
		return true;
	memfd_refresh_locked(inode, true);
	size_t spanned = pages_in((size_t)MAX(end, inode->attr.size));
	size_t holes = spanned - MIN(spanned, contents->memfd_pages);
	if (holes && tmpfs->promised_pages - contents->promised_pages + holes >
			     page_quota_room(&tmpfs->pages))
		return false;
	promise_exactly(inode, MAX(holes, contents->promised_pages));
	return true;
}

// lseek takes a page that was reserved and never written for a hole, so the blocks must tell.
long tmpfs_pay_for_page(struct inode *inode, hostfd memfd, off_t page)
{
	static struct mutex lock = MUTEX_INIT(RANK_LEAF);
	struct page_quota *quota = &tmpfs_of(inode)->pages;
	GUARD(&lock);
	off_t hole = TRY(HOST(lseek(memfd.raw, page, SEEK_HOLE)));
	if (hole > page)
		return (long)ALIGN_UP((size_t)(hole - page), ABI_PAGE);
	struct stat before, after;
	TRY(host_status(memfd, &before));
	TRY(HOST(fallocate(memfd.raw, FALLOC_FL_KEEP_SIZE, page, ABI_PAGE)));
	TRY(host_status(memfd, &after));
	if (after.st_blocks == before.st_blocks)
		return ABI_PAGE;
	if (page_quota_take(quota, 1) == 0) {
		contents_of(inode)->paid_pages++;
		return ABI_PAGE;
	}
	if (lseek(memfd.raw, page, SEEK_HOLE) == page) // or else another mapping has written there
		fallocate(memfd.raw, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE, page, ABI_PAGE);
	return -ENOSPC;
}

long memfd_prepay(struct tmpfs_contents *contents, off_t start, off_t end)
{
	if (memfd_finish_move(contents) < 0)
		return -ENOSPC;
	size_t pages =
		(ALIGN_UP((size_t)end, ABI_PAGE) - ALIGN_DOWN((size_t)start, ABI_PAGE)) / ABI_PAGE;
	if (memfd_charge(contents, pages) == 0)
		return 0;
	return HOST(lseek(contents->memfd->fd.raw, start, SEEK_HOLE)) >= end ? 0 : -ENOSPC;
}

void memfd_refresh_locked(struct inode *inode, bool take_times)
{
	struct tmpfs_contents *contents = contents_of(inode);
	struct stat status;
	size_t paid = contents->paid_pages;
	if (!contents->memfd || host_status(contents->memfd->fd, &status) < 0)
		return;
	size_t pages = (size_t)status.st_blocks / BLOCKS_PER_PAGE;
	size_t filled = pages - MIN(pages, contents->memfd_pages);
	promise_exactly(inode, contents->promised_pages - MIN(filled, contents->promised_pages));
	if (pages < contents->memfd_pages)
		memfd_refund(contents, contents->memfd_pages - pages);
	else
		memfd_note_growth(contents, filled);
	contents->paid_pages -= paid;
	contents->extents.quota->used -= paid;
	int64_t written_at = timespec_to_ns(status.st_mtim);
	GUARD(&inode->attr_lock);
	inode->attr.blocks = status.st_blocks + (int64_t)contents->extents.pages * BLOCKS_PER_PAGE;
	if (take_times && written_at != contents->memfd_written_at)
		inode->attr.mtime = inode->attr.ctime = status.st_mtim;
	contents->memfd_written_at = written_at;
}

void memfd_drop(struct inode *inode)
{
	struct tmpfs_contents *contents = contents_of(inode);
	if (!contents->memfd)
		return;
	memfd_refund(contents, contents->memfd_pages);
	contents->extents.quota->used -= atomic_exchange(&contents->paid_pages, 0);
	promise_exactly(inode, 0);
	OWNED(host_file) memfd = atomic_exchange(&contents->memfd, NULL);
	OWNED(host_file) read_only = MOVE(contents->read_only);
	GUARD(&memfds_lock);
	list_remove(&memfds, &contents->memfd_node);
	memfd_count--;
}

// memfd_drop takes this lock before it closes the descriptor.
size_t tmpfs_count_pages(struct inode *inode)
{
	GUARD(&memfds_lock);
	const struct host_file *memfd = contents_of(inode)->memfd;
	struct stat status;
	bool is_told = memfd && host_status(memfd->fd, &status) == 0;
	return (size_t)(is_told ? status.st_blocks : READ_ONCE(inode->attr.blocks)) /
	       BLOCKS_PER_PAGE;
}

long memfd_finish_move(struct tmpfs_contents *contents)
{
	struct extents *extents = &contents->extents;
	size_t untrimmed = 0;
	struct iobuf piece;
	for (off_t pos; (pos = extents_last_piece(extents, &piece)) >= 0;) {
		size_t len = piece.left, pages = extents->pages;
		if (host_write(contents->memfd->fd, &piece, pos, 0) != (long)len)
			return -ENOMEM;
		extents_truncate(extents, pos);
		extents->quota->used += pages - extents->pages;
		memfd_count_pages(contents, pages - extents->pages);
		contents->heap_end = pos;
		untrimmed += len;
		if (untrimmed >= MOVED_BETWEEN_TRIMS) {
			mem_trim();
			untrimmed = 0;
		}
	}
	contents->heap_end = 0;
	return 0;
}

static long attach_memfd_locked(struct inode *inode)
{
	struct tmpfs_contents *contents = contents_of(inode);
	struct host_file *memfd;
	TRY(shared_memory_new(inode->fs->account, "tmpfs", (size_t)inode->attr.size, &memfd));
	contents->memfd = memfd;
	extents_truncate(&contents->extents, inode->attr.size);
	contents->heap_end = inode->attr.size;
	GUARD(&memfds_lock);
	list_append(&memfds, &contents->memfd_node);
	memfd_count++;
	return 0;
}

static long move_to_memfd_locked(struct inode *inode)
{
	if (!contents_of(inode)->memfd)
		TRY(attach_memfd_locked(inode));
	long result = memfd_finish_move(contents_of(inode));
	spill_count_heap(inode);
	memfd_refresh_locked(inode, false);
	return result;
}

static long copy_to_heap(struct tmpfs_contents *contents)
{
	hostfd memfd = contents->memfd->fd;
	SCRATCH char *piece = mem_alloc_raw(&kernel_account, RETIRE_PIECE);
	if (!piece)
		return -ENOMEM;
	for (off_t pos = 0;;) {
		pos = HOST(lseek(memfd.raw, pos, SEEK_DATA));
		if (pos < 0)
			return pos == -ENXIO ? 0 : pos;
		off_t hole = TRY(HOST(lseek(memfd.raw, pos, SEEK_HOLE)));
		struct iobuf buf = iobuf_of(piece, (size_t)MIN(hole - pos, (off_t)RETIRE_PIECE));
		long len = TRY(host_read(memfd, &buf, pos, 0));
		buf = iobuf_of(piece, (size_t)len);
		if (!len || extents_write(&contents->extents, &buf, pos) != len)
			return -ENOSPC;
		pos += len;
	}
}

static bool is_mapped(const struct host_file *file)
{
	return file && host_file_has_several_holders(file);
}

static void retire_if_idle(struct inode *inode)
{
	struct tmpfs_contents *contents = contents_of(inode);
	GUARD(&inode->lock);
	if (!contents->memfd || contents->heap_end || is_mapped(contents->memfd) ||
	    is_mapped(contents->read_only))
		return;
	memfd_refresh_locked(inode, true);
	if (inode->attr.blocks > (int64_t)RETIRE_PAGES_MAX * BLOCKS_PER_PAGE)
		return;
	if (copy_to_heap(contents) == 0)
		memfd_drop(inode);
	else
		extents_truncate(&contents->extents, 0);
	spill_count_heap(inode);
}

// NULL unless there are too many. It goes to the back of the line.
static struct inode *take_oldest(void)
{
	GUARD(&memfds_lock);
	if (memfd_count < MIN(mappings_allowance() / 2 + 1, (size_t)MEMFDS_KEPT))
		return NULL;
	struct tmpfs_node *node = LIST_FIRST_ITEM(&memfds, struct tmpfs_node, contents.memfd_node);
	list_remove(&memfds, &node->contents.memfd_node);
	list_append(&memfds, &node->contents.memfd_node);
	return ref_tryget(&node->inode.ref) ? &node->inode : NULL;
}

// Up to `room` of them, each with a reference. Gives how many.
static size_t collect(struct filesystem *fs, struct inode **out, size_t room)
{
	size_t count = 0;
	GUARD(&memfds_lock);
	LIST_FOR_EACH(node, &memfds, struct tmpfs_node, contents.memfd_node)
		if (count < room && node->inode.fs == fs && ref_tryget(&node->inode.ref))
			out[count++] = &node->inode;
	return count;
}

long memfds_refresh(struct filesystem *fs)
{
	size_t room = READ_ONCE(memfd_count);
	if (!room)
		return 0;
	SCRATCH struct inode **inodes = NEW_ARRAY(fs->account, struct inode *, room);
	if (!inodes)
		return -ENOMEM;
	for (size_t i = 0, count = collect(fs, inodes, room); i < count; i++) {
		OWNED(inode) inode = inodes[i];
		GUARD(&inode->lock);
		memfd_refresh_locked(inode, true);
	}
	return 0;
}

static long reopen_read_only(struct inode *inode)
{
	struct tmpfs_contents *contents = contents_of(inode);
	OWNED_FD fd = HOSTFD_NONE;
	long result = gofer_reopen_read_only(contents->memfd->fd, &fd);
	if (result == -EMFILE || (result == 0 && !shared_memory_may_keep(fd)))
		return -ENFILE;
	TRY(result);
	contents->read_only = host_file_new(inode->fs->account, hostfd_move(&fd));
	return contents->read_only ? 0 : -ENOMEM;
}

static long try_to_map(struct inode *inode, bool may_write, struct host_file **out)
{
	struct tmpfs_contents *contents = contents_of(inode);
	bool needs_descriptor = may_write ? !contents->memfd : !READ_ONCE(contents->read_only);
	for (int i = 0; i < RETIRE_STEPS && needs_descriptor; i++) {
		OWNED(inode) oldest = take_oldest();
		if (oldest)
			retire_if_idle(oldest);
	}
	GUARD(&inode->lock);
	if (may_write && contents->seals & WRITE_SEALS)
		return -EPERM;
	if (contents->on_disk) // it has moved meanwhile
		return on_disk_map(inode, may_write, out);
	TRY(spill_unpack(inode));
	if (!contents->memfd || contents->heap_end)
		TRY(move_to_memfd_locked(inode));
	if (!may_write && !contents->read_only)
		TRY(reopen_read_only(inode));
	*out = host_file_get(may_write ? contents->memfd : contents->read_only);
	return 0;
}

long memfd_map(struct inode *inode, bool may_write, struct host_file **out)
{
	long result = try_to_map(inode, may_write, out);
	return result == -ENFILE && close_idle_descriptors() ? try_to_map(inode, may_write, out)
							     : result;
}

// The pages that a snapshot holds of an address space.
//
// The host's pagemap tells which pages are a process's own. Anonymous memory is saved in aligned
// windows, with holes for zeros, so that a load can map many windows at once. Of a mapped file,
// just the pages that were written are saved. Reading hides the patches, so none has to be undone.
//
// Trust: a stub keeps the file that it maps, and so does each process that it forks. So an address
//        space has a file to itself, and what a fork must not see is kept out of that and copied
//        in.
#include <sys/mman.h>
#include <unistd.h>

#include "fs/host/io.h"
#include "fs/host/shared_memory.h"
#include "sentry/mm/pages.h"
#include "sentry/mm/patch.h"
#include "sentry/mm/save.h"
#include "sentry/mm/stub_files.h"
#include "sentry/mm/userfault.h"

enum { WINDOW_PAGES = PIECE_MAX / ABI_PAGE, SCAN_PAGES = 64 * WINDOW_PAGES };
// Beyond this many host mappings, pieces are copied.
enum { RANGES_MAX = 16384, RANGES_STEP = 256 };

static bool is_kept_from_forks(const struct vma *vma)
{
	return vma->dont_fork || vma->wipe_on_fork;
}

// Sets a bit for each page of a window.
static uint64_t own_pages(struct mm *mm, const struct vma *vma, const uint64_t *entries,
			  uint64_t start, uint64_t end)
{
	uint64_t own = 0;
	for (unsigned i = 0; start < end; i++, start += ABI_PAGE)
		if (page_is_own(entries[i]) &&
		    !(vma->userfault && userfault_withheld(mm, start) & PROT_READ))
			own |= 1UL << i;
	return own;
}

static bool has_page_of_a_fork(const uint64_t *entries, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if ((entries[i] & (PAGE_IS_PRESENT | PAGE_IS_A_FILES | PAGE_IS_EXCLUSIVE)) ==
		    PAGE_IS_PRESENT)
			return true;
	return false;
}

// process_vm_readv pins what it reads, and for that the host gives the process its own copy of a
// page that it shares since a fork. /proc/PID/mem is slower, but leaves such pages shared.
static size_t read_own(struct mm_coder *c, uint64_t start, char *bytes, size_t len,
		       const uint64_t *entries)
{
	struct mm *mm = c->caller->mm;
	if (!has_page_of_a_fork(entries, len / ABI_PAGE) ||
	    (c->mem.raw < 0 && stub_file_open(mm_host_pid(mm), STUB_MEM, &c->mem) < 0))
		return mm_access(mm, start, bytes, len, false);
	struct iobuf buf = iobuf_of(bytes, len);
	IGNORE(host_read(c->mem, &buf, (off_t)start, 0));
	patches_hide(mm, start, bytes, buf.done);
	return buf.done;
}

static long save_piece(struct mm_coder *c, const struct vma *vma, uint64_t start, size_t len,
		       const char *bytes)
{
	struct piece_owner common = { c->owner.key + 1 };
	struct piece piece = { start, len };
	return len ? snapshot_piece(c->s, is_kept_from_forks(vma) ? &common : &c->owner, &piece,
				    bytes)
		   : 0;
}

static long save_window(struct mm_coder *c, const struct vma *vma, uint64_t start, size_t len,
			uint64_t own, const uint64_t *entries)
{
	char *bytes = snapshot_buffer(c->s);
	for (size_t at = 0, end; at < len; at = end) {
		bool is_own = own >> at / ABI_PAGE & 1;
		for (end = at; end < len && (own >> end / ABI_PAGE & 1) == is_own;)
			end += ABI_PAGE;
		size_t got = is_own ? read_own(c, start + at, bytes + at, end - at,
					       entries + at / ABI_PAGE)
				    : 0;
		patches_hide_copied(c->caller->mm, start + at, bytes + at, got);
		if (vma->file) // which may end within the mapping
			TRY(save_piece(c, vma, start + at, got, bytes + at));
		else if (!is_own)
			memset(bytes + at, 0, end - at);
		else if (got < end - at)
			return snapshot_refuse(c->s, "a process's memory at %#lx cannot be read",
					       start + at + got);
	}
	return vma->file || bytes_are_zero(bytes, len) ? 0 : save_piece(c, vma, start, len, bytes);
}

// A private mapping may stay on the lower file when an overlay makes a copy.
static bool may_show_former_contents(const struct vma *vma)
{
	OWNED(host_file) present = NULL;
	return vma->file && vma->file->inode->is_copied_up && !vma->maps_lower &&
	       (file_mmap(vma->file, false, &present) < 0 || present != vma->backing);
}

static long save_own_pages(struct mm_coder *c, const struct vma *vma, bool *is_open)
{
	uint64_t entries[SCAN_PAGES], all = may_show_former_contents(vma) ? UINT64_MAX : 0;
	for (uint64_t start = vma->start, end; start < vma->end;
	     start = all ? start : mm_skip_untouched(c->caller->mm, start, vma->end)) {
		uint64_t first = start;
		uint64_t last = MIN(ALIGN_DOWN(start, PIECE_MAX) + SCAN_PAGES * ABI_PAGE, vma->end);
		long result =
			mm_read_pagemap(c->caller->mm, first, entries, (last - first) / ABI_PAGE);
		if (result < 0)
			return snapshot_refuse(c->s, "the host's /proc/PID/pagemap: %s",
					       strerrordesc_np((int)-result));
		for (; start < last; start = end) {
			end = MIN(ALIGN_DOWN(start, PIECE_MAX) + PIECE_MAX, last);
			const uint64_t *window = entries + (start - first) / ABI_PAGE;
			uint64_t own = all | own_pages(c->caller->mm, vma, window, start, end);
			if (own && !*is_open)
				TRY(vma_open_up(c->caller, vma, PROT_READ));
			*is_open |= own != 0;
			if (own)
				TRY(save_window(c, vma, start, end - start, own, window));
		}
	}
	return 0;
}

static long save_private(struct mm_coder *c)
{
	VMA_FOR_EACH(vma, c->caller->mm, 0, GUEST_TOP) {
		if (vma->shared || vma_is_hidden(vma))
			continue;
		bool is_open = false;
		long result = save_own_pages(c, vma, &is_open);
		TRY((is_open ? vma_close_up(c->caller, vma, PROT_READ) : 0) ?: result);
	}
	return snapshot_piece(c->s, &c->owner, &(struct piece){ 0 }, NULL);
}

static long copy_in_piece(struct mm_coder *c, const struct vma *vma, const struct piece *piece)
{
	char *bytes = snapshot_buffer(c->s);
	struct vma part = { .start = piece->position,
			    .end = piece->position + piece->len,
			    .prot = vma->prot };
	TRY(piece_read(c->s, piece, bytes));
	TRY(coder_flush(c));
	TRY(vma_open_up(c->caller, &part, PROT_WRITE));
	for (size_t at = 0, len = piece->len;
	     vma->file ? !at : (len = next_nonzero_run(bytes, piece->len, &at)) != 0; at += len)
		if (mm_access(c->caller->mm, part.start + at, bytes + at, len, true) != len)
			return -ENOMEM;
	return vma_close_up(c->caller, &part, PROT_WRITE);
}

static long note_restored(struct mm *mm, uint64_t start, uint64_t end)
{
	size_t count = mm->restored ? mm->restored->count : 0;
	if (count % RANGES_STEP == 0) {
		struct restored *grown =
			mem_resize(mm->account, mm->restored,
				   sizeof *grown + (count + RANGES_STEP) * sizeof grown->ranges[0]);
		if (!grown)
			return -ENOMEM;
		ref_init(&grown->ref);
		mm->restored = grown;
	}
	mm->restored->ranges[mm->restored->count++] = (struct restored_range){ start, end };
	return 0;
}

static bool has_hole(const struct piece *piece)
{
	return lseek(piece->file->fd.raw, (off_t)piece->offset, SEEK_HOLE) <
	       (off_t)(piece->offset + piece->len);
}

static long map_piece(struct mm_coder *c, const struct vma *vma, const struct piece *piece)
{
	struct mm *mm = c->caller->mm;
	if (c->is_counted && piece->may_map && has_hole(piece)) // which would count as used
		return copy_in_piece(c, vma, piece);
	struct change *last = c->change_count ? &c->changes[c->change_count - 1] : NULL;
	if (last && last->file == piece->file && last->address >= vma->start &&
	    last->address + last->len == piece->position &&
	    last->offset + last->len == piece->offset) {
		last->len += piece->len;
		mm->restored->ranges[mm->restored->count - 1].end += piece->len;
		mm->restored->anonymous_size += vma->file ? 0 : piece->len;
		return 0;
	}
	if (!piece->may_map || vma->locked || is_kept_from_forks(vma) ||
	    mm->vma_count + 2UL * RANGES_MAX > vmas_max() ||
	    (mm->restored && mm->restored->count == RANGES_MAX))
		return copy_in_piece(c, vma, piece);
	TRY(note_restored(mm, piece->position, piece->position + piece->len));
	mm->restored->anonymous_size += vma->file ? 0 : piece->len;
	return coder_add_change(
		c, (struct change){ CHANGE_MAP, piece->position, piece->len, vma->prot,
				    MAP_PRIVATE | (vma->no_reserve ? MAP_NORESERVE : 0),
				    piece->file, piece->offset });
}

static long load_private(struct mm_coder *c)
{
	struct mm *mm = c->caller->mm;
	uint64_t floor = 0;
	for (struct piece piece = { 0 }; TRY(snapshot_piece(c->s, &c->owner, &piece, NULL));) {
		struct vma *vma = piece.position < GUEST_TOP ? vma_at(mm, piece.position) : NULL;
		TRY(SNAP_CHECK(c->s, vma && !vma->shared && piece.position >= floor &&
					     piece.len <= vma->end - piece.position &&
					     !((piece.position | piece.len) % ABI_PAGE)));
		floor = piece.position + piece.len;
		vma->maps_lower = false;
		piece.may_map &= piece.offset % ABI_PAGE == 0;
		TRY(map_piece(c, vma, &piece));
	}
	return coder_flush(c);
}

long code_private_pages(struct mm_coder *c)
{
	long result = c->s->loading ? load_private(c) : save_private(c);
	hostfd_close(&c->mem);
	return result;
}

// Anonymous shared memory, which a load puts in a memfd whatever its size.
struct shared_object {
	uint64_t id, size;
	struct host_file *memfd;
};

static long code_shared_object(struct snapshot *s, void **object, void *context)
{
	if (!s->loading)
		return 0;
	struct shared_object *shared = *object = NEW(s->account, struct shared_object);
	if (!shared)
		return -ENOMEM;
	shared->id = shared_id_new();
	return shared_memory_new(s->account, "shared", 0, &shared->memfd);
}

static void put_shared_object(void *object)
{
	SCRATCH struct shared_object *shared = object;
	host_file_put(shared->memfd);
}

// From the memfd if there is one, since reading through the mapping would fill the holes.
static long read_shared(struct mm_coder *c, const struct vma *vma, struct piece *piece, char *bytes)
{
	uint64_t at = piece->len ? piece->position + piece->len : vma->backing ? 0 : vma->offset;
	if (vma->backing) {
		long data = HOST(lseek(vma->backing->fd.raw, (off_t)at, SEEK_DATA));
		struct iobuf buf = iobuf_of(bytes, PIECE_MAX);
		piece->position = data == -ENXIO ? 0 : ALIGN_DOWN((uint64_t)TRY(data), PIECE_MAX);
		piece->len =
			data < 0
				? 0
				: TRY(host_read(vma->backing->fd, &buf, (off_t)piece->position, 0));
		return 0;
	}
	uint64_t address = vma->start + (at - vma->offset);
	piece->position = at;
	piece->len = mm_access(c->caller->mm, address, bytes,
			       MIN(vma->end - address, (uint64_t)PIECE_MAX), false);
	return 0;
}

static long save_shared(struct mm_coder *c, const struct vma *vma, bool is_known)
{
	struct piece_owner owner = { vma->shared_id };
	struct piece piece = { 0 };
	char *bytes = snapshot_buffer(c->s);
	if (vma->backing && is_known)
		return snapshot_piece(c->s, &owner, &piece, NULL);
	TRY(vma_open_up(c->caller, vma, PROT_READ));
	long result;
	do
		result = read_shared(c, vma, &piece, bytes)
				 ?: snapshot_piece(c->s, &owner, &piece, bytes);
	while (result > 0);
	return vma_close_up(c->caller, vma, PROT_READ) ?: result;
}

static long load_shared(struct snapshot *s, struct vma *vma, struct shared_object *shared)
{
	hostfd memfd = shared->memfd->fd;
	vma->shared_id = shared->id;
	vma->backing = host_file_get(shared->memfd);
	char *bytes = snapshot_buffer(s);
	struct piece_owner owner = { shared->id };
	shared->size = MAX(shared->size, vma->offset + (vma->end - vma->start));
	for (struct piece piece = { 0 }; TRY(snapshot_piece(s, &owner, &piece, NULL));) {
		TRY(piece_read(s, &piece, bytes));
		shared->size = MAX(shared->size, piece.position + piece.len);
		for (size_t at = 0, len; (len = next_nonzero_run(bytes, piece.len, &at));
		     at += len) {
			struct iobuf buf = iobuf_of(bytes + at, len);
			if (!shared_memory_leaves_room(s->account, len) ||
			    host_write(memfd, &buf, (off_t)(piece.position + at), 0) != (long)len)
				return -ENOMEM;
		}
	}
	return HOST(ftruncate(memfd.raw, (off_t)shared->size));
}

long code_shared_pages(struct mm_coder *c, struct vma *vma)
{
	static const struct snapshot_kind kind = { "shared", .code = code_shared_object,
						   .put = put_shared_object };
	void *object = (void *)vma->shared_id; // which is no address
	size_t count = c->s->object_count;
	TRY(snapshot_object(c->s, &kind, &object, NULL));
	return c->s->loading ? load_shared(c->s, vma, object)
			     : save_shared(c, vma, c->s->object_count == count);
}

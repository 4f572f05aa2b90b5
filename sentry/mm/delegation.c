// Changes to the map that a stub makes alone.
//
// Theory of operation
//
// For private memory that is not locked, sealed or patched, the host's mmap, munmap, mprotect and
// madvise do just what the guest asked for. So whenever it drops the mmap lock, the Sentry gives
// the space's stubs a few rights (platform/stub/mappings.h):
//
// - gaps of free space, in which to place anonymous memory;
// - the ranges of plain memory that were used last, to change at will;
// - the file that was just mapped, to map again within its range, as a loader does;
// - room for the break to move in.
//
// A stub takes a lock in shared memory, makes the host call and logs it. The Sentry replays the log
// through its ordinary functions, before it looks at the map for any reason. Whoever takes the mmap
// lock also closes the stubs' lock, so the two sides never change the map at once. A full log makes
// the next call cross, which renews the rights.
//
// A replay must not fail, so its memory is paid for ahead, and rights are given only far from the
// limit on mappings and without RLIMIT_AS or RLIMIT_DATA (answers.may_map). A file's first page is
// left out of its range, as an anchor. So no stub lets go of a file, which others could notice.
//
// Trust: a stub can make these host calls anyway. Each entry is read once and checked against our
//        own copy of the rights, and a false one ends the processes that use the map.

#include "sentry/mm/delegation.h"

#include "platform/shortcuts.h"
#include "platform/stub/published.h"
#include "sentry/mm/map.h"
#include "sentry/mm/patch.h"
#include "sentry/mm/restored.h"

// A change may split a mapping at each end, and add one.
enum { VMAS_PER_CHANGE = 3 };
#define CHANGE_COST (VMAS_PER_CHANGE * (sizeof(struct vma) + 64))
#define HEAP_ROOM (1UL << 30)

static bool overlaps(struct map_range range, uint64_t start, uint64_t end)
{
	return range.start < end && start < range.end;
}

// `file` is the one whose pages may be there too, or NULL.
static bool is_plain(const struct vma *vma, const struct file *file)
{
	return vma && vma->kind == VMA_ORDINARY && !vma->shared && !vma->locked && !vma->sealed &&
	       !vma->grows_down && !vma->userfault && !vma->is_guard && vma->max_prot == PROT_ANY &&
	       (vma->file ? vma->file == file : !vma->backing);
}

static bool needs_the_sentry(struct mm *mm, uint64_t start, uint64_t end)
{
	return patches_depend_on(mm, start, end) || range_is_restored(mm, start, end);
}

static const struct vma *anchor_of(struct mm *mm, int index)
{
	uint64_t anchor = mm->delegation.anchors[index];
	return anchor ? vma_at(mm, anchor) : NULL;
}

static const struct file *file_of_range(struct mm *mm, int index)
{
	const struct vma *anchor = anchor_of(mm, index);
	return anchor ? anchor->file : NULL;
}

static void range_set(struct map_delegation *d, unsigned index, uint64_t start, uint64_t end,
		      uint64_t anchor)
{
	d->rights.ranges[index] = (struct map_range){ start, end };
	d->anchors[index] = anchor;
}

// Keeps the part above, if there is one: a library's data follows its code.
static void range_cut(struct map_range *range, uint64_t start, uint64_t end)
{
	if (end < range->end)
		range->start = end;
	else
		range->end = MAX(start, range->start);
}

void mm_forget_range(struct mm *mm, uint64_t start, uint64_t end)
{
	for (int i = 0; i < MAP_RANGES; i++)
		if (overlaps(mm->delegation.rights.ranges[i], start, end))
			range_cut(&mm->delegation.rights.ranges[i], start, end);
}

void mm_note_vma(struct mm *mm, const struct vma *vma)
{
	struct map_range *ranges = mm->delegation.rights.ranges;
	for (int i = 0; i < MAP_RANGES && !mm->delegation.open; i++)
		if (overlaps(ranges[i], vma->start, vma->end) &&
		    !is_plain(vma, file_of_range(mm, i)))
			range_cut(&ranges[i], vma->start, vma->end);
}

void mm_note_removal(struct mm *mm, uint64_t start, uint64_t end)
{
	struct map_delegation *d = &mm->delegation;
	for (unsigned i = 0; i < MAP_RANGES && !d->open; i++)
		if (d->anchors[i] >= start && d->anchors[i] < end)
			range_set(d, i, 0, 0, 0);
}

// Anonymous ranges that touch become one.
static void range_add(struct map_delegation *d, uint64_t start, uint64_t end, uint64_t anchor)
{
	int unused = -1;
	for (int i = 0; i < MAP_RANGES; i++) {
		struct map_range *range = &d->rights.ranges[i];
		if (!anchor && !d->anchors[i] && range->start < range->end &&
		    overlaps(*range, start - 1, end + 1)) {
			start = MIN(start, range->start);
			end = MAX(end, range->end);
			range->end = range->start;
		}
		if (range->start == range->end)
			unused = i;
	}
	range_set(d, unused < 0 ? d->next_range++ % MAP_RANGES : (unsigned)unused, start, end,
		  anchor);
}

// With its neighbours, since a reservation is taken into use piece by piece.
void mm_remember_around(struct mm *mm, uint64_t address)
{
	const struct vma *vma = address < GUEST_TOP ? vma_at(mm, address) : NULL;
	if (!is_plain(vma, NULL))
		return;
	const struct vma *below = vma_at(mm, vma->start - 1), *above = vma_at(mm, vma->end);
	uint64_t start = is_plain(below, NULL) ? below->start : vma->start;
	uint64_t end = is_plain(above, NULL) ? above->end : vma->end;
	if (!needs_the_sentry(mm, start, end))
		range_add(&mm->delegation, start, end, 0);
}

struct map_range mm_remember_file(struct mm *mm, uint64_t start, uint64_t end)
{
	const struct map_range none = { 0 }, *ranges = mm->delegation.rights.ranges;
	const struct vma *first = vma_at(mm, start);
	if (!first || !first->file)
		return none;
	for (int i = 0; i < MAP_RANGES; i++)
		if (overlaps(ranges[i], start, end) && file_of_range(mm, i) == first->file)
			return ranges[i];
	VMA_FOR_EACH(vma, mm, start, end)
		if (!is_plain(vma, first->file))
			return none;
	if (end - start <= ABI_PAGE || needs_the_sentry(mm, start, end))
		return none;
	range_add(&mm->delegation, start + ABI_PAGE, end, start);
	return (struct map_range){ start + ABI_PAGE, end };
}

// The mapping whose file the stub may map again.
static const struct vma *file_anchor(struct mm *mm, struct map_range range)
{
	for (int i = 0; i < MAP_RANGES && range.start < range.end; i++)
		if (mm->delegation.rights.ranges[i].start == range.start && anchor_of(mm, i))
			return anchor_of(mm, i);
	return NULL;
}

static long replay_map(const struct mm_caller *caller, const struct logged_change *c)
{
	struct mm *mm = caller->mm;
	struct map_range file_range = mm->delegation.rights.file_range;
	const struct vma *anchor = c->kind == LOGGED_FILE ? file_anchor(mm, file_range) : NULL;
	if (c->kind == LOGGED_FILE &&
	    (!anchor || !map_range_holds(file_range, c->address, c->len) || c->offset % ABI_PAGE ||
	     c->offset >= GUEST_TOP))
		return -EPERM;
	struct vma model = vma_model(&(struct map_request){
		.prot = c->prot, .flags = MAP_PRIVATE | (c->flags & (MAP_NORESERVE | MAP_STACK)) });
	model.start = c->address;
	model.end = c->address + c->len;
	if (anchor) {
		model.file = anchor->file;
		model.backing = anchor->backing;
		model.offset = c->offset;
		model.maps_lower = anchor->maps_lower && !vma_may_get_own_pages(&model);
	}
	OWNED(vma) vma = vma_new(mm, &model);
	return vma ? mm_do_map(caller, &vma, 0, AT_ONCE) : -ENOMEM;
}

static long replay(struct mm *mm, const struct logged_change *c)
{
	struct map_rights *rights = &mm->delegation.rights;
	const struct mm_caller *caller = &(struct mm_caller){ mm };
	if (c->kind == LOGGED_BREAK) {
		if (map_range_holds(rights->heap, c->address, 0))
			mm_move_break(caller, c->address, PROT_READ | PROT_WRITE);
		return mm->layout.brk == c->address ? 0 : -EPERM;
	}
	for (struct map_gap *gap = rights->gaps; gap < rights->gaps + MAP_GAPS; gap++)
		if (map_range_holds((struct map_range){ gap->start, gap->end }, c->address, c->len))
			gap->used = MIN(gap->used, ALIGN_DOWN(c->address, ABI_PAGE));
	if ((c->address | c->len) % ABI_PAGE || !c->len || c->prot & ~PROT_ANY ||
	    !map_rights_cover(rights, c->address, c->len))
		return -EPERM;
	if (c->kind == LOGGED_UNMAP)
		return mm_do_unmap(caller, c->address, c->address + c->len, AT_ONCE);
	if (c->kind == LOGGED_PROTECT)
		return mm_protect(caller, c->address, c->address + c->len, c->prot);
	return replay_map(caller, c);
}

static void catch_up_locked(struct mm *mm)
{
	struct map_delegation *d = &mm->delegation;
	const struct mappings *shared = d->open;
	uint32_t logged = shared ? shared->logged : 0;
	for (; d->replayed < MIN(logged, (uint32_t)MAP_LOG_SIZE) && !d->failed; d->replayed++) {
		struct logged_change change = shared->log[d->replayed];
		atomic_signal_fence(memory_order_seq_cst);
		account_refund(mm->account, CHANGE_COST);
		d->failed = replay(mm, &change) < 0;
	}
}

bool mm_is_behind(const struct mm *mm)
{
	const struct mappings *shared = mm->delegation.open;
	return READ_ONCE(mm->delegation.failed) ||
	       (shared && shared->logged != mm->delegation.replayed);
}

bool mm_catch_up(struct mm *mm)
{
	if (likely(!mm_is_behind(mm)))
		return true;
	GUARD(&mm->delegation.lock);
	catch_up_locked(mm);
	return !mm->delegation.failed;
}

// A stub that dies with the lock loses it (platform/space.c).
static long close_stubs_lock(_Atomic uint32_t *lock)
{
	for (uint32_t seen = *lock; !waiter_current()->killed; seen = *lock) {
		uint32_t next = seen & MAP_HELD ? seen | MAP_WANTED : MAP_CLOSED;
		if (!atomic_compare_exchange_strong(lock, &seen, next))
			continue;
		if (next == MAP_CLOSED)
			return 0;
		wait_on_shared_word(lock, next, NEVER);
	}
	return -EINTR;
}

void mm_delegation_free(struct mm *mm)
{
	if (mm->delegation.open)
		account_refund(mm->account, (MAP_LOG_SIZE - mm->delegation.replayed) * CHANGE_COST);
	mm->delegation.open = NULL;
}

long mm_recall(struct mm *mm)
{
	struct map_delegation *d = &mm->delegation;
	if (!d->open)
		return 0;
	TRY(close_stubs_lock(&d->open->lock));
	GUARD(&d->lock);
	catch_up_locked(mm);
	if (d->failed) { // as the host's OOM killer would
		waiter_current()->killed = true;
		return -EINTR;
	}
	mm_delegation_free(mm);
	for (const struct map_gap *gap = d->rights.gaps; gap < d->rights.gaps + MAP_GAPS; gap++)
		if (gap->used < gap->end)
			range_add(d, gap->used, gap->end, 0);
	// Other ranges may have had holes there, which the file has now filled.
	struct map_range filled = d->rights.file_range;
	VMA_FOR_EACH(vma, mm, filled.start, filled.end)
		mm_note_vma(mm, vma);
	d->rights.file_range = (struct map_range){ 0 };
	return 0;
}

// Where the break may go, with a page to spare below the next mapping.
static struct map_range heap_room(struct mm *mm)
{
	uint64_t brk = mm->layout.brk, end = ALIGN_UP(brk, ABI_PAGE);
	if (end >= GUEST_TOP - HEAP_ROOM)
		return (struct map_range){ 0 };
	const struct vma *heap = vma_at(mm, end - 1);
	uint64_t above = MIN(vma_from_locked(mm, end)->start, end + HEAP_ROOM);
	bool may_shrink = heap && heap->kind == VMA_HEAP && !heap->sealed && !heap->userfault &&
			  !heap->locked && !patches_depend_on(mm, heap->start, end);
	uint64_t floor = may_shrink ? MAX(heap->start, mm->layout.brk_start) : brk;
	return above > end ? (struct map_range){ floor, above - ABI_PAGE + 1 }
			   : (struct map_range){ 0 };
}

// Each is much larger than the one above, so the first that fits is nearly mm_place's choice.
static void find_gaps(struct mm *mm, struct map_rights *rights)
{
	enum { GROWTH = 4 };
	uint64_t len = ABI_PAGE, top = mm->layout.mmap_top;
	uint64_t bottom = MAX(ALIGN_UP(rights->heap.end, ABI_PAGE), (uint64_t)GUEST_BOTTOM);
	for (struct map_gap *gap = rights->gaps; gap < rights->gaps + MAP_GAPS; gap++) {
		uint64_t found = top > bottom ? range_find_free(mm, len, bottom, top) : 0;
		const struct vma *above = vma_from_locked(mm, found);
		top = found ? MAX(above->start - above->gap, bottom) : 0;
		*gap = found ? (struct map_gap){ top, found + len, found + len }
			     : (struct map_gap){ 0 };
		len = (gap->end - gap->start) * GROWTH;
	}
}

void mm_delegate(const struct mm_caller *caller)
{
	const struct answers *answers = guest_thread_answers(caller->thread);
	caller->mm->delegation.is_wanted |=
		space_published(caller->mm->space) && answers->enabled && answers->may_map;
}

void mm_renew_delegation(struct mm *mm)
{
	struct map_delegation *d = &mm->delegation;
	if (!d->is_wanted) // by the time that it is, the stub may hold another file
		d->rights.file_range = (struct map_range){ 0 };
	if (!d->is_wanted || d->open)
		return;
	struct mappings *shared = &space_published(mm->space)->mappings;
	shared->version = d->version += 2;
	if (mm->lock_future || mm->refuses_huge_pages || mm->mdwe || mm->is_bottom_up ||
	    mm->vma_count + MAP_LOG_SIZE * VMAS_PER_CHANGE >= vmas_max() ||
	    account_charge(mm->account, MAP_LOG_SIZE * CHANGE_COST) < 0) {
		d->rights.file_range = (struct map_range){ 0 };
		return;
	}
	d->rights.may_drop = !mm->peak.is_in_doubt;
	d->rights.brk = mm->layout.brk;
	d->rights.heap = heap_room(mm);
	mm_forget_range(mm, ALIGN_DOWN(d->rights.heap.start, ABI_PAGE),
			ALIGN_UP(d->rights.heap.end, ABI_PAGE));
	find_gaps(mm, &d->rights);
	if (!file_anchor(mm, d->rights.file_range))
		d->rights.file_range = (struct map_range){ 0 };
	GUARD(&d->lock);
	shared->rights = d->rights;
	shared->logged = d->replayed = 0;
	d->open = shared;
	shared->version = d->version + 1;
	shared->lock = MAP_OPEN;
}

void mm_delegate_after_map(const struct mm_caller *caller, uint64_t start, uint64_t end,
			   struct published_fd fd)
{
	struct mm *mm = caller->mm;
	struct map_rights *rights = &mm->delegation.rights;
	mm_remember_around(mm, start);
	struct map_range range = mm_remember_file(mm, start, end);
	const struct vma *anchor = file_anchor(mm, range);
	// Only then can a replay tell from the anchor what the file would say to a new mapping.
	if (fd.is_known && anchor && anchor->backing == vma_at(mm, start)->backing &&
	    !vma_is_outdated(anchor) && !vma_may_get_own_pages(anchor) &&
	    anchor->file->inode->writers <= 0) {
		rights->file_range = range;
		rights->fd = fd.number;
		rights->fd_serial = fd.serial;
	}
	mm_delegate(caller);
}

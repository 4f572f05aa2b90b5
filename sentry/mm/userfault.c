#include "sentry/mm/userfault.h"

#include <linux/userfaultfd.h>

#include "base/snapshot_store.h"
#include "platform/stub/mappings.h"
#include "sentry/mm/pages.h"
#include "sentry/mm/restored.h"

// As for membarrier: a stub that has been signalled runs no more guest code, even if it is slow to
// say so.
#define PATIENCE (10 * MILLISECOND)

enum { MISSING = PROT_ANY };

struct run {
	struct tree_node node; // its key is the start
	uint64_t end;
	int withheld;
};

struct work {
	struct list_node node;
	uint64_t start, end;
	enum { ONLY_PROTECT, FILL_WITH_ZEROS, FILL_WITH_DATA } kind;
	char data[];
};

struct userfaults {
	struct list all, work;
	struct tree runs;
	size_t run_count;
	atomic_bool has_stale; // one has been closed
};

static struct userfault *userfault_make(struct account *account)
{
	struct userfault *userfault = NEW(account, struct userfault);
	if (!userfault)
		return NULL;
	ref_init(&userfault->ref);
	waitq_init(&userfault->readable);
	mutex_init(&userfault->lock, RANK_MM);
	return userfault;
}

void userfault_put(struct userfault *userfault)
{
	if (ref_put(&userfault->ref))
		mem_free(userfault);
}

static long attach(struct mm *mm, struct userfault *userfault)
{
	if (!userfault ||
	    (!mm->userfaults && !(mm->userfaults = NEW(mm->account, struct userfaults))))
		return -ENOMEM;
	userfault->mm = mm;
	list_append(&mm->userfaults->all, &userfault_get(userfault)->node);
	return 0;
}

static void detach(struct mm *mm, struct userfault *userfault)
{
	OWNED(userfault) listed = userfault;
	list_remove(&mm->userfaults->all, &userfault->node);
	GUARD(&userfault->lock);
	userfault->mm = NULL;
}

long userfault_new(const struct mm_caller *caller, struct userfault **out)
{
	OWNED(userfault) userfault = userfault_make(caller->mm->account);
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(caller, &mm));
	TRY(attach(mm, userfault));
	*out = MOVE(userfault);
	return 0;
}

struct mm *userfault_mm(struct userfault *userfault)
{
	GUARD(&userfault->lock);
	return userfault->mm && ref_tryget(&userfault->mm->ref) ? userfault->mm : NULL;
}

void userfault_close(struct userfault *userfault)
{
	OWNED(mm) mm = userfault_mm(userfault);
	userfault->is_closed = true;
	if (!mm)
		return;
	mm->userfaults->has_stale = true;
	mm->userfaults_are_behind = true;
	space_recall(mm->space);
}

static struct run *run_from(struct mm *mm, uint64_t address)
{
	struct tree *runs = &mm->userfaults->runs;
	struct run *below = ITEM_OF(tree_at_most(runs, address), struct run, node);
	return below && below->end > address
		       ? below
		       : ITEM_OF(tree_at_least(runs, address), struct run, node);
}

static void run_insert(struct mm *mm, struct run *run, uint64_t start, uint64_t end, int withheld)
{
	*run = (struct run){ .end = end, .withheld = withheld };
	tree_insert(&mm->userfaults->runs, &run->node, start);
	mm->userfaults->run_count++;
}

static struct run *run_remove(struct mm *mm, struct run *run)
{
	tree_remove(&mm->userfaults->runs, &run->node);
	mm->userfaults->run_count--;
	return run;
}

void userfaults_free(struct mm *mm)
{
	if (!mm->userfaults)
		return;
	LIST_FOR_EACH(userfault, &mm->userfaults->all, struct userfault, node)
		detach(mm, userfault);
	LIST_FOR_EACH(work, &mm->userfaults->work, struct work, node)
		mem_free(work);
	TREE_FOR_EACH(run, &mm->userfaults->runs, struct run, node)
		mem_free(run_remove(mm, run));
	mem_free(MOVE(mm->userfaults));
}

static long withhold(struct mm *mm, uint64_t start, uint64_t end, int withheld)
{
	// Each run can take two more of the host's mappings.
	struct run *run = run_from(mm, start - 1);
	bool adds = run && run->node.key < start && run->end > end
			    ? run->withheld != withheld
			    : withheld && (!run || run->node.key > end);
	if (adds && mm->vma_count + 2 * (mm->userfaults->run_count + 2) > vmas_max())
		return -ENOMEM;
	SCRATCH struct run *fresh = NEW(mm->account, struct run);
	SCRATCH struct run *tail = NEW(mm->account, struct run);
	if (!fresh || !tail)
		return -ENOMEM;
	for (struct run *next; run && run->node.key <= end; run = next) {
		next = ITEM_OF(tree_next(&run->node), struct run, node);
		struct run was = *run;
		SCRATCH struct run *head = run_remove(mm, run);
		if (was.withheld == withheld) {
			start = MIN(start, was.node.key);
			end = MAX(end, was.end);
			continue;
		}
		if (was.node.key < start)
			run_insert(mm, MOVE(head), was.node.key, start, was.withheld);
		if (was.end > end)
			run_insert(mm, MOVE(tail), end, was.end, was.withheld);
	}
	if (withheld)
		run_insert(mm, MOVE(fresh), start, end, withheld);
	return 0;
}

// Moves *at to where that changes, up to `end`.
static int next_withheld(struct mm *mm, uint64_t *at, uint64_t end)
{
	const struct run *run = run_from(mm, *at);
	bool is_within = run && run->node.key <= *at;
	*at = MIN(is_within ? run->end : run ? run->node.key : end, end);
	return is_within ? run->withheld : 0;
}

int userfault_withheld(struct mm *mm, uint64_t address)
{
	return next_withheld(mm, &address, UINT64_MAX);
}

// The same, for whether the pages are there. It may stop early.
static long next_is_there(struct mm *mm, const struct vma *vma, uint64_t *at, uint64_t end)
{
	if (vma->userfault_modes & UFFDIO_REGISTER_MODE_MISSING)
		return next_withheld(mm, at, end) != MISSING;
	uint64_t entries[256];
	size_t count = MIN((end - *at) / ABI_PAGE, ARRAY_SIZE(entries)), alike = 0;
	TRY(waiter_current()->killed ? -EINTR : mm_read_pagemap(mm, *at, entries, count));
	bool is_there = page_is_own(entries[0]);
	while (alike < count && page_is_own(entries[alike]) == is_there)
		alike++;
	*at += alike * ABI_PAGE;
	if (!is_there && alike == count)
		*at = mm_skip_untouched(mm, *at, end);
	return is_there;
}

// The same, to find what is missing. Where a snapshot was mapped, the host cannot tell which pages
// were touched, so those count that hold more than zeros.
static long next_has_contents(struct mm *mm, const struct vma *vma, uint64_t *at, uint64_t end)
{
	if (vma->userfault_modes & UFFDIO_REGISTER_MODE_MISSING)
		return next_is_there(mm, vma, at, end);
	const struct restored_range *restored = restored_from(mm, *at);
	if (!restored || restored->start > *at)
		return next_is_there(mm, vma, at, restored ? MIN(restored->start, end) : end);
	char page[ABI_PAGE];
	bool is_read = mm_access(mm, *at, page, sizeof page, false) == sizeof page;
	*at += ABI_PAGE;
	return !is_read || !bytes_are_zero(page, sizeof page);
}

static long protect_on_host(const struct mm_caller *caller, uint64_t start, uint64_t end, int prot)
{
	struct change change = { CHANGE_PROTECT, start, end - start, prot };
	return guest_thread_change(caller->thread, &change, 1);
}

long userfault_tell_host(const struct mm_caller *caller, const struct vma *vma, uint64_t start,
			 uint64_t end)
{
	for (uint64_t at = start; at < end; start = at) {
		int withheld = next_withheld(caller->mm, &at, end);
		TRY(protect_on_host(caller, start, at, host_prot(vma->prot) & ~withheld));
	}
	return 0;
}

long userfault_discard(const struct mm_caller *caller, const struct vma *vma)
{
	TRY(withhold(caller->mm, vma->start, vma->end,
		     vma->userfault_modes & UFFDIO_REGISTER_MODE_MISSING ? MISSING : 0));
	TRY(userfault_tell_host(caller, vma, vma->start, vma->end));
	struct change drop = { CHANGE_ADVISE, vma->start, vma->end - vma->start,
			       .flags = MADV_DONTNEED };
	if (!range_is_restored(caller->mm, vma->start, vma->end))
		return guest_thread_change(caller->thread, &drop, 1);
	TRY(restored_advise(caller, vma, MADV_DONTNEED));
	return userfault_tell_host(caller, vma, vma->start, vma->end);
}

static long do_work(const struct mm_caller *caller, const struct work *work, const struct vma *vma)
{
	uint64_t start = MAX(work->start, vma->start), end = MIN(work->end, vma->end);
	struct change populate = { CHANGE_ADVISE, start, end - start, .flags = MADV_POPULATE_READ };
	if (work->kind != ONLY_PROTECT)
		TRY(protect_on_host(caller, start, end, PROT_READ | PROT_WRITE));
	if (work->kind == FILL_WITH_ZEROS) // so that the host calls them present
		TRY(guest_thread_change(caller->thread, &populate, 1));
	if (work->kind == FILL_WITH_DATA &&
	    mm_access(caller->mm, start, (char *)work->data + (start - work->start), end - start,
		      true) != end - start)
		return -ENOMEM;
	return vma->userfault ? userfault_tell_host(caller, vma, start, end)
			      : protect_on_host(caller, start, end, vma->prot);
}

static void set_userfault(struct mm *mm, struct vma *vma, struct userfault *userfault,
			  uint8_t modes)
{
	struct vma changed = *vma;
	changed.userfault = userfault;
	changed.userfault_modes = modes;
	vma_update(mm, vma, &changed);
}

static long drop_stale(const struct mm_caller *caller)
{
	struct mm *mm = caller->mm;
	VMA_FOR_EACH(vma, mm, 0, GUEST_TOP) {
		if (!vma->userfault ||
		    (READ_ONCE(vma->userfault->mm) == mm && !vma->userfault->is_closed))
			continue;
		TRY(protect_on_host(caller, vma->start, vma->end, vma->prot));
		set_userfault(mm, vma, NULL, 0);
	}
	range_merge(mm, 0, GUEST_TOP);
	return 0;
}

static long do_queued_work(const struct mm_caller *caller)
{
	struct mm *mm = caller->mm;
	struct userfaults *state = mm->userfaults;
	LIST_FOR_EACH(work, &state->work, struct work, node) {
		VMA_FOR_EACH(vma, mm, work->start, work->end)
			if (vma_is_private_anonymous(vma) && !vma_is_hidden(vma))
				TRY(do_work(caller, work, vma));
		list_remove(&state->work, &work->node);
		mem_free(work);
	}
	if (!atomic_exchange(&state->has_stale, false))
		return 0;
	LIST_FOR_EACH(userfault, &state->all, struct userfault, node)
		if (userfault->is_closed)
			detach(mm, userfault);
	if (list_is_empty(&state->all))
		TREE_FOR_EACH(run, &state->runs, struct run, node)
			mem_free(run_remove(mm, run));
	return drop_stale(caller);
}

long userfaults_catch_up(const struct mm_caller *caller)
{
	struct mm *mm = caller->mm;
	if (!mm->userfaults_are_behind || !caller->thread)
		return 0;
	// A fork has none, but its mappings name its parent's.
	if ((mm->userfaults ? do_queued_work(caller) : drop_stale(caller)) < 0) {
		waiter_current()->killed = true; // as the host's OOM killer would
		return -EINTR;
	}
	mm->userfaults_are_behind = false;
	if (mm->userfaults && mm->userfaults->has_stale) // one was closed meanwhile
		mm->userfaults_are_behind = true;
	return 0;
}

long userfaults_settle(const struct mm_caller *caller)
{
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(caller, &mm));
	return userfaults_catch_up(caller);
}

static struct work *last_fill_of(struct mm *mm, uint64_t address)
{
	for (struct list_node *node = mm->userfaults->work.last; node; node = node->prev) {
		struct work *work = ITEM_OF(node, struct work, node);
		if (work->kind != ONLY_PROTECT && work->start <= address && address < work->end)
			return work;
	}
	return NULL;
}

// Within one page.
static size_t access_page(struct mm *mm, uint64_t address, char *local, size_t len, bool write)
{
	const struct vma *vma = vma_at(mm, address);
	struct work *work = vma && mm->userfaults ? last_fill_of(mm, address) : NULL;
	if (!work)
		return mm_access(mm, address, local, len, write);
	int withheld = vma->userfault ? userfault_withheld(mm, address) : 0;
	if (!(vma->prot & ~withheld & (write ? PROT_WRITE : PROT_READ)))
		return 0;
	if (work->kind == FILL_WITH_ZEROS && !write) {
		memset(local, 0, len);
		return len;
	}
	if (work->kind == FILL_WITH_ZEROS) {
		if (!(work = NEW_FLEX(mm->account, struct work, data, ABI_PAGE)))
			return 0;
		uint64_t page = ALIGN_DOWN(address, ABI_PAGE);
		*work = (struct work){ .start = page, .end = page + ABI_PAGE, FILL_WITH_DATA };
		list_append(&mm->userfaults->work, &work->node);
	}
	char *queued = work->data + (address - work->start);
	memcpy(write ? queued : local, write ? local : queued, len);
	return len;
}

size_t userfaults_access(struct mm *mm, uint64_t address, void *local, size_t len, bool write)
{
	MMAP_LOCK_GUARD(locked);
	size_t done = 0;
	for (size_t got = mmap_lock_killable(&(struct mm_caller){ mm }, &locked) == 0;
	     got && done < len; done += got) {
		uint64_t at = address + done;
		got = access_page(mm, at, (char *)local + done,
				  MIN(len - done, ABI_PAGE - at % ABI_PAGE), write);
	}
	return done;
}

// From here until the work is done, no thread of the address space runs guest code.
static long queue_work(struct mm *mm, struct work model, const char *data)
{
	size_t len = data ? model.end - model.start : 0;
	struct work *work = mem_alloc_raw(mm->account, sizeof *work + len);
	if (!work)
		return -ENOMEM;
	*work = model;
	if (data)
		memcpy(work->data, data, len);
	list_append(&mm->userfaults->work, &work->node);
	mm->userfaults_are_behind = true;
	space_recall(mm->space);
	int64_t deadline = deadline_after(PATIENCE);
	for (int64_t pause = MICROSECOND;
	     !space_is_past_barrier(mm->space, false) && clock_now() < deadline; pause *= 2)
		wait_uninterruptible(deadline_after(pause));
	return 0;
}

static long register_mapping(struct mm *mm, struct vma *vma, struct userfault *userfault,
			     uint8_t modes)
{
	if (vma->userfault_modes == modes)
		return 0;
	set_userfault(mm, vma, NULL, 0);
	TRY(withhold(mm, vma->start, vma->end, 0));
	for (uint64_t at = vma->start, from = at;
	     modes & UFFDIO_REGISTER_MODE_MISSING && at < vma->end; from = at)
		if (!TRY(next_has_contents(mm, vma, &at, vma->end)))
			TRY(withhold(mm, from, at, MISSING));
	set_userfault(mm, vma, modes ? userfault : NULL, modes);
	return 0;
}

long userfault_register(const struct mm_caller *caller, struct userfault *userfault, uint64_t start,
			uint64_t end, uint8_t modes)
{
	struct mm *mm = caller->mm;
	long result = -EINVAL;
	VMA_FOR_EACH(vma, mm, start, end) {
		if (!vma_is_private_anonymous(vma) || vma->grows_down || vma_is_hidden(vma))
			return -EINVAL;
		if (vma->userfault && vma->userfault != userfault && !vma->userfault->is_closed)
			return modes ? -EBUSY : -EINVAL;
		result = 0;
	}
	TRY(result ?: range_isolate(mm, start, end));
	result = queue_work(mm, (struct work){ .start = start, .end = end }, NULL);
	VMA_FOR_EACH(vma, mm, start, end) {
		if (vma->userfault != userfault && result == 0)
			set_userfault(mm, vma, NULL, 0);
		result = result ?: register_mapping(mm, vma, userfault, modes);
	}
	range_merge(mm, start, end);
	return userfaults_catch_up(caller) ?: result;
}

long userfault_fill(const struct mm_caller *caller, struct userfault *userfault, uint64_t start,
		    size_t len, const char *data, bool protects)
{
	struct mm *mm = caller->mm;
	const struct vma *vma = vma_at(mm, start);
	if (!vma || vma->userfault != userfault || len > vma->end - start)
		return -ENOENT;
	if (protects && !(vma->userfault_modes & UFFDIO_REGISTER_MODE_WP))
		return -EINVAL;
	uint64_t end = start;
	if (TRY(next_has_contents(mm, vma, &end, start + len)))
		return -EEXIST;
	int before = userfault_withheld(mm, start);
	TRY(withhold(mm, start, end, protects ? PROT_WRITE : 0));
	struct work work = { .start = start, .end = end, data ? FILL_WITH_DATA : FILL_WITH_ZEROS };
	if (queue_work(mm, work, data) < 0)
		return withhold(mm, start, end, before) ?: -ENOMEM;
	return userfaults_catch_up(caller) ?: (long)(end - start);
}

static long protect_mapping(struct mm *mm, const struct vma *vma, uint64_t start, uint64_t end,
			    bool protects)
{
	for (uint64_t at = start; at < end; start = at)
		if (TRY(next_is_there(mm, vma, &at, end)))
			TRY(withhold(mm, start, at, protects ? PROT_WRITE : 0));
	return 0;
}

long userfault_protect(const struct mm_caller *caller, struct userfault *userfault, uint64_t start,
		       uint64_t end, bool protects)
{
	struct mm *mm = caller->mm;
	long result = -ENOENT;
	TRY(queue_work(mm, (struct work){ .start = start, .end = end }, NULL));
	VMA_FOR_EACH(vma, mm, start, end) {
		result = vma->userfault == userfault &&
					 vma->userfault_modes & UFFDIO_REGISTER_MODE_WP
				 ? protect_mapping(mm, vma, MAX(start, vma->start),
						   MIN(end, vma->end), protects)
				 : -ENOENT;
		if (result < 0)
			break;
	}
	return userfaults_catch_up(caller) ?: result;
}

// A thread that waits for a page touches it again afterwards, so faults are not saved.
static long code_userfault(struct snapshot *s, void **object, void *context)
{
	struct userfault *userfault = *object = *object ?: userfault_make(s->account);
	return userfault ? SNAP(s, userfault->has_api, userfault->features) : -ENOMEM;
}

DEFINE_SNAPSHOT_KIND(userfault, .code = code_userfault);

static long code_runs(struct snapshot *s, struct mm *mm)
{
	struct run *run = s->loading ? NULL : run_from(mm, 0);
	for (; TRY(snapshot_flag(s, run));
	     run = run ? ITEM_OF(tree_next(&run->node), struct run, node) : NULL) {
		struct run coded = run ? *run : (struct run){ 0 };
		TRY(SNAP(s, coded.node.key, coded.end, coded.withheld));
		TRY(SNAP_CHECK(
			s, coded.node.key && coded.node.key < coded.end && coded.end <= GUEST_TOP &&
				   !((coded.node.key | coded.end) % ABI_PAGE) &&
				   (coded.withheld == MISSING || coded.withheld == PROT_WRITE)));
		if (s->loading)
			TRY(withhold(mm, coded.node.key, coded.end, coded.withheld));
	}
	return 0;
}

long userfaults_snapshot(struct snapshot *s, const struct mm_caller *caller)
{
	struct mm *mm = caller->mm;
	struct list_node *node = mm->userfaults ? mm->userfaults->all.first : NULL;
	for (; TRY(snapshot_flag(s, node)); node = node ? node->next : NULL) {
		struct userfault *userfault = ITEM_OF(node, struct userfault, node);
		TRY(snapshot_object(s, &userfault_kind, &userfault, NULL));
		if (s->loading)
			TRY(SNAP_CHECK(s, !userfault->mm) ?: attach(mm, userfault));
	}
	if (mm->userfaults && mm->userfaults->all.first)
		TRY(code_runs(s, mm));
	VMA_FOR_EACH(vma, mm, 0, s->loading ? GUEST_TOP : 0)
		if (vma->userfault)
			TRY(SNAP_CHECK(s, vma->userfault->mm == mm && vma_is_private_anonymous(vma))
				    ?: userfault_tell_host(caller, vma, vma->start, vma->end));
	return 0;
}

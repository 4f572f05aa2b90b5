#include "sentry/mm/map.h"

#include "fs/vfs/view.h"
#include "platform/shortcuts.h"
#include "sentry/mm/aio_context.h"
#include "sentry/mm/metered.h"
#include "sentry/mm/patch.h"
#include "sentry/mm/restored.h"
#include "sentry/mm/secret.h"
#include "sentry/mm/userfault.h"

static struct vma *vma_of(const struct tree_node *node)
{
	return ITEM_OF(node, struct vma, node);
}

static void summarise_gaps(struct tree_node *node)
{
	struct vma *vma = vma_of(node);
	vma->widest_gap = vma->gap;
	for (int side = 0; side < 2; side++)
		if (node->child[side])
			vma->widest_gap =
				MAX(vma->widest_gap, vma_of(node->child[side])->widest_gap);
}

static void measure_gap(struct mm *mm, struct vma *vma)
{
	if (!vma)
		return;
	struct vma *below = vma_of(tree_prev(&vma->node));
	vma->gap = vma->start - (below ? below->end : 0);
	tree_refresh(&mm->vmas, &vma->node);
}

static void count(struct mm *mm, const struct vma *vma, int sign)
{
	uint64_t bytes = vma_is_hidden(vma) ? 0 : sign * (vma->end - vma->start);
	mm->vma_count += sign;
	mm->mapped_bytes += bytes;
	mm->peak_mapped_bytes = MAX(mm->peak_mapped_bytes, mm->mapped_bytes);
	// We map a whole stack at once, where Linux would count only the part in use.
	mm->locked_bytes += vma->locked && vma->kind != VMA_STACK ? bytes : 0;
	mm->data_bytes += vma_is_data(vma) ? bytes : 0;
}

static void link_locked(struct mm *mm, struct vma *vma)
{
	tree_insert(&mm->vmas, &vma->node, vma->start);
	measure_gap(mm, vma);
	measure_gap(mm, vma_next(vma));
	count(mm, vma, 1);
}

static void unlink_locked(struct mm *mm, struct vma *vma)
{
	struct vma *above = vma_next(vma);
	tree_remove(&mm->vmas, &vma->node);
	measure_gap(mm, above);
	count(mm, vma, -1);
}

static void set_end_locked(struct mm *mm, struct vma *vma, uint64_t end)
{
	count(mm, vma, -1);
	vma->end = end;
	count(mm, vma, 1);
	measure_gap(mm, vma_next(vma));
}

struct vma *vma_new(struct mm *mm, const struct vma *model)
{
	struct vma *vma = mem_dup(mm->account, model, sizeof *model);
	if (!vma)
		return NULL;
	vma->node = (struct tree_node){ 0 };
	if (vma->file)
		file_get_for_mapping(vma->file);
	if (vma->backing)
		host_file_get(vma->backing);
	if (vma->name)
		vma_name_get(vma->name);
	if (vma->userfault)
		userfault_get(vma->userfault);
	return vma;
}

long vma_copy_from(struct mm *mm, uint64_t address, struct vma **out)
{
	GUARD(&mm->lock);
	const struct vma *vma = vma_from_locked(mm, address);
	while (vma && vma_is_hidden(vma))
		vma = vma_next(vma);
	*out = vma ? vma_new(mm, vma) : NULL;
	return vma && !*out ? -ENOMEM : 0;
}

long vma_name_new(struct account *account, const char *text, struct vma_name **out)
{
	size_t len = 0;
	while (text[len] >= ' ' && text[len] <= '~' && !strchr("\\`$[]", text[len]))
		len++;
	if (text[len] || len >= VMA_NAME_SIZE)
		return -EINVAL;
	struct vma_name *name = NEW(account, struct vma_name);
	if (!name)
		return -ENOMEM;
	ref_init(&name->ref);
	memcpy(name->text, text, len);
	*out = name;
	return 0;
}

void vma_name_put(struct vma_name *name)
{
	if (ref_put(&name->ref))
		mem_free(name);
}

void vma_put(struct vma *vma)
{
	vma_name_putp(&vma->name);
	userfault_putp(&vma->userfault);
	host_file_putp(&vma->backing);
	if (vma->file)
		file_put_for_mapping(vma->file);
	mem_free(vma);
}

struct mm *mm_new(struct account *account, struct space *space, struct user_ns *user_ns)
{
	struct mm *mm = NEW(account, struct mm);
	if (!mm)
		return NULL;
	ref_init(&mm->ref);
	mm->account = account;
	mm->space = space ? space_get(space) : NULL;
	mm->dumpable = 1;
	mm->dump_filter = DUMP_FILTER_DEFAULT;
	mm->user_ns = user_ns_get(user_ns);
	waitq_init(&mm->mmap_lock_waiters);
	mutex_init(&mm->lock, RANK_MM);
	mutex_init(&mm->delegation.lock, RANK_MM);
	mm->vmas.summarise = summarise_gaps;
	return mm;
}

static void free_subtree(struct tree_node *node) // NOLINT(misc-no-recursion): the tree is balanced
{
	if (!node)
		return;
	free_subtree(node->child[0]);
	free_subtree(node->child[1]);
	vma_put(vma_of(node));
}

void mm_put(struct mm *mm)
{
	if (!ref_put(&mm->ref))
		return;
	TREE_FOR_EACH(context, &mm->aio_contexts, struct aio_context, node) {
		tree_remove(&mm->aio_contexts, &context->node);
		aio_context_destroy(context);
		aio_context_put(context);
	}
	mm_delegation_free(mm);
	userfaults_free(mm);
	free_subtree(mm->vmas.root);
	file_putp(&mm->executable);
	if (mm->view)
		name_view_put(mm->view);
	if (mm->pagemap)
		hostfd_close(&(hostfd){ mm->pagemap });
	mem_free(mm->patches);
	restored_putp(&mm->restored);
	if (mm->space)
		space_put(mm->space);
	cred_putp(&mm->cred_at_exec);
	user_ns_put(mm->user_ns);
	mem_free(mm);
}

void mm_inherit_view(struct mm *mm, const struct mm *from)
{
	mm->view = from->view ? name_view_get(from->view) : NULL;
	mm->view_is_mapped = from->view_is_mapped;
}

long mm_copy(struct account *account, struct mm *mm, struct mm **out)
{
	OWNED(mm) copy = mm_new(account, NULL, mm->user_ns);
	if (!copy)
		return -ENOMEM;
	TREE_FOR_EACH(vma, &mm->vmas, struct vma, node) {
		if (vma->dont_fork)
			continue;
		struct vma *twin = vma_new(copy, vma);
		if (!twin)
			return -ENOMEM;
		twin->locked = twin->locked_on_fault = false;
		if (twin->userfault)
			copy->userfaults_are_behind = true;
		link_locked(copy, twin);
	}
	GUARD(&mm->lock);
	copy->dumpable = mm->dumpable;
	copy->dump_filter = mm->dump_filter;
	copy->barriers = mm->barriers;
	copy->refuses_huge_pages = mm->refuses_huge_pages;
	copy->mdwe = mm_inherited_mdwe(mm);
	copy->is_bottom_up = mm->is_bottom_up;
	copy->metered_runs = mm->metered_runs;
	mm_inherit_view(copy, mm);
	copy->cred_at_exec = mm->cred_at_exec ? cred_get(mm->cred_at_exec) : NULL;
	copy->filter_at_exec = mm->filter_at_exec;
	copy->layout = mm->layout;
	copy->restored = mm->restored ? restored_get(mm->restored) : NULL;
	copy->executable = mm->executable ? file_get(mm->executable) : NULL;
	TRY(patches_copy_locked(copy, mm));
	*out = MOVE(copy);
	return 0;
}

static bool mmap_trylock(struct mm *mm)
{
	GUARD(&mm->lock);
	bool was_free = !mm->changing;
	mm->changing = true;
	return was_free;
}

static long mmap_lock_slowly(const struct mm_caller *caller)
{
	struct mm *mm = caller->mm;
	WAITING_ON(&mm->mmap_lock_waiters, WAIT_ANY_EVENT);
	long result = 0;
	while (result == 0 && !mmap_trylock(mm))
		result = wait_killable(NEVER);
	return result;
}

long mmap_lock_killable(const struct mm_caller *caller, struct mm **out)
{
	struct mm *mm = caller->mm;
	if (!mmap_trylock(mm) && mmap_lock_slowly(caller) < 0) {
		waitq_wake_first(&mm->mmap_lock_waiters); // in case the last wake was ours
		return -EINTR;
	}
	MMAP_LOCK_GUARD(locked);
	locked = mm;
	TRY(mm_recall(mm));
	*out = MOVE(locked);
	return 0;
}

void mmap_unlock(struct mm **mm)
{
	if (!*mm)
		return;
	mm_renew_delegation(*mm);
	GUARD(&(*mm)->lock);
	(*mm)->changing = false;
	waitq_wake_first(&(*mm)->mmap_lock_waiters);
}

long mm_abandon_space(const struct mm_caller *caller)
{
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(caller, &mm));
	mm->delegation.is_wanted = false;
	mm->is_abandoned = true;
	return 0;
}

struct vma *vma_from_locked(struct mm *mm, uint64_t address)
{
	struct vma *vma = vma_of(tree_at_most(&mm->vmas, address));
	if (!vma)
		return vma_of(tree_at_least(&mm->vmas, address));
	return vma->end > address ? vma : vma_next(vma);
}

struct vma *vma_at(struct mm *mm, uint64_t address)
{
	struct vma *vma = vma_of(tree_at_most(&mm->vmas, address));
	return vma && vma->end > address && !vma_is_hidden(vma) ? vma : NULL;
}

bool range_is_free(struct mm *mm, uint64_t start, uint64_t end)
{
	VMA_FOR_EACH(vma, mm, start, end)
		if (!vma_is_hidden(vma))
			return false;
	return true;
}

uint64_t range_mapped_until(struct mm *mm, uint64_t start, uint64_t end)
{
	end = MIN(end, MAX(start, (uint64_t)GUEST_TOP));
	VMA_FOR_EACH(vma, mm, start, end) {
		if (vma->start > start || vma_is_hidden(vma))
			break;
		start = vma->end;
	}
	return MIN(start, end);
}

struct search {
	uint64_t len, bottom, top;
	bool downwards;
};

// NOLINTNEXTLINE(misc-no-recursion): the tree is balanced
static uint64_t find_in_subtree(const struct tree_node *node, const struct search *s)
{
	const struct vma *vma = vma_of(node);
	if (!vma || vma->widest_gap < s->len)
		return 0;
	const struct tree_node *sides[] = { vma->start > s->bottom ? node->child[0] : NULL,
					    vma->end < s->top ? node->child[1] : NULL };
	uint64_t found = find_in_subtree(sides[s->downwards], s);
	uint64_t low = MAX(vma->start - vma->gap, s->bottom), high = MIN(vma->start, s->top);
	if (!found && low < high && high - low >= s->len)
		return s->downwards ? high - s->len : low;
	return found ?: find_in_subtree(sides[!s->downwards], s);
}

// Every free range is below some mapping, because the vDSO is above them all.
uint64_t range_find_free(struct mm *mm, uint64_t len, uint64_t bottom, uint64_t top)
{
	return find_in_subtree(mm->vmas.root, &(struct search){ len, bottom, top, true });
}

uint64_t range_find_lowest(struct mm *mm, uint64_t len, uint64_t bottom, uint64_t top)
{
	return find_in_subtree(mm->vmas.root, &(struct search){ len, bottom, top, false });
}

long range_end(gaddr start, size_t len)
{
	if (start.raw % ABI_PAGE)
		return -EINVAL;
	uint64_t end;
	if (len > INT64_MAX || add_overflows(start.raw, ALIGN_UP(len, ABI_PAGE), &end) ||
	    end > INT64_MAX)
		return -ENOMEM;
	return (long)end;
}

static long split_at(struct mm *mm, uint64_t address)
{
	struct vma *low = vma_from_locked(mm, address);
	if (!low || low->start >= address)
		return 0;
	struct vma *high = mm->vma_count < vmas_max() ? vma_new(mm, low) : NULL;
	if (!high)
		return -ENOMEM;
	high->start = address;
	high->offset += address - low->start;
	GUARD(&mm->lock);
	set_end_locked(mm, low, address);
	link_locked(mm, high);
	return 0;
}

long range_isolate(struct mm *mm, uint64_t start, uint64_t end)
{
	TRY(split_at(mm, start));
	return split_at(mm, end);
}

void range_remove(struct mm *mm, uint64_t start, uint64_t end)
{
	mm_note_removal(mm, start, end);
	for (struct vma *vma; (vma = vma_from_locked(mm, start)) && vma->start < end;
	     vma_put(vma)) {
		GUARD(&mm->lock);
		unlink_locked(mm, vma);
	}
}

static bool continues(const struct vma *low, const struct vma *high)
{
	if ((low->file || low->shared) && low->offset + (low->end - low->start) != high->offset)
		return false;
	return low->end == high->start && low->file == high->file &&
	       low->backing == high->backing && low->prot == high->prot &&
	       low->max_prot == high->max_prot && low->kind == high->kind &&
	       low->shared == high->shared && low->locked == high->locked &&
	       low->grows_down == high->grows_down && low->dont_fork == high->dont_fork &&
	       low->wipe_on_fork == high->wipe_on_fork && low->sealed == high->sealed &&
	       low->maps_lower == high->maps_lower && low->no_reserve == high->no_reserve &&
	       low->page_advice == high->page_advice && low->access_advice == high->access_advice &&
	       low->locked_on_fault == high->locked_on_fault && low->dont_dump == high->dont_dump &&
	       low->mergeable == high->mergeable && low->is_guard == high->is_guard &&
	       low->unguarded_prot == high->unguarded_prot && low->is_metered == high->is_metered &&
	       low->userfault == high->userfault && low->userfault_modes == high->userfault_modes &&
	       low->shared_id == high->shared_id && low->was_writable == high->was_writable &&
	       low->memory_policy.mode == high->memory_policy.mode &&
	       low->memory_policy.nodes == high->memory_policy.nodes &&
	       (low->name && high->name ? strcmp(low->name->text, high->name->text) == 0
					: low->name == high->name);
}

void range_merge(struct mm *mm, uint64_t start, uint64_t end)
{
	VMA_FOR_EACH(vma, mm, start ? start - 1 : 0, end)
		for (struct vma *above; (above = vma_next(vma)) && continues(vma, above);
		     vma_put(above)) {
			GUARD(&mm->lock);
			unlink_locked(mm, above);
			set_end_locked(mm, vma, above->end);
		}
}

void vma_install(struct mm *mm, struct vma *vma)
{
	uint64_t start = vma->start, end = vma->end;
	range_remove(mm, start, end);
	{
		GUARD(&mm->lock);
		link_locked(mm, vma);
	}
	mm_note_vma(mm, vma);
	if (vma_is_outdated(vma)) // since its file was asked
		mapped_copy_ups++;
	range_merge(mm, start, end);
}

void vma_update(struct mm *mm, struct vma *vma, const struct vma *changed)
{
	OWNED(vma_name) former_name = vma->name;
	if (changed->name)
		vma_name_get(changed->name);
	OWNED(userfault) former_userfault = vma->userfault;
	if (changed->userfault)
		userfault_get(changed->userfault);
	GUARD(&mm->lock);
	count(mm, vma, -1);
	*vma = *changed;
	vma->maps_lower &= !vma_may_get_own_pages(vma);
	count(mm, vma, 1);
	mm_note_vma(mm, vma);
}

size_t mm_access(struct mm *mm, uint64_t address, void *local, size_t len, bool write)
{
	if (mm->is_abandoned)
		return 0;
	size_t done = space_access(mm->space, address, local, len, write);
	if (done < len)
		done += mm_access_metered(mm, address + done, (char *)local + done, len - done,
					  write);
	if (!write)
		patches_hide(mm, address, local, done);
	return mm->is_abandoned ? 0 : done; // it may have been the next program's
}

// Secret memory is not for debuggers.
static size_t open_part(struct mm *mm, uint64_t address, size_t len)
{
	GUARD(&mm->lock);
	VMA_FOR_EACH(vma, mm, address, address + len)
		if (vma_is_secret(vma))
			return MAX(vma->start, address) - address;
	return len;
}

size_t mm_access_remote(struct mm *mm, uint64_t address, void *local, size_t len, bool write)
{
	len = open_part(mm, address, len);
	return (mm->userfaults_are_behind ? userfaults_access : mm_access)(mm, address, local, len,
									   write);
}

pid_t mm_host_pid(struct mm *mm)
{
	return space_host_pid(mm->space);
}

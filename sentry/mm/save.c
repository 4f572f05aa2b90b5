#include "sentry/mm/save.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>

#include "fs/vfs/snapshot.h"
#include "platform/layout.h"
#include "sentry/mm/aio_context.h"
#include "sentry/mm/pages.h"
#include "sentry/mm/userfault.h"

long coder_flush(struct mm_coder *c)
{
	size_t count = c->change_count;
	c->change_count = 0;
	return guest_thread_change(c->caller->thread, c->changes, count);
}

long coder_add_change(struct mm_coder *c, struct change change)
{
	if (c->change_count == ARRAY_SIZE(c->changes))
		TRY(coder_flush(c));
	c->changes[c->change_count++] = change;
	return 0;
}

// A snapshot does not hold the pages of the host's files, so they must be as they were.
static long check_unchanged(struct snapshot *s, struct file *file)
{
	static const struct snapshot_kind checked_kind = { "checked" };
	struct inode *inode = inode_real(file->inode);
	if (snapshot_knows(s, &checked_kind, file))
		return 0;
	TRY(snapshot_give(s, &checked_kind, file));
	OWNED(inode)
	host = inode->ops->lower_for_locks ? inode->ops->lower_for_locks(inode)
	       : inode->ops->saved_as	   ? NULL
					   : inode_get(inode);
	struct attr now = { 0 };
	if (host && inode_getattr(host, false, &now) < 0)
		return refuse_file(s, file, "is mapped, and the host has lost it");
	struct attr was = now;
	TRY(SNAP(s, was.size, was.mtime.tv_sec, was.mtime.tv_nsec));
	if (was.size != now.size || !timespec_equal(was.mtime, now.mtime))
		return refuse_file(s, file, "is mapped, and has changed since the snapshot");
	return 0;
}

long memory_policy_snapshot(struct snapshot *s, struct memory_policy *policy)
{
	TRY(SNAP(s, policy->mode));
	if (s->version >= 2)
		return SNAP(s, policy->nodes);
	policy->nodes = policy->mode != MPOL_DEFAULT && policy->mode != MPOL_LOCAL;
	return 0;
}

static long code_name(struct snapshot *s, struct vma *vma)
{
	const char *text = vma->name ? vma->name->text : "";
	if (!TRY(snapshot_flag(s, vma->name)))
		return 0;
	TRY(snapshot_string(s, &text, VMA_NAME_SIZE));
	return s->loading ? SNAP_CHECK(s, vma_name_new(s->account, text, &vma->name) == 0) : 0;
}

static long code_fields(struct snapshot *s, struct vma *vma)
{
	TRY(SNAP(s, vma->start, vma->end, vma->prot, vma->max_prot, vma->kind, vma->page_advice));
	TRY(SNAP(s, vma->shared, vma->locked, vma->grows_down, vma->dont_fork, vma->wipe_on_fork,
		 vma->sealed, vma->no_reserve));
	TRY(memory_policy_snapshot(s, &vma->memory_policy));
	if (s->version >= 2)
		TRY(SNAP(s, vma->locked_on_fault, vma->dont_dump, vma->access_advice)
			    ?: code_name(s, vma));
	if (s->version >= 2)
		TRY(SNAP(s, vma->userfault_modes));
	if (s->version >= 3)
		TRY(SNAP(s, vma->mergeable, vma->is_guard, vma->unguarded_prot, vma->was_writable));
	if (vma->userfault_modes)
		TRY(snapshot_object(s, &userfault_kind, &vma->userfault, NULL));
	// Private anonymous memory has none that matters.
	uint64_t offset = vma->file || vma->shared ? vma->offset : 0;
	TRY(SNAP(s, offset));
	if (TRY(snapshot_flag(s, vma->file)))
		TRY(snapshot_file(s, &vma->file) ?: check_unchanged(s, vma->file));
	if (!s->loading)
		return 0;
	vma->offset = offset;
	bool is_anonymous = !vma->file && !vma->shared;
	return SNAP_CHECK(s, vma->start >= GUEST_BOTTOM && vma->start < vma->end &&
				     vma->end <= GUEST_TOP &&
				     !((vma->start | vma->end | offset) % ABI_PAGE) &&
				     offset <= INT64_MAX - (vma->end - vma->start) &&
				     !((vma->prot | vma->max_prot) & ~PROT_ANY) &&
				     (vma->is_guard ? !vma->prot : !vma->unguarded_prot) &&
				     vma->access_advice <= MADV_SEQUENTIAL &&
				     (vma->kind == VMA_ORDINARY || vma->kind == VMA_HEAP ||
				      vma->kind == VMA_STACK) &&
				     (is_anonymous || (!vma->wipe_on_fork && !vma->grows_down)));
}

// The file decides what it allows, as for mmap.
static long make_vma(struct mm_coder *c, const struct vma *saved, struct vma **out)
{
	struct mm *mm = c->caller->mm;
	struct map_request request = { .prot = saved->prot,
				       .flags = saved->shared ? MAP_SHARED : MAP_PRIVATE,
				       .len = saved->file ? saved->end - saved->start : 0,
				       .file = saved->file,
				       .offset = saved->offset };
	OWNED(vma) made = NULL;
	long result = vma_from_request(mm, &request, &made);
	if (result < 0 && saved->file)
		return refuse_file(c->s, saved->file, "cannot be mapped again: %s",
				   strerrordesc_np((int)-result));
	TRY(result);
	TRY(SNAP_CHECK(c->s, made->file == saved->file));
	struct vma model = *saved;
	model.backing = made->backing;
	model.max_prot &= made->max_prot;
	TRY(SNAP_CHECK(c->s, !(model.unguarded_prot & ~model.max_prot)));
	model.maps_lower = made->maps_lower;
	model.is_metered = made->is_metered;
	return (*out = vma_new(mm, &model)) ? 0 : -ENOMEM;
}

static long load_vma(struct mm_coder *c, uint64_t *floor)
{
	struct mm *mm = c->caller->mm;
	struct vma saved = { 0 };
	TRY(code_fields(c->s, &saved));
	OWNED(vma_name) name = saved.name;
	TRY(SNAP_CHECK(c->s, saved.start >= *floor));
	if (mm->vma_count >= vmas_max())
		return snapshot_refuse(c->s, "a process has more mappings than the host's "
					     "vm.max_map_count allows");
	*floor = saved.end;
	struct vma *vma = NULL;
	TRY(make_vma(c, &saved, &vma));
	if (vma->shared && !vma->file)
		TRY(code_shared_pages(c, vma));
	struct change changes[1 + ADVICE_CHANGES_MAX] = { change_for_vma(vma, 0) };
	for (size_t i = 0, count = 1 + vma_advice_changes(vma, changes + 1); i < count; i++)
		TRY(coder_add_change(c, changes[i]));
	if (vma->backing && vma->backing->is_reopened) {
		TRY(coder_flush(c));
		host_file_put(MOVE(vma->backing));
	}
	vma_install(mm, vma);
	return 0;
}

static long code_map(struct mm_coder *c)
{
	struct snapshot *s = c->s;
	VMA_FOR_EACH(vma, c->caller->mm, 0, s->loading ? 0 : GUEST_TOP) {
		if (vma_is_hidden(vma))
			continue;
		TRY(snapshot_flag(s, true));
		TRY(code_fields(s, vma));
		if (vma->shared && !vma->file)
			TRY(code_shared_pages(c, vma));
	}
	for (uint64_t floor = 0; TRY(snapshot_flag(s, false));)
		TRY(load_vma(c, &floor));
	return coder_flush(c);
}

static long code_layout(struct snapshot *s, struct mm_layout *l)
{
	TRY(SNAP(s, l->code_start, l->code_end, l->data_start, l->data_end, l->brk_start, l->brk));
	TRY(SNAP(s, l->stack_start, l->arg_start, l->arg_end, l->env_start, l->env_end, l->mmap_top,
		 l->library_top));
	for (size_t i = 0; i < ARRAY_SIZE(l->auxv); i++)
		TRY(SNAP(s, l->auxv[i]));
	return SNAP_CHECK(s, l->brk_start >= GUEST_BOTTOM && l->brk_start <= l->brk &&
				     l->brk < GUEST_TOP && l->mmap_top >= GUEST_BOTTOM &&
				     l->mmap_top <= l->library_top && l->library_top <= GUEST_TOP &&
				     !((l->mmap_top | l->library_top) % ABI_PAGE) &&
				     !l->auxv[AUXV_WORDS_MAX - 2]);
}

static long code_aio_contexts(struct snapshot *s, struct mm *mm)
{
	struct tree_node *node = tree_at_least(&mm->aio_contexts, 0);
	for (; TRY(snapshot_flag(s, node)); node = node ? tree_next(node) : NULL) {
		struct aio_context *context = ITEM_OF(node, struct aio_context, node);
		uint64_t id = node ? node->key : 0;
		TRY(SNAP(s, id));
		// Version 1 has its fields here, and not as an object's.
		TRY(s->version >= 2 ? snapshot_object(s, &aio_context_kind, &context, NULL)
				    : aio_context_kind.code(s, (void **)&context, NULL));
		if (!s->loading)
			continue;
		TRY(SNAP_CHECK(s, !context->node.height));
		tree_insert(&mm->aio_contexts, &context->node, id);
		if (s->version >= 2)
			aio_context_get(context);
	}
	return 0;
}

static long code_charge(struct snapshot *s, struct mm *mm, bool is_counted)
{
	uint64_t charge = 0;
	if (is_counted && !s->loading)
		TRY(mm_anonymous_share(s->account, mm, &charge));
	TRY(SNAP(s, charge));
	if (s->loading && mm->restored)
		mm->restored->charge = MIN(charge, mm->restored->anonymous_size);
	return 0;
}

_Static_assert(STUB_VDSO == 0x7fff4010c000, "saved programs hold addresses in the vDSO");

long mm_snapshot(struct snapshot *s, const struct mm_caller *caller, bool is_counted)
{
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(caller, &mm));
	TRY(userfaults_catch_up(caller));
	TRY(code_aio_contexts(s, mm));
	TRY(SNAP(s, mm->dumpable, mm->lock_future, mm->lock_on_fault, mm->peak_mapped_bytes));
	if (s->version >= 2)
		TRY(SNAP(s, mm->dump_filter, mm->barriers, mm->refuses_huge_pages));
	TRY(code_layout(s, &mm->layout));
	struct file *executable = mm->executable;
	TRY(snapshot_file(s, &executable));
	if (s->loading) {
		mm->executable = file_get(executable);
		TRY(mm_add_vdso(mm));
	}
	// No other address space ever has this key, so none is given a file of this one's.
	while (!mm->snapshot_key)
		host_random(&mm->snapshot_key, sizeof mm->snapshot_key);
	struct mm_coder coder = { s, caller, { mm->snapshot_key, true }, is_counted, HOSTFD_NONE };
	TRY(code_map(&coder));
	if (s->version >= 3) // after the mappings, which it might forbid
		TRY(SNAP(s, mm->mdwe, mm->is_bottom_up));
	TRY(code_private_pages(&coder));
	TRY(s->version >= 3 ? code_charge(s, mm, is_counted) : 0);
	return s->version >= 2 ? userfaults_snapshot(s, caller) : 0;
}

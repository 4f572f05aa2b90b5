#include "sentry/mm/deferred.h"

#include <sys/syscall.h>

#include "sentry/mm/map.h"

static bool maps_file(const struct vma *vma, const struct file *file)
{
	return vma && vma->file == file;
}

// What a range held is kept until the next event, which must not put off the closing of a file.
static bool lets_go_of_file(struct mm *mm, const struct vma *former, const struct change *change)
{
	return former->file && change->kind != CHANGE_PROTECT &&
	       !maps_file(vma_at(mm, former->start - 1), former->file) &&
	       !maps_file(vma_at(mm, former->end), former->file);
}

static bool try_defer(const struct mm_caller *caller, const struct change *change)
{
	struct mm *mm = caller->mm;
	struct deferred_change *deferred = caller->deferred;
	if (!deferred->allowed || mm->ref.count > 1)
		return false;
	uint64_t start = change->address, end = start + change->len;
	const struct vma *former = vma_from_locked(mm, start);
	if (former->start < end) {
		if (former->start != start || former->end != end ||
		    lets_go_of_file(mm, former, change))
			return false;
		deferred->former = vma_new(mm, former);
		if (!deferred->former)
			return false;
	}
	deferred->change = *change;
	deferred->former_brk = mm->layout.brk;
	deferred->pending = true;
	return true;
}

long mm_tell_stub(const struct mm_caller *caller, const struct change *change, enum timing timing)
{
	if (!caller->thread)
		return 0;
	CHECK(!caller->deferred->pending);
	if (timing == IN_REPLY && try_defer(caller, change))
		return 0;
	return guest_thread_change(caller->thread, change, 1);
}

static long put_map_back(const struct mm_caller *caller, struct vma **former)
{
	const struct deferred_change *deferred = caller->deferred;
	uint64_t start = deferred->change.address, end = start + deferred->change.len;
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(caller, &mm));
	TRY(range_isolate(mm, start, end));
	if (*former)
		vma_install(mm, MOVE(*former));
	else
		range_remove(mm, start, end);
	GUARD(&mm->lock);
	mm->layout.brk = deferred->former_brk;
	return 0;
}

struct event mm_run_deferred(const struct mm_caller *caller, struct regs *regs)
{
	struct deferred_change *deferred = caller->deferred;
	OWNED(vma) former = MOVE(deferred->former);
	deferred->pending = false;
	if (waiter_current()->killed)
		return (struct event){ .kind = EVENT_INTERRUPT };
	struct event event = guest_thread_run_after(caller->thread, &deferred->change, regs);
	if (event.kind != EVENT_REFUSAL)
		return event;
	regs_set_result(regs,
			regs_syscall_nr(regs) == SYS_brk ? (long)deferred->former_brk : event.code);
	if (put_map_back(caller, &former) < 0) // as the host's OOM killer would
		waiter_current()->killed = true;
	return event;
}

#include "sentry/mm/promise.h"

#include <sys/syscall.h>

#include "sentry/mm/map.h"
#include "sentry/task/task.h"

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

static bool promise_make(struct task *t, const struct change *change)
{
	struct mm *mm = t->mm;
	struct promise *promise = &t->promise;
	if (!promise->possible || mm->ref.count > 1)
		return false;
	uint64_t start = change->address, end = start + change->len;
	const struct vma *former = vma_from_locked(mm, start);
	if (former->start < end) {
		if (former->start != start || former->end != end ||
		    lets_go_of_file(mm, former, change))
			return false;
		promise->former = vma_new(mm, former);
		if (!promise->former)
			return false;
	}
	promise->change = *change;
	promise->former_brk = mm->layout.brk;
	promise->made = true;
	return true;
}

long mm_tell_stub(struct task *t, const struct change *change, enum timing timing)
{
	CHECK(!t->promise.made);
	if (timing == IN_REPLY && promise_make(t, change))
		return 0;
	return guest_thread_change(t->thread, change, 1);
}

static long put_map_back(struct task *t, struct vma **former)
{
	const struct promise *promise = &t->promise;
	uint64_t start = promise->change.address, end = start + promise->change.len;
	HELD_TURN(mm);
	TRY(mm_take_turn(t->mm, &mm));
	TRY(range_isolate(mm, start, end));
	if (*former)
		vma_install(mm, MOVE(*former));
	else
		range_remove(mm, start, end);
	GUARD(&mm->lock);
	mm->layout.brk = promise->former_brk;
	return 0;
}

struct event promise_keep(struct task *t)
{
	struct promise *promise = &t->promise;
	OWNED(vma) former = MOVE(promise->former);
	promise->made = false;
	if (t->waiter.killed)
		return (struct event){ .kind = EVENT_INTERRUPT };
	struct event event = guest_thread_run_after(t->thread, &promise->change, &t->regs);
	if (event.kind != EVENT_REFUSAL)
		return event;
	regs_set_result(&t->regs, regs_syscall_nr(&t->regs) == SYS_brk ? (long)promise->former_brk
								       : event.code);
	if (put_map_back(t, &former) < 0) // as the host's OOM killer would
		t->waiter.killed = true;
	return event;
}

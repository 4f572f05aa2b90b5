// What a stopped tracee does for its tracer. Its stub may stall, so the tracer may be killed while
// it waits, and nothing of the work lives on its stack.
#include <string.h>

#include "sentry/mm/map.h"
#include "sentry/mm/patch.h"
#include "sentry/mm/userfault.h"
#include "sentry/ptrace/stop.h"
#include "sentry/task/sleep.h"

struct task_work {
	struct ref ref;
	enum task_work_kind kind;
	uint64_t address;
	struct waiter *sender; // under tasks_lock; NULL once it is done or given up
	long result;
	size_t len;
	char data[];
};

static void task_work_put(struct task_work *work)
{
	if (ref_put(&work->ref))
		mem_free(work);
}
DEFINE_OWNED(task_work)

// Within one mapping of the calling task's.
static long write_through_protection(struct task *t, uint64_t address, const void *data, size_t len)
{
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	const struct vma *vma = address < GUEST_TOP ? vma_at(mm, address) : NULL;
	if (!vma || vma->shared || vma->is_guard ||
	    (vma->userfault && userfault_withheld(mm, address)))
		return -EIO;
	len = MIN(len, vma->userfault ? ABI_PAGE - address % ABI_PAGE : vma->end - address);
	patches_forget(MM_CALLER(t), address, address + len, false);
	struct change protect = { CHANGE_PROTECT, vma->start, vma->end - vma->start,
				  vma->prot | PROT_READ | PROT_WRITE };
	TRY(guest_thread_change(t->thread, &protect, 1));
	size_t written = guest_thread_write(t->thread, address, data, len);
	protect.prot = vma->prot;
	TRY(vma->userfault ? userfault_tell_host(MM_CALLER(t), vma, vma->start, vma->end)
			   : guest_thread_change(t->thread, &protect, 1));
	return (long)written;
}

static long task_work_do(struct task *t, struct task_work *work)
{
	if (work->kind == WORK_WRITE)
		return write_through_protection(t, work->address, work->data, work->len);
	struct fpu fpu;
	CHECK(work->len == sizeof fpu);
	memcpy(&fpu, work->data, sizeof fpu);
	if (work->kind == WORK_SET_FPU)
		return fpu_sanitise(&fpu) ?: guest_thread_set_fpu(t->thread, &fpu);
	TRY(guest_thread_get_fpu(t->thread, &fpu));
	memcpy(work->data, &fpu, sizeof fpu);
	return sizeof fpu;
}

void task_work_serve_locked(struct task *t, struct trace_stop *stop, bool able)
{
	OWNED(task_work) work = MOVE(stop->work);
	work->result = -ESRCH;
	if (able) {
		mutex_unlock(&tasks_lock);
		work->result = task_work_do(t, work);
		mutex_lock(&tasks_lock);
	}
	if (work->sender)
		waiter_wake(MOVE(work->sender));
}

long task_work_send(struct task *t, struct task *tracee, enum task_work_kind kind, uint64_t address,
		    void *data, size_t len)
{
	OWNED(task_work) work = NEW_FLEX(t->account, struct task_work, data, len);
	if (!work)
		return -ENOMEM;
	ref_init(&work->ref);
	work->kind = kind;
	work->address = address;
	work->sender = &t->waiter;
	work->len = len;
	memcpy(work->data, data, len);

	GUARD(&tasks_lock);
	struct trace_stop *stop = tracee->trace.stop;
	if (!stop || stop->work || tracee->trace.tracer->process != t->process)
		return -ESRCH;
	ref_get(&work->ref);
	stop->work = work;
	waiter_wake(&tracee->waiter);
	TASK_SLEEP_WHILE_LOCKED(work->sender, NEVER);
	if (MOVE(work->sender))
		return -EINTR;
	if (kind == WORK_GET_FPU)
		memcpy(data, work->data, len);
	return work->result;
}

static struct task *stopped_tracee_in(struct task *t, const struct mm *mm)
{
	GUARD(&tasks_lock);
	LIST_FOR_EACH(tracee, &t->process->tracees, struct task, trace.node)
		if (tracee->mm == mm && tracee->trace.stop)
			return task_get(tracee);
	return NULL;
}

size_t ptrace_force_write(struct task *t, struct mm *mm, uint64_t address, const void *data,
			  size_t len)
{
	OWNED(task) tracee = mm == t->mm ? NULL : stopped_tracee_in(t, mm);
	size_t done = 0;
	for (long wrote = 1; done < len && wrote > 0; done += (size_t)MAX(wrote, 0)) {
		char *rest = (char *)data + done;
		wrote = (long)mm_access_remote(mm, address + done, rest, len - done, true);
		if (!wrote && mm == t->mm)
			wrote = write_through_protection(t, address + done, rest, len - done);
		else if (!wrote && tracee)
			wrote = task_work_send(t, tracee, WORK_WRITE, address + done, rest,
					       len - done);
	}
	return done;
}

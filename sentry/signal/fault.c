// Turns a fault of the guest's into a signal, unless the memory manager can mend it.

#include "sentry/mm/metered.h"
#include "sentry/mman/userfaultfd.h"
#include "sentry/signal/deliver.h"
#include "sentry/task/task.h"

static bool is_guard(struct mm *mm, uint64_t address)
{
	GUARD(&mm->lock);
	const struct vma *vma = vma_at(mm, address);
	return vma && vma->is_guard;
}

// Gives the signal that an access without rights earns, or 0 if the guest may try it again.
// Runtimes that live on such faults need not pay for the mmap lock.
static int judge_access(struct task *t, const struct event *fault)
{
	int allowed_by = fault_allowed_by(fault->error);
	bool is_metered;
	{
		GUARD(&t->mm->lock);
		const struct vma *vma = vma_at(t->mm, fault->address);
		if (!vma || !(vma->prot & allowed_by))
			return SIGSEGV;
		is_metered = vma->is_metered;
	}
	if (is_metered)
		return mm_touch_metered(MM_CALLER(t), fault->address) < 0 ? SIGBUS : 0;
	// The mapping may have been registered at the time, and be no longer.
	return READ_ONCE(t->mm->userfaults)
		       ? userfaultfd_take_fault(t, fault->address, allowed_by == PROT_WRITE)
		       : SIGSEGV;
}

void fault_handle(struct task *t, const struct event *fault)
{
	bool unmapped = fault->signal == SIGSEGV && fault->code == SEGV_MAPERR;
	if (unmapped && mm_grow_stack(MM_CALLER(t), fault->address))
		return;
	siginfo_t info = { .si_signo = signal_is_valid(fault->signal) ? fault->signal : SIGSEGV,
			   .si_code = fault->code };
	if (fault->signal == SIGSEGV && fault->code == SEGV_ACCERR) {
		info.si_signo = judge_access(t, fault);
		info.si_code = info.si_signo == SIGBUS		 ? BUS_ADRERR
			       : is_guard(t->mm, fault->address) ? SEGV_MAPERR
								 : SEGV_ACCERR;
		if (!info.si_signo)
			return;
	}
	info.si_addr = (void *)fault->address;
	bool has_address = fault->signal == SIGSEGV || fault->signal == SIGBUS;
	t->signals.last_fault = (struct fault_record){ has_address ? fault->address : 0,
						       fault->trap, fault->error };
	signal_force(t, &info);
}

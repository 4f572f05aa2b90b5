// Turns a fault of the guest's into a signal, unless it only needs a larger stack.

#include "sentry/mm/map.h"
#include "sentry/signal/deliver.h"
#include "sentry/task/task.h"

void fault_handle(struct task *t, const struct event *fault)
{
	bool unmapped = fault->signal == SIGSEGV && fault->code == SEGV_MAPERR;
	if (unmapped && mm_grow_stack(MM_CALLER(t), fault->address))
		return;
	siginfo_t info = { .si_signo = signal_is_valid(fault->signal) ? fault->signal : SIGSEGV,
			   .si_code = fault->code };
	info.si_addr = (void *)fault->address;
	bool has_address = fault->signal == SIGSEGV || fault->signal == SIGBUS;
	t->signals.last_fault = (struct fault_record){ has_address ? fault->address : 0,
						       fault->trap, fault->error };
	signal_force(t, &info);
}

// Entering a handler and coming back from it, on the ordinary stack or the alternate one.

#include "platform/layout.h"
#include "sentry/mm/map.h"
#include "sentry/signal/deliver.h"
#include "sentry/syscall/handlers.h"
#include "sentry/uaccess/copy.h"

enum { ALTERNATE_STACK_MIN = 2048 };

static bool stack_holds(const struct alternate_stack *stack, uint64_t sp)
{
	return sp > stack->base && sp - stack->base <= stack->size;
}

// SS_ONSTACK, SS_DISABLE or 0.
static int alternate_stack_state(const struct task *t, uint64_t sp)
{
	const struct alternate_stack *stack = &t->signals.stack;
	if (!stack->size)
		return SS_DISABLE;
	return stack_holds(stack, sp) && !(stack->flags & STACK_AUTODISARM) ? SS_ONSTACK : 0;
}

static long alternate_stack_set(struct task *t, const struct alternate_stack *stack)
{
	unsigned mode = stack->flags & ~STACK_AUTODISARM;
	if (alternate_stack_state(t, regs_sp(&t->regs)) == SS_ONSTACK)
		return -EPERM;
	if (mode != 0 && mode != SS_ONSTACK && mode != SS_DISABLE)
		return -EINVAL;
	if (mode != SS_DISABLE && stack->size < ALTERNATE_STACK_MIN)
		return -ENOMEM;
	bool on = mode != SS_DISABLE;
	t->signals.stack = (struct alternate_stack){ on ? stack->base : 0, stack->flags,
						     .size = on ? stack->size : 0 };
	return 0;
}

long sys_sigaltstack(struct task *t, gaddr new_stack, gaddr old_stack)
{
	struct alternate_stack given, old = t->signals.stack;
	old.flags =
		alternate_stack_state(t, regs_sp(&t->regs)) | (int)(old.flags & STACK_AUTODISARM);
	if (!gaddr_is_null(new_stack)) {
		TRY(copy_in(t, &given, new_stack, sizeof given));
		TRY(alternate_stack_set(t, &given));
	}
	return gaddr_is_null(old_stack) ? 0 : copy_out(t, old_stack, &old, sizeof old);
}

static long push(struct task *t, uint64_t address, const void *data, size_t len)
{
	if (copy_out_now(t, gaddr_of(address), data, len) == 0)
		return 0;
	return mm_grow_stack(MM_CALLER(t), address) ? copy_out_now(t, gaddr_of(address), data, len)
						    : -EFAULT;
}

long signal_enter_handler(struct task *t, const struct signal_action *action, const siginfo_t *info,
			  sigbits mask)
{
	struct task_signals *signals = &t->signals;
	uint64_t top = regs_sp(&t->regs) - RED_ZONE;
	bool switching = (action->flags & SA_ONSTACK) && alternate_stack_state(t, top) == 0;
	if (switching)
		top = signals->stack.base + signals->stack.size;
	uint64_t address = sigframe_address(top), fpu_address = sigframe_fpu_address(top);
	bool confined = switching || alternate_stack_state(t, regs_sp(&t->regs)) == SS_ONSTACK;
	if (!(action->flags & SA_RESTORER) || (confined && !stack_holds(&signals->stack, address)))
		return -EFAULT;

	struct sigframe frame = {
		.context = { .stack = signals->stack, .fpu = fpu_address, .mask = mask },
		.info = *info
	};
	if (!signals->stack.size)
		frame.context.stack.flags = SS_DISABLE;
	sigframe_save(&frame, &t->regs, action->restorer, &signals->last_fault);

	struct fpu fpu;
	TRY(guest_thread_get_fpu(t->thread, &fpu));
	sigframe_mark_fpu(&fpu);
	TRY(push(t, address, &frame, sizeof frame));
	TRY(push(t, fpu_address, &fpu, sigframe_fpu_size()));
	fpu_reset(&fpu);
	TRY(guest_thread_set_fpu(t->thread, &fpu));
	if (signals->stack.flags & STACK_AUTODISARM)
		signals->stack = (struct alternate_stack){ 0 };
	if (regs_pc(&t->regs) >= GUEST_TOP)
		signals->vdso_left_at = regs_sp(&t->regs);
	sigframe_enter(&t->regs, address, action->handler, info->si_signo);
	return 0;
}

static long restore_frame(struct task *t)
{
	struct frame_context context;
	TRY(copy_in(t, &context, gaddr_of(regs_sp(&t->regs)), sizeof context));
	{
		GUARD(&tasks_lock);
		signal_set_blocked_locked(t, context.mask);
	}
	IGNORE(alternate_stack_set(t, &context.stack));
	sigframe_restore(&t->regs, &context);
	if (regs_sp(&t->regs) == t->signals.vdso_left_at)
		t->signals.vdso_left_at = 0;
	struct fpu fpu;
	if (context.fpu)
		TRY(sigframe_accept_fpu(&fpu, guest_thread_read(t->thread, context.fpu, &fpu,
								sigframe_fpu_size())));
	else
		fpu_reset(&fpu);
	return guest_thread_set_fpu(t->thread, &fpu);
}

long sys_rt_sigreturn(struct task *t)
{
	t->syscall_nr = -1; // the restored result must not be taken for a restart code
	t->restart.resume = NULL;
	if (restore_frame(t) < 0 && !t->waiter.killed) {
		siginfo_t info = siginfo_from_kernel(SIGSEGV);
		signal_force(t, &info);
	}
	return regs_result(&t->regs);
}

// Small calls about the calling thread.

#include <asm/prctl.h>

#include "sentry/mm/copy.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"

long sys_getpid(struct task *t)
{
	return pid_number(t->process->pid, task_pid_ns(t));
}

long sys_gettid(struct task *t)
{
	return pid_number(t->pid, task_pid_ns(t));
}

long sys_getppid(struct task *t)
{
	GUARD(&tasks_lock);
	const struct process *parent = t->process->parent;
	return parent ? pid_number(parent->pid, task_pid_ns(t)) : 0;
}

long sys_set_tid_address(struct task *t, gaddr address)
{
	t->clear_child_tid = address;
	return sys_gettid(t);
}

long sys_arch_prctl(struct task *t, int request, gaddr address)
{
	uint64_t *base = request == ARCH_SET_FS || request == ARCH_GET_FS ? &t->regs.fs_base
									  : &t->regs.gs_base;
	switch (request) {
	case ARCH_SET_FS:
	case ARCH_SET_GS:
		if (address.raw >= ABI_USER_TOP)
			return -EPERM;
		*base = address.raw;
		return 0;
	case ARCH_GET_FS:
	case ARCH_GET_GS:
		return copy_out(t, address, base, sizeof *base);
	case ARCH_GET_CPUID:
		return 1;
	case ARCH_SET_CPUID: // as on a CPU that cannot make CPUID fault
		return -ENODEV;
	default:
		return -EINVAL;
	}
}

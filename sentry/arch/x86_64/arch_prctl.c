// arch_prctl: the FS and GS bases.
#include <asm/prctl.h>

#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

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

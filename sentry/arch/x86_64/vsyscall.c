// The vsyscall page, whose calls the host turns into syscalls and returns from before we see them.
#include <sys/syscall.h>

#include "sentry/arch/arch.h"
#include "sentry/task/signal.h"

enum { ENTRY_SPACING = 0x400 };

void vsyscall_raise_fault(struct task *t)
{
	static const long calls[] = { SYS_gettimeofday, SYS_time, SYS_getcpu };
	// Only the syscall instruction leaves its return address in rcx.
	for (size_t i = 0; t->regs.rcx != t->regs.rip && i < ARRAY_SIZE(calls); i++) {
		if (t->syscall_nr != calls[i])
			continue;
		t->regs.rip = ARCH_VSYSCALL_PAGE + i * ENTRY_SPACING;
		t->regs.rsp -= sizeof(uint64_t);
		signal_force(t, &(siginfo_t){ .si_signo = SIGSEGV, .si_code = SI_KERNEL });
	}
}

// Host signals: trapped syscalls, faults, and the Sentry's interrupts.

#include <linux/audit.h>

#include "platform/stub/stub.h"

static bool within(uint64_t address, const char *start, const char *end)
{
	return address >= (uint64_t)start && address < (uint64_t)end;
}

static void take_registers(struct regs *regs, const greg_t *from)
{
	regs->r15 = from[REG_R15];
	regs->r14 = from[REG_R14];
	regs->r13 = from[REG_R13];
	regs->r12 = from[REG_R12];
	regs->rbp = from[REG_RBP];
	regs->rbx = from[REG_RBX];
	regs->r11 = from[REG_R11];
	regs->r10 = from[REG_R10];
	regs->r9 = from[REG_R9];
	regs->r8 = from[REG_R8];
	regs->rax = from[REG_RAX];
	regs->rcx = from[REG_RCX];
	regs->rdx = from[REG_RDX];
	regs->rsi = from[REG_RSI];
	regs->rdi = from[REG_RDI];
	regs->orig_rax = regs->rax;
	regs->rip = from[REG_RIP];
	regs->cs = from[REG_CSGSFS] & 0xffff;
	regs->rflags = from[REG_EFL];
	regs->rsp = from[REG_RSP];
}

// Deals with a signal that found the stub at work, if the stub can simply go on.
static bool absorb(struct stub_thread *t, int signal, const siginfo_t *info, greg_t *regs)
{
	uint64_t rip = regs[REG_RIP];
	if (signal == STUB_INTERRUPT_SIGNAL) {
		t->fork_wanted = 1;
		// The stub checks the flag before it waits or leaves; only these gaps need help.
		if (within(rip, wait_start, wait_end) && *t->interrupt)
			regs[REG_RIP] = (greg_t)wait_interrupted;
		return !within(rip, leave_start, leave_end);
	}
	if (signal == SIGTRAP && info->si_code == TRAP_TRACE) {
		regs[REG_EFL] &= ~RFLAGS_TF;
		t->lost_flags = RFLAGS_TF;
		return true;
	}
	if (!within(rip, guarded_start, guarded_end))
		return false;
	regs[REG_RIP] = (greg_t)guarded_fault;
	return true;
}

void stub_signal(int signal, siginfo_t *info, ucontext_t *context)
{
	struct stub_thread *t = thread_of(index_of(context));
	greg_t *regs = context->uc_mcontext.gregs;
	uint64_t rip = regs[REG_RIP];
	if (rip >= STUB_TEXT && rip < STUB_TEXT_END && absorb(t, signal, info, regs))
		return;

	// The host cleared the vector registers for this handler.
	guarded_xrstor(context->uc_mcontext.fpregs, stub_header.fpu_features);
	if (!within(rip, leave_start, leave_end))
		take_registers(&t->regs, regs);

	if (signal == STUB_INTERRUPT_SIGNAL)
		call_on_stack(t, SLOT_INTERRUPT, stub_report);
	if (rip == (uint64_t)foreign_gs) {
		t->regs.rip = t->regs.rcx = t->regs.r11;
		t->regs.r11 = t->regs.rflags &= ~RFLAGS_RF;
		call_on_stack(t, SLOT_CALL, stub_report);
	}
	if (signal == SIGSYS && info->si_code > 0) {
		t->regs.orig_rax = info->si_syscall;
		if (info->si_arch != AUDIT_ARCH_X86_64)
			call_on_stack(t, SLOT_FOREIGN_TRAP, stub_report);
		// The host has already returned from a vsyscall, so that is no site to patch.
		call_on_stack(t, (uint64_t)info->si_call_addr == rip ? SLOT_TRAP : SLOT_CALL,
			      stub_syscall);
	}
	t->slot->fault.signal = signal;
	t->slot->fault.code = info->si_code;
	t->slot->fault.address = (uint64_t)info->si_addr;
	t->slot->fault.trap = regs[REG_TRAPNO];
	t->slot->fault.error = regs[REG_ERR];
	call_on_stack(t, SLOT_FAULT, stub_report);
}

// ptrace's requests for a stopped tracee's registers. sentry/ptrace serves all the others.
#include <asm/prctl.h>
#include <asm/ptrace-abi.h>
#include <elf.h>
#include <linux/ptrace.h>
#include <string.h>
#include <sys/user.h>

#include "sentry/arch/x86_64/step.h"
#include "sentry/ptrace/stop.h"
#include "sentry/syscall/handlers.h"
#include "sentry/uaccess/copy.h"

enum { X87_AND_SSE = 3 };

// Linux's struct user, as far as it holds anything.
struct user_area {
	struct regs regs;
	uint64_t debug[DEBUG_REGISTERS];
};

static long area_get(struct task *t, struct task *tracee, struct user_area *out)
{
	GUARD(&tasks_lock);
	if (!ptrace_stop_of_locked(tracee, t))
		return -ESRCH;
	out->regs = tracee->regs;
	out->regs.ss = USER_SS;
	memcpy(out->debug, tracee->trace.debug_registers, sizeof out->debug);
	return 0;
}

static long area_set(struct task *t, struct task *tracee, struct user_area area)
{
	struct regs *regs = &area.regs;
	GUARD(&tasks_lock);
	if (!ptrace_stop_of_locked(tracee, t))
		return -ESRCH;
	if (regs->cs != tracee->regs.cs || regs->ss != USER_SS || regs->ds || regs->es ||
	    regs->fs || regs->gs || regs->fs_base >= ABI_USER_TOP || regs->gs_base >= ABI_USER_TOP)
		return -EIO;
	if (!debug_control_is_possible(area.debug[DEBUG_CONTROL]))
		return -EINVAL;
	regs->rflags =
		(regs->rflags & RFLAGS_USER) | (tracee->regs.rflags & ~(uint64_t)RFLAGS_USER);
	tracee->regs = *regs;
	memcpy(tracee->trace.debug_registers, area.debug, sizeof area.debug);
	return 0;
}

// NULL for a word of struct user that holds nothing.
static uint64_t *area_word(struct user_area *area, uint64_t offset)
{
	uint64_t debug = (offset - offsetof(struct user, u_debugreg)) / sizeof(uint64_t);
	if (offset < sizeof area->regs)
		return (uint64_t *)&area->regs + offset / sizeof(uint64_t);
	return debug < 4 || debug == DEBUG_STATUS || debug == DEBUG_CONTROL ? &area->debug[debug]
									    : NULL;
}

static long user_word(struct task *t, struct task *tracee, bool writes, uint64_t offset, gaddr data)
{
	struct user_area area;
	TRY(area_get(t, tracee, &area));
	uint64_t nothing = 0, *word = area_word(&area, offset);
	if (offset % sizeof *word || offset >= sizeof(struct user) || (writes && !word))
		return -EIO;
	if (!writes)
		return copy_out(t, data, word ?: &nothing, sizeof *word);
	*word = data.raw;
	return area_set(t, tracee, area);
}

// Each set gives how many of the `len` bytes it used.
static long general_set(struct task *t, struct task *tracee, bool writes, gaddr data, size_t len)
{
	struct user_area area;
	TRY(area_get(t, tracee, &area));
	len = MIN(len, sizeof area.regs);
	if (!writes)
		return copy_out(t, data, &area.regs, len) ?: (long)len;
	TRY(copy_in(t, &area.regs, data, len));
	return area_set(t, tracee, area) ?: (long)len;
}

static long vector_set(struct task *t, struct task *tracee, bool writes, gaddr data, size_t len)
{
	struct fpu fpu = { 0 };
	TRY(task_work_send(t, tracee, WORK_GET_FPU, 0, &fpu, sizeof fpu));
	if (!writes) {
		fpu_describe(&fpu);
		return copy_out(t, data, &fpu, len) ?: (long)len;
	}
	TRY(copy_in(t, &fpu, data, len));
	if (len <= FPU_LEGACY_SIZE)
		fpu.present |= X87_AND_SSE;
	TRY(task_work_send(t, tracee, WORK_SET_FPU, 0, &fpu, sizeof fpu));
	return (long)len;
}

static long named_set(struct task *t, struct task *tracee, bool writes, uint64_t name, gaddr vector)
{
	struct span buffer;
	TRY(copy_in(t, &buffer, vector, sizeof buffer));
	gaddr data = gaddr_of(buffer.address);
	if (buffer.len % sizeof(uint64_t))
		return -EINVAL;
	if (name == NT_PRSTATUS)
		buffer.len = (size_t)TRY(general_set(t, tracee, writes, data, buffer.len));
	else if (name == NT_PRFPREG || name == NT_X86_XSTATE)
		buffer.len = (size_t)TRY(vector_set(
			t, tracee, writes, data,
			MIN(buffer.len, name == NT_PRFPREG ? FPU_LEGACY_SIZE : fpu_size())));
	else
		return -EINVAL;
	return copy_out(t, vector, &buffer, sizeof buffer);
}

static long segment_base(struct task *t, struct task *tracee, uint64_t operation, uint64_t value)
{
	if (operation < ARCH_SET_GS || operation > ARCH_GET_GS)
		return -EINVAL;
	bool of_fs = operation == ARCH_SET_FS || operation == ARCH_GET_FS;
	return user_word(t, tracee, operation == ARCH_SET_FS || operation == ARCH_SET_GS,
			 of_fs ? offsetof(struct regs, fs_base) : offsetof(struct regs, gs_base),
			 gaddr_of(value));
}

long sys_ptrace(struct task *t, long request, pid_t pid, uint64_t address, gaddr data)
{
	OWNED(task) tracee = NULL;
	TRY(ptrace_request_begin(t, request, pid, address, data, &tracee));
	if (!tracee)
		return 0;
	switch (request) {
	case PTRACE_PEEKUSR:
	case PTRACE_POKEUSR:
		return user_word(t, tracee, request == PTRACE_POKEUSR, address, data);
	case PTRACE_GETREGS:
	case PTRACE_SETREGS:
		return MIN(general_set(t, tracee, request == PTRACE_SETREGS, data, SIZE_MAX), 0);
	case PTRACE_GETFPREGS:
	case PTRACE_SETFPREGS:
		return MIN(
			vector_set(t, tracee, request == PTRACE_SETFPREGS, data, FPU_LEGACY_SIZE),
			0);
	case PTRACE_GETREGSET:
	case PTRACE_SETREGSET:
		return named_set(t, tracee, request == PTRACE_SETREGSET, address, data);
	case PTRACE_ARCH_PRCTL:
		return segment_base(t, tracee, data.raw, address);
	default:
		return ptrace_request(t, tracee, request, address, data);
	}
}

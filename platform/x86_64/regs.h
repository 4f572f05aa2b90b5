// A guest thread's general registers, laid out as ptrace's user_regs_struct.
#pragma once

#include <linux/audit.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>

struct regs {
	uint64_t r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi;
	uint64_t orig_rax, rip, cs, rflags, rsp, ss, fs_base, gs_base, ds, es, fs, gs;
};

enum { USER_CS = 0x33, USER_SS = 0x2b, SYSCALL_INSTRUCTION_SIZE = 2, RED_ZONE = 128 };
enum { RFLAGS_TF = 0x100, RFLAGS_IF = 0x200, RFLAGS_DF = 0x400, RFLAGS_RF = 0x10000 };
// The flags that sigreturn may change: CF, PF, AF, ZF, SF, TF, DF, OF, RF and AC.
enum { RFLAGS_USER = 0x50dd5 };

enum { DEBUG_REGISTERS = 8 };

// As a program starts.
static inline struct regs regs_at_entry(uint64_t pc, uint64_t sp)
{
	return (struct regs){
		.rip = pc, .rsp = sp, .cs = USER_CS, .ss = USER_SS, .rflags = RFLAGS_IF
	};
}

#define REGS_ACCESSORS(name, T, field)                                 \
	static inline T regs_##name(const struct regs *regs)           \
	{                                                              \
		return (T)regs->field;                                 \
	}                                                              \
	static inline void regs_set_##name(struct regs *regs, T value) \
	{                                                              \
		regs->field = (uint64_t)value;                         \
	}

// Each line defines a getter and a setter, such as regs_pc and regs_set_pc.
REGS_ACCESSORS(pc, uint64_t, rip)
REGS_ACCESSORS(sp, uint64_t, rsp)
REGS_ACCESSORS(frame, uint64_t, rbp)
REGS_ACCESSORS(tls, uint64_t, fs_base)
REGS_ACCESSORS(syscall_nr, int, orig_rax)
REGS_ACCESSORS(result, long, rax)

enum { SYSCALL_ARGUMENTS = 6 };

struct syscall_arguments {
	uint64_t of[SYSCALL_ARGUMENTS];
};

// `foreign` is for the 32-bit ABI, which only a guest's seccomp filter sees.
static inline struct syscall_arguments regs_arguments(const struct regs *r, bool foreign)
{
	return foreign ? (struct syscall_arguments){ { r->rbx, r->rcx, r->rdx, r->rsi, r->rdi,
						       r->rbp } }
		       : (struct syscall_arguments){ { r->rdi, r->rsi, r->rdx, r->r10, r->r8,
						       r->r9 } };
}

// The registers that a perf sample may hold, by their numbers there.
enum { PERF_REGISTERS = 0xff0fff };

static inline uint64_t regs_for_perf(const struct regs *r, int number)
{
	const uint64_t all[] = { r->rax, r->rbx, r->rcx,    r->rdx,  r->rsi,  r->rdi,	    r->rbp,
				 r->rsp, r->rip, r->rflags, USER_CS, USER_SS, [16] = r->r8, r->r9,
				 r->r10, r->r11, r->r12,    r->r13,  r->r14,  r->r15 };
	return all[number];
}

static inline uint32_t audit_arch(bool foreign)
{
	return foreign ? AUDIT_ARCH_I386 : AUDIT_ARCH_X86_64;
}

// Takes back a syscall's result, as SECCOMP_RET_TRAP does.
static inline void regs_roll_back(struct regs *regs)
{
	regs->rax = regs->orig_rax;
}

// Sets up the syscall instruction to run again, as call `nr`.
static inline void regs_restart(struct regs *regs, long nr)
{
	regs->rax = (uint64_t)nr;
	regs->rip -= SYSCALL_INSTRUCTION_SIZE;
}

// Of a page fault's error code: the PROT_ bits of which any one allows that access.
static inline int fault_allowed_by(uint64_t error)
{
	enum { WAS_WRITE = 2, WAS_FETCH = 16 };
	return error & WAS_WRITE   ? PROT_WRITE
	       : error & WAS_FETCH ? PROT_EXEC
				   : PROT_READ | PROT_WRITE;
}

// A guest thread's general registers, laid out as ptrace's user_regs_struct.
#pragma once

#include <stdint.h>

struct regs {
	uint64_t r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi;
	uint64_t orig_rax, rip, cs, rflags, rsp, ss, fs_base, gs_base, ds, es, fs, gs;
};

enum { USER_CS = 0x33, USER_SS = 0x2b, SYSCALL_INSTRUCTION_SIZE = 2, RED_ZONE = 128 };
enum { RFLAGS_TF = 0x100, RFLAGS_IF = 0x200, RFLAGS_DF = 0x400, RFLAGS_RF = 0x10000 };
// The flags that sigreturn may change: CF, PF, AF, ZF, SF, TF, DF, OF, RF and AC.
enum { RFLAGS_USER = 0x50dd5 };

// Signal frames as x86-64 Linux lays them out on the guest's stack.
#pragma once

#include <signal.h>

#include "platform/x86_64/fpu.h"
#include "platform/x86_64/regs.h"

struct alternate_stack {
	uint64_t base;
	int flags, padding;
	uint64_t size;
};

struct fault_record {
	uint64_t address, trap, error;
};

// Code outside platform/ uses only info, and the context's stack, mask and fpu.
struct sigframe {
	uint64_t return_address;
	struct frame_context {
		uint64_t flags, link;
		struct alternate_stack stack;
		uint64_t r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx,
			rsp, rip, rflags;
		uint16_t cs, gs, fs, ss;
		uint64_t error, trap, old_mask, fault_address, fpu, reserved[8];
		uint64_t mask;
	} context;
	siginfo_t info;
};
_Static_assert(sizeof(struct sigframe) == 440, "Linux's rt_sigframe");

// The bytes that the vector state takes on the stack, and where it and the frame go below `top`.
size_t sigframe_fpu_size(void);
uint64_t sigframe_fpu_address(uint64_t top);
uint64_t sigframe_address(uint64_t top);

// Fills in the rest, once those fields are set.
void sigframe_save(struct sigframe *frame, const struct regs *regs, uint64_t restorer,
		   const struct fault_record *fault);
// Adds the marks by which a reader knows that the extended state is there.
void sigframe_mark_fpu(struct fpu *fpu);
// Sets the registers that a handler starts with.
void sigframe_enter(struct regs *regs, uint64_t frame_address, uint64_t handler, int signal);

void sigframe_restore(struct regs *regs, const struct frame_context *context);
// Makes `len` bytes from the guest's frame fit to load, or gives an errno.
MUST_USE long sigframe_accept_fpu(struct fpu *fpu, size_t len);

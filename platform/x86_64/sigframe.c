#include "platform/x86_64/sigframe.h"

#include <string.h>

enum { XSTATE_MAGIC = 0x46505853, XSTATE_END_MAGIC = 0x46505845, FEATURES_LEGACY = 3 };
// UC_FP_XSTATE, UC_SIGCONTEXT_SS and UC_STRICT_RESTORE_SS.
enum { CONTEXT_FLAGS = 7, USER32_CS = 0x23 };

#define EACH_REGISTER(F) \
	F(r8)            \
	F(r9)            \
	F(r10)           \
	F(r11)           \
	F(r12) F(r13) F(r14) F(r15) F(rdi) F(rsi) F(rbp) F(rbx) F(rdx) F(rax) F(rcx) F(rsp) F(rip)

size_t sigframe_fpu_size(void)
{
	return fpu_size() + sizeof(uint32_t);
}

uint64_t sigframe_fpu_address(uint64_t top)
{
	return ALIGN_DOWN(top - sigframe_fpu_size(), 64);
}

uint64_t sigframe_address(uint64_t top)
{
	// As after a call: the stack is aligned above the return address.
	return ALIGN_DOWN(sigframe_fpu_address(top) - sizeof(struct sigframe), 16) - 8;
}

void sigframe_save(struct sigframe *frame, const struct regs *regs, uint64_t restorer,
		   const struct fault_record *fault)
{
	struct frame_context *context = &frame->context;
#define SAVE(name) context->name = regs->name;
	EACH_REGISTER(SAVE)
	context->flags = CONTEXT_FLAGS;
	context->rflags = regs->rflags;
	context->cs = (uint16_t)regs->cs;
	context->ss = USER_SS;
	context->trap = fault->trap;
	context->error = fault->error;
	context->fault_address = fault->address;
	context->old_mask = context->mask;
	frame->return_address = restorer;
}

void sigframe_mark_fpu(struct fpu *fpu)
{
	memset(&fpu->software, 0, sizeof fpu->software);
	fpu->software.magic = XSTATE_MAGIC;
	fpu->software.extended_size = (uint32_t)sigframe_fpu_size();
	fpu->software.features = fpu_features();
	fpu->software.size = (uint32_t)fpu_size();
	// So that a handler's changes to the legacy area take effect.
	fpu->present = (fpu->present & fpu_features()) | FEATURES_LEGACY;
	CHECK(sigframe_fpu_size() <= sizeof *fpu);
	memcpy((char *)fpu + fpu_size(), &(uint32_t){ XSTATE_END_MAGIC }, sizeof(uint32_t));
}

void sigframe_enter(struct regs *regs, uint64_t frame_address, uint64_t handler, int signal)
{
	regs->rdi = (uint64_t)signal;
	regs->rsi = frame_address + offsetof(struct sigframe, info);
	regs->rdx = frame_address + offsetof(struct sigframe, context);
	regs->rax = 0;
	regs->rsp = frame_address;
	regs->rip = handler;
	regs->cs = USER_CS;
	regs->rflags &= ~(uint64_t)(RFLAGS_DF | RFLAGS_TF | RFLAGS_RF);
}

void sigframe_restore(struct regs *regs, const struct frame_context *context)
{
#define RESTORE(name) regs->name = context->name;
	EACH_REGISTER(RESTORE)
	regs->rflags = (regs->rflags & ~(uint64_t)RFLAGS_USER) | (context->rflags & RFLAGS_USER);
	regs->cs = (context->cs | 3) == USER32_CS ? USER32_CS : USER_CS;
}

long sigframe_accept_fpu(struct fpu *fpu, size_t len)
{
	if (len < FPU_LEGACY_SIZE)
		return -EFAULT;
	size_t size = fpu->software.size;
	uint32_t end_magic = 0;
	if (fpu->software.magic == XSTATE_MAGIC && size >= FPU_HEADER_END &&
	    size + sizeof end_magic <= len)
		memcpy(&end_magic, (char *)fpu + size, sizeof end_magic);
	bool extended = end_magic == XSTATE_END_MAGIC;
	size_t valid = extended ? size : FPU_LEGACY_SIZE;
	memset((char *)fpu + valid, 0, sizeof *fpu - valid);
	fpu->present = extended ? fpu->present & fpu->software.features : FEATURES_LEGACY;
	return fpu_sanitise(fpu);
}

// The stub's ways in and out, and its only syscall instructions.

#include <asm/errno.h>
#include <asm/unistd.h>

#include "platform/layout.h"
#include "platform/stub/stub.h"

#define LABEL(name) .globl name; .hidden name; name:
#define CLEAN_FLAGS pushq $0x202; popfq

	.section .header, "a"
LABEL(stub_header)
	.quad fast_entry, gadget_call, gadget_clone, gadget_exchange16, gadget_exchange32, gadget_cpu

	.section .vdso, "a"
	.incbin "platform/vdso.so"

	.text
	.globl _start
_start:
	mov %rsp, %rdi
	call stub_start

// From a patched site, with the return address in rcx. Like a real syscall it may clobber only rcx
// and r11: not the flags, and not the guest's stack.
fast_entry:
	mov %rcx, %r11
	rdgsbase %rcx
	bswap %rcx
	lea 0x810000(%rcx), %ecx // zero if GS points into the top 4 GiB
	jrcxz 1f
LABEL(foreign_gs)
	ud2
1:	mov %rsp, %gs:THREAD_RSP
	mov %gs:THREAD_SELF, %rsp
	lea THREAD_RSP(%rsp), %rsp
	pushfq
	pushq $0x33
	push %r11
	.irp r, rax, rdi, rsi, rdx, r11, rax, r8, r9, r10, r11, rbx, rbp, r12, r13, r14, r15
	push %\r
	.endr
	cld
	mov %rsp, %rdi
	call stub_patched_call
// Every call has returned by now, so the CPU still predicts the guest's own returns.
leave_for_guest:
	mov %rsp, %rdi
	call stub_may_leave_quickly
	mov %rsp, %rdi
	test %al, %al
	jz leave_exactly

.macro restore_registers
	mov THREAD_INTERRUPT(%rdi), %rax
	cmpl $0, (%rax)
	jne leave_interrupted
	mov %rdi, %rsp
	.irp r, r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi
	pop %\r
	.endr
.endm

// These only read the saved registers, so a signal in here can start again from them.
LABEL(leave_start)
	restore_registers
	add $24, %rsp
	popfq
	pop %rsp
	jmp *%rcx
leave_exactly:
	CLEAN_FLAGS // iretq faults under NT
	restore_registers
	add $8, %rsp
	iretq
LABEL(leave_end)
leave_interrupted:
	mov $1, %esi // SLOT_INTERRUPT
	lea stub_report(%rip), %rdx
LABEL(call_on_stack)
	mov %rdi, %rsp
	call *%rdx
	jmp leave_for_guest

LABEL(signal_entry)
	CLEAN_FLAGS
	jmp stub_signal
LABEL(signal_return)
	mov $__NR_rt_sigreturn, %eax
	syscall

LABEL(host_call)
	mov %rdi, %rax
	mov %rsi, %rdi
	mov %rdx, %rsi
	mov %rcx, %rdx
	mov %r8, %r10
	mov %r9, %r8
	mov 8(%rsp), %r9
	syscall
	ret

LABEL(host_wait)
	mov %rsi, %rcx
	mov 40(%rdi), %r9
	mov 32(%rdi), %r8
	mov 24(%rdi), %r10
	mov 16(%rdi), %rdx
	mov 8(%rdi), %rsi
	mov (%rdi), %rdi
	mov $__NR_futex, %eax
LABEL(wait_start)
	cmpl $0, (%rcx)
	jne wait_interrupted
	syscall
LABEL(wait_end)
	ret
LABEL(wait_interrupted)
	mov $-EINTR, %rax
	ret

LABEL(host_clone)
	mov $__NR_clone, %eax
	syscall
	test %rax, %rax
	jz 1f
	ret
1:	xchg %rdi, %rsi
	call stub_born
	jmp leave_for_guest

LABEL(wipe_areas)
	mov %rdi, %r8
	movabs $STUB_AREAS, %rdi
	mov $4, %edx // MADV_DONTNEED
	mov $__NR_madvise, %eax
	syscall
	mov %r8, %rdi
	lea stub_begin(%rip), %rdx
	jmp call_on_stack

// A fault in here goes on at guarded_fault, so nothing in here uses the stack.
LABEL(guarded_start)
LABEL(guarded_copy)
	mov %rdx, %rcx
	rep movsb
	xor %eax, %eax
	ret
LABEL(guarded_string)
	xor %eax, %eax
1:	movzbl (%rsi, %rax), %ecx
	mov %cl, (%rdi, %rax)
	inc %rax
	jrcxz 2f
	cmp %rdx, %rax
	jb 1b
2:	ret
LABEL(guarded_exchange)
	mov %edx, %eax
	cmp $2, %rsi
	je 1f
	lock cmpxchg %ecx, (%rdi)
	ret
1:	lock cmpxchg %cx, (%rdi)
	ret
LABEL(guarded_xrstor)
	mov %esi, %eax
	xor %edx, %edx
	xrstor64 (%rdi)
	xor %eax, %eax
	ret
LABEL(guarded_end)
LABEL(guarded_fault)
	mov $-EFAULT, %rax
	ret

// The ptrace platform sets the registers itself. None of these needs a stack.
gadget_call:
	syscall
	int3
gadget_exchange16:
	lock cmpxchg %r10w, (%rdi)
	int3
gadget_exchange32:
	lock cmpxchg %r10d, (%rdi)
	int3
gadget_cpu:
	rdtscp
	mov %ecx, %eax
	and $0xfff, %eax
	int3
gadget_clone:
	syscall
	test %rax, %rax
	jz park
	int3
LABEL(park) // says hello, and sleeps until a Sentry thread attaches
	mov $__NR_getpid, %eax
	xor %edi, %edi // NOTIFY_HELLO
	syscall
1:	mov $__NR_futex, %eax
	movabs $STUB_GLOBALS + 0x800, %rdi // always 0
	mov $128, %esi // FUTEX_WAIT_PRIVATE
	xor %edx, %edx
	xor %r10d, %r10d
	syscall
	jmp 1b

// A compiler may call these for a struct, even in freestanding code.
LABEL(memcpy)
	mov %rdi, %rax
	mov %rdx, %rcx
	rep movsb
	ret
LABEL(memset)
	mov %rdi, %r8
	mov %esi, %eax
	mov %rdx, %rcx
	rep stosb
	mov %r8, %rax
	ret

	.section .note.GNU-stack, "", @progbits

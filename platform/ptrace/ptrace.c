// The ptrace platform. Guest code runs under PTRACE_SYSEMU, so none of its calls reaches the host.
// An order is run by pointing the registers at a gadget in the stub's text.

#include <elf.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "platform/thread.h"

enum { SYSCALL_STOP = SIGTRAP | 0x80, HOST_XSAVE_MAX = 16 << 10 };
enum { TRAP_DEBUG = 1, TRAP_BREAKPOINT = 3 };

// The first area has the signal stack, and the next few have a deadline for each thread.
#define DEADLINES (STUB_AREAS + STUB_AREA_SIZE)
_Static_assert(STUB_THREADS_MAX * sizeof(struct timespec) <=
		       (STUB_AREAS_AT_ONCE - 1UL) * STUB_AREA_SIZE,
	       "they are always mapped");

static long trace(const struct guest_thread *thread, int request, uintptr_t address,
		  const void *data)
{
	return HOST(ptrace(request, thread->pid, address, data));
}

// Gives what stopped it. Without WEXITED a death is an error here, and reaps nothing.
static long await_stop(const struct guest_thread *thread)
{
	siginfo_t info;
	long result;
	do
		result = HOST(waitid(P_PID, (id_t)thread->pid, &info, WSTOPPED | __WALL));
	while (result == -EINTR);
	return result < 0 ? result : info.si_status;
}

static long go_on(const struct guest_thread *thread, int request, struct regs *regs)
{
	TRY(trace(thread, request, 0, NULL));
	long stop = TRY(await_stop(thread));
	TRY(trace(thread, PTRACE_GETREGS, 0, regs));
	return stop;
}

static long start_from(const struct guest_thread *thread, int request, struct regs *regs)
{
	crossing_note();
	regs->orig_rax = -1; // or the host may restart a call of its own accord
	TRY(trace(thread, PTRACE_SETREGS, 0, regs));
	return go_on(thread, request, regs);
}

static long ptrace_attach(struct guest_thread *thread)
{
	TRY(trace(thread, PTRACE_SEIZE, 0, (void *)(PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL)));
	TRY(trace(thread, PTRACE_INTERRUPT, 0, NULL));
	return MIN(await_stop(thread), 0L);
}

static bool start_running(struct guest_thread *thread)
{
	thread->running = true;
	if (thread->waiter->interrupted ||
	    (thread->recalled && atomic_exchange(&thread->recalled, false)))
		thread->running = false;
	return thread->running;
}

// The host tells a fault's trap number and error code only in a signal frame. So it is let build
// one, and the thread is stopped before the handler. That clears the vector registers.
static long read_fault_frame(struct guest_thread *thread, struct event *fault)
{
	unsigned char whole[HOST_XSAVE_MAX];
	struct iovec area = { whole, sizeof whole };
	struct regs regs = { .rsp = STUB_AREAS + STUB_SIGNAL_STACK_SIZE,
			     .orig_rax = -1,
			     .cs = USER_CS,
			     .ss = USER_SS,
			     .rflags = RFLAGS_IF };
	GUARD(&thread->space->signal_stack_lock);
	TRY(trace(thread, PTRACE_GETREGSET, NT_X86_XSTATE, &area));
	TRY(trace(thread, PTRACE_SETREGS, 0, &regs));
	TRY(trace(thread, PTRACE_SINGLESTEP, 0, (void *)(long)fault->signal));
	if (TRY(await_stop(thread)) != SIGTRAP)
		return -EFAULT;
	TRY(trace(thread, PTRACE_GETREGS, 0, &regs));
	gregset_t saved;
	struct iovec here = { saved, sizeof saved },
		     there = { (void *)(regs.rdx + offsetof(ucontext_t, uc_mcontext)),
			       sizeof saved };
	if (process_vm_readv(thread->pid, &here, 1, &there, 1, 0) != sizeof saved)
		return -EFAULT;
	fault->trap = (uint64_t)saved[REG_TRAPNO];
	fault->error = (uint64_t)saved[REG_ERR];
	return trace(thread, PTRACE_SETREGSET, NT_X86_XSTATE, &area);
}

static struct event event_of_stop(struct guest_thread *thread, long stop, struct regs *regs)
{
	// Only the syscall instruction leaves its return address in rcx.
	if (stop == SYSCALL_STOP)
		return (struct event){ .kind = regs->rcx == regs->rip && regs->cs == USER_CS
						       ? EVENT_SYSCALL
						       : EVENT_FOREIGN_SYSCALL };
	siginfo_t info;
	if (stop < 0 || trace(thread, PTRACE_GETSIGINFO, 0, &info) < 0) {
		guest_thread_condemn(thread);
		return (struct event){ .kind = EVENT_INTERRUPT };
	}
	if (info.si_code <= 0 || stop >= NSIG)
		return (struct event){ .kind = EVENT_INTERRUPT };
	if (stop == SIGSYS) { // a vsyscall, which only the filter sees
		regs->orig_rax = info.si_syscall;
		return (struct event){ .kind = EVENT_SYSCALL };
	}
	struct event fault = { .kind = EVENT_FAULT,
			       .signal = (int)stop,
			       .code = info.si_code,
			       .address = (uint64_t)info.si_addr };
	if (stop == SIGTRAP) {
		fault.trap = info.si_code == SI_KERNEL ? TRAP_BREAKPOINT : TRAP_DEBUG;
	} else if (read_fault_frame(thread, &fault) < 0) {
		guest_thread_condemn(thread);
		return (struct event){ .kind = EVENT_INTERRUPT };
	}
	return fault;
}

static struct regs gadget_regs(uint64_t gadget, uint64_t rax, const uint64_t *a)
{
	return (struct regs){ .rip = gadget,
			      .rax = rax,
			      .rdi = a[0],
			      .rsi = a[1],
			      .rdx = a[2],
			      .r10 = a[3],
			      .r8 = a[4],
			      .r9 = a[5],
			      .cs = USER_CS,
			      .ss = USER_SS,
			      .rflags = RFLAGS_IF };
}

static long run_gadget(struct guest_thread *thread, struct regs regs, bool interruptible)
{
	uint64_t gadget = regs.rip;
	long stop = start_from(thread, PTRACE_CONT, &regs);
	while (stop >= 0 && stop != SIGTRAP) {
		if (stop == SIGSEGV || stop == SIGBUS)
			return -EFAULT;
		if (stop == SIGSYS)
			return -ENOSYS;
		bool unfinished = regs.rip == gadget || (long)regs.rax <= -ERESTARTSYS;
		if (interruptible && unfinished && thread->waiter->interrupted)
			return -EINTR;
		stop = go_on(thread, PTRACE_CONT, &regs);
	}
	if (stop >= 0)
		return (long)regs.rax;
	guest_thread_condemn(thread);
	return -EINTR;
}

// The host reads the deadline from memory, so it goes in this thread's part of the stub's.
static long run_wait(struct guest_thread *thread, struct order order)
{
	struct timespec until = timespec_of((int64_t)order.arguments[3]);
	uint64_t address = DEADLINES + thread->index * sizeof until;
	struct iovec here = { &until, sizeof until }, there = { (void *)address, sizeof until };
	if (order.arguments[3] == NEVER)
		address = 0;
	else
		TRY(HOST(process_vm_writev(thread->pid, &here, 1, &there, 1, 0)));
	order.arguments[3] = address;
	if (!start_running(thread))
		return -EINTR;
	thread->parked++;
	long result = run_gadget(
		thread, gadget_regs(stub_image_header()->gadget_call, SYS_futex, order.arguments),
		true);
	thread->running = false;
	thread->parked++;
	return result;
}

static long run_order(struct guest_thread *thread, const struct order *order)
{
	const struct stub_header *stub = stub_image_header();
	const uint64_t *a = order->arguments;
	switch (order->nr) {
	case ORDER_WAIT:
		return run_wait(thread, *order);
	case ORDER_EXCHANGE:
		return run_gadget(
			thread,
			gadget_regs(a[1] == 2 ? stub->gadget_exchange16 : stub->gadget_exchange32,
				    a[2], a),
			false);
	case ORDER_CLONE:
		return run_gadget(thread,
				  gadget_regs(stub->gadget_clone, SYS_clone, (uint64_t[6]){ a[0] }),
				  false);
	default:
		return run_gadget(thread, gadget_regs(stub->gadget_call, (uint64_t)order->nr, a),
				  false);
	}
}

static long ptrace_find_cpu(struct guest_thread *thread)
{
	return run_gadget(
		thread, gadget_regs(stub_image_header()->gadget_cpu, 0, (uint64_t[6]){ 0 }), false);
}

static long ptrace_order(struct guest_thread *thread, const struct order *orders, size_t count)
{
	long result = 0;
	for (size_t i = 0; i < count; i++)
		result = TRY(run_order(thread, &orders[i]));
	return result;
}

static struct event ptrace_run(struct guest_thread *thread, const struct order *orders,
			       size_t count, struct regs *regs)
{
	long result = ptrace_order(thread, orders, count);
	if (result < 0)
		return (struct event){ .kind = EVENT_REFUSAL, .code = (int)result };
	if (!start_running(thread))
		return (struct event){ .kind = EVENT_INTERRUPT };
	long stop = start_from(thread, PTRACE_SYSEMU, regs);
	thread->running = false;
	return event_of_stop(thread, stop, regs);
}

// The host's XSAVE area may have components that guests cannot use, and it takes only the whole.
static long exchange_fpu(struct guest_thread *thread, struct fpu *out, const struct fpu *in)
{
	unsigned char whole[HOST_XSAVE_MAX];
	struct iovec area = { whole, sizeof whole };
	TRY(trace(thread, PTRACE_GETREGSET, NT_X86_XSTATE, &area));
	if (out) {
		memcpy(out, whole, fpu_size());
		return 0;
	}
	memcpy(whole, in, fpu_size());
	return trace(thread, PTRACE_SETREGSET, NT_X86_XSTATE, &area);
}

// A stopped tracee refuses only when the host has killed it, which the poller may not know yet.
static long condemn_unless_ok(struct guest_thread *thread, long result)
{
	if (result < 0)
		guest_thread_condemn(thread);
	return result;
}

static long ptrace_get_fpu(struct guest_thread *thread, struct fpu *out)
{
	return condemn_unless_ok(thread, exchange_fpu(thread, out, NULL));
}

static long ptrace_set_fpu(struct guest_thread *thread, const struct fpu *fpu)
{
	return condemn_unless_ok(thread, exchange_fpu(thread, NULL, fpu));
}

const struct platform_ops ptrace_ops = {
	.attach = ptrace_attach,
	.run = ptrace_run,
	.order = ptrace_order,
	.find_cpu = ptrace_find_cpu,
	.get_fpu = ptrace_get_fpu,
	.set_fpu = ptrace_set_fpu,
};

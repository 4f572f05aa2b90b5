// The tracer's side: ptrace(2).
#include <asm/ptrace-abi.h>
#include <linux/ptrace.h>
#include <string.h>

#include "base/domain.h"
#include "sentry/mm/mm.h"
#include "sentry/ptrace/stop.h"
#include "sentry/task/life.h"
#include "sentry/task/signal.h"
#include "sentry/task/sleep.h"
#include "sentry/uaccess/copy.h"

static long options_check(uint64_t options)
{
	return options & ~(uint64_t)(PTRACE_O_MASK & ~PTRACE_O_SUSPEND_SECCOMP) ? -EINVAL : 0;
}

static long trace_me(struct task *t)
{
	GUARD(&tasks_lock);
	struct task *tracer = t->process->parent_thread;
	if (t->trace.tracer || !t->process->parent || (tracer && tracer->is_idle))
		return -EPERM;
	if (!tracer || tracer->waiter.killed) // it may have let its tracees go already
		return 0;
	if (!cred_capable_in(tracer->cred, t->cred->user_ns, CAP_SYS_PTRACE) &&
	    (tracer->cred->user_ns != t->cred->user_ns ||
	     (t->cred->permitted & ~tracer->cred->permitted)))
		return -EPERM;
	if (!domain_reaches(tracer->cred->domain, t->cred->domain, SCOPE_PTRACE))
		return -EPERM;
	t->trace.tracer_is_privileged = t->cred->effective & CAP_BIT(CAP_SYS_PTRACE);
	ptrace_link_locked(t, tracer);
	return 0;
}

static long attach(struct task *t, struct task *tracee, bool seizes, uint64_t options)
{
	GUARD(&tasks_lock);
	if (tracee->process == t->process || tracee->trace.tracer || !tracee->thread ||
	    tracee->trace.gaining_privileges || !task_may_inspect_locked(t, tracee, false))
		return -EPERM;
	tracee->trace.seized = seizes;
	tracee->trace.options = (unsigned)options;
	tracee->trace.tracer_is_privileged =
		cred_capable_in(t->cred, task_real_cred_locked(tracee)->user_ns, CAP_SYS_PTRACE);
	ptrace_link_locked(tracee, t);
	siginfo_t stop = siginfo_from_kernel(SIGSTOP);
	if (!seizes)
		signal_send_task_locked(tracee, &stop);
	if (!tracee->signals.stopped)
		return 0;
	// A job that was stopped is the tracer's to examine as soon as this returns.
	waiter_wake(&tracee->waiter);
	WAITING_ON(&t->process->child_changed, WAIT_ANY_EVENT);
	int64_t deadline = deadline_after(SECOND); // a SIGCONT can resume it without waking us
	TASK_SLEEP_WHILE_LOCKED(tracee->signals.stopped && !tracee->trace.stop, deadline);
	return 0;
}

// A program that may be run but not read keeps its memory to itself.
static struct mm *memory_of(struct task *t, struct task *tracee)
{
	GUARD(&tasks_lock);
	struct mm *mm = tracee->mm;
	if (!mm)
		return NULL;
	bool is_privileged = mm->user_ns == task_real_cred_locked(tracee)->user_ns
				     ? tracee->trace.tracer_is_privileged
				     : cred_capable_in(t->cred, mm->user_ns, CAP_SYS_PTRACE);
	return mm->dumpable || is_privileged ? mm_get(mm) : NULL;
}

static long memory_word(struct task *t, struct task *tracee, bool writes, uint64_t address,
			gaddr data)
{
	OWNED(mm) mm = memory_of(t, tracee);
	uint64_t word = data.raw;
	size_t done = !mm      ? 0
		      : writes ? ptrace_force_write(t, mm, address, &word, sizeof word)
			       : mm_access_remote(mm, address, &word, sizeof word, false);
	if (done != sizeof word)
		return -EIO;
	return writes ? 0 : copy_out(t, data, &word, sizeof word);
}

// What a request moves between the tracer's memory and the tracee's state.
union detail {
	siginfo_t info;
	sigbits mask;
	uint64_t message;
};

static long detail_exchange(struct task *t, struct task *tracee, long request, union detail *detail)
{
	GUARD(&tasks_lock);
	const struct trace_stop *stop = ptrace_stop_of_locked(tracee, t);
	if (!stop)
		return -ESRCH;
	switch (request) {
	case PTRACE_GETEVENTMSG:
		detail->message = tracee->trace.message;
		return 0;
	case PTRACE_GETSIGMASK:
		detail->mask = tracee->signals.restore_mask ? tracee->signals.saved_mask
							    : signal_blocked_locked(tracee);
		return 0;
	case PTRACE_SETSIGMASK:
		tracee->signals.restore_mask = false;
		signal_set_blocked_locked(tracee, detail->mask);
		return 0;
	default:
		if (!stop->info)
			return -EINVAL;
		if (request == PTRACE_SETSIGINFO)
			*stop->info = detail->info;
		detail->info = *stop->info;
		return 0;
	}
}

static long detail_transfer(struct task *t, struct task *tracee, long request, gaddr data,
			    size_t size)
{
	bool writes = request == PTRACE_SETSIGINFO || request == PTRACE_SETSIGMASK;
	union detail detail;
	if (writes)
		TRY(copy_in(t, &detail, data, size));
	TRY(detail_exchange(t, tracee, request, &detail));
	return writes ? 0 : copy_out(t, data, &detail, size);
}

static long listen_locked(struct task *tracee, struct trace_stop *stop)
{
	if (!tracee->trace.seized || stop->code >> 8 != PTRACE_EVENT_STOP)
		return -EIO;
	stop->listening = true;
	if (tracee->trace.trap_wanted)
		ptrace_resume_locked(tracee, 0);
	return 0;
}

static long resume_or_configure(struct task *t, struct task *tracee, long request, uint64_t data)
{
	GUARD(&tasks_lock);
	struct trace_stop *stop = ptrace_stop_of_locked(tracee, t);
	if (!stop)
		return -ESRCH;
	if (request == PTRACE_LISTEN)
		return listen_locked(tracee, stop);
	if (request == PTRACE_SETOPTIONS) {
		TRY(options_check(data));
		tracee->trace.options = (unsigned)data;
		return 0;
	}
	if (data > ABI_NSIG)
		return -EIO;
	bool steps = request == PTRACE_SINGLESTEP || request == PTRACE_SYSEMU_SINGLESTEP;
	tracee->trace.resume_mode = request == PTRACE_SYSCALL ? RESUME_SYSCALL
				    : steps		      ? RESUME_STEP
							      : RESUME_CONT;
	tracee->trace.emulates = request == PTRACE_SYSEMU || request == PTRACE_SYSEMU_SINGLESTEP;
	ptrace_resume_locked(tracee, (int)data);
	if (request == PTRACE_DETACH)
		ptrace_forget_locked(tracee);
	return 0;
}

// The two requests for which the tracee need not be stopped.
static long kill_or_interrupt(struct task *t, struct task *tracee, bool kills)
{
	GUARD(&tasks_lock);
	if (tracee->trace.tracer != t)
		return -ESRCH;
	if (!kills && !tracee->trace.seized)
		return -EIO;
	if (kills)
		process_kill_locked(tracee->process, SIGKILL);
	else if (!tracee->exited)
		ptrace_want_trap_locked(tracee);
	if (kills && tracee->trace.stop) // it may be at PTRACE_EVENT_EXIT
		ptrace_resume_locked(tracee, 0);
	return 0;
}

static long check_is_stopped(struct task *t, struct task *tracee)
{
	GUARD(&tasks_lock);
	return ptrace_stop_of_locked(tracee, t) ? 0 : -ESRCH;
}

// Gives the size of what applies.
static long syscall_describe(struct task *t, struct task *tracee, struct ptrace_syscall_info *out)
{
	GUARD(&tasks_lock);
	const struct trace_stop *stop = ptrace_stop_of_locked(tracee, t);
	if (!stop)
		return -ESRCH;
	const struct regs *r = &tracee->regs;
	out->op = (uint8_t)stop->syscall_op;
	out->arch = audit_arch(false);
	out->instruction_pointer = regs_pc(r);
	out->stack_pointer = regs_sp(r);
	if (out->op == PTRACE_SYSCALL_INFO_NONE)
		return offsetof(struct ptrace_syscall_info, entry);
	if (out->op == PTRACE_SYSCALL_INFO_EXIT) {
		out->exit.rval = regs_result(r);
		out->exit.is_error = (uint64_t)regs_result(r) >= (uint64_t)-ERRNO_MAX;
		return offsetof(struct ptrace_syscall_info, exit.is_error) +
		       sizeof out->exit.is_error;
	}
	struct syscall_arguments arguments = regs_arguments(r, false);
	out->entry.nr = (uint64_t)regs_syscall_nr(r);
	memcpy(out->entry.args, arguments.of, sizeof arguments.of);
	if (out->op == PTRACE_SYSCALL_INFO_ENTRY)
		return offsetof(struct ptrace_syscall_info, seccomp.ret_data);
	out->seccomp.ret_data = (uint32_t)tracee->trace.message;
	return offsetof(struct ptrace_syscall_info, seccomp.ret_data) +
	       sizeof out->seccomp.ret_data;
}

static long syscall_info(struct task *t, struct task *tracee, size_t room, gaddr data)
{
	struct ptrace_syscall_info info;
	memset(&info, 0, sizeof info); // it has padding
	long size = TRY(syscall_describe(t, tracee, &info));
	return copy_out(t, data, &info, MIN(room, (size_t)size)) ?: size;
}

// Gives how many there were, of the `count` from `asked->off` on.
static size_t signals_copy(struct task *tracee, const struct ptrace_peeksiginfo_args *asked,
			   siginfo_t *out, size_t count)
{
	GUARD(&tasks_lock);
	struct signal_queue *queue =
		asked->flags ? &tracee->process->signals.queue : &tracee->signals.queue;
	size_t found = 0, seen = 0;
	LIST_FOR_EACH(queued, &queue->entries, struct queued_signal, node) {
		if (found == count)
			break;
		if (seen++ >= asked->off)
			out[found++] = queued->info;
	}
	return found;
}

static long signals_peek(struct task *t, struct task *tracee, gaddr request, gaddr data)
{
	struct ptrace_peeksiginfo_args asked;
	TRY(copy_in(t, &asked, request, sizeof asked));
	if (asked.flags & ~PTRACE_PEEKSIGINFO_SHARED || asked.nr < 0)
		return -EINVAL;
	size_t most =
		MIN((size_t)asked.nr, READ_ONCE(tracee->signals.queue.count) +
					      READ_ONCE(tracee->process->signals.queue.count));
	SCRATCH siginfo_t *infos = mem_alloc_raw(t->account, most * sizeof *infos);
	if (!infos)
		return -ENOMEM;
	size_t size = signals_copy(tracee, &asked, infos, most) * sizeof *infos;
	struct iobuf buf = iobuf_of_guest(t, data, size);
	return size ? MAX(iobuf_write(&buf, infos, size), 0L) / (long)sizeof *infos ?: -EFAULT : 0;
}

long ptrace_request(struct task *t, struct task *tracee, long request, uint64_t address, gaddr data)
{
	switch (request) {
	case PTRACE_PEEKTEXT:
	case PTRACE_PEEKDATA:
		return memory_word(t, tracee, false, address, data);
	case PTRACE_POKETEXT:
	case PTRACE_POKEDATA:
		return memory_word(t, tracee, true, address, data);
	case PTRACE_CONT:
	case PTRACE_SYSCALL:
	case PTRACE_SINGLESTEP:
	case PTRACE_SYSEMU:
	case PTRACE_SYSEMU_SINGLESTEP:
	case PTRACE_DETACH:
	case PTRACE_LISTEN:
	case PTRACE_SETOPTIONS:
		return resume_or_configure(t, tracee, request, data.raw);
	case PTRACE_GETSIGINFO:
	case PTRACE_SETSIGINFO:
		return detail_transfer(t, tracee, request, data, sizeof(siginfo_t));
	case PTRACE_GETSIGMASK:
	case PTRACE_SETSIGMASK:
		return address == sizeof(sigbits)
			       ? detail_transfer(t, tracee, request, data, address)
			       : -EINVAL;
	case PTRACE_GETEVENTMSG:
		return detail_transfer(t, tracee, request, data, sizeof(uint64_t));
	case PTRACE_PEEKSIGINFO:
		return signals_peek(t, tracee, gaddr_of(address), data);
	case PTRACE_GET_SYSCALL_INFO:
		return syscall_info(t, tracee, address, data);
	default:
		return -EIO;
	}
}

long ptrace_request_begin(struct task *t, long request, pid_t pid, uint64_t address, gaddr data,
			  struct task **stopped)
{
	if (request == PTRACE_TRACEME)
		return trace_me(t);
	OWNED(task) tracee = pid ? task_find(t, pid) : NULL;
	if (!tracee)
		return -ESRCH;
	if (request == PTRACE_ATTACH)
		return attach(t, tracee, false, 0);
	if (request == PTRACE_SEIZE)
		return address || options_check(data.raw) ? -EIO
							  : attach(t, tracee, true, data.raw);
	if (request == PTRACE_KILL || request == PTRACE_INTERRUPT)
		return kill_or_interrupt(t, tracee, request == PTRACE_KILL);
	TRY(check_is_stopped(t, tracee));
	*stopped = MOVE(tracee);
	return 0;
}

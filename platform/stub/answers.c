// The syscalls that a stub answers alone, without a crossing.
//
// Theory of operation
//
// The Sentry publishes state, and may withdraw any of it at any time: a thread's own in `struct
// answers`, and its process's in `struct published`. The stub answers a call if that state makes
// the result certain, and leaves anything unusual to the Sentry. The guest can rewrite the state,
// so it holds only what the guest could learn anyway, and a lie misleads only the process that
// tells it. sentry/published/published.h says when all of this is off.
//
// This file has the dispatch, and the calls that need only the thread's own state:
//
// - The ids, rt_sigprocmask, futex waits and wakes, and brief sleeps. But a thread that busy-polls
//   a link reports its waits, and all report their wakes once futex_waitv is in use.
// - What libc does when a thread or a program starts: it sets its thread pointer, its robust list
//   and its tid's address, and asks for limits.
// - In a process with one thread, rt_sigaction.
//
// descriptors.c has the calls on descriptors, streams.c those on sockets, view.c those on paths,
// and mappings.c those on memory.

#include <asm/prctl.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/resource.h>
#include <time.h>

#include "base/abi.h"
#include "platform/stub/stub.h"

#define UNBLOCKABLE (1UL << (SIGKILL - 1) | 1UL << (SIGSTOP - 1))

static long answer_sigprocmask(struct stub_thread *t, const uint64_t *a)
{
	struct answers *answers = &t->slot->answers;
	uint64_t old = answers->blocked, given;
	if (a[3] != sizeof old || a[0] > SIG_SETMASK)
		return CROSS;
	if (a[1]) {
		TRY(copy_from_guest(&given, a[1], sizeof given));
		uint64_t mask = a[0] == SIG_BLOCK     ? old | given
				: a[0] == SIG_UNBLOCK ? old & ~given
						      : given;
		answers->blocked = mask & ~UNBLOCKABLE;
		if (answers->maybe_pending & (old ^ mask))
			*t->interrupt = 1;
	}
	return a[2] && copy_to_guest(a[2], &old, sizeof old) < 0 ? -EFAULT : 0;
}

static long index_of_action(struct shared_actions *actions, const struct shared_action *wanted)
{
	uint8_t count = actions->count;
	for (uint8_t i = 0; i < count; i++) {
		const struct shared_action *known = &actions->distinct[i];
		if (known->handler == wanted->handler && known->flags == wanted->flags &&
		    known->restorer == wanted->restorer && known->mask == wanted->mask)
			return i;
	}
	if (count == SHARED_ACTIONS_MAX)
		return CROSS;
	actions->distinct[count] = *wanted;
	actions->count = count + 1;
	return count;
}

static long answer_sigaction(struct stub_thread *t, const uint64_t *a)
{
	enum { RESTORER = 0x04000000 };
	const uint64_t kept = RESTORER | SA_NOCLDSTOP | SA_NOCLDWAIT | SA_SIGINFO | SA_ONSTACK |
			      SA_RESTART | SA_NODEFER | SA_RESETHAND;
	struct answers *answers = &t->slot->answers;
	struct shared_actions *actions = &answers->actions;
	uint64_t bit = a[0] - 1;
	if (a[3] != sizeof(uint64_t) || bit >= 64 || actions->of[bit] >= actions->count)
		return CROSS;
	const struct shared_action *old = &actions->distinct[actions->of[bit]];
	if (!a[1])
		return a[2] ? copy_to_guest(a[2], old, sizeof *old) : 0;
	struct shared_action given;
	TRY(copy_from_guest(&given, a[1], sizeof given));
	given.flags = (uint32_t)given.flags; // libc extends SA_RESETHAND's sign
	given.mask &= ~UNBLOCKABLE;
	// A new action may discard a pending signal.
	if (given.flags & ~kept || (answers->maybe_pending | UNBLOCKABLE) >> bit & 1)
		return CROSS;
	uint8_t index = (uint8_t)TRY(index_of_action(actions, &given));
	TRY(a[2] ? copy_to_guest(a[2], old, sizeof *old) : 0);
	actions->of[bit] = index;
	return 0;
}

static long answer_prlimit(struct stub_thread *t, const uint64_t *a)
{
	struct answers *answers = &t->slot->answers;
	if (a[0] || a[2] || (a[1] != RLIMIT_STACK && a[1] != RLIMIT_NOFILE))
		return CROSS;
	_Atomic uint64_t *limit =
		a[1] == RLIMIT_STACK ? answers->stack_limit : answers->files_limit;
	uint64_t pair[2] = { limit[0], limit[1] };
	return pair[0] <= pair[1] ? copy_to_guest(a[3], pair, sizeof pair) : CROSS;
}

// The Sentry takes it at the next event. Until then 0 stands for no change.
static long leave_address(_Atomic uint64_t *place, uint64_t address, long result)
{
	if (!address)
		return CROSS;
	*place = address;
	return result;
}

// The Sentry learns the register with the others.
static long answer_arch_prctl(struct stub_thread *t, const uint64_t *a)
{
	if (a[0] != ARCH_SET_FS || a[1] >= GUEST_TOP)
		return CROSS;
	__asm__ volatile("wrfsbase %0" : : "r"(a[1]));
	return 0;
}

// The Sentry may be able to open a page that the host refuses (sentry/mm/metered.h).
static long futex_result(long result)
{
	return result == -EINTR || result == -EFAULT ? CROSS : result;
}

// Runtimes poll with these.
static long wait_briefly(struct stub_thread *t, const uint64_t *a)
{
	enum { BRIEF_NS_MAX = 5000000 };
	struct timespec span;
	TRY(copy_from_guest(&span, a[3], sizeof span));
	if (span.tv_sec || (uint64_t)span.tv_nsec >= BRIEF_NS_MAX || t->slot->answers.reports_waits)
		return CROSS;
	// If it is interrupted, the Sentry begins it again, which cannot stretch it by much.
	return futex_result(stub_wait(t, (const uint64_t[6]){ a[0], a[1], a[2], (uint64_t)&span }));
}

static long answer_nanosleep(struct stub_thread *t, uint64_t span, uint64_t remaining)
{
	uint32_t zero = 0;
	if (remaining)
		return CROSS;
	const uint64_t wait[] = { (uint64_t)&zero, FUTEX_WAIT_PRIVATE, 0, span };
	return wait_briefly(t, wait) == -ETIMEDOUT ? 0 : CROSS;
}

static long answer_futex(struct stub_thread *t, const uint64_t *given)
{
	const uint64_t a[6] = {
		given[0], (uint32_t)given[1], given[2], given[3], given[4], given[5]
	};
	uint64_t command = a[1] & FUTEX_CMD_MASK;
	if (a[0] >= GUEST_TOP)
		return CROSS;
	if (command == FUTEX_WAKE || command == FUTEX_WAKE_BITSET)
		return t->slot->answers.reports_wakes
			       ? CROSS
			       : futex_result(HOST_CALL(futex, a[0], a[1], a[2], 0, 0, a[5]));
	if (command == FUTEX_WAIT && a[3])
		return wait_briefly(t, a);
	if ((command != FUTEX_WAIT_BITSET && command != FUTEX_WAIT) ||
	    t->slot->answers.reports_waits)
		return CROSS;
	return futex_result(stub_wait(t, a));
}

// This is how libc spells fstat.
static bool names_descriptor(uint64_t path, uint64_t flags)
{
	char first;
	return (flags & ~(uint64_t)(AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT)) == AT_EMPTY_PATH &&
	       copy_from_guest(&first, path, 1) == 0 && !first;
}

// The arguments of the call that takes a directory first.
#define AT_CWD(a, b, c) ((const uint64_t[]){ (uint64_t)AT_FDCWD, a, b, c })

static long answer(struct stub_thread *t, const uint64_t *a)
{
	struct answers *answers = &t->slot->answers;
	switch (t->regs.orig_rax) {
	case SYS_getpid:
		return answers->pid;
	case SYS_gettid:
		return answers->tid;
	case SYS_getppid:
		return answers->parent;
	case SYS_getuid:
		return answers->uid;
	case SYS_geteuid:
		return answers->euid;
	case SYS_getgid:
		return answers->gid;
	case SYS_getegid:
		return answers->egid;
	case SYS_rt_sigprocmask:
		return answer_sigprocmask(t, a);
	case SYS_rt_sigaction:
		return answer_sigaction(t, a);
	case SYS_madvise:
		return answer_madvise(t, a);
	case SYS_mmap:
	case SYS_munmap:
	case SYS_mprotect:
	case SYS_brk:
		return answer_mapping(t, a);
	case SYS_prlimit64:
		return answer_prlimit(t, a);
	case SYS_set_robust_list:
		return a[1] == sizeof(struct robust_list_head)
			       ? leave_address(&answers->robust_list, a[0], 0)
			       : CROSS;
	case SYS_set_tid_address:
		return leave_address(&answers->clear_child_tid, a[0], answers->tid);
	case SYS_arch_prctl:
		return answer_arch_prctl(t, a);
	case SYS_futex:
		return answer_futex(t, a);
	case SYS_nanosleep:
		return answer_nanosleep(t, a[0], a[1]);
	case SYS_clock_nanosleep:
		return (a[0] == CLOCK_REALTIME || a[0] == CLOCK_MONOTONIC) && !a[1]
			       ? answer_nanosleep(t, a[2], a[3])
			       : CROSS;
	case SYS_readlink:
		return answer_readlinkat(t, AT_CWD(a[0], a[1], a[2]));
	case SYS_readlinkat:
		return answer_readlinkat(t, a);
	case SYS_access:
		return answer_faccessat(t, AT_CWD(a[0], a[1], 0));
	case SYS_faccessat:
		return answer_faccessat(t, (const uint64_t[]){ a[0], a[1], a[2], 0 });
	case SYS_faccessat2:
		return answer_faccessat(t, a);
	case SYS_getcwd:
		return answer_getcwd(t, a);
	case SYS_open:
		return answer_openat(t, AT_CWD(a[0], a[1], 0));
	case SYS_openat:
		return answer_openat(t, a);
	case SYS_getdents64:
		return answer_getdents64(t, a);
	case SYS_stat:
		return answer_fstatat(t, AT_CWD(a[0], a[1], 0));
	case SYS_lstat:
		return answer_fstatat(t, AT_CWD(a[0], a[1], AT_SYMLINK_NOFOLLOW));
	case SYS_fstat:
		return descriptor_stat(t, a[0], a[1]);
	case SYS_newfstatat:
		return names_descriptor(a[1], a[3]) ? descriptor_stat(t, a[0], a[2])
						    : answer_fstatat(t, a);
	case SYS_statx:
		return names_descriptor(a[1], a[2])
			       ? descriptor_statx(t, a[0], (uint32_t)a[3], a[4])
			       : answer_statx(t, a);
	case SYS_read:
		return answer_read(t, a);
	case SYS_recvfrom:
		return answer_recvfrom(t, a);
	case SYS_pread64:
		return answer_pread(t, a);
	case SYS_lseek:
		return answer_lseek(t, a);
	case SYS_fcntl:
		return answer_fcntl(t, a);
	case SYS_ioctl:
		return answer_ioctl(t, a);
	case SYS_epoll_ctl:
		return answer_epoll_ctl(t, a);
	case SYS_close:
		return answer_close(t, a);
	default:
		return CROSS;
	}
}

static bool may_answer(const struct answers *answers, uint64_t nr)
{
	return answers->enabled && nr / 64 < ARRAY_SIZE(answers->filtered.words) &&
	       !(READ_ONCE(answers->filtered.words[nr / 64]) >> nr % 64 & 1);
}

bool stub_answer(struct stub_thread *t)
{
	const struct regs *r = &t->regs;
	const uint64_t arguments[] = { r->rdi, r->rsi, r->rdx, r->r10, r->r8, r->r9 };
	long result = may_answer(&t->slot->answers, r->orig_rax) ? answer(t, arguments) : CROSS;
	if (result == CROSS)
		return false;
	t->regs.rax = (uint64_t)result;
	t->slot->answers.answered++;
	return true;
}

#include "sentry/seccomp/seccomp.h"

#include <linux/seccomp.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/bpf.h"
#include "base/log.h"
#include "base/snapshot.h"
#include "platform/shortcuts.h"
#include "platform/stub/answers.h"
#include "sentry/ptrace/ptrace.h"
#include "sentry/seccomp/listener.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/fds.h"
#include "sentry/task/life.h"
#include "sentry/task/signal.h"
#include "sentry/uaccess/copy.h"

#define KNOWN_FLAGS                                                                             \
	(SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_LOG | SECCOMP_FILTER_FLAG_SPEC_ALLOW | \
	 SECCOMP_FILTER_FLAG_TSYNC_ESRCH | SECCOMP_FILTER_FLAG_NEW_LISTENER |                   \
	 SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)

enum {
	INPUT_WORDS = sizeof(struct seccomp_data) / sizeof(uint32_t),
	CHAIN_LENGTH_MAX = 32768, // instructions, with FILTER_PENALTY more for each filter
	FILTER_PENALTY = 4,
	CODE_SECCOMP = 1, // si_code of SIGSYS
};

static struct seccomp_filter *filter_get(struct seccomp_filter *filter)
{
	if (filter)
		ref_get(&filter->ref);
	return filter;
}

void seccomp_inherit_locked(const struct task *parent, struct task *child)
{
	child->seccomp = filter_get(parent->seccomp);
}

int seccomp_mode(const struct task *t)
{
	const struct seccomp_filter *filter = t->seccomp;
	if (!filter)
		return SECCOMP_MODE_DISABLED;
	return filter->strict ? SECCOMP_MODE_STRICT : SECCOMP_MODE_FILTER;
}

size_t seccomp_filter_count(const struct task *t)
{
	const struct seccomp_filter *filter = t->seccomp;
	return filter ? filter->count : 0;
}

union input {
	struct seccomp_data data;
	uint32_t words[INPUT_WORDS];
};

static union input input_of(const struct regs *r, bool foreign)
{
	union input input = { { regs_syscall_nr(r), audit_arch(foreign), regs_pc(r) } };
	struct syscall_arguments arguments = regs_arguments(r, foreign);
	memcpy(input.data.args, arguments.of, sizeof input.data.args);
	return input;
}

// The harshest verdict wins, and among equals the newest filter's. *listener is that filter's.
static uint32_t judge(const struct seccomp_filter *filter, const struct regs *r, bool foreign,
		      struct listener **listener)
{
	union input input = input_of(r, foreign);
	uint32_t verdict = SECCOMP_RET_ALLOW;
	for (; filter; filter = filter->older) {
		uint32_t own = bpf_run(filter->code, input.words, INPUT_WORDS);
		if ((int32_t)(own & SECCOMP_RET_ACTION_FULL) <
		    (int32_t)(verdict & SECCOMP_RET_ACTION_FULL)) {
			verdict = own;
			*listener = filter->listener;
		}
	}
	return verdict;
}

// A call in another ABI cannot be restarted.
static bool await_answer(struct task *t, bool foreign)
{
	long result;
	if (listener_await(t, !foreign && !task_is_traced(t), &result))
		return true;
	bool restarts = result == -ERESTARTSYS && t->waiter.interrupted;
	regs_set_result(&t->regs, restarts && foreign ? -EINTR : result);
	t->waiter.call = (struct call_progress){ 0 };
	t->syscall_nr = restarts && !foreign ? regs_syscall_nr(&t->regs) : -1;
	t->may_resume = t->notification;
	return false;
}

static bool ask(struct task *t, struct listener *listener, bool foreign)
{
	union input input = input_of(&t->regs, foreign);
	long result = listener ? listener_notify(t, listener, &input.data) : -ENOSYS;
	if (result < 0)
		regs_set_result(&t->regs, result);
	return result == 0 && await_answer(t, foreign);
}

bool seccomp_resume(struct task *t)
{
	return !t->notification || await_answer(t, false);
}

void seccomp_end_call(struct task *t)
{
	if (t->notification)
		listener_withdraw(t);
}

static void end(struct task *t, int signal, bool whole_process)
{
	GUARD(&tasks_lock);
	if (whole_process)
		signal_die_locked(t, &(siginfo_t){ .si_signo = signal, .si_code = CODE_SECCOMP });
	else
		task_leave_locked(t, signal);
}

void syscall_raise_sigsys(struct task *t, bool foreign, int code, int data)
{
	siginfo_t info = { .si_signo = SIGSYS, .si_errno = data, .si_code = code };
	info.si_call_addr = (void *)regs_pc(&t->regs);
	info.si_syscall = regs_syscall_nr(&t->regs);
	info.si_arch = audit_arch(foreign);
	regs_roll_back(&t->regs);
	signal_force(t, &info);
}

bool seccomp_admits(struct task *t, bool foreign)
{
	const struct seccomp_filter *filter = t->seccomp;
	int nr = regs_syscall_nr(&t->regs);
	if (filter->strict) {
		bool allowed = !foreign && (nr == SYS_read || nr == SYS_write || nr == SYS_exit ||
					    nr == SYS_rt_sigreturn);
		if (!allowed)
			end(t, SIGKILL, false);
		return allowed;
	}
	struct listener *listener = NULL;
	uint32_t verdict = judge(filter, &t->regs, foreign, &listener);
	if ((verdict & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_TRACE && !foreign &&
	    ptrace_seccomp_stop(t, (int)(verdict & SECCOMP_RET_DATA))) {
		if (t->syscall_nr < 0 || t->waiter.killed)
			return false;
		// The tracer may have changed the call.
		verdict = judge(filter, &t->regs, false, &listener);
		if ((verdict & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_TRACE)
			return true;
	}
	uint32_t action = verdict & SECCOMP_RET_ACTION_FULL;
	int data = (int)(verdict & SECCOMP_RET_DATA);
	if (action != SECCOMP_RET_ALLOW)
		log_debug("the guest's filter gives %#x for syscall %d of %s", verdict, nr,
			  t->name);
	switch (action) {
	case SECCOMP_RET_ALLOW:
	case SECCOMP_RET_LOG:
		return true;
	case SECCOMP_RET_ERRNO:
		regs_set_result(&t->regs, -MIN(data, (int)ERRNO_MAX));
		break;
	case SECCOMP_RET_USER_NOTIF:
		return ask(t, listener, foreign);
	case SECCOMP_RET_TRACE:
		regs_set_result(&t->regs, -ENOSYS);
		break;
	case SECCOMP_RET_TRAP:
		syscall_raise_sigsys(t, foreign, CODE_SECCOMP, data);
		break;
	default:
		end(t, SIGSYS, action != SECCOMP_RET_KILL_THREAD);
	}
	return false;
}

static bool always_allows(const struct seccomp_filter *filter, uint32_t nr)
{
	const uint32_t known[] = { nr, audit_arch(false) };
	return !filter->strict &&
	       bpf_run(filter->code, known, ARRAY_SIZE(known)) == SECCOMP_RET_ALLOW;
}

static void find_filtered_answers(struct seccomp_filter *filter)
{
	static const uint32_t guarded[] = { GUARDED_SYSCALLS },
			      others[] = { OTHER_ANSWERED_SYSCALLS };
	for (size_t i = 0; i < ARRAY_SIZE(guarded); i++)
		filter->must_see_syscalls |= !always_allows(filter, guarded[i]);
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		if (!always_allows(filter, others[i]))
			filter->filtered.words[others[i] / 64] |= UINT64_C(1) << others[i] % 64;
}

// Takes from the task's stub the answers that the filter may refuse.
static void narrow_answers(struct task *t, const struct seccomp_filter *filter)
{
	t->must_see_syscalls |= filter->must_see_syscalls;
	for (size_t i = 0; i < ARRAY_SIZE(filter->filtered.words); i++)
		t->published.filtered.words[i] |= filter->filtered.words[i];
}

// Takes the reference. The task's old filter is among the new one's older ones.
static void assign_locked(struct task *t, struct seccomp_filter *filter)
{
	for (const struct seccomp_filter *new = filter; new != t->seccomp; new = new->older)
		narrow_answers(t, new);
	seccomp_filter_put(atomic_exchange(&t->seccomp, filter));
	task_publish_locked(t);
}

static bool descends_from(const struct seccomp_filter *filter, const struct seccomp_filter *older)
{
	while (filter && filter != older)
		filter = filter->older;
	return filter == older;
}

// Gives the id of a thread whose filters are not a prefix of the caller's, or 0.
static pid_t find_diverged_locked(const struct task *t)
{
	LIST_FOR_EACH(thread, &t->process->threads, struct task, thread_node)
		if (!descends_from(t->seccomp, thread->seccomp))
			return pid_number(thread->pid, task_pid_ns(t));
	return 0;
}

static long attach_to_threads(struct task *t, struct seccomp_filter *filter, unsigned flags)
{
	GUARD(&tasks_lock);
	struct seccomp_filter *older = t->seccomp;
	if (older && older->strict != filter->strict)
		return -EINVAL;
	if (older) {
		filter->count += older->count;
		filter->chain_length += older->chain_length + FILTER_PENALTY;
	}
	if (filter->chain_length > CHAIN_LENGTH_MAX)
		return -ENOMEM;
	for (const struct seccomp_filter *at = older; at && filter->listener; at = at->older)
		if (at->listener && !at->listener->is_closed)
			return -EBUSY;
	bool for_all = flags & SECCOMP_FILTER_FLAG_TSYNC;
	if (for_all && process_is_gaining_privileges_locked(t->process))
		return -ERESTARTNOINTR; // until that exec fails, or ends this thread
	pid_t diverged = for_all ? find_diverged_locked(t) : 0;
	if (diverged)
		return flags & SECCOMP_FILTER_FLAG_TSYNC_ESRCH ? -ESRCH : diverged;
	filter->older = filter_get(older);
	LIST_FOR_EACH(thread, &t->process->threads, struct task, thread_node) {
		if (thread != t && !for_all)
			continue;
		if (t->no_new_privs)
			thread->no_new_privs = true;
		assign_locked(thread, filter_get(filter));
	}
	return 0;
}

// Afterwards, so that no other thread can start the mirror again.
static long attach(struct task *t, struct seccomp_filter *filter, unsigned flags)
{
	find_filtered_answers(filter);
	long result = attach_to_threads(t, filter, flags);
	task_stop_mirror(t);
	return result;
}

static long set_strict(struct task *t)
{
	OWNED(seccomp_filter) filter = NEW(t->account, struct seccomp_filter);
	if (!filter)
		return -ENOMEM;
	ref_init(&filter->ref);
	filter->strict = true;
	return attach(t, filter, 0);
}

static struct seccomp_filter *filter_new(struct task *t, size_t len)
{
	struct seccomp_filter *filter = NEW_FLEX(t->account, struct seccomp_filter, code, len);
	if (filter) {
		ref_init(&filter->ref);
		filter->count = 1;
		filter->chain_length = len;
	}
	return filter;
}

long seccomp_impose(struct task *t, const struct sock_filter *code, size_t len)
{
	TRY(bpf_check(code, len, INPUT_WORDS));
	OWNED(seccomp_filter) filter = filter_new(t, len);
	if (!filter)
		return -ENOMEM;
	memcpy(filter->code, code, len * sizeof *code);
	find_filtered_answers(filter);
	GUARD(&tasks_lock);
	narrow_answers(t, filter);
	t->seccomp = MOVE(filter);
	return 0;
}

static long add_filter(struct task *t, unsigned flags, gaddr program_in)
{
	bool listens = flags & SECCOMP_FILTER_FLAG_NEW_LISTENER;
	bool waits_killably = flags & SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
	// The id of a thread could not be told from a descriptor.
	bool names_threads =
		flags & SECCOMP_FILTER_FLAG_TSYNC && !(flags & SECCOMP_FILTER_FLAG_TSYNC_ESRCH);
	if (flags & ~KNOWN_FLAGS || (listens ? names_threads : waits_killably))
		return -EINVAL;
	struct {
		uint16_t len;
		gaddr code;
	} program;
	TRY(copy_in(t, &program, program_in, sizeof program));
	if (!program.len || program.len > BPF_MAXINSNS)
		return -EINVAL;
	if (!t->no_new_privs && !cred_capable_in(t->cred, t->cred->user_ns, CAP_SYS_ADMIN))
		return -EACCES;
	if (gaddr_is_null(program.code))
		return -EINVAL;
	OWNED(seccomp_filter) filter = filter_new(t, program.len);
	if (!filter)
		return -ENOMEM;
	TRY(copy_in(t, filter->code, program.code, program.len * sizeof filter->code[0]));
	TRY(bpf_check(filter->code, program.len, INPUT_WORDS));
	if (!listens)
		return attach(t, filter, flags);
	OWNED(file) file = NULL;
	TRY(listener_new(t, filter, waits_killably, &file));
	int fd = (int)TRY(fd_reserve(t, 0));
	long result = attach(t, filter, flags);
	fd_commit(t->fds, fd, result ? NULL : file, !result);
	return result ?: fd;
}

long seccomp_set_mode(struct task *t, uint64_t mode, gaddr program)
{
	if (mode == SECCOMP_MODE_STRICT)
		return set_strict(t);
	return mode == SECCOMP_MODE_FILTER ? add_filter(t, 0, program) : -EINVAL;
}

static long check_action(struct task *t, gaddr action_in)
{
	uint32_t action;
	TRY(copy_in(t, &action, action_in, sizeof action));
	switch (action) {
	case SECCOMP_RET_KILL_PROCESS:
	case SECCOMP_RET_KILL_THREAD:
	case SECCOMP_RET_TRAP:
	case SECCOMP_RET_ERRNO:
	case SECCOMP_RET_USER_NOTIF:
	case SECCOMP_RET_TRACE:
	case SECCOMP_RET_LOG:
	case SECCOMP_RET_ALLOW:
		return 0;
	default:
		return -EOPNOTSUPP;
	}
}

long sys_seccomp(struct task *t, unsigned operation, unsigned flags, gaddr argument)
{
	switch (operation) {
	case SECCOMP_SET_MODE_STRICT:
		return flags || !gaddr_is_null(argument) ? -EINVAL : set_strict(t);
	case SECCOMP_SET_MODE_FILTER:
		return add_filter(t, flags, argument);
	case SECCOMP_GET_ACTION_AVAIL:
		return flags ? -EINVAL : check_action(t, argument);
	case SECCOMP_GET_NOTIF_SIZES: {
		struct seccomp_notif_sizes sizes = { sizeof(struct seccomp_notif),
						     sizeof(struct seccomp_notif_resp),
						     sizeof(struct seccomp_data) };
		return flags ? -EINVAL : copy_out(t, argument, &sizes, sizeof sizes);
	}
	default:
		return -EINVAL;
	}
}

// `context` is the older filter.
static long code_filter(struct snapshot *s, void **object, void *context)
{
	struct seccomp_filter *filter = *object, *older = context;
	size_t before = older ? older->chain_length + FILTER_PENALTY : 0;
	size_t len = filter ? filter->chain_length - before : 0;
	TRY(SNAP(s, len));
	TRY(SNAP_CHECK(s, len <= BPF_MAXINSNS && before + len <= CHAIN_LENGTH_MAX));
	if (s->loading) {
		if (!(filter = *object = NEW_FLEX(s->account, struct seccomp_filter, code, len)))
			return -ENOMEM;
		ref_init(&filter->ref);
		filter->older = filter_get(older);
		filter->strict = !len;
		filter->count = (older ? older->count : 0) + !filter->strict;
		filter->chain_length = before + len;
	}
	TRY(snapshot_bytes(s, filter->code, len * sizeof filter->code[0]));
	TRY(listener_snapshot(s, filter));
	return SNAP_CHECK(s, (!older || older->strict == filter->strict) &&
				     (!len || bpf_check(filter->code, len, INPUT_WORDS) == 0));
}

static void put_filter(void *filter)
{
	seccomp_filter_put(filter);
}

// Version 2 did not tell a call that waited for its supervisor from one that had been let go on. So
// both start again.
static long code_call(struct snapshot *s, struct task *t)
{
	if (s->version >= 3)
		return notification_snapshot(s, t);
	struct listener *listener = NULL;
	uint32_t verdict = judge(t->seccomp, &t->regs, false, &listener);
	t->waiter.call.resumes &= (verdict & SECCOMP_RET_ACTION_FULL) != SECCOMP_RET_USER_NOTIF;
	return 0;
}

// The chain is listed from its oldest filter on.
long seccomp_snapshot(struct snapshot *s, struct task *t)
{
	static const struct snapshot_kind kind = { "seccomp", .code = code_filter,
						   .put = put_filter };
	for (struct seccomp_filter *older = NULL, *next;; older = next) {
		for (next = t->seccomp == older ? NULL : t->seccomp; next && next->older != older;)
			next = next->older;
		TRY(snapshot_optional(s, &kind, &next, older));
		if (!next && s->loading)
			t->seccomp = filter_get(older);
		if (!next)
			return code_call(s, t);
		if (s->loading) {
			find_filtered_answers(next);
			narrow_answers(t, next);
		}
	}
}

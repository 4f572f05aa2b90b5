// execve.
//
// Theory of operation
//
// All that can give an errno comes first: finding the program, its credentials and its map. Then a
// stub maps it. If the host refuses that, the process ends with SIGSEGV, as on Linux.
//
// That stub is a fresh fork of the template, with one exception, so that a fork and an exec cost
// the host one fork. A small process with one thread keeps its stub, which wipes itself. A stub
// that has been tampered with would not, so it is kept only if it can gain nothing: the credentials
// and the seccomp filter are the same before and after, and have been ever since it was fresh.

#include "sentry/lifecycle/exec.h"

#include <stdio.h>
#include <string.h>
#include <sys/personality.h>

#include "platform/shortcuts.h"
#include "sentry/identity/exec.h"
#include "sentry/keys/keys.h"
#include "sentry/lifecycle/fork_server.h"
#include "sentry/lifecycle/lifecycle.h"
#include "sentry/loader/program.h"
#include "sentry/mm/map.h"
#include "sentry/perf/perf.h"
#include "sentry/ptrace/ptrace.h"
#include "sentry/published/view.h"
#include "sentry/syscall/handlers.h"
#include "sentry/system/priority.h"
#include "sentry/task/audit.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/fds.h"
#include "sentry/task/hints.h"
#include "sentry/task/signal.h"
#include "sentry/task/sleep.h"
#include "sentry/time/timers.h"
#include "sentry/uaccess/path.h"

#define PERSONALITY_UNSAFE (ADDR_NO_RANDOMIZE | ADDR_COMPAT_LAYOUT | MMAP_PAGE_ZERO)
#define SECURE_STACK_LIMIT (8UL << 20)
// With the stack. A large space is better torn down beside the new program than before it.
#define KEPT_SPACE_MAX (20UL << 20)

static void take_leaders_place_locked(struct task *t)
{
	struct task *leader = t->process->leader;
	ptrace_forget_locked(leader);
	SWAP(t->pid, leader->pid);
	t->pid->task = t;
	t->process->leader = t;
	task_unlink_locked(leader);
}

static long end_other_threads(struct task *t)
{
	struct process *process = t->process;
	GUARD(&tasks_lock);
	if (t->waiter.killed || process->exiting)
		return -EINTR;
	process->group_exec_task = t;
	LIST_FOR_EACH(thread, &process->threads, struct task, thread_node)
		if (thread != t)
			task_kill_locked(thread);
	// A tracer can hold one of them at its exit for ever.
	TASK_SLEEP_WHILE_LOCKED(process->thread_count > 1, NEVER);
	process->group_exec_task = NULL;
	if (process->thread_count > 1)
		return -EINTR;
	if (process->leader != t)
		take_leaders_place_locked(t);
	return 0;
}

// As when a set-id program is traced, or shares its directories with another process.
static bool gains_nothing(const struct cred *old, const struct cred *new)
{
	return old->euid == old->uid && old->egid == old->gid &&
	       new->euid == old->euid &&new->egid == old->egid &&new->fsuid ==
		       old->fsuid &&new->fsgid == old->fsgid &&
	       !(new->permitted & ~old->permitted);
}

static void reset_for_new_program(struct task *t, struct signal_actions **actions, const char *name,
				  bool secure)
{
	struct process *process = t->process;
	const char *slash = strrchr(name, '/');
	GUARD(&tasks_lock);
	memcpy((*actions)->of, process->signals.actions->of, sizeof(*actions)->of);
	signal_actions_drop_handlers(*actions);
	SWAP(*actions, process->signals.actions);
	t->signals.stack = (struct alternate_stack){ 0 };
	t->signals.vdso_left_at = 0;
	t->restart.resume = NULL;
	scheduling_apply_locked(t);
	memset(t->name, 0, sizeof t->name);
	snprintf(t->name, sizeof t->name, "%s", slash ? slash + 1 : name);
	process->has_execed = true;
	process->exit_signal = SIGCHLD;
	LIST_FOR_EACH(child, &process->children, struct process, sibling_node)
		child->parent_has_execed = true;
	t->personality &= ~READ_IMPLIES_EXEC; // as for every 64-bit program
	t->user_dispatch = (struct user_dispatch){ 0 };
	if (secure) {
		t->personality &= ~PERSONALITY_UNSAFE;
		t->parent_death_signal = 0;
		process->limits[RLIMIT_STACK].rlim_cur =
			MIN(task_limit(t, RLIMIT_STACK), SECURE_STACK_LIMIT);
	}
}

// In all that an exec can raise.
static bool are_alike(const struct cred *a, const struct cred *b)
{
	return a->euid == b->euid && a->suid == b->suid && a->fsuid == b->fsuid &&
	       a->egid == b->egid && a->sgid == b->sgid && a->fsgid == b->fsgid &&
	       a->permitted == b->permitted && a->effective == b->effective;
}

static bool may_keep_stub(struct task *t, const struct image_request *image)
{
	const struct mm *mm = t->mm;
	return mm && mm->ref.count == 1 && mm->peak_mapped_bytes <= KEPT_SPACE_MAX &&
	       mm->cred_at_exec == t->cred && mm->filter_at_exec == t->seccomp &&
	       are_alike(t->cred, image->cred) && !image->secure && image->readable &&
	       mm->dumpable == 1 && view_is_usable(t) && guest_thread_may_restart(t->thread);
}

static long take_fresh_stub(struct task *t, struct guest_thread **out)
{
	TRY(fork_server_take(t->fork_server, out));
	return guest_thread_attach(*out, &t->waiter);
}

// Empties the task's stub, and leaves `mm` the name view that stays mapped there.
static long restart_stub(struct task *t, struct mm *mm)
{
	task_leave_mm(t);
	TRY(mm_abandon_space(MM_CALLER(t)));
	mm_inherit_view(mm, t->mm);
	view_sweep(mm->view);
	mm->peak.is_in_doubt = true;
	guest_thread_restart(t->thread);
	return 0;
}

// A container's first program has no process to end yet, so there the launcher gets the error.
static long fail_fatally(struct task *t, long error)
{
	GUARD(&tasks_lock);
	if (t->mm && !t->waiter.killed)
		process_kill_locked(t->process, SIGSEGV);
	return error;
}

// Gives the task its new memory and registers. It is then the only thread.
static long replace_memory(struct task *t, const struct image_request *image)
{
	OWNED(guest_thread) fresh = NULL;
	OWNED(mm) mm = NULL;
	struct image_addresses at = { 0 };
	TRY(image_plan(t, image, &at, &mm));
	mm->dumpable = false; // until the credentials match it
	TRY(may_keep_stub(t, image) ? restart_stub(t, mm) : take_fresh_stub(t, &fresh));
	struct guest_thread *thread = fresh ?: t->thread;
	long result = image_load(mm, thread, image, &at);
	if (result < 0)
		return fail_fatally(t, result);
	if (*t->container->container_id) // for `docker top`
		guest_thread_set_title(thread, image->arguments->strings.data,
				       image->arguments->argc);
	TRY(end_other_threads(t));
	if (fresh)
		task_leave_mm(t);
	t->regs = regs_at_entry(at.entry, mm->layout.stack_start);
	task_swap_mm(t, MOVE(fresh) ?: thread, MOVE(mm));
	return 0;
}

static bool may_read(struct task *t, struct file *file)
{
	return !file || inode_permission(file->inode, t->cred, R_OK) == 0;
}

static long replace_program(struct task *t, const struct exec_request *request)
{
	OWNED(program) program = NULL;
	TRY(program_find(t, request->file, request->name_will_vanish ? NULL : request->name,
			 request->arguments, &program));
	OWNED(cred) cred = NULL;
	struct image_request image = { program, request->arguments, request->name };
	TRY(cred_for_exec(t, program->file, &cred, &image.secure));
	image.cred = cred;
	image.readable = may_read(t, program->file) && may_read(t, program->interpreter_file);
	OWNED(signal_actions) actions = signal_actions_new(t->account, NULL);
	if (!actions)
		return -ENOMEM;
	TRY(replace_memory(t, &image));
	// The task is no longer dumpable, so nobody can get hold of the new table through /proc or
	// pidfd_getfd.
	if (fdtable_unshare(t) < 0) {
		t->waiter.killed = true;
		return -ENOMEM;
	}
	t->syscall_nr = -1;
	process_timers_exec(t->process);
	keys_exec(t);
	fdtable_close_on_exec(t->fds);
	reset_for_new_program(t, &actions, request->name, image.secure);
	bool is_dumpable = image.readable && (!image.secure || gains_nothing(t->cred, cred));
	task_set_cred(t, MOVE(cred));
	t->mm->dumpable = is_dumpable;
	t->mm->cred_at_exec = cred_get(t->cred);
	t->mm->filter_at_exec = t->seccomp;
	if (t->perf)
		perf_exec(t);
	MMAP_LOCK_GUARD(locked);
	if (mmap_lock_killable(MM_CALLER(t), &locked) == 0)
		mm_delegate(MM_CALLER(t));
	return 0;
}

long task_exec(struct task *t, const struct exec_request *request)
{
	OWNED(pid) former = pid_get(t->pid);
	const struct arguments *given = request->arguments; // before a script's line changes them
	bool is_bare = given->argc && !strchr(given->strings.data, '/');
	long result = replace_program(t, request);
	t->trace.gaining_privileges = false;
	if (audit_sink)
		audit_note_file(t, "exec", result, request->file, request->name,
				given->strings.data, given->argc);
	if (result == 0 && is_bare)
		hints_on_exec(t, request->name);
	if (result == 0)
		ptrace_exec_stop(t, former);
	return result;
}

long sys_execveat(struct task *t, int dirfd, gaddr path, gaddr argv, gaddr envp, unsigned flags)
{
	if (flags & ~(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW))
		return -EINVAL;
	GUEST_PATH(given);
	TRY(guest_path_fetch(t, dirfd, path, flags, &given));
	OWNED(file) file = NULL;
	TRY(program_open(&given.name, walk_flags_of(flags), &file));
	ARGUMENTS(arguments, t);
	TRY(arguments_fetch(t, argv, envp, &arguments));
	struct exec_request request = { file, given.text, .arguments = &arguments };
	TEXT(through_fd, t->account);
	if (given.directory) {
		OWNED(file) directory = fd_get_any(t->fds, dirfd, &request.name_will_vanish);
		text_printf(&through_fd, "/dev/fd/%d%s%s", dirfd, *given.text ? "/" : "",
			    given.text);
		request.name = through_fd.data;
	}
	return through_fd.failed ? -ENOMEM : task_exec(t, &request);
}

long sys_execve(struct task *t, gaddr path, gaddr argv, gaddr envp)
{
	return sys_execveat(t, AT_FDCWD, path, argv, envp, 0);
}

// An address space has at most one view that is not retired, mm.view. It gets one only if that
// suits every task in it, and task_publish_locked retires it as soon as one changes.
#include "sentry/published/view.h"

#include <string.h>
#include <sys/syscall.h>

#include "base/log.h"
#include "base/timer.h"
#include "fs/vfs/landlock.h"
#include "platform/shortcuts.h"
#include "sentry/fd/fdtable.h"
#include "sentry/mm/map.h"
#include "sentry/published/descriptors.h"
#include "sentry/published/published.h"
#include "sentry/task/fds.h"
#include "sentry/task/signal.h"

enum { CALLS_AFTER_FAILURE = 64, READS_AFTER_PATH = 16 };
#define IDLE_PINS_INTERVAL (SECOND / 2)

static atomic_bool awaits_idle_pins;

static bool is_live(const struct name_view *view)
{
	return view && !view_is_retired(view);
}

static void free_pins_if_due(void)
{
	if (unlikely(views_have_pins_to_free()))
		views_free_pins(published_quiesce_all);
}

static void free_idle_pins_later(void);

static void *free_idle_pins(void *unused)
{
	views_loosen_pins(false);
	free_pins_if_due();
	awaits_idle_pins = false;
	free_idle_pins_later();
	return NULL;
}

// On a thread of its own, since a timer may not wait.
static void start_freeing(struct timer *timer)
{
	if (host_thread_start(free_idle_pins, NULL) < 0)
		timer_set(timer, deadline_after(IDLE_PINS_INTERVAL));
}

static void free_idle_pins_later(void)
{
	static struct timer timer = { .fire = start_freeing };
	if (views_hold_host_files && !awaits_idle_pins && !atomic_exchange(&awaits_idle_pins, true))
		timer_set(&timer, deadline_after(IDLE_PINS_INTERVAL));
}

static struct name_view *view_of_space(struct task *t)
{
	GUARD(&tasks_lock);
	return t->mm && t->mm->view ? name_view_get(t->mm->view) : NULL;
}

// Swaps *view with the address space's. A task of another process in it would count as a holder.
static bool install(struct task *t, struct name_view **view)
{
	GUARD(&tasks_lock);
	int64_t users = 0;
	LIST_FOR_EACH(thread, &t->process->threads, struct task, thread_node) {
		if (thread->mm == t->mm && !(thread->fs && task_suits_view_locked(thread, *view)))
			return false;
		users += thread->mm == t->mm;
	}
	if (t->mm->ref.count != users)
		return false;
	*view = atomic_exchange(&t->mm->view, *view);
	return true;
}

static long attach(struct task *t)
{
	free_pins_if_due(); // while its descriptors can still be adopted from the old view
	OWNED(name_view) view = NULL;
	struct outlook outlook = task_outlook(t);
	TRY(view_for(&outlook, &view));
	OWNED(host_file) file = view_file(view);
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	if (is_live(mm->view))
		return 0;
	if (!file || views_have_pins_to_free() || !install(t, &view))
		return -EAGAIN;
	struct change map = {
		CHANGE_MAP, STUB_VIEW, VIEW_MAPPED_SIZE, PROT_READ, MAP_SHARED, file
	};
	long result = guest_thread_change(t->thread, &map, 1);
	mm->view_is_mapped = result == 0;
	return result;
}

// Its address space's view, if it can use that.
static struct name_view *current_view(struct task *t)
{
	struct view_state *state = &t->published.names;
	if (unlikely(state->view != t->mm->view)) {
		name_view_putp(&state->view);
		state->view = view_of_space(t);
		state->cwd = (struct view_cwd){ 0 };
	}
	return published_is_on(t) && t->mm->view_is_mapped && is_live(state->view) ? state->view
										   : NULL;
}

bool view_is_usable(struct task *t)
{
	return current_view(t);
}

static void try_attach(struct task *t)
{
	struct view_state *state = &t->published.names;
	if (!published_is_on(t) || t->vfork_parent || t->deferred.pending ||
	    !landlock_shows_all(t->cred, t->fs))
		return;
	if (state->calls_to_skip)
		state->calls_to_skip--;
	else if (attach(t) < 0)
		state->calls_to_skip = CALLS_AFTER_FAILURE;
}

void view_before_run(struct task *t)
{
	struct view_state *state = &t->published.names;
	free_pins_if_due();
	// A new program may have kept the view of the last. A fork's child waits, as it may exec.
	if (unlikely(!state->has_run) && (!t->mm->view || t->process->has_execed) &&
	    published_is_on(t)) {
		if (!t->mm->view)
			try_attach(t);
		descriptors_join(t);
	}
	state->has_run = true;
	struct name_view *view = current_view(t);
	if (view && state->cwd.serial != t->fs->cwd_serial)
		view_find_cwd(view, t->fs, &state->cwd);
	struct answers *answers = guest_thread_answers(t->thread);
	if (answers->has_view != !!view)
		answers->has_view = !!view;
	if (answers->cwd != state->cwd.ref || answers->cwd_generation != state->cwd.generation) {
		answers->cwd = state->cwd.ref;
		answers->cwd_generation = state->cwd.generation;
	}
}

static bool opens_or_reads(long nr)
{
	return nr == SYS_open || nr == SYS_openat || nr == SYS_read || nr == SYS_pread64 ||
	       nr == SYS_getdents64 || nr == SYS_fstat || nr == SYS_newfstatat || nr == SYS_statx;
}

// A read of a volume would otherwise make the next open cross, and that would read it again.
void view_after_syscall(struct task *t)
{
	struct view_state *state = &t->published.names;
	if (state->view && state->reads_since_path < READS_AFTER_PATH &&
	    opens_or_reads(t->syscall_nr)) {
		state->reads_since_path++;
		view_settle(state->view);
	}
}

void view_withdraw(struct task *t)
{
	name_view_putp(&t->published.names.view);
	t->published.names = (struct view_state){ 0 };
}

// The stub may lie, but that only changes what is read ahead.
static void follow_uses(struct task *t)
{
	struct view_state *state = &t->published.names;
	const struct answers *answers = guest_thread_answers(t->thread);
	uint64_t uses = READ_ONCE(answers->uses);
	if (uses == state->uses)
		return;
	view_count_uses(&state->habits, uses - state->uses);
	state->habits.last_used = READ_ONCE(answers->last_used);
	state->uses = uses;
}

void view_after_call(struct task *t, int dirfd, struct file *directory,
		     struct view_question question)
{
	struct view_state *state = &t->published.names;
	const char *text = question.name->text;
	if (!*text || t->real_cred) // what borrowed credentials find is not for its stub
		return;
	if (!current_view(t))
		try_attach(t);
	struct name_view *view = current_view(t);
	if (!view)
		return;
	follow_uses(t);
	state->reads_since_path = 0;
	question.is_private = t->mm->dumpable != 1;
	question.habits = &state->habits;
	view_learn(view, &question);
	free_idle_pins_later();
	if (directory && task_uses_mirror(t))
		mirror_set_view(t->fds->mirror, dirfd, directory, view_of_file(t, directory));
	else if (*text != '/')
		view_find_cwd(view, t->fs, &state->cwd);
}

static long read_lost(struct file *file, struct iobuf *buf, off_t pos)
{
	return -EIO;
}

// The program has the descriptor already, so its number must not go to another file. Without
// memory even for that, the process ends as if the OOM killer had chosen it.
static long open_lost(struct task *owner, long error, struct file **out)
{
	static const struct file_ops ops = { .pread = read_lost };
	log_warning("a file that %s has open was lost: %s", owner->name,
		    strerrorname_np((int)-error));
	struct anonymous_file spec = { owner->account, owner->cred, &ops,
				       .name = "anon_inode:[lost]" };
	if (file_new_anonymous(&spec, out) == 0)
		return 0;
	siginfo_t kill = siginfo_from_kernel(SIGKILL);
	GUARD(&tasks_lock);
	IGNORE(signal_send_process_locked(owner->process, &kill));
	return error;
}

long view_open(struct task *owner, uint64_t ref, int flags, off_t position, struct file **out)
{
	OWNED(name_view) view = view_of_space(owner);
	long result = view ? view_adopt(view, ref, flags, out) : -EBADF;
	if (result < 0)
		return result == -EBADF ? result : open_lost(owner, result, out);
	file_take_position(*out, (uint32_t)position);
	return 0;
}

uint64_t view_of_file(struct task *t, struct file *file)
{
	struct name_view *view = current_view(t);
	// The stub would read it for a descriptor that may not, or that the host would refuse.
	bool is_plain = !file->writable && (file->readable || file->flags & O_PATH) &&
			!(file->flags & O_DIRECT);
	return view && is_plain ? view_ref_of_path(view, &file->path) : 0;
}

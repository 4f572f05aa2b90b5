#include "sentry/shortcuts/delegation.h"

#include <sys/syscall.h>

#include "base/host_epoch.h"
#include "fs/vfs/notify.h"
#include "platform/shortcuts.h"
#include "sentry/fd/fdtable.h"
#include "sentry/shortcuts/expiry.h"
#include "sentry/task/sleep.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/stat.h"

static struct mutex delegations_lock = MUTEX_INIT(RANK_FDTABLE);
static struct list delegations;
static size_t delegation_count;

// A close that some thread is carrying out, after its delegation has left the list.
struct closing {
	struct list_node node;
	const struct delegation *delegation; // weak
	uint64_t serial;
	struct file *file;
};
static struct list closings; // oldest first
static uint64_t closing_serial;
static size_t closing_waiters;
static struct waitq closing_done = WAITQ_INIT;

static void withdraw_status(struct inode *inode)
{
	GUARD(&delegations_lock);
	inode->on_change = NULL;
	LIST_FOR_EACH(delegation, &delegations, struct delegation, node)
		if (delegation->inode == inode)
			delegation->answers->file_rights &= ~(uint32_t)MAY_READ;
}

void delegations_withdraw_status(void)
{
	GUARD(&delegations_lock);
	LIST_FOR_EACH(delegation, &delegations, struct delegation, node)
		delegation->answers->file_rights &= ~(uint32_t)MAY_READ;
}

void delegation_withdraw_status(struct task *t)
{
	if (t->delegation.was_made)
		t->delegation.answers->file_rights &= ~(uint32_t)MAY_READ;
}

// The close must have nothing to do but free the file: no lock to give up, no watcher to tell.
static bool begin(struct task *t, int fd, struct inode *inode, uint32_t rights)
{
	struct answers *answers = guest_thread_answers(t->thread);
	GUARD(&delegations_lock);
	if (t->fds->ref.count > 1 || inode->locks || watch_count)
		return false;
	t->delegation =
		(struct delegation){ .answers = answers, t->fds, inode, fd, .was_made = true };
	list_append(&delegations, &t->delegation.node);
	delegation_count++;
	fdtable_delegate_close(t->fds, fd, answers);
	inode->on_change = withdraw_status;
	answers->file_fd = (uint32_t)fd;
	answers->file_rights = rights;
	return true;
}

static uint32_t rights_to(const struct file *file)
{
	if (file->close_may_fail)
		return 0;
	if (!file->layer
		     ->is_delegable) // a device such as /dev/urandom keeps nothing for its opener
		return inode_type(file->inode) == S_IFCHR && !file->ops->release ? MAY_CLOSE : 0;
	bool is_plain_reader = file->readable && !file->writable && !(file->flags & O_DIRECT);
	return is_plain_reader ? MAY_READ | MAY_GIVE_EOF | MAY_CLOSE : MAY_CLOSE;
}

// As much as the first read of the task's last file asked for.
static void read_ahead(struct task *t, struct file *file, off_t size)
{
	size_t len = MIN((size_t)size, (size_t)READ_ONCE(t->delegation.answers->file_readahead));
	WRITE_ONCE(t->delegation.answers->file_readahead, 0);
	// The host may have more to give than its size says.
	size_t asked = len + (len == (size_t)size);
	void *room = len ? guest_thread_readahead_room(t->thread, asked) : NULL;
	struct iobuf buf = iobuf_of(room, asked);
	if (room && file->ops->pread(file, &buf, 0) == (long)len)
		guest_thread_readahead_send(t->thread, len);
}

void delegation_grant(struct task *t, int fd, struct file *file)
{
	if (!guest_thread_answers(t->thread)->enabled)
		return;
	uint32_t rights = rights_to(file);
	if (!rights || !begin(t, fd, file->inode, rights) || !(rights & MAY_READ))
		return;
	// Any change from here on withdraws what this finds.
	if (file->inode->expires)
		expiry_arm(t, host_epoch());
	struct attr attr;
	if (file->inode->writers > 0 || file_getattr(file, &attr) < 0) {
		t->delegation.answers->file_rights &= ~(uint32_t)MAY_READ;
		return;
	}
	t->delegation.answers->file_status = status_of(t->cred, &attr);
	read_ahead(t, file, attr.size);
}

static void closing_finish(struct closing *closing)
{
	if (!closing->file)
		return;
	file_put(closing->file);
	GUARD(&delegations_lock);
	list_remove(&closings, &closing->node);
	if (closing_waiters)
		waitq_wake(&closing_done, WAIT_ANY_EVENT);
}
// Comes before the GUARD, so that the file is released outside the lock.
#define CLOSING(name) CLEANUP(closing_finish) struct closing name = { .file = NULL }

static bool is_closing_locked(const struct delegation *delegation, uint64_t last_serial)
{
	LIST_FOR_EACH(closing, &closings, struct closing, node)
		if (closing->serial <= last_serial &&
		    (!delegation || closing->delegation == delegation))
			return true;
	return false;
}

// Waits for the closes that have begun: those of one delegation, or of all if that is NULL.
static void await_closings_locked(const struct delegation *delegation)
{
	uint64_t last_serial = closing_serial;
	for (long slept = 0; slept != -EINTR && is_closing_locked(delegation, last_serial);) {
		WAITING_ON(&closing_done, WAIT_ANY_EVENT);
		closing_waiters++;
		mutex_unlock(&delegations_lock);
		slept = task_sleep_killable(NEVER);
		mutex_lock(&delegations_lock);
		closing_waiters--;
	}
}

// Begins the close, if the stub has made it. HAS_CLOSED stays, so that the task waits for this.
static void end_locked(struct delegation *delegation, struct closing *out)
{
	if (!delegation->node.linked)
		return;
	list_remove(&delegations, &delegation->node);
	delegation_count--;
	bool closed = atomic_fetch_and(&delegation->answers->file_rights, HAS_CLOSED) & HAS_CLOSED;
	*out = (struct closing){ .delegation = delegation,
				 ++closing_serial,
				 fdtable_recall_close(delegation->table, closed) };
	if (out->file)
		list_append(&closings, &out->node);
}

// The stub may lie, but these counters describe only its own process.
static void count_reads(struct task *t)
{
	struct answers *answers = t->delegation.answers;
	uint32_t reads = READ_ONCE(answers->file_reads);
	if (!reads)
		return;
	t->process->io.reads += reads;
	t->process->io.read_bytes += READ_ONCE(answers->file_bytes);
	answers->file_reads = answers->file_bytes = 0;
}

void delegation_end(struct task *t)
{
	if (!t->delegation.was_made)
		return;
	CLOSING(closing);
	GUARD(&delegations_lock);
	await_closings_locked(&t->delegation);
	end_locked(&t->delegation, &closing);
	t->delegation.was_made = false;
}

static bool leaves_delegation_alone(const struct task *t)
{
	switch (t->syscall_nr) {
	case SYS_fcntl:
		return regs_arguments(&t->regs, false).of[1] == F_GETFD ||
		       regs_arguments(&t->regs, false).of[1] == F_SETFD;
	case SYS_fchmod:
	case SYS_fchown:
	case SYS_utimensat:
	case SYS_read:
	case SYS_pread64:
	case SYS_write:
	case SYS_writev:
	case SYS_sendfile:
	case SYS_lseek:
	case SYS_fadvise64:
	case SYS_fstat:
	case SYS_newfstatat:
	case SYS_mmap:
	case SYS_mprotect:
	case SYS_munmap:
	case SYS_brk:
		return true;
	default:
		return false;
	}
}

void delegation_review(struct task *t)
{
	if (!t->delegation.was_made)
		return;
	count_reads(t);
	if (t->delegation.answers->file_rights & HAS_CLOSED || !leaves_delegation_alone(t))
		delegation_end(t);
}

// False if there is none left.
static bool recall_oldest(void)
{
	CLOSING(closing);
	GUARD(&delegations_lock);
	struct delegation *delegation = LIST_FIRST_ITEM(&delegations, struct delegation, node);
	if (delegation)
		end_locked(delegation, &closing);
	return delegation;
}

// New delegations join the end of the list, so the count keeps busy tasks from prolonging this.
void delegations_recall(void)
{
	for (size_t left = READ_ONCE(delegation_count); left && recall_oldest(); left--)
		continue;
	GUARD(&delegations_lock);
	await_closings_locked(NULL);
}

#include "sentry/shortcuts/loan.h"

#include <sys/syscall.h>

#include "fs/vfs/notify.h"
#include "platform/shortcuts.h"
#include "sentry/fd/fdtable.h"
#include "sentry/task/sleep.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/stat.h"

static struct mutex loans_lock = MUTEX_INIT(RANK_FDTABLE);
static struct list loans;
static size_t loan_count;

// A close that some thread is carrying out, after its loan has left the list.
struct closing {
	struct list_node node;
	const struct loan *loan; // weak
	uint64_t serial;
	struct file *file;
};
static struct list closings; // oldest first
static uint64_t closing_serial;
static size_t closing_waiters;
static struct waitq closing_done = WAITQ_INIT;

static void withdraw_status(struct inode *inode)
{
	GUARD(&loans_lock);
	inode->on_change = NULL;
	LIST_FOR_EACH(loan, &loans, struct loan, node)
		if (loan->inode == inode)
			loan->answers->loan &= ~(uint32_t)LOAN_STATUS;
}

// The close must have nothing to do but free the file: no lock to give up, no watcher to tell.
static bool begin(struct task *t, int fd, struct inode *inode, uint32_t rights)
{
	struct answers *answers = guest_thread_answers(t->thread);
	GUARD(&loans_lock);
	if (t->fds->ref.count > 1 || inode->locks || watch_count)
		return false;
	t->loan = (struct loan){ .answers = answers, t->fds, inode, fd, .was_made = true };
	list_append(&loans, &t->loan.node);
	loan_count++;
	fdtable_lend_close(t->fds, fd, answers);
	inode->on_change = withdraw_status;
	answers->loan_fd = (uint32_t)fd;
	answers->loan = rights;
	return true;
}

static uint32_t rights_to(const struct file *file)
{
	if (!file->layer->is_steady) // a device such as /dev/urandom keeps nothing for its opener
		return inode_type(file->inode) == S_IFCHR && !file->ops->release ? LOAN_CLOSE : 0;
	bool is_plain_reader = file->readable && !file->writable && !(file->flags & O_DIRECT);
	return is_plain_reader ? LOAN_STATUS | LOAN_END | LOAN_CLOSE : LOAN_CLOSE;
}

// As much as the first read of the task's last file asked for.
static void read_ahead(struct task *t, struct file *file, off_t size)
{
	size_t len = MIN((size_t)size, (size_t)READ_ONCE(t->loan.answers->loan_appetite));
	WRITE_ONCE(t->loan.answers->loan_appetite, 0);
	// The host may have more to give than its size says.
	size_t asked = len + (len == (size_t)size);
	void *room = len ? guest_thread_room_ahead(t->thread, asked) : NULL;
	struct iobuf buf = iobuf_of(room, asked);
	if (room && file->ops->pread(file, &buf, 0) == (long)len)
		guest_thread_carry_ahead(t->thread, len);
}

void loan_make(struct task *t, int fd, struct file *file)
{
	if (!guest_thread_answers(t->thread)->enabled)
		return;
	uint32_t rights = rights_to(file);
	if (!rights || !begin(t, fd, file->inode, rights) || !(rights & LOAN_STATUS))
		return;
	// Any change from here on withdraws what this finds.
	struct attr attr;
	if (file->inode->writers > 0 || file_getattr(file, &attr) < 0) {
		t->loan.answers->loan &= ~(uint32_t)LOAN_STATUS;
		return;
	}
	t->loan.answers->loan_status = status_of(t->cred, &attr);
	read_ahead(t, file, attr.size);
}

static void closing_finish(struct closing *closing)
{
	if (!closing->file)
		return;
	file_put(closing->file);
	GUARD(&loans_lock);
	list_remove(&closings, &closing->node);
	if (closing_waiters)
		waitq_wake(&closing_done, WAIT_ANY_EVENT);
}
// Comes before the GUARD, so that the file is released outside the lock.
#define CLOSING(name) CLEANUP(closing_finish) struct closing name = { .file = NULL }

static bool is_closing_locked(const struct loan *loan, uint64_t last_serial)
{
	LIST_FOR_EACH(closing, &closings, struct closing, node)
		if (closing->serial <= last_serial && (!loan || closing->loan == loan))
			return true;
	return false;
}

// Waits for the closes that have begun: those of one loan, or of all if that is NULL.
static void await_closings_locked(const struct loan *loan)
{
	uint64_t last_serial = closing_serial;
	for (long slept = 0; slept != -EINTR && is_closing_locked(loan, last_serial);) {
		WAITING_ON(&closing_done, WAIT_ANY_EVENT);
		closing_waiters++;
		mutex_unlock(&loans_lock);
		slept = task_sleep_killable(NEVER);
		mutex_lock(&loans_lock);
		closing_waiters--;
	}
}

// Begins the close, if the stub has made it. LOAN_CLOSED stays, so that the task waits for this.
static void end_locked(struct loan *loan, struct closing *out)
{
	if (!loan->node.linked)
		return;
	list_remove(&loans, &loan->node);
	loan_count--;
	bool closed = atomic_fetch_and(&loan->answers->loan, LOAN_CLOSED) & LOAN_CLOSED;
	*out = (struct closing){ .loan = loan,
				 ++closing_serial,
				 fdtable_recall_close(loan->table, closed) };
	if (out->file)
		list_append(&closings, &out->node);
}

// Only the process itself can be misled by its counters.
static void count_reads(struct task *t)
{
	struct answers *answers = t->loan.answers;
	uint32_t reads = READ_ONCE(answers->loan_reads);
	if (!reads)
		return;
	t->process->io.reads += reads;
	t->process->io.read_bytes += READ_ONCE(answers->loan_bytes);
	answers->loan_reads = answers->loan_bytes = 0;
}

void loan_end(struct task *t)
{
	if (!t->loan.was_made)
		return;
	CLOSING(closing);
	GUARD(&loans_lock);
	await_closings_locked(&t->loan);
	end_locked(&t->loan, &closing);
	t->loan.was_made = false;
}

static bool leaves_loan_alone(const struct task *t)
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

void loan_review(struct task *t)
{
	if (!t->loan.was_made)
		return;
	count_reads(t);
	if (t->loan.answers->loan & LOAN_CLOSED || !leaves_loan_alone(t))
		loan_end(t);
}

// False if there is none left.
static bool recall_oldest(void)
{
	CLOSING(closing);
	GUARD(&loans_lock);
	struct loan *loan = LIST_FIRST_ITEM(&loans, struct loan, node);
	if (loan)
		end_locked(loan, &closing);
	return loan;
}

// New loans come last, so counting keeps busy tasks from drawing this out.
void loans_recall(void)
{
	for (size_t left = READ_ONCE(loan_count); left && recall_oldest(); left--)
		continue;
	GUARD(&loans_lock);
	await_closings_locked(NULL);
}

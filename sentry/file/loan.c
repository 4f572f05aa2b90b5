#include "sentry/file/loan.h"

#include <sys/syscall.h>

#include "fs/vfs/notify.h"
#include "sentry/file/fdtable.h"
#include "sentry/file/status.h"
#include "sentry/task/task.h"

static struct mutex loans_lock = MUTEX_INIT(RANK_FDTABLE);
static struct list loans;
static size_t loan_count;

static void withdraw_status(struct inode *inode)
{
	GUARD(&loans_lock);
	inode->on_change = NULL;
	LIST_FOR_EACH(loan, &loans, struct loan, node)
		if (loan->inode == inode)
			loan->answers->loan &= ~(uint32_t)LOAN_STATUS;
}

// The close must have nothing to do but free the file: no lock to give up, no watcher to tell.
static bool begin(struct task *t, int fd, struct inode *inode)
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
	answers->loan = LOAN_STATUS | LOAN_END | LOAN_CLOSE;
	return true;
}

void loan_make(struct task *t, int fd, struct file *file)
{
	if (!file->layer->is_steady || file->writable || !file->readable ||
	    file->flags & O_DIRECT || !guest_thread_answers(t->thread)->enabled ||
	    !begin(t, fd, file->inode))
		return;
	// Any change from here on withdraws what this finds.
	struct attr attr;
	if (file->inode->writers > 0 || file_getattr(file, &attr) < 0)
		t->loan.answers->loan &= ~(uint32_t)LOAN_STATUS;
	else
		t->loan.answers->loan_status = status_of(t->cred, &attr);
}

// Gives the file, if the stub has closed it. LOAN_CLOSED stays, so that the task waits for this.
static struct file *end_locked(struct loan *loan)
{
	if (!loan->node.linked)
		return NULL;
	list_remove(&loans, &loan->node);
	loan_count--;
	bool closed = atomic_fetch_and(&loan->answers->loan, LOAN_CLOSED) & LOAN_CLOSED;
	return fdtable_recall_close(loan->table, closed);
}

void loan_end(struct task *t)
{
	if (!t->loan.was_made)
		return;
	OWNED(file) closed = NULL;
	GUARD(&loans_lock);
	closed = end_locked(&t->loan);
	t->loan.was_made = false;
}

static bool leaves_loan_alone(int syscall_nr)
{
	switch (syscall_nr) {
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

void loan_review(struct task *t, int syscall_nr)
{
	if (t->loan.was_made &&
	    (t->loan.answers->loan & LOAN_CLOSED || !leaves_loan_alone(syscall_nr)))
		loan_end(t);
}

// False if there is none left.
static bool recall_oldest(void)
{
	OWNED(file) closed = NULL;
	GUARD(&loans_lock);
	struct loan *loan = LIST_FIRST_ITEM(&loans, struct loan, node);
	if (loan)
		closed = end_locked(loan);
	return loan;
}

// New loans come last, so counting keeps busy tasks from drawing this out.
void loans_recall(void)
{
	for (size_t left = READ_ONCE(loan_count); left && recall_oldest(); left--)
		continue;
}

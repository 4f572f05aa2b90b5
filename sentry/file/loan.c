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

static bool may_lend_briefly(struct task *t, const struct file *file)
{
	return inode_type(file->inode) == S_IFREG && file->ops->map &&
	       guest_thread_is_attended(t->thread);
}

void loan_make(struct task *t, int fd, struct file *file)
{
	if (!guest_thread_answers(t->thread)->enabled)
		return;
	uint32_t rights = rights_to(file);
	if (!rights && !may_lend_briefly(t, file))
		return;
	if (!begin(t, fd, file->inode, rights ?: LOAN_CLOSE))
		return;
	t->loan.is_brief = !rights;
	if (!(rights & LOAN_STATUS))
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
	OWNED(file) closed = NULL;
	GUARD(&loans_lock);
	closed = end_locked(&t->loan);
	t->loan.was_made = false;
}

void loan_attend(struct task *t, bool is_last)
{
	struct loan *loan = &t->loan;
	if (!READ_ONCE(loan->node.linked) ||
	    !((is_last && loan->is_brief) || loan->answers->loan & LOAN_CLOSED))
		return;
	OWNED(file) closed = NULL;
	GUARD(&loans_lock);
	closed = end_locked(loan);
}

static bool leaves_loan_alone(const struct task *t)
{
	switch (t->syscall_nr) {
	case SYS_fcntl:
		return t->regs.rsi == F_GETFD || t->regs.rsi == F_SETFD;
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

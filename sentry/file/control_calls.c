// fcntl, flock, and the ioctls that every file has.
#include <linux/sockios.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fs/vfs/landlock.h"
#include "fs/vfs/locks.h"
#include "fs/vfs/revoke.h"
#include "sentry/file/inode_flags.h"
#include "sentry/notify/inotify.h"
#include "sentry/notify/sigio.h"
#include "sentry/published/published.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/fds.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

enum { SETTABLE_FLAGS = O_APPEND | O_NONBLOCK | O_DIRECT | O_NOATIME };
enum { ABI_F_DUPFD_QUERY = 1027, ABI_F_CREATED_QUERY };
#define ABI_FIGETBSZ _IO(0, 2)
#define ABI_FICLONE _IOW(0x94, 9, int)

static pid_t global_pid(struct task *t)
{
	return pid_number(t->process->pid, pid_ns_first(t));
}

static pid_t local_pid(struct task *t, pid_t global)
{
	if (global < 0 || !task_pid_ns(t)->parent)
		return global;
	GUARD(&tasks_lock);
	return pid_number(pid_find_locked(pid_ns_first(t), global), task_pid_ns(t));
}

static long range_of(struct file *file, const struct flock *asked, struct file_lock *lock)
{
	off_t base = 0;
	if (asked->l_whence == SEEK_CUR) {
		base = MAX(file_seek(file, 0, SEEK_CUR), 0L);
	} else if (asked->l_whence == SEEK_END) {
		struct attr attr;
		TRY(file_getattr(file, &attr));
		base = attr.size;
	} else if (asked->l_whence != SEEK_SET) {
		return -EINVAL;
	}
	if (add_overflows(base, asked->l_start, &lock->first))
		return -EOVERFLOW;
	if (lock->first < 0)
		return -EINVAL;
	lock->last = INT64_MAX;
	if (asked->l_len > 0 && add_overflows(lock->first, asked->l_len - 1, &lock->last))
		return -EOVERFLOW;
	if (asked->l_len < 0) {
		lock->last = lock->first - 1;
		lock->first += asked->l_len;
	}
	return lock->first < 0 ? -EINVAL : 0;
}

static long report_conflict(struct task *t, struct file *file, struct file_lock *lock,
			    struct flock *answer, gaddr at)
{
	TRY(lock_test(file, lock));
	answer->l_type = (short)lock->type;
	if (lock->type != F_UNLCK) {
		answer->l_whence = SEEK_SET;
		answer->l_start = lock->first;
		answer->l_len = lock->last == INT64_MAX ? 0 : lock->last - lock->first + 1;
		answer->l_pid = local_pid(t, lock->pid);
	}
	return copy_out(t, at, answer, sizeof *answer);
}

static long record_lock(struct task *t, int fd, struct file *file, int command, gaddr at)
{
	bool by_file = command == F_OFD_GETLK || command == F_OFD_SETLK || command == F_OFD_SETLKW;
	bool only_asks = command == F_GETLK || command == F_OFD_GETLK;
	struct flock asked;
	TRY(copy_in(t, &asked, at, sizeof asked));
	struct file_lock lock = { FILE_LOCK_POSIX, asked.l_type, t->fds, global_pid(t) };
	if (by_file)
		lock = (struct file_lock){ FILE_LOCK_OFD, asked.l_type, file, -1 };
	if (command == F_GETLK && lock.type != F_RDLCK && lock.type != F_WRLCK)
		return -EINVAL;
	TRY(range_of(file, &asked, &lock));
	if ((lock.type != F_RDLCK && lock.type != F_WRLCK && lock.type != F_UNLCK) ||
	    (by_file && asked.l_pid))
		return -EINVAL;
	if (only_asks)
		return report_conflict(t, file, &lock, &asked, at);
	if ((lock.type == F_RDLCK && !file->readable) || (lock.type == F_WRLCK && !file->writable))
		return -EBADF;
	TRY(lock_set(file, &lock, command == F_SETLKW || command == F_OFD_SETLKW));
	if (by_file || lock.type == F_UNLCK)
		return 0;
	// If another thread has closed the descriptor meanwhile, nothing would ever drop the lock.
	OWNED(file) still = fd_get(t->fds, fd);
	if (still == file)
		return 0;
	locks_release_owner(file, t->fds);
	return -EBADF;
}

long sys_flock(struct task *t, int fd, int operation)
{
	int how = operation & ~LOCK_NB;
	if (how != LOCK_SH && how != LOCK_EX && how != LOCK_UN)
		return -EINVAL;
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file || (how != LOCK_UN && !file->readable && !file->writable))
		return -EBADF;
	int type = how == LOCK_SH ? F_RDLCK : how == LOCK_EX ? F_WRLCK : F_UNLCK;
	struct file_lock lock = { FILE_LOCK_FLOCK, type, file, global_pid(t), 0, INT64_MAX };
	return lock_set(file, &lock, !(operation & LOCK_NB));
}

static long set_lease(struct task *t, int fd, struct file *file, int type)
{
	if (file->inode->attr.uid != t->cred->fsuid && !cred_capable(t->cred, CAP_LEASE))
		return -EACCES;
	if (inode_type(file->inode) != S_IFREG ||
	    (type != F_RDLCK && type != F_WRLCK && type != F_UNLCK))
		return -EINVAL;
	if (type != F_UNLCK)
		TRY(sigio_claim(t, file, fd));
	CHANGING(file->inode, REVOKE_STATUS); // so that no stub opens it meanwhile
	published_quiesce_all();
	return lease_set(file, type, global_pid(t));
}

static void flags_update(struct file *file, int mask, int flags)
{
	int old = file->flags;
	while (!atomic_compare_exchange_weak(&file->flags, &old, (old & ~mask) | (flags & mask)))
		continue;
}

static long set_flags(struct task *t, int fd, struct file *file, int flags)
{
	mode_t type = inode_type(file->inode);
	if ((flags ^ file->flags) & O_APPEND && inode_has_flag(file->inode, INODE_APPEND))
		return -EPERM;
	if (flags & ~file->flags & O_NOATIME && !inode_is_owned_by(file->inode, t->cred))
		return -EPERM;
	if (flags & O_DIRECT && type != S_IFREG && type != S_IFIFO)
		return -EINVAL;
	TRY(sigio_set_async(file, fd, flags & O_ASYNC));
	flags_update(file, SETTABLE_FLAGS, flags);
	return 0;
}

// A negative number is a process group.
static long set_owner_number(struct task *t, struct file *file, int who)
{
	if (who == INT32_MIN)
		return -EINVAL;
	return sigio_set_owner(t, file,
			       who < 0 ? (struct f_owner_ex){ F_OWNER_PGRP, -who }
				       : (struct f_owner_ex){ F_OWNER_PID, who });
}

static int owner_number(struct task *t, struct file *file)
{
	struct f_owner_ex who = sigio_owner(t, file);
	return who.type == F_OWNER_PGRP ? -who.pid : who.pid;
}

static long write_hint_set(struct task *t, struct inode *inode, gaddr hint_at)
{
	if (!inode_is_owned_by(inode, t->cred))
		return -EPERM;
	uint64_t hint;
	TRY(copy_in(t, &hint, hint_at, sizeof hint));
	if (hint > RWH_WRITE_LIFE_EXTREME)
		return -EINVAL;
	inode->write_hint = (uint8_t)hint;
	return 0;
}

static long fcntl_on_file(struct task *t, int fd, struct file *file, int command, uint64_t value)
{
	struct f_owner_ex who;
	switch (command) {
	case F_SETFL:
		return set_flags(t, fd, file, (int)value);
	case F_GETLK:
	case F_SETLK:
	case F_SETLKW:
	case F_OFD_GETLK:
	case F_OFD_SETLK:
	case F_OFD_SETLKW:
		return record_lock(t, fd, file, command, gaddr_of(value));
	case F_SETOWN:
		return set_owner_number(t, file, (int)value);
	case F_GETOWN:
		// Small negative results would read as errors here too, as they do on Linux.
		return owner_number(t, file);
	case F_SETOWN_EX:
		TRY(copy_in(t, &who, gaddr_of(value), sizeof who));
		return sigio_set_owner(t, file, who);
	case F_GETOWN_EX:
		who = sigio_owner(t, file);
		return copy_out(t, gaddr_of(value), &who, sizeof who);
	case F_SETSIG:
		return sigio_set_signal(file, (int)value);
	case F_GETSIG:
		return sigio_signal(file);
	case F_SETLEASE:
		return set_lease(t, fd, file, (int)value);
	case F_GETLEASE:
		return lease_get(file);
	case F_NOTIFY:
		return directory_notify(t, fd, file, (unsigned)value);
	case F_SET_RW_HINT:
		return write_hint_set(t, file->inode, gaddr_of(value));
	case F_GET_RW_HINT:
		return copy_out(t, gaddr_of(value), &(uint64_t){ file->inode->write_hint },
				sizeof(uint64_t));
	case F_ADD_SEALS:
		if (!file->writable)
			return -EPERM;
		break;
	default:
		break;
	}
	long result = file->ops->fcntl ? file->ops->fcntl(file, command, value) : -ENOTTY;
	if (result != -ENOTTY)
		return result;
	return command == F_SETPIPE_SZ || command == F_GETPIPE_SZ ? -EBADF : -EINVAL;
}

static long is_same_file(struct task *t, const struct file *file, int fd)
{
	OWNED(file) other = fd_get_any(t->fds, fd, NULL);
	return other ? other == file : -EBADF;
}

long sys_fcntl(struct task *t, int fd, int command, uint64_t value)
{
	bool close_on_exec = false;
	OWNED(file) file = fd_get_any(t->fds, fd, &close_on_exec);
	if (!file)
		return -EBADF;
	switch (command) {
	case F_DUPFD:
	case F_DUPFD_CLOEXEC:
		if ((unsigned)value >= MIN(task_limit(t, RLIMIT_NOFILE), (uint64_t)FDS_MAX))
			return -EINVAL;
		return fd_install_from(t, (int)value, file, command == F_DUPFD_CLOEXEC);
	case ABI_F_DUPFD_QUERY:
		return is_same_file(t, file, (int)value);
	case ABI_F_CREATED_QUERY:
		return file->created;
	case F_GETFD:
		return close_on_exec ? FD_CLOEXEC : 0;
	case F_SETFD:
		return fd_set_close_on_exec(t->fds, fd, value & FD_CLOEXEC);
	case F_GETFL:
		return file->flags;
	default:
		return file->flags & O_PATH ? -EBADF : fcntl_on_file(t, fd, file, command, value);
	}
}

// Gives -ENOTTY for what is left to the file.
static long ioctl_on_stored(struct file *file, unsigned request, struct iobuf *memory)
{
	struct attr attr;
	switch (request) {
	case FIONREAD:
		if (inode_is_dir(file->inode))
			return -ENOTTY;
		TRY(file_getattr(file, &attr));
		off_t pos = MAX(file_seek(file, 0, SEEK_CUR), 0L);
		return ioctl_put(memory, &(int){ (int)(attr.size - pos) }, sizeof(int));
	case FIOQSIZE:
		TRY(file_getattr(file, &attr));
		return ioctl_put(memory, &(int64_t){ attr.blocks * S_BLKSIZE }, sizeof(int64_t));
	case ABI_FIGETBSZ:
		return ioctl_put(memory, &(int){ ABI_PAGE }, sizeof(int));
	case ABI_FICLONE:
		return -EOPNOTSUPP;
	default:
		return file->ops->sync ? inode_flags_ioctl(file, request, memory) : -ENOTTY;
	}
}

static long ioctl_on_socket(struct task *t, struct file *file, unsigned request,
			    struct iobuf *memory)
{
	int who;
	if (request == FIOGETOWN || request == SIOCGPGRP) {
		who = owner_number(t, file);
		return ioctl_put(memory, &who, sizeof who);
	}
	if (request != FIOSETOWN && request != SIOCSPGRP)
		return -ENOTTY;
	TRY(ioctl_get(memory, &who, sizeof who));
	return set_owner_number(t, file, who);
}

long sys_ioctl(struct task *t, int fd, unsigned request, uint64_t value)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	struct iobuf memory = iobuf_of_guest(t, gaddr_of(value), ABI_RW_MAX);
	if (request == FIOCLEX || request == FIONCLEX)
		return fd_set_close_on_exec(t->fds, fd, request == FIOCLEX);
	if (request == FIONBIO || request == FIOASYNC) {
		int on;
		TRY(ioctl_get(&memory, &on, sizeof on));
		if (request == FIOASYNC)
			return on && !file_waitq(file) ? -ENOTTY : sigio_set_async(file, fd, on);
		flags_update(file, O_NONBLOCK, on ? O_NONBLOCK : 0);
		return 0;
	}
	mode_t type = inode_type(file->inode);
	if (file->denied & ACCESS_IOCTL_DEV && (type == S_IFCHR || type == S_IFBLK))
		return -EACCES;
	long result = -ENOTTY;
	if (type == S_IFREG || type == S_IFDIR)
		result = ioctl_on_stored(file, request, &memory);
	else if (type == S_IFSOCK)
		result = ioctl_on_socket(t, file, request, &memory);
	if (result != -ENOTTY || !file->ops->ioctl)
		return result;
	return file->ops->ioctl(file, request, value, &memory);
}

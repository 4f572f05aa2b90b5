// Syscalls that change a file's mode, owner, times or size.
#include <linux/falloc.h>
#include <sys/time.h>
#include <utime.h>

#include "sentry/fd/fdtable.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/signal.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/path.h"

static long change_named(const struct pathname *name, unsigned flags,
			 const struct attr_change *change)
{
	OWNED_PATH(path);
	TRY(path_resolve(name, walk_flags_of(flags), &path));
	return path_setattr(&path, name->cred, change);
}

static long change_at(struct task *t, int dirfd, gaddr text, unsigned flags,
		      const struct attr_change *change)
{
	if (flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH))
		return -EINVAL;
	GUEST_PATH(path);
	TRY(guest_path_fetch(t, dirfd, text, flags, &path));
	return AGAIN_IF_STALE(change_named(&path.name, flags, change));
}

static long change_open(struct task *t, int fd, const struct attr_change *change)
{
	OWNED_PATH(path);
	TRY(fd_resolve(t, fd, &path));
	return path_setattr(&path, t->cred, change);
}

long sys_fchmodat2(struct task *t, int dirfd, gaddr text, unsigned mode, unsigned flags)
{
	struct attr_change change = { ATTR_MODE, mode & ALLPERMS };
	return change_at(t, dirfd, text, flags, &change);
}

long sys_fchmodat(struct task *t, int dirfd, gaddr text, unsigned mode)
{
	return sys_fchmodat2(t, dirfd, text, mode, 0);
}

long sys_chmod(struct task *t, gaddr text, unsigned mode)
{
	return sys_fchmodat2(t, AT_FDCWD, text, mode, 0);
}

long sys_fchmod(struct task *t, int fd, unsigned mode)
{
	return change_open(t, fd, &(struct attr_change){ ATTR_MODE, mode & ALLPERMS });
}

// An id that is not mapped becomes ID_NONE, which is refused once the file is found.
static struct attr_change owner_change(struct task *t, uid_t uid, gid_t gid)
{
	const struct user_ns *ns = t->cred->user_ns;
	return (struct attr_change){ .mask = ATTR_CHOWN | (uid == ID_NONE ? 0 : ATTR_UID) |
					     (gid == ID_NONE ? 0 : ATTR_GID),
				     .uid = id_to_global(&ns->uids, uid),
				     .gid = id_to_global(&ns->gids, gid) };
}

long sys_fchownat(struct task *t, int dirfd, gaddr text, uint32_t uid, uint32_t gid, unsigned flags)
{
	struct attr_change change = owner_change(t, uid, gid);
	return change_at(t, dirfd, text, flags, &change);
}

long sys_chown(struct task *t, gaddr text, uint32_t uid, uint32_t gid)
{
	return sys_fchownat(t, AT_FDCWD, text, uid, gid, 0);
}

long sys_lchown(struct task *t, gaddr text, uint32_t uid, uint32_t gid)
{
	return sys_fchownat(t, AT_FDCWD, text, uid, gid, AT_SYMLINK_NOFOLLOW);
}

long sys_fchown(struct task *t, int fd, uint32_t uid, uint32_t gid)
{
	struct attr_change change = owner_change(t, uid, gid);
	return change_open(t, fd, &change);
}

// Gives `bit`, or 0 if the time is to stay.
static unsigned time_choose(struct timespec asked, struct timespec now, unsigned bit,
			    struct timespec *out)
{
	if (asked.tv_nsec == UTIME_OMIT)
		return 0;
	*out = asked.tv_nsec == UTIME_NOW ? now : asked;
	return bit;
}

static long set_times(struct task *t, int dirfd, gaddr text, const struct timespec times[2],
		      unsigned flags)
{
	if (times[0].tv_nsec == UTIME_OMIT && times[1].tv_nsec == UTIME_OMIT)
		return 0;
	struct attr_change change = { 0 };
	struct timespec now = attr_now();
	change.mask |= time_choose(times[0], now, ATTR_ATIME, &change.atime);
	change.mask |= time_choose(times[1], now, ATTR_MTIME, &change.mtime);
	if (times[0].tv_nsec == UTIME_NOW && times[1].tv_nsec == UTIME_NOW)
		change.mask |= ATTR_TIMES_NOW;
	if (gaddr_is_null(text) && dirfd != AT_FDCWD)
		return flags ? -EINVAL : change_open(t, dirfd, &change);
	return change_at(t, dirfd, text, flags, &change);
}

long sys_utimensat(struct task *t, int dirfd, gaddr text, gaddr times_at, unsigned flags)
{
	struct timespec times[2] = { { .tv_nsec = UTIME_NOW }, { .tv_nsec = UTIME_NOW } };
	if (!gaddr_is_null(times_at))
		TRY(copy_in(t, times, times_at, sizeof times));
	return set_times(t, dirfd, text, times, flags);
}

long sys_futimesat(struct task *t, int dirfd, gaddr text, gaddr times_at)
{
	if (gaddr_is_null(times_at))
		return sys_utimensat(t, dirfd, text, times_at, 0);
	struct timeval asked[2];
	struct timespec times[2];
	TRY(copy_in(t, asked, times_at, sizeof asked));
	for (size_t i = 0; i < ARRAY_SIZE(times); i++) {
		if (asked[i].tv_usec < 0 || asked[i].tv_usec >= SECOND / MICROSECOND)
			return -EINVAL;
		times[i] = (struct timespec){ asked[i].tv_sec, asked[i].tv_usec * MICROSECOND };
	}
	return set_times(t, dirfd, text, times, 0);
}

long sys_utimes(struct task *t, gaddr text, gaddr times_at)
{
	return sys_futimesat(t, AT_FDCWD, text, times_at);
}

long sys_utime(struct task *t, gaddr text, gaddr times_at)
{
	if (gaddr_is_null(times_at))
		return sys_utimensat(t, AT_FDCWD, text, times_at, 0);
	struct utimbuf asked;
	TRY(copy_in(t, &asked, times_at, sizeof asked));
	struct timespec times[2] = { { .tv_sec = asked.actime }, { .tv_sec = asked.modtime } };
	return set_times(t, AT_FDCWD, text, times, 0);
}

// A file may stay above RLIMIT_FSIZE, but not grow there.
static long check_size_limit(struct task *t, struct inode *inode, off_t size)
{
	if ((uint64_t)size <= task_limit(t, RLIMIT_FSIZE))
		return 0;
	struct attr attr;
	TRY(inode_getattr(inode, false, &attr));
	if (size <= attr.size)
		return 0;
	signal_send_self(t, SIGXFSZ);
	return -EFBIG;
}

long sys_truncate(struct task *t, gaddr text, off_t size)
{
	if (size < 0)
		return -EINVAL;
	OWNED_PATH(path);
	TRY(guest_path_resolve(t, AT_FDCWD, text, 0, &path));
	struct inode *inode = path_inode(&path);
	if (inode_type(inode) != S_IFREG)
		return inode_is_dir(inode) ? -EISDIR : -EINVAL;
	TRY(inode_may(inode, t->cred, W_OK));
	TRY(check_size_limit(t, inode, size));
	return path_setattr(&path, t->cred, &(struct attr_change){ ATTR_SIZE, .size = size });
}

long sys_ftruncate(struct task *t, int fd, off_t size)
{
	if (size < 0)
		return -EINVAL;
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	if (inode_type(file->inode) != S_IFREG || !file->writable)
		return -EINVAL;
	TRY(check_size_limit(t, file->inode, size));
	return path_setattr(&file->path, t->cred,
			    &(struct attr_change){ ATTR_SIZE, .size = size, .file = file });
}

static bool allocation_mode_is_valid(int mode)
{
	switch (mode & ~FALLOC_FL_KEEP_SIZE) {
	case 0:
	case FALLOC_FL_UNSHARE_RANGE:
	case FALLOC_FL_ZERO_RANGE:
		return true;
	case FALLOC_FL_PUNCH_HOLE:
		return mode & FALLOC_FL_KEEP_SIZE;
	case FALLOC_FL_COLLAPSE_RANGE:
	case FALLOC_FL_INSERT_RANGE:
		return !(mode & FALLOC_FL_KEEP_SIZE);
	default:
		return false;
	}
}

long sys_fallocate(struct task *t, int fd, int mode, off_t offset, off_t len)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	if (offset < 0 || len <= 0)
		return -EINVAL;
	if (!allocation_mode_is_valid(mode))
		return -EOPNOTSUPP;
	if (!file->writable)
		return -EBADF;
	if (inode_type(file->inode) != S_IFREG)
		return inode_type(file->inode) == S_IFIFO ? -ESPIPE : -ENODEV;
	off_t end;
	if (add_overflows(offset, len, &end))
		return -EFBIG;
	if (!(mode & ~FALLOC_FL_KEEP_SIZE) && file->ops->allocate)
		TRY(check_size_limit(t, file->inode, end));
	return file_allocate(file, t->cred, mode, offset, len);
}

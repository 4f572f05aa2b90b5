// Syscalls that make, copy and close descriptors.
#include <linux/close_range.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/mman.h>

#include "fs/tmpfs/tmpfs.h"
#include "sentry/published/view.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/audit.h"
#include "sentry/task/fds.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/path.h"

#define RESOLVE_KNOWN                                                                      \
	(RESOLVE_NO_XDEV | RESOLVE_NO_MAGICLINKS | RESOLVE_NO_SYMLINKS | RESOLVE_BENEATH | \
	 RESOLVE_IN_ROOT | RESOLVE_CACHED)
enum { ABI_MFD_NOEXEC_SEAL = 0x8, ABI_MFD_EXEC = 0x10 };

static long open_at(struct task *t, int dirfd, gaddr text, const struct open_how *how)
{
	TRY(open_flags_normalise((int)how->flags));
	GUEST_PATH(path);
	TRY(guest_path_fetch(t, AT_FDCWD, text, 0, &path));
	path.name.resolve = (unsigned)how->resolve;
	int fd = (int)TRY(fd_reserve(t, 0));
	OWNED(file) file = NULL;
	bool has_start = path.text[0] != '/' || how->resolve & RESOLVE_IN_ROOT;
	long result = has_start ? guest_path_start_at(t, dirfd, &path) : 0;
	if (result == 0)
		result = path_open(&path.name, (int)how->flags, (mode_t)how->mode, &file);
	if (audit_sink)
		audit_note_file(t, how->flags & (O_ACCMODE | O_CREAT | O_TRUNC) ? "write" : "read",
				result, file, path.text, NULL, 0);
	fd_commit(t->fds, fd, file, how->flags & O_CLOEXEC);
	bool only_reads = !(how->flags & (O_ACCMODE | O_CREAT | O_TRUNC | O_PATH));
	if (!how->resolve && (result == 0 ? only_reads : result == -ENOENT || result == -ENOTDIR))
		view_after_call(t, dirfd, path.directory,
				(struct view_question){ &path.name, !(how->flags & O_NOFOLLOW),
							result == 0 ? ASKS_OPEN : ASKS_NAME,
							(int)how->flags });
	return result < 0 ? result : fd;
}

long sys_openat(struct task *t, int dirfd, gaddr text, unsigned flags, unsigned mode)
{
	return open_at(t, dirfd, text, &(struct open_how){ .flags = flags, .mode = mode });
}

long sys_open(struct task *t, gaddr text, unsigned flags, unsigned mode)
{
	return sys_openat(t, AT_FDCWD, text, flags, mode);
}

long sys_creat(struct task *t, gaddr text, unsigned mode)
{
	return sys_openat(t, AT_FDCWD, text, O_CREAT | O_WRONLY | O_TRUNC, mode);
}

long sys_openat2(struct task *t, int dirfd, gaddr text, gaddr how_at, size_t size)
{
	struct open_how how;
	if (size < sizeof how)
		return -EINVAL;
	if (size > ABI_PAGE)
		return -E2BIG;
	TRY(copy_struct_in(t, &how, sizeof how, how_at, size));
	bool creates = how.flags & (O_CREAT | ABI_O_TMPFILE_BIT);
	if (how.flags & ~(uint64_t)(how.flags & O_PATH ? OPEN_FLAGS_FOR_PATH : OPEN_FLAGS_KNOWN) ||
	    how.resolve & ~(uint64_t)RESOLVE_KNOWN ||
	    how.mode & ~(uint64_t)(creates ? ALLPERMS : 0) ||
	    (how.resolve & RESOLVE_BENEATH && how.resolve & RESOLVE_IN_ROOT))
		return -EINVAL;
	if (how.resolve & RESOLVE_CACHED && (creates || how.flags & O_TRUNC))
		return -EAGAIN;
	return open_at(t, dirfd, text, &how);
}

long sys_memfd_create(struct task *t, gaddr name_at, unsigned flags)
{
	bool never_runs = flags & ABI_MFD_NOEXEC_SEAL;
	if (flags & ~(MFD_CLOEXEC | MFD_ALLOW_SEALING | ABI_MFD_NOEXEC_SEAL | ABI_MFD_EXEC) ||
	    (never_runs && flags & ABI_MFD_EXEC))
		return -EINVAL;
	char name[ABI_NAME_MAX + 1] = "memfd:";
	size_t prefix = strlen(name);
	long result = copy_string_in(t, name + prefix, name_at, sizeof name - prefix);
	if (result < 0)
		return result == -ENAMETOOLONG ? -EINVAL : result;
	OWNED(file) file = NULL;
	TRY(tmpfs_file_new(t->account, t->cred, name, never_runs ? DEFFILEMODE : ACCESSPERMS,
			   never_runs || flags & MFD_ALLOW_SEALING, &file));
	if (never_runs)
		TRY(file->ops->fcntl(file, F_ADD_SEALS, ABI_F_SEAL_EXEC));
	return fd_install(t, file, flags & MFD_CLOEXEC);
}

long sys_close(struct task *t, int fd)
{
	return fd_close(t->fds, fd);
}

long sys_dup(struct task *t, int fd)
{
	OWNED(file) file = fd_get_any(t->fds, fd, NULL);
	return file ? fd_install(t, file, false) : -EBADF;
}

long sys_dup3(struct task *t, int old_fd, int new_fd, unsigned flags)
{
	if (flags & ~O_CLOEXEC || old_fd == new_fd)
		return -EINVAL;
	OWNED(file) file = fd_get_any(t->fds, old_fd, NULL);
	if (!file || (unsigned)new_fd >= task_limit(t, RLIMIT_NOFILE))
		return -EBADF;
	return fd_install_at(t->fds, new_fd, file, flags);
}

long sys_dup2(struct task *t, int old_fd, int new_fd)
{
	if (old_fd != new_fd)
		return sys_dup3(t, old_fd, new_fd, 0);
	OWNED(file) file = fd_get_any(t->fds, old_fd, NULL);
	return file ? new_fd : -EBADF;
}

long sys_close_range(struct task *t, unsigned first, unsigned last, unsigned flags)
{
	if (flags & ~(CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC) || first > last)
		return -EINVAL;
	if (flags & CLOSE_RANGE_UNSHARE)
		TRY(fdtable_unshare(t));
	int fd = (int)MIN(first, (unsigned)FDS_MAX), highest = (int)MIN(last, (unsigned)FDS_MAX);
	if (!(flags & CLOSE_RANGE_CLOEXEC))
		fdtable_close_range(t->fds, fd, highest);
	else
		for (; (fd = fd_next(t->fds, fd)) >= 0 && fd <= highest; fd++)
			IGNORE(fd_set_close_on_exec(t->fds, fd, true));
	return 0;
}

// Syscalls that change directories, or a task's place among them.
#include <stdio.h>
#include <unistd.h>

#include "sentry/fd/fdtable.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/path.h"

static long create_at(struct task *t, int dirfd, gaddr text, mode_t mode, dev_t rdev,
		      const char *target)
{
	GUEST_PATH(path);
	TRY(guest_path_fetch(t, dirfd, text, 0, &path));
	return AGAIN_IF_STALE(path_create(&path.name, mode, rdev, target, NULL));
}

long sys_mkdirat(struct task *t, int dirfd, gaddr text, unsigned mode)
{
	return create_at(t, dirfd, text, S_IFDIR | (mode & (ACCESSPERMS | S_ISVTX)), 0, NULL);
}

long sys_mkdir(struct task *t, gaddr text, unsigned mode)
{
	return sys_mkdirat(t, AT_FDCWD, text, mode);
}

long sys_mknodat(struct task *t, int dirfd, gaddr text, unsigned mode, unsigned rdev)
{
	mode_t type = mode & S_IFMT ? mode & S_IFMT : S_IFREG;
	if (type == S_IFDIR)
		return -EPERM;
	if (type != S_IFREG && type != S_IFCHR && type != S_IFBLK && type != S_IFIFO &&
	    type != S_IFSOCK)
		return -EINVAL;
	return create_at(t, dirfd, text, type | (mode & ALLPERMS), rdev, NULL);
}

long sys_mknod(struct task *t, gaddr text, unsigned mode, unsigned rdev)
{
	return sys_mknodat(t, AT_FDCWD, text, mode, rdev);
}

long sys_symlinkat(struct task *t, gaddr target_at, int dirfd, gaddr text)
{
	char target[ABI_PATH_MAX];
	if (TRY(copy_string_in(t, target, target_at, sizeof target)) == 0)
		return -ENOENT;
	return create_at(t, dirfd, text, S_IFLNK, 0, target);
}

long sys_symlink(struct task *t, gaddr target, gaddr text)
{
	return sys_symlinkat(t, target, AT_FDCWD, text);
}

long sys_linkat(struct task *t, int old_dirfd, gaddr old_text, int new_dirfd, gaddr new_text,
		unsigned flags)
{
	if (flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH))
		return -EINVAL;
	GUEST_PATH(old);
	TRY(guest_path_fetch(t, old_dirfd, old_text, flags, &old));
	// Linking by descriptor bypasses directory permissions, so only its opener may do it.
	if (flags & AT_EMPTY_PATH && old.directory && old.directory->cred != t->cred &&
	    !cred_capable_in(t->cred, old.directory->cred->user_ns, CAP_DAC_READ_SEARCH))
		return -ENOENT;
	OWNED_PATH(target);
	TRY(path_resolve(&old.name, WALK_EMPTY | (flags & AT_SYMLINK_FOLLOW ? WALK_FOLLOW : 0),
			 &target));
	GUEST_PATH(new);
	TRY(guest_path_fetch(t, new_dirfd, new_text, 0, &new));
	return path_link(&target, &new.name);
}

long sys_link(struct task *t, gaddr old_text, gaddr new_text)
{
	return sys_linkat(t, AT_FDCWD, old_text, AT_FDCWD, new_text, 0);
}

long sys_unlinkat(struct task *t, int dirfd, gaddr text, unsigned flags)
{
	if (flags & ~AT_REMOVEDIR)
		return -EINVAL;
	GUEST_PATH(path);
	TRY(guest_path_fetch(t, dirfd, text, 0, &path));
	return AGAIN_IF_STALE(flags ? path_rmdir(&path.name) : path_unlink(&path.name));
}

long sys_unlink(struct task *t, gaddr text)
{
	return sys_unlinkat(t, AT_FDCWD, text, 0);
}

long sys_rmdir(struct task *t, gaddr text)
{
	return sys_unlinkat(t, AT_FDCWD, text, AT_REMOVEDIR);
}

long sys_renameat2(struct task *t, int old_dirfd, gaddr old_text, int new_dirfd, gaddr new_text,
		   unsigned flags)
{
	if (flags & ~(RENAME_NOREPLACE | RENAME_WHITEOUT) && flags != RENAME_EXCHANGE)
		return -EINVAL;
	GUEST_PATH(old);
	GUEST_PATH(new);
	TRY(guest_path_fetch(t, old_dirfd, old_text, 0, &old));
	long fetched = guest_path_fetch(t, new_dirfd, new_text, 0, &new);
	if (fetched < 0)
		return path_check_parent(&old.name) ?: fetched;
	return AGAIN_IF_STALE(path_rename(&old.name, &new.name, flags));
}

long sys_renameat(struct task *t, int old_dirfd, gaddr old_text, int new_dirfd, gaddr new_text)
{
	return sys_renameat2(t, old_dirfd, old_text, new_dirfd, new_text, 0);
}

long sys_rename(struct task *t, gaddr old_text, gaddr new_text)
{
	return sys_renameat2(t, AT_FDCWD, old_text, AT_FDCWD, new_text, 0);
}

static long may_enter(struct task *t, const struct path *path)
{
	struct inode *inode = path_inode(path);
	return inode_is_dir(inode) ? inode_permission(inode, t->cred, X_OK) : -ENOTDIR;
}

static long change_directory(struct task *t, const struct path *path)
{
	TRY(may_enter(t, path));
	fs_context_set_cwd(t->fs, path);
	return 0;
}

long sys_chdir(struct task *t, gaddr text)
{
	OWNED_PATH(path);
	TRY(guest_path_resolve(t, AT_FDCWD, text, 0, &path));
	return change_directory(t, &path);
}

long sys_fchdir(struct task *t, int fd)
{
	OWNED(file) file = fd_get_any(t->fds, fd, NULL);
	return file ? change_directory(t, &file->path) : -EBADF;
}

long sys_chroot(struct task *t, gaddr text)
{
	OWNED_PATH(path);
	TRY(guest_path_resolve(t, AT_FDCWD, text, 0, &path));
	TRY(may_enter(t, &path));
	if (!cred_capable_in(t->cred, t->cred->user_ns, CAP_SYS_CHROOT))
		return -EPERM;
	fs_context_set_root(t->fs, &path);
	return 0;
}

long sys_umask(struct task *t, unsigned mask)
{
	return atomic_exchange(&t->fs->umask, mask & ACCESSPERMS);
}

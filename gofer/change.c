// The requests that change names and attributes. The Sentry has checked the guest's permissions;
// what we check is what a fallen Sentry must not get.
#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/cred.h"
#include "gofer/device.h"
#include "gofer/handles.h"
#include "gofer/overmounts.h"
#include "gofer/owner.h"
#include "gofer/protected.h"
#include "gofer/unix_socket.h"

// A set-id program would give its owner's rights to whichever host user runs it.
static mode_t mode_allowed(const struct target *file, mode_t mode)
{
	bool may_set_id = server.serves_engine || S_ISDIR(file->status.stx_mode);
	return mode & ALLPERMS & (may_set_id ? ALLPERMS : ~SET_ID_BITS);
}

static long create_regular(struct exchange *x, const struct target *parent, const char *name,
			   int how, struct target *out)
{
	long fd = TRY(HOST(openat(parent->fd.raw, name, how | O_CLOEXEC,
				  x->request.mode & ALLPERMS & ~SET_ID_BITS)));
	return target_of_new_file((hostfd){ (int)fd }, out);
}

static long create_symlink(struct cursor data, const struct target *parent, const char *name)
{
	char target[ABI_PATH_MAX];
	if (data.left >= sizeof target)
		return -ENAMETOOLONG;
	*(char *)mempcpy(target, data.at, data.left) = 0;
	return HOST(symlinkat(target, parent->fd.raw, name));
}

static long create_named(struct exchange *x, struct target *out)
{
	mode_t type = x->request.mode & S_IFMT;
	mode_t permissions = x->request.mode & ALLPERMS & ~SET_ID_BITS;
	int how =
		O_CREAT | O_EXCL | (x->request.flags & GOFER_CREATE_READ_ONLY ? O_RDONLY : O_RDWR);
	TARGET(parent);
	const char *name;
	TRY(target_of_parent(x->request.export, x->request.path, &name, &parent));
	if (type == S_IFREG)
		return create_regular(x, &parent, name, how, out);
	if (type == S_IFCHR || type == S_IFBLK)
		return device_create(&x->request, &parent, name, out);
	if (type == S_IFDIR)
		TRY(HOST(mkdirat(parent.fd.raw, name, permissions)));
	else if (type == S_IFLNK)
		TRY(create_symlink(x->request.data, &parent, name));
	else if (type == S_IFSOCK)
		TRY(unix_socket_create(&x->request, &parent, name, permissions));
	else if (type == S_IFIFO)
		TRY(HOST(mknodat(parent.fd.raw, name, type | permissions, 0)));
	else
		return -EPERM;
	TRY(target_of_child(&parent, name, out));
	return (out->status.stx_mode & S_IFMT) == type ? 0 : -ESTALE;
}

static long create_nameless(struct exchange *x, struct target *out)
{
	TARGET(directory);
	TRY(target_of_request(&x->request, &directory));
	return create_regular(x, &directory, ".", O_TMPFILE | O_RDWR, out);
}

// The set-id bits come last, so that the file is never set-id to us. The file exists by now, so a
// host that cannot change owners (NFS, FAT) gets it with the owner that it chose.
static long give_away(struct target *file, const struct gofer_request *request)
{
	struct owner owner = owner_of(&file->status, file->fd, "");
	bool differs = owner.uid != request->uid || owner.gid != request->gid;
	if (differs && owner_set(file, (struct owner){ request->uid, request->gid }) < 0)
		return 0;
	mode_t missing = mode_allowed(file, request->mode) & SET_ID_BITS & ~file->status.stx_mode;
	if (missing && !S_ISLNK(file->status.stx_mode))
		TRY(HOST(chmod(link_to(file->fd).path,
			       (file->status.stx_mode & ALLPERMS) | missing)));
	return differs || missing ? target_refresh(file) : 0;
}

long serve_create(struct exchange *x)
{
	TARGET(file);
	TRY(x->request.flags & GOFER_CREATE_NAMELESS ? create_nameless(x, &file)
						     : create_named(x, &file));
	protected_note_made(&x->request, &file);
	handle_keep(x->request.export, &file.status, file.fd, "");
	TRY(give_away(&file, &x->request));
	TRY(target_put_attrs(&file, &x->reply));
	if (!S_ISREG(file.status.stx_mode) || S_ISCHR(x->request.mode) || S_ISBLK(x->request.mode))
		return 0;
	if (x->request.flags & GOFER_CREATE_READER &&
	    target_open_again(&file, &x->request, x->reply_spares.fds) == 0)
		x->reply_spares.count = 1;
	x->reply_fd = hostfd_move(&file.fd);
	return 0;
}

long serve_link(struct exchange *x)
{
	TARGET(file);
	TARGET(parent);
	const char *name;
	TRY(target_of_request(&x->request, &file));
	TRY(target_of_parent(x->request.export, x->request.other, &name, &parent));
	// This follows only the link in /proc, even to a file that is itself a symlink.
	TRY(HOST(linkat(AT_FDCWD, link_to(file.fd).path, parent.fd.raw, name, AT_SYMLINK_FOLLOW)));
	TRY(target_refresh(&file));
	return target_put_attrs(&file, &x->reply);
}

// 0 if there is no such name.
static uint64_t handle_at(const struct target *parent, const char *name)
{
	struct statx status;
	return status_at(parent->fd, name, &status) < 0 ? 0 : handle_of(&status, parent->fd, name);
}

long serve_remove(struct exchange *x)
{
	TARGET(parent);
	const char *name;
	TRY(target_of_parent(x->request.export, x->request.path, &name, &parent));
	struct statx status;
	if (x->request.ino) {
		TRY(status_at(parent.fd, name, &status));
		if (status.stx_ino != x->request.ino)
			return -ESTALE;
	}
	uint64_t removed = x->request.flags & AT_REMOVEDIR ? handle_at(&parent, name) : 0;
	TRY(HOST(unlinkat(parent.fd.raw, name, (int)x->request.flags)));
	handle_forget(removed);
	return 0;
}

long serve_rename(struct exchange *x)
{
	// RENAME_WHITEOUT would make a device node.
	if (x->request.flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;
	TARGET(from);
	TARGET(to);
	const char *old_name, *new_name;
	TRY(target_of_parent(x->request.export, x->request.path, &old_name, &from));
	TRY(target_of_parent(x->request.export, x->request.other, &new_name, &to));
	if (is_pinned(from.fd, old_name) || is_pinned(to.fd, new_name))
		return -EBUSY;
	uint64_t replaced = x->request.flags ? 0 : handle_at(&to, new_name);
	TRY(HOST(renameat2(from.fd.raw, old_name, to.fd.raw, new_name, x->request.flags)));
	handle_forget(replaced);
	return 0;
}

// An open file saves the host a walk through /proc, but a descriptor may also be O_PATH.
static long set_mode(const struct target *file, mode_t mode)
{
	if (S_ISLNK(file->status.stx_mode))
		return -EOPNOTSUPP;
	long result = file->borrowed ? HOST(fchmod(file->fd.raw, mode)) : -EBADF;
	return result == -EBADF ? HOST(chmod(link_to(file->fd).path, mode)) : result;
}

static long set_times(const struct target *file, const struct timespec *times)
{
	long result = file->borrowed ? HOST(futimens(file->fd.raw, times)) : -EBADF;
	return result == -EBADF ? HOST(utimensat(AT_FDCWD, link_to(file->fd).path, times, 0))
				: result;
}

// No other flag: the rest change how the host stores or guards the file.
static long set_nodump(const struct target *file, bool nodump)
{
	OWNED_FD fd = HOSTFD_NONE;
	if (S_ISDIR(file->status.stx_mode))
		fd.raw = (int)TRY(HOST(openat(file->fd.raw, ".", O_RDONLY | O_CLOEXEC)));
	else
		TRY(target_open(file, O_RDONLY, &fd));
	int flags;
	TRY(HOST(ioctl(fd.raw, FS_IOC_GETFLAGS, &flags)));
	flags = nodump ? flags | FS_NODUMP_FL : flags & ~FS_NODUMP_FL;
	return HOST(ioctl(fd.raw, FS_IOC_SETFLAGS, &flags));
}

long serve_setattr(struct exchange *x)
{
	const struct gofer_request *request = &x->request;
	TARGET(file);
	TRY(target_of_request(request, &file));
	if (request->flags & GOFER_SET_SIZE) {
		TRY(target_disarm(&file));
		TRY(HOST(truncate(link_to(file.fd).path, (off_t)request->number)));
	}
	struct owner owner = { request->flags & GOFER_SET_UID ? request->uid : ID_NONE,
			       request->flags & GOFER_SET_GID ? request->gid : ID_NONE };
	if (request->flags & (GOFER_SET_UID | GOFER_SET_GID))
		TRY(owner_set(&file, owner));
	if (request->flags & GOFER_SET_MODE)
		TRY(set_mode(&file, device_host_mode(&file, mode_allowed(&file, request->mode))));
	if (request->flags & GOFER_SET_TIMES)
		TRY(set_times(&file, request->times));
	if (request->flags & GOFER_SET_NODUMP)
		TRY(set_nodump(&file, request->number));
	TRY(target_refresh(&file));
	return target_put_attrs(&file, &x->reply);
}

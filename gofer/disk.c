// The gofer's side of fs/disk: nameless files in a directory that is no export. If the disk is
// kept, there are also files whose names are numbers.
//
// Trust: no request carries a name, so a Sentry that has fallen can reach no file but its own,
//        and leave nothing on a disk that is not kept. One that is kept may come from anyone.
#include <fcntl.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "gofer/fd_tables.h"
#include "gofer/target.h"

// For a filesystem without O_TMPFILE, such as overlayfs before Linux 6.10.
static long create_and_unlink(void)
{
	uint64_t random;
	host_random(&random, sizeof random);
	char name[24];
	snprintf(name, sizeof name, "%016lx", random);
	long fd = TRY(
		HOST(openat(server.disk.raw, name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600)));
	unlinkat(server.disk.raw, name, 0);
	return fd;
}

static long create(struct exchange *x)
{
	long fd = HOST(openat(server.disk.raw, ".", O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600));
	x->reply_fd.raw = (int)TRY(fd == -EOPNOTSUPP ? create_and_unlink() : fd);
	return fd_tables_add(x->reply_fd);
}

static long open_read_only(struct exchange *x)
{
	OWNED_FD file = HOSTFD_NONE;
	TRY(fd_tables_fetch(x->request.number, &file));
	x->reply_fd.raw =
		(int)TRY(HOST(openat(AT_FDCWD, link_to(file).path, O_RDONLY | O_CLOEXEC)));
	return 0;
}

static long tell_space(struct exchange *x)
{
	struct statfs host;
	TRY(HOST(fstatfs(server.disk.raw, &host)));
	uint64_t unit = (uint64_t)host.f_frsize;
	struct gofer_disk_space space = { host.f_blocks * unit, host.f_bavail * unit };
	return put_bytes(&x->reply, &space, sizeof space);
}

// A hard link or a set-id file would let the Sentry change more than its own data.
static long open_kept(struct exchange *x, const char *name, int flags)
{
	flags |= O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
	OWNED_FD file = { (int)TRY(HOST(openat(server.disk.raw, name, flags, 0600))) };
	struct statx status;
	TRY(status_at(file, "", &status));
	if (!S_ISREG(status.stx_mode) || status.stx_nlink != 1 ||
	    status.stx_mode & (S_ISUID | S_ISGID))
		return -EIO;
	x->reply_fd = hostfd_move(&file);
	return 0;
}

static long flush(bool all)
{
	OWNED_FD directory = { (int)TRY(
		HOST(openat(server.disk.raw, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC))) };
	return HOST(all ? syncfs(directory.raw) : fsync(directory.raw));
}

static long serve_kept(struct exchange *x)
{
	char name[24];
	snprintf(name, sizeof name, "%lu", x->request.number);
	switch (x->request.flags) {
	case GOFER_DISK_OPEN_KEPT:
		return open_kept(x, name, O_RDWR | O_CREAT);
	case GOFER_DISK_OPEN_KEPT_READ_ONLY:
		return open_kept(x, name, O_RDONLY);
	case GOFER_DISK_REMOVE_KEPT:
		return HOST(unlinkat(server.disk.raw, name, 0));
	case GOFER_DISK_FLUSH_NAMES:
	case GOFER_DISK_FLUSH_ALL:
		return flush(x->request.flags == GOFER_DISK_FLUSH_ALL);
	default:
		return -EINVAL;
	}
}

long serve_disk(struct exchange *x)
{
	OWNED_FD removed = HOSTFD_NONE;
	if (server.disk.raw <= 0)
		return -ENODEV;
	switch (x->request.flags) {
	case GOFER_DISK_SPACE:
		return tell_space(x);
	case GOFER_DISK_CREATE:
		return create(x);
	case GOFER_DISK_OPEN:
		return fd_tables_fetch(x->request.number, &x->reply_fd);
	case GOFER_DISK_OPEN_READ_ONLY:
		return open_read_only(x);
	case GOFER_DISK_REMOVE:
		return fd_tables_remove(x->request.number, &removed);
	default:
		return server.disk_is_kept ? serve_kept(x) : -EINVAL;
	}
}

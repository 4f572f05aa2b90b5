// The gofer's side of fs/disk: nameless files in a directory that is no export.
//
// Trust: no request carries a name, so a Sentry that has fallen can leave nothing there, and can
//        reach no file but its own.
#include <fcntl.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "gofer/shelf.h"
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
	return shelf_add(x->reply_fd);
}

static long open_read_only(struct exchange *x)
{
	OWNED_FD file = HOSTFD_NONE;
	TRY(shelf_fetch(x->request.number, &file));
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
		return shelf_fetch(x->request.number, &x->reply_fd);
	case GOFER_DISK_OPEN_READ_ONLY:
		return open_read_only(x);
	case GOFER_DISK_REMOVE:
		return shelf_remove(x->request.number, &removed);
	default:
		return -EINVAL;
	}
}

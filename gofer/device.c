#include "gofer/device.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "gofer/xattr.h"

// It means nothing on a regular file, and spares us looking at the attributes of all the others.
#define MARK S_ISVTX
enum { RECORD_SIZE = 32 };

// An ordinary user can make a whiteout on Linux too.
static bool may_be_made(mode_t type, dev_t number)
{
	return server.serves_engine || (type == S_IFCHR && !number);
}

static long describe(const struct gofer_request *request, hostfd file)
{
	char record[RECORD_SIZE];
	int len = snprintf(record, sizeof record, "1 %c %u %u", S_ISCHR(request->mode) ? 'c' : 'b',
			   major(request->number), minor(request->number));
	TRY(HOST(setxattr(link_to(file).path, DEVICE_XATTR, record, (size_t)len, 0)));
	return HOST(setxattr(link_to(server.roots[request->export]).path, DEVICE_XATTR, "1", 1, 0));
}

long device_create(const struct gofer_request *request, const struct target *parent,
		   const char *name, struct target *out)
{
	if (!may_be_made(request->mode & S_IFMT, request->number))
		return -EPERM;
	OWNED_FD file = { (int)TRY(HOST(openat(parent->fd.raw, name, O_CREAT | O_EXCL | O_CLOEXEC,
					       (request->mode & ACCESSPERMS) | MARK))) };
	long result = describe(request, file);
	if (result == 0)
		return target_of_new_file(hostfd_move(&file), out);
	unlinkat(parent->fd.raw, name, 0);
	return result == -EOPNOTSUPP ? -EPERM : result;
}

// Gives its type, or 0 if the file stands for no device.
static mode_t device_of(const struct statx *status, hostfd at, const char *name, dev_t *number)
{
	if (!S_ISREG(status->stx_mode) || !(status->stx_mode & MARK) || status->stx_size)
		return 0;
	char record[RECORD_SIZE];
	xattr_read_text(at, name, DEVICE_XATTR, record, sizeof record);
	bool is_block = strncmp(record, "1 b ", 4) == 0;
	if (!is_block && strncmp(record, "1 c ", 4) != 0)
		return 0;
	char *end;
	unsigned long high = strtoul(record + 4, &end, 10), low = strtoul(end, &end, 10);
	if (*end || high > UINT32_MAX || low > UINT32_MAX)
		return 0;
	*number = makedev(high, low);
	mode_t type = is_block ? S_IFBLK : S_IFCHR;
	return may_be_made(type, *number) ? type : 0;
}

mode_t device_host_mode(const struct target *file, mode_t mode)
{
	return device_of(&file->status, file->fd, "", &(dev_t){ 0 }) ? mode | MARK : mode;
}

void device_show(const struct statx *status, hostfd at, const char *name, struct gofer_attrs *attrs)
{
	dev_t number;
	mode_t type = device_of(status, at, name, &number);
	if (!type)
		return;
	attrs->mode = type | (attrs->mode & ALLPERMS & ~MARK);
	attrs->rdev_major = major(number);
	attrs->rdev_minor = minor(number);
	attrs->blocks = 0;
}

bool export_may_have_devices(uint32_t export)
{
	return export < server.export_count &&
	       getxattr(link_to(server.roots[export]).path, DEVICE_XATTR, NULL, 0) >= 0;
}

#include "fs/dev/dev.h"

#include <linux/major.h>
#include <linux/random.h>
#include <sys/ioctl.h>

#include "fs/vfs/device.h"
#include "fs/vfs/snapshot.h"

enum { MINOR_NULL = 3, MINOR_ZERO = 5, MINOR_FULL = 7, MINOR_RANDOM = 8, MINOR_URANDOM = 9 };
enum { RANDOM_PIECE = 16 << 10, ENTROPY_BITS = 256 };

static long read_nothing(struct file *file, struct iobuf *buf, off_t pos)
{
	return 0;
}

// A guest can ask for 2 GiB at once, so these stop early for a signal, as on Linux.
static long fill(struct iobuf *buf, long (*fill_piece)(struct iobuf *buf))
{
	long done = 0;
	while (buf->left && !(done && waiter_has_signal(waiter_current()))) {
		long got = fill_piece(buf);
		if (got < 0)
			return done ? done : got;
		done += got;
	}
	return done;
}

static long zero_piece(struct iobuf *buf)
{
	return iobuf_zero(buf, 1 << 20);
}

static long random_piece(struct iobuf *buf)
{
	char bytes[RANDOM_PIECE];
	size_t len = MIN(buf->left, sizeof bytes);
	host_random(bytes, len);
	return iobuf_write(buf, bytes, len);
}

static long read_zeros(struct file *file, struct iobuf *buf, off_t pos)
{
	return fill(buf, zero_piece);
}

static long read_random(struct file *file, struct iobuf *buf, off_t pos)
{
	return fill(buf, random_piece);
}

static long write_away(struct file *file, struct iobuf *buf, off_t *pos, bool append)
{
	return (long)iobuf_skip(buf, buf->left);
}

static long write_no_space(struct file *file, struct iobuf *buf, off_t *pos, bool append)
{
	return -ENOSPC;
}

static long seek_nowhere(struct file *file, off_t offset, int whence)
{
	return 0;
}

static long map_zeros(struct file *file, bool may_write, struct host_file **out)
{
	return FILE_MAP_ANONYMOUS;
}

static uint32_t random_poll(struct file *file)
{
	return POLLIN | POLLRDNORM;
}

static long random_ioctl(struct file *file, unsigned request, uint64_t value, struct iobuf *memory)
{
	switch (request) {
	case RNDGETENTCNT:
		return ioctl_put(memory, &(int){ ENTROPY_BITS }, sizeof(int));
	case RNDADDTOENTCNT:
	case RNDADDENTROPY:
	case RNDZAPENTCNT:
	case RNDCLEARPOOL:
	case RNDRESEEDCRNG:
		return -EPERM; // the pool is the host's
	default:
		return -EINVAL;
	}
}

static long memory_device_open(struct file *file)
{
	static const struct file_ops by_minor[] = {
		[MINOR_NULL] = { .saved_as = &reopened_kind,
				 .pread = read_nothing,
				 .pwrite = write_away,
				 .seek = seek_nowhere,
				 .never_splices_out = true },
		[MINOR_ZERO] = { .saved_as = &reopened_kind,
				 .pread = read_zeros,
				 .pwrite = write_away,
				 .seek = seek_nowhere,
				 .map = map_zeros },
		[MINOR_FULL] = { .saved_as = &reopened_kind,
				 .pread = read_zeros,
				 .pwrite = write_no_space,
				 .seek = seek_nowhere,
				 .writes_singly = true },
		[MINOR_RANDOM] = { .saved_as = &reopened_kind,
				   .pread = read_random,
				   .pwrite = write_away,
				   .seek = seek_nowhere,
				   .poll = random_poll,
				   .ioctl = random_ioctl },
		[MINOR_URANDOM] = { .saved_as = &reopened_kind,
				    .pread = read_random,
				    .pwrite = write_away,
				    .seek = seek_nowhere,
				    .ioctl = random_ioctl },
	};
	const struct file_ops *ops = &by_minor[minor(file->inode->attr.rdev)];
	if (!ops->pread)
		return -ENXIO;
	file->ops = ops;
	return 0;
}

long dev_populate(struct inode *dir)
{
	static struct char_device memory_devices = { MEM_MAJOR, 0, MINOR_URANDOM + 1,
						     memory_device_open };
	static const struct {
		const char *name;
		mode_t mode;
		unsigned major, minor;
		const char *target;
	} entries[] = {
		{ "null", S_IFCHR | 0666, MEM_MAJOR, MINOR_NULL },
		{ "zero", S_IFCHR | 0666, MEM_MAJOR, MINOR_ZERO },
		{ "full", S_IFCHR | 0666, MEM_MAJOR, MINOR_FULL },
		{ "random", S_IFCHR | 0666, MEM_MAJOR, MINOR_RANDOM },
		{ "urandom", S_IFCHR | 0666, MEM_MAJOR, MINOR_URANDOM },
		{ "tty", S_IFCHR | 0666, TTYAUX_MAJOR, 0 },
		{ "fd", S_IFLNK | 0777, .target = "/proc/self/fd" },
		{ "stdin", S_IFLNK | 0777, .target = "/proc/self/fd/0" },
		{ "stdout", S_IFLNK | 0777, .target = "/proc/self/fd/1" },
		{ "stderr", S_IFLNK | 0777, .target = "/proc/self/fd/2" },
		{ "ptmx", S_IFLNK | 0777, .target = "pts/ptmx" },
		{ "pts", S_IFDIR | 0755 },
		{ "shm", S_IFDIR | 01777 },
		{ "mqueue", S_IFDIR | 01777 },
	};
	char_device_register(&memory_devices);
	for (size_t i = 0; i < ARRAY_SIZE(entries); i++) {
		struct new_inode spec = { .mode = entries[i].mode,
					  .rdev = makedev(entries[i].major, entries[i].minor),
					  .target = entries[i].target,
					  .open_flags = -1 };
		OWNED(inode) made = NULL;
		TRY(dir->ops->create(dir, entries[i].name, &spec, &made));
	}
	return 0;
}

#include "fs/host/io.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/abi.h"

// A large piece still fits the processor's cache between its two copies.
enum { SMALL_PIECE = 16 << 10, LARGE_PIECE = 256 << 10 };

struct bounce {
	char *data, *heap;
	size_t size;
	char small[SMALL_PIECE];
};

static void bounce_free(struct bounce *bounce)
{
	mem_free(bounce->heap);
}

// With an account, it is as large as the transfer. The guest's own copy is in memory too, so it
// takes only a part of the room.
static void bounce_init(struct bounce *bounce, size_t wanted, struct account *account)
{
	size_t whole = account ? MIN(wanted, account_room(account, USE_FILE_DATA) / 4) : 0;
	bounce->heap = whole > LARGE_PIECE ? mem_alloc_raw(account, whole) : NULL;
	wanted = bounce->heap ? whole : MIN(wanted, (size_t)LARGE_PIECE);
	if (!bounce->heap && wanted > SMALL_PIECE)
		bounce->heap = mem_alloc_raw(&kernel_account, wanted);
	bounce->data = bounce->heap ? bounce->heap : bounce->small;
	bounce->size = bounce->heap ? wanted : SMALL_PIECE;
}

// Not libc's wrappers, which fall back to calls that the filter lacks.
static long transfer(long nr, hostfd fd, struct iovec piece, off_t pos, long done, int flags)
{
	off_t at = pos == HOST_POSITION ? pos : pos + done;
	return HOST(syscall(nr, fd.raw, &piece, 1, at, 0, (long)flags));
}

// One piece of our own memory needs no bounce.
static bool is_direct(const struct iobuf *buf)
{
	return !buf->copy && !buf->spans && buf->left;
}

static long transfer_directly(long nr, hostfd fd, struct iobuf *buf, off_t pos, int flags)
{
	struct iovec rest = { (void *)(buf->only.address + buf->offset), buf->left };
	return (long)iobuf_skip(buf, (size_t)TRY(transfer(nr, fd, rest, pos, 0, flags)));
}

long host_read(hostfd fd, struct iobuf *buf, off_t pos, int flags)
{
	if (is_direct(buf))
		return transfer_directly(SYS_preadv2, fd, buf, pos, flags);
	UNZEROED CLEANUP(bounce_free) struct bounce bounce;
	bounce_init(&bounce, buf->left, NULL);
	long done = 0;
	while (buf->left) {
		struct iovec piece = { bounce.data, MIN(buf->left, bounce.size) };
		long got = transfer(SYS_preadv2, fd, piece, pos, done, flags);
		if (got > 0)
			got = iobuf_write(buf, bounce.data, (size_t)got);
		if (got < 0)
			return done ? done : got;
		done += got;
		if ((size_t)got < piece.iov_len)
			break;
	}
	return done;
}

long host_write_whole(struct account *account, hostfd fd, struct iobuf *buf, off_t pos, int flags)
{
	if (is_direct(buf))
		return transfer_directly(SYS_pwritev2, fd, buf, pos, flags);
	UNZEROED CLEANUP(bounce_free) struct bounce bounce;
	bounce_init(&bounce, buf->left, account);
	long done = 0;
	while (buf->left) {
		long got = iobuf_read(buf, bounce.data, bounce.size);
		if (got < 0)
			return done ? done : got;
		struct iovec piece = { bounce.data, (size_t)got };
		long wrote = transfer(SYS_pwritev2, fd, piece, pos, done, flags);
		iobuf_rewind(buf, (size_t)(got - MAX(wrote, 0L)));
		if (wrote < 0)
			return done ? done : wrote;
		done += wrote;
		if ((size_t)wrote < bounce.size)
			break;
	}
	return done;
}

long host_write(hostfd fd, struct iobuf *buf, off_t pos, int flags)
{
	return host_write_whole(NULL, fd, buf, pos, flags);
}

// Others may append at any time, so only the descriptor's offset says where this one went.
long host_append(struct account *account, hostfd fd, struct iobuf *buf, off_t *pos)
{
	long wrote = TRY(host_write_whole(account, fd, buf, HOST_POSITION, RWF_APPEND));
	*pos = MAX(HOST(lseek(fd.raw, 0, SEEK_CUR)) - wrote, 0L);
	return wrote;
}

// Linux flushes at the close of each descriptor, not only of the last.
long host_flush(hostfd fd)
{
	int copy = fcntl(fd.raw, F_DUPFD_CLOEXEC, 0);
	return HOST(copy < 0 ? fsync(fd.raw) : close(copy));
}

// By way of a mapping, which spares the filter a call. The host reads no more than its window for
// one piece of advice.
void host_read_ahead(hostfd fd, off_t offset, off_t len)
{
	enum { USUAL_WINDOW = 128 << 10, MOST = 256 << 20 };
	struct stat status;
	if (offset < 0 || host_status(fd, &status) < 0 || offset >= status.st_size)
		return;
	off_t start = ALIGN_DOWN(offset, (off_t)ABI_PAGE);
	len = MIN(MIN(len ?: MOST, (off_t)MOST), status.st_size - offset);
	size_t size = (size_t)(offset - start + len);
	char *view = mmap(NULL, size, PROT_NONE, MAP_PRIVATE, fd.raw, start);
	if (view == MAP_FAILED)
		return;
	for (size_t done = 0; done < size; done += USUAL_WINDOW)
		madvise(view + done, MIN(size - done, (size_t)USUAL_WINDOW), MADV_WILLNEED);
	munmap(view, size);
}

long host_status(hostfd fd, struct stat *out)
{
	return HOST(syscall(SYS_fstat, fd.raw, out));
}

void attr_from_host(struct attr *attr, const struct stat *status)
{
	WRITE_ONCE(attr->mode, status->st_mode);
	WRITE_ONCE(attr->nlink, (uint32_t)status->st_nlink);
	attr->size = status->st_size;
	attr->blocks = status->st_blocks;
	attr->atime = status->st_atim;
	attr->mtime = status->st_mtim;
	attr->ctime = status->st_ctim;
}

// Filesystems without a device have major 0, both the host's and ours.
dev_t dev_from_host(uint64_t dev)
{
	enum { HOST_ANONYMOUS_MAJOR = 4095 };
	return major(dev) ? dev : makedev(HOST_ANONYMOUS_MAJOR, minor(dev));
}

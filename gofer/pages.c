// Which pages the host has in memory, of a file or a stub whose descriptor the Sentry holds.
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "gofer/target.h"

// The page cache of a file that the sandbox only reads would tell it what others on the host do.
static long check_is_sandboxs(const struct gofer_request *request)
{
	struct statx status, disk = { 0 };
	struct statfs mount;
	TRY(request->fd ? status_at(*request->fd, "", &status) : -EBADF);
	TRY(HOST(fstatfs(request->fd->raw, &mount)));
	if (!S_ISREG(status.stx_mode) || mount.f_flags & ST_RDONLY)
		return -EPERM;
	if (server.disk.raw)
		TRY(status_at(server.disk, "", &disk));
	TARGET(target);
	return makedev(status.stx_dev_major, status.stx_dev_minor) == server.memfd_dev ||
			       status.stx_mnt_id == disk.stx_mnt_id ||
			       target_of_request(request, &target) == 0
		       ? 0
		       : -EPERM;
}

long serve_cached(struct exchange *x)
{
	TRY(check_is_sandboxs(&x->request));
	unsigned char cached[ABI_PAGE];
	size_t pages = MIN((size_t)x->request.mode, sizeof cached), len = pages * ABI_PAGE;
	void *mapping = (void *)TRY(HOST(mmap(NULL, len, PROT_NONE, MAP_PRIVATE, x->request.fd->raw,
					      (off_t)x->request.number)));
	long result = HOST(mincore(mapping, len, cached));
	munmap(mapping, len);
	return result ?: put_bytes(&x->reply, cached, pages);
}

long serve_cachestat(struct exchange *x)
{
	TRY(check_is_sandboxs(&x->request));
	uint64_t range[2], counts[5];
	TRY(cur_bytes(&x->request.data, range, sizeof range));
	TRY(HOST(syscall(HOST_CACHESTAT, x->request.fd->raw, range, counts, 0)));
	return put_bytes(&x->reply, counts, sizeof counts);
}

// PAGEMAP_SCAN came with Linux 6.7.
long serve_next_page(struct exchange *x)
{
	enum { IS_PRESENT = 1 << 3, IS_SWAPPED = 1 << 4 };
	struct {
		uint64_t start, end, categories;
	} found = { .start = ABI_USER_TOP };
	struct {
		uint64_t size, flags, start, end, walk_end, found, found_count, most_pages;
		uint64_t inverted, all_of, any_of, told;
	} scan = { sizeof scan,
		   .start = x->request.number,
		   .end = found.start,
		   .found = (uintptr_t)&found,
		   .found_count = 1,
		   .most_pages = 1,
		   .any_of = IS_PRESENT | IS_SWAPPED,
		   .told = IS_PRESENT | IS_SWAPPED };
	TRY(x->request.fd ? HOST(ioctl(x->request.fd->raw, HOST_PAGEMAP_SCAN, &scan)) : -EBADF);
	return put_bytes(&x->reply, &found.start, sizeof found.start);
}

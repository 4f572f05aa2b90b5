// The calls that make, move and remove mappings.
#include "platform/shortcuts.h"
#include "platform/stub/published.h"
#include "sentry/fd/fdtable.h"
#include "sentry/mm/secret.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/fds.h"
#include "sentry/uaccess/copy.h"

// What MAP_SHARED_VALIDATE accepts.
#define MAP_KNOWN                                                                                \
	(MAP_TYPE | MAP_FIXED | MAP_ANONYMOUS | MAP_32BIT | MAP_GROWSDOWN | MAP_DENYWRITE |      \
	 MAP_EXECUTABLE | MAP_LOCKED | MAP_NORESERVE | MAP_POPULATE | MAP_NONBLOCK | MAP_STACK | \
	 MAP_HUGETLB)

static long check_map_flags(struct task *t, unsigned flags)
{
	unsigned type = flags & MAP_TYPE;
	if ((flags & MAP_LOCKED) && !task_limit(t, RLIMIT_MEMLOCK) &&
	    !cred_capable(t->cred, CAP_IPC_LOCK))
		return -EPERM;
	if (flags & MAP_HUGETLB) // as on a host that has reserved none
		return flags & MAP_ANONYMOUS ? -ENOMEM : -EINVAL;
	if (type == MAP_SHARED_VALIDATE && !(flags & MAP_ANONYMOUS))
		return flags & ~MAP_KNOWN ? -EOPNOTSUPP : 0;
	return type == MAP_SHARED || type == MAP_PRIVATE ? 0 : -EINVAL;
}

static bool is_taken(struct mm *mm, uint64_t start, uint64_t len)
{
	GUARD(&mm->lock);
	return len <= GUEST_TOP && start <= GUEST_TOP - len &&
	       !range_is_free(mm, start, start + len);
}

static struct published_fd published_fd_of(struct task *t, int fd)
{
	const struct published *published = space_published(t->mm->space);
	if (!published || fd < 0 || fd >= PUBLISHED_FDS ||
	    !guest_thread_answers(t->thread)->has_table)
		return (struct published_fd){ 0 };
	return (struct published_fd){ true, (uint32_t)fd, fd_serial(published->fds[fd].word) };
}

long sys_mmap(struct task *t, gaddr address, size_t len, unsigned prot, unsigned flags, int fd,
	      off_t offset)
{
	if (offset % (off_t)ABI_PAGE)
		return -EINVAL;
	struct published_fd published = published_fd_of(t, fd); // first, as it may change
	OWNED(file) file = flags & MAP_ANONYMOUS ? NULL : fd_get(t->fds, fd);
	if (!file && !(flags & MAP_ANONYMOUS))
		return -EBADF;
	if (!len)
		return -EINVAL;
	len = (size_t)TRY(range_end(gaddr_of(0), len));
	off_t end;
	if (file && (offset < 0 || add_overflows(offset, len, &end)))
		return -EOVERFLOW;
	if ((flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) && address.raw % ABI_PAGE)
		return -EINVAL;
	if (flags & MAP_FIXED_NOREPLACE && is_taken(t->mm, address.raw, len)) // before other faults
		return -EEXIST;
	TRY(check_map_flags(t, flags));
	struct map_request request = { ALIGN_DOWN(address.raw, ABI_PAGE),
				       len,
				       prot_for_personality(prot, t->personality),
				       flags,
				       file,
				       (uint64_t)offset,
				       .timing = IN_REPLY,
				       .delegates = true,
				       .fd = published };
	long result = mm_map(MM_CALLER(t), &request);
	// Linux asks a socket only when it has cleared the place.
	if (result == -ENODEV && flags & MAP_FIXED && file && inode_type(file->inode) == S_IFSOCK)
		IGNORE(sys_munmap(t, address, len));
	return result;
}

long sys_munmap(struct task *t, gaddr address, size_t len)
{
	long end = range_end(address, len);
	if (!len || end < 0 || end > (long)ABI_USER_TOP)
		return -EINVAL;
	// The stub's part of the address space holds nothing of the guest's.
	return address.raw < GUEST_TOP
		       ? mm_unmap(MM_CALLER(t), address.raw, MIN(end, GUEST_TOP), IN_REPLY)
		       : 0;
}

// Gives the file of the shared mappings that cover the range, if it is all one.
static struct file *shared_file_of(struct mm *mm, uint64_t start, uint64_t end, int *prot)
{
	GUARD(&mm->lock);
	const struct vma *first = vma_at(mm, start);
	if (!first || !first->file || range_mapped_until(mm, start, end) < end)
		return NULL;
	VMA_FOR_EACH(vma, mm, start, end)
		if (!vma->shared || vma->file != first->file || vma->prot != first->prot)
			return NULL;
	*prot = first->prot;
	return file_get(first->file);
}

long sys_remap_file_pages(struct task *t, gaddr address, size_t len, uint64_t prot, uint64_t page,
			  unsigned flags)
{
	struct map_request request = { ALIGN_DOWN(address.raw, ABI_PAGE), ALIGN_DOWN(len, ABI_PAGE),
				       .flags = MAP_SHARED | MAP_FIXED };
	if (prot || !request.len || !guest_range_is_valid(address, len) ||
	    page > (INT64_MAX - len) / ABI_PAGE)
		return -EINVAL;
	OWNED(file)
	file = shared_file_of(t->mm, request.address, request.address + request.len, &request.prot);
	request.file = file;
	request.offset = page * ABI_PAGE;
	return file ? MIN(mm_map(MM_CALLER(t), &request), 0L) : -EINVAL;
}

long sys_mremap(struct task *t, gaddr old, size_t len, size_t new_len, unsigned flags, gaddr new)
{
	struct remap r = { old.raw, ALIGN_UP(len, ABI_PAGE), new.raw, ALIGN_UP(new_len, ABI_PAGE),
			   flags };
	if (flags & ~(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP) || r.start % ABI_PAGE ||
	    !r.new_len || r.new_len > ABI_USER_TOP)
		return -EINVAL;
	if (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) {
		if (!(flags & MREMAP_MAYMOVE) || r.new_start % ABI_PAGE ||
		    r.new_start > ABI_USER_TOP - r.new_len)
			return -EINVAL;
		if ((flags & MREMAP_DONTUNMAP) && r.len != r.new_len)
			return -EINVAL;
		if (r.new_start < r.start + MAX(r.len, ABI_PAGE) &&
		    r.start < r.new_start + r.new_len)
			return -EINVAL;
	}
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	return mm_remap(MM_CALLER(t), r);
}

long sys_brk(struct task *t, gaddr wanted)
{
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	mm_move_break(MM_CALLER(t), wanted.raw,
		      PROT_READ | PROT_WRITE |
			      (t->personality & READ_IMPLIES_EXEC ? PROT_EXEC : 0));
	mm_delegate(MM_CALLER(t));
	return (long)mm->layout.brk;
}

long sys_memfd_secret(struct task *t, unsigned flags)
{
	OWNED(file) file = NULL;
	TRY(flags & ~O_CLOEXEC ? -EINVAL : secret_file_new(t->account, t->cred, &file));
	return fd_install(t, file, flags);
}

// Making and removing mappings: mmap, munmap, and stacks that grow.

#include "sentry/fd/fdtable.h"
#include "sentry/machine.h"
#include "sentry/mm/map.h"
#include "sentry/mm/patch.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

// What MAP_SHARED_VALIDATE accepts.
#define MAP_KNOWN                                                                                \
	(MAP_TYPE | MAP_FIXED | MAP_ANONYMOUS | MAP_32BIT | MAP_GROWSDOWN | MAP_DENYWRITE |      \
	 MAP_EXECUTABLE | MAP_LOCKED | MAP_NORESERVE | MAP_POPULATE | MAP_NONBLOCK | MAP_STACK | \
	 MAP_HUGETLB)
#define STACK_GUARD_GAP (256 * ABI_PAGE)
#define STACK_GROWTH (256UL << 10)
#define SHARED_MEMFD_MIN (1UL << 20)

static long attach_file(struct vma *vma, struct file *file, unsigned flags)
{
	if (vma->shared && !file->writable)
		vma->max_prot &= ~PROT_WRITE;
	if (!file->readable || (vma->prot & ~vma->max_prot))
		return -EACCES;
	if (file_mount_flags(file) & MS_NOEXEC)
		vma->max_prot &= ~PROT_EXEC;
	if (vma->prot & ~vma->max_prot)
		return -EPERM;
	bool may_write = vma->shared && (vma->max_prot & PROT_WRITE);
	long result = file_mmap(file, may_write, &vma->backing);
	if (result == -EPERM && may_write && !(vma->prot & PROT_WRITE)) { // sealed
		vma->max_prot &= ~PROT_WRITE;
		result = file_mmap(file, false, &vma->backing);
	}
	if (TRY(result) != FILE_MAP_ANONYMOUS)
		vma->file = file_get(file);
	return flags & MAP_GROWSDOWN ? -EINVAL : 0;
}

// Shared memory stays resident when no process has it in its page tables. In a memfd, a limit that
// is enforced by sampling can still count it. The host maps anonymously what is too small to be
// worth a descriptor, or so large that its overcommit policy must decide.
static struct host_file *shared_memory_new(struct account *account, const struct vma *vma,
					   uint64_t len)
{
	hostfd memfd;
	if (len < SHARED_MEMFD_MIN || (len > machine.memory && !vma->no_reserve) ||
	    host_memfd("shared", len, &memfd) < 0)
		return NULL;
	return host_file_new(account, memfd);
}

long vma_from_request(struct mm *mm, const struct map_request *request, struct vma **out)
{
	struct vma model = {
		.prot = request->prot & PROT_ANY,
		.max_prot = PROT_ANY,
		.shared = (request->flags & MAP_TYPE) != MAP_PRIVATE,
		.locked = request->flags & MAP_LOCKED,
		.grows_down = request->flags & MAP_GROWSDOWN,
		.no_reserve = request->flags & MAP_NORESERVE,
		.page_advice = request->flags & MAP_STACK ? MADV_NOHUGEPAGE : 0,
		.kind = request->kind,
	};
	OWNED(vma) vma = vma_new(mm, &model);
	if (!vma)
		return -ENOMEM;
	if (request->file)
		TRY(attach_file(vma, request->file, request->flags));
	else if (vma->shared && vma->grows_down)
		return -EINVAL;
	if (vma->shared && !vma->file)
		vma->backing = shared_memory_new(mm->account, vma, request->len);
	static _Atomic uint64_t shared_count;
	vma->shared_id = vma->shared && !vma->file ? 2 * shared_count++ + 1 : 0;
	vma->offset = vma->file ? request->offset : 0;
	*out = MOVE(vma);
	return 0;
}

struct change change_for_vma(const struct vma *vma, unsigned map_flags)
{
	int flags = (vma->shared ? MAP_SHARED : MAP_PRIVATE) |
		    (vma->no_reserve ? MAP_NORESERVE : 0) |
		    (vma->page_advice == MADV_NOHUGEPAGE ? MAP_STACK : 0) |
		    (int)(map_flags & MAP_POPULATE);
	return (struct change){ CHANGE_MAP, vma->start,	  vma->end - vma->start,      vma->prot,
				flags,	    vma->backing, vma->file ? vma->offset : 0 };
}

long mm_check_limits(struct task *t, const struct vma *vma, uint64_t added)
{
	const struct mm *mm = t->mm;
	if (vma->locked && mm->locked_bytes + added > task_limit(t, RLIMIT_MEMLOCK) &&
	    !cred_capable(t->cred, CAP_IPC_LOCK))
		return -EAGAIN;
	if (mm->vma_count >= VMAS_MAX || mm->mapped_bytes + added > task_limit(t, RLIMIT_AS))
		return -ENOMEM;
	// As on Linux, a soft limit of 0 leaves the hard one in force, for Valgrind's sake.
	uint64_t data_limit =
		task_limit(t, RLIMIT_DATA) ?: READ_ONCE(t->process->limits[RLIMIT_DATA].rlim_max);
	return vma_is_data(vma) && mm->data_bytes + added > data_limit ? -ENOMEM : 0;
}

static uint64_t bytes_unmapped(struct mm *mm, uint64_t start, uint64_t end)
{
	uint64_t bytes = end - start;
	VMA_FOR_EACH(vma, mm, start, end)
		bytes -= vma_is_hidden(vma) ? 0 : MIN(vma->end, end) - MAX(vma->start, start);
	return bytes;
}

long range_replace(struct task *t, const struct change *change, enum timing timing)
{
	uint64_t start = change->address, end = start + change->len;
	struct change told = *change;
	VMA_FOR_EACH(vma, t->mm, start, end) {
		if (vma->sealed)
			return -EPERM;
		told.closes_file |= !change->file && guest_thread_holds(t->thread, vma->backing);
	}
	patches_forget(t, start, end, true);
	long result = range_isolate(t->mm, start, end) ?: mm_tell_stub(t, &told, timing);
	if (result < 0)
		range_merge(t->mm, start, end);
	return result;
}

long mm_map_in_turn(struct task *t, struct vma **vma, unsigned map_flags, enum timing timing)
{
	TRY(mm_check_limits(t, *vma, bytes_unmapped(t->mm, (*vma)->start, (*vma)->end)));
	bool fills = (*vma)->locked && !t->mm->lock_on_fault;
	struct change change = change_for_vma(*vma, map_flags | (fills ? MAP_POPULATE : 0));
	TRY(range_replace(t, &change, timing));
	vma_install(t->mm, MOVE(*vma));
	return 0;
}

long mm_unmap_in_turn(struct task *t, uint64_t start, uint64_t end, enum timing timing)
{
	const struct vma *first = vma_from_locked(t->mm, start);
	if (!first || first->start >= end)
		return 0;
	TRY(range_replace(t, &(struct change){ CHANGE_UNMAP, start, end - start }, timing));
	range_remove(t->mm, start, end);
	return 0;
}

long mm_map(struct task *t, const struct map_request *request)
{
	OWNED(vma) vma = NULL;
	TRY(vma_from_request(t->mm, request, &vma));
	HELD_TURN(mm);
	TRY(mm_take_turn(t->mm, &mm));
	long address = TRY(mm_place(mm, request));
	vma->start = (uint64_t)address;
	vma->end = vma->start + request->len;
	vma->locked |= mm->lock_future;
	TRY(mm_map_in_turn(t, &vma, request->flags, request->timing));
	return address;
}

static long unmap(struct task *t, uint64_t start, uint64_t end, enum timing timing)
{
	HELD_TURN(mm);
	TRY(mm_take_turn(t->mm, &mm));
	return mm_unmap_in_turn(t, start, end, timing);
}

long mm_unmap(struct task *t, uint64_t start, uint64_t len)
{
	return unmap(t, start, start + len, AT_ONCE);
}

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

long sys_mmap(struct task *t, gaddr address, size_t len, unsigned prot, unsigned flags, int fd,
	      off_t offset)
{
	if (offset % (off_t)ABI_PAGE)
		return -EINVAL;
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
				       (int)prot,
				       flags,
				       file,
				       (uint64_t)offset,
				       .timing = IN_REPLY };
	long result = mm_map(t, &request);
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
	return address.raw < GUEST_TOP ? unmap(t, address.raw, MIN(end, GUEST_TOP), IN_REPLY) : 0;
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
	return file ? MIN(mm_map(t, &request), 0L) : -EINVAL;
}

bool mm_grow_stack(struct task *t, uint64_t address)
{
	HELD_TURN(mm);
	if (mm_take_turn(t->mm, &mm) < 0)
		return false;
	const struct vma *stack = vma_from_locked(mm, address);
	if (!stack || !stack->grows_down || stack->start <= address)
		return false;
	uint64_t limit = ALIGN_DOWN(MIN(task_limit(t, RLIMIT_STACK), stack->end), ABI_PAGE);
	uint64_t floor = MAX(stack->end - limit, stack->start - stack->gap + STACK_GUARD_GAP);
	if (address < floor)
		return false;
	OWNED(vma) below = vma_new(mm, stack);
	if (!below)
		return false;
	below->end = stack->start;
	below->start =
		MAX(ALIGN_DOWN(address, stack->kind == VMA_STACK ? STACK_GROWTH : ABI_PAGE), floor);
	return mm_map_in_turn(t, &below, 0, AT_ONCE) == 0;
}

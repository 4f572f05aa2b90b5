// Making and removing mappings: mmap, munmap, and stacks that grow.

#include "fs/host/shared_memory.h"
#include "fs/tmpfs/tmpfs.h"
#include "sentry/mm/map.h"
#include "sentry/mm/patch.h"
#include "sentry/mm/resident.h"
#include "sentry/mm/secret.h"

#define STACK_GUARD_GAP (256 * ABI_PAGE)
#define STACK_GROWTH (256UL << 10)
#define SHARED_MEMFD_MIN (1UL << 20)

static long attach_file(struct vma *vma, struct file *file, unsigned flags)
{
	if (vma->shared && file->writable && inode_has_flag(file->inode, INODE_APPEND))
		return -EACCES;
	if (vma->shared && !file->writable)
		vma->max_prot &= ~PROT_WRITE;
	if (!file->readable || (vma->prot & ~vma->max_prot))
		return -EACCES;
	if (file_mount_flags(file) & MS_NOEXEC)
		vma->max_prot &= ~PROT_EXEC;
	if (vma->prot & ~vma->max_prot)
		return -EPERM;
	// With pages of its own it could not move to the copy that a writer is about to
	// make.
	if (vma_may_get_own_pages(vma) && file->inode->writers > 0 && file->ops->copy_up)
		TRY(file->ops->copy_up(file));
	bool may_write = vma->shared && (vma->max_prot & PROT_WRITE);
	long result = file_mmap(file, may_write, &vma->backing);
	if (result == -EPERM && may_write && !(vma->prot & PROT_WRITE)) { // sealed
		vma->max_prot &= ~PROT_WRITE;
		result = file_mmap(file, false, &vma->backing);
	}
	if (TRY(result) != FILE_MAP_ANONYMOUS)
		vma->file = file_get_for_mapping(file);
	vma->maps_lower = result == FILE_MAP_LOWER && !vma_may_get_own_pages(vma);
	return flags & MAP_GROWSDOWN ? -EINVAL : 0;
}

// Shared memory stays resident when no process has it in its page tables. In a memfd, a limit that
// is enforced by sampling can still count it. The host maps anonymously what is too small to be
// worth a descriptor, or so large that its overcommit policy must decide.
static struct host_file *shared_backing_new(struct account *account, const struct vma *vma,
					    uint64_t len)
{
	struct host_file *memfd;
	if (len < SHARED_MEMFD_MIN || (len > machine.memory && !vma->no_reserve) ||
	    shared_memory_new(account, "shared", len, &memfd) < 0)
		return NULL;
	return memfd;
}

uint64_t shared_id_new(void)
{
	static _Atomic uint64_t count;
	return 2 * count++ + 1;
}

struct vma vma_model(const struct map_request *request)
{
	return (struct vma){
		.prot = request->prot & PROT_ANY,
		.max_prot = PROT_ANY,
		.shared = (request->flags & MAP_TYPE) != MAP_PRIVATE,
		.locked = request->flags & MAP_LOCKED,
		.grows_down = request->flags & MAP_GROWSDOWN,
		.no_reserve = request->flags & MAP_NORESERVE,
		.page_advice = request->flags & MAP_STACK ? MADV_NOHUGEPAGE : 0,
		.kind = request->kind,
	};
}

long vma_from_request(struct mm *mm, const struct map_request *request, struct vma **out)
{
	struct vma model = vma_model(request);
	OWNED(vma) vma = vma_new(mm, &model);
	if (!vma)
		return -ENOMEM;
	vma->offset = request->file ? request->offset : 0;
	if (request->file && request->file->ops->locate)
		vma->offset = (uint64_t)TRY(
			request->file->ops->locate(request->file, request->offset, request->len));
	if (request->file)
		TRY(attach_file(vma, request->file, request->flags));
	else if (vma->shared && vma->grows_down)
		return -EINVAL;
	vma->prot = vma_prot_asked(vma, request->prot);
	if (vma->kind != VMA_STACK && mm_denies_exec(mm, vma->prot, vma->prot))
		return -EACCES;
	if (vma_is_secret(vma))
		TRY(vma_keep_secret(vma));
	if (vma->shared && !vma->file)
		vma->backing = shared_backing_new(mm->account, vma, request->len);
	vma->shared_id = vma->shared && !vma->file ? shared_id_new() : 0;
	vma->is_metered =
		vma->shared && vma->max_prot & PROT_WRITE && vma->file &&
		vma->file->ops == &tmpfs_file_ops &&
		!tmpfs_promise_pages(vma->file->layer, (off_t)(vma->offset + request->len));
	*out = MOVE(vma);
	return 0;
}

long mm_add_vdso(struct mm *mm)
{
	struct vma *vdso = vma_new(mm, &(struct vma){ .start = STUB_VDSO,
						      .end = STUB_VDSO + STUB_VDSO_SIZE,
						      .prot = PROT_READ | PROT_EXEC,
						      .kind = VMA_VDSO });
	if (!vdso)
		return -ENOMEM;
	vma_install(mm, vdso);
	return 0;
}

struct change change_for_vma(const struct vma *vma, unsigned map_flags)
{
	int flags = (vma->shared ? MAP_SHARED : MAP_PRIVATE) |
		    (vma->no_reserve ? MAP_NORESERVE : 0) |
		    (vma->page_advice == MADV_NOHUGEPAGE ? MAP_STACK : 0) |
		    (int)(map_flags & (MAP_POPULATE | MAP_STACK));
	return (struct change){ CHANGE_MAP,
				vma->start,
				vma->end - vma->start,
				vma_host_prot(vma),
				flags,
				vma->backing,
				vma->backing || vma->file ? vma->offset : 0 };
}

long mm_check_limits(const struct mm_caller *caller, const struct vma *vma, uint64_t added)
{
	const struct mm *mm = caller->mm;
	if (vma->locked && mm->locked_bytes + added > caller_limit(caller, RLIMIT_MEMLOCK) &&
	    !cred_capable(caller->cred, CAP_IPC_LOCK))
		return -EAGAIN;
	if (mm->vma_count >= vmas_max() ||
	    mm->mapped_bytes + added > caller_limit(caller, RLIMIT_AS))
		return -ENOMEM;
	// As on Linux, a soft limit of 0 leaves the hard one in force, for Valgrind's sake.
	uint64_t data_limit = caller_limit(caller, RLIMIT_DATA)
				      ?: READ_ONCE(caller->limits[RLIMIT_DATA].rlim_max);
	return vma_is_data(vma) && mm->data_bytes + added > data_limit ? -ENOMEM : 0;
}

static uint64_t bytes_unmapped(struct mm *mm, uint64_t start, uint64_t end)
{
	uint64_t bytes = end - start;
	VMA_FOR_EACH(vma, mm, start, end)
		bytes -= vma_is_hidden(vma) ? 0 : MIN(vma->end, end) - MAX(vma->start, start);
	return bytes;
}

static bool may_map(const struct vma *vma, const struct host_file *host)
{
	return host && (vma->backing ? vma->backing == host : vma->file && host->is_reopened);
}

long range_replace(const struct mm_caller *caller, const struct change *change, enum timing timing)
{
	uint64_t start = change->address, end = start + change->len;
	struct change told = *change;
	const struct host_file *held = caller->thread ? guest_thread_held(caller->thread) : NULL;
	VMA_FOR_EACH(vma, caller->mm, start, end) {
		if (vma->sealed)
			return -EPERM;
		told.closes_file |= !change->file && may_map(vma, held);
	}
	if (caller->thread && !change->file) // a loader replaces only what it has not touched
		mm_before_drop(caller->mm, change->len - bytes_unmapped(caller->mm, start, end));
	patches_forget(caller, start, end, true);
	long result = range_isolate(caller->mm, start, end) ?: mm_tell_stub(caller, &told, timing);
	if (result < 0)
		range_merge(caller->mm, start, end);
	return result;
}

long mm_do_map(const struct mm_caller *caller, struct vma **vma, unsigned map_flags,
	       enum timing timing)
{
	TRY(mm_check_limits(caller, *vma, bytes_unmapped(caller->mm, (*vma)->start, (*vma)->end)));
	(*vma)->locked_on_fault |= (*vma)->locked && caller->mm->lock_on_fault;
	bool fills = (*vma)->locked && !(*vma)->locked_on_fault && !vma_is_secret(*vma);
	struct change change =
		change_for_vma(*vma, map_flags | (fills ? MAP_POPULATE : 0) |
					     (caller->mm->refuses_huge_pages ? MAP_STACK : 0));
	bool lets_go = change.file && change.file->is_reopened;
	TRY(range_replace(caller, &change, lets_go ? AT_ONCE : timing));
	if (lets_go)
		host_file_put(MOVE((*vma)->backing));
	vma_install(caller->mm, MOVE(*vma));
	return 0;
}

long mm_do_unmap(const struct mm_caller *caller, uint64_t start, uint64_t end, enum timing timing)
{
	const struct vma *first = vma_from_locked(caller->mm, start);
	if (!first || first->start >= end)
		return 0;
	TRY(range_replace(caller, &(struct change){ CHANGE_UNMAP, start, end - start }, timing));
	range_remove(caller->mm, start, end);
	return 0;
}

long mm_map(const struct mm_caller *caller, const struct map_request *request)
{
	OWNED(vma) vma = NULL;
	TRY(vma_from_request(caller->mm, request, &vma));
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(caller, &mm));
	long address = TRY(mm_place(mm, request));
	vma->start = (uint64_t)address;
	vma->end = vma->start + request->len;
	vma->locked |= mm->lock_future;
	TRY(mm_do_map(caller, &vma, request->flags, request->timing));
	if (request->delegates)
		mm_delegate_after_map(caller, (uint64_t)address, (uint64_t)address + request->len,
				      request->fd);
	return address;
}

long mm_unmap(const struct mm_caller *caller, uint64_t start, uint64_t end, enum timing timing)
{
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(caller, &mm));
	mm_remember_around(mm, start);
	TRY(mm_do_unmap(caller, start, end, timing));
	mm_delegate(caller);
	return 0;
}

bool mm_grow_stack(const struct mm_caller *caller, uint64_t address)
{
	MMAP_LOCK_GUARD(mm);
	if (mmap_lock_killable(caller, &mm) < 0)
		return false;
	const struct vma *stack = vma_from_locked(mm, address);
	if (!stack || !stack->grows_down || stack->is_guard || stack->start <= address)
		return false;
	uint64_t limit = ALIGN_DOWN(MIN(caller_limit(caller, RLIMIT_STACK), stack->end), ABI_PAGE);
	uint64_t floor = MAX(stack->end - limit, stack->start - stack->gap + STACK_GUARD_GAP);
	if (address < floor)
		return false;
	OWNED(vma) below = vma_new(mm, stack);
	if (!below)
		return false;
	below->end = stack->start;
	below->start =
		MAX(ALIGN_DOWN(address, stack->kind == VMA_STACK ? STACK_GROWTH : ABI_PAGE), floor);
	return mm_do_map(caller, &below, 0, AT_ONCE) == 0;
}

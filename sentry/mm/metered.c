#include "sentry/mm/metered.h"

#include "fs/host/io.h"
#include "fs/tmpfs/tmpfs.h"

// Each run that is opened may take two more of the host's mappings.
enum { RUNS_MAX = 4096 };

long vma_close_metered(const struct mm_caller *caller, const struct vma *vma)
{
	struct change change = { CHANGE_PROTECT, vma->start, vma->end - vma->start, PROT_NONE };
	return guest_thread_change(caller->thread, &change, 1);
}

static long close_all(const struct mm_caller *caller)
{
	VMA_FOR_EACH(vma, caller->mm, 0, GUEST_TOP)
		if (vma->is_metered)
			TRY(vma_close_metered(caller, vma));
	return 0;
}

// Gives how many bytes from `address` on have their pages, in the mapping.
static long pay_for(const struct vma *vma, uint64_t address)
{
	uint64_t page = ALIGN_DOWN(address, ABI_PAGE);
	long len = tmpfs_pay_for_page(vma->file->layer, vma->backing->fd,
				      (off_t)(vma->offset + (page - vma->start)));
	return len < 0 ? -EFAULT : (long)(MIN((uint64_t)len, vma->end - page) - (address - page));
}

long vma_open_metered(const struct mm_caller *caller, const struct vma *vma, uint64_t address)
{
	struct mm *mm = caller->mm;
	if (++mm->metered_runs > RUNS_MAX) {
		mm->metered_runs = 0;
		TRY(close_all(caller));
	}
	uint64_t page = ALIGN_DOWN(address, ABI_PAGE);
	struct change change = { CHANGE_PROTECT, page, (uint64_t)TRY(pay_for(vma, page)),
				 vma->prot };
	return guest_thread_change(caller->thread, &change, 1) < 0 ? -EFAULT
								   : (long)(page + change.len);
}

long mm_touch_metered(const struct mm_caller *caller, uint64_t address)
{
	MMAP_LOCK_GUARD(mm);
	if (mmap_lock_killable(caller, &mm) < 0)
		return false;
	const struct vma *vma = vma_at(mm, address);
	return vma && vma->is_metered && TRY(vma_open_metered(caller, vma, address));
}

static size_t access_run(struct mm *mm, uint64_t address, char *local, size_t len, bool write)
{
	GUARD(&mm->lock);
	const struct vma *vma = vma_at(mm, address);
	if (!vma || !(vma->prot & (write ? PROT_WRITE : PROT_READ | PROT_WRITE)))
		return 0;
	if (!vma->is_metered) // the next mapping, in a copy that spans two
		return space_access(mm->space, address, local, MIN(len, vma->end - address), write);
	off_t pos = (off_t)(vma->offset + (address - vma->start));
	off_t size = READ_ONCE(vma->file->layer->attr.size);
	long paid = pay_for(vma, address);
	len = MIN(len, (size_t)MAX(paid, 0L));
	// The file's last page may be partly past its end.
	struct iobuf buf = iobuf_of(local, MIN(len, (size_t)MAX(size - pos, 0L)));
	long wanted = (long)buf.left;
	if (!write)
		memset(local, 0, len);
	return (write ? host_write : host_read)(vma->backing->fd, &buf, pos, 0) == wanted ? len : 0;
}

static bool is_metered_at(struct mm *mm, uint64_t address)
{
	GUARD(&mm->lock);
	const struct vma *vma = vma_at(mm, address);
	return vma && vma->is_metered;
}

size_t mm_access_metered(struct mm *mm, uint64_t address, char *local, size_t len, bool write)
{
	size_t done = 0;
	for (size_t got = is_metered_at(mm, address); got && done < len; done += got)
		got = access_run(mm, address + done, local + done, len - done, write);
	return done;
}

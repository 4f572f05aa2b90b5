#include "sentry/uaccess/copy.h"

#include <string.h>

#include "fs/vfs/file.h"
#include "platform/shortcuts.h"
#include "sentry/mm/map.h"
#include "sentry/mm/metered.h"
#include "sentry/mm/patch.h"
#include "sentry/task/task.h"

enum { STRING_CHUNK = 256 };

_Thread_local struct staged_arguments staged_arguments;

// Gives 0 if the address is not among them.
static size_t staged_copy(uint64_t address, void *local, size_t len, enum copy_direction direction)
{
	uint64_t offset = address - STAGED_AT;
	if (likely(offset >= staged_arguments.len))
		return 0;
	char *staged = staged_arguments.bytes + offset;
	len = MIN(len, staged_arguments.len - offset);
	memmove(direction == COPY_TO_OWNER ? staged : local,
		direction == COPY_TO_OWNER ? local : staged, len);
	return len;
}

// A store to a page that lies beyond the end of its file faults.
static bool passes_end_of_file(const struct vma *vma, uint64_t end)
{
	return vma->file &&
	       vma->offset + (end - vma->start) >
		       ALIGN_UP((uint64_t)READ_ONCE(vma->file->inode->attr.size), ABI_PAGE);
}

// Shared memory is left out, since others may look at it.
static bool is_private_and_writable(struct mm *mm, uint64_t address, size_t len)
{
	if (mm_is_behind(mm))
		return false;
	GUARD(&mm->lock);
	// A static buffer often starts in a program's data and ends in its bss.
	for (;;) {
		const struct vma *vma = vma_at(mm, address);
		if (!vma || vma->shared || vma->userfault || !(vma->prot & PROT_WRITE) ||
		    passes_end_of_file(vma, address + MIN(len, vma->end - address)))
			return false;
		if (len <= vma->end - address)
			return true;
		len -= vma->end - address;
		address = vma->end;
	}
}

// The host may have refused only because the guest has yet to touch a metered page.
static size_t finish_copy(struct task *t, uint64_t address, char *local, size_t len, size_t done,
			  bool write)
{
	return likely(done == len) ? done
				   : done + mm_access_metered(t->mm, address + done, local + done,
							      len - done, write);
}

static size_t guest_copy(void *owner, uint64_t address, void *local, size_t len,
			 enum copy_direction direction)
{
	struct task *t = owner;
	size_t staged = staged_copy(address, local, len, direction);
	if (staged || !len)
		return staged;
	if (direction == COPY_FROM_OWNER) {
		size_t done = guest_thread_read(t->thread, address, local, len);
		patches_hide(t->mm, address, local, done);
		return finish_copy(t, address, local, len, done, false);
	}
	if (!staged_arguments.writes_at_once && is_private_and_writable(t->mm, address, len) &&
	    guest_thread_write_later(t->thread, address, local, len))
		return len;
	return finish_copy(t, address, local, len,
			   guest_thread_write(t->thread, address, local, len), true);
}

long copy_in(struct task *t, void *dst, gaddr src, size_t len)
{
	return guest_copy(t, src.raw, dst, len, COPY_FROM_OWNER) == len ? 0 : -EFAULT;
}

long copy_out(struct task *t, gaddr dst, const void *src, size_t len)
{
	return guest_copy(t, dst.raw, (void *)src, len, COPY_TO_OWNER) == len ? 0 : -EFAULT;
}

long copy_out_now(struct task *t, gaddr dst, const void *src, size_t len)
{
	size_t done = guest_thread_write(t->thread, dst.raw, src, len);
	return finish_copy(t, dst.raw, (void *)src, len, done, true) == len ? 0 : -EFAULT;
}

void copy_flush(struct task *t)
{
	guest_thread_flush(t->thread);
}

long copy_string_in(struct task *t, char *dst, gaddr src, size_t size)
{
	for (size_t done = 0, got; done < size; done += got) {
		uint64_t address = src.raw + done;
		got = guest_thread_read_prefetched(t->thread, address, dst + done, size - done)
			      ?: guest_copy(t, address, dst + done,
					    MIN(size - done, done + STRING_CHUNK), COPY_FROM_OWNER);
		if (!got)
			return -EFAULT;
		const char *end = memchr(dst + done, 0, got);
		if (end)
			return end - dst;
	}
	return -ENAMETOOLONG;
}

long copy_struct_in(struct task *t, void *dst, size_t size, gaddr src, size_t guest_size)
{
	if (guest_size > ABI_PAGE)
		return -E2BIG;
	char whole[ABI_PAGE];
	TRY(copy_in(t, whole, src, guest_size));
	for (size_t i = size; i < guest_size; i++)
		if (whole[i])
			return -E2BIG;
	memset(dst, 0, size);
	memcpy(dst, whole, MIN(size, guest_size));
	return 0;
}

bool guest_range_is_valid(gaddr start, size_t len)
{
	return len <= ABI_USER_TOP && start.raw <= ABI_USER_TOP - len;
}

struct iobuf iobuf_of_guest(struct task *t, gaddr start, size_t len)
{
	len = MIN(len, ABI_RW_MAX);
	return (struct iobuf){
		.copy = guest_copy, .owner = t, .only = { start.raw, len }, .left = len
	};
}

long guest_iovecs_fetch(struct task *t, gaddr array, size_t count, struct guest_iovecs *out)
{
	if (count > ABI_IOV_MAX)
		return -EINVAL;
	struct span *spans = out->few;
	if (count > ARRAY_SIZE(out->few))
		spans = out->many = NEW_ARRAY(t->account, struct span, count);
	if (!spans)
		return -ENOMEM;
	TRY(copy_in(t, spans, array, count * sizeof *spans));
	for (size_t i = 0; i < count; i++)
		if (spans[i].len > INT64_MAX)
			return -EINVAL;
	size_t total = 0;
	for (size_t i = 0; i < count; i++) {
		spans[i].len = MIN(spans[i].len, ABI_RW_MAX - total);
		if (!guest_range_is_valid(gaddr_of(spans[i].address), spans[i].len))
			return -EFAULT;
		total += spans[i].len;
	}
	out->buf = (struct iobuf){ .copy = guest_copy, .owner = t, .spans = spans, .left = total };
	return 0;
}

void guest_iovecs_free(struct guest_iovecs *iovecs)
{
	mem_free(MOVE(iovecs->many));
}

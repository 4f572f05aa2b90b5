// process_vm_readv and process_vm_writev.

#include "sentry/mm/map.h"
#include "sentry/mman/target.h"
#include "sentry/syscall/handlers.h"
#include "sentry/uaccess/copy.h"

enum { BOUNCE_SIZE = 64 << 10 };

long mm_of_pid(struct task *t, struct pid *pid, bool by_fs_ids, struct mm **out)
{
	{
		GUARD(&tasks_lock);
		struct task *target = pid ? pid->task : NULL;
		if (!target || !target->mm)
			return -ESRCH;
		if (!task_may_inspect_locked(t, target, by_fs_ids))
			return -EPERM;
		*out = mm_get(target->mm);
	}
	mm_catch_up(*out);
	return 0;
}

static struct pid *pid_of_number(struct task *t, pid_t number)
{
	GUARD(&tasks_lock);
	struct task *target = number >= 0 ? task_find_locked(t, number) : NULL;
	return target ? pid_get(target->pid) : NULL;
}

long mm_of_number(struct task *t, pid_t number, struct mm **out)
{
	OWNED(pid) pid = pid_of_number(t, number);
	return mm_of_pid(t, pid, false, out);
}

// The host lets us read what is mapped only for writing.
static size_t readable_part(struct mm *mm, uint64_t address, size_t len)
{
	mm_catch_up(mm);
	GUARD(&mm->lock);
	VMA_FOR_EACH(vma, mm, address, address + len)
		if ((vma->prot & (PROT_READ | PROT_WRITE)) == PROT_WRITE)
			return MAX(vma->start, address) - address;
	return len;
}

static size_t remote_copy(void *mm, uint64_t address, void *local, size_t len,
			  enum copy_direction direction)
{
	if (direction != COPY_TO_OWNER)
		len = readable_part(mm, address, len);
	return mm_access_remote(mm, address, local, len, direction == COPY_TO_OWNER);
}

static long copy_between(struct task *t, struct iobuf *from, struct iobuf *to)
{
	SCRATCH char *bounce = mem_alloc_raw(t->account, BOUNCE_SIZE);
	if (!bounce)
		return -ENOMEM;
	while (from->left && to->left && !t->waiter.killed) {
		long got = iobuf_read(from, bounce, MIN(to->left, (size_t)BOUNCE_SIZE));
		if (got < 0 || iobuf_write(to, bounce, (size_t)got) != got)
			return to->done ? (long)to->done : -EFAULT;
	}
	return (long)to->done;
}

static long process_vm(struct task *t, pid_t number, gaddr local_array, size_t local_count,
		       gaddr remote_array, size_t remote_count, uint64_t flags, bool write)
{
	if (flags)
		return -EINVAL;
	GUEST_IOVECS(local);
	GUEST_IOVECS(remote);
	TRY(guest_iovecs_fetch(t, local_array, local_count, &local));
	if (!local.buf.left)
		return 0;
	TRY(guest_iovecs_fetch(t, remote_array, remote_count, &remote));
	OWNED(mm) mm = NULL;
	TRY(number ? mm_of_number(t, number, &mm) : -ESRCH);
	remote.buf.copy = remote_copy;
	remote.buf.owner = mm;
	return write ? copy_between(t, &local.buf, &remote.buf)
		     : copy_between(t, &remote.buf, &local.buf);
}

long sys_process_vm_readv(struct task *t, pid_t pid, gaddr local, size_t local_count, gaddr remote,
			  size_t remote_count, uint64_t flags)
{
	return process_vm(t, pid, local, local_count, remote, remote_count, flags, false);
}

long sys_process_vm_writev(struct task *t, pid_t pid, gaddr local, size_t local_count, gaddr remote,
			   size_t remote_count, uint64_t flags)
{
	return process_vm(t, pid, local, local_count, remote, remote_count, flags, true);
}

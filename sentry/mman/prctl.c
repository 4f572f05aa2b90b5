#include "sentry/mman/prctl.h"

#include <linux/prctl.h>
#include <unistd.h>

#include "fs/vfs/path.h"
#include "sentry/fd/fdtable.h"
#include "sentry/mm/map.h"
#include "sentry/uaccess/copy.h"

static long name_mappings(struct task *t, const uint64_t *args)
{
	OWNED(vma_name) name = NULL;
	char text[VMA_NAME_SIZE];
	if (args[0] != PR_SET_VMA_ANON_NAME)
		return -EINVAL;
	if (args[3]) {
		long len = copy_string_in(t, text, gaddr_of(args[3]), sizeof text);
		TRY(len == -ENAMETOOLONG ? -EINVAL : len);
		TRY(vma_name_new(t->account, text, &name));
	}
	long end = range_end(gaddr_of(args[1]), args[2]);
	if (end < 0)
		return -EINVAL;
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	return mm_set_name(MM_CALLER(t), args[1], (uint64_t)end, name);
}

// In the order of struct prctl_mm_map.
enum { ADDRESSES = 11 };
static uint64_t *address_at(struct mm_layout *l, size_t index)
{
	uint64_t *const fields[ADDRESSES] = { &l->code_start,  &l->code_end,  &l->data_start,
					      &l->data_end,    &l->brk_start, &l->brk,
					      &l->stack_start, &l->arg_start, &l->arg_end,
					      &l->env_start,   &l->env_end };
	return fields[index];
}

static long check_layout(struct task *t, struct mm_layout *l)
{
	for (size_t i = 0; i < ADDRESSES; i++)
		if (*address_at(l, i) < GUEST_BOTTOM || *address_at(l, i) >= GUEST_TOP)
			return -EINVAL;
	return l->code_start < l->code_end && l->data_start <= l->data_end &&
			       l->brk_start <= l->brk && l->arg_start <= l->arg_end &&
			       l->env_start <= l->env_end &&
			       l->brk - l->brk_start + l->data_end - l->data_start <=
				       task_limit(t, RLIMIT_DATA)
		       ? 0
		       : -EINVAL;
}

static long auxv_fetch(struct task *t, uint64_t from, uint64_t len, struct mm_layout *layout)
{
	if (len > sizeof layout->auxv)
		return -EINVAL;
	TRY(copy_in(t, layout->auxv, gaddr_of(from), len));
	layout->auxv[AUXV_WORDS_MAX - 2] = layout->auxv[AUXV_WORDS_MAX - 1] = 0;
	return 0;
}

// It is opened again, so that writes are denied for as long as it is the executable, and no longer.
// Gives the old one, to be dropped without the lock.
static long swap_executable(struct task *t, struct mm *mm, int fd, struct file **old)
{
	OWNED(file) given = fd_get(t->fds, fd);
	if (!given)
		return -EBADF;
	if (inode_type(given->inode) != S_IFREG)
		return -EACCES;
	TRY(path_access(&given->path, t->cred, X_OK));
	VMA_FOR_EACH(vma, mm, 0, GUEST_TOP)
		if (vma->file && vma->file->inode == mm->executable->inode)
			return -EBUSY;
	OWNED(file) file = NULL;
	TRY(file_open(t->account, t->cred, &given->path, O_RDONLY | ABI_O_LARGEFILE, &file));
	TRY(file_deny_write(file) < 0 ? -EACCES : 0);
	GUARD(&mm->lock);
	*old = mm->executable;
	mm->executable = MOVE(file);
	return 0;
}

// Gives the descriptor of a new executable, or UINT32_MAX.
static long edit_whole_layout(struct task *t, const uint64_t *args, struct mm_layout *layout)
{
	struct prctl_mm_map map;
	if (args[2] != sizeof map)
		return -EINVAL;
	TRY(copy_in(t, &map, gaddr_of(args[1]), sizeof map));
	for (size_t i = 0; i < ADDRESSES; i++)
		memcpy(address_at(layout, i), (char *)&map + i * sizeof(uint64_t),
		       sizeof(uint64_t));
	TRY(check_layout(t, layout));
	if (map.auxv_size) {
		memset(layout->auxv, 0, sizeof layout->auxv);
		TRY(map.auxv ? auxv_fetch(t, (uintptr_t)map.auxv, map.auxv_size, layout) : -EINVAL);
	}
	bool may_swap = cred_capable_in(t->cred, t->cred->user_ns, CAP_CHECKPOINT_RESTORE) ||
			cred_capable_in(t->cred, t->cred->user_ns, CAP_SYS_ADMIN);
	return map.exe_fd == UINT32_MAX || may_swap ? (long)map.exe_fd : -EPERM;
}

// The same.
static long edit_layout(struct task *t, const uint64_t *args, struct mm_layout *layout)
{
	uint64_t option = args[0];
	if (option == PR_SET_MM_MAP)
		return edit_whole_layout(t, args, layout);
	if (!cred_capable(t->cred, CAP_SYS_RESOURCE))
		return -EPERM;
	if (option == PR_SET_MM_EXE_FILE)
		return (int)args[1] < 0 ? -EBADF : (int)args[1];
	if (option == PR_SET_MM_AUXV)
		return auxv_fetch(t, args[1], args[2], layout) ?: (long)UINT32_MAX;
	static const uint8_t indices[ADDRESSES] = { 0, 1, 2, 3, 6, 4, 5, 7, 8, 9, 10 };
	if (option - 1 >= ADDRESSES)
		return -EINVAL;
	*address_at(layout, indices[option - 1]) = args[1];
	return check_layout(t, layout) ?: (long)UINT32_MAX;
}

static long set_layout(struct task *t, const uint64_t *args)
{
	if (args[3] || (args[2] && args[0] != PR_SET_MM_AUXV && args[0] != PR_SET_MM_MAP &&
			args[0] != PR_SET_MM_MAP_SIZE))
		return -EINVAL;
	if (args[0] == PR_SET_MM_MAP_SIZE)
		return copy_out(t, gaddr_of(args[1]), &(unsigned){ sizeof(struct prctl_mm_map) },
				sizeof(unsigned));
	OWNED(file) executable = NULL;
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	struct mm_layout layout = mm->layout;
	long fd = TRY(edit_layout(t, args, &layout));
	if (fd != UINT32_MAX)
		TRY(swap_executable(t, mm, (int)fd, &executable));
	GUARD(&mm->lock);
	mm->layout = layout;
	return 0;
}

static long refuse_huge_pages(struct task *t, bool refuses)
{
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	mm_refuse_huge_pages(MM_CALLER(t), refuses);
	return 0;
}

// Once it is set, it cannot be changed.
static long set_mdwe(struct task *t, uint64_t flags)
{
	if (flags & ~(MDWE_REFUSE_EXEC_GAIN | MDWE_NO_INHERIT) || flags == MDWE_NO_INHERIT)
		return -EINVAL;
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	if (mm->mdwe && mm->mdwe != flags)
		return -EPERM;
	mm->mdwe = (unsigned)flags;
	return 0;
}

long memory_prctl(struct task *t, int option, const uint64_t *args)
{
	if (option == PR_SET_VMA)
		return name_mappings(t, args);
	if (option == PR_SET_MM)
		return set_layout(t, args);
	if (args[1] || args[2] || args[3])
		return -EINVAL;
	if (option == PR_SET_THP_DISABLE)
		return refuse_huge_pages(t, args[0]);
	if (option == ABI_PR_SET_MDWE)
		return set_mdwe(t, args[0]);
	if (args[0])
		return -EINVAL;
	return option == ABI_PR_GET_MDWE ? t->mm->mdwe : t->mm->refuses_huge_pages;
}

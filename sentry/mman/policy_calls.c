// Memory policy. A sandbox has one node, on which every policy places pages alike, so a policy is
// only checked, kept and told back.
#include <linux/mempolicy.h>

#include "sentry/mm/map.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

enum { NODES_MAX = 1024, WORD_BITS = 64, WEIGHTED_INTERLEAVE = 6 };
#define NODE_FLAGS (MPOL_F_STATIC_NODES | MPOL_F_RELATIVE_NODES)

struct nodes {
	bool any, ours;
};

// Linux takes one bit fewer than `count` says.
static long nodes_fetch(struct task *t, gaddr mask, uint64_t count, struct nodes *out)
{
	uint64_t words[ABI_PAGE / sizeof(uint64_t)], bits = count - 1;
	*out = (struct nodes){ false };
	if (!bits || gaddr_is_null(mask))
		return 0;
	if (bits > sizeof words * 8)
		return -EINVAL;
	size_t word_count = ALIGN_UP(bits, WORD_BITS) / WORD_BITS;
	TRY(copy_in(t, words, mask, word_count * sizeof *words));
	words[word_count - 1] &= UINT64_MAX >> (word_count * WORD_BITS - bits);
	for (size_t i = 0; i < word_count; i++) {
		if (words[i] && i >= NODES_MAX / WORD_BITS)
			return -EINVAL;
		out->any |= words[i] != 0;
	}
	out->ours = words[0] & 1;
	return 0;
}

// Gives the mode that is kept, with its flags.
static long policy_fetch(struct task *t, unsigned policy, gaddr mask, uint64_t count)
{
	unsigned mode = policy & ~MPOL_MODE_FLAGS, flags = policy & NODE_FLAGS;
	if (mode > WEIGHTED_INTERLEAVE || flags == NODE_FLAGS ||
	    ((policy & MPOL_F_NUMA_BALANCING) && mode != MPOL_BIND && mode != MPOL_PREFERRED_MANY))
		return -EINVAL;
	struct nodes nodes;
	TRY(nodes_fetch(t, mask, count, &nodes));
	if (mode == MPOL_DEFAULT)
		return nodes.any ? -EINVAL : MPOL_DEFAULT;
	if (mode == MPOL_LOCAL || (mode == MPOL_PREFERRED && !nodes.any))
		return nodes.any || flags ? -EINVAL : MPOL_LOCAL;
	return (flags == MPOL_F_RELATIVE_NODES ? nodes.any : nodes.ours) ? (long)policy : -EINVAL;
}

long sys_set_mempolicy(struct task *t, unsigned policy, gaddr mask, uint64_t count)
{
	t->memory_policy = (uint16_t)TRY(policy_fetch(t, policy, mask, count));
	return 0;
}

long sys_mbind(struct task *t, gaddr address, size_t len, unsigned policy, gaddr mask,
	       uint64_t count, unsigned flags)
{
	int kept = (int)TRY(policy_fetch(t, policy, mask, count));
	if (flags & ~(MPOL_MF_STRICT | MPOL_MF_MOVE | MPOL_MF_MOVE_ALL))
		return -EINVAL;
	if ((flags & MPOL_MF_MOVE_ALL) && !cred_capable(t->cred, CAP_SYS_NICE))
		return -EPERM;
	long end = range_end(address, len);
	if (end < 0)
		return -EINVAL;
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	if (range_mapped_until(mm, address.raw, (uint64_t)end) < (uint64_t)end)
		return -EFAULT;
	return mm_set_policy(MM_CALLER(t), address.raw, (uint64_t)end, kept);
}

static long policy_at(struct task *t, gaddr address)
{
	MMAP_LOCK_GUARD(mm);
	TRY(mmap_lock_killable(MM_CALLER(t), &mm));
	const struct vma *vma = vma_at(mm, address.raw);
	return vma && !vma_is_hidden(vma) ? vma->memory_policy : -EFAULT;
}

long sys_get_mempolicy(struct task *t, gaddr policy_out, gaddr mask_out, uint64_t count,
		       gaddr address, uint64_t flags)
{
	bool of_allowed = flags & MPOL_F_MEMS_ALLOWED, of_address = flags & MPOL_F_ADDR;
	if ((!gaddr_is_null(mask_out) && !count) ||
	    (flags & ~(uint64_t)(of_allowed ? MPOL_F_MEMS_ALLOWED : MPOL_F_NODE | MPOL_F_ADDR)) ||
	    (!of_allowed && !of_address && !gaddr_is_null(address)))
		return -EINVAL;
	int policy = of_allowed	  ? MPOL_DEFAULT
		     : of_address ? (int)TRY(policy_at(t, address))
				  : t->memory_policy;
	int mode = policy & ~MPOL_MODE_FLAGS;
	if (flags == MPOL_F_NODE && mode != MPOL_INTERLEAVE && mode != WEIGHTED_INTERLEAVE)
		return -EINVAL;
	if (!gaddr_is_null(policy_out))
		TRY(copy_out(t, policy_out, &(int){ flags & MPOL_F_NODE ? 0 : policy },
			     sizeof(int)));
	if (gaddr_is_null(mask_out))
		return 0;
	uint64_t words[ABI_PAGE / sizeof(uint64_t)] = { of_allowed || (mode != MPOL_DEFAULT &&
								       mode != MPOL_LOCAL) };
	if (count - 1 > sizeof words * 8)
		return -EINVAL;
	return copy_out(t, mask_out, words, ALIGN_UP(count - 1, WORD_BITS) / 8);
}

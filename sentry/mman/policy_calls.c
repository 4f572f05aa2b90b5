// Memory policy. A sandbox has one node, on which every policy places pages alike, so a policy is
// only checked, kept and told back.
#include <linux/mempolicy.h>

#include "sentry/mm/pages.h"
#include "sentry/mman/target.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

enum { NODES_MAX = 1024, WORD_BITS = 64, WEIGHTED_INTERLEAVE = 6 };
#define NODE_FLAGS (MPOL_F_STATIC_NODES | MPOL_F_RELATIVE_NODES)

struct nodes {
	bool any, others; // than ours
	uint64_t first;	  // word; our node is its lowest bit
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
		out->others |= words[i] > !i;
	}
	out->first = words[0];
	return 0;
}

static long policy_fetch(struct task *t, unsigned policy, gaddr mask, uint64_t count,
			 struct memory_policy *out)
{
	unsigned mode = policy & ~MPOL_MODE_FLAGS, flags = policy & NODE_FLAGS;
	if (mode > WEIGHTED_INTERLEAVE || flags == NODE_FLAGS ||
	    ((policy & MPOL_F_NUMA_BALANCING) && mode != MPOL_BIND && mode != MPOL_PREFERRED_MANY))
		return -EINVAL;
	struct nodes nodes;
	TRY(nodes_fetch(t, mask, count, &nodes));
	bool is_local = mode == MPOL_LOCAL || (mode == MPOL_PREFERRED && !nodes.any);
	if (mode == MPOL_DEFAULT	     ? nodes.any
	    : is_local			     ? nodes.any || flags
	    : flags == MPOL_F_RELATIVE_NODES ? !nodes.any
					     : !(nodes.first & 1))
		return -EINVAL;
	*out = mode == MPOL_DEFAULT ? (struct memory_policy){ MPOL_DEFAULT }
	       : is_local	    ? (struct memory_policy){ MPOL_LOCAL }
			  : (struct memory_policy){ (uint16_t)policy, flags ? nodes.first : 1 };
	return 0;
}

long sys_set_mempolicy(struct task *t, unsigned policy, gaddr mask, uint64_t count)
{
	return policy_fetch(t, policy, mask, count, &t->memory_policy);
}

long sys_mbind(struct task *t, gaddr address, size_t len, unsigned policy, gaddr mask,
	       uint64_t count, unsigned flags)
{
	struct memory_policy kept;
	TRY(policy_fetch(t, policy, mask, count, &kept));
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

static long policy_at(struct mm *mm, gaddr address, struct memory_policy *out)
{
	GUARD(&mm->lock);
	const struct vma *vma = vma_at(mm, address.raw);
	if (!vma)
		return -EFAULT;
	*out = vma->memory_policy;
	return 0;
}

long sys_get_mempolicy(struct task *t, gaddr policy_out, gaddr mask_out, uint64_t count,
		       gaddr address, uint64_t flags)
{
	bool of_allowed = flags & MPOL_F_MEMS_ALLOWED, of_address = flags & MPOL_F_ADDR;
	if ((!gaddr_is_null(mask_out) && !count) ||
	    (flags & ~(uint64_t)(of_allowed ? MPOL_F_MEMS_ALLOWED : MPOL_F_NODE | MPOL_F_ADDR)) ||
	    (!of_allowed && !of_address && !gaddr_is_null(address)))
		return -EINVAL;
	struct memory_policy policy =
		of_allowed ? (struct memory_policy){ MPOL_DEFAULT, 1 } : t->memory_policy;
	if (of_address)
		TRY(policy_at(t->mm, address, &policy));
	// To tell a page's node, Linux faults it in.
	if (of_address && flags & MPOL_F_NODE)
		TRY(copy_in(t, &(char){ 0 }, address, 1));
	int mode = policy.mode & ~MPOL_MODE_FLAGS;
	if (flags == MPOL_F_NODE && mode != MPOL_INTERLEAVE && mode != WEIGHTED_INTERLEAVE)
		return -EINVAL;
	if (!gaddr_is_null(policy_out))
		TRY(copy_out(t, policy_out, &(int){ flags & MPOL_F_NODE ? 0 : policy.mode },
			     sizeof(int)));
	if (gaddr_is_null(mask_out))
		return 0;
	uint64_t words[ABI_PAGE / sizeof(uint64_t)] = { policy.nodes };
	if (count - 1 > sizeof words * 8)
		return -EINVAL;
	return copy_out(t, mask_out, words, ALIGN_UP(count - 1, WORD_BITS) / 8);
}

long sys_set_mempolicy_home_node(struct task *t, gaddr address, size_t len, uint64_t node,
				 uint64_t flags)
{
	long end = range_end(address, len), result = len ? -ENOENT : 0;
	if (end < 0 || flags || node)
		return -EINVAL;
	GUARD(&t->mm->lock);
	VMA_FOR_EACH(vma, t->mm, address.raw, len ? (uint64_t)end : 0) {
		int mode = vma->memory_policy.mode & ~MPOL_MODE_FLAGS;
		if (mode != MPOL_DEFAULT && mode != MPOL_BIND && mode != MPOL_PREFERRED_MANY)
			return -EOPNOTSUPP;
		result = mode == MPOL_DEFAULT ? result : 0;
	}
	return result;
}

// Gives how many pages could not be moved.
long sys_migrate_pages(struct task *t, pid_t number, uint64_t count, gaddr from_mask, gaddr to_mask)
{
	struct nodes from, to;
	TRY(nodes_fetch(t, from_mask, count, &from) ?: nodes_fetch(t, to_mask, count, &to));
	OWNED(mm) mm = NULL;
	TRY(mm_of_number(t, number, &mm));
	if (to.others && !cred_capable(t->cred, CAP_SYS_NICE))
		return -EPERM;
	return to.first & 1 ? 0 : -EINVAL;
}

static int node_of_page(struct mm *mm, uint64_t address)
{
	uint64_t entry;
	if (policy_at(mm, gaddr_of(address), &(struct memory_policy){ 0 }) < 0)
		return -EFAULT;
	return mm_read_pagemap(mm, ALIGN_DOWN(address, ABI_PAGE), &entry, 1) < 0 ||
			       entry & PAGE_IS_PRESENT
		       ? 0
		       : -ENOENT;
}

long sys_move_pages(struct task *t, pid_t number, size_t count, gaddr pages, gaddr nodes,
		    gaddr statuses, unsigned flags)
{
	if (flags & ~(MPOL_MF_MOVE | MPOL_MF_MOVE_ALL))
		return -EINVAL;
	if ((flags & MPOL_MF_MOVE_ALL) && !cred_capable(t->cred, CAP_SYS_NICE))
		return -EPERM;
	OWNED(mm) mm = NULL;
	TRY(mm_of_number(t, number, &mm));
	for (size_t i = 0; i < count && !t->waiter.killed; i++) {
		uint64_t address;
		int node = 0;
		TRY(copy_in(t, &address, gaddr_add(pages, i * sizeof address), sizeof address));
		if (!gaddr_is_null(nodes))
			TRY(copy_in(t, &node, gaddr_add(nodes, i * sizeof node), sizeof node));
		if (node)
			return -ENODEV;
		node = node_of_page(mm, address);
		TRY(copy_out(t, gaddr_add(statuses, i * sizeof node), &node, sizeof node));
	}
	return 0;
}

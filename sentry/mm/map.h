// Inside the memory manager: the tree of mappings, and the mmap lock, which orders changes to it.
//
// Locking: whoever has the mmap lock may read the map without mm.lock, since nobody else changes
//          it.
#pragma once

#include <sys/mman.h>
#include <sys/personality.h>

#include "fs/vfs/file.h"
#include "platform/platform.h"
#include "sentry/machine.h"
#include "sentry/mm/mm.h"

enum { ABI_MADV_GUARD_INSTALL = 102, ABI_MADV_GUARD_REMOVE };

// The stub needs a few of the host's mappings for itself.
static inline size_t vmas_max(void)
{
	enum { STUBS_OWN = 30 };
	return (size_t)MAX(machine.max_map_count - STUBS_OWN, 0);
}

// Gives 0, or -EINTR if the task is killed first.
MUST_USE long mmap_lock_killable(const struct mm_caller *caller, struct mm **out);
void mmap_unlock(struct mm **mm);
// For mmap_lock_killable to fill: the mmap lock then lasts to the end of the block.
#define MMAP_LOCK_GUARD(name) CLEANUP(mmap_unlock) struct mm *name = NULL

struct mm *mm_new(struct account *account, struct space *space, struct user_ns *user_ns);
// The map of a fork, whose space is the caller's to set. Needs the mmap lock.
MUST_USE long mm_copy(struct account *account, struct mm *mm, struct mm **out);
// For a map whose stub has the other's name view already.
void mm_inherit_view(struct mm *mm, const struct mm *from);
// Before its space is used for another map. Whoever still holds this one then finds no memory.
MUST_USE long mm_abandon_space(const struct mm_caller *caller);

static inline struct vma *vma_next(const struct vma *vma)
{
	return ITEM_OF(tree_next(&vma->node), struct vma, node);
}

// Declares `vma`, and visits the mappings that overlap the range.
#define VMA_FOR_EACH(vma, mm, from, to)                                             \
	for (struct vma *vma = vma_from_locked(mm, from); vma && vma->start < (to); \
	     vma = vma_next(vma))

// The guest's mapping at `address`, or NULL.
struct vma *vma_at(struct mm *mm, uint64_t address);
// Neither counts hidden mappings.
bool range_is_free(struct mm *mm, uint64_t start, uint64_t end);
// Where the guest's unbroken mappings from `start` end, up to `end`.
uint64_t range_mapped_until(struct mm *mm, uint64_t start, uint64_t end);
// The highest address of `len` free bytes in [bottom, top), or 0.
uint64_t range_find_free(struct mm *mm, uint64_t len, uint64_t bottom, uint64_t top);
// The lowest.
uint64_t range_find_lowest(struct mm *mm, uint64_t len, uint64_t bottom, uint64_t top);

// A copy of `model` that is in no map, with references of its own.
struct vma *vma_new(struct mm *mm, const struct vma *model);
void vma_put(struct vma *vma);
DEFINE_OWNED(vma)
// A copy of the guest's first mapping that ends above `address`, for use with no lock held. Sets
// *out to NULL if there is none.
MUST_USE long vma_copy_from(struct mm *mm, uint64_t address, struct vma **out);
// -EINVAL for text that /proc/PID/maps could not show.
MUST_USE long vma_name_new(struct account *account, const char *text, struct vma_name **out);

// All below need the mmap lock, and not mm.lock.

// Cuts mappings at both ends of the range, so that the steps after it cannot fail.
MUST_USE long range_isolate(struct mm *mm, uint64_t start, uint64_t end);
// Of an isolated range.
void range_remove(struct mm *mm, uint64_t start, uint64_t end);
// Joins neighbours that are alike, in the range and at its ends.
void range_merge(struct mm *mm, uint64_t start, uint64_t end);
// Takes `vma`, in place of whatever its isolated range held.
void vma_install(struct mm *mm, struct vma *vma);
// Gives `vma` the attributes of `changed`, a copy of it.
void vma_update(struct mm *mm, struct vma *vma, const struct vma *changed);

// The attributes that a request gives its mapping, apart from any file's.
struct vma vma_model(const struct map_request *request);
// Checks the request against its file, and gives a mapping for it, not yet placed. Needs no mmap
// lock.
MUST_USE long vma_from_request(struct mm *mm, const struct map_request *request, struct vma **out);
uint64_t shared_id_new(void);
MUST_USE long mm_add_vdso(struct mm *mm);
// Chooses where the request goes.
MUST_USE long mm_place(struct mm *mm, const struct map_request *request);
struct change change_for_vma(const struct vma *vma, unsigned map_flags);
// Whether the limits allow `added` more bytes like those of `vma`.
MUST_USE long mm_check_limits(const struct mm_caller *caller, const struct vma *vma,
			      uint64_t added);
// Has the stub make a change that discards what its range holds, and isolates that range.
MUST_USE long range_replace(const struct mm_caller *caller, const struct change *change,
			    enum timing timing);
// Maps `vma` in the stub and installs it; it is taken on success.
MUST_USE long mm_do_map(const struct mm_caller *caller, struct vma **vma, unsigned map_flags,
			enum timing timing);
MUST_USE long mm_do_unmap(const struct mm_caller *caller, uint64_t start, uint64_t end,
			  enum timing timing);

// These stop at the first hole, but mm_set_name and most advice go on past it. All then give
// -ENOMEM.
MUST_USE long mm_protect(const struct mm_caller *caller, uint64_t start, uint64_t end, int prot);
MUST_USE long mm_advise(const struct mm_caller *caller, uint64_t start, uint64_t end, int advice);
MUST_USE long mm_set_policy(const struct mm_caller *caller, uint64_t start, uint64_t end,
			    struct memory_policy policy);
MUST_USE long mm_set_name(const struct mm_caller *caller, uint64_t start, uint64_t end,
			  struct vma_name *name);
MUST_USE long mm_seal(const struct mm_caller *caller, uint64_t start, uint64_t end);
// Faults in the locked mappings of a range, as mlock does.
MUST_USE long mm_populate_locked(const struct mm_caller *caller, uint64_t start, uint64_t end);
void mm_refuse_huge_pages(const struct mm_caller *caller, bool refuses);
// What advice does to any address space: checks it, and reads ahead. Needs no mmap lock.
MUST_USE long mm_hint(struct mm *mm, uint64_t start, uint64_t end, int advice);

struct remap {
	uint64_t start, len, new_start, new_len;
	unsigned flags;
};
// Gives the new address.
MUST_USE long mm_remap(const struct mm_caller *caller, struct remap r);

// Leaves the break where it is if it cannot go there.
void mm_move_break(const struct mm_caller *caller, uint64_t wanted, int prot);
// Grows a stack down to a faulting address, if one may. Takes the mmap lock itself.
bool mm_grow_stack(const struct mm_caller *caller, uint64_t address);
// Gives the end of a page-aligned range, or -EINVAL if it is not aligned and -ENOMEM if it wraps.
MUST_USE long range_end(gaddr start, size_t len);

static inline bool vma_is_private_anonymous(const struct vma *vma)
{
	return !vma->file && !vma->shared;
}

// Whether PR_SET_MDWE forbids memory to go from one protection to the other.
static inline bool mm_denies_exec(const struct mm *mm, int before, int after)
{
	return mm->mdwe && after & PROT_EXEC && (after & PROT_WRITE || !(before & PROT_EXEC));
}

// READ_IMPLIES_EXEC, where the mapping allows it.
enum { PROT_EXEC_IF_ALLOWED = 0x40 };
static inline int prot_for_personality(unsigned prot, unsigned personality)
{
	bool implies = prot & PROT_READ && personality & READ_IMPLIES_EXEC;
	return (int)(prot & PROT_ANY) | (implies ? PROT_EXEC_IF_ALLOWED : 0);
}

static inline int vma_prot_asked(const struct vma *vma, int prot)
{
	return (prot & PROT_ANY) | (prot & PROT_EXEC_IF_ALLOWED ? vma->max_prot & PROT_EXEC : 0);
}

// The protection that the host starts with.
static inline int vma_host_prot(const struct vma *vma)
{
	return vma->is_metered ? PROT_NONE : vma->prot;
}

static inline bool vma_is_data(const struct vma *vma)
{
	return (vma->prot & PROT_WRITE) && !vma->shared && !vma->grows_down;
}

// Private pages come from the guest's writes, and from our patches to its code.
static inline bool vma_may_get_own_pages(const struct vma *vma)
{
	return !vma->shared && vma->prot & (PROT_WRITE | PROT_EXEC);
}

static inline bool vma_is_outdated(const struct vma *vma)
{
	return vma->maps_lower && vma->file->inode->is_copied_up;
}

static inline uint64_t caller_limit(const struct mm_caller *caller, int resource)
{
	return caller->thread ? READ_ONCE(caller->limits[resource].rlim_cur) : RLIM_INFINITY;
}

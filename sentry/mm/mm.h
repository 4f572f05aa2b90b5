// An address space.
//
// There are two copies of the map. The Sentry's tree of vmas is the truth: it says where
// mappings go, enforces the limits and is what /proc shows. The stub mirrors it with real host
// mappings, so page faults and copy-on-write never reach the Sentry.
//
// Every change has the same steps, so that the two copies agree even when one step fails:
//
// 1. Wait until no other change is under way.
// 2. Check the request, and do all that can fail here: allocate the new vma, and split the old ones
//    at both ends of the range.
// 3. Have the caller's stub make the change on the host. It may refuse, or stall for ever.
// 4. Update the tree, which cannot fail.
//
// A process with one thread can put step 3 off until the syscall's reply (deferred.h). And a stub
// can take step 3 first, by itself, for the plainest changes (delegation.c). So whoever reads
// another task's map calls mm_catch_up first. The vmas of trampolines (patch.h) are the Sentry's
// own, and hidden from the guest.
//
// Nothing here knows of tasks. The handlers in sentry/mman pass a struct mm_caller.
//
// Locking: `lock` covers the map and is never held while a stub runs an order. A change also holds
//          the mmap lock (map.h), which a stalled stub can hold up only for its own address space.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include "base/abi.h"
#include "base/cred.h"
#include "base/host.h"
#include "base/tree.h"
#include "base/wait.h"
#include "sentry/mm/deferred.h"
#include "sentry/mm/delegation.h"

struct file;
struct name_view;

enum vma_kind { VMA_ORDINARY, VMA_HEAP, VMA_STACK, VMA_VDSO, VMA_TRAMPOLINES };

// The nodes are the first word of the mask that the guest gave, if its flags ask to keep that.
struct memory_policy {
	uint16_t mode;
	uint64_t nodes;
};

enum { VMA_NAME_SIZE = 80 };

struct vma_name {
	struct ref ref;
	char text[VMA_NAME_SIZE];
};
DECLARE_REF(vma_name)

struct vma {
	struct tree_node node; // its key is `start`
	uint64_t start, end;
	uint64_t gap, widest_gap; // free bytes below it, and the most in its subtree
	int prot, max_prot;
	bool shared, locked, grows_down, dont_fork, wipe_on_fork, sealed, no_reserve;
	bool locked_on_fault, dont_dump;
	bool was_writable; // but is not now. Linux still accounts a private file mapping for that
	bool mergeable;	   // only kept, as where KSM is not running
	bool is_guard; // from MADV_GUARD_INSTALL: `prot` is PROT_NONE, until it gets the next back
	uint8_t unguarded_prot;
	bool is_metered;     // see metered.h
	bool maps_lower;     // a file under an overlay, and is to follow it to its copy (copy_up.c)
	uint8_t page_advice; // MADV_HUGEPAGE, MADV_NOHUGEPAGE or 0
	uint8_t access_advice; // MADV_NORMAL, MADV_RANDOM or MADV_SEQUENTIAL
	struct memory_policy memory_policy;
	struct vma_name *name;	     // from PR_SET_VMA, or NULL
	struct userfault *userfault; // or NULL; see userfault.h
	uint8_t userfault_modes;
	enum vma_kind kind;
	struct file *file;	   // NULL if anonymous
	struct host_file *backing; // what the stub mapped, unless that is anonymous or is_reopened
	uint64_t offset;
	uint64_t announced_as; // sentry/perf's: what it was when profilers were last told of it
	uint64_t shared_id; // tells pieces of anonymous shared memory apart; odd, unlike an address
};

// The Sentry's own mappings. The guest does not see them, and may map over them.
static inline bool vma_is_hidden(const struct vma *vma)
{
	return vma->kind == VMA_TRAMPOLINES;
}

enum { AUXV_WORDS_MAX = 48 };

// The bits of /proc/PID/coredump_filter.
enum {
	DUMP_ANONYMOUS_PRIVATE = 1,
	DUMP_ANONYMOUS_SHARED = 2,
	DUMP_FILE_PRIVATE = 4,
	DUMP_FILE_SHARED = 8,
	DUMP_ELF_HEADERS = 0x10,
	DUMP_FILTER_DEFAULT = 0x33,
	DUMP_FILTER_ALL = 0x1ff,
};

// The flags of PR_SET_MDWE.
enum { MDWE_REFUSE_EXEC_GAIN = 1, MDWE_NO_INHERIT = 2 };

// Where the loader put things, as /proc shows it.
struct mm_layout {
	uint64_t code_start, code_end, data_start, data_end;
	uint64_t brk_start, brk, stack_start;
	uint64_t arg_start, arg_end, env_start, env_end;
	uint64_t mmap_top, library_top;
	uint64_t auxv[AUXV_WORDS_MAX];
};

// In bytes, up to and with AT_NULL.
static inline size_t mm_auxv_size(const struct mm_layout *layout)
{
	size_t words = 2;
	while (words < AUXV_WORDS_MAX && layout->auxv[words - 2])
		words += 2;
	return words * sizeof layout->auxv[0];
}

// In bytes; see resident.h.
struct resident_peak {
	atomic_bool is_in_doubt;
	uint64_t own, hosts; // the most that we have seen, and the host's peak at our first look
	uint64_t dropped;    // since the last look; under the mmap lock
};

struct mm {
	struct ref ref;
	struct account *account;
	struct space *space;
	_Atomic int dumpable;
	struct user_ns *user_ns;	// where CAP_SYS_PTRACE counts while it is not dumpable
	_Atomic uint64_t copy_ups_seen; // what mapped_copy_ups was when it last followed them
	struct waitq mmap_lock_waiters;
	// The last name view that its stubs were given. Changed under the mmap lock and tasks_lock.
	struct name_view *_Atomic view;
	atomic_bool view_is_mapped;
	const void *_Atomic published_table; // the one descriptor table that its stub may be shown
	struct map_delegation delegation;
	atomic_bool is_abandoned; // its space has gone to the next program
	// What its program began with, or NULL. The filter is only compared.
	struct cred *cred_at_exec;
	const void *filter_at_exec;
	_Atomic int pagemap;		// the host's, or 0 until it is needed (pages.h)
	_Atomic unsigned dump_filter;	// as /proc/PID/coredump_filter
	_Atomic unsigned barriers;	// the commands of membarrier that it has registered
	bool is_bottom_up;		// it was made under ADDR_COMPAT_LAYOUT
	atomic_bool refuses_huge_pages; // changed under the mmap lock, as are the next three
	_Atomic unsigned mdwe;
	size_t metered_runs;
	struct userfaults *userfaults; // NULL until it has a userfaultfd
	atomic_bool userfaults_are_behind;

	struct mutex lock; // RANK_MM; covers the rest
	bool changing;
	struct tree vmas;
	size_t vma_count;
	uint64_t mapped_bytes, peak_mapped_bytes, locked_bytes, data_bytes;
	struct resident_peak peak;
	bool lock_future, lock_on_fault;
	struct mm_layout layout;
	struct file *executable;
	struct patches *patches;
	struct restored *restored; // or NULL; see restored.h
	uint64_t snapshot_key;
	_Atomic uint64_t patched_start, patched_end; // around them all; read without the lock
	struct tree aio_contexts;		     // by id
};
DECLARE_REF(mm)

// What a fork or an exec keeps.
static inline unsigned mm_inherited_mdwe(const struct mm *mm)
{
	unsigned mdwe = mm->mdwe;
	return mdwe & MDWE_NO_INHERIT ? 0 : mdwe;
}

// What the memory manager needs of the task that changes its own address space.
struct mm_caller {
	struct mm *mm;
	struct guest_thread *thread; // its stub carries out the change; NULL if one already has
	const struct cred *cred;
	const struct rlimit *limits; // by resource; another thread may change them
	struct deferred_change *deferred;
};

struct map_request {
	uint64_t address, len; // page-aligned; the address is a hint without MAP_FIXED
	int prot;
	unsigned flags; // mmap's
	struct file *file;
	uint64_t offset;
	enum vma_kind kind;
	enum timing timing;
	bool delegates; // afterwards, as mm_delegate_after_map does
	struct published_fd fd;
};

// These change the caller's address space. mm_map gives the address.
MUST_USE long mm_map(const struct mm_caller *caller, const struct map_request *request);
MUST_USE long mm_unmap(const struct mm_caller *caller, uint64_t start, uint64_t end,
		       enum timing timing);
// For these two, `flags` are mlockall's, or 0 to unlock.
MUST_USE long mm_lock_range(const struct mm_caller *caller, gaddr address, size_t len,
			    unsigned flags);
MUST_USE long mm_lock_all(const struct mm_caller *caller, unsigned flags);

// For when copy_ups_seen is behind. No change may be deferred.
void mm_follow_copy_ups(const struct mm_caller *caller);

// The first mapping that ends above `address`, or NULL.
struct vma *vma_from_locked(struct mm *mm, uint64_t address);

// Copies from or to any address space, as far as its protections allow. Gives the bytes copied.
size_t mm_access(struct mm *mm, uint64_t address, void *local, size_t len, bool write);
// The same for a debugger, which Linux serves by pinning the pages. Do not hold the mmap lock.
size_t mm_access_remote(struct mm *mm, uint64_t address, void *local, size_t len, bool write);
// The host's pid for it, to ask for its resident size; 0 if it has none left.
pid_t mm_host_pid(struct mm *mm);

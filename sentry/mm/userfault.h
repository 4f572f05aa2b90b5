// Private anonymous memory whose faults go to a userfaultfd.
//
// Theory of operation
//
// The host's own userfaultfd is out of reach. So the host is given a missing page with no access,
// and a write-protected one without PROT_WRITE. A touch then faults to the Sentry, and a syscall
// gets EFAULT, which is what UFFD_USER_MODE_ONLY asks for. A tree of runs says what is withheld
// where. It counts only within registered mappings, so munmap need not change it.
//
// Only an address space's own stubs can change its pages, and the handler may be another process.
// So a request changes the tree and queues its work, and each task does what is queued before it
// runs the guest again, or goes on with a syscall that has slept. A page must be opened before it
// can be filled, and no thread may see it meanwhile. So queueing also recalls every thread, which
// then waits for the mmap lock.
//
// Trust: a stub can open its own pages, which harms only its process.
#pragma once

#include "base/snapshot.h"
#include "sentry/mm/map.h"

struct userfault {
	struct ref ref;
	struct list_node node; // in its address space's list, which holds a reference
	atomic_bool is_closed;
	struct waitq readable;

	struct mutex lock; // RANK_MM; covers the rest
	struct mm *mm;	   // weak; NULL once it has gone
	bool has_api;
	uint64_t features;
	struct list faults; // of sentry/mman/userfaultfd.c
};
DECLARE_REF(userfault)
extern const struct snapshot_kind userfault_kind;

// For the caller's address space.
MUST_USE long userfault_new(const struct mm_caller *caller, struct userfault **out);
// Its address space with a reference, or NULL.
struct mm *userfault_mm(struct userfault *userfault);
// Its mappings become ordinary before their threads next run.
void userfault_close(struct userfault *userfault);
void userfaults_free(struct mm *mm);
// Takes the mmap lock for userfaults_catch_up.
MUST_USE long userfaults_settle(const struct mm_caller *caller);

// As mm_access, with the pages whose fill is still queued. It takes the mmap lock.
size_t userfaults_access(struct mm *mm, uint64_t address, void *local, size_t len, bool write);

// All below need the mmap lock. A caller without a thread leaves the work to the address space's.

// For when userfaults_are_behind. If the host refuses, the caller is killed.
MUST_USE long userfaults_catch_up(const struct mm_caller *caller);
// `modes` are UFFDIO_REGISTER's, or 0 to unregister.
MUST_USE long userfault_register(const struct mm_caller *caller, struct userfault *userfault,
				 uint64_t start, uint64_t end, uint8_t modes);
// With zeros if `data` is NULL. Stops at a page that is there, and gives how many bytes it filled.
MUST_USE long userfault_fill(const struct mm_caller *caller, struct userfault *userfault,
			     uint64_t start, size_t len, const char *data, bool protects);
MUST_USE long userfault_protect(const struct mm_caller *caller, struct userfault *userfault,
				uint64_t start, uint64_t end, bool protects);

// These are for a registered mapping.
// The PROT_ bits that are withheld at `address`: all, PROT_WRITE or none.
int userfault_withheld(struct mm *mm, uint64_t address);
// In place of CHANGE_PROTECT, and of MADV_DONTNEED.
MUST_USE long userfault_tell_host(const struct mm_caller *caller, const struct vma *vma,
				  uint64_t start, uint64_t end);
MUST_USE long userfault_discard(const struct mm_caller *caller, const struct vma *vma);

// Once its mappings are there.
MUST_USE long userfaults_snapshot(struct snapshot *s, const struct mm_caller *caller);

// How much of an address space is in memory, and the most that was.
//
// The host keeps the peak for a stub's whole life, so after an exec that kept the stub it may be
// the last program's. While that is in doubt we keep our own, as Linux does: by looking before
// pages are dropped. The doubt ends as soon as the host's peak is seen to rise, or to be the
// present size.
//
// Locking: these may ask the gofer, so hold no lock after RANK_INODE.
#pragma once

#include "base/gofer_protocol.h"
#include "sentry/mm/mm.h"

// Zero if its stubs have gone.
struct gofer_resident resident_of(struct mm *mm);
// Before a stub drops the pages of `len` bytes. Needs the mmap lock.
void mm_before_drop(struct mm *mm, uint64_t len);

// The lock of the tree of names, the tree of mounts and every fs_context.
//
// Theory of operation
//
// Walks are many and changes few. So a walk takes no lock: it only counts itself in one of several
// counters, each on a cache line of its own. A change takes dcache_lock, raises a flag, and waits
// for every counter to be 0. A walk that meets the flag takes dcache_lock like any other reader.
//
// Locking: either of DCACHE_READ and dcache_lock will do to call a `_locked` function that changes
//          nothing. A reader takes no lock before RANK_DCACHE, and does not sleep. Nor does it
//          begin to read again, which would wait for a change that waits for it.
#pragma once

#include "base/mutex.h"

extern struct mutex dcache_lock; // RANK_DCACHE

struct dcache_readers;
// Gives NULL if it had to take dcache_lock.
struct dcache_readers *dcache_read_begin(void);
void dcache_read_end(struct dcache_readers **readers);
// Each holds to the end of the block.
#define DCACHE_READ() \
	CLEANUP(dcache_read_end) struct dcache_readers *dcache_reading = dcache_read_begin()

bool dcache_write_begin(void);
void dcache_write_end(const bool *unused);
#define DCACHE_WRITE() CLEANUP(dcache_write_end) bool dcache_writing = dcache_write_begin()

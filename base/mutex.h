// Ranked locks. The enum is the lock order, outermost first; debug builds check it.
#pragma once

#include "base/compiler.h"

enum lock_rank {
	RANK_NONE, // a lock that was never initialised
	RANK_FILE_POS,
	RANK_SETTLE, // of a descriptor table's mirror
	RANK_EPOLL,
	RANK_STACKED_RENAME, // the next two, of a filesystem that calls the VFS
	RANK_STACKED_INODE,
	RANK_RENAME,
	RANK_INODE,
	RANK_PIPE,
	RANK_TTY,
	RANK_NET,
	RANK_IPC,
	RANK_GOFER,
	// Touching guest memory takes RANK_MM, so it never happens under this rank or a later one.
	RANK_MM,
	RANK_GUEST_TIMER,
	RANK_TASKS,
	RANK_FDTABLE,
	RANK_DCACHE,
	RANK_FILE_STATE, // file locks, watches, and the names in a tmpfs
	RANK_GOFER_NODES,
	RANK_GOFER_NODE,
	RANK_VIEWS,
	RANK_PLATFORM,
	RANK_BACKPRESSURE,
	RANK_WAITQ, // with every lock that a wait_entry's callback takes
	RANK_LEAF,  // nothing is taken under it
};

struct mutex {
	_Atomic uint32_t state;
	enum lock_rank rank;
};

#define MUTEX_INIT(lock_rank)       \
	{                           \
		.rank = (lock_rank) \
	}

static inline void mutex_init(struct mutex *mutex, enum lock_rank rank)
{
	*mutex = (struct mutex)MUTEX_INIT(rank);
}

// Locks of one rank may nest, in an order that their subsystem defines.
struct mutex *mutex_lock(struct mutex *mutex);
void mutex_unlock(struct mutex *mutex);
void mutex_assert_held(const struct mutex *mutex);

// Wakes the thread that sleeps on `word` once this thread holds no lock, so that it does not
// wake only to queue for one.
void wake_when_unlocked(_Atomic uint32_t *word);

static inline void mutex_unlockp(struct mutex **mutex)
{
	mutex_unlock(*mutex);
}

// Holds a lock to the end of the block.
#define GUARD(lock) \
	CLEANUP(mutex_unlockp) struct mutex *PASTE(guard_, __COUNTER__) = mutex_lock(lock)

// Lets stubs make the plainest changes to their own map, without a crossing.
#pragma once

#include "base/mutex.h"
#include "platform/stub/mappings.h"

struct mm;
struct mm_caller;
struct vma;

// How a stub knows an open file.
struct published_fd {
	bool is_known;
	uint32_t number, serial;
};

struct map_delegation {
	// Changed under the mmap lock, while it is not open.
	struct map_rights rights;
	uint64_t anchors[MAP_RANGES]; // for a range with pages of a file: one more, outside it
	unsigned next_range;	      // to give way to a new one
	uint32_t version;
	bool is_wanted;

	struct mutex lock; // RANK_MM, taken before mm.lock; covers the rest
	struct mappings *_Atomic open;
	_Atomic uint32_t replayed;
	bool failed; // so the map may be wrong, and all who use it must die
};

// Whether a stub has made changes that the map does not show yet.
bool mm_is_behind(const struct mm *mm);
// Brings the map up to date, from any thread. False if that cannot be done.
bool mm_catch_up(struct mm *mm);

// All below need the mmap lock, or a map that no one else has.

// Takes all rights back. Gives 0, or -EINTR if the task is killed.
MUST_USE long mm_recall(struct mm *mm);
void mm_delegation_free(struct mm *mm);
// Makes the memory around `address` one of the ranges, if it is plain.
void mm_remember_around(struct mm *mm, uint64_t address);
// The same for the mappings of one file. Gives the range, which may be empty.
struct map_range mm_remember_file(struct mm *mm, uint64_t start, uint64_t end);
// From now on, the stubs have rights whenever no one has the mmap lock.
void mm_delegate(const struct mm_caller *caller);
// The same, after a new mapping. `fd` is its file's.
void mm_delegate_after_map(const struct mm_caller *caller, uint64_t start, uint64_t end,
			   struct published_fd fd);

// Gives those rights. It is the last thing that the holder of the mmap lock does.
void mm_renew_delegation(struct mm *mm);

// These keep the ranges plain, as the Sentry changes the map.
void mm_forget_range(struct mm *mm, uint64_t start, uint64_t end);
void mm_note_vma(struct mm *mm, const struct vma *vma);
void mm_note_removal(struct mm *mm, uint64_t start, uint64_t end);

// An address space in a snapshot: its map (save.c), and the pages that are its own (save_pages.c).
#pragma once

#include "base/snapshot_store.h"
#include "sentry/mm/restored.h"

// On the thread of a frozen task. When loading, its address space is empty. `is_counted` says that
// a cgroup counts its memory.
MUST_USE long mm_snapshot(struct snapshot *s, const struct mm_caller *caller, bool is_counted);
MUST_USE long memory_policy_snapshot(struct snapshot *s, struct memory_policy *policy);

// What the two files share.
struct mm_coder {
	struct snapshot *s;
	const struct mm_caller *caller;
	struct piece_owner owner;
	bool is_counted;
	hostfd mem; // when saving: the stub's /proc/PID/mem, once it is needed
	// When loading: the host's mappings are made in batches.
	struct change changes[64];
	size_t change_count;
};
MUST_USE long coder_add_change(struct mm_coder *c, struct change change);
MUST_USE long coder_flush(struct mm_coder *c);
// Those of every private mapping.
MUST_USE long code_private_pages(struct mm_coder *c);
// Those of shared anonymous memory that `vma` shows, unless an earlier mapping has brought them.
MUST_USE long code_shared_pages(struct mm_coder *c, struct vma *vma);

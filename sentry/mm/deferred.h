// Changes to the map that are sent with a syscall's reply, which saves their own round trip.
//
// The map changes at once, and the stub follows before the guest runs again. So only a task that
// has its address space to itself may defer one. If the host then refuses, the map is put back and
// the syscall fails after all.
#pragma once

#include "platform/platform.h"

struct mm_caller;

// IN_REPLY is for the last thing that a syscall does.
enum timing { AT_ONCE, IN_REPLY };

// The task's own.
struct deferred_change {
	bool allowed; // nothing will come between this syscall and its reply
	bool pending;
	struct change change;
	struct vma *former; // what the range held, or NULL
	uint64_t former_brk;
};

// Has the stub make a change to an isolated range, now or in the reply. The caller has the mmap
// lock, and changes the map to match if this gives 0.
MUST_USE long mm_tell_stub(const struct mm_caller *caller, const struct change *change,
			   enum timing timing);
// In place of guest_thread_run, while a change is pending. Even a task that is killed must call it.
struct event mm_run_deferred(const struct mm_caller *caller, struct regs *regs);

// Changes to the map that ride in a syscall's reply, which saves their own round trip.
//
// The map changes at once, and the stub follows before the guest runs again. So only a task that
// has its address space to itself may promise. If the host then refuses, the map is put back and
// the syscall fails after all.
#pragma once

#include "platform/platform.h"

struct task;

// IN_REPLY is for the last thing that a syscall does.
enum timing { AT_ONCE, IN_REPLY };

// The task's own.
struct promise {
	bool possible; // nothing will come between this syscall and its reply
	bool made;
	struct change change;
	struct vma *former; // what the range held, or NULL
	uint64_t former_brk;
};

// Has the stub make a change to an isolated range, now or in the reply. The caller has the turn,
// and changes the map to match if this gives 0.
MUST_USE long mm_tell_stub(struct task *t, const struct change *change, enum timing timing);
// In place of guest_thread_run, once a promise is made. Even a task that is killed must call it.
struct event promise_keep(struct task *t);

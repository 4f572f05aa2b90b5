// What systrap offers beyond platform.h, to save crossings and host calls. Under ptrace each of
// these does nothing or gives 0, so a caller needs a slow way too, but no test of the platform.
//
// Only the Sentry thread that attached a guest thread may call these, except where one says
// otherwise.
#pragma once

#include "platform/platform.h"
#include "platform/stub/answers.h"
#include "platform/stub/published.h"

// What the stub answers syscalls from. For any thread.
struct answers *guest_thread_answers(struct guest_thread *thread);
// The same for all the threads of a space, or NULL. It starts as zeros. For any thread.
struct published *space_published(struct space *space);
// Where a patched syscall site must jump, with its return address in rcx.
uint64_t platform_fast_entry(void);

// Reads only memory that the stub sent with the syscall. Gives the count, often 0.
size_t guest_thread_read_prefetched(struct guest_thread *thread, uint64_t address, void *dst,
				    size_t len);
// Drops those copies, for when someone else may change the memory.
void guest_thread_forget_prefetched(struct guest_thread *thread);

// Leaves a write for the stub to do before it next runs anything. False if there is no room.
// The range must be known to be writable: a fault only makes the syscall give EFAULT.
bool guest_thread_write_later(struct guest_thread *thread, uint64_t address, const void *src,
			      size_t len);
// Does those writes now, for when others are about to look at the memory.
void guest_thread_flush(struct guest_thread *thread);

// The syscall has to wait. Gives whether the host has a CPU for it to spin on first.
bool guest_thread_begin_wait(struct guest_thread *thread);
// A syscall that sleeps past this time, which may be NEVER, should end the thread's pin to a CPU
// (systrap/placement.h).
int64_t guest_thread_pinned_until(struct guest_thread *thread);
void guest_thread_unpin(struct guest_thread *thread);

// Whether the Sentry thread is busy-polling a network link. While it is, the stub reports its futex
// waits, so that the link can be handed back first.
void guest_thread_set_polling(struct guest_thread *thread, bool polls);

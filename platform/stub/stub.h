// The stub: the freestanding program that guest code runs inside.
//
// It is built without vector registers and never touches FS, so the guest's stay live while it
// runs. It blocks no signal, and abandons a signal's frame rather than return to the guest by it.
//
// Trust: none. The guest can rewrite all of this; only the stub's filter holds it.
#pragma once

#define THREAD_REGS 0
#define THREAD_RIP 128
#define THREAD_RFLAGS 144
#define THREAD_RSP 152
#define THREAD_INTERRUPT 216
#define THREAD_SELF 224

#ifndef __ASSEMBLER__
#include <signal.h>

#include "platform/stub/slot.h"

#pragma GCC visibility push(hidden)

// GS points here, unless the guest has a use for GS. The thread's stack ends here too.
struct stub_thread {
	struct regs regs;
	_Atomic uint32_t *interrupt;
	struct stub_thread *self;
	struct slot *slot;
	uint64_t lost_flags;	      // TF, if the guest single-stepped into the stub
	_Atomic uint32_t fork_wanted; // set by each interrupt; only the template looks
	uint32_t traps_answered;
	bool write_faulted;
};
_Static_assert(STUB_THREAD_OFFSET + sizeof(struct stub_thread) <= STUB_AREA_SIZE, "it fits");
_Static_assert(offsetof(struct stub_thread, regs.rip) == THREAD_RIP, "entry.S");
_Static_assert(offsetof(struct stub_thread, regs.rflags) == THREAD_RFLAGS, "entry.S");
_Static_assert(offsetof(struct stub_thread, regs.rsp) == THREAD_RSP, "entry.S");
_Static_assert(offsetof(struct stub_thread, interrupt) == THREAD_INTERRUPT, "entry.S");
_Static_assert(offsetof(struct stub_thread, self) == THREAD_SELF, "entry.S");

extern const struct stub_header stub_header;

static inline uint64_t area_of(uint64_t index)
{
	return STUB_AREAS + index * STUB_AREA_SIZE;
}

static inline struct stub_thread *thread_of(uint64_t index)
{
	return (struct stub_thread *)(area_of(index) + STUB_THREAD_OFFSET);
}

static inline unsigned index_of(const void *inside_area)
{
	return (unsigned)(((uint64_t)inside_area - STUB_AREAS) / STUB_AREA_SIZE);
}

// entry.S
long host_call(long nr, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f);
// A futex call that gives -EINTR if *interrupt is set, or becomes so.
long host_wait(const uint64_t arguments[6], _Atomic uint32_t *interrupt);
// The child runs stub_born on the stack of `child`.
long host_clone(uint64_t flags, struct stub_thread *child);
// Once `run` returns, leaves for the guest.
_Noreturn void call_on_stack(struct stub_thread *t, long argument,
			     void (*run)(struct stub_thread *, long));
_Noreturn void park(void);
// Each gives -EFAULT if it faults.
long guarded_copy(void *dst, const void *src, size_t len);
long guarded_string(void *dst, const void *src, size_t size); // gives the bytes, with the NUL
long guarded_exchange(void *address, size_t width, uint32_t expected, uint32_t desired);
long guarded_xrstor(const void *state, uint64_t features);
void signal_entry(void);
void signal_return(void);
extern const char guarded_start[], guarded_end[], guarded_fault[];
extern const char wait_start[], wait_end[], wait_interrupted[];
extern const char leave_start[], leave_end[], foreign_gs[];

// Called from entry.S.
_Noreturn void stub_start(const uint64_t *initial_stack);
void stub_born(struct stub_thread *t, uint64_t flags);
void stub_patched_call(struct stub_thread *t);
bool stub_may_leave_quickly(struct stub_thread *t); // which loses rcx
void stub_signal(int signal, siginfo_t *info, ucontext_t *context);

// Reports t->regs with a slot_event, and obeys the Sentry until the guest may go on.
void stub_report(struct stub_thread *t, long event);
// The same for a syscall, which it may answer alone.
void stub_syscall(struct stub_thread *t, long event);
void stub_obey(struct stub_thread *t);
// Sets rax and gives true if the stub can serve the call.
bool stub_answer(struct stub_thread *t);
void stub_prefetch(struct stub_thread *t);
long stub_wait(struct stub_thread *t, const uint64_t arguments[6]);

#define HOST_CALL(name, ...) HOST_CALL_(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define HOST_CALL_(nr, a, b, c, d, e, f, ...)                                                    \
	host_call(nr, (uint64_t)(a), (uint64_t)(b), (uint64_t)(c), (uint64_t)(d), (uint64_t)(e), \
		  (uint64_t)(f))

#pragma GCC visibility pop
#endif

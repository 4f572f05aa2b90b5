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

enum { TRAP_COUNTS = 127 };

// GS points here, unless the guest has a use for GS. The thread's stack ends here too.
struct stub_thread {
	struct regs regs;
	_Atomic uint32_t *interrupt;
	struct stub_thread *self;
	struct slot *slot;
	uint64_t lost_flags;	      // TF, if the guest single-stepped into the stub
	_Atomic uint32_t fork_wanted; // set by each interrupt; only the template looks
	bool write_faulted;
	uint32_t traps[TRAP_COUNTS]; // by a hash of the site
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
// Drops the pages of that many bytes of areas, its own stack too, and goes on in stub_begin.
_Noreturn void wipe_areas(struct stub_thread *t, size_t len);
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
void stub_begin(struct stub_thread *t);
void stub_patched_call(struct stub_thread *t);
bool stub_may_leave_quickly(struct stub_thread *t); // which loses rcx
void stub_signal(int signal, siginfo_t *info, ucontext_t *context);

// Reports t->regs with a slot_event, and obeys the Sentry until the guest may go on.
void stub_report(struct stub_thread *t, long event);
// The same for a syscall, which it may answer alone.
void stub_syscall(struct stub_thread *t, long event);
void stub_obey(struct stub_thread *t);
_Noreturn void stub_restart(struct stub_thread *t, uint64_t areas);
// Sets rax and gives true if the stub can serve the call.
bool stub_answer(struct stub_thread *t);
void stub_prefetch(struct stub_thread *t);
long stub_wait(struct stub_thread *t, const uint64_t arguments[6]);

static struct published *const published = (struct published *)STUB_PUBLISHED;

// An answer gives the syscall's result, or this to leave the call to the Sentry. `a` is the call's
// six arguments.
enum { CROSS = -4096 };

static inline bool is_guest_range(uint64_t address, uint64_t len)
{
	return address < GUEST_TOP && len < GUEST_TOP - address;
}

// Each gives 0 or CROSS.
static inline long copy_to_guest(uint64_t address, const void *src, size_t len)
{
	return is_guest_range(address, len) && !guarded_copy((void *)address, src, len) ? 0 : CROSS;
}

static inline long copy_from_guest(void *dst, uint64_t address, size_t len)
{
	return is_guest_range(address, len) && !guarded_copy(dst, (void *)address, len) ? 0 : CROSS;
}

// descriptors.c
struct descriptor_ref {
	struct descriptor *descriptor;
	uint64_t word, second; // as they were found
	uint64_t view;	       // the second, unless it is a stream's
	uint32_t position;
	bool has_position;
};
// False unless it is known to be open.
bool descriptor_find(struct stub_thread *t, uint64_t fd, struct descriptor_ref *out);
// False if the position is not the stub's, or the descriptor has changed since it was found.
bool descriptor_move(const struct descriptor_ref *ref, uint64_t position);
// The same for any change to both words.
bool descriptor_replace(const struct descriptor_ref *ref, uint64_t word, uint64_t second);
// Opens an entry of the name view for reading. Gives the descriptor, or CROSS.
long descriptor_open(struct stub_thread *t, uint64_t view, int flags, bool is_directory);
// Whether there is a number for that, so that an open which fails does not fail with EMFILE.
bool descriptor_is_free(struct stub_thread *t);
// Undoes an open. False if the Sentry has adopted the descriptor, so that the open stands.
bool descriptor_abandon(struct stub_thread *t, int fd);
long descriptor_stat(struct stub_thread *t, uint64_t fd, uint64_t out);
long descriptor_statx(struct stub_thread *t, uint64_t fd, uint32_t mask, uint64_t out);
long answer_close(struct stub_thread *t, const uint64_t *a);
long answer_fcntl(struct stub_thread *t, const uint64_t *a);
long answer_ioctl(struct stub_thread *t, const uint64_t *a);
long answer_lseek(struct stub_thread *t, const uint64_t *a);
long answer_read(struct stub_thread *t, const uint64_t *a);
long answer_pread(struct stub_thread *t, const uint64_t *a);

// mappings.c
long answer_madvise(struct stub_thread *t, const uint64_t *a);
long answer_mapping(struct stub_thread *t, const uint64_t *a);

// streams.c
long stream_read(struct stub_thread *t, const struct descriptor_ref *ref, const uint64_t *a,
		 bool may_wait);
long answer_recvfrom(struct stub_thread *t, const uint64_t *a);
long answer_epoll_ctl(struct stub_thread *t, const uint64_t *a);

// view.c
long answer_fstatat(struct stub_thread *t, const uint64_t *a);
long answer_statx(struct stub_thread *t, const uint64_t *a);
long answer_faccessat(struct stub_thread *t, const uint64_t *a);
long answer_readlinkat(struct stub_thread *t, const uint64_t *a);
long answer_getcwd(struct stub_thread *t, const uint64_t *a);
long answer_openat(struct stub_thread *t, const uint64_t *a);
long answer_getdents64(struct stub_thread *t, const uint64_t *a);
// fstat and pread of an entry. Each may give CROSS.
struct file_status;
long view_status(struct stub_thread *t, uint64_t ref, struct file_status *out);
long view_read(struct stub_thread *t, uint64_t ref, uint64_t address, uint64_t len,
	       uint64_t position);

#define HOST_CALL(name, ...) HOST_CALL_(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define HOST_CALL_(nr, a, b, c, d, e, f, ...)                                                    \
	host_call(nr, (uint64_t)(a), (uint64_t)(b), (uint64_t)(c), (uint64_t)(d), (uint64_t)(e), \
		  (uint64_t)(f))

#pragma GCC visibility pop
#endif

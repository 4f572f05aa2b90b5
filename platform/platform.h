// Running guest code: the one interface that systrap and ptrace both implement.
//
// A guest thread is a host process, and a space is the memory that some of them share. Only the
// Sentry thread that attached a guest thread may call it, except where a function says otherwise.
//
// Trust: the guest owns its stub, so every register, event and result is its own word.
#pragma once

#include <sys/types.h>

#include "base/host.h"
#include "base/wait.h"
#include "platform/layout.h"
#include "platform/x86_64/fpu.h"
#include "platform/x86_64/regs.h"

struct guest_thread;
struct space;

// The only thread of an empty space, which no guest code has touched.
MUST_USE long guest_thread_fresh(struct guest_thread **out);
// A new thread with the parent's vector state, in its space or in a copy of it. It counts as a
// change to the space.
MUST_USE long guest_thread_clone(struct guest_thread *parent, bool share_space,
				 struct guest_thread **out);
// Hands it to the calling Sentry thread. If its host process dies, `waiter` is marked killed.
MUST_USE long guest_thread_attach(struct guest_thread *thread, struct waiter *waiter);
// Whether it is the only stub of its space, and the platform can do the next.
bool guest_thread_may_restart(struct guest_thread *thread);
// With its next change, an honest stub first drops all that it has of its program but the name
// view. Its answers are the caller's to clear.
void guest_thread_restart(struct guest_thread *thread);
// Ends it. Also for one that was never attached.
void guest_thread_put(struct guest_thread *thread);
DEFINE_OWNED(guest_thread)

enum event_kind {
	EVENT_INTERRUPT, // also when the waiter was killed, and then the registers may be stale
	EVENT_SYSCALL,	 // its number is in orig_rax
	EVENT_FOREIGN_SYSCALL, // in a 32-bit ABI
	EVENT_FAULT,
	EVENT_REFUSAL, // of guest_thread_run_after's change; `code` is the negative errno
};

struct event {
	enum event_kind kind;
	bool patchable;	  // the syscall trapped, and a jump to the stub would be quicker
	bool hot;	  // and the stub has seen many traps there
	int signal, code; // of a fault
	uint64_t address, trap, error;
};

// Runs the guest from `regs` until the next event. Returns at once if the waiter is interrupted.
struct event guest_thread_run(struct guest_thread *thread, struct regs *regs);
// From any thread, after it has set the waiter's `interrupted`.
void guest_thread_interrupt(struct guest_thread *thread);
// From any thread: ends its present or next run with EVENT_INTERRUPT, and no sleep in the Sentry.
void guest_thread_recall(struct guest_thread *thread);
// From any thread. With `asks`, recalls it if it is running guest code, which is a memory barrier
// there. Gives whether it has left that code since.
bool guest_thread_is_past_barrier(struct guest_thread *thread, bool asks);
// Once its waiter is killed, a stub that is slow to obey is ended, unless it is unhurried. From any
// thread, before it wakes the waiter.
void guest_thread_set_unhurried(struct guest_thread *thread, bool unhurried);

// For any thread (scheduling.c). The first two give the host's refusal.
MUST_USE long guest_thread_set_priority(struct guest_thread *thread, int policy, int nice);
// `mask` has a bit for each of the guest's `count` CPUs.
MUST_USE long guest_thread_set_affinity(struct guest_thread *thread, const uint64_t *mask,
					int count);
// Where it last crossed, it says; or -1.
int guest_thread_cpu(struct guest_thread *thread);
// The same for its own Sentry thread, which can ask a stub that does not say.
int guest_thread_find_cpu(struct guest_thread *thread);

MUST_USE long guest_thread_get_fpu(struct guest_thread *thread, struct fpu *out);
// The state must have passed fpu_sanitise.
MUST_USE long guest_thread_set_fpu(struct guest_thread *thread, const struct fpu *fpu);

// Sets the command line that the host shows for its stub, from strings that each end with a NUL.
void guest_thread_set_title(struct guest_thread *thread, const char *words, size_t count);

// For any thread.
struct space *guest_thread_space(struct guest_thread *thread);
bool guest_thread_is_parked(struct guest_thread *thread); // in a futex wait, it says
// Its callers must exclude each other.
void guest_thread_cpu_time(struct guest_thread *thread, int64_t *user_ns, int64_t *system_ns);

// How many futex waits it has begun, it says.
uint32_t guest_thread_parkings(struct guest_thread *thread);
pid_t guest_thread_host_pid(struct guest_thread *thread);

// What the host counts for a stub, besides time (counts.c).
struct stub_counts {
	uint64_t minor_faults, major_faults, preemptions;
	uint64_t peak_rss; // of its space, in bytes
};
// For any thread. Takes the host's totals, and gives the part that it has not given before.
struct stub_counts guest_thread_count(struct guest_thread *thread, struct stub_counts totals);
// Before guest_thread_put. `heir` is called once with the rest, on any thread, with no lock held.
typedef void counts_heir(void *argument, struct stub_counts rest);
void guest_thread_bequeath_counts(struct guest_thread *thread, counts_heir *heir, void *argument);
// Calls the heirs of idle stubs now, rather than when those end.
void idle_stubs_pass_counts(void);

// Each gives how many bytes it copied before a fault.
size_t guest_thread_read(struct guest_thread *thread, uint64_t address, void *dst, size_t len);
size_t guest_thread_write(struct guest_thread *thread, uint64_t address, const void *src,
			  size_t len);

// Atomically replaces the 2 or 4 bytes at `address` if they are `expected`. Gives what they were.
MUST_USE long guest_thread_exchange(struct guest_thread *thread, uint64_t address, size_t width,
				    uint32_t expected, uint32_t desired);

struct host_futex {
	uint64_t address, address2;
	int operation; // FUTEX_WAIT_BITSET, FUTEX_WAKE_BITSET or a requeue, with their flags
	uint32_t value, value2, value3;
	int64_t deadline; // of a wait, on the operation's clock
};
// An interrupted wait gives -EINTR.
MUST_USE long guest_thread_futex(struct guest_thread *thread, const struct host_futex *futex);

enum change_kind {
	CHANGE_MAP,
	CHANGE_UNMAP,
	CHANGE_PROTECT,
	CHANGE_MOVE,
	CHANGE_ADVISE,
	CHANGE_EXCHANGE, // as guest_thread_exchange, without the answer
};

// A change to the host's mappings, always at a fixed address.
struct change {
	enum change_kind kind;
	uint64_t address, len;
	int prot;
	int flags;		// mmap's, mremap's, or the advice
	struct host_file *file; // to map
	uint64_t offset;
	uint64_t new_address, new_len;
	uint32_t expected, desired;
	bool closes_file; // afterwards; only if it maps none
};
// The stub keeps the file that it mapped last open, until a change closes it. NULL if none.
const struct host_file *guest_thread_held(struct guest_thread *thread);
// Stops at the first that fails. Only one thread at a time may change a space.
MUST_USE long guest_thread_change(struct guest_thread *thread, const struct change *changes,
				  size_t count);
// Makes a change and then runs the guest, in one crossing. The change is made even if the waiter is
// interrupted. If the host refuses it, the guest does not run.
struct event guest_thread_run_after(struct guest_thread *thread, const struct change *change,
				    struct regs *regs);

// For any thread.
struct space *space_get(struct space *space);
void space_put(struct space *space);
size_t space_access(struct space *space, uint64_t address, void *local, size_t len, bool write);
pid_t space_host_pid(struct space *space);
// Recalls each of its threads that could run guest code without coming to the Sentry first.
void space_recall(struct space *space);
// guest_thread_is_past_barrier, for all of its threads.
bool space_is_past_barrier(struct space *space, bool asks);

// Starts the count of crossings: how often a stub was let run and waited for. It is off otherwise,
// since all threads would share its cache line.
void platform_count_crossings(void);
uint64_t platform_crossings(void);

// Whether guests may use rdfsbase and its kin.
bool platform_has_fsgsbase(void);

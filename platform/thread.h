// What the two platforms share: stubs as host processes, and the table of what differs.
//
// Locking: stubs_lock covers the fields marked so. No stub is waited for under it.
#pragma once

#include "base/poller.h"
#include "platform/platform.h"
#include "platform/shortcuts.h"
#include "platform/start.h"
#include "platform/stub/slot.h"
#include "platform/systrap/placement.h"

extern struct mutex stubs_lock; // RANK_PLATFORM

struct space {
	struct ref ref;
	void *slots;		// NULL under ptrace
	struct host_file *held; // what the stub has as STUB_FD_FILE; changes only with the map
	unsigned areas_mapped;	// likewise
	_Atomic uint64_t bounce_buffers; // a bit for each that is in use
	struct mutex signal_stack_lock;	 // RANK_LEAF; under ptrace its threads share one
	// Under stubs_lock.
	hostfd slots_file; // for a while (slots_file.c)
	bool has_cloned;
	struct list threads;
	struct list idle; // newest first (idle.c)
	size_t idle_count;
	uint64_t indices[STUB_THREADS_MAX / 64]; // a bit for each that is in use
};

// The other half of a slot's orders is kept for slot_state.later.
enum { ORDERS_AT_ONCE = SLOT_ORDERS_MAX / 2 };
enum { XSAVE_ALIGNMENT = 64 };

// What the Sentry knows of a slot's contents. The stub cannot change this.
struct slot_state {
	struct prefetch prefetches[PREFETCHES_MAX];
	// Orders that wait to be sent with the next ones: ORDER_WRITE and ORDER_LOAD_FPU.
	struct order later[SLOT_ORDERS_MAX - ORDERS_AT_ONCE];
	size_t later_count;
	size_t data_used, bounce_used;
	unsigned char *bounce; // NULL until it has earned one
	size_t bulk_copied;
	int64_t give_up_at; // once killed
	bool polls;
	struct placement placement;
};

// A zombie keeps its pid, and it is reaped only with the last reference. So `pid` is never stale.
struct guest_thread {
	struct ref ref;
	struct space *space;
	unsigned index;
	pid_t pid;
	struct poller_watch death; // its pidfd
	atomic_bool dead;
	atomic_bool running;  // guest code or a wait, so an interrupt needs a signal
	atomic_bool recalled; // by guest_thread_recall
	atomic_bool unhurried;
	atomic_bool waits_by_order;
	atomic_bool has_priority;   // which may not be ours, and cannot be undone
	struct mutex affinity_lock; // RANK_LEAF; around changes to its stub's, and to the next
	atomic_bool is_bound;	    // by the guest, so placement leaves the stub where it is
	struct slot *slot;	    // NULL under ptrace
	struct answers *answers;
	struct slot_state state;
	struct answers unused_answers; // under ptrace
	_Atomic uint32_t parked;       // likewise, in place of the slot's
	bool may_have_strays;	       // a clone was approved, and no child said hello
	struct cpu_reading {
		int64_t user_ns, system_ns, taken_at;
		uint32_t nap;
	} cpu;					  // guest_thread_cpu_time's last
	int64_t former_user_ns, former_system_ns; // what it used for earlier guest threads

	// Under stubs_lock.
	struct waiter *waiter; // its Sentry thread's, which reads this freely
	struct tree_node by_pid;
	struct list_node space_node, spare_node, uncounted_node;
	struct stub_counts counted, last_counts; // those given so far, and those at its death
	bool has_last_counts;
	counts_heir *heir;
	void *heir_argument;
	struct birth *birth;
	bool is_expected;			  // by the listener
	struct host_file *grants[ORDERS_AT_ONCE]; // borrowed while the orders run
};

// A clone that the Sentry has ordered.
struct birth {
	uint64_t flags;
	struct guest_thread *child;
	hostfd slots;
	bool approved, arrived;
	bool returned; // the parent has been heard from since, so its clone has returned
};

struct platform_ops {
	bool has_slots;
	long (*attach)(struct guest_thread *thread);
	void (*detach)(struct guest_thread *thread);
	// Runs the orders first, as guest_thread_run_after does.
	struct event (*run)(struct guest_thread *thread, const struct order *orders, size_t count,
			    struct regs *regs);
	// Runs up to ORDERS_AT_ONCE orders until one fails, and gives the last result.
	long (*order)(struct guest_thread *thread, const struct order *orders, size_t count);
	long (*find_cpu)(struct guest_thread *thread); // if it has no slot that tells
	long (*get_fpu)(struct guest_thread *thread, struct fpu *out);
	long (*set_fpu)(struct guest_thread *thread, const struct fpu *fpu);
};

extern const struct platform_ops systrap_ops, ptrace_ops, *platform;

const struct stub_header *stub_image_header(void);

// These two ask the host, so they come before the Sentry is confined.
bool host_is_older_than(const char *release);
void changes_init(void);

// A thread with no host process yet, at `index` of a new space. `slots` is for its stub to map.
MUST_USE long guest_thread_new_in_new_space(unsigned index, hostfd *slots,
					    struct guest_thread **out);
// Gives it the host process that said hello.
MUST_USE long guest_thread_bind_locked(struct guest_thread *thread, pid_t pid);
struct guest_thread *guest_thread_find_locked(pid_t pid);
// Drops a reference without killing it.
void guest_thread_unref(struct guest_thread *thread);
// Kills one that is in no list of its space, and drops a reference.
void guest_thread_kill(struct guest_thread *thread);
void guest_thread_zero_cpu_time(struct guest_thread *thread);
// Kills a stub that lied or stalled, and marks its waiter killed.
void guest_thread_condemn(struct guest_thread *thread);
size_t guest_thread_access(struct guest_thread *thread, uint64_t address, void *local, size_t len,
			   bool write);

void crossing_note(void);
// Before the filter.
void scheduling_read_own(void);

MUST_USE long space_new(hostfd *slots, struct space **out);
DEFINE_OWNED(space)
// Takes the lock of struct mappings from a stub that has died, if it had it.
void space_release_mappings(struct space *space, unsigned index);
// Takes the lowest free index, or gives -EAGAIN.
MUST_USE long space_free_index_locked(struct space *space);

// From slots_file.c.
// Maps a file of zeros as the space's slots.
MUST_USE long slots_open(struct space *space, hostfd *out);
// Once its stub has the file. Takes *file, and may leave another there to be closed.
void slots_keep_open(struct space *space, hostfd *file);
// Zeroes all but that many bytes at the start of the first thread's slot.
MUST_USE long slots_wipe(void *slots, size_t kept);
void slots_close(struct space *space);

// From counts.c.
// waitid, for one stub. Gives the si_code, or 0 if there is nothing to report. Reaps nothing.
int stub_peek(const struct guest_thread *thread, int options, struct stub_counts *totals);
// If it has an heir, passes on what `totals` adds.
void guest_thread_pass_counts(struct guest_thread *thread, struct stub_counts totals);

// From idle.c.
// Takes the reference to a stub that has left its space's list, if it gives true.
bool guest_thread_go_idle(struct guest_thread *thread);
// An idle stub of the parent's space, as guest_thread_clone would give, or NULL.
struct guest_thread *idle_stub_reuse(struct guest_thread *parent);
// Before a host clone: kills all but a few.
void idle_stubs_trim(void);
// Kills those of a space whose last thread is leaving.
void idle_stubs_end(struct guest_thread *last);

// From systrap/shortcuts.c.
// Copies the stub's list of prefetches out of the slot, and drops any that is out of bounds.
void prefetches_accept(struct guest_thread *thread);
// Drops the prefetches that overlap memory which is being written.
void prefetches_invalidate(struct guest_thread *thread, uint64_t address, size_t len);
// Counts bytes that would not fit the slot, and in time gives the thread a bounce buffer for them.
void guest_thread_note_bulk(struct guest_thread *thread, size_t len);
void bounce_buffers_release(struct space *space);
// Whether `len` more bytes leave room for one more order, and for the vector state that it may
// need.
bool slot_has_room(const struct slot_state *state, size_t len);

// The listener takes over from template.c.
MUST_USE long listener_start(hostfd listener, pid_t template_pid, int cpus);
// Says whether the stub has an order that makes it notify.
void listener_expect_locked(struct guest_thread *thread, bool is_expected);

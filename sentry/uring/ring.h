// io_uring. The guest never reaches the host's.
//
// Theory of operation
//
// A ring's queues lie in a memfd that the guest and the Sentry both map. io_uring_enter copies each
// entry into a request, and *stages* what it points to, such as a path or an iovec array: it is
// copied too, and the entry is pointed at the copy (uaccess/copy.h). The request is then *issued*,
// as a rule by calling the handler of the syscall that it stands for. So it passes the same checks.
//
// There are no workers. A request is issued, completed and freed only by the task that submitted
// it, its *issuer*. A handler that would sleep for a pipe or a socket returns instead, and the
// request joins that file's wait queue. A wake puts it on its issuer's list and interrupts that
// task unnoticed (task_nudge), which issues it again, whether it was computing or in a syscall.
// This is Linux's task work. Timers and cancellations only wake a request in the same way.
//
// Trust:   the queues are the guest's at every moment. Each index and entry is read once, and the
//          Sentry keeps its own copy of every index that it moves.
// Locking: whoever submits, issues or registers has the ring's *turn*, for which a task waits
//          killably, since a handler can stall. ring.lock is never held around a handler, or while
//          a file is dropped. issuer.lock comes last.
// Linux:   a regular file is read, written or synced at once, even with IOSQE_ASYNC. With
//          IORING_SETUP_SQPOLL the thread always seems asleep, and the task that wakes it submits,
//          with the credentials of the ring's creator.
#pragma once

#include "base/timer.h"
#include "fs/vfs/file.h"
#include "sentry/task/task.h"
#include "sentry/uring/abi.h"

enum {
	SQ_ENTRIES_MAX = 32768,
	CQ_ENTRIES_MAX = 2 * SQ_ENTRIES_MAX,
	FIXED_FILES_MAX = 1 << 20,
	FIXED_BUFFERS_MAX = 1 << 14,
	REGISTERED_RINGS = 16,
	PERSONALITIES_MAX = UINT16_MAX,
	BUNDLE_MAX = 64,
};

// The start of the shared memory. The completions, the submissions' indexes and, from a new page,
// the submissions follow.
struct queues {
	_Atomic uint32_t sq_head, sq_tail, cq_head, cq_tail;
	uint32_t sq_mask, cq_mask, sq_entries, cq_entries;
	_Atomic uint32_t dropped, sq_flags, cq_flags, overflow;
	uint32_t padding[4];
};

// A registered file or buffer. Its tag is posted when the last request has done with it.
struct resource {
	struct ref ref;
	struct ring *ring; // weak
	uint64_t tag;
	struct file *file;
	struct span buffer;
	struct pid *owner; // the process in whose memory the buffer lies
};
DECLARE_REF(resource)

struct table {
	struct resource **slots; // references, or NULL
	uint32_t count;
};

// What IORING_REGISTER_RESTRICTIONS allows.
struct restrictions {
	bool is_set;
	uint64_t register_ops, sqe_ops;
	uint8_t allowed_flags, required_flags;
};

// Credentials that a request can ask for.
struct personality {
	struct tree_node node;
	struct cred *cred;
};

// A completion that found the queue full.
struct overflow {
	struct list_node node;
	uint64_t user_data;
	int32_t result;
	uint32_t flags;
};

struct ring {
	struct ref ref; // its file's, and one for each request
	struct account *account;
	uint32_t flags, sq_entries, cq_entries;
	struct host_file *memory;
	struct queues *queues;
	_Atomic uint64_t memory_size; // with the rings of provided buffers that lie in it
	struct pid *creator;	      // a process; NULL after an old snapshot
	struct cred *sq_cred;	      // its credentials then, with IORING_SETUP_SQPOLL
	struct waitq changed, turn_ended;
	atomic_bool turn_is_taken, is_closed, is_disabled;
	atomic_bool is_watched;	  // it has been polled, or given an eventfd
	atomic_bool has_deferred; // requests that wait for its issuer to ask for events
	struct pid *_Atomic single_issuer;
	_Atomic clockid_t clock;
	_Atomic uint32_t timeouts_fired;
	struct list deferred; // of request.woken_node, under that issuer's lock

	// With the turn.
	uint32_t sq_head;
	bool has_skipped; // a request has had IOSQE_CQE_SKIP_SUCCESS
	struct restrictions restrictions;
	struct tree groups;	   // of struct buffer_group, by id
	struct tree personalities; // by id
	uint16_t last_personality;
	uint32_t workers_max[2];

	struct mutex lock; // RANK_IPC; covers the rest
	uint32_t cq_tail;
	bool has_news, has_dropped;
	struct list overflows;
	struct file *eventfd;
	bool eventfd_is_async;
	struct table files, buffers;
	uint32_t pick_from, pick_to, pick_next; // for IORING_FILE_INDEX_ALLOC
	struct list waiting, held;		// of request.ring_node; held by a drain
	struct tree by_user_data;		// those that can be cancelled
	struct tree counting; // timeouts, by the value of `completions` that ends them
	uint64_t completions; // but for timeouts'
	size_t chains;	      // that have begun and not ended
	bool is_draining;     // the only one must end before another begins
};
DECLARE_REF(ring)

// ring.c
extern const struct file_ops ring_file_ops;
// NULL if it is not one.
struct ring *ring_of(const struct file *file);
// Checks and completes `params`, as io_uring_setup does.
MUST_USE long ring_new(struct account *account, struct io_uring_params *params, struct ring **out);
size_t ring_size(const struct ring *ring);
// Makes its memory at least that large. With the turn.
MUST_USE long ring_extend(struct ring *ring, uint64_t size);
// The next submission. False if its index was bad.
bool ring_take_entry(struct ring *ring, struct io_uring_sqe *out);
uint32_t ring_count_completions(struct ring *ring);
// Without `may_overflow`, gives false if the queue is full. Waiters learn of it at ring_announce.
bool ring_post(struct ring *ring, uint64_t user_data, long result, uint32_t flags,
	       bool may_overflow);
bool ring_post_locked(struct ring *ring, uint64_t user_data, long result, uint32_t flags,
		      bool may_overflow);
// After ring_post_locked, for a completion that timeouts count.
void ring_count_locked(struct ring *ring);
// Moves what has overflowed into the queue. Gives -EBADR, once, if any was lost.
long ring_flush_overflows(struct ring *ring);
// `is_submitting` says that the news is all of requests that completed at once.
void ring_announce(struct ring *ring, bool is_submitting);
// While that wakes others.
extern _Thread_local const struct ring *ring_being_announced;

// Gives 0, or -EINTR if the task is killed first.
MUST_USE long ring_take_turn(struct ring *ring, struct ring **out);
void ring_end_turn(struct ring **ring);
// For ring_take_turn to fill: the turn then lasts to the end of the block.
#define RING_TURN(name) CLEANUP(ring_end_turn) struct ring *name = NULL

// tables.c
// A reference, or NULL.
struct resource *table_get(struct ring *ring, const struct table *table, uint32_t index);
// Puts the file in a slot, counted from 1, or with IORING_FILE_INDEX_ALLOC in a free one, which it
// gives.
MUST_USE long files_install(struct ring *ring, struct file *file, uint32_t slot);
MUST_USE long files_remove(struct ring *ring, uint32_t index);
// Makes the table, and fills it from the guest's descriptors or iovecs unless `data` is null.
// Then `t` may be NULL too.
MUST_USE long table_register(struct task *t, struct ring *ring, struct table *table, uint32_t count,
			     gaddr data, gaddr tags);
MUST_USE long table_unregister(struct ring *ring, struct table *table);
// Gives how many slots it changed.
MUST_USE long table_update(struct task *t, struct ring *ring, struct table *table, uint32_t first,
			   uint32_t count, gaddr data, gaddr tags);
// IORING_REGISTER_CLONE_BUFFERS.
MUST_USE long buffers_clone(struct task *t, struct ring *ring, gaddr argument);
struct resource *resource_new(struct ring *ring);
// Whether Linux could pin it.
bool range_is_writable(struct mm *mm, uint64_t start, size_t len);

// These need the turn. The first gives NULL if there is none.
struct personality *personality_find(struct ring *ring, unsigned id);
MUST_USE long personality_add(struct ring *ring, uint16_t id, struct cred *cred);
void personality_free(struct ring *ring, struct personality *personality);

// register.c
// A ring's file, by its descriptor or by its index among the task's registered rings.
MUST_USE long ring_file_get(struct task *t, unsigned number, bool is_registered, struct file **out);
// -EEXIST if the ring has a single issuer, and that is another task.
MUST_USE long ring_check_issuer(const struct ring *ring, const struct task *t);

// groups.c: provided buffers. All need the turn.

// Each group has a place for its ring in the ring's memory, which is sparse.
enum {
	GROUP_ENTRIES_MAX = 32768,
	GROUP_SIZE_MAX = GROUP_ENTRIES_MAX * sizeof(struct io_uring_buf)
};
#define GROUPS_AT (UINT64_C(1) << 32)
#define GROUPS_END (GROUPS_AT + (UINT16_MAX + UINT64_C(1)) * GROUP_SIZE_MAX)

struct buffer_group {
	struct tree_node node;
	struct list runs; // of struct buffer_run, if it has no ring
	uint32_t count;	  // of buffers in those
	gaddr ring;
	struct pid *owner; // the process in whose memory that lies
	bool is_mapped;	   // it lies in the ring's memory instead
	uint32_t entries;
	uint16_t head, tail; // the second as last seen
	bool is_incremental;
	uint32_t least_left; // a buffer with fewer bytes is used up
};

struct provided {
	uint64_t address;
	uint32_t len;
	uint16_t id;
};

// Buffers of one size that follow each other.
struct buffer_run {
	struct list_node node;
	struct provided first;
	uint32_t count;
};

struct buffer_group *group_find(struct ring *ring, uint16_t id);
struct buffer_group *group_new(struct ring *ring, uint16_t id);
void group_free(struct ring *ring, struct buffer_group *group);
// Gives it a ring of that many entries in the ring's memory.
MUST_USE long group_map(struct ring *ring, struct buffer_group *group, uint32_t entries);
// Where in the ring's memory that is.
uint64_t group_offset(const struct buffer_group *group);
size_t group_size(const struct buffer_group *group);
// The next buffers, at most BUNDLE_MAX, or -ENOBUFS. They stay the next until they are consumed.
MUST_USE long group_peek(struct task *t, struct ring *ring, struct buffer_group *group,
			 struct provided *out, uint32_t most);
// Gives the completion's flags.
uint32_t group_consume(struct task *t, struct ring *ring, struct buffer_group *group,
		       struct provided buffer, uint32_t used);
// Its buffers, as far as group_peek last saw.
uint32_t group_count(const struct buffer_group *group);
MUST_USE long group_provide(struct ring *ring, uint16_t id, struct provided first, uint32_t count);
// Gives how many it removed.
MUST_USE long group_remove(struct ring *ring, uint16_t id, uint32_t count);
// IORING_REGISTER_PBUF_RING and its kin.
MUST_USE long group_register(struct task *t, struct ring *ring, unsigned opcode, gaddr argument);

// Requests, and the operations that they carry out. ring.h has the theory.
#pragma once

#include <sys/syscall.h>

#include "sentry/fd/fdtable.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uring/ring.h"

// A task's part. If requests are left at its end, another task may inherit it.
struct issuer {
	struct issuer *next;  // in task.issuers, which only that task shortens
	struct list requests; // of request.issuer_node: those that wait or are held
	struct file *rings[REGISTERED_RINGS];
	bool is_entered; // its task is in io_uring_enter

	struct mutex lock; // RANK_LEAF; covers the rest
	struct task *task;
	struct list woken; // of request.woken_node
	_Atomic size_t woken_count;
	bool is_serving; // it will look at `woken` before it does anything else
};

// The first staged bytes are for an operation's own use, such as the iovec of a plain read.
enum { SCRATCH_SIZE = 80 };

// From an operation: issue it again when it is woken.
#define REQUEST_WAITS ((long)INT64_MIN)

struct request {
	struct io_uring_sqe sqe; // our copy
	struct ring *ring;
	struct issuer *issuer;
	struct request *next; // in its chain, which it owns
	char *staged;	      // `few`, or an allocation
	size_t staged_len;
	struct file *files[2];	       // sqe.fd's, and a splice's source
	struct resource *resources[2]; // its fixed file and its fixed buffer
	struct cred *cred;	       // NULL for those of its issuer
	uint32_t flags;		       // for the completion
	bool has_failed;	       // so that its links are cancelled
	bool drains;		       // of the first in a chain
	bool has_waited;
	bool is_broken_off;	// one before it has failed
	bool is_orphan;		// its task has ended, so a wake only cancels it
	size_t done, total;	// bytes, with MSG_WAITALL
	struct provided buffer; // what it has begun to fill, if `flags` say so
	uint32_t pieces;	// the iovecs of that, if it is a bundle
	int64_t time;		// a timeout's, as given
	struct list_node issuer_node;
	struct wait_entry entry;
	struct source_entry {
		struct wait_entry entry;
		struct request *request;
	} source;
	atomic_bool is_last_shot; // a ring woke it, and more would feed back
	struct timer timer;

	// Under ring.lock.
	struct list_node ring_node;
	bool is_held;
	struct tree_node user_data_node, counting_node;
	struct request *guarded;  // by this linked timeout, once that has begun
	_Atomic int64_t deadline; // 0 until it is set
	atomic_bool is_decided;	  // it is not issued again, and ends with the verdict
	int verdict;

	// Under issuer.lock.
	struct list_node woken_node;
	bool is_deferred;

	char few[SCRATCH_SIZE + 112];
};

// The fields of an entry that an operation may leave unused.
enum {
	NO_FD = 1 << 0,
	NO_OFF = 1 << 1,
	NO_ADDR = 1 << 2,
	NO_LEN = 1 << 3,
	NO_FLAGS = 1 << 4,
	NO_BUFFER = 1 << 5,
	NO_INDEX = 1 << 6,
	NO_ADDR3 = 1 << 7,
};

enum {
	NEEDS_FILE = 1 << 0,
	NEEDS_DIRECTORY = 1 << 1, // which cannot be a fixed file
	SELECTS_BUFFER = 1 << 2,
	USES_PRIORITY = 1 << 3, // sqe.ioprio
	MAY_IOPOLL = 1 << 4,
	NEVER_FAILS = 1 << 5, // its links go on after an error
};

struct operation {
	long (*issue)(struct task *t, struct request *r);
	// Optional. Checks and stages, as the request is submitted.
	long (*prepare)(struct task *t, struct request *r);
	unsigned traits;
	unsigned zeros; // fields that must be 0
};

// operations.c. NULL if we lack it.
const struct operation *operation_of(unsigned opcode);

// request.c
// The calling task's, made at first use. NULL without memory.
struct issuer *issuer_of(struct task *t);
// While it is set, a wake only ends the task's sleep.
void issuer_set_serving(struct issuer *issuer, bool is_serving);
// `entered` is the ring whose events the task is asking for, or NULL.
void issuer_run_woken(struct issuer *issuer, struct ring *entered);

struct request *request_new(struct ring *ring, struct issuer *issuer);
// With the rest of its chain.
void request_put(struct request *r);
DEFINE_OWNED(request)
// Takes a chain, and runs it as far as it can go. With the turn.
void request_start(struct request *r);
// Takes a chain from a snapshot.
void request_restore(struct request *r);
// For any thread, under any lock.
void request_wake(struct request *r);
void request_decide_locked(struct request *r, int verdict);
// Posts a completion that others will follow. False if the request must end with it instead.
bool request_post_more(struct request *r, long result);
// Wakes it for those events. Gives false if it was there already: then none has been missed.
bool request_join(struct request *r, struct waitq *queue, uint32_t events);
bool request_join_source(struct request *r, struct waitq *queue);
// A descriptor, or a fixed file. The resource is optional.
MUST_USE long request_find_file(struct task *t, struct ring *ring, int fd, bool is_fixed,
				struct file **out, struct resource **resource);
// When it times out, counted from now.
int64_t timeout_deadline(const struct request *r);

// calls.c
// Adds room for `len` bytes, and points *address at it. NULL without memory.
char *request_grow(struct request *r, __u64 *address, size_t len);
// Copies what *address points to, and points it at the copy.
MUST_USE long request_stage(struct task *t, struct request *r, __u64 *address, size_t len);
MUST_USE long request_stage_string(struct task *t, struct request *r, __u64 *address, size_t size);
// Puts a value in the scratch bytes, and gives its address.
uint64_t request_scratch(struct request *r, size_t offset, const void *value, size_t len);
// Calls a syscall's handler, to which FD_FIXED is the request's file.
#define CALL(t, name, ...) (t)->handlers[SYS_##name](t, (const uint64_t[6]){ __VA_ARGS__ })
// Calls `attempt` so that it does not sleep. If it would have, the request joins the queue.
long request_attempt(struct task *t, struct request *r, struct waitq *queue, uint32_t events,
		     long (*attempt)(struct task *t, struct request *r));
// The same for a call that makes a descriptor, which may be meant for a fixed slot.
long request_make_file(struct task *t, struct request *r, bool close_on_exec,
		       long (*make)(struct task *t, struct request *r));

static inline bool is_interruption(long result)
{
	return result == -ERESTARTSYS || result == -EINTR;
}

typedef long operation_step(struct task *t, struct request *r);

// transfer.c
operation_step prepare_read_write, issue_read_write, prepare_splice, issue_splice;

// messages.c
operation_step prepare_message, issue_message;

// events.c
operation_step prepare_poll, issue_poll, prepare_poll_update, issue_poll_update, prepare_timeout,
	issue_timeout, prepare_timeout_update, issue_timeout_update, prepare_cancel, issue_cancel;
// `how` is as for IORING_OP_ASYNC_CANCEL. With the turn.
MUST_USE long requests_cancel(struct task *t, struct ring *ring, const struct io_uring_sqe *how);
// In nanoseconds, or -1 if it is negative. Unlike a syscall's, its tv_nsec may pass a second.
MUST_USE long uring_time_fetch(struct task *t, gaddr address, int64_t *out);

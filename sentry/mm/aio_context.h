// The contexts of io_setup, which last as long as their address space. sentry/aio uses them.
#pragma once

#include <linux/aio_abi.h>

#include "base/snapshot.h"
#include "base/timer.h"
#include "sentry/mm/mm.h"

// The most events that all contexts together may ask for: fs.aio-max-nr.
#define AIO_EVENTS_MAX 65536
extern _Atomic unsigned aio_events_asked;

// The guest maps it, and may take events by moving the head. Only that is ever read back.
struct aio_ring {
	uint32_t id, slots;
	_Atomic uint32_t head, tail;
	uint32_t magic, compatible_features, incompatible_features, header_length;
	struct io_event events[];
};

struct aio_context {
	struct ref ref;
	struct tree_node node; // in mm.aio_contexts
	struct account *account;
	unsigned asked;
	uint32_t capacity; // one less than the ring's slots
	struct host_file *memory;
	struct aio_ring *ring;
	struct waitq completed;
	bool is_mapped;
	atomic_bool destroyed;

	// These are sentry/aio/poll.c's.
	void (*_Atomic cancel_polls)(struct aio_context *context);
	struct timer timer;
	struct mutex polls_lock; // RANK_FILE_POS
	struct tree polls;	 // by the address of their iocb
	struct mutex woken_lock; // RANK_WAITQ
	struct list woken;

	struct mutex lock; // RANK_IPC; covers the rest
	uint32_t tail, reserved;
};
DECLARE_REF(aio_context)
extern const struct snapshot_kind aio_context_kind;

// Gives a reference, or NULL.
struct aio_context *aio_context_find(struct mm *mm, uint64_t id, bool take_out);
// For `count` events, which is at most AIO_EVENTS_MAX. It is in no tree yet.
MUST_USE long aio_context_new(struct account *account, unsigned count, struct aio_context **out);
// Ends its waits and its polls.
void aio_context_destroy(struct aio_context *context);
size_t aio_ring_size(const struct aio_context *context);
// How many events wait, and from which slot on.
uint32_t aio_count_locked(const struct aio_context *context, uint32_t *head);

// Takes room for an event, or gives -EAGAIN.
MUST_USE long aio_reserve(struct aio_context *context);
// Fills that room. `event` is NULL if the request was refused after all.
void aio_complete(struct aio_context *context, const struct io_event *event);

// The contexts of io_setup, which last as long as their address space. sentry/aio uses them.
#pragma once

#include <linux/aio_abi.h>

#include "sentry/mm/mm.h"

// The most events that all contexts together may ask for: fs.aio-max-nr.
#define AIO_EVENTS_MAX 65536
extern _Atomic unsigned aio_events_asked;

struct aio_context {
	struct ref ref;
	struct tree_node node; // in mm.aio_contexts
	unsigned asked;
	struct waitq completed;
	atomic_bool destroyed;

	struct mutex lock; // RANK_IPC; covers the rest
	size_t capacity, first, count, reserved;
	struct io_event events[];
};
DECLARE_REF(aio_context)

// Gives a reference, or NULL.
struct aio_context *aio_context_find(struct mm *mm, uint64_t id, bool take_out);
// For `count` events, which is at most AIO_EVENTS_MAX. It is in no tree yet.
MUST_USE long aio_context_new(struct account *account, unsigned count, struct aio_context **out);

#pragma once

#include "fs/vfs/file.h"
#include "sentry/mm/aio_context.h"

// The file that a context's ring is mapped from.
extern const struct snapshot_kind aio_ring_kind;

// IOCB_CMD_POLL. It borrows the files. `counter` is an eventfd, or NULL.
MUST_USE long aio_poll_add(struct aio_context *context, struct io_event event, struct file *file,
			   uint16_t wanted, struct file *counter);
// False if no poll has that iocb.
bool aio_poll_cancel(struct aio_context *context, uint64_t iocb);
// Completes those whose files have become ready.
void aio_polls_run(struct aio_context *context);
MUST_USE long aio_polls_snapshot(struct snapshot *s, struct aio_context *context);

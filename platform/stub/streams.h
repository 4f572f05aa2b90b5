// What the descriptor table (published.h) has for pipes, sockets and epoll instances.
//
// Theory of operation
//
// All of it needs FD_MAY_MOVE, which says that no one else has the file, and that no syscall is
// using it. So a thread that waits on it has taken that right back first.
//
// - Data rides along. When all that a TCP socket has received fits a buffer, the Sentry copies it
//   there and leaves it queued. The stub reads by moving the position, and then knows whether the
//   next read would give EAGAIN or the end. The Sentry drops what was read before it next looks at
//   the socket. Anything that arrives clears STREAM_UNCHANGED.
// - epoll_ctl goes to the outbox. A stream's entry says which instance watches it, so the stub
//   knows the result. The Sentry replays the outbox before any syscall of the process. The stub
//   writes an entry and then looks at its rights again, and the Sentry takes a right back and then
//   looks at the outbox. So either the entry is replayed in time, or the stub crosses to have that
//   done.
#pragma once

#include <stdint.h>

enum { STREAM_BUFFERS = 64, STREAM_BUFFER_SIZE = 4096, OUTBOX_SIZE = 32 };

// A stream's position: how much of its buffer was read, how much it holds, and these.
enum {
	STREAM_COUNT_MASK = 2 * STREAM_BUFFER_SIZE - 1,
	STREAM_LEN_SHIFT = 13,
	STREAM_UNCHANGED = 1 << 26,
	STREAM_FILLED = 1 << 27,
	STREAM_ENDS = 1 << 28, // after the buffer
};

// In place of a view, a stream has the id of the instance that watches it, and an instance its own.
// The high half counts the fillings of its buffer.
#define WATCHED_BY_NONE 0U
#define WATCHED_BY_UNKNOWN UINT32_MAX
#define ONE_FILLING (UINT64_C(1) << 32)

#define OUTBOX_CLOSED (UINT64_C(1) << 63)

struct outbox_entry {
	struct outbox_fd {
		uint32_t number, serial;
	} instance, file;
	uint32_t operation, events;
	uint64_t data;
};

struct streams {
	_Atomic uint64_t were_read; // from the stub: a bit for each buffer
	// Entries ever written and ever replayed. The Sentry may add OUTBOX_CLOSED to the first.
	_Atomic uint64_t written, replayed;
	_Atomic uint32_t outbox_is_busy; // among the stub's threads
};

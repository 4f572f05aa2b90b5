// What the descriptor table (published.h) has for pipes, sockets and epoll instances.
//
// Theory of operation
//
// All of it needs FD_MAY_MOVE, which says that no one else has the file, and that no syscall is
// using it. So a thread that waits on it has taken that right back first.
//
// - Data comes early. When all that a TCP socket has received fits a buffer, the Sentry copies it
//   there and leaves it queued. The stub reads by moving the position, and then knows whether the
//   next read would give EAGAIN or the end. The Sentry drops what was read before it next looks at
//   the socket. Anything that arrives clears STREAM_UNCHANGED.
// - epoll_ctl goes to the outbox. A stream's entry says which instance watches it, so the stub
//   knows the result. The Sentry replays the outbox before any syscall of the process. The stub
//   writes an entry and then looks at its rights again, and the Sentry takes a right back and then
//   looks at the outbox. So either the entry is replayed in time, or the stub crosses to have that
//   done.
// - A TCP send only queues its data, so a socket with room may have credit for one. The stub puts
//   it in the outbox, unless one for that socket is there, and then turns STREAM_MAY_SEND into
//   STREAM_SENT. Without that bit the entry is void. The peer gets the data at the process's next
//   crossing, so credit is only for a thread whose sends have been prompt: each was soon followed
//   by a crossing or by the next. A thread crosses before it wakes another or waits, and before it
//   reads the other end of the connection. If it computes instead, sentry/fd/late_sends.c replays
//   the outbox within a millisecond.
#pragma once

#include <stdint.h>

enum { STREAM_BUFFERS = 64, STREAM_BUFFER_SIZE = 4096, OUTBOX_SIZE = 32 };
enum { PROMPT_SENDS = 8 }; // in a row

// A stream's position: how much of its buffer was read, how much it holds, and these.
enum {
	STREAM_COUNT_MASK = 2 * STREAM_BUFFER_SIZE - 1,
	STREAM_LEN_SHIFT = 13,
	STREAM_UNCHANGED = 1 << 26,
	STREAM_FILLED = 1 << 27,
	STREAM_ENDS = 1 << 28,	   // after the buffer
	STREAM_MAY_SEND = 1 << 29, // up to STREAM_BUFFER_SIZE
	STREAM_SENT = 1 << 30,
};

// In place of a view, a stream has the id of the instance that watches it, and an instance its own.
// The high half counts the fillings of its buffer.
#define WATCHED_BY_NONE 0U
#define WATCHED_BY_UNKNOWN UINT32_MAX
#define ONE_FILLING (UINT64_C(1) << 32)

#define OUTBOX_CLOSED (UINT64_C(1) << 63)

enum { OUTBOX_SEND = 0 }; // the other operations are epoll_ctl's

struct outbox_entry {
	uint32_t operation;
	struct outbox_fd {
		uint32_t number, serial;
	} file;
	union {
		struct {
			struct outbox_fd instance;
			uint32_t events;
			uint64_t data;
		} __attribute__((packed)) control;
		struct {
			uint32_t len, filling;
			uint16_t connection;
		} send;
	};
};

struct streams {
	_Atomic uint64_t were_read; // from the stub: a bit for each buffer
	// Entries ever written and ever replayed. The Sentry may add OUTBOX_CLOSED to the first.
	_Atomic uint64_t written, replayed;
	_Atomic uint32_t outbox_is_busy;      // among the stub's threads
	uint16_t connections[STREAM_BUFFERS]; // the same number at both ends of each
};

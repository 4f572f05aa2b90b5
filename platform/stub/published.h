// What the Sentry publishes for a whole address space: the descriptor table, and the files that it
// has delegated.
//
// Theory of operation
//
// Each low descriptor has a word here, which the stub's threads and the Sentry change atomically.
// The words are the truth about which numbers are in use, and neither side ever waits for the
// other.
//
// - The stub opens a file of the name view by turning a FD_FREE word into FD_OWN. If it closes the
//   file again, the Sentry never hears of it. Otherwise the Sentry adopts it when it needs it: it
//   freezes the word, opens the file, and makes the word FD_HELD.
// - A FD_HELD word has the close-on-exec flag and the kind of file. The Sentry may add a
//   delegation, as an NFS server does: the rights to move the position and to close, the file's
//   status, and data that it has read ahead. Of duplicates, the one that was used last has the
//   position.
// - The Sentry takes a right back by clearing its bit, and so learns in the same step what the stub
//   has done with it. It takes status and data back by changing the delegation's version, which the
//   stub reads before and after it uses them.
//
// Trust: the guest can write any of this at any time. It holds only what the process could learn
//        through syscalls, and the Sentry keeps its own record of the rights that it has given.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#include "platform/layout.h"
#include "platform/stub/mappings.h"
#include "platform/stub/streams.h"

enum { PUBLISHED_FDS = 1024, DELEGATIONS = 16, WINDOWS = 4, WINDOW_SIZE = 128 << 10 };

// The low half of a descriptor's word. The high half is its position.
enum {
	FD_FREE = 0,
	FD_RESERVED = 1, // by the Sentry
	FD_HELD = 2,
	FD_OWN = 3,
	FD_STATE = 3,

	FD_FROZEN = 1 << 2, // the stub must leave it alone
	FD_CLOSE_ON_EXEC = 1 << 3,

	FD_OTHER = 0 << 4,
	FD_PATH = 1 << 4,    // opened with O_PATH
	FD_REGULAR = 2 << 4, // and it has a plain position, and cannot be polled
	FD_DIRECTORY = 3 << 4,
	FD_STREAM = 4 << 4, // a pipe or a socket; see streams.h for these two
	FD_EPOLL = 5 << 4,
	FD_KIND = 7 << 4,

	// Of a FD_HELD word. A FD_OWN word has both rights without these.
	FD_DELEGATED = 1 << 7,
	FD_MAY_CLOSE = 1 << 8,
	FD_MAY_MOVE = 1 << 9, // no other table has the file; its position and O_NONBLOCK are here

	FD_NONBLOCK = 1 << 10,
	FD_OPENED_NOFOLLOW = 1 << 11, // these two only with FD_OWN
	FD_OPENED_DIRECTORY = 1 << 12,
	FD_ACCESS_SHIFT = 11, // in their place, a stream's O_ACCMODE
	FD_ACCESS = 3 << FD_ACCESS_SHIFT,

	FD_INDEX_SHIFT = 13, // of its delegation
	FD_INDEX = (DELEGATIONS - 1) << FD_INDEX_SHIFT,
	FD_SERIAL_ONE = 1 << 17, // the rest tells it from earlier files with this number
	FD_POSITION_SHIFT = 32,
};

struct descriptor {
	_Alignas(16) _Atomic uint64_t word;
	_Atomic uint64_t view; // its entry in the name view, or 0
};

static inline uint64_t fd_serial(uint64_t word)
{
	return (uint32_t)word & ~(FD_SERIAL_ONE - 1U);
}

static inline uint64_t fd_next_serial(uint64_t word)
{
	return fd_serial(word + FD_SERIAL_ONE);
}

static inline uint32_t fd_position(uint64_t word)
{
	return (uint32_t)(word >> FD_POSITION_SHIFT);
}

static inline uint64_t fd_with_position(uint64_t word, uint32_t position)
{
	return (uint32_t)word | (uint64_t)position << FD_POSITION_SHIFT;
}

// The low bits of a delegation's version.
enum { HAS_STATUS = 1, HAS_DATA = 2, VERSION_ONE = 4 };
// Of a struct statx, up to the end of its mount id. The rest is zeros.
enum { STATX_USED = 152 };

struct delegated {
	_Atomic uint64_t version;
	_Atomic uint64_t closed_word; // from the stub, since a duplicate may need the position
	int32_t flags;		      // as F_GETFL gives them, but for O_NONBLOCK
	struct extent {
		uint32_t start, len;
		uint8_t window;
		bool reaches_end;
	} data;
	uint64_t status[STATX_USED / sizeof(uint64_t)];
};

struct published {
	_Atomic uint32_t fd_count;   // how many of the words are in use
	_Atomic uint32_t open_limit; // RLIMIT_NOFILE
	// From the stub.
	_Atomic uint32_t closed;    // a bit for each delegation whose descriptor it has closed
	_Atomic uint32_t read_hint; // how far it has read in a file since the last open
	struct streams streams;
	// A short-lived process touches only the first page.
	struct delegated delegated[DELEGATIONS];
	struct descriptor fds[PUBLISHED_FDS];
	struct mappings mappings;
	struct outbox_entry outbox[OUTBOX_SIZE];
	_Alignas(4096) unsigned char stream_buffers[STREAM_BUFFERS][STREAM_BUFFER_SIZE];
	unsigned char windows[WINDOWS][WINDOW_SIZE];
};
_Static_assert(sizeof(struct published) <= STUB_PUBLISHED_SIZE, "it fits");

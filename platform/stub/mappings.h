// The part of its memory map that a stub may change alone, and the log of what it has changed.
// sentry/mm/delegation.c has the theory of operation.
//
// Trust: the guest can write any of this at any time. The Sentry keeps its own copy of the rights.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>

enum { MAP_GAPS = 8, MAP_RANGES = 24, MAP_LOG_SIZE = 32 };

// The values of mappings.lock. A stub that holds it adds its index, times MAP_HOLDER_ONE. The
// Sentry adds MAP_WANTED before it sleeps there.
enum { MAP_CLOSED = 0, MAP_OPEN = 1, MAP_HELD = 2, MAP_WANTED = 4, MAP_HOLDER_ONE = 8 };

struct map_range {
	uint64_t start, end;
};

struct map_rights {
	// Free space, highest first. New mappings go below `used`, which the stub then lowers.
	struct map_gap {
		uint64_t start, used, end;
	} gaps[MAP_GAPS];
	// Holes and private memory, which may be protected, unmapped, replaced or dropped at will.
	struct map_range ranges[MAP_RANGES];
	// Where the stub may map the file that it holds, while that descriptor has that serial.
	struct map_range file_range;
	uint32_t fd, fd_serial;
	uint64_t brk;
	struct map_range heap; // where the break may go
	bool may_drop;	       // pages; otherwise the Sentry has to count them first
};

enum logged_kind { LOGGED_ANONYMOUS, LOGGED_FILE, LOGGED_UNMAP, LOGGED_PROTECT, LOGGED_BREAK };

struct logged_change {
	uint64_t address, len, offset;
	uint32_t flags;
	uint16_t prot, kind;
};

struct mappings {
	_Atomic uint32_t lock;
	_Atomic uint32_t logged;
	_Atomic uint32_t
		version; // of the rights; even while there are none, or they are being written
	struct map_rights rights;
	struct logged_change log[MAP_LOG_SIZE];
};

// The CPU can read whatever it can write, and so must a syscall, but process_vm_readv would refuse.
static inline int host_prot(int prot)
{
	return prot & PROT_WRITE ? prot | PROT_READ : prot;
}

static inline bool map_range_holds(struct map_range range, uint64_t start, uint64_t len)
{
	return start >= range.start && start < range.end && len <= range.end - start;
}

static inline bool map_rights_cover(const struct map_rights *rights, uint64_t start, uint64_t len)
{
	for (int i = 0; i < MAP_RANGES; i++)
		if (map_range_holds(rights->ranges[i], start, len))
			return true;
	for (const struct map_gap *gap = rights->gaps; gap < rights->gaps + MAP_GAPS; gap++)
		if (map_range_holds((struct map_range){ gap->used, gap->end }, start, len))
			return true;
	return false;
}

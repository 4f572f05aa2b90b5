// What the Sentry and a stub share: the image's header, the notifications, and under systrap one
// slot for each thread.
//
// Theory of operation
//
// A slot is a few shared pages through which a guest thread and its Sentry thread talk. One side
// owns it at a time, as the word `owner` says, and only the owner writes the rest. `interrupt`,
// `parked`, `naps`, `answers` and `spin_cycles` are exceptions. One round trip, or crossing, is:
//
// 1. The guest makes a syscall, faults or is interrupted. The stub copies the registers and the
//    event to the slot. For a syscall it also prefetches the memory that the call will read
//    (prefetch.c), which saves the Sentry a process_vm_readv.
// 2. The stub exchanges `owner` for OWNER_SENTRY, and waits to get the slot back.
// 3. The Sentry copies out what it needs, once, and serves the event. It leaves new registers and a
//    list of orders: host calls such as mmap, and writes of results to guest memory.
// 4. The Sentry exchanges `owner` for OWNER_STUB. The stub runs the orders until one fails. If all
//    succeed and `resume` is set, it goes back to the guest. Otherwise it reports SLOT_DONE.
//
// The side that waits may spin for a while (systrap/placement.h). Before it sleeps on `owner` as a
// futex, it sets PEER_SLEEPS there, so the other side makes a wake call only when one is needed.
//
// To interrupt a thread, the Sentry sets `interrupt` and, if guest code is running, also sends a
// signal. The stub tests the flag before it enters the guest or a futex wait.
//
// Prefetched bytes and results of up to 16 KiB travel in `data`. Larger ones need
// process_vm_readv or process_vm_writev, until the thread has earned a bounce buffer
// (systrap/shortcuts.c).
//
// Trust: the guest can write any of this at any time. See systrap/systrap.c.
#pragma once

#include <linux/sched.h>

#include "base/filter.h"
#include "platform/layout.h"
#include "platform/stub/answers.h"
#include "platform/stub/published.h"
#include "platform/x86_64/regs.h"

enum host_vdso_function {
	VDSO_CLOCK_GETTIME,
	VDSO_CLOCK_GETRES,
	VDSO_GETTIMEOFDAY,
	VDSO_TIME,
	VDSO_FUNCTIONS
};

struct stub_header {
	// From the linker. The gadgets are for ptrace, and each ends in int3.
	uint64_t fast_entry, gadget_call, gadget_clone, gadget_exchange16, gadget_exchange32;
	uint64_t gadget_cpu;
	// From the Sentry, before it runs the image.
	uint64_t traced, filter_flags, fpu_features;
	uint64_t host_vdso_offsets[VDSO_FUNCTIONS];
	struct prefetch_table prefetches;
	struct filter_program filter;
};

// Every stub is a child of the Sentry.
#define STUB_CLONE_PROCESS CLONE_PARENT
#define STUB_CLONE_THREAD (CLONE_PARENT | CLONE_VM | CLONE_FILES | CLONE_FS | CLONE_SIGHAND)
#define STUB_INTERRUPT_SIGNAL 10 // SIGUSR1

// A stub asks the Sentry's listener by calling getpid with one of these.
enum notification {
	NOTIFY_HELLO,	     // a new stub; the first of a space gets its slots as STUB_FD_SLOTS
	NOTIFY_GRANT,	     // gets the file of the order with the given index as STUB_FD_FILE
	NOTIFY_CLONE_FAILED, // from the template, or on an order
};
enum { STUB_FD_SLOTS, STUB_FD_FILE };
// Only while the template starts.
enum { TEMPLATE_FD_READY, TEMPLATE_FD_LISTENER };

// An order with a number from 0 up is that host call.
enum {
	ORDER_WRITE = -1,    // address, offset from data (negative in a bounce buffer), length
	ORDER_EXCHANGE = -2, // address, width, expected, desired
	ORDER_SAVE_FPU = -3, // offset in data
	ORDER_LOAD_FPU = -4, // offset in data
	ORDER_CLONE = -5,    // flags, the child's index
	ORDER_WAIT = -6,     // futex's arguments, with a deadline in place of the timeout
	ORDER_RENEW = -7,    // forget the guest thread that has ended
	ORDER_RESTART = -8,  // forget the program; how many areas are mapped. Only as the first
};

struct order {
	int64_t nr;
	uint64_t arguments[6];
};

enum slot_event {
	SLOT_DONE,
	SLOT_INTERRUPT,
	SLOT_TRAP,
	SLOT_CALL,
	SLOT_FOREIGN_TRAP,
	SLOT_FAULT,
	SLOT_HOT_TRAP
};

// The values of slot.owner. The side that is waiting adds PEER_SLEEPS before it sleeps.
enum { OWNER_SENTRY = 0, OWNER_STUB = 1, PEER_SLEEPS = 2 };
enum {
	SLOT_ORDERS_MAX = 28,
	SLOT_DATA_SIZE = STUB_SLOT_SIZE - 3072,
	PREFETCH_BYTES_MAX = 16 << 10
};

struct slot {
	// The other side spins on this cache line, so each write to it costs a transfer between
	// CPUs.
	_Atomic uint32_t owner;
	_Atomic uint32_t spin_cycles; // how long the stub may spin for the slot
	uint8_t knock; // never read: the stub stores here early to start fetching this line

	// From the stub.
	_Alignas(64) uint16_t event;
	uint16_t event_cpu;
	struct prefetch {
		uint64_t address;
		uint32_t offset : 14,
			len : 18; // one longer than PREFETCH_BYTES_MAX is in the bounce buffer
	} __attribute__((packed)) prefetches[PREFETCHES_MAX];
	// From the Sentry.
	uint16_t order_count;
	uint16_t resume; // if the orders succeed, run the guest rather than report SLOT_DONE

	struct regs regs;
	struct {
		int32_t signal, code;
		uint64_t address, trap, error;
	} fault;
	int64_t result; // of the last order that ran

	_Alignas(64) _Atomic uint32_t interrupt; // first here: entry.S reads it
	_Atomic uint32_t parked;		 // as `naps`, but only for the guest's futex waits
	_Atomic uint32_t naps; // goes up before and after each wait on the host, so is odd in one
	struct answers answers;

	_Alignas(64) struct order orders[SLOT_ORDERS_MAX];
	_Alignas(1024) unsigned char data[SLOT_DATA_SIZE];
};
_Static_assert(sizeof(struct slot) == STUB_SLOT_SIZE, "a slot fills its pages");
_Static_assert(STUB_SLOTS_SIZE == STUB_PUBLISHED_SIZE + STUB_THREADS_MAX * STUB_SLOT_SIZE +
					  STUB_BOUNCE_BUFFERS * STUB_BOUNCE_SIZE,
	       "each thread has a slot");

static inline uint16_t current_cpu(void)
{
	unsigned node_and_cpu;
	__builtin_ia32_rdtscp(&node_and_cpu);
	return node_and_cpu & 0xfff;
}

enum { CACHE_LINE_SIZE = 64 };

static inline void claim_cache_lines(const void *start, size_t len)
{
	for (uintptr_t at = ALIGN_DOWN((uintptr_t)start, CACHE_LINE_SIZE);
	     at < (uintptr_t)start + len; at += CACHE_LINE_SIZE)
		__asm__ volatile("prefetchw (%0)" : : "r"(at));
}

// The new owner reads and then rewrites these cache lines. Asking for them all at once, for
// writing, saves two transfers between CPUs for each.
static inline void slot_claim_cache_lines(const struct slot *slot)
{
	claim_cache_lines(slot->data, 3 * CACHE_LINE_SIZE);
	claim_cache_lines(&slot->event,
			  offsetof(struct slot, regs.ds) - offsetof(struct slot, event));
	claim_cache_lines(slot->orders, sizeof *slot->orders);
}

static inline size_t bounce_offset(unsigned index)
{
	return (size_t)index * STUB_BOUNCE_SIZE;
}

enum { PUBLISHED_OFFSET = STUB_SLOTS_SIZE - STUB_PUBLISHED_SIZE };

static inline size_t slot_offset(unsigned index)
{
	return PUBLISHED_OFFSET - (size_t)(index + 1) * STUB_SLOT_SIZE;
}

// What the Sentry and a stub share: the image's header, the notifications, and under systrap one
// slot for each thread.
#pragma once

#include <linux/sched.h>

#include "base/filter.h"
#include "platform/layout.h"
#include "platform/stub/answers.h"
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
	// From the Sentry, before it runs the image.
	uint64_t traced, filter_flags, fpu_features;
	uint64_t host_vdso_offsets[VDSO_FUNCTIONS];
	struct ride_table rides;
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
	ORDER_WRITE = -1,    // address, offset from data (negative in a hopper), length
	ORDER_EXCHANGE = -2, // address, width, expected, desired
	ORDER_SAVE_FPU = -3, // offset in data
	ORDER_LOAD_FPU = -4, // offset in data
	ORDER_CLONE = -5,    // flags, the child's index
	ORDER_WAIT = -6,     // futex's arguments, with a deadline in place of the timeout
};

struct order {
	int64_t nr;
	uint64_t arguments[6];
};

enum slot_event { SLOT_DONE, SLOT_INTERRUPT, SLOT_TRAP, SLOT_CALL, SLOT_FOREIGN_TRAP, SLOT_FAULT };

// `turn` says who may use the slot. The other side adds TURN_SLEEPER before it sleeps on that word.
enum { TURN_SENTRY = 0, TURN_STUB = 1, TURN_SLEEPER = 2 };
enum { SLOT_ORDERS_MAX = 28, SLOT_DATA_SIZE = STUB_SLOT_SIZE - 3072, RIDE_BYTES_MAX = 16 << 10 };

struct slot {
	// The other side spins on this line, so each write to it costs a trip between CPUs.
	_Atomic uint32_t turn;
	_Atomic uint32_t spin_cycles;	       // how long the stub may spin for its turn
	_Atomic uint16_t stub_cpu, sentry_cpu; // where each last ran, or CPU_ASLEEP
	uint8_t knock; // never read: a store here starts the line's trip ahead of the turn

	_Alignas(64) uint32_t passed_at; // the low half of the time-stamp counter
	// From the stub.
	uint32_t stub_delay; // how long it took to notice its last turn
	uint16_t event;
	uint16_t event_cpu;
	struct ride {
		uint64_t address;
		uint32_t offset : 14, len : 18; // one longer than RIDE_BYTES_MAX is in the hopper
	} __attribute__((packed)) rides[RIDES_MAX];
	// From the Sentry.
	uint16_t order_count;
	uint16_t resume; // if the orders succeed, run the guest rather than report SLOT_DONE
	struct ahead {
		uint16_t offset, len;
	} ahead; // the start of the lent file, in data

	struct regs regs;
	struct {
		int32_t signal, code;
		uint64_t address, trap, error;
	} fault;
	int64_t result; // of the last order that ran

	_Alignas(64) _Atomic uint32_t interrupt; // first here: entry.S reads it
	_Atomic uint32_t parked;
	struct answers answers;

	_Alignas(64) struct order orders[SLOT_ORDERS_MAX];
	_Alignas(512) unsigned char data[SLOT_DATA_SIZE];
};
_Static_assert(sizeof(struct slot) == STUB_SLOT_SIZE, "a slot fills its pages");
_Static_assert(STUB_SLOTS_SIZE ==
		       STUB_THREADS_MAX * STUB_SLOT_SIZE + STUB_HOPPERS * STUB_HOPPER_SIZE,
	       "each thread has a slot");

enum { CPU_ASLEEP = 0xffff };
// In cycles of the time-stamp counter, which runs at 2 to 4 GHz.
enum { WAKE_UP_CYCLES = 200000 };

struct moment {
	uint64_t cycles;
	uint16_t cpu;
};

static inline struct moment here_and_now(void)
{
	unsigned node_and_cpu;
	uint64_t cycles = __builtin_ia32_rdtscp(&node_and_cpu);
	return (struct moment){ cycles, node_and_cpu & 0xfff };
}

static inline uint16_t current_cpu(void)
{
	return here_and_now().cpu;
}

static inline void slot_set_cpu(_Atomic uint16_t *field, uint16_t cpu)
{
	if (*field != cpu)
		atomic_store_explicit(field, cpu, memory_order_relaxed);
}

// Spinning only holds up a peer that is waiting for this very CPU. One that was woken and has not
// shown itself in the time that an idle CPU takes is most likely doing so.
static inline bool spinning_may_pay(uint16_t own_cpu, uint16_t peer_cpu, uint64_t spun,
				    uint64_t limit)
{
	return spun < limit && peer_cpu != own_cpu &&
	       (peer_cpu != CPU_ASLEEP || spun < WAKE_UP_CYCLES);
}

enum { CACHE_LINE_SIZE = 64 };

static inline void prefetch_to_write(const void *start, size_t len)
{
	for (uintptr_t at = ALIGN_DOWN((uintptr_t)start, CACHE_LINE_SIZE);
	     at < (uintptr_t)start + len; at += CACHE_LINE_SIZE)
		__asm__ volatile("prefetchw (%0)" : : "r"(at));
}

// A turn reads and then rewrites these lines. One at a time, each would cost two trips between
// CPUs.
static inline void slot_prefetch(const struct slot *slot)
{
	prefetch_to_write(slot->data, 3 * CACHE_LINE_SIZE);
	prefetch_to_write(&slot->passed_at,
			  offsetof(struct slot, regs.ds) - offsetof(struct slot, passed_at));
	prefetch_to_write(slot->orders, sizeof *slot->orders);
	prefetch_to_write(&slot->answers.loan, CACHE_LINE_SIZE);
}

static inline size_t hopper_offset(unsigned index)
{
	return (size_t)index * STUB_HOPPER_SIZE;
}

static inline size_t slot_offset(unsigned index)
{
	return STUB_SLOTS_SIZE - (size_t)(index + 1) * STUB_SLOT_SIZE;
}

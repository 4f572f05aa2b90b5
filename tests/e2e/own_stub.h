// For a guest that acts as its own stub, under systrap.
#pragma once

#include <linux/futex.h>
#include <string.h>

#include "platform/stub/slot.h"

static struct slot *const slot = (struct slot *)(STUB_PUBLISHED - STUB_SLOT_SIZE);

// The stub's own `syscall; ret`, where the filter lets the listed calls pass.
static inline const void *stub_instruction(void)
{
	static const void *found;
	if (!found)
		found = memmem((void *)STUB_TEXT, STUB_TEXT_END - STUB_TEXT, "\x0f\x05\xc3", 3);
	return found;
}

static inline long as_stub(long nr, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e)
{
	const void *instruction = stub_instruction();
	register uint64_t r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
	__asm__ volatile("sub $128, %%rsp; call *%[to]; add $128, %%rsp"
			 : "+a"(nr)
			 : [to] "r"(instruction), "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory", "cc");
	return nr;
}

static inline void nap(_Atomic uint32_t *word, uint32_t value)
{
	as_stub(SYS_futex, (uintptr_t)word, FUTEX_WAIT, value, 0, 0);
}

static inline void report(uint32_t event)
{
	slot->event = event;
	slot->owner = OWNER_SENTRY;
	as_stub(SYS_futex, (uintptr_t)&slot->owner, FUTEX_WAKE, 1, 0, 0);
	for (uint32_t owner = OWNER_SENTRY; !(owner & OWNER_STUB); owner = slot->owner)
		if (atomic_compare_exchange_strong(&slot->owner, &owner, PEER_SLEEPS))
			nap(&slot->owner, PEER_SLEEPS);
}

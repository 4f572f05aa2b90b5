// For tests which assert that the stub really answered a call, without a crossing. On Linux, under
// ptrace and with the fast path off there is no such stub, and they assert only the results.
// So they do if it may be restored, which gives it a new stub.
#pragma once

#include <asm/hwcap2.h>
#include <sys/auxv.h>

#include "platform/stub/stub.h"
#include "tests/support/guest.h"

// The calling thread's, or NULL.
static inline struct stub_thread *own_stub_thread(void)
{
	struct stub_thread *t = NULL;
	if (getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE)
		__asm__ volatile("rdgsbase %0" : "=r"(t));
	return t;
}

static inline bool fast_path_is_on(void)
{
	return !may_be_restored() && own_stub_thread() && own_stub_thread()->slot->answers.enabled;
}

static inline uint64_t calls_answered(void)
{
	return own_stub_thread() ? READ_ONCE(own_stub_thread()->slot->answers.answered) : 0;
}

// Keeps the stub from reporting a site as hot, which makes the call cross.
static inline uint64_t calls_answered_when_cool(void)
{
	for (size_t i = 0; own_stub_thread() && i < TRAP_COUNTS; i++)
		WRITE_ONCE(own_stub_thread()->traps[i], 0);
	return calls_answered();
}

// Yields the result of one syscall, and asserts that the stub answered it. What the host may
// change expires by the clock, so use it only on what cannot.
#define ANSWERED(call)                                                \
	({                                                            \
		uint64_t before_ = calls_answered_when_cool();        \
		long result_ = (long)(call);                          \
		if (fast_path_is_on() && calls_answered() == before_) \
			fail_msg("%s was not answered alone", #call); \
		result_;                                              \
	})

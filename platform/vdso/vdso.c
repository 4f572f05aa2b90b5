// The guest's vDSO. It passes the clock calls on to the host's, which the template found, so the
// guest and the Sentry read the same clocks and nothing has to tick. Whatever the host's vDSO
// hands to a syscall, such as a CPU clock, traps to the Sentry like any other.

#include "platform/stub/slot.h"

static inline long forward(enum host_vdso_function function, long nr, long first, long second)
{
	long (*host)(long, long) = ((long (**)(long, long))STUB_GLOBALS)[function];
	if (host)
		return host(first, second);
	__asm__ volatile("syscall" : "+a"(nr) : "D"(first), "S"(second) : "rcx", "r11", "memory");
	return nr;
}

#define FORWARD(name, function)                                                            \
	long vdso_##name(long first, long second) __asm__("__vdso_" #name);                \
	__attribute__((section(".text." #name))) long vdso_##name(long first, long second) \
	{                                                                                  \
		return forward(function, SYS_##name, first, second);                       \
	}

FORWARD(clock_gettime, VDSO_CLOCK_GETTIME)
FORWARD(clock_getres, VDSO_CLOCK_GETRES)
FORWARD(gettimeofday, VDSO_GETTIMEOFDAY)
FORWARD(time, VDSO_TIME)

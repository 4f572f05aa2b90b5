#include "platform/x86_64/cpu.h"

#include <asm/hwcap2.h>
#include <cpuid.h>

#include "platform/platform.h"

#define CPUID_CACHES_INTEL 4
#define CPUID_CACHES_AMD 0x8000001d

// Asked once, because CPUID is slow in a virtual machine.
uint64_t cpu_hwcap(void)
{
	static _Atomic unsigned features;
	unsigned a, b, c, d = features;
	if (!d)
		__cpuid(1, a, b, c, d);
	features = d;
	return d;
}

uint64_t cpu_hwcap2(void)
{
	return platform_has_fsgsbase() ? HWCAP2_FSGSBASE : 0;
}

struct cpu_cache cpu_cache_at(long index)
{
	unsigned a = 0, b = 0, c = 0, d;
	if (!__get_cpuid_count(CPUID_CACHES_INTEL, (unsigned)index, &a, &b, &c, &d) || !(a & 3))
		__get_cpuid_count(CPUID_CACHES_AMD, (unsigned)index, &a, &b, &c, &d);
	unsigned line = (b & 0xfff) + 1, partitions = (b >> 12 & 0x3ff) + 1, ways = (b >> 22) + 1;
	return (struct cpu_cache){ { a & 3, a >> 5 & 7, line, ways, c + 1,
				     line * partitions * ways * (c + 1) } };
}

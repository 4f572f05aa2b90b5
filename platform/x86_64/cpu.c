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
				     line * partitions * ways * (c + 1), partitions } };
}

enum { ECX_1, EBX_7, ECX_7, EDX_7, EAX_7_1, ECX_EXTENDED, FEATURE_WORDS };

static const struct {
	char name[20];
	uint8_t word, bit;
} features[] = {
	// clang-format off
	{ "sse3", ECX_1, 0 }, { "pclmulqdq", ECX_1, 1 }, { "ssse3", ECX_1, 9 }, { "fma", ECX_1, 12 },
	{ "cx16", ECX_1, 13 }, { "sse4_1", ECX_1, 19 }, { "sse4_2", ECX_1, 20 }, { "movbe", ECX_1, 22 },
	{ "popcnt", ECX_1, 23 }, { "aes", ECX_1, 25 }, { "avx", ECX_1, 28 }, { "f16c", ECX_1, 29 },
	{ "rdrand", ECX_1, 30 }, { "fsgsbase", EBX_7, 0 }, { "bmi1", EBX_7, 3 }, { "avx2", EBX_7, 5 },
	{ "bmi2", EBX_7, 8 }, { "rtm", EBX_7, 11 }, { "avx512f", EBX_7, 16 }, { "avx512dq", EBX_7, 17 },
	{ "rdseed", EBX_7, 18 }, { "adx", EBX_7, 19 }, { "avx512ifma", EBX_7, 21 },
	{ "clflushopt", EBX_7, 23 }, { "clwb", EBX_7, 24 }, { "avx512cd", EBX_7, 28 },
	{ "sha_ni", EBX_7, 29 }, { "avx512bw", EBX_7, 30 }, { "avx512vl", EBX_7, 31 },
	{ "avx512vbmi", ECX_7, 1 }, { "waitpkg", ECX_7, 5 }, { "avx512_vbmi2", ECX_7, 6 },
	{ "gfni", ECX_7, 8 }, { "vaes", ECX_7, 9 }, { "vpclmulqdq", ECX_7, 10 },
	{ "avx512_vnni", ECX_7, 11 }, { "avx512_bitalg", ECX_7, 12 }, { "avx512_vpopcntdq", ECX_7, 14 },
	{ "rdpid", ECX_7, 22 }, { "serialize", EDX_7, 14 }, { "avx512_fp16", EDX_7, 23 },
	{ "avx_vnni", EAX_7_1, 4 }, { "avx512_bf16", EAX_7_1, 5 }, { "avx_ifma", EAX_7_1, 23 },
	{ "abm", ECX_EXTENDED, 5 }, { "sse4a", ECX_EXTENDED, 6 }, { "fma4", ECX_EXTENDED, 16 },
	// clang-format on
};

uint64_t cpu_features(void)
{
	unsigned words[FEATURE_WORDS] = { 0 }, unused;
	__get_cpuid(1, &unused, &unused, &words[ECX_1], &unused);
	__get_cpuid_count(7, 0, &unused, &words[EBX_7], &words[ECX_7], &words[EDX_7]);
	__get_cpuid_count(7, 1, &words[EAX_7_1], &unused, &unused, &unused);
	__get_cpuid(0x80000001, &unused, &unused, &words[ECX_EXTENDED], &unused);
	uint64_t found = 0;
	for (size_t i = 0; i < ARRAY_SIZE(features); i++)
		found |= (uint64_t)(words[features[i].word] >> features[i].bit & 1) << i;
	return found;
}

const char *cpu_feature_name(int bit)
{
	return (size_t)bit < ARRAY_SIZE(features) ? features[bit].name : "a newer feature";
}

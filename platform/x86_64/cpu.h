// What the guest is told about the CPU: in uname, ELF headers, the auxiliary vector, /proc and
// /sys.
#pragma once

#include <stdint.h>

#define ARCH_NAME "x86_64"
#define ARCH_ELF_MACHINE EM_X86_64
#define ARCH_VSYSCALL_PAGE 0xffffffffff600000
#define ARCH_VECTOR_NOTE NT_X86_XSTATE // of a core file
#define ARCH_KERNEL_CONFIG "CONFIG_X86=y\nCONFIG_X86_64=y\n"
#define ARCH_SYSTRAP_NEEDS "FSGSBASE, RDTSCP"
// Left out of /proc/cpuinfo, because arch_prctl cannot make CPUID fault.
#define ARCH_HIDDEN_CPU_FLAG " cpuid_fault"

// AT_HWCAP and AT_HWCAP2.
uint64_t cpu_hwcap(void);
uint64_t cpu_hwcap2(void);

enum cache_fact {
	CACHE_TYPE, // 1 for data, 2 for instructions, 3 for both; 0 if there is no such cache
	CACHE_LEVEL,
	CACHE_LINE,
	CACHE_WAYS,
	CACHE_SETS,
	CACHE_SIZE,
	CACHE_PARTITIONS,
	CACHE_FACTS
};

struct cpu_cache {
	unsigned facts[CACHE_FACTS];
};
struct cpu_cache cpu_cache_at(long index);

// A bit for each extension of the instruction set that programs choose their code by. The bits are
// part of a snapshot's format.
uint64_t cpu_features(void);
const char *cpu_feature_name(int bit);

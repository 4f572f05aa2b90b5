// The guest's ABI. Guest and host are both x86-64 Linux, so constants and the structs that libc
// lays out as the kernel does come from the system's headers; this file has what those lack.
#pragma once

#include "base/compiler.h"

#define ABI_PAGE 4096UL
#define ABI_USER_TOP 0x7ffffffff000UL
#define ABI_PATH_MAX 4096
#define ABI_NAME_MAX 255
#define ABI_IOV_MAX 1024
#define ABI_RW_MAX 0x7ffff000UL // the most that one read or write moves
#define ABI_NGROUPS_MAX 65536
#define ABI_NSIG 64
#define ABI_CLOCK_TICKS 100
#define PROT_ANY (PROT_READ | PROT_WRITE | PROT_EXEC)

// A result from -ERRNO_MAX to -1 is an errno.
enum { ERRNO_MAX = 4095 };

// How an interrupted call goes on. The guest never sees these.
enum {
	ERESTARTSYS = 512,	     // again, unless a handler without SA_RESTART runs
	ERESTARTNOINTR = 513,	     // always again
	ERESTARTNOHAND = 514,	     // again, unless a handler runs
	ERESTART_RESTARTBLOCK = 516, // through task.restart, unless a handler runs
};

static inline bool is_restart(long result)
{
	return result <= -ERESTARTSYS && result >= -ERESTART_RESTARTBLOCK;
}

// A guest address: it cannot be dereferenced by mistake.
typedef struct {
	uint64_t raw;
} gaddr;

static inline gaddr gaddr_of(uint64_t raw)
{
	return (gaddr){ raw };
}

static inline gaddr gaddr_add(gaddr base, uint64_t offset)
{
	return (gaddr){ base.raw + offset };
}

static inline bool gaddr_is_null(gaddr address)
{
	return address.raw == 0;
}

// The kernel's signal set: bit n - 1 stands for signal n.
typedef uint64_t sigbits;
#define SIGBIT(signal) ((sigbits)1 << ((signal)-1))

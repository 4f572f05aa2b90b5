// What lets the stub serve some calls alone, and copy ahead for the others.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

enum { LENT_POSITIONS = 32, KNOWN_PATH_MAX = 256 };
// What the stub may do with a lent file, and what it has done.
enum { LOAN_STATUS = 1, LOAN_END = 2, LOAN_CLOSE = 4, LOAN_CLOSED = 8 };

// Lives in the slot, where the guest can rewrite it. It holds nothing that others rely on.
struct answers {
	_Atomic uint8_t enabled, reports_wakes, reports_waits, has_hopper;
	_Atomic int32_t pid, tid, parent;
	_Atomic uint32_t uid, euid, gid, egid;
	_Atomic uint64_t blocked;
	// The stub sets `blocked` and then reads this; a sender does the reverse. So one of them
	// sees that a signal has become deliverable.
	_Atomic uint64_t maybe_pending;
	_Atomic uint64_t untouched_signals; // whose action is all zeros
	// The file that this thread opened last. The Sentry may clear LOAN_ bits at any time.
	_Atomic uint32_t loan, loan_fd;
	// From the stub: what its first read asked for, and what the stub's own reads of it came
	// to.
	uint32_t loan_appetite, loan_reads, loan_bytes;
	// For each descriptor, 0 or one more than its file's position, which only this thread can
	// reach. The Sentry takes it back by exchanging it for 0.
	_Atomic uint32_t positions[LENT_POSITIONS];
	struct stat loan_status;
	// The stub may move the break between these, which the Sentry may close at any time.
	_Atomic uint64_t brk, brk_floor, brk_ceiling;
	// Absolute paths of directories, each with its NUL. The Sentry may zero the length at any
	// time.
	_Atomic uint32_t directories_len;
	char directories[576];
};

// Those that the stub may answer.
#define ANSWERED_SYSCALLS                                                                         \
	SYS_getpid, SYS_gettid, SYS_getppid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid,    \
		SYS_rt_sigprocmask, SYS_futex, SYS_lseek, SYS_readlink, SYS_readlinkat, SYS_read, \
		SYS_close, SYS_fstat, SYS_newfstatat, SYS_ioctl, SYS_brk, SYS_rt_sigaction

enum ride_kind {
	RIDE_NOTHING,
	RIDE_STRING,
	RIDE_FIXED,
	RIDE_ARRAY,
	RIDE_GATHER,	    // an array of iovecs, and its first buffers
	RIDE_EMPTY_MESSAGE, // a msghdr and its iovecs
	RIDE_FULL_MESSAGE,  // the same, and the first buffer
};
enum { RIDE_SYSCALLS = 512, RIDE_RULES_MAX = 5, RIDES_MAX = 3 };

struct ride_table {
	struct ride_rule {
		uint8_t kind : 4, argument : 4, size;
	} of[RIDE_SYSCALLS][RIDE_RULES_MAX];
};

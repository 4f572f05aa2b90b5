// What a stub answers syscalls from (answers.c), and the rules for what it prefetches (prefetch.c).
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { KNOWN_PATH_MAX = 256 };

// Lives in the slot, where the guest can rewrite it. It holds nothing that others rely on.
struct answers {
	_Atomic uint8_t enabled, reports_wakes, reports_waits, has_bounce;
	_Atomic uint8_t has_table; // the descriptors in `struct published` are this thread's
	_Atomic int32_t pid, tid, parent;
	_Atomic uint32_t uid, euid, gid, egid;
	_Atomic uint64_t blocked;
	// The stub sets `blocked` and then reads this; a sender does the reverse. So one of them
	// sees that a signal has become deliverable.
	_Atomic uint64_t maybe_pending;
	_Atomic uint64_t untouched_signals; // whose action is all zeros
	// From the stub, which only adds: the calls that it has answered, and the reads among them.
	uint64_t answered, reads, read_bytes;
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
		SYS_close, SYS_fstat, SYS_newfstatat, SYS_ioctl, SYS_brk, SYS_rt_sigaction,       \
		SYS_statx, SYS_pread64, SYS_fcntl, SYS_epoll_ctl

enum prefetch_kind {
	PREFETCH_NOTHING,
	PREFETCH_STRING,
	PREFETCH_FIXED,
	PREFETCH_ARRAY,
	PREFETCH_GATHER,	// an array of iovecs, and its first buffers
	PREFETCH_EMPTY_MESSAGE, // a msghdr and its iovecs
	PREFETCH_FULL_MESSAGE,	// the same, and the first buffer
};
enum { PREFETCH_SYSCALLS = 512, PREFETCH_RULES_MAX = 5, PREFETCHES_MAX = 3 };

struct prefetch_table {
	struct prefetch_rule {
		uint8_t kind : 4, argument : 4, size;
	} of[PREFETCH_SYSCALLS][PREFETCH_RULES_MAX];
};

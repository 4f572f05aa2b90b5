// What a stub answers syscalls from (answers.c), and the rules for what it prefetches (prefetch.c).
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { SHARED_ACTIONS_MAX = 10 };

// The signal actions of a process with one thread. The stub changes one with a single store, so
// whoever sends a signal can read them at any time.
struct shared_actions {
	_Atomic uint8_t of[64]; // indices, from signal 1 on; SHARED_ACTIONS_MAX if it is not here
	_Atomic uint8_t count;	// 0 while the Sentry has the actions
	struct shared_action {
		uint64_t handler, flags, restorer, mask;
	} distinct[SHARED_ACTIONS_MAX]; // the stub only adds to these
};

struct syscall_set {
	uint64_t words[7];
};

// Lives in the slot, where the guest can rewrite it. It holds nothing that others rely on.
struct answers {
	_Atomic uint8_t enabled, reports_wakes, reports_waits, has_bounce;
	_Atomic uint8_t has_table; // the descriptors in `struct published` are this thread's
	_Atomic uint8_t may_map;   // no limit of its process stands in the way of `struct mappings`
	struct syscall_set filtered; // which a seccomp filter may refuse
	_Atomic int32_t pid, tid, parent;
	_Atomic uint32_t uid, euid, gid, egid;
	_Atomic uint64_t blocked;
	// The stub sets `blocked` and then reads this; a sender does the reverse. So one of them
	// sees that a signal has become deliverable.
	_Atomic uint64_t maybe_pending;
	struct shared_actions actions;
	// The limits that most programs ask for when they start.
	_Atomic uint64_t stack_limit[2], files_limit[2];
	// From the stub: what set_robust_list and set_tid_address were given, if not 0.
	_Atomic uint64_t robust_list, clear_child_tid;
	// From the stub, which only adds: the calls that it has answered, and the reads among them.
	uint64_t answered, reads, read_bytes;
	// A wait of the thread's has timed out. Until the Sentry has ended the host's epoch and
	// cleared this, the stub answers nothing from the name view or from a delegated file.
	_Atomic uint8_t has_slept;
	// For the name view: the working directory's entry, and when that holds.
	_Atomic uint8_t has_view;
	uint64_t cwd, cwd_generation;
	uint64_t uses, last_used; // from the stub: how many files it has used, and the last
};

// The calls that the stub may answer. The first kind are those whose work it could do unseen with
// what is published, so a seccomp filter that may refuse one must turn all of that off. The others
// gain it nothing over those, or over its own host calls, so it is simply asked to leave them.
#define GUARDED_SYSCALLS                                                                \
	SYS_set_robust_list, SYS_set_tid_address, SYS_rt_sigprocmask, SYS_rt_sigaction, \
		SYS_openat, SYS_getdents64, SYS_newfstatat, SYS_statx, SYS_readlinkat,  \
		SYS_faccessat, SYS_getcwd, SYS_read, SYS_lseek, SYS_fcntl, SYS_close,   \
		SYS_epoll_ctl
#define OTHER_ANSWERED_SYSCALLS                                                              \
	SYS_prlimit64, SYS_arch_prctl, SYS_getpid, SYS_gettid, SYS_getppid, SYS_getuid,      \
		SYS_geteuid, SYS_getgid, SYS_getegid, SYS_futex, SYS_nanosleep,              \
		SYS_clock_nanosleep, SYS_open, SYS_stat, SYS_lstat, SYS_fstat, SYS_readlink, \
		SYS_access, SYS_faccessat2, SYS_pread64, SYS_recvfrom, SYS_ioctl, SYS_brk,   \
		SYS_mmap, SYS_munmap, SYS_mprotect, SYS_madvise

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

// The gofer's allowlist. Its mounts, not these rules, decide which files it can reach.
#include <fcntl.h>
#include <linux/fs.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "gofer/server.h"

#define THREAD_FLAGS                                                                        \
	(CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | \
	 CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID)

const struct filter_rule gofer_rules[] = {
	ALLOW_ANY(recvmsg, "requests"),
	ALLOW(sendmsg, "replies", PIN(2, MSG_NOSIGNAL)),
	ALLOW_ANY(openat2, "to resolve a path beneath an export"),
	ALLOW_ANY(openat, "to walk, create and reopen"),
	ALLOW_ANY(statx, "attributes"),
	ALLOW_ANY(close, "descriptors"),
	ALLOW_ANY(close_range, "to give a thread a descriptor table of its own"),
	ALLOW_ANY(readlinkat, "symlinks"),
	ALLOW_ANY(getdents64, "listings"),
	ALLOW_ANY(lseek, "to go on with a listing"),
	ALLOW_ANY(fstatfs, "free space, and to recognise procfs"),
	ALLOW_ANY(faccessat2, "to learn of a rootless user's groups"),
	ALLOW_ANY(mkdirat, "directories"),
	ALLOW_ANY(mknodat, "FIFOs and sockets; devices need a capability that we dropped"),
	ALLOW_ANY(symlinkat, "symlinks"),
	ALLOW_ANY(linkat, "hard links"),
	ALLOW_ANY(unlinkat, "removal"),
	ALLOW_ANY(renameat, "renames"),
	ALLOW_ANY(renameat2, "renames with flags"),
	ALLOW_ANY(fchownat, "owners"),
	ALLOW_ANY(chmod, "modes"),
	ALLOW_ANY(fchmod, "the modes of open files"),
	ALLOW_ANY(truncate, "sizes"),
	ALLOW_ANY(utimensat, "times"),
	ALLOW_ANY(fsync, "directories"),
	ALLOW(flock, "a guest's lock on a directory", PIN(1, LOCK_SH | LOCK_NB)),
	ALLOW(flock, "a guest's lock on a directory", PIN(1, LOCK_EX | LOCK_NB)),
	ALLOW_ANY(syncfs, "a writable export"),
	ALLOW_ANY(getxattr, "extended attributes"),
	ALLOW_ANY(lgetxattr, "recorded owners"),
	ALLOW_ANY(setxattr, "extended attributes"),
	ALLOW_ANY(listxattr, "extended attributes"),
	ALLOW_ANY(llistxattr, "whether a file has an access control list"),
	{ .nr = HOST_LISTXATTRAT, .reason = "whether a file has an access control list" },
	ALLOW_ANY(removexattr, "extended attributes"),
	ALLOW_ANY(inotify_init1, "the host's changes"),
	ALLOW_ANY(inotify_add_watch, "the host's changes"),
	ALLOW_ANY(inotify_rm_watch, "the host's changes"),
	ALLOW(fcntl, "to check a memfd's access mode", PIN(1, F_GETFL)),
	ALLOW(fcntl, "to check that a mailbox cannot shrink", PIN(1, F_GET_SEALS)),
	ALLOW(fcntl, "to share an inotify instance, and keep a directory", PIN(1, F_DUPFD_CLOEXEC)),
	ALLOW_ANY(read, "/proc, and the host's changes"),
	ALLOW_ANY(mincore, "which pages of a file are cached"),
	{ .nr = HOST_CACHESTAT, .reason = "how many, and how many are dirty" },
	ALLOW(ioctl, "to skip a stub's untouched memory", PIN(1, HOST_PAGEMAP_SCAN)),
	ALLOW(ioctl, "an inode's flags", PIN(1, FS_IOC_GETFLAGS)),
	ALLOW(ioctl, "to change its no-dump flag", PIN(1, FS_IOC_SETFLAGS)),
	ALLOW_ANY(write, "the log"),
	ALLOW(poll, "whether the log has room", PIN(1, 1), PIN(2, 0)),

	// A pair for datagrams could send to any abstract name in the host's namespace.
	ALLOW(socketpair, "channels", PIN(0, AF_UNIX), PIN(1, SOCK_SEQPACKET | SOCK_CLOEXEC)),
	ALLOW(setsockopt, "a channel's timeout", PIN(1, SOL_SOCKET), PIN(2, SO_RCVTIMEO)),
	ALLOW_ANY(epoll_wait, "the main thread"),
	ALLOW_ANY(epoll_ctl, "the main thread"),
	ALLOW(clone, "a thread for each channel", PIN64(0, THREAD_FLAGS)),
	{ .nr = SYS_clone3, .reason = "its flags cannot be pinned", .action = FILTER_ENOSYS },
	ALLOW_ANY(futex, "locks"),
	ALLOW_ANY(set_robust_list, "glibc's threads"),
	ALLOW_ANY(rseq, "glibc's threads"),
	ALLOW_ANY(rt_sigaction, "glibc's threads"),
	ALLOW_ANY(rt_sigprocmask, "glibc's threads"),
	ALLOW_ANY(restart_syscall, "after a stop"),
	ALLOW(mmap, "the heap and mailboxes", PIN_WITHIN(2, PROT_READ | PROT_WRITE)),
	ALLOW(mprotect, "stacks", PIN_WITHIN(2, PROT_READ | PROT_WRITE)),
	ALLOW_ANY(munmap, "the heap"),
	ALLOW_ANY(madvise, "the heap"),
	ALLOW_ANY(brk, "the heap"),
	ALLOW_ANY(sched_getaffinity, "the heap counts CPUs"),
	ALLOW(sched_setaffinity, "to stay on the caller's CPU", PIN(0, 0)),
	ALLOW_ANY(sched_yield, "the heap's locks"),
	ALLOW_ANY(getrandom, "hash seeds"),
	ALLOW_ANY(clock_gettime, "where the vDSO cannot answer"),
	ALLOW_ANY(exit, "threads"),
	ALLOW_ANY(exit_group, "the end"),
#if SANITIZED
	ALLOW_ANY(getpid, "the sanitizers"),
	ALLOW_ANY(gettid, "the sanitizers"),
	ALLOW_ANY(sigaltstack, "the sanitizers"),
	ALLOW_ANY(ioctl, "the sanitizers"),
	ALLOW_ANY(open, "the sanitizers"),
	ALLOW_ANY(readlink, "the sanitizers"),
	ALLOW_ANY(pipe2, "the sanitizers"),
#endif
	RULES_END,
};

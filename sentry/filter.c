#include "sentry/filter.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/rseq.h>
#include <unistd.h>

#include "base/log.h"
#include "fs/goferfs/client.h"
#include "fs/host/host.h"
#include "fs/tmpfs/tmpfs.h"
#include "fs/vfs/locks.h"
#include "net/link/ethernet.h"

#define REFUSE(name, why)                                                  \
	{                                                                  \
		.nr = SYS_##name, .reason = (why), .action = FILTER_ENOSYS \
	}
#define THREAD_FLAGS                                                                        \
	(CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | \
	 CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID)

enum { RSEQ_AREA_SIZE = 32 };

// For libc, jemalloc and base/.
static const struct filter_rule base_rules[] = {
	ALLOW(mmap, "the heap and thread stacks", PIN_WITHIN(2, PROT_READ | PROT_WRITE),
	      PIN_WITHIN(3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK | MAP_FIXED),
	      PIN(4, -1)),
	ALLOW(mprotect, "thread stacks", PIN(2, PROT_READ | PROT_WRITE)),
	ALLOW_ANY(munmap, "the heap and thread stacks"),
	ALLOW(madvise, "return free memory to the host", PIN(2, MADV_DONTNEED)),
	ALLOW(madvise, "keep huge pages out of the heap", PIN(2, MADV_NOHUGEPAGE)),
	ALLOW(clone, "start a thread", PIN64(0, THREAD_FLAGS)),
	REFUSE(clone3, "its flags cannot be pinned, and libc falls back to clone"),
	REFUSE(set_robust_list, "libc asks for it in each thread, and does without"),
	REFUSE(rt_sigaction, "libc asks for it before the first thread, and does without"),
	ALLOW_ANY(rt_sigprocmask, "libc blocks signals while a thread starts or ends"),
	ALLOW_ANY(exit, "end a thread"),
	ALLOW_ANY(exit_group, "end the sandbox"),
	ALLOW(futex, "libc's locks", FUTEX_COMMAND(FUTEX_WAIT)),
	ALLOW(futex, "sleep", FUTEX_COMMAND(FUTEX_WAIT_BITSET)),
	ALLOW(futex, "wake a sleeper", FUTEX_COMMAND(FUTEX_WAKE)),
	ALLOW_ANY(restart_syscall, "go on with a timed sleep after a stop or a freeze"),
	ALLOW_ANY(sched_yield, "jemalloc's spin locks"),
	ALLOW_ANY(clock_gettime, "clocks that the host's vDSO does not serve"),
	ALLOW(getrandom, "secrets, seeds and the guest's random bytes", PIN(2, 0)),
	ALLOW(memfd_create, "memory that is shared with stubs",
	      PIN(1, MFD_CLOEXEC | MFD_ALLOW_SEALING)),
	ALLOW_ANY(ftruncate, "size that memory"),
	ALLOW_ANY(epoll_ctl, "watch host descriptors"),
	ALLOW_ANY(epoll_wait, "watch host descriptors"),
	ALLOW_ANY(read, "messages from the launcher"),
	ALLOW_ANY(write, "the log, and messages to the launcher"),
	ALLOW_ANY(close, "drop a descriptor"),
	RULES_END,
};

#if SANITIZED
static const struct filter_rule sanitizer_rules[] = {
	ALLOW_ANY(mmap, "shadow memory"),
	ALLOW_ANY(mprotect, "shadow memory"),
	ALLOW_ANY(madvise, "shadow memory"),
	ALLOW_ANY(brk, "libc's heap, which UBSan alone does not replace"),
	ALLOW_ANY(sigaltstack, "a stack for reports"),
	ALLOW_ANY(sched_getaffinity, "find a thread's stack"),
	ALLOW_ANY(gettid, "name a thread"),
	ALLOW_ANY(getpid, "reports"),
	ALLOW_ANY(pipe2, "reports probe memory through a pipe"),
	ALLOW_ANY(pipe, "reports probe memory through a pipe"),
	ALLOW_ANY(rt_sigreturn, "reports"),
	REFUSE(open, "reports look for symbols"),
	REFUSE(openat, "reports look for symbols"),
	REFUSE(readlink, "reports look for symbols"),
	REFUSE(stat, "reports look for symbols"),
	REFUSE(newfstatat, "reports look for symbols"),
	RULES_END,
};
#endif

struct rule_lists sentry_rule_lists(enum platform_kind platform)
{
	// clang-format off
	return (struct rule_lists){ {
		base_rules,
		platform_rules(platform),
		ethernet_rules,
		gofer_client_rules,
		host_file_rules,
		lock_rules,
		tmpfs_rules,
#if SANITIZED
		sanitizer_rules,
#endif
	} };
	// clang-format on
}

long sentry_filter_compile(enum platform_kind platform, struct filter_program *out)
{
	return filter_compile(sentry_rule_lists(platform).lists, SECCOMP_RET_TRAP, out);
}

const char *host_syscall_name(int nr)
{
	static const char names[][24] = {
#include "host_syscall_names.inc"
#ifndef __NR_cachestat // so that the filters read the same with any headers
		[451] = "cachestat",
#endif
#ifndef __NR_listxattrat
		[465] = "listxattrat",
#endif
	};
	return nr >= 0 && (size_t)nr < ARRAY_SIZE(names) && names[nr][0] ? names[nr] : "unknown";
}

static void report_violation(int signal, siginfo_t *info, void *context)
{
	const greg_t *regs = ((ucontext_t *)context)->uc_mcontext.gregs;
	log_error("the Sentry's filter refused host syscall %d, %s(%#llx, %#llx, %#llx, %#llx)",
		  info->si_syscall, host_syscall_name(info->si_syscall), regs[REG_RDI],
		  regs[REG_RSI], regs[REG_RDX], regs[REG_R10]);
	_exit(EXIT_PICKET_FAILED);
}

// libc gives a new thread a restartable sequence area only if its creator has one. Without, the
// filter needs no rule for rseq, and each context switch is cheaper.
static long leave_rseq(void)
{
	if (__rseq_size == 0)
		return 0;
	char *area = (char *)__builtin_thread_pointer() + __rseq_offset;
	return HOST(syscall(SYS_rseq, area, MAX(__rseq_size, (unsigned)RSEQ_AREA_SIZE),
			    RSEQ_FLAG_UNREGISTER, RSEQ_SIG));
}

long sentry_filter_install(const struct filter_program *program)
{
	struct sigaction report = { .sa_sigaction = report_violation, .sa_flags = SA_SIGINFO };
	TRY(HOST(sigaction(SIGSYS, &report, NULL)));
	TRY(leave_rseq());
	return filter_install(program);
}

// The stubs' filter, which is the guest's whole reach, and what the platforms need of the Sentry's.

#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>

#include "base/name_view.h"
#include "platform/newer_linux.h"
#include "platform/thread.h"

#define ADVICE(advice, why) ALLOW(madvise, why, PIN(2, advice))
#define NOTIFY(name, why, ...)                                  \
	{                                                       \
		SYS_##name, why, { __VA_ARGS__ }, FILTER_NOTIFY \
	}
#define TRACE(request, why) ALLOW(ptrace, why, PIN64(0, request))

const struct filter_rule stub_rules[] = {
	ALLOW(futex, "wait for its turn, and the guest's waits", FUTEX_COMMAND(FUTEX_WAIT)),
	ALLOW(futex, "wake the Sentry, and the guest's wakes", FUTEX_COMMAND(FUTEX_WAKE)),
	ALLOW(futex, "the guest's timed waits", FUTEX_COMMAND(FUTEX_WAIT_BITSET)),
	ALLOW(futex, "the guest's selective wakes", FUTEX_COMMAND(FUTEX_WAKE_BITSET)),
	ALLOW(futex, "the guest's requeues", FUTEX_COMMAND(FUTEX_REQUEUE)),
	ALLOW(futex, "the guest's checked requeues", FUTEX_COMMAND(FUTEX_CMP_REQUEUE)),
	ALLOW_ANY(rt_sigreturn, "go on after a signal inside the stub"),
	ALLOW(sigaltstack, "give a new thread its signal stack", PIN64(1, 0)),
	ALLOW(mmap, "mirror the memory map", PIN_WITHIN(2, PROT_ANY),
	      PIN_WITHIN(3, MAP_SHARED | MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS | MAP_NORESERVE |
				    MAP_POPULATE | MAP_STACK)),
	ALLOW_ANY(munmap, "mirror the memory map"),
	ALLOW(mprotect, "mirror the memory map", PIN_WITHIN(2, PROT_ANY)),
	ALLOW(mremap, "mirror the memory map",
	      PIN_WITHIN(3, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP)),
	ADVICE(MADV_DONTNEED, "drop pages"),
	ADVICE(MADV_FREE, "drop pages lazily"),
	ADVICE(MADV_REMOVE, "punch holes in shared memory"),
	ADVICE(MADV_DONTFORK, "keep slots, and what the guest names, out of a fork"),
	ADVICE(MADV_DOFORK, "undo that"),
	ADVICE(MADV_WIPEONFORK, "zero memory in a fork"),
	ADVICE(MADV_KEEPONFORK, "undo that"),
	ADVICE(MADV_HUGEPAGE, "ask for huge pages"),
	ADVICE(MADV_NOHUGEPAGE, "undo that"),
	ADVICE(MADV_POPULATE_READ, "fault pages in, as loads would"),
	ADVICE(MADV_POPULATE_WRITE, "the same, as stores would"),
	ADVICE(MADV_RANDOM, "read less around a fault"),
	ADVICE(MADV_SEQUENTIAL, "read more"),
	ADVICE(MADV_NORMAL, "undo either"),
	ALLOW_ANY(close, "drop a file that it has mapped"),
	ALLOW_ANY(exit, "give up if it cannot start"),
	NOTIFY(clone, "fork, if the Sentry approves", PIN64(0, STUB_CLONE_PROCESS)),
	NOTIFY(clone, "start a thread, if the Sentry approves", PIN64(0, STUB_CLONE_THREAD)),
	{ .nr = SYS_getpid,
	  .reason = "ask the Sentry for a file; never runs",
	  .action = FILTER_NOTIFY },
	RULES_END,
};

// libseccomp cannot test where a call comes from, so these few instructions go first. The test is
// no wall, since the guest can jump into the stub: it is what makes the guest's own calls trap.
long stub_filter_compile(struct filter_program *out)
{
	enum { IP = offsetof(struct seccomp_data, instruction_pointer) };
	static const struct sock_filter only_from_the_stub[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, IP + 4),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, STUB_TEXT >> 32, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, IP),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, (uint32_t)STUB_TEXT, 0, 1),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, (uint32_t)STUB_TEXT_END, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
	};
	const size_t added = ARRAY_SIZE(only_from_the_stub);
	TRY(filter_compile((const struct filter_rule *[]){ stub_rules, NULL }, SECCOMP_RET_TRAP,
			   out));
	if (out->len + added > FILTER_LENGTH_MAX)
		return -E2BIG;
	memmove(out->code + added, out->code, out->len * sizeof out->code[0]);
	memcpy(out->code, only_from_the_stub, sizeof only_from_the_stub);
	out->len += added;
	return 0;
}

#define COMMON_RULES                                                                              \
	ALLOW(ioctl, "hear a stub", PIN(1, SECCOMP_IOCTL_NOTIF_RECV)),                            \
		ALLOW(ioctl, "answer a stub", PIN(1, SECCOMP_IOCTL_NOTIF_SEND)),                  \
		ALLOW(ioctl, "give a stub a file", PIN(1, SECCOMP_IOCTL_NOTIF_ADDFD)),            \
		ALLOW(ioctl, "answer stubs on their own CPU", PIN(1, NOTIF_SET_FLAGS)),           \
		ALLOW_ANY(getpgid, "learn a new stub's parent"),                                  \
		ALLOW_ANY(setpgid, "adopt a new stub"),                                           \
		ALLOW(pidfd_open, "notice a stub's death", PIN(1, 0)),                            \
		ALLOW_ANY(waitid, "reap stubs"), ALLOW(kill, "end a stub", PIN(1, SIGKILL)),      \
		ALLOW(kill, "interrupt a stub", PIN(1, STUB_INTERRUPT_SIGNAL)),                   \
		ALLOW(process_vm_readv, "read guest memory", PIN64(5, 0)),                        \
		ALLOW(process_vm_writev, "write guest memory", PIN64(5, 0)),                      \
		ALLOW_ANY(sched_setaffinity, "bind a stub, or put it and its thread on one CPU"), \
		ALLOW(sched_setattr, "lower a stub's priority", PIN(2, 0)),                       \
		ALLOW_ANY(clock_gettime, "read a stub's CPU time")

static const struct filter_rule systrap_rules[] = {
	COMMON_RULES,
	ALLOW(memfd_create, "make a file of slots", PIN(1, MFD_CLOEXEC | MFD_ALLOW_SEALING)),
	ALLOW_ANY(ftruncate, "size it"),
	ALLOW(fcntl, "keep stubs from writing to a name view", PIN(1, F_ADD_SEALS),
	      PIN(2, VIEW_SEALS)),
	ALLOW(mmap, "map it", PIN(2, PROT_READ | PROT_WRITE), PIN(3, MAP_SHARED)),
	ADVICE(MADV_REMOVE, "wipe a file of slots"),
	ALLOW(kill, "stop an idle stub", PIN(1, SIGSTOP)),
	ALLOW(kill, "use it again", PIN(1, SIGCONT)),
	ALLOW(futex, "wake a stub", PIN(1, FUTEX_WAKE)),
	ALLOW_ANY(sched_yield, "let a thread that is about to sleep do so"),
	ALLOW_ANY(futex_waitv, "wait for a stub or a signal"),
	RULES_END,
};

static const struct filter_rule ptrace_rules[] = {
	COMMON_RULES,
	TRACE(PTRACE_SEIZE, "attach a stub"),
	TRACE(PTRACE_INTERRUPT, "stop it the first time"),
	TRACE(PTRACE_SYSEMU, "run the guest"),
	TRACE(PTRACE_CONT, "run an order"),
	TRACE(PTRACE_GETREGS, "read registers"),
	TRACE(PTRACE_SETREGS, "write registers"),
	TRACE(PTRACE_GETREGSET, "read vector registers"),
	TRACE(PTRACE_SETREGSET, "write vector registers"),
	TRACE(PTRACE_GETSIGINFO, "learn a fault's cause"),
	TRACE(PTRACE_SINGLESTEP, "learn its error code, which only a signal frame has"),
	RULES_END,
};

const struct filter_rule *platform_rules(enum platform_kind kind)
{
	return kind == PLATFORM_SYSTRAP ? systrap_rules : ptrace_rules;
}

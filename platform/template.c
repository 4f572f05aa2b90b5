// Starts the template: a stub that runs no guest code and only forks fresh ones.

#include <asm/hwcap2.h>
#include <cpuid.h>
#include <elf.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "platform/newer_linux.h"
#include "platform/thread.h"

#define CPUID_EXTENDED_FEATURES 0x80000001
#define CPUID_RDTSCP (1U << 27)

enum { FUTEX_SLOTS = 1024 };

extern const char stub_image[], stub_image_end[];

static pid_t template_pid;
static int cpu_count;
static hostfd listener;
static struct poller_watch template_death;
static void (*report_template_death)(void);

const struct stub_header *stub_image_header(void)
{
	return (const struct stub_header *)(stub_image + STUB_HEADER_OFFSET);
}

uint64_t platform_fast_entry(void)
{
	return stub_image_header()->fast_entry;
}

bool platform_has_fsgsbase(void)
{
	return getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE;
}

bool host_is_older_than(const char *release)
{
	struct utsname host;
	return uname(&host) < 0 || strverscmp(host.release, release) < 0;
}

const char *platform_systrap_obstacle(void)
{
	if (host_is_older_than("6.1"))
		return "it needs Linux 6.1 or later";
	struct rlimit size;
	if (getrlimit(RLIMIT_FSIZE, &size) == 0 && size.rlim_cur < STUB_SLOTS_SIZE)
		return "ulimit -f is below the size of its sparse file of slots";
	unsigned unused, features;
	if (!__get_cpuid(CPUID_EXTENDED_FEATURES, &unused, &unused, &unused, &features) ||
	    !(features & CPUID_RDTSCP))
		return "this CPU has no RDTSCP";
	return platform_has_fsgsbase() ? NULL : "this CPU or kernel has no FSGSBASE";
}

// The template's vDSO is the same file as ours, at another address.
static uint64_t host_vdso_offset(const char *name)
{
	const char *image = (const char *)getauxval(AT_SYSINFO_EHDR);
	const Elf64_Ehdr *elf = (const Elf64_Ehdr *)image;
	for (int i = 0; elf && i < elf->e_shnum; i++) {
		const Elf64_Shdr *sections = (const Elf64_Shdr *)(image + elf->e_shoff);
		if (sections[i].sh_type != SHT_DYNSYM)
			continue;
		const Elf64_Sym *symbols = (const Elf64_Sym *)(image + sections[i].sh_offset);
		const char *names = image + sections[sections[i].sh_link].sh_offset;
		for (size_t k = 0; k < sections[i].sh_size / sizeof *symbols; k++)
			if (!strcmp(names + symbols[k].st_name, name))
				return symbols[k].st_value;
	}
	return 0;
}

static long write_image(enum platform_kind kind, const struct prefetch_table *prefetches,
			hostfd *out)
{
	static const char *const vdso_names[VDSO_FUNCTIONS] = {
		[VDSO_CLOCK_GETTIME] = "__vdso_clock_gettime",
		[VDSO_CLOCK_GETRES] = "__vdso_clock_getres",
		[VDSO_GETTIMEOFDAY] = "__vdso_gettimeofday",
		[VDSO_TIME] = "__vdso_time",
	};
	size_t size = (size_t)(stub_image_end - stub_image);
	SCRATCH char *image = mem_dup(&kernel_account, stub_image, size);
	if (!image)
		return -ENOMEM;
	struct stub_header *header = (struct stub_header *)(image + STUB_HEADER_OFFSET);
	header->traced = kind == PLATFORM_PTRACE;
	header->filter_flags = SECCOMP_FILTER_FLAG_NEW_LISTENER |
			       (header->traced ? 0 : SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
	header->fpu_features = fpu_features();
	header->prefetches = *prefetches;
	for (int i = 0; i < VDSO_FUNCTIONS; i++)
		header->host_vdso_offsets[i] = host_vdso_offset(vdso_names[i]);
	TRY(stub_filter_compile(&header->filter));

	OWNED_FD file = HOSTFD_NONE;
	// Under vm.memfd_noexec=1 it must ask to be executable, which Linux before 6.3 does not
	// know.
	enum { WANTS_EXEC = 0x10 };
	file.raw = memfd_create("picket-stub", MFD_CLOEXEC | MFD_ALLOW_SEALING | WANTS_EXEC);
	if (file.raw < 0 && errno == EACCES)
		log_error("vm.memfd_noexec is 2, and picket needs 0 or 1");
	if (file.raw < 0)
		TRY(errno == EINVAL ? host_memfd("picket-stub", 0, &file) : -errno);
	if (TRY(HOST(write(file.raw, image, size))) != (long)size)
		return -ENOSPC;
	TRY(HOST(fcntl(file.raw, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW)));
	// Out of the way of the descriptor that the template is given.
	*out = (hostfd){ (int)TRY(HOST(fcntl(file.raw, F_DUPFD_CLOEXEC, TEMPLATE_FD_READY + 1))) };
	return 0;
}

static long exec_template(hostfd image, hostfd ready)
{
	// Without randomisation, and with a small stack, the host's vDSO lands in the stub's 4 GiB.
	TRY(HOST(personality(ADDR_NO_RANDOMIZE)));
	TRY(HOST(setrlimit(RLIMIT_STACK, &(struct rlimit){ 128 << 10, 128 << 10 })));
	// A limit of 1 also stops a core_pattern that pipes; 0 does not.
	if (setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 }) < 0)
		TRY(HOST(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 })));
	TRY(HOST(setpgid(0, 0)));
	// A service manager signals every host process, and the guest's handlers must still run.
	sigbits blocked = ~(SIGBIT(SIGSYS) | SIGBIT(SIGSEGV) | SIGBIT(SIGBUS) | SIGBIT(SIGILL) |
			    SIGBIT(SIGFPE) | SIGBIT(SIGTRAP) | SIGBIT(STUB_INTERRUPT_SIGNAL));
	TRY(HOST(syscall(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, NULL, sizeof blocked)));
	TRY(HOST(dup2(ready.raw, TEMPLATE_FD_READY)));
	TRY(HOST(fcntl(TEMPLATE_FD_READY, F_SETFD, 0)));
	return HOST(syscall(SYS_execveat, image.raw, "", (char *[]){ "picket-stub", NULL },
			    (char *[]){ NULL }, AT_EMPTY_PATH));
}

// The template's exit status is the errno that stopped it.
static long template_failure(void)
{
	siginfo_t info = { 0 };
	kill(template_pid, SIGKILL);
	waitid(P_PID, (id_t)template_pid, &info, WEXITED);
	return info.si_code == CLD_EXITED ? -info.si_status : -ENOEXEC;
}

static long spawn(hostfd image)
{
	int ends[2];
	TRY(log_failure(HOST(pipe2(ends, O_CLOEXEC)), "cannot start the stub"));
	OWNED_FD wait_end = { ends[0] };
	OWNED_FD ready = { ends[1] };
	template_pid = (pid_t)TRY(log_failure(HOST(syscall(SYS_fork)), "cannot start the stub"));
	if (template_pid == 0)
		_exit((int)-exec_template(image, ready));
	hostfd_close(&ready);
	char nothing;
	TRY(HOST(read(wait_end.raw, &nothing, 1)));
	template_death.fd.raw = (int)TRY(HOST(syscall(SYS_pidfd_open, template_pid, 0)));
	long taken = HOST(syscall(SYS_pidfd_getfd, template_death.fd.raw, TEMPLATE_FD_LISTENER, 0));
	if (taken == -EPERM)
		return log_failure(
			taken,
			"the Sentry may not trace its stubs (is kernel.yama.ptrace_scope 2 or 3?)");
	if (taken < 0)
		return log_failure(template_failure(), "cannot start the stub");
	listener.raw = (int)taken;
	return 0;
}

long platform_spawn(enum platform_kind kind, const struct prefetch_table *prefetches, int cpus)
{
	platform = kind == PLATFORM_SYSTRAP ? &systrap_ops : &ptrace_ops;
	if (!fpu_init())
		return log_failure(-ENOTSUP, "this CPU has no XSAVE");
	changes_init();
	placement_init(cpus);
	scheduling_read_own();
	cpu_count = cpus;
	// Since 6.17 the host sizes a process's futex table by its CPUs. But we have a sleeping
	// thread for each of the guest's, and every wake walks those in its slot.
	prctl(PRCTL_FUTEX_HASH, FUTEX_HASH_SET_SLOTS, FUTEX_SLOTS, 0, 0);
	// Stubs must stay as zombies until we reap them.
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP },
		  NULL);
	OWNED_FD image = HOSTFD_NONE;
	TRY(log_failure(write_image(kind, prefetches, &image), "cannot prepare the stub"));
	return spawn(image);
}

static void on_template_death(struct poller_watch *watch, uint32_t events)
{
	poller_remove(watch);
	report_template_death();
}

long platform_serve(void (*template_died)(void))
{
	report_template_death = template_died;
	template_death.ready = on_template_death;
	TRY(poller_add(&template_death, EPOLLIN));
	return listener_start(listener, template_pid, cpu_count);
}

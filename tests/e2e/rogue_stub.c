// Misuses its own stub under systrap, one way for each run, and prints what came of that.
#include <fcntl.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "platform/stub/published.h"
#include "tests/e2e/own_stub.h"

enum { FORKS = 20, GARBAGE_PROCESSES = 60, GARBAGE_ROUNDS = 200, MAPPING_LIES = 8 };
enum { SECRET_SIZE = 16 };

static int round_number;

static void ask_for_what_was_not_offered(void)
{
	int granted = (as_stub(SYS_clone, STUB_CLONE_PROCESS, 0, 0, 0, 0) >= 0) +
		      (as_stub(SYS_clone, STUB_CLONE_THREAD, 0, 0, 0, 0) >= 0);
	for (uint64_t kind = NOTIFY_HELLO; kind <= NOTIFY_CLONE_FAILED + 1; kind++)
		for (int64_t index = -2; index <= SLOT_ORDERS_MAX; index++)
			granted += as_stub(SYS_getpid, kind, (uint64_t)index, 0, 0, 0) >= 0;
	printf("granted %d\n", granted);
}

static void look_for_descriptors(void)
{
	int held = 0;
	for (uint64_t fd = 0; fd < 64; fd++)
		held += as_stub(SYS_mmap, 0, 1, PROT_READ, MAP_PRIVATE, fd) != -EBADF;
	printf("holds %d\n", held);
}

// Takes each approval to fork, and says that the host refused.
static void hide_children(bool obeys_otherwise)
{
	static _Atomic uint32_t never;
	for (int i = 0; i < FORKS; i++) {
		slot->regs.orig_rax = SYS_fork;
		for (report(SLOT_CALL); !slot->resume; report(SLOT_DONE)) {
			const struct order *order = &slot->orders[slot->order_count - 1];
			const uint64_t *a = order->arguments;
			slot->result = -EAGAIN;
			if (order->nr != ORDER_CLONE && obeys_otherwise)
				slot->result = as_stub(order->nr, a[0], a[1], a[2], a[3], a[4]);
			if (order->nr == ORDER_CLONE && as_stub(SYS_clone, a[0], 0, 0, 0, 0) == 0)
				for (;;)
					nap(&never, 0);
		}
	}
	puts("hidden");
	(void)fflush(stdout);
	(void)getchar();
}

// The calls act on nothing but the caller, and between them use every kind of order.
static void talk_nonsense(void)
{
	static const uint64_t calls[] = {
		SYS_mmap,	  SYS_munmap,	    SYS_mprotect,	SYS_mremap,
		SYS_brk,	  SYS_rt_sigreturn, SYS_futex,		SYS_uname,
		SYS_rt_sigaction, SYS_readlink,	    SYS_set_robust_list
	};
	for (int i = 0; i < GARBAGE_ROUNDS; i++) {
		bool is_event = slot->resume;
		for (uint8_t *at = (uint8_t *)&slot->spin_cycles; at < slot->data; at++)
			*at = random() % 3 ? 0 : (uint8_t)random();
		slot->regs.orig_rax = calls[random() % ARRAY_SIZE(calls)];
		slot->regs.rdi = (uintptr_t)&calls & -4096;
		slot->result %= 600;
		report(is_event ? SLOT_INTERRUPT + random() % SLOT_FAULT : SLOT_DONE);
	}
	report(UINT32_MAX);
}

static void stall_deaf(int ready)
{
	slot->regs = (struct regs){ .orig_rax = SYS_close, .rdi = ready };
	report(SLOT_CALL);
	slot->regs = (struct regs){ .orig_rax = SYS_fork };
	report(SLOT_CALL);
	for (slot->interrupt = 1;;) // the Sentry now takes it that it has been told
		nap(&slot->interrupt, 1);
}

// Keeps the slot, with a value that the Sentry does not wait on.
static void spoil_owner(void)
{
	static _Atomic uint32_t never;
	slot->owner = UINT32_MAX;
	as_stub(SYS_futex, (uintptr_t)&slot->owner, FUTEX_WAKE, 1, 0, 0);
	for (;;)
		nap(&never, 0);
}

// Uses one approval to fork three times.
static void replay_clone(void)
{
	static _Atomic uint32_t never;
	int granted = 0;
	slot->regs.orig_rax = SYS_fork;
	for (report(SLOT_CALL); !slot->resume; report(SLOT_DONE)) {
		const struct order *order = &slot->orders[slot->order_count - 1];
		const uint64_t *a = order->arguments;
		slot->result = order->nr == ORDER_CLONE
				       ? -EAGAIN
				       : as_stub(order->nr, a[0], a[1], a[2], a[3], a[4]);
		for (int i = 0; order->nr == ORDER_CLONE && i < 3; i++) {
			long child = as_stub(SYS_clone, a[0], 0, 0, 0, 0);
			if (child == 0)
				for (;;)
					nap(&never, 0);
			granted += child > 0;
		}
	}
	printf("granted %d\n", granted);
}

// Says that its argument was prefetched, past the room for that, and in a bounce buffer that it
// does not have.
static void forge_prefetch(void)
{
	static const char own[] = "its own memory\n";
	slot->regs = (struct regs){ .orig_rax = SYS_write,
				    .rdi = STDOUT_FILENO,
				    .rsi = (uintptr_t)own,
				    .rdx = sizeof own - 1 };
	slot->prefetches[0] =
		(struct prefetch){ (uintptr_t)own, PREFETCH_BYTES_MAX - 1, sizeof own };
	slot->prefetches[1] = (struct prefetch){ (uintptr_t)own, 0, STUB_BOUNCE_SIZE - 1 };
	report(SLOT_CALL);
}

static _Noreturn void spin_deaf(int ready)
{
	slot->regs = (struct regs){ .orig_rax = SYS_close, .rdi = ready };
	report(SLOT_CALL);
	for (;;)
		__builtin_ia32_pause();
}

// The stub may not call sigprocmask, but a signal frame of its own making sets the mask as well.
static void block_host_signals(int ready)
{
	static _Alignas(16) char stack[16 << 10];
	static ucontext_t frame;
	greg_t *regs = frame.uc_mcontext.gregs;
	regs[REG_RIP] = (greg_t)spin_deaf;
	regs[REG_RDI] = ready;
	regs[REG_RSP] = (greg_t)(stack + sizeof stack - sizeof(void *));
	regs[REG_CSGSFS] = USER_CS | (greg_t)USER_SS << 48;
	sigfillset(&frame.uc_sigmask);
	__asm__ volatile("mov %0, %%rsp; jmp *%1"
			 :
			 : "r"(&frame), "r"(stub_instruction()), "a"(SYS_rt_sigreturn)
			 : "memory");
}

static void *join_and_exit(void *thread)
{
	exit(pthread_join((pthread_t)thread, NULL) == 0 && puts("joined") > 0 ? 0 : 1);
}

// As an honest stub does when a CPU limit or a pause holds it up.
static void exit_slowly(void)
{
	static _Atomic uint32_t never;
	pthread_t other;
	alarm(20); // in case the join never ends
	pthread_create(&other, NULL, join_and_exit, (void *)pthread_self());
	slot->regs = (struct regs){ .orig_rax = SYS_exit };
	report(SLOT_CALL);
	as_stub(SYS_futex, (uintptr_t)&never, FUTEX_WAIT, 0, (uintptr_t) & (struct timespec){ 1 },
		0);
	uint32_t *tid_word = (uint32_t *)slot->orders[0].arguments[0];
	*tid_word = 0;
	as_stub(SYS_futex, (uintptr_t)tid_word, FUTEX_WAKE, 1, 0, 0);
	report(SLOT_DONE);
}

static void *do_nothing(void *unused)
{
	return NULL;
}

// One for each line, until an empty one.
static void end_threads(void)
{
	char line[32];
	do {
		pthread_t thread;
		pthread_create(&thread, NULL, do_nothing, NULL);
		pthread_join(thread, NULL);
		usleep(10000);
		dprintf(STDOUT_FILENO, "ended\n");
	} while (read(STDIN_FILENO, line, sizeof line) > 1);
}

static struct mappings *fresh_mapping_rights(void)
{
	// The hint makes it cross.
	(void)mmap((void *)4096, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return &((struct published *)STUB_PUBLISHED)->mappings;
}

// It widens its own copy of the rights, and logs what they did not allow.
static void forge_mapping(void)
{
	struct mappings *mappings = fresh_mapping_rights();
	uint64_t free = mappings->rights.gaps[0].used - 4096, own = (uintptr_t)&own & -4096UL;
	const struct logged_change lies[MAPPING_LIES] = {
		{ STUB_VDSO, 4096, .kind = LOGGED_UNMAP },
		{ own, 4096, .kind = LOGGED_UNMAP },
		{ free, -free, .kind = LOGGED_ANONYMOUS },
		{ free, 0, .kind = LOGGED_ANONYMOUS },
		{ free + 1, 1, .kind = LOGGED_ANONYMOUS },
		{ free, 4096, .kind = LOGGED_FILE },
		{ free, 4096, .prot = 0xff, .kind = LOGGED_PROTECT },
		{ GUEST_TOP - 1, .kind = LOGGED_BREAK },
	};
	mappings->rights.ranges[0] = mappings->rights.file_range = mappings->rights.heap =
		(struct map_range){ 0, UINT64_MAX };
	mappings->log[0] = lies[round_number];
	mappings->logged = 1;
	sched_yield();
}

static void stall_with_mapping_lock(int ready)
{
	fresh_mapping_rights()->lock = MAP_HELD;
	dup2(STDIN_FILENO, ready); // which closes it at once
	fresh_mapping_rights();
}

// The stub's own wipe leaves this page, so only a fresh stub lacks the mark.
#define MARK (*(volatile bool *)(STUB_GLOBALS + 0x400))

static void make_secret(char secret[static SECRET_SIZE])
{
	for (int i = 0; i < SECRET_SIZE; i++)
		secret[i] = (char)('a' + i * 7 % 26);
}

// It goes through the stub's stack, the slot and a window.
static void use_secret(void)
{
	char secrets[512][SECRET_SIZE], path[SECRET_SIZE + 1] = "";
	for (size_t i = 0; i < ARRAY_SIZE(secrets); i++)
		make_secret(secrets[i]);
	make_secret(path);
	int file = open(path, O_CREAT | O_RDWR, 0600);
	if (write(file, secrets, sizeof secrets) < 0 || close(file) < 0 ||
	    read(open(path, O_RDONLY | O_CLOEXEC), secrets, 1) != 1 || unlink(path) < 0 ||
	    access(path, F_OK) == 0)
		exit(1);
}

static bool stub_has_secret(void)
{
	char secret[SECRET_SIZE];
	make_secret(secret);
	return memmem(slot - 1, STUB_IMAGE - (uintptr_t)(slot - 1), secret, sizeof secret) ||
	       memmem((void *)STUB_AREAS, STUB_AREA_SIZE, secret, sizeof secret);
}

static void mark_and_exec(const char *after)
{
	MARK = true;
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	use_secret();
	struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	if (!strcmp(after, "-after-filter"))
		prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 1, &allow });
	if (!strcmp(after, "-after-unshare") && unshare(CLONE_NEWUSER) < 0)
		exit(1);
	if (!strcmp(after, "-after-hiding"))
		prctl(PR_SET_DUMPABLE, 0);
	dprintf(STDOUT_FILENO, "%s\n", stub_has_secret() ? "has a secret" : "has none");
	execl("./rogue_stub", "rogue_stub", "report", NULL);
}

// Each child ends before the next starts, so later ones get the slots of earlier ones.
static void leave_secrets(void)
{
	int found = 0, status;
	for (int i = 0; i < FORKS; i++) {
		if (fork() == 0) {
			bool had_secret = stub_has_secret();
			struct published *published = (struct published *)STUB_PUBLISHED;
			make_secret((char *)slot->data + PREFETCH_BYTES_MAX);
			make_secret((char *)published->windows[WINDOWS - 1]);
			make_secret((char *)slot - 4096);
			_exit(had_secret);
		}
		found += wait(&status) < 0 || status == W_EXITCODE(1, 0);
	}
	printf("found %d\n", found);
}

// Its child keeps the slots of a process that ends, and looks whether later ones use them.
static void spy_on_old_slots(void)
{
	struct answers *const kept =
		(struct answers *)((char *)0x10000000 + offsetof(struct slot, answers));
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	if (fork() != 0) {
		while (wait(NULL) > 0)
			continue;
		return;
	}
	int32_t owner = getpid();
	if (as_stub(SYS_mremap, (uintptr_t)slot, 0, 4096, MREMAP_MAYMOVE | MREMAP_FIXED,
		    0x10000000) < 0 ||
	    as_stub(SYS_madvise, 0x10000000, 4096, MADV_DOFORK, 0, 0) < 0 || fork() != 0)
		_exit(0);
	int others = 0;
	while (getppid() == owner)
		sched_yield();
	for (int i = 0; i < FORKS; i++) {
		if (fork() == 0)
			_exit(0);
		others += wait(NULL) < 0 || kept->pid != owner;
	}
	printf("saw %d\n", others);
}

static void misbehave(const char *how, int ready)
{
	if (!strcmp(how, "ask"))
		ask_for_what_was_not_offered();
	else if (!strcmp(how, "look"))
		look_for_descriptors();
	else if (!strcmp(how, "hide") || !strcmp(how, "hide-and-disobey"))
		hide_children(!strcmp(how, "hide"));
	else if (!strcmp(how, "nonsense"))
		talk_nonsense();
	else if (!strcmp(how, "spoil"))
		spoil_owner();
	else if (!strcmp(how, "replay"))
		replay_clone();
	else if (!strcmp(how, "forge"))
		forge_prefetch();
	else if (!strcmp(how, "stall-with-signals-blocked"))
		block_host_signals(ready);
	else if (!strcmp(how, "forge-mappings"))
		forge_mapping();
	else if (!strcmp(how, "stall-with-the-mapping-lock"))
		stall_with_mapping_lock(ready);
	else if (!strcmp(how, "end-threads"))
		end_threads();
	else if (!strncmp(how, "exec", strlen("exec")))
		mark_and_exec(how + strlen("exec"));
	else if (!strcmp(how, "leave-secrets"))
		leave_secrets();
	else if (!strcmp(how, "spy"))
		spy_on_old_slots();
	else if (!strcmp(how, "exit-slowly"))
		exit_slowly();
	else
		stall_deaf(ready);
	exit(0);
}

int main(int argc, char **argv)
{
	if (!strcmp(argv[1], "report"))
		return printf("%s, %s\n", MARK ? "kept" : "fresh",
			      stub_has_secret() ? "has a secret" : "has none") < 0;
	int count = !strcmp(argv[1], "nonsense")	 ? GARBAGE_PROCESSES
		    : !strcmp(argv[1], "forge-mappings") ? MAPPING_LIES
							 : 1;
	int killed = 0;
	for (int i = 0; i < count; i++) {
		int ends[2], status;
		pid_t child = pipe(ends) < 0 ? -1 : fork();
		if (child < 0)
			return 1;
		srandom(i + 1);
		round_number = i;
		if (child == 0)
			misbehave(argv[1], ends[1]);
		close(ends[1]);
		if (read(ends[0], &status, 1) == 0 && strstr(argv[1], "stall"))
			kill(child, SIGKILL);
		close(ends[0]);
		killed += waitpid(child, &status, 0) == child && WIFSIGNALED(status);
	}
	printf("killed %d of %d\n", killed, count);
	return 0;
}

// Misuses its own stub under systrap, one way for each run, and prints what came of that.
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "platform/stub/slot.h"

enum { FORKS = 20, GARBAGE_PROCESSES = 60, GARBAGE_ROUNDS = 200 };

static struct slot *const slot = (struct slot *)(STUB_IMAGE - STUB_SLOT_SIZE);

// Makes a call from the stub's own `syscall; ret`, where the filter lets the listed ones pass.
static long as_stub(long nr, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e)
{
	static const void *instruction;
	if (!instruction)
		instruction =
			memmem((void *)STUB_TEXT, STUB_TEXT_END - STUB_TEXT, "\x0f\x05\xc3", 3);
	register uint64_t r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
	__asm__ volatile("sub $128, %%rsp; call *%[to]; add $128, %%rsp"
			 : "+a"(nr)
			 : [to] "r"(instruction), "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory", "cc");
	return nr;
}

static void nap(_Atomic uint32_t *word, uint32_t value)
{
	as_stub(SYS_futex, (uintptr_t)word, FUTEX_WAIT, value, 0, 0);
}

static void report(uint32_t event)
{
	slot->event = event;
	slot->turn = TURN_SENTRY;
	as_stub(SYS_futex, (uintptr_t)&slot->turn, FUTEX_WAKE, 1, 0, 0);
	for (uint32_t turn = TURN_SENTRY; !(turn & TURN_STUB); turn = slot->turn)
		if (atomic_compare_exchange_strong(&slot->turn, &turn, TURN_SLEEPER))
			nap(&slot->turn, TURN_SLEEPER);
}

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
	else if (!strcmp(how, "exit-slowly"))
		exit_slowly();
	else
		stall_deaf(ready);
	exit(0);
}

int main(int argc, char **argv)
{
	int count = strcmp(argv[1], "nonsense") ? 1 : GARBAGE_PROCESSES, killed = 0;
	for (int i = 0; i < count; i++) {
		int ends[2], status;
		pid_t child = pipe(ends) < 0 ? -1 : fork();
		if (child < 0)
			return 1;
		srandom(i + 1);
		if (child == 0)
			misbehave(argv[1], ends[1]);
		close(ends[1]);
		if (read(ends[0], &status, 1) == 0 && !strcmp(argv[1], "stall"))
			kill(child, SIGKILL);
		close(ends[0]);
		killed += waitpid(child, &status, 0) == child && WIFSIGNALED(status);
	}
	printf("killed %d of %d\n", killed, count);
	return 0;
}

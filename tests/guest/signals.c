// Sending, blocking, waiting for and handling signals.

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/in_child.h"

static atomic_int handled;
static siginfo_t last;
static char *handler_stack;

static void record(int signal, siginfo_t *info, void *context)
{
	last = *info;
	handler_stack = __builtin_frame_address(0);
	handled++;
}

static void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags)
{
	handled = 0;
	assert_ok(sigaction(
		signal,
		&(struct sigaction){ .sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags },
		NULL));
}

static sigset_t mask(int how, int signal)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, signal);
	assert_int_equal(pthread_sigmask(how, &set, NULL), 0);
	return set;
}

static void alarm_after_ms(long milliseconds)
{
	assert_ok(setitimer(ITIMER_REAL,
			    &(struct itimerval){ .it_value = { 0, milliseconds * 1000 } }, NULL));
}

IN_CHILD(a_handler_learns_who_sent_the_signal)
{
	handle(SIGUSR1, record, 0);
	assert_ok(kill(getpid(), SIGUSR1));
	assert_int_equal(handled, 1);
	assert_int_equal(last.si_code, SI_USER);
	assert_int_equal(last.si_pid, getpid());
	assert_int_equal(last.si_uid, getuid());
	assert_ok(syscall(SYS_tgkill, getpid(), gettid(), SIGUSR1));
	assert_int_equal(last.si_code, SI_TKILL);
	assert_ok(syscall(SYS_tkill, gettid(), SIGUSR1));
	assert_int_equal(handled, 3);
}

// Many rounds, so that the calls are served by the fast path too.
IN_CHILD(a_blocked_signal_arrives_as_it_is_unblocked)
{
	handle(SIGUSR1, record, 0);
	for (int round = 0; round < 100; round++) {
		sigset_t pending;
		mask(SIG_BLOCK, SIGUSR1);
		assert_ok(kill(getpid(), SIGUSR1));
		assert_ok(kill(getpid(), SIGUSR1));
		assert_ok(sigpending(&pending));
		assert_true(sigismember(&pending, SIGUSR1));
		assert_int_equal(handled, round);
		mask(SIG_UNBLOCK, SIGUSR1);
		assert_int_equal(handled, round + 1);
	}
}

IN_CHILD(realtime_signals_queue_in_order)
{
	sigset_t set = mask(SIG_BLOCK, SIGRTMIN);
	for (int i = 0; i < 5; i++)
		assert_ok(sigqueue(getpid(), SIGRTMIN, (union sigval){ .sival_int = i }));
	assert_int_equal(
		pthread_sigqueue(pthread_self(), SIGRTMIN, (union sigval){ .sival_int = -1 }), 0);
	for (int i = -1; i < 5; i++) { // the thread's own come first
		siginfo_t info;
		assert_int_equal(sigwaitinfo(&set, &info), SIGRTMIN);
		assert_int_equal(info.si_value.sival_int, i);
	}
	assert_errno(sigtimedwait(&set, NULL, &(struct timespec){ 0, 1000000 }), EAGAIN);
}

static sighandler_t handler_of(int signal)
{
	struct sigaction action;
	assert_ok(sigaction(signal, NULL, &action));
	return action.sa_handler;
}

static void *ignore_when_told(void *step)
{
	while (!*(atomic_int *)step)
		continue;
	return signal(SIGRTMAX - 1, SIG_IGN);
}

IN_CHILD(a_new_action_shows_at_once_in_every_thread)
{
	for (int i = 0; i < 200; i++)
		assert_ptr_equal(handler_of(SIGRTMAX), SIG_DFL);
	assert_ptr_equal(signal(SIGRTMAX, SIG_IGN), SIG_DFL);
	assert_ptr_equal(handler_of(SIGRTMAX), SIG_IGN);
	assert_errno(syscall(SYS_rt_sigaction, SIGRTMAX - 1, NULL, 8, 8), EFAULT);
	pthread_t other;
	atomic_int step = 0;
	assert_int_equal(pthread_create(&other, NULL, ignore_when_told, &step), 0);
	assert_ptr_equal(handler_of(SIGRTMAX - 1), SIG_DFL);
	step = 1;
	assert_int_equal(pthread_join(other, NULL), 0);
	assert_ptr_equal(handler_of(SIGRTMAX - 1), SIG_IGN);
}

IN_CHILD(ignoring_a_signal_discards_it)
{
	sigset_t pending;
	mask(SIG_BLOCK, SIGUSR1);
	assert_ok(raise(SIGUSR1));
	signal(SIGUSR1, SIG_IGN);
	assert_ok(sigpending(&pending));
	assert_false(sigismember(&pending, SIGUSR1));
}

IN_CHILD(bad_arguments_are_refused)
{
	assert_errno(sigaction(SIGKILL, &(struct sigaction){ .sa_handler = SIG_IGN }, NULL),
		     EINVAL);
	assert_errno(kill(getpid(), 65), EINVAL);
	assert_errno(kill(0x7ffffff0, 0), ESRCH);
	assert_errno(syscall(SYS_rt_sigprocmask, 9, &(long){ 0 }, NULL, 8), EINVAL);
	assert_errno(syscall(SYS_rt_sigprocmask, SIG_BLOCK, 8, NULL, 8), EFAULT);
	assert_errno(syscall(SYS_rt_sigqueueinfo, getppid(), 0, &(siginfo_t){ .si_code = SI_USER }),
		     EPERM);
	assert_errno(sigaltstack(&(stack_t){ .ss_sp = &last, .ss_size = 100 }, NULL), ENOMEM);
}

IN_CHILD(a_busy_loop_is_interrupted)
{
	handle(SIGALRM, record, 0);
	alarm_after_ms(5);
	while (!handled)
		;
	assert_int_equal(last.si_signo, SIGALRM);
}

static int pipe_ends[2];

static void feed_pipe(int signal, siginfo_t *info, void *context)
{
	handled += (int)write(pipe_ends[1], "x", 1);
}

IN_CHILD(a_read_restarts_only_with_sa_restart)
{
	char byte;
	assert_ok(pipe(pipe_ends));
	handle(SIGALRM, feed_pipe, SA_RESTART);
	alarm_after_ms(20);
	assert_int_equal(read(pipe_ends[0], &byte, 1), 1);
	handle(SIGALRM, record, 0);
	assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 10000 }, { 0, 10000 } }, NULL));
	assert_errno(read(pipe_ends[0], &byte, 1), EINTR);
	handle(SIGALRM, record, SA_RESTART);
	assert_errno(pause(), EINTR);
}

IN_CHILD(sigsuspend_puts_the_mask_back)
{
	sigset_t none, now;
	sigemptyset(&none);
	handle(SIGUSR1, record, SA_RESETHAND);
	mask(SIG_BLOCK, SIGUSR1);
	assert_ok(raise(SIGUSR1));
	assert_errno(sigsuspend(&none), EINTR);
	assert_int_equal(handled, 1);
	assert_ok(sigprocmask(SIG_BLOCK, NULL, &now));
	assert_true(sigismember(&now, SIGUSR1));
	assert_ptr_equal(signal(SIGUSR1, SIG_IGN), SIG_DFL);
}

static sigjmp_buf escape;

static void record_and_escape(int signal, siginfo_t *info, void *context)
{
	record(signal, info, context);
	siglongjmp(escape, 1);
}

IN_CHILD(a_stack_overflow_is_handled_on_the_alternate_stack)
{
	static char stack[64 << 10];
	assert_ok(sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = sizeof stack }, NULL));
	handle(SIGSEGV, record_and_escape, SA_ONSTACK);
	if (!sigsetjmp(escape, 1))
		__asm__ volatile("1: sub $4096, %%rsp; push %%rax; jmp 1b" : : : "memory");
	assert_true(handler_stack > stack && handler_stack < stack + sizeof stack);
	assert_int_equal(last.si_code, SEGV_MAPERR);
}

IN_CHILD(faults_say_what_and_where)
{
	char *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	handle(SIGSEGV, record_and_escape, 0);
	handle(SIGFPE, record_and_escape, 0);
	handle(SIGILL, record_and_escape, 0);
	handle(SIGTRAP, record, 0);
	if (!sigsetjmp(escape, 1))
		*(volatile char *)(page + 7) = 1;
	assert_int_equal(last.si_code, SEGV_ACCERR);
	assert_ptr_equal(last.si_addr, page + 7);
	if (!sigsetjmp(escape, 1))
		__asm__ volatile("xor %%ecx, %%ecx; div %%ecx" : : : "rax", "rcx", "rdx");
	assert_int_equal(last.si_code, FPE_INTDIV);
	if (!sigsetjmp(escape, 1))
		__builtin_trap();
	assert_int_equal(last.si_signo, SIGILL);
	__asm__ volatile("int3" : : : "memory");
	assert_int_equal(last.si_signo, SIGTRAP);
}

static void fault_while_blocked(void)
{
	handle(SIGILL, record, 0);
	mask(SIG_BLOCK, SIGILL);
	__builtin_trap();
}

static void return_without_a_frame(void)
{
	__asm__ volatile("xor %%esp, %%esp; syscall" : : "a"(SYS_rt_sigreturn));
}

IN_CHILD(what_cannot_be_handled_kills)
{
	assert_killed(start_child(fault_while_blocked), SIGILL);
	assert_killed(start_child(return_without_a_frame), SIGSEGV);
}

static void edit_frame(int signal, siginfo_t *info, void *context)
{
	mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
	handled = __builtin_ia32_stmxcsr() == 0x1f80 && saved->fpregs->_xmm[3].element[0] == 5;
	saved->fpregs->_xmm[3].element[0] = 6;
	saved->gregs[REG_RCX] = 7;
	saved->gregs[REG_RIP] += 2;
}

IN_CHILD(a_handler_starts_clean_and_can_edit_the_frame)
{
	long vector = 5, rcx = 0;
	handle(SIGILL, edit_frame, 0);
	__builtin_ia32_ldmxcsr(0x7f80);
	__asm__ volatile("movq %0, %%xmm3; ud2; movq %%xmm3, %0"
			 : "+r"(vector), "+c"(rcx)
			 :
			 : "xmm3", "memory");
	assert_int_equal(handled, 1);
	assert_int_equal(vector, 6);
	assert_int_equal(rcx, 7);
	assert_int_equal(__builtin_ia32_stmxcsr(), 0x7f80);
}

static void clobber_vectors(int signal, siginfo_t *info, void *context)
{
	__asm__ volatile("vzeroall" : : : "xmm9");
	handled = 1;
}

IN_CHILD(wide_vector_registers_survive_a_handler)
{
	if (!__builtin_cpu_supports("avx"))
		skip_because("this CPU has no AVX");
	long before[4] = { 1, 2, 3, 4 }, after[4];
	handle(SIGALRM, clobber_vectors, 0);
	alarm_after_ms(5);
	__asm__ volatile("vmovdqu %1, %%ymm9; 1: cmpl $0, %2; je 1b; vmovdqu %%ymm9, %0"
			 : "=m"(after)
			 : "m"(before), "m"(handled)
			 : "xmm9");
	assert_memory_equal(before, after, sizeof after);
}

static void *take_signal(void *taker)
{
	mask(SIG_UNBLOCK, SIGUSR1);
	while (!handled)
		sleep_ms(1);
	*(char **)taker = __builtin_frame_address(0);
	return NULL;
}

IN_CHILD(a_process_signal_finds_the_thread_that_takes_it)
{
	pthread_t thread;
	char *its_stack;
	handle(SIGUSR1, record, 0);
	mask(SIG_BLOCK, SIGUSR1);
	assert_int_equal(pthread_create(&thread, NULL, take_signal, &its_stack), 0);
	assert_ok(kill(getpid(), SIGUSR1));
	assert_int_equal(pthread_join(thread, NULL), 0);
	assert_in_range(its_stack - handler_stack, 0, 64 << 10);
}

static void *spin(void *unused)
{
	for (;;)
		__asm__ volatile("");
	return NULL;
}

static void spin_in_two_threads(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, spin, NULL);
	spin(NULL);
}

IN_CHILD(a_process_stops_continues_and_dies_as_one)
{
	int status;
	pid_t child = start_child(spin_in_two_threads);
	sleep_ms(10);
	assert_ok(kill(child, SIGSTOP));
	assert_int_equal(waitpid(child, &status, WUNTRACED), child);
	assert_int_equal(status, W_STOPCODE(SIGSTOP));
	assert_ok(kill(child, SIGCONT));
	assert_int_equal(waitpid(child, &status, WCONTINUED), child);
	assert_true(WIFCONTINUED(status));
	assert_ok(kill(child, SIGSTOP));
	assert_int_equal(waitpid(child, &status, WUNTRACED), child);
	assert_ok(kill(child, SIGKILL));
	assert_killed(child, SIGKILL);
}

static struct {
	_Alignas(4096) char bytes[64 << 10];
} flickering_stack;

static void *flicker(void *unused)
{
	for (;;) {
		mprotect(&flickering_stack, sizeof flickering_stack, PROT_READ);
		mprotect(&flickering_stack, sizeof flickering_stack, PROT_READ | PROT_WRITE);
	}
	return NULL;
}

__attribute__((naked)) static void write_nothing(int signal)
{
	__asm__("ret");
}

// A frame that cannot be written gives SIGSEGV. One that got lost would bring back an older rbx.
IN_CHILD(no_frame_is_lost_to_another_threads_mprotect)
{
	stack_t stack = { .ss_sp = &flickering_stack, .ss_size = sizeof flickering_stack };
	assert_ok(sigaltstack(&stack, NULL));
	struct sigaction action = { .sa_handler = write_nothing };
	assert_ok(sigaction(SIGSEGV, &action, NULL));
	action.sa_flags = SA_ONSTACK;
	assert_ok(sigaction(SIGUSR1, &action, NULL));
	pthread_t thread;
	assert_int_equal(pthread_create(&thread, NULL, flicker, NULL), 0);
	long self = gettid();
	for (volatile long round = 0; round < 3000; round++) {
		long number = SYS_tkill, kept = round;
		__asm__ volatile("syscall"
				 : "+a"(number), "+b"(kept)
				 : "D"(self), "S"(SIGUSR1)
				 : "rcx", "r11", "memory");
		assert_int_equal(kept, round);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_handler_learns_who_sent_the_signal),
		cmocka_unit_test(a_blocked_signal_arrives_as_it_is_unblocked),
		cmocka_unit_test(realtime_signals_queue_in_order),
		cmocka_unit_test(a_new_action_shows_at_once_in_every_thread),
		cmocka_unit_test(ignoring_a_signal_discards_it),
		cmocka_unit_test(bad_arguments_are_refused),
		cmocka_unit_test(a_busy_loop_is_interrupted),
		cmocka_unit_test(a_read_restarts_only_with_sa_restart),
		cmocka_unit_test(sigsuspend_puts_the_mask_back),
		cmocka_unit_test(a_stack_overflow_is_handled_on_the_alternate_stack),
		cmocka_unit_test(faults_say_what_and_where),
		cmocka_unit_test(what_cannot_be_handled_kills),
		cmocka_unit_test(a_handler_starts_clean_and_can_edit_the_frame),
		cmocka_unit_test(wide_vector_registers_survive_a_handler),
		cmocka_unit_test(a_process_signal_finds_the_thread_that_takes_it),
		cmocka_unit_test(a_process_stops_continues_and_dies_as_one),
		cmocka_unit_test(no_frame_is_lost_to_another_threads_mprotect),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

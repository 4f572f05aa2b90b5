// What a thread changes alone of its own state holds for everyone at once.

#include <linux/futex.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/answered.h"

static _Atomic int *turn;

static void take_turn(int signal)
{
	++*turn;
}

// Runs `body` in a child, which then makes no syscall until its turn has been taken twice.
static pid_t start_silent(void (*body)(void))
{
	turn = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child = fork_child();
	if (!child) {
		// An unknown flag crosses, which leaves the stub the most room for new actions.
		assert_ok(sigaction(SIGUSR2, &(struct sigaction){ .sa_flags = 0x400 }, NULL));
		body();
		for (*turn = 1; *turn == 1;)
			;
		_exit(0);
	}
	while (!*turn)
		sched_yield();
	return child;
}

static void catch_term_and_ignore_usr1(void)
{
	struct sigaction action = { .sa_handler = take_turn, .sa_flags = SA_RESETHAND }, old;
	sigfillset(&action.sa_mask);
	assert_int_equal(ANSWERED(sigaction(SIGTERM, &action, &old)), 0);
	assert_ptr_equal(old.sa_handler, SIG_DFL);
	assert_int_equal(ANSWERED(sigaction(SIGTERM, NULL, &old)), 0);
	assert_ptr_equal(old.sa_handler, take_turn);
	assert_false(sigismember(&old.sa_mask, SIGKILL));
	assert_ptr_equal(ANSWERED(signal(SIGUSR1, SIG_IGN)), SIG_DFL);
}

static void a_sender_sees_the_new_action(void **state)
{
	pid_t child = start_silent(catch_term_and_ignore_usr1);
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/status", child);
	unsigned long caught;
	assert_int_equal(sscanf(strstr(read_file(path), "SigCgt:"), "SigCgt: %lx", &caught), 1);
	assert_true(caught >> (SIGTERM - 1) & 1);
	assert_ok(kill(child, SIGUSR1));
	assert_ok(kill(child, SIGTERM));
	assert_exits(child, 0);
}

static void ignore_then_die(void)
{
	signal(SIGTERM, SIG_IGN);
	assert_ok(kill(getpid(), SIGTERM));
	assert_ptr_equal(ANSWERED(signal(SIGTERM, SIG_DFL)), SIG_IGN);
}

static void and_the_default_one_again(void **state)
{
	pid_t child = start_silent(ignore_then_die);
	assert_ok(kill(child, SIGTERM));
	assert_killed(child, SIGTERM);
}

static void ignore_for_a_moment(void)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	assert_ok(sigprocmask(SIG_BLOCK, &set, NULL));
	assert_ok(raise(SIGUSR1));
	signal(SIGUSR1, SIG_IGN);
	signal(SIGUSR1, SIG_DFL);
	assert_ok(sigpending(&set));
	assert_false(sigismember(&set, SIGUSR1));
}

static void ignoring_a_signal_discards_it(void **state)
{
	assert_in_child(ignore_for_a_moment);
}

static void check_many_actions(void)
{
	for (int i = SIGRTMIN; i <= SIGRTMAX; i++) {
		struct sigaction old;
		assert_ok(sigaction(i, NULL, &old));
		assert_int_equal(old.sa_handler, 4096 + i);
	}
}

static void set_many_actions(void)
{
	for (long i = SIGRTMIN; i <= SIGRTMAX; i++)
		assert_ptr_equal(signal((int)i, (sighandler_t)(4096 + i)), SIG_DFL);
	check_many_actions();
	assert_in_child(check_many_actions);
}

static void every_signal_can_have_its_own_action(void **state)
{
	assert_in_child(set_many_actions);
}

static struct robust_list_head head = { .list.next = &head.list };

static void set_robust_list(void)
{
	assert_int_equal(ANSWERED(syscall(SYS_set_robust_list, &head, sizeof head)), 0);
}

static void another_process_sees_the_robust_list(void **state)
{
	pid_t child = start_silent(set_robust_list);
	void *seen;
	assert_ok(syscall(SYS_get_robust_list, child, &seen, &(size_t){ 0 }));
	assert_ptr_equal(seen, &head);
	take_turn(0);
	assert_exits(child, 0);
}

static void lower_a_limit(void)
{
	struct rlimit limit = { 50, 60 }, seen;
	assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
	assert_int_equal(ANSWERED(getrlimit(RLIMIT_NOFILE, &seen)), 0);
	assert_memory_equal(&seen, &limit, sizeof limit);
}

static void a_limit_is_as_it_was_last_set(void **state)
{
	assert_in_child(lower_a_limit);
}

// Writable code is never patched.
static void a_site_that_keeps_trapping_keeps_its_answers(void **state)
{
	enum { CALLS = 2000 };
	static const unsigned char call_getpid[] = { 0xb8, SYS_getpid, 0, 0, 0, 0x0f, 0x05, 0xc3 };
	void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(code, call_getpid, sizeof call_getpid);
	pid_t pid = getpid();
	uint64_t before = calls_answered_when_cool();
	for (int i = 0; i < CALLS; i++)
		assert_int_equal(((pid_t(*)(void))code)(), pid);
	assert_true(!fast_path_is_on() || calls_answered() - before > CALLS - 10);
}

static void a_brief_sleep_is_long_enough(void **state)
{
	struct timespec span = { .tv_nsec = 200000 }, before, after;
	clock_gettime(CLOCK_MONOTONIC, &before);
	assert_int_equal(ANSWERED(syscall(SYS_nanosleep, &span, NULL)), 0);
	assert_int_equal(ANSWERED(nanosleep(&span, NULL)), 0);
	assert_errno(ANSWERED(syscall(SYS_futex, &(int){ 0 }, FUTEX_WAIT, 0, &span)), ETIMEDOUT);
	clock_gettime(CLOCK_MONOTONIC, &after);
	assert_true((after.tv_sec - before.tv_sec) * 1000000000 + after.tv_nsec - before.tv_nsec >=
		    3 * span.tv_nsec);
	assert_errno(nanosleep(&(struct timespec){ .tv_nsec = -1 }, NULL), EINVAL);
}

static void do_nothing(int signal)
{
}

static void a_signal_ends_a_brief_sleep(void **state)
{
	assert_ok(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = do_nothing }, NULL));
	assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 2000 }, { 0, 2000 } }, NULL));
	while (usleep(4000) == 0)
		continue;
	assert_int_equal(errno, EINTR);
	assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_sender_sees_the_new_action),
		cmocka_unit_test(and_the_default_one_again),
		cmocka_unit_test(ignoring_a_signal_discards_it),
		cmocka_unit_test(every_signal_can_have_its_own_action),
		cmocka_unit_test(another_process_sees_the_robust_list),
		cmocka_unit_test(a_limit_is_as_it_was_last_set),
		cmocka_unit_test(a_brief_sleep_is_long_enough),
		cmocka_unit_test(a_signal_ends_a_brief_sleep),
		cmocka_unit_test(a_site_that_keeps_trapping_keeps_its_answers),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

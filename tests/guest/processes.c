// Forking, exiting, waiting, sessions and pidfds.

#include <fcntl.h>
#include <linux/sched.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <xmmintrin.h>

#include "tests/support/in_child.h"

static void exit_with_7(void)
{
	_exit(7);
}

static void wait_for_ever(void)
{
	for (;;)
		pause();
}

IN_CHILD(a_zombie_waits_to_be_reaped)
{
	siginfo_t info;
	pid_t child = start_child(exit_with_7);
	assert_ok(waitid(P_PID, child, &info, WEXITED | WNOWAIT));
	assert_int_equal(info.si_code, CLD_EXITED);
	assert_int_equal(info.si_status, 7);
	assert_ok(kill(child, 0));
	assert_exits(child, 7);
	assert_errno(kill(child, 0), ESRCH);
	assert_errno(wait(NULL), ECHILD);
	assert_errno(waitpid(-1, NULL, 0x100), EINVAL);
}

IN_CHILD(ignoring_sigchld_leaves_no_zombie)
{
	signal(SIGCHLD, SIG_IGN);
	start_child(exit_with_7);
	assert_errno(wait(NULL), ECHILD);
}

static void burn_30_ms(void)
{
	while (clock() < CLOCKS_PER_SEC * 3 / 100)
		;
}

IN_CHILD(wait_reports_cpu_time)
{
	struct rusage usage;
	assert_ok(wait4(start_child(burn_30_ms), NULL, 0, &usage));
	long seconds = usage.ru_utime.tv_sec + usage.ru_stime.tv_sec;
	assert_true(seconds * 1000000 + usage.ru_utime.tv_usec + usage.ru_stime.tv_usec >= 25000);
}

IN_CHILD(vfork_shares_memory_and_holds_the_parent)
{
	static volatile int written;
	pid_t child = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork)
	if (child == 0) {
		written = 1; // NOLINT(clang-analyzer-unix.Vfork)
		_exit(3);
	}
	assert_int_equal(written, 1);
	assert_exits(child, 3);
}

static void *exit_group_later(void *unused)
{
	sleep_ms(20);
	_exit(5);
}

static void leave_a_thread_behind(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, exit_group_later, NULL);
	syscall(SYS_exit, 1);
}

IN_CHILD(a_process_outlives_its_first_thread)
{
	assert_exits(start_child(leave_a_thread_behind), 5);
}

static void orphan_a_child(void)
{
	pid_t parent = getpid();
	if (fork_child() == 0) {
		assert_ok(prctl(PR_SET_PDEATHSIG, SIGUSR1));
		if (getppid() != parent)
			raise(SIGUSR1);
		wait_for_ever();
	}
	sleep_ms(10);
}

IN_CHILD(orphans_go_to_the_subreaper)
{
	int status;
	assert_ok(prctl(PR_SET_CHILD_SUBREAPER, 1));
	assert_in_child(orphan_a_child);
	assert_ok(wait(&status));
	assert_int_equal(status, SIGUSR1);
}

IN_CHILD(groups_and_sessions_follow_the_rules)
{
	assert_int_equal(setsid(), getpid());
	assert_errno(setsid(), EPERM);
	assert_errno(setpgid(0, 0), EPERM);
	pid_t leader = start_child(wait_for_ever), member = start_child(wait_for_ever);
	assert_errno(setpgid(member, leader), EPERM);
	assert_ok(setpgid(leader, 0));
	assert_ok(setpgid(member, leader));
	assert_int_equal(getpgid(member), leader);
	assert_int_equal(getsid(member), getpgrp());
	assert_errno(setpgid(getppid(), 0), ESRCH);
	assert_errno(waitpid(0, NULL, WNOHANG), ECHILD);
	assert_int_equal(waitpid(-leader, NULL, WNOHANG), 0);
	assert_ok(kill(-leader, SIGTERM));
	assert_killed(leader, SIGTERM);
	assert_killed(member, SIGTERM);
}

static void abandon_a_stopped_job(void)
{
	assert_ok(setsid());
	pid_t job = start_child(wait_for_ever);
	assert_ok(setpgid(job, 0));
	assert_ok(kill(job, SIGSTOP));
	assert_ok(waitpid(job, NULL, WUNTRACED));
}

IN_CHILD(an_orphaned_stopped_job_is_hung_up)
{
	int status;
	signal(SIGHUP, SIG_DFL);
	assert_ok(prctl(PR_SET_CHILD_SUBREAPER, 1));
	assert_in_child(abandon_a_stopped_job);
	assert_ok(wait(&status));
	assert_int_equal(status, SIGHUP);
}

IN_CHILD(clone3_gives_a_pidfd_and_sets_tids)
{
	int pidfd = -1, ends[2];
	pid_t seen_by_parent = 0, seen_by_child = 0;
	assert_ok(pipe(ends));
	struct clone_args arguments = { CLONE_PIDFD | CLONE_PARENT_SETTID | CLONE_CHILD_SETTID,
					(uintptr_t)&pidfd, (uintptr_t)&seen_by_child,
					(uintptr_t)&seen_by_parent };
	pid_t child = (pid_t)assert_ok(syscall(SYS_clone3, &arguments, sizeof arguments));
	if (child == 0) {
		char byte;
		_exit(read(ends[0], &byte, 1) == 1 && seen_by_child == syscall(SYS_gettid) ? 9 : 1);
	}
	assert_int_equal(seen_by_parent, child);
	assert_errno(waitpid(child, NULL, WNOHANG), ECHILD); // it has no exit signal
	struct pollfd ended = { pidfd, POLLIN };
	assert_int_equal(poll(&ended, 1, 0), 0);
	assert_ok(write((int)assert_ok(pidfd_getfd(pidfd, ends[1], 0)), "x", 1));
	assert_int_equal(poll(&ended, 1, -1), 1);
	siginfo_t info;
	assert_ok(waitid(P_PIDFD, pidfd, &info, WEXITED | __WCLONE));
	assert_int_equal(info.si_status, 9);
	assert_errno(pidfd_send_signal(pidfd, SIGTERM, NULL, 0), ESRCH);
}

IN_CHILD(a_pidfd_signals_its_process)
{
	siginfo_t info;
	pid_t child = start_child(wait_for_ever);
	int pidfd = (int)assert_ok(pidfd_open(child, O_NONBLOCK));
	assert_errno(waitid(P_PIDFD, pidfd, &info, WEXITED), EAGAIN);
	assert_ok(pidfd_send_signal(pidfd, SIGTERM, NULL, 0));
	assert_killed(child, SIGTERM);
}

IN_CHILD(impossible_clones_are_refused)
{
	assert_errno(syscall(SYS_clone, CLONE_THREAD, 0, 0, 0, 0), EINVAL);
	assert_errno(syscall(SYS_clone, CLONE_SIGHAND, 0, 0, 0, 0), EINVAL);
	assert_errno(syscall(SYS_clone3, &(struct clone_args){ .stack_size = 1 },
			     sizeof(struct clone_args)),
		     EINVAL);
	if (geteuid() == 0)
		assert_ok(setuid(54321));
	assert_ok(setrlimit(RLIMIT_NPROC, &(struct rlimit){ 1, 1 }));
	assert_errno(syscall(SYS_fork), EAGAIN);
}

static void *fork_often(void *unused)
{
	for (int i = 0; i < 25; i++) {
		pid_t child = (pid_t)assert_ok(syscall(SYS_fork));
		if (child == 0)
			_exit(i);
		assert_exits(child, i);
	}
	return NULL;
}

IN_CHILD(threads_fork_side_by_side)
{
	pthread_t threads[4];
	for (int i = 0; i < 4; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, fork_often, NULL), 0);
	for (int i = 0; i < 4; i++)
		assert_int_equal(pthread_join(threads[i], NULL), 0);
}

static void await_state(pid_t child, int state)
{
	siginfo_t info;
	assert_ok(waitid(P_PID, child, &info, state | WNOWAIT));
}

IN_CHILD(wait_reports_the_eldest_child_that_has_changed)
{
	pid_t children[4];
	int status;
	for (int i = 0; i < 4; i++)
		children[i] = start_child(wait_for_ever);
	for (int i = 3; i > 0; i--) {
		assert_ok(kill(children[i], i == 1 ? SIGSTOP : SIGKILL));
		await_state(children[i], i == 1 ? WSTOPPED : WEXITED);
	}
	assert_int_equal(wait(NULL), children[2]);
	assert_int_equal(waitpid(-1, &status, WUNTRACED), children[1]);
	assert_int_equal(waitpid(0, &status, WUNTRACED), children[3]);
	assert_int_equal(waitpid(-1, &status, WUNTRACED | WNOHANG), 0);
	assert_ok(kill(children[1], SIGCONT));
	assert_int_equal(waitpid(-1, &status, WCONTINUED), children[1]);
	assert_errno(waitpid(getppid(), NULL, 0), ECHILD);
	for (int i = 0; i < 2; i++) {
		assert_ok(kill(children[i], SIGKILL));
		assert_int_equal(wait(NULL), children[i]);
	}
	assert_errno(wait(NULL), ECHILD);
}

static void leave_a_stopped_child(void)
{
	assert_ok(setsid());
	pid_t child = start_child(wait_for_ever);
	assert_ok(kill(child, SIGSTOP));
	await_state(child, WSTOPPED);
}

IN_CHILD(an_unreported_stop_goes_to_the_new_parent)
{
	int status;
	assert_ok(prctl(PR_SET_CHILD_SUBREAPER, 1));
	assert_in_child(leave_a_stopped_child);
	pid_t orphan = (pid_t)assert_ok(waitpid(-1, &status, WUNTRACED));
	assert_ok(kill(orphan, SIGKILL));
	assert_true(WIFSTOPPED(status));
	assert_killed(orphan, SIGKILL);
}

struct inheritance {
	int rounding;
	bool blocks_usr1;
};

static long thread_cpu_ns(void)
{
	struct timespec used;
	assert_ok(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used));
	return used.tv_sec * 1000000000 + used.tv_nsec;
}

static void *check_inheritance_and_spoil_it(void *argument)
{
	struct inheritance *expected = argument;
	sigset_t mask;
	assert_int_equal(_MM_GET_ROUNDING_MODE(), expected->rounding);
	assert_int_equal(pthread_sigmask(SIG_BLOCK, NULL, &mask), 0);
	assert_int_equal(sigismember(&mask, SIGUSR1), expected->blocks_usr1);
	assert_false(sigismember(&mask, SIGUSR2));
	assert_int_not_equal(gettid(), getpid());
	assert_ok(tgkill(getpid(), gettid(), 0));
	long at_start = thread_cpu_ns();
	_MM_SET_ROUNDING_MODE(_MM_ROUND_TOWARD_ZERO);
	sigfillset(&mask);
	assert_int_equal(pthread_sigmask(SIG_BLOCK, &mask, NULL), 0);
	while (thread_cpu_ns() < 20000000)
		;
	return (void *)at_start;
}

IN_CHILD(a_thread_starts_with_nothing_of_one_that_has_ended)
{
	int clocks_not_new = 0;
	for (int i = 0; i < 8; i++) {
		struct inheritance expected = { i % 2 ? _MM_ROUND_UP : _MM_ROUND_DOWN, i % 2 };
		sigset_t mask;
		sigemptyset(&mask);
		if (expected.blocks_usr1)
			sigaddset(&mask, SIGUSR1);
		assert_int_equal(pthread_sigmask(SIG_SETMASK, &mask, NULL), 0);
		_MM_SET_ROUNDING_MODE(expected.rounding);
		pthread_t thread;
		void *at_start;
		assert_int_equal(
			pthread_create(&thread, NULL, check_inheritance_and_spoil_it, &expected),
			0);
		assert_int_equal(pthread_join(thread, &at_start), 0);
		clocks_not_new += (long)at_start >= 20000000;
		sleep_ms(2); // so that it has most likely gone altogether
	}
	assert_in_range(clocks_not_new, 0, 2); // a virtual machine may bill a thread for a stall
}

static void *meet(void *barrier)
{
	pthread_barrier_wait(barrier);
	return NULL;
}

static void start_threads_in_waves(void)
{
	enum { THREADS = 24 };
	pthread_t threads[THREADS];
	pthread_barrier_t barrier;
	assert_int_equal(pthread_barrier_init(&barrier, NULL, THREADS), 0);
	for (int wave = 0; wave < 4; wave++) {
		for (int i = 0; i < THREADS; i++)
			assert_int_equal(pthread_create(&threads[i], NULL, meet, &barrier), 0);
		for (int i = 0; i < THREADS; i++)
			assert_int_equal(pthread_join(threads[i], NULL), 0);
		if (wave == 1)
			assert_exits(start_child(exit_with_7), 7);
	}
}

static void threads_come_and_go_around_forks_and_before_an_exec(void **state)
{
	pid_t child = fork_child();
	if (child == 0) {
		start_threads_in_waves();
		execl("/bin/sh", "sh", "-c", "exit 5", NULL);
		_exit(1);
	}
	assert_exits(child, 5);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_zombie_waits_to_be_reaped),
		cmocka_unit_test(ignoring_sigchld_leaves_no_zombie),
		cmocka_unit_test(wait_reports_cpu_time),
		cmocka_unit_test(vfork_shares_memory_and_holds_the_parent),
		cmocka_unit_test(a_process_outlives_its_first_thread),
		cmocka_unit_test(orphans_go_to_the_subreaper),
		cmocka_unit_test(groups_and_sessions_follow_the_rules),
		cmocka_unit_test(an_orphaned_stopped_job_is_hung_up),
		cmocka_unit_test(clone3_gives_a_pidfd_and_sets_tids),
		cmocka_unit_test(a_pidfd_signals_its_process),
		cmocka_unit_test(impossible_clones_are_refused),
		cmocka_unit_test(threads_fork_side_by_side),
		cmocka_unit_test(wait_reports_the_eldest_child_that_has_changed),
		cmocka_unit_test(an_unreported_stop_goes_to_the_new_parent),
		cmocka_unit_test(a_thread_starts_with_nothing_of_one_that_has_ended),
		cmocka_unit_test(threads_come_and_go_around_forks_and_before_an_exec),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

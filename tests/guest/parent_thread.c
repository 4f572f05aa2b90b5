// A child belongs to the thread that forked it. And what its parent hears of its stops and its end.
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/guest.h"

static pid_t child;

static void in_thread(void *(*body)(void *))
{
	pthread_t thread;
	assert_int_equal(pthread_create(&thread, NULL, body, NULL), 0);
	assert_int_equal(pthread_join(thread, NULL), 0);
}

static void stop_traced(void)
{
	assert_ok(ptrace(PTRACE_TRACEME, 0, 0, 0));
	raise(SIGSTOP);
}

static void pause_for_ever(void)
{
	for (;;)
		pause();
}

static void *trace_own_child(void *unused)
{
	child = start_child(stop_traced);
	assert_int_equal(wait_status_of(child), W_STOPCODE(SIGSTOP));
	assert_ok(ptrace(PTRACE_CONT, child, 0, 0));
	assert_exits(child, 0);
	return NULL;
}

static void thread_that_forked_becomes_the_tracer(void **state)
{
	in_thread(trace_own_child);
}

static void *fork_doomed_child(void *unused)
{
	int ready[2];
	char byte;
	assert_ok(pipe(ready));
	if (!(child = fork_child())) {
		assert_ok(prctl(PR_SET_PDEATHSIG, SIGTERM));
		assert_ok(write(ready[1], "", 1));
		pause_for_ever();
	}
	assert_ok(read(ready[0], &byte, 1));
	return NULL;
}

static void death_signal_comes_when_that_thread_ends(void **state)
{
	in_thread(fork_doomed_child);
	assert_killed(child, SIGTERM);
}

static void *look_for_children(void *unused)
{
	assert_errno(waitpid(-1, NULL, WNOHANG | __WNOTHREAD), ECHILD);
	assert_errno(waitpid(child, NULL, WNOHANG | __WNOTHREAD), ECHILD);
	assert_int_equal(waitpid(child, NULL, WNOHANG), 0);
	return NULL;
}

static void wait_can_leave_out_other_threads_children(void **state)
{
	child = start_child(pause_for_ever);
	in_thread(look_for_children);
	assert_int_equal(waitpid(-1, NULL, WNOHANG | __WNOTHREAD), 0);
	assert_ok(kill(child, SIGKILL));
	assert_killed(child, SIGKILL);
}

static void kill_after_descriptors_close_changes_no_status(void **state)
{
	for (int round = 0; round < 100; round++) {
		int ends[2];
		char byte;
		assert_ok(pipe(ends));
		if (!(child = fork_child()))
			syscall(SYS_exit, 3);
		close(ends[1]);
		assert_int_equal(read(ends[0], &byte, 1), 0);
		assert_ok(kill(child, SIGKILL));
		assert_exits(child, 3);
		close(ends[0]);
	}
}

static void killed_tracee_still_stops_at_its_exit(void **state)
{
	unsigned long message;
	child = start_child(stop_traced);
	assert_int_equal(wait_status_of(child), W_STOPCODE(SIGSTOP));
	assert_ok(ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACEEXIT));
	assert_ok(kill(child, SIGKILL));
	assert_int_equal(wait_status_of(child), W_STOPCODE(PTRACE_EVENT_EXIT << 8 | SIGTRAP));
	assert_ok(ptrace(PTRACE_GETEVENTMSG, child, 0, &message));
	assert_int_equal(message, SIGKILL);
	assert_ok(ptrace(PTRACE_CONT, child, 0, 0));
	assert_killed(child, SIGKILL);
}

static void group_stop_is_not_reported_again_after_a_detach(void **state)
{
	char path[32];
	child = start_child(pause_for_ever);
	snprintf(path, sizeof path, "/proc/%d/status", child);
	assert_ok(kill(child, SIGSTOP));
	assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
	assert_ok(ptrace(PTRACE_ATTACH, child, 0, 0));
	assert_int_equal(wait_status_of(child), W_STOPCODE(SIGSTOP));
	assert_ok(ptrace(PTRACE_DETACH, child, 0, 0));
	while (!strstr(read_file(path), "State:\tT"))
		sleep_ms(1);
	assert_int_equal(waitpid(child, NULL, WUNTRACED | WNOHANG), 0);
	assert_ok(kill(child, SIGKILL));
	assert_killed(child, SIGKILL);
}

static _Atomic pid_t awaiting;

static void *await_signal(void *signals)
{
	siginfo_t info;
	awaiting = gettid();
	assert_int_equal(sigwaitinfo(signals, &info), SIGUSR1);
	return NULL;
}

static void signal_and_outlast_a_thread(void)
{
	sigset_t signals;
	pthread_t thread;
	sigemptyset(&signals);
	sigaddset(&signals, SIGUSR1);
	assert_ok(sigprocmask(SIG_BLOCK, &signals, NULL));
	assert_int_equal(pthread_create(&thread, NULL, await_signal, &signals), 0);
	while (!awaiting)
		sleep_ms(1);
	struct pollfd ended = { (int)syscall(SYS_pidfd_open, awaiting, O_EXCL), POLLIN };
	assert_int_equal(poll(&ended, 1, 0), 0);
	assert_ok(syscall(SYS_pidfd_send_signal, ended.fd, SIGUSR1, NULL, 0));
	assert_int_equal(poll(&ended, 1, -1), 1);
	assert_int_equal(pthread_join(thread, NULL), 0);
}

static void pidfd_can_name_a_thread(void **state)
{
	skip_on_linux_before("6.9", "lack PIDFD_THREAD");
	assert_in_child(signal_and_outlast_a_thread);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(thread_that_forked_becomes_the_tracer),
		cmocka_unit_test(death_signal_comes_when_that_thread_ends),
		cmocka_unit_test(wait_can_leave_out_other_threads_children),
		cmocka_unit_test(kill_after_descriptors_close_changes_no_status),
		cmocka_unit_test(killed_tracee_still_stops_at_its_exit),
		cmocka_unit_test(group_stop_is_not_reported_again_after_a_detach),
		cmocka_unit_test(pidfd_can_name_a_thread),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// Futexes, and the locks that are built on them.

#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/in_child.h"

static long futex(void *word, int operation, int value, const void *timeout, void *word2,
		  int value3)
{
	return syscall(SYS_futex, word, operation, value, timeout, word2, value3);
}

static void *shared_page(void)
{
	return (void *)assert_ok(
		mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
}

static void do_nothing(int signal)
{
}

// Many rounds, so that the stub's own answers are checked too.
IN_CHILD(waits_end_as_they_should)
{
	int word = 1;
	assert_ok(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = do_nothing }, NULL));
	for (int round = 0; round < 20; round++) {
		assert_errno(futex(&word, FUTEX_WAIT_PRIVATE, 0, NULL, NULL, 0), EAGAIN);
		assert_errno(futex(&word, FUTEX_WAIT, 1, &(struct timespec){ 0, 100000 }, NULL, 0),
			     ETIMEDOUT);
		assert_errno(futex(&word, FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME, 1,
				   &(struct timespec){ 1, 0 }, NULL, -1),
			     ETIMEDOUT);
		assert_errno(futex(&word, FUTEX_WAIT_BITSET, 1, NULL, NULL, 0), EINVAL);
		assert_errno(futex(&word, FUTEX_WAIT, 1, &(struct timespec){ 0, -1 }, NULL, 0),
			     EINVAL);
		assert_errno(futex((char *)&word + 1, FUTEX_WAKE, 1, NULL, NULL, 0), EINVAL);
		assert_errno(futex(NULL, FUTEX_WAIT, 1, NULL, NULL, 0), EFAULT);
		assert_errno(futex(&word, 99, 1, NULL, NULL, 0), ENOSYS);
		assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 2000 }, { 0, 2000 } },
				    NULL));
		assert_errno(futex(&word, FUTEX_WAIT_PRIVATE, 1, NULL, NULL, 0), EINTR);
		assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
	}
}

IN_CHILD(a_waiter_in_another_process_is_requeued_and_woken)
{
	int *words = shared_page();
	pid_t child = fork_child();
	if (child == 0)
		_exit((int)futex(&words[0], FUTEX_WAIT, 0, NULL, NULL, 0));
	assert_errno(futex(&words[0], FUTEX_CMP_REQUEUE, 0, (void *)1, &words[1], 5), EAGAIN);
	while (futex(&words[0], FUTEX_CMP_REQUEUE, 0, (void *)1, &words[1], 0) == 0)
		sleep_ms(1);
	assert_int_equal(futex(&words[0], FUTEX_WAKE, 1, NULL, NULL, 0), 0);
	assert_int_equal(futex(&words[0], FUTEX_WAKE_OP, 1, (void *)1, &words[1],
			       FUTEX_OP(FUTEX_OP_ADD, 5, FUTEX_OP_CMP_EQ, 0)),
			 1);
	assert_int_equal(words[1], 5);
	assert_exits(child, 0);
}

IN_CHILD(a_stop_does_not_end_a_timed_wait)
{
	int word = 0;
	pid_t child = fork_child();
	if (child == 0)
		_exit(futex(&word, FUTEX_WAIT, 0, &(struct timespec){ 0, 100000000 }, NULL, 0) < 0
			      ? errno
			      : 0);
	sleep_ms(20);
	assert_ok(kill(child, SIGSTOP));
	assert_ok(waitid(P_PID, child, &(siginfo_t){ 0 }, WSTOPPED | WEXITED | WNOWAIT));
	assert_ok(kill(child, SIGCONT));
	assert_exits(child, ETIMEDOUT);
}

IN_CHILD(waitv_tells_which_word_was_woken)
{
	int own = 0, *shared = shared_page();
	struct futex_waitv words[] = { { 0, (uintptr_t)&own, FUTEX_32 | FUTEX_PRIVATE_FLAG },
				       { 0, (uintptr_t)shared, FUTEX_32 } };
	for (int i = 0; i < 100; i++) // so that the stub would answer wakes alone
		assert_int_equal(futex(shared, FUTEX_WAKE, 1, NULL, NULL, 0), 0);
	pid_t child = fork_child();
	if (child == 0)
		_exit((int)syscall(SYS_futex_waitv, words, 2, 0, NULL, 0));
	while (futex(shared, FUTEX_WAKE, 1, NULL, NULL, 0) == 0) {
		assert_int_equal(futex(&own, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0), 0);
		sleep_ms(1);
	}
	assert_exits(child, 1);
	assert_errno(
		syscall(SYS_futex_waitv, words, 2, 0, &(struct timespec){ 1, 0 }, CLOCK_REALTIME),
		ETIMEDOUT);
	own = 1;
	assert_errno(syscall(SYS_futex_waitv, words, 2, 0, NULL, 0), EAGAIN);
	assert_errno(syscall(SYS_futex_waitv, words, 0, 0, NULL, 0), EINVAL);
}

static long total;

static void *add_under(void *mutex)
{
	for (int i = 0; i < 500; i++) {
		assert_int_equal(pthread_mutex_lock(mutex), 0);
		long seen = total;
		if (i % 50 == 0)
			sleep_ms(1);
		total = seen + 1;
		assert_int_equal(pthread_mutex_unlock(mutex), 0);
	}
	return NULL;
}

IN_CHILD(plain_and_pi_mutexes_exclude)
{
	for (int protocol = PTHREAD_PRIO_NONE; protocol <= PTHREAD_PRIO_INHERIT; protocol++) {
		pthread_mutexattr_t attributes;
		pthread_mutex_t mutex;
		pthread_t threads[4];
		pthread_mutexattr_init(&attributes);
		pthread_mutexattr_setprotocol(&attributes, protocol);
		assert_int_equal(pthread_mutex_init(&mutex, &attributes), 0);
		total = 0;
		for (int i = 0; i < 4; i++)
			assert_int_equal(pthread_create(&threads[i], NULL, add_under, &mutex), 0);
		for (int i = 0; i < 4; i++)
			assert_int_equal(pthread_join(threads[i], NULL), 0);
		assert_int_equal(total, 2000);
	}
}

IN_CHILD(a_killed_owner_releases_its_robust_mutex)
{
	pthread_mutex_t *mutex = shared_page();
	atomic_int *locked = shared_page();
	pthread_mutexattr_t attributes;
	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
	assert_int_equal(pthread_mutex_init(mutex, &attributes), 0);
	pid_t child = fork_child();
	if (child == 0)
		for (pthread_mutex_lock(mutex);;)
			*locked = 1;
	while (!*locked)
		sleep_ms(1);
	void *head = NULL;
	size_t size;
	assert_ok(syscall(SYS_get_robust_list, child, &head, &size));
	assert_non_null(head);
	assert_ok(kill(child, SIGKILL));
	assert_int_equal(pthread_mutex_lock(mutex), EOWNERDEAD);
	assert_killed(child, SIGKILL);
}

IN_CHILD(a_waiter_is_requeued_to_a_pi_lock)
{
	skip_if_restored("a restore puts the waiter back");
	int *words = shared_page();
	assert_ok(futex(&words[1], FUTEX_LOCK_PI, 0, NULL, NULL, 0));
	assert_errno(futex(words, FUTEX_WAIT_REQUEUE_PI, 1, NULL, &words[1], 0), EAGAIN);
	assert_errno(futex(words, FUTEX_WAIT_REQUEUE_PI, 0, NULL, words, 0), EINVAL);
	assert_errno(futex(words, FUTEX_CMP_REQUEUE_PI, 2, NULL, &words[1], 0), EINVAL);
	pid_t child = fork_child();
	if (!child) {
		assert_ok(futex(words, FUTEX_WAIT_REQUEUE_PI, 0, NULL, &words[1], 0));
		assert_int_equal(words[1] & FUTEX_TID_MASK, getpid());
		_exit(!words[2]);
	}
	while (!assert_ok(futex(words, FUTEX_CMP_REQUEUE_PI, 1, (void *)1, &words[1], 0)))
		sleep_ms(1);
	words[2] = 1;
	assert_ok(futex(&words[1], FUTEX_UNLOCK_PI, 0, NULL, NULL, 0));
	assert_exits(child, 0);
}

IN_CHILD(a_waiter_on_many_words_is_requeued)
{
	skip_if_restored("a restore puts the waiter back");
	int *words = shared_page();
	pid_t child = fork_child();
	if (!child) {
		struct futex_waitv both[] = { { 0, (uintptr_t)&words[0], FUTEX_32 },
					      { 0, (uintptr_t)&words[1], FUTEX_32 } };
		_exit((int)syscall(SYS_futex_waitv, both, 2, 0, NULL, 0));
	}
	while (!assert_ok(futex(&words[1], FUTEX_CMP_REQUEUE, 0, (void *)1, &words[2], 0)))
		sleep_ms(1);
	assert_int_equal(futex(&words[1], FUTEX_WAKE, 1, NULL, NULL, 0), 0);
	assert_int_equal(futex(&words[2], FUTEX_WAKE, 1, NULL, NULL, 0), 1);
	assert_exits(child, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(waits_end_as_they_should),
		cmocka_unit_test(a_waiter_in_another_process_is_requeued_and_woken),
		cmocka_unit_test(a_stop_does_not_end_a_timed_wait),
		cmocka_unit_test(waitv_tells_which_word_was_woken),
		cmocka_unit_test(plain_and_pi_mutexes_exclude),
		cmocka_unit_test(a_killed_owner_releases_its_robust_mutex),
		cmocka_unit_test(a_waiter_is_requeued_to_a_pi_lock),
		cmocka_unit_test(a_waiter_on_many_words_is_requeued),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// SECCOMP_RET_USER_NOTIF.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "tests/support/timing.h"

static int listener;

static long listen_for(int nr, unsigned flags)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)nr, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
		       SECCOMP_FILTER_FLAG_NEW_LISTENER | flags, &(struct sock_fprog){ 4, code });
}

static struct seccomp_notif receive(void)
{
	struct seccomp_notif call = { 0 };
	assert_ok(ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call));
	return call;
}

static int answer(uint64_t id, int64_t value, int error, unsigned flags)
{
	return ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
		     &(struct seccomp_notif_resp){ id, value, error, flags });
}

TEST_IN_CHILD(a_supervisor_answers_refuses_or_lets_a_call_go_on)
{
	pid_t self = getpid();
	listener = (int)assert_ok(listen_for(SYS_getppid, 0));
	assert_errno(listen_for(SYS_getppid, 0), EBUSY);
	pid_t child = fork_child();
	if (!child) {
		assert_ok(close(listener));
		for (int i = 0; i < 100; i++) // a stub must never come to answer it alone
			assert_int_equal(syscall(SYS_getppid, 7), 1000 + i);
		assert_errno(syscall(SYS_getppid), EDOM);
		assert_int_equal(syscall(SYS_getppid), self);
		assert_errno(syscall(SYS_getppid), ENOSYS);
		_exit(0);
	}
	for (int i = 0; i < 100; i++) {
		await(listener, POLLIN);
		struct seccomp_notif call = receive();
		assert_true(call.pid == (unsigned)child && call.data.nr == SYS_getppid);
		assert_int_equal(call.data.args[0], 7);
		assert_int_equal(ready_now(listener), POLLOUT);
		assert_ok(answer(call.id, 1000 + i, 0, 0));
	}
	assert_ok(answer(receive().id, 0, -EDOM, 0));
	uint64_t id = receive().id;
	assert_errno(answer(id, 1, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE), EINVAL);
	assert_ok(answer(id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE));
	receive();
	assert_errno(answer(id, 0, 0, 0), ENOENT);
	assert_ok(close(listener));
	assert_exits(child, 0);
}

TEST_IN_CHILD(a_call_that_goes_on_sees_what_the_supervisor_has_written)
{
	static char name[] = "/none";
	listener = (int)assert_ok(listen_for(SYS_chdir, 0));
	pid_t child = fork_child();
	if (!child)
		_exit(chdir(name));
	uint64_t id = receive().id;
	assert_ok(process_vm_writev(child, &(struct iovec){ "/", 2 }, 1, &(struct iovec){ name, 2 },
				    1, 0));
	assert_ok(answer(id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE));
	assert_exits(child, 0);
}

// The sleeps leave time for a snapshot, while the call waits first for its answer and then for
// room.
TEST_IN_CHILD(a_slow_call_is_asked_about_once)
{
	static char bytes[200000];
	int ends[2];
	assert_ok(pipe(ends));
	listener = (int)assert_ok(listen_for(SYS_writev, 0));
	pid_t child = fork_child();
	if (!child)
		_exit(writev(ends[1], &(struct iovec){ bytes, sizeof bytes }, 1) != sizeof bytes);
	assert_ok(close(ends[1]));
	uint64_t id = receive().id;
	sleep_ms(100);
	assert_ok(answer(id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE));
	sleep_ms(100);
	assert_int_equal(ready_now(listener), 0);
	size_t total = 0;
	for (long got; (got = assert_ok(read(ends[0], bytes, sizeof bytes)));)
		total += (size_t)got;
	assert_int_equal(total, sizeof bytes);
	assert_exits(child, 0);
}

TEST_IN_CHILD(a_supervisor_adds_descriptors)
{
	int ends[2];
	assert_ok(pipe(ends));
	listener = (int)assert_ok(listen_for(SYS_getppid, 0));
	pid_t child = fork_child();
	if (!child) {
		put_text((int)assert_ok(syscall(SYS_getppid)), "one ");
		put_text(50, "two");
		_exit(fcntl(50, F_GETFD) != FD_CLOEXEC);
	}
	struct seccomp_notif_addfd add = { receive().id, SECCOMP_ADDFD_FLAG_SETFD,
					   (uint32_t)ends[1], 50, O_CLOEXEC };
	assert_int_equal(ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &add), 50);
	add = (struct seccomp_notif_addfd){ add.id, SECCOMP_ADDFD_FLAG_SEND, 999 };
	assert_errno(ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &add), EBADF);
	add.srcfd = (uint32_t)ends[1];
	assert_int_equal(ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &add), listener + 1);
	assert_exits(child, 0);
	expect_text(ends[0], "one two");
}

static void interrupt_a_call(unsigned flags)
{
	long made = listen_for(SYS_getppid, flags);
	if (made < 0 && errno == EINVAL)
		skip_because("the host lacks SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV");
	listener = (int)assert_ok(made);
	assert_ok(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = do_nothing }, NULL));
	pid_t child = fork_child();
	if (!child)
		_exit(syscall(SYS_getppid) < 0 ? errno : 0);
	uint64_t id = receive().id;
	assert_ok(ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &id) | kill(child, SIGUSR1));
	if (flags) {
		sleep_ms(20);
		assert_ok(answer(id, 0, 0, 0));
	}
	assert_exits(child, flags ? 0 : EINTR);
	assert_errno(ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &id), ENOENT);
}

TEST_IN_CHILD(a_signal_withdraws_a_notification)
{
	interrupt_a_call(0);
}

TEST_IN_CHILD(only_a_fatal_one_does_if_the_filter_says_so)
{
	interrupt_a_call(SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
}

TEST_IN_CHILD(a_receive_does_not_wait_for_what_has_been_withdrawn)
{
	listener = (int)assert_ok(listen_for(SYS_getppid, 0));
	pid_t child = fork_child();
	if (!child)
		_exit((int)syscall(SYS_getppid));
	await(listener, POLLIN);
	assert_ok(kill(child, SIGKILL));
	assert_killed(child, SIGKILL);
	assert_errno(ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &(struct seccomp_notif){ 0 }),
		     ENOENT);
}

static void *listen_and_end(void *unused)
{
	listener = (int)assert_ok(listen_for(SYS_getppid, 0));
	return NULL;
}

TEST_IN_CHILD(a_listener_hangs_up_when_nobody_has_its_filter)
{
	pthread_t thread;
	assert_int_equal(pthread_create(&thread, NULL, listen_and_end, NULL), 0);
	assert_int_equal(pthread_join(thread, NULL), 0);
	await(listener, POLLHUP);
	struct seccomp_notif_sizes sizes;
	assert_ok(syscall(SYS_seccomp, SECCOMP_GET_NOTIF_SIZES, 0, &sizes));
	assert_int_equal(sizes.seccomp_notif, sizeof(struct seccomp_notif));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_supervisor_answers_refuses_or_lets_a_call_go_on),
		cmocka_unit_test(a_call_that_goes_on_sees_what_the_supervisor_has_written),
		cmocka_unit_test(a_slow_call_is_asked_about_once),
		cmocka_unit_test(a_supervisor_adds_descriptors),
		cmocka_unit_test(a_signal_withdraws_a_notification),
		cmocka_unit_test(only_a_fatal_one_does_if_the_filter_says_so),
		cmocka_unit_test(a_receive_does_not_wait_for_what_has_been_withdrawn),
		cmocka_unit_test(a_listener_hangs_up_when_nobody_has_its_filter),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

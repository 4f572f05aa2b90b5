// Record locks, flock, leases, and the signals that files send.
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/guest.h"

static int open_file(int flags)
{
	return (int)assert_ok(open("file", O_CREAT | flags, 0600));
}

static int lock(int fd, int command, short type, off_t start, off_t len)
{
	return fcntl(fd, command, &(struct flock){ type, SEEK_SET, start, len });
}

// Asserts what a writer from `start` to the end of the file runs into first.
static void assert_conflict(int fd, off_t start, struct flock expected)
{
	struct flock found = { F_WRLCK, SEEK_SET, start };
	assert_ok(fcntl(fd, F_OFD_GETLK, &found));
	assert_int_equal(found.l_type, expected.l_type);
	assert_int_equal(found.l_start, expected.l_start);
	assert_int_equal(found.l_len, expected.l_len);
	assert_int_equal(found.l_pid, expected.l_pid);
}

static void record_locks_split_and_join(void **state)
{
	int fd = open_file(O_RDWR);
	pid_t self = getpid();
	assert_ok(lock(fd, F_SETLK, F_RDLCK, 10, 10));
	assert_ok(lock(fd, F_SETLK, F_RDLCK, 30, -10));
	assert_conflict(fd, 0, (struct flock){ F_RDLCK, 0, 10, 20, self });
	assert_ok(lock(fd, F_SETLK, F_WRLCK, 15, 5));
	assert_conflict(fd, 0, (struct flock){ F_RDLCK, 0, 10, 5, self });
	assert_conflict(fd, 15, (struct flock){ F_WRLCK, 0, 15, 5, self });
	assert_conflict(fd, 20, (struct flock){ F_RDLCK, 0, 20, 10, self });
	assert_ok(lock(fd, F_SETLK, F_UNLCK, 12, 13));
	assert_conflict(fd, 12, (struct flock){ F_RDLCK, 0, 25, 5, self });
	assert_errno(lock(fd, F_SETLK, F_WRLCK, -1, 1), EINVAL);
	assert_errno(lock(fd, F_SETLK, F_WRLCK, INT64_MAX, 2), EOVERFLOW);

	int other = open_file(O_RDONLY);
	assert_errno(lock(other, F_SETLK, F_WRLCK, 0, 0), EBADF);
	assert_ok(close(other));
	assert_conflict(fd, 0, (struct flock){ F_UNLCK });
	assert_ok(close(fd));
}

static void the_conflict_that_is_named_is_the_first_owners(void **state)
{
	int first = open_file(O_RDWR), second = open_file(O_RDWR), asker = open_file(O_RDWR);
	assert_ok(lock(first, F_OFD_SETLK, F_WRLCK, 20, 5));
	assert_ok(lock(second, F_OFD_SETLK, F_WRLCK, 0, 5));
	assert_ok(lock(first, F_OFD_SETLK, F_RDLCK, 10, 15));
	assert_conflict(asker, 0, (struct flock){ F_RDLCK, 0, 10, 15, -1 });
	assert_ok(lock(first, F_OFD_SETLK, F_UNLCK, 0, 0));
	assert_ok(lock(first, F_OFD_SETLK, F_WRLCK, 20, 5));
	assert_conflict(asker, 0, (struct flock){ F_WRLCK, 0, 0, 5, -1 });
	assert_ok(close(first) | close(second) | close(asker));
}

static void an_extended_lock_keeps_its_pid(void **state)
{
	int fd = open_file(O_RDWR);
	pid_t child = (pid_t)assert_ok(syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0));
	if (!child)
		_exit(lock(fd, F_SETLK, F_WRLCK, 0, 10));
	assert_exits(child, 0);
	assert_ok(lock(fd, F_SETLK, F_WRLCK, 5, 10));
	assert_conflict(fd, 0, (struct flock){ F_WRLCK, 0, 0, 15, child });
	assert_ok(lock(fd, F_SETLK, F_RDLCK, 0, 15));
	assert_conflict(fd, 0, (struct flock){ F_RDLCK, 0, 0, 15, getpid() });
	assert_ok(close(fd));
}

static void one_of_two_deadlocked_processes_is_told(void **state)
{
	int fd = open_file(O_RDWR);
	assert_ok(lock(fd, F_SETLK, F_WRLCK, 0, 1));
	pid_t child = fork_child();
	if (!child) {
		assert_errno(lock(fd, F_SETLK, F_RDLCK, 0, 1), EAGAIN);
		assert_ok(lock(fd, F_SETLK, F_WRLCK, 1, 1));
		_exit(lock(fd, F_SETLKW, F_WRLCK, 0, 1) < 0 ? errno : 0);
	}
	struct flock held;
	do {
		held = (struct flock){ F_WRLCK };
		assert_ok(fcntl(fd, F_GETLK, &held));
	} while (held.l_type == F_UNLCK);
	assert_int_equal(held.l_pid, child);
	int error = lock(fd, F_SETLKW, F_WRLCK, 1, 1) < 0 ? errno : 0;
	assert_ok(close(fd));
	assert_exits(child, EDEADLK - error);
}

static void some_locks_belong_to_the_open_file(void **state)
{
	int first = open_file(O_RDWR);
	int second = open_file(O_RDWR);
	assert_ok(lock(first, F_OFD_SETLKW, F_WRLCK, 0, 0));
	assert_ok(flock(first, LOCK_SH));
	assert_ok(flock(second, LOCK_SH));
	assert_ok(close(dup(first)));
	assert_conflict(second, 0, (struct flock){ F_WRLCK, 0, 0, 0, -1 });
	assert_errno(lock(second, F_OFD_SETLK, F_RDLCK, 5, 1), EAGAIN);
	assert_errno(flock(second, LOCK_EX | LOCK_NB), EWOULDBLOCK);
	assert_errno(flock(second, LOCK_NB), EINVAL);
	pid_t child = fork_child();
	if (!child) {
		assert_ok(close(first));
		_exit(flock(second, LOCK_EX) || lock(second, F_OFD_SETLKW, F_WRLCK, 0, 0));
	}
	assert_ok(close(first));
	assert_exits(child, 0);
	assert_ok(close(second));
}

static sigset_t only_rt_signal(void)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGRTMIN);
	return set;
}

static void signal_from(int fd)
{
	sigset_t set = only_rt_signal();
	assert_ok(sigprocmask(SIG_BLOCK, &set, NULL));
	assert_ok(fcntl(fd, F_SETSIG, SIGRTMIN));
	assert_int_equal(fcntl(fd, F_GETSIG), SIGRTMIN);
}

static void assert_signalled(int fd, int code, time_t patience)
{
	sigset_t set = only_rt_signal();
	siginfo_t info;
	assert_ok(sigtimedwait(&set, &info, &(struct timespec){ patience, 0 }));
	assert_int_equal(info.si_fd, fd);
	assert_int_equal(info.si_code, code);
}

static void a_lease_is_recalled_by_an_open(void **state)
{
	int fd = open_file(O_RDONLY);
	signal_from(fd);
	assert_ok(fcntl(fd, F_SETLEASE, F_WRLCK));
	assert_int_equal(fcntl(fd, F_GETLEASE), F_WRLCK);
	assert_errno(open("file", O_RDONLY | O_NONBLOCK), EWOULDBLOCK);
	assert_signalled(fd, POLL_MSG, 0);
	assert_int_equal(fcntl(fd, F_GETLEASE), F_RDLCK);
	assert_ok(fcntl(fd, F_SETLEASE, F_RDLCK));
	pid_t child = fork_child();
	if (!child)
		_exit(open("file", O_WRONLY) < 0);
	assert_signalled(fd, POLL_MSG, 30);
	assert_ok(fcntl(fd, F_SETLEASE, F_UNLCK));
	assert_exits(child, 0);
	int writer = open_file(O_WRONLY);
	assert_errno(fcntl(fd, F_SETLEASE, F_RDLCK), EAGAIN);
	assert_ok(close_range((unsigned)fd, (unsigned)writer, 0));
}

static void an_async_pipe_signals_its_owner(void **state)
{
	int ends[2];
	struct f_owner_ex owner;
	assert_ok(pipe(ends));
	signal_from(ends[0]);
	assert_ok(fcntl(ends[0], F_SETOWN, getpid()));
	assert_ok(fcntl(ends[0], F_GETOWN_EX, &owner));
	assert_int_equal(owner.type, F_OWNER_PID);
	assert_int_equal(owner.pid, getpid());
	assert_errno(fcntl(ends[0], F_SETOWN, INT32_MAX), ESRCH);
	assert_ok(fcntl(ends[0], F_SETFL, O_ASYNC));
	assert_int_equal(write(ends[1], "x", 1), 1);
	assert_signalled(ends[0], POLL_IN, 0);
	assert_ok(fcntl(ends[0], F_SETFL, 0));
	assert_ok(close_range((unsigned)ends[0], (unsigned)ends[1], 0));
}

static void an_async_pipe_signals_each_read_and_nothing_else(void **state)
{
	int ends[2], null = (int)assert_ok(open("/dev/null", O_WRONLY));
	char byte;
	assert_ok(pipe2(ends, O_NONBLOCK));
	signal_from(ends[1]);
	assert_ok(fcntl(ends[1], F_SETOWN, getpid()));
	assert_ok(fcntl(ends[1], F_SETFL, O_ASYNC));
	assert_errno(read(ends[0], &byte, 1), EAGAIN);
	assert_signalled(ends[1], POLL_OUT, 0);
	assert_int_equal(write(ends[1], "xyz", 3), 3);
	assert_int_equal(read(ends[0], &byte, 1), 1);
	assert_signalled(ends[1], POLL_OUT, 0);
	assert_ok(fcntl(ends[1], F_SETPIPE_SZ, 4096));
	assert_int_equal(splice(ends[0], NULL, null, NULL, 1, 0), 1);
	sigset_t set = only_rt_signal();
	assert_errno(sigtimedwait(&set, NULL, &(struct timespec){ 0, 0 }), EAGAIN);
	assert_int_equal(splice(ends[0], NULL, null, NULL, 1, 0), 1); // which frees the page
	assert_signalled(ends[1], POLL_OUT, 0);
	assert_ok(close(ends[0]));
	assert_signalled(ends[1], POLL_OUT, 0);
	assert_ok(close(ends[1]) | close(null));
}

static void a_directory_signals_a_new_entry_once(void **state)
{
	int dir = (int)assert_ok(open(".", O_RDONLY));
	signal_from(dir);
	assert_ok(fcntl(dir, F_NOTIFY, DN_CREATE));
	assert_ok(mkdir("one", 0700));
	assert_signalled(dir, POLL_MSG, 0);
	assert_ok(mkdir("two", 0700));
	sigset_t set = only_rt_signal();
	assert_errno(sigtimedwait(&set, NULL, &(struct timespec){ 0, 0 }), EAGAIN);
	assert_ok(close(dir));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_ON_EACH_FS(record_locks_split_and_join),
		TEST_ON_EACH_FS(the_conflict_that_is_named_is_the_first_owners),
		TEST_IN_TMP(an_extended_lock_keeps_its_pid),
		TEST_IN_TMP(one_of_two_deadlocked_processes_is_told),
		TEST_ON_EACH_FS(some_locks_belong_to_the_open_file),
		TEST_IN_TMP(a_lease_is_recalled_by_an_open),
		cmocka_unit_test(an_async_pipe_signals_its_owner),
		cmocka_unit_test(an_async_pipe_signals_each_read_and_nothing_else),
		TEST_IN_TMP(a_directory_signals_a_new_entry_once),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// A file's position is the same however it is reached, also once lseek is hot.

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/in_child.h"

enum { OFTEN = 100 };

static int open_digits_at(off_t position)
{
	int fd = (int)assert_ok(memfd_create("digits", 0));
	assert_ok(write(fd, "0123456789", 10));
	for (int i = OFTEN; i >= 0; i--)
		assert_int_equal(lseek(fd, position + i, SEEK_SET), position + i);
	return fd;
}

static char next_byte(int fd)
{
	char byte = 0;
	assert_ok(read(fd, &byte, 1));
	return byte;
}

IN_CHILD(seeks_and_reads_take_turns)
{
	int fd = open_digits_at(3);
	assert_int_equal(next_byte(fd), '3');
	assert_int_equal(lseek(fd, 2, SEEK_CUR), 6);
	assert_errno(lseek(fd, -7, SEEK_CUR), EINVAL);
	assert_errno(lseek(fd, -1, SEEK_SET), EINVAL);
	assert_int_equal(lseek(fd, -1, SEEK_CUR), 5);
	assert_ok(write(fd, "x", 1));
	assert_int_equal(lseek(fd, -1, SEEK_CUR), 5);
	assert_int_equal(next_byte(fd), 'x');
	assert_int_equal(lseek(fd, -1, SEEK_END), 9);
	for (off_t at = (1L << 32) - 3; at < (1L << 32) + 3; at++) {
		assert_int_equal(lseek(fd, at, SEEK_SET), at);
		assert_int_equal(lseek(fd, 1, SEEK_CUR), at + 1);
		assert_int_equal(lseek(fd, -at, SEEK_CUR), 1);
	}
}

IN_CHILD(a_number_that_is_closed_or_replaced_forgets_its_position)
{
	int fd = open_digits_at(3), ends[2];
	assert_ok(close(fd));
	assert_errno(lseek(fd, 0, SEEK_SET), EBADF);
	fd = open_digits_at(3);
	assert_ok(pipe(ends));
	assert_ok(dup2(ends[0], fd));
	assert_errno(lseek(fd, 0, SEEK_SET), ESPIPE);
}

IN_CHILD(a_duplicate_and_a_child_share_it)
{
	int fd = open_digits_at(3), twin = (int)assert_ok(dup(fd));
	assert_int_equal(next_byte(twin), '3');
	assert_int_equal(lseek(fd, 1, SEEK_CUR), 5);
	assert_int_equal(next_byte(twin), '5');
	fd = open_digits_at(7);
	pid_t child = fork_child();
	if (child == 0)
		_exit((int)lseek(fd, 1, SEEK_CUR));
	assert_exits(child, 8);
	assert_int_equal(lseek(fd, 0, SEEK_CUR), 8);
}

static void *step_often(void *fd)
{
	for (int i = 0; i < OFTEN; i++)
		lseek(*(int *)fd, 1, SEEK_CUR);
	return NULL;
}

IN_CHILD(threads_lose_no_step)
{
	int fd = open_digits_at(0);
	pthread_t other;
	assert_int_equal(pthread_create(&other, NULL, step_often, &fd), 0);
	step_often(&fd);
	assert_int_equal(pthread_join(other, NULL), 0);
	assert_int_equal(lseek(fd, 0, SEEK_CUR), 2 * OFTEN);
}

IN_CHILD(it_outlasts_an_exec)
{
	char script[64];
	pid_t child = fork_child();
	if (child == 0) {
		snprintf(script, sizeof script, "read -r rest <&%d; exit $rest", open_digits_at(8));
		execl("/bin/sh", "sh", "-c", script, NULL);
		_exit(1);
	}
	assert_exits(child, 89);
}

IN_CHILD(another_process_sees_it_and_moves_it)
{
	int ends[2], fd;
	assert_ok(pipe(ends));
	pid_t child = fork_child();
	if (child == 0) {
		fd = open_digits_at(3);
		assert_ok(write(ends[1], &fd, sizeof fd));
		while (lseek(fd, 0, SEEK_CUR) == 3)
			;
		_exit(next_byte(fd));
	}
	assert_ok(read(ends[0], &fd, sizeof fd));
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/fdinfo/%d", child, fd);
	assert_non_null(strstr(read_file(path), "pos:\t3\n"));
	long pidfd = assert_ok(syscall(SYS_pidfd_open, child, 0));
	assert_int_equal(next_byte((int)assert_ok(syscall(SYS_pidfd_getfd, pidfd, fd, 0))), '3');
	assert_exits(child, '4');
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(seeks_and_reads_take_turns),
		cmocka_unit_test(a_number_that_is_closed_or_replaced_forgets_its_position),
		cmocka_unit_test(a_duplicate_and_a_child_share_it),
		cmocka_unit_test(threads_lose_no_step),
		cmocka_unit_test(it_outlasts_an_exec),
		cmocka_unit_test(another_process_sees_it_and_moves_it),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

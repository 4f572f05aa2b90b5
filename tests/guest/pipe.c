// Pipes and FIFOs, and splice, tee and vmsplice.
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tests/support/timing.h"

enum { PAGE = 4096, CAPACITY = 16 * PAGE };

struct ends {
	int reader, writer;
};

static char data[1 << 20];

static struct ends new_pipe(int flags)
{
	int fds[2];
	assert_ok(pipe2(fds, flags));
	return (struct ends){ fds[0], fds[1] };
}

static void close_both(struct ends ends)
{
	assert_ok(close(ends.reader));
	assert_ok(close(ends.writer));
}

static void a_pipe_is_a_fifo_with_two_ends(void **state)
{
	int fds[2];
	assert_ok(syscall(SYS_pipe, fds));
	struct stat reader;
	struct stat writer;
	assert_ok(fstat(fds[0], &reader));
	assert_ok(fstat(fds[1], &writer));
	assert_int_equal(reader.st_mode, S_IFIFO | 0600);
	assert_int_equal(reader.st_ino, writer.st_ino);
	assert_errno(write(fds[0], "x", 1), EBADF);
	assert_errno(lseek(fds[0], 0, SEEK_SET), ESPIPE);
	assert_int_equal(read(fds[0], data, 0), 0);
	close_both((struct ends){ fds[0], fds[1] });

	assert_errno(pipe2(fds, O_APPEND), EINVAL);
	assert_errno(syscall(SYS_pipe, 8), EFAULT);
	assert_errno(fcntl(fds[0], F_GETFD), EBADF);
}

static void it_fills_by_pages(void **state)
{
	struct ends ends = new_pipe(O_NONBLOCK);
	assert_int_equal(write(ends.writer, data, sizeof data), CAPACITY);
	assert_int_equal(read(ends.reader, data, PAGE - 1), PAGE - 1);
	assert_errno(write(ends.writer, data, 1), EAGAIN);
	assert_int_equal(ready_now(ends.writer), 0);
	assert_int_equal(read(ends.reader, data, 1), 1);
	assert_int_equal(ready_now(ends.writer), POLLOUT);
	assert_int_equal(write(ends.writer, data, 3000), 3000);
	assert_errno(write(ends.writer, data, 3000), EAGAIN);
	assert_int_equal(write(ends.writer, data, 1000), 1000);
	int unread;
	assert_ok(ioctl(ends.reader, FIONREAD, &unread));
	assert_int_equal(unread, CAPACITY - PAGE + 4000);
	close_both(ends);
}

static void a_stream_of_odd_sizes_arrives_intact(void **state)
{
	struct ends ends = new_pipe(0);
	pid_t child = fork_child();
	if (!child) {
		for (size_t i = 0; i < sizeof data; i++)
			data[i] = (char)(i % 251);
		for (size_t at = 0, len = 1; at + len <= sizeof data;
		     at += len, len = len * 3 % 99991)
			assert_int_equal(write(ends.writer, data + at, len), len);
		_exit(0);
	}
	close(ends.writer);
	size_t total = 0;
	for (long len; (len = assert_ok(read(ends.reader, data, 7001))); total += (size_t)len)
		for (long i = 0; i < len; i++)
			assert_int_equal((uint8_t)data[i], (total + (size_t)i) % 251);
	assert_true(total > sizeof data - 99991);
	assert_exits(child, 0);
	close(ends.reader);
}

static void small_writes_are_atomic(void **state)
{
	enum { WRITERS = 3, RECORDS = 100, RECORD = 3001 };
	struct ends ends = new_pipe(0);
	pid_t children[WRITERS];
	for (int i = 0; i < WRITERS; i++) {
		children[i] = fork_child();
		if (children[i])
			continue;
		memset(data, 'a' + i, RECORD);
		for (int record = 0; record < RECORDS; record++)
			assert_int_equal(write(ends.writer, data, RECORD), RECORD);
		_exit(0);
	}
	for (int record = 0; record < WRITERS * RECORDS; record++) {
		assert_int_equal(read(ends.reader, data, RECORD), RECORD);
		assert_memory_equal(data, data + 1, RECORD - 1);
	}
	for (int i = 0; i < WRITERS; i++)
		assert_exits(children[i], 0);
	close_both(ends);
}

static void write_to_no_reader(void)
{
	struct ends ends = new_pipe(0);
	close(ends.reader);
	assert_int_equal(ready_now(ends.writer), POLLOUT | POLLERR);
	assert_true(signal(SIGPIPE, SIG_IGN) != SIG_ERR);
	assert_errno(write(ends.writer, "x", 1), EPIPE);
	assert_true(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
	put_text(ends.writer, "x");
}

static void each_end_sees_the_other_close(void **state)
{
	struct ends ends = new_pipe(0);
	put_text(ends.writer, "last");
	close(ends.writer);
	assert_int_equal(ready_now(ends.reader), POLLIN | POLLHUP);
	expect_text(ends.reader, "last");
	assert_int_equal(ready_now(ends.reader), POLLHUP);
	expect_text(ends.reader, "");
	close(ends.reader);
	assert_killed(start_child(write_to_no_reader), SIGPIPE);
}

static void interrupt_a_write(void)
{
	struct ends ends = new_pipe(0);
	interrupt_every(10);
	assert_errno(read(ends.reader, data, 1), EINTR);
	assert_int_equal(write(ends.writer, data, sizeof data), CAPACITY);
}

static void a_signal_leaves_a_short_write(void **state)
{
	assert_in_child(interrupt_a_write);
}

static void a_fault_loses_no_data(void **state)
{
	char *pages =
		mmap(NULL, 2UL * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_ok(mprotect(pages + PAGE, PAGE, PROT_NONE));
	struct ends ends = new_pipe(O_NONBLOCK);
	assert_errno(write(ends.writer, pages + PAGE - 10, 20), EFAULT);
	put_text(ends.writer, "kept");
	assert_errno(read(ends.reader, pages + PAGE, 4), EFAULT);
	expect_text(ends.reader, "kept");
	assert_int_equal(write(ends.writer, pages, 2UL * PAGE), PAGE);
	close_both(ends);
}

static void its_size_can_change(void **state)
{
	struct ends ends = new_pipe(O_NONBLOCK);
	assert_int_equal(fcntl(ends.reader, F_GETPIPE_SZ), CAPACITY);
	assert_int_equal(fcntl(ends.writer, F_SETPIPE_SZ, 0), PAGE);
	put_text(ends.writer, "first");
	assert_int_equal(fcntl(ends.writer, F_SETPIPE_SZ, 2 * PAGE + 1), 4 * PAGE);
	assert_int_equal(write(ends.writer, data, sizeof data), 3 * PAGE);
	assert_errno(fcntl(ends.writer, F_SETPIPE_SZ, PAGE), EBUSY);
	assert_int_equal(read(ends.reader, data, 5), 5);
	assert_memory_equal(data, "first", 5);
	close_both(ends);
	int file = (int)assert_ok(open("/dev/null", O_RDONLY));
	assert_errno(fcntl(file, F_GETPIPE_SZ), EBADF);
	close(file);
}

static void one_write_fills_a_huge_pipe(void **state)
{
	enum { SIZE = 4 << 20, MAPPED = 3 << 20 };
	struct ends ends = new_pipe(O_NONBLOCK);
	if (fcntl(ends.writer, F_SETPIPE_SZ, SIZE) < 0) {
		close_both(ends);
		skip_because("a pipe of this size needs CAP_SYS_RESOURCE");
	}
	char *bytes = mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_ok(mprotect(bytes + MAPPED, SIZE - MAPPED, PROT_NONE));
	assert_int_equal(write(ends.writer, bytes, SIZE), MAPPED);
	// In Linux 6.12 the page that faulted still takes a slot.
	assert_in_range(write(ends.writer, bytes, MAPPED), SIZE - MAPPED - 4096, SIZE - MAPPED);
	assert_ok(munmap(bytes, SIZE));
	close_both(ends);
}

static void exceed_the_ration(void)
{
	long ration = strtol(read_file("/proc/sys/fs/pipe-user-pages-soft"), NULL, 10);
	if (!ration || ration > 100000)
		skip_because("pipes are hardly rationed here");
	if (geteuid() == 0)
		assert_ok(setuid(54321));
	struct ends ends = new_pipe(0);
	while (fcntl(ends.writer, F_SETPIPE_SZ, sizeof data) > 0)
		ends = new_pipe(0);
	assert_int_equal(errno, EPERM);
	for (size_t i = 0; i < sizeof data / CAPACITY; i++)
		ends = new_pipe(0);
	assert_int_equal(fcntl(ends.writer, F_GETPIPE_SZ), 2 * PAGE);
}

static void a_user_with_many_pipes_gets_small_ones(void **state)
{
	assert_in_child(exceed_the_ration);
}

static void packets_keep_their_boundaries(void **state)
{
	struct ends ends = new_pipe(O_DIRECT);
	put_text(ends.writer, "one");
	put_text(ends.writer, "dropped");
	assert_int_equal(write(ends.writer, data, PAGE + 1), PAGE + 1);
	expect_text(ends.reader, "one");
	assert_int_equal(read(ends.reader, data, 2), 2);
	assert_int_equal(read(ends.reader, data, sizeof data), PAGE);
	assert_int_equal(read(ends.reader, data, sizeof data), 1);
	close_both(ends);
}

static void a_fifo_waits_for_its_other_end(void **state)
{
	assert_ok(mkfifo("fifo", 0600));
	assert_errno(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
	pid_t child = fork_child();
	if (!child) {
		put_text((int)assert_ok(open("fifo", O_WRONLY)), "hello");
		_exit(0);
	}
	int reader = (int)assert_ok(open("fifo", O_RDONLY));
	expect_text(reader, "hello");
	assert_exits(child, 0);
	assert_int_equal(ready_now(reader), POLLHUP);
	int late = (int)assert_ok(open("fifo", O_RDONLY | O_NONBLOCK));
	assert_int_equal(ready_now(late), 0);
	close_both((struct ends){ reader, late });

	int both = (int)assert_ok(open("fifo", O_RDWR));
	put_text(both, "lost");
	close(both);
	both = (int)assert_ok(open("fifo", O_RDWR));
	assert_int_equal(ready_now(both), POLLOUT);
	close(both);
}

static void a_pipe_reopens_through_proc(void **state)
{
	struct ends ends = new_pipe(0);
	close(ends.writer);
	char path[64];
	assert_ok(snprintf(path, sizeof path, "/proc/self/fd/%d", ends.reader));
	ends.writer = (int)assert_ok(open(path, O_WRONLY));
	put_text(ends.writer, "again");
	expect_text(ends.reader, "again");
	close_both(ends);
}

static void splice_moves_between_a_pipe_and_a_file(void **state)
{
	write_file("file", "0123456789");
	int file = (int)assert_ok(open("file", O_RDWR));
	struct ends ends = new_pipe(0);
	loff_t offset = 2;
	assert_int_equal(splice(file, &offset, ends.writer, NULL, 3, 0), 3);
	assert_int_equal(offset, 5);
	assert_int_equal(splice(ends.reader, NULL, file, NULL, 100, 0), 3);
	assert_int_equal(splice(file, NULL, ends.writer, NULL, 100, 0), 7);
	expect_text(ends.reader, "3456789");
	assert_string_equal(read_file("file"), "2343456789");

	assert_errno(splice(ends.reader, NULL, file, NULL, 1, SPLICE_F_NONBLOCK), EAGAIN);
	assert_errno(splice(ends.reader, &offset, file, NULL, 1, 0), ESPIPE);
	assert_errno(splice(file, NULL, file, NULL, 1, 0), EINVAL);
	assert_errno(splice(ends.reader, NULL, ends.writer, NULL, 1, 0), EINVAL);
	assert_errno(splice(file, NULL, ends.reader, NULL, 1, 0), EBADF);
	close_both(ends);
	close(file);
}

static void splice_waits_for_a_socket(void **state)
{
	int sockets[2];
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	struct ends ends = new_pipe(0);
	pid_t child = fork_child();
	if (!child) {
		sleep_ms(10);
		put_text(sockets[0], "there");
		expect_text(sockets[0], "there");
		_exit(0);
	}
	assert_int_equal(splice(sockets[1], NULL, ends.writer, NULL, 100, 0), 5);
	assert_int_equal(splice(ends.reader, NULL, sockets[1], NULL, 100, 0), 5);
	assert_exits(child, 0);
	close_both(ends);
	close_both((struct ends){ sockets[0], sockets[1] });
}

static void tee_copies_and_vmsplice_gathers(void **state)
{
	struct ends first = new_pipe(0);
	struct ends second = new_pipe(0);
	assert_errno(tee(first.reader, second.writer, 9, SPLICE_F_NONBLOCK), EAGAIN);
	struct iovec parts[] = { { "ab", 2 }, { "cde", 3 } };
	assert_int_equal(vmsplice(first.writer, parts, 2, 0), 5);
	assert_int_equal(tee(first.reader, second.writer, 4, 0), 4);
	assert_int_equal(splice(first.reader, NULL, second.writer, NULL, 2, 0), 2);
	expect_text(second.reader, "abcdab");
	assert_int_equal(vmsplice(first.reader, &(struct iovec){ data, 9 }, 1, 0), 3);
	assert_memory_equal(data, "cde", 3);
	assert_in_range(vmsplice(first.writer, &(struct iovec){ data, sizeof data }, 1, 0),
			CAPACITY - PAGE, CAPACITY);
	close_both(first);
	close_both(second);
}

static void vmsplice_sleeps_on_a_full_pipe(void **state)
{
	struct ends ends = new_pipe(0);
	assert_int_equal(write(ends.writer, data, CAPACITY), CAPACITY);
	pid_t child = (pid_t)assert_ok(fork());
	if (!child)
		_exit(vmsplice(ends.writer, &(struct iovec){ data, 1 }, 1, 0) != 1);
	char path[32];
	snprintf(path, sizeof path, "/proc/%d/stat", child);
	while (!strstr(read_file(path), ") S "))
		sleep_ms(1);
	assert_int_equal(read(ends.reader, data, PAGE), PAGE);
	assert_exits(child, 0);
	close_both(ends);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_pipe_is_a_fifo_with_two_ends),
		cmocka_unit_test(it_fills_by_pages),
		cmocka_unit_test(a_stream_of_odd_sizes_arrives_intact),
		cmocka_unit_test(small_writes_are_atomic),
		cmocka_unit_test(each_end_sees_the_other_close),
		cmocka_unit_test(a_signal_leaves_a_short_write),
		cmocka_unit_test(a_fault_loses_no_data),
		cmocka_unit_test(its_size_can_change),
		cmocka_unit_test(one_write_fills_a_huge_pipe),
		cmocka_unit_test(a_user_with_many_pipes_gets_small_ones),
		cmocka_unit_test(packets_keep_their_boundaries),
		TEST_ON_EACH_FS(a_fifo_waits_for_its_other_end),
		cmocka_unit_test(a_pipe_reopens_through_proc),
		TEST_ON_EACH_FS(splice_moves_between_a_pipe_and_a_file),
		cmocka_unit_test(splice_waits_for_a_socket),
		cmocka_unit_test(tee_copies_and_vmsplice_gathers),
		cmocka_unit_test(vmsplice_sleeps_on_a_full_pipe),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

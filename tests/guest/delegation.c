// What a stub answers alone for an open file is what Linux would, and no one can tell that it did.

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "tests/support/answered.h"

// Its access time is the latest, so that reading it changes nothing.
static void make_file(const char *path, const char *text)
{
	write_file(path, text);
	const struct timespec times[2] = { { .tv_sec = time(NULL) + 1000 }, { .tv_sec = 1 } };
	assert_ok(utimensat(AT_FDCWD, path, times, 0));
}

static int open_digits(void)
{
	make_file("digits", "0123456789");
	return (int)assert_ok(open("digits", O_RDONLY));
}

static void *use_digits(void *unused)
{
	int fd = open_digits();
	struct stat status, by_name;
	struct statx extended;
	char bytes[16] = "";
	assert_int_equal(ANSWERED(fstat(fd, &status)), 0);
	assert_int_equal(ANSWERED(statx(fd, "", AT_EMPTY_PATH, STATX_ALL, &extended)), 0);
	assert_int_equal(extended.stx_size, 10);
	assert_errno(ANSWERED(ioctl(fd, TCGETS, &(struct termios){ 0 })), ENOTTY);
	assert_int_equal(ANSWERED(read(fd, bytes, 4)), 4);
	assert_int_equal(ANSWERED(pread(fd, bytes + 4, 2, 8)), 2);
	assert_int_equal(ANSWERED(lseek(fd, -3, SEEK_END)), 7);
	assert_int_equal(ANSWERED(read(fd, bytes + 6, 8)), 3);
	assert_int_equal(ANSWERED(read(fd, bytes, 8)), 0);
	assert_string_equal(bytes, "012389789");
	assert_int_equal(ANSWERED(close(fd)), 0);
	assert_errno(ANSWERED(close(fd)), EBADF);
	assert_ok(stat("digits", &by_name));
	assert_memory_equal(&status, &by_name, sizeof status);
	assert_int_equal(dup(0), fd);
	assert_ok(close(fd));
	return NULL;
}

static void a_file_is_read_and_closed_alone(void **state)
{
	use_digits(NULL);
}

static void also_by_a_second_thread_and_beside_a_watch(void **state)
{
	int watches = (int)assert_ok(inotify_init());
	assert_ok(inotify_add_watch(watches, ".", IN_MODIFY | IN_CREATE));
	pthread_t thread;
	assert_int_equal(pthread_create(&thread, NULL, use_digits, NULL), 0);
	assert_int_equal(pthread_join(thread, NULL), 0);
	assert_ok(close(watches));
}

static void duplicates_share_one_position(void **state)
{
	char byte;
	int fd = open_digits(), copy = (int)assert_ok(dup(fd));
	assert_int_equal(ANSWERED(lseek(fd, 2, SEEK_SET)), 2);
	assert_int_equal(read(copy, &byte, 1), 1);
	assert_int_equal(byte, '2');
	assert_int_equal(ANSWERED(lseek(copy, 2, SEEK_CUR)), 5);
	assert_int_equal(lseek(fd, 0, SEEK_CUR), 5);
	assert_int_equal(ANSWERED(lseek(fd, 1, SEEK_CUR)), 6);
	assert_int_equal(ANSWERED(fcntl(fd, F_SETFL, O_NONBLOCK)), 0);
	assert_int_equal(ANSWERED(close(fd)), 0);
	assert_int_equal(lseek(copy, 0, SEEK_CUR), 6);
	assert_true(fcntl(copy, F_GETFL) & O_NONBLOCK);
	assert_ok(close(copy));
}

static void flags_that_it_sets_alone_hold_everywhere(void **state)
{
	int poller = (int)assert_ok(epoll_create1(0)), fd = open_digits();
	int flags = (int)ANSWERED(fcntl(fd, F_GETFL));
	assert_int_equal(ANSWERED(fcntl(fd, F_SETFL, flags | O_NONBLOCK)), 0);
	assert_int_equal(ANSWERED(fcntl(fd, F_SETFD, FD_CLOEXEC)), 0);
	assert_int_equal(ANSWERED(fcntl(fd, F_GETFD)), FD_CLOEXEC);
	assert_errno(ANSWERED(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){ 0 })),
		     EPERM);
	char path[64], line[64];
	snprintf(path, sizeof path, "/proc/self/fdinfo/%d", fd);
	snprintf(line, sizeof line, "flags:\t0%o\n", flags | O_NONBLOCK | O_CLOEXEC);
	assert_non_null(strstr(read_file(path), line));
	assert_int_equal(ANSWERED(ioctl(poller, FIOCLEX)), 0);
	pid_t child = fork_child();
	if (!child) {
		snprintf(line, sizeof line, "! test -e /dev/fd/%d -o -e /dev/fd/%d", fd, poller);
		execl("/bin/sh", "sh", "-c", line, NULL);
	}
	assert_exits(child, 0);
}

static void a_stream_is_no_terminal_and_has_no_position(void **state)
{
	int ends[4];
	assert_ok(close(open_digits()));
	assert_ok(pipe(ends));
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends + 2));
	for (int i = 0; i < 4; i++) {
		assert_errno(ANSWERED(lseek(ends[i], 0, SEEK_CUR)), ESPIPE);
		assert_errno(ANSWERED(ioctl(ends[i], TIOCGWINSZ, &(struct winsize){ 0 })), ENOTTY);
		assert_ok(close(ends[i]));
	}
}

static void small_reads_of_a_large_file_seldom_cross(void **state)
{
	enum { READS = 4096, EACH = 256 };
	static char text[READS * EACH + 1], bytes[EACH];
	for (size_t i = 0; i < READS * EACH; i++)
		text[i] = (char)('a' + i % 23);
	make_file("large", text);
	int fd = (int)assert_ok(open("large", O_RDONLY));
	uint64_t before = calls_answered();
	for (size_t i = 0; i < READS; i++) {
		assert_int_equal(read(fd, bytes, EACH), EACH);
		assert_memory_equal(bytes, text + i * EACH, EACH);
	}
	assert_true(!fast_path_is_on() || calls_answered() - before > READS - 64);
	assert_ok(close(fd));
}

static void a_change_is_seen_at_once(void **state)
{
	int fd = open_digits();
	char bytes[16] = "";
	struct stat status;
	assert_int_equal(read(fd, bytes, 2), 2);
	assert_ok(chmod("digits", 0600));
	assert_ok(fstat(fd, &status));
	assert_int_equal(status.st_mode, S_IFREG | 0600);
	assert_int_equal(read(fd, bytes, 2), 2);
	int writer = (int)assert_ok(open("digits", O_RDWR));
	char *map = mmap(NULL, 10, PROT_WRITE, MAP_SHARED, writer, 0);
	assert_ok(pwrite(writer, "ab", 2, 10));
	assert_ok(close(writer));
	assert_int_equal(read(fd, bytes, 2), 2);
	map[6] = 'X';
	assert_int_equal(read(fd, bytes, sizeof bytes), 6);
	assert_string_equal(bytes, "X789ab");
	assert_ok(munmap(map, 10));
	assert_ok(unlink("digits"));
	assert_ok(fstat(fd, &status));
	assert_int_equal(status.st_nlink, 0);
	assert_ok(close(fd));
}

static void a_writer_knows_the_size_until_the_next_write(void **state)
{
	int other = (int)assert_ok(open("new", O_WRONLY | O_APPEND | O_CREAT, 0600));
	int fd = (int)assert_ok(open("new", O_RDWR));
	struct stat status;
	assert_int_equal(ANSWERED(fstat(fd, &status)), 0);
	for (off_t size = 1; size < 4; size++) {
		assert_ok(size == 2 ? fallocate(other, 0, 0, size) : write(other, "x", 1));
		assert_int_equal(lseek(fd, 0, SEEK_END), size);
		assert_int_equal(ANSWERED(lseek(fd, 0, SEEK_END)), size);
	}
	assert_ok(ftruncate(other, 1));
	assert_int_equal(lseek(fd, 0, SEEK_END), 1);
	assert_ok(close(other));
	assert_ok(close(fd));
}

static void only_a_read_sets_the_access_time(void **state)
{
	write_file("old", "text");
	assert_ok(utimensat(AT_FDCWD, "old", (struct timespec[2]){ { 5, 0 }, { 5, 0 } }, 0));
	int fd = (int)assert_ok(open("old", O_RDONLY));
	struct stat status;
	struct statvfs fs;
	assert_ok(stat("old", &status));
	assert_int_equal(status.st_atime, 5);
	assert_ok(read(fd, &(char){ 0 }, 1));
	assert_ok(fstat(fd, &status));
	assert_ok(statvfs(".", &fs));
	assert_true(status.st_atime > 5 || fs.f_flag & ST_NOATIME);
	assert_ok(close(fd));
}

// A child that does its part on each turn, and in between makes no syscall.
static struct {
	_Atomic int turn;
	int fd;
} * shared;

static void await_turn(int turn)
{
	while (shared->turn != turn)
		sched_yield();
}

static pid_t start_closer(const char *path, int flags)
{
	shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child = fork_child();
	if (child) {
		await_turn(1);
		return child;
	}
	shared->fd = (int)assert_ok(open(path, flags));
	for (shared->turn = 1; shared->turn != 2;)
		;
	assert_ok(close(shared->fd));
	for (shared->turn = 3; shared->turn != 4;)
		;
	_exit(0);
}

static void let_it_close(void)
{
	shared->turn = 2;
	await_turn(3);
}

static void end_closer(pid_t child)
{
	shared->turn = 4;
	assert_exits(child, 0);
}

static void a_closed_script_can_be_run(void **state)
{
	write_file("script", "#!/bin/sh\nexit 7\n");
	assert_ok(chmod("script", 0755));
	pid_t closer = start_closer("script", O_WRONLY);
	let_it_close();
	pid_t child = fork_child();
	if (!child)
		_exit(execl("script", "script", NULL));
	assert_exits(child, 7);
	end_closer(closer);
}

static void a_closed_descriptor_has_left_proc(void **state)
{
	make_file("file", "");
	pid_t closer = start_closer("file", O_RDONLY);
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/fd/%d", closer, shared->fd);
	assert_ok(access(path, F_OK));
	let_it_close();
	assert_errno(access(path, F_OK), ENOENT);
	end_closer(closer);
}

static void a_watch_hears_only_of_later_closes(void **state)
{
	make_file("file", "");
	for (int is_later = 0; is_later < 2; is_later++) {
		pid_t closer = start_closer("file", O_RDONLY);
		int watches = (int)assert_ok(inotify_init1(IN_NONBLOCK));
		if (!is_later)
			let_it_close();
		assert_ok(inotify_add_watch(watches, ".", IN_CLOSE));
		if (is_later)
			let_it_close();
		else
			end_closer(closer);
		char events[256];
		assert_int_equal(read(watches, events, sizeof events) > 0, is_later);
		if (is_later)
			end_closer(closer);
		assert_ok(close(watches));
	}
}

static void a_removed_file_is_gone_with_its_close(void **state)
{
	for (int closes_first = 0; closes_first < 2; closes_first++) {
		make_file("file", "");
		int watches = (int)assert_ok(inotify_init1(IN_NONBLOCK));
		assert_ok(inotify_add_watch(watches, "file", IN_DELETE_SELF));
		pid_t closer = start_closer("file", O_RDONLY);
		if (closes_first)
			let_it_close();
		assert_ok(unlink("file"));
		if (!closes_first)
			let_it_close();
		struct inotify_event events[4];
		assert_ok(read(watches, events, sizeof events));
		assert_int_equal(events[0].mask, IN_DELETE_SELF);
		end_closer(closer);
		assert_ok(close(watches));
	}
}

static void assert_unlocked(void)
{
	struct flock lock = { .l_type = F_WRLCK };
	assert_ok(fcntl((int)assert_ok(open("digits", O_RDWR)), F_SETLK, &lock));
}

static void closing_an_older_descriptor_drops_a_lock(void **state)
{
	int older = open_digits(), fd = (int)assert_ok(open("digits", O_RDONLY));
	assert_ok(fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_RDLCK }));
	assert_ok(close(older));
	assert_in_child(assert_unlocked);
	assert_ok(close(fd));
}

static void *reopen_often(void *name)
{
	for (int i = 0; i < 1500; i++) {
		char bytes[8] = "";
		int fd = (int)assert_ok(open(name, O_RDONLY));
		assert_int_equal(read(fd, bytes, sizeof bytes), 1);
		assert_int_equal(bytes[0], *(char *)name);
		assert_ok(close(fd));
	}
	return NULL;
}

static void threads_never_get_each_others_files(void **state)
{
	static char names[][2] = { "a", "b", "c", "d", "e", "f" };
	pthread_t threads[6];
	for (int i = 0; i < 6; i++) {
		make_file(names[i], names[i]);
		assert_int_equal(pthread_create(&threads[i], NULL, reopen_often, names[i]), 0);
	}
	for (int i = 0; i < 6; i++)
		assert_int_equal(pthread_join(threads[i], NULL), 0);
}

static void more_files_than_delegations_keep_their_places(void **state)
{
	int fds[3 * DELEGATIONS];
	assert_ok(close(open_digits()));
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		fds[i] = (int)assert_ok(open("digits", O_RDONLY));
	for (int digit = '0'; digit <= '9'; digit += 2)
		for (size_t i = 0; i < 2 * ARRAY_SIZE(fds); i++) {
			char byte;
			assert_int_equal(read(fds[i / 2], &byte, 1), 1);
			assert_int_equal(byte, digit + i % 2);
		}
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		assert_ok(close(fds[i]));
}

// No call is made between the steps, so only the child can make the Sentry look.
static void a_closed_number_is_free_for_whoever_shares_the_table(void **state)
{
	enum { CLOSED = -1 };
	_Atomic int *shared = (void *)assert_ok(
		mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
	int fd = open_digits();
	pid_t child = (pid_t)assert_ok(syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0));
	if (!child) {
		while (*shared != CLOSED)
			sched_yield();
		*shared = dup(0);
		_exit(0);
	}
	assert_ok(ANSWERED(close(fd)));
	for (*shared = CLOSED; *shared == CLOSED;)
		continue;
	assert_int_equal(waitpid(child, NULL, 0), child);
	assert_ok(close(*shared));
	assert_int_equal(*shared, fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_IN_TMP(a_file_is_read_and_closed_alone),
		TEST_IN_TMP(also_by_a_second_thread_and_beside_a_watch),
		TEST_IN_TMP(duplicates_share_one_position),
		TEST_IN_TMP(flags_that_it_sets_alone_hold_everywhere),
		TEST_IN_TMP(a_stream_is_no_terminal_and_has_no_position),
		TEST_IN_TMP(small_reads_of_a_large_file_seldom_cross),
		TEST_ON_EACH_FS(a_change_is_seen_at_once),
		TEST_IN_TMP(a_writer_knows_the_size_until_the_next_write),
		TEST_IN_TMP(only_a_read_sets_the_access_time),
		TEST_ON_EACH_FS(a_closed_script_can_be_run),
		TEST_IN_TMP(a_closed_descriptor_has_left_proc),
		TEST_ON_EACH_FS(a_watch_hears_only_of_later_closes),
		TEST_IN_TMP(a_removed_file_is_gone_with_its_close),
		TEST_ON_EACH_FS(closing_an_older_descriptor_drops_a_lock),
		TEST_ON_EACH_FS(threads_never_get_each_others_files),
		TEST_IN_TMP(more_files_than_delegations_keep_their_places),
		TEST_IN_TMP(a_closed_number_is_free_for_whoever_shares_the_table),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

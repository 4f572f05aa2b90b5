#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/guest.h"

// Reads one event, whose name is at most 15 bytes. Gives its cookie.
static uint32_t assert_event(int fd, long watch, uint32_t mask, const char *name)
{
	struct inotify_event events[2];
	size_t size = name ? sizeof events : sizeof events[0];
	assert_int_equal(read(fd, events, size), size);
	assert_int_equal(events->wd, watch);
	assert_int_equal(events->mask, mask);
	if (name)
		assert_string_equal(events->name, name);
	return events->cookie;
}

static void assert_no_more(int fd)
{
	char bytes[64];
	assert_errno(read(fd, bytes, sizeof bytes), EAGAIN);
	assert_ok(close(fd));
}

static int instance_new(void)
{
	return (int)assert_ok(inotify_init1(IN_NONBLOCK));
}

static void a_directory_reports_the_life_of_its_entries(void **state)
{
	int fd = instance_new();
	long watch = assert_ok(inotify_add_watch(fd, ".", IN_ALL_EVENTS));
	write_file("file", "text");
	assert_ok(chmod("file", 0600));
	assert_ok(rename("file", "moved"));
	assert_ok(unlink("moved"));
	assert_ok(mkdir("dir", 0700));
	assert_event(fd, watch, IN_CREATE, "file");
	assert_event(fd, watch, IN_OPEN, "file");
	assert_event(fd, watch, IN_MODIFY, "file");
	assert_event(fd, watch, IN_CLOSE_WRITE, "file");
	assert_event(fd, watch, IN_ATTRIB, "file");
	uint32_t cookie = assert_event(fd, watch, IN_MOVED_FROM, "file");
	assert_int_equal(assert_event(fd, watch, IN_MOVED_TO, "moved"), cookie);
	assert_event(fd, watch, IN_DELETE, "moved");
	assert_event(fd, watch, IN_CREATE | IN_ISDIR, "dir");
	assert_no_more(fd);
}

static void a_file_is_deleted_when_its_last_opener_goes(void **state)
{
	int fd = instance_new();
	int file = (int)assert_ok(creat("file", 0600));
	long watch = assert_ok(inotify_add_watch(fd, "file", IN_DELETE_SELF | IN_MOVE_SELF));
	assert_int_equal(inotify_add_watch(fd, "file", IN_MODIFY | IN_MASK_ADD), watch);
	assert_ok(rename("file", "moved"));
	assert_ok(unlink("moved"));
	assert_int_equal(write(file, "x", 1), 1);
	assert_int_equal(write(file, "x", 1), 1);
	assert_ok(close(file));
	assert_event(fd, watch, IN_MOVE_SELF, NULL);
	assert_event(fd, watch, IN_MODIFY, NULL);
	assert_event(fd, watch, IN_DELETE_SELF, NULL);
	assert_event(fd, watch, IN_IGNORED, NULL);
	assert_errno(inotify_rm_watch(fd, (int)watch), EINVAL);
	assert_no_more(fd);
}

static void a_directory_is_deleted_when_its_last_opener_goes(void **state)
{
	int fd = instance_new();
	assert_ok(mkdir("directory", 0700));
	int directory = (int)assert_ok(open("directory", O_RDONLY));
	long watch = assert_ok(inotify_add_watch(fd, "directory", IN_DELETE_SELF));
	assert_ok(rmdir("directory"));
	sleep_ms(20); // in which the host's own report comes
	assert_errno(read(fd, (char[64]){ 0 }, 64), EAGAIN);
	assert_ok(close(directory));
	assert_event(fd, watch, IN_DELETE_SELF, NULL);
	assert_event(fd, watch, IN_IGNORED, NULL);
	assert_no_more(fd);
}

static void assert_not_deleted_yet(int fd)
{
	sleep_ms(20); // in which the host's own report comes
	assert_errno(read(fd, (char[64]){ 0 }, 64), EAGAIN);
}

static void assert_deleted(int fd, long watch)
{
	assert_event(fd, watch, IN_DELETE_SELF, NULL);
	assert_event(fd, watch, IN_IGNORED, NULL);
	assert_errno(read(fd, (char[64]){ 0 }, 64), EAGAIN);
}

static void deletion_waits_for_an_o_path_descriptor(void **state)
{
	int fd = instance_new();
	write_file("file", "");
	write_file("replaced", "");
	write_file("other", "");
	assert_ok(mkdir("directory", 0700));
	assert_ok(mkfifo("fifo", 0600));
	static const char *const names[] = { "replaced", "file", "directory", "fifo" };
	for (size_t i = 0; i < 4; i++) {
		int holder = (int)assert_ok(open(names[i], O_PATH));
		long watch = assert_ok(inotify_add_watch(fd, names[i], IN_DELETE_SELF));
		assert_ok(i ? remove(names[i]) : rename("other", names[i]));
		assert_not_deleted_yet(fd);
		assert_ok(close(holder));
		assert_deleted(fd, watch);
	}
	assert_no_more(fd);
}

static void deletion_waits_for_each_working_directory(void **state)
{
	int fd = instance_new(), outside = (int)assert_ok(open(".", O_PATH)), ends[2];
	assert_ok(pipe(ends));
	for (int has_child = 0; has_child < 2; has_child++) {
		assert_ok(mkdir("directory", 0700));
		long watch = assert_ok(inotify_add_watch(fd, "directory", IN_DELETE_SELF));
		assert_ok(chdir("directory"));
		pid_t child = has_child ? fork_child() : -1;
		if (child == 0)
			_exit(read(ends[0], (char[1]){ 0 }, 1) != 1);
		assert_ok(unlinkat(outside, "directory", AT_REMOVEDIR));
		assert_not_deleted_yet(fd);
		assert_ok(fchdir(outside));
		if (has_child) {
			assert_not_deleted_yet(fd);
			assert_int_equal(write(ends[1], "x", 1), 1);
			assert_exits(child, 0);
		}
		assert_deleted(fd, watch);
	}
	assert_no_more(fd);
	assert_ok(close(outside) | close(ends[0]) | close(ends[1]));
}

static void a_watch_can_exclude_files_that_were_removed(void **state)
{
	int all = instance_new(), linked = instance_new();
	int file = (int)assert_ok(creat("file", 0600));
	long watch = assert_ok(inotify_add_watch(all, ".", IN_MODIFY));
	long excluding = assert_ok(inotify_add_watch(linked, ".", IN_MODIFY | IN_EXCL_UNLINK));
	assert_int_equal(write(file, "x", 1), 1);
	assert_event(all, watch, IN_MODIFY, "file");
	assert_event(linked, excluding, IN_MODIFY, "file");
	assert_ok(unlink("file"));
	assert_int_equal(write(file, "x", 1), 1);
	assert_event(all, watch, IN_MODIFY, "file");
	assert_errno(read(linked, (char[64]){ 0 }, 64), EAGAIN);
	assert_ok(ftruncate(file, 0));
	assert_event(all, watch, IN_MODIFY, "file");
	assert_event(linked, excluding, IN_MODIFY, "file");
	assert_no_more(linked);
	assert_int_equal(write(file, "x", 1), 1);
	assert_event(all, watch, IN_MODIFY, "file");
	assert_no_more(all);
	assert_ok(close(file));
}

static void a_watch_gets_only_what_it_asks_for(void **state)
{
	char small[8];
	int queued;
	int fd = (int)assert_ok(inotify_init());
	assert_ok(ioctl(fd, FIONBIO, &(int){ 1 }));
	write_file("file", "");
	assert_errno(inotify_add_watch(fd, "file", IN_OPEN | IN_ONLYDIR), ENOTDIR);
	assert_errno(inotify_add_watch(fd, "file", 0), EINVAL);
	long once = assert_ok(inotify_add_watch(fd, "file", IN_CLOSE_WRITE | IN_ONESHOT));
	long silent = assert_ok(inotify_add_watch(fd, ".", IN_DELETE));
	assert_errno(inotify_add_watch(fd, ".", IN_OPEN | IN_MASK_CREATE), EEXIST);
	write_file("file", "one");
	write_file("file", "two");
	assert_ok(inotify_rm_watch(fd, (int)silent));
	assert_ok(ioctl(fd, FIONREAD, &queued));
	assert_int_equal(queued, 3 * sizeof(struct inotify_event));
	assert_errno(read(fd, small, sizeof small), EINVAL);
	assert_event(fd, once, IN_CLOSE_WRITE, NULL);
	assert_event(fd, once, IN_IGNORED, NULL);
	assert_event(fd, silent, IN_IGNORED, NULL);
	assert_no_more(fd);
}

static void a_directory_does_not_report_what_passes_through_a_fifo(void **state)
{
	assert_ok(mkfifo("fifo", 0600));
	int fd = instance_new(), fifo = (int)assert_ok(open("fifo", O_RDWR));
	long outer = assert_ok(inotify_add_watch(fd, ".", IN_ACCESS | IN_MODIFY | IN_CLOSE_WRITE));
	long watch = assert_ok(inotify_add_watch(fd, "fifo", IN_ACCESS | IN_MODIFY));
	assert_int_equal(write(fifo, "x", 1), 1);
	assert_int_equal(read(fifo, (char[1]){ 0 }, 1), 1);
	assert_event(fd, watch, IN_MODIFY, NULL);
	assert_event(fd, watch, IN_ACCESS, NULL);
	assert_ok(close(fifo));
	assert_event(fd, outer, IN_CLOSE_WRITE, "fifo");
	assert_no_more(fd);
}

static void a_long_copy_is_reported_once_and_a_failed_one_never(void **state)
{
	skip_on_linux_before("6.12", "report a copy otherwise");
	enum { SIZE = 1 << 20 };
	int from = (int)assert_ok(open("from", O_CREAT | O_RDWR, 0600));
	int to = (int)assert_ok(creat("to", 0600)),
	    full = (int)assert_ok(open("/dev/full", O_WRONLY));
	assert_ok(ftruncate(from, SIZE));
	int fd = instance_new();
	long watch = assert_ok(inotify_add_watch(fd, ".", IN_ACCESS | IN_MODIFY));
	assert_int_equal(sendfile(to, from, &(off_t){ 0 }, SIZE), SIZE);
	assert_int_equal(copy_file_range(from, &(off_t){ 0 }, to, NULL, SIZE, 0), SIZE);
	assert_int_equal(sendfile(full, from, &(off_t){ 0 }, SIZE), -1);
	for (int copy = 0; copy < 2; copy++) {
		assert_event(fd, watch, IN_ACCESS, "from");
		assert_event(fd, watch, IN_MODIFY, "to");
	}
	assert_no_more(fd);
	assert_ok(close(from) | close(to) | close(full));
}

static void a_full_queue_ends_in_an_overflow(void **state)
{
	long limit = strtol(read_file("/proc/sys/fs/inotify/max_queued_events"), NULL, 10);
	int fd = instance_new();
	write_file("file", "");
	long watch = assert_ok(inotify_add_watch(fd, "file", IN_OPEN | IN_CLOSE));
	for (long i = 0; i < limit / 2 + 5; i++)
		assert_ok(close(open("file", O_RDONLY)));
	for (long i = 0; i < limit; i++)
		assert_event(fd, watch, i % 2 ? IN_CLOSE_NOWRITE : IN_OPEN, NULL);
	assert_event(fd, -1, IN_Q_OVERFLOW, NULL);
	assert_no_more(fd);
}

static void a_read_into_a_page_beyond_its_file_is_not_reported(void **state)
{
	int file = (int)assert_ok(open("read", O_RDWR | O_CREAT, 0600));
	int empty = (int)assert_ok(memfd_create("empty", 0)), fd = instance_new();
	assert_int_equal(write(file, "data", 4), 4);
	char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE, empty, 0);
	assert_ok(inotify_add_watch(fd, "read", IN_ACCESS));
	assert_errno(pread(file, page, 4, 0), EFAULT);
	assert_no_more(fd);
	assert_ok(munmap(page, 4096));
	assert_ok(close(empty));
	assert_ok(close(file));
}

static void an_exec_of_a_busy_file_opens_it_once(void **state)
{
	skip_on_linux_before("6.12", "report no open for it");
	int writer = (int)assert_ok(creat("busy", 0755)), fd = instance_new();
	long watch = assert_ok(inotify_add_watch(fd, "busy", IN_OPEN | IN_CLOSE_NOWRITE));
	assert_errno(execl("./busy", "busy", NULL), ETXTBSY);
	assert_event(fd, watch, IN_OPEN, NULL);
	assert_event(fd, watch, IN_CLOSE_NOWRITE, NULL);
	assert_no_more(fd);
	assert_ok(close(writer));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_ON_EACH_FS(a_directory_reports_the_life_of_its_entries),
		TEST_ON_EACH_FS(a_file_is_deleted_when_its_last_opener_goes),
		TEST_ON_EACH_FS(a_directory_is_deleted_when_its_last_opener_goes),
		TEST_ON_EACH_FS(deletion_waits_for_an_o_path_descriptor),
		TEST_ON_EACH_FS(deletion_waits_for_each_working_directory),
		TEST_ON_EACH_FS(a_watch_can_exclude_files_that_were_removed),
		TEST_ON_EACH_FS(a_watch_gets_only_what_it_asks_for),
		TEST_ON_EACH_FS(a_directory_does_not_report_what_passes_through_a_fifo),
		TEST_IN_TMP(a_long_copy_is_reported_once_and_a_failed_one_never),
		TEST_IN_TMP(a_read_into_a_page_beyond_its_file_is_not_reported),
		TEST_IN_TMP(an_exec_of_a_busy_file_opens_it_once),
		TEST_IN_TMP(a_full_queue_ends_in_an_overflow),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

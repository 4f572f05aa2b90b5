// Descriptors, reading and writing, the memory devices, and memfds.
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tests/support/guest.h"

#define PAGE 4096L
#define MIB (1L << 20)

static int open_with(const char *path, const char *text, int flags)
{
	write_file(path, text);
	return (int)assert_ok(open(path, flags));
}

static struct stat status_of(int fd)
{
	struct stat status;
	assert_ok(fstat(fd, &status));
	return status;
}

static void with_few_descriptors(void)
{
	assert_ok(close_range(3, ~0U, 0));
	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 8, 8 }));
	assert_int_equal(open("/dev/null", O_RDONLY | O_CLOEXEC), 3);
	assert_int_equal(fcntl(3, F_GETFD), FD_CLOEXEC);
	assert_int_equal(fcntl(3, F_DUPFD, 6), 6);
	assert_int_equal(dup(3), 4);
	assert_int_equal(fcntl(4, F_GETFD), 0);
	assert_int_equal(dup2(4, 4), 4);
	assert_errno(dup3(4, 4, 0), EINVAL);
	assert_errno(dup2(4, 8), EBADF);
	assert_errno(fcntl(3, F_DUPFD, 8), EINVAL);
	assert_int_equal(dup3(4, 7, O_CLOEXEC), 7);
	assert_int_equal(fcntl(3, F_DUPFD_CLOEXEC, 0), 5);
	assert_errno(creat("never", 0600), EMFILE);
	assert_errno(access("never", F_OK), ENOENT);
	assert_ok(close_range(4, 4, CLOSE_RANGE_CLOEXEC));
	assert_int_equal(fcntl(4, F_GETFD), FD_CLOEXEC);
	assert_ok(ioctl(4, FIONCLEX));
	assert_int_equal(fcntl(4, F_GETFD), 0);
	assert_ok(close_range(4, 6, 0));
	assert_errno(close(5), EBADF);
	assert_int_equal(dup(7), 4);
}

static void the_lowest_free_descriptor_is_given(void **state)
{
	assert_in_child(with_few_descriptors);
}

static void copies_of_a_descriptor_share_position_and_flags(void **state)
{
	char text[8] = { 0 };
	int unread;
	int fd = open_with("file", "abcdef", O_RDWR);
	int copy = (int)assert_ok(dup(fd));
	assert_int_equal(read(fd, text, 2), 2);
	assert_int_equal(lseek(copy, 0, SEEK_CUR), 2);
	assert_ok(ioctl(copy, FIONREAD, &unread));
	assert_int_equal(unread, 4);
	assert_int_equal(pwrite(fd, "X", 1, 4), 1);
	assert_int_equal(pread(fd, text, sizeof text, 3), 3);
	assert_string_equal(text, "dXf");
	assert_ok(fcntl(fd, F_SETFL, O_APPEND | O_WRONLY));
	assert_int_equal(fcntl(copy, F_GETFL) & (O_APPEND | O_ACCMODE), O_APPEND | O_RDWR);
	assert_int_equal(write(copy, "g", 1), 1);
	assert_int_equal(lseek(fd, 0, SEEK_CUR), 7);
	assert_int_equal(lseek(fd, -1, SEEK_END), 6);
	assert_errno(lseek(fd, -7, SEEK_CUR), EINVAL);
	assert_errno(ioctl(fd, TIOCGWINSZ, text), ENOTTY);
	assert_string_equal(read_file("file"), "abcdXfg");
	assert_ok(close_range((unsigned)fd, (unsigned)copy, 0));
}

static void vectors_are_filled_in_order(void **state)
{
	char first[3] = "ab";
	char second[3] = "cd";
	struct iovec both[] = { { first, 2 }, { NULL, 0 }, { second, 2 } };
	int fd = open_with("file", "", O_RDWR);
	assert_int_equal(writev(fd, both, 3), 4);
	assert_int_equal(pwritev(fd, both, 3, 1), 4);
	assert_int_equal(pwritev2(fd, both, 1, 0, RWF_APPEND | RWF_DSYNC), 2);
	assert_string_equal(read_file("file"), "aabcdab");
	assert_int_equal(readv(fd, both, 3), 3);
	assert_string_equal(first, "da");
	assert_int_equal(preadv(fd, both, 3, 0), 4);
	assert_string_equal(second, "bc");
	assert_int_equal(preadv2(fd, both, 3, -1, 0), 0);
	assert_errno(preadv2(fd, both, 3, 0, 1 << 30), EOPNOTSUPP);
	assert_errno(preadv(fd, both, 3, -1), EINVAL);
	assert_ok(close(fd));
}

static void transfers_check_the_file_and_then_the_buffer(void **state)
{
	char byte;
	int ends[2];
	int fd = open_with("file", "text", O_RDONLY);
	int dir = (int)assert_ok(open(".", O_RDONLY));
	assert_ok(pipe(ends));
	assert_errno(syscall(SYS_write, fd, 1, 1), EBADF);
	assert_errno(syscall(SYS_read, fd, 1, 1), EFAULT);
	assert_int_equal(lseek(fd, 0, SEEK_CUR), 0);
	assert_errno(read(dir, &byte, 1), EISDIR);
	assert_errno(pread(ends[1], &byte, 1, 0), ESPIPE);
	assert_errno(lseek(ends[0], 0, SEEK_CUR), ESPIPE);
	assert_errno(ftruncate(fd, 0), EINVAL);
	assert_errno(truncate(".", 0), EISDIR);
	assert_errno(fsync(ends[0]), EINVAL);
	assert_errno(sync_file_range(ends[0], 0, 0, 0), ESPIPE);
	assert_errno(readahead(ends[0], 0, 1), EINVAL);
	assert_int_equal(posix_fadvise(ends[0], 0, 0, POSIX_FADV_NORMAL), ESPIPE);
	assert_int_equal(posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL), 0);
	assert_ok(readahead(fd, 0, 1));
	assert_ok(fsync(dir));
	assert_ok(fdatasync(fd));
	assert_ok(sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE));
	assert_ok(close_range((unsigned)fd, (unsigned)ends[1], 0));
}

static void holes_take_no_room_and_read_as_zeros(void **state)
{
	char bytes[4];
	int fd = open_with("file", "head", O_RDWR);
	assert_int_equal(pwrite(fd, "tail", 4, 1024 * MIB), 4);
	assert_true(status_of(fd).st_blocks < 1024);
	assert_int_equal(lseek(fd, 0, SEEK_HOLE), PAGE);
	assert_int_equal(lseek(fd, PAGE, SEEK_DATA), 1024 * MIB);
	assert_errno(lseek(fd, 1024 * MIB + 4, SEEK_DATA), ENXIO);
	assert_ok(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 1, 2));
	assert_int_equal(pread(fd, bytes, 4, 0), 4);
	assert_memory_equal(bytes, "h\0\0d", 4);
	assert_errno(fallocate(fd, FALLOC_FL_PUNCH_HOLE, 0, 1), EOPNOTSUPP);
	assert_ok(truncate("file", 1));
	assert_ok(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, MIB));
	assert_int_equal(status_of(fd).st_size, 1);
	assert_true(status_of(fd).st_blocks >= MIB / 512);
	assert_ok(fallocate(fd, 0, 0, 4));
	assert_int_equal(pread(fd, bytes, 4, 0), 4);
	assert_memory_equal(bytes, "h\0\0\0", 4);
	assert_ok(close(fd));
}

static void a_mapping_and_a_descriptor_see_one_file(void **state)
{
	int fd = open_with("file", "before", O_RDWR);
	char *map = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	assert_ptr_not_equal(map, MAP_FAILED);
	assert_string_equal(map, "before");
	map[0] = 'B';
	assert_int_equal(pwrite(fd, "hand", 4, 6), 4);
	assert_string_equal(map, "Beforehand");
	assert_ok(ftruncate(fd, 2));
	assert_string_equal(read_file("file"), "Be");
	assert_ok(munmap(map, PAGE));
	assert_ok(close(fd));
}

static void a_write_through_a_mapping_moves_the_mtime(void **state)
{
	int fd = open_with("file", "text", O_RDWR);
	char *map = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	assert_ptr_not_equal(map, MAP_FAILED);
	assert_ok(futimens(fd, (struct timespec[]){ { 1, 0 }, { 1, 0 } }));
	assert_int_equal(status_of(fd).st_mtime, 1);
	sleep_ms(20); // a tick of the host's coarse clock
	map[0] = 'T';
	assert_ok(msync(map, PAGE, MS_SYNC));
	assert_true(status_of(fd).st_mtime > 1);
	assert_ok(munmap(map, PAGE));
	assert_ok(close(fd));
}

static void ranges_are_copied_between_files(void **state)
{
	int from = open_with("from", "0123456789", O_RDONLY);
	int to = open_with("to", "......", O_RDWR);
	off_t from_pos = 2;
	off_t to_pos = 1;
	assert_int_equal(copy_file_range(from, &from_pos, to, &to_pos, 3, 0), 3);
	assert_int_equal(from_pos, 5);
	assert_int_equal(to_pos, 4);
	assert_int_equal(copy_file_range(from, NULL, to, NULL, 1, 0), 1);
	assert_string_equal(read_file("to"), "0234..");
	assert_errno(copy_file_range(to, &(off_t){ 0 }, to, &(off_t){ 1 }, 3, 0), EINVAL);
	assert_errno(copy_file_range(to, NULL, from, NULL, 1, 0), EBADF);
	assert_int_equal(sendfile(to, from, &from_pos, 100), 5);
	assert_int_equal(from_pos, 10);
	assert_int_equal(sendfile(to, from, NULL, 2), 2);
	assert_int_equal(lseek(from, 0, SEEK_CUR), 3);
	assert_string_equal(read_file("to"), "05678912");
	assert_ok(close_range((unsigned)from, (unsigned)to, 0));
}

static void past_the_size_limit(void)
{
	int fd = open_with("file", "", O_WRONLY);
	assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 4, 4 }));
	assert_ptr_not_equal(signal(SIGXFSZ, SIG_IGN), SIG_ERR);
	assert_int_equal(write(fd, "123456", 6), 4);
	assert_errno(write(fd, "5", 1), EFBIG);
	assert_errno(fallocate(fd, 0, 0, 5), EFBIG);
	assert_ptr_not_equal(signal(SIGXFSZ, SIG_DFL), SIG_ERR);
	assert_ok(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }));
	assert_ok(ftruncate(fd, 5));
}

static void a_file_stops_at_the_size_limit(void **state)
{
	assert_killed(start_child(past_the_size_limit), SIGXFSZ);
	assert_string_equal(read_file("file"), "1234");
}

static void the_memory_devices_behave(void **state)
{
	static const char zeros[32];
	char bytes[32];
	int null = (int)assert_ok(open("/dev/null", O_RDWR | O_TRUNC));
	int random = (int)assert_ok(open("/dev/urandom", O_RDONLY));
	int zero = (int)assert_ok(open("/dev/zero", O_RDONLY));
	int full = (int)assert_ok(open("/dev/full", O_WRONLY));
	assert_int_equal(write(null, zeros, 5), 5);
	assert_int_equal(read(null, bytes, 5), 0);
	assert_int_equal(lseek(null, 7, SEEK_SET), 0);
	assert_int_equal(read(random, bytes, sizeof bytes), sizeof bytes);
	assert_memory_not_equal(bytes, zeros, sizeof bytes);
	assert_int_equal(read(zero, bytes, sizeof bytes), sizeof bytes);
	assert_memory_equal(bytes, zeros, sizeof bytes);
	assert_errno(write(full, zeros, 1), ENOSPC);
	assert_errno(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, null, 0), ENODEV);
	assert_ok(syncfs(null));
	assert_ok(close_range((unsigned)null, (unsigned)full, 0));
}

static void seals_freeze_a_memfd(void **state)
{
	int plain = (int)assert_ok(memfd_create("plain", 0));
	int fd = (int)assert_ok(memfd_create("sealed", MFD_ALLOW_SEALING));
	assert_errno(fcntl(plain, F_ADD_SEALS, F_SEAL_GROW), EPERM);
	assert_ok(ftruncate(fd, PAGE));
	assert_ok(fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK));
	assert_errno(ftruncate(fd, 0), EPERM);
	assert_errno(pwrite(fd, "x", 1, PAGE), EPERM);
	char *map = mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, fd, 0);
	assert_ptr_not_equal(map, MAP_FAILED);
	map[0] = 'x';
	assert_errno(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE), EBUSY);
	assert_ok(munmap(map, PAGE));
	assert_ok(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE));
	assert_int_equal(fcntl(fd, F_GET_SEALS), F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_WRITE);
	assert_errno(write(fd, "x", 1), EPERM);
	assert_errno(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, fd, 0), EPERM);
	map = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0);
	assert_ptr_not_equal(map, MAP_FAILED);
	assert_string_equal(map, "x");
	assert_errno(mprotect(map, PAGE, PROT_WRITE), EACCES);
	assert_ok(munmap(map, PAGE));
	assert_ok(close_range((unsigned)plain, (unsigned)fd, 0));
}

static void a_memfd_can_be_sealed_however_its_mapping_went(void **state)
{
	enum { ROUNDS = 1000 }; // the Sentry's other threads may lag behind
	for (int round = 0; round < ROUNDS; round++) {
		int covered = round % 2;
		int fd = (int)assert_ok(memfd_create("sealed", MFD_ALLOW_SEALING));
		char *room = mmap(NULL, 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		assert_ok(mmap(room + PAGE, PAGE, PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0));
		if (covered)
			assert_ok(mmap(room + PAGE, PAGE, PROT_NONE,
				       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
		else
			assert_ok(munmap(room, 2 * PAGE));
		assert_ok(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE));
		assert_ok(munmap(room, 2 * PAGE));
		assert_ok(close(fd));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_IN_TMP(the_lowest_free_descriptor_is_given),
		TEST_ON_EACH_FS(copies_of_a_descriptor_share_position_and_flags),
		TEST_ON_EACH_FS(vectors_are_filled_in_order),
		TEST_ON_EACH_FS(transfers_check_the_file_and_then_the_buffer),
		TEST_ON_EACH_FS(holes_take_no_room_and_read_as_zeros),
		TEST_ON_EACH_FS(a_mapping_and_a_descriptor_see_one_file),
		TEST_ON_EACH_FS(a_write_through_a_mapping_moves_the_mtime),
		TEST_ON_EACH_FS(ranges_are_copied_between_files),
		TEST_ON_EACH_FS(a_file_stops_at_the_size_limit),
		cmocka_unit_test(the_memory_devices_behave),
		cmocka_unit_test(seals_freeze_a_memfd),
		cmocka_unit_test(a_memfd_can_be_sealed_however_its_mapping_went),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

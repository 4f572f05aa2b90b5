// Modes, owners, times and extended attributes.
#include <dirent.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <utime.h>

#include "tests/support/guest.h"

enum { NOBODY = 65534, NR_FCHMODAT2 = 452 };

static struct stat status_of(const char *path)
{
	struct stat status;
	assert_ok(syscall(SYS_lstat, path, &status));
	return status;
}

static void every_form_of_stat_agrees(void **state)
{
	struct stat followed;
	struct statx extended;
	write_file("file", "12345");
	assert_ok(symlink("file", "link"));
	assert_ok(syscall(SYS_stat, "link", &followed));
	assert_int_equal(followed.st_size, 5);
	assert_int_equal(status_of("link").st_size, 4);
	assert_ok(statx(AT_FDCWD, "link", 0, STATX_BASIC_STATS, &extended));
	assert_int_equal(extended.stx_mask & STATX_BASIC_STATS, STATX_BASIC_STATS);
	assert_int_equal(extended.stx_ino, followed.st_ino);
	assert_int_equal(extended.stx_mode, followed.st_mode);
	assert_int_equal(extended.stx_mtime.tv_nsec, followed.st_mtim.tv_nsec);
	assert_false(extended.stx_attributes & STATX_ATTR_MOUNT_ROOT);
	assert_ok(statx(AT_FDCWD, "/proc", 0, 0, &extended));
	assert_true(extended.stx_attributes & STATX_ATTR_MOUNT_ROOT);
	assert_errno(fstatat(AT_FDCWD, "file", &followed, 1), EINVAL);
	assert_errno(syscall(SYS_stat, "file", 1), EFAULT);
}

static void statfs_names_the_filesystem(void **state)
{
	struct statfs status;
	int ends[2];
	assert_ok(statfs("/dev/shm", &status));
	assert_int_equal(status.f_type, TMPFS_MAGIC);
	assert_true(status.f_bavail > 0 && status.f_bavail <= status.f_blocks);
	assert_ok(pipe(ends));
	assert_ok(fstatfs(ends[0], &status));
	assert_int_equal(status.f_type, PIPEFS_MAGIC);
	assert_ok(close_range((unsigned)ends[0], (unsigned)ends[1], 0));
}

static void the_mode_changes_through_every_call(void **state)
{
	int fd = (int)assert_ok(creat("file", 0600));
	assert_ok(symlink("file", "link"));
	assert_ok(chmod("link", 0640));
	assert_int_equal(status_of("file").st_mode, S_IFREG | 0640);
	assert_ok(fchmod(fd, 0604));
	assert_int_equal(status_of("file").st_mode, S_IFREG | 0604);
	assert_ok(fchmodat(AT_FDCWD, "file", 0700, 0));
	assert_int_equal(status_of("file").st_mode, S_IFREG | 0700);
	assert_ok(close(fd));
	if (syscall(NR_FCHMODAT2, AT_FDCWD, "file", 0600, 0) < 0 && errno == ENOSYS)
		skip_because("fchmodat2 needs Linux 6.6");
	assert_errno(syscall(NR_FCHMODAT2, AT_FDCWD, "link", 0600, AT_SYMLINK_NOFOLLOW),
		     EOPNOTSUPP);
}

static void write_as_nobody(void)
{
	assert_ok(setuid(NOBODY));
	assert_int_equal(write((int)assert_ok(open("file", O_WRONLY)), "x", 1), 1);
}

static void set_id_bits_go_with_a_new_owner_or_new_contents(void **state)
{
	skip_unless_root();
	assert_ok(chmod(".", 0755));
	int fd = (int)assert_ok(creat("file", 0600));
	assert_ok(fchmod(fd, 06777));
	assert_ok(fchown(fd, 1, 2));
	assert_int_equal(status_of("file").st_mode, S_IFREG | 0777);
	assert_ok(symlink("file", "link"));
	assert_ok(lchown("link", 3, 4));
	assert_ok(fchownat(AT_FDCWD, "link", (uid_t)-1, 5, 0));
	assert_int_equal(status_of("link").st_gid, 4);
	assert_int_equal(status_of("file").st_uid, 1);
	assert_int_equal(status_of("file").st_gid, 5);
	assert_ok(fchmod(fd, 06777));
	assert_in_child(write_as_nobody);
	assert_int_equal(status_of("file").st_mode, S_IFREG | 0777);
	assert_ok(close(fd));
}

static void a_setgid_directory_passes_on_its_group(void **state)
{
	skip_unless_root();
	assert_ok(chown(".", (uid_t)-1, 7));
	assert_ok(chmod(".", 02755));
	assert_ok(mkdir("dir", 0700));
	write_file("dir/file", "");
	assert_int_equal(status_of("dir").st_mode, S_IFDIR | 02700);
	assert_int_equal(status_of("dir/file").st_gid, 7);
}

static void times_are_set_and_then_move_with_use(void **state)
{
	int fd = (int)assert_ok(open("file", O_CREAT | O_RDWR, 0600));
	assert_ok(syscall(SYS_utime, "file", &(struct utimbuf){ 1, 2 }));
	assert_int_equal(status_of("file").st_atime, 1);
	assert_ok(syscall(SYS_utimes, "file", (struct timeval[]){ { 3, 0 }, { 4, 5 } }));
	assert_int_equal(status_of("file").st_mtim.tv_nsec, 5000);
	assert_ok(futimens(fd, (struct timespec[]){ { 6, 7 }, { 0, UTIME_OMIT } }));
	assert_int_equal(status_of("file").st_atim.tv_nsec, 7);
	assert_int_equal(status_of("file").st_mtime, 4);
	assert_errno(futimens(fd, (struct timespec[]){ { 0, -1 }, { 0, 0 } }), EINVAL);
	assert_int_equal(write(fd, "x", 1), 1);
	assert_true(status_of("file").st_mtime > 4);
	assert_ok(syscall(SYS_futimesat, AT_FDCWD, ".", (struct timeval[]){ { 1, 0 }, { 1, 0 } }));
	assert_int_equal(status_of(".").st_mtime, 1);
	assert_ok(unlink("file"));
	assert_true(status_of(".").st_mtime > 1);
	assert_ok(close(fd));
}

static void extended_attributes_are_kept(void **state)
{
	char bytes[64];
	int fd = (int)assert_ok(creat("file", 0600));
	assert_ok(symlink("file", "link"));
	if (setxattr("link", "user.one", "first", 5, XATTR_CREATE) < 0 && errno == EOPNOTSUPP)
		skip_because("the host's filesystem has no user attributes");
	assert_errno(fsetxattr(fd, "user.one", "", 0, XATTR_CREATE), EEXIST);
	assert_errno(fsetxattr(fd, "user.two", "", 0, XATTR_REPLACE), ENODATA);
	assert_errno(lsetxattr("link", "user.one", "", 0, 0), EPERM);
	assert_errno(setxattr("file", "unknown.one", "", 0, 0), EOPNOTSUPP);
	assert_errno(setxattr("file", "", "", 0, 0), ERANGE);
	assert_int_equal(getxattr("file", "user.one", NULL, 0), 5);
	assert_errno(lgetxattr("file", "user.one", bytes, 4), ERANGE);
	assert_int_equal(fgetxattr(fd, "user.one", bytes, sizeof bytes), 5);
	assert_memory_equal(bytes, "first", 5);
	assert_int_equal(listxattr("link", bytes, sizeof bytes), sizeof "user.one");
	assert_string_equal(bytes, "user.one");
	assert_int_equal(llistxattr("link", NULL, 0), 0);
	assert_errno(flistxattr(fd, bytes, 1), ERANGE);
	assert_ok(removexattr("file", "user.one"));
	assert_errno(lremovexattr("file", "user.one"), ENODATA);
	assert_errno(fremovexattr(fd, "user.one"), ENODATA);
	assert_ok(close(fd));
}

static void file_capabilities_go_with_new_contents(void **state)
{
	static const uint32_t net_raw[5] = { 0x02000001, 1 << 13 };
	skip_unless_root();
	int fd = (int)assert_ok(creat("file", 0755));
	assert_int_equal(write(fd, "x", 1), 1);
	assert_ok(fsetxattr(fd, "security.capability", net_raw, sizeof net_raw, 0));
	assert_int_equal(write(fd, "x", 1), 1);
	assert_errno(fgetxattr(fd, "security.capability", NULL, 0), ENODATA);
	assert_ok(close(fd));
}

static void a_handle_tells_files_apart(void **state)
{
	enum { HANDLE_FID = 0x200 };
	uint32_t one[16] = { 56 };
	uint32_t other[16] = { 56 };
	int mount_id;
	write_file("file", "");
	if (name_to_handle_at(AT_FDCWD, ".", (void *)one, &mount_id, HANDLE_FID) < 0)
		skip_because("AT_HANDLE_FID needs Linux 6.7");
	assert_ok(name_to_handle_at(AT_FDCWD, "file", (void *)other, &mount_id, HANDLE_FID));
	assert_memory_not_equal(one, other, sizeof one);
	one[0] = 0;
	assert_errno(name_to_handle_at(AT_FDCWD, ".", (void *)one, &mount_id, HANDLE_FID),
		     EOVERFLOW);
}

static void a_memfd_has_no_flags_and_is_cached_where_written(void **state)
{
	enum { NR_CACHESTAT = 451, NR_FILE_GETATTR = 468, NR_FILE_SETATTR = 469 };
	uint64_t words[5];
	int fd = (int)assert_ok(memfd_create("sparse", 0));
	assert_int_equal(pwrite(fd, "xx", 2, 3 * 4096 - 1), 2);
	if (syscall(NR_FILE_GETATTR, fd, "", words, 24, AT_EMPTY_PATH) < 0)
		skip_because("file_getattr needs Linux 6.17");
	assert_int_equal(words[0], 0);
	assert_ok(syscall(NR_FILE_SETATTR, fd, "", words, 24, AT_EMPTY_PATH));
	assert_errno(syscall(NR_FILE_SETATTR, fd, "", words, 8, AT_EMPTY_PATH), EINVAL);
	assert_ok(syscall(NR_CACHESTAT, fd, (uint64_t[]){ 0, 0 }, words, 0));
	assert_int_equal(words[0], 2);
	assert_ok(close(fd));
}

static void inode_flags_can_be_read_and_put_back(void **state)
{
	int fd = (int)assert_ok(creat("file", 0600)), flags = -1;
	assert_ok(ioctl(fd, FS_IOC_GETFLAGS, &flags));
	assert_int_equal(flags & (FS_IMMUTABLE_FL | FS_APPEND_FL), 0);
	assert_ok(ioctl(fd, FS_IOC_SETFLAGS, &flags));
	assert_ok(ioctl(open(".", O_RDONLY), FS_IOC_GETFLAGS, &flags));
	assert_errno(ioctl(open("/proc/meminfo", O_RDONLY), FS_IOC_GETFLAGS, &flags), ENOTTY);
}

static int set_flags(const char *path, int flags)
{
	int fd = (int)assert_ok(open(path, O_RDONLY)), now;
	assert_ok(ioctl(fd, FS_IOC_GETFLAGS, &now));
	now = (now & ~(FS_IMMUTABLE_FL | FS_APPEND_FL | FS_NODUMP_FL | FS_NOATIME_FL)) | flags;
	int result = ioctl(fd, FS_IOC_SETFLAGS, &now);
	close(fd);
	return result;
}

static void no_dump_is_kept_and_inherited(void **state)
{
	assert_ok(set_flags(".", FS_NODUMP_FL | FS_NOATIME_FL));
	write_file("file", "text");
	struct fsxattr extended;
	assert_ok(ioctl(open("file", O_RDONLY), FS_IOC_FSGETXATTR, &extended));
	assert_int_equal(extended.fsx_xflags & 0xff, FS_XFLAG_NODUMP | FS_XFLAG_NOATIME);
	assert_ok(utime("file", &(struct utimbuf){ 1, 2 }));
	assert_string_equal(read_file("file"), "text");
	struct statx status;
	for (int round = 0; round < 20; round++) {
		assert_ok(statx(AT_FDCWD, "file", 0, STATX_ATIME, &status));
		assert_true(status.stx_attributes & STATX_ATTR_NODUMP);
	}
	assert_int_equal(status.stx_atime.tv_sec, 1);
	assert_ok(set_flags("file", 0));
	assert_ok(statx(AT_FDCWD, "file", 0, 0, &status));
	assert_false(status.stx_attributes & STATX_ATTR_NODUMP);
}

static void protected_files_refuse_changes(void **state)
{
	write_file("file", "text");
	if (set_flags("file", FS_APPEND_FL) < 0)
		skip_because("needs CAP_LINUX_IMMUTABLE");
	int fd = (int)assert_ok(open("file", O_RDWR | O_APPEND));
	assert_int_equal(write(fd, "+", 1), 1);
	assert_errno(fcntl(fd, F_SETFL, 0), EPERM);
	assert_errno(ftruncate(fd, 0), EPERM);
	assert_errno(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 1), EPERM);
	assert_errno(mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0), EACCES);
	assert_ok(utime("file", NULL));
	for (int round = 0; round < 2; round++) {
		assert_errno(open("file", O_WRONLY), EPERM);
		assert_errno(open("file", O_WRONLY | O_APPEND | O_TRUNC), EPERM);
		assert_errno(unlink("file"), EPERM);
		assert_errno(rename("file", "other"), EPERM);
		assert_errno(link("file", "other"), EPERM);
		assert_errno(chmod("file", 0600), EPERM);
		assert_errno(setxattr("file", "user.a", "", 0, 0), EPERM);
		assert_ok(set_flags("file", FS_IMMUTABLE_FL));
	}
	assert_errno(open("file", O_WRONLY | O_APPEND), EPERM);
	assert_errno(access("file", W_OK), EPERM);
	assert_ok(set_flags("file", 0));
	assert_ok(set_flags(".", FS_APPEND_FL));
	assert_ok(mkdir("more", 0700));
	assert_errno(unlink("file"), EPERM);
	assert_ok(set_flags(".", FS_IMMUTABLE_FL));
	assert_errno(mkdir("none", 0700), EPERM);
	assert_ok(set_flags(".", 0));
	assert_string_equal(read_file("file"), "text+");
}

static void age(const char *path)
{
	assert_ok(utimensat(AT_FDCWD, path, (struct timespec[]){ { 1 }, { 2 } },
			    AT_SYMLINK_NOFOLLOW));
	assert_int_equal(status_of(path).st_atime, 1);
}

static void listings_and_symlinks_move_the_access_time(void **state)
{
	struct statfs fs;
	assert_ok(statfs(".", &fs));
	if (fs.f_flags & (ST_NOATIME | ST_NODIRATIME))
		skip_because("the mount keeps no access times");
	assert_ok(mkdir("dir", 0700));
	assert_ok(symlink("dir", "link"));
	for (int round = 0; round < 30; round++) {
		age("link");
		assert_ok(round % 2 ? access("link", F_OK) : readlink("link", (char[8]){ 0 }, 8));
		assert_true(status_of("link").st_atime > 2);
		age("dir");
		DIR *dir = opendir("link");
		assert_non_null(readdir(dir));
		closedir(dir);
		assert_true(status_of("dir").st_atime > 2);
	}
}

static void a_write_hint_belongs_to_the_file(void **state)
{
	uint64_t hint = RWH_WRITE_LIFE_SHORT;
	int fd = (int)assert_ok(creat("file", 0600));
	assert_ok(fcntl(fd, F_SET_RW_HINT, &hint));
	assert_errno(fcntl(fd, F_SET_RW_HINT, &(uint64_t){ 6 }), EINVAL);
	hint = 0;
	assert_ok(fcntl(open("file", O_RDONLY), F_GET_RW_HINT, &hint));
	assert_int_equal(hint, RWH_WRITE_LIFE_SHORT);
}

static void no_dump_can_be_set_and_cleared(void **state)
{
	write_file("file", "text");
	assert_ok(mkdir("dir", 0700));
	for (int i = 0; i < 4; i++) {
		const char *path = i % 2 ? "dir" : "file";
		struct statx status;
		assert_ok(set_flags(path, i < 2 ? FS_NODUMP_FL : 0));
		assert_ok(statx(AT_FDCWD, path, 0, 0, &status));
		assert_int_equal(!!(status.stx_attributes & STATX_ATTR_NODUMP), i < 2);
	}
}

static void files_in_memory_have_handles_and_those_of_proc_have_none(void **state)
{
	union {
		struct file_handle head;
		char room[MAX_HANDLE_SZ];
	} handle = { { .handle_bytes = 64 } };
	int mount_id;
	assert_ok(name_to_handle_at(AT_FDCWD, "/dev/shm", &handle.head, &mount_id, 0));
	assert_int_equal(handle.head.handle_bytes, 12);
	assert_errno(name_to_handle_at(AT_FDCWD, "/proc", &handle.head, &mount_id, 0), EOPNOTSUPP);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_ON_EACH_FS(every_form_of_stat_agrees),
		TEST_ON_EACH_FS(inode_flags_can_be_read_and_put_back),
		cmocka_unit_test(statfs_names_the_filesystem),
		TEST_ON_EACH_FS(the_mode_changes_through_every_call),
		TEST_ON_EACH_FS(set_id_bits_go_with_a_new_owner_or_new_contents),
		TEST_ON_EACH_FS(a_setgid_directory_passes_on_its_group),
		TEST_ON_EACH_FS(times_are_set_and_then_move_with_use),
		TEST_ON_EACH_FS(extended_attributes_are_kept),
		TEST_IN_TMP(file_capabilities_go_with_new_contents),
		TEST_IN_TMP(a_handle_tells_files_apart),
		cmocka_unit_test(a_memfd_has_no_flags_and_is_cached_where_written),
		TEST_ON_(no_dump_is_kept_and_inherited, tmp),
		TEST_ON_(no_dump_is_kept_and_inherited, overlay),
		TEST_ON_(protected_files_refuse_changes, tmp),
		TEST_ON_(protected_files_refuse_changes, overlay),
		TEST_ON_EACH_FS(listings_and_symlinks_move_the_access_time),
		TEST_IN_TMP(a_write_hint_belongs_to_the_file),
		TEST_ON_EACH_FS(no_dump_can_be_set_and_cleared),
		cmocka_unit_test(files_in_memory_have_handles_and_those_of_proc_have_none),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// Path resolution, open, and the calls that change directories.
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "tests/support/guest.h"

static struct stat status_of(const char *path)
{
	struct stat status;
	assert_ok(lstat(path, &status));
	return status;
}

static void assert_opens(int fd)
{
	assert_ok(close((int)assert_ok(fd)));
}

static void walks_fail_with_the_errno_of_their_first_fault(void **state)
{
	char long_name[PATH_MAX + 1] = { 0 };
	write_file("file", "");
	assert_ok(symlink("loop", "loop"));
	assert_errno(access("", F_OK), ENOENT);
	assert_errno(access("missing/..", F_OK), ENOENT);
	assert_errno(access("file/x", F_OK), ENOTDIR);
	assert_errno(access("file/", F_OK), ENOTDIR);
	assert_errno(access("file/.", F_OK), ENOTDIR);
	assert_errno(access("loop", F_OK), ELOOP);
	assert_errno(syscall(SYS_access, 1, F_OK), EFAULT);
	assert_errno(faccessat(999, "file", F_OK, 0), EBADF);
	assert_ok(faccessat(999, "/", F_OK, 0));
	assert_errno(access(memset(long_name, 'x', NAME_MAX), F_OK), ENOENT);
	assert_errno(access(memset(long_name, 'x', NAME_MAX + 1), F_OK), ENAMETOOLONG);
	assert_errno(mkdir(long_name, 0755), ENAMETOOLONG);
	assert_errno(access(memset(long_name, '/', PATH_MAX), F_OK), ENAMETOOLONG);
	assert_int_equal(status_of("/../..").st_ino, status_of("/").st_ino);
}

static void forty_symlinks_are_followed_and_no_more(void **state)
{
	write_file("0", "end");
	for (int i = 1; i <= 41; i++) {
		char name[16];
		char target[16];
		(void)snprintf(name, sizeof name, "%d", i);
		(void)snprintf(target, sizeof target, "%d", i - 1);
		assert_ok(symlink(target, name));
	}
	assert_string_equal(read_file("40"), "end");
	assert_errno(open("41", O_RDONLY), ELOOP);
}

static void dot_dot_leaves_the_target_of_a_symlink(void **state)
{
	char text[8];
	assert_ok(mkdir("a", 0755));
	assert_ok(mkdirat(AT_FDCWD, "a/b/", 0755));
	write_file("a/file", "inner");
	assert_ok(symlinkat("a/b", AT_FDCWD, "link"));
	assert_string_equal(read_file("link/../file"), "inner");
	assert_true(S_ISLNK(status_of("link").st_mode));
	assert_true(S_ISDIR(status_of("link/").st_mode));
	assert_int_equal(readlink("link", text, 2), 2);
	assert_int_equal(readlinkat(AT_FDCWD, "link", text, sizeof text), 3);
	assert_memory_equal(text, "a/b", 3);
	assert_errno(readlink("a", text, sizeof text), EINVAL);
	assert_errno(symlink("", "empty"), ENOENT);
	assert_errno(rmdir("link/"), ENOTDIR);
}

static void open_creates_as_its_flags_say(void **state)
{
	mode_t old = umask(027);
	assert_opens(creat("file", 0666));
	assert_int_equal(umask(old), 027);
	assert_int_equal(status_of("file").st_mode, S_IFREG | 0640);
	assert_errno(open("file", O_CREAT | O_EXCL, 0600), EEXIST);
	assert_errno(open("file", O_DIRECTORY), ENOTDIR);
	assert_errno(open("new/", O_CREAT, 0600), EISDIR);
	assert_errno(open(".", O_CREAT, 0600), EISDIR);
	assert_errno(open(".", O_WRONLY), EISDIR);
	assert_ok(symlink("target", "dangling"));
	assert_errno(open("dangling", O_CREAT | O_EXCL, 0600), EEXIST);
	assert_errno(open("dangling", O_CREAT | O_NOFOLLOW, 0600), ELOOP);
	assert_opens((int)syscall(SYS_open, "dangling", O_CREAT, 0600));
	write_file("target", "text");
	assert_opens(open("dangling", O_RDONLY | O_TRUNC));
	assert_int_equal(status_of("target").st_size, 0);
}

static void a_descriptor_tells_whether_its_open_created(void **state)
{
	enum { CREATED_QUERY = 1028 };
	int first = (int)assert_ok(creat("file", 0600));
	int second = (int)assert_ok(creat("file", 0600));
	if (fcntl(first, CREATED_QUERY) < 0)
		skip_because("F_CREATED_QUERY needs Linux 6.12");
	assert_int_equal(fcntl(first, CREATED_QUERY), 1);
	assert_int_equal(fcntl(second, CREATED_QUERY), 0);
	assert_ok(close_range((unsigned)first, (unsigned)second, 0));
}

static void a_path_descriptor_names_but_does_not_open(void **state)
{
	char text[8];
	struct stat status;
	assert_ok(symlink("far", "link"));
	int fd = (int)assert_ok(open("link", O_PATH | O_NOFOLLOW | O_RDWR));
	assert_int_equal(fcntl(fd, F_GETFL), O_PATH | O_NOFOLLOW);
	assert_ok(syscall(SYS_fstat, fd, &status));
	assert_true(S_ISLNK(status.st_mode));
	assert_int_equal(readlinkat(fd, "", text, sizeof text), 3);
	assert_errno(read(fd, text, 1), EBADF);
	assert_errno(fchmod(fd, 0600), EBADF);
	assert_errno(fcntl(fd, F_SETFL, 0), EBADF);
	assert_ok(close(fd));
}

static void a_nameless_file_can_be_linked_once_it_is_written(void **state)
{
	char path[32];
	int fd = (int)assert_ok(open(".", O_TMPFILE | O_RDWR, 0600));
	int final = (int)assert_ok(open(".", O_TMPFILE | O_RDWR | O_EXCL, 0600));
	assert_errno(open(".", O_TMPFILE | O_RDONLY, 0600), EINVAL);
	assert_int_equal(write(fd, "kept", 4), 4);
	(void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
	assert_ok(linkat(AT_FDCWD, path, AT_FDCWD, "named", AT_SYMLINK_FOLLOW));
	assert_string_equal(read_file("named"), "kept");
	assert_errno(linkat(final, "", AT_FDCWD, "other", AT_EMPTY_PATH), ENOENT);
	assert_ok(close(fd));
	assert_ok(close(final));
}

static int open_resolving(int dir, const char *path, unsigned resolve)
{
	struct open_how how = { .resolve = resolve };
	return (int)syscall(SYS_openat2, dir, path, &how, sizeof how);
}

static void openat2_keeps_a_walk_within_bounds(void **state)
{
	assert_ok(mkdir("top", 0755));
	write_file("top/file", "");
	assert_ok(symlink("/file", "top/absolute"));
	int top = (int)assert_ok(open("top", O_PATH));
	assert_errno(open_resolving(top, "../top/file", RESOLVE_BENEATH), EXDEV);
	assert_errno(open_resolving(top, "absolute", RESOLVE_BENEATH), EXDEV);
	assert_opens(open_resolving(top, "absolute", RESOLVE_IN_ROOT));
	assert_opens(open_resolving(top, "/../../file", RESOLVE_IN_ROOT));
	assert_errno(open_resolving(top, "absolute", RESOLVE_NO_SYMLINKS), ELOOP);
	assert_errno(open_resolving(top, "/proc/self/exe", RESOLVE_NO_MAGICLINKS), ELOOP);
	assert_errno(open_resolving(top, "/proc/self", RESOLVE_NO_XDEV), EXDEV);
	assert_errno(open_resolving(top, "file", RESOLVE_BENEATH | RESOLVE_IN_ROOT), EINVAL);
	struct open_how how = { .mode = 0600 };
	assert_errno(syscall(SYS_openat2, top, "file", &how, sizeof how), EINVAL);
	assert_ok(close(top));
}

static void links_are_counted(void **state)
{
	write_file("one", "text");
	assert_ok(link("one", "two"));
	assert_int_equal(status_of("one").st_nlink, 2);
	assert_int_equal(status_of("one").st_ino, status_of("two").st_ino);
	assert_errno(link("one", "two"), EEXIST);
	assert_errno(link(".", "dir"), EPERM);
	assert_errno(link("/proc/version", "other"), EXDEV);
	assert_ok(rename("one", "two"));
	int fd = (int)assert_ok(open("one", O_RDONLY));
	assert_ok(unlink("one"));
	assert_ok(unlinkat(AT_FDCWD, "two", 0));
	struct stat status;
	assert_ok(fstat(fd, &status));
	assert_int_equal(status.st_nlink, 0);
	assert_int_equal(status.st_size, 4);
	assert_ok(close(fd));
}

static void removal_checks_the_type(void **state)
{
	assert_ok(mkdir("dir", 0755));
	assert_ok(mknod("dir/fifo", S_IFIFO | 0600, 0));
	assert_ok(syscall(SYS_mknod, "plain", 0600, 0));
	assert_true(S_ISFIFO(status_of("dir/fifo").st_mode));
	assert_errno(mknod("other", S_IFDIR, 0), EPERM);
	assert_errno(mkdir("dir", 0755), EEXIST);
	assert_errno(unlink("dir"), EISDIR);
	assert_errno(unlink("plain/"), ENOTDIR);
	assert_errno(rmdir("plain"), ENOTDIR);
	assert_errno(rmdir("dir"), ENOTEMPTY);
	assert_errno(rmdir("dir/."), EINVAL);
	assert_errno(rmdir("/"), EBUSY);
	assert_ok(unlink("dir/fifo"));
	assert_ok(unlinkat(AT_FDCWD, "dir/", AT_REMOVEDIR));
	assert_errno(access("dir", F_OK), ENOENT);
}

static void rename_replaces_only_like_with_like(void **state)
{
	assert_ok(mkdir("dir", 0755));
	assert_ok(mkdir("dir/inner", 0755));
	assert_ok(mkdir("empty", 0755));
	write_file("file", "file");
	write_file("dir/inner/deep", "deep");
	assert_errno(rename("file", "empty"), EISDIR);
	assert_errno(rename("empty", "file"), ENOTDIR);
	assert_errno(rename("empty", "dir"), ENOTEMPTY);
	assert_errno(rename("dir", "dir/inner/below"), EINVAL);
	assert_errno(rename("dir/inner/deep", "dir"), ENOTEMPTY);
	assert_errno(rename("file", "new/"), ENOTDIR);
	assert_errno(rename(".", "new"), EBUSY);
	assert_errno(renameat2(AT_FDCWD, "file", AT_FDCWD, "dir", RENAME_NOREPLACE), EEXIST);
	assert_errno(renameat2(AT_FDCWD, "file", AT_FDCWD, "new", RENAME_EXCHANGE), ENOENT);
	assert_ok(renameat(AT_FDCWD, "dir", AT_FDCWD, "empty"));
	assert_errno(access("dir/inner", F_OK), ENOENT);
	assert_ok(renameat2(AT_FDCWD, "file", AT_FDCWD, "empty/inner", RENAME_EXCHANGE));
	assert_string_equal(read_file("file/deep"), "deep");
	assert_string_equal(read_file("empty/inner"), "file");
}

static void the_working_directory_follows_a_rename(void **state)
{
	char expected[PATH_MAX];
	char text[PATH_MAX];
	int top = (int)assert_ok(open(".", O_RDONLY));
	assert_ok(mkdir("old", 0755));
	assert_ok(chdir("old"));
	assert_ok(renameat(top, "old", top, "new"));
	(void)snprintf(expected, sizeof expected, "%s/new", (char *)*state);
	assert_int_equal(syscall(SYS_getcwd, text, sizeof text), strlen(expected) + 1);
	assert_string_equal(text, expected);
	assert_errno(syscall(SYS_getcwd, text, 2), ERANGE);
	assert_ok(rmdir("../new"));
	assert_errno(syscall(SYS_getcwd, text, sizeof text), ENOENT);
	assert_errno(creat("file", 0600), ENOENT);
	assert_ok(fchdir(top));
	assert_ok(close(top));
}

static void a_scan_skips_no_survivor_while_entries_go(void **state)
{
	enum { COUNT = 300 };
	for (int i = 0; i < COUNT; i++) {
		char name[16];
		(void)snprintf(name, sizeof name, "%d", i);
		write_file(name, "");
	}
	int dir = (int)assert_ok(open(".", O_RDONLY));
	struct dirent64 records[2];
	assert_errno(getdents64(dir, records, 8), EINVAL);
	int removed = 0;
	for (long len; (len = assert_ok(getdents64(dir, records, sizeof records)));)
		for (long at = 0; at < len;) {
			const struct dirent64 *entry = (void *)((char *)records + at);
			if (entry->d_type == DT_REG) {
				assert_int_equal(entry->d_ino, status_of(entry->d_name).st_ino);
				assert_ok(unlink(entry->d_name));
				removed++;
			}
			at += entry->d_reclen;
		}
	assert_int_equal(removed, COUNT);

	// The older call keeps the type in a record's last byte.
	assert_ok(lseek(dir, 0, SEEK_SET));
	assert_int_equal(syscall(SYS_getdents, dir, records, sizeof records), 48);
	assert_int_equal(((char *)records)[23], DT_DIR);
	assert_ok(close(dir));
}

static void as_nobody_in_a_shared_directory(void)
{
	assert_ok(setresgid(65534, 65534, 65534));
	assert_ok(setresuid(65534, 65534, 65534));
	assert_errno(open("private/file", O_RDONLY), EACCES);
	assert_errno(chdir("private"), EACCES);
	assert_errno(open("theirs", O_WRONLY), EACCES);
	assert_errno(open("theirs", O_RDONLY | O_NOATIME), EPERM);
	assert_errno(unlink("theirs"), EPERM);
	assert_errno(rename("theirs", "mine"), EPERM);
	assert_errno(chmod("theirs", 0777), EPERM);
	assert_errno(mknod("null", S_IFCHR, makedev(1, 3)), EPERM);
	assert_errno(chroot("."), EPERM);
	assert_opens(open("mine", O_CREAT | O_RDWR, 0));
	assert_errno(open("mine", O_RDONLY), EACCES);
	assert_errno(chown("mine", 0, (gid_t)-1), EPERM);
	assert_ok(unlink("mine"));
}

static void as_root_started_by_nobody(void)
{
	assert_ok(setresuid(65534, 0, 0));
	assert_errno(access("theirs", W_OK), EACCES);
	assert_ok(syscall(SYS_faccessat, AT_FDCWD, "theirs", R_OK));
	assert_ok(syscall(SYS_faccessat2, AT_FDCWD, "theirs", W_OK, AT_EACCESS));
	assert_errno(syscall(SYS_faccessat2, AT_FDCWD, "theirs", X_OK, AT_EACCESS), EACCES);
}

static void users_are_kept_apart(void **state)
{
	skip_unless_root();
	assert_ok(chmod(".", 01777));
	assert_ok(mkdir("private", 0700));
	write_file("theirs", "");
	assert_ok(chmod("theirs", 0644));
	assert_in_child(as_nobody_in_a_shared_directory);
	assert_in_child(as_root_started_by_nobody);
}

static void a_running_program_cannot_be_written(void **state)
{
	int original = (int)assert_ok(open("/bin/sleep", O_RDONLY));
	int copy = (int)assert_ok(creat("sleep", 0700));
	while (assert_ok(sendfile(copy, original, NULL, 1 << 20)))
		continue;
	char *argv[] = { "sleep", "60", NULL };
	pid_t child;
	assert_int_equal(posix_spawn(&child, "./sleep", NULL, NULL, argv, NULL), ETXTBSY);
	assert_ok(close_range((unsigned)original, (unsigned)copy, 0));
	assert_int_equal(posix_spawn(&child, "./sleep", NULL, NULL, argv, NULL), 0);
	assert_errno(open("sleep", O_WRONLY), ETXTBSY);
	assert_errno(truncate("sleep", 0), ETXTBSY);
	assert_ok(kill(child, SIGKILL));
	assert_killed(child, SIGKILL);
	assert_ok(truncate("sleep", 0));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_ON_EACH_FS(walks_fail_with_the_errno_of_their_first_fault),
		TEST_ON_EACH_FS(forty_symlinks_are_followed_and_no_more),
		TEST_ON_EACH_FS(dot_dot_leaves_the_target_of_a_symlink),
		TEST_ON_EACH_FS(open_creates_as_its_flags_say),
		TEST_IN_TMP(a_descriptor_tells_whether_its_open_created),
		TEST_ON_EACH_FS(a_path_descriptor_names_but_does_not_open),
		TEST_ON_EACH_FS(a_nameless_file_can_be_linked_once_it_is_written),
		TEST_ON_EACH_FS(openat2_keeps_a_walk_within_bounds),
		TEST_ON_EACH_FS(links_are_counted),
		TEST_ON_EACH_FS(removal_checks_the_type),
		TEST_ON_EACH_FS(rename_replaces_only_like_with_like),
		TEST_ON_EACH_FS(the_working_directory_follows_a_rename),
		TEST_ON_EACH_FS(a_scan_skips_no_survivor_while_entries_go),
		TEST_ON_EACH_FS(users_are_kept_apart),
		TEST_ON_EACH_FS(a_running_program_cannot_be_written),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// Mounts and roots. Each case runs in user and mount namespaces of its own.
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/isolated.h"

ISOLATED(a_mount_covers_its_point_until_it_is_gone)
{
	assert_ok(mkdir("point", 0755));
	write_file("point/covered", "");
	assert_errno(mount("", "point", "nosuchfs", 0, NULL), ENODEV);
	assert_errno(mount("", "point", "tmpfs", 0, "colour=red"), EINVAL);
	assert_errno(mount("", "point/covered", "tmpfs", 0, NULL), ENOTDIR);
	assert_errno(umount("point"), EINVAL);
	assert_ok(mount("my source", "point", "tmpfs", MS_NOEXEC, NULL));
	assert_non_null(strstr(read_file("/proc/self/mountinfo"),
			       "/point rw,noexec,relatime - tmpfs my\\040source rw"));
	assert_errno(access("point/covered", F_OK), ENOENT);
	assert_errno(rmdir("point"), EBUSY);
	int fd = (int)assert_ok(creat("point/../point/open", 0700));
	assert_errno(access("point/open", X_OK), EACCES);
	assert_errno(rename("point/open", "outside"), EXDEV);
	assert_errno(umount("point"), EBUSY);
	assert_ok(umount2("point", MNT_DETACH));
	assert_int_equal(write(fd, "x", 1), 1);
	assert_ok(access("point/covered", F_OK));
}

ISOLATED(a_tmpfs_keeps_to_its_size)
{
	static const char bytes[3 * 4096];
	struct statvfs status;
	struct stat root;
	mount_tmpfs("small", 0, "size=8k,nr_inodes=2,mode=711");
	assert_ok(stat("small", &root));
	assert_int_equal(root.st_mode, S_IFDIR | 0711);
	int fd = (int)assert_ok(creat("small/file", 0600));
	assert_errno(creat("small/other", 0600), ENOSPC);
	assert_int_equal(write(fd, bytes, sizeof bytes), 8192);
	assert_errno(write(fd, bytes, 1), ENOSPC);
	assert_ok(mount(NULL, "small", NULL, MS_REMOUNT, "size=16k"));
	assert_int_equal(write(fd, bytes, 1), 1);
	assert_ok(statvfs("small", &status));
	assert_int_equal(status.f_blocks, 4);
	assert_int_equal(status.f_bfree, 1);
	uint64_t usage[4];
	assert_ok(syscall(SYS_ustat, root.st_dev, usage));
	assert_int_equal(usage[0], 1);
}

ISOLATED(a_tmpfs_counts_what_a_mapping_fills)
{
	enum { PAGE = 4096 };
	struct statvfs status;
	mount_tmpfs("small", 0, "size=64k");
	int fd = (int)assert_ok(open("small/file", O_RDWR | O_CREAT, 0600));
	assert_ok(ftruncate(fd, 16L * PAGE));
	char *pages = mmap(NULL, 16L * PAGE, PROT_WRITE, MAP_SHARED, fd, 0);
	memset(pages, 1, 10L * PAGE);
	assert_ok(statvfs("small", &status));
	assert_int_equal(status.f_bfree, 6);
}

ISOLATED(a_read_only_bind_refuses_every_change)
{
	mount_tmpfs("source", 0, NULL);
	mount_tmpfs("source/inner", 0, NULL);
	write_file("source/file", "text");
	write_file("source/inner/file", "inner");
	assert_ok(mkdir("flat", 0755));
	assert_ok(mkdir("deep", 0755));
	assert_ok(mount("source", "flat", NULL, MS_BIND, NULL));
	assert_ok(mount("source", "deep", NULL, MS_BIND | MS_REC, NULL));
	assert_errno(access("flat/inner/file", F_OK), ENOENT);
	assert_string_equal(read_file("deep/inner/file"), "inner");

	int fd = (int)assert_ok(open("flat/file", O_WRONLY));
	assert_errno(mount(NULL, "flat", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL), EBUSY);
	assert_ok(close(fd));
	assert_ok(mount(NULL, "flat", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL));
	assert_errno(open("flat/file", O_WRONLY), EROFS);
	assert_errno(open("flat/file", O_RDONLY | O_TRUNC), EROFS);
	assert_errno(access("flat/file", W_OK), EROFS);
	assert_errno(creat("flat/new", 0600), EROFS);
	assert_errno(mkdir("flat/file", 0700), EEXIST);
	assert_errno(unlink("flat/missing"), EROFS);
	assert_errno(rename("flat/file", "flat/new"), EROFS);
	assert_errno(link("flat/file", "flat/new"), EROFS);
	assert_errno(chmod("flat/file", 0600), EROFS);
	assert_errno(truncate("flat/file", 0), EROFS);
	write_file("source/file", "changed");
	assert_string_equal(read_file("flat/file"), "changed");
}

ISOLATED(a_namespace_can_be_bound_unless_it_would_hold_itself)
{
	struct stat bound;
	struct stat original;
	write_file("name", "");
	assert_int_equal(mount("/proc/self/ns/mnt", "name", NULL, MS_BIND, NULL), -1);
	assert_ok(mount("/proc/self/ns/user", "name", NULL, MS_BIND, NULL));
	assert_ok(stat("name", &bound));
	assert_ok(stat("/proc/self/ns/user", &original));
	assert_int_equal(bound.st_ino, original.st_ino);
}

static void bind_the_next_namespace(void)
{
	int outer = (int)assert_ok(open("/proc/self/ns/mnt", O_RDONLY));
	int here = (int)assert_ok(open(".", O_PATH));
	char inner[32];
	assert_ok(unshare(CLONE_NEWNS));
	mount_tmpfs("inside", 0, NULL);
	(void)snprintf(inner, sizeof inner, "/proc/self/fd/%d",
		       open("/proc/self/ns/mnt", O_RDONLY));
	assert_ok(setns(outer, CLONE_NEWNS) | fchdir(here));
	assert_ok(mount(inner, "name", NULL, MS_BIND, NULL));
}

ISOLATED(a_bound_mount_namespace_outlives_its_tasks)
{
	// Linux numbers namespaces in order only on one CPU.
	cpu_set_t one;
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	assert_ok(sched_setaffinity(0, sizeof one, &one) | unshare(CLONE_NEWNS));
	write_file("name", "");
	assert_in_child(bind_the_next_namespace);
	assert_non_null(strstr(read_file("/proc/self/mountinfo"), " mnt:["));
	int bound = (int)assert_ok(open("name", O_RDONLY));
	assert_ok(unshare(CLONE_NEWNS));
	assert_null(strstr(read_file("/proc/self/mountinfo"), " mnt:["));
	assert_ok(setns(bound, CLONE_NEWNS));
	assert_non_null(strstr(read_file("/proc/self/mountinfo"), "/inside "));
}

ISOLATED(a_remount_holds_for_every_mount_of_the_filesystem)
{
	mount_tmpfs("one", 0, NULL);
	assert_ok(mkdir("other", 0755) | mount("one", "other", NULL, MS_BIND, NULL));
	int fd = (int)assert_ok(creat("other/file", 0600));
	assert_errno(mount(NULL, "one", NULL, MS_REMOUNT | MS_RDONLY, NULL), EBUSY);
	assert_ok(close(fd) | access("other/file", W_OK));
	assert_ok(mount(NULL, "one", NULL, MS_REMOUNT | MS_RDONLY, NULL));
	assert_errno(access("other/file", W_OK), EROFS);
	assert_non_null(
		strstr(read_file("/proc/self/mountinfo"), "/other rw,relatime - tmpfs scratch ro"));
	assert_ok(mount(NULL, "other", NULL, MS_REMOUNT, NULL) | unlink("other/file"));
	assert_errno(creat("one/file", 0600), EROFS);
	assert_errno(
		mount(NULL, "/proc", NULL, MS_REMOUNT | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL),
		EPERM);
}

ISOLATED(an_unused_mount_expires)
{
	mount_tmpfs("point", 0, NULL);
	for (int i = 0; i < 3; i++) {
		assert_ok(access("point", F_OK));
		assert_errno(umount2("point", MNT_EXPIRE), EAGAIN);
	}
	assert_ok(umount2("point", MNT_EXPIRE));
}

ISOLATED(a_mount_moves_but_not_into_itself)
{
	mount_tmpfs("from", 0, NULL);
	assert_ok(mkdir("from/below", 0755));
	assert_ok(mkdir("to", 0755));
	assert_errno(mount("from", "from/below", NULL, MS_MOVE, NULL), ELOOP);
	assert_ok(mount("from", "to", NULL, MS_MOVE, NULL));
	assert_ok(access("to/below", F_OK));
	assert_errno(access("from/below", F_OK), ENOENT);
}

ISOLATED(a_bind_mount_cannot_be_left_through_a_rename)
{
	mount_tmpfs("fs", 0, NULL);
	assert_ok(mkdir("fs/shown", 0755));
	assert_ok(mkdir("fs/shown/dir", 0755));
	assert_ok(mkdir("view", 0755));
	assert_ok(mount("fs/shown", "view", NULL, MS_BIND, NULL));
	int dir = (int)assert_ok(open("view/dir", O_PATH));
	assert_ok(rename("fs/shown/dir", "fs/dir"));
	assert_errno(openat(dir, "..", O_PATH), ENOENT);
}

static void in_a_less_privileged_namespace(void)
{
	enter_namespaces();
	assert_errno(umount("outer"), EINVAL);
	assert_errno(mount(NULL, "outer", NULL, MS_REMOUNT | MS_BIND, NULL), EPERM);
	assert_ok(mkdir("view", 0755));
	assert_errno(mount(".", "view", NULL, MS_BIND, NULL), EINVAL);
	assert_ok(mount("", "outer", "tmpfs", 0, NULL));
	write_file("outer/private", "");
}

ISOLATED(inherited_mounts_are_locked_and_new_ones_stay_private)
{
	mount_tmpfs("outer", MS_RDONLY, NULL);
	assert_in_child(in_a_less_privileged_namespace);
	assert_errno(access("outer/private", F_OK), ENOENT);
}

ISOLATED(chroot_hides_what_is_above)
{
	char text[4096];
	assert_ok(mkdir("jail", 0755));
	write_file("jail/file", "inside");
	assert_ok(chroot("jail"));
	assert_ok(syscall(SYS_getcwd, text, sizeof text));
	assert_memory_equal(text, "(unreachable)/", 14);
	assert_ok(chdir("/.."));
	assert_string_equal(read_file("../file"), "inside");
	assert_string_equal(getcwd(text, sizeof text), "/");
}

ISOLATED(pivot_root_swaps_the_roots)
{
	mount_tmpfs("new", 0, NULL);
	write_file("new/file", "inside");
	assert_errno(syscall(SYS_pivot_root, "new", "new/file"), ENOTDIR);
	assert_ok(chdir("new"));
	assert_ok(syscall(SYS_pivot_root, ".", "."));
	assert_ok(umount2(".", MNT_DETACH));
	assert_string_equal(read_file("/../file"), "inside");
	assert_errno(access("/proc", F_OK), ENOENT);
}

ISOLATED(mounts_are_listed_and_described)
{
	enum {
		NR_STATMOUNT = 457,
		NR_LISTMOUNT = 458,
		UNIQUE_ID = 0x4000,
		ASK_MOUNT_AND_TYPE = 0x22
	};
	mount_tmpfs("outer", 0, NULL);
	mount_tmpfs("outer/first", 0, NULL);
	mount_tmpfs("outer/second", 0, NULL);
	struct statx outer;
	assert_ok(statx(AT_FDCWD, "outer", 0, UNIQUE_ID, &outer));
	if (!(outer.stx_mask & UNIQUE_ID))
		skip_because("listmount needs Linux 6.8");
	uint64_t query[3] = { sizeof query, outer.stx_mnt_id, 0 };
	uint64_t ids[4];
	assert_int_equal(syscall(NR_LISTMOUNT, query, ids, 4, 0), 2);
	query[2] = ids[0];
	assert_int_equal(syscall(NR_LISTMOUNT, query, ids, 4, 0), 1);
	assert_int_equal(ids[0], ids[1]);

	struct {
		uint32_t before[9], type;
		uint64_t id, parent_id, after[57];
		char strings[64];
	} status;
	query[1] = ids[0];
	query[2] = ASK_MOUNT_AND_TYPE;
	assert_ok(syscall(NR_STATMOUNT, query, &status, sizeof status, 0));
	assert_int_equal(status.parent_id, outer.stx_mnt_id);
	assert_string_equal(status.strings + status.type, "tmpfs");
	assert_errno(syscall(NR_STATMOUNT, query, &status, 512, 0), EOVERFLOW);
}

static void filesystem_types_are_numbered(void **state)
{
	char name[64];
	long count = syscall(SYS_sysfs, 3);
	if (count < 0 && errno == ENOSYS)
		skip_because("this kernel was built without sysfs(2)");
	long index = assert_ok(syscall(SYS_sysfs, 1, "tmpfs"));
	assert_true(index < count);
	assert_ok(syscall(SYS_sysfs, 2, index, name));
	assert_string_equal(name, "tmpfs");
	assert_errno(syscall(SYS_sysfs, 2, count, name), EINVAL);
	assert_int_equal(syscall(SYS_sync), 0);
}

static void assert_often_no_link(const char *path)
{
	char target[8];
	for (int i = 0; i < 50; i++)
		assert_errno(readlink(path, target, sizeof target), EINVAL);
}

ISOLATED(readlink_notices_each_way_that_a_directory_can_go)
{
	char target[8];
	mount_tmpfs("root", 0, "mode=755");
	assert_ok(chroot("root") | chdir("/") | mkdir("/a", 0755) | mkdir("/a/bc", 0755));
	assert_often_no_link("/a/bc");
	assert_errno(readlink("/a/b", target, sizeof target), ENOENT);
	assert_errno(readlink("/a/bcd", target, sizeof target), ENOENT);
	assert_errno(readlink("", target, sizeof target), ENOENT);
	assert_errno(syscall(SYS_readlink, 8, target, sizeof target), EFAULT);
	assert_ok(rename("/a", "/z") | symlink("z", "/a"));
	assert_int_equal(readlink("/a", target, sizeof target), 1);

	assert_often_no_link("/a/bc");
	assert_ok(unlink("/a"));
	assert_errno(readlink("/a/bc", target, sizeof target), ENOENT);

	assert_often_no_link("/z/bc");
	assert_ok(mount("cover", "/z", "tmpfs", 0, NULL));
	assert_errno(readlink("/z/bc", target, sizeof target), ENOENT);
	assert_ok(mkdir("/z/d", 0755));
	assert_often_no_link("/z/d");
	assert_ok(umount("/z"));
	assert_errno(readlink("/z/d", target, sizeof target), ENOENT);

	pid_t child = fork_child();
	if (child == 0) {
		assert_often_no_link("/z/bc");
		assert_ok(mkfifo("/ready", 0600));
		while (readlink("/z/bc", target, sizeof target) < 0 && errno == EINVAL)
			;
		_exit(errno);
	}
	while (access("/ready", F_OK) < 0)
		sleep_ms(1);
	assert_ok(rmdir("/z/bc"));
	assert_exits(child, ENOENT);

	assert_often_no_link("/z");
	assert_ok(chroot("/z") | mkdir("/e", 0755));
	assert_errno(readlink("/z", target, sizeof target), ENOENT);

	assert_ok(syscall(SYS_capset, (int[]){ _LINUX_CAPABILITY_VERSION_3, 0 }, (int[6]){ 0 }));
	assert_often_no_link("/e");
	assert_ok(chmod("/", 0600));
	assert_errno(readlink("/e", target, sizeof target), EACCES);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_ON_EACH_FS(a_mount_covers_its_point_until_it_is_gone),
		TEST_IN_TMP(a_tmpfs_keeps_to_its_size),
		TEST_IN_TMP(a_tmpfs_counts_what_a_mapping_fills),
		TEST_IN_TMP(readlink_notices_each_way_that_a_directory_can_go),
		TEST_IN_TMP(a_read_only_bind_refuses_every_change),
		TEST_IN_TMP(a_namespace_can_be_bound_unless_it_would_hold_itself),
		TEST_IN_TMP(a_bound_mount_namespace_outlives_its_tasks),
		TEST_IN_TMP(a_remount_holds_for_every_mount_of_the_filesystem),
		TEST_IN_TMP(an_unused_mount_expires),
		TEST_IN_TMP(a_mount_moves_but_not_into_itself),
		TEST_IN_TMP(a_bind_mount_cannot_be_left_through_a_rename),
		TEST_IN_TMP(inherited_mounts_are_locked_and_new_ones_stay_private),
		TEST_ON_EACH_FS(chroot_hides_what_is_above),
		TEST_IN_TMP(pivot_root_swaps_the_roots),
		TEST_IN_TMP(mounts_are_listed_and_described),
		cmocka_unit_test(filesystem_types_are_numbered),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// A stat that has been asked many times still depends on who asks, and on what is mounted.
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/in_child.h"

static char outer[4096], inner[4200];

static void make_directories(void)
{
	assert_non_null(realpath(".", outer));
	(void)snprintf(inner, sizeof inner, "%s/inner", outer);
	assert_ok(mkdir(inner, 0755));
}

static struct stat stat_often(const char *path)
{
	struct stat status;
	for (int i = 0; i < 200; i++)
		assert_ok(stat(path, &status));
	return status;
}

IN_CHILD_AFTER(make_directories(), bad_arguments_fail_all_the_same)
{
	struct stat status = stat_often(inner);
	void *sealed = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_errno(stat(inner, sealed), EFAULT);
	assert_errno(stat((char *)8, &status), EFAULT);
	assert_errno(fstatat(AT_FDCWD, inner, &status, AT_REMOVEDIR), EINVAL);
	assert_ok(fstatat(-1, inner, &status, 0));
}

IN_CHILD_AFTER(make_directories(), it_follows_namespaces_mounts_roots_and_rights)
{
	char map[32];
	(void)snprintf(map, sizeof map, "7 %u 1", geteuid());
	struct stat status = stat_often(inner);
	if (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
		skip_because("user namespaces are not available");
	assert_int_equal(stat_often(inner).st_uid, 65534);
	write_file("/proc/self/uid_map", map);
	assert_int_equal(stat_often(inner).st_uid, 7);
	(void)snprintf(map, sizeof map, "7 %lu 1", (unsigned long)status.st_gid);
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/gid_map", map);
	assert_int_equal(stat_often(inner).st_gid, 7);

	assert_ok(mount("cover", inner, "tmpfs", 0, NULL));
	assert_int_not_equal(stat_often(inner).st_dev, status.st_dev);
	assert_ok(umount(inner));
	stat_often(inner);
	assert_ok(chroot(outer));
	assert_errno(stat(inner, &status), ENOENT);

	assert_ok(chmod("/", 0));
	stat_often("/inner");
	assert_ok(syscall(SYS_capset, (int[]){ _LINUX_CAPABILITY_VERSION_3, 0 }, (int[6]){ 0 }));
	assert_errno(stat("/inner", &status), EACCES);
	assert_ok(chmod("/", 0700));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_ON_EACH_FS(bad_arguments_fail_all_the_same),
		TEST_ON_EACH_FS(it_follows_namespaces_mounts_roots_and_rights),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// The mount calls that work on descriptors: fsopen, open_tree and their family.
#include <string.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "tests/support/isolated.h"

enum { FROM_FD = MOVE_MOUNT_F_EMPTY_PATH, BENEATH = 0x200 };

static int context_for_tmpfs(void)
{
	return (int)assert_ok(fsopen("tmpfs", FSOPEN_CLOEXEC));
}

static int detached_tmpfs(void)
{
	int context = context_for_tmpfs();
	assert_ok(fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0));
	return (int)assert_ok(fsmount(context, 0, 0));
}

static struct statvfs status_of(const char *path)
{
	struct statvfs status;
	assert_ok(statvfs(path, &status));
	return status;
}

ISOLATED(a_filesystem_is_configured_made_and_mounted_in_turn)
{
	char byte;
	assert_errno(fsopen("nosuchfs", 0), ENODEV);
	int context = context_for_tmpfs();
	assert_errno(read(context, &byte, 1), ENODATA);
	char message[99] = "";
	assert_errno(syscall(SYS_fsconfig, context, FSCONFIG_SET_FLAG, "colour", NULL, 0), EINVAL);
	assert_ok(read(context, message, sizeof message - 1));
	assert_memory_equal(message, "e tmpfs: ", 9);
	assert_non_null(strstr(message, "'colour'"));
	assert_errno(read(context, &byte, 1), ENODATA);
	assert_errno(fsconfig(context, FSCONFIG_SET_STRING, "colour", "red", 0), EINVAL);
	assert_errno(fsconfig(context, FSCONFIG_SET_STRING, "size", "8k,mode=0", 0), EINVAL);
	assert_errno(fsconfig(context, FSCONFIG_SET_FD, "size", NULL, 999), EBADF);
	assert_errno(fsconfig(context, 99, NULL, NULL, 0), EOPNOTSUPP);
	assert_ok(fsconfig(context, FSCONFIG_SET_STRING, "size", "8k", 0));
	assert_ok(fsconfig(context, FSCONFIG_SET_STRING, "source", "mine", 0));
	assert_errno(fsconfig(context, FSCONFIG_SET_STRING, "source", "other", 0), EINVAL);
	assert_errno(fsmount(context, 0, 0), EINVAL);
	assert_ok(fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0));
	assert_errno(fsconfig(context, FSCONFIG_SET_FLAG, "ro", NULL, 0), EBUSY);
	assert_errno(fsmount(context, 0, MOUNT_ATTR__ATIME), EINVAL);
	int tree = (int)assert_ok(fsmount(context, 0, MOUNT_ATTR_NOEXEC | MOUNT_ATTR_NOATIME));
	assert_ok(mkdirat(tree, "early", 0755) | mkdir("point", 0755));
	assert_ok(move_mount(tree, "", AT_FDCWD, "point", FROM_FD));
	assert_ok(close(tree) | access("point/early", F_OK));
	assert_non_null(strstr(read_file("/proc/self/mountinfo"),
			       "/point rw,noexec,noatime - tmpfs mine rw,size=8k"));
	assert_ok(umount("point"));
}

ISOLATED(a_picked_filesystem_is_reconfigured)
{
	mount_tmpfs("point", 0, "size=8k");
	assert_ok(mkdir("point/below", 0755));
	assert_errno(fspick(AT_FDCWD, "point/below", 0), EINVAL);
	int context = (int)assert_ok(fspick(AT_FDCWD, "point", 0));
	assert_errno(fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0), EBUSY);
	assert_ok(fsconfig(context, FSCONFIG_SET_STRING, "size", "16k", 0));
	assert_ok(fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0));
	assert_ok(fsconfig(context, FSCONFIG_SET_FLAG, "ro", NULL, 0));
	assert_ok(fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0));
	assert_int_equal(status_of("point").f_blocks, 4);
	assert_errno(rmdir("point/below"), EROFS);
}

ISOLATED(a_cloned_tree_is_changed_whole_or_not_at_all)
{
	mount_tmpfs("source", 0, NULL);
	mount_tmpfs("source/inner", 0, NULL);
	assert_errno(open_tree(AT_FDCWD, "source", AT_RECURSIVE), EINVAL);
	int tree = (int)assert_ok(open_tree(AT_FDCWD, "source", OPEN_TREE_CLONE | AT_RECURSIVE));
	int file = (int)assert_ok(openat(tree, "inner/file", O_WRONLY | O_CREAT, 0600));
	struct mount_attr attr = { .attr_set = MOUNT_ATTR_RDONLY };
	unsigned all = AT_EMPTY_PATH | AT_RECURSIVE;
	assert_errno(mount_setattr(tree, "", all, &attr, sizeof attr), EBUSY);
	assert_errno(mount_setattr(tree, "inner", 0, &attr, sizeof attr), EINVAL);
	assert_ok(mkdirat(tree, "still writable", 0755) | close(file));
	attr.attr_set |= MOUNT_ATTR_NOATIME;
	assert_errno(mount_setattr(tree, "", all, &attr, sizeof attr), EINVAL);
	attr.attr_clr = MOUNT_ATTR__ATIME;
	attr.propagation = MS_SHARED;
	assert_ok(mount_setattr(tree, "", all, &attr, sizeof attr));
	assert_ok(mkdir("view", 0755) | move_mount(tree, "", AT_FDCWD, "view", FROM_FD));
	assert_int_equal(status_of("view/inner").f_flag, ST_RDONLY | ST_NOATIME);
	assert_int_equal(status_of("source/inner").f_flag, ST_RELATIME);
	assert_non_null(
		strstr(read_file("/proc/self/mountinfo"), "/view/inner ro,noatime shared:"));
}

ISOLATED(a_tree_that_was_never_attached_ends_with_its_descriptor)
{
	int tree = detached_tmpfs();
	int inside = (int)assert_ok(openat(tree, ".", O_PATH));
	assert_ok(close(tree) | mkdirat(inside, "usable", 0755) | mkdir("point", 0755));
	assert_errno(move_mount(inside, "", AT_FDCWD, "point", FROM_FD), EINVAL);
}

ISOLATED(a_mount_goes_beneath_another_or_joins_its_group)
{
	mount_tmpfs("base", 0, NULL);
	mount_tmpfs("base/point", 0, NULL);
	write_file("base/point/old", "");
	int tree = detached_tmpfs();
	assert_ok(mkdirat(tree, "new", 0755));
	if (move_mount(tree, "", AT_FDCWD, "base/point", FROM_FD | BENEATH) < 0 && errno == EINVAL)
		skip_because("MOVE_MOUNT_BENEATH needs Linux 6.5");
	assert_ok(access("base/point/old", F_OK));
	assert_ok(umount("base/point") | access("base/point/new", F_OK));

	assert_ok(mkdir("twin", 0755) | mount("base", "twin", NULL, MS_BIND, NULL));
	assert_errno(move_mount(AT_FDCWD, "base", AT_FDCWD, "twin", MOVE_MOUNT_SET_GROUP), EINVAL);
	assert_ok(mount(NULL, "base", NULL, MS_SHARED, NULL));
	assert_ok(move_mount(AT_FDCWD, "base", AT_FDCWD, "twin", MOVE_MOUNT_SET_GROUP));
	mount_tmpfs("twin/sent", MS_NOEXEC, NULL);
	assert_true(status_of("base/sent").f_flag & ST_NOEXEC);
}

ISOLATED(the_mounts_of_another_namespace_are_listed)
{
	skip_on_linux_before("7.3", "lack this listing, or end it with another mount");
	enum { NR_STATMOUNT = 457, NR_LISTMOUNT = 458, ROOM = 4096 };
	static uint64_t ids[ROOM];
	uint64_t query[4] = { sizeof query, UINT64_MAX }, status[64];
	int other = (int)assert_ok(open("/proc/self/ns/mnt", O_RDONLY));
	assert_ok(ioctl(other, _IOR(0xb7, 5, uint64_t), &query[3]));
	mount_tmpfs("point", 0, NULL);
	uint64_t newest = ids[assert_ok(syscall(NR_LISTMOUNT, query, ids, ROOM, 0)) - 1];
	assert_ok(unshare(CLONE_NEWNS) | umount("point"));
	long count = assert_ok(syscall(NR_LISTMOUNT, query, ids, ROOM, 0));
	assert_int_equal(ids[count - 1], newest);
	query[1] = newest;
	assert_ok(syscall(NR_STATMOUNT, query, status, sizeof status, 0));
	enter_user_and_mount_namespaces();
	assert_int_equal(syscall(NR_STATMOUNT, query, status, sizeof status, 0), -1);
	assert_errno(syscall(NR_LISTMOUNT, query, ids, ROOM, 0), ENOENT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_IN_TMP(a_filesystem_is_configured_made_and_mounted_in_turn),
		TEST_IN_TMP(a_picked_filesystem_is_reconfigured),
		TEST_IN_TMP(a_cloned_tree_is_changed_whole_or_not_at_all),
		TEST_IN_TMP(a_tree_that_was_never_attached_ends_with_its_descriptor),
		TEST_IN_TMP(a_mount_goes_beneath_another_or_joins_its_group),
		TEST_IN_TMP(the_mounts_of_another_namespace_are_listed),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

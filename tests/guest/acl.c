// Access control lists.
#include <fcntl.h>
#include <grp.h>
#include <linux/posix_acl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/support/guest.h"

#define ACCESS "system.posix_acl_access"
#define DEFAULT "system.posix_acl_default"
#define NO_ID UINT32_MAX
enum { USER = 4001, STRANGER = 4002, TEAM = 4003, CLUB = 4004, LONG_LIST = 200 };

struct list {
	uint32_t version;
	struct entry {
		uint16_t tag, permissions;
		uint32_t id;
	} entries[LONG_LIST];
};

#define OWNER(permissions)                       \
	{                                        \
		ACL_USER_OBJ, permissions, NO_ID \
	}
#define GROUP(permissions)                        \
	{                                         \
		ACL_GROUP_OBJ, permissions, NO_ID \
	}
#define MASK(permissions)                    \
	{                                    \
		ACL_MASK, permissions, NO_ID \
	}
#define OTHER(permissions)                    \
	{                                     \
		ACL_OTHER, permissions, NO_ID \
	}
#define LIST(...) (&(struct list){ 2, { __VA_ARGS__ } })

static size_t size_of(const struct list *list)
{
	size_t count = 0;
	while (count < LONG_LIST && list->entries[count].tag)
		count++;
	return sizeof list->version + count * sizeof list->entries[0];
}

static int set(const char *path, const char *name, const struct list *list)
{
	return lsetxattr(path, name, list, size_of(list), 0);
}

static void assert_list(const char *path, const char *name, const struct list *expected)
{
	struct list found;
	assert_int_equal(getxattr(path, name, &found, sizeof found), size_of(expected));
	assert_memory_equal(&found, expected, size_of(expected));
}

static mode_t mode_of(const char *path)
{
	struct stat status;
	assert_ok(stat(path, &status));
	return status.st_mode & ALLPERMS;
}

static void prepare(void)
{
	skip_unless_root();
	assert_ok(chmod(".", 0755));
	write_file("file", "text");
	if (getxattr("file", ACCESS, NULL, 0) < 0 && errno == EOPNOTSUPP)
		skip_because("the filesystem has no access control lists");
}

// What access(2) grants to a user who is in TEAM and one more group, as R_OK, W_OK and X_OK.
static int rights_of(uid_t user, gid_t group, const char *path)
{
	pid_t child = fork_child();
	if (child)
		return wait_status_of(child) >> 8;
	assert_ok(setgroups(1, &group) ?: setgid(TEAM) ?: setuid(user));
	int rights = 0;
	for (int right = X_OK; right <= R_OK; right *= 2)
		rights |= access(path, right) == 0 ? right : 0;
	_exit(rights);
}

static void a_users_entry_decides_within_the_mask(void **state)
{
	prepare();
	assert_ok(set("file", ACCESS,
		      LIST(OWNER(6), { ACL_USER, 0, USER }, GROUP(4), MASK(4), OTHER(4))));
	assert_int_equal(rights_of(USER, TEAM, "file"), 0);
	assert_int_equal(rights_of(STRANGER, TEAM, "file"), R_OK);
	assert_ok(set("file", ACCESS,
		      LIST(OWNER(6), { ACL_USER, 7, USER }, GROUP(0), MASK(6), OTHER(0))));
	assert_int_equal(mode_of("file"), 0660);
	assert_int_equal(rights_of(USER, TEAM, "file"), R_OK | W_OK);
	assert_int_equal(rights_of(STRANGER, 0, "file"), 0);
	assert_ok(chmod("file", 0740));
	assert_list("file", ACCESS,
		    LIST(OWNER(7), { ACL_USER, 7, USER }, GROUP(0), MASK(4), OTHER(0)));
	assert_int_equal(rights_of(USER, TEAM, "file"), R_OK);
	assert_ok(removexattr("file", ACCESS));
	assert_int_equal(rights_of(USER, TEAM, "file"), 0);
}

static void any_group_grants_and_then_the_others_entry_does_not(void **state)
{
	prepare();
	assert_ok(set("file", ACCESS,
		      LIST(OWNER(6), GROUP(0), { ACL_GROUP, 4, TEAM }, { ACL_GROUP, 2, CLUB },
			   MASK(7), OTHER(7))));
	assert_int_equal(rights_of(USER, TEAM, "file"), R_OK);
	assert_int_equal(rights_of(USER, CLUB, "file"), R_OK | W_OK);
}

static void a_long_list_bars_the_way_through_a_directory(void **state)
{
	prepare();
	assert_ok(mkdir("dir", 0755) ?: rename("file", "dir/file"));
	assert_int_equal(rights_of(USER, TEAM, "dir/file"), R_OK);
	struct list *list = LIST(OWNER(7), [LONG_LIST - 3] = GROUP(5), MASK(5), OTHER(5));
	for (uint32_t i = 1; i < LONG_LIST - 3; i++)
		list->entries[i] = (struct entry){ ACL_USER, 4, USER + i - (LONG_LIST - 4) };
	assert_ok(set("dir", ACCESS, list));
	assert_list("dir", ACCESS, list);
	assert_int_equal(rights_of(USER, TEAM, "dir/file"), 0);
	assert_int_equal(rights_of(STRANGER, TEAM, "dir/file"), R_OK);
}

static void a_default_list_is_inherited_in_place_of_the_umask(void **state)
{
	prepare();
	struct list *defaults = LIST(OWNER(7), { ACL_USER, 7, USER }, GROUP(5), MASK(7), OTHER(0));
	assert_ok(set(".", DEFAULT, defaults));
	mode_t old = umask(077);
	assert_ok(mkdir("dir", 0777) ?: mknod("dir/new", S_IFREG | 0666, 0) ?: symlink("new", "dir/link"));
	int nameless = (int)assert_ok(open("dir", O_TMPFILE | O_RDWR, 0640));
	assert_ok(set(".", DEFAULT, LIST(OWNER(7), GROUP(7), OTHER(4))) ?: mkfifo("plain", 0666));
	assert_ok(removexattr(".", DEFAULT) ?: mkfifo("masked", 0666));
	umask(old);
	assert_list("dir", DEFAULT, defaults);
	assert_list("dir", ACCESS, defaults);
	assert_list("dir/new", ACCESS,
		    LIST(OWNER(6), { ACL_USER, 7, USER }, GROUP(5), MASK(6), OTHER(0)));
	assert_int_equal(rights_of(USER, TEAM, "dir/new"), R_OK | W_OK);
	assert_int_equal(fgetxattr(nameless, ACCESS, NULL, 0), size_of(defaults));
	assert_int_equal(mode_of("plain"), 0664);
	assert_errno(getxattr("plain", ACCESS, NULL, 0), ENODATA);
	assert_int_equal(mode_of("masked"), 0600);
	char names[100];
	long len = assert_ok(listxattr("dir", names, sizeof names));
	assert_true(memmem(names, (size_t)len, ACCESS, sizeof ACCESS) &&
		    memmem(names, (size_t)len, DEFAULT, sizeof DEFAULT));
	assert_ok(close(nameless));
}

static void a_list_that_a_mode_can_say_becomes_the_mode(void **state)
{
	prepare();
	assert_ok(chmod("file", 01600));
	assert_ok(set("file", ACCESS, LIST(OWNER(6), GROUP(0), MASK(4), OTHER(0))));
	assert_errno(getxattr("file", ACCESS, &(uint32_t){ 0 }, 4), ERANGE);
	assert_ok(set("file", ACCESS, LIST(OWNER(7), GROUP(5), OTHER(1))));
	assert_int_equal(mode_of("file"), 01751);
	assert_errno(getxattr("file", ACCESS, NULL, 0), ENODATA);
	assert_ok(removexattr("file", ACCESS));
}

static void bad_lists_and_strangers_are_refused(void **state)
{
	prepare();
	struct list *good = LIST(OWNER(6), GROUP(4), OTHER(4));
	assert_errno(set("file", ACCESS, LIST(OWNER(6), OTHER(4))), EINVAL);
	assert_errno(set("file", ACCESS, LIST(GROUP(4), OWNER(6), OTHER(4))), EINVAL);
	assert_errno(set("file", ACCESS, LIST(OWNER(6), OWNER(6), GROUP(4), OTHER(4))), EINVAL);
	assert_errno(set("file", ACCESS, LIST(OWNER(8), GROUP(4), OTHER(4))), EINVAL);
	assert_errno(set("file", ACCESS, LIST(OWNER(6), { 3 }, GROUP(4), OTHER(4))), EINVAL);
	assert_errno(set("file", ACCESS, LIST(OWNER(6), { ACL_USER, 4, USER }, GROUP(4), OTHER(4))),
		     EINVAL);
	assert_errno(set("file", ACCESS,
			 LIST(OWNER(6), { ACL_USER, 4, NO_ID }, GROUP(4), MASK(4), OTHER(4))),
		     EINVAL);
	assert_errno(setxattr("file", ACCESS, good, size_of(good) - 1, 0), EINVAL);
	assert_errno(setxattr("file", ACCESS, &(uint32_t){ 1 }, 4, 0), EOPNOTSUPP);
	assert_errno(set("file", DEFAULT, good), EACCES);
	assert_ok(symlink("file", "link"));
	assert_errno(set("link", ACCESS, good), EOPNOTSUPP);
	pid_t child = fork_child();
	if (!child) {
		assert_ok(setuid(USER));
		assert_errno(set("file", ACCESS, good), EPERM);
		assert_errno(removexattr("file", ACCESS), EPERM);
		_exit(0);
	}
	assert_exits(child, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_ON_EACH_FS(a_users_entry_decides_within_the_mask),
		TEST_ON_EACH_FS(any_group_grants_and_then_the_others_entry_does_not),
		TEST_ON_EACH_FS(a_long_list_bars_the_way_through_a_directory),
		TEST_ON_EACH_FS(a_default_list_is_inherited_in_place_of_the_umask),
		TEST_ON_EACH_FS(a_list_that_a_mode_can_say_becomes_the_mode),
		TEST_ON_EACH_FS(bad_lists_and_strangers_are_refused),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

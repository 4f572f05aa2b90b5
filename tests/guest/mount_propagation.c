// Shared, slave and unbindable mounts.
#include <stdlib.h>
#include <sys/syscall.h>

#include "tests/support/isolated.h"

static void make(const char *path, unsigned long kind)
{
	assert_ok(mount(NULL, path, NULL, kind, NULL));
}

static void bind(const char *from, const char *to, unsigned long kind)
{
	assert_ok(mkdir(to, 0755) | mount(from, to, NULL, MS_BIND | MS_REC, NULL));
	if (kind)
		make(to, kind);
}

// The optional fields of the last mount at `point` in mountinfo, or NULL if there is none.
static const char *tags_of(const char *point)
{
	static char found[128];
	char wanted[4096], *cwd = get_current_dir_name();
	(void)snprintf(wanted, sizeof wanted, " %s/%s r", cwd, point);
	free(cwd);
	const char *last = NULL;
	for (const char *at = read_file("/proc/self/mountinfo"); (at = strstr(at, wanted)); at++)
		last = strchr(at + strlen(wanted), ' ');
	if (last)
		(void)snprintf(found, sizeof found, "%.*s", (int)(strstr(last, " - ") - last),
			       last);
	return last ? found : NULL;
}

// The number after a tag such as "shared:", or 0.
static long tag_of(const char *point, const char *tag)
{
	const char *tags = tags_of(point);
	assert_non_null(tags);
	const char *at = strstr(tags, tag);
	return at ? strtol(at + strlen(tag), NULL, 10) : 0;
}

static void mount_shared(const char *path)
{
	mount_tmpfs(path, 0, NULL);
	make(path, MS_SHARED);
}

ISOLATED(peers_and_slaves_receive_and_only_peers_send)
{
	mount_shared("a");
	bind("a", "peer", 0);
	bind("a", "slave", MS_SLAVE);
	bind("a", "private", MS_PRIVATE);
	mount_tmpfs("peer/x", 0, NULL);
	assert_true(tag_of("a/x", "shared:") != tag_of("a", "shared:"));
	assert_int_equal(tag_of("a/x", "shared:"), tag_of("peer/x", "shared:"));
	assert_int_equal(tag_of("a/x", "shared:"), tag_of("slave/x", "master:"));
	assert_int_equal(tag_of("slave/x", "shared:"), 0);
	assert_null(tags_of("private/x"));
	mount_tmpfs("slave/y", 0, NULL);
	assert_string_equal(tags_of("slave/y"), "");
	assert_null(tags_of("a/y"));

	int held = (int)assert_ok(open("slave/x", O_PATH));
	assert_errno(umount("a/x"), EBUSY);
	assert_ok(close(held) | umount("a/x"));
	assert_null(tags_of("peer/x"));
	assert_null(tags_of("slave/x"));
}

ISOLATED(a_chain_of_slaves_passes_over_a_link_that_cannot_see)
{
	mount_shared("a");
	assert_ok(mkdir("a/part", 0755));
	bind("a", "b", MS_SLAVE);
	make("b", MS_SHARED);
	bind("b", "c", MS_SLAVE);
	bind("b/part", "narrow", 0);
	assert_ok(umount("b"));
	mount_tmpfs("a/x", 0, NULL);
	assert_int_equal(tag_of("c/x", "master:"), tag_of("a/x", "shared:"));
	mount_tmpfs("a/part/y", 0, NULL);
	assert_int_equal(tag_of("narrow/y", "master:"), tag_of("a/part/y", "shared:"));
	assert_int_equal(tag_of("c/part/y", "master:"), tag_of("narrow/y", "shared:"));
	make("narrow", MS_PRIVATE);
	assert_int_equal(tag_of("c", "master:"), tag_of("a", "shared:"));
}

ISOLATED(a_received_mount_goes_beneath_one_that_is_there)
{
	mount_shared("a");
	bind("a", "slave", MS_SLAVE);
	mount_tmpfs("slave/x", 0, NULL);
	write_file("slave/x/own", "");
	assert_ok(mount("", "a/x", "tmpfs", 0, NULL) | access("slave/x/own", F_OK));
	assert_ok(umount("a/x") | access("slave/x/own", F_OK) | umount("slave/x"));
	assert_null(tags_of("slave/x"));
}

ISOLATED(a_received_mount_stays_while_another_is_inside_it)
{
	mount_shared("a");
	bind("a", "slave", MS_SLAVE);
	mount_tmpfs("a/x", 0, NULL);
	mount_tmpfs("a/x/both", 0, NULL);
	mount_tmpfs("slave/x/own", 0, NULL);
	write_file("a/x/both/file", "");
	int detached = (int)assert_ok(open("a/x", O_PATH));
	assert_ok(umount2("a/x", MNT_DETACH));
	assert_errno(faccessat(detached, "both/file", F_OK, 0), ENOENT);
	assert_string_equal(tags_of("slave/x"), "");
	assert_null(tags_of("slave/x/both"));
}

ISOLATED(moves_and_binds_obey_the_kinds_of_both_ends)
{
	mount_shared("a");
	bind("a", "peer", 0);
	mount_tmpfs("tree", 0, NULL);
	mount_tmpfs("tree/once", 0, NULL);
	make("tree/once", MS_UNBINDABLE);
	assert_string_equal(tags_of("tree/once"), " unbindable");
	assert_ok(mkdir("a/x", 0755));
	assert_errno(mount("tree/once", "a/x", NULL, MS_BIND, NULL), EINVAL);
	assert_errno(mount("tree", "a/x", NULL, MS_MOVE, NULL), EINVAL);
	bind("tree", "copy", 0);
	assert_null(tags_of("copy/once"));
	make("tree", MS_PRIVATE | MS_REC);
	assert_ok(mount("tree", "a/x", NULL, MS_MOVE, NULL));
	assert_int_equal(tag_of("a/x/once", "shared:"), tag_of("peer/x/once", "shared:"));
	assert_true(tag_of("a/x/once", "shared:"));
	assert_errno(mount("a/x", "tree", NULL, MS_MOVE, NULL), EINVAL);
	assert_errno(mount(NULL, "a", NULL, MS_SHARED | MS_SLAVE, NULL), EINVAL);
	assert_errno(syscall(SYS_pivot_root, "a", "a"), EINVAL);
	make("a/x", MS_PRIVATE);
	assert_errno(syscall(SYS_pivot_root, "a/x", "a/x"), EINVAL);
}

static void mount_in_a_copy(void)
{
	assert_ok(unshare(CLONE_NEWNS));
	mount_tmpfs("a/x", 0, NULL);
}

ISOLATED(a_copied_namespace_sends_and_its_end_unmounts_nothing)
{
	mount_shared("a");
	assert_in_child(mount_in_a_copy);
	assert_true(tag_of("a/x", "shared:"));
}

static int to_parent[2], to_child[2];

static void take_turns(const int to[2], const int from[2])
{
	char byte = 0;
	assert_int_equal(write(to[1], &byte, 1), 1);
	assert_int_equal(read(from[0], &byte, 1), 1);
}

static pid_t start_partner(void (*body)(void))
{
	char byte;
	assert_ok(pipe(to_parent) | pipe(to_child));
	pid_t child = start_child(body);
	assert_ok(close(to_parent[1]));
	assert_int_equal(read(to_parent[0], &byte, 1), 1);
	return child;
}

static void finish_partner(pid_t child)
{
	assert_int_equal(write(to_child[1], "", 1), 1);
	assert_exits(child, 0);
}

static void receive_with_fewer_rights(void)
{
	long group = tag_of("a", "shared:");
	enter_user_and_mount_namespaces();
	assert_ok(close(to_child[1]));
	assert_int_equal(tag_of("a", "master:"), group);
	assert_int_equal(tag_of("a", "propagate_from:"), 0);
	take_turns(to_parent, to_child);
	assert_errno(umount("a/x/inner"), EINVAL);
	assert_errno(mount(NULL, "a/x", NULL, MS_REMOUNT | MS_BIND, NULL), EPERM);
	int detached = (int)assert_ok(open("a/x", O_PATH));
	assert_ok(umount2("a/x", MNT_DETACH));
	assert_errno(faccessat(detached, "inner/covered", F_OK, 0), ENOENT);
	assert_null(tags_of("a/old"));
}

ISOLATED(what_a_less_privileged_namespace_receives_is_locked)
{
	mount_shared("a");
	mount_tmpfs("a/old", 0, NULL);
	pid_t child = start_partner(receive_with_fewer_rights);
	mount_tmpfs("tree", MS_NOEXEC, NULL);
	assert_ok(mkdir("tree/inner", 0755));
	write_file("tree/inner/covered", "");
	assert_ok(mount("", "tree/inner", "tmpfs", 0, NULL));
	bind("tree", "a/x", 0);
	assert_ok(umount("a/old"));
	finish_partner(child);
	assert_non_null(tags_of("a/x/inner"));
}

static void mount_on_names_that_will_go(void)
{
	assert_ok(unshare(CLONE_NEWNS) | close(to_child[1]));
	mount_tmpfs("removed", 0, NULL);
	mount_tmpfs("renamed", 0, NULL);
	mount_tmpfs("replaced", 0, NULL);
	assert_ok(mount("file", "file", NULL, MS_BIND, NULL));
	assert_errno(unlink("file"), EBUSY);
	take_turns(to_parent, to_child);
	assert_non_null(tags_of("new"));
	const char *gone[] = { "/removed", "/renamed", "/replaced", "/file" };
	for (int i = 0; i < 4; i++)
		assert_null(strstr(read_file("/proc/self/mountinfo"), gone[i]));
}

ISOLATED(a_mount_point_of_another_namespace_can_be_removed)
{
	write_file("file", "");
	pid_t child = start_partner(mount_on_names_that_will_go);
	assert_ok(rmdir("removed") | unlink("file") | rename("renamed", "new"));
	assert_ok(mkdir("other", 0755) | rename("other", "replaced"));
	finish_partner(child);
}

ISOLATED(mounts_that_double_meet_the_limit)
{
	mount_tmpfs("a", 0, NULL);
	long limit = strtol(read_file("/proc/sys/fs/mount-max"), NULL, 10), count = 1;
	if (limit != 100000)
		skip_because("fs.mount-max is not Linux's default");
	for (int result = 0; result == 0; count *= 2) {
		char name[32];
		(void)snprintf(name, sizeof name, "a/%ld", count);
		result = mkdir(name, 0755) ?: mount("a", name, NULL, MS_BIND | MS_REC, NULL);
	}
	assert_int_equal(errno, ENOSPC);
	assert_int_equal(count, 1 << 17);
	assert_ok(umount2("a", MNT_DETACH));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_IN_TMP(peers_and_slaves_receive_and_only_peers_send),
		TEST_IN_TMP(a_chain_of_slaves_passes_over_a_link_that_cannot_see),
		TEST_IN_TMP(a_received_mount_goes_beneath_one_that_is_there),
		TEST_IN_TMP(a_received_mount_stays_while_another_is_inside_it),
		TEST_IN_TMP(moves_and_binds_obey_the_kinds_of_both_ends),
		TEST_IN_TMP(a_copied_namespace_sends_and_its_end_unmounts_nothing),
		TEST_IN_TMP(what_a_less_privileged_namespace_receives_is_locked),
		TEST_ON_EACH_FS(a_mount_point_of_another_namespace_can_be_removed),
		TEST_IN_TMP(mounts_that_double_meet_the_limit),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

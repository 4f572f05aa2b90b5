// User and group ids, capabilities, and what exec does to them.
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/support/in_child.h"

#define BIT(capability) (1U << (capability))

static struct __user_cap_data_struct capabilities(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2];
	assert_ok(syscall(SYS_capget, &header, sets));
	return sets[0];
}

static long set_capabilities(unsigned effective, unsigned permitted, unsigned inheritable)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2] = { { effective, permitted, inheritable } };
	return syscall(SYS_capset, &header, sets);
}

static void assert_uids(uid_t real, uid_t effective, uid_t saved)
{
	uid_t ids[3];
	assert_ok(getresuid(&ids[0], &ids[1], &ids[2]));
	assert_memory_equal(ids, ((uid_t[]){ real, effective, saved }), sizeof ids);
	assert_int_equal(getuid(), real);
	assert_int_equal(geteuid(), effective);
}

AS_ROOT_IN_CHILD(setuid_by_root_is_for_good)
{
	assert_errno(setuid((uid_t)-1), EINVAL);
	assert_ok(setuid(7));
	assert_uids(7, 7, 7);
	assert_int_equal(capabilities().permitted, 0);
	assert_errno(setuid(0), EPERM);
	assert_errno(setgid(9), EPERM);
}

AS_ROOT_IN_CHILD(a_user_moves_only_among_its_own_ids)
{
	assert_ok(setresuid(1, 2, 3));
	assert_errno(setresuid(4, -1, -1), EPERM);
	assert_errno(setreuid(3, -1), EPERM);
	assert_errno(setuid(2), EPERM);
	assert_ok(setreuid(-1, 1));
	assert_uids(1, 1, 3);
	assert_ok(setuid(3));
	assert_ok(setreuid(3, 1));
	assert_uids(3, 1, 1);
}

AS_ROOT_IN_CHILD(group_ids_follow_the_same_rules)
{
	assert_ok(setgid(5));
	assert_ok(setresgid(-1, 6, 7));
	assert_ok(setuid(1));
	assert_errno(setregid(7, -1), EPERM);
	assert_ok(setregid(6, 7));
	gid_t ids[3];
	assert_ok(getresgid(&ids[0], &ids[1], &ids[2]));
	assert_memory_equal(ids, ((gid_t[]){ 6, 7, 7 }), sizeof ids);
	assert_int_equal(getgid(), 6);
	assert_int_equal(getegid(), 7);
}

AS_ROOT_IN_CHILD(capabilities_come_back_with_the_effective_uid)
{
	unsigned all = capabilities().effective;
	assert_ok(seteuid(1));
	assert_int_equal(capabilities().effective, 0);
	assert_int_equal(prctl(PR_GET_DUMPABLE), 0);
	assert_ok(seteuid(0));
	assert_int_equal(capabilities().effective, all);
}

AS_ROOT_IN_CHILD(filesystem_ids_own_new_files_and_give_the_old_value)
{
	assert_ok(chmod(".", 0777));
	assert_int_equal(setfsgid(8), 0);
	assert_int_equal(setfsuid(7), 0);
	assert_int_equal(setfsuid((uid_t)-1), 7);
	assert_false(capabilities().effective & BIT(CAP_CHOWN));
	write_file("mine", "");
	struct stat status;
	assert_ok(stat("mine", &status));
	assert_int_equal(status.st_uid, 7);
	assert_int_equal(status.st_gid, 8);
	assert_ok(setuid(1));
	assert_int_equal(setfsuid(2), 1);
	assert_int_equal(setfsuid(2), 1);
}

AS_ROOT_IN_CHILD(groups_come_back_sorted)
{
	gid_t given[100], found[100];
	for (int i = 0; i < 100; i++)
		given[i] = (gid_t)(i * 37 % 100);
	assert_ok(setgroups(100, given));
	assert_int_equal(getgroups(0, NULL), 100);
	assert_errno(getgroups(99, found), EINVAL);
	assert_int_equal(getgroups(100, found), 100);
	for (int i = 0; i < 100; i++)
		assert_int_equal(found[i], i);
	assert_errno(syscall(SYS_setgroups, 65537, given), EINVAL);
	assert_ok(setuid(1));
	assert_errno(setgroups(0, NULL), EPERM);
}

static void capget_names_its_version(void **state)
{
	struct __user_cap_header_struct header = { 0 };
	struct __user_cap_data_struct sets[2];
	assert_errno(syscall(SYS_capget, &header, sets), EINVAL);
	assert_int_equal(header.version, _LINUX_CAPABILITY_VERSION_3);
	header.pid = INT32_MAX;
	assert_errno(syscall(SYS_capget, &header, sets), ESRCH);
	assert_errno(syscall(SYS_capset, &header, sets), EPERM);
}

AS_ROOT_IN_CHILD(capabilities_only_shrink)
{
	assert_ok(prctl(PR_CAPBSET_DROP, CAP_KILL));
	assert_int_equal(prctl(PR_CAPBSET_READ, CAP_KILL), 0);
	assert_errno(set_capabilities(0, 0, BIT(CAP_KILL)), EPERM);
	assert_ok(set_capabilities(0, BIT(CAP_CHOWN), 0));
	assert_errno(set_capabilities(BIT(CAP_FOWNER), BIT(CAP_CHOWN), 0), EPERM);
	assert_errno(set_capabilities(0, BIT(CAP_FOWNER), 0), EPERM);
	assert_errno(set_capabilities(0, 0, BIT(CAP_FOWNER)), EPERM);
	assert_errno(prctl(PR_CAPBSET_DROP, CAP_CHOWN), EPERM);
}

AS_ROOT_IN_CHILD(a_locked_securebit_stays)
{
	assert_ok(prctl(PR_SET_SECUREBITS, SECBIT_KEEP_CAPS | SECBIT_KEEP_CAPS_LOCKED));
	assert_errno(prctl(PR_SET_SECUREBITS, SECBIT_KEEP_CAPS_LOCKED), EPERM);
	assert_errno(prctl(PR_SET_KEEPCAPS, 0), EPERM);
	assert_ok(setuid(1));
	assert_true(capabilities().permitted & BIT(CAP_CHOWN));
}

static void make_probe(uid_t owner, mode_t mode)
{
	struct statvfs mount;
	assert_ok(statvfs(".", &mount));
	if (mount.f_flag & ST_NOSUID)
		skip_because("the working directory is mounted nosuid");
	int from = (int)assert_ok(open("/proc/self/exe", O_RDONLY));
	int to = (int)assert_ok(creat("probe", 0700));
	while (assert_ok(sendfile(to, from, NULL, 1 << 20)))
		continue;
	assert_ok(fchown(to, owner, owner));
	assert_ok(fchmod(to, mode));
	close(to);
	assert_ok(chmod(".", 0755));
}

// As "EUID EGID EFFECTIVE-CAPABILITIES AT_SECURE".
static void exec_probe_expecting(const char *expected)
{
	assert_ok(execl("./probe", "probe", expected, NULL));
}

static int probe(const char *expected)
{
	char found[64];
	snprintf(found, sizeof found, "%d %d %x %lu", geteuid(), getegid(),
		 capabilities().effective, getauxval(AT_SECURE));
	if (strcmp(found, expected) == 0)
		return 0;
	fprintf(stderr, "expected %s, found %s\n", expected, found);
	return 1;
}

AS_ROOT_IN_CHILD(set_id_bits_change_the_effective_ids)
{
	make_probe(9, 06755);
	assert_ok(setuid(1));
	exec_probe_expecting("9 9 0 1");
}

AS_ROOT_IN_CHILD(no_new_privs_disarms_set_id_bits)
{
	make_probe(0, 04755);
	assert_ok(setgid(1));
	assert_ok(setuid(1));
	assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	exec_probe_expecting("1 1 0 0");
}

AS_ROOT_IN_CHILD(an_unprivileged_tracer_disarms_set_id_bits)
{
	make_probe(0, 04755);
	assert_ok(setgid(1));
	assert_ok(setuid(1));
	pid_t child = fork_child();
	if (!child) {
		assert_ok(ptrace(PTRACE_TRACEME, 0, 0, 0));
		exec_probe_expecting("1 1 0 1");
	}
	assert_int_equal(wait_status_of(child) >> 8, SIGTRAP);
	assert_ok(ptrace(PTRACE_CONT, child, 0, 0));
	assert_exits(child, 0);
}

AS_ROOT_IN_CHILD(ambient_capabilities_survive_exec)
{
	make_probe(0, 0755);
	assert_ok(prctl(PR_SET_KEEPCAPS, 1));
	assert_ok(setuid(1));
	assert_errno(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_KILL, 0, 0), EPERM);
	assert_ok(set_capabilities(0, BIT(CAP_KILL), BIT(CAP_KILL)));
	assert_ok(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_KILL, 0, 0));
	exec_probe_expecting("1 0 20 0");
}

AS_ROOT_IN_CHILD(file_capabilities_are_granted)
{
	make_probe(0, 0755);
	struct vfs_cap_data granted = { VFS_CAP_REVISION_2 | VFS_CAP_FLAGS_EFFECTIVE,
					{ { .permitted = BIT(CAP_KILL) } } };
	assert_ok(setxattr("probe", "security.capability", &granted, sizeof granted, 0));
	assert_ok(setuid(1));
	exec_probe_expecting("1 0 20 1");
}

#define TEST_IN_OVERLAY(test) cmocka_unit_test_setup_teardown(test, enter_overlay_dir, leave_dir)

int main(int argc, char **argv)
{
	if (argc == 2)
		return probe(argv[1]);
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(setuid_by_root_is_for_good),
		cmocka_unit_test(a_user_moves_only_among_its_own_ids),
		cmocka_unit_test(group_ids_follow_the_same_rules),
		cmocka_unit_test(capabilities_come_back_with_the_effective_uid),
		TEST_IN_TMP(filesystem_ids_own_new_files_and_give_the_old_value),
		cmocka_unit_test(groups_come_back_sorted),
		cmocka_unit_test(capget_names_its_version),
		cmocka_unit_test(capabilities_only_shrink),
		cmocka_unit_test(a_locked_securebit_stays),
		TEST_IN_OVERLAY(set_id_bits_change_the_effective_ids),
		TEST_IN_OVERLAY(no_new_privs_disarms_set_id_bits),
		TEST_IN_OVERLAY(an_unprivileged_tracer_disarms_set_id_bits),
		TEST_IN_OVERLAY(ambient_capabilities_survive_exec),
		TEST_IN_OVERLAY(file_capabilities_are_granted),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// unshare, setns, user namespaces and /proc/PID/ns.
#include <fcntl.h>
#include <grp.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/in_child.h"

enum { SOMEONE = 1234, OVERFLOW_ID = 65534 };

static void unshare_or_skip(int flags)
{
	if (unshare(flags) < 0)
		skip_because("namespaces cannot be made here");
}

static long try_write(const char *path, const char *text)
{
	int fd = (int)assert_ok(open(path, O_WRONLY));
	long result = write(fd, text, strlen(text));
	int error = errno;
	close(fd);
	errno = error;
	return result;
}

static ino_t ino_of(const char *path)
{
	struct stat status;
	assert_ok(stat(path, &status));
	return status.st_ino;
}

static void assert_host_name(const char *expected)
{
	struct utsname names;
	assert_ok(uname(&names));
	assert_string_equal(names.nodename, expected);
}

static void become_someone(void)
{
	assert_ok(setgid(SOMEONE));
	assert_ok(setuid(SOMEONE));
	assert_ok(prctl(PR_SET_DUMPABLE, 1));
}

AS_ROOT_IN_CHILD(names_stay_in_their_namespace)
{
	struct utsname before, after;
	assert_ok(uname(&before));
	int outer = (int)assert_ok(open("/proc/self/ns/uts", O_RDONLY));
	unshare_or_skip(CLONE_NEWUTS);
	assert_ok(sethostname("inner", 5));
	assert_ok(setdomainname("realm", 5));
	assert_errno(sethostname(before.nodename, 65), EINVAL);
	assert_host_name("inner");
	assert_string_equal(read_file("/proc/sys/kernel/domainname"), "realm\n");
	assert_errno(setns(outer, CLONE_NEWIPC), EINVAL);
	assert_ok(setns(outer, CLONE_NEWUTS));
	assert_ok(uname(&after));
	assert_memory_equal(&before, &after, sizeof before);
}

AS_ROOT_IN_CHILD(a_link_names_its_namespace)
{
	ino_t before = ino_of("/proc/self/ns/ipc");
	char link[64] = "", expected[64];
	assert_ok(readlink("/proc/self/ns/ipc", link, sizeof link));
	snprintf(expected, sizeof expected, "ipc:[%lu]", before);
	assert_string_equal(link, expected);
	unshare_or_skip(CLONE_NEWIPC);
	assert_int_not_equal(ino_of("/proc/self/ns/ipc"), before);
	int first = (int)assert_ok(open("/proc/self/ns/ipc", O_RDONLY));
	assert_int_equal(ioctl(first, NS_GET_NSTYPE), CLONE_NEWIPC);
	assert_errno(ioctl(first, NS_GET_PARENT), EINVAL);
	int queue = (int)assert_ok(msgget(1, IPC_CREAT | 0600));
	assert_ok(unshare(CLONE_NEWIPC));
	assert_errno(msgget(1, 0), ENOENT);
	assert_ok(setns(first, 0));
	assert_int_equal(msgget(1, 0), queue);
}

AS_ROOT_IN_CHILD(a_user_may_not_unshare_or_enter)
{
	int own = (int)assert_ok(open("/proc/self/ns/uts", O_RDONLY));
	become_someone();
	assert_errno(unshare(CLONE_NEWUTS), EPERM);
	assert_errno(setns(own, 0), EPERM);
	assert_errno(setns(STDIN_FILENO, 0), EINVAL);
	assert_errno(unshare(CLONE_PTRACE), EINVAL);
	assert_ok(unshare(CLONE_FS | CLONE_FILES | CLONE_SYSVSEM));
}

AS_ROOT_IN_CHILD(a_user_is_root_only_in_its_own_namespace)
{
	become_someone();
	unshare_or_skip(CLONE_NEWUSER);
	assert_int_equal(getuid(), OVERFLOW_ID);
	assert_errno(try_write("/proc/self/uid_map", "0 0 1\n"), EPERM);
	assert_errno(try_write("/proc/self/uid_map", "0 1234 0\n"), EINVAL);
	assert_ok(try_write("/proc/self/uid_map", "0 1234 1\n"));
	assert_errno(try_write("/proc/self/uid_map", "0 1234 1\n"), EPERM);
	assert_errno(try_write("/proc/self/gid_map", "0 1234 1\n"), EPERM);
	assert_ok(try_write("/proc/self/setgroups", "deny"));
	assert_ok(try_write("/proc/self/gid_map", "0 1234 1"));
	assert_string_equal(read_file("/proc/self/gid_map"), "         0       1234          1\n");
	assert_int_equal(getuid(), 0);
	assert_errno(setuid(1), EINVAL);
	assert_errno(setgroups(0, NULL), EPERM);
	assert_errno(open("/etc/shadow", O_RDONLY), EACCES);
	struct stat root;
	assert_ok(stat("/etc", &root));
	assert_int_equal(root.st_uid, OVERFLOW_ID);
	assert_ok(unshare(CLONE_NEWUTS));
	assert_ok(sethostname("mine", 4));

	int own = (int)assert_ok(open("/proc/self/ns/user", O_RDONLY));
	assert_errno(ioctl(own, NS_GET_PARENT), EPERM);
	assert_errno(setns(own, 0), EINVAL);
}

AS_ROOT_IN_CHILD(root_maps_ranges_for_a_child)
{
	pid_t child = fork_child();
	if (!child) {
		assert_ok(unshare(CLONE_NEWUSER));
		raise(SIGSTOP);
		assert_ok(setuid(15));
		raise(SIGSTOP);
		_exit(0);
	}
	siginfo_t stop;
	char path[64];
	assert_ok(waitid(P_PID, (id_t)child, &stop, WSTOPPED));
	snprintf(path, sizeof path, "/proc/%d/uid_map", child);
	assert_errno(try_write(path, "0 1000 10\n5 2000 10\n"), EINVAL);
	assert_ok(try_write(path, "0 1000 10\n10 2000 10\n"));
	assert_ok(kill(child, SIGCONT));
	assert_ok(waitid(P_PID, (id_t)child, &stop, WSTOPPED));
	snprintf(path, sizeof path, "/proc/%d/status", child);
	assert_non_null(strstr(read_file(path), "Uid:\t2005\t2005"));
	assert_ok(kill(child, SIGCONT));
	assert_exits(child, 0);
}

static void see_only_self_as_pid_1(void)
{
	assert_int_equal(getpid(), 1);
	assert_int_equal(getppid(), 0);
	assert_ok(mount("proc", "/proc", "proc", 0, NULL));
	assert_memory_equal(read_file("/proc/self/stat"), "1 (", 3);
	assert_errno(access("/proc/2", F_OK), ENOENT);
}

AS_ROOT_IN_CHILD(a_pid_namespace_has_its_own_proc)
{
	unshare_or_skip(CLONE_NEWPID | CLONE_NEWNS);
	assert_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	assert_errno(unshare(CLONE_NEWPID), EINVAL);
	assert_in_child(see_only_self_as_pid_1);
}

AS_ROOT_IN_CHILD(a_pidfd_enters_several_at_once)
{
	struct utsname before;
	assert_ok(uname(&before));
	ino_t ipc = ino_of("/proc/self/ns/ipc");
	int parent = (int)assert_ok(syscall(SYS_pidfd_open, getppid(), 0));
	unshare_or_skip(CLONE_NEWUTS | CLONE_NEWIPC);
	assert_ok(sethostname("inner", 5));
	assert_errno(setns(parent, 0), EINVAL);
	assert_ok(setns(parent, CLONE_NEWUTS | CLONE_NEWIPC));
	assert_host_name(before.nodename);
	assert_int_equal(ino_of("/proc/self/ns/ipc"), ipc);
}

// So that the owner of a namespace cannot take over a tool that enters it.
AS_ROOT_IN_CHILD(memory_that_is_not_dumpable_stays_closed_in_a_new_namespace)
{
	assert_ok(setuid(SOMEONE));
	for (int dumpable = 0; dumpable <= 1; dumpable++) {
		pid_t child = fork_child();
		if (child == 0) {
			assert_ok(prctl(PR_SET_DUMPABLE, dumpable));
			_exit(unshare(CLONE_NEWUSER) < 0 || raise(SIGSTOP));
		}
		int status;
		assert_ok(waitpid(child, &status, WUNTRACED));
		if (!WIFSTOPPED(status))
			skip_because("namespaces cannot be made here");
		struct iovec word = { &status, sizeof status };
		ssize_t got = process_vm_readv(child, &word, 1, &word, 1, 0);
		assert_ok(kill(child, SIGKILL));
		assert_killed(child, SIGKILL);
		assert_int_equal(got > 0, dumpable);
	}
}

static void reboot_as_init(void)
{
	unshare_or_skip(CLONE_NEWUSER | CLONE_NEWPID); // so it has no right over the machine
	pid_t init = fork_child();
	if (!init) {
		assert_int_equal(getpid(), 1);
		assert_errno(reboot(RB_DISABLE_CAD), EINVAL);
		_exit(reboot(RB_AUTOBOOT));
	}
	assert_killed(init, SIGHUP);
}

static void reboot_ends_a_pid_namespace(void **state)
{
	assert_in_child(reboot_as_init);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_stay_in_their_namespace),
		cmocka_unit_test(a_link_names_its_namespace),
		cmocka_unit_test(a_user_may_not_unshare_or_enter),
		cmocka_unit_test(a_user_is_root_only_in_its_own_namespace),
		cmocka_unit_test(root_maps_ranges_for_a_child),
		cmocka_unit_test(a_pid_namespace_has_its_own_proc),
		cmocka_unit_test(reboot_ends_a_pid_namespace),
		cmocka_unit_test(a_pidfd_enters_several_at_once),
		cmocka_unit_test(memory_that_is_not_dumpable_stays_closed_in_a_new_namespace),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

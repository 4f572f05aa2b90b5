// Landlock.
#include <fcntl.h>
#include <liburing.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "tests/support/timing.h"

enum {
	WRITE = 1 << 1,
	READ = 1 << 2,
	LIST = 1 << 3,
	REMOVE = 1 << 5,
	MAKE = 1 << 8,
	REFER = 1 << 13,
	IOCTL = 1 << 15,
	ALL = (1 << 16) - 1,
};
enum { BIND = 1, CONNECT = 2, ABSTRACT = 1, SIGNAL = 2 };

static int ruleset(uint64_t files, uint64_t ports, uint64_t scopes)
{
	if (syscall(SYS_landlock_create_ruleset, NULL, 0, 1) < 6)
		skip_because("the host lacks Landlock at ABI 6");
	const uint64_t handled[] = { files, ports, scopes };
	return (int)assert_ok(syscall(SYS_landlock_create_ruleset, handled, sizeof handled, 0));
}

static long add_rule(int rules, int type, uint64_t access, uint64_t object)
{
	return syscall(SYS_landlock_add_rule, rules, type, (uint64_t[]){ access, object }, 0);
}

static void allow(int rules, const char *path, uint64_t access)
{
	int fd = (int)assert_ok(open(path, O_PATH));
	assert_ok(add_rule(rules, 1, access, (uint64_t)fd) | close(fd));
}

static void enforce(int rules)
{
	assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	assert_ok(syscall(SYS_landlock_restrict_self, rules, 0));
}

static void plant(void)
{
	assert_ok(mkdir("in", 0700) | mkdir("in/deep", 0700) | mkdir("out", 0700));
	write_file("in/deep/file", "in");
	write_file("in/file", "in");
	write_file("out/file", "out");
}

// Often enough that a stub would come to answer alone.
static void open_often(const char *path, int flags, int error)
{
	for (int i = 0; i < 50; i++) {
		if (error)
			assert_errno(open(path, flags), error);
		else
			assert_ok(close((int)assert_ok(open(path, flags))));
	}
}

TEST_IN_CHILD(only_what_lies_beneath_a_rule_can_be_opened)
{
	plant();
	open_often("out/file", O_RDONLY, 0);
	open_often("out", O_RDONLY, 0);
	int rules = ruleset(ALL, 0, 0), before = open("out/file", O_RDWR),
	    dir = open("out", O_RDONLY);
	allow(rules, "in", READ | LIST);
	allow(rules, "in/deep", WRITE);
	enforce(rules);
	open_often("out/file", O_RDONLY, EACCES);
	open_often("out", O_RDONLY, EACCES);
	open_often("in/deep/file", O_RDWR, 0);
	open_often("in/file", O_RDWR, EACCES);
	open_often("out/file", O_PATH, 0);
	assert_errno(openat(dir, "file", O_RDONLY), EACCES);
	assert_errno(open("in/deep/file", O_WRONLY | O_TRUNC), EACCES);
	assert_errno(ftruncate(open("in/deep/file", O_WRONLY), 0), EACCES);
	assert_errno(truncate("in/deep/file", 0), EACCES);
	assert_ok(ftruncate(before, 1) | access("out/file", R_OK));
	expect_text(before, "o");
	assert_errno(execl("/bin/true", "true", NULL), EACCES);

	char link[32];
	sprintf(link, "/proc/self/fd/%d", before);
	assert_errno(open(link, O_RDONLY), EACCES);
	sprintf(link, "/proc/self/fd/%d", memfd_create("nameless", 0));
	assert_ok(open(link, O_RDWR | O_TRUNC));
	pid_t child = fork_child();
	if (!child) {
		open_often("out/file", O_RDONLY, EACCES);
		_exit(0);
	}
	assert_exits(child, 0);
}

static void *restrict_one_thread(void *unused)
{
	enforce(ruleset(READ, 0, 0));
	open_often("out/file", O_RDONLY, EACCES);
	return NULL;
}

TEST_IN_CHILD(a_domain_is_one_threads_and_only_ever_narrows)
{
	plant();
	open_often("out/file", O_RDONLY, 0);
	pthread_t thread;
	assert_int_equal(pthread_create(&thread, NULL, restrict_one_thread, NULL), 0);
	assert_int_equal(pthread_join(thread, NULL), 0);
	int wide = ruleset(READ | WRITE, 0, 0), narrow = ruleset(READ, 0, 0);
	allow(wide, "/", READ);
	allow(narrow, "in", READ);
	enforce(wide);
	open_often("out/file", O_RDONLY, 0);
	open_often("out/file", O_WRONLY, EACCES);
	enforce(narrow);
	allow(narrow, "out", READ); // too late for that layer
	for (int layers = 2; layers < 16; layers++)
		enforce(wide);
	assert_errno(syscall(SYS_landlock_restrict_self, wide, 0), E2BIG);
	open_often("out/file", O_RDONLY, EACCES);
	assert_ok(close((int)assert_ok(open("in/file", O_RDONLY))));
}

TEST_IN_CHILD(names_change_only_where_allowed_and_no_file_gains_rights)
{
	plant();
	assert_ok(mkdir("poor", 0700) | mkdir("stuck", 0700));
	int rules = ruleset(ALL, 0, 0);
	allow(rules, "in", MAKE | REMOVE | REFER | READ | WRITE);
	allow(rules, "poor", MAKE | REMOVE | REFER);
	allow(rules, "stuck", MAKE | REMOVE);
	enforce(rules);
	assert_errno(open("out/new", O_WRONLY | O_CREAT, 0600), EACCES);
	assert_errno(mknod("out/file", S_IFREG, 0), EEXIST);
	assert_errno(unlink("out/file"), EACCES);
	assert_errno(unlink("out/none"), ENOENT);
	assert_errno(mkdir("in/new", 0700), EACCES);
	assert_errno(symlink("file", "in/new"), EACCES);
	assert_errno(rename("in/deep", "in/other"), EACCES);
	assert_errno(rename("in/file", "out/new"), EACCES);
	assert_errno(link("out/file", "in/new"), EXDEV);
	assert_errno(rename("in/file", "stuck/new"), EXDEV);
	assert_ok(mknod("stuck/a", S_IFREG | 0600, 0) | rename("stuck/a", "stuck/b") |
		  unlink("stuck/b"));
	assert_ok(link("in/file", "in/deep/twin") | rename("in/file", "poor/file"));
	assert_errno(rename("poor/file", "in/file"), EXDEV);
	assert_errno(renameat2(AT_FDCWD, "in/deep/file", AT_FDCWD, "poor/file", RENAME_EXCHANGE),
		     EXDEV);
}

TEST_IN_CHILD(devices_take_no_ioctl_and_mounts_stay_as_they_are)
{
	if (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
		skip_because("there are no user namespaces");
	enforce(ruleset(IOCTL, 0, 0));
	int null = (int)assert_ok(open("/dev/null", O_RDWR)), on = 1;
	assert_errno(ioctl(null, FIONREAD, &on), EACCES);
	assert_ok(ioctl(null, FIONBIO, &on));
	assert_errno(mount("none", ".", "tmpfs", 0, NULL), EPERM);
	assert_errno(syscall(SYS_pivot_root, "/dev", "/dev"), EPERM);
}

TEST_IN_CHILD(tcp_is_kept_to_its_ports_and_a_ring_is_no_way_round)
{
	struct sockaddr_in open_port = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } },
			   other = open_port;
	struct sockaddr_in *both[] = { &open_port, &other };
	for (int i = 0; i < 2; i++) {
		int listener = socket(AF_INET, SOCK_STREAM, 0);
		assert_ok(bind(listener, both[i], sizeof other) | listen(listener, 4));
		assert_ok(getsockname(listener, both[i], &(socklen_t){ sizeof other }));
	}
	int rules = ruleset(READ, BIND | CONNECT, 0);
	assert_ok(add_rule(rules, 2, CONNECT, ntohs(open_port.sin_port)));
	struct io_uring ring;
	bool has_ring = io_uring_queue_init(2, &ring, 0) == 0;
	enforce(rules);
	int tcp = socket(AF_INET, SOCK_STREAM, 0);
	assert_errno(bind(tcp, &open_port, sizeof other), EACCES);
	assert_errno(connect(tcp, &other, sizeof other), EACCES);
	assert_ok(connect(socket(AF_INET, SOCK_STREAM, 0), &open_port, sizeof other));
	assert_ok(connect(socket(AF_INET, SOCK_DGRAM, 0), &other, sizeof other));
	if (!has_ring)
		skip_because("the host has turned io_uring off");
	io_uring_prep_connect(io_uring_get_sqe(&ring), tcp, (struct sockaddr *)&other,
			      sizeof other);
	io_uring_prep_openat(io_uring_get_sqe(&ring), AT_FDCWD, "/etc/passwd", O_RDONLY, 0);
	assert_int_equal(io_uring_submit_and_wait(&ring, 2), 2);
	assert_true(ring.cq.cqes[0].res == -EACCES && ring.cq.cqes[1].res == -EACCES);
}

static struct sockaddr_un abstract_name(const char *word)
{
	struct sockaddr_un name = { AF_UNIX };
	sprintf(name.sun_path + 1, "landlock-%s-%d", word, getpid());
	return name;
}

TEST_IN_CHILD(what_is_outside_a_domain_cannot_be_traced_signalled_or_connected_to)
{
	struct sockaddr_un outer = abstract_name("outer"), inner = abstract_name("inner");
	int early = socket(AF_UNIX, SOCK_DGRAM, 0), ends[2];
	assert_ok(bind(early, &outer, sizeof outer) | pipe(ends));
	pid_t parent = getpid(), child = fork_child();
	if (child) {
		assert_exits(child, 0);
		return;
	}
	enforce(ruleset(0, 0, ABSTRACT | SIGNAL));
	char path[64];
	sprintf(path, "/proc/%d/mem", parent);
	assert_errno(open(path, O_RDONLY), EACCES);
	sprintf(path, "/proc/%d/fd/%d", parent, ends[0]);
	assert_errno(open(path, O_RDONLY), EACCES);
	assert_errno(ptrace(PTRACE_SEIZE, parent, 0, 0), EPERM);
	assert_errno(kill(parent, SIGTERM), EPERM);
	assert_ok(fcntl(ends[0], F_SETOWN, parent) | fcntl(ends[0], F_SETFL, O_ASYNC));
	put_text(ends[1], "SIGIO would end the parent");
	assert_ok(fcntl(ends[0], F_SETFL, 0));

	int late = socket(AF_UNIX, SOCK_DGRAM, 0), client = socket(AF_UNIX, SOCK_DGRAM, 0);
	assert_ok(bind(late, &inner, sizeof inner));
	assert_errno(connect(client, &outer, sizeof outer), EPERM);
	assert_errno(sendto(client, "x", 1, 0, &outer, sizeof outer), EPERM);
	assert_ok(connect(client, &inner, sizeof inner));
	pid_t own = fork_child();
	if (!own)
		_exit(pause());
	assert_ok(kill(own, SIGKILL));
	assert_killed(own, SIGKILL);
	_exit(0);
}

TEST_IN_CHILD(bad_rules_are_refused)
{
	int rules = ruleset(READ | LIST, BIND, 0), ends[2], file = open("/dev/null", O_PATH);
	assert_ok(pipe(ends));
	assert_errno(syscall(SYS_landlock_create_ruleset, &(uint64_t){ 0 }, 8, 0), ENOMSG);
	assert_errno(syscall(SYS_landlock_create_ruleset, &(uint64_t){ 1UL << 60 }, 8, 0), EINVAL);
	assert_errno(add_rule(rules, 1, 0, (uint64_t)file), ENOMSG);
	assert_errno(add_rule(rules, 1, WRITE, (uint64_t)file), EINVAL);
	assert_errno(add_rule(rules, 1, LIST, (uint64_t)file), EINVAL);
	assert_errno(add_rule(rules, 1, READ, (uint64_t)ends[0]), EBADFD);
	assert_errno(add_rule(ends[0], 1, READ, (uint64_t)file), EBADFD);
	assert_errno(add_rule(rules, 2, BIND, 65536), EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_ON_EACH_FS(only_what_lies_beneath_a_rule_can_be_opened),
		TEST_ON_EACH_FS(a_domain_is_one_threads_and_only_ever_narrows),
		TEST_ON_EACH_FS(names_change_only_where_allowed_and_no_file_gains_rights),
		TEST_IN_TMP(devices_take_no_ioctl_and_mounts_stay_as_they_are),
		cmocka_unit_test(tcp_is_kept_to_its_ports_and_a_ring_is_no_way_round),
		cmocka_unit_test(
			what_is_outside_a_domain_cannot_be_traced_signalled_or_connected_to),
		cmocka_unit_test(bad_rules_are_refused),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// What holds a Sentry that has got past its filter too: a process with all the rest of its
// confinement tries the test's own files, sockets, processes and shared memory.
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/core/confine.h"
#include "tests/support/cmocka.h"

enum { FILE_EVENTS, ABSTRACT_SOCKET, UDP_SOCKET, PROCESS, CANARIES };

// Anyone may use them, so only a wall keeps the Sentry away.
static struct {
	char path[32];
	struct sockaddr_un abstract;
	struct sockaddr_in udp;
	pid_t pid;
	int segment;
	struct pollfd touched[CANARIES];
} canary;

static int bound_socket(void *address, socklen_t len)
{
	int fd = socket(((struct sockaddr *)address)->sa_family, SOCK_DGRAM, 0);
	assert_int_equal(bind(fd, address, len) | getsockname(fd, address, &len), 0);
	return fd;
}

static int make_canaries(void **state)
{
	canary = (__typeof__(canary)){ "/tmp/picket-test-XXXXXX",
				       { AF_UNIX },
				       { AF_INET, 0, { htonl(INADDR_LOOPBACK) } } };
	OWNED_FD file = { mkstemp(canary.path) };
	assert_int_equal(fchmod(file.raw, 0666), 0);
	hostfd_close(&file);
	(void)snprintf(canary.abstract.sun_path + 1, sizeof canary.path, "%s", canary.path);
	canary.segment = shmget(IPC_PRIVATE, 1, 0666);
	canary.pid = fork();
	while (canary.pid == 0)
		pause();
	const int fds[CANARIES] = { inotify_init(),
				    bound_socket(&canary.abstract, sizeof canary.abstract),
				    bound_socket(&canary.udp, sizeof canary.udp),
				    (int)syscall(SYS_pidfd_open, canary.pid, 0) };
	for (int i = 0; i < CANARIES; i++)
		canary.touched[i] = (struct pollfd){ fds[i], POLLIN };
	return inotify_add_watch(fds[FILE_EVENTS], canary.path, IN_ALL_EVENTS) < 0;
}

static int check_canaries(void **state)
{
	int touched = poll(canary.touched, CANARIES, 0);
	for (int i = 0; i < CANARIES; i++)
		close(canary.touched[i].fd);
	kill(canary.pid, SIGKILL);
	waitpid(canary.pid, NULL, 0);
	return touched | unlink(canary.path) | shmctl(canary.segment, IPC_RMID, NULL);
}

// Gives the attempt's negative errno, or 0. Each errno says which wall it met first.
static long as_sentry(long (*attempt)(void))
{
	struct confinement plan;
	assert_int_equal(confinement_plan(&plan), 0);
	pid_t sentry = (pid_t)confinement_fork(&plan);
	if (sentry == 0) {
		long result = confinement_enter(&plan) < 0 ? -ECANCELED : attempt();
		_exit(result < 0 ? (int)-result : 0);
	}
	int status;
	assert_int_equal(waitpid(sentry, &status, 0), sentry);
	assert_true(WIFEXITED(status));
	return -WEXITSTATUS(status);
}

static long open_file(void)
{
	return HOST(open(canary.path, O_RDWR | O_TRUNC));
}

static long open_root(void)
{
	return HOST(open("/", O_RDONLY));
}

static long send_to_abstract_socket(void)
{
	return HOST(sendto(socket(AF_UNIX, SOCK_DGRAM, 0), "x", 1, 0, &canary.abstract,
			   sizeof canary.abstract));
}

static long send_to_udp_socket(void)
{
	return HOST(
		sendto(socket(AF_INET, SOCK_DGRAM, 0), "x", 1, 0, &canary.udp, sizeof canary.udp));
}

static long kill_process(void)
{
	return HOST(kill(canary.pid, SIGKILL));
}

static long attach_segment(void)
{
	return HOST(shmat(canary.segment, NULL, 0));
}

static long make_mount_namespace(void)
{
	return HOST(unshare(CLONE_NEWNS));
}

static long make_user_namespace(void)
{
	return HOST(unshare(CLONE_NEWUSER));
}

static void it_finds_no_file(void **state)
{
	assert_int_equal(as_sentry(open_file), -ENOENT);
}

static void landlock_refuses_even_its_empty_root(void **state)
{
	if (syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) < 0) {
		print_message("the host has no Landlock\n");
		skip();
	}
	assert_int_equal(as_sentry(open_root), -EACCES);
}

static void it_finds_no_socket(void **state)
{
	assert_int_equal(as_sentry(send_to_abstract_socket), -ECONNREFUSED);
	assert_int_equal(as_sentry(send_to_udp_socket), -ENETUNREACH);
}

static void it_finds_no_process(void **state)
{
	assert_int_equal(as_sentry(kill_process), -ESRCH);
}

static void it_finds_no_shared_memory(void **state)
{
	assert_int_equal(as_sentry(attach_segment), -EINVAL);
}

static void it_can_gain_no_capability(void **state)
{
	assert_int_equal(as_sentry(make_mount_namespace), -EPERM);
	assert_int_equal(as_sentry(make_user_namespace), -EPERM);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, make_canaries, check_canaries)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(it_finds_no_file),		 TEST(landlock_refuses_even_its_empty_root),
		TEST(it_finds_no_socket),	 TEST(it_finds_no_process),
		TEST(it_finds_no_shared_memory), TEST(it_can_gain_no_capability),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

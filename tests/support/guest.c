#include "tests/support/guest.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { EXIT_SKIPPED = 77 };

static bool is_child;
static char first_dir[PATH_MAX], test_dir[PATH_MAX + 16];

long check_ok(long result, const char *call, const char *file, int line)
{
	if (result == -1) {
		print_error("%s failed with %s\n", call, strerrorname_np(errno));
		_fail(file, line);
	}
	return result;
}

void check_errno(long result, int expected, const char *call, const char *file, int line)
{
	if (result == -1 && errno == expected)
		return;
	const char *wanted = strerrorname_np(expected);
	if (result == -1)
		print_error("%s failed with %s, not %s\n", call, strerrorname_np(errno), wanted);
	else
		print_error("%s gave %ld, not %s\n", call, result, wanted);
	_fail(file, line);
}

void skip_because(const char *reason)
{
	print_message("skipped: %s\n", reason);
	if (is_child)
		_exit(EXIT_SKIPPED);
	skip();
}

void skip_unless_root(void)
{
	if (geteuid() != 0)
		skip_because("needs root");
}

void skip_on_linux_before(const char *release, const char *former)
{
	struct utsname system;
	assert_ok(uname(&system));
	if (strstr(system.release, "-picket") || strverscmp(system.release, release) >= 0)
		return;
	char reason[256];
	snprintf(reason, sizeof reason, "Linux before %s may %s", release, former);
	skip_because(reason);
}

bool may_be_restored(void)
{
	return getenv("TEST_SNAPSHOTS");
}

void skip_if_restored(const char *reason)
{
	if (may_be_restored())
		skip_because(reason);
}

pid_t fork_child(void)
{
	pid_t child = (pid_t)assert_ok(fork());
	if (child == 0) {
		is_child = true;
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		static const int caught[] = { SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS };
		for (size_t i = 0; i < sizeof caught / sizeof caught[0]; i++)
			signal(caught[i], SIG_DFL);
	}
	return child;
}

int wait_status_of(pid_t child)
{
	int status = 0;
	assert_ok(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)));
	return status;
}

void check_status(pid_t child, int expected, const char *file, int line)
{
	int status = wait_status_of(child) & ~WCOREFLAG;
	if (status == expected)
		return;
	if (status == W_EXITCODE(EXIT_SKIPPED, 0))
		skip_because("as its child says");
	print_error("the child's wait status is %#x, not %#x\n", status, expected);
	_fail(file, line);
}

pid_t start_child(void (*body)(void))
{
	pid_t child = fork_child();
	if (child == 0) {
		body();
		_exit(0);
	}
	return child;
}

static int enter_dir_under(const char *parent, void **state)
{
	if (!first_dir[0] && !getcwd(first_dir, sizeof first_dir))
		return -1;
	snprintf(test_dir, sizeof test_dir, "%s/test-XXXXXX", parent ? parent : first_dir);
	*state = test_dir;
	return mkdtemp(test_dir) && chmod(test_dir, 0755) == 0 ? chdir(test_dir) : -1;
}

int enter_tmp_dir(void **state)
{
	return enter_dir_under("/tmp", state);
}

int enter_overlay_dir(void **state)
{
	return enter_dir_under(NULL, state);
}

int enter_host_dir(void **state)
{
	return enter_dir_under(getenv("TEST_HOST_DIR"), state);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return remove(path);
}

int leave_dir(void **state)
{
	if (chdir(first_dir) < 0)
		return -1;
	return nftw(test_dir, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

void write_file(const char *path, const char *text)
{
	int fd = (int)assert_ok(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644));
	assert_int_equal(assert_ok(write(fd, text, strlen(text))), strlen(text));
	close(fd);
}

const char *read_file(const char *path)
{
	static char text[65536 + 1];
	int fd = (int)assert_ok(open(path, O_RDONLY));
	size_t len = 0;
	for (long got = 1; got > 0; len += (size_t)got)
		got = assert_ok(read(fd, text + len, sizeof text - 1 - len));
	close(fd);
	text[len] = '\0';
	return text;
}

void sleep_ms(long milliseconds)
{
	struct timespec left = { milliseconds / 1000, milliseconds % 1000 * 1000000 };
	assert_ok(TEMP_FAILURE_RETRY(nanosleep(&left, &left)));
}

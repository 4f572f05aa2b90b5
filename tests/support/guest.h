// For guest tests: ordinary programs that pass on Linux first, and in the sandbox second.
//
// tests/run starts each in an empty directory, which is an overlay in the sandbox. /tmp is a tmpfs
// there, and $TEST_HOST_DIR names an empty directory that writes through to the host.
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <sys/types.h>

#include "tests/support/cmocka.h"

// Asserts that a libc call does not give -1, and yields its result.
#define assert_ok(call) check_ok((long)(call), #call, __FILE__, __LINE__)
// Asserts that a libc call gives -1 with errno `expected`.
#define assert_errno(call, expected) check_errno((long)(call), expected, #call, __FILE__, __LINE__)
long check_ok(long result, const char *call, const char *file, int line);
void check_errno(long result, int expected, const char *call, const char *file, int line);

// Ends the test as skipped. It also works in a child.
void skip_because(const char *reason);
void skip_unless_root(void);
// For what Linux itself has changed, so never in picket. `release` is the oldest known to pass, and
// `former` says what an older one did.
void skip_on_linux_before(const char *release, const char *former);
// Under `tests/run --snapshots`, where the program may be saved and restored at any point.
bool may_be_restored(void);
void skip_if_restored(const char *reason);

// A fork whose child may assert: a failure prints its message and aborts the child. Signals that
// cmocka catches are back at their defaults. The child must end in _exit.
pid_t fork_child(void);
// Waits for a child, and gives its wait status.
int wait_status_of(pid_t child);
// Waits for a child, and asserts that it exited with `code`, or died of `signal`.
#define assert_exits(child, code) check_status(child, (code) << 8, __FILE__, __LINE__)
#define assert_killed(child, signal) check_status(child, signal, __FILE__, __LINE__)
void check_status(pid_t child, int expected, const char *file, int line);

// Runs `body` in a child that then exits with 0.
pid_t start_child(void (*body)(void));
#define assert_in_child(body) assert_exits(start_child(body), 0)
// Defines a test that runs in a child, whose end undoes all that it has made or given up.
#define TEST_IN_CHILD(name)                   \
	static void name##_body(void);        \
	static void name(void **state)        \
	{                                     \
		assert_in_child(name##_body); \
	}                                     \
	static void name##_body(void)

// cmocka fixtures: the test runs in a new directory, whose absolute path is *state.
int enter_tmp_dir(void **state);     // under /tmp
int enter_overlay_dir(void **state); // under the first working directory
int enter_host_dir(void **state);    // under $TEST_HOST_DIR
int leave_dir(void **state);	     // removes it with all that it holds
#define TEST_IN_TMP(test) cmocka_unit_test_setup_teardown(test, enter_tmp_dir, leave_dir)
// Three cases, one on each kind of filesystem.
#define TEST_ON_EACH_FS(test) TEST_ON_(test, tmp), TEST_ON_(test, overlay), TEST_ON_(test, host)
#define TEST_ON_(test, fs)                                               \
	{                                                                \
		.name = #test "/" #fs, test, enter_##fs##_dir, leave_dir \
	}

// Creates or truncates `path`.
void write_file(const char *path, const char *text);
// The first 64 KiB of a file, in a buffer that the next call reuses.
const char *read_file(const char *path);

void sleep_ms(long milliseconds);

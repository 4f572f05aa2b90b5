// The launcher's answers to a Sentry that asks for files of the host's /proc.
#include "runtime/core/stub_files.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/gofer_protocol.h"
#include "sentry/mm/stub_files.h"
#include "tests/support/cmocka.h"

// This process plays the Sentry too.
static long ask(hostfd about, int32_t which)
{
	OWNED_FD proc = { open("/proc", O_PATH) };
	struct sandbox sandbox = { .sentry = getpid(), .proc = proc };
	OWNED_FD sentry = HOSTFD_NONE;
	OWNED_FD file = HOSTFD_NONE;
	assert_int_equal(gofer_socket_pair(&sandbox.stub_files, &sentry), 0);
	struct stub_file_message message = { 7, which };
	struct iovec whole = { &message, sizeof message };
	assert_true(gofer_send(sentry, &whole, 1, about) >= 0);
	stub_files_serve(&sandbox);
	assert_int_equal(gofer_receive(sentry, &whole, 1, &file), sizeof message);
	assert_int_equal(message.serial, 7);
	assert_int_equal(file.raw >= 0, message.value == 0);
	hostfd_close(&sandbox.stub_files);
	return message.value;
}

static void only_a_few_files_of_the_sentrys_children_are_opened(void **state)
{
	pid_t stub = fork();
	if (!stub)
		for (;;)
			pause();
	OWNED_FD child = { pidfd_open(stub, 0) };
	OWNED_FD other = { pidfd_open(getpid(), 0) };
	assert_int_equal(ask(child, STUB_SMAPS), 0);
	assert_int_equal(ask(child, STUB_FILES), -EINVAL);
	assert_int_equal(ask(child, -1), -EINVAL);
	assert_int_equal(ask(other, STUB_SMAPS), -ESRCH);
	assert_int_equal(ask((hostfd){ STDOUT_FILENO }, STUB_SMAPS), -ESRCH);
	assert_int_equal(ask(HOSTFD_NONE, STUB_SMAPS), -EINVAL);
	kill(stub, SIGKILL);
	waitpid(stub, NULL, 0);
	assert_int_equal(ask(child, STUB_SMAPS), -ESRCH);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_a_few_files_of_the_sentrys_children_are_opened),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

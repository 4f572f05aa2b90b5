// The launcher, as a Sentry that has fallen would talk to it.
#include "runtime/core/stand_in.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/core/request.h"
#include "tests/support/cmocka.h"

// Gives the Sentry's end.
static hostfd connect_rpc(struct stand_in *stand_in)
{
	int ends[2];
	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
	stand_in->sandbox.rpc.raw = ends[0];
	return (hostfd){ ends[1] };
}

static void a_sentry_that_breaks_its_socket_and_lives_on_is_killed(void **state)
{
	struct stand_in stand_in = { .for_engine = true, .sandbox.quiet = true };
	OWNED_FD rpc = connect_rpc(&stand_in);
	pid_t sentry = stand_in.sandbox.sentry = fork();
	if (sentry == 0) {
		sleep(30);
		_exit(write(rpc.raw, "late", 4) < 0);
	}
	assert_int_equal(write(rpc.raw, "x", 1), 1);
	assert_int_equal(stand_in_sync(&stand_in), -EPIPE);
	assert_int_equal(HOST(kill(sentry, 0)), -ESRCH);
	char byte;
	assert_int_equal(HOST(recv(stand_in.sandbox.rpc.raw, &byte, 1, MSG_DONTWAIT)), -EAGAIN);
	sandbox_end(&stand_in.sandbox);
}

static char logged[256];

static void keep_message(enum log_level level, const char *message)
{
	(void)snprintf(logged, sizeof logged, "%s", message);
}

static void a_gofer_that_is_killed_as_it_starts_is_named(void **state)
{
	struct stand_in stand_in = { .job.terminal = HOSTFD_NONE };
	OWNED_FD rpc = connect_rpc(&stand_in);
	stand_in.sandbox.gofer = fork();
	if (stand_in.sandbox.gofer == 0)
		_exit(raise(SIGKILL));
	rpc_send(rpc, RPC_DONE, -ENOTCONN);
	log_set_sink(keep_message);
	assert_int_equal(stand_in_sync(&stand_in), -ECANCELED);
	log_set_sink(NULL);
	assert_non_null(strstr(logged, "gofer was killed"));
	sandbox_end(&stand_in.sandbox);
}

// This is how `kill` and `start` ask: with no program and no children.
static void a_request_survives_any_message(void **state)
{
	static const int values[] = { INT32_MIN, -ENOENT, 0, INT32_MAX };
	for (enum rpc_kind kind = 0; kind < 32; kind++)
		for (size_t i = 0; kind != RPC_DONE && i < ARRAY_SIZE(values); i++) {
			struct stand_in caller = { .for_engine = true };
			OWNED_FD rpc = connect_rpc(&caller);
			rpc_send_descriptor(rpc, kind, values[i], rpc);
			rpc_send(rpc, RPC_DONE, 0);
			assert_int_equal(stand_in_sync(&caller), 0);
			sandbox_end(&caller.sandbox);
		}
}

static void a_request_that_ends_the_container_has_succeeded(void **state)
{
	char top[] = "/tmp/picket-test-XXXXXX";
	OWNED_FD directory = { open(mkdtemp(top), O_RDONLY) };
	struct state container = { .id = "test", .directory = directory };
	struct sockaddr_un address = state_address(&container, CONTROL_SOCKET);
	OWNED_FD control = { socket(AF_UNIX, SOCK_SEQPACKET, 0) };
	assert_int_equal(bind(control.raw, (struct sockaddr *)&address, sizeof address), 0);
	assert_int_equal(listen(control.raw, 1), 0);
	pid_t sandbox = fork();
	if (sandbox == 0)
		_exit(read(accept(control.raw, NULL, NULL), top, sizeof top) < 0);
	long result = container_request(&container, RPC_SIGNAL, SIGTERM);
	assert_int_equal(waitpid(sandbox, NULL, 0), sandbox);
	assert_int_equal(unlink(address.sun_path) | rmdir(top), 0);
	assert_int_equal(result, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_sentry_that_breaks_its_socket_and_lives_on_is_killed),
		cmocka_unit_test(a_gofer_that_is_killed_as_it_starts_is_named),
		cmocka_unit_test(a_request_survives_any_message),
		cmocka_unit_test(a_request_that_ends_the_container_has_succeeded),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "runtime/core/request.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/log.h"
#include "runtime/core/pause.h"

enum { RETRY_MILLISECONDS = 500 };

static long not_running(void)
{
	log_error("container not running"); // callers match these words
	return -ESRCH;
}

long container_connect(const struct state *state, hostfd *out)
{
	return container_connect_to(state, CONTROL_SOCKET, out);
}

long container_connect_to(const struct state *state, const char *socket_name, hostfd *out)
{
	struct sockaddr_un address = state_address(state, socket_name);
	OWNED_FD rpc = { socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0) };
	long result = HOST(connect(rpc.raw, (struct sockaddr *)&address, sizeof address));
	if (result == -ECONNREFUSED || result == -ENOENT)
		return not_running();
	TRY(log_failure(result, "cannot reach container %s", state->id));
	*out = hostfd_move(&rpc);
	return 0;
}

long container_launch(struct sandbox *sandbox, struct process_spec *process, int preserved)
{
	TRY(sandbox_launch(sandbox, process));
	for (int number = STDIO_COUNT; number < STDIO_COUNT + preserved; number++) {
		OWNED_FD fd = { number };
		rpc_send_descriptor(sandbox->rpc, RPC_PRESERVE, number, fd);
	}
	return 0;
}

long container_execute(const struct state *state, struct process_spec *process, int preserved,
		       struct stand_in *out)
{
	TRY(stand_in_init(out, process->argv[0], true));
	TRY(container_connect(state, &out->sandbox.rpc));
	TRY(container_launch(&out->sandbox, process, preserved));
	rpc_send(out->sandbox.rpc, RPC_START, 0);
	long result = stand_in_sync(out);
	return result == -EPIPE ? not_running() : result;
}

long container_request(const struct state *state, enum rpc_kind kind, int value)
{
	struct stand_in caller = { .for_engine = true };
	TRY(container_connect(state, &caller.sandbox.rpc));
	OWNED_FD rpc = caller.sandbox.rpc;
	rpc_send(rpc, kind, value);
	long result = stand_in_sync(&caller);
	return result == -EPIPE ? 0 : result; // the request may well be what ended it
}

// The launcher stops listening once the guest has gone.
static long ask_to_end(const struct state *state)
{
	struct sockaddr_un address = state_address(state, CONTROL_SOCKET);
	OWNED_FD rpc = { socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0) };
	TRY(HOST(connect(rpc.raw, (struct sockaddr *)&address, sizeof address)));
	rpc_send(rpc, RPC_SIGNAL_ALL, SIGKILL);
	return 0;
}

bool container_end_guest(const struct state *state)
{
	OWNED_FD launcher = host_process_open(state->stand_in);
	int64_t deadline = deadline_after(sandbox_grace_milliseconds(true) * MILLISECOND);
	if (launcher.raw < 0)
		return false;
	do {
		pidfd_send_signal(launcher.raw, SIGCONT, NULL, 0);
		sandbox_resume(state->sentry);
		long asked = ask_to_end(state);
		if (asked == -ECONNREFUSED || asked == -ENOENT)
			return pidfd_wait(launcher, -1); // it bounds the saving itself
	} while (!pidfd_wait(launcher, RETRY_MILLISECONDS) && clock_now() < deadline);
	return pidfd_wait(launcher, 0);
}

#include "runtime/oci/request.h"

#include <sys/socket.h>

#include "base/log.h"

static long not_running(void)
{
	log_error("container not running"); // callers match these words
	return -ESRCH;
}

long container_connect(const struct state *state, hostfd *out)
{
	struct sockaddr_un address = state_control_address(state);
	OWNED_FD tether = { socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0) };
	long result = HOST(connect(tether.raw, (struct sockaddr *)&address, sizeof address));
	if (result == -ECONNREFUSED || result == -ENOENT)
		return not_running();
	TRY(log_failure(result, "cannot reach container %s", state->id));
	*out = hostfd_move(&tether);
	return 0;
}

long container_launch(struct sandbox *sandbox, struct process_spec *process, int preserved)
{
	TRY(sandbox_launch(sandbox, process));
	for (int number = STDIO_COUNT; number < STDIO_COUNT + preserved; number++) {
		OWNED_FD fd = { number };
		tether_send_descriptor(sandbox->tether, TETHER_PRESERVE, number, fd);
	}
	return 0;
}

long container_execute(const struct state *state, struct process_spec *process, int preserved,
		       struct stand_in *out)
{
	TRY(stand_in_init(out, process->argv[0], true));
	TRY(container_connect(state, &out->sandbox.tether));
	// Engines copy files into a running container's root, and then exec what uses them.
	tether_send(out->sandbox.tether, TETHER_REFRESH, 0);
	TRY(container_launch(&out->sandbox, process, preserved));
	tether_send(out->sandbox.tether, TETHER_START, 0);
	long result = stand_in_sync(out);
	return result == -EPIPE ? not_running() : result;
}

long container_request(const struct state *state, enum tether_kind kind, int value)
{
	struct stand_in caller = { .for_engine = true };
	TRY(container_connect(state, &caller.sandbox.tether));
	OWNED_FD tether = caller.sandbox.tether;
	tether_send(tether, kind, value);
	long result = stand_in_sync(&caller);
	return result == -EPIPE ? 0 : result; // the request may well be what ended it
}

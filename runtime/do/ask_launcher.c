#include "runtime/do/ask_launcher.h"

#include <string.h>

#include "base/log.h"
#include "runtime/core/request.h"

long launcher_ask_on(hostfd launcher, enum launcher_request request, int value, const char *text,
		     hostfd passed)
{
	rpc_send_all(launcher, (enum rpc_kind)request, value, text, passed);
	struct rpc_message answer;
	while (rpc_receive(launcher, &answer, NULL) == 0) {
		if (answer.kind == RPC_DONE)
			return answer.value;
		log_message((enum log_level)answer.value, "%s", answer.text);
	}
	log_error("the sandbox has ended");
	return -ESRCH;
}

long launcher_ask(const struct state *state, enum launcher_request request, int value,
		  const char *text)
{
	OWNED_FD launcher = HOSTFD_NONE;
	TRY(container_connect_to(state, LAUNCHER_SOCKET, &launcher));
	return launcher_ask_on(launcher, request, value, text, HOSTFD_NONE);
}

long launcher_discard(const struct state *state, hostfd socket)
{
	OWNED_FD process = host_process_open(state->stand_in);
	OWNED_FD launcher = HOSTFD_NONE;
	TRY(container_connect_to(state, LAUNCHER_SOCKET, &launcher));
	TRY(launcher_ask_on(launcher, ASK_DISCARD, 0, "", socket));
	if (process.raw >= 0)
		pidfd_wait(process, -1);
	return 0;
}

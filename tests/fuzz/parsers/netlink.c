// A guest's netlink requests, and traffic over the interfaces and routes that they leave.
#include <linux/rtnetlink.h>

#include "tests/fuzz/parsers/traffic.h"

enum step { USE_SOCKET, GO_ON, ASK_ROUTE, ASK_DIAG, RUN_SHORT, STEPS };

static const char *const peers[] = { SERVER_V4, SERVER_V6, "127.0.0.1", "198.51.100.1" };

// Every answer must be well formed in its turn.
static void ask(struct socket *socket, struct cursor request)
{
	IGNORE(send_bytes(socket, request.at, request.left));
	for (long len; (len = receive_bytes(socket, payload, sizeof payload)) > 0;) {
		const struct nlmsghdr *answer = (const void *)payload;
		while (NLMSG_OK(answer, len))
			answer = NLMSG_NEXT(answer, len);
		REQUIRE(len <= 0);
	}
}

static struct socket *netlink_socket(int protocol)
{
	struct socket *socket = NULL;
	REQUIRE(socket_new(world.client.ns, &world.caller,
			   (struct socket_kind){ AF_NETLINK, SOCK_RAW, protocol }, &socket) == 0);
	return socket;
}

static void take_script(struct cursor input)
{
	OWNED(socket) route = netlink_socket(NETLINK_ROUTE);
	OWNED(socket) diag = netlink_socket(NETLINK_SOCK_DIAG);
	for (int i = 0; input.left && i < STEPS_MAX; i++) {
		unsigned kind = take_below(&input, STEPS);
		if (kind == USE_SOCKET)
			use_socket(&input, peers);
		else if (kind == GO_ON)
			take_steps(take_below(&input, 32), 10 * SECOND);
		else if (kind == RUN_SHORT)
			world.account.fail_after = TAKE(&input, uint8_t);
		else
			ask(kind == ASK_ROUTE ? route : diag, take_chunk(&input));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	log_set_sink(inspect_log);
	start_world(NULL);
	take_script(cursor_of(data, size));
	show_tables(world.client.ns);
	drop_sockets();
	return end_world(NULL);
}

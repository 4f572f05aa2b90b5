// A guest's netlink requests, and traffic over the interfaces and routes that they leave.
#include <linux/rtnetlink.h>

#include "tests/fuzz/parsers/traffic.h"

enum step { USE_SOCKET, GO_ON, ASK_ROUTE, ASK_DIAG, RUN_SHORT, STEPS };

static const char *const peers[] = { SERVER_V4, SERVER_V6, "127.0.0.1", "198.51.100.1" };

static void take_script(struct cursor input)
{
	OWNED(socket) route = netlink_socket(world.client.ns, NETLINK_ROUTE);
	OWNED(socket) diag = netlink_socket(world.client.ns, NETLINK_SOCK_DIAG);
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

// A guest's rule sets on both hosts, and traffic through them.
#include "net/netfilter/host.h"
#include "net/netfilter/ruleset.h"
#include "tests/fuzz/parsers/traffic.h"

enum step { USE_SOCKET, GO_ON, ASK_CLIENT, ASK_SERVER, SEND_BYTES, RUN_SHORT, STEPS };

static const char *const peers[] = { SERVER_V4, SERVER_V6, "127.0.0.1", "::1" };

static long append(void *listing, uint16_t type, struct cursor body)
{
	netlink_append(listing, type, body);
	return 0;
}

// Or a snapshot of it could not be loaded.
static void require_that_its_listing_loads(struct net_ns *ns)
{
	TEXT(listing, &kernel_account);
	NET_GUARD(ns);
	for (enum nft_kind kind = 0; ns->netfilter && kind < KINDS; kind++)
		REQUIRE(nft_list_all(&(struct listing){ ns, false, append, &listing },
				     &(struct batch){ ns }, kind) == 0);
	struct nftables_refusal refusal;
	REQUIRE(netfilter_check_host(cursor_of(listing.data, listing.len), &refusal) == 0);
}

static void take_script(struct cursor input)
{
	OWNED(socket) client = netlink_socket(world.client.ns, NETLINK_NETFILTER);
	OWNED(socket) server = netlink_socket(world.server.ns, NETLINK_NETFILTER);
	for (int i = 0; input.left && i < STEPS_MAX; i++) {
		unsigned kind = take_below(&input, STEPS);
		if (kind == USE_SOCKET) {
			use_socket(&input, peers);
		} else if (kind == GO_ON) {
			take_steps(take_below(&input, 32), 200 * SECOND);
		} else if (kind == RUN_SHORT) {
			world.account.fail_after = TAKE(&input, uint8_t);
		} else if (kind == SEND_BYTES) {
			struct socket *socket = sockets[take_below(&input, SOCKETS)];
			struct cursor bytes = take_chunk(&input);
			if (socket)
				IGNORE(send_bytes(socket, bytes.at, bytes.left));
		} else {
			ask(kind == ASK_CLIENT ? client : server, take_chunk(&input));
		}
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	log_set_sink(inspect_log);
	start_world(NULL);
	take_script(cursor_of(data, size));
	world.account.fail_after = 0;
	require_that_its_listing_loads(world.client.ns);
	require_that_its_listing_loads(world.server.ns);
	drop_sockets();
	return end_world(NULL);
}

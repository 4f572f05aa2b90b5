// The Sentry's side of the relay, between a guest's sockets and a gofer that may say anything. A
// relay lasts as long as the Sentry, so all inputs share one, and each must leave it without flows.
#include "base/gofer_protocol.h"
#include "net/link/relay.h"
#include "net/link/relay_flow.h"
#include "net/namespace.h"
#include "tests/fuzz/parsers/polled.h"
#include "tests/fuzz/parsers/traffic.h"

enum step { USE_SOCKET, GO_ON, ANSWER, SEND, DRAIN, CLOSE, RUN_SHORT, STEPS };
enum { FLOWS = 4 };

static const char *const peers[] = { "198.51.100.1", "2001:db8::7", "127.0.0.1",
				     RELAY_DNS_ADDRESS };
static hostfd control, flows[FLOWS];

// To the oldest request, if there is one, and else as news of a client.
static void answer(struct cursor *input, hostfd *flow)
{
	struct relay_message message = { RELAY_INCOMING, IPPROTO_TCP, SERVER_PORT };
	if (read(control.raw, &message, sizeof message) > 0)
		message.operation = RELAY_OPENED;
	take_damage(input, &message, sizeof message);
	int pair[2] = { -1, -1 };
	if (take_below(input, 4) < 3)
		REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair) == 0);
	OWNED_FD theirs = { pair[0] };
	hostfd_close(flow);
	flow->raw = pair[1];
	REQUIRE(gofer_send(control, &(struct iovec){ &message, sizeof message }, 1, theirs) > 0);
}

static void take_step(struct cursor *input)
{
	enum step step = take_below(input, STEPS);
	if (step == USE_SOCKET)
		use_socket(input, peers);
	else if (step == GO_ON)
		take_steps(take_below(input, 16), 200 * SECOND);
	else if (step == ANSWER)
		answer(input, &TAKE_ONE_OF(input, flows));
	else if (step == SEND)
		send_frame(input, TAKE_ONE_OF(input, flows));
	else if (step == DRAIN)
		drain(TAKE_ONE_OF(input, flows));
	else if (step == CLOSE)
		hostfd_close(&TAKE_ONE_OF(input, flows));
	else
		world.account.fail_after = TAKE(input, uint8_t);
}

// A real gofer answers every request in the end. Gives whether there are flows.
static bool refuse_one(void)
{
	NET_GUARD(world.client.ns);
	const struct relay *relay = container_of(world.client.ns->relay, struct relay, interface);
	const struct tree_node *unanswered = tree_at_least(&relay->unanswered, 0);
	struct relay_message refusal = { RELAY_REFUSED, .id = unanswered ? unanswered->key : 0 };
	REQUIRE(!unanswered || write(control.raw, &refusal, sizeof refusal) > 0);
	return relay->flow_count;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	log_set_sink(inspect_log);
	start_poller();
	start_world(NULL);
	struct net_ns *ns = net_ns_new_with_clock(&world.account, user_ns_first(), &world.clock);
	net_ns_put(world.client.ns);
	net_ns_put(world.server.ns);
	world.client.ns = world.server.ns = ns;
	int pair[2];
	REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair) == 0);
	control.raw = pair[0];
	REQUIRE(relay_attach(ns, (hostfd){ pair[1] }) == 0);
	for (int i = 0; i < FLOWS; i++)
		flows[i] = HOSTFD_NONE;
	NET_GUARD(ns);
	return (int)interface_set_up(ns->loopback, true);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_of(data, size);
	for (int i = 0; input.left && i < STEPS_MAX; i++) {
		take_step(&input);
		run_until_idle();
	}
	world.account.fail_after = 0;
	drop_sockets();
	for (int i = 0; i < FLOWS; i++)
		hostfd_close(&flows[i]);
	// A flow that outlives both of its ends shows as a timeout.
	do {
		run_until_idle();
		take_steps(64, 200 * SECOND);
	} while (refuse_one());
	drain(control);
	return 0;
}

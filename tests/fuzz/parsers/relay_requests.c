// The gofer's relay, between a Sentry that has fallen and hostile peers. It reaches no network:
// each socket that it connects becomes one end of a pair.
#include <fcntl.h>

#include "gofer/relay.h"
#include "gofer/server.h"
#include "tests/fuzz/parsers/polled.h"

enum step { REQUEST, SEND, DRAIN, SHUT_DOWN, CLOSE, STEPS };
enum { FLOWS = 4, NAMED_PORT = 443 };

static struct net_policy policy = { .resolver_count = 1 };
static hostfd control;
// The Sentry's ends of the latest flows, and then the peers'.
static hostfd ends[2 * FLOWS];
static unsigned flow_count, peer_count;

// Stands in for libc's, and checks the policy's decision.
int connect(int socket, __CONST_SOCKADDR_ARG address, socklen_t len)
{
	struct endpoint to = endpoint_of_socket(address.__sockaddr__);
	char text[ENDPOINT_TEXT_SIZE];
	endpoint_to_text(&to, text);
	unsigned prefix;
	bool may_be_named = to.port == NAMED_PORT && policy.learned.count &&
			    address_scope(to.address, &prefix) != SCOPE_HOST;
	REQUIRE(may_be_named || !strcmp(text, "127.0.0.1:80") || !strcmp(text, "192.0.2.53:53") ||
		strstr(text, "10.1.") == text);
	int type, pair[2];
	REQUIRE(getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof type }) == 0);
	REQUIRE(socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, pair) == 0 &&
		dup2(pair[0], socket) >= 0);
	hostfd *peer = &ends[FLOWS + peer_count++ % FLOWS];
	hostfd_close(peer);
	peer->raw = pair[1];
	return close(pair[0]);
}

static void hear_answers(void)
{
	struct relay_message answer;
	for (hostfd flow = HOSTFD_NONE;
	     gofer_receive(control, &(struct iovec){ &answer, sizeof answer }, 1, &flow) > 0;) {
		REQUIRE((answer.operation == RELAY_OPENED) == (flow.raw >= 0));
		if (flow.raw < 0)
			continue;
		hostfd *end = &ends[flow_count++ % FLOWS];
		hostfd_close(end);
		*end = hostfd_move(&flow);
	}
}

static void take_step(struct cursor *input)
{
	enum step step = take_below(input, STEPS);
	hostfd *end = &TAKE_ONE_OF(input, ends);
	if (step == REQUEST) {
		struct cursor request = take_chunk(input);
		REQUIRE(!request.left || write(control.raw, request.at, request.left) > 0);
	} else if (step == SEND) {
		send_frame(input, *end);
	} else if (step == DRAIN) {
		drain(*end);
	} else if (step == SHUT_DOWN) {
		shutdown(end->raw, (int)take_below(input, 3));
	} else {
		hostfd_close(end);
	}
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	log_set_sink(inspect_log);
	REQUIRE(!net_policy_allow(&policy, "127.0.0.1:80") &&
		!net_policy_allow(&policy, "10.1.0.0/16"));
	REQUIRE(!net_policy_allow(&policy, "index.test:443"));
	policy.resolvers[0] = endpoint_of_ipv4(0xc0000235, DNS_PORT);
	start_poller();
	struct exchange x = { 0 };
	REQUIRE(relay_start(&policy) == 0 && serve_relay(&x) == 0);
	control = x.reply_fd;
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
		ends[i] = HOSTFD_NONE;
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_of(data, size);
	size_t descriptors = count_descriptors();
	flow_count = peer_count = 0;
	for (int i = 0; input.left && i < STEPS_MAX; i++) {
		take_step(&input);
		run_until_idle();
		hear_answers();
	}
	// A flow that outlives both of its ends shows as a timeout.
	do {
		hear_answers();
		for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
			hostfd_close(&ends[i]);
		run_until_idle();
	} while (count_descriptors() != descriptors);
	return 0;
}

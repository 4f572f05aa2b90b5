// The relay gives a sandbox the host's network without giving the Sentry a host socket.
//
// Opening:  the Sentry's network stack ends each of the guest's connections itself, and asks over
//           the control channel for one to the same address. The gofer checks the policy
//           (policy.c), connects, and answers with one end of a new socket pair. A host socket and
//           its pair are a flow, and flow.c copies between them. Clients of published ports become
//           flows in the same way (listener.c, datagram_port.c).
// Names:    a connection has only an address. So the gofer reads the guest's DNS traffic
//           (resolver.c) to learn the addresses of allowed names. Other sites may share those, so
//           it also reads which site such a flow asks for (site.c).
// Changes:  the launcher can replace the rules (steering.c), and flows that they no longer admit
//           are reset.
// Waiting:  all of it runs on the main thread, on non-blocking sockets under edge-triggered epoll.
//           Each event gets a bounded batch of work, so that no flow starves the others.
// Trust:    the Sentry may send anything or stop reading. While messages to it are queued, the
//           relay takes no new request or client, which bounds the queue.
#include "gofer/relay.h"

#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/journal.h"
#include "base/log.h"
#include "base/poller.h"
#include "gofer/denial.h"
#include "gofer/host_listeners.h"
#include "gofer/server.h"

enum { REQUESTS_PER_BATCH = 16 };
#define CONTROL_EVENTS (EPOLLIN | EPOLLOUT | EPOLLET)

// A message that waits for room in the control channel.
struct queued_message {
	struct list_node node;
	struct relay_message message;
	hostfd flow;
};

static struct {
	struct net_policy *policy; // NULL if there is no relay
	bool has_explained_ping;
	atomic_bool was_asked_for;
	bool has_control;
	struct poller_watch control;
	struct list queue;
} relay;

const struct filter_rule relay_rules[] = {
	ALLOW(socket, "TCP", PIN(0, AF_INET), PIN(1, SOCK_STREAM | RELAY_SOCKET_FLAGS), PIN(2, 0)),
	ALLOW(socket, "TCP", PIN(0, AF_INET6), PIN(1, SOCK_STREAM | RELAY_SOCKET_FLAGS), PIN(2, 0)),
	ALLOW(socket, "UDP", PIN(0, AF_INET), PIN(1, SOCK_DGRAM | RELAY_SOCKET_FLAGS), PIN(2, 0)),
	ALLOW(socket, "UDP", PIN(0, AF_INET6), PIN(1, SOCK_DGRAM | RELAY_SOCKET_FLAGS), PIN(2, 0)),
	ALLOW(socket, "echoes", PIN(0, AF_INET), PIN(1, SOCK_DGRAM | RELAY_SOCKET_FLAGS),
	      PIN(2, IPPROTO_ICMP)),
	ALLOW(socket, "echoes", PIN(0, AF_INET6), PIN(1, SOCK_DGRAM | RELAY_SOCKET_FLAGS),
	      PIN(2, IPPROTO_ICMPV6)),
	ALLOW(socketpair, "flows", PIN(0, AF_UNIX), PIN(1, SOCK_SEQPACKET | RELAY_SOCKET_FLAGS)),
	ALLOW_ANY(connect, "to what the policy allows"),
	ALLOW_ANY(accept4, "published ports"),
	ALLOW(sendto, "a flow's data", PIN(3, MSG_NOSIGNAL), PIN64(4, 0)),
	ALLOW(shutdown, "a FIN", PIN(1, SHUT_WR)),
	ALLOW(setsockopt, "a reset", PIN(1, SOL_SOCKET), PIN(2, SO_LINGER)),
	ALLOW(setsockopt, "the guest has waited already", PIN(1, IPPROTO_TCP), PIN(2, TCP_NODELAY)),
	ALLOW(getsockopt, "how a connect ended", PIN(1, SOL_SOCKET), PIN(2, SO_ERROR)),
	ALLOW(poll, "whether it has ended", PIN(1, 1), PIN(2, 0)),
	RULES_END,
};

long host_socket_enable(hostfd socket, int level, int option)
{
	return HOST(setsockopt(socket.raw, level, option, &(int){ 1 }, sizeof(int)));
}

static bool try_to_send(const struct relay_message *message, hostfd flow)
{
	struct iovec whole = { (void *)message, sizeof *message };
	return gofer_send(relay.control.fd, &whole, 1, flow) != -EAGAIN;
}

bool relay_has_room(void)
{
	return relay.has_control && list_is_empty(&relay.queue);
}

void relay_send(const struct relay_message *message, hostfd flow)
{
	OWNED_FD passed = flow;
	if (relay_has_room() && try_to_send(message, passed))
		return;
	struct queued_message *queued = NEW(&kernel_account, struct queued_message);
	if (!queued)
		return;
	*queued = (struct queued_message){ .message = *message, .flow = hostfd_move(&passed) };
	list_append(&relay.queue, &queued->node);
}

static bool send_queued(void)
{
	LIST_FOR_EACH(queued, &relay.queue, struct queued_message, node) {
		if (!try_to_send(&queued->message, queued->flow))
			return false;
		list_remove(&relay.queue, &queued->node);
		hostfd_close(&queued->flow);
		mem_free(queued);
	}
	return true;
}

static long open_socket(int family, int protocol)
{
	if (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP) {
		int type = protocol == IPPROTO_TCP ? SOCK_STREAM : SOCK_DGRAM;
		return HOST(socket(family, type | RELAY_SOCKET_FLAGS, 0));
	}
	// This is a ping socket, through which the host sends only echo requests.
	long fd = HOST(socket(family, SOCK_DGRAM | RELAY_SOCKET_FLAGS,
			      family == AF_INET ? IPPROTO_ICMP : IPPROTO_ICMPV6));
	if (fd == -EACCES && !relay.has_explained_ping)
		log_warning(
			"cannot ping: the host's net.ipv4.ping_group_range leaves out your groups");
	relay.has_explained_ping |= fd == -EACCES;
	return fd;
}

static long connect_to(const struct endpoint *to, enum flow_reader reader,
		       const struct relay_message *answer)
{
	union socket_address address;
	socklen_t len = endpoint_to_socket(to, &address);
	OWNED_FD host = { (int)TRY(open_socket(address.any.sa_family, answer->protocol)) };
	if (answer->protocol == IPPROTO_TCP)
		TRY(host_socket_enable(host, IPPROTO_TCP, TCP_NODELAY));
	long result = HOST(connect(host.raw, &address.any, len));
	if (result < 0 && result != -EINPROGRESS)
		return result;
	return flow_begin(hostfd_move(&host), answer, reader, relay.policy, to);
}

static long check_policy(const struct endpoint *to, int protocol, bool quietly)
{
	static const char *const names[] = { "TCP", "UDP", "ICMP" };
	static const char *const keys[] = { "tcp", "udp", "icmp" };
	char remedy[REMEDY_SIZE];
	char place[ENDPOINT_TEXT_SIZE];
	endpoint_to_text(to, place);
	size_t kind = protocol == IPPROTO_TCP ? 0 : protocol == IPPROTO_UDP ? 1 : 2;
	if (net_policy_allows(relay.policy, to, remedy)) {
		journal_note(JOURNAL_CONNECTED, "%s %s %s", keys[kind], place, remedy);
		return 0;
	}
	if (!quietly)
		denial_log(remedy, "%s to %s", names[kind], place);
	return -EACCES;
}

static struct endpoint endpoint_of_request(const struct relay_message *request)
{
	struct endpoint place = { .port = request->port };
	memcpy(place.address, request->address, sizeof place.address);
	return place;
}

static long open_flow(const struct relay_message *request)
{
	bool is_stream = request->protocol == IPPROTO_TCP;
	bool is_echo = !request->port &&
		       request->protocol ==
			       (address_is_ipv4(request->address) ? IPPROTO_ICMP : IPPROTO_ICMPV6);
	if (!is_stream && !is_echo && request->protocol != IPPROTO_UDP)
		return -EINVAL;
	struct relay_message answer = *request;
	answer.operation = RELAY_OPENED;
	struct endpoint to = endpoint_of_request(request);

	const struct net_policy *policy = relay.policy;
	for (size_t i = 0; i < policy->resolver_count; i++) {
		struct endpoint resolver = resolver_in_guest(i);
		if (memcmp(&to, &resolver, sizeof to) == 0)
			return connect_to(&policy->resolvers[i], FLOW_RESOLVER, &answer);
	}
	// The Sentry tries the host's loopback whenever nothing listens on the guest's own. A
	// refusal there is usually just a closed port, so it is not logged.
	bool quietly = address_is_loopback(to.address);
	uint8_t gateway[sizeof to.address];
	if (address_parse(RELAY_GATEWAY_ADDRESS, gateway) &&
	    memcmp(to.address, gateway, sizeof gateway) == 0)
		to = endpoint_of_ipv4(INADDR_LOOPBACK, to.port);
	TRY(check_policy(&to, request->protocol, quietly));
	bool is_by_name = !is_echo && !net_policy_allows_address(policy, &to);
	return connect_to(&to, is_by_name ? FLOW_SITE_CHECK : FLOW_UNREAD, &answer);
}

static long handle_message(const struct relay_message *request)
{
	struct endpoint place = endpoint_of_request(request);
	if (request->operation == RELAY_OPEN)
		return open_flow(request);
	if (request->operation == RELAY_LISTEN && relay.policy->listens)
		guest_listener_open(&place, request->id, relay.policy->is_exposed);
	else if (request->operation == RELAY_UNLISTEN)
		guest_listener_close(request->id);
	else if (request->operation == RELAY_CANCEL)
		flow_cancel(request->id);
	else
		return -EINVAL;
	return 0;
}

static bool answer_one(void)
{
	struct relay_message request = { 0 };
	OWNED_FD unwanted = HOSTFD_NONE;
	struct iovec whole = { &request, sizeof request };
	long len = gofer_receive(relay.control.fd, &whole, 1, &unwanted);
	if (len <= 0 && len != -EMSGSIZE && len != -EMFILE)
		return false;
	log_origin = request.origin;
	long result = len == sizeof request ? handle_message(&request) : -EINVAL;
	log_origin = 0;
	if (result < 0) {
		request.operation = RELAY_REFUSED;
		request.error = (int32_t)-result;
		relay_send(&request, HOSTFD_NONE);
	}
	return true;
}

static void control_ready(struct poller_watch *watch, uint32_t events)
{
	relay.has_control = true;
	if (!send_queued())
		return;
	listeners_resume();
	for (int i = 0; i < REQUESTS_PER_BATCH; i++)
		if (!relay_has_room() || !answer_one())
			return;
	// More may be waiting. Rearming the watch brings us back after the other ready sockets.
	IGNORE(poller_modify(watch, CONTROL_EVENTS));
}

long serve_relay(struct exchange *x)
{
	if (!relay.policy || atomic_exchange(&relay.was_asked_for, true))
		return relay.policy ? -EBUSY : -ENETUNREACH;
	int pair[2];
	TRY(HOST(socketpair(AF_UNIX, SOCK_SEQPACKET | RELAY_SOCKET_FLAGS, 0, pair)));
	x->reply_fd.raw = pair[1];
	relay.control = (struct poller_watch){ { pair[0] }, control_ready };
	return poller_add(&relay.control, CONTROL_EVENTS);
}

long relay_change_rules(bool allows_public, const char *rules, hostfd hosts)
{
	OWNED_FD file = hosts;
	if (!relay.policy)
		return -ENETUNREACH;
	long has_every_name = TRY(net_policy_replace(relay.policy, allows_public, rules));
	net_policy_read_hosts(relay.policy, hostfd_move(&file));
	denial_offers_net = !net_policy_reaches_out(relay.policy);
	flows_review(relay.policy, has_every_name);
	return 0;
}

long relay_start(struct net_policy *policy)
{
	relay.policy = policy;
	denial_offers_net = !net_policy_reaches_out(policy);
	for (size_t i = 0; i < policy->port_count; i++) {
		const struct published_port *port = &policy->ports[i];
		TRY(log_failure((port->is_udp ? datagram_port_publish : listener_publish)(port),
				"cannot publish port %u", port->guest_port));
	}
	return policy->is_hosts ? log_failure(host_listeners_open(), "cannot read /proc/net/tcp")
				: 0;
}

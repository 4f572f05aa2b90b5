// The relay's interface and its control channel.
#include "net/link/relay.h"

#include <arpa/inet.h>
#include <linux/rtnetlink.h>
#include <net/if_arp.h>
#include <sys/epoll.h>
#include <sys/uio.h>

#include "base/gofer_protocol.h"
#include "base/host_epoch.h"
#include "base/log.h"
#include "net/inet/datagram.h"
#include "net/link/relay_flow.h"

#define GUEST_ADDRESS_V6 "fd00:2::15"
#define GATEWAY_ADDRESS_V6 "fd00:2::2"

enum { PREFIX_V4 = 24, PREFIX_V6 = 64, PORT_TRIES = 64, NOTICES_MAX = 4096 };

struct notice {
	struct list_node node;
	struct relay_message message;
};

static struct relay *relay_of(struct interface *interface)
{
	return container_of(interface, struct relay, interface);
}

static struct ip_address address_of(const char *text)
{
	struct ip_address address = ip_any(true);
	if (inet_pton(AF_INET, text, address.bytes + IPV4_AT) != 1)
		inet_pton(AF_INET6, text, address.bytes);
	return address;
}

static struct ip_address guest_address(bool v4)
{
	return address_of(v4 ? RELAY_GUEST_ADDRESS : GUEST_ADDRESS_V6);
}

static struct ip_address gateway_address(bool v4)
{
	return address_of(v4 ? RELAY_GATEWAY_ADDRESS : GATEWAY_ADDRESS_V6);
}

static long send_to_gofer(const struct relay *relay, struct relay_message message)
{
	return gofer_send(relay->control.fd, &(struct iovec){ &message, sizeof message }, 1,
			  HOSTFD_NONE);
}

static struct relay_message message_of(enum relay_operation operation, uint8_t protocol,
				       struct endpoint place, uint64_t id)
{
	struct relay_message message = { operation, protocol, place.port, .id = id };
	memcpy(message.address, &place.address, sizeof message.address);
	return message;
}

static void send_requests(struct relay *relay)
{
	LIST_FOR_EACH(notice, &relay->notices, struct notice, node) {
		if (send_to_gofer(relay, notice->message) == -EAGAIN)
			return;
		list_remove(&relay->notices, &notice->node);
		relay->notice_count--;
		mem_free(notice);
	}
	LIST_FOR_EACH(flow, &relay->unasked, struct flow, unasked_node) {
		struct relay_message request =
			message_of(RELAY_OPEN, flow->protocol, flow->far, flow->id_node.key);
		request.origin = flow->origin;
		long sent = send_to_gofer(relay, request);
		if (sent == -EAGAIN)
			return;
		list_remove(&relay->unasked, &flow->unasked_node);
		if (sent < 0)
			flow_refuse(flow, ENETUNREACH);
	}
}

static void notify(struct relay *relay, enum relay_operation operation, struct endpoint place,
		   uint64_t id)
{
	struct notice *notice = NEW(relay->interface.ns->account, struct notice);
	if (!notice)
		return;
	notice->message = message_of(operation, IPPROTO_TCP, place, id);
	list_append(&relay->notices, &notice->node);
	relay->notice_count++;
	send_requests(relay);
}

static void note_listener(struct interface *interface, struct inet_socket *inet)
{
	struct relay *relay = relay_of(interface);
	if (inet->listener_id)
		notify(relay, RELAY_UNLISTEN, inet->local, inet->listener_id);
	bool is_told = inet->socket.listening && relay->notice_count < NOTICES_MAX;
	inet->listener_id = is_told ? ++relay->last_id : 0;
	if (is_told)
		notify(relay, RELAY_LISTEN, inet->local, inet->listener_id);
	if (is_told && ip_equal(inet->local.address, IPV6_ANY) && !inet->v6_only)
		notify(relay, RELAY_LISTEN, (struct endpoint){ ip_any(true), inet->local.port },
		       inet->listener_id);
}

// The flow may have ended when this returns.
static void ask(struct relay *relay, struct flow *flow)
{
	flow->origin = log_origin;
	tree_insert(&relay->unanswered, &flow->id_node, ++relay->last_id);
	list_append(&relay->unasked, &flow->unasked_node);
	send_requests(relay);
}

static void cancel(struct flow *flow)
{
	struct relay *relay = flow->relay;
	list_remove(&relay->unasked, &flow->unasked_node);
	if (relay->notice_count < NOTICES_MAX)
		notify(relay, RELAY_CANCEL, flow->far, flow->id_node.key);
}

static long intercept(struct interface *interface, struct tcp_socket *tcp)
{
	struct relay *relay = relay_of(interface);
	struct flow *flow = flow_new(relay, IPPROTO_TCP, tcp->inet.remote, tcp->inet.local);
	if (!flow)
		return -ENOBUFS;
	flow_set_tcp(flow, tcp);
	ask(relay, flow);
	return 0;
}

static long send_datagram(struct relay *relay, const struct packet *packet)
{
	OWNED_SLICE(bytes);
	struct packet flat = *packet;
	if (packet->protocol != IPPROTO_UDP && packet->header_len) { // NAT has changed an echo
		TRY(packet_flatten(relay->interface.ns->account, packet, false, &bytes));
		flat.header_len = flat.checksum_at = 0;
		flat.payload = bytes;
		packet = &flat;
	}
	struct endpoint from, to;
	struct slice data;
	TRY(flow_parse_datagram(packet, &from, &to, &data));
	struct flow *known = flow_find_association(relay, packet->protocol, from, to);
	struct flow *flow = known ? known : flow_new(relay, packet->protocol, from, to);
	if (flow)
		flow_send_datagram(flow, packet);
	if (flow && !known)
		ask(relay, flow);
	return 0;
}

static void transmit(struct interface *interface, const struct packet *packet,
		     struct ip_address next_hop)
{
	struct net_ns *ns = interface->ns;
	if (ip_is_multicast(packet->destination) || address_is_broadcast(ns, packet->destination) ||
	    !address_owner(ns, packet->source) || packet->fragment_offset || packet->more_fragments)
		return;
	struct packet foreign = *packet;
	foreign.foreign = true;
	foreign.interface = interface;
	if (packet->protocol == IPPROTO_TCP)
		ip_loop(interface, &foreign);
	else if (send_datagram(relay_of(interface), packet) == -EPROTONOSUPPORT)
		icmp_send_error(ns, &foreign, ICMP_FORBIDDEN);
}

// A published port is served by whichever of the guest's addresses has a socket on it.
static long find_server(struct relay *relay, const struct relay_message *message,
			struct endpoint *guest, struct endpoint *client)
{
	struct ip_address called;
	memcpy(&called, message->address, sizeof called);
	struct net_ns *ns = relay->interface.ns;
	if (ns->exposes_listeners && !ip_is_loopback(called)) { // the guest lacks that address
		*guest = (struct endpoint){ guest_address(ip_is_v4(called)), message->port };
		*client = (struct endpoint){ gateway_address(ip_is_v4(called)), 0 };
		return 0;
	}
	if (!ip_equal(called, IPV6_ANY)) {
		const struct interface_address *owner = address_owner(ns, called);
		*guest = (struct endpoint){ called, message->port };
		*client = (struct endpoint){ owner ? owner->address : called, 0 };
		return owner ? 0 : -EADDRNOTAVAIL;
	}
	for (int i = 0; i < 4; i++) {
		bool v4 = i % 2 == 0, outer = i < 2;
		*guest = (struct endpoint){ outer ? guest_address(v4) : ip_loopback(v4),
					    message->port };
		*client = (struct endpoint){ outer ? gateway_address(v4) : ip_loopback(v4), 0 };
		if (port_find_receiver(ns, message->protocol, *client, *guest,
				       outer ? relay->interface.index : LOOPBACK_INDEX))
			return 0;
	}
	// A rule may send it on to another host.
	*guest = (struct endpoint){ guest_address(true), message->port };
	*client = (struct endpoint){ gateway_address(true), 0 };
	return ns->hooks & 1U << HOOK_PREROUTING ? 0 : -ECONNREFUSED;
}

static struct flow *admit_connection(struct relay *relay, struct endpoint guest,
				     struct endpoint client)
{
	struct net_ns *ns = relay->interface.ns;
	struct flow *flow = flow_new(relay, IPPROTO_TCP, guest, client);
	struct tcp_socket *tcp = flow ? tcp_new(ns, ns->account, ip_family(guest.address)) : NULL;
	if (tcp) {
		tcp->inet.stands_in = true;
		tcp->inet.local = client;
		flow_set_tcp(flow, tcp);
		if (tcp_connect(tcp, guest, 0) == 0)
			return flow;
	}
	if (flow)
		flow_end(flow);
	return NULL;
}

static struct flow *admit_association(struct relay *relay, struct endpoint guest,
				      struct endpoint client)
{
	struct net_ns *ns = relay->interface.ns;
	for (int i = 0; i < PORT_TRIES; i++) {
		client.port = (uint16_t)net_random(ns) | 0x8000;
		if (!flow_find_association(relay, IPPROTO_UDP, guest, client) &&
		    !port_receivers(ns, IPPROTO_UDP, client.port))
			return flow_new(relay, IPPROTO_UDP, guest, client);
	}
	return NULL;
}

static void handle_message(struct relay *relay, const struct relay_message *message, hostfd *fd)
{
	struct flow *flow = NULL;
	struct endpoint guest, client;
	if (message->operation != RELAY_INCOMING)
		flow = ITEM_OF(tree_find(&relay->unanswered, message->id), struct flow, id_node);
	else if (fd->raw >= 0 && find_server(relay, message, &guest, &client) == 0)
		flow = (message->protocol == IPPROTO_TCP ? admit_connection
							 : admit_association)(relay, guest, client);
	if (flow && fd->raw >= 0)
		flow_start(flow, hostfd_move(fd));
	else if (flow)
		flow_refuse(flow, message->error > 0 && message->error <= EHWPOISON ? message->error
										    : ENOBUFS);
}

static void on_control_event(struct poller_watch *watch, uint32_t events)
{
	struct relay *relay = container_of(watch, struct relay, control);
	for (long len = 1; len > 0 || len == -EMFILE;) {
		struct relay_message message = { 0 };
		OWNED_FD fd = HOSTFD_NONE;
		len = gofer_receive(watch->fd, &(struct iovec){ &message, sizeof message }, 1, &fd);
		if (len != -EAGAIN)
			host_epoch_end();
		NET_GUARD(relay->interface.ns);
		if (len == sizeof message || len == -EMFILE)
			handle_message(relay, &message, &fd);
		send_requests(relay);
	}
}

static long configure(struct interface *interface, bool v4)
{
	TRY(address_add(interface, guest_address(v4), v4 ? PREFIX_V4 : PREFIX_V6, true));
	return route_add(interface->ns, &(struct route){ .destination = ip_any(v4),
							 .gateway = gateway_address(v4),
							 .source = ip_any(v4),
							 .interface = interface,
							 .protocol = RTPROT_BOOT,
							 .of_host = true });
}

static long attach(struct net_ns *ns, hostfd control, bool routed)
{
	static const struct link_ops ops = { .transmit = transmit,
					     .intercept = intercept,
					     .note_listener = note_listener };
	struct relay *relay = NEW(ns->account, struct relay);
	if (!relay) {
		hostfd_close(&control);
		return -ENOMEM;
	}
	relay->control = (struct poller_watch){ control, on_control_event };
	relay->cancel = cancel;
	relay->interface =
		(struct interface){ .ops = &ops,
				    .name = "eth0",
				    .flags = IFF_UP | IFF_BROADCAST | IFF_MULTICAST | IFF_NOARP,
				    .carrier = true,
				    .queue_length = TRANSMIT_QUEUE_LENGTH,
				    .type = ARPHRD_ETHER,
				    .mac = { 2, 0, 10, 0, 2, 15 },
				    .mtu = IP_LENGTH_MAX,
				    .mtu_max = IP_LENGTH_MAX,
				    .in_memory = true };
	NET_GUARD(net_ns_get(ns));
	relay->interface.ns = ns;
	relay->interface.index = LOOPBACK_INDEX; // until it has one of its own
	ns->relay = &relay->interface;
	ns->is_beside_host = !routed;
	if (routed) {
		interface_register(ns, &relay->interface);
		TRY(configure(&relay->interface, true));
		TRY(configure(&relay->interface, false));
	}
	return poller_add(&relay->control, EPOLLIN | EPOLLOUT | EPOLLET);
}

long relay_attach(struct net_ns *ns, hostfd control)
{
	return attach(ns, control, true);
}

long relay_attach_beside_host(struct net_ns *ns, hostfd control)
{
	return attach(ns, control, false);
}

void relay_set_host_listeners(struct net_ns *ns, struct cursor list)
{
	NET_GUARD(ns);
	LIST_FOR_EACH(inet, &ns->sockets, struct inet_socket, all_node) {
		if (!inet_is_host_listener(inet))
			continue;
		tcp_of(&inet->socket)->state = TCP_CLOSED;
		tcp_disown(tcp_of(&inet->socket));
	}
	for (struct relay_listener listed; cur_bytes(&list, &listed, sizeof listed) == 0;) {
		struct tcp_socket *tcp =
			tcp_new(ns, ns->account, listed.is_ipv6 ? AF_INET6 : AF_INET);
		if (!tcp)
			return;
		tcp->state = TCP_LISTEN;
		tcp->inet.stands_in = tcp->inet.socket.listening = true;
		tcp->inet.v6_only = true; // the host does not say, and so no free port is refused
		tcp->inet.local.port = listed.port;
		memcpy(&tcp->inet.local.address, listed.address, sizeof listed.address);
	}
}

// Passive opens. A listener keeps as many half-open connections as its backlog, and beyond that
// answers with SYN cookies, which keep nothing.
#include "net/core/filter.h"
#include "net/tcp/tcp.h"

// A cookie is the first sequence number: a keyed hash, with an index of cookie_mss in its low bits.
// The low bits of the timestamp carry the other options.
enum { COOKIE_MSS_MASK = 3, COOKIE_SCALE_MASK = 15, COOKIE_SACK = 16, COOKIE_STAMP_MASK = 31 };
enum { HALF_OPEN_MIN = 8, COOKIE_WINDOW = UINT16_MAX };
#define COOKIE_PERIOD (64 * SECOND)

static const uint16_t cookie_mss[] = { TCP_MSS_ASSUMED, 1220, 1440, 1460 };

static struct tcp_socket *start_child(struct tcp_socket *child, const struct packet *packet,
				      const struct tcp_segment *syn)
{
	child->inet.local = syn->to;
	child->inet.remote = syn->from;
	if (ip_needs_scope(syn->from.address))
		child->inet.socket.options.device = packet->interface->index;
	tcp_begin(child, TCP_SYN_RECEIVED);
	tcp_negotiate(child, syn);
	return child;
}

static struct tcp_socket *child_of(struct tcp_socket *listener, const struct packet *packet,
				   const struct tcp_segment *syn)
{
	const struct inet_socket *parent = &listener->inet;
	struct tcp_socket *child =
		tcp_new(tcp_ns(listener), parent->socket.account, parent->socket.family);
	if (!child)
		return NULL;
	child->inet.socket.options = parent->socket.options;
	child->inet.socket.owner = parent->socket.owner;
	if (parent->socket.filter)
		socket_set_filter(&child->inet.socket, socket_filter_get(parent->socket.filter));
	child->inet.transparent = parent->transparent;
	child->inet.v4 = parent->v4;
	child->inet.v6 = parent->v6;
	child->inet.v6_only = parent->v6_only;
	child->inet.address_is_chosen = parent->address_is_chosen;
	child->options = listener->options;
	child->owned = false;
	child->has_connected = true;
	child->listener = listener;
	list_append(&listener->half_open, &child->child_node);
	listener->half_open_count++;
	port_inherit(&child->inet, parent);
	return start_child(child, packet, syn);
}

void tcp_answer(struct tcp_socket *tcp)
{
	tcp->held = false;
	tcp->tx.sent_at = tcp_now(tcp);
	tcp_arm(tcp, ALARM_TIMEOUT, TCP_RTO_INITIAL);
	tcp_send_control(tcp, TCP_SYN | TCP_ACK, 0);
}

static uint32_t cookie_of(struct net_ns *ns, const struct tcp_segment *syn, uint32_t mss_index,
			  int64_t time)
{
	struct {
		struct ip_address from, to;
		uint16_t from_port, to_port;
		uint32_t seq, period, mss_index;
	} input = { syn->from.address, syn->to.address, syn->from.port,
		    syn->to.port,      syn->seq,	(uint32_t)(time / COOKIE_PERIOD),
		    mss_index };
	return ((uint32_t)net_keyed_hash(ns, &input, sizeof input) & ~COOKIE_MSS_MASK) | mss_index;
}

static void send_cookie(struct tcp_socket *listener, const struct packet *packet,
			const struct tcp_segment *syn)
{
	struct net_ns *ns = tcp_ns(listener);
	uint32_t index = COOKIE_MSS_MASK;
	while (index && cookie_mss[index] > syn->mss)
		index--;
	uint32_t options = (syn->has_scale ? MIN(syn->scale, TCP_SCALE_MAX) : COOKIE_SCALE_MASK) |
			   (syn->allows_sack ? COOKIE_SACK : 0);
	uint32_t stamp = (uint32_t)(ns->now / MILLISECOND) + (uint32_t)net_random(ns);
	struct tcp_segment reply = {
		.seq = cookie_of(ns, syn, index, ns->now),
		.ack = syn->seq + 1,
		.flags = TCP_SYN | TCP_ACK,
		.window = COOKIE_WINDOW,
		.mss = (uint16_t)MIN(packet->interface->mtu - ip_header_size(syn->to.address) -
					     TCP_HEADER,
				     (size_t)UINT16_MAX),
		.has_scale = syn->has_stamps && syn->has_scale,
		.scale = tcp_receive_scale(ns),
		.allows_sack = syn->has_stamps && syn->allows_sack,
		.has_stamps = syn->has_stamps,
		.stamp = (stamp & ~COOKIE_STAMP_MASK) | options,
		.echo = syn->stamp,
	};
	ns->counters[TCP_COOKIES_SENT]++;
	listener->cookies_until = ns->now + 2 * COOKIE_PERIOD;
	tcp_segment_reply(ns, packet, syn, &reply);
}

// Rebuilds the SYN that `ack` completes, if it returns a cookie.
static bool open_cookie(const struct tcp_socket *listener, const struct tcp_segment *ack,
			struct tcp_segment *syn)
{
	struct net_ns *ns = tcp_ns(listener);
	uint32_t cookie = ack->ack - 1, index = cookie & COOKIE_MSS_MASK;
	*syn = *ack;
	syn->seq--;
	syn->mss = cookie_mss[index];
	syn->scale = ack->echo & COOKIE_SCALE_MASK;
	syn->has_scale = ack->has_stamps && syn->scale != COOKIE_SCALE_MASK;
	syn->allows_sack = ack->has_stamps && (ack->echo & COOKIE_SACK);
	return ns->settings.syn_cookies != COOKIES_NEVER && ns->now < listener->cookies_until &&
	       (cookie == cookie_of(ns, syn, index, ns->now) ||
		cookie == cookie_of(ns, syn, index, ns->now - COOKIE_PERIOD));
}

static bool is_full(const struct tcp_socket *listener)
{
	return listener->ready_count > listener->backlog;
}

static struct tcp_socket *receive_ack(struct tcp_socket *listener, const struct packet *packet,
				      const struct tcp_segment *ack)
{
	struct tcp_segment syn;
	if (!open_cookie(listener, ack, &syn)) {
		tcp_segment_refuse(tcp_ns(listener), packet, ack);
		return NULL;
	}
	struct tcp_socket *child = is_full(listener) ? NULL : child_of(listener, packet, &syn);
	if (!child)
		return NULL;
	tcp_count(child, TCP_COOKIES_RECEIVED, 1);
	child->tx.next = seq_first(ack->ack);
	child->tx.unacked = child->tx.next - 1;
	child->tx.backoff = 1; // the round trip is unknown
	child->rx.window_end = child->rx.next + COOKIE_WINDOW;
	child->stamp_offset += ack->echo - tcp_stamp(child);
	child->options.defer_accept = 0;
	tcp_arm(child, ALARM_TIMEOUT, TCP_RTO_INITIAL);
	return child;
}

static void offer_to_relay(struct net_ns *ns, const struct packet *packet,
			   const struct tcp_segment *syn)
{
	struct tcp_socket *tcp = tcp_new(ns, ns->account, ip_family(syn->to.address));
	if (!tcp)
		return;
	tcp->inet.stands_in = tcp->held = true;
	start_child(tcp, packet, syn);
	if (ns->relay->ops->intercept(ns->relay, tcp) < 0)
		tcp_disown(tcp);
}

struct tcp_socket *tcp_receive_unknown(struct net_ns *ns, const struct packet *packet,
				       const struct tcp_segment *segment)
{
	uint8_t kind = segment->flags & (TCP_SYN | TCP_ACK | TCP_RST);
	bool opens = kind == TCP_SYN && !(segment->flags & TCP_FIN);

	struct inet_socket *found =
		packet->foreign ? NULL
				: port_find_receiver(ns, IPPROTO_TCP, segment->from, segment->to,
						     packet->interface->index);
	struct tcp_socket *listener = found ? tcp_of(&found->socket) : NULL;
	if (listener ? !tcp_admits(listener, packet)
		     : inet_is_for_host(ns, segment->from, segment->to.port))
		return NULL;
	if (opens && inet_is_for_relay(ns, packet, segment->to.port, found)) {
		offer_to_relay(ns, packet, segment);
		return NULL;
	}
	if (listener && kind == TCP_ACK)
		return receive_ack(listener, packet, segment);
	if (!listener || (kind & TCP_ACK))
		tcp_segment_refuse(ns, packet, segment);
	ns->counters[TCP_LISTEN_OVERFLOWS] += listener && opens && is_full(listener);
	if (!listener || !opens || is_full(listener))
		return NULL;
	bool has_room = ns->settings.syn_cookies != COOKIES_ALWAYS &&
			listener->half_open_count < MAX(listener->backlog, (int)HALF_OPEN_MIN);
	if (ns->settings.syn_cookies == COOKIES_NEVER) // as on Linux, the only time that it counts
		has_room &= listener->half_open_count <=
			    ns->settings.syn_backlog_max - ns->settings.syn_backlog_max / 4;
	struct tcp_socket *child = has_room ? child_of(listener, packet, segment) : NULL;
	if (child)
		tcp_answer(child);
	else if (ns->settings.syn_cookies != COOKIES_NEVER)
		send_cookie(listener, packet, segment);
	return NULL;
}

bool tcp_listener_admits(const struct tcp_socket *child, const struct tcp_segment *segment)
{
	bool deferred = !segment->data.len && !(segment->flags & TCP_FIN) &&
			tcp_now(child) - child->tx.sent_at < child->options.defer_accept * SECOND;
	return !deferred && !is_full(child->listener);
}

void tcp_child_ready(struct tcp_socket *child)
{
	struct tcp_socket *listener = child->listener;
	list_remove(&listener->half_open, &child->child_node);
	listener->half_open_count--;
	list_append(&listener->ready, &child->child_node);
	listener->ready_count++;
	tcp_wake(listener, POLL_READABLE);
}

void tcp_child_leave(struct tcp_socket *child)
{
	struct tcp_socket *listener = MOVE(child->listener);
	bool half_open = child->state == TCP_SYN_RECEIVED;
	list_remove(half_open ? &listener->half_open : &listener->ready, &child->child_node);
	--*(half_open ? &listener->half_open_count : &listener->ready_count);
}

void tcp_listener_stop(struct tcp_socket *listener)
{
	LIST_FOR_EACH(child, &listener->half_open, struct tcp_socket, child_node)
		tcp_finish(child, 0);
	LIST_FOR_EACH(child, &listener->ready, struct tcp_socket, child_node) {
		tcp_child_leave(child);
		tcp_abort(child, 0);
	}
	IGNORE(port_listen(&listener->inet, false));
	listener->state = TCP_CLOSED;
}

// The life of a connection: its table, its opening and its end.
#include "net/tcp/tcp.h"

enum {
	QUICK_ACKS = 16,
	TIME_WAITS_MAX = 16384,
	SEQUENCE_TICK = 64, // nanoseconds
};
#define TIME_WAIT_LENGTH (60 * SECOND)
#define TIME_WAIT_REUSE SECOND

static void reap(struct net_ns *ns, struct net_work *work)
{
	struct tcp_socket *tcp = container_of(work, struct tcp_socket, reap);
	byte_queue_clear(&tcp->rx.queue);
	mem_free(tcp);
}

static void acknowledge(struct net_ns *ns, struct net_work *work)
{
	struct tcp_socket *tcp = container_of(work, struct tcp_socket, acknowledge);
	if (tcp->rx.ack_now)
		tcp_send_control(tcp, TCP_ACK, tcp->tx.next);
}

struct tcp_socket *tcp_new(struct net_ns *ns, struct account *account, int family)
{
	struct tcp_socket *tcp = mem_alloc_object(account, USE_SOCKETS, sizeof *tcp);
	if (!tcp)
		return NULL;
	inet_init(&tcp->inet, ns, &tcp_ops,
		  (struct socket_kind){ family, SOCK_STREAM, IPPROTO_TCP }, account);
	tcp->inet.socket.options.send_buffer =
		MAX(ns->settings.send_buffers[BUFFER_AT_START], (int)TCP_BUFFER_MIN);
	tcp->inet.socket.options.receive_buffer =
		MAX(ns->settings.receive_buffers[BUFFER_AT_START], (int)TCP_BUFFER_MIN);
	tcp->state = TCP_CLOSED;
	tcp->owned = true;
	tcp->reap.run = reap;
	tcp->acknowledge.run = acknowledge;
	tcp_timers_init(tcp);
	return tcp;
}

// It has no padding, so its bytes can be hashed.
struct connection_key {
	struct ip_address local, remote;
	uint16_t local_port, remote_port;
};

static struct connection_key key_of(struct endpoint local, struct endpoint remote)
{
	return (struct connection_key){ local.address, remote.address, local.port, remote.port };
}

struct tcp_socket *tcp_find(const struct net_ns *ns, struct endpoint local, struct endpoint remote)
{
	struct connection_key key = key_of(local, remote);
	HASH_FOR_EACH(tcp, &ns->connections, hash_bytes(&key, sizeof key, 0), struct tcp_socket,
		      connection_node)
		if (endpoint_equal(tcp->inet.local, local) &&
		    endpoint_equal(tcp->inet.remote, remote))
			return tcp;
	return NULL;
}

// The first sequence number is that of RFC 6528. Timestamps rise across all the connections of one
// pair of addresses, which is what lets a new one replace one in TIME-WAIT.
void tcp_begin(struct tcp_socket *tcp, enum tcp_state state)
{
	struct net_ns *ns = tcp_ns(tcp);
	struct connection_key key = key_of(tcp->inet.local, tcp->inet.remote);
	hash_insert(&ns->connections, &tcp->connection_node, hash_bytes(&key, sizeof key, 0));
	tcp->hashed = true;
	tcp->state = state;
	tcp->stamp_offset =
		(uint32_t)(net_keyed_hash(ns, &key, offsetof(struct connection_key, local_port)) >>
			   32);
	tcp->tx.unacked = seq_first((uint32_t)net_keyed_hash(ns, &key, sizeof key) +
				    (uint32_t)(ns->now / SEQUENCE_TICK));
	tcp->tx.next = tcp->tx.unacked + 1;
	tcp->tx.sent_at = tcp->rx.segment_at = ns->now;
	tcp->rx.scale = tcp_receive_scale(ns);
	tcp->rx.mss = TCP_MSS_ASSUMED;
	tcp->rx.quick_acks = QUICK_ACKS;
	tcp->uses_sack = tcp->uses_stamps = tcp->uses_scale = true;
	cubic_init(&tcp->cubic);
}

static bool claim_endpoints(struct inet_socket *inet)
{
	struct tcp_socket *old = tcp_find(inet->socket.ns, inet->local, inet->remote);
	if (!old)
		return true;
	int reuse = inet->socket.ns->settings.time_wait_reuse;
	bool may_reuse = reuse == REUSE_ALWAYS ||
			 (reuse && address_owner(inet->socket.ns, inet->remote.address));
	bool reusable = old->state == TCP_TIME_WAIT && old->uses_stamps &&
			(inet->port ||
			 (may_reuse && tcp_now(old) - old->recent_stamp_at > TIME_WAIT_REUSE));
	if (reusable)
		tcp_finish(old, 0);
	return reusable;
}

long tcp_connect(struct tcp_socket *tcp, struct endpoint to, int device)
{
	struct inet_socket *inet = &tcp->inet;
	struct egress egress;
	if (ip_needs_scope(to.address) && !device)
		return -EINVAL;
	TRY(inet_route(inet, to.address, device, &egress));
	if (egress.broadcast || ip_is_multicast(to.address) || ip_is_any(egress.source))
		return -ENETUNREACH;
	inet->local.address = egress.source;
	inet->remote = to;
	long claimed = !inet->port	       ? port_share(inet, claim_endpoints)
		       : claim_endpoints(inet) ? 0
					       : -EADDRNOTAVAIL;
	if (claimed < 0) {
		inet_disconnect_locked(inet);
		return claimed;
	}
	inet->socket.options.device = device;
	tcp_begin(tcp, TCP_SYN_SENT);
	tcp_count(tcp, TCP_ACTIVE_OPENS, 1);
	tcp_arm(tcp, ALARM_TIMEOUT, TCP_RTO_INITIAL);
	tcp_send_control(tcp, TCP_SYN, 0);
	return 0;
}

void tcp_negotiate(struct tcp_socket *tcp, const struct tcp_segment *syn)
{
	tcp->uses_sack = syn->allows_sack;
	tcp->uses_stamps = syn->has_stamps;
	tcp->uses_scale = syn->has_scale;
	tcp->recent_stamp = syn->stamp;
	tcp->recent_stamp_at = tcp_now(tcp);
	tcp->tx.scale = syn->has_scale ? MIN(syn->scale, (uint8_t)TCP_SCALE_MAX) : 0;
	tcp->rx.scale = syn->has_scale ? tcp->rx.scale : 0;
	tcp->tx.peer_mss = syn->mss ? MAX(syn->mss, (uint16_t)TCP_MSS_MIN) : TCP_MSS_ASSUMED;
	tcp->tx.window_max = syn->window;
	tcp->tx.window_end = tcp->tx.next + syn->window;
	tcp->tx.window_seq = seq_first(syn->seq);
	struct tcp_receiver *rx = &tcp->rx;
	uint64_t offered = rx->window_end - rx->next;
	rx->next = rx->acked = rx->read = rx->tuned_read = seq_first(syn->seq) + 1;
	rx->window_end = rx->next + offered;
}

void tcp_establish(struct tcp_socket *tcp)
{
	if (!tcp->tx.backoff)
		tcp_sample_rtt(tcp, tcp_now(tcp) - tcp->tx.sent_at);
	tcp->tx.unacked = tcp->tx.next;
	tcp->tx.backoff = 0;
	tcp->tx.stalled_at = 0;
	tcp->rx.tuned_at = tcp->rx.segment_at = tcp_now(tcp);
	tcp_update_mss(tcp);
	tcp_tune_send_buffer(tcp);
	net_timer_set(tcp_ns(tcp), &tcp->retransmit_timer, NEVER);
	tcp->inet.connected = tcp->was_established = true;
	tcp_set_state(tcp, tcp->tx.fin_queued ? TCP_FIN_WAIT_1 : TCP_ESTABLISHED);
	if (tcp->listener) {
		tcp_count(tcp, TCP_PASSIVE_OPENS, 1);
		tcp_child_ready(tcp);
	}
}

void tcp_set_state(struct tcp_socket *tcp, enum tcp_state state)
{
	tcp->state = state;
	tcp_arm_idle(tcp);
	tcp_wake(tcp, WAIT_ANY_EVENT);
}

// Data that the owner has not read is kept.
static void stop_traffic(struct tcp_socket *tcp)
{
	struct net_ns *ns = tcp_ns(tcp);
	net_timer_set(ns, &tcp->retransmit_timer, NEVER);
	net_timer_set(ns, &tcp->ack_timer, NEVER);
	net_timer_set(ns, &tcp->idle_timer, NEVER);
	list_remove(&ns->work, &tcp->acknowledge.node);
	tcp_forget_sent(tcp);
	tcp_forget_out_of_order(tcp);
	byte_queue_clear(&tcp->tx.unsent);
	tcp->inet.connected = false;
	tcp->inet.socket.shutdown = SHUT_BOTH;
}

static void free_if_unwanted(struct tcp_socket *tcp)
{
	if (tcp->state != TCP_CLOSED || tcp->owned || tcp->listener)
		return;
	inet_finish(&tcp->inet);
	net_defer(tcp_ns(tcp), &tcp->reap);
}

// No segment tells the relay of a close that comes after a shutdown, or during a connect.
static void wake_stand_in(const struct tcp_socket *tcp)
{
	struct tcp_socket *peer = tcp_ns(tcp)->relay ? tcp_find_peer(tcp) : NULL;
	if (peer && peer->inet.stands_in)
		tcp_wake(peer, POLLHUP);
}

void tcp_finish(struct tcp_socket *tcp, int error)
{
	struct inet_socket *inet = &tcp->inet;
	if (tcp->listener && tcp->state == TCP_SYN_RECEIVED)
		tcp_child_leave(tcp);
	tcp_count(tcp, TCP_ATTEMPT_FAILS, tcp_is_opening(tcp));
	tcp_count(tcp, TCP_ESTABLISHED_RESETS,
		  tcp->state == TCP_ESTABLISHED || tcp->state == TCP_CLOSE_WAIT);
	stop_traffic(tcp);
	wake_stand_in(tcp);
	if (tcp->hashed)
		hash_remove(&tcp_ns(tcp)->connections, &tcp->connection_node);
	tcp_ns(tcp)->time_wait_count -= inet->lingers;
	tcp->hashed = inet->lingers = false;
	if (!inet->port_is_chosen)
		port_release(inet);
	if (error)
		inet->socket.error = error;
	tcp_set_state(tcp, TCP_CLOSED);
	free_if_unwanted(tcp);
}

void tcp_abort(struct tcp_socket *tcp, int error)
{
	if (tcp_is_connected(tcp) || tcp->state == TCP_SYN_RECEIVED)
		tcp_send_control(tcp, TCP_RST | TCP_ACK, tcp->tx.next);
	tcp_finish(tcp, error);
}

void tcp_enter_time_wait(struct tcp_socket *tcp)
{
	struct net_ns *ns = tcp_ns(tcp);
	if (tcp->rx.ack_now)
		tcp_send_control(tcp, TCP_ACK, tcp->tx.next);
	if (!tcp->inet.lingers && (ns->time_wait_count == TIME_WAITS_MAX || tcp->inet.stands_in)) {
		tcp_finish(tcp, 0);
		return;
	}
	stop_traffic(tcp);
	ns->time_wait_count += !tcp->inet.lingers;
	tcp->inet.lingers = true;
	tcp_set_state(tcp, TCP_TIME_WAIT);
	tcp_arm(tcp, ALARM_TIMEOUT, TIME_WAIT_LENGTH);
}

void tcp_send_fin(struct tcp_socket *tcp)
{
	if (tcp->tx.fin_queued || tcp_is_closed(tcp))
		return;
	tcp->tx.fin_queued = true;
	if (tcp_is_opening(tcp))
		return;
	tcp_set_state(tcp, tcp->state == TCP_CLOSE_WAIT ? TCP_LAST_ACK : TCP_FIN_WAIT_1);
	tcp_output(tcp);
}

void tcp_disown(struct tcp_socket *tcp)
{
	struct socket *socket = &tcp->inet.socket;
	bool unread = tcp->rx.queue.len;
	bool abrupt = socket->options.linger.l_onoff && !socket->options.linger.l_linger;
	if (tcp->state == TCP_LISTEN)
		tcp_listener_stop(tcp);
	byte_queue_clear(&tcp->rx.queue);
	tcp->owned = false;
	socket->inode = 0;
	socket->shutdown = SHUT_BOTH;
	if (tcp_is_closed(tcp)) {
		free_if_unwanted(tcp);
	} else if (unread || abrupt || tcp_is_opening(tcp)) { // RFC 2525, 2.17
		tcp_abort(tcp, 0);
	} else {
		tcp_send_fin(tcp);
		tcp_arm_idle(tcp);
		wake_stand_in(tcp);
	}
}

void tcp_disconnect(struct tcp_socket *tcp)
{
	if (tcp->state == TCP_LISTEN)
		tcp_listener_stop(tcp);
	tcp_abort(tcp, tcp_is_closed(tcp) ? 0 : ECONNRESET);
	byte_queue_clear(&tcp->rx.queue);
	inet_disconnect_locked(&tcp->inet);
	tcp->tx = (struct tcp_sender){ .unacked = 0 };
	tcp->rx = (struct tcp_receiver){ .next = 0 };
	tcp->recovery = (struct tcp_recovery){ .kind = RECOVERY_NONE };
	tcp->counters = (struct tcp_counters){ .bytes_sent = 0 };
	tcp->connecting = tcp->has_connected = tcp->abandoned = tcp->was_established = false;
	tcp->soft_error = tcp->inet.socket.shutdown = 0;
}

void tcp_forget_orphans(struct net_ns *ns)
{
	LIST_FOR_EACH(inet, &ns->sockets, struct inet_socket, all_node)
		tcp_finish(tcp_of(&inet->socket), 0);
}

bool tcp_admits(const struct tcp_socket *tcp, const struct packet *packet)
{
	return packet->ttl >= inet_options(&tcp->inet, packet->source)->least_ttl &&
	       inet_filter(&tcp->inet, packet, false) >= 0;
}

struct tcp_socket *tcp_find_peer(const struct tcp_socket *tcp)
{
	struct net_ns *ns = tcp_ns(tcp);
	struct translation ends = { .peer_local = tcp->inet.remote,
				    .peer_remote = tcp->inet.local };
	if (ns->hooks)
		IGNORE(ns->protocols->find_translation(ns, tcp->inet.local, tcp->inet.remote,
						       &ends));
	return tcp_find(ns, ends.peer_local, ends.peer_remote);
}

static bool leads_outside(const struct tcp_socket *tcp)
{
	const struct tcp_socket *peer = tcp_find_peer(tcp);
	return !tcp->in_memory || (peer && peer->inet.stands_in);
}

size_t tcp_undelivered_bytes(const struct net_ns *ns, bool all_will_close)
{
	size_t total = 0;
	LIST_FOR_EACH(inet, &ns->sockets, struct inet_socket, all_node) {
		if (inet->socket.type != SOCK_STREAM)
			continue;
		const struct tcp_socket *tcp = tcp_of(&inet->socket);
		// A guest in another namespace may have lost its link, and then never closes.
		bool ends = tcp->rx.fin_seen ||
			    (all_will_close && tcp_is_connected(tcp) && tcp_find_peer(tcp));
		if (inet->stands_in)
			total += tcp->rx.queue.len + (tcp->owned && ends && !tcp->rx.fin_relayed);
		else if ((!tcp->owned || all_will_close) && tcp_is_connected(tcp) &&
			 leads_outside(tcp))
			total += tcp->tx.unsent.len + tcp->tx.next - tcp->tx.unacked;
	}
	return total;
}

// RFC 5927: an error counts only if it quotes data in flight, and then ends only a handshake.
void tcp_report(struct net_ns *ns, const struct icmp_report *report)
{
	struct endpoint local = { report->quoted.source }, remote = { report->quoted.destination };
	struct cursor head = packet_head(&report->quoted);
	uint32_t quoted_seq;
	if (cur_be16(&head, &local.port) < 0 || cur_be16(&head, &remote.port) < 0 ||
	    cur_be32(&head, &quoted_seq) < 0)
		return;
	struct tcp_socket *tcp = tcp_find(ns, local, remote);
	if (!tcp || tcp_is_closed(tcp))
		return;
	uint64_t seq = seq_widen(quoted_seq, tcp->tx.unacked);
	if (seq < tcp->tx.unacked || seq > tcp->tx.next)
		return;
	if (report->error == EMSGSIZE) {
		uint32_t old_mss = tcp->tx.mss;
		route_lower_mtu(ns, remote.address, report->info);
		tcp_update_mss(tcp);
		if (tcp->tx.mss < old_mss)
			tcp_mark_all_lost(tcp);
		tcp_output(tcp);
	} else if (tcp_is_opening(tcp)) {
		tcp_finish(tcp, report->error);
	} else {
		tcp->soft_error = report->error;
	}
}

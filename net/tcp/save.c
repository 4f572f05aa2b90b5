// TCP sockets in a snapshot.
//
// Both ends of a connection within the namespace are saved under one hold of its lock, with their
// sequence numbers and unacknowledged data. The rest, such as data beyond a hole and the congestion
// window, is what TCP recovers by itself. A connection whose other end is elsewhere is loaded in
// the same way, and then reset. Those in TIME-WAIT end, since a copy's timestamps start afresh.
#include "net/core/save.h"
#include "net/tcp/tcp.h"

// Far from both ends of 64 bits, and beyond any window.
#define SEQ_MIN (UINT64_C(1) << 31)
#define SEQ_MAX (UINT64_C(1) << 62)
#define TIME_MAX (UINT64_C(1) << 62)
#define WINDOW_MAX (UINT64_C(1) << 31)

static bool is_seq(uint64_t seq)
{
	return seq >= SEQ_MIN && seq < SEQ_MAX;
}

static bool has_peer(const struct tcp_socket *tcp)
{
	return tcp->state != TCP_CLOSED && tcp->state != TCP_LISTEN;
}

static bool peer_is_elsewhere(const struct tcp_socket *tcp)
{
	const struct tcp_socket *peer = tcp_find_peer(tcp);
	if (peer)
		return peer->inet.stands_in;
	LIST_FOR_EACH(ns, &net_namespaces, struct net_ns, node)
		if (address_owner(ns, tcp->inet.remote.address))
			return false;
	return true;
}

// The namespace at its other end may have yet to be loaded.
static bool leaves_by_guests_link(const struct tcp_socket *tcp)
{
	struct egress egress;
	return inet_route(&tcp->inet, tcp->inet.remote.address, tcp->inet.socket.options.device,
			  &egress) == 0 &&
	       egress.interface->ops->kind;
}

static long code_records(struct snapshot *s, struct tcp_socket *tcp)
{
	struct tree_node *node = tree_at_least(&tcp->tx.records, 0);
	for (; TRY(snapshot_flag(s, node)); node = node ? tree_next(node) : NULL) {
		struct tcp_record *record = ITEM_OF(node, struct tcp_record, node)
						    ?: NEW(s->account, struct tcp_record);
		if (!record)
			return -ENOMEM;
		TRY(snapshot_slice(s, &record->data, IP_LENGTH_MAX) ?: SNAP(s, record->fin));
		TRY(SNAP_CHECK(s, record->data.len || record->fin));
		if (s->loading) {
			record->resent = true; // so that its ACK is not timed
			record->serial = ++tcp->tx.serial;
			record->sent_at = tcp_now(tcp);
			record_insert(tcp, record);
		}
	}
	return 0;
}

static long code_sender(struct snapshot *s, struct tcp_socket *tcp)
{
	struct tcp_sender *tx = &tcp->tx;
	int64_t rtt = MIN(tx->srtt, TCP_RTO_MAX);
	TRY(SNAP(s, tx->unacked, tx->window_end, tx->window_seq, tx->urgent_end, tx->window_max,
		 tx->peer_mss, tx->scale, rtt));
	TRY(SNAP(s, tx->more_follows, tx->fin_queued, tx->fin_sent, tx->wants_room));
	TRY(SNAP_CHECK(s, is_seq(tx->unacked) && tx->window_end <= tx->unacked + WINDOW_MAX &&
				  tx->peer_mss <= UINT16_MAX && tx->scale <= TCP_SCALE_MAX &&
				  rtt >= 0 && rtt <= TCP_RTO_MAX));
	if (s->loading)
		tx->next = tx->unacked + tcp_is_opening(tcp);
	if (!tcp_is_connected(tcp))
		return 0;
	if (s->loading) {
		tcp_update_mss(tcp);
		tcp_sample_rtt(tcp, rtt);
	}
	return code_records(s, tcp) ?: snapshot_byte_queue(s, &tx->unsent);
}

static long code_timer(struct snapshot *s, struct tcp_socket *tcp, struct net_timer *timer)
{
	int64_t deadline = net_timer_is_set(timer) ? timer->deadline : NEVER;
	TRY(SNAP(s, deadline) ?: SNAP_CHECK(s, deadline >= 0));
	if (s->loading)
		net_timer_set(tcp_ns(tcp), timer, deadline);
	return 0;
}

static long code_timers(struct snapshot *s, struct tcp_socket *tcp)
{
	struct tcp_sender *tx = &tcp->tx;
	TRY(SNAP(s, tx->alarm, tx->backoff, tx->probes, tx->sent_at, tx->stalled_at,
		 tcp->rx.segment_at, tcp->soft_error));
	TRY(SNAP_CHECK(s, tx->alarm <= ALARM_PERSIST &&
				  (uint64_t)(tx->sent_at | tx->stalled_at | tcp->rx.segment_at) <
					  TIME_MAX &&
				  (unsigned)tcp->soft_error <= EHWPOISON));
	return code_timer(s, tcp, &tcp->retransmit_timer) ?: code_timer(s, tcp, &tcp->idle_timer);
}

static long code_connection(struct snapshot *s, struct tcp_socket *tcp)
{
	struct inet_socket *inet = &tcp->inet;
	struct tcp_receiver *rx = &tcp->rx;
	if (s->loading) {
		TRY(SNAP_CHECK(s, inet->port &&
					  ip_is_v4(inet->local.address) ==
						  ip_is_v4(inet->remote.address) &&
					  !tcp_find(tcp_ns(tcp), inet->local, inet->remote)));
		tcp_begin(tcp, tcp->state);
		inet->connected = tcp_is_connected(tcp);
		tcp->recent_stamp_at = rx->tuned_at = tcp_now(tcp);
	}
	TRY(SNAP(s, tcp->uses_sack, tcp->uses_stamps, tcp->uses_scale, tcp->stamp_offset,
		 tcp->recent_stamp));
	TRY(SNAP(s, rx->next, rx->window_end, rx->scale, rx->mss, rx->sender_awaits_drain));
	TRY(SNAP_CHECK(s, (is_seq(rx->next) || tcp->state == TCP_SYN_SENT) &&
				  rx->window_end <= rx->next + WINDOW_MAX &&
				  rx->scale <= TCP_SCALE_MAX && rx->mss <= UINT16_MAX));
	if (s->loading) {
		rx->acked = rx->next;
		rx->tuned_read = rx->read;
	}
	return code_sender(s, tcp) ?: code_timers(s, tcp);
}

// What the owner can see, even after the connection has ended.
static long code_owners_side(struct snapshot *s, struct tcp_socket *tcp)
{
	struct tcp_receiver *rx = &tcp->rx;
	struct tcp_counters *counters = &tcp->counters;
	TRY(snapshot_options(s, tcp_option_table, &tcp->options));
	TRY(SNAP_CHECK(s, !tcp->options.max_segment || tcp->options.max_segment >= TCP_MSS_MIN));
	TRY(SNAP(s, tcp->connecting, tcp->has_connected, tcp->abandoned, tcp->was_established,
		 tcp->backlog));
	TRY(SNAP(s, rx->read, rx->fin_seen, rx->interactive, rx->urgent, rx->urgent_seq,
		 rx->urgent_byte));
	TRY(SNAP(s, counters->bytes_sent, counters->bytes_resent, counters->bytes_acked,
		 counters->bytes_received, counters->segments_in, counters->segments_out,
		 counters->segments_resent));
	TRY(SNAP_CHECK(s,
		       (unsigned)tcp->backlog <= SOCKET_BACKLOG_MAX && rx->urgent <= URGENT_READ));
	return snapshot_byte_queue(s, &rx->queue);
}

static void reset(struct tcp_socket *tcp)
{
	if (tcp->listener)
		tcp_child_leave(tcp);
	tcp_finish(tcp, tcp->state == TCP_TIME_WAIT    ? 0
			: tcp->state == TCP_CLOSE_WAIT ? EPIPE
						       : ECONNRESET);
}

// All but a listener's children.
static long code_socket(struct snapshot *s, struct tcp_socket *tcp, struct tcp_socket *listener)
{
	TRY(inet_snapshot(s, &tcp->inet));
	enum tcp_state state = tcp->state;
	TRY(SNAP(s, state) ?: SNAP_CHECK(s, state >= TCP_ESTABLISHED && state <= TCP_CLOSING));
	tcp->state = state;
	TRY(SNAP_CHECK(s, tcp->owned || (state != TCP_LISTEN && state != TCP_SYN_SENT &&
					 (listener || has_peer(tcp)))));
	TRY(code_owners_side(s, tcp));
	TRY(has_peer(tcp) ? code_connection(s, tcp) : 0);
	bool ends = TRY(snapshot_flag(s, state == TCP_TIME_WAIT || peer_is_elsewhere(tcp)));
	if (!s->loading)
		return 0;
	if (listener) {
		bool is_half_open = state == TCP_SYN_RECEIVED;
		tcp->listener = listener;
		list_append(is_half_open ? &listener->half_open : &listener->ready,
			    &tcp->child_node);
		++*(is_half_open ? &listener->half_open_count : &listener->ready_count);
	}
	// A copy may have other addresses. Packets wait for the lock, and so for the peer's
	// loading.
	ends |= state == TCP_TIME_WAIT || (peer_is_elsewhere(tcp) && !leaves_by_guests_link(tcp));
	if (has_peer(tcp))
		(ends ? reset : tcp_output)(tcp);
	return 0;
}

static long code_children(struct snapshot *s, struct tcp_socket *listener, struct list_node *node)
{
	for (; TRY(snapshot_flag(s, node)); node = node ? node->next : NULL) {
		struct tcp_socket *child = ITEM_OF(node, struct tcp_socket, child_node)
						   ?: tcp_new(tcp_ns(listener), s->account,
							      listener->inet.socket.family);
		if (!child)
			return -ENOMEM;
		child->owned = false;
		TRY(code_socket(s, child, listener));
	}
	return 0;
}

long tcp_snapshot(struct snapshot *s, struct tcp_socket *tcp)
{
	TRY(SNAP(s, tcp->owned));
	TRY(code_socket(s, tcp, NULL));
	if (tcp->state != TCP_LISTEN)
		return 0;
	TRY(SNAP_CHECK(s, tcp->inet.port));
	if (s->loading)
		port_set_listening(&tcp->inet, true);
	TRY(code_children(s, tcp, s->loading ? NULL : tcp->ready.first));
	return code_children(s, tcp, s->loading ? NULL : tcp->half_open.first);
}

// The sending half: what may go now, and in what pieces.
#include "net/tcp/tcp.h"

// A burst is what a link that segments takes at once. Shorter pieces of the queue than
// CONTIGUOUS_ENOUGH are copied together, which costs less than a packet for each.
enum {
	BURST_MAX = IP_LENGTH_MAX - IPV6_HEADER - TRANSPORT_HEADER_MAX,
	CONTIGUOUS_ENOUGH = 32 << 10
};

static long find_route(const struct tcp_socket *tcp, struct egress *out)
{
	struct route_key key = inet_route_key(&tcp->inet, tcp->inet.remote.address,
					      tcp->inet.socket.options.device);
	return route_find_for(tcp_ns(tcp), &key, out);
}

static uint32_t route_mss(const struct tcp_socket *tcp, unsigned mtu)
{
	uint32_t mss = MIN(mtu, (unsigned)IP_LENGTH_MAX) -
		       (uint32_t)ip_header_size(tcp->inet.remote.address) - TCP_HEADER;
	mss = MAX(mss, (uint32_t)TCP_MSS_MIN);
	return tcp->options.max_segment ? MIN(mss, (uint32_t)tcp->options.max_segment) : mss;
}

void tcp_update_mss(struct tcp_socket *tcp)
{
	struct tcp_sender *tx = &tcp->tx;
	struct egress egress;
	uint32_t mss = MAX(tx->peer_mss, (uint32_t)TCP_MSS_MIN);
	if (find_route(tcp, &egress) == 0) {
		mss = MIN(mss, route_mss(tcp, egress.mtu));
		tcp->in_memory = egress.interface->in_memory;
		// What a stand-in sends may be forwarded to a link with a small MTU.
		tx->bursts = egress.interface->segments || tcp->inet.stands_in;
	}
	mss -= tcp->uses_stamps ? TCP_STAMPS_SIZE : 0;
	// Two segments must fit in the peer's window.
	tx->mss = MIN(mss, MAX(tx->window_max / 2, (uint32_t)TCP_MSS_MIN));
}

static void transmit(struct tcp_socket *tcp, uint8_t flags, uint64_t seq, struct slice data)
{
	struct tcp_segment segment = { .from = tcp->inet.local,
				       .to = tcp->inet.remote,
				       .seq = (uint32_t)seq,
				       .flags = flags,
				       .has_stamps = tcp->uses_stamps,
				       .stamp = tcp_stamp(tcp),
				       .echo = flags & TCP_ACK ? tcp->recent_stamp : 0,
				       .data = data };
	struct egress egress;
	long routed = find_route(tcp, &egress);
	if (routed < 0) {
		tcp->soft_error = (int)-routed;
		return;
	}
	if (flags & TCP_SYN) {
		segment.seq = (uint32_t)tcp->tx.unacked;
		segment.mss = (uint16_t)route_mss(tcp, egress.interface->mtu);
		segment.allows_sack = tcp->uses_sack;
		segment.has_scale = tcp->uses_scale;
		segment.scale = tcp->rx.scale;
	} else if (seq < tcp->tx.urgent_end && tcp->tx.urgent_end - seq <= UINT16_MAX) {
		segment.flags |= TCP_URG;
		segment.urgent = (uint16_t)(tcp->tx.urgent_end - seq);
	}
	// The MSS leaves no room for SACK blocks beside data.
	bool has_room = !data.len && !(flags & (TCP_SYN | TCP_RST));
	tcp_acknowledge(tcp, &segment, has_room ? TCP_SACKS_MAX - tcp->uses_stamps : 0);
	struct packet packet = tcp_segment_packet(&segment);
	const struct ip_options *options = inet_options(&tcp->inet, packet.destination);
	packet.ttl = (uint8_t)MAX(options->ttl, 0);
	packet.tos = (uint8_t)options->tos;
	bool is_half_open = tcp->listener && tcp->state == TCP_SYN_RECEIVED;
	packet.sender = &(is_half_open ? tcp->listener : tcp)->inet.socket;
	packet.mark = (uint32_t)tcp->inet.socket.options.mark;
	packet.stands_in = tcp->inet.stands_in;
	packet.dont_fragment = options->mtu_discovery != IP_PMTUDISC_DONT;
	if (data.len > tcp->tx.mss && tcp->tx.bursts)
		packet.segment_size = (uint16_t)tcp->tx.mss;
	tcp->counters.segments_out++;
	tcp->counters.bytes_sent += data.len;
	if (ip_send(tcp_ns(tcp), &packet, &egress) == -EMSGSIZE && data.len)
		tcp_update_mss(tcp);
}

void tcp_send_control(struct tcp_socket *tcp, uint8_t flags, uint64_t seq)
{
	transmit(tcp, flags, seq, (struct slice){ NULL, NULL, 0 });
}

static void send_record(struct tcp_socket *tcp, struct tcp_record *record)
{
	record->serial = ++tcp->tx.serial;
	record->sent_at = tcp->tx.sent_at = tcp_now(tcp);
	bool last = record->data.len && !tcp->tx.unsent.len;
	transmit(tcp, TCP_ACK | (last ? TCP_PSH : 0) | (record->fin ? TCP_FIN : 0),
		 record->node.key, record->data);
}

// The most that one packet may carry when the congestion window has room for `segments`.
static size_t burst_size(const struct tcp_socket *tcp, uint32_t segments)
{
	uint32_t most = tcp->tx.bursts ? MAX(BURST_MAX / tcp->tx.mss, 1U) : 1;
	return (size_t)MIN(segments, most) * tcp->tx.mss;
}

static bool resend_part(struct tcp_socket *tcp, struct tcp_record *record, uint32_t segments)
{
	size_t most = burst_size(tcp, segments);
	if (record->data.len > most && !record_split(tcp, record, most))
		return false;
	if (!tcp->recovery.has_resent)
		tcp->recovery.resent_stamp = tcp_stamp(tcp);
	tcp->recovery.has_resent = record->resent = true;
	record_set_state(tcp, record, RECORD_FLYING);
	tcp->counters.segments_resent += record->segments;
	tcp_count(tcp, TCP_RESENT_SEGMENTS, record->segments);
	tcp->counters.bytes_resent += record->data.len;
	send_record(tcp, record);
	return true;
}

void tcp_resend(struct tcp_socket *tcp, struct tcp_record *record)
{
	resend_part(tcp, record, 1);
}

// Whether less than a full segment at the end of the queue should wait for more. The Nagle rule is
// Minshall's: only one small segment may be unacknowledged.
static bool holds_tail(const struct tcp_socket *tcp)
{
	const struct tcp_sender *tx = &tcp->tx;
	if (tx->fin_queued || tx->urgent_end > tx->next)
		return false;
	return tcp->options.cork || tx->more_follows ||
	       (!tcp->options.no_delay && tx->small_end > tx->unacked);
}

static size_t next_size(const struct tcp_socket *tcp, uint32_t segments, bool forced)
{
	const struct tcp_sender *tx = &tcp->tx;
	size_t window = tx->window_end - MIN(tx->window_end, tx->next);
	size_t len = MIN(MIN(tx->unsent.len, window), burst_size(tcp, segments));
	struct slice first;
	if (byte_queue_peek(&tx->unsent, 0, len, &first, 1) && first.len >= CONTIGUOUS_ENOUGH &&
	    first.len >= tx->mss)
		len = first.len;
	bool whole_only = !forced && (len < tx->unsent.len || holds_tail(tcp));
	return whole_only ? len - len % tx->mss : len;
}

static bool send_new(struct tcp_socket *tcp, uint32_t segments, bool forced)
{
	struct tcp_sender *tx = &tcp->tx;
	size_t len = next_size(tcp, segments, forced);
	bool fin = tx->fin_queued && !tx->fin_sent && len == tx->unsent.len;
	if (!len && !fin)
		return false;
	struct account *account = tcp->inet.socket.account;
	SCRATCH struct tcp_record *fresh = NEW(account, struct tcp_record);
	if (!fresh || (len && byte_queue_take(&tx->unsent, account, len, &fresh->data) < 0))
		return false;
	struct tcp_record *record = MOVE(fresh);
	record->fin = tx->fin_sent = fin;
	record_insert(tcp, record);
	if (len % tx->mss)
		tx->small_end = tx->next;
	if (tcp->rx.data_at && tcp_now(tcp) - tcp->rx.data_at < TCP_ACK_DELAY)
		tcp->rx.interactive = true;
	send_record(tcp, record);
	return true;
}

bool tcp_force_new_data(struct tcp_socket *tcp)
{
	return send_new(tcp, 1, true);
}

static uint32_t window_room(const struct tcp_socket *tcp)
{
	return tcp->cubic.window - MIN(tcp->cubic.window, tcp_segments_in_flight(tcp));
}

static void resend_lost(struct tcp_socket *tcp)
{
	for (struct tcp_record *lost;
	     (lost = LIST_FIRST_ITEM(&tcp->tx.lost, struct tcp_record, queued));) {
		uint32_t room = MAX(window_room(tcp), (uint32_t)tcp->recovery.must_resend);
		if (!room || !resend_part(tcp, lost, room))
			return;
		tcp->recovery.must_resend = false;
	}
}

// RFC 5681, 4.1: a window that has not been used for a while no longer says anything.
static void restart_if_idle(struct tcp_socket *tcp)
{
	if (tcp->tx.unacked != tcp->tx.next || tcp_now(tcp) - tcp->tx.sent_at <= tcp_rto(tcp))
		return;
	tcp->cubic.threshold = MAX(tcp->cubic.threshold, tcp->cubic.window * 3 / 4);
	tcp->cubic.window = MIN(tcp->cubic.window, (uint32_t)TCP_INITIAL_WINDOW);
	tcp->cubic.epoch = 0;
}

void tcp_output(struct tcp_socket *tcp)
{
	struct tcp_sender *tx = &tcp->tx;
	if (!tcp_is_connected(tcp))
		return;
	if (tx->unsent.len && tcp_ns(tcp)->settings.slow_start_after_idle)
		restart_if_idle(tcp);
	resend_lost(tcp);
	bool was_idle = tx->unacked == tx->next;
	uint64_t from = tx->next;
	while (window_room(tcp) && list_is_empty(&tx->lost) &&
	       send_new(tcp, window_room(tcp), false))
		continue;
	uint32_t flying = tcp_segments_in_flight(tcp);
	bool slow_start = tcp->cubic.window < tcp->cubic.threshold;
	if (flying * (slow_start ? 2 : 1) >= tcp->cubic.window)
		tcp->cubic.limited_until = tx->next;
	if (tx->next != from && (was_idle || tx->alarm == ALARM_LOSS_PROBE))
		tcp_arm_for_flight(tcp);
	bool waiting = tx->unsent.len || tx->fin_queued != tx->fin_sent;
	if (waiting && !net_timer_is_set(&tcp->retransmit_timer))
		tcp_arm(tcp, ALARM_PERSIST, tcp_rto(tcp));
	// One ACK serves a whole batch of segments, unless it has a hole or a duplicate to report.
	if (tcp->rx.ack_now && (tcp->rx.range_count || tcp->rx.duplicate.end))
		tcp_send_control(tcp, TCP_ACK, tx->next);
	else if (tcp->rx.ack_now)
		net_defer(tcp_ns(tcp), &tcp->acknowledge);
	tcp_release_if_drained(tcp);
	if (tx->wants_room && tcp_is_writable(tcp)) {
		tx->wants_room = false;
		tcp_wake(tcp, POLL_WRITABLE);
	}
}

static size_t queued_bytes(const struct tcp_socket *tcp)
{
	return tcp->tx.unsent.len + (tcp->tx.next - tcp->tx.unacked);
}

size_t tcp_buffer_room(const struct tcp_socket *tcp)
{
	size_t size = (size_t)tcp->inet.socket.options.send_buffer;
	size_t low_water = (size_t)tcp->options.unsent_low_water;
	if (low_water && tcp->tx.unsent.len >= low_water)
		return 0;
	return size - MIN(size, queued_bytes(tcp));
}

size_t tcp_send_room(const struct tcp_socket *tcp)
{
	return MIN(tcp_buffer_room(tcp), tcp_memory_to_send(tcp));
}

bool tcp_is_writable(const struct tcp_socket *tcp)
{
	size_t room = tcp_buffer_room(tcp);
	return room && room >= queued_bytes(tcp) / 2;
}

// An arriving segment, checked in the order of RFC 9293, section 3.10.7.
#include "net/tcp/tcp.h"

#define CHALLENGE_INTERVAL (500 * MILLISECOND)
#define STAMP_LIFE (24 * 86400 * SECOND)

// Answers a segment that is not acceptable. Those without data are answered only now and then, so
// that two ends that disagree do not answer each other for ever.
static void challenge(struct tcp_socket *tcp, const struct tcp_segment *segment)
{
	bool bare = (!segment->data.len && !(segment->flags & TCP_FIN)) ||
		    (segment->flags & (TCP_SYN | TCP_RST));
	if (bare && tcp->rx.challenged_at &&
	    tcp_now(tcp) - tcp->rx.challenged_at < CHALLENGE_INTERVAL)
		return;
	if (bare)
		tcp->rx.challenged_at = tcp_now(tcp);
	tcp_send_control(tcp, TCP_ACK, tcp->tx.next);
}

static void receive_in_syn_sent(struct tcp_socket *tcp, const struct packet *packet,
				const struct tcp_segment *segment)
{
	bool acks = segment->flags & TCP_ACK;
	if (acks && segment->ack != (uint32_t)tcp->tx.next) {
		tcp_segment_refuse(tcp_ns(tcp), packet, segment);
	} else if (segment->flags & TCP_RST) {
		if (acks)
			tcp_finish(tcp, ECONNREFUSED);
	} else if (segment->flags & TCP_SYN) {
		tcp_negotiate(tcp, segment);
		if (acks)
			tcp_establish(tcp);
		else // both ends are opening at once
			tcp->state = TCP_SYN_RECEIVED;
		tcp_send_control(tcp, acks ? TCP_ACK : TCP_SYN | TCP_ACK, tcp->tx.next);
	}
}

// RFC 7323's protection against wrapped sequence numbers.
static bool is_stale(const struct tcp_socket *tcp, const struct tcp_segment *segment)
{
	return tcp->uses_stamps && segment->has_stamps && !(segment->flags & TCP_RST) &&
	       (int32_t)(segment->stamp - tcp->recent_stamp) < -1 &&
	       tcp_now(tcp) - tcp->recent_stamp_at < STAMP_LIFE;
}

static bool is_acceptable(struct tcp_socket *tcp, const struct tcp_segment *segment, uint64_t seq)
{
	uint64_t end = seq + segment->data.len + !!(segment->flags & TCP_FIN);
	if (!is_stale(tcp, segment) && end >= tcp->rx.acked &&
	    seq <= MAX(tcp->rx.window_end, tcp->rx.next))
		return true;
	if (!(segment->flags & TCP_RST)) {
		if (end <= tcp->rx.next)
			tcp_note_duplicate(tcp, (struct seq_range){ seq, end });
		challenge(tcp, segment);
	}
	return false;
}

static void receive_reset(struct tcp_socket *tcp, const struct tcp_segment *segment, uint64_t seq)
{
	if (seq != tcp->rx.next && !(tcp->rx.fin_seen && seq + 1 == tcp->rx.next))
		challenge(tcp, segment);
	else if (tcp->state == TCP_TIME_WAIT)
		tcp_finish(tcp, 0);
	else
		tcp_finish(tcp, tcp->state == TCP_CLOSE_WAIT ? EPIPE : ECONNRESET);
}

static bool complete_handshake(struct tcp_socket *tcp, const struct packet *packet,
			       const struct tcp_segment *segment)
{
	if (segment->ack != (uint32_t)tcp->tx.next) {
		tcp_segment_refuse(tcp_ns(tcp), packet, segment);
		return false;
	}
	if (tcp->listener && !tcp_listener_admits(tcp, segment))
		return false;
	tcp_establish(tcp);
	if (tcp->inet.socket.shutdown & SHUT_SEND)
		tcp_send_fin(tcp);
	return true;
}

// Gives whether the window changed.
static bool update_window(struct tcp_socket *tcp, const struct tcp_segment *segment, uint64_t seq,
			  uint64_t ack)
{
	struct tcp_sender *tx = &tcp->tx;
	uint32_t window = (uint32_t)segment->window << tx->scale;
	bool newer = ack > tx->unacked || seq > tx->window_seq ||
		     (seq == tx->window_seq && (ack + window > tx->window_end || !window));
	if (ack < tx->unacked || !newer)
		return false;
	bool changed = tx->window_end - tx->unacked != window;
	tx->window_seq = seq;
	tx->window_end = ack + window;
	if (window > tx->window_max) {
		tx->window_max = window;
		tcp_update_mss(tcp);
	}
	return changed;
}

static void after_fin_acked(struct tcp_socket *tcp)
{
	if (tcp->state == TCP_FIN_WAIT_1)
		tcp_set_state(tcp, TCP_FIN_WAIT_2);
	else if (tcp->state == TCP_CLOSING)
		tcp_enter_time_wait(tcp);
	else if (tcp->state == TCP_LAST_ACK)
		tcp_finish(tcp, 0);
}

static void receive_acknowledged(struct tcp_socket *tcp, const struct tcp_segment *segment,
				 uint64_t seq)
{
	struct tcp_sender *tx = &tcp->tx;
	uint64_t ack = seq_widen(segment->ack, tx->unacked);
	if (ack > tx->next ||
	    ack + MIN((uint64_t)tx->window_max, tcp->counters.bytes_acked) < tx->unacked) {
		challenge(tcp, segment);
		return;
	}
	if (segment->has_stamps && seq <= tcp->rx.acked &&
	    ((int32_t)(segment->stamp - tcp->recent_stamp) >= 0 ||
	     tcp_now(tcp) - tcp->recent_stamp_at >= STAMP_LIFE)) {
		tcp->recent_stamp = segment->stamp;
		tcp->recent_stamp_at = tcp_now(tcp);
	}
	tcp->rx.segment_at = tcp_now(tcp);
	tcp->soft_error = 0;
	if (tcp->state == TCP_TIME_WAIT) {
		tcp->rx.ack_now = segment->data.len || (segment->flags & TCP_FIN);
		if (tcp->rx.ack_now)
			tcp_enter_time_wait(tcp);
		return;
	}
	tcp_receive_ack(tcp, segment, ack, update_window(tcp, segment, seq, ack));
	if (tx->fin_sent && tx->unacked == tx->next)
		after_fin_acked(tcp);
	if (tcp_is_connected(tcp))
		tcp_receive_data(tcp, segment, seq);
	tcp_output(tcp);
}

static void receive_synchronised(struct tcp_socket *tcp, const struct packet *packet,
				 struct tcp_segment *segment)
{
	uint64_t seq = seq_widen(segment->seq, tcp->rx.next);
	if (tcp->state == TCP_SYN_RECEIVED && (segment->flags & TCP_SYN) &&
	    seq + 1 == tcp->rx.next) {
		if (!(segment->flags & TCP_ACK)) {
			if (!tcp->held)
				tcp_send_control(tcp, TCP_SYN | TCP_ACK, 0);
			return;
		}
		// The other half of a simultaneous open.
		segment->flags &= ~TCP_SYN;
		segment->window >>= tcp->tx.scale;
		seq++;
	}
	if (!is_acceptable(tcp, segment, seq))
		return;
	if (segment->flags & TCP_RST)
		receive_reset(tcp, segment, seq);
	else if (segment->flags & TCP_SYN)
		challenge(tcp, segment);
	else if ((segment->flags & TCP_ACK) &&
		 (tcp->state != TCP_SYN_RECEIVED || complete_handshake(tcp, packet, segment)))
		receive_acknowledged(tcp, segment, seq);
}

// RFC 6191: a SYN that is provably newer replaces a connection in TIME-WAIT.
static bool supersedes(const struct tcp_socket *tcp, const struct tcp_segment *segment)
{
	return tcp->state == TCP_TIME_WAIT &&
	       (segment->flags & (TCP_SYN | TCP_ACK | TCP_RST)) == TCP_SYN &&
	       !is_stale(tcp, segment) &&
	       (seq_widen(segment->seq, tcp->rx.next) > tcp->rx.next ||
		(segment->has_stamps && (int32_t)(segment->stamp - tcp->recent_stamp) > 0));
}

void tcp_receive(struct net_ns *ns, const struct packet *packet)
{
	struct tcp_segment segment;
	if (packet->to_group || ip_is_any(packet->source))
		return;
	if (tcp_segment_parse(packet, &segment) < 0) {
		ns->counters[TCP_MALFORMED]++;
		return;
	}
	struct tcp_socket *tcp = tcp_find(ns, segment.to, segment.from);
	if (tcp && supersedes(tcp, &segment))
		tcp_finish(MOVE(tcp), 0);
	if (!tcp)
		tcp = tcp_receive_unknown(ns, packet, &segment);
	if (!tcp || !tcp_admits(tcp, packet))
		return;
	tcp->counters.segments_in++;
	if (tcp->state == TCP_SYN_SENT)
		receive_in_syn_sent(tcp, packet, &segment);
	else
		receive_synchronised(tcp, packet, &segment);
}

// What a connection does when nothing arrives. The limits are Linux's defaults.
#include "net/tcp/tcp.h"

enum { SYN_ACK_RETRIES = 5, ORPHAN_RETRIES = 8 };
#define PROBE_DELAY_MIN (2 * MILLISECOND)

void tcp_arm(struct tcp_socket *tcp, enum tcp_alarm alarm, int64_t delay)
{
	tcp->tx.alarm = alarm;
	net_timer_set(tcp_ns(tcp), &tcp->retransmit_timer, time_add(tcp_now(tcp), delay));
}

// The timeout, but no later than TCP_USER_TIMEOUT runs out.
static void arm_backed_off(struct tcp_socket *tcp, enum tcp_alarm alarm)
{
	int64_t delay = tcp_rto(tcp);
	if (tcp->options.user_timeout && tcp->tx.stalled_at)
		delay = MIN(delay,
			    MAX(tcp->tx.stalled_at + tcp->options.user_timeout * MILLISECOND -
					tcp_now(tcp),
				MILLISECOND));
	tcp_arm(tcp, alarm, delay);
}

void tcp_arm_for_flight(struct tcp_socket *tcp)
{
	const struct tcp_sender *tx = &tcp->tx;
	if (tx->unacked == tx->next) {
		tcp_arm(tcp, ALARM_TIMEOUT, NEVER);
		return;
	}
	// The ACK of a lone segment may be delayed.
	int64_t probe_after =
		2 * tx->srtt + (tx->segments_in[RECORD_FLYING] > 1 ? PROBE_DELAY_MIN : TCP_RTO_MIN);
	if (tcp->uses_sack && tx->srtt && tcp->recovery.kind == RECOVERY_NONE)
		tcp_arm(tcp, ALARM_LOSS_PROBE, MIN(probe_after, tcp_rto(tcp)));
	else
		arm_backed_off(tcp, ALARM_TIMEOUT);
}

// Counts one more try, and ends the connection if there have been too many.
static bool gives_up(struct tcp_socket *tcp, unsigned tries, unsigned limit)
{
	struct tcp_sender *tx = &tcp->tx;
	if (!tx->stalled_at)
		tx->stalled_at = tx->alarm == ALARM_PERSIST ? tcp_now(tcp) : tx->sent_at;
	int64_t patience = tcp->options.user_timeout * MILLISECOND;
	bool orphan = !tcp->owned && !tcp->listener;
	bool over = patience ? tcp_now(tcp) - tx->stalled_at >= patience : tries >= limit;
	if (!over && !(orphan && tx->backoff >= ORPHAN_RETRIES)) {
		tx->backoff++;
		return false;
	}
	int error = tcp->soft_error ? tcp->soft_error : ETIMEDOUT;
	(tcp_is_opening(tcp) ? tcp_finish : tcp_abort)(tcp, error);
	return true;
}

static void repeat_syn(struct tcp_socket *tcp)
{
	bool active = tcp->state == TCP_SYN_SENT;
	unsigned limit = tcp->options.syn_retries ? (unsigned)tcp->options.syn_retries
			 : active		  ? (unsigned)tcp_ns(tcp)->settings.syn_retries
						  : SYN_ACK_RETRIES;
	bool deferring = tcp->listener &&
			 tcp_now(tcp) - tcp->tx.sent_at < tcp->options.defer_accept * SECOND;
	if (gives_up(tcp, deferring ? 0 : tcp->tx.backoff, limit + (tcp->options.defer_accept > 0)))
		return;
	arm_backed_off(tcp, ALARM_TIMEOUT);
	tcp_send_control(tcp, active ? TCP_SYN : TCP_SYN | TCP_ACK, 0);
}

static void time_out(struct tcp_socket *tcp)
{
	// A peer that has shrunk its window but still answers is not dead.
	bool shut_out = tcp->tx.window_end <= tcp->tx.unacked;
	if (gives_up(tcp, shut_out ? tcp->tx.probes++ : tcp->tx.backoff,
		     (unsigned)tcp_ns(tcp)->settings.retries))
		return;
	tcp_recover_from_timeout(tcp);
	arm_backed_off(tcp, ALARM_TIMEOUT);
	tcp_output(tcp);
}

static void probe_for_loss(struct tcp_socket *tcp)
{
	struct tcp_record *last =
		ITEM_OF(tree_at_most(&tcp->tx.records, UINT64_MAX), struct tcp_record, node);
	arm_backed_off(tcp, ALARM_TIMEOUT);
	if (tcp_force_new_data(tcp) || !last || last->state != RECORD_FLYING ||
	    tcp->recovery.probe_end == tcp->tx.next)
		return;
	if (last->data.len > tcp->tx.mss)
		last = record_split(tcp, last, (last->data.len - 1) / tcp->tx.mss * tcp->tx.mss);
	if (last) {
		tcp->recovery.probe_end = tcp->tx.next;
		tcp_resend(tcp, last);
	}
}

// Data is waiting with none in flight: behind a cork, or a window that is small or shut.
static void persist(struct tcp_socket *tcp)
{
	if (tcp_force_new_data(tcp)) {
		tcp_arm_for_flight(tcp);
	} else if (!gives_up(tcp, tcp->tx.probes++, (unsigned)tcp_ns(tcp)->settings.retries)) {
		arm_backed_off(tcp, ALARM_PERSIST);
		tcp_send_control(tcp, TCP_ACK, tcp->tx.unacked - 1);
	}
}

static void on_retransmit_timer(struct net_ns *ns, struct net_timer *timer)
{
	struct tcp_socket *tcp = container_of(timer, struct tcp_socket, retransmit_timer);
	if (tcp->state == TCP_TIME_WAIT) {
		tcp_finish(tcp, 0);
	} else if (tcp_is_opening(tcp)) {
		repeat_syn(tcp);
	} else if (tcp->tx.alarm == ALARM_TIMEOUT) {
		time_out(tcp);
	} else if (tcp->tx.alarm == ALARM_LOSS_PROBE) {
		probe_for_loss(tcp);
	} else if (tcp->tx.alarm == ALARM_PERSIST) {
		persist(tcp);
	} else {
		if (!tcp_detect_loss(tcp))
			tcp_arm_for_flight(tcp);
		tcp_output(tcp);
	}
}

static void on_ack_timer(struct net_ns *ns, struct net_timer *timer)
{
	struct tcp_socket *tcp = container_of(timer, struct tcp_socket, ack_timer);
	tcp->rx.interactive = false;
	tcp_send_control(tcp, TCP_ACK, tcp->tx.next);
}

struct tcp_options tcp_effective_options(const struct tcp_socket *tcp)
{
	const struct net_settings *settings = &tcp_ns(tcp)->settings;
	struct tcp_options options = tcp->options;
	options.keepalive_time = options.keepalive_time ?: settings->keepalive_time;
	options.keepalive_interval = options.keepalive_interval ?: settings->keepalive_interval;
	options.keepalive_probes = options.keepalive_probes ?: settings->keepalive_probes;
	options.fin_timeout = options.fin_timeout ?: settings->fin_timeout;
	options.syn_retries = options.syn_retries ?: settings->syn_retries;
	return options;
}

static bool awaits_fin_alone(const struct tcp_socket *tcp)
{
	return tcp->state == TCP_FIN_WAIT_2 && !tcp->owned;
}

void tcp_arm_idle(struct tcp_socket *tcp)
{
	int64_t deadline = NEVER;
	if (awaits_fin_alone(tcp))
		deadline = tcp_now(tcp) + MAX(tcp_effective_options(tcp).fin_timeout, 0) * SECOND;
	else if (tcp_is_connected(tcp) && tcp->inet.socket.options.keep_alive)
		deadline = tcp->rx.segment_at + tcp_effective_options(tcp).keepalive_time * SECOND;
	net_timer_set(tcp_ns(tcp), &tcp->idle_timer, deadline);
}

static void on_idle_timer(struct net_ns *ns, struct net_timer *timer)
{
	struct tcp_socket *tcp = container_of(timer, struct tcp_socket, idle_timer);
	struct tcp_options options = tcp_effective_options(tcp);
	int64_t silence = ns->now - tcp->rx.segment_at;
	bool dead = options.user_timeout
			    ? tcp->tx.probes && silence >= options.user_timeout * MILLISECOND
			    : tcp->tx.probes >= (unsigned)options.keepalive_probes;
	if (awaits_fin_alone(tcp)) {
		tcp_finish(tcp, 0);
	} else if (silence < options.keepalive_time * SECOND) {
		tcp_arm_idle(tcp);
	} else if (net_timer_is_set(&tcp->retransmit_timer)) { // which is asking already
		net_timer_set(ns, timer, ns->now + options.keepalive_time * SECOND);
	} else if (dead) {
		tcp_abort(tcp, ETIMEDOUT);
	} else {
		tcp->tx.probes++;
		net_timer_set(ns, timer, ns->now + options.keepalive_interval * SECOND);
		tcp_send_control(tcp, TCP_ACK, tcp->tx.unacked - 1);
	}
}

void tcp_timers_init(struct tcp_socket *tcp)
{
	tcp->retransmit_timer.fire = on_retransmit_timer;
	tcp->ack_timer.fire = on_ack_timer;
	tcp->idle_timer.fire = on_idle_timer;
}

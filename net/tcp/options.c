// The options of SOL_TCP.
#include <limits.h>
#include <linux/tcp.h>

#include "net/core/options.h"
#include "net/tcp/tcp.h"

enum { CONGESTION_NAME_SIZE = 16, KEEPALIVE_MAX = 32767, COUNT_MAX = 127, FIN_TIMEOUT_MAX = 120 };
enum { WINDOW_CLAMP_MIN = 1152 };

#define AT(field) OPTION_FIELD(struct tcp_options, field)
static const struct option_row rows[] = {
	{ IPPROTO_TCP, TCP_NODELAY, AT(no_delay) },
	{ IPPROTO_TCP, TCP_CORK, AT(cork) },
	{ IPPROTO_TCP, TCP_CONGESTION, AT(is_reno) },
	{ IPPROTO_TCP, TCP_MAXSEG, AT(max_segment), 0, INT16_MAX },
	{ IPPROTO_TCP, TCP_KEEPIDLE, AT(keepalive_time), 1, KEEPALIVE_MAX },
	{ IPPROTO_TCP, TCP_KEEPINTVL, AT(keepalive_interval), 1, KEEPALIVE_MAX },
	{ IPPROTO_TCP, TCP_KEEPCNT, AT(keepalive_probes), 1, COUNT_MAX },
	{ IPPROTO_TCP, TCP_SYNCNT, AT(syn_retries), 1, COUNT_MAX },
	{ IPPROTO_TCP, TCP_LINGER2, AT(fin_timeout), -1, FIN_TIMEOUT_MAX },
	{ IPPROTO_TCP, TCP_DEFER_ACCEPT, AT(defer_accept), 0, KEEPALIVE_MAX },
	{ IPPROTO_TCP, TCP_WINDOW_CLAMP, AT(window_clamp), 0, INT_MAX },
	{ IPPROTO_TCP, TCP_FASTOPEN, AT(fast_open), 0, INT_MAX },
	{ IPPROTO_TCP, TCP_FASTOPEN_CONNECT, AT(connects_fast), 0, 1 },
	{ IPPROTO_TCP, TCP_INQ, AT(tells_unread), 0, 1 },
	{ IPPROTO_TCP, TCP_USER_TIMEOUT, AT(user_timeout), 0, INT_MAX },
	{ IPPROTO_TCP, TCP_NOTSENT_LOWAT, AT(unsent_low_water), INT_MIN, INT_MAX },
};
const struct option_table tcp_option_table = { rows, ARRAY_SIZE(rows) };

static const char congestion_names[][CONGESTION_NAME_SIZE] = { "cubic", "reno" }; // by is_reno

static long set_congestion(struct tcp_socket *tcp, struct cursor value)
{
	char name[CONGESTION_NAME_SIZE] = "";
	if (!value.left)
		return -EINVAL;
	TRY(cur_bytes(&value, name, MIN(value.left, sizeof name - 1)));
	bool is_reno = strcmp(name, congestion_names[true]) == 0;
	if (strcmp(name, congestion_names[is_reno]) != 0)
		return -ENOENT;
	GUARD(tcp->inet.socket.lock);
	tcp->options.is_reno = is_reno;
	return 0;
}

static int clamp(int name, int value)
{
	if (name == TCP_LINGER2)
		return MIN(MAX(value, -1), (int)FIN_TIMEOUT_MAX);
	if (name == TCP_DEFER_ACCEPT)
		return MIN(MAX(value, 0), (int)KEEPALIVE_MAX);
	return name == TCP_WINDOW_CLAMP && value ? MAX(value, (int)WINDOW_CLAMP_MIN) : value;
}

long tcp_set_option(struct socket *socket, const struct socket_caller *caller, int level, int name,
		    struct cursor value)
{
	struct tcp_socket *tcp = tcp_of(socket);
	if (level != IPPROTO_TCP)
		return inet_set_option(socket, level, name, value);
	if (name == TCP_CONGESTION)
		return set_congestion(tcp, value);
	if (name == TCP_ULP) // as without the module for TLS
		return value.left ? -ENOENT : -EINVAL;
	int number;
	TRY(option_take_int(value, &number));
	if (name == TCP_MAXSEG && number && number < TCP_MSS_MIN)
		return -EINVAL;
	NET_GUARD(socket->ns);
	if (name == TCP_QUICKACK) {
		tcp->rx.interactive = !number;
		tcp->rx.ack_now |= number && tcp->rx.acked != tcp->rx.next;
	} else {
		TRY(option_store(tcp_option_table, &tcp->options, level, name,
				 clamp(name, number)));
	}
	if (name == TCP_INQ) // a stub may have been lent its data
		tcp_wake(tcp, POLL_READABLE);
	if (name == TCP_KEEPIDLE)
		tcp_arm_idle(tcp);
	if (name == TCP_NODELAY || name == TCP_CORK)
		tcp->tx.more_follows = false;
	tcp_output(tcp);
	return 0;
}

static uint32_t milliseconds_since(const struct tcp_socket *tcp, int64_t time)
{
	return time ? (uint32_t)((tcp_now(tcp) - time) / MILLISECOND) : 0;
}

void tcp_put_info(const struct tcp_socket *tcp, struct writer *out)
{
	const struct tcp_sender *tx = &tcp->tx;
	const struct tcp_counters *counters = &tcp->counters;
	const uint32_t *segments = tx->segments_in;
	uint32_t headers = (uint32_t)ip_header_size(tcp->inet.remote.address) + TCP_HEADER +
			   (tcp->uses_stamps ? TCP_STAMPS_SIZE : 0);
	static const uint8_t congestion_states[] = { TCP_CA_Open, TCP_CA_Recovery, TCP_CA_Loss };
	struct tcp_info info;
	memset(&info, 0, sizeof info);
	info.tcpi_state = tcp_is_closed(tcp) ? TCP_CLOSED : tcp->state;
	info.tcpi_ca_state = congestion_states[tcp->recovery.kind];
	info.tcpi_retransmits = info.tcpi_backoff = (uint8_t)tx->backoff;
	info.tcpi_probes = (uint8_t)tx->probes;
	info.tcpi_options = tcp->uses_stamps * TCPI_OPT_TIMESTAMPS |
			    tcp->uses_sack * TCPI_OPT_SACK | tcp->uses_scale * TCPI_OPT_WSCALE;
	info.tcpi_snd_wscale = tx->scale;
	info.tcpi_rcv_wscale = tcp->rx.scale;
	info.tcpi_rto = (uint32_t)(tcp_rto(tcp) / MICROSECOND);
	info.tcpi_ato = TCP_ACK_DELAY / MICROSECOND;
	info.tcpi_snd_mss = info.tcpi_advmss = tx->mss ? tx->mss : TCP_MSS_ASSUMED;
	info.tcpi_rcv_mss = tcp->rx.mss;
	info.tcpi_unacked =
		segments[RECORD_FLYING] + segments[RECORD_LOST] + segments[RECORD_SACKED];
	info.tcpi_sacked = segments[RECORD_SACKED];
	if (tcp->state == TCP_LISTEN) {
		info.tcpi_unacked = (uint32_t)tcp->ready_count;
		info.tcpi_sacked = (uint32_t)tcp->backlog;
	}
	info.tcpi_lost = segments[RECORD_LOST];
	info.tcpi_last_data_sent = milliseconds_since(tcp, tx->sent_at);
	info.tcpi_last_data_recv = milliseconds_since(tcp, tcp->rx.data_at);
	info.tcpi_last_ack_recv = milliseconds_since(tcp, tcp->rx.segment_at);
	info.tcpi_pmtu = tx->mss ? tx->mss + headers : 0;
	info.tcpi_rtt = (uint32_t)(tx->srtt / MICROSECOND);
	info.tcpi_rttvar = (uint32_t)(tx->rtt_variance / MICROSECOND);
	info.tcpi_min_rtt = (uint32_t)(tx->rtt_min / MICROSECOND);
	info.tcpi_snd_ssthresh = tcp->cubic.threshold;
	info.tcpi_snd_cwnd = tcp->cubic.window;
	info.tcpi_reordering = 3;
	info.tcpi_rcv_space = (uint32_t)tcp->inet.socket.options.receive_buffer;
	info.tcpi_total_retrans = counters->segments_resent;
	info.tcpi_pacing_rate = info.tcpi_max_pacing_rate = UINT64_MAX;
	info.tcpi_bytes_acked = counters->bytes_acked;
	info.tcpi_bytes_received = counters->bytes_received;
	info.tcpi_bytes_sent = counters->bytes_sent;
	info.tcpi_bytes_retrans = counters->bytes_resent;
	info.tcpi_segs_out = counters->segments_out;
	info.tcpi_segs_in = counters->segments_in;
	info.tcpi_notsent_bytes = (uint32_t)tx->unsent.len;
	info.tcpi_snd_wnd = (uint32_t)(tx->window_end - MIN(tx->window_end, tx->unacked));
	option_put(out, &info, sizeof info);
}

static long put_original_destination(const struct inet_socket *inet, bool v4, struct writer *value)
{
	struct net_ns *ns = inet->socket.ns;
	struct translation found;
	NET_GUARD(ns);
	if (ip_is_v4(inet->remote.address) != v4)
		return -ENOENT;
	TRY(ns->protocols->find_translation(ns, inet->local, inet->remote, &found));
	struct socket_address address = inet_show(
		v4 ? AF_INET : AF_INET6, found.original_destination, inet->socket.options.device);
	return put_bytes(value, address.bytes, address.len) < 0 ? -EINVAL : 0;
}

long tcp_get_option(struct socket *socket, int level, int name, struct writer *value)
{
	enum { SO_ORIGINAL_DST = 80 };
	const struct tcp_socket *tcp = tcp_of(socket);
	if (name == SO_ORIGINAL_DST &&
	    (level == SOL_IP || (level == SOL_IPV6 && socket->family == AF_INET6)))
		return put_original_destination(&tcp->inet, level == SOL_IP, value);
	if (level != IPPROTO_TCP)
		return inet_get_option(socket, level, name, value);
	NET_GUARD(socket->ns);
	struct tcp_options options = tcp_effective_options(tcp);
	options.max_segment = (int)tcp->tx.mss ?: options.max_segment ?: TCP_MSS_ASSUMED;
	int number;
	switch (name) {
	case TCP_INFO:
		tcp_put_info(tcp, value);
		return 0;
	case TCP_CONGESTION:
		return option_put(value, congestion_names[options.is_reno], CONGESTION_NAME_SIZE);
	case TCP_ULP:
	case TCP_CC_INFO:
		return 0;
	case TCP_QUICKACK:
		return option_put_int(value, !tcp->rx.interactive);
	default:
		TRY(option_load(tcp_option_table, &options, level, name, &number));
		return option_put_int(value, number);
	}
}

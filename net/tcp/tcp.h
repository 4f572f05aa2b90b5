// TCP (RFC 9293), with window scaling and timestamps (RFC 7323), SACK (RFC 2018, 2883), RACK-TLP
// (RFC 8985), CUBIC (RFC 9438) and the checks of RFC 5961.
//
// TCP has no thread and never sleeps. It runs under the namespace's lock when the owner calls
// (socket.c), a segment arrives (input.c) or a timer fires (timers.c). Each of those changes the
// state and then calls tcp_output, which sends whatever the windows now allow.
//
//  owner -> tx.unsent -> tcp_output -> tx.records -> ip_send
//  owner <- rx.queue  <- rx.out_of_order <- tcp_receive
//
// Sending. tcp_output cuts the unsent bytes into records, each of one transmission. A record is in
// flight, lost or SACKed (scoreboard.c). An ACK frees or marks records, and RACK declares one lost
// once a later one has arrived and enough time has passed (recovery.c). Lost records go out before
// new data. One timer serves retransmission, the loss probe, reordering and the zero window.
//
// Receiving. Data in order joins rx.queue by reference, unless it is small. Data beyond a hole
// waits in ranges, which are also the SACK blocks (receiver.c). An ACK is deferred until the lock
// is dropped, so that one covers a batch of segments.
//
// A connection within the sandbox runs all the same code, without checksums. Its packets are also
// deferred, so a send never re-enters TCP.
//
// A socket outlives its file until the connection has ended. It is freed only as deferred work, so
// code may go on using one that it has just closed. Sequence numbers are widened to 64 bits as they
// arrive, so they compare as plain numbers. Congestion windows count segments.
//
// Linux: no ECN, Fast Open, MD5 signatures or pacing.
#pragma once

#include "net/inet/inet.h"

// Numbered as Linux shows them.
enum tcp_state {
	TCP_ESTABLISHED = 1,
	TCP_SYN_SENT,
	TCP_SYN_RECEIVED,
	TCP_FIN_WAIT_1,
	TCP_FIN_WAIT_2,
	TCP_TIME_WAIT,
	TCP_CLOSED,
	TCP_CLOSE_WAIT,
	TCP_LAST_ACK,
	TCP_LISTEN,
	TCP_CLOSING,
};

enum { TCP_FIN = 1, TCP_SYN = 2, TCP_RST = 4, TCP_PSH = 8, TCP_ACK = 16, TCP_URG = 32 };

enum {
	TCP_HEADER = 20,
	TCP_CHECKSUM_AT = 16,
	TCP_STAMPS_SIZE = 12,
	TCP_MSS_MIN = 88,
	TCP_MSS_ASSUMED = 536,
	TCP_SCALE_MAX = 14,
	TCP_SACKS_MAX = 4,
	TCP_INITIAL_WINDOW = 10,
	TCP_BUFFER_MIN = 4096, // whatever the namespace's settings say
};

#define TCP_RTO_INITIAL SECOND
#define TCP_RTO_MIN (200 * MILLISECOND)
#define TCP_RTO_MAX (120 * SECOND)
#define TCP_ACK_DELAY (40 * MILLISECOND)

struct tcp_segment {
	struct endpoint from, to;
	uint32_t seq, ack;
	uint8_t flags;
	uint16_t window, urgent;
	uint16_t mss; // 0 if absent
	bool has_scale, allows_sack, has_stamps;
	uint8_t scale, sack_count;
	uint32_t stamp, echo;
	struct {
		uint32_t start, end;
	} sacks[TCP_SACKS_MAX];
	struct slice data; // borrowed
};

struct seq_range {
	uint64_t start, end;
};

// Data that has been sent and not yet acknowledged.
struct tcp_record {
	struct tree_node node;	 // its key is the first sequence number
	struct list_node queued; // in `flying` or `lost`, by its state
	enum { RECORD_FLYING, RECORD_LOST, RECORD_SACKED } state;
	struct slice data;
	bool fin, resent;
	uint32_t segments;
	uint64_t serial; // of its last transmission
	int64_t sent_at;
};

// What the retransmission timer is waiting for.
enum tcp_alarm { ALARM_TIMEOUT, ALARM_LOSS_PROBE, ALARM_REORDERING, ALARM_PERSIST };

struct tcp_sender {
	uint64_t unacked, next, window_end;
	uint64_t window_seq; // of the segment that last gave the window
	uint64_t urgent_end, small_end;
	uint32_t window_max, mss, peer_mss;
	uint8_t scale;
	bool bursts; // the link takes several segments as one packet
	struct byte_queue unsent;
	bool more_follows, fin_queued, fin_sent, wants_room;
	int64_t sent_at;

	struct tree records;
	struct list flying; // in the order of transmission
	struct list lost;
	uint32_t segments_in[RECORD_SACKED + 1]; // by state
	uint64_t serial;
	struct seq_range known_sacks[TCP_SACKS_MAX];

	int64_t srtt, rtt_variance, rtt_min;
	enum tcp_alarm alarm;
	unsigned backoff, probes, duplicate_acks;
	int64_t stalled_at; // when the timer first ran out without progress
};

struct tcp_recovery {
	enum { RECOVERY_NONE, RECOVERY_FAST, RECOVERY_TIMEOUT } kind;
	uint64_t end;
	bool must_resend;
	uint64_t probe_end; // while a loss probe that was a retransmission is unanswered

	// RACK: the most recently sent record that has arrived.
	uint64_t newest_serial, newest_end, highest_end;
	int64_t newest_rtt;
	bool reordering_seen;
	unsigned window_steps;

	// To take back a reduction that proves needless (RFC 3522).
	uint32_t undo_window, undo_threshold, resent_stamp;
	bool has_resent;
};

struct cubic {
	uint32_t window, threshold;
	uint64_t limited_until; // it grows only with ACKs for data that filled it
	int64_t epoch;		// 0 outside congestion avoidance
	double peak, origin, time_to_origin, reno_window, credit;
};

struct tcp_receiver {
	uint64_t next, acked, window_end;
	uint64_t read; // the first byte of `queue`
	uint8_t scale;
	struct byte_queue queue;
	bool fin_seen, sender_awaits_drain;
	bool fin_relayed; // by a socket that stands in

	struct tree out_of_order; // data beyond a hole
	struct list recent_ranges;
	size_t range_count;
	uint64_t fin_at; // 0 unless a FIN waits beyond a hole
	struct seq_range duplicate;

	bool ack_now, interactive;
	uint32_t mss, quick_acks;
	int64_t data_at, segment_at, challenged_at;
	uint64_t tuned_read;
	int64_t tuned_at;

	enum { URGENT_NONE, URGENT_COMING, URGENT_HERE, URGENT_READ } urgent;
	uint64_t urgent_seq;
	uint8_t urgent_byte;
};

struct tcp_options {
	int no_delay, cork, max_segment, defer_accept, user_timeout, unsent_low_water;
	int keepalive_time, keepalive_interval, keepalive_probes, syn_retries, fin_timeout;
	int window_clamp, is_reno;
	int tells_unread;
	// No Fast Open cookie is ever given or asked for, so data always waits for the handshake.
	int fast_open, connects_fast;
};

struct tcp_counters {
	uint64_t bytes_sent, bytes_resent, bytes_acked, bytes_received;
	uint32_t segments_in, segments_out, segments_resent;
};

struct tcp_socket {
	struct inet_socket inet;
	enum tcp_state state;
	struct tcp_options options;
	bool owned;			// by a file or the relay; else it is freed once closed
	bool connecting, has_connected; // what connect(2) has yet to say, and has said
	bool abandoned;			// shut down after a failure that connect(2) had yet to tell
	bool was_established;
	bool held;	// its SYN is not to be answered yet
	bool in_memory; // its peer is in this stack
	bool uses_sack, uses_stamps, uses_scale;
	uint32_t stamp_offset, recent_stamp;
	int64_t recent_stamp_at;
	int soft_error;

	struct hash_node connection_node;
	bool hashed;
	struct net_timer retransmit_timer, ack_timer, idle_timer;
	struct net_work reap, acknowledge;

	struct tcp_sender tx;
	struct tcp_recovery recovery;
	struct cubic cubic;
	struct tcp_receiver rx;
	struct tcp_counters counters;

	// A connection until it is accepted, and a listener.
	struct tcp_socket *listener;
	struct list_node child_node;
	struct list half_open, ready;
	int half_open_count, ready_count, backlog;
	int64_t cookies_until;
};

static inline struct tcp_socket *tcp_of(struct socket *socket)
{
	return container_of(socket, struct tcp_socket, inet.socket);
}

static inline struct net_ns *tcp_ns(const struct tcp_socket *tcp)
{
	return tcp->inet.socket.ns;
}

static inline void tcp_count(struct tcp_socket *tcp, enum net_counter counter, uint64_t amount)
{
	if (!tcp->inet.stands_in)
		tcp_ns(tcp)->counters[counter] += amount;
}

static inline int64_t tcp_now(const struct tcp_socket *tcp)
{
	return tcp_ns(tcp)->now;
}

static inline uint32_t tcp_stamp(const struct tcp_socket *tcp)
{
	return (uint32_t)(tcp_now(tcp) / MILLISECOND) + tcp->stamp_offset;
}

static inline void tcp_wake(struct tcp_socket *tcp, uint32_t events)
{
	waitq_wake(&tcp->inet.socket.events, events);
}

static inline bool tcp_is_opening(const struct tcp_socket *tcp)
{
	return tcp->state == TCP_SYN_SENT || tcp->state == TCP_SYN_RECEIVED;
}

// To its owner, a socket in TIME-WAIT is closed.
static inline bool tcp_is_closed(const struct tcp_socket *tcp)
{
	return tcp->state == TCP_CLOSED || tcp->state == TCP_TIME_WAIT;
}

static inline bool tcp_is_connected(const struct tcp_socket *tcp)
{
	return !tcp_is_opening(tcp) && !tcp_is_closed(tcp) && tcp->state != TCP_LISTEN;
}

// The number nearest to `near` that ends in `seq`. Ours start above 2^32, so none is negative.
static inline uint64_t seq_widen(uint32_t seq, uint64_t near)
{
	return near + (uint64_t)(int64_t)(int32_t)(seq - (uint32_t)near);
}

static inline uint64_t seq_first(uint32_t seq)
{
	return (UINT64_C(1) << 32) + seq;
}

// segment.c
MUST_USE long tcp_segment_parse(const struct packet *packet, struct tcp_segment *out);
struct packet tcp_segment_packet(const struct tcp_segment *segment);
// Sends `reply` to where `cause` came from, without a socket.
void tcp_segment_reply(struct net_ns *ns, const struct packet *packet,
		       const struct tcp_segment *cause, struct tcp_segment *reply);
void tcp_segment_refuse(struct net_ns *ns, const struct packet *packet,
			const struct tcp_segment *cause);

// connection.c
// It is owned, and holds no reference to the namespace.
struct tcp_socket *tcp_new(struct net_ns *ns, struct account *account, int family);
struct tcp_socket *tcp_find(const struct net_ns *ns, struct endpoint local, struct endpoint remote);
// Enters it under its two endpoints, and picks its first sequence number.
void tcp_begin(struct tcp_socket *tcp, enum tcp_state state);
MUST_USE long tcp_connect(struct tcp_socket *tcp, struct endpoint to, int device);
// Adopts the options of the peer's SYN.
void tcp_negotiate(struct tcp_socket *tcp, const struct tcp_segment *syn);
void tcp_establish(struct tcp_socket *tcp);
void tcp_set_state(struct tcp_socket *tcp, enum tcp_state state);
// Ends the connection at once. `error` is for the owner; tcp_abort also tells the peer.
void tcp_finish(struct tcp_socket *tcp, int error);
void tcp_abort(struct tcp_socket *tcp, int error);
void tcp_enter_time_wait(struct tcp_socket *tcp);
void tcp_send_fin(struct tcp_socket *tcp);
// The owner lets go, as by close(2).
void tcp_disown(struct tcp_socket *tcp);
// Makes it as good as new, but for its options and what bind chose.
void tcp_disconnect(struct tcp_socket *tcp);
// Whether its filter and IP_MINTTL let the packet in.
bool tcp_admits(const struct tcp_socket *tcp, const struct packet *packet);
// The other end, if that is in the same namespace.
struct tcp_socket *tcp_find_peer(const struct tcp_socket *tcp);
void tcp_forget_orphans(struct net_ns *ns);
// What has been written to sockets that are now closed, and has not yet left this stack. A FIN
// counts as one byte. With `all_will_close`, so do the sockets that are still open.
size_t tcp_undelivered_bytes(const struct net_ns *ns, bool all_will_close);
void tcp_report(struct net_ns *ns, const struct icmp_report *report);

// listen.c
// A segment for which there is no connection. Gives the one that a SYN cookie revives, if any.
struct tcp_socket *tcp_receive_unknown(struct net_ns *ns, const struct packet *packet,
				       const struct tcp_segment *segment);
// Whether the listener takes a connection whose handshake `segment` completes.
bool tcp_listener_admits(const struct tcp_socket *child, const struct tcp_segment *segment);
void tcp_child_ready(struct tcp_socket *child);
void tcp_child_leave(struct tcp_socket *child);
void tcp_listener_stop(struct tcp_socket *listener);
// Lets a connection that a link has intercepted answer the SYN.
void tcp_answer(struct tcp_socket *tcp);

// input.c
void tcp_receive(struct net_ns *ns, const struct packet *packet);

// receiver.c
// Enough for the largest buffer that a socket may come to have.
uint8_t tcp_receive_scale(const struct net_ns *ns);
void tcp_receive_data(struct tcp_socket *tcp, const struct tcp_segment *segment, uint64_t seq);
// Notes data that came twice, for the next ACK to report.
void tcp_note_duplicate(struct tcp_socket *tcp, struct seq_range range);
// Fills in the acknowledgment, the window and at most `sack_room` SACK blocks.
void tcp_acknowledge(struct tcp_socket *tcp, struct tcp_segment *segment, unsigned sack_room);
// The owner has read `len` bytes.
void tcp_consume(struct tcp_socket *tcp, size_t len);
void tcp_forget_out_of_order(struct tcp_socket *tcp);

// output.c
// Sends all that the windows allow, and an ACK if one is due.
void tcp_output(struct tcp_socket *tcp);
// A segment without data. With TCP_SYN, `seq` is ignored.
void tcp_send_control(struct tcp_socket *tcp, uint8_t flags, uint64_t seq);
// Sends new data whatever the congestion window, Nagle and the cork say. False if there is none.
bool tcp_force_new_data(struct tcp_socket *tcp);
void tcp_resend(struct tcp_socket *tcp, struct tcp_record *record);
void tcp_update_mss(struct tcp_socket *tcp);
// How much more the owner may queue.
size_t tcp_buffer_room(const struct tcp_socket *tcp);
// The same, as far as there is memory for it.
size_t tcp_send_room(const struct tcp_socket *tcp);
bool tcp_is_writable(const struct tcp_socket *tcp);

// memory.c
// How many more bytes the account allows. Neither is 0 while the receiver has nothing to read.
size_t tcp_memory_to_send(const struct tcp_socket *tcp);
size_t tcp_memory_to_receive(const struct tcp_socket *tcp);
// Gives -EAGAIN, and wakes the owner when it may send again.
MUST_USE long tcp_stall(struct tcp_socket *tcp);
void tcp_release_if_drained(struct tcp_socket *tcp);
// Whether a sender in this stack must now hear that its data has been read.
bool tcp_take_drain_notice(struct tcp_socket *tcp);

// scoreboard.c
static inline uint64_t record_end(const struct tcp_record *record)
{
	return record->node.key + record->data.len + record->fin;
}

void record_set_state(struct tcp_socket *tcp, struct tcp_record *record, int state);
// Enters a record of data that is about to be sent for the first time.
void record_insert(struct tcp_socket *tcp, struct tcp_record *record);
// Leaves `len` bytes in it, and gives the record of the rest; NULL without memory.
struct tcp_record *record_split(struct tcp_socket *tcp, struct tcp_record *record, size_t len);
// Drops the first `len` bytes of the first record.
void record_trim(struct tcp_socket *tcp, struct tcp_record *record, size_t len);
void record_free(struct tcp_socket *tcp, struct tcp_record *record);
void tcp_forget_sent(struct tcp_socket *tcp);
uint32_t tcp_segments_in_flight(const struct tcp_socket *tcp);

// recovery.c
void tcp_tune_send_buffer(struct tcp_socket *tcp);
void tcp_receive_ack(struct tcp_socket *tcp, const struct tcp_segment *segment, uint64_t ack,
		     bool window_changed);
void tcp_sample_rtt(struct tcp_socket *tcp, int64_t rtt);
int64_t tcp_rto(const struct tcp_socket *tcp);
// Marks what RACK finds lost. Gives whether it armed the timer for data that may yet arrive.
bool tcp_detect_loss(struct tcp_socket *tcp);
void tcp_recover_from_timeout(struct tcp_socket *tcp);
void tcp_mark_all_lost(struct tcp_socket *tcp);

// cubic.c
void cubic_init(struct cubic *cubic);
void cubic_grow(struct cubic *cubic, uint32_t acked, int64_t now, int64_t rtt);
void cubic_reduce(struct cubic *cubic);
void reno_grow(struct cubic *cubic, uint32_t acked, int64_t now, int64_t rtt);
void reno_reduce(struct cubic *cubic);

// timers.c
void tcp_timers_init(struct tcp_socket *tcp);
void tcp_arm(struct tcp_socket *tcp, enum tcp_alarm alarm, int64_t delay);
// For data in flight: a loss probe if one is allowed, and else the timeout.
void tcp_arm_for_flight(struct tcp_socket *tcp);
// Keepalive, or the limit on FIN-WAIT-2.
void tcp_arm_idle(struct tcp_socket *tcp);
// With the namespace's defaults in place of what is not set.
struct tcp_options tcp_effective_options(const struct tcp_socket *tcp);

// save.c
// With its children, if it listens.
MUST_USE long tcp_snapshot(struct snapshot *s, struct tcp_socket *tcp);

// socket.c, options.c
extern const struct option_table tcp_option_table;
extern const struct socket_ops tcp_ops;
MUST_USE long tcp_set_option(struct socket *socket, const struct socket_caller *caller, int level,
			     int name, struct cursor value);
MUST_USE long tcp_get_option(struct socket *socket, int level, int name, struct writer *value);
// Linux's struct tcp_info, cut to fit.
void tcp_put_info(const struct tcp_socket *tcp, struct writer *out);

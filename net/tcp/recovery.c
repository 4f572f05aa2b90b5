// What an ACK says: which data has arrived, which is lost, and the round-trip time.
#include "net/tcp/tcp.h"

enum { DUPLICATE_THRESHOLD = 3, WINDOW_STEPS_MAX = 16 };

// What one ACK has brought.
struct delivery {
	uint32_t segments;
	int64_t rtt; // -1 without a sample
	bool duplicate_reported;
};

void tcp_sample_rtt(struct tcp_socket *tcp, int64_t rtt)
{
	struct tcp_sender *tx = &tcp->tx;
	rtt = MAX(rtt, MICROSECOND);
	if (!tx->srtt) {
		tx->srtt = tx->rtt_min = rtt;
		tx->rtt_variance = rtt / 2;
		return;
	}
	tx->rtt_min = MIN(tx->rtt_min, rtt);
	tx->rtt_variance += (MAX(tx->srtt - rtt, rtt - tx->srtt) - tx->rtt_variance) / 4;
	tx->srtt += (rtt - tx->srtt) / 8;
}

int64_t tcp_rto(const struct tcp_socket *tcp)
{
	enum { DOUBLINGS_MAX = 16 };
	const struct tcp_sender *tx = &tcp->tx;
	int64_t rto =
		tx->srtt ? tx->srtt + MAX(4 * tx->rtt_variance, TCP_RTO_MIN) : TCP_RTO_INITIAL;
	return MIN(MIN(rto, TCP_RTO_MAX) << MIN(tx->backoff, (unsigned)DOUBLINGS_MAX), TCP_RTO_MAX);
}

static bool was_sent_before_newest(const struct tcp_recovery *recovery, uint64_t serial,
				   uint64_t end)
{
	return serial < recovery->newest_serial ||
	       (serial == recovery->newest_serial && end < recovery->newest_end);
}

// The record has arrived up to `end`.
static void note_arrival(struct tcp_socket *tcp, const struct tcp_record *record, uint64_t end,
			 struct delivery *delivery)
{
	struct tcp_recovery *recovery = &tcp->recovery;
	if (record->state == RECORD_SACKED)
		return;
	delivery->segments += (uint32_t)((end - record->node.key + tcp->tx.mss - 1) / tcp->tx.mss);
	int64_t rtt = tcp_now(tcp) - record->sent_at;
	if (!record->resent) {
		delivery->rtt = rtt;
		recovery->reordering_seen |= end < recovery->highest_end;
	}
	recovery->highest_end = MAX(recovery->highest_end, end);
	// So soon after a retransmission, it must be the original that has arrived.
	if ((record->resent && rtt < tcp->tx.rtt_min) ||
	    was_sent_before_newest(recovery, record->serial, end))
		return;
	recovery->newest_serial = record->serial;
	recovery->newest_end = end;
	recovery->newest_rtt = rtt;
}

static void release_acked(struct tcp_socket *tcp, uint64_t ack, struct delivery *delivery)
{
	TREE_FOR_EACH(record, &tcp->tx.records, struct tcp_record, node) {
		if (record->node.key >= ack)
			break;
		note_arrival(tcp, record, MIN(ack, record_end(record)), delivery);
		if (record_end(record) <= ack)
			record_free(tcp, record);
		else
			record_trim(tcp, record, ack - record->node.key);
	}
	tcp->counters.bytes_acked += ack - tcp->tx.unacked;
	tcp->tx.unacked = ack;
}

// Records are split only between segments, so tiny SACK blocks cannot make us allocate a record for
// each byte.
static void mark_sacked(struct tcp_socket *tcp, struct seq_range block, struct delivery *delivery)
{
	size_t mss = tcp->tx.mss;
	struct tcp_record *record =
		ITEM_OF(tree_at_most(&tcp->tx.records, block.start), struct tcp_record, node);
	for (; record && record->node.key < block.end;
	     record = ITEM_OF(tree_next(&record->node), struct tcp_record, node)) {
		uint64_t start = record->node.key;
		if (record->state == RECORD_SACKED)
			continue;
		if (start < block.start) {
			size_t before = (block.start - start + mss - 1) / mss * mss;
			if (before < record->data.len)
				record_split(tcp, record, before);
			continue;
		}
		size_t inside = (block.end - start) / mss * mss;
		if (record_end(record) > block.end &&
		    (!inside || !record_split(tcp, record, MIN(inside, record->data.len))))
			return;
		note_arrival(tcp, record, record_end(record), delivery);
		record_set_state(tcp, record, RECORD_SACKED);
	}
}

static void read_sacks(struct tcp_socket *tcp, const struct tcp_segment *segment,
		       struct delivery *delivery)
{
	struct tcp_sender *tx = &tcp->tx;
	struct seq_range blocks[TCP_SACKS_MAX] = { { 0 } };
	for (size_t i = 0; i < segment->sack_count; i++)
		blocks[i] = (struct seq_range){ seq_widen(segment->sacks[i].start, tx->unacked),
						seq_widen(segment->sacks[i].end, tx->unacked) };
	delivery->duplicate_reported =
		segment->sack_count &&
		(blocks[0].end <= tx->unacked ||
		 (blocks[0].start >= blocks[1].start && blocks[0].end <= blocks[1].end));
	for (size_t i = 0; i < segment->sack_count; i++) {
		struct seq_range fresh = blocks[i];
		if (fresh.start < tx->unacked || fresh.end > tx->next)
			blocks[i] = fresh = (struct seq_range){ 0, 0 };
		// Most blocks repeat or extend those of the last ACK.
		for (size_t k = 0; k < TCP_SACKS_MAX; k++)
			if (tx->known_sacks[k].start == blocks[i].start &&
			    tx->known_sacks[k].end > fresh.start + tx->mss)
				fresh.start = tx->known_sacks[k].end - tx->mss;
		if (fresh.start < fresh.end)
			mark_sacked(tcp, fresh, delivery);
	}
	memcpy(tx->known_sacks, blocks, sizeof blocks);
}

static void reduce_window(struct tcp_socket *tcp)
{
	(tcp->options.is_reno ? reno_reduce : cubic_reduce)(&tcp->cubic);
}

static void begin_recovery(struct tcp_socket *tcp, int kind)
{
	struct tcp_recovery *recovery = &tcp->recovery;
	if (recovery->kind == RECOVERY_NONE) {
		recovery->undo_window = tcp->cubic.window;
		recovery->undo_threshold = tcp->cubic.threshold;
		recovery->has_resent = false;
		reduce_window(tcp);
	}
	recovery->kind = kind;
	recovery->end = tcp->tx.next;
	recovery->must_resend = true;
	recovery->probe_end = 0;
}

static void mark_lost(struct tcp_socket *tcp, struct tcp_record *record)
{
	if (tcp->recovery.kind == RECOVERY_NONE)
		begin_recovery(tcp, RECOVERY_FAST);
	record_set_state(tcp, record, RECORD_LOST);
}

void tcp_mark_all_lost(struct tcp_socket *tcp)
{
	const struct tcp_record *first =
		ITEM_OF(tree_at_least(&tcp->tx.records, 0), struct tcp_record, node);
	bool reneged = first && first->state == RECORD_SACKED;
	TREE_FOR_EACH(record, &tcp->tx.records, struct tcp_record, node)
		if (reneged || record->state != RECORD_SACKED)
			record_set_state(tcp, record, RECORD_LOST);
	memset(tcp->tx.known_sacks, 0, sizeof tcp->tx.known_sacks);
	tcp->tx.duplicate_acks = 0;
}

void tcp_recover_from_timeout(struct tcp_socket *tcp)
{
	begin_recovery(tcp, RECOVERY_TIMEOUT);
	tcp->cubic.window = 1;
	tcp_mark_all_lost(tcp);
}

static int64_t reordering_window(const struct tcp_socket *tcp)
{
	const struct tcp_recovery *recovery = &tcp->recovery;
	if (!recovery->reordering_seen &&
	    (recovery->kind != RECOVERY_NONE ||
	     tcp->tx.segments_in[RECORD_SACKED] >= DUPLICATE_THRESHOLD))
		return 0;
	return MIN(tcp->tx.rtt_min / 4 * (recovery->window_steps + 1), tcp->tx.srtt);
}

bool tcp_detect_loss(struct tcp_socket *tcp)
{
	int64_t patience = tcp->recovery.newest_rtt + reordering_window(tcp);
	LIST_FOR_EACH(record, &tcp->tx.flying, struct tcp_record, queued) {
		if (!was_sent_before_newest(&tcp->recovery, record->serial, record_end(record)))
			break;
		int64_t remaining = record->sent_at + patience - tcp_now(tcp);
		if (remaining > 0) {
			tcp_arm(tcp, ALARM_REORDERING, remaining);
			return true;
		}
		mark_lost(tcp, record);
	}
	return false;
}

// NewReno (RFC 6582), for a peer without SACK.
static void count_duplicates(struct tcp_socket *tcp, const struct delivery *delivery,
			     bool duplicate)
{
	struct tcp_sender *tx = &tcp->tx;
	struct tcp_record *first = ITEM_OF(tree_at_least(&tx->records, 0), struct tcp_record, node);
	tx->duplicate_acks += duplicate;
	bool partial = delivery->segments && tcp->recovery.kind == RECOVERY_FAST;
	if (delivery->segments)
		tx->duplicate_acks -=
			MIN(tx->duplicate_acks, partial ? delivery->segments - 1 : UINT32_MAX);
	bool third =
		tcp->recovery.kind == RECOVERY_NONE && tx->duplicate_acks >= DUPLICATE_THRESHOLD;
	if (!first || first->state != RECORD_FLYING || (!third && !partial))
		return;
	if (first->data.len > tx->mss)
		record_split(tcp, first, tx->mss);
	mark_lost(tcp, first);
	tcp->recovery.must_resend = true;
}

// The first ACK after a retransmission echoes an earlier time if it answers the original.
static void undo_if_spurious(struct tcp_socket *tcp, const struct tcp_segment *segment)
{
	struct tcp_recovery *recovery = &tcp->recovery;
	uint32_t window = recovery->undo_window;
	recovery->undo_window = 0;
	if (!window || !recovery->has_resent || !tcp->uses_stamps || !segment->has_stamps ||
	    (int32_t)(segment->echo - recovery->resent_stamp) >= 0)
		return;
	tcp->cubic.window = MAX(tcp->cubic.window, window);
	tcp->cubic.threshold = MAX(tcp->cubic.threshold, recovery->undo_threshold);
	recovery->reordering_seen |= recovery->kind == RECOVERY_FAST;
	recovery->kind = RECOVERY_NONE;
	LIST_FOR_EACH(record, &tcp->tx.lost, struct tcp_record, queued)
		record_set_state(tcp, record, RECORD_FLYING);
}

// A probe that was not reported as a duplicate has repaired a loss.
static void judge_probe(struct tcp_socket *tcp, const struct delivery *delivery)
{
	uint64_t end = tcp->recovery.probe_end;
	if (!end || tcp->tx.unacked < end ||
	    (tcp->tx.unacked == end && !delivery->duplicate_reported))
		return;
	if (!delivery->duplicate_reported)
		reduce_window(tcp);
	tcp->recovery.probe_end = 0;
}

// Three windows, with each segment counted as Linux allocates it. Programs size their writes by
// this.
void tcp_tune_send_buffer(struct tcp_socket *tcp)
{
	enum { HEADERS = 640, SK_BUFF = 256 };
	uint32_t largest = MAX(tcp->tx.mss, tcp->tx.peer_mss) + HEADERS;
	uint64_t segment = (UINT64_C(2) << (31 - __builtin_clz(largest - 1))) + SK_BUFF;
	struct socket_options *options = &tcp->inet.socket.options;
	uint64_t most = (uint64_t)tcp_ns(tcp)->settings.send_buffers[BUFFER_TUNED_MAX];
	uint64_t wanted =
		MIN(3 * segment * MAX(tcp->cubic.window, (uint32_t)TCP_INITIAL_WINDOW), most);
	if (!options->send_buffer_is_set)
		options->send_buffer = MAX(options->send_buffer, (int)wanted);
}

void tcp_receive_ack(struct tcp_socket *tcp, const struct tcp_segment *segment, uint64_t ack,
		     bool window_changed)
{
	struct tcp_sender *tx = &tcp->tx;
	struct tcp_recovery *recovery = &tcp->recovery;
	struct delivery delivery = { .rtt = -1 };
	bool advanced = ack > tx->unacked, filled_window = tx->unacked < tcp->cubic.limited_until;
	bool duplicate =
		ack == tx->unacked && ack < tx->next && !segment->data.len && !window_changed;
	tx->probes = 0;
	if (advanced)
		release_acked(tcp, ack, &delivery);
	if (tcp->uses_sack && segment->sack_count)
		read_sacks(tcp, segment, &delivery);
	if (delivery.rtt >= 0)
		tcp_sample_rtt(tcp, delivery.rtt);
	if (delivery.duplicate_reported && recovery->window_steps < WINDOW_STEPS_MAX)
		recovery->window_steps++;
	if (advanced) {
		tx->backoff = 0;
		tx->stalled_at = 0;
		undo_if_spurious(tcp, segment);
	}
	judge_probe(tcp, &delivery);
	if (recovery->kind != RECOVERY_FAST && delivery.segments && filled_window)
		(tcp->options.is_reno ? reno_grow : cubic_grow)(&tcp->cubic, delivery.segments,
								tcp_now(tcp), tx->srtt);
	if (tx->unacked >= recovery->end)
		recovery->kind = RECOVERY_NONE;
	if (!tcp->uses_sack)
		count_duplicates(tcp, &delivery, duplicate);
	bool reordering = tcp->uses_sack && tcp_detect_loss(tcp);
	if (!reordering && (advanced || tx->alarm == ALARM_REORDERING))
		tcp_arm_for_flight(tcp);
	tcp_tune_send_buffer(tcp);
}

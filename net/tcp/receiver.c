// The receiving half: putting data in order, the window, and when to acknowledge.
#include "net/tcp/tcp.h"

// An out-of-order range counts this much against the buffer, however small it is.
enum { RANGE_COST = 2048, RANGES_MIN = 16, OVERRUN_ALLOWANCE = 64 << 10 };
#define TUNING_INTERVAL_MIN (200 * MICROSECOND)

struct ooo_range {
	struct tree_node node; // its key is the first sequence number
	struct list_node recent_node;
	struct byte_queue data;
};

static uint64_t ooo_range_end(const struct ooo_range *range)
{
	return range->node.key + range->data.len;
}

static void ooo_range_free(struct tcp_receiver *rx, struct ooo_range *range)
{
	tree_remove(&rx->out_of_order, &range->node);
	list_remove(&rx->recent_ranges, &range->recent_node);
	rx->range_count--;
	byte_queue_clear(&range->data);
	mem_free(range);
}

void tcp_forget_out_of_order(struct tcp_socket *tcp)
{
	LIST_FOR_EACH(range, &tcp->rx.recent_ranges, struct ooo_range, recent_node)
		ooo_range_free(&tcp->rx, range);
}

// Half of a size that the owner set is for bookkeeping, as on Linux.
static size_t capacity(const struct tcp_socket *tcp)
{
	const struct socket_options *options = &tcp->inet.socket.options;
	return (size_t)options->receive_buffer / (options->receive_buffer_is_set ? 2 : 1);
}

uint8_t tcp_receive_scale(const struct net_ns *ns)
{
	int most = MAX(ns->settings.receive_buffers[BUFFER_TUNED_MAX], (int)SOCKET_BUFFER_MAX);
	uint8_t scale = 0;
	while (scale < TCP_SCALE_MAX && most >> scale > UINT16_MAX)
		scale++;
	return scale;
}

// The edge moves only in steps worth a segment (RFC 1122, 4.2.3.3), and never back.
static uint64_t wanted_window_end(const struct tcp_socket *tcp)
{
	const struct tcp_receiver *rx = &tcp->rx;
	size_t room = capacity(tcp) - MIN(capacity(tcp), rx->queue.len);
	room = MIN(room, tcp_memory_to_receive(tcp));
	if (tcp->options.window_clamp)
		room = MIN(room, (size_t)tcp->options.window_clamp);
	size_t least = !rx->queue.len; // or a buffer below one unit of the scale would never open
	room = MIN(MAX(room >> rx->scale, least), (size_t)UINT16_MAX) << rx->scale;
	uint64_t current = MAX(rx->window_end, rx->next);
	size_t step = MIN(MIN((size_t)rx->mss, capacity(tcp) / 2),
			  room * 2 > capacity(tcp) ? 0 : SIZE_MAX);
	return rx->next + room > current + step ? rx->next + room : current;
}

void tcp_note_duplicate(struct tcp_socket *tcp, struct seq_range range)
{
	if (range.start < range.end)
		tcp->rx.duplicate = range;
}

static void add_sack(struct tcp_segment *segment, uint64_t start, uint64_t end)
{
	segment->sacks[segment->sack_count].start = (uint32_t)start;
	segment->sacks[segment->sack_count++].end = (uint32_t)end;
}

void tcp_acknowledge(struct tcp_socket *tcp, struct tcp_segment *segment, unsigned sack_room)
{
	struct tcp_receiver *rx = &tcp->rx;
	unsigned scale = segment->flags & TCP_SYN ? 0 : rx->scale;
	uint64_t window =
		ALIGN_UP(wanted_window_end(tcp) - rx->next, UINT64_C(1) << scale) >> scale;
	segment->window = (uint16_t)MIN(window, (uint64_t)UINT16_MAX);
	segment->ack = (uint32_t)rx->next;
	rx->window_end = MAX(rx->window_end, rx->next + ((uint64_t)segment->window << scale));
	rx->acked = rx->next;
	if (!tcp->uses_sack)
		sack_room = 0;
	else if (!sack_room && (rx->duplicate.end || rx->range_count))
		return; // a segment of its own will carry them
	if (sack_room && rx->duplicate.end)
		add_sack(segment, rx->duplicate.start, rx->duplicate.end);
	LIST_FOR_EACH(range, &rx->recent_ranges, struct ooo_range, recent_node) {
		if (segment->sack_count == sack_room)
			break;
		add_sack(segment, range->node.key, ooo_range_end(range));
	}
	rx->duplicate.end = 0;
	rx->ack_now = false;
	net_timer_set(tcp_ns(tcp), &tcp->ack_timer, NEVER);
}

// Moves onto `queue`, which ends at `end`, the ranges from `first` on that it now reaches. Gives
// the new end.
static uint64_t absorb(struct tcp_receiver *rx, struct byte_queue *queue, uint64_t end,
		       uint64_t first)
{
	struct ooo_range *range;
	while ((range = ITEM_OF(tree_at_least(&rx->out_of_order, first), struct ooo_range, node)) &&
	       range->node.key <= end) {
		byte_queue_drop(&range->data, MIN(range->data.len, end - range->node.key));
		end += range->data.len;
		byte_queue_splice(queue, &range->data);
		ooo_range_free(rx, range);
	}
	return end;
}

static long store_range(struct tcp_socket *tcp, uint64_t seq, struct slice data)
{
	struct tcp_receiver *rx = &tcp->rx;
	struct account *account = tcp->inet.socket.account;
	struct ooo_range *range =
		ITEM_OF(tree_at_most(&rx->out_of_order, seq), struct ooo_range, node);
	if (range && ooo_range_end(range) >= seq) {
		size_t known = MIN(data.len, ooo_range_end(range) - seq);
		tcp_note_duplicate(tcp, (struct seq_range){ seq, seq + known });
		TRY(byte_queue_append(&range->data, account, slice_after(data, known)));
	} else {
		if (rx->range_count >= RANGES_MIN + capacity(tcp) / RANGE_COST)
			return -ENOBUFS;
		SCRATCH struct ooo_range *fresh = NEW(account, struct ooo_range);
		if (!fresh)
			return -ENOBUFS;
		TRY(byte_queue_append(&fresh->data, account, data));
		range = MOVE(fresh);
		tree_insert(&rx->out_of_order, &range->node, seq);
		rx->range_count++;
	}
	absorb(rx, &range->data, ooo_range_end(range), range->node.key + 1);
	list_remove(&rx->recent_ranges, &range->recent_node);
	list_prepend(&rx->recent_ranges, &range->recent_node);
	return 0;
}

static void schedule_ack(struct tcp_socket *tcp, size_t len)
{
	struct tcp_receiver *rx = &tcp->rx;
	rx->mss = MAX(rx->mss, MIN((uint32_t)len, tcp->tx.mss));
	if (len >= rx->mss && rx->quick_acks && !rx->interactive) {
		rx->quick_acks--;
		rx->ack_now = true;
	}
	// Within this stack, an immediate ACK is cheaper than the timer for a delayed one.
	if (rx->next - rx->acked > rx->mss || tcp->in_memory)
		rx->ack_now = true;
	else if (!net_timer_is_set(&tcp->ack_timer))
		net_timer_set(tcp_ns(tcp), &tcp->ack_timer, tcp_now(tcp) + TCP_ACK_DELAY);
}

static long store_in_order(struct tcp_socket *tcp, struct slice data)
{
	struct tcp_receiver *rx = &tcp->rx;
	// The window is rounded up to its scale, so a peer could overfill the buffer a little at a
	// time.
	if (rx->queue.len > 2 * capacity(tcp) + OVERRUN_ALLOWANCE)
		return -ENOBUFS;
	TRY(byte_queue_append(&rx->queue, tcp->inet.socket.account, data));
	rx->ack_now |= rx->range_count != 0;
	uint64_t end = absorb(rx, &rx->queue, rx->next + data.len, 0);
	tcp->counters.bytes_received += end - rx->next;
	rx->next = end;
	rx->data_at = tcp_now(tcp);
	schedule_ack(tcp, data.len);
	tcp_wake(tcp, POLL_READABLE);
	return 0;
}

// Only the newest urgent byte is kept. The pointer is to the byte after it, as in BSD.
static void note_urgent(struct tcp_socket *tcp, uint64_t seq)
{
	struct tcp_receiver *rx = &tcp->rx;
	if (seq < rx->next || (rx->urgent != URGENT_NONE && seq <= rx->urgent_seq))
		return;
	rx->urgent = URGENT_COMING;
	rx->urgent_seq = seq;
}

static void catch_urgent(struct tcp_socket *tcp)
{
	struct tcp_receiver *rx = &tcp->rx;
	struct slice byte;
	if (rx->urgent != URGENT_COMING ||
	    !byte_queue_peek(&rx->queue, rx->urgent_seq - rx->read, 1, &byte, 1))
		return;
	rx->urgent_byte = byte.data[0];
	rx->urgent = URGENT_HERE;
	tcp_wake(tcp, POLLPRI);
}

static void receive_fin(struct tcp_socket *tcp)
{
	tcp->rx.next++;
	tcp->rx.fin_seen = tcp->rx.ack_now = true;
	tcp->inet.socket.shutdown |= SHUT_RECEIVE;
	tcp_forget_out_of_order(tcp);
	if (tcp->state == TCP_FIN_WAIT_2)
		tcp_enter_time_wait(tcp);
	else
		tcp_set_state(tcp, tcp->state == TCP_ESTABLISHED ? TCP_CLOSE_WAIT : TCP_CLOSING);
}

void tcp_receive_data(struct tcp_socket *tcp, const struct tcp_segment *segment, uint64_t seq)
{
	struct tcp_receiver *rx = &tcp->rx;
	bool fin = segment->flags & TCP_FIN;
	uint64_t end = seq + segment->data.len;
	if (seq == end && !fin)
		return;
	if (end > rx->next && tcp->inet.socket.shutdown == SHUT_BOTH && !rx->fin_seen) {
		tcp_abort(tcp, ECONNRESET); // nobody will ever read it
		return;
	}
	uint64_t start = MAX(seq, rx->next), stop = MIN(end, MAX(rx->window_end, rx->next));
	tcp_note_duplicate(tcp, (struct seq_range){ seq, MIN(end + fin, rx->next) });
	rx->ack_now |= seq != rx->next || stop != end;
	if (rx->fin_seen)
		return;
	if ((segment->flags & TCP_URG) && segment->urgent)
		note_urgent(tcp, seq + segment->urgent - 1);
	if (start < stop) {
		if (!tcp_memory_to_receive(tcp))
			return;
		struct slice data = slice_part(segment->data, start - seq, stop - start);
		if ((start == rx->next ? store_in_order(tcp, data)
				       : store_range(tcp, start, data)) < 0)
			return;
		catch_urgent(tcp);
	}
	if (fin && stop == end && end >= rx->next)
		rx->fin_at = end;
	if (rx->fin_at == rx->next)
		receive_fin(tcp);
}

// The buffer grows to several times what the owner reads in one round trip.
static void tune(struct tcp_socket *tcp)
{
	enum { HEADROOM = 4 };
	struct tcp_receiver *rx = &tcp->rx;
	struct socket_options *options = &tcp->inet.socket.options;
	int64_t interval = MAX(tcp->tx.srtt, TUNING_INTERVAL_MIN);
	int64_t elapsed = tcp_now(tcp) - rx->tuned_at;
	if (elapsed < interval || options->receive_buffer_is_set)
		return;
	uint64_t wanted = (rx->read - rx->tuned_read) * HEADROOM / (uint64_t)(elapsed / interval);
	uint64_t most = (uint64_t)tcp_ns(tcp)->settings.receive_buffers[BUFFER_TUNED_MAX];
	options->receive_buffer = MAX(options->receive_buffer, (int)MIN(wanted, most));
	rx->tuned_read = rx->read;
	rx->tuned_at = tcp_now(tcp);
}

void tcp_consume(struct tcp_socket *tcp, size_t len)
{
	struct tcp_receiver *rx = &tcp->rx;
	byte_queue_drop(&rx->queue, len);
	rx->read += len;
	if (rx->urgent != URGENT_NONE && rx->read > rx->urgent_seq)
		rx->urgent = URGENT_NONE;
	if (!tcp_is_connected(tcp) || rx->fin_seen)
		return;
	tune(tcp);
	uint64_t offered = MAX(rx->window_end, rx->next) - rx->next;
	uint64_t possible = wanted_window_end(tcp) - rx->next;
	// An owner that answers what it reads will carry the ACK with its answer.
	bool drained = !rx->queue.len && rx->acked != rx->next && !rx->interactive;
	if (tcp_take_drain_notice(tcp) || drained ||
	    (possible > offered && possible >= 2 * offered))
		tcp_send_control(tcp, TCP_ACK, tcp->tx.next);
}

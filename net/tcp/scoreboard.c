// The records of what has been sent, and how many segments are in each state.
#include "net/tcp/tcp.h"

static struct list *list_for(struct tcp_sender *tx, const struct tcp_record *record)
{
	return record->state == RECORD_LOST ? &tx->lost : &tx->flying;
}

static void count(struct tcp_sender *tx, struct tcp_record *record)
{
	record->segments = (uint32_t)MAX((record->data.len + tx->mss - 1) / tx->mss, (size_t)1);
	tx->segments_in[record->state] += record->segments;
}

static void uncount(struct tcp_sender *tx, const struct tcp_record *record)
{
	tx->segments_in[record->state] -= record->segments;
}

void record_set_state(struct tcp_socket *tcp, struct tcp_record *record, int state)
{
	struct tcp_sender *tx = &tcp->tx;
	uncount(tx, record);
	list_remove(list_for(tx, record), &record->queued);
	record->state = state;
	count(tx, record);
	if (state != RECORD_SACKED)
		list_append(list_for(tx, record), &record->queued);
}

void record_insert(struct tcp_socket *tcp, struct tcp_record *record)
{
	tree_insert(&tcp->tx.records, &record->node, tcp->tx.next);
	tcp->tx.next = record_end(record);
	record_set_state(tcp, record, RECORD_FLYING);
}

struct tcp_record *record_split(struct tcp_socket *tcp, struct tcp_record *record, size_t len)
{
	struct tcp_sender *tx = &tcp->tx;
	struct tcp_record *rest = mem_dup(tcp->inet.socket.account, record, sizeof *record);
	if (!rest)
		return NULL;
	rest->node = (struct tree_node){ .height = 0 };
	rest->queued = (struct list_node){ 0 };
	rest->data = slice_get(slice_after(record->data, len));
	tree_insert(&tx->records, &rest->node, record->node.key + len);
	if (record->queued.linked)
		list_insert(list_for(tx, record), record->queued.next, &rest->queued);
	uncount(tx, record);
	record->data.len = len;
	record->fin = false;
	count(tx, record);
	count(tx, rest);
	return rest;
}

void record_trim(struct tcp_socket *tcp, struct tcp_record *record, size_t len)
{
	uncount(&tcp->tx, record);
	record->node.key += len; // it stays the first
	record->data = slice_after(record->data, len);
	count(&tcp->tx, record);
}

void record_free(struct tcp_socket *tcp, struct tcp_record *record)
{
	uncount(&tcp->tx, record);
	list_remove(list_for(&tcp->tx, record), &record->queued);
	tree_remove(&tcp->tx.records, &record->node);
	slice_put(&record->data);
	mem_free(record);
}

void tcp_forget_sent(struct tcp_socket *tcp)
{
	TREE_FOR_EACH(record, &tcp->tx.records, struct tcp_record, node)
		record_free(tcp, record);
}

// Without SACK, each duplicate ACK stands for a segment that has arrived.
uint32_t tcp_segments_in_flight(const struct tcp_socket *tcp)
{
	uint32_t flying = tcp->tx.segments_in[RECORD_FLYING];
	return flying - MIN(flying, tcp->tx.duplicate_acks);
}

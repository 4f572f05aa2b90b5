// What a connection may queue when its account is short of memory.
#include "net/tcp/tcp.h"

// Small, since thousands of connections may each need this much to go on.
enum { STEP_MIN = 512 };

static bool needs_data(const struct tcp_socket *tcp)
{
	return tcp->rx.queue.len < (size_t)tcp->inet.socket.options.receive_low_water;
}

// Within this stack, what was acknowledged still takes memory until the peer reads it.
static bool is_drained(const struct tcp_socket *tcp)
{
	if (tcp->tx.unsent.len || tcp->tx.unacked != tcp->tx.next)
		return false;
	struct tcp_socket *peer = tcp->in_memory ? tcp_find_peer(tcp) : NULL;
	if (!peer || needs_data(peer))
		return true;
	peer->rx.sender_awaits_drain = true;
	return false;
}

static struct buffer_request request_of(const struct tcp_socket *tcp, bool drained)
{
	return (struct buffer_request){ tcp->inet.socket.account, USE_SOCKETS, STEP_MIN, drained };
}

size_t tcp_memory_to_send(const struct tcp_socket *tcp)
{
	size_t room = buffer_room(request_of(tcp, false));
	return likely(room >= UINT16_MAX) ? room : buffer_room(request_of(tcp, is_drained(tcp)));
}

long tcp_stall(struct tcp_socket *tcp)
{
	struct socket *socket = &tcp->inet.socket;
	return backpressure_stall(&socket->pressure, &socket->events,
				  request_of(tcp, is_drained(tcp)));
}

void tcp_release_if_drained(struct tcp_socket *tcp)
{
	if (unlikely(tcp->inet.socket.pressure.stalled) && is_drained(tcp))
		backpressure_release(&tcp->inet.socket.pressure);
}

size_t tcp_memory_to_receive(const struct tcp_socket *tcp)
{
	if (tcp->in_memory) // its sender has paid
		return SIZE_MAX;
	size_t room = buffer_room(request_of(tcp, needs_data(tcp)));
	return room ? MAX(room, 2 * (size_t)tcp->rx.mss) : 0;
}

bool tcp_take_drain_notice(struct tcp_socket *tcp)
{
	bool is_due = tcp->rx.sender_awaits_drain && needs_data(tcp);
	tcp->rx.sender_awaits_drain &= !is_due;
	return is_due;
}

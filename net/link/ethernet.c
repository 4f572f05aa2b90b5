// Moves frames between an Ethernet interface and its host socket, in batches.
//
// Locking: no host call is made under the namespace's lock, since a send runs the peer's whole
//          receive path. One thread at a time sends, so frames keep their order.
#include "net/link/ethernet.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/poller.h"
#include "base/wait.h"
#include "net/link/frame.h"

enum { SEND_BATCH = 32, RECEIVE_BATCH = 16, OUTGOING_MAX = 4096 };

struct host_link {
	struct ethernet ethernet;
	struct poller_watch watch;
	struct slice buffers[RECEIVE_BATCH]; // the poller's own

	struct list outgoing; // of frame.node
	size_t outgoing_count;
	struct net_work flush;
	bool sending;
};

const struct filter_rule ethernet_rules[] = {
	ALLOW(sendmmsg, "frames for the container's interface", PIN(3, MSG_DONTWAIT)),
	ALLOW(recvmmsg, "frames from the container's interface", PIN(3, MSG_DONTWAIT), PIN64(4, 0)),
	RULES_END,
};

static void enqueue(struct ethernet *ethernet, struct frame *frame)
{
	struct host_link *link = container_of(ethernet, struct host_link, ethernet);
	if (link->outgoing_count == OUTGOING_MAX) {
		ethernet->interface.sent.dropped++;
		frame_put(frame);
		return;
	}
	list_append(&link->outgoing, &frame->node);
	link->outgoing_count++;
	if (!link->sending)
		net_defer(ethernet->interface.ns, &link->flush);
}

// Empties the list. Gives how many frames the host refused, which are lost as on a wire.
static size_t send_all(hostfd socket, struct list *frames)
{
	size_t refused = 0;
	while (!list_is_empty(frames)) {
		struct iovec parts[SEND_BATCH][2];
		struct mmsghdr messages[SEND_BATCH];
		unsigned count = 0;
		LIST_FOR_EACH(frame, frames, struct frame, node) {
			parts[count][0] = (struct iovec){ frame->head, frame->head_len };
			parts[count][1] = (struct iovec){ frame->payload.data, frame->payload.len };
			messages[count] =
				(struct mmsghdr){ { .msg_iov = parts[count], .msg_iovlen = 2 } };
			if (++count == SEND_BATCH)
				break;
		}
		int sent = sendmmsg(socket.raw, messages, count, MSG_DONTWAIT);
		refused += sent <= 0;
		for (int i = 0; i < MAX(sent, 1); i++) {
			struct frame *frame = container_of(frames->first, struct frame, node);
			list_remove(frames, &frame->node);
			frame_put(frame);
		}
	}
	return refused;
}

static void flush(struct net_ns *ns, struct net_work *work)
{
	struct host_link *link = container_of(work, struct host_link, flush);
	struct list frames = link->outgoing;
	link->outgoing = (struct list){ 0 };
	link->outgoing_count = 0;
	link->sending = true;
	mutex_unlock(&ns->lock);
	size_t refused = send_all(link->watch.fd, &frames);
	net_lock(ns);
	link->sending = false;
	link->ethernet.interface.sent.dropped += refused;
	if (link->outgoing_count)
		net_defer(ns, work);
}

// A buffer that a socket has kept a part of is replaced. Gives how many there are.
static unsigned renew_buffers(struct host_link *link)
{
	for (unsigned i = 0; i < RECEIVE_BATCH; i++) {
		struct slice *buffer = &link->buffers[i];
		if (buffer->chunk && buffer->chunk->ref.count > 1)
			slice_put(buffer);
		if (!buffer->chunk &&
		    slice_new(link->ethernet.interface.ns->account, FRAME_MAX, buffer) < 0)
			return i;
	}
	return RECEIVE_BATCH;
}

static void receive(struct poller_watch *watch, uint32_t events)
{
	struct host_link *link = container_of(watch, struct host_link, watch);
	struct iovec parts[RECEIVE_BATCH];
	struct mmsghdr messages[RECEIVE_BATCH];
	// Without memory, one frame is read into nothing.
	unsigned room = MAX(renew_buffers(link), 1U);
	for (unsigned i = 0; i < room; i++) {
		parts[i] = (struct iovec){ link->buffers[i].data, link->buffers[i].len };
		messages[i] = (struct mmsghdr){ { .msg_iov = &parts[i], .msg_iovlen = 1 } };
	}
	int count = recvmmsg(watch->fd.raw, messages, room, MSG_DONTWAIT, NULL);
	NET_GUARD(link->ethernet.interface.ns);
	for (int i = 0; i < count; i++)
		ethernet_receive(&link->ethernet,
				 slice_part(link->buffers[i], 0, messages[i].msg_len));
}

long ethernet_attach(struct net_ns *ns, hostfd packets, const struct ethernet_spec *spec,
		     struct interface **out)
{
	struct host_link *link = NEW(ns->account, struct host_link);
	if (!link) {
		hostfd_close(&packets);
		return -ENOMEM;
	}
	link->watch = (struct poller_watch){ packets, receive };
	link->flush.run = flush;
	NET_GUARD(net_ns_get(ns));
	ethernet_init(&link->ethernet, ns, spec, enqueue);
	TRY(poller_add(&link->watch, EPOLLIN));
	*out = &link->ethernet.interface;
	return 0;
}

// False while a thread sends on the socket.
static bool try_to_close(struct host_link *link)
{
	NET_GUARD(link->ethernet.interface.ns);
	if (link->sending || link->outgoing_count)
		return false;
	interface_remove(&link->ethernet.interface);
	hostfd_close(&link->watch.fd);
	return true;
}

void ethernet_detach(struct interface *interface)
{
	struct host_link *link = container_of(interface, struct host_link, ethernet.interface);
	poller_remove(&link->watch);
	for (unsigned i = 0; i < RECEIVE_BATCH; i++)
		slice_put(&link->buffers[i]);
	while (!try_to_close(link))
		IGNORE(wait_killable(deadline_after(MILLISECOND)));
}

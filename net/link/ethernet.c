// Moves frames between an Ethernet interface and its host socket, in batches.
//
// Waking a thread costs more than moving a frame. So while a link is busy it is polled: the tasks
// that use it gather what they send, and fetch what has come when they run out of work. The poller
// takes the link back when one of them sleeps, or none has served it for POLL_GAP_MAX.
//
// Locking: frames move with the namespace unlocked, since a send runs the peer's whole receive
//          path. One thread at a time sends, and one receives, so frames keep their order.
#include "net/link/ethernet.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/host_epoch.h"
#include "base/poller.h"
#include "base/wait.h"
#include "net/link/busy_poll.h"
#include "net/link/tx_thread.h"
#include "net/link/wire.h"

enum { SEND_BATCH = 32, SEND_BATCH_BYTES = 240 << 10, OUTGOING_MAX = 4096 };
// Large frames come fewer at a time, so that they are still in a cache when they are read.
enum { RECEIVE_BATCH = 32, RECEIVE_BATCH_BYTES = 270 << 10 };
// A link is busy for BUSY_LIFE once it has received BUSY_FRAMES within BUSY_TIME.
enum { BUSY_FRAMES = 4 };
#define BUSY_TIME (500 * MICROSECOND)
#define BUSY_LIFE (5 * MILLISECOND)
#define POLL_INTERVAL (400 * MICROSECOND)
#define POLL_GAP_MAX MILLISECOND

struct host_link {
	struct ethernet ethernet;
	struct poller_watch watch;
	bool detached;

	struct list outgoing; // of frame.node
	size_t outgoing_count, outgoing_bytes;
	struct net_work flush;
	bool sending;
	struct tx_thread tx_thread;

	struct slice buffers[RECEIVE_BATCH]; // of whoever is `receiving`
	unsigned frames_wanted;
	struct net_work fetch;
	bool receiving;

	unsigned recent_frames;
	int64_t recent_since, busy_at;
	struct busy_poll_source source;
	struct net_timer neglect;
	bool polled;
};

const struct filter_rule ethernet_rules[] = {
	ALLOW(sendmmsg, "frames for the container's interface", PIN(3, MSG_DONTWAIT)),
	ALLOW(recvmmsg, "frames from the container's interface", PIN(3, MSG_DONTWAIT), PIN64(4, 0)),
	ALLOW(sched_setaffinity, "send a stream's frames from another CPU", PIN(0, 0)),
	RULES_END,
};

static struct net_ns *ns_of(const struct host_link *link)
{
	return link->ethernet.interface.ns;
}

static void flush_soon(struct host_link *link)
{
	if (link->outgoing_count && !link->sending && !(link->tx_thread.running && link->polled))
		net_defer(ns_of(link), &link->flush);
}

static void serve_soon(struct host_link *link)
{
	flush_soon(link);
	net_defer(ns_of(link), &link->fetch);
}

static void stop_polling(struct host_link *link)
{
	if (link->polled)
		CHECK(poller_modify(&link->watch, EPOLLIN) == 0);
	link->polled = false;
	busy_poll_withdraw(&link->source);
	flush_soon(link);
}

static void check_for_neglect(struct net_ns *ns, struct net_timer *timer)
{
	struct host_link *link = container_of(timer, struct host_link, neglect);
	int64_t limit = link->source.due - POLL_INTERVAL + POLL_GAP_MAX;
	if (link->polled && limit > ns->now)
		net_timer_set(ns, timer, limit);
	else if (link->polled)
		stop_polling(link);
}

static void serve(struct busy_poll_source *source)
{
	struct host_link *link = container_of(source, struct host_link, source);
	struct net_ns *ns = ns_of(link);
	NET_GUARD(ns);
	if (link->detached || ns->now - link->busy_at > BUSY_LIFE || !busy_poll_offer(source)) {
		stop_polling(link);
		return;
	}
	if (!link->polled) {
		link->polled = poller_modify(&link->watch, 0) == 0;
		net_timer_set(ns, &link->neglect, ns->now + POLL_GAP_MAX);
	}
	source->due = ns->now + POLL_INTERVAL;
	link->tx_thread.task_cpu = sched_getcpu();
	serve_soon(link);
}

static void abandon(struct busy_poll_source *source)
{
	struct host_link *link = container_of(source, struct host_link, source);
	NET_GUARD(ns_of(link));
	stop_polling(link);
}

static void note_received(struct host_link *link, unsigned frames)
{
	int64_t now = ns_of(link)->now;
	if (now - link->recent_since > BUSY_TIME) {
		link->recent_since = now;
		link->recent_frames = 0;
	}
	link->recent_frames += frames;
	if (link->recent_frames >= BUSY_FRAMES && busy_poll_offer(&link->source))
		link->busy_at = now;
}

static void enqueue(struct interface *interface, const struct packet *packet)
{
	struct host_link *link = container_of(interface, struct host_link, ethernet.interface);
	struct frame *frame = link->outgoing_count < OUTGOING_MAX
				      ? frame_new(interface->ns->account, packet)
				      : NULL;
	if (!frame) {
		interface->sent.dropped++;
		return;
	}
	list_append(&link->outgoing, &frame->node);
	link->outgoing_count++;
	link->outgoing_bytes += frame->payload.len;
	tx_thread_count(&link->tx_thread, frame->payload.len);
	bool may_wait = link->polled && !link->receiving && busy_poll_is_active();
	if (!may_wait || link->outgoing_count >= SEND_BATCH ||
	    link->outgoing_bytes >= SEND_BATCH_BYTES)
		flush_soon(link);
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
	if (link->sending) // the transmit thread is sending them
		return;
	struct list frames = link->outgoing;
	link->outgoing = (struct list){ 0 };
	link->outgoing_count = link->outgoing_bytes = 0;
	link->sending = true;
	mutex_unlock(&net_mutex);
	size_t refused = send_all(link->watch.fd, &frames);
	net_lock(ns);
	link->sending = false;
	link->ethernet.interface.sent.dropped += refused;
	flush_soon(link);
}

static bool flush_for_thread(struct tx_thread *tx_thread)
{
	struct host_link *link = container_of(tx_thread, struct host_link, tx_thread);
	if (link->outgoing_count)
		flush(tx_thread->ns, &link->flush);
	return !link->sending && link->outgoing_bytes >= FRAME_MAX / 2;
}

// A buffer that a socket has kept a part of is replaced. Gives how many there are.
static unsigned renew_buffers(struct host_link *link)
{
	for (unsigned i = 0; i < link->frames_wanted; i++) {
		struct slice *buffer = &link->buffers[i];
		if (buffer->chunk && buffer->chunk->ref.count > 1)
			slice_put(buffer);
		if (!buffer->chunk && slice_new(ns_of(link)->account, FRAME_MAX, buffer) < 0)
			return i;
	}
	return link->frames_wanted;
}

static unsigned receive_frames(struct host_link *link, struct mmsghdr *messages)
{
	struct iovec parts[RECEIVE_BATCH];
	// Without memory for a buffer, one frame is still read, and dropped.
	unsigned room = MAX(renew_buffers(link), 1U);
	for (unsigned i = 0; i < room; i++) {
		parts[i] = (struct iovec){ link->buffers[i].data, link->buffers[i].len };
		messages[i] = (struct mmsghdr){ { .msg_iov = &parts[i], .msg_iovlen = 1 } };
	}
	return (unsigned)MAX(recvmmsg(link->watch.fd.raw, messages, room, MSG_DONTWAIT, NULL), 0);
}

static void fetch(struct net_ns *ns, struct net_work *work)
{
	struct host_link *link = container_of(work, struct host_link, fetch);
	if (link->receiving || link->detached)
		return;
	link->receiving = true;
	mutex_unlock(&net_mutex);
	struct mmsghdr messages[RECEIVE_BATCH];
	unsigned count = receive_frames(link, messages);
	if (count)
		host_epoch_end();
	net_lock(ns);
	size_t bytes = 1;
	for (unsigned i = 0; i < count; i++) {
		bytes += messages[i].msg_len;
		tx_thread_count(&link->tx_thread, messages[i].msg_len);
		wire_receive(&link->ethernet.interface,
			     slice_part(link->buffers[i], 0, messages[i].msg_len));
	}
	if (count)
		link->frames_wanted = (unsigned)MIN((size_t)RECEIVE_BATCH_BYTES * count / bytes,
						    (size_t)RECEIVE_BATCH);
	link->receiving = false;
	note_received(link, count);
}

static void on_frames(struct poller_watch *watch, uint32_t events)
{
	struct host_link *link = container_of(watch, struct host_link, watch);
	NET_GUARD(ns_of(link));
	serve_soon(link);
}

long ethernet_attach(struct net_ns *ns, hostfd packets, const struct ethernet_spec *spec,
		     struct interface **out)
{
	struct host_link *link = NEW(ns->account, struct host_link);
	if (!link) {
		hostfd_close(&packets);
		return -ENOMEM;
	}
	link->watch = (struct poller_watch){ packets, on_frames };
	link->flush.run = flush;
	link->fetch.run = fetch;
	link->frames_wanted = 1;
	tx_thread_init(&link->tx_thread, ns, flush_for_thread);
	link->neglect.fire = check_for_neglect;
	link->source = (struct busy_poll_source){ serve, abandon };
	NET_GUARD(net_ns_get(ns));
	static const struct link_ops ops = { ETHERNET_OPS, .send_frame = enqueue,
					     .changed = ethernet_changed,
					     .release = ethernet_release };
	wire_register(&link->ethernet, ns, spec, &ops);
	TRY(poller_add(&link->watch, EPOLLIN));
	*out = &link->ethernet.interface;
	return 0;
}

static void stop_receiving(struct host_link *link)
{
	NET_GUARD(ns_of(link));
	link->detached = true;
	tx_thread_stop(&link->tx_thread);
	stop_polling(link);
}

// False while a thread uses the socket.
static bool try_to_close(struct host_link *link)
{
	NET_GUARD(ns_of(link));
	if (link->sending || link->outgoing_count || link->receiving || link->tx_thread.running)
		return false;
	interface_remove(&link->ethernet.interface);
	hostfd_close(&link->watch.fd);
	return true;
}

void ethernet_detach(struct interface *interface)
{
	struct host_link *link = container_of(interface, struct host_link, ethernet.interface);
	stop_receiving(link);
	poller_remove(&link->watch);
	while (!try_to_close(link))
		IGNORE(wait_killable(deadline_after(MILLISECOND)));
	for (unsigned i = 0; i < RECEIVE_BATCH; i++)
		slice_put(&link->buffers[i]);
}

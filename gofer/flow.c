// Copies a flow's data between its host socket and the Sentry. Each direction holds at most one
// frame that its receiver had no room for, and reads no more until that has gone.
//
// Trust: the Sentry may send anything, or read nothing, and stalls only its own flow by that.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/gofer_protocol.h"
#include "base/log.h"
#include "base/poller.h"
#include "base/timer.h"
#include "gofer/relay.h"
#include "gofer/resolver.h"
#include "gofer/site.h"

enum { FRAMES_PER_BATCH = 8 };
#define FINISH_TIMEOUT (10 * SECOND)
#define FLOW_EVENTS (EPOLLIN | EPOLLOUT | EPOLLET)

struct held_frame {
	enum relay_frame kind;
	size_t len, done;
	uint8_t data[];
};

struct flow {
	bool is_stream;			// nothing may be dropped
	bool has_messages;		// it is also a Unix socket that keeps their boundaries
	struct site_check *site;	// NULL unless only a name admits it
	struct resolver_link *resolver; // NULL unless it is DNS
	struct list_node node, connecting_node;
	struct endpoint peer; // only if the policy admitted it
	bool is_outward, is_by_name;
	struct relay_message message;
	struct poller_watch host, sentry; // `sentry` has no descriptor until `host` has connected
	struct held_frame *outward, *inward;
	bool host_ended;  // nothing more is read from it
	bool host_failed; // nothing more is written to it
};

static size_t flow_count, connected_count;
static struct list flows, connecting;
static bool finishing;
static uint8_t buffer[RELAY_FRAME_MAX + 1]; // so that a message which is too long shows

static long hold(struct held_frame **slot, enum relay_frame kind, const void *data, size_t len)
{
	*slot = NEW_FLEX(&kernel_account, struct held_frame, data, len);
	if (!*slot)
		return -ENOMEM;
	**slot = (struct held_frame){ kind, len };
	memcpy((*slot)->data, data, len);
	return 0;
}

// The flow survives the Sentry's close, because data that it sent earlier may still be unread. DNS
// answers that were joined together can exceed one frame, and then the rest is held.
static long send_inward(struct flow *flow, enum relay_frame kind, const void *data, size_t len)
{
	uint8_t first = kind;
	size_t now = MIN(len, (size_t)RELAY_FRAME_MAX);
	struct iovec parts[] = { { &first, 1 }, { (void *)data, now } };
	long sent = gofer_send(flow->sentry.fd, parts, ARRAY_SIZE(parts), HOSTFD_NONE);
	if (sent == -EAGAIN)
		return flow->inward ? 0 : hold(&flow->inward, kind, data, len);
	if (sent >= 0 && now < len)
		return hold(&flow->inward, kind, (const uint8_t *)data + now, len - now);
	flow->host_ended |= sent < 0;
	return sent >= 0 || sent == -EPIPE || sent == -ECONNRESET ? 0 : sent;
}

static long send_text_inward(struct flow *flow, const struct text *text)
{
	if (text->failed)
		return -ENOMEM;
	return text->len ? send_inward(flow, RELAY_DATA, text->data, text->len) : 0;
}

// Gives the length of the data, which is in `buffer`.
static long receive_outward(struct flow *flow, uint8_t *kind)
{
	struct iovec parts[] = { { kind, 1 }, { buffer, RELAY_FRAME_MAX } };
	long len = TRY(relay_receive_frame(flow->sentry.fd, parts));
	return len ? len - 1 : -ECONNRESET;
}

// Handles an ICMP error. For DNS it becomes an answer, so that the guest need not wait for its
// timeout. Otherwise a closed port ends the flow, and the Sentry tells the guest.
static long datagram_failed(struct flow *flow, long error)
{
	if (!flow->resolver)
		return error == -ECONNREFUSED ? error : 0;
	TEXT(failure, &kernel_account);
	for (; resolver_fail_question(flow->resolver, &failure); failure.len = 0)
		TRY(send_text_inward(flow, &failure));
	return 0;
}

static long pass_inward(struct flow *flow, struct cursor data)
{
	if (flow->site && flow->is_stream)
		TRY(site_check_inward(flow->site, data));
	if (!flow->resolver)
		return send_inward(flow, RELAY_DATA, data.at, data.left);
	TEXT(answers, &kernel_account);
	TRY(resolver_take_answers(flow->resolver, data, &answers));
	return send_text_inward(flow, &answers);
}

// After a read that gave nothing, which an empty message does too.
static bool has_ended(const struct flow *flow)
{
	struct pollfd state = { flow->host.fd.raw, POLLRDHUP };
	int unread = 0;
	return !flow->has_messages ||
	       (poll(&state, 1, 0) == 1 && (ioctl(state.fd, FIONREAD, &unread) < 0 || !unread));
}

// Each step gives 0 if there may be more to do, -EAGAIN if not, and otherwise ends the flow.
static long step_inward(struct flow *flow)
{
	if (flow->inward) {
		SCRATCH struct held_frame *held = MOVE(flow->inward);
		TRY(send_inward(flow, held->kind, held->data, held->len));
		return flow->inward && flow->inward->len == held->len ? -EAGAIN : 0;
	}
	if (flow->host_ended)
		return flow->host_failed ? -ECONNRESET : -EAGAIN;
	long len = HOST(read(flow->host.fd.raw, buffer, RELAY_FRAME_MAX + flow->has_messages));
	if (len > RELAY_FRAME_MAX)
		return log_failure(-EMSGSIZE, "closed a Unix socket for a message of its peer's");
	if (len < 0)
		return len == -EAGAIN || flow->is_stream ? len : datagram_failed(flow, len);
	if (!flow->is_stream || len || !has_ended(flow))
		return pass_inward(flow, cursor_of(buffer, (size_t)len));
	flow->host_ended = true;
	return flow->host_failed ? -ECONNRESET : send_inward(flow, RELAY_END, buffer, 0);
}

// Gives how many bytes were sent or discarded, or -EAGAIN. A datagram that finds no room is
// dropped, as on a network.
static long send_outward(struct flow *flow, const void *data, size_t len)
{
	if (flow->host_failed)
		return (long)len;
	long sent = HOST(send(flow->host.fd.raw, data, len, MSG_NOSIGNAL));
	if (sent >= 0 || (sent == -EAGAIN && flow->is_stream))
		return sent;
	// Keep the flow for now: the guest must first get what the peer sent before its reset.
	if (flow->is_stream)
		flow->host_failed = true;
	else if (sent != -EAGAIN)
		TRY(datagram_failed(flow, sent));
	return (long)len;
}

static long send_or_hold(struct flow *flow, const void *data, size_t len)
{
	long result = send_outward(flow, data, len);
	size_t sent = result == -EAGAIN ? 0 : (size_t)TRY(result);
	return sent < len || result == -EAGAIN
		       ? hold(&flow->outward, RELAY_DATA, (const uint8_t *)data + sent, len - sent)
		       : 0;
}

static long pass_outward(struct flow *flow, struct cursor data)
{
	TEXT(passed, &kernel_account);
	if (flow->resolver) {
		TEXT(answers, &kernel_account);
		TRY(resolver_take_queries(flow->resolver, data, &passed, &answers));
		TRY(send_text_inward(flow, &answers));
	} else if (flow->site && flow->is_stream) {
		TRY(site_check_outward(flow->site, data, &passed));
		if (site_check_is_over(flow->site))
			site_check_free(MOVE(flow->site));
	} else {
		if (flow->site)
			TRY(site_check_datagram(flow->site, data));
		return send_or_hold(flow, data.at, data.left);
	}
	if (passed.failed)
		return -ENOMEM;
	return passed.len ? send_or_hold(flow, passed.data, passed.len) : 0;
}

// Until the guest has ended its stream, a close sends a reset. The peer then cannot take a
// truncated stream for a complete one, even if the gofer is killed.
static long reset_on_close(hostfd host, bool resets)
{
	struct linger linger = { resets, 0 };
	return HOST(setsockopt(host.raw, SOL_SOCKET, SO_LINGER, &linger, sizeof linger));
}

static long step_outward(struct flow *flow)
{
	struct held_frame *held = flow->outward;
	if (held) {
		held->done += (size_t)TRY(
			send_outward(flow, held->data + held->done, held->len - held->done));
		if (held->done < held->len)
			return -EAGAIN;
		mem_free(MOVE(flow->outward));
	}
	// We answer denied queries ourselves and may drop no answer over TCP, so wait for room
	// first.
	if (flow->resolver && flow->is_stream && flow->inward)
		return -EAGAIN;
	uint8_t kind = RELAY_DATA;
	size_t len = (size_t)TRY(receive_outward(flow, &kind));
	if (kind == RELAY_END && flow->is_stream) {
		if (flow->site)
			TRY(site_check_end(flow->site));
		shutdown(flow->host.fd.raw, SHUT_WR);
		return reset_on_close(flow->host.fd, false);
	}
	// RELAY_CLOSE ends it, as does any other.
	return kind == RELAY_DATA ? pass_outward(flow, cursor_of(buffer, len)) : -EPROTO;
}

static long pump(struct flow *flow)
{
	log_origin = flow->message.origin;
	for (int i = 0; i < FRAMES_PER_BATCH; i++) {
		long outward = step_outward(flow);
		if (outward < 0 && outward != -EAGAIN)
			return outward;
		long inward = step_inward(flow);
		if (inward < 0 && inward != -EAGAIN)
			return inward;
		if (outward && inward)
			return 0;
	}
	// More may be waiting. Rearming the watches brings us back after the other ready sockets.
	TRY(poller_modify(&flow->host, FLOW_EVENTS));
	return poller_modify(&flow->sentry, FLOW_EVENTS);
}

static void flow_free(struct flow *flow)
{
	poller_remove(&flow->host);
	poller_remove(&flow->sentry);
	connected_count -= flow->sentry.fd.raw >= 0;
	hostfd_close(&flow->host.fd);
	hostfd_close(&flow->sentry.fd);
	list_remove(&flows, &flow->node);
	list_remove(&connecting, &flow->connecting_node);
	site_check_free(flow->site);
	resolver_link_free(flow->resolver);
	mem_free(flow->outward);
	mem_free(flow->inward);
	mem_free(flow);
	flow_count--;
	if (finishing && !connected_count)
		_exit(0);
}

static void give_up(struct timer *timer)
{
	log_warning(
		"reset %zu of the program's connections, whose peers did not take its last data",
		connected_count);
	_exit(0);
}

void flows_finish(void)
{
	static struct timer timeout = { .fire = give_up };
	if (!connected_count)
		_exit(0);
	finishing = true;
	timer_set(&timeout, deadline_after(FINISH_TIMEOUT));
}

static long connect_sentry(struct flow *flow, hostfd ours)
{
	flow->sentry.fd = ours;
	connected_count++;
	list_remove(&connecting, &flow->connecting_node);
	return poller_add(&flow->sentry, FLOW_EVENTS);
}

static long hand_over(struct flow *flow)
{
	int error = 0, pair[2];
	TRY(HOST(getsockopt(flow->host.fd.raw, SOL_SOCKET, SO_ERROR, &error,
			    &(socklen_t){ sizeof error })));
	TRY(-error);
	TRY(HOST(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair)));
	OWNED_FD theirs = { pair[1] };
	TRY(connect_sentry(flow, (hostfd){ pair[0] }));
	relay_send(&flow->message, hostfd_move(&theirs));
	return 0;
}

static void flow_fail(struct flow *flow, long error)
{
	if (flow->sentry.fd.raw < 0 && flow->message.operation == RELAY_OPENED) {
		flow->message.operation = RELAY_REFUSED;
		flow->message.error = (int32_t)-error;
		relay_send(&flow->message, HOSTFD_NONE);
	}
	flow_free(flow);
}

static void host_ready(struct poller_watch *watch, uint32_t events)
{
	struct flow *flow = container_of(watch, struct flow, host);
	bool is_connecting = flow->sentry.fd.raw < 0;
	// The event may be stale, from a closed socket that had the same descriptor number.
	if (is_connecting && poll(&(struct pollfd){ watch->fd.raw, POLLOUT }, 1, 0) != 1)
		return;
	long result = is_connecting ? hand_over(flow) : pump(flow);
	log_origin = 0;
	if (result < 0)
		flow_fail(flow, result);
}

static void sentry_ready(struct poller_watch *watch, uint32_t events)
{
	struct flow *flow = container_of(watch, struct flow, sentry);
	long result = pump(flow);
	log_origin = 0;
	if (result < 0)
		flow_free(flow);
}

void flows_review(const struct net_policy *policy, bool has_every_name)
{
	LIST_FOR_EACH(flow, &flows, struct flow, node) {
		bool stays = !flow->is_outward || net_policy_allows_address(policy, &flow->peer) ||
			     (flow->is_by_name && has_every_name);
		if (stays)
			continue;
		IGNORE(reset_on_close(flow->host.fd, true)); // so that nothing queued is sent
		flow_fail(flow, -EACCES);
	}
}

void flow_cancel(uint64_t id)
{
	LIST_FOR_EACH(flow, &connecting, struct flow, connecting_node)
		if (flow->message.operation == RELAY_OPENED && flow->message.id == id)
			flow_free(flow);
}

long flow_begin(hostfd host, const struct relay_message *message, enum flow_reader reader,
		struct net_policy *policy, const struct endpoint *peer)
{
	OWNED_FD socket = host;
	bool is_stream = message->protocol == IPPROTO_TCP;
	if (is_stream)
		TRY(reset_on_close(socket, true));
	if (flow_count == RELAY_FLOWS_MAX)
		return -ENOBUFS;
	struct flow *flow = NEW(&kernel_account, struct flow);
	if (!flow)
		return -ENOMEM;
	flow_count++;
	*flow = (struct flow){
		.is_stream = is_stream,
		.site = reader == FLOW_SITE_CHECK ? site_check_new(policy, peer) : NULL,
		.resolver = reader == FLOW_RESOLVER ? resolver_link_new(policy, is_stream) : NULL,
		.peer = peer ? *peer : (struct endpoint){ .port = 0 },
		.is_outward = peer && reader != FLOW_RESOLVER, // which checks each query
		.is_by_name = peer && !net_policy_allows_address(policy, peer),
		.message = *message,
		.host = { hostfd_move(&socket), host_ready },
		.sentry = { HOSTFD_NONE, sentry_ready },
	};
	list_append(&flows, &flow->node);
	list_append(&connecting, &flow->connecting_node);
	bool is_whole = reader == FLOW_UNREAD || flow->site || flow->resolver;
	long result = is_whole ? poller_add(&flow->host, FLOW_EVENTS) : -ENOMEM;
	if (result < 0)
		flow_free(flow);
	return result;
}

long flow_adopt(hostfd host, hostfd sentry, int type)
{
	OWNED_FD ours = sentry;
	TRY(flow_begin(host, &(struct relay_message){ .protocol = IPPROTO_TCP }, FLOW_UNREAD, NULL,
		       NULL));
	struct flow *flow = container_of(flows.last, struct flow, node);
	flow->has_messages = type != SOCK_STREAM;
	flow->host_ended = type == SOCK_DGRAM; // it has no name, so nobody can answer
	long result = connect_sentry(flow, hostfd_move(&ours));
	if (result < 0)
		flow_free(flow);
	return result;
}

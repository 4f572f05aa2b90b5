// Pumping a flow. Each direction holds at most one frame that its receiver had no room for, and
// reads no more until that has gone.
//
// Trust: the Sentry may send anything, or read nothing, and stalls only its own flow by that.
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/gofer_protocol.h"
#include "base/journal.h"
#include "base/log.h"
#include "base/poller.h"
#include "base/timer.h"
#include "gofer/dns.h"
#include "gofer/relay.h"

enum { FRAMES_PER_TURN = 8, QUESTIONS_KEPT = 2 }; // a resolver asks for A and AAAA together
#define FINISH_PATIENCE (10 * SECOND)
#define FLOW_EVENTS (EPOLLIN | EPOLLOUT | EPOLLET)

struct held_frame {
	enum relay_frame kind;
	size_t len, done;
	uint8_t data[];
};

struct flow {
	enum flow_kind kind;
	struct net_policy *policy;
	struct relay_message news;
	struct poller_watch host, sentry; // the latter has no descriptor until we are connected
	struct held_frame *outward, *inward;
	bool host_ended;  // nothing more is read from it
	bool host_failed; // nothing more is written to it
	size_t question_count;
	struct dns_question questions[]; // the latest, for FLOW_DNS
};

static size_t flow_count, connected_count;
static bool finishing;
static uint8_t buffer[RELAY_FRAME_MAX];

static long hold(struct held_frame **slot, enum relay_frame kind, const void *data, size_t len)
{
	*slot = NEW_FLEX(&kernel_account, struct held_frame, data, len);
	if (!*slot)
		return -ENOMEM;
	**slot = (struct held_frame){ kind, len };
	memcpy((*slot)->data, data, len);
	return 0;
}

// A Sentry that has closed its end may have left data for us to send, so that is no failure yet.
static long send_inward(struct flow *flow, enum relay_frame kind, const void *data, size_t len)
{
	uint8_t first = kind;
	struct iovec parts[] = { { &first, 1 }, { (void *)data, len } };
	long sent = gofer_send(flow->sentry.fd, parts, ARRAY_SIZE(parts), HOSTFD_NONE);
	if (sent == -EAGAIN)
		return flow->inward ? 0 : hold(&flow->inward, kind, data, len);
	flow->host_ended |= sent < 0;
	return sent >= 0 || sent == -EPIPE || sent == -ECONNRESET ? 0 : sent;
}

// Gives the length of the data, which is in `buffer`.
static long receive_outward(struct flow *flow, uint8_t *kind)
{
	struct iovec parts[] = { { kind, 1 }, { buffer, sizeof buffer } };
	long len = TRY(relay_receive_frame(flow->sentry.fd, parts));
	return len ? len - 1 : -ECONNRESET;
}

static long answer_with_failure(struct flow *flow, const struct dns_question *question,
				enum dns_failure code)
{
	uint8_t message[DNS_QUERY_MAX];
	struct writer w = writer_of(message, sizeof message);
	TRY(dns_put_failure(&w, question, code));
	return send_inward(flow, RELAY_DATA, message, w.len);
}

// An ICMP error. For DNS it becomes an answer, so that the guest need not wait for its timeout.
// Else a closed port ends the flow, which is how the guest hears of it.
static long datagram_failed(struct flow *flow, long error)
{
	if (flow->kind == FLOW_DATAGRAMS && error == -ECONNREFUSED)
		return error;
	for (size_t i = 0; i < MIN(flow->question_count, (size_t)QUESTIONS_KEPT); i++)
		TRY(answer_with_failure(flow, &flow->questions[i], DNS_SERVER_FAILED));
	flow->question_count = 0;
	return 0;
}

// Each step gives 0 if there may be more to do, -EAGAIN if not, and otherwise ends the flow.
static long step_inward(struct flow *flow)
{
	if (flow->inward) {
		SCRATCH struct held_frame *held = MOVE(flow->inward);
		TRY(send_inward(flow, held->kind, held->data, held->len));
		return flow->inward ? -EAGAIN : 0;
	}
	if (flow->host_ended)
		return flow->host_failed ? -ECONNRESET : -EAGAIN;
	long len = HOST(read(flow->host.fd.raw, buffer, sizeof buffer));
	if (len < 0)
		return len == -EAGAIN || flow->kind == FLOW_STREAM ? len
								   : datagram_failed(flow, len);
	if (flow->kind == FLOW_DNS && dns_learn(flow->policy, cursor_of(buffer, (size_t)len)) < 0)
		return 0;
	if (flow->kind != FLOW_STREAM || len)
		return send_inward(flow, RELAY_DATA, buffer, (size_t)len);
	flow->host_ended = true;
	return flow->host_failed ? -ECONNRESET : send_inward(flow, RELAY_END, buffer, 0);
}

// Gives how much is dealt with. A datagram that finds no room is dropped, as a network would.
static long send_outward(struct flow *flow, const void *data, size_t len)
{
	if (flow->host_failed)
		return (long)len;
	long sent = HOST(send(flow->host.fd.raw, data, len, MSG_NOSIGNAL));
	if (sent >= 0 || (sent == -EAGAIN && flow->kind == FLOW_STREAM))
		return MAX(sent, 0L);
	// What the peer sent before it reset the connection is still to be read, and comes first.
	if (flow->kind == FLOW_STREAM)
		flow->host_failed = true;
	else if (sent != -EAGAIN)
		TRY(datagram_failed(flow, sent));
	return (long)len;
}

static long ask_resolver(struct flow *flow, size_t len)
{
	struct dns_question question;
	if (dns_parse_query(cursor_of(buffer, len), &question) < 0)
		return 0;
	if (!net_policy_allows_name(flow->policy, question.name)) {
		char what[HOST_NAME_SIZE + 16];
		(void)snprintf(what, sizeof what, "a lookup of %s", question.name);
		relay_log_denial(what, question.name);
		return answer_with_failure(flow, &question, DNS_NO_SUCH_NAME);
	}
	journal_note(JOURNAL_LOOKED_UP, "%s", question.name);
	flow->questions[flow->question_count++ % QUESTIONS_KEPT] = question;
	uint8_t message[DNS_QUERY_MAX];
	struct writer w = writer_of(message, sizeof message);
	TRY(dns_put_query(&w, &question));
	TRY(send_outward(flow, message, w.len));
	return 0;
}

// So that the peer never takes a stream that was cut short for a whole one, however we end.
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
	uint8_t kind = RELAY_DATA;
	size_t len = (size_t)TRY(receive_outward(flow, &kind));
	if (kind == RELAY_END && flow->kind == FLOW_STREAM) {
		shutdown(flow->host.fd.raw, SHUT_WR);
		return reset_on_close(flow->host.fd, false);
	}
	if (kind != RELAY_DATA)
		return -EPROTO;
	if (flow->kind == FLOW_DNS)
		return ask_resolver(flow, len);
	size_t sent = (size_t)TRY(send_outward(flow, buffer, len));
	return sent < len ? hold(&flow->outward, RELAY_DATA, buffer + sent, len - sent) : 0;
}

static long pump(struct flow *flow)
{
	for (int i = 0; i < FRAMES_PER_TURN; i++) {
		long outward = step_outward(flow);
		if (outward < 0 && outward != -EAGAIN)
			return outward;
		long inward = step_inward(flow);
		if (inward < 0 && inward != -EAGAIN)
			return inward;
		if (outward && inward)
			return 0;
	}
	// Its turn is over. This queues it again, behind the others.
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
	static struct timer patience = { .fire = give_up };
	if (!connected_count)
		_exit(0);
	finishing = true;
	timer_set(&patience, deadline_after(FINISH_PATIENCE));
}

static long hand_over(struct flow *flow)
{
	int error = 0, pair[2];
	TRY(HOST(getsockopt(flow->host.fd.raw, SOL_SOCKET, SO_ERROR, &error,
			    &(socklen_t){ sizeof error })));
	TRY(-error);
	TRY(HOST(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair)));
	OWNED_FD theirs = { pair[1] };
	flow->sentry.fd.raw = pair[0];
	connected_count++;
	TRY(poller_add(&flow->sentry, FLOW_EVENTS));
	relay_tell(&flow->news, hostfd_move(&theirs));
	return 0;
}

static void host_ready(struct poller_watch *watch, uint32_t events)
{
	struct flow *flow = container_of(watch, struct flow, host);
	bool is_connecting = flow->sentry.fd.raw < 0;
	// An event may be one that was fetched for an earlier socket with the same number.
	if (is_connecting && poll(&(struct pollfd){ watch->fd.raw, POLLOUT }, 1, 0) != 1)
		return;
	long result = is_connecting ? hand_over(flow) : pump(flow);
	if (result >= 0)
		return;
	if (is_connecting && flow->news.operation == RELAY_OPENED) {
		flow->news.operation = RELAY_REFUSED;
		flow->news.error = (int32_t)-result;
		relay_tell(&flow->news, HOSTFD_NONE);
	}
	flow_free(flow);
}

static void sentry_ready(struct poller_watch *watch, uint32_t events)
{
	struct flow *flow = container_of(watch, struct flow, sentry);
	if (pump(flow) < 0)
		flow_free(flow);
}

long flow_begin(enum flow_kind kind, hostfd host, struct net_policy *policy,
		const struct relay_message *news)
{
	OWNED_FD socket = host;
	if (kind == FLOW_STREAM)
		TRY(reset_on_close(socket, true));
	if (flow_count == RELAY_FLOWS_MAX)
		return -ENOBUFS;
	struct flow *flow = NEW_FLEX(&kernel_account, struct flow, questions,
				     kind == FLOW_DNS ? QUESTIONS_KEPT : 0);
	if (!flow)
		return -ENOMEM;
	flow_count++;
	*flow = (struct flow){ kind, policy, *news, .host = { hostfd_move(&socket), host_ready },
			       .sentry = { HOSTFD_NONE, sentry_ready } };
	long result = poller_add(&flow->host, FLOW_EVENTS);
	if (result < 0)
		flow_free(flow);
	return result;
}

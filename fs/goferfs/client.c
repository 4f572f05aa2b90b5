#include "fs/goferfs/client.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mailbox.h"
#include "base/wait.h"

// Fewer than the gofer allows, since it still serves a channel that a killed caller left.
enum { CHANNELS_MAX = GOFER_CHANNELS_MAX / 2 };
#define KILL_CHECK_INTERVAL (200 * MILLISECOND)

// By then a mailbox's making is paid for several times over.
enum { REQUESTS_BEFORE_MAILBOX = 128 };

struct channel {
	struct channel_end end;
	uint64_t requests;
	int cpu; // of its last caller, where the gofer's thread is likely to be too
};

struct gofer_client {
	struct list_node node; // in `clients`
	hostfd control;
	_Atomic uint32_t releases; // changes when it is worth trying again for a channel

	struct mutex lock; // RANK_LEAF; covers the rest
	struct channel idle[CHANNELS_MAX];
	unsigned idle_count, open_count, waiting_count;
	bool opening; // one thread has the control socket, and `asked`
	bool asked;   // a channel is on its way
};

static _Atomic long request_counts[GOFER_OP_COUNT];

static struct mutex clients_lock = MUTEX_INIT(RANK_LEAF);
static struct list clients;

const struct filter_rule gofer_client_rules[] = {
	ALLOW(sendmsg, "requests to the gofer", PIN(2, MSG_NOSIGNAL)),
	ALLOW(recvmsg, "the gofer's replies", PIN(2, MSG_CMSG_CLOEXEC)),
	ALLOW(pidfd_open, "to name a stub to the gofer", PIN(1, 0)),
	ALLOW(fcntl, "fix a mailbox's size", PIN(1, F_ADD_SEALS), PIN(2, F_SEAL_SHRINK)),
	ALLOW(fcntl, "check it", PIN(1, F_GET_SEALS)),
	ALLOW(mmap, "map it", PIN(2, PROT_READ | PROT_WRITE), PIN(3, MAP_SHARED)),
	ALLOW_ANY(close, "descriptors from the gofer"),
	RULES_END,
};

struct gofer_client *gofer_client_new(struct account *account, hostfd socket)
{
	struct gofer_client *client = NEW(account, struct gofer_client);
	if (!client) {
		hostfd_close(&socket);
		return NULL;
	}
	client->control = socket;
	client->asked = true;
	mutex_init(&client->lock, RANK_LEAF);
	GUARD(&clients_lock);
	list_append(&clients, &client->node);
	return client;
}

void gofer_client_free(struct gofer_client *client)
{
	GUARD(&clients_lock);
	list_remove(&clients, &client->node);
	CHECK(client->idle_count == client->open_count);
	while (client->idle_count)
		channel_end_close(&client->idle[--client->idle_count].end);
	hostfd_close(&client->control);
	mem_free(client);
}

// The gofer's sockets come with a receive timeout, which is our chance to notice a kill.
static long receive(const struct channel_end *end, const struct iovec *parts, size_t count,
		    hostfd *passed, struct gofer_spares *spares)
{
	for (;;) {
		long len = channel_receive(end, parts, count, passed, spares);
		if (len == 0 || len == -ECONNRESET)
			return -ENOTCONN;
		if (len != -EAGAIN && len != -EINTR)
			return len;
		if (waiter_current()->killed)
			return -EINTR;
	}
}

static long channel_open(struct gofer_client *client, hostfd *out)
{
	char byte = 0;
	struct iovec part = { &byte, 1 };
	if (!client->asked && gofer_send(client->control, &part, 1, HOSTFD_NONE) < 0)
		return -ENOTCONN;
	long result = receive(&(struct channel_end){ client->control }, &part, 1, out, NULL);
	client->asked = result == -EINTR;
	return result > 0 && out->raw < 0 ? -EIO : result;
}

// Ends a claim on a channel, which has no socket if it was lost or never came.
static void channel_release(struct gofer_client *client, const struct channel *channel)
{
	GUARD(&client->lock);
	if (channel->end.socket.raw >= 0)
		client->idle[client->idle_count++] = *channel;
	else
		client->open_count--;
	client->releases++;
	if (client->waiting_count)
		host_futex_wake(&client->releases, false);
}

static void end_opening(struct gofer_client *client)
{
	GUARD(&client->lock);
	client->opening = false;
	client->releases++;
	if (client->waiting_count)
		host_futex_wake(&client->releases, false);
}

static struct channel take_idle_locked(struct gofer_client *client, int cpu)
{
	struct channel *last = &client->idle[--client->idle_count], *near = last;
	for (; near->cpu != cpu; near--)
		if (near == client->idle)
			return *last;
	struct channel taken = *near;
	*near = *last;
	return taken;
}

// Claims an idle channel, or else the right to open one. The caller may hold locks, so this sleeps
// on a futex of its own and not as a waiter.
static long channel_claim(struct gofer_client *client, int cpu, struct channel *out)
{
	GUARD(&client->lock);
	while (!client->idle_count && (client->opening || client->open_count == CHANNELS_MAX)) {
		uint32_t seen = client->releases;
		client->waiting_count++;
		mutex_unlock(&client->lock);
		long slept = host_futex_wait(&client->releases, seen,
					     deadline_after(KILL_CHECK_INTERVAL), false);
		mutex_lock(&client->lock);
		client->waiting_count--;
		if (slept == -ETIMEDOUT && waiter_current()->killed)
			return -EINTR;
	}
	if (client->idle_count) {
		*out = take_idle_locked(client, cpu);
	} else {
		client->opening = true;
		client->open_count++;
	}
	return 0;
}

static long channel_take(struct gofer_client *client, struct channel *out)
{
	int cpu = sched_getcpu();
	TRY(channel_claim(client, cpu, out));
	out->cpu = cpu;
	if (out->end.socket.raw >= 0)
		return 0;
	long result = channel_open(client, &out->end.socket);
	end_opening(client);
	if (result < 0)
		channel_release(client, out);
	return result;
}

static struct iovec string_part(const char *string)
{
	string = string ? string : "";
	return (struct iovec){ (char *)string, strlen(string) + 1 };
}

static long send_request(const struct channel *channel, const struct gofer_request *request)
{
	uint8_t header[GOFER_HEADER_SIZE];
	struct writer w = writer_of(header, sizeof header);
	struct gofer_request placed = *request;
	placed.cpu = (uint16_t)channel->cpu;
	TRY(gofer_put_header(&w, &placed));
	struct iovec parts[] = {
		{ header, w.len },
		string_part(request->path),
		string_part(request->other),
		{ (void *)request->data.at, request->data.left },
	};
	long sent = channel_send(&channel->end, parts, ARRAY_SIZE(parts),
				 request->fd ? *request->fd : HOSTFD_NONE, NULL);
	return sent == -EPIPE ? -ENOTCONN : sent;
}

// Whether the reply is likely to be one that cannot come through the mailbox.
static bool expects_packet(const struct gofer_request *request)
{
	return request->op == GOFER_OPEN || request->op == GOFER_WALK_EACH ||
	       (request->op == GOFER_CREATE && S_ISREG(request->mode)) ||
	       (request->op == GOFER_WALK && request->flags & GOFER_WALK_OPEN);
}

// Closes a channel on which a reply could come late.
static long exchange(struct channel *channel, const struct gofer_request *request,
		     struct gofer_reply *reply)
{
	struct channel_end *end = &channel->end;
	int32_t result = 0;
	struct iovec parts[] = { { &result, sizeof result }, { reply->buffer, reply->capacity } };
	if (expects_packet(request))
		channel_expect_descriptor(end);
	long len = send_request(channel, request);
	if (len >= 0)
		len = receive(end, parts, ARRAY_SIZE(parts), &reply->fd, &reply->spares);
	if (len == -EINTR || len == -ENOTCONN)
		channel_end_close(end);
	if (TRY(len) < (long)sizeof result)
		return -EIO;
	reply->body = cursor_of(reply->buffer, (size_t)len - sizeof result);
	return result;
}

static long add_mailbox(struct channel *channel)
{
	OWNED_FD file = HOSTFD_NONE;
	OWNED(mailbox) mailbox = NULL;
	GOFER_REPLY(reply, NULL, 0);
	TRY(mailbox_make(&file));
	TRY(mailbox_map(file, &mailbox));
	TRY(exchange(channel, &(struct gofer_request){ .op = GOFER_MAILBOX, .fd = &file }, &reply));
	channel->end.mailbox = MOVE(mailbox);
	return 0;
}

long gofer_call(struct gofer_client *client, const struct gofer_request *request,
		struct gofer_reply *reply)
{
	GOFER_REPLY(unwanted, NULL, 0);
	reply = reply ? reply : &unwanted;
	gofer_reply_close(reply);
	struct channel channel = { { HOSTFD_NONE, MAILBOX_SENTRY } };
	TRY(channel_take(client, &channel));
	long result = exchange(&channel, request, reply);
	if (++channel.requests == REQUESTS_BEFORE_MAILBOX && channel.end.socket.raw >= 0)
		IGNORE(add_mailbox(&channel));
	channel_release(client, &channel);
	request_counts[request->op % GOFER_OP_COUNT]++;
	return result;
}

long gofer_request_count(void)
{
	long count = 0;
	for (size_t op = 0; op < GOFER_OP_COUNT; op++)
		count += request_counts[op];
	return count;
}

long gofer_open_relay(struct gofer_client *client, hostfd *out)
{
	GOFER_REPLY(reply, NULL, 0);
	TRY(gofer_call(client, &(struct gofer_request){ .op = GOFER_RELAY }, &reply));
	*out = hostfd_move(&reply.fd);
	return 0;
}

static long call_oldest(struct gofer_request request, struct gofer_reply *reply)
{
	mutex_lock(&clients_lock);
	struct gofer_client *client = LIST_FIRST_ITEM(&clients, struct gofer_client, node);
	mutex_unlock(&clients_lock);
	return client ? gofer_call(client, &request, reply) : -ENOTCONN;
}

long gofer_list_host_listeners(struct gofer_reply *reply)
{
	return call_oldest((struct gofer_request){ GOFER_HOST_LISTENERS }, reply);
}

long gofer_reopen_read_only(hostfd memfd, hostfd *out)
{
	GOFER_REPLY(reply, NULL, 0);
	TRY(call_oldest((struct gofer_request){ GOFER_REOPEN_MEMFD, .fd = &memfd }, &reply));
	*out = hostfd_move(&reply.fd);
	return 0;
}

long gofer_ask_about(hostfd fd, struct gofer_request request, void *answer, size_t len)
{
	GOFER_REPLY(reply, answer, len);
	request.fd = &fd;
	TRY(call_oldest(request, &reply));
	return reply.body.left == len ? 0 : -EIO;
}

long gofer_resident_size(pid_t stub, unsigned flags, struct gofer_resident *out)
{
	OWNED_FD pidfd = { (int)TRY(HOST(syscall(SYS_pidfd_open, stub, 0))) };
	return gofer_ask_about(pidfd, (struct gofer_request){ GOFER_RESIDENT, .flags = flags }, out,
			       sizeof *out);
}

// Published UDP ports. One host socket serves all clients, and each client has a flow, which the
// Sentry closes once it is idle. A datagram that finds no room is dropped.
//
// Trust: the Sentry chooses the data of an answer, but never where it goes.
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/gofer_protocol.h"
#include "base/journal.h"
#include "base/poller.h"
#include "gofer/relay.h"

enum { DATAGRAMS_PER_BATCH = 64 };

struct datagram_port {
	struct poller_watch watch;
	uint16_t guest_port;
};

struct client {
	struct hash_node node;
	struct poller_watch sentry;
	const struct datagram_port *port;
	union socket_address address;
	socklen_t address_len;
	// Which of the host's addresses it called, as a control message. Answers come from there.
	size_t called_len;
	_Alignas(struct cmsghdr) uint8_t called[CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

static struct hash_table clients;
static uint8_t frame[1 + RELAY_FRAME_MAX];

static void client_free(struct client *client)
{
	poller_remove(&client->sentry);
	hostfd_close(&client->sentry.fd);
	hash_remove(&clients, &client->node);
	mem_free(client);
}

static void pass_answers(struct poller_watch *watch, uint32_t events)
{
	struct client *client = container_of(watch, struct client, sentry);
	for (int i = 0; i < DATAGRAMS_PER_BATCH; i++) {
		OWNED_FD unwanted = HOSTFD_NONE;
		long len = gofer_receive(watch->fd, &(struct iovec){ frame, sizeof frame }, 1,
					 &unwanted);
		if (len == -EAGAIN)
			return;
		if (len <= 0 || frame[0] != RELAY_DATA) {
			client_free(client);
			return;
		}
		struct iovec data = { frame + 1, (size_t)len - 1 };
		struct msghdr answer = { &client->address, client->address_len, &data, 1,
					 client->called,   client->called_len };
		sendmsg(client->port->watch.fd.raw, &answer, MSG_NOSIGNAL);
	}
}

static uint64_t hash_of(const struct client *client)
{
	return hash_bytes(&client->address, client->address_len, (uintptr_t)client->port);
}

static struct client *client_new(const struct client *like)
{
	int pair[2];
	if (clients.count == RELAY_FLOWS_MAX || !relay_has_room() ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | RELAY_SOCKET_FLAGS, 0, pair) < 0)
		return NULL;
	OWNED_FD ours = { pair[0] };
	OWNED_FD theirs = { pair[1] };
	SCRATCH struct client *client = mem_dup(&kernel_account, like, sizeof *like);
	if (!client)
		return NULL;
	client->sentry = (struct poller_watch){ ours, pass_answers };
	if (poller_add(&client->sentry, EPOLLIN) < 0)
		return NULL;
	hostfd_move(&ours);
	hash_insert(&clients, &client->node, hash_of(client));
	journal_note(JOURNAL_ACCEPTED, "%u", like->port->guest_port);
	relay_send(&(struct relay_message){ RELAY_INCOMING, IPPROTO_UDP, like->port->guest_port },
		   hostfd_move(&theirs));
	return MOVE(client);
}

static struct client *client_for(const struct client *like)
{
	HASH_FOR_EACH(client, &clients, hash_of(like), struct client, node)
		if (client->port == like->port &&
		    !memcmp(&client->address, &like->address, like->address_len) &&
		    !memcmp(client->called, like->called, sizeof like->called))
			return client;
	return client_new(like);
}

static void pass_requests(struct poller_watch *watch, uint32_t events)
{
	for (int i = 0; i < DATAGRAMS_PER_BATCH; i++) {
		struct client sender;
		memset(&sender, 0, sizeof sender);
		sender.port = container_of(watch, struct datagram_port, watch);
		struct iovec data = { frame + 1, RELAY_FRAME_MAX };
		struct msghdr request = { &sender.address, sizeof sender.address, &data, 1,
					  sender.called,   sizeof sender.called };
		ssize_t len = recvmsg(watch->fd.raw, &request, 0);
		if (len < 0)
			return;
		sender.address_len = request.msg_namelen;
		sender.called_len = request.msg_controllen;
		const struct client *client = client_for(&sender);
		frame[0] = RELAY_DATA;
		if (client)
			IGNORE(gofer_send(client->sentry.fd,
					  &(struct iovec){ frame, 1 + (size_t)len }, 1,
					  HOSTFD_NONE));
	}
}

long datagram_port_publish(const struct published_port *published)
{
	struct datagram_port *port = NEW(&kernel_account, struct datagram_port);
	if (!port)
		return -ENOMEM;
	*port = (struct datagram_port){ { published->socket, pass_requests },
					published->guest_port };
	return poller_add(&port->watch, EPOLLIN);
}

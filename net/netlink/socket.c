// The life of a netlink socket, and its queue of answers and announcements.
#include "net/core/filter.h"
#include "net/core/save.h"
#include "net/netlink/netlink.h"

enum { GROUPS_MAX = 64, SPARE_IDS = 1 << 30, FIRST_SPARE_ID = -4096 };
enum { PAGE_ROOM = 3776 }; // as on Linux: a page fits any reader's buffer

// One datagram of answers.
struct page {
	struct list_node node;
	size_t len, room;
	int group; // of an announcement, or 0
	uint8_t data[];
};

struct netlink_socket {
	struct socket socket;
	struct list_node node;
	uint32_t id, groups;
	int packet_info, broadcast_error, no_overruns, short_acks, extended_acks, is_strict;
	bool opener_is_admin;
	struct list pages;
	size_t queued_cost;
	struct page *open; // takes more of the dump that is being written
};

static struct netlink_socket *netlink_of(struct socket *socket)
{
	return container_of(socket, struct netlink_socket, socket);
}

static struct page *add_page(struct netlink_socket *nl, size_t room)
{
	struct page *page = NEW_FLEX(nl->socket.account, struct page, data, room);
	if (!page)
		return NULL;
	page->room = room;
	list_append(&nl->pages, &page->node);
	nl->queued_cost += room + MESSAGE_OVERHEAD;
	return page;
}

static void page_put_message(struct page *page, struct nlmsghdr header, struct cursor body)
{
	memcpy(page->data + page->len, &header, sizeof header);
	memcpy(page->data + page->len + sizeof header, body.at, body.left);
	page->len += NLMSG_ALIGN(header.nlmsg_len);
}

static bool is_full(const struct netlink_socket *nl)
{
	return nl->queued_cost > (size_t)nl->socket.options.receive_buffer;
}

static void emit(struct netlink_request *request, uint16_t type, uint16_t flags, struct cursor body)
{
	struct netlink_socket *nl = request->socket;
	struct nlmsghdr header = { (uint32_t)(sizeof header + body.left), type, flags,
				   request->header.nlmsg_seq, nl->id };
	struct page *page = nl->open;
	size_t size = NLMSG_ALIGN(header.nlmsg_len);
	// Some readers look for the end of a dump only at the start of a datagram.
	bool shares_page = (flags & NLM_F_MULTI) && type != NLMSG_DONE;
	if (!page || !shares_page || page->len + size > page->room)
		page = add_page(nl, shares_page ? MAX(size, (size_t)PAGE_ROOM) : size);
	// Any other request may drop the lock before it ends, and a reader then frees the page.
	nl->open = shares_page ? page : NULL;
	if (page)
		page_put_message(page, header, body);
	else
		request->failure = -ENOBUFS;
}

void netlink_emit_body(struct netlink_request *request, uint16_t type, struct cursor body)
{
	emit(request, type, request->is_dump ? NLM_F_MULTI : 0, body);
}

void netlink_emit(struct netlink_request *request, uint16_t type,
		  const struct netlink_answer *answer)
{
	netlink_emit_body(request, type, cursor_of(answer->buffer, answer->out.len));
}

static bool passes_filter(const struct netlink_socket *nl, struct nlmsghdr header,
			  const struct netlink_answer *answer)
{
	UNZEROED uint8_t bytes[sizeof header + sizeof answer->buffer];
	memcpy(bytes, &header, sizeof header);
	memcpy(bytes + sizeof header, answer->buffer, answer->out.len);
	return socket_filter_bytes(&nl->socket, bytes, header.nlmsg_len) >= 0;
}

void netlink_announce(struct net_ns *ns, int group, uint16_t type,
		      const struct netlink_answer *answer)
{
	struct nlmsghdr header = { (uint32_t)(sizeof header + answer->out.len), type };
	LIST_FOR_EACH(nl, &ns->netlink_sockets, struct netlink_socket, node) {
		if (nl->socket.protocol != NETLINK_ROUTE || !(nl->groups & 1U << (group - 1)))
			continue;
		if (!passes_filter(nl, header, answer))
			continue;
		struct page *page = is_full(nl) ? NULL : add_page(nl, header.nlmsg_len);
		if (page) {
			page->group = group;
			page_put_message(page, header, cursor_of(answer->buffer, answer->out.len));
		} else if (!nl->no_overruns) {
			nl->socket.error = ENOBUFS;
		}
		waitq_wake(&nl->socket.events, POLL_READABLE | POLLERR);
	}
}

void netlink_deliver(struct socket *socket, const void *data, size_t len)
{
	GUARD(socket->lock);
	struct page *page = add_page(netlink_of(socket), len);
	if (!page)
		return;
	memcpy(page->data, data, len);
	page->len = len;
	waitq_wake(&socket->events, POLL_READABLE);
}

void netlink_conclude(struct netlink_request *request, int result)
{
	if (request->is_dump && !result) {
		emit(request, NLMSG_DONE, NLM_F_MULTI, cursor_of(&result, sizeof result));
	} else if (result || (request->header.nlmsg_flags & NLM_F_ACK)) {
		struct netlink_answer answer;
		answer_begin(&answer, &(struct nlmsgerr){ result, request->header },
			     sizeof(struct nlmsgerr));
		bool quoted = result && !request->socket->short_acks &&
			      put_bytes(&answer.out, request->body.at, request->body.left) == 0;
		emit(request, NLMSG_ERROR, quoted ? 0 : NLM_F_CAPPED,
		     cursor_of(answer.buffer, answer.out.len));
	}
}

static long serve_request(struct netlink_request *request, int protocol, struct cursor *more)
{
	if (protocol == NETLINK_NETFILTER)
		return request->ns->protocols->serve_netfilter(request, more);
	if (protocol == NETLINK_KOBJECT_UEVENT) // no device ever comes or goes
		return request->may_change ? -EOPNOTSUPP : -EPERM;
	return protocol == NETLINK_ROUTE ? rtnetlink_serve(request) : sock_diag_serve(request);
}

static long serve(struct netlink_socket *nl, const struct socket_caller *caller,
		  struct cursor messages)
{
	const struct cred *cred = caller->cred;
	struct socket *socket = &nl->socket;
	struct netlink_request request = { socket->ns, nl, cred, .is_strict = nl->is_strict,
					   .caller = caller };
	// Its opener must be allowed too, or a privileged program could be tricked into writing.
	request.may_change = nl->opener_is_admin && net_capable(socket->ns, cred, CAP_NET_ADMIN);
	while (netlink_next(&messages, &request.header, &request.body)) {
		if (is_full(nl))
			return -ENOBUFS;
		request.is_dump = false;
		long result = 0;
		if ((request.header.nlmsg_flags & NLM_F_REQUEST) &&
		    request.header.nlmsg_type >= NLMSG_MIN_TYPE)
			result = serve_request(&request, socket->protocol, &messages);
		netlink_conclude(&request, (int)(result < 0 ? result : request.failure));
		nl->open = NULL;
		waitq_wake(&socket->events, POLL_READABLE);
		TRY(request.failure);
	}
	return 0;
}

static bool is_taken(const struct netlink_socket *nl, uint32_t id)
{
	LIST_FOR_EACH(other, &nl->socket.ns->netlink_sockets, struct netlink_socket, node)
		if (other->id == id && other->socket.protocol == nl->socket.protocol)
			return true;
	return false;
}

static void take_any_id(struct netlink_socket *nl, const struct socket_caller *caller)
{
	uint32_t id = (uint32_t)caller->pid;
	while (!nl->id && is_taken(nl, id))
		id = (uint32_t)FIRST_SPARE_ID - (uint32_t)(net_random(nl->socket.ns) % SPARE_IDS);
	nl->id = nl->id ? nl->id : id;
}

static long check_address(const struct socket_address *address)
{
	return address->len >= sizeof address->nl && address->family == AF_NETLINK ? 0 : -EINVAL;
}

static long netlink_bind(struct socket *socket, const struct socket_caller *caller,
			 const struct socket_address *address)
{
	struct netlink_socket *nl = netlink_of(socket);
	TRY(check_address(address));
	uint32_t id = address->nl.nl_pid;
	GUARD(socket->lock);
	if (nl->id && id != nl->id)
		return -EINVAL;
	if (!nl->id && id && is_taken(nl, id))
		return -EADDRINUSE;
	nl->id = id;
	take_any_id(nl, caller);
	nl->groups = address->nl.nl_groups;
	return 0;
}

// Only the kernel hears a request. Linux lets an administrator name groups too, as Go's library
// does by reusing the address that it bound, and then shows the request to their members.
static long check_destination(const struct socket *socket, const struct socket_caller *caller,
			      const struct socket_address *address)
{
	TRY(check_address(address));
	if (address->nl.nl_groups && !net_capable(socket->ns, caller->cred, CAP_NET_ADMIN))
		return -EPERM;
	return address->nl.nl_pid ? -EPERM : 0;
}

static long netlink_connect(struct socket *socket, const struct socket_caller *caller,
			    const struct socket_address *address)
{
	if (address->len >= sizeof address->family && address->family == AF_UNSPEC)
		return 0;
	TRY(check_destination(socket, caller, address));
	GUARD(socket->lock);
	take_any_id(netlink_of(socket), caller);
	return 0;
}

static struct socket_address address_of(uint32_t id, uint32_t groups)
{
	return (struct socket_address){ sizeof(struct sockaddr_nl),
					.nl = { AF_NETLINK, 0, id, groups } };
}

static long netlink_name(struct socket *socket, bool of_peer, struct socket_address *out)
{
	const struct netlink_socket *nl = netlink_of(socket);
	GUARD(socket->lock);
	*out = of_peer ? address_of(0, 0) : address_of(nl->id, nl->groups);
	return 0;
}

static long netlink_send(struct socket *socket, const struct socket_caller *caller,
			 struct message *message)
{
	size_t len = message->data->left;
	if (message->flags & MSG_OOB)
		return -EOPNOTSUPP;
	if (!len)
		return -ENODATA;
	if (message->address)
		TRY(check_destination(socket, caller, message->address));
	if (len > (size_t)READ_ONCE(socket->options.send_buffer))
		return -EMSGSIZE;
	SCRATCH void *bytes = mem_alloc_raw(socket->account, len);
	if (!bytes)
		return -ENOBUFS;
	TRY(message_fetch(message, bytes, len));
	NET_GUARD(socket->ns);
	take_any_id(netlink_of(socket), caller);
	TRY(serve(netlink_of(socket), caller, cursor_of(bytes, len)));
	return (long)len;
}

static long first_page(struct netlink_socket *nl, bool take, struct page **out)
{
	GUARD(nl->socket.lock);
	TRY(socket_take_error_locked(&nl->socket));
	struct page *page = LIST_FIRST_ITEM(&nl->pages, struct page, node);
	if (!page)
		return -EAGAIN;
	if (take) {
		list_remove(&nl->pages, &page->node);
		nl->queued_cost -= page->room + MESSAGE_OVERHEAD;
	}
	*out = page;
	return 0;
}

static long netlink_receive(struct socket *socket, struct message *message)
{
	struct netlink_socket *nl = netlink_of(socket);
	if (message->flags & MSG_OOB)
		return -EOPNOTSUPP;
	bool take = !(message->flags & MSG_PEEK);
	struct page *page;
	TRY(first_page(nl, take, &page));
	SCRATCH struct page *taken = take ? page : NULL;
	if (message->address)
		*message->address = address_of(0, page->group ? 1U << (page->group - 1) : 0);
	if (READ_ONCE(nl->packet_info))
		control_put_int(message, SOL_NETLINK, NETLINK_PKTINFO, page->group);
	if (READ_ONCE(socket->options.pass_credentials))
		control_put(message, SOL_SOCKET, SCM_CREDENTIALS, &(struct ucred){ 0 },
			    sizeof(struct ucred));
	return message_deliver(message, page->data, page->len);
}

static uint32_t netlink_poll(struct socket *socket)
{
	return POLL_WRITABLE | POLLWRBAND | (netlink_of(socket)->queued_cost ? POLL_READABLE : 0);
}

#define AT(field) OPTION_FIELD(struct netlink_socket, field)
static const struct option_row rows[] = {
	{ SOL_NETLINK, NETLINK_PKTINFO, AT(packet_info) },
	{ SOL_NETLINK, NETLINK_BROADCAST_ERROR, AT(broadcast_error) },
	{ SOL_NETLINK, NETLINK_NO_ENOBUFS, AT(no_overruns) },
	{ SOL_NETLINK, NETLINK_CAP_ACK, AT(short_acks) },
	{ SOL_NETLINK, NETLINK_EXT_ACK, AT(extended_acks) },
	{ SOL_NETLINK, NETLINK_GET_STRICT_CHK, AT(is_strict) },
};

static long netlink_set_option(struct socket *socket, const struct socket_caller *caller, int level,
			       int name, struct cursor value)
{
	struct netlink_socket *nl = netlink_of(socket);
	int number = 0;
	IGNORE(option_take_int(value, &number));
	GUARD(socket->lock);
	if (level != SOL_NETLINK ||
	    (name != NETLINK_ADD_MEMBERSHIP && name != NETLINK_DROP_MEMBERSHIP))
		return option_store(OPTION_TABLE(rows), nl, level, name, number);
	if (number < 1 || number > GROUPS_MAX)
		return -EINVAL;
	uint32_t bit = (uint32_t)(UINT64_C(1) << (number - 1));
	nl->groups = name == NETLINK_ADD_MEMBERSHIP ? nl->groups | bit : nl->groups & ~bit;
	return 0;
}

static long netlink_get_option(struct socket *socket, int level, int name, struct writer *value)
{
	int number;
	GUARD(socket->lock);
	if (level == SOL_NETLINK && name == NETLINK_LIST_MEMBERSHIPS)
		return option_put(value, &(uint64_t){ netlink_of(socket)->groups },
				  sizeof(uint64_t));
	TRY(option_load(OPTION_TABLE(rows), netlink_of(socket), level, name, &number));
	return option_put_int(value, number);
}

static void netlink_release(struct socket *socket)
{
	SCRATCH struct netlink_socket *nl = netlink_of(socket);
	GUARD(socket->lock);
	list_remove(&socket->ns->netlink_sockets, &nl->node);
	LIST_FOR_EACH(page, &nl->pages, struct page, node)
		mem_free(page);
	socket_set_filter(socket, NULL);
}

static const struct socket_ops netlink_ops = {
	.release = netlink_release,
	.bind = netlink_bind,
	.connect = netlink_connect,
	.name = netlink_name,
	.send = netlink_send,
	.receive = netlink_receive,
	.poll = netlink_poll,
	.set_option = netlink_set_option,
	.get_option = netlink_get_option,
};

static long make_socket(struct net_ns *ns, struct account *account, struct socket_kind kind,
			struct socket **out)
{
	if (kind.type != SOCK_RAW && kind.type != SOCK_DGRAM)
		return -ESOCKTNOSUPPORT;
	if (kind.protocol != NETLINK_ROUTE && kind.protocol != NETLINK_SOCK_DIAG &&
	    kind.protocol != NETLINK_KOBJECT_UEVENT && kind.protocol != NETLINK_NETFILTER)
		return -EPROTONOSUPPORT;
	struct netlink_socket *nl = NEW(account, struct netlink_socket);
	if (!nl)
		return -ENOBUFS;
	socket_init(&nl->socket, &netlink_ops, kind, account, &net_mutex);
	nl->socket.ns = net_ns_get(ns);
	GUARD(&net_mutex);
	list_append(&ns->netlink_sockets, &nl->node);
	*out = &nl->socket;
	return 0;
}

long netlink_new(struct net_ns *ns, const struct socket_caller *caller, struct socket_kind kind,
		 struct socket **out)
{
	TRY(make_socket(ns, caller->account, kind, out));
	netlink_of(*out)->opener_is_admin = net_capable(ns, caller->cred, CAP_NET_ADMIN);
	return 0;
}

void netlink_sockets_show(const struct net_ns *ns, struct text *out)
{
	text_printf(out,
		    "sk               Eth Pid        Groups   Rmem     Wmem     Dump  Locks    "
		    "Drops    Inode\n");
	LIST_FOR_EACH(nl, &ns->netlink_sockets, struct netlink_socket, node)
		if (nl->id)
			text_printf(out,
				    "%016d %-3d %-10u %08x %-8zu 0        0     2        0        "
				    "%-8lu\n",
				    0, nl->socket.protocol, nl->id, nl->groups, nl->queued_cost,
				    nl->socket.inode);
}

static long code_pages(struct snapshot *s, struct netlink_socket *nl)
{
	for (struct list_node *node = nl->pages.first; TRY(snapshot_flag(s, node));
	     node = node ? node->next : NULL) {
		struct page *page = ITEM_OF(node, struct page, node);
		const void *data = page ? page->data : NULL;
		size_t len = page ? page->len : 0;
		TRY(snapshot_span(s, &data, &len, INT32_MAX));
		if (s->loading) {
			if (!(page = add_page(nl, len)))
				return -ENOMEM;
			memcpy(page->data, data, page->len = len);
		}
		TRY(SNAP(s, page->group) ?: SNAP_CHECK(s, page->group >= 0 && page->group <= 32));
	}
	return 0;
}

long netlink_snapshot(struct snapshot *s, struct net_ns *ns)
{
	for (struct list_node *node = ns->netlink_sockets.first; TRY(snapshot_flag(s, node));
	     node = node ? node->next : NULL) {
		struct socket *socket =
			node ? &container_of(node, struct netlink_socket, node)->socket : NULL;
		struct socket_kind kind = { AF_NETLINK, node ? socket->type : 0,
					    node ? socket->protocol : 0 };
		TRY(SNAP(s, kind.type, kind.protocol));
		TRY(SNAP_CHECK(s, socket || !make_socket(ns, s->account, kind, &socket)));
		TRY(snapshot_give(s, &any_socket_kind, socket));
		struct netlink_socket *nl = netlink_of(socket);
		GUARD(&net_mutex);
		TRY(snapshot_socket_fields(s, socket));
		TRY(snapshot_options(s, OPTION_TABLE(rows), nl));
		TRY(SNAP(s, nl->id, nl->groups, nl->opener_is_admin));
		TRY(code_pages(s, nl));
	}
	return 0;
}

// NETLINK_SOCK_DIAG: lists of IP and Unix sockets. A request's filter program is ignored, which
// gives more than it asked for; ss applies its filter again.
#include "net/netlink/netlink.h"

#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>

#include "net/summary.h"
#include "net/tcp/tcp.h"
#include "net/unix/unix.h"

enum { TCP_INFO_MAX = 512 };

static void show_inet(struct netlink_request *request, struct inet_socket *inet,
		      struct socket_summary summary, uint8_t extensions)
{
	struct socket *socket = &inet->socket;
	struct inet_diag_msg info = {
		.idiag_family = (uint8_t)socket->family,
		.idiag_state = (uint8_t)summary.state,
		.id = { htobe16(inet->local.port), htobe16(inet->remote.port),
			.idiag_if = (uint32_t)socket->options.device,
			.idiag_cookie = { (uint32_t)socket->inode } },
		.idiag_timer = (uint8_t)summary.timer,
		.idiag_expires = (uint32_t)(summary.timer_left / MILLISECOND),
		.idiag_rqueue = (uint32_t)summary.unread,
		.idiag_wqueue = (uint32_t)summary.unsent,
		.idiag_uid = cred_show_uid(request->cred, socket->owner),
		.idiag_inode = (uint32_t)socket->inode,
	};
	size_t from = socket->family == AF_INET ? IPV4_AT : 0;
	memcpy(info.id.idiag_src, inet->local.address.bytes + from,
	       sizeof(struct ip_address) - from);
	memcpy(info.id.idiag_dst, inet->remote.address.bytes + from,
	       sizeof(struct ip_address) - from);
	struct netlink_answer answer;
	answer_begin(&answer, &info, sizeof info);
	if (socket->family == AF_INET6 && !inet->connected)
		answer_add(&answer, INET_DIAG_SKV6ONLY, &(uint8_t){ (uint8_t)inet->v6_only }, 1);
	if (socket->type == SOCK_STREAM && (extensions & 1 << (INET_DIAG_INFO - 1))) {
		uint8_t bytes[TCP_INFO_MAX];
		struct writer details = writer_of(bytes, sizeof bytes);
		tcp_put_info(tcp_of(socket), &details);
		answer_add(&answer, INET_DIAG_INFO, bytes, details.len);
	}
	if (socket->type == SOCK_STREAM && (extensions & 1 << (INET_DIAG_CONG - 1)))
		answer_add(&answer, INET_DIAG_CONG, "cubic", sizeof "cubic");
	netlink_emit(request, SOCK_DIAG_BY_FAMILY, &answer);
}

static long list_inet(struct netlink_request *request, struct cursor body)
{
	struct inet_diag_req_v2 query;
	TRY(cur_bytes(&body, &query, sizeof query));
	int protocol = query.sdiag_protocol;
	if (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP && protocol != IPPROTO_RAW)
		return -ENOENT;
	LIST_FOR_EACH(inet, &request->ns->sockets, struct inet_socket, all_node) {
		struct socket_summary summary = inet_summary(inet);
		if (inet_is_listed(inet, query.sdiag_family, protocol) &&
		    (query.idiag_states >> summary.state & 1))
			show_inet(request, inet, summary, query.idiag_ext);
	}
	return 0;
}

static void show_unix(struct netlink_request *request, const struct unix_socket *u,
		      struct socket_summary summary, uint32_t wanted)
{
	uint32_t inode = (uint32_t)u->socket.inode;
	struct unix_diag_msg info = { AF_UNIX, (uint8_t)u->socket.type, (uint8_t)summary.state,
				      .udiag_ino = inode, .udiag_cookie = { inode } };
	struct unix_diag_rqlen queues = { (uint32_t)summary.unread, (uint32_t)summary.unsent };
	struct netlink_answer answer;
	answer_begin(&answer, &info, sizeof info);
	if ((wanted & UDIAG_SHOW_NAME) && u->name.len)
		answer_add(&answer, UNIX_DIAG_NAME, u->name.bytes + sizeof u->name.family,
			   u->name.len - sizeof u->name.family);
	if ((wanted & UDIAG_SHOW_PEER) && u->peer)
		answer_add_u32(&answer, UNIX_DIAG_PEER, (uint32_t)u->peer->socket.inode);
	if (wanted & UDIAG_SHOW_RQLEN)
		answer_add(&answer, UNIX_DIAG_RQLEN, &queues, sizeof queues);
	netlink_emit(request, SOCK_DIAG_BY_FAMILY, &answer);
}

static long list_unix(struct netlink_request *request, struct cursor body)
{
	struct unix_diag_req query;
	TRY(cur_bytes(&body, &query, sizeof query));
	GUARD(&unix_lock);
	LIST_FOR_EACH(u, unix_sockets_locked(), struct unix_socket, all_node) {
		struct socket_summary summary = unix_summary(u);
		if (u->socket.ns != request->ns || !u->socket.inode)
			continue;
		if (request->is_dump ? query.udiag_states >> summary.state & 1
				     : u->socket.inode == query.udiag_ino) {
			show_unix(request, u, summary, query.udiag_show);
			if (!request->is_dump)
				return 0;
		}
	}
	return request->is_dump ? 0 : -ENOENT;
}

long sock_diag_serve(struct netlink_request *request)
{
	if (request->header.nlmsg_type != SOCK_DIAG_BY_FAMILY || !request->body.left)
		return -EINVAL;
	request->is_dump = request->header.nlmsg_flags & NLM_F_DUMP;
	uint8_t family = request->body.at[0];
	if (family == AF_UNIX)
		return list_unix(request, request->body);
	if (family != AF_INET && family != AF_INET6)
		return -ENOENT;
	return request->is_dump ? list_inet(request, request->body) : -EOPNOTSUPP;
}

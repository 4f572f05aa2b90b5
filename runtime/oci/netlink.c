#include "runtime/oci/netlink.h"

enum { DATAGRAM_MAX = 32 << 10 }; // the kernel makes none larger

long host_netlink_open(int protocol, uint32_t groups, hostfd *out)
{
	OWNED_FD fd = { (int)TRY(HOST(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol))) };
	struct sockaddr_nl address = { AF_NETLINK, .nl_groups = groups };
	TRY(HOST(bind(fd.raw, (struct sockaddr *)&address, sizeof address)));
	*out = hostfd_move(&fd);
	return 0;
}

long host_netlink_ask(hostfd socket, uint16_t type, uint16_t flags, struct cursor body,
		      struct text *out)
{
	struct nlmsghdr header = { (uint32_t)NLMSG_LENGTH(body.left), type,
				   NLM_F_REQUEST | NLM_F_ACK | flags };
	struct iovec parts[] = { { &header, sizeof header }, { (void *)body.at, body.left } };
	TRY(HOST(sendmsg(socket.raw, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 }, 0)));
	for (;;) {
		uint8_t datagram[DATAGRAM_MAX];
		long len = TRY(HOST(recv(socket.raw, datagram, sizeof datagram, 0)));
		struct cursor messages = cursor_of(datagram, (size_t)len);
		while (netlink_next(&messages, &header, &body)) {
			if (header.nlmsg_type == NLMSG_DONE || header.nlmsg_type == NLMSG_ERROR) {
				int error;
				TRY(cur_bytes(&body, &error, sizeof error));
				return out && out->failed ? -ENOMEM : MIN(error, 0);
			}
			if (out)
				netlink_append(out, header.nlmsg_type, body);
		}
	}
}

const char *netlink_text(struct cursor attributes, uint16_t type)
{
	struct cursor value = cursor_of(NULL, 0);
	IGNORE(netlink_find(attributes, type, &value));
	return value.left && !value.at[value.left - 1] ? (const char *)value.at : "";
}

long host_netlink_dump(int protocol, uint16_t type, long (*take)(void *context, struct cursor body),
		       void *context)
{
	OWNED_FD socket = HOSTFD_NONE;
	TRY(host_netlink_open(protocol, 0, &socket));
	TEXT(dump, &kernel_account);
	const struct ifinfomsg any = { 0 }; // zeros ask for all, and no fixed part is longer
	TRY(host_netlink_ask(socket, type, NLM_F_DUMP, cursor_of(&any, sizeof any), &dump));
	struct nlmsghdr header;
	for (struct cursor rest = cursor_of(dump.data, dump.len), body;
	     netlink_next(&rest, &header, &body);)
		TRY(take(context, body));
	return 0;
}

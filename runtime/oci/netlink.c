#include "runtime/oci/netlink.h"

#include <sys/socket.h>

#include "runtime/oci/field.h"

enum { DATAGRAM_MAX = 64 << 10, OBJECTS_MAX = 4096 };

static long send_request(uint16_t type, uint16_t flags, struct cursor body, hostfd *out)
{
	out->raw = (int)TRY(HOST(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE)));
	struct nlmsghdr header = { (uint32_t)NLMSG_LENGTH(body.left), type, NLM_F_REQUEST | flags };
	struct iovec parts[] = { { &header, sizeof header }, { (void *)body.at, body.left } };
	return HOST(sendmsg(out->raw, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 }, 0));
}

static long receive(hostfd socket, struct cursor *out)
{
	void *datagram = lasting_array(DATAGRAM_MAX, 1);
	*out = cursor_of(datagram, (size_t)TRY(HOST(recv(socket.raw, datagram, DATAGRAM_MAX, 0))));
	return 0;
}

// 1 for an object, 0 at the end of an answer, or the errno that it ended with.
static long take_message(struct cursor *datagram, struct cursor *body)
{
	struct nlmsghdr header;
	TRY(cur_bytes(datagram, &header, sizeof header));
	TRY(cur_split(datagram, NLMSG_ALIGN(header.nlmsg_len) - sizeof header, body));
	if (header.nlmsg_type != NLMSG_DONE && header.nlmsg_type != NLMSG_ERROR)
		return 1;
	int error;
	TRY(cur_bytes(body, &error, sizeof error));
	return MIN(error, 0);
}

long netlink_dump(uint16_t type, struct netlink_dump *out)
{
	const struct netlink_object any = { 0 };
	size_t fixed = type == RTM_GETLINK   ? sizeof any.link
		       : type == RTM_GETADDR ? sizeof any.address
					     : sizeof any.route;
	OWNED_FD socket = HOSTFD_NONE;
	TRY(send_request(type, NLM_F_DUMP, cursor_of(&any.link, fixed), &socket));
	*out = (struct netlink_dump){ lasting_array(OBJECTS_MAX, sizeof *out->objects) };
	for (struct cursor datagram = { 0 }; out->count < OBJECTS_MAX; out->count++) {
		if (!datagram.left)
			TRY(receive(socket, &datagram));
		struct netlink_object *object = &out->objects[out->count];
		if (!TRY(take_message(&datagram, &object->body)))
			return 0;
		object->attributes = object->body;
		TRY(cur_bytes(&object->attributes, &object->link, fixed));
	}
	return -E2BIG;
}

bool netlink_attribute(const struct netlink_object *object, uint16_t type, void *out, size_t size)
{
	struct cursor rest = object->attributes, value;
	struct rtattr header;
	while (cur_bytes(&rest, &header, sizeof header) == 0 &&
	       cur_split(&rest, RTA_ALIGN(header.rta_len) - sizeof header, &value) == 0)
		if (header.rta_type == type)
			return cur_bytes(&value, out, MIN(size, header.rta_len - sizeof header)) ==
			       0;
	return false;
}

long netlink_send_back(const struct netlink_object *object, uint16_t type)
{
	OWNED_FD socket = HOSTFD_NONE;
	TRY(send_request(type, NLM_F_ACK, object->body, &socket));
	struct cursor datagram, body;
	TRY(receive(socket, &datagram));
	return take_message(&datagram, &body);
}

#include "base/netlink.h"

#include <linux/rtnetlink.h>

static void skip_padding(struct cursor *c, size_t len)
{
	IGNORE(cur_skip(c, MIN(c->left, NLMSG_ALIGN(len) - len)));
}

long netlink_next(struct cursor *messages, struct nlmsghdr *header, struct cursor *body)
{
	if (cur_bytes(messages, header, sizeof *header) < 0 ||
	    cur_split(messages, header->nlmsg_len - sizeof *header, body) < 0)
		return 0;
	skip_padding(messages, header->nlmsg_len);
	return 1;
}

void netlink_append(struct text *out, uint16_t type, struct cursor body)
{
	struct nlmsghdr header = { (uint32_t)NLMSG_LENGTH(body.left), type };
	text_append(out, &header, sizeof header);
	text_append(out, body.at, body.left);
	text_append(out, "\0\0", NLMSG_ALIGN(body.left) - body.left);
}

void netlink_take_fixed(struct cursor *body, void *out, size_t size)
{
	memset(out, 0, size);
	IGNORE(cur_bytes(body, out, MIN(size, body->left)));
}

long netlink_next_attribute(struct cursor *attributes, uint16_t *type, struct cursor *value)
{
	struct nlattr header;
	if (!attributes->left)
		return 0;
	TRY(cur_bytes(attributes, &header, sizeof header));
	TRY(cur_split(attributes, header.nla_len - sizeof header, value));
	skip_padding(attributes, header.nla_len);
	*type = header.nla_type & NLA_TYPE_MASK;
	return 1;
}

long netlink_find(struct cursor attributes, uint16_t type, struct cursor *out)
{
	struct cursor value;
	for (uint16_t found; netlink_next_attribute(&attributes, &found, &value) > 0;)
		if (found == type) {
			*out = value;
			return 0;
		}
	return -ENOENT;
}

uint32_t netlink_u32_or(struct cursor attributes, uint16_t type, uint32_t otherwise)
{
	struct cursor value;
	if (netlink_find(attributes, type, &value) == 0)
		IGNORE(cur_le32(&value, &otherwise));
	return otherwise;
}

uint8_t netlink_u8_or(struct cursor attributes, uint16_t type, uint8_t otherwise)
{
	struct cursor value;
	if (netlink_find(attributes, type, &value) == 0)
		IGNORE(cur_u8(&value, &otherwise));
	return otherwise;
}

long netlink_string(struct cursor attributes, uint16_t type, char *out, size_t size)
{
	struct cursor value = { NULL };
	IGNORE(netlink_find(attributes, type, &value));
	size_t len = value.left ? strnlen((const char *)value.at, value.left) : 0;
	if (len >= size)
		return -ERANGE;
	memset(out, 0, size);
	return cur_bytes(&value, out, len);
}

bool route_type_refuses(uint8_t type)
{
	return type == RTN_BLACKHOLE || type == RTN_UNREACHABLE || type == RTN_PROHIBIT ||
	       type == RTN_THROW;
}

static void put_padded(struct netlink_answer *answer, const void *data, size_t size)
{
	static const uint8_t padding[NLMSG_ALIGNTO];
	CHECK(put_bytes(&answer->out, data, size) == 0);
	CHECK(put_bytes(&answer->out, padding, NLMSG_ALIGN(size) - size) == 0);
}

void answer_begin(struct netlink_answer *answer, const void *fixed, size_t size)
{
	answer->out = writer_of(answer->buffer, sizeof answer->buffer);
	put_padded(answer, fixed, size);
}

void answer_add(struct netlink_answer *answer, uint16_t type, const void *value, size_t size)
{
	struct nlattr header = { (uint16_t)(sizeof header + size), type };
	put_padded(answer, &header, sizeof header);
	put_padded(answer, value, size);
}

void answer_add_u32(struct netlink_answer *answer, uint16_t type, uint32_t value)
{
	answer_add(answer, type, &value, sizeof value);
}

void answer_add_u8(struct netlink_answer *answer, uint16_t type, uint8_t value)
{
	answer_add(answer, type, &value, sizeof value);
}

void answer_add_string(struct netlink_answer *answer, uint16_t type, const char *string)
{
	answer_add(answer, type, string, strlen(string) + 1);
}

size_t answer_nest(struct netlink_answer *answer, uint16_t type)
{
	answer_add(answer, type, NULL, 0);
	return answer->out.len - sizeof(struct nlattr);
}

void answer_end_nest(struct netlink_answer *answer, size_t nest)
{
	uint16_t len = (uint16_t)(answer->out.len - nest);
	memcpy(answer->buffer + nest, &len, sizeof len);
}

#include "net/netfilter/attribute.h"

#include <linux/netfilter/nfnetlink.h>

struct cursor attribute(struct cursor attributes, uint16_t type)
{
	struct cursor value = { NULL, 0 };
	IGNORE(netlink_find(attributes, type, &value));
	return value;
}

struct cursor attribute_string(struct cursor attributes, uint16_t type)
{
	struct cursor value = attribute(attributes, type);
	return cursor_of(value.at, value.at ? strnlen((const char *)value.at, value.left) : 0);
}

long attribute_be32(struct cursor attributes, uint16_t type, uint32_t *out)
{
	struct cursor value = attribute(attributes, type);
	return cur_be32(&value, out);
}

uint32_t attribute_be32_or(struct cursor attributes, uint16_t type, uint32_t otherwise)
{
	IGNORE(attribute_be32(attributes, type, &otherwise));
	return otherwise;
}

uint64_t attribute_be64(struct cursor attributes, uint16_t type)
{
	struct cursor value = attribute(attributes, type);
	uint64_t number = 0;
	IGNORE(cur_bytes(&value, &number, sizeof number));
	return be64toh(number);
}

long attributes_check(struct cursor attributes, uint16_t last)
{
	uint32_t seen = 0;
	struct cursor value;
	for (uint16_t type; TRY(netlink_next_attribute(&attributes, &type, &value));) {
		if (type > last)
			return -EOPNOTSUPP;
		if (value.left && (seen & 1U << type)) // those that only pad may be repeated
			return -EINVAL;
		seen |= 1U << type;
	}
	return 0;
}

void nfgenmsg_put(struct text *out, uint8_t family, uint16_t resource)
{
	out->len = 0;
	text_append(out, &(struct nfgenmsg){ family, NFNETLINK_V0, htobe16(resource) },
		    sizeof(struct nfgenmsg));
}

static void put_padded(struct text *out, uint16_t type, struct cursor value, size_t len)
{
	static const uint8_t zeros[NLA_ALIGNTO];
	text_append(out, &(struct nlattr){ (uint16_t)(NLA_HDRLEN + len), type }, NLA_HDRLEN);
	if (value.left)
		text_append(out, value.at, value.left);
	text_append(out, zeros, NLA_ALIGN(len) - value.left);
}

void attribute_put(struct text *out, uint16_t type, const void *value, size_t len)
{
	put_padded(out, type, cursor_of(value, len), len);
}

void attribute_put_string(struct text *out, uint16_t type, struct cursor string)
{
	put_padded(out, type, string, string.left + 1);
}

void attribute_put_be32(struct text *out, uint16_t type, uint32_t value)
{
	attribute_put(out, type, &(uint32_t){ htobe32(value) }, sizeof value);
}

void attribute_put_be64(struct text *out, uint16_t type, uint64_t value)
{
	attribute_put(out, type, &(uint64_t){ htobe64(value) }, sizeof value);
}

void attributes_copy(struct text *out, struct cursor attributes, uint32_t types)
{
	struct cursor value;
	for (uint16_t type; netlink_next_attribute(&attributes, &type, &value) > 0;)
		if (type < 32 && (types & 1U << type))
			attribute_put(out, type, value.at, value.left);
}

struct nest nest_begin(struct text *out, uint16_t type)
{
	struct nest nest = { out, out->len };
	attribute_put(out, type, NULL, 0);
	return nest;
}

void nest_end(struct nest *nest)
{
	size_t len = nest->out->len - nest->at;
	nest->out->failed |= len > UINT16_MAX;
	if (!nest->out->failed)
		memcpy(nest->out->data + nest->at, &(uint16_t){ (uint16_t)len }, sizeof(uint16_t));
}

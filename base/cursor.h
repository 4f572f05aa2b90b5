// Bounded reading and writing of messages. A short read gives -EINVAL and a full writer
// -EMSGSIZE; neither moves.
#pragma once

#include <endian.h>
#include <string.h>

#include "base/compiler.h"

struct cursor {
	const uint8_t *at;
	size_t left;
};

struct writer {
	uint8_t *start;
	size_t len, capacity;
};

static inline struct cursor cursor_of(const void *data, size_t len)
{
	return (struct cursor){ data, len };
}

static inline struct writer writer_of(void *buffer, size_t capacity)
{
	return (struct writer){ buffer, 0, capacity };
}

// Takes the next `len` bytes as a cursor of their own.
MUST_USE static inline long cur_split(struct cursor *c, size_t len, struct cursor *out)
{
	if (len > c->left)
		return -EINVAL;
	*out = cursor_of(c->at, len);
	if (len)
		*c = cursor_of(c->at + len, c->left - len);
	return 0;
}

MUST_USE static inline long cur_skip(struct cursor *c, size_t len)
{
	struct cursor skipped;
	return cur_split(c, len, &skipped);
}

MUST_USE static inline long cur_bytes(struct cursor *c, void *out, size_t len)
{
	struct cursor taken;
	TRY(cur_split(c, len, &taken));
	if (len)
		memcpy(out, taken.at, len);
	return 0;
}

// Leftover bytes are an error.
MUST_USE static inline long cur_end(const struct cursor *c)
{
	return c->left ? -EINVAL : 0;
}

MUST_USE static inline long put_bytes(struct writer *w, const void *data, size_t len)
{
	if (len > w->capacity - w->len)
		return -EMSGSIZE;
	if (len)
		memcpy(w->start + w->len, data, len);
	w->len += len;
	return 0;
}

#define DEFINE_INTEGER(name, T, convert)                                  \
	MUST_USE static inline long cur_##name(struct cursor *c, T *out)  \
	{                                                                 \
		T value;                                                  \
		TRY(cur_bytes(c, &value, sizeof value));                  \
		*out = convert(value);                                    \
		return 0;                                                 \
	}                                                                 \
	MUST_USE static inline long put_##name(struct writer *w, T value) \
	{                                                                 \
		value = convert(value);                                   \
		return put_bytes(w, &value, sizeof value);                \
	}

// cur_u8, put_u8, cur_le16, put_le16, and so on.
DEFINE_INTEGER(u8, uint8_t, (uint8_t))
DEFINE_INTEGER(le16, uint16_t, htole16)
DEFINE_INTEGER(le32, uint32_t, htole32)
DEFINE_INTEGER(le64, uint64_t, htole64)
DEFINE_INTEGER(be16, uint16_t, htobe16)
DEFINE_INTEGER(be32, uint32_t, htobe32)
#undef DEFINE_INTEGER

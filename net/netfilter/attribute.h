// Netfilter's netlink attributes, whose numbers are big-endian and which nest deeply.
#pragma once

#include "base/netlink.h"
#include "base/text.h"

// Its `at` is NULL if there is none.
struct cursor attribute(struct cursor attributes, uint16_t type);
// Without its NUL.
struct cursor attribute_string(struct cursor attributes, uint16_t type);
// -EINVAL if there is none.
MUST_USE long attribute_be32(struct cursor attributes, uint16_t type, uint32_t *out);
uint32_t attribute_be32_or(struct cursor attributes, uint16_t type, uint32_t otherwise);
uint64_t attribute_be64(struct cursor attributes, uint16_t type); // or 0
// Refuses a list that is malformed, has a type twice, or has one above `last`.
MUST_USE long attributes_check(struct cursor attributes, uint16_t last);

static inline bool has_attribute(struct cursor attributes, uint16_t type)
{
	return attribute(attributes, type).at;
}

static inline bool cursor_equal(struct cursor a, struct cursor b)
{
	return a.left == b.left && (!a.left || !memcmp(a.at, b.at, a.left));
}

static inline bool cursor_is(struct cursor text, const char *string)
{
	return cursor_equal(text, cursor_of(string, strlen(string)));
}

// Starts the body of a message, over what `out` held.
void nfgenmsg_put(struct text *out, uint8_t family, uint16_t resource);
void attribute_put(struct text *out, uint16_t type, const void *value, size_t len);
void attribute_put_string(struct text *out, uint16_t type, struct cursor string);
void attribute_put_be32(struct text *out, uint16_t type, uint32_t value);
void attribute_put_be64(struct text *out, uint16_t type, uint64_t value);
// Copies those that have a bit in `types`.
void attributes_copy(struct text *out, struct cursor attributes, uint32_t types);

struct nest {
	struct text *out;
	size_t at;
};
struct nest nest_begin(struct text *out, uint16_t type);
void nest_end(struct nest *nest);
// What is put in the rest of the block goes inside an attribute of this type.
#define NEST(out, type) \
	CLEANUP(nest_end) struct nest PASTE(nest_, __COUNTER__) = nest_begin(out, type)

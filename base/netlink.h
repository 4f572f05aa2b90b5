// The framing of netlink messages and their attributes, both the guest's and the host's.
#pragma once

#include <linux/netlink.h>

#include "base/cursor.h"
#include "base/text.h"

// The most that a namespace of the Sentry holds.
enum { ROUTES_MAX = 1024 };

// The body of a message while it is written. None is larger than its buffer, so writing cannot
// fail.
struct netlink_answer {
	struct writer out;
	uint8_t buffer[2048];
};

// Gives 1 and the next message, or 0 at the end or at one that is malformed.
long netlink_next(struct cursor *messages, struct nlmsghdr *header, struct cursor *body);
// Adds a whole message, which netlink_next can read.
void netlink_append(struct text *out, uint16_t type, struct cursor body);
// Takes a message's fixed part. One that is too short is padded with zeros, as old programs expect.
void netlink_take_fixed(struct cursor *body, void *out, size_t size);
// Gives 1 and the next attribute, or 0 at the end.
MUST_USE long netlink_next_attribute(struct cursor *attributes, uint16_t *type,
				     struct cursor *value);
// -ENOENT if there is no attribute of that type.
MUST_USE long netlink_find(struct cursor attributes, uint16_t type, struct cursor *out);
uint32_t netlink_u32_or(struct cursor attributes, uint16_t type, uint32_t otherwise);
uint8_t netlink_u8_or(struct cursor attributes, uint16_t type, uint8_t otherwise);
// Empty if there is no such attribute, and -ERANGE if it is too long.
MUST_USE long netlink_string(struct cursor attributes, uint16_t type, char *out, size_t size);
// Whether routes of that RTN_ type lead nowhere.
bool route_type_refuses(uint8_t type);
// Starts it with the fixed part.
void answer_begin(struct netlink_answer *answer, const void *fixed, size_t size);
void answer_add(struct netlink_answer *answer, uint16_t type, const void *value, size_t size);
void answer_add_u32(struct netlink_answer *answer, uint16_t type, uint32_t value);
void answer_add_u8(struct netlink_answer *answer, uint16_t type, uint8_t value);
void answer_add_string(struct netlink_answer *answer, uint16_t type, const char *string);
// Begins an attribute that holds those added until answer_end_nest is given what this returned.
size_t answer_nest(struct netlink_answer *answer, uint16_t type);
void answer_end_nest(struct netlink_answer *answer, size_t nest);

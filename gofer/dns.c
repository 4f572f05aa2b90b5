#include "gofer/dns.h"

#include <ctype.h>

enum {
	FLAG_RESPONSE = 0x8000,
	FLAG_OPCODE = 0x7800,
	FLAG_TRUNCATED = 0x0200,
	FLAG_WANTS_RECURSION = 0x0100,
	FLAG_CAN_RECURSE = 0x0080,
};

enum { LABEL_MAX = 63, CLASS_INTERNET = 1, TYPE_A = 1, TYPE_AAAA = 28, TYPE_OPT = 41 };

struct header {
	uint16_t flags, answers;
};

// A label may hold any byte. We refuse all that a host name cannot have, since a dot inside a label
// would make the name read as another.
static long parse_name(struct cursor *c, char name[static HOST_NAME_SIZE])
{
	for (size_t len = 0;;) {
		uint8_t label;
		TRY(cur_u8(c, &label));
		name[len] = 0;
		if (!label)
			return 0;
		if (label > LABEL_MAX || len + (len > 0) + label >= HOST_NAME_SIZE)
			return -EINVAL;
		if (len)
			name[len++] = '.';
		for (uint8_t byte; label; label--) {
			TRY(cur_u8(c, &byte));
			if (!isalnum(byte) && byte != '-' && byte != '_')
				return -EINVAL;
			name[len++] = (char)tolower(byte);
		}
	}
}

static long parse_head(struct cursor *c, struct header *header, struct dns_question *question)
{
	uint16_t questions, class;
	TRY(cur_be16(c, &question->id));
	TRY(cur_be16(c, &header->flags));
	TRY(cur_be16(c, &questions));
	TRY(cur_be16(c, &header->answers));
	TRY(cur_skip(c, 2 * sizeof(uint16_t)));
	TRY(parse_name(c, question->name));
	TRY(cur_be16(c, &question->type));
	TRY(cur_be16(c, &class));
	return questions == 1 && class == CLASS_INTERNET && !(header->flags & FLAG_OPCODE)
		       ? 0
		       : -EINVAL;
}

long dns_parse_query(struct cursor message, struct dns_question *out)
{
	struct header header;
	TRY(parse_head(&message, &header, out));
	// An OPT record (RFC 6891) begins with no name, its type and the size.
	uint8_t name;
	uint16_t type;
	if (cur_u8(&message, &name) < 0 || name || cur_be16(&message, &type) < 0 ||
	    type != TYPE_OPT || cur_be16(&message, &out->answer_max) < 0)
		out->answer_max = 0;
	return header.flags & FLAG_RESPONSE ? -EINVAL : 0;
}

static long put_head(struct writer *w, const struct dns_question *question, uint16_t flags,
		     uint16_t additional)
{
	const uint16_t words[] = { question->id, flags, 1, 0, 0, additional };
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		TRY(put_be16(w, words[i]));
	for (const char *label = question->name; *label;) {
		size_t len = strcspn(label, ".");
		TRY(put_u8(w, (uint8_t)len));
		TRY(put_bytes(w, label, len));
		label += len + (label[len] == '.');
	}
	TRY(put_u8(w, 0));
	TRY(put_be16(w, question->type));
	return put_be16(w, CLASS_INTERNET);
}

long dns_put_query(struct writer *w, const struct dns_question *question)
{
	TRY(put_head(w, question, FLAG_WANTS_RECURSION, question->answer_max > 0));
	if (!question->answer_max)
		return 0;
	// An OPT record with no flags and no options.
	TRY(put_u8(w, 0));
	TRY(put_be16(w, TYPE_OPT));
	TRY(put_be16(w, question->answer_max));
	TRY(put_be32(w, 0));
	return put_be16(w, 0);
}

long dns_put_failure(struct writer *w, const struct dns_question *question, enum dns_failure code)
{
	return put_head(w, question, FLAG_RESPONSE | FLAG_WANTS_RECURSION | FLAG_CAN_RECURSE | code,
			0);
}

static long skip_name(struct cursor *c)
{
	for (;;) {
		uint8_t label;
		TRY(cur_u8(c, &label));
		if (!label || label > LABEL_MAX) // the end, or a pointer to the rest
			return cur_skip(c, label ? 1 : 0);
		TRY(cur_skip(c, label));
	}
}

// The resolver has followed any aliases, so every address in the answer is the question's.
static long learn_record(struct net_policy *policy, const char *name, struct cursor *message)
{
	uint16_t type, len;
	struct cursor data;
	TRY(skip_name(message));
	TRY(cur_be16(message, &type));
	TRY(cur_skip(message, sizeof(uint16_t) + sizeof(uint32_t))); // class and lifetime
	TRY(cur_be16(message, &len));
	TRY(cur_split(message, len, &data));
	if ((type == TYPE_A && len == sizeof(struct in_addr)) ||
	    (type == TYPE_AAAA && len == sizeof(struct in6_addr))) {
		struct endpoint found = endpoint_of_ipv4(0, 0);
		TRY(cur_bytes(&data, found.address + sizeof found.address - len, len));
		net_policy_learn(policy, name, found.address, true);
	}
	return 0;
}

long dns_learn(struct net_policy *policy, struct cursor message)
{
	struct header header;
	struct dns_question question;
	TRY(parse_head(&message, &header, &question));
	for (; header.answers; header.answers--)
		if (learn_record(policy, question.name, &message) < 0)
			return header.flags & FLAG_TRUNCATED ? 0 : -EINVAL;
	return 0;
}

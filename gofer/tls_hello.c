#include "gofer/tls_hello.h"

enum { VERSION_FIRST = 0x0301, VERSION_LAST = 0x0304, CLIENT_HELLO = 1, RANDOM_SIZE = 32 };
enum { EXTENSION_SERVER_NAME = 0, NAME_TYPE_HOST = 0 };
enum { QUIC_LONG_HEADER = 0x80, QUIC_INITIAL_MIN = 1200, HTTPS_PORT = 443 };

bool tls_begins_record(struct cursor data, uint8_t type)
{
	uint8_t found;
	uint16_t version;
	return cur_u8(&data, &found) == 0 && found == type && cur_be16(&data, &version) == 0 &&
	       version >= VERSION_FIRST && version <= VERSION_LAST;
}

long tls_parse_record_header(struct cursor header, uint8_t *type, uint16_t *len)
{
	TRY(cur_u8(&header, type));
	TRY(cur_skip(&header, sizeof(uint16_t))); // the version
	return cur_be16(&header, len);
}

static long cur_vector8(struct cursor *c, struct cursor *out)
{
	uint8_t len;
	TRY(cur_u8(c, &len));
	return cur_split(c, len, out);
}

static long cur_vector16(struct cursor *c, struct cursor *out)
{
	uint16_t len;
	TRY(cur_be16(c, &len));
	return cur_split(c, len, out);
}

// Servers differ in which of several names they take, so there may be only one.
static long parse_name_list(struct cursor extension, struct cursor *out)
{
	struct cursor list;
	uint8_t type;
	TRY(cur_vector16(&extension, &list));
	TRY(cur_u8(&list, &type));
	TRY(cur_vector16(&list, out));
	return type == NAME_TYPE_HOST && !list.left && !extension.left ? 0 : -EINVAL;
}

static long search_extensions(struct cursor extensions, struct cursor *out)
{
	long result = -ENOENT;
	while (extensions.left) {
		uint16_t type;
		struct cursor extension;
		TRY(cur_be16(&extensions, &type));
		TRY(cur_vector16(&extensions, &extension));
		if (type == EXTENSION_SERVER_NAME)
			result = result == -ENOENT ? parse_name_list(extension, out) : -EINVAL;
	}
	return result;
}

long tls_find_server_name(struct cursor message, struct cursor *out)
{
	uint32_t header; // 8 bits of type and 24 of length
	if (cur_be32(&message, &header) < 0)
		return -EAGAIN;
	size_t len = header & 0xffffff;
	if (header >> 24 != CLIENT_HELLO || message.left > len)
		return -EINVAL;
	if (message.left < len)
		return -EAGAIN;
	struct cursor session, ciphers, compressions, extensions;
	TRY(cur_skip(&message, sizeof(uint16_t) + RANDOM_SIZE));
	TRY(cur_vector8(&message, &session));
	TRY(cur_vector16(&message, &ciphers));
	TRY(cur_vector8(&message, &compressions));
	if (!message.left)
		return -ENOENT;
	TRY(cur_vector16(&message, &extensions));
	TRY(cur_end(&message));
	return search_extensions(extensions, out);
}

bool tls_asks_for_retry(struct cursor answer)
{
	// The SHA-256 of "HelloRetryRequest".
	static const uint8_t retry[RANDOM_SIZE] = {
		0xcf, 0x21, 0xad, 0x74, 0xe5, 0x9a, 0x61, 0x11, 0xbe, 0x1d, 0x8c,
		0x02, 0x1e, 0x65, 0xb8, 0x91, 0xc2, 0xa2, 0x11, 0x16, 0x7a, 0xbb,
		0x8c, 0x5e, 0x07, 0x9e, 0x09, 0xe2, 0xc8, 0xa8, 0x33, 0x9c,
	};
	uint8_t random[RANDOM_SIZE];
	return cur_skip(&answer, TLS_RETRY_SIGNATURE - RANDOM_SIZE) == 0 &&
	       cur_bytes(&answer, random, sizeof random) == 0 &&
	       memcmp(random, retry, sizeof random) == 0;
}

// RTP packets begin with the same bit, so on ports other than 443 the version must be a known one.
bool quic_may_begin(struct cursor datagram, uint16_t port)
{
	uint8_t first;
	uint32_t version;
	if (datagram.left < QUIC_INITIAL_MIN || cur_u8(&datagram, &first) < 0 ||
	    !(first & QUIC_LONG_HEADER) || cur_be32(&datagram, &version) < 0)
		return false;
	// Versions 1 and 2, the drafts, Google's "Q0" and Meta's.
	return port == HTTPS_PORT || version == 1 || version == 0x6b3343cf ||
	       version >> 8 == 0xff0000 || version >> 16 == 0x5130 || version >> 8 == 0xfaceb0;
}

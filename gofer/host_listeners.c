// Trust: the host's tables have its connections too, of which the Sentry is told nothing.
#include "gofer/host_listeners.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/relay_protocol.h"

enum { LOCAL_COLUMN = 1, STATE_COLUMN = 3, INODE_COLUMN = 9, WORD_DIGITS = 8 };

static FILE *tables[2]; // IPv4's and IPv6's

long host_listeners_open(void)
{
	static char buffers[2][BUFSIZ]; // without one, stdio would ask for the file's attributes
	for (int i = 0; i < 2; i++)
		if ((tables[i] = fopen(i ? "/proc/self/net/tcp6" : "/proc/self/net/tcp", "re")))
			setbuffer(tables[i], buffers[i], BUFSIZ);
	return tables[0] ? 0 : -ENOENT;
}

// An address is printed as words of 32 bits, each in the host's byte order.
static struct relay_listener listener_of(const char *text, bool is_ipv6)
{
	struct relay_listener listener = { { [10] = 0xff, 0xff }, .is_ipv6 = is_ipv6 };
	for (size_t at = is_ipv6 ? 0 : 12; at < sizeof listener.address; at += sizeof(uint32_t)) {
		char digits[WORD_DIGITS + 1] = "";
		uint32_t word = (uint32_t)strtoul(memcpy(digits, text, WORD_DIGITS), NULL, 16);
		memcpy(listener.address + at, &word, sizeof word);
		text += WORD_DIGITS;
	}
	listener.port = (uint16_t)strtoul(text + 1, NULL, 16);
	return listener;
}

long host_listeners_put(bool (*is_ours)(uint64_t inode), struct writer *out)
{
	if (!tables[0])
		return -ENETUNREACH;
	size_t count = 0;
	for (int i = 0; i < 2 && tables[i]; i++) {
		char line[256];
		fflush(tables[i]); // so that the host is asked again
		if (fseek(tables[i], 0, SEEK_SET) < 0 || !fgets(line, sizeof line, tables[i]))
			return -EIO;
		while (count < RELAY_LISTENERS_MAX && fgets(line, sizeof line, tables[i])) {
			char *columns[INODE_COLUMN + 1], *rest = line;
			for (size_t n = 0; n < ARRAY_SIZE(columns); n++)
				columns[n] = strtok_r(rest, " ", &rest) ?: "";
			if (strtol(columns[STATE_COLUMN], NULL, 16) != TCP_LISTEN)
				break; // listeners come first
			if (is_ours(strtoul(columns[INODE_COLUMN], NULL, 10)))
				continue;
			struct relay_listener listener = listener_of(columns[LOCAL_COLUMN], i);
			TRY(put_bytes(out, &listener, sizeof listener));
			count++;
		}
	}
	return 0;
}

// The control socket, both ways. The first byte picks a spec for the Sentry to decode, or messages
// from a Sentry that has fallen.
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/core/stand_in.h"
#include "tests/fuzz/parsers/input.h"

enum kind { CONTAINER, PROCESS, LINK, MESSAGES, KINDS };

union spec {
	struct container_spec container;
	struct process_spec process;
	struct link_spec link;
};

static long code(enum kind kind, struct spec_bytes *bytes, union spec *spec)
{
	return kind == CONTAINER ? container_spec_code(bytes, &spec->container)
	       : kind == PROCESS ? process_spec_code(bytes, &spec->process)
				 : link_spec_code(bytes, &spec->link);
}

// Encoding it again follows every pointer that decoding gave.
static void decode(enum kind kind, struct cursor input)
{
	SPEC_BYTES(given);
	SPEC_BYTES(again);
	union spec spec = { 0 };
	uint32_t version = SPEC_VERSION;
	text_append(&given.text, &version, sizeof version);
	text_append(&given.text, input.at, input.left);
	if (code(kind, &given, &spec) == 0)
		REQUIRE(code(kind, &again, &spec) == 0 && again.text.len <= given.text.len);
}

static void listen_to_sentry(struct cursor input)
{
	int ends[2];
	REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
	OWNED_FD ours = { ends[0] };
	OWNED_FD sentry = { ends[1] };
	for (int i = 0; input.left && i < STEPS_MAX; i++) {
		struct cursor message = take_chunk(&input);
		IGNORE(send(sentry.raw, message.at, message.left, MSG_DONTWAIT));
	}
	REQUIRE(shutdown(sentry.raw, SHUT_WR) == 0);
	struct stand_in stand_in = { "program", { .rpc = ours }, .for_engine = true };
	while (stand_in_sync(&stand_in) != -EPIPE)
		continue;
	REQUIRE(stand_in.status >= 0 && stand_in.status <= UINT8_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	log_set_sink(require_escaped); // the Sentry may say anything, even that a CHECK failed
	struct cursor input = cursor_of(data, size);
	enum kind kind = take_below(&input, KINDS);
	if (kind == MESSAGES)
		listen_to_sentry(input);
	else
		decode(kind, input);
	return 0;
}

#include "sentry/boot/rpc.h"

#include "base/gofer_protocol.h"

enum { HEADER_SIZE = offsetof(struct rpc_message, text) };

void rpc_send_all(hostfd rpc, enum rpc_kind kind, int value, const char *text, hostfd passed)
{
	int32_t header[] = { (int32_t)kind, value };
	struct iovec parts[] = { { header, sizeof header },
				 { (char *)text, MIN(strlen(text), (size_t)RPC_TEXT_MAX - 1) } };
	IGNORE(gofer_send(rpc, parts, ARRAY_SIZE(parts), passed));
}

void rpc_send(hostfd rpc, enum rpc_kind kind, int value)
{
	rpc_send_all(rpc, kind, value, "", HOSTFD_NONE);
}

void rpc_send_descriptor(hostfd rpc, enum rpc_kind kind, int value, hostfd passed)
{
	rpc_send_all(rpc, kind, value, "", passed);
}

void rpc_send_text(hostfd rpc, enum rpc_kind kind, int value, const char *text)
{
	rpc_send_all(rpc, kind, value, text, HOSTFD_NONE);
}

long rpc_receive(hostfd rpc, struct rpc_message *out, hostfd *passed)
{
	OWNED_FD fd = HOSTFD_NONE;
	struct iovec whole = { out, sizeof *out - 1 };
	long len;
	do // A reset means that it left ours unread, and what it sent before is still to come.
		len = gofer_receive(rpc, &whole, 1, &fd);
	while (len == -EINTR || len == -ECONNRESET);
	if (len < HEADER_SIZE)
		return -EPIPE;
	out->text[len - HEADER_SIZE] = '\0';
	if (passed)
		*passed = hostfd_move(&fd);
	return 0;
}

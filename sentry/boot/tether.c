#include "sentry/boot/tether.h"

#include "base/gofer_protocol.h"

enum { HEADER_SIZE = offsetof(struct tether_message, text) };

static void send_message(hostfd tether, enum tether_kind kind, int value, const char *text,
			 hostfd passed)
{
	int32_t header[] = { (int32_t)kind, value };
	struct iovec parts[] = { { header, sizeof header },
				 { (char *)text, MIN(strlen(text), (size_t)TETHER_TEXT_MAX - 1) } };
	IGNORE(gofer_send(tether, parts, ARRAY_SIZE(parts), passed));
}

void tether_send(hostfd tether, enum tether_kind kind, int value)
{
	send_message(tether, kind, value, "", HOSTFD_NONE);
}

void tether_send_descriptor(hostfd tether, enum tether_kind kind, int value, hostfd passed)
{
	send_message(tether, kind, value, "", passed);
}

void tether_send_text(hostfd tether, enum tether_kind kind, int value, const char *text)
{
	send_message(tether, kind, value, text, HOSTFD_NONE);
}

void tether_send_named(hostfd tether, enum tether_kind kind, hostfd passed, const char *name)
{
	send_message(tether, kind, 0, name, passed);
}

long tether_receive(hostfd tether, struct tether_message *out, hostfd *passed)
{
	OWNED_FD fd = HOSTFD_NONE;
	struct iovec whole = { out, sizeof *out - 1 };
	long len;
	do // A reset means that it left ours unread, and what it sent before is still to come.
		len = gofer_receive(tether, &whole, 1, &fd);
	while (len == -EINTR || len == -ECONNRESET);
	if (len < HEADER_SIZE)
		return -EPIPE;
	out->text[len - HEADER_SIZE] = '\0';
	if (passed)
		*passed = hostfd_move(&fd);
	return 0;
}

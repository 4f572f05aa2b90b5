#include "gofer/steering.h"

#include <string.h>
#include <sys/epoll.h>

#include "base/journal.h"
#include "base/poller.h"
#include "gofer/relay.h"

struct header {
	uint32_t kind, value;
};

long steering_ask(hostfd socket, enum steering_kind kind, uint32_t value, const char *text,
		  hostfd passed)
{
	struct header header = { kind, value };
	struct iovec parts[] = { { &header, sizeof header }, { (char *)text, strlen(text) } };
	if (parts[1].iov_len > STEERING_TEXT_MAX)
		return -E2BIG;
	TRY(gofer_send(socket, parts, ARRAY_SIZE(parts), passed));
	int32_t result = 0;
	OWNED_FD unwanted = HOSTFD_NONE;
	long len = gofer_receive(socket, &(struct iovec){ &result, sizeof result }, 1, &unwanted);
	return len == sizeof result ? MAX(MIN(result, 0), -ERRNO_MAX) : -ENOTCONN;
}

static long obey(struct header header, const char *text, hostfd *passed)
{
	switch (header.kind) {
	case STEERING_WATCH:
		return journal_start(header.value, hostfd_move(passed));
	case STEERING_UNWATCH:
		journal_stop(header.value);
		return 0;
	case STEERING_RULES:
		return relay_change_rules(header.value, text, hostfd_move(passed));
	default:
		return -EINVAL;
	}
}

static void request_ready(struct poller_watch *watch, uint32_t events)
{
	static char text[STEERING_TEXT_MAX + 1];
	struct header header;
	struct iovec parts[] = { { &header, sizeof header }, { text, STEERING_TEXT_MAX } };
	OWNED_FD passed = HOSTFD_NONE;
	long len = gofer_receive(watch->fd, parts, ARRAY_SIZE(parts), &passed);
	if (len < (long)sizeof header && len != -EMFILE) {
		poller_remove(watch);
		return;
	}
	text[len < 0 ? 0 : (size_t)len - sizeof header] = '\0';
	int32_t result = (int32_t)(len < 0 ? len : obey(header, text, &passed));
	IGNORE(gofer_send(watch->fd, &(struct iovec){ &result, sizeof result }, 1, HOSTFD_NONE));
}

long steering_start(hostfd socket)
{
	static struct poller_watch watch = { .ready = request_ready };
	watch.fd = socket;
	return poller_add(&watch, EPOLLIN);
}

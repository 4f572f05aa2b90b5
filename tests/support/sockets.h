// What the guest tests of sockets share.
#pragma once

#include <arpa/inet.h>
#include <netdb.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/support/guest.h"

static inline int close_all(void **state)
{
	closefrom(3);
	return 0;
}

// A test that need not close its descriptors.
#define TEST(test) cmocka_unit_test_teardown(test, close_all)

static inline void set_option(int fd, int level, int name, int value)
{
	assert_ok(setsockopt(fd, level, name, &value, sizeof value));
}

static inline int get_option(int fd, int level, int name)
{
	int value = -1;
	socklen_t len = sizeof value;
	assert_ok(getsockopt(fd, level, name, &value, &len));
	return value;
}

static inline int ioctl_count(int fd, unsigned request)
{
	int count = -1;
	assert_ok(ioctl(fd, request, &count));
	return count;
}

union ip_name {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

// `port` is in network order, as port_of gives it.
static inline union ip_name ip_name(const char *text, in_port_t port)
{
	union ip_name name = { .in6 = { strchr(text, ':') ? AF_INET6 : AF_INET, port } };
	void *address =
		name.any.sa_family == AF_INET ? (void *)&name.in.sin_addr : &name.in6.sin6_addr;
	assert_int_equal(inet_pton(name.any.sa_family, text, address), 1);
	return name;
}

static inline const char *ip_text(const void *address)
{
	static char text[INET6_ADDRSTRLEN];
	assert_int_equal(getnameinfo(address, sizeof(union ip_name), text, sizeof text, NULL, 0,
				     NI_NUMERICHOST),
			 0);
	return text;
}

static inline union ip_name name_of(int fd)
{
	union ip_name name;
	assert_ok(getsockname(fd, &name.any, &(socklen_t){ sizeof name }));
	return name;
}

static inline in_port_t port_of(int fd)
{
	return name_of(fd).in.sin_port;
}

static inline int bind_to(int fd, const char *text, in_port_t port)
{
	union ip_name name = ip_name(text, port);
	return bind(fd, &name.any, sizeof name);
}

static inline int connect_to(int fd, const char *text, in_port_t port)
{
	union ip_name name = ip_name(text, port);
	return connect(fd, &name.any, sizeof name);
}

// Of the family that `text` is written in.
static inline int socket_for(const char *text, int type)
{
	return (int)assert_ok(socket(ip_name(text, 0).any.sa_family, type, 0));
}

static inline int socket_at(const char *text, int type)
{
	int fd = socket_for(text, type);
	assert_ok(bind_to(fd, text, 0));
	return fd;
}

// What holds once one of `awaited` does, or now if that is 0.
static inline int events_of(int fd, short awaited)
{
	struct pollfd entry = { fd, awaited, 0 };
	if (awaited)
		assert_int_equal(poll(&entry, 1, 10000), 1);
	entry.events = POLLIN | POLLOUT | POLLPRI | POLLRDHUP;
	assert_ok(poll(&entry, 1, 0));
	return entry.revents;
}

static inline void send_text(int fd, const char *text)
{
	assert_int_equal(send(fd, text, strlen(text), 0), strlen(text));
}

// What one receive gives, in a buffer that the next call reuses.
static inline const char *receive_text(int fd, int flags)
{
	static char text[256];
	text[assert_ok(recv(fd, text, sizeof text - 1, flags))] = '\0';
	return text;
}

// A message header with room for a little data and control data.
struct envelope {
	struct msghdr header;
	struct iovec vector;
	struct sockaddr_storage name;
	char data[256];
	_Alignas(struct cmsghdr) char control[512];
};

static inline long receive_envelope(int fd, struct envelope *e, size_t control_room, int flags)
{
	memset(e, 0, sizeof *e);
	e->vector = (struct iovec){ e->data, sizeof e->data - 1 };
	e->header = (struct msghdr){ &e->name, sizeof e->name, &e->vector,
				     1,	       e->control,     control_room };
	return recvmsg(fd, &e->header, flags);
}

// Copies out the control message of this kind, which must be there and of this size.
static inline void take_control(struct envelope *e, int level, int type, void *out, size_t size)
{
	for (struct cmsghdr *c = CMSG_FIRSTHDR(&e->header); c; c = CMSG_NXTHDR(&e->header, c))
		if (c->cmsg_level == level && c->cmsg_type == type) {
			assert_int_equal(c->cmsg_len, CMSG_LEN(size));
			memcpy(out, CMSG_DATA(c), size);
			return;
		}
	fail_msg("no control message %d/%d", level, type);
}

static inline long send_with_control(int fd, const char *text, int level, int type,
				     const void *value, size_t size)
{
	struct envelope e = { .vector = { (char *)text, strlen(text) } };
	e.header = (struct msghdr){ NULL, 0, &e.vector, 1, e.control, CMSG_SPACE(size) };
	struct cmsghdr *c = CMSG_FIRSTHDR(&e.header);
	*c = (struct cmsghdr){ CMSG_LEN(size), level, type };
	memcpy(CMSG_DATA(c), value, size);
	return sendmsg(fd, &e.header, 0);
}

// Moves a pattern from a child's `from` to our `to`, in pieces of changing sizes.
static inline void assert_stream_is_faithful(int from, int to, size_t total)
{
	static unsigned char pattern[251 + (300 << 10)], got[200 << 10];
	for (size_t i = 0; i < sizeof pattern; i++)
		pattern[i] = i % 251;
	pid_t child = fork_child();
	if (!child) {
		for (size_t at = 0, step = 1; at < total; step = step * 7 % (300 << 10)) {
			size_t len = step < total - at ? step : total - at;
			assert_int_equal(write(from, pattern + at % 251, len), len);
			at += len;
		}
		assert_ok(shutdown(from, SHUT_WR));
		_exit(0);
	}
	size_t at = 0;
	for (size_t step = 1, len; (len = assert_ok(read(to, got, step))); at += len) {
		assert_int_equal(memcmp(got, pattern + at % 251, len), 0);
		step = step * 11 % sizeof got;
	}
	assert_int_equal(at, total);
	assert_exits(child, 0);
}

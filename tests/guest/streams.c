// Reads of a socket, sends and calls of epoll_ctl that a stub answers alone are as Linux's.

#include <fcntl.h>
#include <linux/futex.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "tests/support/answered.h"
#include "tests/support/sockets.h"

static int client, server, poller;

static int control(int operation, int fd, uint32_t events)
{
	return epoll_ctl(poller, operation, fd, &(struct epoll_event){ events, { .fd = fd } });
}

static uint32_t polled(int timeout_ms)
{
	struct epoll_event event = { 0 };
	assert_ok(epoll_wait(poller, &event, 1, timeout_ms));
	return event.events;
}

// The server's end does not block, and is in the poller.
static int connect_pair(void **state)
{
	int listener = socket_at("127.0.0.1", SOCK_STREAM);
	assert_ok(listen(listener, 1));
	client = socket_for("127.0.0.1", SOCK_STREAM);
	set_option(client, IPPROTO_TCP, TCP_NODELAY, 1);
	assert_ok(connect_to(client, "127.0.0.1", port_of(listener)));
	server = (int)assert_ok(accept4(listener, NULL, NULL, SOCK_NONBLOCK));
	poller = (int)assert_ok(epoll_create1(0));
	assert_ok(control(EPOLL_CTL_ADD, server, EPOLLIN));
	for (int i = 0; i < 16; i++)
		assert_ok(control(EPOLL_CTL_MOD, server, EPOLLIN));
	return 0;
}

static void deliver(const char *text)
{
	send_text(client, text);
	assert_int_equal(polled(-1), EPOLLIN);
}

static void data_comes_with_the_event(void **state)
{
	char bytes[16] = "";
	deliver("request");
	assert_int_equal(ANSWERED(read(server, bytes, 3)), 3);
	assert_int_equal(ANSWERED(recv(server, bytes + 3, 12, 0)), 4);
	assert_string_equal(bytes, "request");
	assert_errno(ANSWERED(read(server, bytes, 1)), EAGAIN);
	assert_int_equal(polled(0), 0);
	assert_ok(shutdown(client, SHUT_WR));
	assert_int_equal(polled(-1), EPOLLIN);
	assert_int_equal(ANSWERED(read(server, bytes, 1)), 0);
}

static void an_arrival_is_seen_at_once(void **state)
{
	char bytes[16] = "";
	send_text(server, "hello");
	assert_errno(ANSWERED(read(server, bytes, 1)), EAGAIN);
	deliver("one");
	send_text(client, "two");
	while (ioctl_count(client, SIOCOUTQ))
		continue;
	assert_int_equal(read(server, bytes, sizeof bytes), 6);
	assert_string_equal(bytes, "onetwo");
}

static void expect_the_rest(void)
{
	assert_string_equal(receive_text(server, 0), "ef");
}

static void what_was_read_is_gone_for_everyone(void **state)
{
	char bytes[2];
	deliver("abcdef");
	assert_int_equal(ANSWERED(read(server, bytes, 2)), 2);
	assert_int_equal(ioctl_count(server, FIONREAD), 4);
	assert_int_equal(ANSWERED(read(server, bytes, 2)), 2);
	assert_in_child(expect_the_rest);
	assert_errno(read(server, bytes, 2), EAGAIN);
}

static void a_close_after_the_last_read_is_no_reset(void **state)
{
	char bytes[8];
	deliver("bye");
	assert_int_equal(ANSWERED(read(server, bytes, sizeof bytes)), 3);
	assert_ok(dup2(poller, server));
	assert_int_equal(read(client, bytes, sizeof bytes), 0);
}

static void controls_take_effect_in_order(void **state)
{
	assert_errno(ANSWERED(control(EPOLL_CTL_ADD, server, EPOLLIN)), EEXIST);
	assert_int_equal(ANSWERED(control(EPOLL_CTL_DEL, server, 0)), 0);
	assert_errno(ANSWERED(control(EPOLL_CTL_MOD, server, EPOLLIN)), ENOENT);
	assert_int_equal(ANSWERED(control(EPOLL_CTL_ADD, server, EPOLLIN)), 0);
	assert_int_equal(ANSWERED(control(EPOLL_CTL_MOD, server, EPOLLOUT)), 0);
	assert_int_equal(polled(0), EPOLLOUT);
	for (int i = 0; i < 5 * OUTBOX_SIZE + 1; i++)
		assert_ok(control(i % 2 ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, server, EPOLLOUT));
	assert_int_equal(polled(0), 0);
	assert_int_equal(ANSWERED(control(EPOLL_CTL_ADD, server, EPOLLPRI)), 0);
	char path[64];
	snprintf(path, sizeof path, "/proc/self/fdinfo/%d", poller);
	assert_non_null(strstr(read_file(path), "events:       1a"));
}

static void remove_server(void)
{
	assert_ok(control(EPOLL_CTL_DEL, server, 0));
}

static void a_childs_control_counts_too(void **state)
{
	assert_in_child(remove_server);
	assert_int_equal(polled(0), 0);
	assert_ok(control(EPOLL_CTL_ADD, server, EPOLLOUT));
	assert_int_equal(polled(0), EPOLLOUT);
}

enum { ROUNDS = 2000 };
static _Atomic int rounds_heard;

static void *hear_each_round(void *unused)
{
	for (int i = 0; i < ROUNDS; i++) {
		assert_int_equal(polled(-1), EPOLLOUT);
		rounds_heard++;
		syscall(SYS_futex, &rounds_heard, FUTEX_WAKE_PRIVATE, 1);
	}
	return NULL;
}

static void a_control_wakes_a_thread_that_waits(void **state)
{
	pthread_t thread;
	assert_int_equal(pthread_create(&thread, NULL, hear_each_round, NULL), 0);
	for (int i = 0; i < ROUNDS; i++) {
		assert_ok(control(EPOLL_CTL_MOD, server, EPOLLOUT | EPOLLONESHOT));
		while (rounds_heard == i) // a wait that does not cross
			syscall(SYS_futex, &rounds_heard, FUTEX_WAIT_PRIVATE, i, NULL);
	}
	assert_int_equal(pthread_join(thread, NULL), 0);
}

static _Atomic uint64_t sum_read;

static void *read_to_the_end(void *unused)
{
	for (;;) {
		unsigned char bytes[3];
		long count = read(server, bytes, sizeof bytes);
		if (!count)
			return NULL;
		if (count < 0)
			polled(-1);
		for (long i = 0; i < count; i++)
			sum_read += bytes[i];
	}
}

static void threads_read_each_byte_once(void **state)
{
	pthread_t threads[3];
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		assert_int_equal(pthread_create(&threads[i], NULL, read_to_the_end, NULL), 0);
	uint64_t sum = 0;
	for (int i = 0; i < ROUNDS; i++) {
		unsigned char bytes[8];
		memset(bytes, i % 251, sizeof bytes);
		sum += sizeof bytes * bytes[0];
		assert_int_equal(write(client, bytes, sizeof bytes), sizeof bytes);
	}
	assert_ok(shutdown(client, SHUT_WR));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		assert_int_equal(pthread_join(threads[i], NULL), 0);
	assert_int_equal(sum_read, sum);
}

// Sends a byte as a thread whose sends are prompt, however slow this machine is.
static bool sends_alone(void)
{
	if (own_stub_thread()) {
		WRITE_ONCE(own_stub_thread()->sent_at, 0);
		WRITE_ONCE(own_stub_thread()->slot->answers.prompt_sends, PROMPT_SENDS);
	}
	uint64_t before = calls_answered_when_cool();
	assert_int_equal(write(client, "x", 1), 1);
	return !fast_path_is_on() || calls_answered() != before;
}

// Credit comes only with frequent sends. This reads all but the first that had it.
static void send_one_alone(void)
{
	for (int tries = 0; !sends_alone(); tries++) {
		assert_true(tries < 100000);
		assert_int_equal(polled(-1), EPOLLIN);
		assert_int_equal(read(server, &(char){ 0 }, 1), 1);
	}
}

static void sends_keep_their_order(void **state)
{
	char bytes[16] = "";
	send_one_alone();
	assert_int_equal(writev(client, (struct iovec[]){ { "a", 1 }, { "bc", 2 } }, 2), 3);
	assert_int_equal(send(client, "d", 1, MSG_NOSIGNAL), 1);
	assert_ok(close(client));
	assert_ok(fcntl(server, F_SETFL, 0));
	assert_int_equal(recv(server, bytes, sizeof bytes, MSG_WAITALL), 5);
	assert_string_equal(bytes, "xabcd");
}

// As another thread does, if the socket changes before it has spent the credit.
static bool leaves_a_void_send(void)
{
	uint64_t word = published->fds[client].word, number = published->streams.written;
	if (!(fd_position(word) & STREAM_MAY_SEND))
		return false;
	published->outbox_data[number % OUTBOX_SIZE][0] = 'v';
	published->outbox[number % OUTBOX_SIZE] = (struct outbox_entry){
		OUTBOX_SEND,
		{ client, (uint32_t)fd_serial(word) },
		.send = { 1, (uint32_t)(published->fds[client].view / ONE_FILLING) },
	};
	published->streams.written++;
	return true;
}

static void a_void_send_does_not_take_the_place_of_the_next(void **state)
{
	bool was_left = false;
	for (int tries = 0; !was_left; tries++) {
		char byte;
		assert_true(tries < 100000);
		was_left = !fast_path_is_on() || leaves_a_void_send();
		sends_alone();
		assert_int_equal(polled(-1), EPOLLIN);
		assert_int_equal(read(server, &byte, 1), 1);
		assert_int_equal(byte, 'x');
	}
}

static void the_sender_can_read_its_send_at_once(void **state)
{
	char bytes[2];
	send_one_alone();
	if (!fast_path_is_on()) // Linux may leave the delivery to another CPU
		polled(-1);
	assert_int_equal(read(server, bytes, sizeof bytes), 1);
}

static void *count_to_the_end(void *count)
{
	while (assert_ok(read(server, &(char){ 0 }, 1)))
		++*(_Atomic int *)count;
	return NULL;
}

static void a_send_arrives_while_its_sender_computes(void **state)
{
	_Atomic int heard = 0;
	int sent = 1;
	pthread_t thread;
	assert_ok(fcntl(server, F_SETFL, 0));
	assert_int_equal(pthread_create(&thread, NULL, count_to_the_end, &heard), 0);
	while (!sends_alone())
		assert_true(++sent < 100000);
	while (heard != sent)
		continue;
	assert_ok(shutdown(client, SHUT_WR));
	assert_int_equal(pthread_join(thread, NULL), 0);
}

static void a_send_after_a_reset_fails(void **state)
{
	send_one_alone();
	assert_int_equal(polled(-1), EPOLLIN);
	assert_ok(close(server));
	assert_int_equal(poll(&(struct pollfd){ client, 0 }, 1, -1), 1);
	assert_errno(send(client, "x", 1, MSG_NOSIGNAL), ECONNRESET);
	assert_errno(send(client, "x", 1, MSG_NOSIGNAL), EPIPE);
}

static void sends_stop_when_the_buffers_are_full(void **state)
{
	char bytes[1000] = "";
	long sent = 0, count;
	set_option(client, SOL_SOCKET, SO_SNDBUF, 32 << 10);
	send_one_alone();
	while ((count = send(client, bytes, sizeof bytes, MSG_DONTWAIT)) > 0)
		sent += count;
	assert_errno(count, EAGAIN);
	assert_ok(shutdown(client, SHUT_WR));
	assert_ok(fcntl(server, F_SETFL, 0));
	while ((count = assert_ok(read(server, bytes, sizeof bytes))))
		sent -= count;
	assert_int_equal(sent, -1);
}

static void a_socket_blocks_as_it_was_last_told(void **state)
{
	assert_int_equal(ANSWERED(fcntl(server, F_GETFL)), O_RDWR | O_NONBLOCK);
	assert_int_equal(ANSWERED(fcntl(server, F_SETFL, 0)), 0);
	assert_int_equal(fcntl((int)assert_ok(dup(server)), F_GETFL), O_RDWR);
	int fresh = socket_for("127.0.0.1", SOCK_DGRAM);
	assert_int_equal(ANSWERED(ioctl(fresh, FIONBIO, &(int){ 1 })), 0);
	assert_errno(read(fresh, &(char){ 0 }, 1), EAGAIN);
}

#define CONNECTED(test) cmocka_unit_test_setup_teardown(test, connect_pair, close_all)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CONNECTED(data_comes_with_the_event),
		CONNECTED(an_arrival_is_seen_at_once),
		CONNECTED(what_was_read_is_gone_for_everyone),
		CONNECTED(a_close_after_the_last_read_is_no_reset),
		CONNECTED(controls_take_effect_in_order),
		CONNECTED(a_childs_control_counts_too),
		CONNECTED(a_control_wakes_a_thread_that_waits),
		CONNECTED(threads_read_each_byte_once),
		CONNECTED(sends_keep_their_order),
		CONNECTED(a_void_send_does_not_take_the_place_of_the_next),
		CONNECTED(the_sender_can_read_its_send_at_once),
		CONNECTED(a_send_arrives_while_its_sender_computes),
		CONNECTED(a_send_after_a_reset_fails),
		CONNECTED(sends_stop_when_the_buffers_are_full),
		CONNECTED(a_socket_blocks_as_it_was_last_told),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

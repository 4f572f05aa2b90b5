#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <time.h>

#include "tests/support/sockets.h"

#define LOOPBACK "127.0.0.1"

static int listener, client, server;

static void connect_pair(const char *address)
{
	listener = socket_at(address, SOCK_STREAM);
	assert_ok(listen(listener, 8));
	client = socket_for(address, SOCK_STREAM);
	assert_ok(connect_to(client, address, port_of(listener)));
	server = assert_ok(accept(listener, NULL, NULL));
}

static void stream_keeps_every_byte(void **state)
{
	connect_pair(LOOPBACK);
	assert_stream_is_faithful(client, server, 32 << 20);
	connect_pair("::1");
	assert_stream_is_faithful(server, client, 4 << 20);
}

static void small_buffers_keep_every_byte(void **state)
{
	listener = socket_at(LOOPBACK, SOCK_STREAM);
	set_option(listener, SOL_SOCKET, SO_RCVBUF, 8192);
	assert_ok(listen(listener, 1));
	client = socket_for(LOOPBACK, SOCK_STREAM);
	set_option(client, SOL_SOCKET, SO_SNDBUF, 16384);
	assert_int_equal(get_option(client, SOL_SOCKET, SO_SNDBUF), 32768);
	assert_ok(connect_to(client, LOOPBACK, port_of(listener)));
	assert_stream_is_faithful(client, assert_ok(accept(listener, NULL, NULL)), 256 << 10);
}

static void unconnected_socket_refuses_traffic(void **state)
{
	int fd = socket_for(LOOPBACK, SOCK_STREAM);
	union ip_name name;
	assert_int_equal(events_of(fd, 0), POLLOUT | POLLHUP);
	assert_errno(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
	assert_errno(recv(fd, &name, 1, 0), ENOTCONN);
	assert_errno(getpeername(fd, &name.any, &(socklen_t){ sizeof name }), ENOTCONN);
	assert_errno(shutdown(fd, SHUT_WR), ENOTCONN);
	assert_errno(accept(fd, NULL, NULL), EINVAL);
	assert_errno(socket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EPROTONOSUPPORT);
}

static void a_refused_shutdown_still_binds_the_connection_after_it(void **state)
{
	listener = socket_at(LOOPBACK, SOCK_STREAM);
	assert_ok(listen(listener, 1));
	client = socket_for(LOOPBACK, SOCK_STREAM);
	assert_errno(shutdown(client, SHUT_WR), ENOTCONN);
	assert_ok(connect_to(client, LOOPBACK, port_of(listener)));
	assert_errno(send(client, "x", 1, MSG_NOSIGNAL), EPIPE);
	server = assert_ok(accept(listener, NULL, NULL));
	assert_int_equal(events_of(server, 0), POLLOUT);
	assert_ok(close(client));
	assert_int_equal(recv(server, &(char){ 0 }, 1, 0), 0);
}

static void a_bind_that_fails_forgets_the_address(void **state)
{
	listener = socket_at("127.0.0.1", SOCK_STREAM);
	client = socket_for("127.0.0.1", SOCK_STREAM);
	set_option(client, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
	assert_ok(bind_to(client, "127.0.0.1", 0));
	assert_errno(bind_to(client, "127.0.0.1", port_of(listener)), EADDRINUSE);
	union ip_name name = name_of(client);
	assert_string_equal(ip_text(&name), "0.0.0.0");
}

static void connect_reports_its_outcome_once(void **state)
{
	listener = socket_at(LOOPBACK, SOCK_STREAM);
	client = socket_for(LOOPBACK, SOCK_STREAM);
	assert_errno(connect_to(client, LOOPBACK, port_of(listener)), ECONNREFUSED);
	int eager = socket_for(LOOPBACK, SOCK_STREAM | SOCK_NONBLOCK);
	assert_errno(connect_to(eager, LOOPBACK, port_of(listener)), EINPROGRESS);
	assert_int_equal(events_of(eager, POLLOUT),
			 POLLIN | POLLOUT | POLLERR | POLLHUP | POLLRDHUP);
	assert_int_equal(get_option(eager, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
	assert_int_equal(get_option(eager, SOL_SOCKET, SO_ERROR), 0);
	assert_ok(listen(listener, 1));
	assert_ok(fcntl(client, F_SETFL, O_NONBLOCK));
	assert_errno(connect_to(client, LOOPBACK, port_of(listener)), EINPROGRESS);
	assert_int_equal(events_of(client, POLLOUT), POLLOUT);
	assert_ok(connect_to(client, LOOPBACK, port_of(listener)));
	assert_errno(connect_to(client, LOOPBACK, port_of(listener)), EISCONN);
}

static void half_close_leaves_the_other_way_open(void **state)
{
	connect_pair(LOOPBACK);
	send_text(client, "request");
	assert_ok(shutdown(client, SHUT_WR));
	assert_int_equal(events_of(server, POLLRDHUP), POLLIN | POLLOUT | POLLRDHUP);
	assert_int_equal(ioctl_count(server, FIONREAD), 7);
	assert_string_equal(receive_text(server, MSG_PEEK), "request");
	assert_string_equal(receive_text(server, 0), "request");
	assert_string_equal(receive_text(server, 0), "");
	send_text(server, "reply");
	close(server);
	assert_int_equal(events_of(client, POLLHUP), POLLIN | POLLOUT | POLLRDHUP | POLLHUP);
	assert_string_equal(receive_text(client, 0), "reply");
	assert_string_equal(receive_text(client, 0), "");
}

static void closing_with_unread_data_resets(void **state)
{
	connect_pair(LOOPBACK);
	send_text(client, "unread");
	events_of(server, POLLIN);
	close(server);
	assert_int_equal(events_of(client, POLLHUP),
			 POLLIN | POLLOUT | POLLRDHUP | POLLHUP | POLLERR);
	assert_errno(recv(client, &(char){ 0 }, 1, 0), ECONNRESET);
	assert_errno(send(client, "x", 1, MSG_NOSIGNAL), EPIPE);
}

static void writing_to_a_closed_peer_breaks_the_pipe(void **state)
{
	connect_pair(LOOPBACK);
	close(server);
	events_of(client, POLLRDHUP);
	send_text(client, "x");
	events_of(client, POLLHUP);
	assert_errno(send(client, "x", 1, MSG_NOSIGNAL), EPIPE);
}

static void zero_linger_resets(void **state)
{
	connect_pair(LOOPBACK);
	assert_ok(setsockopt(server, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, 8));
	close(server);
	assert_errno(recv(client, &(char){ 0 }, 1, 0), ECONNRESET);
}

// The server reads nothing, so the client's data cannot all leave. Gives how much was sent.
static long fill_and_linger(int seconds)
{
	static const char block[4096];
	long total = 0;
	connect_pair(LOOPBACK);
	set_option(client, SOL_SOCKET, SO_SNDBUF, 1 << 20);
	for (long sent; (sent = send(client, block, sizeof block, MSG_DONTWAIT)) > 0;)
		total += sent;
	assert_ok(setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, seconds }, 8));
	return total;
}

static long read_to_the_end(int fd)
{
	static char block[65536];
	long total = 0;
	for (long got; (got = assert_ok(read(fd, block, sizeof block)));)
		total += got;
	return total;
}

static void close_lingers_until_its_time_is_up(void **state)
{
	skip_if_restored("a freeze ends the wait, as it does on Linux");
	long sent = fill_and_linger(1);
	struct timespec before, after;
	clock_gettime(CLOCK_MONOTONIC, &before);
	assert_ok(close(client));
	clock_gettime(CLOCK_MONOTONIC, &after);
	assert_true((after.tv_sec - before.tv_sec) * 1000 +
			    (after.tv_nsec - before.tv_nsec) / 1000000 >
		    900);
	assert_int_equal(read_to_the_end(server), sent);
}

static void close_lingers_only_until_the_data_is_taken(void **state)
{
	int gate[2];
	long sent = fill_and_linger(100000);
	assert_ok(pipe(gate));
	pid_t reader = assert_ok(fork());
	if (reader == 0) {
		close(client);
		close(gate[1]);
		_exit(read_to_the_end(server) != sent);
	}
	close(gate[1]);
	assert_int_equal(read_to_the_end(gate[0]), 0);
	assert_ok(close(client));
	int status;
	assert_ok(waitpid(reader, &status, 0));
	assert_int_equal(status, 0);
}

static void exit_with_data_unsent(void)
{
	fill_and_linger(100000);
	// In whichever order they are closed, the server cannot end the wait with a reset.
	assert_ok(dup2(server, 100));
	assert_ok(dup2(server, STDIN_FILENO));
}

static void exit_does_not_linger(void **state)
{
	assert_in_child(exit_with_data_unsent);
}

static void urgent_data_signals_the_owner(void **state)
{
	sigset_t urgent;
	sigemptyset(&urgent);
	sigaddset(&urgent, SIGURG);
	assert_ok(sigprocmask(SIG_BLOCK, &urgent, NULL));
	connect_pair(LOOPBACK);
	assert_ok(fcntl(server, F_SETOWN, getpid()));
	assert_ok(shutdown(server, SHUT_WR));
	assert_errno(sigtimedwait(&urgent, NULL, &(struct timespec){ 0 }), EAGAIN);
	assert_int_equal(send(client, "!", 1, MSG_OOB), 1);
	assert_int_equal(sigtimedwait(&urgent, NULL, &(struct timespec){ 20, 0 }), SIGURG);
}

static void ports_are_shared_only_by_consent(void **state)
{
	listener = socket_for(LOOPBACK, SOCK_STREAM);
	set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
	assert_ok(bind_to(listener, LOOPBACK, 0));
	assert_errno(bind_to(listener, LOOPBACK, 0), EINVAL);
	in_port_t port = port_of(listener);
	assert_ok(listen(listener, 1));
	int rival = socket_for(LOOPBACK, SOCK_STREAM);
	assert_errno(bind_to(rival, "192.0.2.77", port), EADDRNOTAVAIL);
	set_option(rival, SOL_SOCKET, SO_REUSEADDR, 1);
	assert_errno(bind_to(rival, LOOPBACK, port), EADDRINUSE);
	assert_ok(bind_to(socket_for(LOOPBACK, SOCK_STREAM), "127.0.0.2", port));
	client = socket_for(LOOPBACK, SOCK_STREAM);
	assert_ok(connect_to(client, LOOPBACK, port));
	close(assert_ok(accept(listener, NULL, NULL)));
	assert_string_equal(receive_text(client, 0), "");
	close(client);
	close(listener);
	assert_errno(bind_to(socket_for(LOOPBACK, SOCK_STREAM), LOOPBACK, port), EADDRINUSE);
	assert_ok(bind_to(rival, LOOPBACK, port));
	assert_ok(listen(rival, 1));
}

static void reuseport_spreads_connections(void **state)
{
	int listeners[2];
	for (int i = 0; i < 2; i++) {
		listeners[i] = socket_for(LOOPBACK, SOCK_STREAM);
		set_option(listeners[i], SOL_SOCKET, SO_REUSEPORT, 1);
		assert_ok(bind_to(listeners[i], LOOPBACK, i ? port_of(listeners[0]) : 0));
		assert_ok(listen(listeners[i], 64));
	}
	for (int i = 0; i < 40; i++)
		assert_ok(connect_to(socket_for(LOOPBACK, SOCK_STREAM), LOOPBACK,
				     port_of(listeners[0])));
	assert_int_equal(events_of(listeners[0], POLLIN), POLLIN);
	assert_int_equal(events_of(listeners[1], POLLIN), POLLIN);
}

static void ipv6_socket_serves_ipv4(void **state)
{
	listener = socket_at("::ffff:" LOOPBACK, SOCK_STREAM);
	assert_ok(listen(listener, 1));
	assert_ok(connect_to(socket_for(LOOPBACK, SOCK_STREAM), LOOPBACK, port_of(listener)));
	union ip_name peer;
	assert_ok(accept(listener, &peer.any, &(socklen_t){ sizeof peer }));
	assert_string_equal(ip_text(&peer), "::ffff:" LOOPBACK);
	client = socket_for("::", SOCK_STREAM);
	set_option(client, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	assert_errno(connect_to(client, "::ffff:" LOOPBACK, port_of(listener)), ENETUNREACH);
}

static void urgent_byte_is_kept_apart(void **state)
{
	connect_pair(LOOPBACK);
	char byte;
	assert_errno(recv(server, &byte, 1, MSG_OOB), EINVAL);
	assert_int_equal(send(client, "ab!", 3, MSG_OOB), 3);
	send_text(client, "cd");
	assert_int_equal(events_of(server, POLLPRI), POLLIN | POLLOUT | POLLPRI);
	assert_string_equal(receive_text(server, 0), "ab");
	assert_int_equal(ioctl_count(server, SIOCATMARK), 1);
	assert_string_equal(receive_text(server, MSG_OOB), "!");
	assert_string_equal(receive_text(server, 0), "cd");
}

static void cork_holds_a_partial_segment(void **state)
{
	connect_pair(LOOPBACK);
	set_option(client, IPPROTO_TCP, TCP_CORK, 1);
	send_text(client, "one");
	assert_int_equal(send(client, "two", 3, MSG_MORE), 3);
	set_option(client, IPPROTO_TCP, TCP_CORK, 0);
	assert_string_equal(receive_text(server, 0), "onetwo");
	assert_int_equal(send(client, "late", 4, MSG_MORE), 4);
	assert_string_equal(receive_text(server, 0), "late");
}

static void room_is_a_new_edge(void **state)
{
	connect_pair(LOOPBACK);
	static char block[1 << 16];
	size_t total = 0;
	for (long sent; (sent = send(client, block, sizeof block, MSG_DONTWAIT)) > 0;)
		total += sent;
	assert_int_equal(errno, EAGAIN);
	int epoll = assert_ok(epoll_create1(0));
	struct epoll_event event = { EPOLLOUT | EPOLLET };
	assert_ok(epoll_ctl(epoll, EPOLL_CTL_ADD, client, &event));
	while (total)
		total -= assert_ok(recv(server, block, sizeof block, 0));
	assert_int_equal(epoll_wait(epoll, &event, 1, 10000), 1);
}

static void options_read_back(void **state)
{
	connect_pair(LOOPBACK);
	assert_int_equal(get_option(listener, SOL_SOCKET, SO_ACCEPTCONN), 1);
	assert_int_equal(get_option(client, SOL_SOCKET, SO_PROTOCOL), IPPROTO_TCP);
	set_option(client, IPPROTO_TCP, TCP_NODELAY, 5);
	assert_int_equal(get_option(client, IPPROTO_TCP, TCP_NODELAY), 1);
	set_option(client, IPPROTO_TCP, TCP_KEEPIDLE, 30);
	assert_int_equal(get_option(client, IPPROTO_TCP, TCP_KEEPIDLE), 30);
	assert_errno(setsockopt(client, IPPROTO_TCP, TCP_KEEPCNT, &(int){ 0 }, 4), EINVAL);
	assert_errno(setsockopt(client, IPPROTO_TCP, 999, &(int){ 0 }, 4), ENOPROTOOPT);
	set_option(listener, IPPROTO_TCP, TCP_FASTOPEN, 16);
	assert_int_equal(get_option(listener, IPPROTO_TCP, TCP_FASTOPEN), 16);
	assert_int_equal(get_option(listener, SOL_SOCKET, SO_INCOMING_CPU), -1);
	set_option(client, IPPROTO_IP, IP_TOS, 0x13);
	assert_int_equal(get_option(client, IPPROTO_IP, IP_TOS), 0x10);
	assert_int_equal(get_option(client, SOL_SOCKET, SO_PRIORITY), 6);
	uint8_t info[9] = { [8] = 0xee };
	socklen_t len = 8;
	assert_ok(getsockopt(client, IPPROTO_TCP, TCP_INFO, info, &len));
	assert_int_equal(len, 8);
	assert_int_equal(info[0], TCP_ESTABLISHED);
	assert_int_equal(info[8], 0xee);
}

static void sendfile_feeds_a_socket(void **state)
{
	connect_pair(LOOPBACK);
	write_file("page", "a whole page");
	assert_int_equal(sendfile(server, assert_ok(open("page", O_RDONLY)), &(off_t){ 2 }, 5), 5);
	assert_string_equal(receive_text(client, 0), "whole");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(stream_keeps_every_byte),
		TEST(small_buffers_keep_every_byte),
		TEST(unconnected_socket_refuses_traffic),
		TEST(a_refused_shutdown_still_binds_the_connection_after_it),
		TEST(connect_reports_its_outcome_once),
		TEST(a_bind_that_fails_forgets_the_address),
		TEST(half_close_leaves_the_other_way_open),
		TEST(closing_with_unread_data_resets),
		TEST(writing_to_a_closed_peer_breaks_the_pipe),
		TEST(zero_linger_resets),
		TEST(close_lingers_until_its_time_is_up),
		TEST(close_lingers_only_until_the_data_is_taken),
		TEST(exit_does_not_linger),
		TEST(urgent_data_signals_the_owner),
		TEST(ports_are_shared_only_by_consent),
		TEST(reuseport_spreads_connections),
		TEST(ipv6_socket_serves_ipv4),
		TEST(urgent_byte_is_kept_apart),
		TEST(cork_holds_a_partial_segment),
		TEST(room_is_a_new_edge),
		TEST(options_read_back),
		TEST(sendfile_feeds_a_socket),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>
#include <sys/time.h>
#include <time.h>

#include <linux/errqueue.h>

#include "tests/support/sockets.h"

#define LOOPBACK "127.0.0.1"

static long send_to(int fd, const void *data, size_t len, const char *address, in_port_t port)
{
	union ip_name name = ip_name(address, port);
	return sendto(fd, data, len, 0, &name.any, sizeof name);
}

static void datagrams_carry_their_source(void **state)
{
	const char *addresses[] = { LOOPBACK, "::1" };
	for (int i = 0; i < 2; i++) {
		int server = socket_at(addresses[i], SOCK_DGRAM);
		int client = socket_at(addresses[i], SOCK_DGRAM);
		assert_errno(send(client, "x", 1, 0), EDESTADDRREQ);
		assert_int_equal(send_to(client, "hello", 5, addresses[i], port_of(server)), 5);
		assert_int_equal(send_to(client, "", 0, addresses[i], port_of(server)), 0);
		events_of(server, POLLIN);
		assert_int_equal(ioctl_count(server, FIONREAD), 5);
		assert_int_equal(recv(server, &(char){ 0 }, 1, MSG_PEEK | MSG_TRUNC), 5);
		struct envelope e;
		assert_int_equal(receive_envelope(server, &e, 0, 0), 5);
		assert_string_equal(ip_text(&e.name), addresses[i]);
		assert_int_equal(((union ip_name *)&e.name)->in.sin_port, port_of(client));
		assert_string_equal(receive_text(server, 0), "");
	}
}

static void largest_datagram_fits(void **state)
{
	static char big[65536];
	int fd = socket_at(LOOPBACK, SOCK_DGRAM);
	assert_errno(send_to(fd, big, 65508, LOOPBACK, port_of(fd)), EMSGSIZE);
	assert_int_equal(send_to(fd, big, 65507, LOOPBACK, port_of(fd)), 65507);
	assert_int_equal(recv(fd, big, sizeof big, 0), 65507);
}

static void connect_picks_a_source_and_a_peer(void **state)
{
	int peer = socket_at(LOOPBACK, SOCK_DGRAM), stranger = socket_at(LOOPBACK, SOCK_DGRAM);
	int fd = socket_for(LOOPBACK, SOCK_DGRAM);
	assert_ok(connect_to(fd, LOOPBACK, port_of(peer)));
	union ip_name name = name_of(fd);
	assert_string_equal(ip_text(&name), LOOPBACK);
	assert_ok(send_to(stranger, "no", 2, LOOPBACK, port_of(fd)));
	assert_ok(send_to(peer, "yes", 3, LOOPBACK, port_of(fd)));
	assert_string_equal(receive_text(fd, 0), "yes");
	assert_ok(connect(fd, &(struct sockaddr){ AF_UNSPEC }, sizeof(struct sockaddr)));
	name = name_of(fd);
	assert_string_equal(ip_text(&name), "0.0.0.0");
	assert_int_equal(port_of(fd), 0);
}

// A port of ours that takes nothing, since it listens only to itself.
static in_port_t deaf_port(void)
{
	int fd = socket_at(LOOPBACK, SOCK_DGRAM);
	assert_ok(connect_to(fd, LOOPBACK, port_of(fd)));
	return port_of(fd);
}

static void closed_port_refuses(void **state)
{
	int fd = socket_for(LOOPBACK, SOCK_DGRAM);
	assert_ok(connect_to(fd, LOOPBACK, deaf_port()));
	send_text(fd, "anyone?");
	assert_int_equal(events_of(fd, POLLERR), POLLOUT | POLLERR);
	assert_errno(recv(fd, &(char){ 0 }, 1, 0), ECONNREFUSED);
	assert_int_equal(events_of(fd, 0), POLLOUT);
}

static void error_queue_tells_what_failed(void **state)
{
	int fd = socket_at(LOOPBACK, SOCK_DGRAM);
	set_option(fd, IPPROTO_IP, IP_RECVERR, 1);
	assert_ok(send_to(fd, "lost", 4, LOOPBACK, deaf_port()));
	events_of(fd, POLLERR);
	struct envelope e;
	assert_int_equal(receive_envelope(fd, &e, sizeof e.control, MSG_ERRQUEUE), 4);
	struct {
		struct sock_extended_err error;
		struct sockaddr_in offender;
	} report = { 0 };
	take_control(&e, IPPROTO_IP, IP_RECVERR, &report, sizeof report);
	assert_int_equal(report.error.ee_errno, ECONNREFUSED);
	assert_int_equal(report.error.ee_code, ICMP_PORT_UNREACH);
	assert_errno(receive_envelope(fd, &e, 0, MSG_ERRQUEUE), EAGAIN);
	assert_int_equal(events_of(fd, 0), POLLOUT);
}

static void control_messages_describe_the_packet(void **state)
{
	int server = socket_at("127.0.0.9", SOCK_DGRAM), client = socket_for(LOOPBACK, SOCK_DGRAM);
	set_option(server, IPPROTO_IP, IP_PKTINFO, 1);
	set_option(server, IPPROTO_IP, IP_RECVTTL, 1);
	set_option(server, IPPROTO_IP, IP_RECVORIGDSTADDR, 1);
	set_option(server, SOL_SOCKET, SO_TIMESTAMP, 1);
	assert_ok(connect_to(client, "127.0.0.9", port_of(server)));
	assert_ok(send_with_control(client, "x", IPPROTO_IP, IP_TTL, &(int){ 7 }, sizeof(int)));
	struct envelope e;
	assert_int_equal(receive_envelope(server, &e, sizeof e.control, 0), 1);
	struct in_pktinfo info = { 0 };
	struct timeval stamp = { 0 };
	int ttl = 0;
	take_control(&e, IPPROTO_IP, IP_PKTINFO, &info, sizeof info);
	take_control(&e, IPPROTO_IP, IP_TTL, &ttl, sizeof ttl);
	take_control(&e, SOL_SOCKET, SCM_TIMESTAMP, &stamp, sizeof stamp);
	assert_int_equal(info.ipi_ifindex, 1);
	assert_string_equal(inet_ntoa(info.ipi_addr), "127.0.0.9");
	assert_int_equal(ttl, 7);
	struct sockaddr_in called = { 0 };
	take_control(&e, IPPROTO_IP, IP_ORIGDSTADDR, &called, sizeof called);
	assert_string_equal(ip_text(&called), "127.0.0.9");
	assert_int_equal(called.sin_port, port_of(server));
	assert_in_range(stamp.tv_sec, time(NULL) - 60, time(NULL) + 1);
}

static void more_joins_sends(void **state)
{
	int fd = socket_at(LOOPBACK, SOCK_DGRAM);
	assert_ok(connect_to(fd, LOOPBACK, port_of(fd)));
	assert_int_equal(send(fd, "one", 3, MSG_MORE), 3);
	send_text(fd, "two");
	assert_string_equal(receive_text(fd, 0), "onetwo");
}

static void one_send_is_cut_into_segments(void **state)
{
	int server = socket_at(LOOPBACK, SOCK_DGRAM), client = socket_for(LOOPBACK, SOCK_DGRAM);
	assert_ok(connect_to(client, LOOPBACK, port_of(server)));
	set_option(client, SOL_UDP, UDP_GRO, 1);
	set_option(client, SOL_UDP, UDP_SEGMENT, 3);
	assert_int_equal(get_option(client, SOL_UDP, UDP_SEGMENT), 3);
	send_text(client, "onetwo3");
	assert_ok(send_with_control(client, "fourfive", SOL_UDP, UDP_SEGMENT, &(uint16_t){ 4 }, 2));
	const char *expected[] = { "one", "two", "3", "four", "five" };
	for (int i = 0; i < 5; i++)
		assert_string_equal(receive_text(server, 0), expected[i]);
	assert_errno(send(client, (char[1000]){ 0 }, 1000, 0), EINVAL);
	assert_errno(send_with_control(client, "x", SOL_UDP, UDP_SEGMENT, &(int){ 4 }, 4), EINVAL);
}

static void full_buffer_drops(void **state)
{
	int fd = socket_at(LOOPBACK, SOCK_DGRAM), received = 0;
	set_option(fd, SOL_SOCKET, SO_RCVBUF, 4096);
	for (int i = 0; i < 100; i++)
		assert_ok(send_to(fd, "x", 1, LOOPBACK, port_of(fd)));
	events_of(fd, POLLIN);
	while (recv(fd, &(char){ 0 }, 1, MSG_DONTWAIT) == 1)
		received++;
	assert_in_range(received, 1, 50);
	set_option(fd, SOL_SOCKET, SO_RXQ_OVFL, 1);
	assert_ok(send_to(fd, "x", 1, LOOPBACK, port_of(fd)));
	struct envelope e;
	int dropped = 0;
	assert_int_equal(receive_envelope(fd, &e, sizeof e.control, 0), 1);
	take_control(&e, SOL_SOCKET, SO_RXQ_OVFL, &dropped, sizeof dropped);
	assert_int_equal(dropped, 100 - received);
}

static void broadcast_needs_consent(void **state)
{
	int server = socket_at("127.255.255.255", SOCK_DGRAM), fd = socket_at(LOOPBACK, SOCK_DGRAM);
	assert_errno(send_to(fd, "all", 3, "127.255.255.255", port_of(server)), EACCES);
	set_option(fd, SOL_SOCKET, SO_BROADCAST, 1);
	assert_ok(send_to(fd, "all", 3, "127.255.255.255", port_of(server)));
	assert_string_equal(receive_text(server, 0), "all");
}

static void multicast_reaches_members(void **state)
{
	int member = socket_at("239.1.2.3", SOCK_DGRAM), fd = socket_at(LOOPBACK, SOCK_DGRAM);
	struct ip_mreqn request = { ip_name("239.1.2.3", 0).in.sin_addr, .imr_ifindex = 1 };
	assert_ok(setsockopt(member, IPPROTO_IP, IP_ADD_MEMBERSHIP, &request, sizeof request));
	assert_errno(setsockopt(member, IPPROTO_IP, IP_ADD_MEMBERSHIP, &request, sizeof request),
		     EADDRINUSE);
	assert_ok(setsockopt(fd, IPPROTO_IP, IP_MULTICAST_IF, &request, sizeof request));
	assert_ok(send_to(fd, "group", 5, "239.1.2.3", port_of(member)));
	assert_string_equal(receive_text(member, 0), "group");
}

static void ping_socket_gets_its_echo(void **state)
{
	int fd = socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP);
	if (fd < 0 && errno == EACCES)
		skip_because("net.ipv4.ping_group_range leaves us out");
	struct icmphdr echo = { .type = ICMP_ECHO, .un.echo.sequence = 9 };
	assert_ok(send_to(fd, &echo, sizeof echo, LOOPBACK, 0));
	assert_int_equal(recv(fd, &echo, sizeof echo, 0), sizeof echo);
	assert_int_equal(echo.type, ICMP_ECHOREPLY);
	assert_int_equal(echo.un.echo.id, port_of(fd));
	assert_int_equal(echo.un.echo.sequence, 9);
	assert_errno(send_to(fd, &echo, sizeof echo, LOOPBACK, 0), EINVAL);
}

static void raw_socket_sees_what_its_filter_passes(void **state)
{
	int fd = socket(AF_INET6, SOCK_RAW, IPPROTO_ICMPV6);
	if (fd < 0 && errno == EPERM)
		skip_because("it needs CAP_NET_RAW");
	assert_ok(connect_to(fd, "::1", 0));
	struct icmp6_filter filter;
	ICMP6_FILTER_SETBLOCKALL(&filter);
	ICMP6_FILTER_SETPASS(ICMP6_ECHO_REPLY, &filter);
	assert_ok(setsockopt(fd, IPPROTO_ICMPV6, ICMP6_FILTER, &filter, sizeof filter));
	struct icmp6_hdr echo = { .icmp6_type = ICMP6_ECHO_REQUEST };
	assert_ok(send(fd, &echo, sizeof echo, 0));
	assert_int_equal(recv(fd, &echo, sizeof echo, 0), sizeof echo);
	assert_int_equal(echo.icmp6_type, ICMP6_ECHO_REPLY);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(datagrams_carry_their_source),
		TEST(largest_datagram_fits),
		TEST(connect_picks_a_source_and_a_peer),
		TEST(closed_port_refuses),
		TEST(error_queue_tells_what_failed),
		TEST(control_messages_describe_the_packet),
		TEST(more_joins_sends),
		TEST(one_send_is_cut_into_segments),
		TEST(full_buffer_drops),
		TEST(broadcast_needs_consent),
		TEST(multicast_reaches_members),
		TEST(ping_socket_gets_its_echo),
		TEST(raw_socket_sees_what_its_filter_passes),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

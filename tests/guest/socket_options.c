// Socket filters, packet sockets, and the options and flags that several families have.
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#include <linux/errqueue.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <linux/netlink.h>
#include <linux/sockios.h>

#include "tests/support/in_child.h"
#include "tests/support/sockets.h"

#define LOOPBACK "127.0.0.1"
enum { PASS_PIDFD = 76, PEER_PIDFD, PIDFD_MESSAGE = 4, UDP_SIZE = 8, HEADERS = 14 + 20 + UDP_SIZE };

#define ATTACH(fd, ...)                                                                 \
	({                                                                              \
		struct sock_filter code[] = { __VA_ARGS__ };                            \
		struct sock_fprog program = { sizeof code / sizeof code[0], code };     \
		setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program); \
	})
// Keeps so many bytes of a packet, unless it has a 'd' at that place.
#define DROPS_D(at, kept)                                                               \
	BPF_STMT(BPF_LD | BPF_B | BPF_ABS, at), BPF_JUMP(BPF_JMP | BPF_JEQ, 'd', 0, 1), \
		BPF_STMT(BPF_RET, 0), BPF_STMT(BPF_RET, kept)

static void make_pair(int family, int type, int pair[2])
{
	if (family == AF_UNIX) {
		assert_ok(socketpair(family, type, 0, pair));
		return;
	}
	pair[0] = socket_for(LOOPBACK, type);
	pair[1] = socket_at(LOOPBACK, type);
	assert_ok(type == SOCK_STREAM ? listen(pair[1], 1) : 0);
	assert_ok(connect_to(pair[0], LOOPBACK, port_of(pair[1])));
	if (type == SOCK_STREAM)
		pair[1] = assert_ok(accept(pair[1], NULL, NULL));
}

static void assert_takes(int fd, int flags, const char *expected)
{
	char got[16] = "";
	assert_ok(recv(fd, got, strlen(expected), flags));
	assert_string_equal(got, expected);
}

static void filters_drop_and_trim_datagrams(void **state)
{
	for (int family = AF_UNIX; family <= AF_INET; family++) {
		int pair[2], header = family == AF_INET ? UDP_SIZE : 0;
		make_pair(family, SOCK_DGRAM, pair);
		assert_ok(ATTACH(pair[1], DROPS_D(header, header + 3)));
		send_text(pair[0], "drop");
		send_text(pair[0], "keep");
		assert_string_equal(receive_text(pair[1], 0), "kee");
		struct sock_filter code[4];
		socklen_t count = 4;
		assert_ok(getsockopt(pair[1], SOL_SOCKET, SO_GET_FILTER, code, &count));
		assert_int_equal(code[3].k, header + 3);
		set_option(pair[1], SOL_SOCKET, SO_DETACH_FILTER, 0);
		send_text(pair[0], "drop");
		assert_string_equal(receive_text(pair[1], 0), "drop");
	}
}

static void a_filter_is_checked_and_can_be_locked(void **state)
{
	int fd = socket_for(LOOPBACK, SOCK_STREAM), zero = 0;
	assert_errno(setsockopt(fd, SOL_SOCKET, SO_DETACH_FILTER, &zero, sizeof zero), ENOENT);
	assert_errno(ATTACH(fd, BPF_STMT(BPF_LD | BPF_IMM, 0)), EINVAL);
	assert_errno(ATTACH(fd, BPF_STMT(BPF_ALU | BPF_MOD, 0), BPF_STMT(BPF_RET, 0)), EINVAL);
	assert_errno(ATTACH(fd, BPF_STMT(BPF_LD | BPF_ABS, SKF_AD_OFF + 200), BPF_STMT(BPF_RET, 0)),
		     EINVAL);
	assert_ok(ATTACH(fd, BPF_STMT(BPF_RET, 0)));
	set_option(fd, SOL_SOCKET, SO_LOCK_FILTER, 1);
	assert_errno(ATTACH(fd, BPF_STMT(BPF_RET, 1)), EPERM);
	assert_errno(setsockopt(fd, SOL_SOCKET, SO_LOCK_FILTER, &zero, sizeof zero), EPERM);
	assert_ok(bind_to(fd, LOOPBACK, 0) ?: listen(fd, 1));
	int client = socket_for(LOOPBACK, SOCK_STREAM | SOCK_NONBLOCK);
	assert_errno(connect_to(client, LOOPBACK, port_of(fd)), EINPROGRESS);
	assert_errno(connect_to(client, LOOPBACK, port_of(fd)), EALREADY);
}

static void peeks_go_on_from_an_offset(void **state)
{
	for (int i = 0; i < 4; i++) {
		int pair[2], zero = 0, type = i % 2 ? SOCK_DGRAM : SOCK_STREAM;
		make_pair(i < 2 ? AF_UNIX : AF_INET, type, pair);
		if (setsockopt(pair[1], SOL_SOCKET, SO_PEEK_OFF, &zero, sizeof zero) < 0) {
			assert_int_equal(i, 2); // TCP has it since Linux 6.9
			continue;
		}
		send_text(pair[0], "abcd");
		send_text(pair[0], "ef");
		assert_takes(pair[1], MSG_PEEK, "ab");
		assert_takes(pair[1], MSG_PEEK, "cd");
		assert_takes(pair[1], MSG_PEEK, "e");
		assert_takes(pair[1], 0, "abcd");
		assert_int_equal(get_option(pair[1], SOL_SOCKET, SO_PEEK_OFF), 1);
		assert_takes(pair[1], MSG_PEEK, "f");
		assert_errno(recv(pair[1], &zero, 1, MSG_PEEK | MSG_DONTWAIT), EAGAIN);
	}
}

static void a_unix_stream_has_an_urgent_byte(void **state)
{
	skip_on_linux_before("6.12", "miss the mark once the byte is read");
	int pair[2];
	char byte;
	make_pair(AF_UNIX, SOCK_STREAM, pair);
	if (send(pair[0], "ab!", 3, MSG_OOB) < 0)
		skip_because("the kernel lacks CONFIG_AF_UNIX_OOB");
	send_text(pair[0], "cd");
	assert_true(events_of(pair[1], POLLPRI) & POLLPRI);
	assert_string_equal(receive_text(pair[1], MSG_OOB), "!");
	assert_errno(recv(pair[1], &byte, 1, MSG_OOB), EINVAL);
	assert_int_equal(ioctl_count(pair[1], SIOCATMARK), 0);
	assert_string_equal(receive_text(pair[1], 0), "ab");
	assert_int_equal(ioctl_count(pair[1], SIOCATMARK), 1);
	assert_string_equal(receive_text(pair[1], 0), "cd");
	assert_ok(send(pair[0], "1", 1, MSG_OOB));
	assert_ok(send(pair[0], "2", 1, MSG_OOB));
	assert_string_equal(receive_text(pair[1], 0), "1");
	set_option(pair[1], SOL_SOCKET, SO_OOBINLINE, 1);
	assert_string_equal(receive_text(pair[1], 0), "2");
}

static void assert_is_us(int pidfd)
{
	char path[64], line[32];
	snprintf(path, sizeof path, "/proc/self/fdinfo/%d", pidfd);
	snprintf(line, sizeof line, "Pid:\t%d\n", getpid());
	assert_non_null(strstr(read_file(path), line));
}

static void a_unix_peer_is_told_as_a_pidfd(void **state)
{
	int pair[2], pidfd = 1;
	make_pair(AF_UNIX, SOCK_STREAM, pair);
	if (setsockopt(pair[1], SOL_SOCKET, PASS_PIDFD, &pidfd, sizeof pidfd) < 0)
		skip_because("it needs Linux 6.5");
	assert_is_us(get_option(pair[0], SOL_SOCKET, PEER_PIDFD));
	send_text(pair[0], "x");
	struct envelope e;
	assert_ok(receive_envelope(pair[1], &e, sizeof e.control, 0));
	take_control(&e, SOL_SOCKET, PIDFD_MESSAGE, &pidfd, sizeof pidfd);
	assert_is_us(pidfd);
}

static void tcp_tells_what_is_left_and_what_was_copied(void **state)
{
	int pair[2], left;
	struct envelope e;
	make_pair(AF_INET, SOCK_STREAM, pair);
	set_option(pair[1], IPPROTO_TCP, TCP_INQ, 1);
	set_option(pair[0], SOL_SOCKET, SO_ZEROCOPY, 1);
	static const char data[300];
	assert_int_equal(send(pair[0], data, sizeof data, MSG_ZEROCOPY), sizeof data);
	long got = assert_ok(receive_envelope(pair[1], &e, sizeof e.control, 0));
	take_control(&e, IPPROTO_TCP, TCP_CM_INQ, &left, sizeof left);
	assert_int_equal(left, sizeof data - got);
	receive_text(pair[1], 0);
	assert_true(events_of(pair[0], POLLERR) & POLLERR);
	struct {
		struct sock_extended_err error;
		struct sockaddr_in offender;
	} notice;
	assert_int_equal(receive_envelope(pair[0], &e, sizeof e.control, MSG_ERRQUEUE), 0);
	take_control(&e, SOL_IP, IP_RECVERR, &notice, sizeof notice);
	assert_int_equal(notice.error.ee_origin, SO_EE_ORIGIN_ZEROCOPY);
	assert_int_equal(notice.error.ee_code, SO_EE_CODE_ZEROCOPY_COPIED);
	assert_int_equal(notice.error.ee_data, 0);
}

static void fast_open_connects_and_sends(void **state)
{
	int listener = socket_at(LOOPBACK, SOCK_STREAM), fd = socket_for(LOOPBACK, SOCK_STREAM);
	union ip_name to = name_of(listener);
	assert_ok(listen(listener, 1));
	if (!(atoi(read_file("/proc/sys/net/ipv4/tcp_fastopen")) & 1))
		skip_because("net.ipv4.tcp_fastopen is off");
	assert_int_equal(sendto(fd, "early", 5, MSG_FASTOPEN, &to.any, sizeof to), 5);
	assert_string_equal(receive_text(assert_ok(accept(listener, NULL, NULL)), 0), "early");
	assert_errno(sendto(fd, "late", 4, MSG_FASTOPEN, &to.any, sizeof to), EISCONN);
}

static void sockets_have_stamps_cookies_and_lists(void **state)
{
	int pair[2];
	struct timespec stamp;
	make_pair(AF_INET, SOCK_DGRAM, pair);
	assert_errno(ioctl(pair[1], SIOCGSTAMPNS, &stamp), ENOENT);
	time_t before = time(NULL);
	send_text(pair[0], "x");
	receive_text(pair[1], 0);
	assert_ok(ioctl(pair[1], SIOCGSTAMPNS, &stamp));
	assert_in_range(stamp.tv_sec, before, time(NULL) + 1);
	uint64_t values[2];
	socklen_t len = sizeof values[0];
	for (int i = 0; i < 2; i++)
		assert_ok(getsockopt(pair[i], SOL_SOCKET, SO_COOKIE, &values[i], &len));
	assert_true(values[0] && values[0] != values[1]);
	int fd = assert_ok(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE));
	set_option(fd, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, 5);
	assert_ok(getsockopt(fd, SOL_NETLINK, NETLINK_LIST_MEMBERSHIPS, values, &len));
	assert_int_equal(values[0], 1 << 4);
}

static void enter_own_network(void)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	if (unshare(CLONE_NEWUSER | CLONE_NEWNET) < 0)
		skip_because("user namespaces are not allowed");
	assert_ok(ioctl(socket_for(LOOPBACK, SOCK_DGRAM), SIOCSIFFLAGS, &request));
}

static void send_to_group(const char *from, int receiver, const char *text)
{
	int fd = socket_at(from, SOCK_DGRAM);
	assert_ok(connect_to(fd, "232.1.1.1", port_of(receiver)));
	send_text(fd, text);
}

IN_CHILD(a_member_hears_the_sources_that_it_chose)
{
	enter_own_network();
	int fd = socket_at("0.0.0.0", SOCK_DGRAM);
	struct ip_mreq_source source = { ip_name("232.1.1.1", 0).in.sin_addr,
					 ip_name(LOOPBACK, 0).in.sin_addr,
					 ip_name("127.0.0.2", 0).in.sin_addr };
	assert_ok(setsockopt(fd, SOL_IP, IP_ADD_SOURCE_MEMBERSHIP, &source, sizeof source));
	assert_errno(setsockopt(fd, SOL_IP, IP_BLOCK_SOURCE, &source, sizeof source), EINVAL);
	assert_non_null(strstr(read_file("/proc/net/igmp"), "010101E8     1 0:"));
	send_to_group("127.0.0.3", fd, "other");
	send_to_group("127.0.0.2", fd, "chosen");
	assert_string_equal(receive_text(fd, 0), "chosen");
	assert_ok(setsockopt(fd, SOL_IP, IP_DROP_SOURCE_MEMBERSHIP, &source, sizeof source));
	assert_ok(setsockopt(fd, SOL_IP, IP_ADD_MEMBERSHIP, &source, sizeof(struct ip_mreq)));
	assert_ok(setsockopt(fd, SOL_IP, IP_BLOCK_SOURCE, &source, sizeof source));
	send_to_group("127.0.0.2", fd, "blocked");
	send_to_group("127.0.0.3", fd, "other");
	assert_string_equal(receive_text(fd, 0), "other");
}

IN_CHILD(a_transparent_socket_takes_any_address_and_ipv6_is_counted)
{
	enter_own_network();
	int fd = socket_for(LOOPBACK, SOCK_DGRAM);
	assert_errno(bind_to(fd, "192.0.2.1", 0), EADDRNOTAVAIL);
	set_option(fd, SOL_IP, IP_TRANSPARENT, 1);
	assert_ok(bind_to(fd, "192.0.2.1", 0));
	fd = socket_at("::1", SOCK_DGRAM);
	assert_ok(connect_to(fd, "::1", port_of(fd)));
	send_text(fd, "four");
	receive_text(fd, 0);
	assert_non_null(
		strstr(read_file("/proc/net/snmp6"), "Ip6InOctets                     \t52\n"));
	assert_non_null(
		strstr(read_file("/proc/net/snmp6"), "Udp6InDatagrams                 \t1\n"));
}

static int packet_socket_on_loopback(int type, int protocol)
{
	int fd = socket(AF_PACKET, type, 0);
	if (fd < 0 && errno == EAFNOSUPPORT)
		skip_because("the kernel lacks AF_PACKET");
	struct sockaddr_ll link = { AF_PACKET, htons(protocol), 1 };
	assert_ok(bind(fd, (struct sockaddr *)&link, sizeof link));
	return fd;
}

IN_CHILD(packet_sockets_see_and_send_frames)
{
	enum { OWN_TYPE = 0x88b5 };
	enter_own_network();
	int all = packet_socket_on_loopback(SOCK_RAW, ETH_P_ALL), pair[2];
	int own = packet_socket_on_loopback(SOCK_DGRAM, OWN_TYPE);
	assert_ok(ATTACH(all, DROPS_D(SKF_NET_OFF + 20 + UDP_SIZE, HEADERS + 2)));
	set_option(all, SOL_PACKET, PACKET_AUXDATA, 1);
	make_pair(AF_INET, SOCK_DGRAM, pair);
	send_text(pair[0], "drop");
	send_text(pair[0], "keep");
	struct envelope e;
	const struct sockaddr_ll *from = (struct sockaddr_ll *)&e.name;
	for (int i = 0; i < 2; i++) {
		struct tpacket_auxdata details;
		assert_int_equal(receive_envelope(all, &e, sizeof e.control, 0), HEADERS + 2);
		assert_string_equal(e.data + HEADERS, "ke");
		assert_int_equal(from->sll_pkttype, i ? PACKET_HOST : PACKET_OUTGOING);
		take_control(&e, SOL_PACKET, PACKET_AUXDATA, &details, sizeof details);
		assert_int_equal(details.tp_len, HEADERS + 4);
	}
	static const char frame[] = "\xff\xff\xff\xff\xff\xff\2\0\0\0\0\7\x88\xb5hello";
	assert_int_equal(send(all, frame, sizeof frame, 0), sizeof frame);
	assert_ok(receive_envelope(own, &e, 0, 0));
	assert_string_equal(e.data, "hello");
	assert_int_equal(from->sll_pkttype,
			 PACKET_MULTICAST); // the loopback has no broadcast address
	assert_int_equal(from->sll_addr[5], 7);
	assert_errno(send(all, frame, 9, 0), EINVAL);
	assert_non_null(strstr(read_file("/proc/net/packet"), " 2    88b5   1     1 "));
}

// Gives the frame's data, and hands its place back.
static const char *take_from_ring(int fd, int version, char *place)
{
	static char text[8];
	struct tpacket2_hdr *frame = (void *)place;
	struct tpacket_hdr_v1 *block = &((struct tpacket_block_desc *)place)->hdr.bh1;
	volatile uint32_t *status =
		version == TPACKET_V2 ? &frame->tp_status : &block->block_status;
	while (!(*status & TP_STATUS_USER))
		events_of(fd, POLLIN);
	struct tpacket3_hdr *first = (void *)(place + block->offset_to_first_pkt);
	memcpy(text,
	       (version == TPACKET_V2 ? place + frame->tp_mac : (char *)first + first->tp_mac) +
		       HEADERS,
	       4);
	*status = TP_STATUS_KERNEL;
	return text;
}

IN_CHILD(frames_arrive_in_a_ring)
{
	enter_own_network();
	for (int version = TPACKET_V2; version <= TPACKET_V3; version++) {
		int fd = packet_socket_on_loopback(SOCK_RAW, ETH_P_IP), pair[2];
		struct tpacket_req3 shape = { 4096, 2, 4096, 3, 1 };
		set_option(fd, SOL_PACKET, PACKET_VERSION, version);
		assert_errno(setsockopt(fd, SOL_PACKET, PACKET_RX_RING, &shape, sizeof shape),
			     EINVAL);
		shape.tp_frame_nr = 2;
		assert_ok(setsockopt(fd, SOL_PACKET, PACKET_RX_RING, &shape, sizeof shape));
		char *ring = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		assert_true(ring != MAP_FAILED);
		make_pair(AF_INET, SOCK_DGRAM, pair);
		for (int i = 0; i < (version == TPACKET_V2 ? 3 : 1); i++) {
			const char *text = i ? "more" : "once";
			send_text(pair[0], text);
			assert_string_equal(take_from_ring(fd, version, ring + i % 2 * 4096L),
					    text);
		}
		assert_errno(setsockopt(fd, SOL_PACKET, PACKET_RX_RING, &(struct tpacket_req3){ 0 },
					sizeof shape),
			     EBUSY);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(filters_drop_and_trim_datagrams),
		TEST(a_filter_is_checked_and_can_be_locked),
		TEST(peeks_go_on_from_an_offset),
		TEST(a_unix_stream_has_an_urgent_byte),
		TEST(a_unix_peer_is_told_as_a_pidfd),
		TEST(tcp_tells_what_is_left_and_what_was_copied),
		TEST(fast_open_connects_and_sends),
		TEST(sockets_have_stamps_cookies_and_lists),
		TEST(a_member_hears_the_sources_that_it_chose),
		TEST(a_transparent_socket_takes_any_address_and_ipv6_is_counted),
		TEST(packet_sockets_see_and_send_frames),
		TEST(frames_arrive_in_a_ring),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// Netlink, the interface ioctls and /proc/net.
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>

#include "tests/support/sockets.h"

#define LOOPBACK "127.0.0.1"

static bool has_address(const char *text)
{
	struct ifaddrs *all;
	bool found = false;
	assert_ok(getifaddrs(&all));
	for (struct ifaddrs *at = all; at; at = at->ifa_next)
		found |= at->ifa_addr && at->ifa_addr->sa_family != AF_PACKET &&
			 !strcmp(at->ifa_name, "lo") && !strcmp(ip_text(at->ifa_addr), text);
	freeifaddrs(all);
	return found;
}

static void loopback_is_listed(void **state)
{
	char name[IFNAMSIZ];
	assert_true(has_address(LOOPBACK));
	assert_true(has_address("::1"));
	assert_int_equal(if_nametoindex("lo"), 1);
	assert_string_equal(if_indextoname(1, name), "lo");
	assert_int_equal(if_nametoindex("absent"), 0);
	assert_non_null(strstr(read_file("/proc/net/dev"), "    lo: "));
	assert_non_null(strstr(read_file("/proc/net/if_inet6"), "01 01 80 10 80       lo\n"));
}

static void ioctls_describe_the_loopback(void **state)
{
	int fd = socket_for(LOOPBACK, SOCK_DGRAM);
	struct ifreq request = { .ifr_name = "lo" }, listed[64];
	assert_ok(ioctl(fd, SIOCGIFFLAGS, &request));
	assert_int_equal(request.ifr_flags, IFF_UP | IFF_LOOPBACK | IFF_RUNNING);
	assert_ok(ioctl(fd, SIOCGIFMTU, &request));
	assert_int_equal(request.ifr_mtu, 65536);
	assert_ok(ioctl(fd, SIOCGIFNETMASK, &request));
	assert_string_equal(ip_text(&request.ifr_netmask), "255.0.0.0");
	struct ifconf list = { sizeof listed, { .ifcu_req = listed } };
	assert_ok(ioctl(fd, SIOCGIFCONF, &list));
	assert_string_equal(ip_text(&listed[0].ifr_addr), LOOPBACK);
	assert_ok(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", 2));
	assert_int_equal(get_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX), 1);
}

// Sends a request, and gives the first datagram of the answer.
static struct nlmsghdr *ask(int protocol, uint16_t type, uint16_t flags, const void *body,
			    size_t size)
{
	static union {
		struct nlmsghdr header;
		char bytes[32768];
	} message;
	int fd = assert_ok(socket(AF_NETLINK, SOCK_RAW, protocol));
	message.header = (struct nlmsghdr){ NLMSG_LENGTH(size), type, NLM_F_REQUEST | flags, 77 };
	memcpy(message.bytes + NLMSG_HDRLEN, body, size);
	assert_ok(send(fd, &message, message.header.nlmsg_len, 0));
	memset(&message, 0, sizeof message);
	assert_ok(recv(fd, &message, sizeof message, 0));
	assert_int_equal(message.header.nlmsg_seq, 77);
	close(fd);
	return &message.header;
}

static int change(uint16_t type, uint16_t flags, const void *body, size_t size)
{
	struct nlmsghdr *answer = ask(NETLINK_ROUTE, type, NLM_F_ACK | flags, body, size);
	assert_int_equal(answer->nlmsg_type, NLMSG_ERROR);
	return -((struct nlmsgerr *)NLMSG_DATA(answer))->error;
}

static int change_address(uint16_t type, const char *text)
{
	struct {
		struct ifaddrmsg info;
		struct rtattr attribute;
		struct in_addr address;
	} body = { { AF_INET, 24, .ifa_index = 1 },
		   { RTA_LENGTH(4), IFA_LOCAL },
		   ip_name(text, 0).in.sin_addr };
	uint16_t flags = type == RTM_NEWADDR ? NLM_F_CREATE | NLM_F_EXCL : 0;
	return change(type, flags, &body, sizeof body);
}

static void enter_new_namespace(void)
{
	if (unshare(CLONE_NEWUSER | CLONE_NEWNET) < 0)
		skip_because("user namespaces are not allowed");
}

static void raise_loopback(void)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	assert_ok(ioctl(socket_for(LOOPBACK, SOCK_DGRAM), SIOCSIFFLAGS, &request));
}

static void configure_a_namespace(void)
{
	enter_new_namespace();
	int fd = socket_for(LOOPBACK, SOCK_DGRAM);
	assert_false(has_address(LOOPBACK));
	assert_errno(connect_to(fd, LOOPBACK, htons(9)), ENETUNREACH);
	raise_loopback();
	assert_ok(connect_to(fd, LOOPBACK, htons(9)));
	assert_int_equal(change_address(RTM_NEWADDR, "192.0.2.1"), 0);
	assert_int_equal(change_address(RTM_NEWADDR, "192.0.2.1"), EEXIST);
	assert_true(has_address("192.0.2.1"));
	socket_at("192.0.2.1", SOCK_STREAM);
	assert_int_equal(change_address(RTM_DELADDR, "192.0.2.1"), 0);
	assert_int_equal(change_address(RTM_DELADDR, "192.0.2.1"), EADDRNOTAVAIL);
	assert_ok(unshare(CLONE_NEWNET));
	assert_errno(connect_to(socket_for(LOOPBACK, SOCK_DGRAM), LOOPBACK, htons(9)), ENETUNREACH);
}

static void new_namespace_starts_empty_and_can_be_set_up(void **state)
{
	assert_in_child(configure_a_namespace);
}

static void assert_announced(int fd, uint16_t type, uint32_t group)
{
	struct envelope e;
	struct nlmsghdr header;
	assert_ok(receive_envelope(fd, &e, 0, MSG_DONTWAIT));
	memcpy(&header, e.data, sizeof header);
	assert_int_equal(header.nlmsg_type, type);
	assert_int_equal(((struct sockaddr_nl *)&e.name)->nl_groups, group);
}

static void watch_a_namespace(void)
{
	enter_new_namespace();
	int fd = assert_ok(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE));
	struct sockaddr_nl links = { AF_NETLINK, .nl_groups = RTMGRP_LINK };
	assert_ok(bind(fd, (struct sockaddr *)&links, sizeof links));
	raise_loopback();
	assert_announced(fd, RTM_NEWLINK, RTMGRP_LINK);
	assert_errno(recv(fd, NULL, 0, MSG_DONTWAIT), EAGAIN);
	set_option(fd, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, RTNLGRP_IPV4_IFADDR);
	set_option(fd, SOL_SOCKET, SO_RCVBUF, 4096);
	for (int i = 0; i < 100; i++) {
		assert_int_equal(change_address(RTM_NEWADDR, "192.0.2.1"), 0);
		assert_int_equal(change_address(RTM_DELADDR, "192.0.2.1"), 0);
	}
	assert_errno(recv(fd, NULL, 0, MSG_DONTWAIT), ENOBUFS);
	assert_announced(fd, RTM_NEWADDR, RTMGRP_IPV4_IFADDR);
	assert_announced(fd, RTM_DELADDR, RTMGRP_IPV4_IFADDR);
}

static void ask_a_group(void)
{
	enter_new_namespace();
	int fd = assert_ok(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE));
	struct sockaddr_nl links = { AF_NETLINK, .nl_groups = RTMGRP_LINK };
	struct {
		struct nlmsghdr header;
		struct ifinfomsg link;
	} request = { { sizeof request, RTM_GETLINK, NLM_F_REQUEST | NLM_F_DUMP } };
	assert_ok(sendto(fd, &request, sizeof request, 0, (struct sockaddr *)&links, sizeof links));
	assert_ok(recv(fd, &request, sizeof request, 0));
	assert_int_equal(request.header.nlmsg_type, RTM_NEWLINK);
}

static void a_request_may_name_a_group(void **state)
{
	assert_in_child(ask_a_group);
}

static void changes_are_announced_to_their_groups(void **state)
{
	assert_in_child(watch_a_namespace);
}

static void list_a_listener(void)
{
	enter_new_namespace();
	raise_loopback();
	int fd = socket_for(LOOPBACK, SOCK_STREAM);
	assert_ok(bind_to(fd, LOOPBACK, htons(0x1234)));
	assert_ok(listen(fd, 7));
	assert_non_null(strstr(read_file("/proc/net/tcp"), " 0: 0100007F:1234 00000000:0000 0A "));
	assert_int_equal(strlen(read_file("/proc/net/tcp")), 2 * 150);
	assert_int_equal(strlen(read_file("/proc/net/udp")), 128);
	assert_int_equal(strlen(read_file("/proc/net/route")), 128);
	assert_non_null(strstr(read_file("/proc/net/sockstat"), "\nTCP: inuse 1 "));
	assert_non_null(strstr(read_file("/proc/net/sockstat6"), "TCP6: inuse 0\n"));
	assert_non_null(strstr(read_file("/proc/net/sockstat"), "\nFRAG: inuse 0 memory 0\n"));
	const char *figures = read_file("/proc/net/snmp6");
	for (const char *const *name =
		     (const char *[]){ "Ip6InDiscards", "Ip6FragFails", "Icmp6InErrors",
				       "Icmp6OutMsgs", "Icmp6InEchos", "Udp6SndbufErrors", NULL };
	     *name; name++)
		assert_non_null(figures = strstr(figures, *name));
	assert_string_equal(read_file("/proc/sys/net/ipv6/conf/default/hop_limit"), "64\n");
	assert_non_null(strstr(read_file("/proc/net/ipv6_route"), " 80200001       lo\n"));
	struct inet_diag_req_v2 query = { AF_INET, IPPROTO_TCP, .idiag_states = UINT32_MAX };
	const struct inet_diag_msg *found = NLMSG_DATA(
		ask(NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &query, sizeof query));
	assert_int_equal(found->id.idiag_sport, htons(0x1234));
	assert_int_equal(found->idiag_wqueue, 7);
}

static void sockets_are_listed(void **state)
{
	assert_in_child(list_a_listener);
}

#define IPV4_SETTING(name) "/proc/sys/net/ipv4/" name

static long store(const char *path, const char *text)
{
	int fd = assert_ok(open(path, O_WRONLY));
	return write(fd, text, strlen(text));
}

static void reserve_ports(void)
{
	const char *reserved = IPV4_SETTING("ip_local_reserved_ports");
	enter_new_namespace();
	raise_loopback();
	assert_ok(store(IPV4_SETTING("ip_local_port_range"), "40000 40009"));
	assert_ok(store(reserved, "40008-40009,1,2-2,40000-40006,65535\n"));
	static const char *const mistakes[] = { "65536", "5-4", "1-", "-1", "1;2", "x" };
	for (size_t i = 0; i < sizeof mistakes / sizeof *mistakes; i++)
		assert_errno(store(reserved, mistakes[i]), EINVAL);
	assert_string_equal(read_file(reserved), "1-2,40000-40006,40008-40009,65535\n");

	int server = socket_for(LOOPBACK, SOCK_STREAM), client = socket_for(LOOPBACK, SOCK_STREAM);
	assert_ok(bind_to(server, LOOPBACK, htons(40000)));
	assert_ok(listen(server, 2));
	assert_ok(connect_to(client, LOOPBACK, htons(40000)));
	assert_int_equal(ntohs(port_of(client)), 40007);
	assert_errno(connect_to(socket_for(LOOPBACK, SOCK_STREAM), LOOPBACK, htons(40000)),
		     EADDRNOTAVAIL);
	int first = socket_for(LOOPBACK, SOCK_DGRAM), second = socket_for(LOOPBACK, SOCK_DGRAM);
	assert_ok(bind_to(first, LOOPBACK, 0));
	assert_int_equal(ntohs(port_of(first)), 40007);
	assert_errno(bind_to(second, LOOPBACK, 0), EADDRINUSE);
	assert_ok(store(reserved, "\n"));
	assert_ok(bind_to(second, LOOPBACK, 0));
}

static void reserved_ports_are_never_chosen(void **state)
{
	assert_in_child(reserve_ports);
}

static void size_buffers(void)
{
	enter_new_namespace();
	assert_ok(store(IPV4_SETTING("tcp_rmem"), "4096 20000 30000\n"));
	assert_ok(store(IPV4_SETTING("tcp_rmem"), "5000 21000\n"));
	assert_string_equal(read_file(IPV4_SETTING("tcp_rmem")), "5000\t21000\t30000\n");
	assert_errno(store(IPV4_SETTING("tcp_wmem"), "0 1 1"), EINVAL);
	assert_ok(store(IPV4_SETTING("tcp_wmem"), "4096 22000 30000"));
	int fd = socket_for(LOOPBACK, SOCK_STREAM);
	assert_int_equal(get_option(fd, SOL_SOCKET, SO_RCVBUF), 21000);
	assert_int_equal(get_option(fd, SOL_SOCKET, SO_SNDBUF), 22000);
}

static void tcp_buffers_start_as_the_settings_say(void **state)
{
	assert_in_child(size_buffers);
}

// Counts the entries of a table, in the first datagram of a dump of IPv4's routes or rules.
static int count_in_table(uint16_t type, uint8_t table)
{
	struct rtmsg query = { AF_INET };
	int count = 0;
	for (const struct nlmsghdr *at = ask(NETLINK_ROUTE, type, NLM_F_DUMP, &query, sizeof query);
	     at->nlmsg_type == type - 2; at = (const void *)((const char *)at + at->nlmsg_len))
		count += ((const struct rtmsg *)NLMSG_DATA(at))->rtm_table == table;
	return count;
}

static void repeat_changes(void)
{
	enter_new_namespace();
	raise_loopback();
	assert_int_equal(count_in_table(RTM_GETROUTE, RT_TABLE_LOCAL), 3);
	for (int table = RT_TABLE_DEFAULT; table <= RT_TABLE_LOCAL; table++)
		assert_int_equal(count_in_table(RTM_GETRULE, table), 1);
	struct {
		struct rtmsg info;
		struct rtattr attribute;
		int device;
	} route = { { AF_INET, .rtm_table = RT_TABLE_MAIN, RTPROT_BOOT, RT_SCOPE_LINK,
		      RTN_UNICAST },
		    { RTA_LENGTH(4), RTA_OIF },
		    1 };
	assert_int_equal(change(RTM_NEWROUTE, NLM_F_REPLACE, &route, sizeof route), ENOENT);
	assert_int_equal(change(RTM_NEWROUTE, NLM_F_CREATE, &route, sizeof route), 0);
	assert_int_equal(change(RTM_NEWROUTE, NLM_F_CREATE | NLM_F_APPEND, &route, sizeof route),
			 EEXIST);
	assert_int_equal(change(RTM_NEWROUTE, NLM_F_REPLACE, &route, sizeof route), 0);
	assert_int_equal(count_in_table(RTM_GETROUTE, RT_TABLE_MAIN), 1);
	struct {
		struct ifaddrmsg info;
		struct rtattr attribute;
		in_addr_t address;
	} address = { { AF_INET, 24, .ifa_index = 1 },
		      { RTA_LENGTH(4), IFA_LOCAL },
		      inet_addr("192.0.2.1") };
	for (int i = 0; i < 2; i++)
		assert_int_equal(
			change(RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE, &address, sizeof address),
			0);
}

static void tables_are_listed_and_hold_nothing_twice(void **state)
{
	assert_in_child(repeat_changes);
}

static void address_dump_ends_in_a_datagram_of_its_own(void **state)
{
	int fd = assert_ok(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE));
	struct nlmsghdr pages[512] = { { NLMSG_LENGTH(sizeof(struct ifaddrmsg)), RTM_GETADDR,
					 NLM_F_REQUEST | NLM_F_DUMP } };
	assert_ok(send(fd, pages, pages->nlmsg_len, 0));
	while (pages->nlmsg_type != NLMSG_DONE)
		assert_ok(recv(fd, pages, sizeof pages, MSG_DONTWAIT));
}

static void device_events_can_be_awaited(void **state)
{
	int fd = assert_ok(socket(AF_NETLINK, SOCK_RAW, NETLINK_KOBJECT_UEVENT));
	struct sockaddr_nl kernel = { AF_NETLINK, .nl_groups = 1 };
	assert_ok(bind(fd, (struct sockaddr *)&kernel, sizeof kernel));
	assert_int_equal(get_option(fd, SOL_SOCKET, SO_PROTOCOL), NETLINK_KOBJECT_UEVENT);
}

static void send_to(int fd, const void *data, size_t len, const char *address, in_port_t port)
{
	union ip_name name = ip_name(address, port);
	assert_int_equal(sendto(fd, data, len, 0, &name.any, sizeof name), len);
}

static void use_raw_and_multicast(void)
{
	enter_new_namespace();
	raise_loopback();
	int in = assert_ok(socket(AF_INET, SOCK_RAW, 253));
	struct iphdr header = {
		.ihl = 5, .version = 4, .ttl = 9, .protocol = 253, .daddr = inet_addr("192.0.2.9")
	};
	send_to(socket(AF_INET, SOCK_RAW, IPPROTO_RAW), &header, sizeof header, LOOPBACK, 0);
	assert_true(events_of(in, POLLIN) & POLLIN);

	int member = socket_for(LOOPBACK, SOCK_DGRAM), other = socket_at("0.0.0.0", SOCK_DGRAM);
	struct ip_mreq group = { { inet_addr("239.1.1.1") }, { inet_addr(LOOPBACK) } };
	set_option(member, SOL_IP, IP_MULTICAST_IF, (int)inet_addr(LOOPBACK));
	assert_int_equal(get_option(member, SOL_IP, IP_MULTICAST_IF), inet_addr(LOOPBACK));
	assert_ok(setsockopt(member, SOL_IP, IP_ADD_MEMBERSHIP, &group, sizeof group));
	send_to(member, "others", 6, "239.1.1.2", port_of(other));
	send_to(member, "joined", 6, "239.1.1.1", port_of(other));
	assert_string_equal(receive_text(other, 0), "joined");
	set_option(other, SOL_IP, IP_MULTICAST_ALL, 0);
	send_to(member, "joined", 6, "239.1.1.1", port_of(other));
	send_to(member, "direct", 6, LOOPBACK, port_of(other));
	assert_string_equal(receive_text(other, 0), "direct");
}

static void packets_go_by_their_route_and_by_any_sockets_groups(void **state)
{
	assert_in_child(use_raw_and_multicast);
}

static void count_traffic(void)
{
	enter_new_namespace();
	raise_loopback();
	int listener = socket_at(LOOPBACK, SOCK_STREAM), udp = socket_at(LOOPBACK, SOCK_DGRAM);
	assert_errno(connect_to(socket_for(LOOPBACK, SOCK_STREAM), LOOPBACK, port_of(listener)),
		     ECONNREFUSED);
	assert_ok(listen(listener, 1));
	assert_ok(connect_to(socket_for(LOOPBACK, SOCK_STREAM), LOOPBACK, port_of(listener)));
	assert_ok(accept(listener, NULL, NULL));
	send_to(udp, "lost", 4, LOOPBACK, htons(9));
	send_to(udp, "kept", 4, LOOPBACK, port_of(udp));
	assert_string_equal(receive_text(udp, 0), "kept");
	const char *text = read_file("/proc/net/snmp");
	assert_non_null(strstr(text, "\nIp: 2 64 8 0 0 0 0 0 8 8 "));
	assert_non_null(strstr(text, "\nIcmp: 1 0 0 1 0 "));
	assert_non_null(strstr(text, "\nTcp: 1 200 120000 -1 2 1 1 0 2 5 5 0 0 1 0\n"));
	assert_non_null(strstr(text, "\nUdp: 1 1 0 2 0 "));
}

static void traffic_is_counted(void **state)
{
	assert_in_child(count_traffic);
}

static void one_write_takes_about_the_send_buffer(void **state)
{
	static char bytes[16 << 20];
	char name[16];
	int listener = socket_at(LOOPBACK, SOCK_STREAM), fd = socket_for(LOOPBACK, SOCK_STREAM);
	assert_ok(setsockopt(fd, SOL_TCP, TCP_CONGESTION, "reno", 4));
	assert_ok(listen(listener, 1));
	assert_ok(connect_to(fd, LOOPBACK, port_of(listener)));
	assert_ok(getsockopt(fd, SOL_TCP, TCP_CONGESTION, name, &(socklen_t){ sizeof name }));
	assert_string_equal(name, "reno");
	long size = get_option(fd, SOL_SOCKET, SO_SNDBUF);
	assert_true(size > 2 << 20);
	assert_in_range(send(fd, bytes, sizeof bytes, MSG_DONTWAIT), size / 2, size * 2);
}

static void a_read_that_faults_leaves_a_stream_its_data(void **state)
{
	int listener = socket_at(LOOPBACK, SOCK_STREAM), ends[4];
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	assert_ok(listen(listener, 1));
	assert_ok(connect_to(ends[2] = socket_for(LOOPBACK, SOCK_STREAM), LOOPBACK,
			     port_of(listener)));
	ends[3] = (int)assert_ok(accept(listener, NULL, NULL));
	char *page = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_ok(mprotect(page + 4096, 4096, PROT_NONE));
	for (int i = 0; i < 4; i += 2) {
		assert_int_equal(write(ends[i], page, 100), 100);
		assert_errno(read(ends[i + 1], page + 4086, 100), EFAULT);
		assert_int_equal(read(ends[i + 1], page, 200), 100);
	}
}

static void a_short_write_to_a_small_send_buffer_is_followed_by_an_edge(void **state)
{
	static char bytes[4 << 20];
	int listener = socket_at(LOOPBACK, SOCK_STREAM), fd = socket_for(LOOPBACK, SOCK_STREAM);
	set_option(fd, SOL_SOCKET, SO_SNDBUF, 4096);
	assert_ok(listen(listener, 1));
	assert_ok(connect_to(fd, LOOPBACK, port_of(listener)));
	int peer = (int)assert_ok(accept(listener, NULL, NULL)), poller = epoll_create1(0);
	struct epoll_event event = { EPOLLOUT | EPOLLET };
	assert_ok(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event));
	assert_int_equal(epoll_wait(poller, &event, 1, -1), 1);
	long sent = assert_ok(send(fd, bytes, sizeof bytes, MSG_DONTWAIT));
	assert_in_range(sent, 4096, 128 << 10);
	assert_int_equal(recv(peer, bytes, sent, MSG_WAITALL), sent);
	assert_int_equal(epoll_wait(poller, &event, 1, 30000), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(loopback_is_listed),
		TEST(ioctls_describe_the_loopback),
		TEST(new_namespace_starts_empty_and_can_be_set_up),
		TEST(changes_are_announced_to_their_groups),
		TEST(a_request_may_name_a_group),
		TEST(sockets_are_listed),
		TEST(tables_are_listed_and_hold_nothing_twice),
		TEST(address_dump_ends_in_a_datagram_of_its_own),
		TEST(device_events_can_be_awaited),
		TEST(packets_go_by_their_route_and_by_any_sockets_groups),
		TEST(traffic_is_counted),
		TEST(one_write_takes_about_the_send_buffer),
		TEST(reserved_ports_are_never_chosen),
		TEST(tcp_buffers_start_as_the_settings_say),
		TEST(a_read_that_faults_leaves_a_stream_its_data),
		TEST(a_short_write_to_a_small_send_buffer_is_followed_by_an_edge),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// The table of neighbours, on a link where nobody answers.
#include "net/inet/datagram.h"
#include "net/link/wire.h"
#include "net/namespace.h"
#include "tests/support/cmocka.h"

enum { TABLE_SIZE = 1024, NETWORK = 0x0a000000 };

static int64_t time_now = SECOND;

static int64_t read_clock(struct net_clock *clock)
{
	return time_now;
}

static void drop_frame(struct interface *interface, const struct packet *frame)
{
}

static struct ip_address v4(uint32_t address)
{
	return ip_from_v4(htobe32(address));
}

static void fill_table(struct ethernet *ethernet, struct net_ns *ns, struct ip_address source)
{
	NET_GUARD(ns);
	static const struct link_ops ops = { ETHERNET_OPS, .send_frame = drop_frame,
					     .release = ethernet_release };
	wire_register(ethernet, ns, &(struct ethernet_spec){ .name = "eth0", .mtu = 1500 }, &ops);
	assert_int_equal(interface_set_up(ns->loopback, true), 0);
	assert_int_equal(address_add(&ethernet->interface, v4(NETWORK + 1), 16, true), 0);
	struct route back = { .destination = source,
			      .prefix = 32,
			      .gateway = ip_any(true),
			      .source = ip_any(true),
			      .interface = &ethernet->interface };
	assert_int_equal(route_add(ns, &back), 0);
	for (uint32_t i = 0; i < TABLE_SIZE; i++) {
		struct endpoint to = { v4(NETWORK + 2 + i), 9 };
		struct packet packet =
			udp_packet((struct endpoint){ source, 9 }, to, (struct slice){ .len = 0 });
		neighbour_send(ethernet, &packet, to.address);
	}
	assert_int_equal(ethernet->neighbours.count, TABLE_SIZE);
}

// A route can lead the complaint about one neighbour out on the same link, to a new one.
static void giving_up_on_the_oldest_may_need_its_place(void **state)
{
	struct account account = { .limit = SIZE_MAX / 2 };
	struct net_clock clock = { read_clock, { 1, 2 } };
	struct net_ns *ns = net_ns_new_with_clock(&account, user_ns_first(), &clock);
	struct ethernet *ethernet = NEW(&account, struct ethernet);
	fill_table(ethernet, ns, v4(INADDR_LOOPBACK + 4));
	for (int64_t next; (next = net_run_timers(ns)) != NEVER;)
		time_now = next;
	assert_int_equal(ethernet->neighbours.count, 0);
	assert_int_equal(ethernet->held_bytes, 0);
	net_ns_put(ns);
	assert_int_equal(account.used, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(giving_up_on_the_oldest_may_need_its_place),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "net/core/siphash.h"
#include "net/family.h"
#include "net/inet/datagram.h"
#include "net/netlink/netlink.h"
#include "tests/support/network.h"

static uint8_t big[60000], got[sizeof big];

// The example in the appendix of the SipHash paper.
static void siphash_matches_its_paper(void **state)
{
	uint8_t counting[16];
	uint64_t key[2];
	for (size_t i = 0; i < sizeof counting; i++)
		counting[i] = (uint8_t)i;
	memcpy(key, counting, sizeof key);
	assert_int_equal(siphash(key, counting, 15), 0xa129ca6149be45e5);
}

static void fragments_are_joined_in_any_order(void **state)
{
	const char *addresses[] = { SERVER_V4, SERVER_V6 };
	for (size_t i = 0; i < sizeof big; i++)
		big[i] = (uint8_t)draw(256);
	world.weather.jitter = 5 * MILLISECOND;
	for (size_t i = 0; i < ARRAY_SIZE(addresses); i++) {
		OWNED(socket) server = server_at(addresses[i], SOCK_DGRAM);
		OWNED(socket) client = client_of(addresses[i], SOCK_DGRAM);
		assert_int_equal(send_bytes(client, big, sizeof big - 1), sizeof big - 1);
		pass_time(SECOND);
		assert_int_equal(receive_bytes(server, got, sizeof got), sizeof big - 1);
		assert_memory_equal(got, big, sizeof big - 1);
	}
}

static void inject_fragment(uint32_t id, uint16_t offset, bool more, struct slice bytes)
{
	inject(&world.server, (struct packet){ .source = address_of(CLIENT_V4),
					       .destination = address_of(SERVER_V4),
					       .protocol = IPPROTO_UDP,
					       .id = id,
					       .fragment_offset = offset,
					       .more_fragments = more,
					       .payload = bytes });
}

static void overlapping_fragments_doom_their_packet(void **state)
{
	OWNED(socket) server = server_at(SERVER_V4, SOCK_DGRAM);
	uint8_t udp[32] = { 0, 1, SERVER_PORT >> 8, SERVER_PORT & 0xff, 0, sizeof udp };
	struct slice whole = { NULL, udp, sizeof udp };
	for (uint32_t overlaps = 0; overlaps < 2; overlaps++) {
		inject_fragment(overlaps, 0, true, slice_part(whole, 0, 16));
		if (overlaps)
			inject_fragment(overlaps, 8, true, slice_part(whole, 8, 16));
		inject_fragment(overlaps, 16, false, slice_after(whole, 16));
		assert_int_equal(receive_bytes(server, got, sizeof got), overlaps ? -EAGAIN : 24);
	}
}

static void unfinished_packets_are_bounded_and_expire(void **state)
{
	size_t before = world.account.used;
	for (uint32_t id = 0; id < 20000; id++)
		inject_fragment(id, 8, true, (struct slice){ NULL, big, 1400 });
	assert_in_range(world.account.used, before + 1, 5 << 20);
	pass_time(31 * SECOND);
	assert_int_equal(world.account.used, before);
}

static void outsiders_cannot_claim_local_addresses(void **state)
{
	OWNED(socket) server = server_at("0.0.0.0", SOCK_DGRAM);
	const char *pairs[][2] = { { "127.0.0.1", SERVER_V4 },
				   { CLIENT_V4, "127.0.0.1" },
				   { SERVER_V4, SERVER_V4 },
				   { CLIENT_V4, "192.0.2.3" },
				   { CLIENT_V4, SERVER_V4 } };
	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		inject(&world.server,
		       udp_packet((struct endpoint){ address_of(pairs[i][0]), 1 },
				  (struct endpoint){ address_of(pairs[i][1]), SERVER_PORT },
				  (struct slice){ NULL, NULL, 0 }));
		assert_int_equal(receive_bytes(server, got, 1),
				 i + 1 < ARRAY_SIZE(pairs) ? -EAGAIN : 0);
	}
}

static void missing_hosts_and_ports_are_reported(void **state)
{
	OWNED(socket) to_nobody = client_of("192.0.2.9", SOCK_STREAM);
	OWNED(socket) to_nobody_v6 = client_of("2001:db8::9", SOCK_STREAM);
	OWNED(socket) to_no_port = client_of(SERVER_V6, SOCK_DGRAM);
	assert_int_equal(send_bytes(to_no_port, "x", 1), 1);
	pass_time(4 * SECOND);
	assert_int_equal(to_nobody->error, EHOSTUNREACH);
	assert_int_equal(to_nobody_v6->error, EHOSTUNREACH);
	assert_int_equal(to_no_port->error, ECONNREFUSED);
}

static void neighbour_that_moves_is_found_again(void **state)
{
	OWNED(socket) server = server_at(SERVER_V4, SOCK_DGRAM);
	OWNED(socket) client = client_of(SERVER_V4, SOCK_DGRAM);
	long result = 0;
	for (int second = 0; second < 40; second++) {
		assert_int_equal(send_bytes(client, "x", 1), 1);
		pass_time(SECOND);
		result = receive_bytes(server, got, 1);
		world.server.ethernet->interface.mac[5] = 99;
	}
	assert_int_equal(result, 1);
}

static void false_announcement_misleads_only_briefly(void **state)
{
	OWNED(socket) server = server_at(SERVER_V4, SOCK_DGRAM);
	OWNED(socket) client = client_of(SERVER_V4, SOCK_DGRAM);
	for (int round = 0; round < 2; round++) {
		assert_int_equal(send_bytes(client, "x", 1), 1);
		pass_time(5 * SECOND);
		NET_GUARD(world.client.ns);
		if (round == 0)
			neighbour_learn(world.client.ethernet, address_of(SERVER_V4),
					(uint8_t[ETH_ALEN]){ 2, [5] = 99 }, false, false);
	}
	assert_int_equal(receive_bytes(server, got, 1), 1);
	assert_int_equal(receive_bytes(server, got, 1), -EAGAIN);
	assert_int_equal(send_bytes(client, "x", 1), 1);
	pass_time(SECOND);
	assert_int_equal(receive_bytes(server, got, 1), 1);
}

static void absent_neighbours_cost_a_real_one_nothing(void **state)
{
	OWNED(socket) server = server_at(SERVER_V4, SOCK_DGRAM);
	OWNED(socket) client = client_of(SERVER_V4, SOCK_DGRAM);
	OWNED(socket) flooder = client_of("192.0.2.77", SOCK_DGRAM);
	for (int i = 0; i < 2000; i++)
		assert_int_equal(send_bytes(flooder, got, 1000), 1000);
	assert_int_equal(send_bytes(client, "x", 1), 1);
	pass_time(SECOND / 2);
	assert_int_equal(receive_bytes(server, got, 1), 1);
}

static void mangle(struct slice bytes)
{
	for (uint64_t n = draw(4); n--;)
		bytes.data[draw(MIN(bytes.len, (size_t)110))] =
			(uint8_t)(draw(2) ? draw(256) : draw(3));
}

// Each frame of a real exchange is followed by damaged copies, which claim a checked checksum.
static void damaged_frames_do_no_harm(void **state)
{
	for (int round = 0; round < 40; round++) {
		const char *address = round % 2 ? SERVER_V4 : SERVER_V6;
		OWNED(socket) listener = server_at(address, SOCK_STREAM);
		OWNED(socket) stream = client_of(address, SOCK_STREAM);
		OWNED(socket) datagrams = client_of(address, SOCK_DGRAM);
		world.weather.loss = 50;
		for (int i = 0; i < 500; i++) {
			IGNORE(send_bytes(stream, big, 3000));
			if (i % 50 == 0)
				IGNORE(send_bytes(datagrams, big, 3000));
			struct flight *next =
				ITEM_OF(tree_at_least(&world.flights, 0), struct flight, node);
			for (int copy = 0; next && copy < 3; copy++) {
				OWNED_SLICE(bytes);
				size_t len = draw(8) ? next->bytes.len : draw(next->bytes.len) + 1;
				assert_succeeds(slice_join(&kernel_account,
							   cursor_of(next->bytes.data, len),
							   cursor_of(NULL, 0), &bytes));
				mangle(bytes);
				bytes.data[0] = VIRTIO_NET_HDR_F_DATA_VALID;
				NET_GUARD(next->to->ns);
				wire_receive(&next->to->ethernet->interface, bytes);
			}
			step(world.now + SECOND);
		}
		assert_in_range(world.account.used, 0, 32 << 20);
		socket_put(MOVE(listener));
		socket_put(MOVE(stream));
		pass_time(1000 * SECOND);
	}
}

// The stack's own answers come back to it as damaged requests.
static void damaged_netlink_requests_do_no_harm(void **state)
{
	enum { RTM_FIRST = 16, RTM_KINDS = 12, GET_OFFSET = 2 };
	OWNED(socket) socket = NULL;
	assert_succeeds(socket_new(world.client.ns, &world.caller,
				   (struct socket_kind){ AF_NETLINK, SOCK_RAW, NETLINK_ROUTE },
				   &socket));
	for (int round = 0; round < 3000; round++) {
		struct nlmsghdr dump = { sizeof dump, RTM_FIRST + draw(3) * 4 + GET_OFFSET,
					 NLM_F_REQUEST | NLM_F_DUMP };
		assert_succeeds(send_bytes(socket, &dump, sizeof dump));
		long len = receive_bytes(socket, big, sizeof big);
		assert_succeeds(len);
		uint16_t type_and_flags[] = { RTM_FIRST + draw(RTM_KINDS),
					      NLM_F_REQUEST | draw(16) << 8 };
		memcpy(big + offsetof(struct nlmsghdr, nlmsg_type), type_and_flags,
		       sizeof type_and_flags);
		mangle((struct slice){ NULL, big, (size_t)len });
		IGNORE(send_bytes(socket, big, (size_t)len));
		while (receive_bytes(socket, got, sizeof got) > 0)
			continue;
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(siphash_matches_its_paper),
		WORLD_TEST(fragments_are_joined_in_any_order),
		WORLD_TEST(overlapping_fragments_doom_their_packet),
		WORLD_TEST(unfinished_packets_are_bounded_and_expire),
		WORLD_TEST(outsiders_cannot_claim_local_addresses),
		WORLD_TEST(missing_hosts_and_ports_are_reported),
		WORLD_TEST(neighbour_that_moves_is_found_again),
		WORLD_TEST(false_announcement_misleads_only_briefly),
		WORLD_TEST(absent_neighbours_cost_a_real_one_nothing),
		WORLD_TEST(damaged_frames_do_no_harm),
		WORLD_TEST(damaged_netlink_requests_do_no_harm),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <linux/tcp.h>

#include "net/core/settings.h"
#include "net/family.h"
#include "tests/support/network.h"

enum { PERIOD = 251, PIECE_MAX = 100000 };

static uint8_t pattern[PERIOD + PIECE_MAX];
static struct socket *listener, *client, *server;
static size_t sent, received;

static void connect_pair(const char *address)
{
	listener = server_at(address, SOCK_STREAM);
	client = client_of(address, SOCK_STREAM);
	server = accept_from(listener);
	sent = received = 0;
}

static void close_pair(void)
{
	struct socket **all[] = { &listener, &client, &server };
	for (size_t i = 0; i < ARRAY_SIZE(all); i++)
		if (*all[i])
			socket_put(MOVE(*all[i]));
}

static int finish(void **state)
{
	close_pair();
	return end_world(state);
}

static void write_some(size_t total)
{
	while (sent < total && (socket_poll(client) & POLLOUT)) {
		long result =
			send_bytes(client, pattern + sent % PERIOD,
				   MIN(total - sent, (size_t)draw(draw(2) ? PIECE_MAX : 100) + 1));
		assert_succeeds(result);
		sent += (size_t)result;
	}
}

static void read_some(void)
{
	static uint8_t got[PIECE_MAX];
	long len;
	for (; (len = receive_bytes(server, got, sizeof got)) > 0; received += (size_t)len)
		assert_int_equal(memcmp(got, pattern + received % PERIOD, (size_t)len), 0);
	assert_int_equal(len, -EAGAIN);
}

// Moves `more` bytes from the client to the server, within `limit`.
static void transfer(size_t more, int64_t limit)
{
	size_t total = sent + more;
	for (int64_t until = world.now + limit; received < total; read_some()) {
		assert_true(world.now < until);
		write_some(total);
		step(until);
	}
}

static void clean_link_needs_no_retransmission(void **state)
{
	connect_pair(SERVER_V4);
	transfer(20 << 20, 400 * MILLISECOND); // which takes buffers that have grown
	assert_int_equal(tcp_of(client)->counters.segments_resent, 0);
	assert_int_equal(tcp_of(client)->tx.mss, 1448);
}

static void every_byte_survives_bad_weather(void **state)
{
	static const struct weather kinds[] = {
		{ .loss = 20, .delay = MILLISECOND },
		{ .loss = 150, .delay = MILLISECOND },
		{ .delay = MILLISECOND, .jitter = 5 * MILLISECOND },
		{ .duplication = 200, .corruption = 20, .delay = MILLISECOND },
		{ 50, 50, 10, 10 * MILLISECOND, 10 * MILLISECOND },
	};
	for (size_t seed = 0; seed < 4 * ARRAY_SIZE(kinds); seed++) {
		world.seed = seed;
		world.weather.loss = 0;
		connect_pair(seed % 2 ? SERVER_V6 : SERVER_V4);
		world.weather = kinds[seed % ARRAY_SIZE(kinds)];
		transfer(1 << 20, 600 * SECOND);
		close_pair();
		pass_time(600 * SECOND);
		assert_int_equal(world.client.ns->connections.count, 0);
		assert_int_equal(world.server.ns->connections.count, 0);
	}
}

static void loss_is_repaired_without_waste_or_timeouts(void **state)
{
	connect_pair(SERVER_V4);
	world.weather = (struct weather){ .loss = 20, .delay = 100 * MICROSECOND };
	transfer(20 << 20, 3 * SECOND);
	assert_in_range(tcp_of(client)->counters.bytes_resent, 1, (20 << 20) * 3 / 100);
}

static void peer_without_options_is_served(void **state)
{
	listener = server_at(SERVER_V4, SOCK_STREAM);
	client = socket_on(&world.client, SERVER_V4, SOCK_STREAM);
	world.weather.loss = 1000;
	struct socket_address name = name_of(SERVER_V4, SERVER_PORT);
	assert_int_equal(socket_connect(client, &world.caller, &name), -EINPROGRESS);
	struct tcp_socket *tcp = tcp_of(client);
	struct tcp_segment plain = { tcp->inet.local, tcp->inet.remote, (uint32_t)tcp->tx.unacked,
				     .flags = TCP_SYN, .window = 1000 };
	inject(&world.server, tcp_segment_packet(&plain));
	world.weather = (struct weather){ .loss = 20, .delay = MILLISECOND };
	server = accept_from(listener);
	sent = received = 0;
	transfer(4 << 20, 60 * SECOND);
	assert_false(tcp->uses_sack || tcp->uses_stamps || tcp->uses_scale);
}

static size_t drop_from;

static bool drop_tail(const struct packet *packet)
{
	return packet->payload.len == 0 || tcp_of(client)->counters.segments_resent ||
	       drop_from-- > 2;
}

static void lost_tail_is_probed_before_the_timeout(void **state)
{
	connect_pair(SERVER_V4);
	set_number(client, IPPROTO_TCP, TCP_NODELAY, 1);
	drop_from = 5;
	world.filter = drop_tail;
	sent = (size_t)send_bytes(client, pattern, 5 * 1448);
	transfer(0, TCP_RTO_MIN / 2);
	assert_int_equal(tcp_of(client)->counters.segments_resent, 2);
}

static void connection_survives_a_partition(void **state)
{
	connect_pair(SERVER_V6);
	transfer(1 << 20, SECOND);
	world.weather.loss = 1000;
	write_some(sent + (1 << 20));
	pass_time(10 * SECOND);
	world.weather.loss = 0;
	transfer(1 << 20, 10 * SECOND);
}

static void lasting_silence_times_out(void **state)
{
	connect_pair(SERVER_V4);
	set_number(server, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_number(server, IPPROTO_TCP, TCP_KEEPIDLE, 60);
	set_number(server, IPPROTO_TCP, TCP_KEEPINTVL, 10);
	set_number(client, IPPROTO_TCP, TCP_USER_TIMEOUT, 5000);
	pass_time(3600 * SECOND);
	assert_int_equal(socket_poll(server), POLL_WRITABLE);
	world.weather.loss = 1000;
	write_some(1);
	pass_time(4900 * MILLISECOND);
	assert_int_equal(client->error, 0);
	pass_time(400 * MILLISECOND);
	assert_int_not_equal(client->error, 0);
	pass_time((60 + 9 * 10) * SECOND);
	assert_int_equal(server->error, ETIMEDOUT);
}

static void shut_window_is_probed_until_it_opens(void **state)
{
	connect_pair(SERVER_V4);
	for (int i = 0; i < 100; i++) {
		write_some(SIZE_MAX);
		pass_time(36 * SECOND);
	}
	assert_int_equal(client->error, 0);
	assert_in_range(tcp_of(server)->rx.queue.len, 1, 2 * server->options.receive_buffer);
	world.weather.loss = 1000; // of the window update
	read_some();
	pass_time(SECOND);
	world.weather.loss = 0;
	transfer(1 << 20, 130 * SECOND);
}

static void nagle_gathers_small_writes(void **state)
{
	connect_pair(SERVER_V4);
	uint32_t before = tcp_of(client)->counters.segments_out;
	for (; sent < 100; sent++)
		assert_int_equal(send_bytes(client, pattern + sent, 1), 1);
	transfer(0, SECOND);
	assert_int_equal(tcp_of(client)->counters.segments_out - before, 2);
}

static void forge(uint8_t flags, uint32_t seq_offset, uint32_t ack_offset)
{
	const struct tcp_socket *tcp = tcp_of(server);
	OWNED_SLICE(data);
	assert_succeeds(slice_join(&kernel_account, cursor_of("x", flags == TCP_ACK),
				   cursor_of(NULL, 0), &data));
	struct tcp_segment segment = { tcp->inet.remote,
				       tcp->inet.local,
				       (uint32_t)tcp->rx.next + seq_offset,
				       (uint32_t)tcp->tx.next + ack_offset,
				       flags,
				       .data = data };
	inject(&world.server, tcp_segment_packet(&segment));
	pass_time(SECOND);
}

static void guessed_segments_are_challenged(void **state)
{
	connect_pair(SERVER_V4);
	forge(TCP_RST, 1, 0);
	forge(TCP_SYN, 1, 0);
	forge(TCP_ACK, 0, 1);
	forge(TCP_ACK, 0, (uint32_t)-100000);
	assert_int_equal(tcp_of(server)->counters.segments_out, 1 + 4);
	transfer(1000, SECOND);
	forge(TCP_RST, 0, 0);
	assert_int_equal(server->error, ECONNRESET);
}

static void flood(uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		struct tcp_segment syn = { { address_of("192.0.2.100"), (uint16_t)i },
					   { address_of(SERVER_V4), SERVER_PORT },
					   i,
					   .flags = TCP_SYN };
		syn.from.address.bytes[15] += i % 100;
		inject(&world.server, tcp_segment_packet(&syn));
	}
}

static void syn_flood_leaves_memory_bounded_and_the_service_up(void **state)
{
	listener = server_at(SERVER_V4, SOCK_STREAM);
	flood(50000);
	assert_in_range(world.account.used, 0, 3 << 20);
	client = client_of(SERVER_V4, SOCK_STREAM);
	int64_t began = world.now;
	server = accept_from(listener);
	assert_in_range(world.now - began, 0, 1100 * MILLISECOND);
	assert_true(tcp_of(server)->uses_sack && tcp_of(server)->tx.scale == 7);
	sent = received = 0;
	transfer(1 << 20, SECOND);
}

static void syn_cookies_can_be_turned_off_or_forced(void **state)
{
	assert_succeeds(net_setting_store(world.server.ns, "tcp_syncookies", "2"));
	connect_pair(SERVER_V4);
	transfer(100000, SECOND);
	flood(10);
	assert_int_equal(tcp_of(listener)->half_open_count, 0);
	close_pair();

	assert_succeeds(net_setting_store(world.server.ns, "tcp_syncookies", "0"));
	pass_time(600 * SECOND);
	listener = server_at(SERVER_V4, SOCK_STREAM);
	flood(5000);
	client = client_of(SERVER_V4, SOCK_STREAM);
	pass_time(2 * SECOND);
	assert_int_equal(tcp_of(client)->state, TCP_SYN_SENT);
}

static void tcp_max_syn_backlog_bounds_half_open_connections(void **state)
{
	assert_succeeds(net_setting_store(world.server.ns, "tcp_syncookies", "0"));
	assert_succeeds(net_setting_store(world.server.ns, "tcp_max_syn_backlog", "4"));
	listener = server_at(SERVER_V4, SOCK_STREAM);
	flood(100);
	assert_int_equal(tcp_of(listener)->half_open_count, 4);
}

static void silence_lasts_as_long_as_the_settings_say(void **state)
{
	assert_succeeds(net_setting_store(world.client.ns, "tcp_retries2", "3"));
	assert_succeeds(net_setting_store(world.server.ns, "tcp_keepalive_time", "20"));
	assert_succeeds(net_setting_store(world.server.ns, "tcp_keepalive_intvl", "5"));
	assert_succeeds(net_setting_store(world.server.ns, "tcp_keepalive_probes", "2"));
	connect_pair(SERVER_V4);
	set_number(server, SOL_SOCKET, SO_KEEPALIVE, 1);
	world.weather.loss = 1000;
	write_some(1);
	pass_time(SECOND);
	assert_int_equal(client->error, 0);
	pass_time(9 * SECOND);
	assert_int_not_equal(client->error, 0);
	pass_time(19 * SECOND);
	assert_int_equal(server->error, 0);
	pass_time(2 * SECOND);
	assert_int_not_equal(server->error, 0);
}

static void tcp_fin_timeout_ends_a_connection_that_the_peer_keeps(void **state)
{
	assert_succeeds(net_setting_store(world.client.ns, "tcp_fin_timeout", "7"));
	connect_pair(SERVER_V4);
	socket_put(MOVE(client));
	pass_time(6 * SECOND);
	assert_false(list_is_empty(&world.client.ns->sockets));
	pass_time(2 * SECOND);
	assert_true(list_is_empty(&world.client.ns->sockets));
}

static void buffers_grow_as_far_as_the_settings_say(void **state)
{
	assert_succeeds(net_setting_store(world.client.ns, "tcp_wmem", "4096 8192 50000"));
	assert_succeeds(net_setting_store(world.server.ns, "tcp_rmem", "4096 8192 60000"));
	connect_pair(SERVER_V4);
	transfer(2 << 20, 10 * SECOND);
	assert_int_equal(client->options.send_buffer, 50000);
	assert_int_equal(server->options.receive_buffer, 60000);
	close_pair();

	assert_succeeds(net_setting_store(world.server.ns, "tcp_rmem", "1 1 2000000000"));
	pass_time(600 * SECOND);
	connect_pair(SERVER_V4);
	assert_int_equal(tcp_of(client)->tx.scale, TCP_SCALE_MAX);
	transfer(2 << 20, 10 * SECOND);
}

static void ten_thousand_connections_are_small(void **state)
{
	static struct socket *held[2][10000];
	listener = server_at(SERVER_V4, SOCK_STREAM);
	for (size_t i = 0; i < ARRAY_SIZE(held[0]); i++) {
		held[0][i] = client_of(SERVER_V4, SOCK_STREAM);
		held[1][i] = accept_from(listener);
	}
	assert_in_range(world.account.used, 0, 2 * ARRAY_SIZE(held[0]) * 2048);
	for (size_t i = 0; i < ARRAY_SIZE(held[0]); i++) {
		assert_int_equal(socket_poll(held[0][i]), POLL_WRITABLE);
		socket_put(held[0][i]);
		socket_put(held[1][i]);
	}
}

static void the_first_to_close_waits_a_minute(void **state)
{
	connect_pair(SERVER_V4);
	socket_put(MOVE(client));
	pass_time(SECOND);
	socket_put(MOVE(server));
	pass_time(59 * SECOND);
	assert_int_equal(world.server.ns->connections.count, 0);
	assert_int_equal(world.client.ns->time_wait_count, 1);
	pass_time(2 * SECOND);
	assert_int_equal(world.client.ns->connections.count, 0);
}

static void both_ends_may_open_at_once(void **state)
{
	server = socket_on(&world.server, SERVER_V4, SOCK_STREAM);
	struct socket_address name = name_of(SERVER_V4, SERVER_PORT);
	assert_succeeds(socket_bind(server, &world.caller, &name));
	client = client_of(SERVER_V4, SOCK_STREAM);
	assert_succeeds(socket_name(client, false, &name));
	assert_int_equal(socket_connect(server, &world.caller, &name), -EINPROGRESS);
	sent = received = 0;
	transfer(100000, SECOND);
}

enum { NARROW_MTU = 1300 };

// As a router does whose next link is narrow.
static bool narrow_path(const struct packet *packet)
{
	if (IPV4_HEADER + packet_len(packet) <= NARROW_MTU)
		return true;
	OWNED_SLICE(quote);
	assert_succeeds(packet_flatten(&kernel_account, packet, true, &quote));
	struct packet error = { .source = packet->destination,
				.destination = packet->source,
				.protocol = IPPROTO_ICMP,
				.ttl = 64,
				.header_len = 8,
				.header = { 3, 4, [6] = NARROW_MTU >> 8, NARROW_MTU & 0xff },
				.payload = slice_part(quote, 0, IPV4_HEADER + 8) };
	uint16_t checksum = packet_checksum(&error);
	memcpy(error.header + 2, &checksum, sizeof checksum);
	ethernet_send_packet(world.server.ethernet, &error, world.client.ethernet->interface.mac);
	return false;
}

static void segments_shrink_to_the_path(void **state)
{
	connect_pair(SERVER_V4);
	world.filter = narrow_path;
	transfer(1 << 20, 190 * MILLISECOND);
	assert_int_equal(tcp_of(client)->tx.mss, NARROW_MTU - 52);
}

static void any_allocation_may_fail(void **state)
{
	for (long fault = 1; fault < 300; fault++) {
		connect_pair(SERVER_V4);
		world.weather.loss = 50;
		world.account.fail_after = fault;
		while (send_bytes(client, pattern, PIECE_MAX) < 0)
			step(world.now + SECOND);
		sent = tcp_of(client)->tx.unsent.len + tcp_of(client)->tx.next -
		       tcp_of(client)->tx.unacked;
		transfer(0, 600 * SECOND);
		world.account.fail_after = world.weather.loss = 0;
		close_pair();
		pass_time(200 * SECOND);
	}
}

static void a_stream_over_a_link_goes_on_when_data_has_no_room(void **state)
{
	connect_pair(SERVER_V4);
	size_t hoard = account_room(&world.account, USE_FILE_DATA);
	account_force(&world.account, USE_SOCKETS, hoard);
	size_t before = world.account.used;
	for (int64_t until = world.now + 10 * SECOND; world.now < until; step(until))
		sent += (size_t)MAX(send_bytes(client, pattern + sent % PERIOD, 1000), 0L);
	assert_in_range(world.account.used, before, before + (16 << 10));
	for (int64_t until = world.now + 60 * SECOND; received < 200000; read_some()) {
		assert_true(world.now < until);
		sent += (size_t)MAX(send_bytes(client, pattern + sent % PERIOD, PIECE_MAX), 0L);
		step(until);
	}
	account_refund_for(&world.account, USE_SOCKETS, hoard);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, start_world, finish)

int main(void)
{
	for (size_t i = 0; i < sizeof pattern; i++)
		pattern[i] = i % PERIOD;
	const struct CMUnitTest tests[] = {
		TEST(clean_link_needs_no_retransmission),
		TEST(every_byte_survives_bad_weather),
		TEST(loss_is_repaired_without_waste_or_timeouts),
		TEST(peer_without_options_is_served),
		TEST(lost_tail_is_probed_before_the_timeout),
		TEST(connection_survives_a_partition),
		TEST(lasting_silence_times_out),
		TEST(shut_window_is_probed_until_it_opens),
		TEST(nagle_gathers_small_writes),
		TEST(guessed_segments_are_challenged),
		TEST(syn_flood_leaves_memory_bounded_and_the_service_up),
		TEST(syn_cookies_can_be_turned_off_or_forced),
		TEST(tcp_max_syn_backlog_bounds_half_open_connections),
		TEST(silence_lasts_as_long_as_the_settings_say),
		TEST(tcp_fin_timeout_ends_a_connection_that_the_peer_keeps),
		TEST(buffers_grow_as_far_as_the_settings_say),
		TEST(ten_thousand_connections_are_small),
		TEST(the_first_to_close_waits_a_minute),
		TEST(both_ends_may_open_at_once),
		TEST(segments_shrink_to_the_path),
		TEST(any_allocation_may_fail),
		TEST(a_stream_over_a_link_goes_on_when_data_has_no_room),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

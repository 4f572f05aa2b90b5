// Tracked connections on a simulated wire: how long they last, and how many there may be.
#include "net/inet/datagram.h"
#include "net/netfilter/ruleset.h"
#include "tests/support/network.h"

#include <linux/netfilter/nf_nat.h>

static void put_name(struct text *out, uint16_t type, const char *name)
{
	attribute_put_string(out, type, cursor_of(name, strlen(name)));
}

// Ends the message in `body`, and starts the next.
static void add(struct text *listing, uint16_t message, struct text *body)
{
	if (body->len)
		netlink_append(listing, NFNL_SUBSYS_NFTABLES << 8 | message,
			       cursor_of(body->data, body->len));
	nfgenmsg_put(body, NFPROTO_INET, 0);
	put_name(body, NFTA_TABLE_NAME, "t");
}

// The client masquerades all that it sends, with random ports.
static long masquerade(void)
{
	TEXT(listing, &kernel_account);
	TEXT(body, &kernel_account);
	add(&listing, 0, &body);
	add(&listing, NFT_MSG_NEWTABLE, &body);
	put_name(&body, NFTA_CHAIN_NAME, "c");
	put_name(&body, NFTA_CHAIN_TYPE, "nat");
	{
		NEST(&body, NFTA_CHAIN_HOOK);
		attribute_put_be32(&body, NFTA_HOOK_HOOKNUM, HOOK_POSTROUTING);
		attribute_put_be32(&body, NFTA_HOOK_PRIORITY, 0);
	}
	add(&listing, NFT_MSG_NEWCHAIN, &body);
	put_name(&body, NFTA_RULE_CHAIN, "c");
	{
		NEST(&body, NFTA_RULE_EXPRESSIONS);
		NEST(&body, NFTA_LIST_ELEM);
		put_name(&body, NFTA_EXPR_NAME, "masq");
		NEST(&body, NFTA_EXPR_DATA);
		attribute_put_be32(&body, NFTA_MASQ_FLAGS, NF_NAT_RANGE_PROTO_RANDOM);
	}
	add(&listing, NFT_MSG_NEWRULE, &body);
	NET_GUARD(world.client.ns);
	return nft_load(&(struct batch){ world.client.ns, FROM_SNAPSHOT },
			cursor_of(listing.data, listing.len));
}

static size_t tracked(void)
{
	return conntrack_of(world.client.ns)->count;
}

static void assert_forgotten_after(int64_t seconds)
{
	pass_time((seconds - 2) * SECOND);
	assert_int_equal(tracked(), 1);
	pass_time(3 * SECOND);
	assert_int_equal(tracked(), 0);
}

static void an_unanswered_datagram_is_tracked_for_30_seconds(void **state)
{
	assert_succeeds(masquerade());
	OWNED(socket) server = server_at(SERVER_V6, SOCK_DGRAM);
	OWNED(socket) client = client_of(SERVER_V6, SOCK_DGRAM);
	static uint8_t fragmented[5000];
	assert_int_equal(send_bytes(client, fragmented, sizeof fragmented), sizeof fragmented);
	assert_forgotten_after(30);
	assert_int_equal(receive_bytes(server, fragmented, sizeof fragmented), sizeof fragmented);
}

static void an_error_finds_its_way_back_through_nat(void **state)
{
	assert_succeeds(masquerade());
	for (int v4 = 0; v4 < 2; v4++) {
		OWNED(socket) client = client_of(v4 ? SERVER_V4 : SERVER_V6, SOCK_DGRAM);
		assert_int_equal(send_bytes(client, "x", 1), 1);
		pass_time(SECOND);
		assert_int_equal(receive_bytes(client, (char[1]){ 0 }, 1), -ECONNREFUSED);
	}
}

static void a_stream_outlives_days_of_silence_and_a_blind_reset(void **state)
{
	assert_succeeds(masquerade());
	OWNED(socket) listener = server_at(SERVER_V4, SOCK_STREAM);
	OWNED(socket) client = client_of(SERVER_V4, SOCK_STREAM);
	OWNED(socket) server = accept_from(listener);
	const struct tcp_socket *far = tcp_of(server);
	inject(&world.client,
	       tcp_segment_packet(&(struct tcp_segment){ .from = far->inet.local,
							 .to = far->inet.remote,
							 .seq = (uint32_t)far->tx.next + (1 << 30),
							 .flags = TCP_RST }));
	pass_time(4 * 86400 * SECOND);
	assert_int_equal(send_bytes(server, "x", 1), 1);
	pass_time(SECOND);
	assert_int_equal(receive_bytes(client, (char[1]){ 0 }, 1), 1);
	socket_put(MOVE(client));
	pass_time(SECOND);
	socket_put(MOVE(server));
	assert_forgotten_after(120);
}

static void a_flood_stays_within_the_limit_and_spares_what_is_established(void **state)
{
	assert_succeeds(masquerade());
	OWNED(socket) listener = server_at(SERVER_V4, SOCK_STREAM);
	OWNED(socket) client = client_of(SERVER_V4, SOCK_STREAM);
	OWNED(socket) server = accept_from(listener);
	struct endpoint from = { address_of(SERVER_V4) }, to = { address_of(CLIENT_V4) };
	for (uint32_t i = 0; i < CONNECTIONS_MAX + 1000; i++) {
		from.port = (uint16_t)i;
		to.port = (uint16_t)(1 + (i >> 16));
		inject(&world.client, udp_packet(from, to, (struct slice){ 0 }));
	}
	assert_int_equal(tracked(), CONNECTIONS_MAX);
	assert_int_equal(send_bytes(server, "x", 1), 1);
	pass_time(SECOND);
	assert_int_equal(receive_bytes(client, (char[1]){ 0 }, 1), 1);
}

static void a_batch_that_runs_short_of_memory_leaves_the_old_rules(void **state)
{
	assert_succeeds(masquerade());
	size_t used = world.account.used;
	for (long fault = 1, result = -ENOMEM; result; fault++) {
		world.account.fail_after = fault;
		result = masquerade();
		assert_true(result == -ENOMEM || (!result && fault > 6));
		assert_int_equal(world.client.ns->netfilter->object_count, 3);
		assert_int_equal(world.account.used, used);
	}
	world.account.fail_after = 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		WORLD_TEST(an_unanswered_datagram_is_tracked_for_30_seconds),
		WORLD_TEST(an_error_finds_its_way_back_through_nat),
		WORLD_TEST(a_stream_outlives_days_of_silence_and_a_blind_reset),
		WORLD_TEST(a_flood_stays_within_the_limit_and_spares_what_is_established),
		WORLD_TEST(a_batch_that_runs_short_of_memory_leaves_the_old_rules),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// The relay's policy and its reading of DNS, called directly: nothing here touches a network.
#include <stdio.h>

#include "base/account.h"
#include "gofer/dns.h"
#include "tests/support/cmocka.h"

static struct net_policy policy;
static char remedy[REMEDY_SIZE];

static int forget_rules(void **state)
{
	policy.allows_public = false;
	while (policy.rule_count)
		mem_free(policy.rules[--policy.rule_count].name);
	policy.port_count = policy.own_count = 0;
	return 0;
}

static void allow(const char *text)
{
	assert_null(net_policy_allow(&policy, text));
}

static struct endpoint at(const char *address, uint16_t port)
{
	struct endpoint endpoint = { .port = port };
	assert_true(address_parse(address, endpoint.address));
	return endpoint;
}

static bool allows(const char *address, uint16_t port)
{
	struct endpoint to = at(address, port);
	return net_policy_allows(&policy, &to, remedy);
}

// An answer that leads through an alias to one IPv4 address.
static struct cursor answer_for(const char *name, const char *address)
{
	static uint8_t message[DNS_QUERY_MAX];
	struct writer w = writer_of(message, sizeof message);
	struct dns_question question = { .type = 1 };
	(void)snprintf(question.name, sizeof question.name, "%s", name);
	static const char records[] = "\xc0\x0c\0\5\0\1\0\0\0\1\0\3\1x\0"
				      "\1x\0\0\1\0\1\0\0\0\1\0\4";
	assert_int_equal(dns_put_failure(&w, &question, 0), 0);
	assert_int_equal(put_bytes(&w, records, sizeof records - 1), 0);
	assert_int_equal(put_bytes(&w, at(address, 0).address + 12, 4), 0);
	message[7] = 2;
	return cursor_of(message, w.len);
}

static void resolve(const char *name, const char *address)
{
	assert_int_equal(dns_learn(&policy, answer_for(name, address)), 0);
}

static const char *const special[] = {
	"127.0.0.1",  "0.0.0.0",	"10.1.2.3",	     "172.31.0.1",	"192.168.0.1",
	"100.64.0.1", "169.254.1.1",	"224.0.0.1",	     "255.255.255.255", "::1",
	"::",	      "fe80::1",	"fd12::1",	     "ff02::1",		"::ffff:127.0.0.1",
	"::10.0.0.1", "2002:7f00:1::1", "64:ff9b::10.0.0.1",
};

static void net_allows_only_public_addresses(void **state)
{
	assert_false(allows("198.51.100.1", 80));
	policy.allows_public = true;
	assert_true(allows("198.51.100.1", 80) && allows("2001:db8::1", 1));
	assert_true(allows("172.32.0.1", 80) && allows("64:ff9b::198.51.100.1", 80));
	for (size_t i = 0; i < ARRAY_SIZE(special); i++)
		assert_false(allows(special[i], 80));
	struct endpoint own = at("198.51.100.1", 0);
	policy.own_addresses = &own;
	policy.own_count = 1;
	assert_false(allows("198.51.100.1", 80));
	assert_string_equal(remedy, "198.51.100.1:80");
	allow(remedy);
	assert_true(allows("198.51.100.1", 80));
}

static void a_wide_range_does_not_name_the_special_ones_in_it(void **state)
{
	allow("0.0.0.0/0");
	assert_false(allows("2001:db8::1", 80));
	allow("::/0");
	assert_true(allows("198.51.100.1", 80) && allows("2001:db8::1", 80));
	for (size_t i = 0; i < ARRAY_SIZE(special); i++)
		assert_false(allows(special[i], 80));
}

static void every_remedy_is_a_rule_that_works(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(special); i++) {
		forget_rules(state);
		assert_false(allows(special[i], 80));
		allow(remedy);
		assert_true(allows(special[i], 80));
		assert_false(allows(special[i], 81));
	}
}

static void ranges_keep_to_their_prefix_and_port(void **state)
{
	allow("10.8.0.0/13:5432");
	allow("[fd12::]/64:22");
	allow("[fd13::/64]:23");
	allow("fd14::1");
	assert_true(allows("10.15.255.255", 5432) && allows("fd12::9", 22) &&
		    allows("fd13::9", 23));
	assert_true(allows("fd14::1", 9));
	assert_false(allows("10.16.0.0", 5432) || allows("10.8.0.1", 80));
	assert_false(allows("fd12:0:0:1::9", 22) || allows("fd14::2", 9));
}

static void a_name_admits_only_what_was_resolved_for_it(void **state)
{
	allow("Index.Test.:443");
	assert_true(net_policy_allows_name(&policy, "index.test"));
	assert_false(net_policy_allows_name(&policy, "a.index.test"));
	assert_false(allows("203.0.113.1", 443));
	resolve("index.test", "203.0.113.1");
	resolve("other.test", "203.0.113.2");
	assert_true(allows("203.0.113.1", 443));
	assert_false(allows("203.0.113.2", 443) || allows("203.0.113.1", 22));
	assert_string_equal(remedy, "index.test:22");
}

static void a_wildcard_matches_whole_labels_below_it(void **state)
{
	allow("*.wild.test");
	assert_true(net_policy_allows_name(&policy, "a.b.wild.test"));
	assert_false(net_policy_allows_name(&policy, "wild.test"));
	assert_false(net_policy_allows_name(&policy, "notwild.test"));
	assert_false(net_policy_allows_name(&policy, "a.wild.test.evil"));
}

static void dns_cannot_point_an_allowed_name_at_the_host(void **state)
{
	allow("*.wild.test");
	allow("exact.test");
	resolve("a.wild.test", "10.0.0.1");
	resolve("exact.test", "10.0.0.2");
	resolve("exact.test", "127.0.0.1");
	resolve("exact.test", "169.254.1.1");
	assert_true(allows("10.0.0.2", 80));
	assert_false(allows("10.0.0.1", 80) || allows("127.0.0.1", 80) ||
		     allows("169.254.1.1", 80));
	net_policy_learn(&policy, "exact.test", at("127.0.0.2", 0).address, false);
	assert_true(allows("127.0.0.2", 80));
}

static void mistakes_in_flags_are_refused(void **state)
{
	static const char *const rules[] = {
		"",
		"*",
		"*.",
		"a.*.b",
		"a..b",
		"a b",
		"a:0",
		"a:65536",
		"a:",
		":80",
		"a/8",
		"1.2.3",
		"1.2.3.4/33",
		"::1/129",
		"[::1",
		"[]",
		"https://a.test",
		"1.2.3.4/",
		"a:-1",
	};
	for (size_t i = 0; i < ARRAY_SIZE(rules); i++)
		if (!net_policy_allow(&policy, rules[i]))
			fail_msg("'%s' was taken", rules[i]);
	static const char *const ports[] = {
		"", "80", "80:", "0:80", "a:80", "name:1:2", "1:2:3:4"
	};
	for (size_t i = 0; i < ARRAY_SIZE(ports); i++)
		assert_non_null(net_policy_publish(&policy, ports[i]));
	assert_null(net_policy_publish(&policy, "8080:80"));
	assert_null(net_policy_publish(&policy, "[::]:1:2"));
	assert_true(address_is_loopback(policy.ports[0].host.address));
	assert_int_equal(policy.ports[0].host.port, 8080);
	assert_int_equal(policy.ports[1].guest_port, 2);
}

#define QUERY(name) "\0\7\1\0\0\1\0\0\0\0\0\0" name "\0\0\1\0\1"
#define PARSE(text) dns_parse_query(cursor_of(text, sizeof(text) - 1), &question)

static void a_query_is_rebuilt_from_its_name_and_type_alone(void **state)
{
	struct dns_question question;
	assert_int_equal(PARSE(QUERY("\1G\4TeSt") "smuggled"), 0);
	assert_string_equal(question.name, "g.test");
	uint8_t message[DNS_QUERY_MAX];
	struct writer w = writer_of(message, sizeof message);
	assert_int_equal(dns_put_query(&w, &question), 0);
	assert_null(memmem(message, w.len, "smuggled", 8));
	assert_non_null(memmem(message, w.len, "\1g\4test", 8));

	assert_int_equal(PARSE(QUERY("\6g.test")), -EINVAL);
	assert_int_equal(PARSE(QUERY("\3g\0h\4test")), -EINVAL);
	assert_int_equal(PARSE(QUERY("\xc0\x0c")), -EINVAL);
}

static void a_cut_or_overlong_message_is_refused(void **state)
{
	allow("cut.test");
	struct cursor whole = answer_for("cut.test", "203.0.113.77");
	for (size_t len = 0; len < whole.left; len++)
		assert_int_equal(dns_learn(&policy, cursor_of(whole.at, len)), -EINVAL);
	assert_false(allows("203.0.113.77", 80));
	uint8_t message[1024] = { [5] = 1 };
	memset(message + 12, '0', sizeof message - 12); // labels of 48 digits, without end
	struct dns_question question;
	assert_int_equal(dns_parse_query(cursor_of(message, sizeof message), &question), -EINVAL);
}

#define TEST(test) cmocka_unit_test_setup(test, forget_rules)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(net_allows_only_public_addresses),
		TEST(a_wide_range_does_not_name_the_special_ones_in_it),
		TEST(every_remedy_is_a_rule_that_works),
		TEST(ranges_keep_to_their_prefix_and_port),
		TEST(a_name_admits_only_what_was_resolved_for_it),
		TEST(a_wildcard_matches_whole_labels_below_it),
		TEST(dns_cannot_point_an_allowed_name_at_the_host),
		TEST(mistakes_in_flags_are_refused),
		TEST(a_query_is_rebuilt_from_its_name_and_type_alone),
		TEST(a_cut_or_overlong_message_is_refused),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

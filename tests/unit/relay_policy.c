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
	policy.port_count = policy.own_count = policy.search_count = 0;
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

static void rules_are_understood_as_people_type_them(void **state)
{
	allow(" A.test , b.test.:80,\n*.C.test,");
	allow("HTTPS://d.test/,http://e.test,https://f.test:8443,postgres://g.test:5432");
	allow("h.test:8000-8010,http://[2001:DB8::1]:81/,[2001:db8::2],::ffff:198.51.100.0/120");
	assert_int_equal(policy.rule_count, 11);
	static const struct {
		const char *name;
		uint16_t port, other_port;
	} sites[] = { { "b.test", 80, 81 },    { "d.test", 443, 80 },  { "e.test", 80, 443 },
		      { "f.test", 8443, 443 }, { "g.test", 5432, 80 }, { "h.test", 8000, 7999 },
		      { "h.test", 8010, 8011 } };
	for (size_t i = 0; i < ARRAY_SIZE(sites); i++) {
		assert_true(net_policy_allows_site(&policy, sites[i].name, sites[i].port));
		assert_false(net_policy_allows_site(&policy, sites[i].name, sites[i].other_port));
	}
	assert_true(net_policy_allows_site(&policy, "a.test", 1));
	assert_true(net_policy_allows_site(&policy, "x.c.test", 1));
	assert_true(allows("2001:db8::1", 81) && allows("2001:db8::2", 1) &&
		    allows("198.51.100.255", 1));
	assert_false(allows("2001:db8::1", 80) || allows("198.51.101.0", 1));
}

static void ports_are_understood_as_people_type_them(void **state)
{
	static const char *const cases[][2] = {
		{ "8080", "127.0.0.1:8080 8080 tcp" },
		{ " 8080:80/TCP ", "127.0.0.1:8080 80 tcp" },
		{ "53/udp", "127.0.0.1:53 53 udp" },
		{ "0.0.0.0:8080", "0.0.0.0:8080 8080 tcp" },
		{ "localhost:8080:80", "127.0.0.1:8080 80 tcp" },
		{ "[::1]:8080", "[::1]:8080 8080 tcp" },
		{ "[::]:1:2/udp", "[::]:1 2 udp" },
		{ "::1:8080:80", "[::1]:8080 80 tcp" },
		{ "1, 2:3", "127.0.0.1:2 3 tcp" },
		{ "8000-8255", "127.0.0.1:8255 8255 tcp" },
		{ "8000-8002:80-82", "127.0.0.1:8002 82 tcp" },
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		policy.port_count = 0;
		assert_null(net_policy_publish(&policy, cases[i][0]));
		const struct published_port *last = &policy.ports[policy.port_count - 1];
		char host[ENDPOINT_TEXT_SIZE], text[2 * ENDPOINT_TEXT_SIZE];
		endpoint_to_text(&last->host, host);
		(void)snprintf(text, sizeof text, "%s %u %s", host, last->guest_port,
			       last->is_udp ? "udp" : "tcp");
		assert_string_equal(text, cases[i][1]);
	}
	assert_int_equal(policy.port_count, 3);
}

// `cause` is a part of the complaint that each of the values, between bars, must earn.
static void expect_complaints(const char *(*parse)(struct net_policy *, const char *),
			      const char *cause, const char *values)
{
	SCRATCH char *copy = mem_strdup(&kernel_account, values);
	for (char *rest = copy, *value; (value = strsep(&rest, "|"));) {
		const char *complaint = parse(&policy, value) ?: "it was taken";
		if (!strstr(complaint, cause))
			fail_msg("'%s': %s", value, complaint);
	}
}

static void mistakes_in_flags_are_refused_with_their_cause(void **state)
{
	expect_complaints(net_policy_allow, "empty", "| |,");
	expect_complaints(net_policy_allow, "a space", "a b|a.test: 80");
	expect_complaints(net_policy_allow, "a wildcard is", "*|a.*.b|.a.test|*a.test|10.0.0.*");
	expect_complaints(net_policy_allow, "not a name",
			  "*.|a..b|:80|[::1|[]|a;b|fe80::1%lo|https://");
	expect_complaints(net_policy_allow, "a port is",
			  "a:0|a:65536|a:|a:-1|a:http|a:2-1|a:1-|a:*");
	expect_complaints(net_policy_allow, "an address is",
			  "1.2.3|010.0.0.1|10.0.0.1-10.0.0.9|10.0.0.1-9|a:80,443");
	expect_complaints(net_policy_allow, "prefix",
			  "a/8|1.2.3.4/33|::1/129|1.2.3.4/|::ffff:1.2.3.4/8");
	expect_complaints(net_policy_allow, "path", "a.test/b|https://a.test/b|https://a.test?b");
	expect_complaints(net_policy_allow, "user's name", "git@a.test|https://a.test:1@b.test");
	expect_complaints(net_policy_allow, "the protocol", "a.test:53/udp|10.0.0.0/8:80/tcp");
	expect_complaints(net_policy_allow, "give the port", "redis://a.test");
	expect_complaints(net_policy_allow, "xn--", "b\u00fccher.test");
	expect_complaints(net_policy_publish, "a port is",
			  "0|80:|:80|0-1:80|65536|http|127.0.0.1::80|::1:0");
	expect_complaints(net_policy_publish, "the address", "a:80|name:1:2|1:2:3:4|::1:8080|:1:2");
	expect_complaints(net_policy_publish, "it is not", "80/sctp|http://localhost:80");
	expect_complaints(net_policy_publish, "differ in length", "8000-8001:80");
	expect_complaints(net_policy_publish, "more than 256", "8000-8256");
}

static void a_rule_means_what_the_search_list_makes_of_it(void **state)
{
	policy.search_count = 2;
	(void)snprintf(policy.search[0], HOST_NAME_SIZE, "one.test");
	(void)snprintf(policy.search[1], HOST_NAME_SIZE, "two.test");
	allow("short,rooted.,full.two.test,*.wild.two.test");
	assert_true(net_policy_allows_name(&policy, "short.two.test"));
	assert_false(net_policy_allows_name(&policy, "short.three.test"));
	assert_false(net_policy_allows_name(&policy, "shorter.two.test"));
	assert_false(net_policy_allows_name(&policy, "rooted.two.test"));
	assert_false(net_policy_allows_name(&policy, "full.one.test"));
	assert_true(net_policy_is_search_step(&policy, "full.one.test", ""));
	assert_true(net_policy_is_search_step(&policy, "a.test.one.test", "a.test"));
	assert_false(net_policy_is_search_step(&policy, "other.one.test", ""));
	assert_true(net_policy_allows_site(&policy, "full", 80));
	assert_false(net_policy_allows_site(&policy, "other", 80));
	allow("*.two.test");
	assert_true(net_policy_allows_site(&policy, "other", 80));
	assert_false(net_policy_allows_site(&policy, "neighbour.example", 80));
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
		TEST(rules_are_understood_as_people_type_them),
		TEST(ports_are_understood_as_people_type_them),
		TEST(mistakes_in_flags_are_refused_with_their_cause),
		TEST(a_rule_means_what_the_search_list_makes_of_it),
		TEST(a_query_is_rebuilt_from_its_name_and_type_alone),
		TEST(a_cut_or_overlong_message_is_refused),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

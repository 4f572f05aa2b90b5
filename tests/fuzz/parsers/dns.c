// The input is a guest's query, a resolver's answer, and a value of --allow-net and of -p.
#include "gofer/dns.h"

#include "tests/fuzz/parsers/input.h"

static struct net_policy policy;

// What leaves the host says what the guest's query did, and its name is the one that was checked.
static void rebuild_query(struct cursor message)
{
	struct dns_question asked, sent;
	if (dns_parse_query(message, &asked) < 0)
		return;
	uint8_t bytes[DNS_QUERY_MAX];
	struct writer query = writer_of(bytes, sizeof bytes), failure = query;
	REQUIRE(dns_put_query(&query, &asked) == 0);
	REQUIRE(dns_parse_query(cursor_of(bytes, query.len), &sent) == 0);
	REQUIRE(sent.id == asked.id && sent.type == asked.type && !strcmp(sent.name, asked.name));
	REQUIRE(dns_put_failure(&failure, &asked, DNS_NO_SUCH_NAME) == 0);
	const char *last = strrchr(asked.name, '.');
	REQUIRE(!net_policy_allows_name(&policy, asked.name) || (last && !strcmp(last, ".test")));
}

// Whichever bytes of an answer are taken for an address, it opens no way to the host itself.
static void learn_answer(struct cursor message)
{
	IGNORE(dns_learn(&policy, message));
	for (size_t at = 0; at < message.left; at++)
		for (size_t len = 4; len <= MIN(message.left - at, 16UL); len += 12) {
			struct endpoint to = endpoint_of_ipv4(0, 443);
			memcpy(to.address + sizeof to.address - len, message.at + at, len);
			char remedy[REMEDY_SIZE];
			unsigned prefix;
			if (address_scope(to.address, &prefix) == SCOPE_HOST)
				REQUIRE(!net_policy_allows(&policy, &to, remedy));
		}
}

static void parse_flags(struct cursor input)
{
	static struct net_policy from_flags;
	SCRATCH char *text = mem_alloc(&kernel_account, input.left + 1);
	take_into(&input, text, input.left);
	from_flags.rule_count = from_flags.port_count = 0;
	net_policy_publish(&from_flags, text);
	REQUIRE(net_policy_allow(&from_flags, text) || from_flags.rule_count);
	for (size_t i = 0; i < from_flags.rule_count; i++) {
		REQUIRE(from_flags.rules[i].prefix <= ADDRESS_BITS);
		mem_free(from_flags.rules[i].name);
	}
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	log_set_sink(inspect_log);
	REQUIRE(!net_policy_allow(&policy, "index.test") &&
		!net_policy_allow(&policy, "*.wild.test"));
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_of(data, size);
	rebuild_query(input);
	learn_answer(input);
	parse_flags(input);
	return 0;
}

// The input is what a guest and a server send in turn, with a 0xff between turns, on a flow that
// only a name admits. It is also a stream to and from the resolver.
#include "gofer/resolver.h"
#include "gofer/site.h"
#include "tests/fuzz/parsers/input.h"

static struct net_policy policy;

static struct cursor take_turn(struct cursor *input)
{
	const uint8_t *end = memchr(input->at, 0xff, input->left);
	struct cursor turn = take_up_to(input, end ? (size_t)(end - input->at) : input->left);
	take_up_to(input, 1);
	return turn;
}

static long check_site(struct cursor input, size_t piece_size, struct text *passed)
{
	struct endpoint to = endpoint_of_ipv4(0xc6336401, 443);
	struct site_check *check = site_check_new(&policy, &to);
	IGNORE(site_check_datagram(check, input));
	long result = 0;
	for (bool is_guest = true; input.left && !result; is_guest = !is_guest) {
		for (struct cursor turn = take_turn(&input); turn.left && !result;) {
			struct cursor piece = take_up_to(&turn, piece_size);
			SCRATCH void *copy = copy_of(piece);
			piece.at = copy;
			result = is_guest ? site_check_outward(check, piece, passed)
					  : site_check_inward(check, piece);
		}
	}
	result = result ?: site_check_end(check);
	site_check_free(check);
	return result;
}

static long ask_resolver(struct cursor input, size_t piece_size, struct text *passed)
{
	struct resolver_link *link = resolver_link_new(&policy, true);
	TEXT(answers, &kernel_account);
	long result = 0;
	for (bool is_guest = true; input.left && !result; is_guest = !is_guest) {
		for (struct cursor turn = take_turn(&input); turn.left && !result;) {
			struct cursor piece = take_up_to(&turn, piece_size);
			result = is_guest ? resolver_take_queries(link, piece, passed, &answers)
					  : resolver_take_answers(link, piece, &answers);
		}
	}
	resolver_link_free(link);
	return result;
}

// The guest chooses where the pieces end, so that must change nothing.
static void compare_splits(struct cursor input, long (*run)(struct cursor, size_t, struct text *))
{
	TEXT(whole, &kernel_account);
	TEXT(bytes, &kernel_account);
	long result = run(input, SIZE_MAX, &whole);
	REQUIRE(run(input, 1, &bytes) == result && whole.len <= input.left);
	REQUIRE(result || (whole.len == bytes.len &&
			   (!whole.len || !memcmp(whole.data, bytes.data, whole.len))));
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	log_set_sink(inspect_log);
	REQUIRE(!net_policy_allow(&policy, "index.test,*.wild.test"));
	policy.search_count = 1;
	(void)snprintf(policy.search[0], HOST_NAME_SIZE, "wild.test");
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	compare_splits(cursor_of(data, size), check_site);
	compare_splits(cursor_of(data, size), ask_resolver);
	return 0;
}

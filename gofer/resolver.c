#include "gofer/resolver.h"

#include <stdio.h>

#include "base/journal.h"
#include "gofer/denial.h"

enum { TYPE_SVCB = 64, TYPE_HTTPS = 65 };

struct resolver_link *resolver_link_new(struct net_policy *policy, bool is_stream)
{
	struct resolver_link *link = NEW(&kernel_account, struct resolver_link);
	if (link)
		*link = (struct resolver_link){
			policy, is_stream, { &kernel_account }, { &kernel_account }
		};
	return link;
}

void resolver_link_free(struct resolver_link *link)
{
	if (!link)
		return;
	text_free(&link->query);
	text_free(&link->answer);
	mem_free(link);
}

// In a stream, 16 bits of length come before each message.
static void put_message(const struct resolver_link *link, struct text *out, const void *data,
			size_t len)
{
	if (link->is_stream)
		text_append(out, &(uint16_t){ htobe16((uint16_t)len) }, sizeof(uint16_t));
	text_append(out, data, len);
}

// Moves bytes from `data` to `part` until that holds a message, which is lent until the next call.
static long next_message(struct text *part, struct cursor *data, struct cursor *out)
{
	for (;;) {
		struct cursor whole = cursor_of(part->data, part->len), piece;
		uint16_t len = sizeof len;
		if (cur_be16(&whole, &len) == 0 && whole.left == len) {
			part->len = 0;
			*out = whole;
			return 1;
		}
		if (!data->left)
			return 0;
		TRY(cur_split(data, MIN(len - whole.left, data->left), &piece));
		text_append(part, piece.at, piece.left);
		if (part->failed)
			return -ENOMEM;
	}
}

static long put_failure(const struct resolver_link *link, const struct dns_question *question,
			enum dns_failure code, struct text *to_guest)
{
	uint8_t message[DNS_QUERY_MAX];
	struct writer w = writer_of(message, sizeof message);
	TRY(dns_put_failure(&w, question, code));
	put_message(link, to_guest, message, w.len);
	return 0;
}

static void deny_lookup(const struct net_policy *policy, const char name[static HOST_NAME_SIZE])
{
	static char last_denied[HOST_NAME_SIZE];
	if (net_policy_is_search_step(policy, name, last_denied))
		return;
	memcpy(last_denied, name, sizeof last_denied);
	// apt asks for these SRV records before each connection, and does not need them.
	static const char *const services[] = { "_http._tcp.", "_https._tcp." };
	for (size_t i = 0; i < ARRAY_SIZE(services); i++) {
		size_t len = strlen(services[i]);
		if (strncmp(name, services[i], len) == 0 &&
		    net_policy_allows_name(policy, name + len))
			return;
	}
	denial_log(name, "a lookup of %s", name);
}

static long take_query(struct resolver_link *link, struct cursor query, struct text *to_resolver,
		       struct text *to_guest)
{
	struct dns_question question;
	if (dns_parse_query(query, &question) < 0)
		return link->is_stream ? -EPROTO : 0;
	if (!net_policy_allows_name(link->policy, question.name)) {
		deny_lookup(link->policy, question.name);
		return put_failure(link, &question, DNS_NO_SUCH_NAME, to_guest);
	}
	journal_note(JOURNAL_LOOKED_UP, "%s", question.name);
	// These would lead a client to QUIC or to an encrypted hello, which hide the site's name.
	if (!link->policy->allows_public &&
	    (question.type == TYPE_SVCB || question.type == TYPE_HTTPS))
		return put_failure(link, &question, DNS_NO_RECORDS, to_guest);
	if (link->question_count == QUESTIONS_KEPT)
		memmove(link->questions, link->questions + 1,
			--link->question_count * sizeof question);
	link->questions[link->question_count++] = question;
	uint8_t message[DNS_QUERY_MAX];
	struct writer w = writer_of(message, sizeof message);
	TRY(dns_put_query(&w, &question));
	put_message(link, to_resolver, message, w.len);
	return 0;
}

long resolver_take_queries(struct resolver_link *link, struct cursor data, struct text *to_resolver,
			   struct text *to_guest)
{
	if (!link->is_stream)
		return take_query(link, data, to_resolver, to_guest);
	for (struct cursor query; TRY(next_message(&link->query, &data, &query));)
		TRY(take_query(link, query, to_resolver, to_guest));
	return 0;
}

static long take_answer(struct resolver_link *link, struct cursor answer, struct text *to_guest)
{
	if (dns_learn(link->policy, answer) < 0)
		return link->is_stream ? -EPROTO : 0;
	put_message(link, to_guest, answer.at, answer.left);
	return 0;
}

long resolver_take_answers(struct resolver_link *link, struct cursor data, struct text *to_guest)
{
	if (!link->is_stream)
		return take_answer(link, data, to_guest);
	for (struct cursor answer; TRY(next_message(&link->answer, &data, &answer));)
		TRY(take_answer(link, answer, to_guest));
	return 0;
}

bool resolver_fail_question(struct resolver_link *link, struct text *to_guest)
{
	return link->question_count && put_failure(link, &link->questions[--link->question_count],
						   DNS_SERVER_FAILED, to_guest) == 0;
}

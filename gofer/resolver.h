// What passes between the guest and the host's resolver, over UDP or TCP.
//
// Trust: the guest writes the queries, and whoever owns a name the answers.
#pragma once

#include "base/text.h"
#include "gofer/dns.h"

enum { QUESTIONS_KEPT = 2 }; // a resolver asks for A and AAAA together

// The state of one flow to the resolver.
struct resolver_link {
	struct net_policy *policy;
	bool is_stream;
	struct text query, answer; // of a stream: the part of a message that has come
	size_t question_count;
	struct dns_question questions[QUESTIONS_KEPT]; // the latest
};

struct resolver_link *resolver_link_new(struct net_policy *policy, bool is_stream);
void resolver_link_free(struct resolver_link *link);

// Each takes a datagram, or any piece of a stream, and appends what is to be sent in its place.
// A datagram that cannot be read is dropped, and such a stream is an error.
MUST_USE long resolver_take_queries(struct resolver_link *link, struct cursor data,
				    struct text *to_resolver, struct text *to_guest);
MUST_USE long resolver_take_answers(struct resolver_link *link, struct cursor data,
				    struct text *to_guest);
// The resolver cannot be reached: appends the failure of one more question. False if none is left.
bool resolver_fail_question(struct resolver_link *link, struct text *to_guest);

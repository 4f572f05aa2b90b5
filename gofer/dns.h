// As much of DNS (RFC 1035) as the relay needs to see which name is asked for and what it leads to.
#pragma once

#include "base/cursor.h"
#include "gofer/policy.h"

enum { DNS_QUERY_MAX = 512 };
enum dns_failure { DNS_NO_RECORDS = 0, DNS_SERVER_FAILED = 2, DNS_NO_SUCH_NAME = 3 };

struct dns_question {
	uint16_t id, type;
	char name[HOST_NAME_SIZE]; // in lower case, without a final dot
	uint16_t answer_max;	   // over UDP, if the query says
};

MUST_USE long dns_parse_query(struct cursor message, struct dns_question *out);
// Builds a new query from the question, so that nothing else that the guest wrote leaves the host.
MUST_USE long dns_put_query(struct writer *w, const struct dns_question *question);
// An answer with no records.
MUST_USE long dns_put_failure(struct writer *w, const struct dns_question *question,
			      enum dns_failure code);
// Records an answer's addresses in the policy. One that is marked as truncated may end anywhere
// after its question.
MUST_USE long dns_learn(struct net_policy *policy, struct cursor message);

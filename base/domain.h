// A Landlock domain, as far as it concerns more than files. fs/vfs/landlock.h has the rest.
#pragma once

#include "base/ref.h"

enum { SCOPE_ABSTRACT_UNIX_SOCKET = 1 << 0, SCOPE_SIGNAL = 1 << 1, DOMAIN_LAYERS_MAX = 16 };
// Not a ruleset's to choose: every domain has it.
enum { SCOPE_PTRACE = 1 << 30 };

// One layer, on top of those that its task had before. It never changes.
struct domain {
	struct ref ref;
	struct domain *outer; // a reference, or NULL
	unsigned scopes;
	void (*release)(struct domain *domain); // may be called under any lock
	const struct snapshot_kind *saved_as;
};

// Both take NULL, which stands for no restriction.
static inline struct domain *domain_get(struct domain *domain)
{
	if (domain)
		ref_get(&domain->ref);
	return domain;
}

static inline void domain_put(struct domain *domain)
{
	if (domain && ref_put(&domain->ref))
		domain->release(domain);
}
DEFINE_OWNED(domain)

// Whether the innermost layer of `from` that has this scope, if any, is one of `to`'s too.
static inline bool domain_reaches(const struct domain *from, const struct domain *to,
				  unsigned scope)
{
	while (from && !((from->scopes | SCOPE_PTRACE) & scope))
		from = from->outer;
	while (to && to != from)
		to = to->outer;
	return to == from;
}

// base/cred_snapshot.c. A load gives *domain a reference.
struct snapshot;
extern const struct snapshot_kind domain_kind;
MUST_USE long snapshot_domain(struct snapshot *s, struct domain **domain);

// A task's chain of seccomp filters, which sentry/seccomp builds and runs.
#pragma once

#include <linux/filter.h>

#include "base/account.h"
#include "base/ref.h"
#include "platform/stub/answers.h"

struct seccomp_filter {
	struct ref ref;
	struct seccomp_filter *older; // a reference
	bool strict;		      // then it has no code
	size_t count, chain_length;   // with the older ones
	// What it may refuse of the calls that a stub answers.
	bool must_see_syscalls;
	struct syscall_set filtered;
	struct sock_filter code[];
};

static inline void seccomp_filter_put(struct seccomp_filter *filter)
{
	while (filter && ref_put(&filter->ref)) {
		SCRATCH struct seccomp_filter *dead = filter;
		filter = dead->older;
	}
}
DEFINE_OWNED(seccomp_filter)

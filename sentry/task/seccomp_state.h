// A task's chain of seccomp filters, which sentry/seccomp builds and runs.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>

#include "base/account.h"
#include "base/ref.h"
#include "base/tree.h"
#include "base/wait.h"
#include "platform/stub/answers.h"

// Of SECCOMP_RET_USER_NOTIF. See sentry/seccomp/listener.c.
struct listener {
	struct ref ref; // its filter's and its file's
	struct waitq changed;
	bool waits_killably;
	atomic_bool is_unused, is_closed; // its filter has gone; its file has

	struct mutex lock; // RANK_IPC; covers the rest
	uint64_t next_id;
	uint64_t announced;		   // and not yet received, even if they have been withdrawn
	struct tree notifications, unread; // by id
};

// A call that waits for its supervisor. Under its listener's lock.
struct notification {
	struct task *task;	   // which owns it
	struct listener *listener; // which a filter of that task holds
	struct tree_node node, unread_node;
	struct seccomp_data call;
	atomic_bool defers_signals; // that are not fatal
	bool is_answered, continues;
	long result;
	struct list additions;
};

static inline void listener_put(struct listener *listener)
{
	if (ref_put(&listener->ref))
		mem_free(listener);
}
DEFINE_OWNED(listener)

struct seccomp_filter {
	struct ref ref;
	struct seccomp_filter *older; // a reference
	struct listener *listener;    // a reference, or NULL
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
		OWNED(listener) listener = dead->listener;
		filter = dead->older;
		if (listener) {
			listener->is_unused = true;
			waitq_wake(&listener->changed, POLLHUP);
		}
	}
}
DEFINE_OWNED(seccomp_filter)

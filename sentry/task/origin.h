// The origin of a process is the `picket exec` that it descends from. A child inherits it, and
// nothing that a process does can change it, so it holds a command's whole tree together.
#pragma once

#include "sentry/task/hints.h"
#include "sentry/task/task.h"

enum { ORIGIN_SYSCALLS = 1024 };

struct origin {
	struct ref ref;
	uint32_t id; // as log_origin
	// What its user has been told of already.
	atomic_bool told_of_tasks, told_of_network, told_of_syscall[ORIGIN_SYSCALLS];
	atomic_bool told_of_topic[HINT_TOPICS];

	// Under tasks_lock.
	struct usage exited_usage;
	bool host_killed_one;
};
DECLARE_REF(origin)

struct origin *origin_new(struct account *account, uint32_t id);
// The processes that have none share one with the id 0.
struct origin *origin_of(const struct task *t);

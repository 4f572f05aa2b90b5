// Process ids and their namespaces. A struct pid is one id, with a number in each namespace from
// its own up to the first. It names a thread, a process group and a session, any of which may be
// gone.
//
// Locking: tasks_lock covers everything that changes.
#pragma once

#include <sys/types.h>

#include "base/cred.h"
#include "base/tree.h"
#include "base/wait.h"

enum { PID_LIMIT = 4194304, PID_NS_DEPTH_MAX = 32 };

struct pid_ns {
	struct ref ref;
	struct pid_ns *parent;
	struct user_ns *owner;
	int level;
	struct tree numbers; // of struct pid_number
	pid_t last;
	struct process *init; // weak; reaps orphans
	bool closed;	      // its init has gone
};
// `parent` is NULL for the first.
struct pid_ns *pid_ns_new(struct account *account, struct pid_ns *parent, struct user_ns *owner);
DECLARE_REF(pid_ns)

struct pid {
	struct ref ref;
	struct pid_ns *ns;
	struct task *task;   // weak; NULL once reaped
	struct list group;   // of process.group_node
	struct list session; // of process.session_node
	int wait_status;     // once its task has been reaped
	struct waitq exited; // woken with POLLIN when its process ends
	struct pid_number {
		struct tree_node node; // its key is the number
		struct pid *pid;
	} numbers[]; // by level
};
DECLARE_REF(pid)

struct pid *pid_new_unnumbered(struct account *account, struct pid_ns *ns);
// `chosen` is NULL, or has its numbers from `ns` upwards and then 0. -EEXIST if one is taken.
MUST_USE long pid_new_locked(struct account *account, struct pid_ns *ns, const pid_t *chosen,
			     struct pid **out);
// Frees its numbers for reuse if it no longer names anything.
void pid_retire_locked(struct pid *pid);

// 0 if `pid` is NULL or cannot be seen from `ns`. Needs no lock.
pid_t pid_number(const struct pid *pid, const struct pid_ns *ns);
struct pid *pid_find_locked(struct pid_ns *ns, pid_t number);
// The pid with the lowest number from `number` up, or NULL.
struct pid *pid_from_locked(struct pid_ns *ns, pid_t number);

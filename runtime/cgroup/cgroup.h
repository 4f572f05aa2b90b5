// A container's host cgroup, in version 1 or 2. All that can fail logs the cause.
#pragma once

#include <sys/types.h>

#include "base/compiler.h"

#define CGROUP_TOP "/sys/fs/cgroup"

enum controller {
	CONTROLLER_MEMORY,
	CONTROLLER_CPU,
	CONTROLLER_CPUACCT,
	CONTROLLER_CPUSET,
	CONTROLLER_PIDS,
	CONTROLLER_FREEZER,
	CONTROLLER_IO,
	CONTROLLERS,
};

extern const char *const controller_names[CONTROLLERS];

struct cgroup {
	bool unified;
	const char *directories[CONTROLLERS]; // NULL for one that we cannot use
};

// `path` is from the top of each hierarchy if it is absolute, and else from the caller's cgroup.
struct cgroup cgroup_locate(const char *path);
// Where the caller's own would be if `name`, which may be "", were made in it.
struct cgroup cgroup_locate_own(const char *name);
// A process's in version 2, whether or not we may write it. 0 is the caller.
struct cgroup cgroup_of(pid_t pid);
struct cgroup cgroup_parent(const struct cgroup *cgroup);
struct cgroup cgroup_child(const struct cgroup *cgroup, const char *name);
bool cgroup_is_in_use(const struct cgroup *cgroup);
MUST_USE long cgroup_create(const struct cgroup *cgroup);
// Gives its children one more of version 2's controllers, if it can.
void cgroup_enable(const struct cgroup *cgroup, const char *controller);
// Makes one inside a cgroup that holds only `pids`, or with NULL the caller, and moves them there.
MUST_USE long cgroup_descend(const struct cgroup *cgroup, const pid_t *pids);
// Moves a process that has one thread. 0 is the caller, which is much quicker.
MUST_USE long cgroup_enter(const struct cgroup *cgroup, pid_t pid);
// Moves processes with all their threads. The list ends with 0.
MUST_USE long cgroup_move(const struct cgroup *cgroup, const pid_t *pids);
// Moves them to each of `other`'s cgroups that has that name, in any hierarchy. Logs nothing.
MUST_USE long cgroup_move_beside(pid_t other, const char *name, const pid_t *pids);
// Moves those of a process's threads that are in `from`, in one hierarchy of version 1.
void cgroup_move_threads(const struct cgroup *from, const struct cgroup *to,
			 enum controller controller, pid_t pid);
// Waits for its last processes to go.
MUST_USE long cgroup_remove(const struct cgroup *cgroup);

enum { CGROUP_VALUE_MAX = 4096, CGROUP_TASKS_MOST = 1 << 22 };
#define CGROUP_LIMIT_MOST 0x1p62 // version 1 shows a number above this for no limit on memory

// Leaves an empty string if the file cannot be read.
void cgroup_read(const struct cgroup *cgroup, enum controller controller, const char *file,
		 char out[CGROUP_VALUE_MAX]);
// The number that a file starts with. Infinity if that is no limit, or there is no such file.
double cgroup_limit(const struct cgroup *cgroup, enum controller controller, const char *file);
// Likewise its own quota, in CPUs.
double cgroup_cpu_limit(const struct cgroup *cgroup);
bool cgroup_has_file(const struct cgroup *cgroup, enum controller controller, const char *file);
MUST_USE long cgroup_write(const struct cgroup *cgroup, enum controller controller,
			   const char *file, const char *text);

// Returns once every process has stopped, or goes on.
MUST_USE long cgroup_freeze(const struct cgroup *cgroup, bool frozen);
bool cgroup_is_frozen(const struct cgroup *cgroup);

// systemd's own programs speak to it, so that picket needs no D-Bus client.
#include "runtime/cgroup/scope.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "runtime/support/child.h"
#include "runtime/support/host_path.h"
#include "runtime/support/host_process.h"
#include "runtime/support/lasting.h"

#define FIRST_PID_NAMESPACE 0xeffffffc // its inode
#define MANAGER \
	"org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"

enum { PATIENCE_SECONDS = 60, RETRY_MICROSECONDS = 500, TRIES_BEFORE_ASKING = 200 };

static long execute(const void *argv)
{
	return HOST(execvp(*(char *const *)argv, (char *const *)argv));
}

// Rootless Docker is root in a user namespace, with a /run of its own, in a user's service.
bool scope_is_of_user(void)
{
	char ids[64], membership[CGROUP_VALUE_MAX];
	read_small_file(ids, sizeof ids, "/proc/self/uid_map");
	read_small_file(membership, sizeof membership, "/proc/self/cgroup");
	return is_rootless() || (!strstr(ids, "4294967295") && strstr(membership, "/user@"));
}

// Fills in the second word, which says whose manager is meant.
static long ask_systemd(const char **argv, bool may_fail)
{
	argv[1] = scope_is_of_user() ? "--user" : "--system";
	return child_run(&(struct child){ lasting_printf("systemd's %s", basename(argv[0])),
					  execute, argv, .timeout_seconds = PATIENCE_SECONDS,
					  .may_fail = may_fail });
}

static bool is_inside(const char *unit, pid_t pid)
{
	char membership[CGROUP_VALUE_MAX];
	read_small_file(membership, sizeof membership, "/proc/%s/cgroup",
			pid == getpid() ? "self" : lasting_printf("%d", pid));
	return strstr(membership, unit);
}

long scope_update(const char *unit, const struct resources *r, bool unified)
{
	const char *argv[10] = { "systemctl", "",   "set-property",	"--runtime",
				 "--",	      unit, "TasksMax=infinity" },
		   **end = argv + 7;
	const char *weight = unified ? lasting_printf("CPUWeight=%ld", resources_cpu_weight(r))
				     : lasting_printf("CPUShares=%ld", r->cpu_shares);
	if (r->cpu_shares)
		*end++ = weight;
	if (unified && r->memory_reserved)
		*end = r->memory_reserved < 0 ? "MemoryLow=infinity"
					      : lasting_printf("MemoryLow=%ld", r->memory_reserved);
	return ask_systemd(argv, false);
}

// Version 1 refuses a quota that is above the parent's.
long scope_lift_quota(const char *unit, const struct cgroup *cgroup)
{
	const char *argv[] = { "systemctl", "",	  "set-property", "--runtime",
			       "--",	    unit, "CPUQuota=",	  NULL };
	return cgroup->unified || !isfinite(cgroup_cpu_limit(cgroup)) ? 0
								      : ask_systemd(argv, false);
}

static const char *limit_property(const char *name, double limit)
{
	return isfinite(limit) ? lasting_printf("%s=%.0f", name, limit)
			       : lasting_printf("%s=infinity", name);
}

long scope_copy_limits(const char *unit, const struct cgroup *cgroup)
{
	bool unified = cgroup->unified;
	double memory = cgroup_limit(cgroup, CONTROLLER_MEMORY,
				     unified ? "memory.max" : "memory.limit_in_bytes");
	double cpus = cgroup_cpu_limit(cgroup);
	const char *argv[] = {
		"systemctl",
		"",
		"set-property",
		"--runtime",
		"--",
		unit,
		limit_property(unified ? "MemoryMax" : "MemoryLimit", memory),
		limit_property("TasksMax", cgroup_limit(cgroup, CONTROLLER_PIDS, "pids.max")),
		// Rounded up, as systemd keeps only whole percents over a reload.
		isfinite(cpus) ? lasting_printf("CPUQuota=%.0f%%", ceil(cpus * 100 - 1e-9))
			       : "CPUQuota=",
		NULL,
	};
	return ask_systemd(argv, false);
}

// In version 1, systemd has moved us only in the hierarchies that it manages.
static struct cgroup locate_inside(const char *unit)
{
	struct cgroup own = cgroup_locate_own(SCOPE_INNER_NAME);
	const char *managed = own.directories[CONTROLLER_MEMORY];
	if (own.unified)
		return own;
	if (!managed || !strstr(managed, unit))
		return (struct cgroup){ 0 };
	return cgroup_locate(strstr(managed, "/memory/") + strlen("/memory"));
}

// The PATH of `picket do` may lead to where an earlier guest could write.
static const char *busctl_for(struct scope scope)
{
	return scope.is_of_do ? "/usr/bin/busctl" : "busctl";
}

// Otherwise systemd would take our pids for those of other processes.
static bool shares_pids_with_systemd(void)
{
	struct stat status;
	if (stat("/proc/self/ns/pid", &status) == 0 && status.st_ino == FIRST_PID_NAMESPACE)
		return true;
	char init[16], self[16] = "";
	read_small_file(init, sizeof init, "/proc/1/comm");
	return strcmp(init, "systemd\n") == 0 &&
	       readlink("/proc/self", self, sizeof self - 1) > 0 &&
	       strtol(self, NULL, 10) == getpid();
}

// A scope that fails to start is collected.
static long await_arrival(struct scope scope, pid_t pid)
{
	int64_t deadline = deadline_after(PATIENCE_SECONDS * SECOND);
	for (int tries = 1; !is_inside(scope.unit, pid); tries++, usleep(RETRY_MICROSECONDS)) {
		const char *argv[] = { busctl_for(scope), "",  "call",	   "--", MANAGER,
				       "GetUnit",	  "s", scope.unit, NULL };
		if (clock_now() > deadline)
			return -ETIMEDOUT;
		if (tries % TRIES_BEFORE_ASKING == 0)
			TRY(ask_systemd(argv, true));
	}
	return 0;
}

struct scope_move {
	struct scope scope;
	const pid_t *pids;
};

// systemd-run starts a scope only for itself. So it runs `cat` there, which keeps the scope while
// we move the processes in beside it.
static long start_around_cat(const void *argument)
{
	const struct scope_move *move = argument;
	int ends[2];
	TRY(HOST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)));
	pid_t cat = (pid_t)TRY(HOST(fork()));
	if (cat == 0) {
		dup2(ends[1], STDIN_FILENO);
		dup2(ends[1], STDOUT_FILENO);
		return execute((const char *[]){ "systemd-run", "--scope", "--quiet", "--collect",
						 "--unit", move->scope.unit, "--slice",
						 move->scope.slice, "-pDelegate=yes",
						 "-pMemoryAccounting=yes", "-pTasksMax=infinity",
						 "-pDefaultDependencies=no", "cat", NULL });
	}
	close(ends[1]);
	char byte = 0;
	if (send(ends[0], &byte, 1, MSG_NOSIGNAL) != 1 || read(ends[0], &byte, 1) != 1)
		return -ECANCELED; // it has said why
	long result = cgroup_move_beside(cat, move->scope.unit, move->pids);
	close(ends[0]);
	waitpid(cat, NULL, 0);
	return result;
}

// Without a bus, systemd still listens on a socket of its own, which busctl cannot use.
static bool lacks_bus(void)
{
	return !scope_is_of_user() && !getenv("DBUS_SYSTEM_BUS_ADDRESS") &&
	       access("/run/dbus/system_bus_socket", F_OK) < 0;
}

long scope_start(struct scope scope, const pid_t *pids)
{
	if (scope.is_of_do && !shares_pids_with_systemd())
		return -ENOTSUP;
	if (!scope.is_of_do && lacks_bus())
		return child_run(&(struct child){ "systemd-run", start_around_cat,
						  &(struct scope_move){ scope, pids },
						  .timeout_seconds = PATIENCE_SECONDS });
	// clang-format off
	const char *argv[48] = {
		busctl_for(scope), "", "call", "--", MANAGER, "StartTransientUnit", "ssa(sv)a(sa(sv))",
		scope.unit, "fail", "7",
		"Slice", "s", scope.slice,
		"Delegate", "b", "true",
		"MemoryAccounting", "b", "true",
		"TasksMax", "t", lasting_printf("%lu", UINT64_MAX),
		"DefaultDependencies", "b", "false",
		"CollectMode", "s", "inactive-or-failed",
		"PIDs", "au", pids[1] ? "2" : "1",
	}, **end = argv;
	// clang-format on
	while (*end)
		end++;
	for (const pid_t *pid = pids; *pid; pid++)
		*end++ = lasting_printf("%d", *pid);
	*end = "0";
	TRY(ask_systemd(argv, scope.is_of_do));
	for (const pid_t *pid = pids; *pid; pid++) {
		long result = await_arrival(scope, *pid);
		if (result < 0 && !scope.is_of_do)
			log_error("systemd did not start %s", scope.unit);
		TRY(result);
	}
	return 0;
}

long scope_attach(const char *unit, const struct cgroup *cgroup, pid_t pid)
{
	const char *inside = strstr(cgroup->directories[0], unit) + strlen(unit);
	return ask_systemd((const char *[]){ busctl_for((struct scope){ .is_of_do = true }), "",
					     "call", "--", MANAGER, "AttachProcessesToUnit", "ssau",
					     unit, inside, "1", lasting_printf("%d", pid), NULL },
			   false);
}

long scope_enter(struct scope scope, const struct resources *resources, struct cgroup *out)
{
	TRY(scope_start(scope, (pid_t[]){ getpid(), 0 }));
	// Once systemd has answered this, it has also finished moving us.
	TRY(scope_update(scope.unit, resources, cgroup_locate_own("").unified));
	*out = locate_inside(scope.unit);
	return 0;
}

long scope_take(struct scope scope, const pid_t *pids)
{
	if (is_inside(scope.unit, *pids))
		return 0;
	TRY(scope_start(scope, pids));
	return scope_update(scope.unit, &(struct resources){ 0 }, false); // as above
}

const char *scope_slice_around(const struct cgroup *cgroup)
{
	char *path = lasting_printf("%s", cgroup->directories[CONTROLLER_MEMORY] ?: CGROUP_TOP);
	const char *top = cgroup->unified ? CGROUP_TOP : CGROUP_TOP "/memory", *slice = "-.slice";
	if (scope_is_of_user()) {
		top = ".service";
		path = strstr(path, "/user@");
	}
	if (!path || !(path = strstr(path, top)))
		return "app.slice";
	path += strlen(top);
	strsep(&path, "/");
	for (const char *name; (name = strsep(&path, "/")) && fnmatch("*.slice", name, 0) == 0;)
		slice = name + (*name == '_'); // which keeps it apart from the kernel's files
	return slice;
}

long scope_remove(const char *unit, struct cgroup cgroup)
{
	// It fails if systemd has already seen that the scope is empty.
	IGNORE(ask_systemd((const char *[]){ "systemctl", "", "stop", "--", unit, NULL }, true));
	cgroup = cgroup_parent(&cgroup);
	return cgroup_remove(&cgroup);
}

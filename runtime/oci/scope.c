// systemd's own programs speak to it, so that picket needs no D-Bus client.
#include "runtime/oci/scope.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "runtime/host_path.h"
#include "runtime/lasting.h"
#include "runtime/oci/child.h"
#include "runtime/oci/state.h"

#define INNER_NAME "container"

enum { PATIENCE_SECONDS = 60, RETRY_MICROSECONDS = 500 };

struct scope scope_read(struct field path, const char *id)
{
	char *name = lasting_printf("%s", field_string(path, ""));
	if (!*name)
		name = lasting_printf(":picket:%s", id);
	const char *slice = strsep(&name, ":"), *prefix = strsep(&name, ":");
	if (!name || !*name || strpbrk(name, ":/") || strchr(slice, '/') || strchr(prefix, '/'))
		field_refuse(path, "must be SLICE:PREFIX:NAME under --systemd-cgroup");
	return (struct scope){ *slice	       ? slice
			       : is_rootless() ? "user.slice"
					       : "system.slice",
			       lasting_printf("%s%s%s.scope", prefix, *prefix ? "-" : "", name) };
}

static long execute(const void *argv)
{
	return HOST(execvp(*(char *const *)argv, (char *const *)argv));
}

// Fills in the second word, which says whose manager is meant.
static long ask_systemd(const char **argv, bool may_fail)
{
	argv[1] = is_rootless() ? "--user" : "--system";
	return child_run(&(struct child){ lasting_printf("systemd's %s", argv[0]), execute, argv,
					  .timeout_seconds = PATIENCE_SECONDS,
					  .may_fail = may_fail });
}

static bool is_inside(const char *unit)
{
	char membership[CGROUP_VALUE_MAX];
	read_small_file(membership, sizeof membership, "/proc/self/cgroup");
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

// In version 1, systemd has moved us only in the hierarchies that it manages.
static struct cgroup locate_inside(const char *unit)
{
	struct cgroup own = cgroup_locate_own(INNER_NAME);
	const char *managed = own.directories[CONTROLLER_MEMORY];
	if (own.unified)
		return own;
	if (!managed || !strstr(managed, unit))
		return (struct cgroup){ 0 };
	return cgroup_locate(strstr(managed, "/memory/") + strlen("/memory"));
}

long scope_enter(struct scope scope, const struct resources *resources, struct cgroup *out)
{
	// clang-format off
	const char *argv[] = {
		"busctl", "", "call", "--", "org.freedesktop.systemd1", "/org/freedesktop/systemd1",
		"org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))",
		scope.unit, "fail", "6",
		"Slice", "s", scope.slice,
		"PIDs", "au", "1", lasting_printf("%d", getpid()),
		"Delegate", "b", "true",
		"MemoryAccounting", "b", "true",
		"DefaultDependencies", "b", "false",
		"CollectMode", "s", "inactive-or-failed",
		"0", NULL,
	};
	// clang-format on
	TRY(ask_systemd(argv, false));
	for (int64_t deadline = deadline_after(PATIENCE_SECONDS * SECOND); !is_inside(scope.unit);
	     usleep(RETRY_MICROSECONDS))
		if (clock_now() > deadline)
			return log_failure(-ETIMEDOUT, "systemd did not start %s", scope.unit);
	// Once systemd has answered this, it has also finished moving us.
	TRY(scope_update(scope.unit, resources, cgroup_locate_own("").unified));
	*out = locate_inside(scope.unit);
	return 0;
}

long scope_remove(const char *unit, struct cgroup cgroup)
{
	// It fails if systemd has already seen that the scope is empty.
	IGNORE(ask_systemd((const char *[]){ "systemctl", "", "stop", "--", unit, NULL }, true));
	for (int i = 0; i < CONTROLLERS; i++) {
		const char *inner = cgroup.directories[i];
		if (inner)
			cgroup.directories[i] =
				lasting_printf("%.*s", (int)(strrchr(inner, '/') - inner), inner);
	}
	return cgroup_remove(&cgroup);
}

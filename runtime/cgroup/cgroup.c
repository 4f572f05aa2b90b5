#include "runtime/cgroup/cgroup.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/magic.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/host.h"
#include "base/log.h"
#include "runtime/support/host_path.h"
#include "runtime/support/lasting.h"

#define PATIENCE (10 * SECOND)

enum { RETRY_MICROSECONDS = 500, TRIES_BEFORE_THAW = 50 };

const char *const controller_names[CONTROLLERS] = { "memory", "cpu",	 "cpuacct", "cpuset",
						    "pids",   "freezer", "blkio" };

static long write_file(const char *directory, const char *file, const char *text)
{
	OWNED_FD fd = { (int)TRY(
		HOST(open(lasting_printf("%s/%s", directory, file), O_WRONLY | O_CLOEXEC))) };
	return HOST(write(fd.raw, text, strlen(text)));
}

// The caller's cgroup in the hierarchy that has `controller`, which is "" in version 2.
static const char *own_cgroup(const char *membership, const char *controller)
{
	char *lines = lasting_printf("%s", membership);
	for (char *line; (line = strsep(&lines, "\n"));) {
		strsep(&line, ":");
		char *controllers = strsep(&line, ":");
		while (line && controllers)
			if (strcmp(strsep(&controllers, ","), controller) == 0)
				return strcmp(line, "/") == 0 ? "" : line;
	}
	return NULL;
}

static struct cgroup locate(const char *path, bool beside_own)
{
	struct statfs top;
	struct cgroup cgroup = { statfs(CGROUP_TOP, &top) == 0 &&
				 top.f_type == CGROUP2_SUPER_MAGIC };
	char membership[CGROUP_VALUE_MAX];
	read_small_file(membership, sizeof membership, "/proc/self/cgroup");
	for (int i = 0; i < CONTROLLERS; i++) {
		const char *name = cgroup.unified ? "" : controller_names[i];
		char *base = (char *)own_cgroup(membership, name);
		if (!base)
			continue;
		if (cgroup.unified && beside_own && *base)
			*strrchr(base, '/') = '\0';
		const char *hierarchy =
			cgroup.unified ? CGROUP_TOP : lasting_printf(CGROUP_TOP "/%s", name);
		base = lasting_printf("%s%s", hierarchy, path[0] == '/' ? "" : base);
		const char *directory = lasting_printf("%s/%s", base, path + (path[0] == '/'));
		if (access(base, W_OK) == 0 || access(directory, W_OK) == 0)
			cgroup.directories[i] = directory;
	}
	return cgroup;
}

struct cgroup cgroup_locate(const char *path)
{
	// A version 2 cgroup that holds processes cannot have limited children.
	return locate(path, true);
}

struct cgroup cgroup_locate_own(const char *name)
{
	return locate(name, false);
}

struct cgroup cgroup_of(pid_t pid)
{
	char membership[CGROUP_VALUE_MAX];
	read_small_file(membership, sizeof membership, "/proc/%s/cgroup",
			pid ? lasting_printf("%d", pid) : "self");
	const char *path = own_cgroup(membership, "");
	const char *directory = path ? lasting_printf(CGROUP_TOP "%s", path) : "";
	struct cgroup cgroup = { .unified = true };
	for (int i = 0; i < CONTROLLERS && access(directory, F_OK) == 0; i++)
		cgroup.directories[i] = directory;
	return cgroup;
}

struct cgroup cgroup_parent(const struct cgroup *cgroup)
{
	struct cgroup parent = { cgroup->unified };
	for (int i = 0; i < CONTROLLERS; i++)
		if (cgroup->directories[i])
			parent.directories[i] =
				dirname(lasting_printf("%s", cgroup->directories[i]));
	return parent;
}

struct cgroup cgroup_child(const struct cgroup *cgroup, const char *name)
{
	struct cgroup child = { cgroup->unified };
	for (int i = 0; i < CONTROLLERS; i++)
		if (cgroup->directories[i])
			child.directories[i] =
				lasting_printf("%s/%s", cgroup->directories[i], name);
	return child;
}

// Version 2 has one directory, which stands here under the first controller.
static int hierarchy_count(const struct cgroup *cgroup)
{
	return cgroup->unified ? 1 : CONTROLLERS;
}

// A new version 1 cpuset is empty, and takes no process until it is filled.
static long inherit_cpuset(const char *parent, const char *child)
{
	static const char *const files[] = { "cpuset.cpus", "cpuset.mems" };
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		char value[CGROUP_VALUE_MAX];
		read_small_file(value, sizeof value, "%s/%s", child, files[i]);
		if (value[0] != '\n')
			continue;
		read_small_file(value, sizeof value, "%s/%s", parent, files[i]);
		TRY(write_file(child, files[i], value));
	}
	return 0;
}

// One that cannot be enabled shows when a limit needs it.
static void enable_controllers(const char *parent)
{
	// One that holds processes would take `cpu`, and then its children could hold none. The
	// host's root, which alone has no type, is exempt.
	char start[2];
	if (read_small_file(start, sizeof start, "%s/cgroup.type", parent) > 0 &&
	    read_small_file(start, sizeof start, "%s/cgroup.procs", parent) > 0)
		return;
	for (int i = 0; i < CONTROLLERS; i++)
		write_file(parent, "cgroup.subtree_control",
			   lasting_printf("+%s", i == CONTROLLER_IO ? "io" : controller_names[i]));
}

void cgroup_enable(const struct cgroup *cgroup, const char *controller)
{
	write_file(cgroup->directories[0], "cgroup.subtree_control",
		   lasting_printf("+%s", controller));
}

static long make_directory(const struct cgroup *cgroup, enum controller controller, bool enables)
{
	const char *path = cgroup->directories[controller], *parent = CGROUP_TOP;
	for (const char *end = path + strlen(CGROUP_TOP); *end;) {
		end = strchrnul(end + 1, '/');
		const char *child = lasting_printf("%.*s", (int)(end - path), path);
		if (enables)
			enable_controllers(parent);
		if (mkdir(child, 0755) < 0 && errno != EEXIST)
			return -errno;
		if (controller == CONTROLLER_CPUSET)
			TRY(inherit_cpuset(parent, child));
		parent = child;
	}
	return 0;
}

static long make_directories(const struct cgroup *cgroup, bool enables)
{
	for (int i = 0; i < hierarchy_count(cgroup); i++)
		if (cgroup->directories[i])
			TRY(log_failure(make_directory(cgroup, i, enables),
					"cannot create the cgroup %s", cgroup->directories[i]));
	return 0;
}

long cgroup_create(const struct cgroup *cgroup)
{
	return make_directories(cgroup, cgroup->unified);
}

long cgroup_descend(const struct cgroup *cgroup, const pid_t *pids)
{
	TRY(make_directories(cgroup, false));
	TRY(pids ? cgroup_move(cgroup, pids) : cgroup_enter(cgroup, 0));
	if (cgroup->unified && cgroup->directories[0]) // only now that the parent is empty
		enable_controllers(lasting_printf("%s/..", cgroup->directories[0]));
	return 0;
}

bool cgroup_is_in_use(const struct cgroup *cgroup)
{
	char members[CGROUP_VALUE_MAX];
	cgroup_read(cgroup, CONTROLLER_MEMORY, "cgroup.procs", members);
	return members[0];
}

long cgroup_enter(const struct cgroup *cgroup, pid_t pid)
{
	for (int i = 0; i < hierarchy_count(cgroup); i++)
		if (cgroup->directories[i])
			TRY(cgroup_write(cgroup, i, cgroup->unified ? "cgroup.procs" : "tasks",
					 lasting_printf("%d", pid)));
	return 0;
}

long cgroup_move(const struct cgroup *cgroup, const pid_t *pids)
{
	for (int i = 0; i < hierarchy_count(cgroup); i++) {
		char members[1 + CGROUP_VALUE_MAX] = "\n";
		cgroup_read(cgroup, i, "cgroup.procs", members + 1);
		// Even a needless move holds up every fork on the host.
		for (const pid_t *pid = pids; cgroup->directories[i] && *pid; pid++)
			if (!strstr(members, lasting_printf("\n%d\n", *pid)))
				TRY(cgroup_write(cgroup, i, "cgroup.procs",
						 lasting_printf("%d", *pid)));
	}
	return 0;
}

long cgroup_move_beside(pid_t other, const char *name, const pid_t *pids)
{
	char membership[CGROUP_VALUE_MAX], *lines = membership;
	TRY(read_small_file(membership, sizeof membership, "/proc/%d/cgroup", other));
	bool unified = cgroup_locate_own("").unified;
	for (char *line; (line = strsep(&lines, "\n"));) {
		strsep(&line, ":");
		const char *hierarchy = strsep(&line, ":");
		if (!line || !strstr(line, name))
			continue;
		if (strncmp(hierarchy, "name=", 5) == 0)
			hierarchy += 5;
		else if (!*hierarchy && !unified)
			hierarchy = "unified";
		for (const pid_t *pid = pids; *pid; pid++)
			TRY(write_file(lasting_printf(CGROUP_TOP "/%s%s", hierarchy, line),
				       "cgroup.procs", lasting_printf("%d", *pid)));
	}
	return 0;
}

// One may start another while we read the list, and any may end.
void cgroup_move_threads(const struct cgroup *from, const struct cgroup *to,
			 enum controller controller, pid_t pid)
{
	int64_t deadline = deadline_after(PATIENCE);
	for (bool has_moved = true; has_moved && clock_now() < deadline;) {
		has_moved = false;
		FILE *list = fopen(lasting_printf("%s/tasks", from->directories[controller]), "re");
		for (char thread[16]; list && fscanf(list, "%15s", thread) == 1;)
			if (access(lasting_printf("/proc/%d/task/%s", pid, thread), F_OK) == 0)
				has_moved |= write_file(to->directories[controller], "tasks",
							thread) > 0;
		if (list)
			fclose(list);
	}
}

long cgroup_remove(const struct cgroup *cgroup)
{
	int64_t deadline = deadline_after(PATIENCE);
	for (int i = 0; i < hierarchy_count(cgroup); i++) {
		const char *directory = cgroup->directories[i];
		while (directory && rmdir(directory) < 0 && errno != ENOENT) {
			if (errno != EBUSY || clock_now() > deadline)
				return log_failure(-errno, "cannot remove the cgroup %s",
						   directory);
			usleep(RETRY_MICROSECONDS);
		}
	}
	return 0;
}

void cgroup_read(const struct cgroup *cgroup, enum controller controller, const char *file,
		 char out[CGROUP_VALUE_MAX])
{
	const char *directory = cgroup->directories[controller];
	out[0] = '\0';
	if (directory)
		read_small_file(out, CGROUP_VALUE_MAX, "%s/%s", directory, file);
}

double cgroup_limit(const struct cgroup *cgroup, enum controller controller, const char *file)
{
	char text[CGROUP_VALUE_MAX], *end;
	cgroup_read(cgroup, controller, file, text);
	double limit = (double)strtoll(text, &end, 10);
	return end == text || limit < 0 || limit >= CGROUP_LIMIT_MOST ? INFINITY : limit;
}

double cgroup_cpu_limit(const struct cgroup *cgroup)
{
	char text[CGROUP_VALUE_MAX];
	cgroup_read(cgroup, CONTROLLER_CPU, cgroup->unified ? "cpu.max" : "cpu.cfs_period_us",
		    text);
	double quota = cgroup_limit(cgroup, CONTROLLER_CPU,
				    cgroup->unified ? "cpu.max" : "cpu.cfs_quota_us");
	return isfinite(quota) ? quota / strtod(strchr(text, ' ') ?: text, NULL) : quota;
}

bool cgroup_has_file(const struct cgroup *cgroup, enum controller controller, const char *file)
{
	const char *directory = cgroup->directories[controller];
	return directory && access(lasting_printf("%s/%s", directory, file), F_OK) == 0;
}

long cgroup_write(const struct cgroup *cgroup, enum controller controller, const char *file,
		  const char *text)
{
	const char *directory = cgroup->directories[controller];
	if (!directory) {
		log_error("cannot set %s: there is no %s cgroup that this user may write", file,
			  controller_names[controller]);
		return -ENOTSUP;
	}
	long result = write_file(directory, file, text);
	if (result == -ENOENT && cgroup->unified) {
		log_error("cannot set %s: the host does not give %s that file's controller", file,
			  directory);
		return result;
	}
	return log_failure(result, "cannot set %s/%s to %s", directory, file, text);
}

bool cgroup_is_frozen(const struct cgroup *cgroup)
{
	char state[CGROUP_VALUE_MAX];
	cgroup_read(cgroup, CONTROLLER_FREEZER, cgroup->unified ? "cgroup.events" : "freezer.state",
		    state);
	return strstr(state, cgroup->unified ? "frozen 1" : "FROZEN");
}

static long ask_freezer(const struct cgroup *cgroup, bool frozen)
{
	if (cgroup->unified)
		return cgroup_write(cgroup, CONTROLLER_FREEZER, "cgroup.freeze",
				    frozen ? "1" : "0");
	return cgroup_write(cgroup, CONTROLLER_FREEZER, "freezer.state",
			    frozen ? "FROZEN" : "THAWED");
}

long cgroup_freeze(const struct cgroup *cgroup, bool frozen)
{
	int tries = 0;
	for (int64_t deadline = deadline_after(PATIENCE); clock_now() < deadline;) {
		TRY(ask_freezer(cgroup, frozen));
		usleep(RETRY_MICROSECONDS);
		if (cgroup_is_frozen(cgroup) == frozen)
			return 0;
		// A stub that waits for the Sentry's approval cannot freeze until it has that.
		if (++tries % TRIES_BEFORE_THAW == 0) {
			TRY(ask_freezer(cgroup, false));
			usleep(RETRY_MICROSECONDS);
		}
	}
	IGNORE(ask_freezer(cgroup, false));
	return log_failure(-ETIMEDOUT, "cannot %s the container", frozen ? "pause" : "resume");
}

// In version 1 it is made inside the caller's. In version 2 a cgroup that holds processes cannot
// limit children, so it is made as near as it can be, below a copy of each cgroup that it leaves.
#include "runtime/do/own_cgroup.h"

#include <fnmatch.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "runtime/cgroup/scope.h"
#include "runtime/support/host_process.h"
#include "runtime/support/lasting.h"

#define PREFIX "picket-do-"
#define LEAF_NAME "sandbox"
#define FIRST_CGROUP_NAMESPACE 0xeffffffb // its inode

enum { ABANDONED_SECONDS = 60 };

const char *cgroup_remedy =
	"run picket as root, or on cgroup version 2 where `systemctl --user` works";

// For a launcher that was killed along with its cleaner. Its pid may be another namespace's, so age
// decides. Only an empty cgroup can be removed.
static void sweep(const char *parent)
{
	glob_t found;
	if (glob(lasting_printf("%s/" PREFIX "*[0-9]", parent), 0, NULL, &found) != 0)
		return;
	for (char **path = found.gl_pathv; *path; path++) {
		if (strtoll(strrchr(*path, '-') + 1, NULL, 10) < time(NULL) - ABANDONED_SECONDS) {
			rmdir(lasting_printf("%s/" LEAF_NAME, *path));
			rmdir(*path);
		}
	}
	globfree(&found);
}

static void remove_directories(const struct cgroup *cgroup)
{
	IGNORE(cgroup_remove(cgroup));
	if (cgroup->unified && cgroup->directories[0]) // systemd removes the rest of a scope
		rmdir(cgroup_parent(cgroup).directories[0]);
}

static long start_cleaner(struct caps *caps)
{
	OWNED_FD launcher = { (int)TRY(log_failure(HOST(pidfd_open(getpid(), 0)), "pidfd_open")) };
	caps->cleaner = (pid_t)TRY(log_failure(HOST(fork()), "cannot start the cleaner"));
	if (caps->cleaner)
		return 0;
	prctl(PR_SET_NAME, "picket-janitor");
	setsid();
	dup2(launcher.raw, STDIN_FILENO);
	close_range(STDOUT_FILENO, UINT32_MAX, 0);
	if (pidfd_wait((hostfd){ STDIN_FILENO }, -1))
		remove_directories(&caps->cgroup);
	_exit(0);
}

static long make_version_1(struct caps *caps, struct cgroup cgroup, bool for_memory, bool for_cpu)
{
	struct cgroup parent = cgroup_parent(&cgroup);
	bool has_any = false;
	for (int i = 0; i < CONTROLLERS; i++) {
		if (!(for_memory && i == CONTROLLER_MEMORY) && !(for_cpu && i == CONTROLLER_CPU))
			cgroup.directories[i] = NULL;
		if (cgroup.directories[i])
			sweep(parent.directories[i]);
		has_any = has_any || cgroup.directories[i];
	}
	caps->cgroup = cgroup;
	TRY(cgroup_create(&cgroup));
	return has_any ? start_cleaner(caps) : 0;
}

// -ENOTSUP, which is not logged, if `copy` lacks a controller.
static long copy_limits(const struct cgroup *original, const struct cgroup *copy)
{
	static const char *const files[] = {
		"memory.max",	    "memory.high", "memory.swap.max", "memory.swap.high",
		"memory.zswap.max", "cpu.max",	   "cpuset.cpus",     "cpuset.mems",
		"pids.max",	    "io.max",
	};
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		char text[CGROUP_VALUE_MAX];
		cgroup_read(original, CONTROLLER_MEMORY, files[i], text);
		for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
			if (!*line || strncmp(line, "max", 3) == 0)
				continue;
			if (!cgroup_has_file(copy, CONTROLLER_MEMORY, files[i])) {
				cgroup_remedy =
					lasting_printf("delegate the %.*s controller to this user, "
						       "so that %s/%s can hold",
						       (int)strcspn(files[i], "."), files[i],
						       original->directories[0], files[i]);
				return -ENOTSUP;
			}
			TRY(cgroup_write(copy, CONTROLLER_MEMORY, files[i], line));
		}
	}
	return 0;
}

static bool is_within(const struct cgroup *cgroup, const struct cgroup *ancestor)
{
	const char *path = cgroup->directories[0], *start = ancestor->directories[0];
	return strncmp(path, start, strlen(start)) == 0 && strchr("/", path[strlen(start)]);
}

static long make_beside(struct caps *caps, const struct cgroup *own, const struct cgroup *parent,
			const char *name)
{
	sweep(parent->directories[0]);
	struct cgroup copy = cgroup_child(parent, name);
	caps->cgroup = cgroup_child(&copy, LEAF_NAME);
	TRY(cgroup_create(&caps->cgroup));
	if (!is_within(parent, own))
		TRY(copy_limits(own, &copy));
	return start_cleaner(caps);
}

// The cleaner keeps the scope alive for as long as we are, and the launcher stays behind, where
// stopping the caller's unit ends it.
static long make_in_scope(struct caps *caps, const struct cgroup *own, const char *name)
{
	TRY(start_cleaner(caps));
	struct scope scope = { scope_slice_around(own), lasting_printf("%s.scope", name), true };
	const pid_t cleaner[] = { caps->cleaner, 0 };
	if (scope_start(scope, cleaner) < 0) {
		if (geteuid() == 0)
			cgroup_remedy = "run picket where /usr/bin/busctl can reach systemd";
		return -ENOTSUP;
	}
	struct cgroup top = cgroup_of(caps->cleaner), aside = cgroup_child(&top, "cleaner");
	if (!strstr(top.directories[0] ?: "", scope.unit))
		return -ENOTSUP;
	TRY(cgroup_descend(&aside, cleaner));

	struct cgroup left = *own, copy = top;
	for (; !is_within(&top, &left); left = cgroup_parent(&left)) {
		cgroup_enable(&copy, "io");
		copy = cgroup_child(&copy, "caller");
		TRY(cgroup_create(&copy));
		TRY(copy_limits(&left, &copy));
	}
	caps->cgroup = cgroup_child(&copy, LEAF_NAME);
	// A move takes the right to write the common ancestor, which a login session lacks.
	if (access(lasting_printf("%s/cgroup.procs", left.directories[0]), W_OK) < 0)
		caps->scope = scope.unit;
	return cgroup_create(&caps->cgroup);
}

// Its root, unlike the host's, may have limits, and can give children no controller while we are
// there.
static bool is_in_cgroup_namespace(void)
{
	struct stat status;
	return stat("/proc/self/ns/cgroup", &status) == 0 &&
	       status.st_ino != FIRST_CGROUP_NAMESPACE;
}

static long make_version_2(struct caps *caps, const char *name)
{
	struct cgroup own = cgroup_of(0);
	if (!own.directories[0])
		return -ENOTSUP;
	bool is_top = strcmp(own.directories[0], CGROUP_TOP) == 0;
	struct cgroup parent = is_top ? own : cgroup_parent(&own);
	const char *path = parent.directories[0];
	bool has_systemd = access("/run/systemd/system", F_OK) == 0;
	bool is_systemds =
		has_systemd && (strcmp(path, CGROUP_TOP) == 0 || fnmatch("*.slice", path, 0) == 0 ||
				fnmatch("user@*.service", basename(path), 0) == 0);
	if (geteuid() == 0)
		cgroup_remedy =
			"start picket in a cgroup whose parent is writable and holds no process";
	if (is_top && is_in_cgroup_namespace())
		return -ENOTSUP;
	if (!is_systemds && access(path, W_OK) == 0)
		return make_beside(caps, &own, &parent, name);
	return has_systemd ? make_in_scope(caps, &own, name) : -ENOTSUP;
}

long own_cgroup_make(struct caps *caps, bool for_memory, bool for_cpu)
{
	uint32_t salt; // other pid namespaces may share the parent
	host_random(&salt, sizeof salt);
	const char *name = lasting_printf(PREFIX "%d-%08x-%ld", getpid(), salt, time(NULL));
	struct cgroup inside = cgroup_locate_own(name);
	long result = inside.unified ? make_version_2(caps, name)
				     : make_version_1(caps, inside, for_memory, for_cpu);
	if (result < 0)
		own_cgroup_remove(caps);
	return result == -ENOTSUP ? 0 : result;
}

void own_cgroup_remove(struct caps *caps)
{
	remove_directories(&caps->cgroup);
	caps->cgroup = (struct cgroup){ 0 };
	caps->scope = NULL;
	if (caps->cleaner && kill(caps->cleaner, SIGKILL) == 0)
		TEMP_FAILURE_RETRY(waitpid(caps->cleaner, NULL, 0));
	caps->cleaner = 0;
}

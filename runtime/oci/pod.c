#include "runtime/oci/pod.h"

#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/cgroup/scope.h"
#include "runtime/core/request.h"
#include "runtime/support/lasting.h"

enum {
	CPU_PERIOD_US = 100000,
	CPU_QUOTA_MIN_US = 1000,
	DEFAULT_SHARES = 1024,
	DEFAULT_WEIGHT = 100
};

// Where the Sentry belongs.
struct seat {
	struct cgroup parent, cgroup;
	struct scope scope; // has no unit without systemd
};

// Not the whole id, by which monitors would take the cgroup for the container's.
static struct seat seat_beside(const struct state *first)
{
	const char *name = lasting_printf("picket-sentry-%.12s-%d", first->id, first->sentry.pid);
	struct seat seat = { cgroup_parent(&first->cgroup) };
	if (first->scope) {
		seat.parent = cgroup_parent(&seat.parent);
		seat.scope = (struct scope){ scope_slice_around(&seat.parent),
					     lasting_printf("%s.scope", name) };
		name = lasting_printf("%s/" SCOPE_INNER_NAME, seat.scope.unit);
	}
	seat.cgroup = cgroup_child(&seat.parent, name);
	return seat;
}

static bool seat_exists(const struct seat *seat)
{
	for (int i = 0; i < CONTROLLERS; i++)
		if (cgroup_has_file(&seat->cgroup, i, "cgroup.procs"))
			return true;
	return false;
}

static bool runs_on(const struct state *state, struct host_process sentry)
{
	return state->sentry.pid == sentry.pid && state->sentry.started == sentry.started &&
	       state_status(state) != STATUS_STOPPED;
}

// Gives the first container's directory, or no descriptor if that container has gone.
static hostfd open_first(const struct state *member, bool lock, struct state *out)
{
	for (char **id = state_list(); *id; id++) {
		*out = state_peek(*id);
		if (out->is_member || !runs_on(out, member->sentry) ||
		    state_open(*id, lock, out) < 0)
			continue;
		OWNED_FD directory = hostfd_move(&out->directory);
		if (runs_on(out, member->sentry))
			return hostfd_move(&directory);
	}
	return HOSTFD_NONE;
}

// A limit is infinite if any container has none.
struct sum {
	double weight, cpus, memory, memory_and_swap, tasks;
	const char *cpuset[2];
};

static const char *const cpuset_files[] = { "cpuset.cpus", "cpuset.mems" };

static void add_container(struct sum *sum, const struct cgroup *cgroup, const struct seat *seat)
{
	bool unified = seat->cgroup.unified;
	double weight = cgroup_limit(cgroup, CONTROLLER_CPU, unified ? "cpu.weight" : "cpu.shares");
	sum->weight += isfinite(weight) ? weight : unified ? DEFAULT_WEIGHT : DEFAULT_SHARES;
	sum->cpus += cgroup_cpu_limit(cgroup);
	sum->tasks += cgroup_limit(cgroup, CONTROLLER_PIDS, "pids.max");
	double memory = cgroup_limit(cgroup, CONTROLLER_MEMORY,
				     unified ? "memory.max" : "memory.limit_in_bytes");
	sum->memory += memory;
	sum->memory_and_swap +=
		unified ? memory + cgroup_limit(cgroup, CONTROLLER_MEMORY, "memory.swap.max")
			: cgroup_limit(cgroup, CONTROLLER_MEMORY, "memory.memsw.limit_in_bytes");

	// One from elsewhere may have CPUs that the Sentry's parent lacks.
	const char *own = cgroup->directories[CONTROLLER_CPUSET];
	const char *parent =
		lasting_printf("%s/", seat->parent.directories[CONTROLLER_CPUSET] ?: "");
	bool is_beside = own && strncmp(own, parent, strlen(parent)) == 0;
	for (size_t i = 0; i < ARRAY_SIZE(cpuset_files); i++) {
		const char *file =
			lasting_printf("%s%s", cpuset_files[i], unified ? ".effective" : "");
		char list[CGROUP_VALUE_MAX];
		cgroup_read(is_beside ? cgroup : &seat->parent, CONTROLLER_CPUSET, file, list);
		list[strcspn(list, "\n")] = '\0';
		// The host takes a list that overlaps, but not a long one.
		if (!strstr(sum->cpuset[i], lasting_printf(",%s,", list)))
			sum->cpuset[i] = lasting_printf("%s%s,", sum->cpuset[i], list);
	}
}

// Version 1 refuses a quota that is above an ancestor's, which holds anyway.
static int64_t quota_within(double cpus, struct cgroup ancestor)
{
	int64_t quota = isfinite(cpus) ? MAX(llround(cpus * CPU_PERIOD_US), CPU_QUOTA_MIN_US) : -1;
	for (; cgroup_has_file(&ancestor, CONTROLLER_CPU, "cpu.cfs_quota_us");
	     ancestor = cgroup_parent(&ancestor))
		if ((double)quota >= cgroup_cpu_limit(&ancestor) * CPU_PERIOD_US)
			return -1;
	return quota;
}

static int64_t finite_or_lifted(double limit)
{
	return limit < CGROUP_LIMIT_MOST ? (int64_t)limit : -1;
}

static struct resources resources_of(const struct sum *sum, const struct seat *seat)
{
	const struct cgroup *cgroup = &seat->cgroup;
	bool unified = cgroup->unified;
	struct resources r = { 0 };
	if (cgroup_has_file(cgroup, CONTROLLER_CPU, unified ? "cpu.weight" : "cpu.shares"))
		r.cpu_shares = resources_shares_of((int64_t)sum->weight, unified);
	if (cgroup_has_file(cgroup, CONTROLLER_CPU, unified ? "cpu.max" : "cpu.cfs_quota_us"))
		r.cpu_quota = quota_within(sum->cpus, seat->parent);
	if (cgroup_has_file(cgroup, CONTROLLER_CPUSET, "cpuset.cpus")) {
		r.cpus = sum->cpuset[0];
		r.memory_nodes = sum->cpuset[1];
	}
	// What it holds may have outlived its maker, and a limit below that would kill it.
	double held = cgroup_limit(cgroup, CONTROLLER_MEMORY,
				   unified ? "memory.current" : "memory.usage_in_bytes");
	if (isfinite(held)) {
		r.memory = finite_or_lifted(sum->memory + held);
		r.memory_and_swap = finite_or_lifted(sum->memory_and_swap + held);
	}
	return r;
}

static long balance(const struct state *first, const struct seat *seat)
{
	struct sum sum = { .cpuset = { ",", "," } };
	for (char **id = state_list(); *id; id++) {
		struct state container = state_peek(*id);
		if (!runs_on(&container, first->sentry) || state_open(*id, false, &container) < 0)
			continue;
		hostfd_close(&container.directory);
		add_container(&sum, &container.cgroup, seat);
	}
	if (!sum.weight || !seat_exists(seat))
		return 0;
	struct resources r = resources_of(&sum, seat);
	TRY(resources_apply(&r, &seat->cgroup));
	// Likewise, it keeps idle threads.
	double tasks = sum.tasks + cgroup_limit(&seat->cgroup, CONTROLLER_PIDS, "pids.current");
	if (cgroup_has_file(&seat->cgroup, CONTROLLER_PIDS, "pids.max"))
		TRY(cgroup_write(&seat->cgroup, CONTROLLER_PIDS, "pids.max",
				 tasks < CGROUP_TASKS_MOST ? lasting_printf("%.0f", tasks)
							   : "max"));
	return seat->scope.unit ? scope_update(seat->scope.unit, &r, seat->cgroup.unified) : 0;
}

bool pod_is_shared(const struct state *state)
{
	struct seat seat = seat_beside(state);
	return state->is_member || seat_exists(&seat);
}

long pod_check(const struct state *member)
{
	// New stubs are forked from a process that is frozen with it.
	struct state first;
	OWNED_FD directory = open_first(member, false, &first);
	if (directory.raw < 0 || state_status(&first) != STATUS_PAUSED)
		return 0;
	log_error("cannot join the sandbox of container %s: it is paused", first.id);
	return -EBUSY;
}

static long take_seat(const struct state *first, struct seat *seat)
{
	const pid_t helpers[] = { first->gofer.pid, first->sentry.pid, 0 };
	if (seat->scope.unit) {
		TRY(scope_take(seat->scope, helpers));
		return cgroup_descend(&seat->cgroup, helpers);
	}
	for (int i = 0; i < CONTROLLERS; i++) {
		const char *parent = seat->parent.directories[i];
		if (parent && access(parent, W_OK) < 0) {
			log_warning("the Sentry stays in the %s cgroup of %s: cannot write %s",
				    controller_names[i], first->id, parent);
			seat->cgroup.directories[i] = NULL;
		}
	}
	TRY(cgroup_create(&seat->cgroup));
	return cgroup_move(&seat->cgroup, helpers);
}

// Whether that is the number that the process or thread has in its own pid namespace.
static bool is_numbered(long pid, pid_t number)
{
	FILE *status = fopen(lasting_printf("/proc/%ld/status", pid), "re");
	long found = 0;
	for (char line[256]; status && !found && fgets(line, sizeof line, status);)
		if (strncmp(line, "NSpid:\t", 7) == 0)
			found = strtol(strrchr(line, '\t'), NULL, 10);
	if (status)
		fclose(status);
	return number && found == number;
}

long pod_find_stub(const struct state *member, pid_t number)
{
	FILE *children = host_children_open(member->sentry.pid);
	long found = -ESRCH;
	for (char word[16]; children && found < 0 && fscanf(children, "%15s", word) == 1;)
		if (is_numbered(strtol(word, NULL, 10), number))
			found = strtol(word, NULL, 10);
	if (children)
		fclose(children);
	return log_failure(found, "cannot find the container's stub");
}

// Only version 1 lets the threads of a process be in different containers' cgroups.
static bool counts_threads(const struct cgroup *cgroup)
{
	return cgroup_has_file(cgroup, CONTROLLER_CPUACCT, "tasks");
}

static long lend_thread(const struct state *member)
{
	if (!counts_threads(&member->cgroup))
		return 0;
	struct stand_in caller = { .for_engine = true };
	TRY(container_connect(member, &caller.sandbox.rpc));
	OWNED_FD rpc = caller.sandbox.rpc;
	rpc_send(rpc, RPC_FIND_THREAD, 0);
	TRY(stand_in_sync(&caller));
	glob_t threads = { 0 };
	glob(lasting_printf("/proc/%d/task/*", member->sentry.pid), GLOB_NOSORT, NULL, &threads);
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		const char *thread = basename(threads.gl_pathv[i]);
		if (is_numbered(strtol(thread, NULL, 10), caller.count))
			return cgroup_write(&member->cgroup, CONTROLLER_CPUACCT, "tasks", thread);
	}
	return log_failure(-ESRCH, "cannot find the container's thread");
}

void pod_take_threads_back(const struct state *member)
{
	struct state first;
	bool has_threads = member->is_member && counts_threads(&member->cgroup);
	OWNED_FD directory = has_threads ? open_first(member, false, &first) : HOSTFD_NONE;
	if (directory.raw < 0)
		return;
	struct seat seat = seat_beside(&first);
	cgroup_move_threads(&member->cgroup,
			    counts_threads(&seat.cgroup) ? &seat.cgroup : &first.cgroup,
			    CONTROLLER_CPUACCT, member->sentry.pid);
}

long pod_join(const struct state *member)
{
	struct state first;
	OWNED_FD lock = open_first(member, true, &first);
	if (lock.raw < 0)
		return 0;
	struct seat seat = seat_beside(&first);
	TRY(take_seat(&first, &seat));
	TRY(lend_thread(member));
	return balance(&first, &seat);
}

long pod_balance(const struct state *state)
{
	struct state first = *state;
	OWNED_FD lock = state->is_member ? open_first(state, true, &first) : HOSTFD_NONE;
	if (state->is_member && lock.raw < 0)
		return 0;
	struct seat seat = seat_beside(&first);
	return seat_exists(&seat) ? balance(&first, &seat) : 0;
}

long pod_leave(const struct state *state)
{
	if (state->is_member) {
		IGNORE(pod_balance(state)); // the sandbox may be ending too
		return 0;
	}
	struct seat seat = seat_beside(state);
	if (!seat_exists(&seat))
		return 0;
	TRY(cgroup_remove(&seat.cgroup));
	return seat.scope.unit ? scope_remove(seat.scope.unit, seat.cgroup) : 0;
}

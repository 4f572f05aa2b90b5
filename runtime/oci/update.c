// update: new limits for a container, or limits and network rules for a sandbox of `up` or `do`.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "runtime/cgroup/scope.h"
#include "runtime/core/hand_over.h"
#include "runtime/core/request.h"
#include "runtime/do/options.h"
#include "runtime/do/update.h"
#include "runtime/flags/quantity.h"
#include "runtime/flags/settings.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/lifecycle.h"
#include "runtime/oci/limits.h"
#include "runtime/oci/pod.h"
#include "runtime/support/host_path.h"
#include "runtime/support/json.h"
#include "runtime/support/lasting.h"

// Each stands for a field of `linux.resources`.
static const struct limit_flag {
	const char *name, *group, *key;
} limit_flags[] = {
	{ "memory", "memory", "limit" },     { "memory-reservation", "memory", "reservation" },
	{ "memory-swap", "memory", "swap" }, { "cpu-share", "cpu", "shares" },
	{ "cpu-quota", "cpu", "quota" },     { "cpu-period", "cpu", "period" },
	{ "cpuset-cpus", "cpu", "cpus" },    { "cpuset-mems", "cpu", "mems" },
	{ "pids-limit", "pids", "limit" },
};

static int64_t parse_amount(const struct limit_flag *flag)
{
	bool is_size = strcmp(flag->group, "memory") == 0;
	struct quantity quantity = { lasting_printf("--%s", flag->name),
				     "a number above zero, or -1",
				     1,
				     SIZE_MOST,
				     is_size ? size_units : no_units,
				     !is_size };
	return strcmp(optarg, "-1") == 0 ? -1 : (int64_t)parse_quantity(&quantity, optarg);
}

enum { FLAG_CPUS = FLAG_OWN + ARRAY_SIZE(limit_flags), FLAG_PIDS };
enum { FLAG_NET = FLAG_PIDS + 1, FLAG_NO_NET, FLAG_ALLOW_NET };

static const struct option other_flags[] = {
	{ "resources", required_argument, NULL, 'r' },
	{ "cpus", required_argument, NULL, FLAG_CPUS },
	{ "pids", required_argument, NULL, FLAG_PIDS },
	{ "net", no_argument, NULL, FLAG_NET },
	{ "no-net", no_argument, NULL, FLAG_NO_NET },
	{ "allow-net", required_argument, NULL, FLAG_ALLOW_NET },
};

struct network_flags {
	bool allows_public, allows_nothing;
	const char *rules; // one list, or empty
};

static bool changes_network(const struct network_flags *network)
{
	return network->allows_public || network->allows_nothing || *network->rules;
}

static void take_network_flag(struct network_flags *network, int flag)
{
	static struct net_policy trial;
	network->allows_public |= flag == FLAG_NET;
	network->allows_nothing |= flag == FLAG_NO_NET;
	const char *complaint = flag == FLAG_ALLOW_NET ? net_policy_allow(&trial, optarg) : NULL;
	if (complaint)
		usage_error("--allow-net %s: %s", optarg, complaint);
	if (flag == FLAG_ALLOW_NET)
		network->rules = lasting_printf("%s,%s", network->rules, optarg);
	if (network->allows_nothing && (network->allows_public || *network->rules))
		usage_error("--no-net contradicts --net and --allow-net");
}

static void take_limit_flag(json_object *resources, int flag)
{
	bool lifts = strcmp(optarg, "-1") == 0;
	if (flag == FLAG_CPUS) {
		json_object *cpu = put_object(resources, "cpu");
		put_integer(cpu, "period", CPU_PERIOD_US);
		put_integer(cpu, "quota",
			    lifts ? -1
				  : lround(parse_quantity(&cpus_quantity, optarg) * CPU_PERIOD_US));
	} else if (flag == FLAG_PIDS) {
		put_integer(put_object(resources, "pids"), "limit",
			    lifts ? -1 : (int64_t)parse_quantity(&pids_quantity, optarg));
	} else {
		const struct limit_flag *limit = &limit_flags[flag - FLAG_OWN];
		json_object *group = put_object(resources, limit->group);
		if (strncmp(limit->name, "cpuset", strlen("cpuset")) == 0)
			put_string(group, limit->key, optarg);
		else
			put_integer(group, limit->key, parse_amount(limit));
	}
}

static struct field parse_flags(int argc, char **argv, struct network_flags *network)
{
	struct option flags[ARRAY_SIZE(limit_flags) + ARRAY_SIZE(other_flags) + 1] = { 0 };
	for (int i = 0; i < (int)ARRAY_SIZE(limit_flags); i++)
		flags[i] = (struct option){ limit_flags[i].name, required_argument, NULL,
					    FLAG_OWN + i };
	memcpy(flags + ARRAY_SIZE(limit_flags), other_flags, sizeof other_flags);
	struct field given = { json_object_new_object(), "update:" };
	const char *path = NULL;
	for (int flag; (flag = settings_next_flag(argc, argv, flags, true)) != -1;) {
		if (flag == 'r')
			path = optarg;
		else if (flag >= FLAG_NET)
			take_network_flag(network, flag);
		else
			take_limit_flag(given.value, flag);
	}
	if (path ? *field_keys(given) != NULL : !*field_keys(given) && !changes_network(network))
		usage_error("update needs either --resources FILE or the flags of limits");
	hand_over(container_id_operand(argc, argv)); // before stdin is read
	return path ? field_read_file(path) : given;
}

static long update_sandbox(const struct state *state, const struct resources *r,
			   const struct network_flags *network)
{
	if (r->memory_and_swap || r->memory_reserved || r->cpu_shares || r->swappiness ||
	    *r->cpus || *r->memory_nodes || r->unified || (r->cpu_period && !r->cpu_quota))
		usage_error(
			"a sandbox of up or do has only the limits --memory, --cpus and --pids");
	if (r->memory > 0 && (double)r->memory < memory_quantity.least)
		usage_error("--memory takes %s", memory_quantity.expected);
	double cpus = (double)r->cpu_quota / (double)(r->cpu_period ?: CPU_PERIOD_US);
	struct caps changes = { r->memory, MIN(r->tasks, (int64_t)pids_quantity.most),
				.cpus = r->cpu_quota < 0 ? -1 : cpus };
	if (changes_network(network))
		TRY(update_rules(state, network->allows_public, network->rules));
	return r->memory || r->tasks || r->cpu_quota ? update_caps(state, &changes) : 0;
}

// The template comes first among the Sentry's children, so no stub is born with the old score.
static long set_guest_scores(const struct state *state, int score)
{
	char own[CGROUP_VALUE_MAX], other[CGROUP_VALUE_MAX];
	read_small_file(own, sizeof own, "/proc/%d/cgroup", state->stand_in.pid);
	SCRATCH pid_t *stubs = host_list_children(state->sentry.pid);
	if (!stubs)
		return log_failure(-errno, "cannot list the container's processes");
	for (const pid_t *at = stubs; *at; at++) {
		read_small_file(other, sizeof other, "/proc/%d/cgroup", *at);
		if (strcmp(own, other) == 0) // else it is another member's, or has gone
			IGNORE(oom_score_set(*at, score));
	}
	return 0;
}

// A container that was created with no limit on its memory has one OOM score throughout.
static long protect_helpers(const struct state *state)
{
	if (field_integer(field_at(state_config(state), "linux.resources.memory.limit"), -1,
			  INT64_MAX, 0) > 0)
		return 0;
	int had = oom_score_of(state->stand_in.pid);
	struct oom_scores scores;
	TRY(oom_scores_choose(had, true, &scores));
	TRY(oom_score_set(state->stand_in.pid, scores.helpers));
	TRY(oom_score_set(state->gofer.pid, scores.helpers));
	if (!state->is_member)
		TRY(oom_score_set(state->sentry.pid, scores.helpers));
	return scores.guest == had ? 0 : set_guest_scores(state, scores.guest);
}

long command_update(int argc, char **argv)
{
	struct network_flags network = { .rules = "" };
	struct resources r = resources_read(parse_flags(argc, argv, &network));
	struct state state;
	TRY(state_find(container_id_operand(argc, argv), true, &state));
	enum status status = state_status(&state);
	if (status == STATUS_STOPPED)
		return container_expect(&state, STATUS_RUNNING, "update");
	if (state_is_of_do(&state) ? r.throttle_count || r.io_weight
				   : r.throttle_count && pod_is_shared(&state))
		usage_error("block I/O limits cannot hold for %s, which has no cgroup that holds "
			    "all its work",
			    state.id);
	if (state_is_of_do(&state)) {
		state_unlock(&state); // its launcher takes one request at a time
		return update_sandbox(&state, &r, &network);
	}
	if (changes_network(&network))
		usage_error("a container gets its network from its engine");
	if (r.memory > 0)
		TRY(protect_helpers(&state));
	if (state.scope && (r.cpu_quota || r.cpu_period))
		TRY(scope_lift_quota(state.scope, &state.cgroup));
	TRY(resources_apply(&r, &state.cgroup));
	if (state.scope) {
		TRY(scope_update(state.scope, &r, state.cgroup.unified));
		TRY(scope_copy_limits(state.scope, &state.cgroup));
	}
	TRY(pod_balance(&state));

	struct stand_in caller = { .for_engine = true };
	TRY(container_connect(&state, &caller.sandbox.rpc));
	struct limits changes = { r.memory, r.tasks, r.cpu_quota, r.cpu_period };
	TRY(log_failure(sandbox_change_limits(&caller.sandbox, changes),
			"cannot tell the guest its limits"));
	return status == STATUS_PAUSED ? 0 : stand_in_sync(&caller); // else it is read on resuming
}

// The control files of a cgroup: what each shows, and what it takes.
//
// Trust: the text is the guest's, and shorter than a page.
#include <ctype.h>
#include <stdlib.h>

#include "sentry/cgroup/internal.h"
#include "sentry/task/signal.h"

enum { PIDS_LIMIT = 4 << 20, CPU_PERIOD_MIN_US = 1000, CPU_PERIOD_MAX_US = 1000000 };
#define CPU_QUOTA_MAX_US ((INT64_C(1) << 44) - 1)

static const char *const controller_names[CONTROLLERS] = { "cpuset", "cpu", "memory", "pids" };

static const struct {
	enum controller controller;
	int64_t first, lowest, highest;
	int error; // for a number out of that range
} settings[CGROUP_SETTINGS] = {
	[CGROUP_MAX_DEPTH] = { CORE, CGROUP_NO_LIMIT, 0, INT32_MAX, ERANGE },
	[CGROUP_MAX_DESCENDANTS] = { CORE, CGROUP_NO_LIMIT, 0, INT32_MAX, ERANGE },
	[CGROUP_FREEZE] = { CORE, 0, 0, 1, ERANGE },
	[CPU_QUOTA_US] = { CPU, CGROUP_NO_LIMIT, CPU_PERIOD_MIN_US, CPU_QUOTA_MAX_US, EINVAL },
	[CPU_PERIOD_US] = { CPU, 100000, CPU_PERIOD_MIN_US, CPU_PERIOD_MAX_US, EINVAL },
	[CPU_WEIGHT] = { CPU, CPU_WEIGHT_DEFAULT, 1, 10000, ERANGE },
	[CPUSET_HAS_NODE] = { CPUSET },
	[MEMORY_MIN] = { MEMORY },
	[MEMORY_LOW] = { MEMORY },
	[MEMORY_HIGH] = { MEMORY, CGROUP_NO_LIMIT },
	[MEMORY_MAX] = { MEMORY, CGROUP_NO_LIMIT },
	[MEMORY_SWAP_MAX] = { MEMORY, CGROUP_NO_LIMIT },
	[MEMORY_OOM_GROUP] = { MEMORY, 0, 0, 1, EINVAL },
	[PIDS_MAX] = { PIDS, CGROUP_NO_LIMIT, 0, PIDS_LIMIT, EINVAL },
};

void cgroup_reset_settings(struct cgroup *cgroup, enum controller controller)
{
	for (size_t i = 0; i < CGROUP_SETTINGS; i++)
		if (settings[i].controller == controller)
			cgroup->settings[i] = settings[i].first;
	if (controller == CPUSET)
		memset(cgroup->cpus, 0, sizeof cgroup->cpus);
}

static long parse_integer(const char *text, int64_t *out)
{
	char *end;
	errno = 0;
	*out = strtoll(text, &end, 0);
	return end == text || *end ? -EINVAL : -errno;
}

static long parse_setting(const char *text, enum cgroup_setting setting, int64_t *out)
{
	*out = CGROUP_NO_LIMIT;
	if (settings[setting].first == CGROUP_NO_LIMIT && strcmp(text, "max") == 0)
		return 0;
	TRY(parse_integer(text, out));
	bool fits = *out >= settings[setting].lowest && *out <= settings[setting].highest;
	return fits ? 0 : -settings[setting].error;
}

int64_t cgroup_setting_of(const struct cgroup *cgroup, enum cgroup_setting setting)
{
	if (cgroup->parent)
		return cgroup->settings[setting];
	const struct limits *given = &container_of(cgroup, struct container_cgroup, root)->limits;
	const int64_t limits[CGROUP_SETTINGS] = { [CPU_QUOTA_US] = given->cpu_quota_us,
						  [CPU_PERIOD_US] = given->cpu_period_us,
						  [MEMORY_MAX] = given->memory,
						  [PIDS_MAX] = given->tasks };
	return limits[setting] ?: cgroup->settings[setting];
}

static void show_number(struct text *out, int64_t value, char end)
{
	if (value == CGROUP_NO_LIMIT)
		text_printf(out, "max%c", end);
	else
		text_printf(out, "%ld%c", value, end);
}

static void show_setting(const struct control_access *access, struct text *out)
{
	show_number(out, cgroup_setting_of(access->cgroup, access->file->argument), '\n');
}

static long set(const struct control_access *access, int64_t value)
{
	access->cgroup->settings[access->file->argument] = value;
	cgroup_apply_settings_locked(access->cgroup);
	return 0;
}

static long store_setting(const struct control_access *access, char *text)
{
	int64_t value;
	TRY(parse_setting(text, access->file->argument, &value));
	return set(access, value);
}

static long store_size(const struct control_access *access, char *text)
{
	static const char units[] = "kmgtpe";
	if (strcmp(text, "max") == 0)
		return set(access, CGROUP_NO_LIMIT);
	char *end = text;
	uint64_t size = isdigit(*text) ? strtoull(text, &end, 0) : 0;
	const char *unit = *end ? strchr(units, tolower(*end)) : NULL;
	if (end[unit != NULL])
		return -EINVAL;
	bool is_huge =
		mul_overflows(size, UINT64_C(1) << (unit ? 10 * (unit - units + 1) : 0), &size) ||
		size > (uint64_t)CGROUP_NO_LIMIT - ABI_PAGE;
	return set(access, is_huge ? CGROUP_NO_LIMIT : (int64_t)(size - size % ABI_PAGE));
}

static void show_counter(const struct control_access *access, struct text *out)
{
	show_number(out, access->cgroup->counters[access->file->argument], '\n');
}

static void show_zero(const struct control_access *access, struct text *out)
{
	show_number(out, 0, '\n');
}

// The argument says whether it is cgroup.threads. One that the reader cannot name shows as 0.
static void show_members(const struct control_access *access, struct text *out)
{
	const struct pid_ns *ns = task_pid_ns(access->task);
	LIST_FOR_EACH(process, &access->cgroup->processes, struct process, cgroup_node) {
		if (!access->file->argument && process->thread_count)
			show_number(out, pid_number(process->pid, ns), '\n');
		else
			LIST_FOR_EACH(thread, &process->threads, struct task, thread_node)
				show_number(out, pid_number(thread->pid, ns), '\n');
	}
}

static long store_member(const struct control_access *access, char *text)
{
	int64_t number;
	if (parse_integer(text, &number) < 0 || number < 0 || number > INT32_MAX)
		return -EINVAL;
	const struct task *member = task_find_locked(access->task, (pid_t)number);
	if (!member)
		return -ESRCH;
	if (member->is_idle) // as for a kernel thread
		return -EINVAL;
	struct cgroup *from = member->process->cgroup;
	TRY(cgroup_check_move_locked(access, from, access->file->argument));
	if (member->process->thread_count) {
		process_set_cgroup_locked(member->process, access->cgroup);
		cgroup_receive_locked(member->process, from);
	}
	return 0;
}

static void show_controller_set(unsigned set, struct text *out)
{
	for (enum controller controller = 0; controller < CONTROLLERS; controller++)
		if (set >> controller & 1)
			text_printf(out, "%s%c", controller_names[controller],
				    set >> controller == 1 ? '\n' : ' ');
}

static void show_controllers(const struct control_access *access, struct text *out)
{
	show_controller_set(cgroup_controllers_locked(access->cgroup), out);
}

static void show_subtree_control(const struct control_access *access, struct text *out)
{
	show_controller_set(access->cgroup->subtree_control, out);
}

static long store_subtree_control(const struct control_access *access, char *text)
{
	unsigned wanted = access->cgroup->subtree_control;
	for (const char *word; (word = strsep(&text, " "));) {
		if (!*word)
			continue;
		enum controller named = 0;
		while (named < CONTROLLERS && strcmp(word + 1, controller_names[named]) != 0)
			named++;
		if (named == CONTROLLERS || !strchr("+-", *word))
			return -EINVAL;
		wanted = *word == '+' ? wanted | 1U << named : wanted & ~(1U << named);
	}
	return cgroup_set_subtree_control_locked(access->cgroup, wanted, access->task->cred);
}

static void show_type(const struct control_access *access, struct text *out)
{
	text_printf(out, "%s\n", cgroup_type_locked(access->cgroup));
}

static long store_type(const struct control_access *access, char *text)
{
	return strcmp(text, "threaded") == 0 ? -EOPNOTSUPP : -EINVAL;
}

static void show_events(const struct control_access *access, struct text *out)
{
	text_printf(out, "populated %d\nfrozen %d\n", access->cgroup->live_tasks > 0,
		    access->cgroup->is_frozen);
}

static void show_stat(const struct control_access *access, struct text *out)
{
	text_printf(out, "nr_descendants %ld\nnr_dying_descendants 0\n",
		    access->cgroup->descendants);
}

static long store_kill(const struct control_access *access, char *text)
{
	int64_t value;
	TRY(parse_integer(text, &value));
	if (value != 1)
		return -ERANGE;
	siginfo_t kill = siginfo_from_kernel(SIGKILL);
	CGROUP_FOR_EACH_PROCESS(process, access->cgroup)
		signal_send_process_locked(process, &kill);
	return 0;
}

static void show_cpu_max(const struct control_access *access, struct text *out)
{
	show_number(out, cgroup_setting_of(access->cgroup, CPU_QUOTA_US), ' ');
	show_number(out, cgroup_setting_of(access->cgroup, CPU_PERIOD_US), '\n');
}

static long store_cpu_max(const struct control_access *access, char *text)
{
	int64_t quota, period = access->cgroup->settings[CPU_PERIOD_US];
	TRY(parse_setting(strsep(&text, " \t"), CPU_QUOTA_US, &quota));
	if (text)
		TRY(parse_setting(text, CPU_PERIOD_US, &period));
	access->cgroup->settings[CPU_PERIOD_US] = period;
	return set(access, quota);
}

static void show_cpu_stat(const struct control_access *access, struct text *out)
{
	struct usage usage = cgroup_usage_locked(access->cgroup);
	const int64_t *counters = access->cgroup->counters;
	text_printf(out, "usage_usec %ld\nuser_usec %ld\nsystem_usec %ld\n",
		    (usage.user_ns + usage.system_ns) / MICROSECOND, usage.user_ns / MICROSECOND,
		    usage.system_ns / MICROSECOND);
	if (cgroup_controllers_locked(access->cgroup) & 1 << CPU)
		text_printf(out, "nr_periods %ld\nnr_throttled %ld\nthrottled_usec %ld\n",
			    counters[CPU_PERIODS], counters[CPU_THROTTLES],
			    counters[CPU_THROTTLED_US]);
}

// Such as "0-3,8", of numbers below `count`.
static long parse_list(char *text, uint64_t count, uint64_t mask[MACHINE_CPU_WORDS])
{
	for (char *range; (range = strsep(&text, ", "));) {
		if (!*range)
			continue;
		if (!isdigit(*range))
			return -EINVAL;
		uint64_t first = strtoull(range, &range, 10), last = first;
		if (*range == '-' && isdigit(range[1]))
			last = strtoull(range + 1, &range, 10);
		if (*range || last < first)
			return -EINVAL;
		if (last >= count)
			return -ERANGE;
		for (; first <= last; first++)
			mask[first / 64] |= UINT64_C(1) << first % 64;
	}
	return 0;
}

static void show_cpus(const struct control_access *access, struct text *out)
{
	machine_show_cpus(out, access->cgroup->cpus);
}

static long store_cpus(const struct control_access *access, char *text)
{
	uint64_t mask[MACHINE_CPU_WORDS] = { 0 };
	TRY(parse_list(text, (uint64_t)machine.cpus, mask));
	memcpy(access->cgroup->cpus, mask, sizeof mask);
	cgroup_apply_settings_locked(access->cgroup);
	return 0;
}

static void show_effective_cpus(const struct control_access *access, struct text *out)
{
	uint64_t mask[MACHINE_CPU_WORDS];
	for (size_t i = 0; i < MACHINE_CPU_WORDS; i++)
		mask[i] = ~access->cgroup->barred_cpus[i];
	machine_show_cpus(out, mask);
}

static void show_nodes(const struct control_access *access, struct text *out)
{
	text_printf(out, access->cgroup->settings[CPUSET_HAS_NODE] ? "0\n" : "\n");
}

static long store_nodes(const struct control_access *access, char *text)
{
	uint64_t mask[MACHINE_CPU_WORDS] = { 0 };
	return parse_list(text, 1, mask) < 0 ? -EINVAL : set(access, (int64_t)mask[0]);
}

static void show_memory_current(const struct control_access *access, struct text *out)
{
	show_number(out, (int64_t)access->memory.used, '\n');
}

static void show_memory_stat(const struct control_access *access, struct text *out)
{
	const struct memory_use *use = &access->memory;
	text_printf(out, "anon %lu\nfile %lu\nkernel %lu\nshmem %lu\nfile_mapped %lu\n",
		    use->anonymous, use->shared, use->kernel, use->shared, use->mapped_files);
	text_printf(out, "inactive_file 0\nactive_file 0\n");
}

static void show_memory_events(const struct control_access *access, struct text *out)
{
	const int64_t *counters = access->cgroup->counters;
	text_printf(out, "low 0\nhigh %ld\nmax %ld\noom %ld\noom_kill %ld\noom_group_kill %ld\n",
		    counters[MEMORY_HIGH_EVENTS], counters[MEMORY_MAX_EVENTS],
		    counters[MEMORY_OOMS], counters[MEMORY_OOM_KILLS],
		    counters[MEMORY_OOM_GROUP_KILLS]);
}

static void show_task_count(const struct control_access *access, struct text *out)
{
	show_number(out, access->cgroup->tasks, '\n');
}

static void show_pids_events(const struct control_access *access, struct text *out)
{
	text_printf(out, "max %ld\n", access->cgroup->counters[PIDS_MAX_EVENTS]);
}

bool control_file_is_setting(const struct control_file *file)
{
	return file->show && file->store && !file->is_delegatable && file->store != store_type;
}

const struct control_file control_files[] = {
	[PROCS_FILE] = { "cgroup.procs", CORE, show_members, store_member, .is_delegatable = true },
	{ "cgroup.threads", CORE, show_members, store_member, true, .is_delegatable = true },
	{ "cgroup.subtree_control", CORE, show_subtree_control, store_subtree_control,
	  .is_delegatable = true },
	{ "cgroup.controllers", CORE, show_controllers },
	{ "cgroup.events", CORE, show_events, .events = CGROUP_EVENTS },
	{ "cgroup.freeze", CORE, show_setting, store_setting, CGROUP_FREEZE },
	{ "cgroup.kill", CORE, NULL, store_kill },
	{ "cgroup.max.depth", CORE, show_setting, store_setting, CGROUP_MAX_DEPTH },
	{ "cgroup.max.descendants", CORE, show_setting, store_setting, CGROUP_MAX_DESCENDANTS },
	{ "cgroup.stat", CORE, show_stat },
	{ "cgroup.type", CORE, show_type, store_type },
	{ "cpu.max", CPU, show_cpu_max, store_cpu_max, CPU_QUOTA_US },
	{ "cpu.stat", CORE, show_cpu_stat },
	{ "cpu.weight", CPU, show_setting, store_setting, CPU_WEIGHT },
	{ "cpuset.cpus", CPUSET, show_cpus, store_cpus },
	{ "cpuset.cpus.effective", CPUSET, show_effective_cpus },
	{ "cpuset.mems", CPUSET, show_nodes, store_nodes, CPUSET_HAS_NODE },
	{ "cpuset.mems.effective", CPUSET, show_zero },
	{ "memory.current", MEMORY, show_memory_current, .measures_memory = true },
	{ "memory.events", MEMORY, show_memory_events, .events = MEMORY_EVENTS },
	{ "memory.high", MEMORY, show_setting, store_size, MEMORY_HIGH },
	{ "memory.low", MEMORY, show_setting, store_size, MEMORY_LOW },
	{ "memory.max", MEMORY, show_setting, store_size, MEMORY_MAX },
	{ "memory.min", MEMORY, show_setting, store_size, MEMORY_MIN },
	{ "memory.oom.group", MEMORY, show_setting, store_setting, MEMORY_OOM_GROUP },
	{ "memory.stat", MEMORY, show_memory_stat, .measures_memory = true },
	{ "memory.swap.current", MEMORY, show_zero },
	{ "memory.swap.max", MEMORY, show_setting, store_size, MEMORY_SWAP_MAX },
	{ "pids.current", PIDS, show_task_count },
	{ "pids.events", PIDS, show_pids_events, .events = PIDS_EVENTS },
	{ "pids.max", PIDS, show_setting, store_setting, PIDS_MAX },
	{ "pids.peak", PIDS, show_counter, NULL, PIDS_PEAK },
};

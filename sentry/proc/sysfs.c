// /sys: the CPUs, and the container's limits as the files of its one cgroup. Runtimes size their
// heaps and thread pools from these.
#include <linux/magic.h>

#include "sentry/proc/proc.h"
#include "sentry/proc/tables.h"
#include "sentry/system/load.h"
#include "sentry/system/priority.h"
#include "sentry/task/cgroup.h"

enum { CACHES_MAX = 8, FIRST_SHARED_CACHE_LEVEL = 3 };
enum cpu_set_format { AS_LIST, AS_MASK };

static long show_cpu_set(const struct proc_view *view, const uint64_t *mask, struct text *out)
{
	if (view->entry->argument == AS_LIST)
		proc_show_cpu_list(out, mask);
	else
		proc_show_cpu_mask(out, mask);
	return 0;
}

static long show_all_cpus(const struct proc_view *view, struct text *out)
{
	struct scheduling anywhere;
	scheduling_init(&anywhere);
	return show_cpu_set(view, anywhere.affinity, out);
}

static long show_one_cpu(const struct proc_view *view, long cpu, struct text *out)
{
	uint64_t mask[MACHINE_CPUS_MAX / 64] = { 0 };
	mask[cpu / 64] = UINT64_C(1) << (cpu % 64);
	return show_cpu_set(view, mask, out);
}

static long show_this_cpu(const struct proc_view *view, struct text *out)
{
	return show_one_cpu(view, view->number, out);
}

static long show_number(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%ld\n", view->number);
	return 0;
}

static long next_cache(const struct proc_view *directory, long from)
{
	return from < CACHES_MAX && cpu_cache_at(from).facts[CACHE_TYPE] ? from : -1;
}

static long show_cache_fact(const struct proc_view *view, struct text *out)
{
	static const char *const types[] = { "", "Data", "Instruction", "Unified" };
	unsigned value = cpu_cache_at(view->number).facts[view->entry->argument];
	if (view->entry->argument == CACHE_TYPE)
		text_printf(out, "%s\n", types[value]);
	else if (view->entry->argument == CACHE_SIZE)
		text_printf(out, "%luK\n", kib(value));
	else
		text_printf(out, "%u\n", value);
	return 0;
}

static long show_cache_sharers(const struct proc_view *view, struct text *out)
{
	if (cpu_cache_at(view->number).facts[CACHE_LEVEL] >= FIRST_SHARED_CACHE_LEVEL)
		return show_all_cpus(view, out);
	return show_one_cpu(view, view->outer_number, out);
}

#define ATTRIBUTE(name, function, value) PROC_FILE(name, 0444, function, .argument = (value))
#define CPUS_FILE(name, function) \
	ATTRIBUTE(name, function, AS_MASK), ATTRIBUTE(name "_list", function, AS_LIST)

static const struct proc_entry cache_entries[] = {
	ATTRIBUTE("coherency_line_size", show_cache_fact, CACHE_LINE),
	ATTRIBUTE("level", show_cache_fact, CACHE_LEVEL),
	ATTRIBUTE("number_of_sets", show_cache_fact, CACHE_SETS),
	ATTRIBUTE("shared_cpu_list", show_cache_sharers, AS_LIST),
	ATTRIBUTE("shared_cpu_map", show_cache_sharers, AS_MASK),
	ATTRIBUTE("size", show_cache_fact, CACHE_SIZE),
	ATTRIBUTE("type", show_cache_fact, CACHE_TYPE),
	ATTRIBUTE("ways_of_associativity", show_cache_fact, CACHE_WAYS),
	PROC_END,
};

static const struct proc_series caches = {
	&(const struct proc_entry)PROC_DIR_OF("index", .children = cache_entries),
	next_cache,
};

static const struct proc_entry topology_entries[] = {
	CPUS_FILE("core_cpus", show_this_cpu),
	PROC_FILE("core_id", 0444, show_number),
	CPUS_FILE("core_siblings", show_all_cpus),
	CPUS_FILE("package_cpus", show_all_cpus),
	PROC_TEXT("physical_package_id", "0"),
	CPUS_FILE("thread_siblings", show_this_cpu),
	PROC_END,
};

static const struct proc_entry one_cpu_entries[] = {
	PROC_DIR_OF("cache", .series = &caches),
	PROC_TEXT("online", "1"),
	PROC_DIR_OF("topology", .children = topology_entries),
	PROC_END,
};

static long next_cpu(const struct proc_view *directory, long from)
{
	return from < machine.cpus ? from : -1;
}

static const struct proc_series cpus = {
	&(const struct proc_entry)PROC_DIR_OF("cpu", .children = one_cpu_entries),
	next_cpu,
};

static const struct proc_entry all_cpus_entries[] = {
	PROC_TEXT("isolated", ""),
	PROC_TEXT("kernel_max", "1023"),
	PROC_TEXT("offline", ""),
	ATTRIBUTE("online", show_all_cpus, AS_LIST),
	ATTRIBUTE("possible", show_all_cpus, AS_LIST),
	ATTRIBUTE("present", show_all_cpus, AS_LIST),
	PROC_END,
};

static long show_node_memory(const struct proc_view *view, struct text *out)
{
	struct memory_use use = memory_measure(view->reader);
	text_printf(out,
		    "Node 0 MemTotal:       %8lu kB\nNode 0 MemFree:        %8lu kB\n"
		    "Node 0 MemUsed:        %8lu kB\n",
		    kib(use.total), kib(use.free), kib(use.used));
	return 0;
}

static const struct proc_entry node_entries[] = {
	PROC_TEXT("has_cpu", "0"),
	PROC_TEXT("has_memory", "0"),
	PROC_TEXT("has_normal_memory", "0"),
	PROC_DIR("node0", ATTRIBUTE("cpulist", show_all_cpus, AS_LIST),
		 ATTRIBUTE("cpumap", show_all_cpus, AS_MASK), PROC_TEXT("distance", "10"),
		 PROC_FILE("meminfo", 0444, show_node_memory)),
	PROC_TEXT("online", "0"),
	PROC_TEXT("possible", "0"),
	PROC_END,
};

static void show_limit(struct text *out, int64_t limit)
{
	if (limit)
		text_printf(out, "%ld", limit);
	else
		text_printf(out, "max");
}

static long show_cpu_limit(const struct proc_view *view, struct text *out)
{
	struct limits limits = limits_of(view->reader);
	show_limit(out, limits.cpu_quota_us);
	text_printf(out, " %ld\n", limits.cpu_period_us);
	return 0;
}

static long show_memory_limit(const struct proc_view *view, struct text *out)
{
	show_limit(out, limits_of(view->reader).memory);
	text_printf(out, "\n");
	return 0;
}

static long show_task_limit(const struct proc_view *view, struct text *out)
{
	show_limit(out, limits_of(view->reader).tasks);
	text_printf(out, "\n");
	return 0;
}

static long show_cpu_use(const struct proc_view *view, struct text *out)
{
	struct usage usage = usage_measure(view->reader);
	text_printf(out, "usage_usec %ld\nuser_usec %ld\nsystem_usec %ld\n",
		    (usage.user_ns + usage.system_ns) / MICROSECOND, usage.user_ns / MICROSECOND,
		    usage.system_ns / MICROSECOND);
	return 0;
}

static long show_memory_use(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%lu\n", memory_measure(view->reader).used);
	return 0;
}

static long show_memory_details(const struct proc_view *view, struct text *out)
{
	struct memory_use use = memory_measure(view->reader);
	text_printf(out, "anon %lu\nfile %lu\nkernel %lu\nshmem %lu\nfile_mapped %lu\n",
		    use.anonymous, use.shared, use.kernel, use.shared, use.mapped_files);
	text_printf(out, "inactive_file 0\nactive_file 0\n");
	return 0;
}

static long show_task_count(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%zu\n", activity_measure(view->reader).tasks);
	return 0;
}

static long show_processes(const struct proc_view *view, struct text *out)
{
	struct pid_ns *ns = task_pid_ns(view->reader);
	GUARD(&tasks_lock);
	TASK_FOR_EACH_LOCKED(task, ns)
		if (task->pid == task->process->pid && !task->process->zombie &&
		    task->cgroup == view->reader->cgroup)
			text_printf(out, "%d\n", pid_number(task->pid, ns));
	return 0;
}

static const struct proc_entry cgroup_entries[] = {
	PROC_TEXT("cgroup.controllers", "cpuset cpu memory pids"),
	PROC_FILE("cgroup.procs", 0444, show_processes),
	PROC_TEXT("cgroup.subtree_control", ""),
	PROC_TEXT("cgroup.type", "domain"),
	PROC_FILE("cpu.max", 0444, show_cpu_limit),
	PROC_FILE("cpu.stat", 0444, show_cpu_use),
	PROC_TEXT("cpuset.cpus", ""),
	ATTRIBUTE("cpuset.cpus.effective", show_all_cpus, AS_LIST),
	PROC_TEXT("cpuset.mems", ""),
	PROC_TEXT("cpuset.mems.effective", "0"),
	PROC_FILE("memory.current", 0444, show_memory_use),
	PROC_TEXT("memory.high", "max"),
	PROC_TEXT("memory.low", "0"),
	PROC_FILE("memory.max", 0444, show_memory_limit),
	PROC_FILE("memory.stat", 0444, show_memory_details),
	PROC_FILE("pids.current", 0444, show_task_count),
	PROC_FILE("pids.max", 0444, show_task_limit),
	PROC_END,
};

static long show_huge_page_mode(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%s",
		    *machine.huge_pages ? machine.huge_pages : "always madvise [never]\n");
	return 0;
}

static const struct proc_entry huge_page_entries[] = {
	PROC_FILE("enabled", 0444, show_huge_page_mode),
	PROC_TEXT("hpage_pmd_size", "2097152"),
	PROC_END,
};

static const struct proc_entry top_entries[] = {
	PROC_DIR_OF("block", .children = NULL),
	PROC_DIR_OF("bus", .children = NULL),
	PROC_DIR("class", PROC_DIR_OF("net", .children = proc_loopback, .series = &proc_ethernets)),
	PROC_DIR("dev", PROC_DIR_OF("block", .children = NULL),
		 PROC_DIR_OF("char", .children = NULL)),
	PROC_DIR("devices",
		 PROC_DIR("system",
			  PROC_DIR_OF("cpu", .children = all_cpus_entries, .series = &cpus),
			  PROC_DIR_OF("node", .children = node_entries))),
	PROC_DIR("fs", PROC_DIR_OF("cgroup", .children = cgroup_entries)),
	PROC_DIR("kernel", PROC_DIR("mm", PROC_DIR_OF("transparent_hugepage",
						      .children = huge_page_entries))),
	PROC_END,
};

long sysfs_make(const struct mount_request *request, struct inode **root)
{
	static const struct filesystem_ops type = { "sysfs", SYSFS_MAGIC,
						    .release = proc_tree_release };
	static const struct proc_entry top = PROC_DIR_OF("", .children = top_entries);
	return proc_tree_new(request->account, &type, &top, NULL, root);
}

long cgroupfs_make(const struct mount_request *request, struct inode **root)
{
	static const struct filesystem_ops type = { "cgroup2", CGROUP2_SUPER_MAGIC,
						    .release = proc_tree_release };
	static const struct proc_entry top = PROC_DIR_OF("", .children = cgroup_entries);
	return proc_tree_new(request->account, &type, &top, NULL, root);
}

// /sys: above all the CPUs, from which runtimes size their thread pools, and the NUMA node.
#include <linux/magic.h>

#include "net/core/stack.h"
#include "sentry/proc/proc.h"
#include "sentry/proc/tables.h"
#include "sentry/system/load.h"
#include "sentry/system/priority.h"

enum { CACHES_MAX = 8, FIRST_SHARED_CACHE_LEVEL = 3 };
enum cpu_set_format { AS_LIST, AS_MASK };

static long show_cpu_set(const struct proc_view *view, const uint64_t *mask, struct text *out)
{
	if (view->entry->argument == AS_LIST)
		machine_show_cpus(out, mask);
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

static bool is_shared_cache(long index)
{
	return cpu_cache_at(index).facts[CACHE_LEVEL] >= FIRST_SHARED_CACHE_LEVEL;
}

static long show_cache_sharers(const struct proc_view *view, struct text *out)
{
	return is_shared_cache(view->number) ? show_all_cpus(view, out)
					     : show_one_cpu(view, view->outer_number, out);
}

static long show_cache_id(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%ld\n", is_shared_cache(view->number) ? 0 : view->outer_number);
	return 0;
}

#define ATTRIBUTE(name, function, value) PROC_FILE(name, 0444, function, .argument = (value))
#define CPUS_FILE(name, function) \
	ATTRIBUTE(name, function, AS_MASK), ATTRIBUTE(name "_list", function, AS_LIST)

static const struct proc_entry cache_entries[] = {
	ATTRIBUTE("coherency_line_size", show_cache_fact, CACHE_LINE),
	PROC_FILE("id", 0444, show_cache_id),
	ATTRIBUTE("level", show_cache_fact, CACHE_LEVEL),
	ATTRIBUTE("number_of_sets", show_cache_fact, CACHE_SETS),
	ATTRIBUTE("physical_line_partition", show_cache_fact, CACHE_PARTITIONS),
	ATTRIBUTE("shared_cpu_list", show_cache_sharers, AS_LIST),
	ATTRIBUTE("shared_cpu_map", show_cache_sharers, AS_MASK),
	ATTRIBUTE("size", show_cache_fact, CACHE_SIZE),
	ATTRIBUTE("type", show_cache_fact, CACHE_TYPE),
	ATTRIBUTE("ways_of_associativity", show_cache_fact, CACHE_WAYS),
	PROC_EMPTY("uevent"),
	PROC_END,
};

static const struct proc_series caches = {
	&(const struct proc_entry)PROC_DIR_OF("index", .children = cache_entries),
	next_cache,
};

static const struct proc_entry topology_entries[] = {
	CPUS_FILE("cluster_cpus", show_this_cpu),
	PROC_FILE("cluster_id", 0444, show_number),
	CPUS_FILE("core_cpus", show_this_cpu),
	PROC_FILE("core_id", 0444, show_number),
	CPUS_FILE("core_siblings", show_all_cpus),
	CPUS_FILE("die_cpus", show_all_cpus),
	PROC_TEXT("die_id", "0"),
	CPUS_FILE("package_cpus", show_all_cpus),
	PROC_TEXT("physical_package_id", "0"),
	CPUS_FILE("thread_siblings", show_this_cpu),
	PROC_END,
};

static const struct proc_entry one_cpu_entries[] = {
	PROC_DIR_OF("cache", .series = &caches),
	PROC_TEXT("cpu_capacity", "1024"),
	PROC_LINK("node0", .text = "../../node/node0"),
	PROC_TEXT("online", "1"),
	PROC_LINK("subsystem", .text = "../../../../bus/cpu"),
	PROC_DIR_OF("topology", .children = topology_entries),
	PROC_EMPTY("uevent"),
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
	ATTRIBUTE("enabled", show_all_cpus, AS_LIST),
	PROC_TEXT("isolated", ""),
	PROC_TEXT("kernel_max", "1023"),
	PROC_TEXT("offline", ""),
	ATTRIBUTE("online", show_all_cpus, AS_LIST),
	ATTRIBUTE("possible", show_all_cpus, AS_LIST),
	ATTRIBUTE("present", show_all_cpus, AS_LIST),
	PROC_DIR("smt", PROC_TEXT("active", "0"), PROC_TEXT("control", "notsupported")),
	PROC_END,
};

// The argument is 1 for a link in /sys/bus.
static long show_link_to_cpu(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%s/cpu/cpu%ld",
		    view->entry->argument ? "../../../devices/system" : "../..", view->number);
	return 0;
}

static const struct proc_series node_cpus = {
	&(const struct proc_entry)PROC_LINK("cpu", .show = show_link_to_cpu),
	next_cpu,
};

static const struct proc_series bus_cpus = {
	&(const struct proc_entry)PROC_LINK("cpu", .show = show_link_to_cpu, .argument = 1),
	next_cpu,
};

static const struct proc_entry first_node_entries[] = {
	ATTRIBUTE("cpulist", show_all_cpus, AS_LIST),
	ATTRIBUTE("cpumap", show_all_cpus, AS_MASK),
	PROC_TEXT("distance", "10"),
	PROC_EMPTY_DIR("hugepages"),
	ATTRIBUTE("meminfo", proc_show_meminfo, 1),
	ATTRIBUTE("numastat", proc_show_numastat, 1),
	PROC_LINK("subsystem", .text = "../../../../bus/node"),
	PROC_EMPTY("uevent"),
	ATTRIBUTE("vmstat", proc_show_vmstat, 1),
	PROC_END,
};

static const struct proc_entry node_entries[] = {
	PROC_TEXT("has_cpu", "0"),
	PROC_TEXT("has_generic_initiator", ""),
	PROC_TEXT("has_memory", "0"),
	PROC_TEXT("has_normal_memory", "0"),
	PROC_DIR_OF("node0", .children = first_node_entries, .series = &node_cpus),
	PROC_TEXT("online", "0"),
	PROC_TEXT("possible", "0"),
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
	PROC_EMPTY_DIR("block"),
	PROC_DIR("bus", PROC_DIR("cpu", PROC_DIR_OF("devices", .series = &bus_cpus)),
		 PROC_DIR("event_source",
			  PROC_DIR("devices",
				   PROC_LINK("software", .text = "../../../devices/software"))),
		 PROC_DIR("node",
			  PROC_DIR("devices",
				   PROC_LINK("node0",
					     .text = "../../../devices/system/node/node0")))),
	PROC_DIR("class", PROC_EMPTY_DIR("block"),
		 PROC_DIR_OF("net", .series = &proc_interface_links),
		 PROC_EMPTY_DIR("power_supply"), PROC_EMPTY_DIR("thermal")),
	PROC_DIR("dev", PROC_EMPTY_DIR("block"), PROC_EMPTY_DIR("char")),
	PROC_DIR("devices",
		 PROC_DIR("software", PROC_LINK("subsystem", .text = "../../bus/event_source"),
			  PROC_TEXT("type", "1"), PROC_EMPTY("uevent")),
		 PROC_DIR("system",
			  PROC_DIR_OF("cpu", .children = all_cpus_entries, .series = &cpus),
			  PROC_DIR_OF("node", .children = node_entries)),
		 PROC_DIR("virtual", PROC_DIR_OF("net", .series = &proc_interfaces))),
	PROC_DIR("fs", PROC_EMPTY_DIR("cgroup")),
	PROC_DIR("kernel", PROC_TEXT("address_bits", "64"), PROC_TEXT("cpu_byteorder", "little"),
		 PROC_TEXT("fscaps", "1"),
		 PROC_DIR("mm", PROC_DIR("ksm", PROC_TEXT("run", "0")),
			  PROC_DIR_OF("transparent_hugepage", .children = huge_page_entries))),
	PROC_EMPTY_DIR("module"),
	PROC_END,
};

long sysfs_make(const struct mount_request *request, struct inode **root)
{
	static const struct filesystem_ops type = { "sysfs", SYSFS_MAGIC,
						    .release = proc_tree_release };
	static const struct proc_entry top = PROC_DIR_OF("", .children = top_entries);
	if (request->caller &&
	    !cred_capable_in(request->cred, task_current()->ns->net->owner, CAP_SYS_ADMIN))
		return -EPERM;
	return proc_tree_new(request->account, &type, &top, NULL, root);
}

// The sandbox's memory, in the files that tell of a machine's and of its one NUMA node's.
//
// The page cache is the host's, which gives it up on demand, so it counts as free. What a sandbox
// does not have, such as swap, is 0.
#include "sentry/proc/tables.h"
#include "sentry/system/load.h"

enum { MACHINE = 1, NODE = 2, BOTH = MACHINE | NODE };

long proc_show_meminfo(const struct proc_view *view, struct text *out)
{
	struct memory_use use = memory_measure(view->reader);
	uint64_t active = use.anonymous + use.shared - MIN(use.locked, use.anonymous + use.shared);
	const struct {
		int where;
		const char *label;
		uint64_t bytes;
	} lines[] = {
		{ BOTH, "MemTotal:", use.total },
		{ BOTH, "MemFree:", use.free },
		{ NODE, "MemUsed:", use.used },
		{ MACHINE, "MemAvailable:", use.free },
		{ MACHINE, "Buffers:" },
		{ MACHINE, "Cached:", use.shared },
		{ BOTH, "SwapCached:" },
		{ BOTH, "Active:", active },
		{ BOTH, "Inactive:" },
		{ BOTH, "Active(anon):", active },
		{ BOTH, "Inactive(anon):" },
		{ BOTH, "Active(file):" },
		{ BOTH, "Inactive(file):" },
		{ BOTH, "Unevictable:", use.locked },
		{ BOTH, "Mlocked:", use.locked },
		{ MACHINE, "SwapTotal:" },
		{ MACHINE, "SwapFree:" },
		{ BOTH, "Dirty:" },
		{ BOTH, "Writeback:" },
		{ NODE, "FilePages:", use.shared },
		{ NODE, "Mapped:", use.mapped_files },
		{ BOTH, "AnonPages:", use.anonymous },
		{ MACHINE, "Mapped:", use.mapped_files },
		{ BOTH, "Shmem:", use.shared },
		{ MACHINE, "KReclaimable:" },
		{ MACHINE, "Slab:", use.kernel },
		{ MACHINE, "SReclaimable:" },
		{ MACHINE, "SUnreclaim:", use.kernel },
		{ BOTH, "KernelStack:" },
		{ BOTH, "PageTables:", use.page_tables },
		{ BOTH, "SecPageTables:" },
		{ BOTH, "NFS_Unstable:" },
		{ BOTH, "Bounce:" },
		{ BOTH, "WritebackTmp:" },
		{ NODE, "KReclaimable:" },
		{ NODE, "Slab:", use.kernel },
		{ NODE, "SReclaimable:" },
		{ NODE, "SUnreclaim:", use.kernel },
		{ MACHINE, "CommitLimit:", use.total },
		{ MACHINE, "Committed_AS:", MAX(use.committed, use.used) },
		{ MACHINE, "VmallocTotal:", (UINT64_C(1) << 45) - 1 },
		{ MACHINE, "VmallocUsed:" },
		{ MACHINE, "VmallocChunk:" },
		{ MACHINE, "Percpu:" },
	};
	int where = view->entry->argument ? NODE : MACHINE;
	const char *prefix = where == NODE ? "Node 0 " : "";
	for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
		if (lines[i].where & where)
			text_printf(out, "%s%-16s%8lu kB\n", prefix, lines[i].label,
				    kib(lines[i].bytes));
	text_printf(out, "%s",
		    where == NODE ? "Node 0 HugePages_Total:     0\nNode 0 HugePages_Free:      0\n"
				    "Node 0 HugePages_Surp:      0\n"
				  : "HugePages_Total:       0\nHugePages_Free:        0\n"
				    "HugePages_Rsvd:        0\nHugePages_Surp:        0\n"
				    "Hugepagesize:       2048 kB\nHugetlb:               0 kB\n");
	return 0;
}

// Each fault is taken to allocate one page.
static uint64_t faults_of(struct stub_counts counts)
{
	return counts.minor_faults + counts.major_faults;
}

long proc_show_vmstat(const struct proc_view *view, struct text *out)
{
	struct memory_use use = memory_measure(view->reader);
	struct stub_counts counts = usage_count(view->reader).counts;
	const struct container_cgroup *container = view->reader->container;
	uint64_t anonymous = use.anonymous / ABI_PAGE, shared = use.shared / ABI_PAGE,
		 locked = MIN(use.locked / ABI_PAGE, anonymous + shared);
	const struct {
		const char *label;
		uint64_t count;
	} lines[] = {
		{ "nr_free_pages", use.free / ABI_PAGE },
		{ "nr_mlock", locked },
		{ "numa_hit", faults_of(counts) },
		{ "numa_miss" },
		{ "numa_foreign" },
		{ "numa_interleave" },
		{ "numa_local", faults_of(counts) },
		{ "numa_other" },
		{ "nr_inactive_anon" },
		{ "nr_active_anon", anonymous + shared - locked },
		{ "nr_inactive_file" },
		{ "nr_active_file" },
		{ "nr_unevictable", locked },
		{ "nr_slab_reclaimable" },
		{ "nr_slab_unreclaimable", use.kernel / ABI_PAGE },
		{ "nr_anon_pages", anonymous },
		{ "nr_mapped", use.mapped_files / ABI_PAGE },
		{ "nr_file_pages", shared },
		{ "nr_dirty" },
		{ "nr_writeback" },
		{ "nr_shmem", shared },
		{ "nr_page_table_pages", use.page_tables / ABI_PAGE },
		{ "nr_swapcached" },
		{ "pgpgin", kib(counts.major_faults * ABI_PAGE) },
		{ "pgpgout", kib(container->stored_bytes) },
		{ "pswpin" },
		{ "pswpout" },
		{ "pgalloc_normal", faults_of(counts) },
		{ "pgfault", faults_of(counts) },
		{ "pgmajfault", counts.major_faults },
		{ "oom_kill", (uint64_t)READ_ONCE(container->root.counters[MEMORY_OOM_KILLS]) },
	};
	for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
		if (!view->entry->argument || lines[i].label[0] == 'n')
			text_printf(out, "%s %lu\n", lines[i].label, lines[i].count);
	return 0;
}

long proc_show_numastat(const struct proc_view *view, struct text *out)
{
	uint64_t faults = faults_of(usage_count(view->reader).counts);
	text_printf(out,
		    "numa_hit %lu\nnuma_miss 0\nnuma_foreign 0\ninterleave_hit 0\nlocal_node %lu\n"
		    "other_node 0\n",
		    faults, faults);
	return 0;
}

long proc_show_zoneinfo(const struct proc_view *view, struct text *out)
{
	struct memory_use use = memory_measure(view->reader);
	uint64_t free = use.free / ABI_PAGE, total = use.total / ABI_PAGE;
	text_printf(out,
		    "Node 0, zone   Normal\n  pages free     %lu\n        boost    0\n"
		    "        min      0\n        low      0\n        high     0\n"
		    "        spanned  %lu\n        present  %lu\n        managed  %lu\n"
		    "        protection: (0)\n      nr_free_pages %lu\n",
		    free, total, total, total, free);
	return 0;
}

// The free pages, in the fewest blocks.
long proc_show_buddyinfo(const struct proc_view *view, struct text *out)
{
	enum { ORDER_MAX = 10 };
	uint64_t free = memory_measure(view->reader).free / ABI_PAGE;
	text_printf(out, "Node 0, zone   Normal ");
	for (int order = 0; order < ORDER_MAX; order++)
		text_printf(out, "%6lu ", free >> order & 1);
	text_printf(out, "%6lu \n", free >> ORDER_MAX);
	return 0;
}

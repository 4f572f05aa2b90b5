// /proc/sys. What belongs to a namespace can be written; the rest states the Sentry's fixed rules.
#include <string.h>

#include "base/host.h"
#include "sentry/file/fdtable.h"
#include "sentry/namespace/uts.h"
#include "sentry/proc/tables.h"

static long show_constant(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%d\n", view->entry->argument);
	return 0;
}

#define CONSTANT(name, value) PROC_FILE(name, 0444, show_constant, .argument = (value))

static long show_uts_name(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%s\n", uts_ns_name(view->reader->ns->uts, view->entry->argument).text);
	return 0;
}

static long store_uts_name(const struct proc_view *view, const char *text)
{
	struct uts_ns *ns = view->reader->ns->uts;
	if (!cred_capable_in(view->opener, ns->owner, CAP_SYS_ADMIN))
		return -EPERM;
	uts_ns_set_name(ns, view->entry->argument, text, strcspn(text, "\n"));
	return 0;
}

#define UTS_NAME(name, field) \
	PROC_FILE(name, 0644, show_uts_name, .store = store_uts_name, .argument = (field))

static void show_uuid_of(struct text *out, const uint64_t random[2])
{
	const uint64_t version_4 = 0x4000, variant = 0x8000;
	text_printf(out, "%08lx-%04lx-%04lx-%04lx-%012lx\n", random[0] >> 32,
		    random[0] >> 16 & 0xffff, (random[0] & 0xfff) | version_4,
		    random[1] >> 50 | variant, random[1] & 0xffffffffffff);
}

static long show_uuid(const struct proc_view *view, struct text *out)
{
	uint64_t random[2];
	host_random(random, sizeof random);
	show_uuid_of(out, random);
	return 0;
}

static long show_boot_id(const struct proc_view *view, struct text *out)
{
	static struct mutex lock = MUTEX_INIT(RANK_LEAF);
	static uint64_t id[2];
	GUARD(&lock);
	if (!id[0] && !id[1])
		host_random(id, sizeof id);
	show_uuid_of(out, id);
	return 0;
}

static const struct proc_entry fs_entries[] = {
	PROC_TEXT("file-max", "9223372036854775807"),
	CONSTANT("nr_open", FDS_MAX),
	CONSTANT("overflowgid", ID_OVERFLOW),
	CONSTANT("overflowuid", ID_OVERFLOW),
	CONSTANT("mount-max", MOUNTS_MAX),
	CONSTANT("suid_dumpable", 0),
	PROC_END,
};

static const struct proc_entry kernel_entries[] = {
	PROC_TEXT("arch", "x86_64"),
	CONSTANT("cap_last_cap", CAP_LAST_CAP),
	PROC_TEXT("core_pattern", ""),
	UTS_NAME("domainname", UTS_DOMAIN),
	UTS_NAME("hostname", UTS_HOST),
	CONSTANT("ngroups_max", ABI_NGROUPS_MAX),
	PROC_TEXT("osrelease", KERNEL_RELEASE),
	PROC_TEXT("ostype", "Linux"),
	CONSTANT("overflowgid", ID_OVERFLOW),
	CONSTANT("overflowuid", ID_OVERFLOW),
	CONSTANT("pid_max", PID_LIMIT),
	PROC_DIR("random", PROC_FILE("boot_id", 0444, show_boot_id), CONSTANT("entropy_avail", 256),
		 CONSTANT("poolsize", 256), PROC_FILE("uuid", 0444, show_uuid)),
	CONSTANT("randomize_va_space", 2),
	CONSTANT("sched_rr_timeslice_ms", 100),
	CONSTANT("tainted", 0),
	CONSTANT("threads-max", TASKS_MAX),
	PROC_TEXT("version", KERNEL_VERSION),
	PROC_END,
};

static const struct proc_entry vm_entries[] = {
	CONSTANT("max_map_count", 65530),
	CONSTANT("mmap_min_addr", 65536),
	CONSTANT("overcommit_memory", 0),
	CONSTANT("overcommit_ratio", 50),
	PROC_END,
};

const struct proc_entry proc_sysctls[] = {
	PROC_DIR_OF("fs", .children = fs_entries),
	PROC_DIR_OF("kernel", .children = kernel_entries),
	PROC_DIR_OF("vm", .children = vm_entries),
	PROC_END,
};

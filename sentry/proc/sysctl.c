// /proc/sys. What belongs to a namespace can be written; the rest states the Sentry's fixed rules.
#include <stdlib.h>
#include <string.h>

#include "base/host.h"
#include "fs/pipe/pipe.h"
#include "sentry/fd/fdtable.h"
#include "sentry/ipc/namespace.h"
#include "sentry/keys/keys.h"
#include "sentry/machine.h"
#include "sentry/mm/aio_context.h"
#include "sentry/namespace/uts.h"
#include "sentry/notify/inotify.h"
#include "sentry/perf/perf.h"
#include "sentry/proc/proc.h"
#include "sentry/proc/tables.h"
#include "sentry/system/core_pattern.h"
#include "sentry/system/load.h"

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

#define UTS_NAME(name, field)                                                              \
	PROC_FILE(name, 0644, show_uts_name, .store = store_uts_name, .argument = (field), \
		  .changes = &uts_changes[field])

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

// kernel.sem holds four limits.
static int ipc_limit_count(enum ipc_limit first)
{
	return first == LIMIT_SEMMSL ? LIMIT_SEMMNI - LIMIT_SEMMSL + 1 : 1;
}

static long show_ipc_limits(const struct proc_view *view, struct text *out)
{
	int first = view->entry->argument;
	for (int i = 0; i < ipc_limit_count(first); i++)
		text_printf(out, i ? "\t%lu" : "%lu", view->reader->ns->ipc->limits[first + i]);
	text_printf(out, "\n");
	return 0;
}

static long set_ipc_limits(struct ipc_ns *ns, int first, const char *text)
{
	uint64_t most = first == LIMIT_SHMMAX || first == LIMIT_SHMALL ? UINT64_MAX
			: first == LIMIT_SHM_RMID_FORCED	       ? 1
								       : INT32_MAX;
	for (int i = 0; i < ipc_limit_count(first) && *text; i++) {
		char *end;
		uint64_t value = strtoull(text, &end, 0);
		if (end == text || value > most || strchr(text, '-'))
			return -EINVAL;
		ns->limits[first + i] = value;
		text = end + strspn(end, " \t\n");
	}
	return 0;
}

static long store_ipc_limits(const struct proc_view *view, const char *text)
{
	struct ipc_ns *ns = view->reader->ns->ipc;
	if (view->opener->euid != id_to_global(&ns->owner->uids, 0) && view->opener->euid != 0)
		return -EPERM;
	return set_ipc_limits(ns, view->entry->argument, text);
}

#define IPC_LIMIT(name, limit) \
	PROC_FILE(name, 0644, show_ipc_limits, .store = store_ipc_limits, .argument = (limit))

static long show_pipe_limit(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%u\n", pipe_max_size);
	return 0;
}

static long store_pipe_limit(const struct proc_view *view, const char *text)
{
	long wanted;
	TRY(proc_parse_number(text, &wanted));
	if (wanted < 0 || wanted > INT32_MAX)
		return -EINVAL;
	unsigned size = ABI_PAGE;
	while (size < wanted)
		size *= 2;
	pipe_max_size = size;
	return 0;
}

static long show_core_pattern(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%s\n", core_pattern_get().text);
	return 0;
}

static long store_core_pattern(const struct proc_view *view, const char *text)
{
	return view->opener->euid == 0 ? core_pattern_set(text) : -EPERM;
}

static long show_aio_events(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%u\n", aio_events_asked);
	return 0;
}

// Nothing counts open files, so it gives the container's descriptors.
static long show_open_files(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%zu\t0\t%ld\n", descriptors_count(view->reader), INT64_MAX);
	return 0;
}

static long show_last_pid(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%d\n", READ_ONCE(task_pid_ns(view->reader)->last));
	return 0;
}

static long store_last_pid(const struct proc_view *view, const char *text)
{
	struct pid_ns *ns = task_pid_ns(view->reader);
	long last;
	if (!cred_capable_in(view->reader->cred, ns->owner, CAP_CHECKPOINT_RESTORE) &&
	    !cred_capable_in(view->reader->cred, ns->owner, CAP_SYS_ADMIN))
		return -EPERM;
	if (proc_parse_number(text, &last) < 0 || last < 0 || last > PID_LIMIT)
		return -EINVAL;
	GUARD(&tasks_lock);
	ns->last = (pid_t)MIN(last, PID_LIMIT - 1L);
	return 0;
}

static const struct proc_entry fs_entries[] = {
	PROC_DIR("mqueue", IPC_LIMIT("msg_default", LIMIT_MQ_DEFAULT_MESSAGES),
		 IPC_LIMIT("msg_max", LIMIT_MQ_MESSAGES),
		 IPC_LIMIT("msgsize_default", LIMIT_MQ_DEFAULT_SIZE),
		 IPC_LIMIT("msgsize_max", LIMIT_MQ_SIZE), IPC_LIMIT("queues_max", LIMIT_MQ_QUEUES)),
	PROC_FILE("pipe-max-size", 0644, show_pipe_limit, .store = store_pipe_limit),
	CONSTANT("pipe-user-pages-hard", 0),
	CONSTANT("pipe-user-pages-soft", PIPE_USER_PAGES_SOFT),
	CONSTANT("aio-max-nr", AIO_EVENTS_MAX),
	PROC_FILE("aio-nr", 0444, show_aio_events),
	CONSTANT("dir-notify-enable", 1),
	PROC_TEXT("file-max", "9223372036854775807"),
	PROC_FILE("file-nr", 0444, show_open_files),
	PROC_DIR("inotify", CONSTANT("max_queued_events", INOTIFY_QUEUE_MAX),
		 CONSTANT("max_user_instances", FDS_MAX),
		 CONSTANT("max_user_watches", INOTIFY_WATCHES_MAX)),
	CONSTANT("lease-break-time", 45),
	CONSTANT("leases-enable", 1),
	CONSTANT("nr_open", FDS_MAX),
	CONSTANT("protected_fifos", 0),
	CONSTANT("protected_hardlinks", 1),
	CONSTANT("protected_regular", 0),
	CONSTANT("protected_symlinks", 1),
	CONSTANT("overflowgid", ID_OVERFLOW),
	CONSTANT("overflowuid", ID_OVERFLOW),
	CONSTANT("mount-max", MOUNTS_MAX),
	CONSTANT("suid_dumpable", 0),
	PROC_END,
};

static const struct proc_entry kernel_entries[] = {
	PROC_TEXT("arch", ARCH_NAME),
	CONSTANT("cap_last_cap", CAP_LAST_CAP),
	PROC_FILE("core_pattern", 0644, show_core_pattern, .store = store_core_pattern),
	CONSTANT("core_uses_pid", 0),
	UTS_NAME("domainname", UTS_DOMAIN),
	UTS_NAME("hostname", UTS_HOST),
	CONSTANT("io_uring_disabled", 0),
	PROC_DIR("keys", CONSTANT("gc_delay", KEY_COLLECTION_DELAY),
		 CONSTANT("maxbytes", KEY_BYTES_MAX), CONSTANT("maxkeys", KEYS_MAX),
		 CONSTANT("root_maxbytes", ROOT_KEY_BYTES_MAX),
		 CONSTANT("root_maxkeys", ROOT_KEYS_MAX)),
	CONSTANT("kptr_restrict", 2),
	IPC_LIMIT("msgmax", LIMIT_MSGMAX),
	IPC_LIMIT("msgmnb", LIMIT_MSGMNB),
	IPC_LIMIT("msgmni", LIMIT_MSGMNI),
	CONSTANT("ngroups_max", ABI_NGROUPS_MAX),
	PROC_FILE("ns_last_pid", 0666, show_last_pid, .store = store_last_pid),
	CONSTANT("numa_balancing", 0),
	PROC_TEXT("osrelease", KERNEL_RELEASE),
	PROC_TEXT("ostype", "Linux"),
	CONSTANT("overflowgid", ID_OVERFLOW),
	CONSTANT("overflowuid", ID_OVERFLOW),
	CONSTANT("panic", 0),
	CONSTANT("panic_on_oops", 1),
	CONSTANT("perf_event_max_sample_rate", PERF_SAMPLE_RATE_MAX),
	CONSTANT("perf_event_max_stack", PERF_FRAMES_MAX),
	CONSTANT("perf_event_mlock_kb", 516),
	CONSTANT("perf_event_paranoid", 2),
	CONSTANT("pid_max", PID_LIMIT),
	PROC_DIR("random", PROC_FILE("boot_id", 0444, show_boot_id), CONSTANT("entropy_avail", 256),
		 CONSTANT("poolsize", 256), PROC_FILE("uuid", 0444, show_uuid)),
	CONSTANT("randomize_va_space", 2),
	CONSTANT("sched_rr_timeslice_ms", 100),
	PROC_DIR("seccomp",
		 PROC_TEXT("actions_avail",
			   "kill_process kill_thread trap errno user_notif trace log allow"),
		 PROC_TEXT("actions_logged", "")),
	IPC_LIMIT("sem", LIMIT_SEMMSL),
	IPC_LIMIT("shm_rmid_forced", LIMIT_SHM_RMID_FORCED),
	IPC_LIMIT("shmall", LIMIT_SHMALL),
	IPC_LIMIT("shmmax", LIMIT_SHMMAX),
	IPC_LIMIT("shmmni", LIMIT_SHMMNI),
	CONSTANT("tainted", 0),
	CONSTANT("threads-max", TASKS_MAX),
	CONSTANT("unprivileged_bpf_disabled", 1),
	PROC_TEXT("version", KERNEL_VERSION),
	PROC_END,
};

// For a rule of the host's that holds for the guest too. The argument is an offset.
static long show_hosts(const struct proc_view *view, struct text *out)
{
	text_printf(out, "%d\n", *(const int *)((const char *)&machine + view->entry->argument));
	return 0;
}

#define HOSTS(name) PROC_FILE(#name, 0444, show_hosts, .argument = offsetof(struct machine, name))

static const struct proc_entry vm_entries[] = {
	HOSTS(max_map_count),
	CONSTANT("memfd_noexec", 0),
	CONSTANT("mmap_min_addr", 65536),
	CONSTANT("nr_hugepages", 0),
	CONSTANT("nr_overcommit_hugepages", 0),
	CONSTANT("overcommit_kbytes", 0),
	HOSTS(overcommit_memory),
	CONSTANT("overcommit_ratio", 50),
	CONSTANT("panic_on_oom", 0),
	CONSTANT("swappiness", 0),
	CONSTANT("unprivileged_userfaultfd", 0),
	CONSTANT("zone_reclaim_mode", 0),
	PROC_END,
};

// Only memory limits them.
#define NAMESPACES(kind) CONSTANT("max_" kind "_namespaces", INT32_MAX)

const struct proc_entry proc_sysctls[] = {
	PROC_DIR_OF("fs", .children = fs_entries),
	PROC_DIR_OF("kernel", .children = kernel_entries),
	PROC_DIR_OF("net", .children = proc_net_sysctls),
	PROC_DIR("user", NAMESPACES("cgroup"), NAMESPACES("ipc"), NAMESPACES("mnt"),
		 NAMESPACES("net"), NAMESPACES("pid"), NAMESPACES("user"), NAMESPACES("uts")),
	PROC_DIR_OF("vm", .children = vm_entries),
	PROC_END,
};

long proc_sysctl_set(struct namespaces *ns, const char *name, const char *text)
{
	long result = proc_net_conf_set(ns->net, name, text);
	if (result != -ENOENT)
		return result;
	const struct proc_entry *entry = &(struct proc_entry){ .children = proc_sysctls };
	for (size_t len; *name; name += len + !!name[len]) {
		len = strcspn(name, "./");
		entry = entry->children;
		while (entry && entry->name &&
		       (strncmp(entry->name, name, len) != 0 || entry->name[len]))
			entry++;
		if (!entry || !entry->name)
			return -ENOENT;
	}
	if (entry->store == store_ipc_limits)
		return set_ipc_limits(ns->ipc, entry->argument, text);
	if (entry->text && strcspn(entry->text, "\n") == strlen(text) &&
	    strncmp(entry->text, text, strlen(text)) == 0)
		return 0; // it asks for what is so
	if (entry->store != store_uts_name)
		return proc_net_sysctl_set(ns->net, entry, text);
	uts_ns_set_name(ns->uts, entry->argument, text, strlen(text));
	return 0;
}

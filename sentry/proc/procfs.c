// The top of /proc: the sandbox as a whole.
#include <linux/magic.h>
#include <string.h>

#include "fs/overlayfs/overlayfs.h"
#include "fs/tmpfs/tmpfs.h"
#include "fs/vfs/locks.h"
#include "sentry/cgroup/cgroup.h"
#include "sentry/file/fuse.h"
#include "sentry/ipc/mqueue.h"
#include "sentry/ipc/object.h"
#include "sentry/keys/keys.h"
#include "sentry/machine.h"
#include "sentry/namespace/uts.h"
#include "sentry/proc/proc.h"
#include "sentry/proc/tables.h"
#include "sentry/system/load.h"
#include "sentry/tty/tty.h"

static long show_self(const struct proc_view *view, struct text *out)
{
	pid_t process = pid_number(view->reader->process->pid, view->ns);
	text_printf(out, "%d", process);
	return process ? 0 : -ENOENT;
}

static long show_thread_self(const struct proc_view *view, struct text *out)
{
	TRY(show_self(view, out));
	text_printf(out, "/task/%d", pid_number(view->reader->pid, view->ns));
	return 0;
}

// Every CPU is the host's first, as one core of a single package.
static void show_cpu(struct text *out, int cpu)
{
	const struct {
		const char *key;
		int value;
	} own[] = {
		{ "processor\t", cpu },		 { "physical id\t", 0 },
		{ "siblings\t", machine.cpus },	 { "core id\t\t", cpu },
		{ "cpu cores\t", machine.cpus }, { "apicid\t\t", cpu },
		{ "initial apicid\t", cpu },
	};
	const char *line = *machine.cpuinfo ? machine.cpuinfo : "processor\t: 0\n";
	for (const char *end; (end = strchr(line, '\n')); line = end + 1) {
		size_t i = 0;
		while (i < ARRAY_SIZE(own) && strncmp(line, own[i].key, strlen(own[i].key)) != 0)
			i++;
		if (i < ARRAY_SIZE(own))
			text_printf(out, "%s: %d\n", own[i].key, own[i].value);
		else
			text_append(out, line, (size_t)(end + 1 - line));
	}
	text_printf(out, "\n");
}

static long show_cpuinfo(const struct proc_view *view, struct text *out)
{
	for (int cpu = 0; cpu < machine.cpus; cpu++)
		show_cpu(out, cpu);
	return 0;
}

// Time that other sandboxes or the host used counts as idle.
static int64_t idle_ns(int64_t uptime, struct usage usage)
{
	return MAX(uptime * machine.cpus - usage.user_ns - usage.system_ns, 0);
}

static void show_cpu_times(struct text *out, struct usage usage, int64_t idle, int share)
{
	text_printf(out, " %ld 0 %ld %ld 0 0 0 0 0 0\n", ticks(usage.user_ns / share),
		    ticks(usage.system_ns / share), ticks(idle / share));
}

static long show_stat(const struct proc_view *view, struct text *out)
{
	struct usage usage = usage_measure(view->reader);
	struct activity activity = activity_measure(view->reader);
	int64_t uptime = clock_read(CLOCK_BOOTTIME), idle = idle_ns(uptime, usage);
	text_printf(out, "cpu ");
	show_cpu_times(out, usage, idle, 1);
	for (int cpu = 0; cpu < machine.cpus; cpu++) {
		text_printf(out, "cpu%d", cpu);
		show_cpu_times(out, usage, idle, machine.cpus);
	}
	text_printf(out, "intr 0\nctxt %lu\nbtime %ld\nprocesses %lu\n",
		    usage.sleeps + usage.counts.preemptions,
		    (clock_read(CLOCK_REALTIME) - uptime) / SECOND, activity.forks);
	text_printf(out, "procs_running %zu\nprocs_blocked 0\nsoftirq 0 0 0 0 0 0 0 0 0 0 0\n",
		    activity.running);
	return 0;
}

static void show_hundredths(struct text *out, int64_t hundredths, char end)
{
	text_printf(out, "%ld.%02ld%c", hundredths / 100, hundredths % 100, end);
}

static long show_uptime(const struct proc_view *view, struct text *out)
{
	int64_t uptime = clock_read(CLOCK_BOOTTIME);
	show_hundredths(out, ticks(uptime), ' ');
	show_hundredths(out, ticks(idle_ns(uptime, usage_measure(view->reader))), '\n');
	return 0;
}

static long show_loadavg(const struct proc_view *view, struct text *out)
{
	struct activity activity = activity_measure(view->reader);
	for (int i = 0; i < LOAD_AVERAGES; i++)
		show_hundredths(out, (int64_t)(activity.load.runnable[i] * 100 + 0.5), ' ');
	text_printf(out, "%zu/%zu %d\n", activity.running, activity.tasks,
		    READ_ONCE(task_pid_ns(view->reader)->last));
	return 0;
}

static long show_pressure(const struct proc_view *view, struct text *out)
{
	struct load load = activity_measure(view->reader).load;
	text_printf(out, "some ");
	for (int i = 0; i < LOAD_AVERAGES; i++) {
		text_printf(out, "avg%d=", pressure_windows[i]);
		show_hundredths(out, (int64_t)(load.stalled[i] * 10000), ' ');
	}
	text_printf(out, "total=%ld\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=0\n",
		    load.stalled_ns / MICROSECOND);
	return 0;
}

// Interrupts are the host's, so the sandbox has none. With the argument 1, it lists the soft ones.
static long show_interrupts(const struct proc_view *view, struct text *out)
{
	static const char *const kinds[] = { "HI",	 "TIMER",   "NET_TX", "NET_RX",	 "BLOCK",
					     "IRQ_POLL", "TASKLET", "SCHED",  "HRTIMER", "RCU" };
	bool is_soft = view->entry->argument;
	text_printf(out, "%*s", is_soft ? 20 : 12, "");
	for (int cpu = 0; cpu < machine.cpus; cpu++)
		text_printf(out, "CPU%-8d", cpu);
	for (size_t i = 0; is_soft && i < ARRAY_SIZE(kinds); i++) {
		text_printf(out, "\n%12s:", kinds[i]);
		for (int cpu = 0; cpu < machine.cpus; cpu++)
			text_printf(out, " %10d", 0);
	}
	text_printf(out, "\n");
	return 0;
}

static long show_keys(const struct proc_view *view, struct text *out)
{
	keys_show(view->reader, view->opener, out);
	return 0;
}

static long show_key_users(const struct proc_view *view, struct text *out)
{
	keys_show_users(view->opener, out);
	return 0;
}

static long show_locks(const struct proc_view *view, struct text *out)
{
	locks_show(out);
	return 0;
}

const struct filesystem_type filesystem_types[FILESYSTEM_TYPES] = {
	{ "sysfs", sysfs_make },       { "tmpfs", tmpfs_make },	    { "proc", procfs_make },
	{ "cgroup2", cgroupfs_make },  { "mqueue", mqueuefs_make }, { "devpts", devpts_make },
	{ "overlay", overlayfs_make }, { "fuse", fusefs_make },
};

static long show_filesystems(const struct proc_view *view, struct text *out)
{
	for (size_t i = 0; i < FILESYSTEM_TYPES; i++)
		text_printf(out, "nodev\t%s\n", filesystem_types[i].name);
	return 0;
}

static long show_ipc_objects(const struct proc_view *view, struct text *out)
{
	static void (*const shows[IPC_KINDS])(struct task *, struct text *) = {
		[IPC_SEMAPHORES] = sem_show_all,
		[IPC_MESSAGES] = msg_show_all,
		[IPC_MEMORY] = shm_show_all,
	};
	shows[view->entry->argument](view->reader, out);
	return 0;
}

static const struct proc_entry own_links[] = {
	PROC_LINK("self", .show = show_self),
	PROC_LINK("thread-self", .show = show_thread_self),
	PROC_END,
};

static const struct proc_entry machine_entries[] = {
	PROC_FILE("buddyinfo", 0444, proc_show_buddyinfo),
	PROC_TEXT("cgroups", "#subsys_name\thierarchy\tnum_cgroups\tenabled\ncpuset\t0\t1\t1\n"
			     "cpu\t0\t1\t1\ncpuacct\t0\t1\t1\nmemory\t0\t1\t1\npids\t0\t1\t1"),
	PROC_TEXT("cmdline", ""),
	PROC_FILE("config.gz", 0444, proc_show_config),
	PROC_EMPTY("consoles"),
	PROC_FILE("cpuinfo", 0444, show_cpuinfo),
	PROC_TEXT("devices",
		  "Character devices:\n  1 mem\n  5 /dev/tty\n  5 /dev/ptmx\n 10 misc\n128 ptm\n"
		  "136 pts\n\nBlock devices:"),
	PROC_EMPTY("diskstats"),
	PROC_TEXT("execdomains", "0-0\tLinux           \t[kernel]"),
	PROC_FILE("filesystems", 0444, show_filesystems),
	PROC_FILE("interrupts", 0444, show_interrupts),
	PROC_FILE("key-users", 0444, show_key_users),
	PROC_FILE("keys", 0444, show_keys),
	PROC_FILE("loadavg", 0444, show_loadavg),
	PROC_FILE("locks", 0444, show_locks),
	PROC_FILE("meminfo", 0444, proc_show_meminfo),
	PROC_TEXT("misc", "200 tun\n229 fuse"),
	PROC_EMPTY("modules"),
	PROC_LINK("mounts", .text = "self/mounts"),
	PROC_LINK("net", .text = "self/net"),
	PROC_TEXT("partitions", "major minor  #blocks  name\n"),
	PROC_DIR("pressure", PROC_FILE("cpu", 0444, show_pressure)),
	PROC_FILE("softirqs", 0444, show_interrupts, .argument = 1),
	PROC_FILE("stat", 0444, show_stat),
	PROC_TEXT("swaps", "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority"),
	PROC_DIR_OF("sys", .children = proc_sysctls, .seeks_by_size = true),
	PROC_DIR("sysvipc", PROC_FILE("msg", 0444, show_ipc_objects, .argument = IPC_MESSAGES),
		 PROC_FILE("sem", 0444, show_ipc_objects, .argument = IPC_SEMAPHORES),
		 PROC_FILE("shm", 0444, show_ipc_objects, .argument = IPC_MEMORY)),
	PROC_DIR("tty",
		 PROC_TEXT("drivers",
			   "/dev/tty             /dev/tty        5       0 system:/dev/tty\n"
			   "/dev/ptmx            /dev/ptmx       5       2 system\n"
			   "pty_slave            /dev/pts      136 0-1048575 pty:slave\n"
			   "pty_master           /dev/ptm      128 0-1048575 pty:master"),
		 PROC_TEXT("ldiscs", "n_tty       0")),
	PROC_FILE("uptime", 0444, show_uptime),
	PROC_TEXT("version", "Linux version " KERNEL_RELEASE " (picket) " KERNEL_VERSION),
	PROC_FILE("vmstat", 0444, proc_show_vmstat),
	PROC_FILE("zoneinfo", 0444, proc_show_zoneinfo),
	PROC_END,
};

static const char *const hidepid_names[] = { "off", "noaccess",
					     "invisible", [HIDE_FROM_ALL] = "ptraceable" };

static long parse_hidepid(const char *value)
{
	for (long i = 0; i < (long)ARRAY_SIZE(hidepid_names); i++)
		if (hidepid_names[i] &&
		    (!strcmp(value, hidepid_names[i]) || (*value == '0' + i && !value[1])))
			return i;
	return -EINVAL;
}

static long parse_options(const struct mount_request *request, struct proc_options *options)
{
	SCRATCH char *copy = mem_strdup(request->account, request->options);
	if (!copy)
		return -ENOMEM;
	for (char *rest = copy, *value; (value = strsep(&rest, ","));) {
		const char *key = strsep(&value, "=");
		long id;
		if (value && !strcmp(key, "hidepid"))
			options->hides = TRY(parse_hidepid(value));
		else if (value && !strcmp(key, "subset") && !strcmp(value, "pid"))
			options->has_only_processes = true;
		else if (value && !strcmp(key, "gid") && proc_parse_number(value, &id) == 0 &&
			 id == (gid_t)id)
			options->exempt_group =
				id_to_global(&request->cred->user_ns->gids, (gid_t)id);
		else if (*key)
			return -EINVAL;
	}
	return 0;
}

static long reconfigure(struct filesystem *fs, const struct mount_request *request)
{
	struct proc_options *options = proc_options_of(fs), wanted = *options;
	TRY(parse_options(request, &wanted));
	if (wanted.has_only_processes != options->has_only_processes)
		return -EINVAL;
	GUARD(&tasks_lock);
	*options = wanted;
	return 0;
}

static void show_options(struct filesystem *fs, struct text *out)
{
	struct proc_options options = *proc_options_of(fs);
	if (options.exempt_group)
		text_printf(out, ",gid=%u", options.exempt_group);
	if (options.hides)
		text_printf(out, ",hidepid=%s", hidepid_names[options.hides]);
	if (options.has_only_processes)
		text_printf(out, ",subset=pid");
}

long procfs_of_options(struct account *account, struct pid_ns *ns, struct proc_options options,
		       struct inode **root)
{
	static const struct filesystem_ops type = { "proc", PROC_SUPER_MAGIC,
						    .reconfigure = reconfigure,
						    .show_options = show_options,
						    .release = proc_tree_release };
	static const struct proc_entry tops[] = {
		PROC_DIR_OF("", .children = machine_entries, .more_children = own_links,
			    .series = &proc_processes),
		PROC_DIR_OF("", .children = own_links, .series = &proc_processes),
	};
	TRY(proc_tree_new(account, &type, &tops[options.has_only_processes], ns, root));
	*proc_options_of((*root)->fs) = options;
	return 0;
}

long procfs_new(const struct mount_request *request, struct pid_ns *ns, struct inode **root)
{
	struct proc_options options = { 0 };
	TRY(parse_options(request, &options));
	return procfs_of_options(request->account, ns, options, root);
}

long procfs_make(const struct mount_request *request, struct inode **root)
{
	struct pid_ns *ns = task_pid_ns(task_current());
	if (!cred_capable_in(request->cred, ns->owner, CAP_SYS_ADMIN))
		return -EPERM;
	return procfs_new(request, ns, root);
}

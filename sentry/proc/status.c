// The files of /proc/PID that give a task's state and figures.
#include <linux/magic.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>

#include "sentry/fd/fdtable.h"
#include "sentry/machine.h"
#include "sentry/mm/mm.h"
#include "sentry/mm/resident.h"
#include "sentry/proc/tables.h"
#include "sentry/seccomp/seccomp.h"
#include "sentry/system/priority.h"
#include "sentry/system/usage.h"
#include "sentry/task/life.h"
#include "sentry/task/signal.h"
#include "sentry/tty/tty.h"

enum { FLAG_FORKED_WITHOUT_EXEC = 0x40, FLAG_EXITING = 0x4, FLAG_RANDOMIZED = 0x400000 };

// In bytes.
struct footprint {
	bool exists, refuses_huge_pages;
	uint64_t size, peak_size, locked, data, stack, program, libraries;
	struct gofer_resident resident;
	uint64_t rss;
	struct mm_layout layout;
};

static struct footprint footprint_of(const struct proc_view *view)
{
	OWNED(mm) mm = proc_mm_of(view);
	if (!mm)
		return (struct footprint){ false };
	struct footprint f = { true, mm->refuses_huge_pages, .resident = resident_of(mm) };
	f.rss = f.resident.anonymous + f.resident.file + f.resident.shared;
	GUARD(&mm->lock);
	f.layout = mm->layout;
	f.peak_size = mm->peak_mapped_bytes;
	uint64_t shareable = 0;
	TREE_FOR_EACH(vma, &mm->vmas, struct vma, node) {
		uint64_t len = vma_is_hidden(vma) ? 0 : vma->end - vma->start;
		f.size += len;
		f.locked += vma->locked ? len : 0;
		if (vma->file ? vma->file->inode->fs->ops->magic == TMPFS_MAGIC : vma->shared)
			shareable += len;
		if (vma->kind == VMA_STACK)
			f.stack += len;
		else if ((vma->prot & PROT_WRITE) && !vma->shared)
			f.data += len;
		else if (vma->prot & PROT_EXEC)
			*(vma->file == mm->executable ? &f.program : &f.libraries) += len;
	}
	// The host's figure has the stub's own pages too, and the files that we hold in memory.
	f.resident.shared = MIN(f.resident.shared, shareable);
	f.resident.file = f.rss - f.resident.anonymous - f.resident.shared;
	return f;
}

long proc_show_statm(const struct proc_view *view, struct text *out)
{
	struct footprint f = footprint_of(view);
	text_printf(out, "%lu %lu %lu %lu 0 %lu 0\n", f.size / ABI_PAGE, f.rss / ABI_PAGE,
		    (f.rss - f.resident.anonymous) / ABI_PAGE, f.program / ABI_PAGE,
		    (f.data + f.stack) / ABI_PAGE);
	return 0;
}

static void show_size(struct text *out, const char *label, uint64_t bytes)
{
	text_printf(out, "%s:\t%8lu kB\n", label, kib(bytes));
}

static pid_t parent_number_locked(const struct proc_view *view)
{
	const struct process *parent = view->task->process->parent;
	return parent ? pid_number(parent->pid, view->ns) : 0;
}

size_t proc_thread_count_locked(const struct process *process)
{
	return process->thread_count + (process->leader && process->leader->exited);
}

struct dispositions {
	sigbits ignored, caught;
};

static struct dispositions dispositions_locked(const struct process *process)
{
	struct dispositions all = { 0 };
	for (int signal = 1; process->signals.actions && signal <= ABI_NSIG; signal++) {
		uint64_t handler = signal_actions_locked(process)->of[signal].handler;
		if (handler != (uintptr_t)SIG_DFL)
			*(handler == (uintptr_t)SIG_IGN ? &all.ignored : &all.caught) |=
				SIGBIT(signal);
	}
	return all;
}

long proc_show_stat(const struct proc_view *view, struct text *out)
{
	struct task *task = view->task;
	const struct process *process = task->process;
	const struct scheduling *scheduling = &task->scheduling;
	struct footprint f = footprint_of(view);
	struct usage own = view->whole_process ? process_usage(task->process) : task_usage(task);
	struct usage children = usage_when_counted(&process->children_usage);
	GUARD(&tasks_lock);
	bool may_inspect = task_may_inspect_locked(view->reader, task, true);
	struct mm_layout layout = may_inspect ? f.layout : (struct mm_layout){ f.exists, f.exists };
	struct dispositions dispositions = dispositions_locked(process);
	const sigbits classic = 0x7fffffff;

	text_printf(out, "%d (%s) %c %d %d %d ", pid_number(task->pid, view->ns), task->name,
		    task_state_locked(task), parent_number_locked(view),
		    pid_number(process->group, view->ns), pid_number(process->session, view->ns));
	dev_t terminal = terminal_device_locked(process);
	text_printf(out, "%d %d ", (int)terminal,
		    terminal ? pid_number(terminal_foreground_locked(process), view->ns) : -1);
	text_printf(out, "%u %lu %lu %lu %lu %ld %ld %ld %ld ",
		    FLAG_RANDOMIZED | (process->has_execed ? 0 : FLAG_FORKED_WITHOUT_EXEC) |
			    (task->exited ? FLAG_EXITING : 0),
		    own.counts.minor_faults, children.counts.minor_faults, own.counts.major_faults,
		    children.counts.major_faults, ticks(own.user_ns), ticks(own.system_ns),
		    ticks(children.user_ns), ticks(children.system_ns));
	text_printf(out, "%d %d %zu 0 %ld %lu %lu %lu ",
		    scheduling->priority ? -1 - scheduling->priority : scheduling->nice - NICE_MIN,
		    scheduling->nice, proc_thread_count_locked(process), ticks(task->started_at),
		    f.size, f.rss / ABI_PAGE, task_limit(task, RLIMIT_RSS));
	text_printf(out, "%lu %lu %lu 0 0 %lu %lu %lu %lu ", layout.code_start, layout.code_end,
		    layout.stack_start, task->signals.queue.pending & classic,
		    signal_blocked_locked(task) & classic, dispositions.ignored & classic,
		    dispositions.caught & classic);
	text_printf(out, "%d 0 0 %d %d %d %d 0 0 0 ",
		    may_inspect && proc_thread_count_locked(process) == 1 &&
			    task_state_locked(task) != 'R',
		    task == process->leader ? process->exit_signal : -1, task_cpu_locked(task),
		    scheduling->priority, scheduling->policy);
	text_printf(out, "%lu %lu %lu %lu %lu %lu %lu %d\n", layout.data_start, layout.data_end,
		    layout.brk_start, layout.arg_start, layout.arg_end, layout.env_start,
		    layout.env_end, may_inspect && process->zombie ? process->wait_status : 0);
	return 0;
}

static const char *state_name(char state)
{
	switch (state) {
	case 'R':
		return "running";
	case 'S':
		return "sleeping";
	case 'T':
		return "stopped";
	case 't':
		return "tracing stop";
	default:
		return "zombie";
	}
}

static void show_name_locked(struct text *out, const struct task *task)
{
	text_printf(out, "Name:\t");
	for (const char *c = task->name; *c; c++)
		if (*c == '\n' || *c == '\\')
			text_printf(out, "\\%c", *c == '\n' ? 'n' : *c);
		else
			text_append(out, c, 1);
	text_printf(out, "\n");
}

// Its number in each namespace from the mount's down to the task's.
static void show_numbers(struct text *out, const char *label, const struct proc_view *view,
			 const struct pid *pid)
{
	text_printf(out, "%s:", label);
	for (int level = view->ns->level; level <= task_pid_ns(view->task)->level; level++) {
		const struct pid_ns *ns = task_pid_ns(view->task);
		while (ns->level > level)
			ns = ns->parent;
		text_printf(out, "\t%d", pid_number(pid, ns));
	}
	text_printf(out, "\n");
}

static void show_identity_locked(struct text *out, const struct proc_view *view)
{
	const struct task *task = view->task;
	const struct process *process = task->process;
	const struct cred *cred = task_real_cred_locked(task), *opener = view->opener;
	show_name_locked(out, task);
	if (task->fs)
		text_printf(out, "Umask:\t%04o\n", task->fs->umask);
	char state = task_state_locked(task);
	text_printf(out, "State:\t%c (%s)\n", state, state_name(state));
	text_printf(out, "Tgid:\t%d\nNgid:\t0\nPid:\t%d\nPPid:\t%d\nTracerPid:\t%d\n",
		    pid_number(process->pid, view->ns), pid_number(task->pid, view->ns),
		    parent_number_locked(view),
		    task->trace.tracer ? pid_number(task->trace.tracer->pid, view->ns) : 0);
	text_printf(out, "Uid:\t%u\t%u\t%u\t%u\n", cred_show_uid(opener, cred->uid),
		    cred_show_uid(opener, cred->euid), cred_show_uid(opener, cred->suid),
		    cred_show_uid(opener, cred->fsuid));
	text_printf(out, "Gid:\t%u\t%u\t%u\t%u\n", cred_show_gid(opener, cred->gid),
		    cred_show_gid(opener, cred->egid), cred_show_gid(opener, cred->sgid),
		    cred_show_gid(opener, cred->fsgid));
	text_printf(out, "FDSize:\t%d\nGroups:\t", task->fds ? READ_ONCE(task->fds->capacity) : 0);
	for (size_t i = 0; cred->groups && i < cred->groups->count; i++)
		text_printf(out, i ? " %u" : "%u", cred_show_gid(opener, cred->groups->ids[i]));
	text_printf(out, " \n");
	show_numbers(out, "NStgid", view, process->pid);
	show_numbers(out, "NSpid", view, task->pid);
	show_numbers(out, "NSpgid", view, process->group);
	show_numbers(out, "NSsid", view, process->session);
	text_printf(out, "Kthread:\t0\n");
}

static void show_footprint_locked(struct text *out, const struct footprint *f,
				  const struct process *process)
{
	show_size(out, "VmPeak", f->peak_size);
	show_size(out, "VmSize", f->size);
	show_size(out, "VmLck", f->locked);
	show_size(out, "VmPin", 0);
	show_size(out, "VmHWM", MAX(f->resident.peak, f->rss));
	show_size(out, "VmRSS", f->rss);
	show_size(out, "RssAnon", f->resident.anonymous);
	show_size(out, "RssFile", f->resident.file);
	show_size(out, "RssShmem", f->resident.shared);
	show_size(out, "VmData", f->data);
	show_size(out, "VmStk", f->stack);
	show_size(out, "VmExe", f->program);
	show_size(out, "VmLib", f->libraries);
	show_size(out, "VmPTE", f->resident.page_tables);
	show_size(out, "VmSwap", f->resident.swapped);
	show_size(out, "HugetlbPages", 0);
	text_printf(out, "CoreDumping:\t%d\nTHP_enabled:\t%d\nuntag_mask:\t%#lx\n",
		    !!process->signals.dump, !f->refuses_huge_pages, UINT64_MAX);
}

static void show_signals_locked(struct text *out, const struct task *task)
{
	const struct process *process = task->process;
	struct dispositions dispositions = dispositions_locked(process);
	text_printf(out, "SigQ:\t%zu/%lu\n",
		    process->signals.queue.count + task->signals.queue.count,
		    task_limit(task, RLIMIT_SIGPENDING));
	text_printf(out, "SigPnd:\t%016lx\nShdPnd:\t%016lx\n", task->signals.queue.pending,
		    process->signals.queue.pending);
	text_printf(out, "SigBlk:\t%016lx\nSigIgn:\t%016lx\nSigCgt:\t%016lx\n",
		    signal_blocked_locked(task), dispositions.ignored, dispositions.caught);
}

long proc_show_status(const struct proc_view *view, struct text *out)
{
	const struct task *task = view->task;
	struct footprint footprint = footprint_of(view);
	struct usage usage = task_usage(view->task);
	GUARD(&tasks_lock);
	const struct cred *cred = task_real_cred_locked(task);
	show_identity_locked(out, view);
	if (footprint.exists)
		show_footprint_locked(out, &footprint, task->process);
	text_printf(out, "Threads:\t%zu\n", proc_thread_count_locked(task->process));
	show_signals_locked(out, task);
	text_printf(out, "CapInh:\t%016lx\nCapPrm:\t%016lx\nCapEff:\t%016lx\n", cred->inheritable,
		    cred->permitted, cred->effective);
	text_printf(out, "CapBnd:\t%016lx\nCapAmb:\t%016lx\nNoNewPrivs:\t%d\n", cred->bounding,
		    cred->ambient, task->no_new_privs);
	text_printf(out, "Seccomp:\t%d\nSeccomp_filters:\t%zu\n", seccomp_mode(task),
		    seccomp_filter_count(task));
	text_printf(out, "Speculation_Store_Bypass:\tunknown\n"
			 "SpeculationIndirectBranch:\tunsupported\nCpus_allowed:\t");
	proc_show_cpu_mask(out, task->scheduling.affinity);
	text_printf(out, "Cpus_allowed_list:\t");
	machine_show_cpus(out, task->scheduling.affinity);
	text_printf(out, "Mems_allowed:\t1\nMems_allowed_list:\t0\n");
	text_printf(out, "voluntary_ctxt_switches:\t%lu\nnonvoluntary_ctxt_switches:\t%lu\n",
		    usage.sleeps, usage.counts.preemptions);
	return 0;
}

static void show_limit(struct text *out, uint64_t limit)
{
	if (limit == RLIM_INFINITY)
		text_printf(out, "%-20s ", "unlimited");
	else
		text_printf(out, "%-20lu ", limit);
}

long proc_show_limits(const struct proc_view *view, struct text *out)
{
	static const struct {
		const char *name, *unit;
	} resources[RLIM_NLIMITS] = {
		[RLIMIT_CPU] = { "cpu time", "seconds" },
		[RLIMIT_FSIZE] = { "file size", "bytes" },
		[RLIMIT_DATA] = { "data size", "bytes" },
		[RLIMIT_STACK] = { "stack size", "bytes" },
		[RLIMIT_CORE] = { "core file size", "bytes" },
		[RLIMIT_RSS] = { "resident set", "bytes" },
		[RLIMIT_NPROC] = { "processes", "processes" },
		[RLIMIT_NOFILE] = { "open files", "files" },
		[RLIMIT_MEMLOCK] = { "locked memory", "bytes" },
		[RLIMIT_AS] = { "address space", "bytes" },
		[RLIMIT_LOCKS] = { "file locks", "locks" },
		[RLIMIT_SIGPENDING] = { "pending signals", "signals" },
		[RLIMIT_MSGQUEUE] = { "msgqueue size", "bytes" },
		[RLIMIT_NICE] = { "nice priority", "" },
		[RLIMIT_RTPRIO] = { "realtime priority", "" },
		[RLIMIT_RTTIME] = { "realtime timeout", "us" },
	};
	text_printf(out, "%-25s %-20s %-20s %-10s\n", "Limit", "Soft Limit", "Hard Limit", "Units");
	GUARD(&tasks_lock);
	for (int i = 0; i < RLIM_NLIMITS; i++) {
		text_printf(out, "Max %-21s ", resources[i].name);
		show_limit(out, view->task->process->limits[i].rlim_cur);
		show_limit(out, view->task->process->limits[i].rlim_max);
		text_printf(out, *resources[i].unit ? "%-10s\n" : "%s\n", resources[i].unit);
	}
	return 0;
}

// The host does not tell for whom it read a disk, unless that was for a page fault.
long proc_show_io(const struct proc_view *view, struct text *out)
{
	struct process *process = view->task->process;
	struct usage usage = view->whole_process ? process_usage(process) : task_usage(view->task);
	struct io_counters io = { 0 };
	GUARD(&tasks_lock);
	io_counters_add(&io, view->whole_process ? &process->io : &view->task->io);
	if (view->whole_process) {
		usage_add(&usage, process->children_usage);
		LIST_FOR_EACH(thread, &process->threads, struct task, thread_node)
			io_counters_add(&io, &thread->io);
	}
	text_printf(out, "rchar: %lu\nwchar: %lu\nsyscr: %lu\nsyscw: %lu\n", io.read_bytes,
		    io.written_bytes, io.reads, io.writes);
	text_printf(out, "read_bytes: %lu\nwrite_bytes: %lu\ncancelled_write_bytes: 0\n",
		    usage.counts.major_faults * ABI_PAGE, io.stored_bytes);
	return 0;
}

void proc_show_cpu_mask(struct text *out, const uint64_t *mask)
{
	int digits = (machine.cpus - 1) % 32 / 4 + 1;
	for (int half = (machine.cpus - 1) / 32; half >= 0; half--, digits = 8)
		text_printf(out, "%0*x%c", digits, (uint32_t)(mask[half / 2] >> (half % 2 * 32)),
			    half ? ',' : '\n');
}

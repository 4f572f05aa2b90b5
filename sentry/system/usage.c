// The counts of a live stub are in the host's /proc, which the gofer reads when someone asks. The
// last of them come a moment after its task has left it (platform/counts.c), and are then added to
// every sum that has taken in the task's usage. Only those who ask for a sum wait for that.
#include "sentry/system/usage.h"

#include "fs/goferfs/client.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/life.h"
#include "sentry/task/origin.h"
#include "sentry/uaccess/timespec.h"

#define PATIENCE (5 * SECOND)
// For a program that uses getrusage as a clock, the gofer is asked once a period after a burst.
#define COUNTING_PERIOD MILLISECOND
#define COUNTING_BURST (100 * COUNTING_PERIOD)

static struct waitq counts_came = WAITQ_INIT;

static void take_last_counts(void *argument, struct stub_counts rest)
{
	OWNED(task) t = argument;
	struct usage more = { .counts = rest, .stubs_counted = 1 };
	GUARD(&tasks_lock);
	usage_add(&t->past_usage, more);
	if (t->exited) {
		usage_add(&t->process->exited_usage, more);
		usage_add(&t->container->exited_usage, more);
		usage_add(&origin_of(t)->exited_usage, more);
	}
	for (struct process *up = t->process->reaper; up; up = up->reaper)
		usage_add(&up->children_usage, more);
	waitq_wake(&counts_came, WAIT_ANY_EVENT);
}

void usage_leave_stub_locked(struct task *t)
{
	t->past_usage = task_usage_locked(t);
	t->waiter.sleeps = t->past_usage.sleeps;
	if (!t->thread)
		return;
	t->past_usage.stubs_left++;
	guest_thread_bequeath_counts(t->thread, take_last_counts, task_get(t));
}

void usage_reap_locked(struct process *parent, struct process *child)
{
	struct usage usage = child->exited_usage;
	usage_add(&usage, child->children_usage);
	usage_add(&parent->children_usage, usage);
	io_counters_add(&parent->io, &child->io);
	if (usage.stubs_counted < usage.stubs_left)
		child->reaper = process_get(parent);
}

struct usage usage_when_counted(const struct usage *sum)
{
	WAITING_ON(&counts_came, WAIT_ANY_EVENT);
	GUARD(&tasks_lock);
	uint64_t left = sum->stubs_left;
	for (int64_t deadline = deadline_after(PATIENCE);
	     sum->stubs_counted < left && clock_now() < deadline && !waiter_current()->killed;
	     mutex_lock(&tasks_lock)) {
		mutex_unlock(&tasks_lock);
		idle_stubs_pass_counts(); // nothing tells when one stops
		wait_uninterruptible(deadline_after(MILLISECOND));
	}
	return *sum;
}

// Gives the host's pid of its stub, or 0 if there is no need to ask.
static pid_t begin_counting(struct task *t)
{
	GUARD(&tasks_lock);
	struct usage usage = task_usage_locked(t);
	int64_t cpu = usage.user_ns + usage.system_ns, now = clock_now();
	if (!t->thread || cpu == t->cpu_when_counted || t->counting_debt > now + COUNTING_BURST)
		return 0;
	t->cpu_when_counted = cpu;
	t->counting_debt = MAX(t->counting_debt, now) + COUNTING_PERIOD;
	return guest_thread_host_pid(t->thread);
}

struct usage task_usage(struct task *t)
{
	struct gofer_resident told;
	pid_t stub = begin_counting(t);
	bool is_told = stub && gofer_resident_size(stub, GOFER_RESIDENT_FAULTS, &told) == 0;
	usage_when_counted(&t->past_usage);
	GUARD(&tasks_lock);
	if (is_told && t->thread && guest_thread_host_pid(t->thread) == stub) {
		struct stub_counts totals = { told.minor_faults, told.major_faults,
					      told.preemptions, told.peak };
		usage_add(&t->past_usage,
			  (struct usage){ .counts = guest_thread_count(t->thread, totals) });
	}
	return task_usage_locked(t);
}

// The thread after `last`, or the first. NULL also if `last` has exited meanwhile.
static struct task *thread_after(struct process *process, struct task *last)
{
	OWNED(task) done = last;
	GUARD(&tasks_lock);
	struct list_node *node = !last		? process->threads.first
				 : last->exited ? NULL
						: last->thread_node.next;
	return node ? task_get(container_of(node, struct task, thread_node)) : NULL;
}

struct usage process_usage(struct process *process)
{
	for (struct task *t = NULL; (t = thread_after(process, t));)
		task_usage(t);
	usage_when_counted(&process->exited_usage);
	GUARD(&tasks_lock);
	return process_usage_locked(process);
}

struct rusage usage_to_rusage(struct usage usage)
{
	return (struct rusage){ .ru_utime = timeval_of(usage.user_ns),
				.ru_stime = timeval_of(usage.system_ns),
				.ru_maxrss = (long)(usage.counts.peak_rss >> 10),
				.ru_minflt = (long)usage.counts.minor_faults,
				.ru_majflt = (long)usage.counts.major_faults,
				.ru_nvcsw = (long)usage.sleeps,
				.ru_nivcsw = (long)usage.counts.preemptions };
}

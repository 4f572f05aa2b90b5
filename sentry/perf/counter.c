// Counters, and how they follow tasks through clone, exec and exit.
#include <poll.h>
#include <string.h>

#include "platform/platform.h"
#include "sentry/perf/internal.h"
#include "sentry/system/priority.h"
#include "sentry/system/usage.h"

enum { COUNTERS_PER_TASK_MAX = 4096 };

static bool is_counted_by_host(const struct perf_event_attr *attr)
{
	return !event_is_a_clock(attr) && attr->config != PERF_COUNT_SW_DUMMY;
}

static int64_t value_of(const struct perf_event_attr *attr, const struct usage *usage)
{
	struct stub_counts counts = usage->counts;
	if (attr->exclude_user)
		counts.minor_faults = counts.major_faults = 0;
	switch (attr->config) {
	case PERF_COUNT_SW_CPU_CLOCK:
	case PERF_COUNT_SW_TASK_CLOCK:
		return usage->user_ns + usage->system_ns;
	case PERF_COUNT_SW_PAGE_FAULTS:
		return (int64_t)(counts.minor_faults + counts.major_faults);
	case PERF_COUNT_SW_PAGE_FAULTS_MIN:
		return (int64_t)counts.minor_faults;
	case PERF_COUNT_SW_PAGE_FAULTS_MAJ:
		return (int64_t)counts.major_faults;
	case PERF_COUNT_SW_CONTEXT_SWITCHES: // which happen in the kernel
		return attr->exclude_kernel ? 0 : (int64_t)(usage->sleeps + counts.preemptions);
	default:
		return 0;
	}
}

// The host's readings may step back a little.
static int64_t advance(int64_t *last, int64_t now)
{
	int64_t gain = MAX(now - *last, (int64_t)0);
	*last += gain;
	return gain;
}

void context_update_locked(struct perf_context *context)
{
	if (!context->task->pid) // its clone has failed
		return;
	struct usage usage = task_usage_locked(context->task);
	context->cpu = task_cpu_locked(context->task);
	COUNTERS_OF_TASK(counter, context) {
		struct perf_event *event = counter->event;
		int64_t gain = advance(&counter->value, value_of(&event->attr, &usage));
		uint64_t time = (uint64_t)advance(&counter->time, usage.user_ns + usage.system_ns);
		event->time_enabled += counter_is_enabled(counter) ? time : 0;
		if (!counter_is_running(counter))
			continue;
		event->time_running += time;
		event->count += (uint64_t)gain;
		counter->unsampled += gain;
	}
}

void context_arm_locked(struct perf_context *context)
{
	int64_t next = NEVER;
	COUNTERS_OF_TASK(counter, context) {
		int64_t period = counter_is_enabled(counter) ? event_period(counter->event) : 0;
		int64_t done = counter_is_running(counter) ? MIN(counter->unsampled, period) : 0;
		if (period)
			next = MIN(next, time_add(counter->time, MAX(period - done, (int64_t)1)));
	}
	if (next == NEVER)
		clock_timer_disarm_locked(&context->timer);
	else
		clock_timer_arm_locked(&context->timer, next);
}

static void call_back(struct clock_timer *timer, int64_t now)
{
	struct perf_context *context = container_of(timer, struct perf_context, timer);
	context->is_due = true;
	if (context->task->thread)
		guest_thread_recall(context->task->thread);
}

static struct perf_context *context_of_locked(struct task *task)
{
	if (task->perf)
		return task->perf;
	struct perf_context *context = NEW(task->account, struct perf_context);
	if (!context)
		return NULL;
	context->task = task;
	context->timer.clock = (struct guest_clock){ 0, process_get(task->process), task_get(task),
						     CPU_SCHEDULED };
	context->timer.expired = call_back;
	memcpy(context->name, task->name, sizeof context->name);
	task->perf = context;
	return context;
}

long counter_add_locked(struct task *task, struct perf_counter model)
{
	struct perf_event *event = model.event;
	struct perf_context *context = context_of_locked(task);
	if (context && context->count == COUNTERS_PER_TASK_MAX)
		return -ENOSPC;
	struct perf_counter *counter = context ? NEW(task->account, struct perf_counter) : NULL;
	if (!counter)
		return -ENOMEM;
	struct usage usage = task_usage_locked(task);
	*counter = (struct perf_counter){ event,
					  context,
					  .is_on = model.is_on,
					  .awaits_exec = model.awaits_exec,
					  .unsampled = model.unsampled,
					  .value = value_of(&event->attr, &usage),
					  .time = usage.user_ns + usage.system_ns };
	list_append(&event->counters, &counter->event_node);
	list_append(&context->counters, &counter->context_node);
	context->count++;
	return 0;
}

void counter_remove_locked(struct perf_counter *counter)
{
	struct perf_event *event = counter->event;
	list_remove(&event->counters, &counter->event_node);
	list_remove(&counter->context->counters, &counter->context_node);
	counter->context->count--;
	mem_free(counter);
	if (list_is_empty(&event->counters))
		waitq_wake(&event->readable, POLLHUP);
}

// Gives how many tasks, each with a reference.
static long tasks_to_refresh(struct perf_event *event, struct account *account, struct task ***out)
{
	GUARD(&tasks_lock);
	bool is_needed = false;
	GROUP_FOR_EACH(member, event)
		is_needed |= is_counted_by_host(&member->attr);
	if (!is_needed)
		return 0;
	size_t count = 0;
	COUNTERS_OF_EVENT(counter, event)
		count++;
	struct task **next = *out = mem_alloc(account, count * sizeof(struct task *));
	if (!next)
		return -ENOMEM;
	COUNTERS_OF_EVENT(counter, event)
		*next++ = task_get(counter->context->task);
	return (long)count;
}

long event_refresh(struct perf_event *event, struct account *account)
{
	SCRATCH struct task **tasks = NULL;
	for (long left = TRY(tasks_to_refresh(event, account, &tasks)); left--;) {
		OWNED(task) task = tasks[left];
		task_usage(task);
	}
	return 0;
}

void event_update_locked(struct perf_event *event)
{
	COUNTERS_OF_EVENT(counter, event)
		context_update_locked(counter->context);
}

void event_switch_locked(struct perf_event *event, bool is_on)
{
	event_update_locked(event);
	event->is_on = is_on;
	COUNTERS_OF_EVENT(counter, event) {
		counter->is_on = is_on;
		context_arm_locked(counter->context);
	}
}

long perf_inherit_locked(struct task *t, struct task *child, bool is_thread)
{
	COUNTERS_OF_TASK(counter, t->perf) {
		const struct perf_event_attr *attr = &counter->event->attr;
		if (attr->inherit && (is_thread || !attr->inherit_thread))
			TRY(counter_add_locked(
				child,
				(struct perf_counter){ counter->event, .is_on = counter->is_on,
						       .awaits_exec = counter->awaits_exec }));
	}
	return 0;
}

void perf_announce_child_locked(struct task *t, struct task *child)
{
	context_update_locked(t->perf);
	announce_task_locked(t, PERF_RECORD_FORK, child, t);
	struct perf_context *context = child->perf;
	if (!context)
		return;
	memcpy(context->name, t->perf->name, sizeof context->name);
	context_arm_locked(context);
}

static void refresh_own(struct task *t)
{
	bool is_needed = false;
	{
		GUARD(&tasks_lock);
		COUNTERS_OF_TASK(counter, t->perf)
			is_needed |= is_counted_by_host(&counter->event->attr);
	}
	if (is_needed && t->pid)
		task_usage(t);
}

// A program that its user may not trace may not be watched either.
void perf_exec(struct task *t)
{
	refresh_own(t);
	{
		GUARD(&tasks_lock);
		context_update_locked(t->perf);
		COUNTERS_OF_TASK(counter, t->perf) {
			struct perf_event *event = counter->event;
			if (counter->awaits_exec)
				counter->is_on = event->is_on = true;
			counter->awaits_exec = false;
			if (event->attr.remove_on_exec || !t->mm->dumpable)
				counter_remove_locked(counter);
		}
		context_arm_locked(t->perf);
	}
	announce_changes(t, true);
}

void perf_exit(struct task *t)
{
	struct perf_context *context = t->perf;
	refresh_own(t);
	{
		GUARD(&tasks_lock);
		context_update_locked(context);
		if (t->pid)
			announce_task_locked(t, PERF_RECORD_EXIT, t, t->process->parent_thread);
		COUNTERS_OF_TASK(counter, context)
			counter_remove_locked(counter);
		t->perf = NULL;
	}
	clock_timer_destroy(&context->timer);
	mem_free(context);
}

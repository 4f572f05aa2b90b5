// What the parts of sentry/perf share.
#pragma once

#include <linux/perf_event.h>

#include "base/text.h"
#include "fs/vfs/file.h"
#include "sentry/perf/perf.h"
#include "sentry/time/clock_timer.h"

struct perf_ring {
	struct host_file *file;
	struct perf_event_mmap_page *header; // and then `size` bytes of records
	uint64_t size, watermark;
	uint64_t head, head_at_wake;
	uint64_t lost; // records, since the last that fitted
	unsigned samples_since_wake;
	bool is_paused;
	struct list events; // of perf_event.ring_node; it ends with the last
};

struct perf_event {
	struct perf_event_attr attr;
	struct file *file; // weak
	uint64_t id;
	int cpu;	    // or -1 for all
	struct pid *target; // a reference
	struct pid_ns *ns;  // a reference; records have its numbers
	struct waitq readable, overflowed;

	struct perf_event *leader; // itself, if it has none
	struct list group;	   // of group_node, with itself first; empty unless it leads
	struct list_node group_node, ring_node;
	struct list counters; // of perf_counter.event_node
	struct perf_ring *ring;
	bool is_on;
	uint64_t count, time_enabled, time_running, lost;
	uint64_t overflows_left; // from PERF_EVENT_IOC_REFRESH; 0 for no limit
};

struct perf_counter {
	struct perf_event *event;
	struct perf_context *context;
	struct list_node event_node, context_node;
	bool is_on, awaits_exec;
	int64_t value, time; // the task's, at the last look
	int64_t unsampled;   // of the count
};

struct perf_context {
	struct task *task;
	struct list counters; // of perf_counter.context_node
	size_t count;
	struct clock_timer timer;
	atomic_bool is_due;
	int cpu;		   // at the last look
	char name[TASK_NAME_SIZE]; // as last announced
};

#define COUNTERS_OF_EVENT(counter, event) \
	LIST_FOR_EACH(counter, &(event)->counters, struct perf_counter, event_node)
#define COUNTERS_OF_TASK(counter, context) \
	LIST_FOR_EACH(counter, &(context)->counters, struct perf_counter, context_node)
#define GROUP_FOR_EACH(member, event) \
	LIST_FOR_EACH(member, &(event)->leader->group, struct perf_event, group_node)

static inline bool event_is_a_clock(const struct perf_event_attr *attr)
{
	return attr->config == PERF_COUNT_SW_CPU_CLOCK || attr->config == PERF_COUNT_SW_TASK_CLOCK;
}

// In nanoseconds, or 0 if it takes no samples.
static inline int64_t event_period(const struct perf_event *event)
{
	const struct perf_event_attr *attr = &event->attr;
	if (!attr->sample_period || !event_is_a_clock(attr) || attr->exclude_user)
		return 0;
	return attr->freq ? SECOND / (int64_t)attr->sample_freq : (int64_t)attr->sample_period;
}

static inline bool counter_is_enabled(const struct perf_counter *counter)
{
	return counter->is_on && counter->event->leader->is_on;
}

static inline bool counter_is_running(const struct perf_counter *counter)
{
	int cpu = counter->event->cpu;
	return counter_is_enabled(counter) && (cpu < 0 || cpu == counter->context->cpu);
}

// event.c
extern const struct file_ops perf_event_ops;
extern uint64_t perf_last_id;
MUST_USE long perf_attr_check(const struct perf_event_attr *attr, bool may_see_kernel);
void event_join_locked(struct perf_event *event, struct perf_event *leader);

// counter.c
// Takes the event, the switches and `unsampled` from `model`.
MUST_USE long counter_add_locked(struct task *task, struct perf_counter model);
void counter_remove_locked(struct perf_counter *counter);
// Adds to its events what the task has gained.
void context_update_locked(struct perf_context *context);
// After a change to what it samples.
void context_arm_locked(struct perf_context *context);
// Asks the host for the faults and switches of the event's tasks, if its group counts those.
MUST_USE long event_refresh(struct perf_event *event, struct account *account);
void event_update_locked(struct perf_event *event);
void event_switch_locked(struct perf_event *event, bool is_on);

// ring.c
// With `room` bytes after its header.
MUST_USE long perf_ring_new(struct account *account, uint64_t room, struct perf_ring **out);
// Gives the event a ring of `size` bytes with its header, unless it has one.
MUST_USE long perf_ring_provide(struct perf_event *event, struct account *account, uint64_t size);
// `ring` may be NULL. Gives the former ring if that is to be freed, with no lock held.
struct perf_ring *perf_ring_exchange_locked(struct perf_event *event, struct perf_ring *ring);
void perf_ring_free(struct perf_ring *ring);
bool perf_ring_is_readable_locked(const struct perf_ring *ring);
// False if there is no room for it.
bool perf_ring_append_locked(struct perf_ring *ring, const void *record, size_t len);
void perf_ring_wake_locked(struct perf_ring *ring);

// records.c
// PERF_RECORD_FORK or PERF_RECORD_EXIT of `subject`, to the counters of `t`.
void announce_task_locked(struct task *t, uint32_t type, struct task *subject, struct task *parent);
// What has changed of the calling task's name and mappings.
void announce_changes(struct task *t, bool is_exec);

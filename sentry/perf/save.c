// Perf events in a snapshot.
#include "sentry/task/save.h"
#include "sentry/perf/internal.h"
#include "sentry/poll/event_file.h"

static long code_ring(struct snapshot *s, void **object, void *context)
{
	struct perf_ring *ring = *object;
	uint64_t room = ring ? ring->size : 0;
	TRY(SNAP(s, room));
	if (s->loading)
		TRY(perf_ring_new(s->account, room, &ring));
	*object = ring;
	TRY(SNAP(s, ring->watermark, ring->head, ring->head_at_wake, ring->lost,
		 ring->samples_since_wake, ring->is_paused));
	return snapshot_bytes(s, ring->header, ABI_PAGE + room);
}

static void leave_to_its_events(void *ring)
{
}

static const struct snapshot_kind perf_ring_kind = { "perf_ring", .code = code_ring,
						     .put = leave_to_its_events };

static long code_counter(struct snapshot *s, struct perf_event *event, struct perf_counter *counter)
{
	struct perf_counter saved = counter ? *counter : (struct perf_counter){ event };
	struct pid *pid = counter ? counter->context->task->pid : NULL;
	TRY(snapshot_object(s, &pid_kind, &pid, NULL));
	TRY(SNAP(s, saved.is_on, saved.awaits_exec, saved.unsampled));
	if (!s->loading)
		return 0;
	GUARD(&tasks_lock);
	struct task *task = pid->task;
	TRY(SNAP_CHECK(s, task && !task->exited && !task->is_idle &&
				  (uint64_t)saved.unsampled < INT64_MAX / 2));
	TRY(counter_add_locked(task, saved));
	context_arm_locked(task->perf);
	return 0;
}

static long code_fields(struct snapshot *s, struct perf_event *event)
{
	TRY(snapshot_bytes(s, &event->attr, PERF_ATTR_SIZE_VER7));
	TRY(SNAP(s, event->id, event->cpu, event->is_on, event->count, event->time_enabled,
		 event->time_running, event->lost, event->overflows_left));
	TRY(SNAP_CHECK(s, perf_attr_check(&event->attr, true) == 0));
	TRY(snapshot_object(s, &pid_kind, &event->target, NULL));
	return snapshot_object(s, &pid_ns_kind, &event->ns, NULL);
}

// `leader` is NULL if it leads.
static long link_loaded(struct snapshot *s, struct file *file, const struct file *leader,
			struct perf_ring *ring)
{
	struct perf_event *event = file->private, *head = (leader ?: file)->private;
	TRY(SNAP_CHECK(s, !leader || (leader->ops == &perf_event_ops && head->leader == head)));
	event->file = file;
	pid_get(event->target);
	pid_ns_get(event->ns);
	waitq_init(&event->readable);
	waitq_init(&event->overflowed);
	GUARD(&tasks_lock);
	perf_last_id = MAX(perf_last_id, event->id);
	event_join_locked(event, head);
	perf_ring_exchange_locked(event, ring);
	return 0;
}

static long code_event(struct snapshot *s, void **object, void *context)
{
	TRY(event_file_snapshot(s, object, &perf_event_ops, sizeof(struct perf_event)));
	struct file *file = *object;
	struct perf_event *event = file->private;
	if (!s->loading) {
		TRY(event_refresh(event, file->account));
		GUARD(&tasks_lock);
		event_update_locked(event);
	}
	TRY(code_fields(s, event));
	struct file *leader = event->leader && event->leader != event ? event->leader->file : NULL;
	struct perf_ring *ring = event->ring;
	if (TRY(snapshot_flag(s, leader)))
		TRY(snapshot_file(s, &leader));
	TRY(snapshot_optional(s, &perf_ring_kind, &ring, NULL));
	if (s->loading)
		TRY(link_loaded(s, file, leader, ring));
	for (struct list_node *at = event->counters.first; TRY(snapshot_flag(s, at));
	     at = at ? at->next : NULL)
		TRY(code_counter(s, event, ITEM_OF(at, struct perf_counter, event_node)));
	return 0;
}

const struct snapshot_kind perf_event_kind = { "perf_event", &file_kind, code_event };

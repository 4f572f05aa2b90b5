// IOCB_CMD_POLL. A file cannot be polled from its wake-up, so that only marks the request and sets
// the context's timer. Whichever comes first then completes it: the timer, or io_getevents.
#include "fs/vfs/snapshot.h"
#include "sentry/aio/aio.h"
#include "sentry/poll/eventfd.h"

struct aio_poll {
	struct tree_node node;
	struct list_node woken_node, ended_node;
	struct aio_context *context; // weak
	struct wait_entry entry;
	struct io_event event;
	struct file *file, *counter;
};

// Files are dropped with no lock held.
static void free_ended(struct list *ended)
{
	LIST_FOR_EACH(poll, ended, struct aio_poll, ended_node) {
		file_put(poll->file);
		file_putp(&poll->counter);
		mem_free(poll);
	}
}
#define ENDED_POLLS(name) CLEANUP(free_ended) struct list name = { NULL }

static void end_locked(struct aio_poll *poll, uint32_t events, struct list *ended)
{
	struct aio_context *context = poll->context;
	waitq_remove(&poll->entry);
	tree_remove(&context->polls, &poll->node);
	poll->event.res = events;
	aio_complete(context, &poll->event);
	if (poll->counter)
		eventfd_signal(poll->counter);
	list_append(ended, &poll->ended_node);
	GUARD(&context->woken_lock);
	list_remove(&context->woken, &poll->woken_node);
}

static void file_changed(struct wait_entry *entry, uint32_t events)
{
	struct aio_poll *poll = container_of(entry, struct aio_poll, entry);
	struct aio_context *context = poll->context;
	GUARD(&context->woken_lock);
	if (!poll->woken_node.linked)
		list_append(&context->woken, &poll->woken_node);
	timer_set(&context->timer, 0);
}

static struct aio_poll *take_woken(struct aio_context *context)
{
	GUARD(&context->woken_lock);
	struct aio_poll *poll = LIST_FIRST_ITEM(&context->woken, struct aio_poll, woken_node);
	if (poll)
		list_remove(&context->woken, &poll->woken_node);
	return poll;
}

// Bounded, since files can wake it for ever. The timer then comes back for the rest.
void aio_polls_run(struct aio_context *context)
{
	ENDED_POLLS(ended);
	GUARD(&context->polls_lock);
	struct aio_poll *poll;
	for (uint32_t left = context->capacity; left && (poll = take_woken(context)); left--) {
		uint32_t events = file_poll(poll->file) & poll->entry.events;
		if (events)
			end_locked(poll, events, &ended);
	}
}

static void timer_fired(struct timer *timer)
{
	aio_polls_run(container_of(timer, struct aio_context, timer));
}

static void end_all(struct aio_context *context)
{
	ENDED_POLLS(ended);
	GUARD(&context->polls_lock);
	TREE_FOR_EACH(poll, &context->polls, struct aio_poll, node)
		end_locked(poll, 0, &ended);
}

static void cancel_all(struct aio_context *context)
{
	end_all(context);
	timer_cancel(&context->timer);
}

static long add_locked(struct aio_context *context, struct io_event event, struct file *file,
		       uint16_t wanted, struct file *counter, struct aio_poll **out)
{
	if (!context->cancel_polls)
		context->timer.fire = timer_fired;
	context->cancel_polls = cancel_all;
	SCRATCH struct aio_poll *poll = NEW(context->account, struct aio_poll);
	TRY(context->destroyed ? -EINVAL : poll ? aio_reserve(context) : -EAGAIN);
	*poll = (struct aio_poll){ .context = context,
				   .entry = { .events = wanted | POLLERR | POLLHUP,
					      .notify = file_changed },
				   .event = event,
				   .file = file_get(file),
				   .counter = counter ? file_get(counter) : NULL };
	tree_insert(&context->polls, &poll->node, event.obj);
	if (file_waitq(file))
		waitq_add(file_waitq(file), &poll->entry);
	*out = MOVE(poll);
	return 0;
}

long aio_poll_add(struct aio_context *context, struct io_event event, struct file *file,
		  uint16_t wanted, struct file *counter)
{
	if (!file_waitq(file) && !(file_poll(file) & wanted))
		return -EINVAL;
	ENDED_POLLS(ended);
	GUARD(&context->polls_lock);
	struct aio_poll *poll;
	TRY(add_locked(context, event, file, wanted, counter, &poll));
	uint32_t events = file_poll(file) & poll->entry.events;
	if (events)
		end_locked(poll, events, &ended);
	return 0;
}

bool aio_poll_cancel(struct aio_context *context, uint64_t iocb)
{
	ENDED_POLLS(ended);
	GUARD(&context->polls_lock);
	struct aio_poll *poll = ITEM_OF(tree_find(&context->polls, iocb), struct aio_poll, node);
	if (poll)
		end_locked(poll, 0, &ended);
	return poll;
}

long aio_polls_snapshot(struct snapshot *s, struct aio_context *context)
{
	struct tree_node *node = s->loading ? NULL : tree_at_least(&context->polls, 0);
	for (; TRY(snapshot_flag(s, node)); node = node ? tree_next(node) : NULL) {
		struct aio_poll saved = { 0 }, *poll;
		if (node)
			saved = *container_of(node, struct aio_poll, node);
		TRY(SNAP(s, saved.event.data, saved.event.obj, saved.entry.events));
		TRY(snapshot_file(s, &saved.file));
		TRY(TRY(snapshot_flag(s, saved.counter)) ? snapshot_file(s, &saved.counter) : 0);
		if (!s->loading)
			continue;
		TRY(SNAP_CHECK(s, !saved.counter || file_is_eventfd(saved.counter)));
		GUARD(&context->polls_lock);
		TRY(add_locked(context, saved.event, saved.file, (uint16_t)saved.entry.events,
			       saved.counter, &poll));
		file_changed(&poll->entry, 0);
	}
	return 0;
}

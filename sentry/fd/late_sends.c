// Bounds how long a send may lie in an outbox (platform/stub/streams.h).
//
// One thread settles each mirror that gives credit, once in every interval. That costs about as
// much as a crossing, so credit begins with two sends in an interval, and ends after one without.
#include "base/host.h"
#include "sentry/fd/mirror_state.h"

#define INTERVAL MILLISECOND

static struct mutex senders_lock = MUTEX_INIT(RANK_LEAF);
static struct list senders;
static _Atomic uint32_t sender_count;
static bool has_thread;

static struct mirror *first_sender(void)
{
	GUARD(&senders_lock);
	return LIST_FIRST_ITEM(&senders, struct mirror, sender_node);
}

// Gives whether it stays on the list.
static bool move_on(struct mirror *mirror, bool stays)
{
	GUARD(&senders_lock);
	list_remove(&senders, &mirror->sender_node);
	if (stays)
		list_append(&senders, &mirror->sender_node);
	else
		sender_count--;
	return stays;
}

static void end_credit(struct mirror *mirror)
{
	GUARD(&mirror->settle_lock);
	if (mirror->state != MIRROR_OFF)
		streams_end_credit(mirror);
	mirror->gives_credit = false;
}

static void serve(struct mirror *mirror)
{
	bool is_busy = atomic_exchange(&mirror->has_sent, false);
	if (!is_busy)
		end_credit(mirror);
	settle_unless_off(mirror);
	if (!move_on(mirror, is_busy))
		mirror_put(mirror);
}

// It sleeps on a futex of its own, since a waiter's timeout would end the host's epoch.
static void *serve_for_ever(void *unused)
{
	static _Atomic uint32_t never_woken;
	for (;;) {
		while (!sender_count)
			host_futex_wait(&sender_count, 0, NEVER, false);
		host_futex_wait(&never_woken, 0, deadline_after(INTERVAL), false);
		for (uint32_t count = sender_count; count; count--)
			serve(first_sender());
	}
	return NULL;
}

void mirror_note_prompt_send(struct mirror *mirror)
{
	mirror->has_sent = true;
	if (mirror->gives_credit)
		return;
	int64_t now = clock_now();
	if (now - atomic_exchange(&mirror->crossed_to_send_at, now) > INTERVAL)
		return;
	GUARD(&senders_lock);
	has_thread = has_thread || host_thread_start(serve_for_ever, NULL) == 0;
	if (!has_thread || mirror->sender_node.linked)
		return;
	list_append(&senders, &mirror_get(mirror)->sender_node);
	mirror->gives_credit = true;
	if (!sender_count++)
		host_futex_wake(&sender_count, false);
}

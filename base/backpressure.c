#include "base/backpressure.h"

#include <poll.h>

#include "base/timer.h"

#define LOOK_INTERVAL (50 * MILLISECOND)
// Each drained stream takes a share of what is left, so thousands can.
enum { SPARE_SHARES = 256 };

static void wake_those_with_room(struct timer *timer);

static struct mutex stalled_lock = MUTEX_INIT(RANK_BACKPRESSURE);
static struct list stalled;
static struct timer look = { .fire = wake_those_with_room };

size_t buffer_room(struct buffer_request request)
{
	size_t room = account_room(request.account, request.use);
	if (request.drained) {
		size_t spare = account_spare(request.account);
		room = MAX(room, spare / SPARE_SHARES);
		if (request.least <= MAX(spare, ABI_PAGE))
			room = MAX(room, request.least);
	}
	return room >= request.least ? room : 0;
}

static void release_locked(struct backpressure *pressure)
{
	list_remove(&stalled, &pressure->node);
	account_refund(pressure->request.account, 1);
	pressure->stalled = false;
	waitq_wake(pressure->events, POLLOUT | POLLWRNORM | POLLWRBAND);
}

static void wake_those_with_room(struct timer *timer)
{
	GUARD(&stalled_lock);
	LIST_FOR_EACH(pressure, &stalled, struct backpressure, node)
		if (buffer_room(pressure->request))
			release_locked(pressure);
	if (!list_is_empty(&stalled))
		timer_set(timer, deadline_after(LOOK_INTERVAL));
}

long backpressure_stall(struct backpressure *pressure, struct waitq *events,
			struct buffer_request request)
{
	GUARD(&stalled_lock);
	if (pressure->stalled && pressure->request.least <= request.least)
		return -EAGAIN;
	account_force(request.account, USE_OTHER, 1); // the queue may outlive the sender's account
	if (list_is_empty(&stalled))
		timer_set(&look, deadline_after(LOOK_INTERVAL));
	if (pressure->stalled)
		account_refund(pressure->request.account, 1);
	else
		list_append(&stalled, &pressure->node);
	pressure->events = events;
	pressure->request = request;
	pressure->stalled = true;
	return -EAGAIN;
}

void backpressure_release(struct backpressure *pressure)
{
	if (likely(!READ_ONCE(pressure->events)))
		return;
	GUARD(&stalled_lock); // which also waits for the timer to be done with it
	if (pressure->stalled)
		release_locked(pressure);
	WRITE_ONCE(pressure->events, NULL);
}

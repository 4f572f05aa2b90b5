#include "base/host_epoch.h"

#include "base/mutex.h"
#include "base/timer.h"

enum { ENDED = 1 }; // epochs are even

static _Atomic int64_t current = ENDED;

static struct mutex watches_lock = MUTEX_INIT(RANK_LEAF);
static struct list watches;
static atomic_bool is_watched; // stays set until their callbacks have returned

int64_t host_epoch(void)
{
	int64_t epoch = current;
	for (;;) {
		int64_t now = clock_now();
		if (!(epoch & ENDED) && now - epoch < HOST_EPOCH_MAX)
			return epoch;
		int64_t next = MAX(now, epoch + 2) & ~(int64_t)ENDED;
		if (atomic_compare_exchange_weak(&current, &epoch, next))
			return next;
	}
}

static void tell_watches_locked(void)
{
	LIST_FOR_EACH(watch, &watches, struct epoch_watch, node) {
		list_remove(&watches, &watch->node);
		watch->ended(watch);
	}
	is_watched = false;
}

static void tell_watches(struct timer *unused)
{
	GUARD(&watches_lock);
	tell_watches_locked();
}

void host_epoch_watch(struct epoch_watch *watch, int64_t epoch)
{
	static struct timer timer = { .fire = tell_watches };
	GUARD(&watches_lock);
	if (!watch->node.linked)
		list_append(&watches, &watch->node);
	bool is_first = !atomic_exchange(&is_watched, true);
	if (host_epoch_was_ended(epoch))
		tell_watches_locked();
	else if (is_first)
		timer_set(&timer, epoch + HOST_EPOCH_MAX);
}

void host_epoch_unwatch(struct epoch_watch *watch)
{
	GUARD(&watches_lock);
	list_remove(&watches, &watch->node);
}

void host_epoch_end(void)
{
	if (!(current & ENDED))
		current |= ENDED;
	if (is_watched)
		tell_watches(NULL);
}

bool host_epoch_was_ended(int64_t epoch)
{
	return current != epoch;
}

#include "base/poller.h"

#include <sys/epoll.h>

#include "base/tree.h"
#include "base/wait.h"

// An event names its watch by descriptor, so one that was fetched just before poller_remove finds
// nothing, or at worst gives a spurious call to the descriptor's next watch.
static struct {
	hostfd epoll;
	struct waitq idle;
	struct mutex lock; // RANK_LEAF
	struct tree watches;
	struct poller_watch *running;
} poller = { .idle = WAITQ_INIT, .lock = MUTEX_INIT(RANK_LEAF) };

static _Thread_local bool on_poller_thread;

long poller_init(void)
{
	poller.epoll.raw = (int)TRY(HOST(epoll_create1(EPOLL_CLOEXEC)));
	return 0;
}

static long control(int operation, struct poller_watch *watch, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.fd = watch->fd.raw };
	return HOST(epoll_ctl(poller.epoll.raw, operation, watch->fd.raw, &event));
}

long poller_add(struct poller_watch *watch, uint32_t events)
{
	GUARD(&poller.lock);
	TRY(control(EPOLL_CTL_ADD, watch, events));
	tree_insert(&poller.watches, &watch->node, (uint64_t)watch->fd.raw);
	return 0;
}

long poller_modify(struct poller_watch *watch, uint32_t events)
{
	return control(EPOLL_CTL_MOD, watch, events);
}

static bool try_remove(struct poller_watch *watch)
{
	GUARD(&poller.lock);
	if (watch->node.height)
		control(EPOLL_CTL_DEL, watch, 0);
	tree_remove(&poller.watches, &watch->node);
	return poller.running != watch || on_poller_thread;
}

void poller_remove(struct poller_watch *watch)
{
	WAITING_ON(&poller.idle, WAIT_ANY_EVENT);
	while (!try_remove(watch))
		wait_uninterruptible(NEVER);
}

static struct poller_watch *set_running(int fd)
{
	GUARD(&poller.lock);
	poller.running =
		ITEM_OF(tree_find(&poller.watches, (uint64_t)fd), struct poller_watch, node);
	return poller.running;
}

void poller_run(void)
{
	on_poller_thread = true;
	for (;;) {
		struct epoll_event events[16];
		int count = epoll_wait(poller.epoll.raw, events, ARRAY_SIZE(events), -1);
		CHECK(count >= 0 || errno == EINTR);
		for (int i = 0; i < count; i++) {
			struct poller_watch *watch = set_running(events[i].data.fd);
			if (watch)
				watch->ready(watch, events[i].events);
			set_running(-1);
			waitq_wake(&poller.idle, WAIT_ANY_EVENT);
		}
	}
}

#include "net/core/stack.h"

#include "base/host.h"
#include "net/core/siphash.h"

// Bounded, so that no exchange between two local sockets can keep the lock for ever.
enum { WORK_PER_UNLOCK = 16384 };

struct net_ns *net_ns_get(struct net_ns *ns)
{
	ref_get(&ns->ref);
	return ns;
}

struct mutex net_mutex = MUTEX_INIT(RANK_NET);
struct list net_namespaces;
static struct list entered; // of net_ns.entered_node: those that may have work or new timers

void net_enter(struct net_ns *ns)
{
	if (ns->entered_node.linked)
		return;
	ns->now = ns->clock ? ns->clock->now(ns->clock) : clock_now();
	list_append(&entered, &ns->entered_node);
}

struct net_ns *net_lock(struct net_ns *ns)
{
	mutex_lock(&net_mutex);
	// It is still there if a piece of work has dropped the lock.
	list_remove(&entered, &ns->entered_node);
	net_enter(ns);
	return ns;
}

static int64_t next_due(const struct net_ns *ns)
{
	if (!list_is_empty(&ns->work))
		return ns->now;
	const struct tree_node *first = tree_at_least(&ns->timers, 0);
	return first ? (int64_t)first->key : NEVER;
}

static void run_work(void)
{
	int done = 0;
	for (struct net_ns *ns; (ns = LIST_FIRST_ITEM(&entered, struct net_ns, entered_node));) {
		struct net_work *work = LIST_FIRST_ITEM(&ns->work, struct net_work, node);
		if (work && (done++ < WORK_PER_UNLOCK || ns->is_ending)) {
			list_remove(&ns->work, &work->node);
			work->run(ns, work);
			continue;
		}
		list_remove(&entered, &ns->entered_node);
		int64_t next = next_due(ns);
		if (next < ns->alarm_at && !ns->clock) {
			ns->alarm_at = next;
			timer_set(&ns->alarm, next);
		}
	}
}

void net_unlock(void)
{
	run_work();
	mutex_unlock(&net_mutex);
}

int64_t net_run_timers(struct net_ns *ns)
{
	NET_GUARD(ns);
	ns->alarm_at = NEVER;
	for (struct tree_node *first;
	     (first = tree_at_least(&ns->timers, 0)) && (int64_t)first->key <= ns->now;) {
		struct net_timer *timer = container_of(first, struct net_timer, node);
		tree_remove(&ns->timers, first);
		if (timer->deadline > ns->now)
			net_timer_set(ns, timer, timer->deadline);
		else
			timer->fire(ns, timer);
	}
	run_work();
	return next_due(ns);
}

// A timer that is put off, as a retransmission timer is by every ACK, stays where it is.
void net_timer_set(struct net_ns *ns, struct net_timer *timer, int64_t deadline)
{
	timer->deadline = deadline;
	if (deadline != NEVER && net_timer_is_set(timer) && (int64_t)timer->node.key <= deadline)
		return;
	tree_remove(&ns->timers, &timer->node);
	if (deadline != NEVER)
		tree_insert(&ns->timers, &timer->node, (uint64_t)deadline);
}

void net_defer(struct net_ns *ns, struct net_work *work)
{
	if (!work->node.linked)
		list_append(&ns->work, &work->node);
}

uint64_t net_keyed_hash(struct net_ns *ns, const void *data, size_t len)
{
	if (!ns->key[0] && !ns->key[1])
		host_random(ns->key, sizeof ns->key);
	return siphash(ns->key, data, len);
}

uint64_t net_random(struct net_ns *ns)
{
	ns->draws++;
	return net_keyed_hash(ns, &ns->draws, sizeof ns->draws);
}

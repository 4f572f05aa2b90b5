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

struct net_ns *net_lock(struct net_ns *ns)
{
	mutex_lock(&ns->lock);
	ns->now = ns->clock ? ns->clock->now(ns->clock) : clock_now();
	return ns;
}

// Gives the time when there is next something to do.
static int64_t run_work(struct net_ns *ns)
{
	for (int done = 0; !list_is_empty(&ns->work); done++) {
		if (done == WORK_PER_UNLOCK && ns->ref.count)
			return ns->now;
		struct net_work *work = container_of(ns->work.first, struct net_work, node);
		list_remove(&ns->work, &work->node);
		work->run(ns, work);
	}
	const struct tree_node *first = tree_at_least(&ns->timers, 0);
	return first ? (int64_t)first->key : NEVER;
}

void net_unlock(struct net_ns *ns)
{
	int64_t next = run_work(ns);
	if (next < ns->alarm_at && !ns->clock) {
		ns->alarm_at = next;
		timer_set(&ns->alarm, next);
	}
	mutex_unlock(&ns->lock);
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
	return run_work(ns);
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

#include <limits.h>

#include "base/host.h"
#include "net/inet/inet.h"
#include "net/ip/ip.h"
#include "net/link/busy_poll.h"
#include "net/siphash.h"
#include "net/tcp/tcp.h"

// So that no exchange between two local sockets can keep the lock for ever.
enum { WORK_PER_UNLOCK = 16384 };
// A flush counts its steps, so that time in which we did not run is not held against a peer.
#define FLUSH_STEP MILLISECOND
enum { FLUSH_PATIENCE = 10000, HURRIED_PATIENCE = 1000, HURRIED_STEPS_MAX = 10000 };

static const struct net_settings default_settings = {
	.port_range = { 32768, 60999 },
	.ping_groups = { 0, INT_MAX },
	.unprivileged_port_start = 1024,
	.backlog_max = 4096,
	.default_ttl = 64,
	.keepalive_time = 7200,
	.keepalive_interval = 75,
	.keepalive_probes = 9,
	.fin_timeout = 60,
	.syn_cookies = COOKIES_WHEN_FULL,
	.receive_buffers = { 4 << 10, 128 << 10, 6 << 20 },
	.send_buffers = { 4 << 10, 16 << 10, 4 << 20 },
};

static void ring(struct timer *alarm)
{
	net_run_timers(container_of(alarm, struct net_ns, alarm));
}

struct net_ns *net_ns_new_with_clock(struct account *account, struct user_ns *owner,
				     struct net_clock *clock)
{
	OWNED(net_ns) ns = NEW(account, struct net_ns);
	if (!ns)
		return NULL;
	*ns = (struct net_ns){ .account = account,
			       .owner = user_ns_get(owner),
			       .clock = clock,
			       .alarm.fire = ring,
			       .lock = MUTEX_INIT(RANK_NET),
			       .alarm_at = NEVER,
			       .settings = default_settings };
	ref_init(&ns->ref);
	if (clock)
		memcpy(ns->key, clock->key, sizeof ns->key);
	return loopback_create(ns) == 0 ? MOVE(ns) : NULL;
}

struct net_ns *net_ns_new(struct account *account, struct user_ns *owner, bool loopback_up)
{
	OWNED(net_ns) ns = net_ns_new_with_clock(account, owner, NULL);
	if (!ns || (loopback_up && interface_set_up(ns->loopback, true) < 0))
		return NULL;
	return MOVE(ns);
}

struct net_ns *net_ns_get(struct net_ns *ns)
{
	ref_get(&ns->ref);
	return ns;
}

static void empty(struct net_ns *ns)
{
	NET_GUARD(ns);
	tcp_forget_orphans(ns);
	ip_forget_fragments(ns);
}

void net_ns_put(struct net_ns *ns)
{
	if (!ref_put(&ns->ref))
		return;

	empty(ns);
	timer_cancel(&ns->alarm);
	interfaces_free(ns);
	user_ns_put(ns->owner);
	mem_free(ns->settings.reserved_ports);
	mem_free(ns);
}

static size_t undelivered_bytes(struct net_ns *ns, bool all_will_close)
{
	NET_GUARD(ns);
	return tcp_undelivered_bytes(ns, all_will_close);
}

// A routed relay serves one program, whose data the host would have gone on sending. A container's
// link goes when it does, and other members of its pod may keep the namespace busy.
size_t net_ns_flush(struct net_ns *ns, const atomic_bool *hurried)
{
	busy_poll_pause(); // which sends the frames that a busy link has gathered
	bool is_routed = ns->relay && !ns->is_beside_host;
	size_t least = SIZE_MAX, left;
	for (int64_t steps = 0, stalled = 0; (left = undelivered_bytes(ns, is_routed)); steps++) {
		stalled = left < least ? 0 : stalled + 1;
		least = MIN(least, left);
		bool hurries = *hurried || !is_routed;
		if (stalled > FLUSH_PATIENCE ||
		    (hurries && (stalled > HURRIED_PATIENCE || steps > HURRIED_STEPS_MAX)))
			break;
		_Atomic uint32_t never_woken = 0;
		host_futex_wait(&never_woken, 0, deadline_after(FLUSH_STEP), false);
	}
	return left;
}

struct user_ns *net_ns_owner(const struct net_ns *ns)
{
	return ns->owner;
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

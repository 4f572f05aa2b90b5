// Descriptors that are kept after the last close, in case the file is opened again.
//
// The newest IDLE_FOR_GOOD stay, and the rest go after about three seconds. Two kinds are always
// short-lived: those that can write, and those of a shared export, which would otherwise keep the
// space of a file that the host has removed.
#include "fs/goferfs/node.h"

// Half of the lowest descriptor limit in common use.
enum { IDLE_FOR_GOOD = 512 };
enum { HEADROOM = 64 }; // for requests that are under way, and for new tasks
enum { ROUNDS_KEPT = 2 };
#define ROUND SECOND

static size_t idle_max = IDLE_FOR_GOOD;

// Under nodes_lock.
static struct list idle; // of node.idle_node, oldest first
static size_t idle_count, short_lived_count;
static unsigned round_now;

static atomic_bool sweeping;

void goferfs_allow_descriptors(size_t count)
{
	idle_max = count;
}

static bool is_short_lived(const struct node *node)
{
	return !goferfs_of(node)->cached || node->writer;
}

void idle_leave_locked(struct node *node)
{
	idle_count -= node->idle_node.linked;
	short_lived_count -= node->idle_node.linked && is_short_lived(node);
	list_remove(&idle, &node->idle_node);
}

static struct host_file *evict_locked(struct node *node)
{
	if (!node || !node->idle_node.linked)
		return NULL;
	idle_leave_locked(node);
	return node->reader ? MOVE(node->reader) : MOVE(node->writer);
}

static struct node *oldest_locked(void)
{
	return LIST_FIRST_ITEM(&idle, struct node, idle_node);
}

struct host_file *idle_enter_locked(struct node *node)
{
	idle_leave_locked(node);
	list_append(&idle, &node->idle_node);
	node->idle_round = round_now;
	short_lived_count += is_short_lived(node);
	return ++idle_count > idle_max ? evict_locked(oldest_locked()) : NULL;
}

void node_close_idle(struct node *node)
{
	OWNED(host_file) evicted = NULL;
	GUARD(&nodes_lock);
	evicted = evict_locked(node);
}

static bool close_oldest(void)
{
	OWNED(host_file) evicted = NULL;
	GUARD(&nodes_lock);
	evicted = evict_locked(oldest_locked());
	return evicted;
}

bool close_idle_descriptors(void)
{
	size_t closed = 0;
	while (closed < idle_max && close_oldest())
		closed++;
	return closed;
}

// The host gives out the lowest free number, and idle_max is half of the table.
void idle_give_way_to(hostfd fd)
{
	if (fd.raw >= 0 && (size_t)fd.raw + HEADROOM >= 2 * idle_max)
		close_idle_descriptors();
}

static bool has_surplus(void)
{
	return READ_ONCE(short_lived_count) || READ_ONCE(idle_count) > IDLE_FOR_GOOD;
}

static bool oldest_has_expired(void)
{
	GUARD(&nodes_lock);
	return has_surplus() && round_now - oldest_locked()->idle_round > ROUNDS_KEPT;
}

// False once the sweeper is to end.
static bool begin_round(void)
{
	GUARD(&nodes_lock);
	round_now++;
	sweeping = has_surplus();
	return has_surplus();
}

// A thread of its own, since the last close of a removed file can take long.
static void *sweep(void *unused)
{
	while (begin_round()) {
		while (oldest_has_expired())
			close_oldest();
		_Atomic uint32_t never = 0;
		host_futex_wait(&never, 0, deadline_after(ROUND), false);
	}
	return NULL;
}

void idle_sweep_later(void)
{
	if (sweeping || !has_surplus() || atomic_exchange(&sweeping, true) ||
	    host_thread_start(sweep, NULL) >= 0)
		return;
	sweeping = false;
	close_idle_descriptors();
}

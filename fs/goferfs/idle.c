// Descriptors that are kept after the last close, in case the file is opened again.
//
// The newest IDLE_FOR_GOOD stay, and the rest go after about three seconds. Two kinds are always
// short-lived: those that can write, and those of a shared export, which would otherwise keep the
// space of a file that the host has removed.
//
// Each shard of the nodes keeps its own part of them, so that opens and closes share no lock.
#include "fs/goferfs/node.h"

// Half of the lowest descriptor limit in common use.
enum { IDLE_FOR_GOOD = 512 };
enum { HEADROOM = 64 }; // for requests that are under way, and for new tasks
enum { ROUNDS_KEPT = 2 };
#define ROUND SECOND

enum { SHARDS = 16 };

static size_t idle_max = IDLE_FOR_GOOD;
static struct node_shard shards[SHARDS] = { [0 ... SHARDS - 1] = { MUTEX_INIT(RANK_GOFER_NODE) } };
#define FOR_EACH_SHARD(shard) \
	for (struct node_shard *shard = shards; shard < shards + SHARDS; shard++)

static atomic_uint round_now;
static atomic_bool sweeping;

void goferfs_allow_descriptors(size_t count)
{
	idle_max = count;
}

struct node_shard *shard_for_new_node(void)
{
	static atomic_uint dealt;
	return &shards[dealt++ % SHARDS];
}

// The host counts the descriptors that all of a user's sockets are carrying against the limit
// on open files, so a batch takes only a small part of that.
size_t idle_room(void)
{
	return idle_max / SHARDS / 4;
}

static bool is_short_lived(const struct node *node)
{
	return !goferfs_of(node)->cached || node->writer;
}

void idle_leave_locked(struct node *node)
{
	struct node_shard *shard = node->shard;
	shard->idle_count -= node->idle_node.linked;
	shard->short_lived_count -= node->idle_node.linked && is_short_lived(node);
	list_remove(&shard->idle, &node->idle_node);
}

static struct host_file *evict_locked(struct node *node)
{
	if (!node || !node->idle_node.linked)
		return NULL;
	idle_leave_locked(node);
	return node->reader ? MOVE(node->reader) : MOVE(node->writer);
}

static struct node *oldest_locked(const struct node_shard *shard)
{
	return LIST_FIRST_ITEM(&shard->idle, struct node, idle_node);
}

struct host_file *idle_enter_locked(struct node *node)
{
	struct node_shard *shard = node->shard;
	idle_leave_locked(node);
	list_append(&shard->idle, &node->idle_node);
	node->idle_round = round_now;
	shard->short_lived_count += is_short_lived(node);
	return ++shard->idle_count > MAX(idle_max / SHARDS, (size_t)1)
		       ? evict_locked(oldest_locked(shard))
		       : NULL;
}

void node_close_idle(struct node *node)
{
	OWNED(host_file) evicted = NULL;
	GUARD(node_lock(node));
	evicted = evict_locked(node);
}

static bool close_oldest(struct node_shard *shard)
{
	OWNED(host_file) evicted = NULL;
	GUARD(&shard->lock);
	evicted = evict_locked(oldest_locked(shard));
	return evicted;
}

bool close_idle_descriptors(void)
{
	bool has_closed = false;
	FOR_EACH_SHARD(shard)
		for (size_t left = READ_ONCE(shard->idle_count); left && close_oldest(shard);
		     left--)
			has_closed = true;
	return has_closed;
}

// The host gives out the lowest free number, and idle_max is half of the table.
void idle_give_way_to(hostfd fd)
{
	if (fd.raw >= 0 && (size_t)fd.raw + HEADROOM >= 2 * idle_max)
		close_idle_descriptors();
}

static bool has_surplus(const struct node_shard *shard)
{
	return READ_ONCE(shard->short_lived_count) ||
	       READ_ONCE(shard->idle_count) > IDLE_FOR_GOOD / SHARDS;
}

static bool oldest_has_expired(struct node_shard *shard)
{
	GUARD(&shard->lock);
	return has_surplus(shard) && round_now - oldest_locked(shard)->idle_round > ROUNDS_KEPT;
}

// False once the sweeper is to end. Whoever adds to a shard after we have looked starts another.
static bool begin_round(void)
{
	round_now++;
	sweeping = false;
	FOR_EACH_SHARD(shard) {
		GUARD(&shard->lock);
		if (has_surplus(shard))
			return !atomic_exchange(&sweeping, true);
	}
	return false;
}

// A thread of its own, since the last close of a removed file can take long.
static void *sweep(void *unused)
{
	while (begin_round()) {
		FOR_EACH_SHARD(shard)
			while (oldest_has_expired(shard))
				close_oldest(shard);
		_Atomic uint32_t never = 0;
		host_futex_wait(&never, 0, deadline_after(ROUND), false);
	}
	return NULL;
}

void idle_sweep_later(const struct node *node)
{
	if (sweeping || !has_surplus(node->shard) || atomic_exchange(&sweeping, true) ||
	    host_thread_start(sweep, NULL) >= 0)
		return;
	sweeping = false;
	close_idle_descriptors();
}

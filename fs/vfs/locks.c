// Record locks and flocks: who conflicts with whom, and waiting.
//
// Trust:   an inode has at most LOCKS_MAX locks, since each request looks at all of them.
// Linux:   as fcntl(2) and flock(2). Waiters are not served in order.

#include <inttypes.h>
#include <sys/sysmacros.h>

#include "base/text.h"
#include "fs/vfs/held_locks.h"
#include "fs/vfs/revoke.h"

enum { LOCKS_MAX = 16384, DEADLOCK_DEPTH_MAX = 10 };
// The host does not tell us when its own holder lets go.
#define HOST_RETRY_INTERVAL (10 * MILLISECOND)

struct blocked_owner {
	struct list_node node;
	const void *owner, *blocker;
	const struct inode_locks *locks;
};

struct mutex locks_lock = MUTEX_INIT(RANK_FILE_STATE);
static struct list locked_inodes;
static struct list blocked_owners;

struct inode_locks *locks_of(struct inode *inode, struct account *account)
{
	GUARD(&locks_lock);
	if (inode->locks)
		return inode->locks;
	struct inode_locks *locks = NEW(account, struct inode_locks);
	if (!locks)
		return NULL;
	waitq_init(&locks->released);
	mutex_init(&locks->changing, RANK_INODE);
	locks->inode = inode;
	inode->locks = locks;
	inode_revoke_delegations(inode); // a close may now release a lock
	if (!inode_is_dir(inode))
		view_revoke(inode, REVOKE_ALL, NULL);
	return locks;
}

void held_add_locked(struct inode_locks *locks, struct held_lock *fresh)
{
	struct list_node *next = locks->held.first;
	while (next && container_of(next, struct held_lock, node)->lock.first <= fresh->lock.first)
		next = next->next;
	list_insert(&locks->held, next, &fresh->node);
	if (locks->count++ == 0)
		list_append(&locked_inodes, &locks->node);
}

void held_remove_locked(struct inode_locks *locks, struct held_lock *held)
{
	list_remove(&locks->held, &held->node);
	if (--locks->count == 0)
		list_remove(&locked_inodes, &locks->node);
	mem_free(held);
	waitq_wake(&locks->released, POLLIN);
}

static bool same_family(const struct file_lock *a, const struct file_lock *b)
{
	return a->kind == b->kind || (lock_is_range(a) && lock_is_range(b));
}

static bool overlap(const struct file_lock *a, const struct file_lock *b)
{
	return a->first <= b->last && b->first <= a->last;
}

// Of several, Linux names the first one of the owner that came first.
static const struct file_lock *find_conflict_locked(struct inode_locks *locks,
						    const struct file_lock *wanted)
{
	if (wanted->type == F_UNLCK)
		return NULL;
	const struct held_lock *found = NULL;
	LIST_FOR_EACH(held, &locks->held, struct held_lock, node) {
		const struct file_lock *lock = &held->lock;
		if (same_family(lock, wanted) && lock->owner != wanted->owner &&
		    overlap(lock, wanted) && (lock->type == F_WRLCK || wanted->type == F_WRLCK) &&
		    (!found || held->arrival < found->arrival))
			found = held;
	}
	return found ? &found->lock : NULL;
}

// Cuts the owner's locks back around `wanted`, and joins it with those of its own type.
static long apply_locked(struct inode_locks *locks, struct account *account,
			 struct file_lock wanted)
{
	// Giving up everything needs no memory, and so cannot fail.
	bool adds = wanted.type != F_UNLCK;
	bool may_cut = wanted.last < INT64_MAX;
	SCRATCH struct held_lock *fresh = adds ? NEW(account, struct held_lock) : NULL;
	SCRATCH struct held_lock *tail = may_cut ? NEW(account, struct held_lock) : NULL;
	if ((adds && !fresh) || (may_cut && !tail))
		return -ENOLCK;
	bool has_tail = false, has_replaced = false;
	uint64_t arrival = ++locks->arrivals;
	LIST_FOR_EACH(held, &locks->held, struct held_lock, node) {
		struct file_lock *lock = &held->lock;
		if (lock->owner != wanted.owner || lock->kind != wanted.kind)
			continue;
		arrival = held->arrival;
		bool splits = lock->first < wanted.first && lock->last > wanted.last;
		if (splits && locks->count >= LOCKS_MAX)
			return -ENOLCK;
		if (lock->first - 1 > wanted.last || wanted.first - 1 > lock->last)
			continue;
		if (lock->type == wanted.type) {
			// Processes that share their descriptors are one owner. Linux extends its
			// lock.
			wanted.pid = has_replaced ? wanted.pid : lock->pid;
			has_replaced = true;
			wanted.first = MIN(wanted.first, lock->first);
			wanted.last = MAX(wanted.last, lock->last);
		} else if (!overlap(lock, &wanted)) {
			continue;
		} else if (tail && lock->last > wanted.last) {
			tail->lock = *lock;
			tail->arrival = arrival;
			tail->lock.first = wanted.last + 1;
			has_tail = true;
		}
		has_replaced |= lock->first >= wanted.first;
		if (lock->first < wanted.first)
			lock->last = wanted.first - 1;
		else
			held_remove_locked(locks, held);
	}
	if (has_tail)
		held_add_locked(locks, MOVE(tail));
	if (fresh) {
		fresh->lock = wanted;
		fresh->arrival = arrival;
		held_add_locked(locks, MOVE(fresh));
	}
	waitq_wake(&locks->released, POLLIN);
	return 0;
}

static void drop_all(struct inode_locks *locks, const void *owner, enum file_lock_kind kind)
{
	GUARD(&locks_lock);
	LIST_FOR_EACH(held, &locks->held, struct held_lock, node)
		if (held->lock.owner == owner && held->lock.kind == kind)
			held_remove_locked(locks, held);
}

static const void *blocker_of_locked(const void *owner)
{
	LIST_FOR_EACH(blocked, &blocked_owners, struct blocked_owner, node)
		if (blocked->owner == owner)
			return blocked->blocker;
	return NULL;
}

static bool would_deadlock_locked(const void *owner, const void *blocker)
{
	for (int depth = 0; blocker && blocker != owner && depth < DEADLOCK_DEPTH_MAX; depth++)
		blocker = blocker_of_locked(blocker);
	return blocker == owner;
}

// Gives -EAGAIN for a conflict with a guest, and notes `blocked` for the detection of deadlocks.
static long lock_check(struct inode_locks *locks, const struct file_lock *wanted,
		       struct blocked_owner *blocked)
{
	GUARD(&locks_lock);
	if (blocked)
		list_remove(&blocked_owners, &blocked->node);
	const struct file_lock *conflict = find_conflict_locked(locks, wanted);
	if (!conflict)
		return wanted->type != F_UNLCK && locks->count >= LOCKS_MAX ? -ENOLCK : 0;
	if (blocked && wanted->kind == FILE_LOCK_POSIX) {
		if (would_deadlock_locked(wanted->owner, conflict->owner))
			return -EDEADLK;
		*blocked = (struct blocked_owner){ .owner = wanted->owner,
						   .blocker = conflict->owner,
						   .locks = locks };
		list_append(&blocked_owners, &blocked->node);
	}
	return -EAGAIN;
}

static long lock_record(struct inode_locks *locks, struct account *account,
			const struct file_lock *wanted)
{
	GUARD(&locks_lock);
	// Whoever waited for this owner looks again, and until then waits for nobody.
	LIST_FOR_EACH(other, &blocked_owners, struct blocked_owner, node)
		if (other->blocker == wanted->owner && other->locks == locks)
			other->blocker = NULL;
	return apply_locked(locks, account, *wanted);
}

// Sets *polls if it is the host that refuses.
static long lock_try(struct inode_locks *locks, struct file *file, const struct file_lock *wanted,
		     struct blocked_owner *blocked, bool *polls)
{
	GUARD(&locks->changing);
	long checked = lock_check(locks, wanted, blocked);
	*polls = checked == 0;
	long result = checked ?: host_lock_acquire(locks, file, wanted);
	// Converting a flock gives up the old one first, even if the new one must wait.
	if (result < 0 && wanted->kind == FILE_LOCK_FLOCK)
		drop_all(locks, wanted->owner, FILE_LOCK_FLOCK);
	if (result == 0)
		result = lock_record(locks, file->account, wanted);
	host_lock_release(locks, wanted->first, wanted->last);
	return result;
}

long lock_set(struct file *file, const struct file_lock *wanted, bool wait)
{
	struct inode_locks *locks = locks_of(file->inode, file->account);
	if (!locks)
		return -ENOLCK;
	bool polls;
	long result = lock_try(locks, file, wanted, NULL, &polls);
	if (result != -EAGAIN || !wait)
		return result;
	bool excludes_all = wanted->kind == FILE_LOCK_FLOCK && wanted->type == F_WRLCK;
	WAITING_EXCLUSIVELY_IF(excludes_all, &locks->released, POLLIN);
	struct blocked_owner blocked = { 0 };
	while ((result = lock_try(locks, file, wanted, &blocked, &polls)) == -EAGAIN) {
		result = wait_interruptible(polls ? deadline_after(HOST_RETRY_INTERVAL) : NEVER);
		if (result == -ERESTARTSYS)
			break;
	}
	GUARD(&locks_lock);
	list_remove(&blocked_owners, &blocked.node);
	return result;
}

static const struct file_lock *find_own_locked(struct inode_locks *locks,
					       const struct file_lock *wanted)
{
	LIST_FOR_EACH(held, &locks->held, struct held_lock, node)
		if (same_family(&held->lock, wanted) && held->lock.owner == wanted->owner &&
		    overlap(&held->lock, wanted))
			return &held->lock;
	return NULL;
}

// A test for F_UNLCK asks for the owner's own lock.
static bool find_among_guests(struct inode_locks *locks, struct file_lock *wanted)
{
	GUARD(&locks_lock);
	const struct file_lock *found =
		(wanted->type == F_UNLCK ? find_own_locked : find_conflict_locked)(locks, wanted);
	if (found)
		*wanted = *found;
	return found;
}

long lock_test(struct file *file, struct file_lock *wanted)
{
	struct inode_locks *locks = locks_of(file->inode, file->account);
	if (!locks)
		return -ENOLCK;
	GUARD(&locks->changing);
	if (find_among_guests(locks, wanted) || wanted->type == F_UNLCK)
		return 0;
	return host_lock_test(locks, file, wanted);
}

void locks_release_owner(struct file *file, const void *owner)
{
	struct inode_locks *locks = file->inode->locks;
	if (likely(!locks))
		return;
	GUARD(&locks->changing);
	drop_all(locks, owner, FILE_LOCK_POSIX);
	host_lock_release(locks, 0, INT64_MAX);
}

void locks_release_file(struct file *file)
{
	struct inode_locks *locks = file->inode->locks;
	if (likely(!locks))
		return;
	GUARD(&locks->changing);
	drop_all(locks, file, FILE_LOCK_OFD);
	drop_all(locks, file, FILE_LOCK_FLOCK);
	drop_all(locks, file, FILE_LOCK_LEASE);
	host_lock_release(locks, 0, INT64_MAX);
}

static void held_show(const struct held_lock *held, const struct inode *inode, struct text *out)
{
	static const char *const kinds[] = { "POSIX  ADVISORY", "OFDLCK ADVISORY",
					     "FLOCK  ADVISORY", "LEASE  ACTIVE  " };
	const struct file_lock *lock = &held->lock;
	text_printf(out, "%s  %s %d %02x:%02x:%" PRIu64 " %ld ", kinds[lock->kind],
		    lock->type == F_WRLCK ? "WRITE" : "READ", lock->pid, major(inode->attr.dev),
		    minor(inode->attr.dev), inode->attr.ino, lock->first);
	if (lock->last == INT64_MAX)
		text_printf(out, "EOF\n");
	else
		text_printf(out, "%ld\n", lock->last);
}

void locks_show(struct text *out)
{
	GUARD(&locks_lock);
	size_t number = 0;
	LIST_FOR_EACH(locks, &locked_inodes, struct inode_locks, node)
		LIST_FOR_EACH(held, &locks->held, struct held_lock, node) {
			text_printf(out, "%zu: ", ++number);
			held_show(held, locks->inode, out);
		}
}

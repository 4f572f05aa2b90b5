// Trust:   an inode has at most LOCKS_MAX locks, since each request looks at all of them.
// Locking: locks_lock covers every list here. An inode's struct inode_locks stays until it goes.
// Linux:   as fcntl(2) and flock(2). Waiters are not served in order.
#include "fs/vfs/locks.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/sysmacros.h>

#include "base/text.h"

enum { LOCKS_MAX = 16384, DEADLOCK_DEPTH_MAX = 10 };
#define LEASE_BREAK_TIME (45 * SECOND)
// The host does not tell us when its own holder lets go.
#define HOST_RETRY_INTERVAL (10 * MILLISECOND)

struct inode_locks {
	struct list held; // by first byte
	size_t count;
	struct waitq released;
	struct list_node node; // in locked_inodes while `held` is not empty
	const struct inode *inode;
	// The host descriptors that hold all that the guest's owners hold together, or NULL.
	struct host_file *host_ranges, *host_flock;
};

struct held_lock {
	struct list_node node;
	struct file_lock lock;
	// For a lease that is being broken.
	int wanted_type;
	int64_t break_deadline;
};

struct blocked_owner {
	struct list_node node;
	const void *owner, *blocker;
	const struct inode_locks *locks;
};

static struct mutex locks_lock = MUTEX_INIT(RANK_FILE_STATE);
static struct list locked_inodes;
static struct list blocked_owners;

const struct filter_rule lock_rules[] = {
	ALLOW(fcntl, "repeat a guest's record lock on the host", PIN(1, F_OFD_SETLK)),
	ALLOW(fcntl, "find the host's record locks", PIN(1, F_OFD_GETLK)),
	ALLOW(flock, "repeat a guest's flock on the host", PIN(1, LOCK_SH | LOCK_NB)),
	ALLOW(flock, "repeat a guest's flock on the host", PIN(1, LOCK_EX | LOCK_NB)),
	ALLOW(flock, "give it up", PIN(1, LOCK_UN)),
	RULES_END,
};

static struct inode_locks *locks_of(struct inode *inode, struct account *account)
{
	GUARD(&locks_lock);
	if (inode->locks)
		return inode->locks;
	struct inode_locks *locks = NEW(account, struct inode_locks);
	if (!locks)
		return NULL;
	waitq_init(&locks->released);
	locks->inode = inode;
	inode->locks = locks;
	return locks;
}

static void held_add_locked(struct inode_locks *locks, struct held_lock *fresh)
{
	struct list_node *next = locks->held.first;
	while (next && container_of(next, struct held_lock, node)->lock.first <= fresh->lock.first)
		next = next->next;
	list_insert(&locks->held, next, &fresh->node);
	if (locks->count++ == 0)
		list_append(&locked_inodes, &locks->node);
}

static void held_remove_locked(struct inode_locks *locks, struct held_lock *held)
{
	list_remove(&locks->held, &held->node);
	if (--locks->count == 0)
		list_remove(&locked_inodes, &locks->node);
	mem_free(held);
	waitq_wake(&locks->released, WAIT_ANY_EVENT);
}

static bool same_family(const struct file_lock *a, const struct file_lock *b)
{
	return a->kind == b->kind || (a->kind <= FILE_LOCK_OFD && b->kind <= FILE_LOCK_OFD);
}

static bool overlap(const struct file_lock *a, const struct file_lock *b)
{
	return a->first <= b->last && b->first <= a->last;
}

static const struct file_lock *find_conflict_locked(struct inode_locks *locks,
						    const struct file_lock *wanted)
{
	if (wanted->type == F_UNLCK)
		return NULL;
	LIST_FOR_EACH(held, &locks->held, struct held_lock, node) {
		const struct file_lock *lock = &held->lock;
		if (same_family(lock, wanted) && lock->owner != wanted->owner &&
		    overlap(lock, wanted) && (lock->type == F_WRLCK || wanted->type == F_WRLCK))
			return lock;
	}
	return NULL;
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
	bool has_tail = false;
	LIST_FOR_EACH(held, &locks->held, struct held_lock, node) {
		struct file_lock *lock = &held->lock;
		bool splits = lock->first < wanted.first && lock->last > wanted.last;
		if (lock->owner == wanted.owner && lock->kind == wanted.kind && splits &&
		    locks->count >= LOCKS_MAX)
			return -ENOLCK;
		if (lock->owner != wanted.owner || lock->kind != wanted.kind ||
		    lock->first - 1 > wanted.last || wanted.first - 1 > lock->last)
			continue;
		if (lock->type == wanted.type) {
			wanted.first = MIN(wanted.first, lock->first);
			wanted.last = MAX(wanted.last, lock->last);
		} else if (!overlap(lock, &wanted)) {
			continue;
		} else if (tail && lock->last > wanted.last) {
			tail->lock = *lock;
			tail->lock.first = wanted.last + 1;
			has_tail = true;
		}
		if (lock->first < wanted.first)
			lock->last = wanted.first - 1;
		else
			held_remove_locked(locks, held);
	}
	if (has_tail)
		held_add_locked(locks, MOVE(tail));
	if (fresh) {
		fresh->lock = wanted;
		held_add_locked(locks, MOVE(fresh));
	}
	waitq_wake(&locks->released, WAIT_ANY_EVENT);
	return 0;
}

static struct host_file *host_of(struct file *file)
{
	return file->ops->host_for_locks ? file->ops->host_for_locks(file) : NULL;
}

static struct flock host_range(int type, off_t first, off_t last)
{
	return (struct flock){ (short)type, SEEK_SET, first,
			       last == INT64_MAX ? 0 : last - first + 1 };
}

static long host_set_range(const struct host_file *host, int type, off_t first, off_t last)
{
	struct flock range = host_range(type, first, last);
	return HOST(fcntl(host->fd.raw, F_OFD_SETLK, &range));
}

static bool is_range(const struct file_lock *lock)
{
	return lock->kind <= FILE_LOCK_OFD;
}

// A write lock needs a writable descriptor, so the read locks that we have move over to it.
static long host_move_ranges_locked(struct inode_locks *locks, struct host_file *to)
{
	LIST_FOR_EACH(held, &locks->held, struct held_lock, node) {
		if (is_range(&held->lock) &&
		    host_set_range(to, F_RDLCK, held->lock.first, held->lock.last) < 0) {
			host_set_range(to, F_UNLCK, 0, INT64_MAX);
			return -ENOLCK;
		}
	}
	OWNED(host_file) old = locks->host_ranges;
	host_set_range(old, F_UNLCK, 0, INT64_MAX);
	locks->host_ranges = host_file_get(to);
	return 0;
}

// Only -EAGAIN counts against us: a host filesystem without locks leaves them to the sandbox.
static long host_acquire_locked(struct inode_locks *locks, struct file *file,
				const struct file_lock *wanted)
{
	struct host_file *host = host_of(file);
	if (!host || wanted->type == F_UNLCK)
		return 0;
	struct host_file **holder = is_range(wanted) ? &locks->host_ranges : &locks->host_flock;
	if (!*holder)
		*holder = host_file_get(host);
	long result =
		is_range(wanted)
			? host_set_range(*holder, wanted->type, wanted->first, wanted->last)
			: HOST(flock((*holder)->fd.raw,
				     (wanted->type == F_WRLCK ? LOCK_EX : LOCK_SH) | LOCK_NB));
	if (result == -EBADF && is_range(wanted) && *holder != host) {
		TRY(host_move_ranges_locked(locks, host));
		result = host_set_range(host, wanted->type, wanted->first, wanted->last);
	}
	return result == -EAGAIN ? result : 0;
}

// Gives up on the host whatever no guest holds any more, of the flock and of these bytes.
static void host_release_locked(struct inode_locks *locks, off_t first, off_t last)
{
	if (likely(!locks->host_ranges && !locks->host_flock))
		return;
	bool has_range = false, has_flock = false, is_covered = false;
	LIST_FOR_EACH(held, &locks->held, struct held_lock, node) {
		const struct file_lock *lock = &held->lock;
		has_flock |= lock->kind == FILE_LOCK_FLOCK;
		has_range |= is_range(lock);
		if (!is_range(lock) || !locks->host_ranges || is_covered || lock->last < first ||
		    lock->first > last)
			continue;
		if (lock->first > first)
			host_set_range(locks->host_ranges, F_UNLCK, first, lock->first - 1);
		is_covered = lock->last >= last;
		first = is_covered ? first : lock->last + 1;
	}
	if (locks->host_ranges && !is_covered)
		host_set_range(locks->host_ranges, F_UNLCK, first, last);
	if (locks->host_flock && !has_flock)
		flock(locks->host_flock->fd.raw, LOCK_UN);
	OWNED(host_file) ranges = has_range ? NULL : MOVE(locks->host_ranges);
	OWNED(host_file) whole = has_flock ? NULL : MOVE(locks->host_flock);
}

static void drop_all_locked(struct inode_locks *locks, const void *owner, enum file_lock_kind kind)
{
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

// If it gives -EAGAIN, `blocked` has been noted for the detection of deadlocks.
static long lock_try(struct inode_locks *locks, struct file *file, const struct file_lock *wanted,
		     struct blocked_owner *blocked)
{
	GUARD(&locks_lock);
	if (blocked)
		list_remove(&blocked_owners, &blocked->node);
	const struct file_lock *conflict = find_conflict_locked(locks, wanted);
	if (!conflict && wanted->type != F_UNLCK && locks->count >= LOCKS_MAX)
		return -ENOLCK;
	long result = conflict ? -EAGAIN : host_acquire_locked(locks, file, wanted);
	// Converting a flock gives up the old one first, even if the new one must wait.
	if (result == -EAGAIN && wanted->kind == FILE_LOCK_FLOCK)
		drop_all_locked(locks, wanted->owner, FILE_LOCK_FLOCK);
	if (result == 0) {
		// Whoever waited for this owner looks again, and until then waits for nobody.
		LIST_FOR_EACH(other, &blocked_owners, struct blocked_owner, node)
			if (other->blocker == wanted->owner && other->locks == locks)
				other->blocker = NULL;
		result = apply_locked(locks, file->account, *wanted);
	}
	host_release_locked(locks, wanted->first, wanted->last);
	if (conflict && blocked && wanted->kind == FILE_LOCK_POSIX) {
		if (would_deadlock_locked(wanted->owner, conflict->owner))
			return -EDEADLK;
		*blocked = (struct blocked_owner){ .owner = wanted->owner,
						   .blocker = conflict->owner,
						   .locks = locks };
		list_append(&blocked_owners, &blocked->node);
	}
	return result;
}

long lock_set(struct file *file, const struct file_lock *wanted, bool wait)
{
	struct inode_locks *locks = locks_of(file->inode, file->account);
	if (!locks)
		return -ENOLCK;
	long result = lock_try(locks, file, wanted, NULL);
	if (result != -EAGAIN || !wait)
		return result;
	WAITING_ON(&locks->released, WAIT_ANY_EVENT);
	struct blocked_owner blocked = { 0 };
	while ((result = lock_try(locks, file, wanted, &blocked)) == -EAGAIN) {
		result = wait_interruptible(host_of(file) ? deadline_after(HOST_RETRY_INTERVAL)
							  : NEVER);
		if (result == -ERESTARTSYS)
			break;
	}
	GUARD(&locks_lock);
	list_remove(&blocked_owners, &blocked.node);
	return result;
}

// A holder outside the sandbox has no pid that means anything here.
static void host_test_locked(struct inode_locks *locks, struct file *file, struct file_lock *wanted)
{
	const struct host_file *host =
		locks && locks->host_ranges ? locks->host_ranges : host_of(file);
	struct flock range = host_range(wanted->type, wanted->first, wanted->last);
	wanted->type = F_UNLCK;
	if (host && fcntl(host->fd.raw, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK)
		*wanted = (struct file_lock){ FILE_LOCK_OFD, range.l_type, .first = range.l_start,
					      range.l_len ? range.l_start + range.l_len - 1
							  : INT64_MAX };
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
void lock_test(struct file *file, struct file_lock *wanted)
{
	GUARD(&locks_lock);
	struct inode_locks *locks = file->inode->locks;
	bool own = wanted->type == F_UNLCK;
	const struct file_lock *found =
		locks ? (own ? find_own_locked : find_conflict_locked)(locks, wanted) : NULL;
	if (found)
		*wanted = *found;
	else if (!own)
		host_test_locked(locks, file, wanted);
}

void locks_release_owner(struct file *file, const void *owner)
{
	if (likely(!file->inode->locks))
		return;
	GUARD(&locks_lock);
	drop_all_locked(file->inode->locks, owner, FILE_LOCK_POSIX);
	host_release_locked(file->inode->locks, 0, INT64_MAX);
}

void locks_release_file(struct file *file)
{
	struct inode_locks *locks = file->inode->locks;
	if (likely(!locks))
		return;
	GUARD(&locks_lock);
	LIST_FOR_EACH(held, &locks->held, struct held_lock, node)
		if (held->lock.owner == file)
			held_remove_locked(locks, held);
	host_release_locked(locks, 0, INT64_MAX);
}

static struct held_lock *lease_of_locked(struct inode_locks *locks, const struct file *file)
{
	LIST_FOR_EACH(held, &locks->held, struct held_lock, node)
		if (held->lock.kind == FILE_LOCK_LEASE && held->lock.owner == file)
			return held;
	return NULL;
}

static bool lease_is_possible_locked(struct inode_locks *locks, const struct file *file, int type)
{
	const struct inode *inode = file->inode;
	int own_writers = file->counted && file->writable;
	int own_readers = file->counted && !file->writable;
	if (type == F_RDLCK ? inode->writers > 0
			    : inode->writers != own_writers || inode->readers != own_readers)
		return false;
	LIST_FOR_EACH(held, &locks->held, struct held_lock, node)
		if (held->lock.kind == FILE_LOCK_LEASE && held->lock.owner != file &&
		    (type == F_WRLCK || held->wanted_type == F_UNLCK))
			return false;
	return true;
}

long lease_set(struct file *file, int type, pid_t pid)
{
	struct inode_locks *locks = locks_of(file->inode, file->account);
	SCRATCH struct held_lock *fresh = NEW(file->account, struct held_lock);
	if (!locks || !fresh)
		return -ENOMEM;
	GUARD(&locks_lock);
	struct held_lock *old = lease_of_locked(locks, file);
	if (type == F_UNLCK ? !old : !lease_is_possible_locked(locks, file, type))
		return -EAGAIN;
	if (old)
		held_remove_locked(locks, old);
	if (type != F_UNLCK) {
		fresh->lock = (struct file_lock){ FILE_LOCK_LEASE, type, file, pid, 0, INT64_MAX };
		fresh->wanted_type = type;
		held_add_locked(locks, MOVE(fresh));
	}
	return 0;
}

int lease_get(struct file *file)
{
	GUARD(&locks_lock);
	struct inode_locks *locks = file->inode->locks;
	struct held_lock *lease = locks ? lease_of_locked(locks, file) : NULL;
	return lease ? lease->wanted_type : F_UNLCK;
}

// Tells the holders of leases in the way. Gives when the first runs out of time; 0 if there is
// none.
static int64_t leases_recall(struct inode_locks *locks, bool for_writing)
{
	GUARD(&locks_lock);
	int64_t deadline = 0;
	int needed = for_writing ? F_UNLCK : F_RDLCK;
	LIST_FOR_EACH(held, &locks->held, struct held_lock, node) {
		if (held->lock.kind != FILE_LOCK_LEASE || held->lock.type == needed)
			continue;
		if (held->wanted_type != needed && held->wanted_type != F_UNLCK) {
			held->wanted_type = needed;
			held->break_deadline = deadline_after(LEASE_BREAK_TIME);
			struct file_owner *owner = ((const struct file *)held->lock.owner)->owner;
			owner->notify(owner, POLL_MSG);
		}
		if (held->break_deadline > clock_now())
			deadline = deadline ? MIN(deadline, held->break_deadline)
					    : held->break_deadline;
		else if (held->wanted_type == F_UNLCK)
			held_remove_locked(locks, held);
		else
			held->lock.type = F_RDLCK;
	}
	return deadline;
}

long leases_break(struct inode *inode, int open_flags)
{
	struct inode_locks *locks = inode->locks;
	if (likely(!locks))
		return 0;
	bool for_writing = (open_flags & O_ACCMODE) != O_RDONLY;
	WAITING_ON(&locks->released, WAIT_ANY_EVENT);
	for (int64_t deadline; (deadline = leases_recall(locks, for_writing));) {
		if (open_flags & O_NONBLOCK)
			return -EWOULDBLOCK;
		if (wait_interruptible(deadline) == -ERESTARTSYS)
			return -ERESTARTSYS;
	}
	return 0;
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

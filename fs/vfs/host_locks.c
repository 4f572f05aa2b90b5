// Repeating a guest's locks on the host, for a file that is shared with it.
#include <sys/file.h>

#include "fs/vfs/held_locks.h"

const struct filter_rule lock_rules[] = {
	ALLOW(fcntl, "repeat a guest's record lock on the host", PIN(1, F_OFD_SETLK)),
	ALLOW(fcntl, "find the host's record locks", PIN(1, F_OFD_GETLK)),
	ALLOW(flock, "repeat a guest's flock on the host", PIN(1, LOCK_SH | LOCK_NB)),
	ALLOW(flock, "repeat a guest's flock on the host", PIN(1, LOCK_EX | LOCK_NB)),
	ALLOW(flock, "give it up", PIN(1, LOCK_UN)),
	RULES_END,
};

struct host_file *host_for_locks(struct file *file)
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

// A write lock needs a writable descriptor, so the read locks that we have move over to it.
static long host_move_ranges_locked(struct inode_locks *locks, struct host_file *to)
{
	LIST_FOR_EACH(held, &locks->held, struct held_lock, node) {
		if (lock_is_range(&held->lock) &&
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

// Only -EAGAIN is a conflict. If the host's filesystem has no locks, they hold within the sandbox.
long host_lock_acquire_locked(struct inode_locks *locks, struct file *file,
			      const struct file_lock *wanted)
{
	struct host_file *host = host_for_locks(file);
	if (!host || wanted->type == F_UNLCK)
		return 0;
	struct host_file **holder =
		lock_is_range(wanted) ? &locks->host_ranges : &locks->host_flock;
	if (!*holder)
		*holder = host_file_get(host);
	long result =
		lock_is_range(wanted)
			? host_set_range(*holder, wanted->type, wanted->first, wanted->last)
			: HOST(flock((*holder)->fd.raw,
				     (wanted->type == F_WRLCK ? LOCK_EX : LOCK_SH) | LOCK_NB));
	if (result == -EBADF && lock_is_range(wanted) && *holder != host) {
		TRY(host_move_ranges_locked(locks, host));
		result = host_set_range(host, wanted->type, wanted->first, wanted->last);
	}
	return result == -EAGAIN ? result : 0;
}

// Releases the host's flock, and its locks on these bytes, unless a guest still holds them.
void host_lock_release_locked(struct inode_locks *locks, off_t first, off_t last)
{
	if (likely(!locks->host_ranges && !locks->host_flock))
		return;
	bool has_range = false, has_flock = false, is_covered = false;
	LIST_FOR_EACH(held, &locks->held, struct held_lock, node) {
		const struct file_lock *lock = &held->lock;
		has_flock |= lock->kind == FILE_LOCK_FLOCK;
		has_range |= lock_is_range(lock);
		if (!lock_is_range(lock) || !locks->host_ranges || is_covered ||
		    lock->last < first || lock->first > last)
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

// A holder outside the sandbox has no pid that means anything here.
void host_lock_test_locked(struct inode_locks *locks, struct file *file, struct file_lock *wanted)
{
	const struct host_file *host =
		locks && locks->host_ranges ? locks->host_ranges : host_for_locks(file);
	struct flock range = host_range(wanted->type, wanted->first, wanted->last);
	wanted->type = F_UNLCK;
	if (host && fcntl(host->fd.raw, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK)
		*wanted = (struct file_lock){ FILE_LOCK_OFD, range.l_type, .first = range.l_start,
					      range.l_len ? range.l_start + range.l_len - 1
							  : INT64_MAX };
}

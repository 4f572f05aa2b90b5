// Leases: locks whose holder is told, and given time, when someone else opens the file.
#include <signal.h>

#include "fs/vfs/held_locks.h"

#define LEASE_BREAK_TIME (45 * SECOND)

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

// Repeating a guest's locks on the host, wherever the file is the host's.
//
// Theory of operation
//
// locks.c settles conflicts between guests. The host sees one owner for each inode, which holds all
// that they hold together: a descriptor for the record locks, and one for the flock. We have no
// descriptor for a directory, so its filesystem takes that flock.
//
// Under an overlay the guest only ever reads the host's file, so each of its locks is a read lock
// there. It keeps the host's writers out, and not readers or other overlays, which cannot see the
// guest's writes. Once the file has been copied up, new locks stay in the sandbox.
#include <sys/file.h>

#include "base/host_epoch.h"
#include "fs/vfs/held_locks.h"

const struct filter_rule lock_rules[] = {
	ALLOW(fcntl, "repeat a guest's record lock on the host", PIN(1, F_OFD_SETLK)),
	ALLOW(fcntl, "find the host's record locks", PIN(1, F_OFD_GETLK)),
	ALLOW(flock, "repeat a guest's flock on the host", PIN(1, LOCK_SH | LOCK_NB)),
	ALLOW(flock, "repeat a guest's flock on the host", PIN(1, LOCK_EX | LOCK_NB)),
	ALLOW(flock, "give it up", PIN(1, LOCK_UN)),
	RULES_END,
};

// Where a file's locks are repeated. Both pointers are NULL if nowhere.
struct host_side {
	struct host_file *file;
	struct inode *directory;
	bool only_reads;
};

static void host_side_free(struct host_side *side)
{
	host_file_putp(&side->file);
	inode_putp(&side->directory);
}
#define HOST_SIDE(name) CLEANUP(host_side_free) struct host_side name = { NULL }

static long host_side_find(struct file *file, struct host_side *out)
{
	struct inode *inode = file->inode;
	out->only_reads = inode->ops->lower_for_locks;
	OWNED(inode) source = inode_get(inode);
	while (source && source->ops->lower_for_locks) {
		OWNED(inode) above = source;
		source = above->ops->lower_for_locks(above);
	}
	if (source && inode_is_dir(source) && source->ops->flock)
		out->directory = MOVE(source);
	if (!source || inode_type(source) != S_IFREG)
		return 0;
	OWNED(file) lower = NULL;
	if (out->only_reads) {
		long result = file_open_layer(file->account, file->cred, source, O_RDONLY, &lower);
		// Then the guest cannot read the host's file either.
		if (result == -ESTALE || result == -EACCES)
			return 0;
		TRY(result);
		file = lower;
	}
	struct host_file *host = file->ops->host_for_locks ? file->ops->host_for_locks(file) : NULL;
	out->file = host ? host_file_get(host) : NULL;
	return 0;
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
static long host_move_ranges(struct inode_locks *locks, struct host_file *to)
{
	GUARD(&locks_lock);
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

static long host_take_range(struct inode_locks *locks, struct host_file *host, int type,
			    const struct file_lock *wanted)
{
	if (!locks->host_ranges)
		locks->host_ranges = host_file_get(host);
	long result = host_set_range(locks->host_ranges, type, wanted->first, wanted->last);
	if (result == -EBADF && locks->host_ranges != host)
		result = host_move_ranges(locks, host)
				 ?: host_set_range(host, type, wanted->first, wanted->last);
	return result == -EACCES ? -EAGAIN : result; // as some filesystems report a conflict
}

// Whoever had the lock before may have changed any file.
static void end_epoch_if(const bool *is_hosts)
{
	if (*is_hosts)
		host_epoch_end();
}

long host_lock_acquire(struct inode_locks *locks, struct file *file, const struct file_lock *wanted)
{
	if (wanted->type == F_UNLCK)
		return 0;
	HOST_SIDE(side);
	TRY(host_side_find(file, &side));
	CLEANUP(end_epoch_if) bool is_hosts = side.file || side.directory;
	int type = side.only_reads ? F_RDLCK : wanted->type;
	// Nobody can have a write lock on a directory's bytes, so a read lock there decides
	// nothing.
	if (lock_is_range(wanted))
		return side.file ? host_take_range(locks, side.file, type, wanted) : 0;
	if (side.directory) {
		if (!locks->host_directory)
			locks->host_directory = MOVE(side.directory);
		return locks->host_directory->ops->flock(locks->host_directory, (uintptr_t)locks,
							 type);
	}
	if (!side.file)
		return 0;
	if (!locks->host_flock)
		locks->host_flock = MOVE(side.file);
	return HOST(
		flock(locks->host_flock->fd.raw, (type == F_WRLCK ? LOCK_EX : LOCK_SH) | LOCK_NB));
}

static void release_ranges(struct inode_locks *locks, off_t first, off_t last)
{
	OWNED(host_file) unused = NULL;
	GUARD(&locks_lock);
	bool has_range = false, is_covered = false;
	LIST_FOR_EACH(held, &locks->held, struct held_lock, node) {
		const struct file_lock *lock = &held->lock;
		has_range |= lock_is_range(lock);
		if (!lock_is_range(lock) || is_covered || lock->last < first || lock->first > last)
			continue;
		if (lock->first > first)
			host_set_range(locks->host_ranges, F_UNLCK, first, lock->first - 1);
		is_covered = lock->last >= last;
		first = is_covered ? first : lock->last + 1;
	}
	if (!is_covered)
		host_set_range(locks->host_ranges, F_UNLCK, first, last);
	if (!has_range)
		unused = MOVE(locks->host_ranges);
}

static bool has_flock(struct inode_locks *locks)
{
	GUARD(&locks_lock);
	LIST_FOR_EACH(held, &locks->held, struct held_lock, node)
		if (held->lock.kind == FILE_LOCK_FLOCK)
			return true;
	return false;
}

void host_lock_release(struct inode_locks *locks, off_t first, off_t last)
{
	if (locks->host_ranges)
		release_ranges(locks, first, last);
	if ((!locks->host_flock && !locks->host_directory) || has_flock(locks))
		return;
	OWNED(host_file) host = MOVE(locks->host_flock);
	OWNED(inode) directory = MOVE(locks->host_directory);
	if (host)
		flock(host->fd.raw, LOCK_UN);
	if (directory)
		IGNORE(directory->ops->flock(directory, (uintptr_t)locks, F_UNLCK));
}

// A holder outside the sandbox has no pid that means anything here.
long host_lock_test(struct inode_locks *locks, struct file *file, struct file_lock *wanted)
{
	HOST_SIDE(side);
	TRY(host_side_find(file, &side));
	struct flock range =
		host_range(side.only_reads ? F_RDLCK : wanted->type, wanted->first, wanted->last);
	wanted->type = F_UNLCK;
	if (!side.file)
		return 0;
	TRY(HOST(fcntl((locks->host_ranges ?: side.file)->fd.raw, F_OFD_GETLK, &range)));
	if (range.l_type != F_UNLCK)
		*wanted = (struct file_lock){ FILE_LOCK_OFD, range.l_type, .first = range.l_start,
					      range.l_len ? range.l_start + range.l_len - 1
							  : INT64_MAX };
	return 0;
}

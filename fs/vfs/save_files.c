// Open files and nameless inodes in a snapshot.
#include <stdarg.h>
#include <stdio.h>

#include "fs/vfs/held_locks.h"
#include "fs/vfs/internal.h"
#include "fs/vfs/snapshot.h"

long snapshot_attr(struct snapshot *s, struct attr *attr)
{
	TRY(SNAP(s, attr->mode, attr->uid, attr->gid, attr->rdev, attr->ino));
	if (s->version >= 2)
		TRY(SNAP(s, attr->flags));
	TRY(SNAP_CHECK(s, !(attr->mode & ~(S_IFMT | ALLPERMS)) && !(attr->flags & ~INODE_FLAGS)));
	struct timespec *times[] = { &attr->atime, &attr->mtime, &attr->ctime, &attr->btime };
	for (size_t i = 0; i < ARRAY_SIZE(times); i++) {
		TRY(SNAP(s, times[i]->tv_sec, times[i]->tv_nsec));
		TRY(SNAP_CHECK(s, times[i]->tv_nsec >= 0 && times[i]->tv_nsec < SECOND));
	}
	return 0;
}

static long finish_inode(struct snapshot *s, void *object)
{
	struct inode *inode = object;
	TRY(SNAP(s, inode->removed, inode->linkable));
	return s->version >= 2 ? SNAP(s, inode->write_hint) : 0;
}

DEFINE_SNAPSHOT_KIND(inode, .finish = finish_inode);

long snapshot_inode_in(struct snapshot *s, struct inode *dir, struct inode **inode)
{
	const struct snapshot_kind *kind = s->loading ? &inode_kind : (*inode)->ops->saved_as;
	if (!kind)
		return snapshot_refuse(s, "a part of a %s filesystem that has no name any more",
				       (*inode)->fs->ops->name);
	return snapshot_object(s, kind, inode, dir);
}

long snapshot_file_fields(struct snapshot *s, void **object)
{
	struct file *file = *object;
	struct path path = file ? file->path : (struct path){ NULL };
	struct cred *cred = file ? file->cred : NULL;
	int flags = file ? file->flags : 0;
	TRY(snapshot_path(s, &path));
	TRY(snapshot_object(s, &cred_kind, &cred, NULL));
	TRY(SNAP(s, flags));
	TRY(SNAP_CHECK(s, !(flags & (~OPEN_FLAGS_KNOWN | O_CREAT | O_TRUNC))));
	file = *object = file ?: file_new(s->account, cred, &path, flags);
	if (!file)
		return -ENOMEM;
	TRY(SNAP(s, file->pos) ?: s->version >= 2 ? SNAP(s, file->denied) : 0);
	return SNAP_CHECK(s, file->pos >= 0);
}

long refuse_file(struct snapshot *s, const struct file *file, const char *format, ...)
{
	char name[ABI_PATH_MAX], why[SNAPSHOT_REASON_MAX];
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(why, sizeof why, format, arguments);
	va_end(arguments);
	bool is_shown = path_to_text(&file->path, NULL, name) >= 0;
	return snapshot_refuse(s, "%s %s", is_shown ? name : file->path.dentry->name, why);
}

static long code_position(struct snapshot *s, struct file *file)
{
	if (s->version < 2 || !TRY(snapshot_flag(s, file->ops->code_position)))
		return 0;
	return file->ops->code_position ? file->ops->code_position(s, file)
					: refuse_file(s, file, "is no longer the host's directory");
}

static long code_reopened(struct snapshot *s, void **object, void *context)
{
	TRY(snapshot_file_fields(s, object));
	struct file *file = *object;
	bool counted = file->counted, denies_write = file->denies_write;
	TRY(SNAP(s, counted, denies_write));
	if (file->flags & O_PATH)
		return 0;
	if (!s->loading)
		return code_position(s, file);
	TRY(SNAP_CHECK(s, inode_type(file->inode) != S_IFIFO)); // whose open would wait
	long result = file_open_again(file, counted);
	if (result < 0)
		return refuse_file(s, file, "cannot be opened again: %s", strerrordesc_np(-result));
	if (denies_write && file->inode->writers <= 0) {
		file->inode->writers--;
		file->denies_write = true;
	}
	return code_position(s, file);
}

const struct snapshot_kind reopened_kind = { "reopened", &file_kind, code_reopened };

DEFINE_SNAPSHOT_KIND(file);

long snapshot_file(struct snapshot *s, struct file **file)
{
	if (s->loading)
		return snapshot_object(s, &file_kind, file, NULL);
	const struct file *open = *file;
	mode_t type = inode_type(open->inode);
	bool has_name = (type == S_IFREG || type == S_IFDIR) && open->path.mount->root;
	const struct snapshot_kind *kind = open->ops->saved_as;
	if (!kind && !has_name && !(open->flags & O_PATH))
		return refuse_file(s, open, "is open, and that kind of file cannot be saved");
	return snapshot_object(s, kind ?: &reopened_kind, file, NULL);
}

static long code_lock(struct snapshot *s, struct held_lock *held)
{
	struct file_lock *lock = &held->lock;
	TRY(SNAP(s, lock->kind, lock->type, lock->pid, lock->first, lock->last, held->wanted_type,
		 held->break_deadline));
	return SNAP_CHECK(s, lock->kind <= FILE_LOCK_LEASE && lock->first >= 0 &&
				     lock->first <= lock->last &&
				     (lock->type == F_RDLCK || lock->type == F_WRLCK));
}

static long load_lease(struct file *file, const struct held_lock *saved)
{
	struct inode_locks *locks = locks_of(file->inode, file->account);
	struct held_lock *lease = locks ? mem_dup(file->account, saved, sizeof *saved) : NULL;
	if (!lease)
		return -ENOMEM;
	GUARD(&locks_lock);
	held_add_locked(locks, lease);
	return 0;
}

static long save_locks(struct snapshot *s, struct file *file, const void *owner)
{
	GUARD(&locks_lock);
	LIST_FOR_EACH(held, &file->inode->locks->held, struct held_lock, node) {
		bool fits = owner == file ||
			    (held->lock.type == F_RDLCK ? file->readable : file->writable);
		if (held->lock.owner == owner && fits)
			TRY(snapshot_flag(s, true) < 0 ? -ENOMEM : code_lock(s, held));
	}
	return 0;
}

long snapshot_locks(struct snapshot *s, struct file *file, const void *owner)
{
	if (!s->loading && file->inode->locks)
		TRY(save_locks(s, file, owner));
	while (TRY(snapshot_flag(s, false))) {
		struct held_lock held = { .lock.owner = owner };
		TRY(code_lock(s, &held));
		enum file_lock_kind kind = held.lock.kind;
		TRY(SNAP_CHECK(s, (kind == FILE_LOCK_POSIX) == (owner != file) &&
					  !(file->flags & O_PATH) &&
					  (kind != FILE_LOCK_LEASE || file->owner)));
		long result = kind == FILE_LOCK_LEASE ? load_lease(file, &held)
						      : lock_set(file, &held.lock, false);
		if (result == -EAGAIN)
			return refuse_file(s, file, "was locked, and now another holds that lock");
		TRY(result);
	}
	return 0;
}

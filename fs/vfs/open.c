// Opening and releasing files.
#include <unistd.h>

#include "fs/pipe/pipe.h"
#include "fs/vfs/device.h"
#include "fs/vfs/internal.h"
#include "fs/vfs/landlock.h"
#include "fs/vfs/locks.h"
#include "fs/vfs/notify.h"

// How often an open may lose a race with others, on the host too, who change the same name.
enum { OPEN_ATTEMPTS = 64 };

// Those that an open file does not keep.
enum { OPEN_FLAGS_PASSING = O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC };

// Of a file that is O_PATH, or whose open has not succeeded.
static const struct file_ops no_ops;

struct file *file_new(struct account *account, struct cred *cred, const struct path *path,
		      int flags)
{
	struct file *file = NEW(account, struct file);
	if (!file)
		return NULL;
	ref_init(&file->ref);
	mutex_init(&file->pos_lock, RANK_FILE_POS);
	file->ops = &no_ops;
	file->account = account;
	file->cred = cred_get(cred);
	atomic_init(&file->flags, flags & ~O_CLOEXEC);
	if (path) {
		file->path = path_get(path);
		file->inode = file->layer = path_inode(path);
		notify_hold(file->inode);
	}
	if (!(flags & O_PATH)) {
		file->readable = (flags & O_ACCMODE) == O_RDONLY || (flags & O_ACCMODE) == O_RDWR;
		file->writable = (flags & O_ACCMODE) == O_WRONLY || (flags & O_ACCMODE) == O_RDWR;
	}
	return file;
}

static long file_count(struct file *file)
{
	if (inode_type(file->inode) != S_IFREG && (!inode_is_dir(file->inode) || file->writable))
		return 0;
	if (file->writable) {
		TRY(inode_add_writer(file->inode));
		file->path.mount->writers++;
		view_revoke(file->inode, REVOKE_STATUS, NULL);
		inode_changed(file->inode);
	} else {
		file->inode->readers++;
	}
	file->counted = true;
	return file->writable ? mount_check_writable(file->path.mount) : 0;
}

static void file_uncount(struct file *file)
{
	file_allow_write(file);
	if (file->counted && file->writable) {
		file->inode->writers--;
		file->path.mount->writers--;
	} else if (file->counted) {
		file->inode->readers--;
	}
}

long file_deny_write(struct file *file)
{
	int writers = file->inode->writers;
	do {
		if (writers > 0)
			return -ETXTBSY;
	} while (!atomic_compare_exchange_weak(&file->inode->writers, &writers, writers - 1));
	file->denies_write = true;
	return 0;
}

void file_allow_write(struct file *file)
{
	if (file->denies_write)
		file->inode->writers++;
	file->denies_write = false;
}

static void file_free(struct file *file)
{
	void (*on_release)(struct file *) = file->on_release;
	if (on_release)
		on_release(file);
	bool was_open = file->path.mount && file->ops != &no_ops && !file->is_unseen;
	if (was_open) {
		locks_release_file(file);
		if (!file->closes_unheard)
			notify_file(file, file->writable ? IN_CLOSE_WRITE : IN_CLOSE_NOWRITE);
	}
	file_uncount(file);
	if (was_open)
		notify_released(file);
	if (file->path.mount)
		notify_drop_hold(path_inode(&file->path));
	if (file->owner)
		file->owner->release(file->owner);
	if (file->ops->release)
		file->ops->release(file);
	if (file->layer && (file->layer != file->inode || !file->path.mount))
		inode_put(file->layer);
	path_put(&file->path);
	cred_put(file->cred);
	mem_free(file);
}

// If a file wants to hear when it is left to its mappings, they count in the upper half.
#define ONE_MAPPING (INT64_C(1) << 32)

struct file *file_get_for_mapping(struct file *file)
{
	if (!file->ops->left_to_mappings)
		return file_get(file);
	file->ref.count += ONE_MAPPING;
	return file;
}

void file_put_for_mapping(struct file *file)
{
	int64_t one = file->ops->left_to_mappings ? ONE_MAPPING : 1;
	int64_t was = atomic_fetch_sub(&file->ref.count, one);
	CHECK(was >= one);
	if (was == one)
		file_free(file);
}

void file_put(struct file *file)
{
	if (likely(file->ref.count < ONE_MAPPING)) {
		if (ref_put(&file->ref))
			file_free(file);
		return;
	}
	// Ours becomes a mapping's reference, which keeps the file while it is told.
	if (atomic_fetch_add(&file->ref.count, ONE_MAPPING - 1) % ONE_MAPPING == 1)
		file->ops->left_to_mappings(file);
	file_put_for_mapping(file);
}

static long file_call_open(struct file *file, struct inode *inode)
{
	static const struct file_ops empty_ops;
	mode_t type = inode_type(inode);
	long result = 0;
	if (inode->opens_itself || type == S_IFREG || type == S_IFDIR) {
		file->ops = &empty_ops;
		if (inode->ops->open)
			result = inode->ops->open(inode, file);
	} else if (type == S_IFCHR) {
		result = char_device_open(file);
	} else {
		result = type == S_IFIFO ? fifo_open(file) : -ENXIO;
	}
	if (result < 0)
		file->ops = &no_ops;
	return result;
}

long file_open_again(struct file *file, bool counted)
{
	TRY(counted ? file_count(file) : 0);
	return file_call_open(file, file->inode);
}

long file_use_layer(struct file *file, struct inode *layer)
{
	CHECK(file->path.mount && file->layer == file->inode && layer != file->inode);
	file->layer = inode_get(layer);
	return file_call_open(file, layer);
}

long file_open_layer(struct account *account, struct cred *cred, struct inode *layer, int flags,
		     struct file **out)
{
	OWNED(file) file = file_new(account, cred, NULL, flags);
	if (!file)
		return -ENOMEM;
	file->inode = file->layer = inode_get(layer);
	TRY(file_call_open(file, layer));
	*out = MOVE(file);
	return 0;
}

static long apply_landlock(struct file *file)
{
	unsigned needed = file->writable ? ACCESS_WRITE_FILE : 0;
	if (file->readable)
		needed |= inode_is_dir(file->inode) ? ACCESS_READ_DIR : ACCESS_READ_FILE;
	file->denied = (uint16_t)~landlock_rights(file->cred->domain, &file->path);
	return needed & file->denied ? -EACCES : 0;
}

long file_open(struct account *account, struct cred *cred, const struct path *path, int flags,
	       struct file **out)
{
	OWNED(file) file = file_new(account, cred, path, flags);
	if (!file)
		return -ENOMEM;
	if (!(flags & O_PATH)) {
		TRY(file_count(file));
		TRY(unlikely(cred->domain) ? apply_landlock(file) : 0);
		TRY(leases_break(file->inode, flags));
		long result = file_call_open(file, file->inode);
		if (result == -ESTALE)
			dentry_doubt(path->dentry);
		TRY(result);
		file->flags &= ~OPEN_FLAGS_PASSING;
		notify_file(file, IN_OPEN);
	}
	*out = MOVE(file);
	return 0;
}

long file_open_unseen(struct account *account, struct cred *cred, const struct path *path,
		      struct file **out)
{
	OWNED(file) file = file_new(account, cred, path, O_RDONLY | O_NOATIME | ABI_O_LARGEFILE);
	if (!file)
		return -ENOMEM;
	file->is_unseen = true;
	TRY(file_call_open(file, file->inode));
	*out = MOVE(file);
	return 0;
}

long file_open_late(struct account *account, struct cred *cred, const struct path *path, int flags,
		    struct file **out)
{
	OWNED(file) file = file_new(account, cred, path, flags);
	if (!file)
		return -ENOMEM;
	TRY(file_count(file));
	TRY(file_call_open(file, file->inode));
	*out = MOVE(file);
	return 0;
}

static long may_open(const struct path *path, const struct cred *cred, int flags)
{
	struct inode *inode = path_inode(path);
	mode_t type = inode_type(inode);
	int access = (flags & O_ACCMODE) == O_WRONLY ? 0 : R_OK;
	if ((flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC)
		access |= W_OK;
	if (type == S_IFREG && flags & O_TRUNC)
		TRY(mount_check_writable(path->mount));
	if (type == S_IFLNK)
		return -ELOOP;
	if (type == S_IFDIR && access & W_OK)
		return -EISDIR;
	if ((type == S_IFCHR || type == S_IFBLK) && !inode->opens_itself &&
	    path->mount->flags & MS_NODEV)
		return -EACCES;
	TRY(inode_may(inode, cred, access));
	TRY(device_check_rules(type, inode->attr.rdev, (unsigned)access));
	if (access & W_OK && (flags & (O_APPEND | O_TRUNC)) != O_APPEND &&
	    inode_has_flag(inode, INODE_APPEND))
		return -EPERM;
	if (flags & O_NOATIME && !inode_is_owned_by(inode, cred))
		return -EPERM;
	return flags & O_DIRECT && type != S_IFREG && type != S_IFBLK ? -EINVAL : 0;
}

long path_open_found(const struct pathname *name, const struct path *path, int flags,
		     struct file **out)
{
	if (flags & O_CREAT && inode_is_dir(path_inode(path)))
		return -EISDIR;
	if (!(flags & O_PATH))
		TRY(may_open(path, name->cred, flags));
	OWNED(file) file = NULL;
	TRY(file_open(name->account, name->cred, path, flags, &file));
	if (flags & O_TRUNC && inode_type(file->inode) == S_IFREG) {
		struct attr_change empty = { .mask = ATTR_SIZE,
					     .file = file->writable ? file : NULL };
		TRY(path_setattr(path, name->cred, &empty));
	}
	*out = MOVE(file);
	return 0;
}

static long open_new(const struct pathname *name, const struct walk_end *end, int flags,
		     mode_t mode, struct file **out)
{
	bool nameless = flags & ABI_O_TMPFILE_BIT;
	struct new_inode spec = { .mode = S_IFREG | (mode & ALLPERMS),
				  .open_flags = flags & ~O_TMPFILE };
	OWNED_PATH(made);
	TRY(entry_create(name, end, nameless, &spec, &made));
	if (nameless && !(flags & O_EXCL))
		path_inode(&made)->linkable = true;
	TRY(file_open(name->account, name->cred, &made, flags, out));
	(*out)->created = !nameless;
	return 0;
}

// Nothing is followed at the end, so the name can be left for the creation to look at.
static long open_exclusive(const struct pathname *name, int flags, mode_t mode, struct file **out)
{
	WALK_END(end);
	TRY(path_walk(name, WALK_PARENT, -1, &end));
	if (end.kind == LAST_NAME && end.trailing_slash)
		return -EISDIR;
	if (end.kind == LAST_DOT_DOT) {
		WALK_END(parent); // which may be out of bounds
		TRY(path_walk(name, 0, -1, &parent));
	}
	return open_new(name, &end, flags, mode, out);
}

// The host can be asked for a new file at once, and only if that fails about the name.
static long open_likely_new(const struct pathname *name, int flags, mode_t mode, struct file **out)
{
	WALK_END(end);
	TRY(path_walk(name, WALK_PARENT, -1, &end));
	return name_is_likely_free(&end, name->cred) ? open_new(name, &end, flags, mode, out)
						     : -EEXIST;
}

long open_flags_normalise(int flags)
{
	if (flags & O_PATH)
		flags &= OPEN_FLAGS_FOR_PATH;
	else
		flags = (flags & OPEN_FLAGS_KNOWN) | ABI_O_LARGEFILE |
			(flags & O_SYNC ? O_DSYNC : 0);
	bool nameless = flags & ABI_O_TMPFILE_BIT;
	if ((flags & O_CREAT && flags & O_DIRECTORY) ||
	    (nameless && (!(flags & O_DIRECTORY) || (flags & O_ACCMODE) == O_RDONLY)))
		return -EINVAL;
	return flags;
}

long path_open(const struct pathname *name, int flags, mode_t mode, struct file **out)
{
	flags = (int)TRY(open_flags_normalise(flags));
	bool nameless = flags & ABI_O_TMPFILE_BIT;
	if (flags & O_CREAT && flags & O_EXCL)
		return open_exclusive(name, flags, mode, out);
	if (flags & O_CREAT && flags & O_ACCMODE && open_likely_new(name, flags, mode, out) == 0)
		return 0;
	unsigned walk_flags = (flags & O_NOFOLLOW ? 0 : WALK_FOLLOW) |
			      (flags & O_DIRECTORY ? WALK_DIRECTORY : 0) |
			      (flags & O_CREAT ? WALK_CREATE : 0);
	int intent = nameless || flags & O_PATH ? -1 : flags;

	for (int attempt = 1;; attempt++) {
		WALK_END(end);
		long result = path_walk(name, walk_flags, intent, &end);
		if (result == WALK_MISSING || (result == 0 && nameless))
			result = open_new(name, &end, flags, mode, out);
		else if (result == 0)
			result = path_open_found(name, &end.path, flags, out);
		bool lost_race = result == -ESTALE || result == -EEXIST;
		if (!lost_race || attempt == OPEN_ATTEMPTS)
			return result;
	}
}

static long open_exec(const struct pathname *name, unsigned walk_flags, void (*settle)(void),
		      struct file **out)
{
	WALK_END(end);
	TRY(path_walk(name, walk_flags, O_RDONLY, &end));
	struct inode *inode = path_inode(&end.path);
	if (inode_type(inode) == S_IFLNK)
		return -ELOOP;
	if (inode_type(inode) != S_IFREG || end.path.mount->flags & MS_NOEXEC)
		return -EACCES;
	TRY(inode_permission(inode, name->cred, X_OK));
	TRY(landlock_check(name->cred, &end.path, ACCESS_EXECUTE));
	OWNED(file) file = NULL;
	TRY(file_open(name->account, name->cred, &end.path, O_RDONLY | ABI_O_LARGEFILE, &file));
	if (inode->writers > 0)
		settle();
	TRY(file_deny_write(file));
	*out = MOVE(file);
	return 0;
}

long path_open_exec(const struct pathname *name, unsigned walk_flags, void (*settle)(void),
		    struct file **out)
{
	return AGAIN_IF_STALE(open_exec(name, walk_flags, settle, out));
}

// Making, linking, removing and renaming directory entries.
//
// Locking: a change holds the lock of each directory that it touches. Whoever needs more than one
//          takes the filesystem's rename_lock first, so their order does not matter.
// Linux:   with fs.protected_hardlinks set.
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <unistd.h>

#include "fs/vfs/acl.h"
#include "fs/vfs/device.h"
#include "fs/vfs/internal.h"
#include "fs/vfs/landlock.h"
#include "fs/vfs/notify.h"

static void maybe_unlock(struct inode **inode)
{
	if (*inode)
		mutex_unlock(&(*inode)->lock);
}

static struct inode *maybe_lock(struct inode *inode)
{
	if (inode)
		mutex_lock(&inode->lock);
	return inode;
}

// Holds the lock of an inode, unless that is NULL.
#define GUARD_INODE(which) \
	CLEANUP(maybe_unlock) struct inode *PASTE(locked_, __COUNTER__) = maybe_lock(which)

static long entry_fetch(const struct walk_end *end, struct dentry **out)
{
	if (end->name_too_long)
		return -ENAMETOOLONG;
	struct lookup lookup = { .name = end->name, .open_flags = -1, .serial = end->serial };
	return dentry_fetch(end->path.dentry, &lookup, out);
}

static void removed_put(struct dentry **removed)
{
	if (*removed)
		dentry_detach_mounts(*removed);
	dentry_put(*removed);
}

// An entry whose name has gone. Other namespaces lose their mounts on it at the end of the block.
#define REMOVED(name) CLEANUP(removed_put) struct dentry *name = NULL

static long may_add(struct inode *dir, const struct cred *cred)
{
	return inode_may(dir, cred, W_OK | X_OK);
}

static long may_remove(struct inode *dir, struct inode *victim, const struct cred *cred,
		       bool as_directory)
{
	TRY(inode_may(dir, cred, W_OK | X_OK));
	if (inode_has_flag(dir, INODE_APPEND) || inode_has_flag(victim, INODE_PROTECTED))
		return -EPERM;
	if (READ_ONCE(dir->attr.mode) & S_ISVTX && READ_ONCE(victim->attr.uid) != cred->fsuid &&
	    READ_ONCE(dir->attr.uid) != cred->fsuid && !inode_capable(victim, cred, CAP_FOWNER))
		return -EPERM;
	if (as_directory != inode_is_dir(victim))
		return as_directory ? -ENOTDIR : -EISDIR;
	return 0;
}

// Whether a change to a directory of the host's can be tried at once, to save asking about the
// name. That needs every check to pass whatever the answer would be.
static bool may_try_unasked(const struct walk_end *end, const struct cred *cred)
{
	struct inode *dir = path_inode(&end->path);
	return dir->fs->ops->checks_names && !dir->removed && !end->name_too_long &&
	       !end->trailing_slash && !(READ_ONCE(dir->attr.mode) & S_ISVTX) &&
	       mount_check_writable(end->path.mount) == 0 && may_add(dir, cred) == 0 &&
	       !cred->domain;
}

bool name_is_likely_free(const struct walk_end *end, const struct cred *cred)
{
	if (end->kind != LAST_NAME || !may_try_unasked(end, cred))
		return false;
	OWNED(dentry) known = dentry_recall(end->path.dentry, end->name);
	return !known;
}

// With the directory's lock held.
static long check_name_is_free(const struct walk_end *end, bool for_directory)
{
	if (end->kind != LAST_NAME)
		return -EEXIST;
	OWNED(dentry) existing = NULL;
	TRY(entry_fetch(end, &existing));
	if (existing->inode)
		return -EEXIST;
	if (end->trailing_slash && !for_directory)
		return -ENOENT;
	return mount_check_writable(end->path.mount);
}

static void new_inode_own(struct new_inode *spec, const struct inode *dir,
			  const struct pathname *name)
{
	const struct cred *cred = name->cred;
	spec->uid = cred->fsuid;
	spec->gid = cred->fsgid;
	if (READ_ONCE(dir->attr.mode) & S_ISGID) {
		spec->gid = READ_ONCE(dir->attr.gid);
		if (S_ISDIR(spec->mode))
			spec->mode |= S_ISGID;
		else if (spec->mode & S_IXGRP && !cred_in_group(cred, spec->gid) &&
			 !inode_capable(dir, cred, CAP_FSETID))
			spec->mode &= ~S_ISGID;
	}
}

static long entry_make(const struct walk_end *end, bool nameless, const struct new_inode *spec,
		       const struct acl *defaults, struct dentry **out)
{
	struct dentry *parent = end->path.dentry;
	struct inode *dir = parent->inode;
	if (!dir->ops->create)
		return nameless ? -EOPNOTSUPP : S_ISREG(spec->mode) ? -EACCES : -EPERM;
	OWNED(inode) inode = NULL;
	CHANGING(dir, REVOKE_STATUS);
	uint64_t serial = dir->expires ? lookup_serial() : 0;
	long result = dir->ops->create(dir, nameless ? NULL : end->name, spec, &inode);
	// A host file may have been made, although there was no room for its descriptor.
	if ((result == -EEXIST || result == -ENFILE) && !nameless)
		dentry_forget(parent, end->name);
	if (result < 0)
		return result;
	if (inode_has_flag(dir, INODE_INHERITED) && (S_ISREG(spec->mode) || S_ISDIR(spec->mode)))
		IGNORE(inode_setattr(
			inode,
			&(struct attr_change){ ATTR_FLAGS, .flags = inode_real(dir)->attr.flags &
								    INODE_INHERITED }));
	result = acl_inherit(inode, defaults);
	if (result < 0 && !nameless)
		IGNORE(dir->ops->remove(dir, end->name, inode));
	TRY(result);
	inode->lacks_capabilities = true;
	if (!nameless) {
		result = dentry_created(parent, end->name, inode, serial, out);
		notify_entry(dir, end->name, inode, IN_CREATE, 0);
		return result;
	}
	char label[32];
	(void)snprintf(label, sizeof label, "#%" PRIu64, inode->attr.ino);
	*out = dentry_new_unlinked(parent, inode, label);
	return *out ? 0 : -ENOMEM;
}

long entry_create(const struct pathname *name, const struct walk_end *end, bool nameless,
		  struct new_inode *spec, struct path *out)
{
	struct inode *dir = path_inode(&end->path);
	OWNED(dentry) made = NULL;
	GUARD(&dir->lock);
	if (nameless)
		TRY(mount_check_writable(end->path.mount));
	else if (S_ISCHR(spec->mode) || S_ISBLK(spec->mode) ||
		 !name_is_likely_free(end, name->cred))
		TRY(check_name_is_free(end, S_ISDIR(spec->mode)));
	if (!nameless && dir->fs->ops->magic == PROC_SUPER_MAGIC) // its lookup fails
		return -ENOENT;
	TRY(nameless ? 0 : landlock_check(name->cred, &end->path, landlock_to_make(spec->mode)));
	TRY(may_add(dir, name->cred));
	bool is_whiteout = S_ISCHR(spec->mode) && spec->rdev == 0;
	if ((S_ISCHR(spec->mode) || S_ISBLK(spec->mode)) && !is_whiteout &&
	    !cred_capable(name->cred, CAP_MKNOD))
		return -EPERM;
	TRY(device_check_rules(spec->mode, spec->rdev, 0));
	// bind gives its socket's type there, since on a volume the host may bind one as well.
	if (S_ISSOCK(spec->mode) && !dir->fs->is_volume)
		spec->rdev = 0;
	new_inode_own(spec, dir, name);
	SCRATCH struct acl *defaults = NULL;
	TRY(acl_prepare_new(dir, name->fs ? name->fs->umask : 0, &spec->mode, &defaults));
	TRY(entry_make(end, nameless, spec, defaults, &made));
	if (out)
		*out = (struct path){ mount_get(end->path.mount), MOVE(made) };
	return 0;
}

long path_make(const struct pathname *name, struct new_inode spec, struct path *out)
{
	WALK_END(end);
	if (name->text)
		TRY(path_walk(name, WALK_PARENT, -1, &end));
	else
		end.path = path_get(name->start);
	return entry_create(name, &end, !name->text, &spec, out);
}

long path_create(const struct pathname *name, mode_t mode, dev_t rdev, const char *target,
		 struct path *out)
{
	struct new_inode spec = { .mode = S_ISLNK(mode) ? S_IFLNK | ACCESSPERMS : mode,
				  .rdev = S_ISCHR(mode) || S_ISBLK(mode) ? rdev : 0,
				  .target = target,
				  .open_flags = -1 };
	return path_make(name, spec, out);
}

static bool may_link_to(struct inode *inode, const struct cred *cred)
{
	mode_t mode = READ_ONCE(inode->attr.mode);
	return inode_is_owned_by(inode, cred) ||
	       (S_ISREG(mode) && !(mode & S_ISUID) &&
		(mode & (S_ISGID | S_IXGRP)) != (S_ISGID | S_IXGRP) &&
		inode_permission(inode, cred, R_OK | W_OK) == 0);
}

long path_link(const struct path *target, const struct pathname *name)
{
	WALK_END(end);
	TRY(path_walk(name, WALK_PARENT, -1, &end));
	struct inode *dir = path_inode(&end.path);
	struct inode *inode = path_inode(target);
	GUARD(&dir->lock);
	// Any error of ours would have to come after -EEXIST.
	if (!name_is_likely_free(&end, name->cred) || target->mount != end.path.mount ||
	    inode_type(inode) != S_IFREG || !READ_ONCE(inode->attr.nlink) ||
	    !may_link_to(inode, name->cred))
		TRY(check_name_is_free(&end, false));
	if (target->mount != end.path.mount || inode->fs != dir->fs)
		return -EXDEV;
	if (!may_link_to(inode, name->cred))
		return -EPERM;
	TRY(unlikely(name->cred->domain) ? landlock_check_link(name->cred, target, &end.path) : 0);
	TRY(may_add(dir, name->cred));
	if (!dir->ops->link || inode_is_dir(inode) || inode_has_flag(inode, INODE_PROTECTED))
		return -EPERM;
	struct attr attr;
	TRY(inode_getattr(inode, true, &attr));
	if (attr.nlink == 0 && !inode->linkable)
		return -ENOENT;
	CHANGING(dir, REVOKE_STATUS);
	CHANGING(inode, REVOKE_STATUS);
	long result = dir->ops->link(dir, end.name, inode);
	dentry_forget(end.path.dentry, end.name);
	if (result < 0)
		return result;
	inode->linkable = false;
	inode_changed(inode);
	notify_inode(inode, IN_ATTRIB);
	notify_entry(dir, end.name, inode, IN_CREATE, 0);
	return 0;
}

static long remove_found(const struct walk_end *end, struct dentry *entry,
			 const struct pathname *name, bool as_directory)
{
	struct inode *dir = path_inode(&end->path);
	struct inode *victim = entry->inode;
	if (!victim)
		return -ENOENT;
	if (end->trailing_slash && !as_directory)
		return inode_is_dir(victim) ? -EISDIR : -ENOTDIR;
	TRY(landlock_check(name->cred, &end->path,
			   as_directory ? ACCESS_REMOVE_DIR : ACCESS_REMOVE_FILE));
	TRY(may_remove(dir, victim, name->cred, as_directory));
	if (!dir->ops->remove)
		return -EPERM;
	if (dentry_is_mount_point(entry, name->ns) || victim == dir)
		return -EBUSY;
	GUARD_INODE(as_directory ? victim : NULL);
	CHANGING(dir, REVOKE_STATUS);
	CHANGING(victim, REVOKE_STATUS);
	TRY(dir->ops->remove(dir, end->name, victim));
	victim->removed = as_directory;
	dentry_forget(end->path.dentry, end->name);
	inode_changed(victim);
	notify_unlinked(victim);
	notify_entry(dir, end->name, victim, IN_DELETE, 0);
	return 0;
}

static long entry_remove(const struct walk_end *end, const struct pathname *name, bool as_directory,
			 struct dentry **removed)
{
	OWNED(dentry) recalled = NULL;
	OWNED(dentry) entry = NULL;
	GUARD(&path_inode(&end->path)->lock);
	if (may_try_unasked(end, name->cred))
		recalled = dentry_recall(end->path.dentry, end->name);
	if (recalled && remove_found(end, recalled, name, as_directory) == 0) {
		*removed = MOVE(recalled);
		return 0;
	}
	TRY(entry_fetch(end, &entry));
	TRY(remove_found(end, entry, name, as_directory));
	*removed = MOVE(entry);
	return 0;
}

long path_unlink(const struct pathname *name)
{
	WALK_END(end);
	TRY(path_walk(name, WALK_PARENT, -1, &end));
	if (end.kind != LAST_NAME)
		return -EISDIR;
	TRY(mount_check_writable(end.path.mount));
	REMOVED(removed);
	return entry_remove(&end, name, false, &removed);
}

long path_rmdir(const struct pathname *name)
{
	WALK_END(end);
	TRY(path_walk(name, WALK_PARENT, -1, &end));
	if (end.kind != LAST_NAME)
		return end.kind == LAST_DOT_DOT ? -ENOTEMPTY
		       : end.kind == LAST_DOT	? -EINVAL
						: -EBUSY;
	TRY(mount_check_writable(end.path.mount));
	REMOVED(removed);
	GUARD(&end.path.mount->fs->rename_lock);
	return entry_remove(&end, name, true, &removed);
}

// One end of a rename.
struct rename_side {
	const struct walk_end *end;
	struct dentry *entry;
};

static bool side_holds(const struct rename_side *side, const struct rename_side *other)
{
	// A host can show one directory under two names, so the inodes are compared as well.
	if (side->entry->inode == path_inode(&other->end->path) ||
	    side->entry->inode == path_inode(&side->end->path))
		return true;
	GUARD(&dcache_lock);
	return dentry_is_within_locked(other->end->path.dentry, side->entry);
}

static long rename_check_names(const struct rename_side *from, const struct rename_side *to,
			       unsigned flags)
{
	struct inode *moved = from->entry->inode;
	struct inode *replaced = to->entry->inode;
	bool exchange = flags & RENAME_EXCHANGE;
	if (flags & RENAME_NOREPLACE && replaced)
		return -EEXIST;
	if (exchange && !replaced)
		return -ENOENT;
	if (exchange && !inode_is_dir(replaced) && to->end->trailing_slash)
		return -ENOTDIR;
	if (!inode_is_dir(moved) &&
	    (from->end->trailing_slash || (!exchange && to->end->trailing_slash)))
		return -ENOTDIR;
	if (side_holds(from, to))
		return -EINVAL;
	if (side_holds(to, from))
		return exchange ? -EINVAL : -ENOTEMPTY;
	return 0;
}

static long rename_check_rights(const struct rename *rename, const struct cred *cred)
{
	bool moves_directory = inode_is_dir(rename->moved);
	bool brings_directory = rename->flags & RENAME_EXCHANGE && inode_is_dir(rename->replaced);
	TRY(may_remove(rename->old_dir, rename->moved, cred, moves_directory));
	if (!rename->replaced)
		TRY(may_add(rename->new_dir, cred));
	else
		TRY(may_remove(rename->new_dir, rename->replaced, cred,
			       rename->flags & RENAME_EXCHANGE ? brings_directory
							       : moves_directory));
	if (!rename->old_dir->ops->rename)
		return -EPERM;
	// A directory's ".." changes with its parent.
	if (rename->old_dir != rename->new_dir && moves_directory)
		TRY(inode_may(rename->moved, cred, W_OK));
	if (rename->old_dir != rename->new_dir && brings_directory)
		TRY(inode_may(rename->replaced, cred, W_OK));
	return 0;
}

static long rename_entries(const struct rename_side *from, const struct rename_side *to,
			   const struct pathname *name, unsigned flags, struct dentry **removed)
{
	TRY(rename_check_names(from, to, flags));
	struct rename rename = { .old_dir = path_inode(&from->end->path),
				 .new_dir = path_inode(&to->end->path),
				 .old_name = from->end->name,
				 .new_name = to->end->name,
				 .moved = from->entry->inode,
				 .replaced = to->entry->inode,
				 .flags = flags & ~RENAME_WHITEOUT };
	if (unlikely(name->cred->domain))
		TRY(landlock_check_rename(name->cred, &from->end->path, &to->end->path, &rename));
	if (flags & RENAME_WHITEOUT)
		TRY(landlock_check(name->cred, &from->end->path, ACCESS_MAKE_CHAR));
	if (rename.moved == rename.replaced)
		return 0;
	TRY(rename_check_rights(&rename, name->cred));
	if (dentry_is_mount_point(from->entry, name->ns) ||
	    dentry_is_mount_point(to->entry, name->ns))
		return -EBUSY;

	if (flags & RENAME_WHITEOUT && !rename.old_dir->fs->ops->holds_whiteouts)
		return -EINVAL;

	bool exchange = flags & RENAME_EXCHANGE;
	struct account *account = rename.old_dir->fs->account;
	SCRATCH char *new_name = mem_strdup(account, rename.new_name);
	SCRATCH char *old_name = exchange ? mem_strdup(account, rename.old_name) : NULL;
	if (!new_name || (exchange && !old_name))
		return -ENOMEM;
	bool removes_directory = !exchange && rename.replaced && inode_is_dir(rename.replaced);
	GUARD_INODE(removes_directory ? rename.replaced : NULL);
	CHANGING(rename.old_dir, REVOKE_STATUS);
	CHANGING(rename.new_dir, REVOKE_STATUS);
	CHANGING(rename.moved, REVOKE_STATUS);
	CHANGING(rename.replaced, REVOKE_STATUS);
	TRY(rename.old_dir->ops->rename(&rename));
	if (removes_directory)
		rename.replaced->removed = true;
	dentry_renamed(from->entry, to->end->path.dentry, MOVE(new_name),
		       exchange ? to->entry : NULL, MOVE(old_name));
	inode_changed(rename.moved);
	if (rename.replaced)
		inode_changed(rename.replaced);
	notify_renamed(&rename);
	*removed = exchange ? NULL : dentry_get(to->entry);
	return 0;
}

// Nobody can look the old name up in between. If there is no room for the whiteout, a rename that
// has replaced nothing is undone.
static long leave_whiteout(const struct rename_side *from, const struct rename_side *to,
			   const struct pathname *name)
{
	struct new_inode spec = { S_IFCHR, .open_flags = -1 };
	new_inode_own(&spec, path_inode(&from->end->path), name);
	OWNED(dentry) made = NULL;
	long result = entry_make(from->end, false, &spec, NULL, &made);
	OWNED(dentry) miss = NULL;
	OWNED(dentry) removed = NULL;
	if (result < 0 && !to->entry->inode && entry_fetch(from->end, &miss) == 0)
		IGNORE(rename_entries(&(struct rename_side){ to->end, from->entry },
				      &(struct rename_side){ from->end, miss }, name,
				      RENAME_NOREPLACE, &removed));
	return result;
}

long path_check_parent(const struct pathname *name)
{
	WALK_END(end);
	return path_walk(name, WALK_PARENT, -1, &end);
}

long path_rename(const struct pathname *from, const struct pathname *to, unsigned flags)
{
	WALK_END(old);
	WALK_END(new);
	TRY(path_walk(from, WALK_PARENT, -1, &old));
	TRY(path_walk(to, WALK_PARENT, -1, &new));
	if (old.path.mount != new.path.mount)
		return -EXDEV;
	if (old.kind != LAST_NAME)
		return -EBUSY;
	if (new.kind != LAST_NAME)
		return flags & RENAME_NOREPLACE ? -EEXIST : -EBUSY;
	TRY(mount_check_writable(old.path.mount));

	struct inode *old_dir = path_inode(&old.path);
	struct inode *new_dir = path_inode(&new.path);
	REMOVED(removed);
	OWNED(dentry) source = NULL;
	OWNED(dentry) target = NULL;
	GUARD(&old.path.mount->fs->rename_lock);
	GUARD(&old_dir->lock);
	GUARD_INODE(new_dir == old_dir ? NULL : new_dir);
	TRY(entry_fetch(&old, &source));
	if (!source->inode)
		return -ENOENT;
	TRY(entry_fetch(&new, &target));
	struct rename_side here = { &old, source }, there = { &new, target };
	TRY(rename_entries(&here, &there, from, flags, &removed));
	return flags & RENAME_WHITEOUT && removed ? leave_whiteout(&here, &there, from) : 0;
}

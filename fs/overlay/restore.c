// Putting back what a change log holds of one overlay: first the files, and then the names.
//
// The lower tree may have changed since. Where a file's lower one has gone, a stand-in that has no
// lower file takes its name, as long as anything of the guest's would otherwise be lost. It keeps
// the recorded origin, so that a later run whose lower tree has the file again will use that.
//
// Trust: the records may come from anyone. A directory gets at most one name, so whatever can be
//        reached from the root is a tree.
#include <string.h>

#include "base/clock.h"
#include "fs/overlay/changes.h"
#include "fs/overlay/layered.h"
#include "fs/tmpfs/tmpfs.h"

static long make_file(struct overlay *overlay, const struct file_record *file, mode_t mode,
		      struct inode **out)
{
	struct new_inode spec = { mode,		  file->attr.uid,
				  file->attr.gid, file->attr.rdev,
				  file->target,	  -1 };
	return layered_new(overlay, &spec, out);
}

static long set_entry(struct layered *dir, const char *name, struct inode *file, bool covers_lower)
{
	struct entry *entry = entry_prepare(dir, name, NULL);
	if (!entry)
		return -ENOMEM;
	entry->hides_lower = entry->covers_lower = covers_lower;
	entry_point(entry, file ? layered_of(file) : NULL);
	return 0;
}

// Leaves `out` alone if the lower directory has no such file of that type.
static long find_below(struct layered *dir, const char *name, mode_t type, struct inode **out)
{
	const struct entry *stand_in = entry_find(dir, name);
	if (stand_in && stand_in->file && inode_type(&stand_in->file->inode) == type)
		*out = inode_get(&stand_in->file->inode);
	if (stand_in || !dir->lower)
		return 0;
	OWNED(dentry) lower = NULL;
	long result = dentry_lookup(dir->lower, &(struct lookup){ name, "", -1 }, &lower);
	if (result == -ENOENT || result == -EACCES || result == -ESTALE)
		return 0;
	TRY(result);
	return inode_type(lower->inode) == type ? layered_of_lower(overlay_of(dir), lower, out) : 0;
}

// For the first `len` bytes of the file's origin.
static long make_stand_in(struct layered *dir, const struct file_record *file, size_t len,
			  struct inode **out)
{
	OWNED(inode) made = NULL;
	TRY(make_file(overlay_of(dir), file, file->origin[len] ? S_IFDIR | 0755 : file->attr.mode,
		      &made));
	char *origin = mem_alloc(made->fs->account, len + 1);
	if (!origin)
		return -ENOMEM;
	layered_of(made)->recorded.origin = memcpy(origin, file->origin, len);
	made->attr.nlink++;
	TRY(set_entry(dir, strrchr(origin, '/') + 1, made, true));
	*out = MOVE(made);
	return 0;
}

// Leaves record->inode NULL if nothing is left of the file.
static long find_by_origin(struct overlay *overlay, struct record *record)
{
	const struct file_record *file = &record->file;
	bool stands_alone = S_ISDIR(file->attr.mode) || file->flags & RECORD_HAS_DATA;
	OWNED(inode) at = inode_get(&overlay->root->inode);
	for (size_t end = 0; at && file->origin[end];) {
		char name[ABI_NAME_MAX + 1] = "";
		size_t len = strcspn(file->origin + end + 1, "/");
		memcpy(name, file->origin + end + 1, len);
		end += 1 + len;
		inode_putp(&record->lower_parent);
		struct layered *dir = layered_of(record->lower_parent = MOVE(at));
		layered_changed(dir, 0);
		bool is_last = !file->origin[end];
		TRY(find_below(dir, name, is_last ? file->attr.mode & S_IFMT : S_IFDIR, &at));
		// The host may have made two files one.
		if (at && is_last && layered_of(at)->recorded.is_in_log)
			inode_put(MOVE(at));
		if (!at && stands_alone)
			TRY(make_stand_in(dir, file, end, &at));
	}
	record->inode = MOVE(at);
	return 0;
}

static long restore_xattrs(struct layered *layered, struct cursor xattrs)
{
	if (xattrs.left)
		inode_expect_acl(&layered->inode);
	const char *name;
	for (struct cursor value; xattrs.left;) {
		TRY(record_take_xattr(&xattrs, &name, &value));
		TRY(inode_setxattr(layered->upper, name, value.at, value.left, 0));
	}
	return 0;
}

static void restore_attr(struct layered *layered, const struct file_record *file)
{
	struct attr *attr = &layered->inode.attr;
	GUARD(&layered->inode.attr_lock);
	attr->nlink = file->attr.nlink;
	if (!layered->lower) {
		attr->ino = OVERLAY_FIRST_INO + file->id;
		attr->btime = file->attr.btime;
	} else if (!(file->flags & RECORD_HAS_ATTRS) &&
		   timespec_is_after(attr->ctime, file->attr.ctime)) {
		return;
	}
	attr->mtime = file->attr.mtime;
	attr->ctime = file->attr.ctime;
	if (layered->lower && !(file->flags & RECORD_HAS_ATTRS))
		return;
	attr->atime = file->attr.atime;
	attr->mode = file->attr.mode;
	attr->flags = file->attr.flags;
	attr->uid = file->attr.uid;
	attr->gid = file->attr.gid;
}

static long restore_file(struct overlay *overlay, struct record *record)
{
	const struct file_record *file = &record->file;
	TRY(file->flags & RECORD_HAS_ORIGIN
		    ? find_by_origin(overlay, record)
		    : make_file(overlay, file, file->attr.mode, &record->inode));
	if (!record->inode)
		return 0;
	struct layered *layered = layered_of(record->inode);
	layered->recorded.id = file->id;
	layered->recorded.is_in_log = layered->recorded.is_as_restored = true;
	layered->recorded.has_attrs = file->flags & RECORD_HAS_ATTRS;
	restore_attr(layered, file);
	layered_changed(layered, 0);
	if (!(file->flags & (RECORD_HAS_DATA | RECORD_HAS_XATTRS)))
		return 0;
	TRY(layered_make_blank_upper(layered));
	tmpfs_number_data_file(layered->upper, file->id);
	TRY(restore_xattrs(layered, file->xattrs));
	if (!(file->flags & RECORD_HAS_DATA))
		return 0;
	TRY(tmpfs_restore(layered->upper, &file->attr, file->flags & RECORD_IS_WRITTEN));
	layered->has_data = true;
	return 0;
}

static struct record *restored_in(const struct overlay *overlay, uint64_t id)
{
	struct record *record = record_table_find(&overlay->log->restored, id);
	return record && record->inode && record->inode->fs == &overlay->fs ? record : NULL;
}

static long restore_name(struct overlay *overlay, const struct name_record *name)
{
	const struct record *dir = restored_in(overlay, name->directory);
	struct record *file = restored_in(overlay, name->file);
	if (dir && name->is_base)
		return bases_set(overlay, &overlay->bases, name->name, name->base, true);
	if (!dir || (!file && !name->covers_lower))
		return 0;
	if (!inode_is_dir(dir->inode))
		return -EBADMSG;
	if (file &&
	    (file->inode == &overlay->root->inode || (file->is_named && inode_is_dir(file->inode))))
		return -EBADMSG;
	if (file)
		file->is_named = true;
	return set_entry(layered_of(dir->inode), name->name, file ? file->inode : NULL,
			 name->covers_lower);
}

// A lower directory that has a recorded name must not show under its old one as well.
static long hide_origin(const struct record *record)
{
	struct layered *parent = layered_of(record->lower_parent);
	const char *name = strrchr(record->file.origin, '/') + 1;
	const struct entry *entry = entry_find(parent, name);
	const struct layered *dir = layered_of(record->inode);
	bool shows_twice = !entry || (entry->file == dir && dir->entry_count > 1);
	return shows_twice ? set_entry(parent, name, NULL, true) : 0;
}

static long restore_all(struct overlay *overlay, uint64_t root)
{
	const struct record_table *table = &overlay->log->restored;
	LIST_FOR_EACH(record, &table->files, struct record, node)
		if (record->file.root == root && record->file.attr.nlink)
			TRY(restore_file(overlay, record));
	LIST_FOR_EACH(record, &table->names, struct record, node)
		TRY(restore_name(overlay, &record->name));
	LIST_FOR_EACH(record, &table->files, struct record, node) {
		if (record->file.root != root || !record->inode)
			continue;
		if (record->is_named && record->lower_parent && inode_is_dir(record->inode))
			TRY(hide_origin(record));
		if (record->file.flags & RECORD_IS_WRITTEN)
			layered_record(layered_of(record->inode));
	}
	return 0;
}

long overlay_restore(struct inode *root, struct changelog *log, const char *mount_point)
{
	struct layered *top = layered_of(root);
	struct overlay *overlay = overlay_of(top);
	top->target = mem_strdup(overlay->fs.account, mount_point);
	if (!top->target)
		return -ENOMEM;
	overlay->log = changelog_get(log);
	top->recorded.id = ++log->last_id;
	LIST_FOR_EACH(record, &log->restored.files, struct record, node) {
		const struct file_record *file = &record->file;
		if (file->id == file->root && !record->inode &&
		    (file->attr.mode & S_IFMT) == inode_type(root) &&
		    strcmp(file->target, mount_point) == 0) {
			top->recorded.id = file->id;
			overlay->started = timespec_to_ns(file->attr.btime);
			return restore_all(overlay, file->id);
		}
	}
	layered_record(top);
	return 0;
}

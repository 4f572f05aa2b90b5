// Recording an overlay's changes in its change log (fs/changelog), if it has one.
//
// A file that came from the lower tree is recorded with its path there, by which the next run finds
// it again. Any other is reached only through recorded names.
#include <string.h>

#include "base/clock.h"
#include "fs/overlay/layered.h"
#include "fs/tmpfs/tmpfs.h"

static size_t origin_len_locked(const struct dentry *lower)
{
	size_t len = 0;
	for (; lower->parent; lower = lower->parent)
		len += 1 + lower->name_len;
	return len;
}

static long find_origin(struct layered *layered)
{
	const struct dentry *lower = layered->lower;
	if (!lower || layered->recorded.origin)
		return 0;
	GUARD(&dcache_lock);
	size_t len = origin_len_locked(lower);
	// It must not fail where a removal would succeed.
	char *path = mem_alloc(layered->inode.fs->account, len + 1)
			     ?: mem_alloc(&kernel_account, len + 1);
	if (!path)
		return -ENOMEM;
	for (; lower->parent; lower = lower->parent) {
		len -= 1 + lower->name_len;
		path[len] = '/';
		memcpy(path + len + 1, lower->name, lower->name_len);
	}
	layered->recorded.origin = path;
	return 0;
}

static long list_xattrs(struct inode *upper, struct text *out)
{
	size_t len = (size_t)TRY(inode_listxattr(upper, NULL, 0));
	if (!len)
		return 0;
	SCRATCH char *names = mem_alloc_raw(&kernel_account, len + XATTR_BYTES_MAX);
	if (!names)
		return -ENOMEM;
	char *value = names + len;
	const char *end = names + TRY(inode_listxattr(upper, names, len));
	for (const char *name = names; name < end; name += strlen(name) + 1)
		record_put_xattr(out, name, value,
				 (size_t)TRY(inode_getxattr(upper, name, value, XATTR_BYTES_MAX)));
	return out->failed ? -ENOMEM : 0;
}

static struct attr attr_as_it_stands(struct inode *inode)
{
	GUARD(&inode->attr_lock);
	return inode->attr;
}

void layered_record_locked(struct layered *layered)
{
	struct overlay *overlay = overlay_of(layered);
	if (!overlay->log)
		return;
	struct recorded *recorded = &layered->recorded;
	struct inode *upper = layered->upper;
	TEXT(xattrs, &kernel_account);
	if (find_origin(layered) < 0 || (upper && list_xattrs(upper, &xattrs) < 0))
		overlay->log->pending.failed = true;
	recorded->has_attrs |= layered->is_altered || layered->has_data;
	struct file_record record = {
		recorded->id,
		overlay->root->recorded.id,
		(layered->has_data ? RECORD_HAS_DATA : 0) |
			(recorded->writers ? RECORD_IS_WRITTEN : 0) |
			(recorded->has_attrs ? RECORD_HAS_ATTRS : 0) |
			(upper ? RECORD_HAS_XATTRS : 0) |
			(recorded->origin ? RECORD_HAS_ORIGIN : 0),
		attr_as_it_stands(&layered->inode),
		recorded->origin ?: "",
		layered->target ?: "",
		cursor_of(xattrs.data, xattrs.len),
	};
	if (layered->has_data)
		attr_take_contents(&record.attr, attr_as_it_stands(upper));
	if (layered == overlay->root)
		record.attr.btime = timespec_of(overlay->started);
	// The host may have removed the lower one, but here it still has a name.
	if (READ_ONCE(layered->entry_count) || layered == overlay->root)
		record.attr.nlink = MAX(record.attr.nlink, 1U);
	record_put_file(&overlay->log->pending, &record);
	recorded->is_in_log = true;
}

void layered_record(struct layered *layered)
{
	CHANGELOG_BATCH(overlay_of(layered)->log);
	layered_record_locked(layered);
}

void entry_record_locked(struct layered *dir, const struct entry *entry)
{
	struct changelog *log = overlay_of(dir)->log;
	if (!log)
		return;
	struct name_record record = { dir->recorded.id,
				      entry->covers_lower ? NAME_IS_WHITEOUT : NAME_IS_GONE,
				      entry->covers_lower, entry->name };
	if (entry->file) {
		record.file = entry->file->recorded.id;
		layered_record_locked(entry->file);
	}
	layered_record_locked(dir);
	record_put_name(&log->pending, &record);
}

long layered_reserve(struct layered *layered, enum log_need kind)
{
	struct changelog *log = overlay_of(layered)->log;
	return log ? changelog_reserve(log, kind) : 0;
}

long layered_begin_write(struct layered *layered, enum log_need kind, struct layered **out)
{
	struct changelog *log = overlay_of(layered)->log;
	if (!log)
		return 0;
	TRY(changelog_reserve(log, kind));
	CHANGELOG_BATCH(log);
	layered->recorded.is_as_restored = false;
	if (layered->recorded.writers++ == 0)
		layered_record_locked(layered);
	*out = layered;
	return 0;
}

void layered_end_write(struct layered **written)
{
	struct layered *layered = *written;
	if (!layered)
		return;
	CHANGELOG_BATCH(overlay_of(layered)->log);
	layered->recorded.writers--;
	layered_record_locked(layered);
}

long layered_flush(struct layered *layered)
{
	struct changelog *log = overlay_of(layered)->log;
	if (!log)
		return 0;
	if (layered->has_data)
		TRY(tmpfs_flush(layered->upper));
	return changelog_flush(log);
}

void layered_record_end(struct layered *layered)
{
	struct overlay *overlay = overlay_of(layered);
	SCRATCH char *origin = layered->recorded.origin;
	if (!overlay->log || overlay->is_ending || overlay->log->is_abandoned)
		return;
	if (layered->upper && tmpfs_remove_data_file(layered->upper) < 0)
		return; // the next run will see to it
	CHANGELOG_BATCH(layered->recorded.is_in_log ? overlay->log : NULL);
	if (layered->recorded.is_in_log)
		record_put_end(&overlay->log->pending, layered->recorded.id);
}

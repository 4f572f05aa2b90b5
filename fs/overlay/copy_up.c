// Copying a lower file up, and open files that have not needed that yet. The copy waits for the
// first write, and every file that is open then moves over to it. So do mappings
// (sentry/mm/copy_up.c).
#include <unistd.h>

#include "fs/overlay/layered.h"
#include "fs/tmpfs/tmpfs.h"
#include "fs/vfs/copy.h"

static long make_upper(struct layered *layered, bool is_blank)
{
	if (layered->upper)
		return 0;
	struct overlay *overlay = overlay_of(layered);
	struct new_inode spec = { .mode = S_IFREG | S_IRUSR | S_IWUSR, .open_flags = -1 };
	OWNED(inode) upper = NULL;
	TRY(overlay->store->ops->create(overlay->store, NULL, &spec, &upper));
	tmpfs_number_data_file(upper, layered->recorded.id);
	if (layered->lower && !is_blank) {
		TRY(inode_copy_xattrs(layered->lower->inode, upper, NULL, NULL));
		layered_changed(layered, 0);
	}
	layered->upper = MOVE(upper);
	return 0;
}

long layered_make_upper(struct layered *layered)
{
	return make_upper(layered, false);
}

long layered_make_blank_upper(struct layered *layered)
{
	return make_upper(layered, true);
}

static long open_layer(struct layered *layered, struct inode *layer, int access, struct file **out)
{
	const struct overlay *overlay = overlay_of(layered);
	return file_open_layer(overlay->fs.account, overlay->cred, layer, access, out);
}

// Gives the size.
static long copy_contents(struct layered *layered, int64_t limit)
{
	OWNED(file) from = NULL;
	OWNED(file) to = NULL;
	TRY(open_layer(layered, layered->lower->inode, O_RDONLY, &from));
	TRY(open_layer(layered, layered->upper, O_WRONLY, &to));
	return file_copy_data(from, to, limit);
}

long layered_copy_data(struct layered *layered, int64_t limit)
{
	if (layered->has_data)
		return 0;
	struct attr before;
	TRY(inode_getattr(&layered->inode, true, &before));
	TRY(layered_make_upper(layered));
	if (limit)
		layered_note_read(layered);
	layered_digest_lower(layered);
	long size = limit ? copy_contents(layered, limit) : 0;
	struct attr_change finish = { .mask = ATTR_SIZE | ATTR_ATIME | ATTR_MTIME,
				      .size = MAX(size, 0L),
				      .atime = before.atime,
				      .mtime = before.mtime };
	TRY(inode_setattr(layered->upper, &finish));
	TRY(size);
	// Or a power cut could leave an empty file in the lower one's place.
	if (size && overlay_of(layered)->log)
		TRY(tmpfs_flush(layered->upper)
			    ?: disk_flush_names(overlay_of(layered)->log->disk));
	layered->has_data = true;
	{
		CHANGELOG_BATCH(overlay_of(layered)->log);
		layered_note_base_locked(layered, NULL, NULL);
		layered_record_locked(layered);
	}
	layered->inode.is_copied_up = true;
	if (layered->was_mapped)
		mapped_copy_ups++;
	return 0;
}

struct early_file {
	struct file *lower;		 // may be NULL if it cannot read
	struct file *_Atomic upper;	 // set once, under the inode's lock
	struct layered *_Atomic written; // likewise, by layered_begin_write
};

// The file that serves `file` now, borrowed.
static long serving(struct file *file, bool to_change, struct file **out)
{
	struct early_file *early = file->private;
	struct layered *layered = layered_of(file->inode);
	if (to_change && !early->written && overlay_of(layered)->log) {
		GUARD(&layered->inode.lock);
		struct layered *written = early->written;
		if (!written)
			TRY(layered_begin_write(layered, LOG_TO_ALTER, &written));
		early->written = written;
	}
	if (!early->upper && (to_change || layered->has_data)) {
		GUARD(&layered->inode.lock);
		TRY(layered_copy_data(layered, INT64_MAX));
		struct file *upper = early->upper;
		if (!upper)
			TRY(open_layer(layered, layered->upper, file->flags & O_ACCMODE, &upper));
		early->upper = upper;
	}
	struct file *upper = early->upper;
	*out = upper ? upper : early->lower;
	return 0;
}

static long early_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	struct file *layer;
	TRY(serving(file, false, &layer));
	return layer->ops->pread(layer, buf, pos);
}

static long early_pwrite(struct file *file, struct iobuf *buf, off_t *pos, bool append)
{
	if (!buf->left)
		return 0;
	struct file *layer;
	TRY(serving(file, true, &layer));
	return layer->ops->pwrite(layer, buf, pos, append);
}

static long early_seek(struct file *file, off_t offset, int whence)
{
	struct file *layer = NULL;
	if (whence == SEEK_DATA || whence == SEEK_HOLE)
		TRY(serving(file, false, &layer));
	return layer && layer->ops->seek ? layer->ops->seek(layer, offset, whence)
					 : file_seek_by_size(file, offset, whence);
}

// We would not hear of a write through a mapping, so one that allows it starts on the copy.
static long early_map(struct file *file, bool may_write, struct host_file **out)
{
	const struct early_file *early = file->private;
	struct file *layer;
	if (!may_write)
		layered_of(file->inode)->was_mapped = true;
	TRY(serving(file, may_write, &layer));
	if (!layer)
		return -EACCES;
	TRY(layer->ops->map(layer, may_write, out));
	return layer == early->lower ? FILE_MAP_LOWER : 0;
}

static long early_copy_up(struct file *file)
{
	struct file *layer;
	return serving(file, true, &layer);
}

static long early_allocate(struct file *file, int mode, off_t offset, off_t len)
{
	struct file *layer;
	TRY(serving(file, true, &layer));
	return layer->ops->allocate(layer, mode, offset, len);
}

static void early_read_ahead(struct file *file, off_t offset, off_t len)
{
	struct file *layer = NULL;
	if (serving(file, false, &layer) == 0 && layer && layer->ops->read_ahead)
		layer->ops->read_ahead(layer, offset, len);
}

static long early_sync(struct file *file, bool data_only)
{
	return layered_flush(layered_of(file->inode));
}

static void early_left_to_mappings(struct file *file)
{
	struct file *lower = ((struct early_file *)file->private)->lower;
	if (lower && lower->ops->left_to_mappings)
		lower->ops->left_to_mappings(lower);
}

static void early_release(struct file *file)
{
	SCRATCH struct early_file *early = file->private;
	CLEANUP(layered_end_write) __attribute__((unused)) struct layered *written = early->written;
	OWNED(file) lower = early->lower;
	OWNED(file) upper = early->upper;
}

long overlay_open_regular(struct layered *layered, struct file *file)
{
	static const struct file_ops early_ops = {
		.pread = early_pread,
		.pwrite = early_pwrite,
		.seek = early_seek,
		.map = early_map,
		.copy_up = early_copy_up,
		.allocate = early_allocate,
		.read_ahead = early_read_ahead,
		.sync = early_sync,
		.left_to_mappings = early_left_to_mappings,
		.release = early_release,
	};
	bool has_data = layered->has_data;
	if (has_data && !overlay_of(layered)->log) // which must hear of writes
		return file_use_layer(file, layered->upper);
	SCRATCH struct early_file *early = NEW(file->account, struct early_file);
	if (!early)
		return -ENOMEM;
	// A writer holds it too, since the host may remove it before the first write copies it.
	bool needs_lower = !has_data && (file->readable || !(file->flags & O_TRUNC));
	long result = needs_lower
			      ? open_layer(layered, layered->lower->inode, O_RDONLY, &early->lower)
			      : 0;
	// The host has replaced it after all, as an editor does. The VFS will look again.
	if (result == -ESTALE)
		dentry_doubt(layered->lower);
	if (file->readable || result == -ESTALE)
		TRY(result);
	// Only the guest's own read can vouch for a version that the host has made meanwhile.
	if (file->is_unseen && layered_is_new_and_unread(layered)) {
		file_putp(&early->lower);
		return -EBUSY;
	}
	if (file->readable)
		layered_note_read(layered);
	file->private = MOVE(early);
	file->ops = &early_ops;
	return 0;
}

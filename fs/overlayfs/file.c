// Open regular files. Each has a file of the topmost layer open. One that was opened for reading
// moves to the copy once there is one, but its mappings stay, as on Linux.
#include <sys/uio.h>
#include <unistd.h>

#include "fs/overlayfs/merged.h"

struct opened {
	struct file *lower;
	struct file *_Atomic upper;
};

long real_open(struct overlayfs *overlay, struct real real, int flags, bool is_unseen,
	       struct file **out)
{
	struct path path = real_path(real);
	int mode = flags & O_ACCMODE;
	TRY(inode_may(real.dentry->inode, overlay->cred,
		      (mode == O_WRONLY ? 0 : R_OK) | (mode == O_RDONLY ? 0 : W_OK)));
	struct account *account = overlay->fs.account;
	return is_unseen ? file_open_unseen(account, overlay->cred, &path, out)
			 : file_open(account, overlay->cred, &path,
				     mode | O_NOATIME | ABI_O_LARGEFILE, out);
}

// The file that serves `file` now, borrowed.
static long serving(struct file *file, struct file **out)
{
	struct opened *opened = file->private;
	struct merged *merged = merged_of(file->inode);
	if (unlikely(!opened->upper && merged->upper)) {
		OWNED(file) upper = NULL;
		struct file *none = NULL;
		TRY(real_open(overlayfs_of(merged), merged_top(merged), file->flags,
			      file->is_unseen, &upper));
		if (atomic_compare_exchange_strong(&opened->upper, &none, upper))
			upper = NULL;
	}
	struct file *upper = opened->upper;
	*out = upper ?: opened->lower;
	return 0;
}

static long regular_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	struct file *real;
	return serving(file, &real) ?: file_pread(real, buf, pos);
}

static long regular_pwrite(struct file *file, struct iobuf *buf, off_t *pos, bool append)
{
	struct file *real;
	TRY(serving(file, &real));
	struct file_io io = { buf, pos, append ? RWF_APPEND : 0, UINT64_MAX };
	long count = TRY(file_write(real, &io));
	*pos -= count;
	return count;
}

static long regular_seek(struct file *file, off_t offset, int whence)
{
	struct file *real = NULL;
	if (whence == SEEK_DATA || whence == SEEK_HOLE)
		TRY(serving(file, &real));
	return real && real->ops->seek ? real->ops->seek(real, offset, whence)
				       : file_seek_by_size(file, offset, whence);
}

static long regular_map(struct file *file, bool may_write, struct host_file **out)
{
	const struct opened *opened = file->private;
	struct file *real;
	TRY(serving(file, &real));
	// A mapping would not follow a later copy within the upper layer's own filesystem.
	if (real != opened->lower && real->ops->copy_up && !real->inode->is_copied_up)
		TRY(real->ops->copy_up(real));
	return MIN(file_mmap(real, may_write, out), 0L);
}

static long regular_allocate(struct file *file, int mode, off_t offset, off_t len)
{
	struct file *real;
	return serving(file, &real) ?: file_allocate(real, real->cred, mode, offset, len);
}

static void regular_read_ahead(struct file *file, off_t offset, off_t len)
{
	struct file *real;
	if (serving(file, &real) == 0 && real->ops->read_ahead)
		real->ops->read_ahead(real, offset, len);
}

static long regular_sync(struct file *file, bool data_only)
{
	struct file *real;
	return merged_of(file->inode)->upper ? serving(file, &real) ?: file_sync(real, data_only)
					     : 0;
}

static long regular_flush(struct file *file)
{
	struct file *upper = ((struct opened *)file->private)->upper;
	return upper && upper->ops->flush ? upper->ops->flush(upper) : 0;
}

static void regular_left_to_mappings(struct file *file)
{
	const struct opened *opened = file->private;
	struct file *reals[] = { opened->lower, opened->upper };
	for (size_t i = 0; i < ARRAY_SIZE(reals); i++)
		if (reals[i] && reals[i]->ops->left_to_mappings)
			reals[i]->ops->left_to_mappings(reals[i]);
}

static void regular_release(struct file *file)
{
	SCRATCH struct opened *opened = file->private;
	OWNED(file) lower = opened->lower;
	OWNED(file) upper = opened->upper;
}

long merged_open_regular(struct file *file)
{
	static const struct file_ops ops = {
		.pread = regular_pread,
		.pwrite = regular_pwrite,
		.seek = regular_seek,
		.map = regular_map,
		.allocate = regular_allocate,
		.read_ahead = regular_read_ahead,
		.sync = regular_sync,
		.flush = regular_flush,
		.left_to_mappings = regular_left_to_mappings,
		.release = regular_release,
	};
	struct merged *merged = merged_of(file->inode);
	if (file->flags & O_ACCMODE)
		TRY(merged_copy_up(merged, file->flags & O_TRUNC ? 0 : INT64_MAX));
	SCRATCH struct opened *opened = NEW(file->account, struct opened);
	if (!opened)
		return -ENOMEM;
	struct real top = merged_top(merged);
	struct file *real;
	TRY(real_open(overlayfs_of(merged), top, file->flags, file->is_unseen, &real));
	if (top.layer == &overlayfs_of(merged)->upper)
		opened->upper = real;
	else
		opened->lower = real;
	file->close_may_fail = real->close_may_fail;
	file->private = MOVE(opened);
	file->ops = &ops;
	return 0;
}

// Regular files, and the host descriptors behind them. A node has at most one for reading and one
// for writing, which all its open files share. One may be kept after the last close. In a shared
// export that is never the writable one, so that the host can run the file and its watchers hear
// of the close.
//
// A file that only mappings hold gives up its descriptor, unless mapping_may_keep it. The stub's
// mapping keeps the host's file, whatever becomes of its names. It no longer counts as open here,
// but still as a writer.
#include <unistd.h>

#include "base/host_epoch.h"
#include "fs/goferfs/node.h"
#include "fs/host/io.h"
#include "fs/vfs/notify.h"

static struct host_file *descriptor_new(struct node *node, hostfd fd)
{
	struct host_file *host = host_file_new(node->inode.fs->account, fd);
	if (host)
		host->is_reopened = !mapping_may_keep(fd);
	return host;
}

void node_close_descriptors(struct node *node)
{
	OWNED(host_file) reader = NULL;
	OWNED(host_file) writer = NULL;
	GUARD(node_lock(node));
	idle_leave_locked(node);
	reader = MOVE(node->reader);
	writer = MOVE(node->writer);
}

static void offer_reader(struct node *node, hostfd fd)
{
	OWNED(host_file) host = descriptor_new(node, fd);
	GUARD(node_lock(node));
	if (!host || node->reader || node->idle_node.linked)
		return;
	node->reader = MOVE(host);
	if (!node->open_count)
		host = idle_enter_locked(node);
}

void node_keep_reader(struct node *node, hostfd fd)
{
	offer_reader(node, fd);
	if (READ_ONCE(node->keeps_reader))
		idle_sweep_later(node);
}

void node_keep_writer(struct node *node, hostfd fd)
{
	OWNED(host_file) host = descriptor_new(node, fd);
	GUARD(node_lock(node));
	if (!node->writer)
		node->writer = MOVE(host);
}

static struct host_file *held(struct node *node, bool writable)
{
	GUARD(node_lock(node));
	struct host_file *host = writable ? node->writer : node->reader;
	return host ? host_file_get(host) : NULL;
}

struct host_file *node_writer(struct node *node)
{
	return held(node, true);
}

struct host_file *node_descriptor(struct node *node)
{
	GUARD(node_lock(node));
	struct host_file *host = node->reader ? node->reader : node->writer;
	return host ? host_file_get(host) : NULL;
}

// Then the guest has had word of a change, and a stub may still hold the old size.
static void note_other_size(const struct node *node)
{
	if (node->inode.expires && !READ_ONCE(node->writer_count))
		host_epoch_end();
}

long node_refresh(struct node *node, struct host_file *host)
{
	uint64_t ticket = lookup_serial();
	struct stat status;
	TRY(after_host(goferfs_of(node), host_status(host->fd, &status)));
	if ((status.st_mode & S_IFMT) != inode_type(&node->inode))
		return -ESTALE;
	GUARD(node_lock(node));
	if (ticket < node->ticket)
		return 0;
	node->ticket = ticket;
	node->stale = false;
	GUARD(&node->inode.attr_lock);
	if (status.st_size != node->inode.attr.size)
		note_other_size(node);
	attr_from_host(&node->inode.attr, &status);
	return 0;
}

static long open_on_host(struct node *node, int access, hostfd *out)
{
	struct gofer_request request = { .op = GOFER_OPEN, .flags = (uint32_t)access };
	return node_call_for_attrs(node, &request, out);
}

// The caller has counted its file, so the descriptor stays with the node.
static long descriptor_get(struct node *node, bool writable, struct host_file **out)
{
	*out = held(node, writable);
	if (*out)
		return 0;
	hostfd fd;
	TRY(open_on_host(node, writable ? O_RDWR : O_RDONLY, &fd));
	(writable ? node_keep_writer : node_keep_reader)(node, fd);
	*out = held(node, writable);
	return *out ? 0 : -ENOMEM;
}

// A writer also needs the export's lock, for its list.
static void count_writer(struct node *node)
{
	struct goferfs *fs = goferfs_of(node);
	GUARD(&fs->lock);
	GUARD(node_lock(node));
	node->told.written_since = true;
	if (node->writer_count++)
		return;
	list_append(&fs->written, &node->written_node);
}

static void count_open(struct node *node, bool writable)
{
	if (writable)
		count_writer(node);
	GUARD(node_lock(node));
	idle_leave_locked(node);
	node->open_count++;
	node->told.opened_since = true;
}

static void count_close(struct node *node)
{
	OWNED(host_file) reader = NULL;
	OWNED(host_file) writer = NULL;
	GUARD(node_lock(node));
	node->open_count--;
	bool keeps = node->keeps_reader && !node->inode.reports_changes;
	// A file without a name is reached only through its descriptors.
	bool needs_writer = node->open_count || (keeps && goferfs_of(node)->cached);
	if (node->writer_count == node->mapped_writer_count && (node->reader || !needs_writer))
		writer = MOVE(node->writer);
	if (!node->open_count && (node->reader || node->writer))
		reader = keeps ? idle_enter_locked(node) : MOVE(node->reader);
}

static void count_writer_gone(struct node *node, bool has_descriptor)
{
	struct goferfs *fs = goferfs_of(node);
	GUARD(&fs->lock);
	GUARD(node_lock(node));
	node->mapped_writer_count -= !has_descriptor;
	node->stale |= !has_descriptor;
	if (--node->writer_count)
		return;
	volume_mappings -= atomic_exchange(&node->is_in_volume_mappings, false);
	list_remove(&fs->written, &node->written_node);
	fs->unsynced = true;
}

static hostfd fd_of(const struct file *file)
{
	return ((struct host_file *)file->private)->fd;
}

// NULL if the file has given it up.
static struct host_file *own_descriptor(struct file *file)
{
	GUARD(node_lock(node_of(file->layer)));
	return file->private ? host_file_get(file->private) : NULL;
}

static struct host_file *take_if_reopened(struct file *file)
{
	GUARD(node_lock(node_of(file->layer)));
	const struct host_file *host = file->private;
	if (!host || !host->is_reopened)
		return NULL;
	node_of(file->layer)->mapped_writer_count += file->writable;
	return MOVE(file->private);
}

static void regular_left_to_mappings(struct file *file)
{
	OWNED(host_file) host = take_if_reopened(file);
	if (!host)
		return;
	count_close(node_of(file->layer));
	idle_sweep_later(node_of(file->layer));
}

static void regular_release(struct file *file)
{
	struct node *node = node_of(file->layer);
	struct host_file *host = file->private;
	if (host && file->writable && goferfs_of(node)->cached)
		IGNORE(node_refresh(node, host));
	if (file->writable)
		count_writer_gone(node, host);
	if (host)
		count_close(node);
	host_file_putp(&host);
	idle_sweep_later(node);
	if (file->writable)
		goferfs_catch_up(&node->inode); // for the host's IN_CLOSE_WRITE
}

// The host has moved the access time, and sends no report of that.
static void note_read(struct file *file)
{
	struct inode *inode = file->layer;
	if (inode->fs->read_only || !file->path.mount || file->is_unseen ||
	    !path_read_sets_atime(&file->path, inode))
		return;
	if (inode->fs->host_sets_atime) {
		GUARD(&inode->attr_lock);
		inode->attr.atime = attr_now();
	}
	if (READ_ONCE(inode->shown.first))
		view_revoke(inode, REVOKE_ATIME, NULL);
}

static long regular_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	const struct node *node = node_of(file->layer);
	long len = TRY(after_host(goferfs_of(node), host_read(fd_of(file), buf, pos, 0)));
	note_read(file);
	off_t left = MAX(READ_ONCE(node->inode.attr.size) - pos, (off_t)0);
	if (len > left || (len < left && buf->left))
		note_other_size(node);
	return len;
}

static long regular_pwrite(struct file *file, struct iobuf *buf, off_t *pos, bool append)
{
	struct node *node = node_of(file->layer);
	KEEP_SETID(node, fd_of(file));
	if (!append)
		return after_host(goferfs_of(node), host_write(fd_of(file), buf, *pos, 0));
	GUARD(&file->layer->lock);
	return after_host(goferfs_of(node), host_append(file->account, fd_of(file), buf, pos));
}

// The inode's lock covers the descriptor's own offset, which appends use too.
static long regular_seek(struct file *file, off_t offset, int whence)
{
	if (whence != SEEK_DATA && whence != SEEK_HOLE)
		return file_seek_by_size(file, offset, whence);
	GUARD(&file->layer->lock);
	return HOST(lseek(fd_of(file).raw, offset, whence));
}

static long regular_map(struct file *file, bool may_write, struct host_file **out)
{
	struct node *node = node_of(file->layer);
	count_open(node, may_write); // since the file may have been left to its mappings
	if (may_write && node->inode.fs->is_volume &&
	    !atomic_exchange(&node->is_in_volume_mappings, true)) {
		volume_mappings++;
		host_epoch_end();
	}
	long result = descriptor_get(node, may_write, out);
	if (may_write)
		count_writer_gone(node, true);
	count_close(node);
	idle_sweep_later(node);
	return result;
}

// If the host has moved the file or closed it to us, only a flush of everything reaches it.
static long sync_without_descriptor(struct node *node)
{
	OWNED(host_file) host = node_descriptor(node);
	OWNED_FD fd = HOSTFD_NONE;
	if (host || open_on_host(node, O_RDONLY, &fd) == 0)
		return HOST(fsync(host ? host->fd.raw : fd.raw));
	if (!READ_ONCE(node->inode.attr.nlink))
		return 0;
	goferfs_of(node)->unsynced = true;
	return node->inode.fs->ops->sync(node->inode.fs);
}

static long regular_sync(struct file *file, bool data_only)
{
	OWNED(host_file) host = own_descriptor(file);
	if (host)
		return HOST(fsync(host->fd.raw));
	return file->writable ? sync_without_descriptor(node_of(file->layer)) : 0;
}

static long regular_allocate(struct file *file, int mode, off_t offset, off_t len)
{
	struct node *node = node_of(file->layer);
	KEEP_SETID(node, fd_of(file));
	return after_host(goferfs_of(node), HOST(fallocate(fd_of(file).raw, mode, offset, len)));
}

static void regular_read_ahead(struct file *file, off_t offset, off_t len)
{
	host_read_ahead(fd_of(file), offset, len);
}

static struct host_file *regular_host_for_locks(struct file *file)
{
	return node_repeats_locks(node_of(file->layer)) ? file->private : NULL;
}

static long regular_flush(struct file *file)
{
	return file->close_may_fail ? node_flush(node_of(file->layer), fd_of(file)) : 0;
}

static const struct file_ops regular_ops = {
	.pread = regular_pread,
	.pwrite = regular_pwrite,
	.seek = regular_seek,
	.map = regular_map,
	.sync = regular_sync,
	.allocate = regular_allocate,
	.read_ahead = regular_read_ahead,
	.host_for_locks = regular_host_for_locks,
	.flush = regular_flush,
	.left_to_mappings = regular_left_to_mappings,
	.release = regular_release,
};

static long descriptor_for(struct node *node, const struct file *file, struct host_file **out)
{
	// Only a mapping must have a descriptor that cannot write.
	if (!file->writable && goferfs_of(node)->cached && (*out = node_descriptor(node)))
		return 0;
	long result = descriptor_get(node, file->writable, out);
	if (result != -EACCES || file->readable)
		return result;
	// The host lets us write it but not read it. Such a descriptor is of no use to other files.
	hostfd fd;
	TRY(open_on_host(node, O_WRONLY, &fd));
	*out = host_file_new(file->account, fd);
	return *out ? 0 : -ENOMEM;
}

long regular_open(struct node *node, struct file *file)
{
	count_open(node, file->writable);
	if (!file->writable && !READ_ONCE(node->reader) && !READ_ONCE(node->writer))
		node_open_ahead(node);
	struct host_file *host = NULL;
	long result = descriptor_for(node, file, &host);
	if (result < 0) {
		if (file->writable)
			count_writer_gone(node, true);
		count_close(node);
		return result;
	}
	file->ops = &regular_ops;
	file->private = host;
	if (file->writable)
		file->close_may_fail = node_check_close_may_fail(
			node, file->path.mount && notify_is_heard(file, IN_CLOSE_WRITE));
	return 0;
}

// Each flush waits for a commit of the disk's, so for more one syncfs is quicker.
enum { FLUSHED_SINGLY_MAX = 4 };

static size_t gather_writers(struct goferfs *fs, struct host_file **out)
{
	size_t count = 0;
	GUARD(&fs->lock);
	LIST_FOR_EACH(node, &fs->written, struct node, written_node) {
		GUARD(node_lock(node));
		if (node->writer && count < FLUSHED_SINGLY_MAX)
			out[count++] = host_file_get(node->writer);
		else if (node->writer || node->mapped_writer_count)
			fs->unsynced = true;
	}
	return count;
}

long flush_open_files(struct goferfs *fs)
{
	struct host_file *writers[FLUSHED_SINGLY_MAX];
	long result = 0;
	for (size_t left = gather_writers(fs, writers); left--;) {
		OWNED(host_file) writer = writers[left];
		long flushed = HOST(fsync(writer->fd.raw));
		result = result ?: flushed;
	}
	return result;
}

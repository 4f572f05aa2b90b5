// The one caller of each file operation, and the loop in which reads and writes block.
#include <dirent.h>
#include <limits.h>
#include <signal.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/name_view.h"
#include "fs/vfs/internal.h"
#include "fs/vfs/notify.h"

// "." and ".." come before a filesystem's own positions.
enum { DOT_ENTRIES = 2 };

static long check_range(off_t pos, size_t len)
{
	off_t end;
	return pos < 0 || add_overflows(pos, len, &end) ? -EINVAL : 0;
}

static long read_at(struct file *file, struct file_io *io, off_t *pos)
{
	TRY(check_range(*pos, io->buf->left));
	long count = TRY(file->ops->pread(file, io->buf, *pos));
	*pos += count;
	return count;
}

static long apply_size_limit(struct file *file, struct file_io *io, off_t pos, bool append)
{
	if (io->size_limit >= INT64_MAX || !io->buf->left || inode_type(file->inode) != S_IFREG)
		return 0;
	if (append) {
		struct attr attr;
		TRY(file_getattr(file, &attr));
		pos = attr.size;
	}
	if ((uint64_t)pos >= io->size_limit) {
		io->signal = SIGXFSZ;
		return -EFBIG;
	}
	io->buf->left = MIN(io->buf->left, io->size_limit - (uint64_t)pos);
	return 0;
}

static long write_at(struct file *file, struct file_io *io, off_t *pos)
{
	TRY(check_range(*pos, io->buf->left));
	bool append = (file->flags & O_APPEND && !(io->flags & ABI_RWF_NOAPPEND)) ||
		      io->flags & RWF_APPEND;
	if (io->flags & ABI_RWF_NOAPPEND && file->flags & O_APPEND &&
	    inode_has_flag(file->inode, INODE_APPEND))
		return -EPERM;
	TRY(apply_size_limit(file, io, *pos, append));
	if (io->buf->left && file->path.mount)
		TRY(path_drop_setid(&file->path, io->cred ? io->cred : file->cred));
	off_t at = *pos;
	WRITING_TO(file->inode);
	long count = TRY(file->ops->pwrite(file, io->buf, &at, append));
	if (count)
		*pos = at + count;
	return count;
}

static long attempt(struct file *file, struct file_io *io, bool write)
{
	long (*stream)(struct file *, struct iobuf *) = write ? file->ops->write : file->ops->read;
	if (stream && !io->pos)
		return stream(file, io->buf);
	if (inode_is_dir(file->inode))
		return check_range(io->pos ? *io->pos : READ_ONCE(file->pos), io->buf->left)
			       ?: -EISDIR;
	if (write ? !file->ops->pwrite : !file->ops->pread)
		return -EINVAL;
	long (*at)(struct file *, struct file_io *, off_t *) = write ? write_at : read_at;
	if (io->pos)
		return at(file, io, io->pos);
	GUARD(&file->pos_lock);
	return at(file, io, &file->pos);
}

static bool may_block(struct file *file, const struct file_io *io)
{
	return !(file->flags & O_NONBLOCK) && !(io->flags & RWF_NOWAIT) && file_waitq(file);
}

// Goes on after a first attempt that moved `done` bytes.
static long block(struct file *file, struct file_io *io, bool write, long done)
{
	int64_t timeout = file->ops->timeout ? file->ops->timeout(file, write) : NEVER;
	int64_t deadline = timeout == NEVER ? NEVER : call_deadline_after(timeout);
	uint32_t ready = write ? POLLOUT : POLLIN;
	WAITING_EXCLUSIVELY_IF(file->ops->exclusive_waits & ready, file_waitq(file),
			       ready | POLLERR | POLLHUP | POLLRDHUP);
	for (;;) {
		long result = attempt(file, io, write);
		if (result == -EAGAIN) {
			result = (io->sleep ?: wait_interruptible)(deadline);
			if (result == 0)
				continue;
			// A call with a timeout is never restarted.
			if (timeout != NEVER)
				result = result == -ETIMEDOUT ? -EAGAIN : -EINTR;
		}
		// A socket that has taken part of the data reports the loss at the next write.
		if (result == -EPIPE && (!done || inode_type(file->inode) != S_IFSOCK))
			io->signal = SIGPIPE;
		if (result <= 0)
			return done ? done : result;
		done += result;
		if (!write || !io->buf->left)
			return done;
	}
}

long file_read(struct file *file, struct file_io *io)
{
	if (io->pos && !file_has_position(file))
		return -ESPIPE;
	if (!file->readable)
		return -EBADF;
	long result = attempt(file, io, false);
	if (result == -EAGAIN && may_block(file, io))
		result = block(file, io, false, 0);
	if (result > 0 && !(io->flags & RWF_UNREPORTED))
		notify_file(file, IN_ACCESS);
	return result;
}

long file_write(struct file *file, struct file_io *io)
{
	if (io->pos && !file_has_position(file))
		return -ESPIPE;
	if (!file->writable)
		return -EBADF;
	long result = attempt(file, io, true);
	if (result == -EPIPE)
		io->signal = SIGPIPE;
	if ((result == -EAGAIN || (result > 0 && io->buf->left)) && may_block(file, io))
		result = block(file, io, true, MAX(result, 0L));
	if (result <= 0)
		return result;
	if (!(io->flags & RWF_UNREPORTED))
		notify_file(file, IN_MODIFY);
	if ((file->flags & O_DSYNC || io->flags & (RWF_DSYNC | RWF_SYNC)) && file->ops->sync &&
	    inode_type(file->inode) == S_IFREG)
		TRY(file_sync(file, (file->flags & O_SYNC) != O_SYNC && !(io->flags & RWF_SYNC)));
	return result;
}

long file_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	return file_read(file, &(struct file_io){ .buf = buf, .pos = &pos });
}

long file_pwrite(struct file *file, struct iobuf *buf, off_t pos)
{
	return file_write(file,
			  &(struct file_io){ .buf = buf, .pos = &pos, .size_limit = UINT64_MAX });
}

long file_seek_by_size(struct file *file, off_t offset, int whence)
{
	struct attr attr = { 0 };
	if (whence != SEEK_SET && whence != SEEK_CUR)
		TRY(file_getattr(file, &attr));
	if (whence == SEEK_DATA || whence == SEEK_HOLE) {
		if (offset < 0 || offset >= attr.size)
			return -ENXIO;
		return whence == SEEK_DATA ? offset : attr.size;
	}
	off_t pos;
	if (add_overflows(whence == SEEK_CUR ? file->pos : attr.size, offset, &pos) || pos < 0)
		return -EINVAL;
	return pos;
}

long file_seek(struct file *file, off_t offset, int whence)
{
	if (whence < SEEK_SET || whence > SEEK_HOLE)
		return -EINVAL;
	if (!file->ops->seek && !file_has_position(file))
		return -ESPIPE;
	GUARD(&file->pos_lock);
	file->pos =
		TRY((file->ops->seek ? file->ops->seek : file_seek_by_size)(file, offset, whence));
	file->is_listed_to_end &= whence == SEEK_CUR && !offset;
	return file->pos;
}

void file_take_position(struct file *file, uint32_t position)
{
	file->is_listed_to_end = inode_is_dir(file->inode) && position & VIEW_LISTED_TO_END;
	file->pos = file->is_listed_to_end ? position & ~VIEW_LISTED_TO_END : position;
}

size_t dirent_fill(struct dirent64 *record, const char *name, uint64_t ino, mode_t type, off_t next)
{
	size_t len = strnlen(name, ABI_NAME_MAX);
	size_t size = ALIGN_UP(offsetof(struct dirent64, d_name) + len + 1, sizeof(uint64_t));
	memset(record, 0, size);
	record->d_ino = ino;
	record->d_off = next;
	record->d_reclen = (unsigned short)size;
	record->d_type = IFTODT(type);
	memcpy(record->d_name, name, len);
	return size;
}

struct shifted_sink {
	struct dir_sink sink;
	struct dir_sink *outer;
};

static bool shifted_take(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type,
			 off_t next)
{
	struct dir_sink *outer = container_of(sink, struct shifted_sink, sink)->outer;
	return dir_emit(outer, name, ino, type, next + DOT_ENTRIES);
}

static uint64_t parent_ino(const struct dentry *dentry)
{
	DCACHE_READ();
	return (dentry->parent ? dentry->parent : dentry)->inode->attr.ino;
}

static long emit_entries(struct file *file, struct dir_sink *sink)
{
	if (sink->pos == 0 && !dir_emit(sink, ".", file->inode->attr.ino, S_IFDIR, 1))
		return 0;
	if (sink->pos == 1 && !dir_emit(sink, "..", parent_ino(file->path.dentry), S_IFDIR, 2))
		return 0;
	struct shifted_sink shifted = { { sink->pos - DOT_ENTRIES, shifted_take, sink->room },
					sink };
	return file->ops->readdir ? file->ops->readdir(file, &shifted.sink) : 0;
}

long file_readdir(struct file *file, struct dir_sink *sink)
{
	if (!inode_is_dir(file->inode))
		return -ENOTDIR;
	if (file->inode->removed)
		return -ENOENT;
	GUARD(&file->pos_lock);
	sink->pos = file->pos;
	long result = file->is_listed_to_end ? 0 : emit_entries(file, sink);
	file->pos = sink->pos;
	file_accessed(file);
	notify_file(file, IN_ACCESS);
	return result;
}

bool path_read_sets_atime(const struct path *path, struct inode *layer)
{
	enum { DAY = 24 * 60 * 60 };
	unsigned flags = path->mount->flags;
	if (flags & (MS_NOATIME | MS_RDONLY) || inode_has_flag(path_inode(path), INODE_NOATIME) ||
	    (flags & MS_NODIRATIME && inode_is_dir(layer)))
		return false;
	time_t now = attr_now().tv_sec;
	GUARD(&layer->attr_lock);
	const struct attr *attr = &layer->attr;
	return !(flags & MS_RELATIME) || !timespec_is_after(attr->atime, attr->mtime) ||
	       !timespec_is_after(attr->atime, attr->ctime) || attr->atime.tv_sec <= now - DAY;
}

// The host does not hear of a listing or a symlink that comes from a cache.
bool inode_keeps_atime(const struct inode *layer)
{
	return layer->keeps_times || (layer->fs->host_sets_atime && inode_type(layer) != S_IFREG);
}

bool file_read_sets_atime(struct file *file)
{
	return inode_keeps_atime(file->layer) && file->path.mount && !(file->flags & O_NOATIME) &&
	       path_read_sets_atime(&file->path, file->layer);
}

static void set_atime(struct inode *inode, struct inode *layer)
{
	// A view does not follow a symlink whose time is due, and must now learn it again.
	CHANGING(inode, inode_type(inode) == S_IFLNK ? REVOKE_ALL : REVOKE_STATUS);
	struct timespec now = attr_now();
	{
		GUARD(&layer->attr_lock);
		layer->attr.atime = now;
	}
	inode_revoke_delegations(inode);
}

void file_accessed(struct file *file)
{
	if (file_read_sets_atime(file))
		set_atime(file->inode, file->layer);
}

bool link_read_sets_atime(const struct path *link)
{
	return inode_keeps_atime(path_inode(link)) && path_read_sets_atime(link, path_inode(link));
}

void link_set_atime(struct inode *link)
{
	set_atime(link, link);
}

long file_getattr(struct file *file, struct attr *out)
{
	return inode_getattr(file->inode, false, out);
}

long file_sync(struct file *file, bool data_only)
{
	return file->ops->sync ? file->ops->sync(file, data_only) : -EINVAL;
}

long file_allocate(struct file *file, const struct cred *cred, int mode, off_t offset, off_t len)
{
	if (inode_has_flag(file->inode,
			   mode & ~FALLOC_FL_KEEP_SIZE ? INODE_PROTECTED : INODE_IMMUTABLE))
		return -EPERM;
	if (!file->ops->allocate)
		return -EOPNOTSUPP;
	WRITING_TO(file->inode);
	TRY(file->ops->allocate(file, mode, offset, len));
	TRY(path_drop_setid(&file->path, cred)); // only after success, as on Linux's tmpfs
	notify_file(file, IN_MODIFY);
	return 0;
}

uint32_t file_poll(struct file *file)
{
	return file->ops->poll ? file->ops->poll(file) : POLLIN | POLLOUT | POLLRDNORM | POLLWRNORM;
}

struct waitq *file_waitq(struct file *file)
{
	return file->ops->waitq ? file->ops->waitq(file) : NULL;
}

_Atomic uint64_t mapped_copy_ups;

long file_mmap(struct file *file, bool may_write, struct host_file **out)
{
	if (may_write && !atomic_exchange(&file->inode->may_be_written_by_mapping, true))
		inode_revoke_delegations(file->inode);
	return file->ops->map ? file->ops->map(file, may_write, out) : -ENODEV;
}

static size_t kept_by_mappings = SIZE_MAX;

void mappings_allow_descriptors(size_t count)
{
	kept_by_mappings = count;
}

size_t mappings_allowance(void)
{
	return kept_by_mappings;
}

bool mapping_may_keep(hostfd fd)
{
	return (size_t)fd.raw < kept_by_mappings;
}

long ioctl_get(struct iobuf *memory, void *value, size_t size)
{
	return iobuf_read(memory, value, size) == (long)size ? 0 : -EFAULT;
}

long ioctl_put(struct iobuf *memory, const void *value, size_t size)
{
	return iobuf_write(memory, value, size) == (long)size ? 0 : -EFAULT;
}

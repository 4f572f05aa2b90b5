// The inode of an inherited descriptor, and its operations if it is a regular file.
#include "fs/host/inherited.h"

#include <sys/uio.h>
#include <unistd.h>

#include "fs/host/io.h"
#include "fs/vfs/snapshot.h"

static hostfd fd_of(const struct file *file)
{
	return inherited_of(file)->host->fd;
}

static long shared_read(struct file *file, struct iobuf *buf)
{
	return host_read(fd_of(file), buf, HOST_POSITION, 0);
}

static long shared_write(struct file *file, struct iobuf *buf)
{
	return host_write_whole(file->account, fd_of(file), buf, HOST_POSITION,
				file->flags & O_APPEND ? RWF_APPEND : 0);
}

static long shared_seek(struct file *file, off_t offset, int whence)
{
	return HOST(lseek(fd_of(file).raw, offset, whence));
}

static long regular_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	return host_read(fd_of(file), buf, pos, 0);
}

static long regular_pwrite(struct file *file, struct iobuf *buf, off_t *pos, bool append)
{
	// The host appends if the caller opened it so, and its offset is not ours to move.
	long wrote = TRY(
		host_write_whole(file->account, fd_of(file), buf, *pos, append ? RWF_APPEND : 0));
	struct stat status;
	if (append && host_status(fd_of(file), &status) == 0)
		*pos = MAX(status.st_size - wrote, 0L);
	return wrote;
}

// We cannot reopen the descriptor with less access, so a stub gets it only if its guest already
// has all the access that it gives.
static long regular_map(struct file *file, bool may_write, struct host_file **out)
{
	struct inherited *inherited = inherited_of(file);
	if (!file->writable && (inherited->host_flags & O_ACCMODE) != O_RDONLY)
		return -ENODEV;
	*out = host_file_get(inherited->host);
	return 0;
}

static long regular_sync(struct file *file, bool data_only)
{
	return HOST(fsync(fd_of(file).raw));
}

static long regular_allocate(struct file *file, int mode, off_t offset, off_t len)
{
	return HOST(fallocate(fd_of(file).raw, mode, offset, len));
}

static struct host_file *regular_host_for_locks(struct file *file)
{
	return inherited_of(file)->host;
}

static long regular_flush(struct file *file)
{
	return file->writable ? host_flush(fd_of(file)) : 0;
}

// The file that we were given: its offset is the host's, which others may share.
static const struct file_ops shared_ops = {
	.read = shared_read,
	.write = shared_write,
	.seek = shared_seek,
	.pread = regular_pread,
	.pwrite = regular_pwrite,
	.map = regular_map,
	.sync = regular_sync,
	.allocate = regular_allocate,
	.host_for_locks = regular_host_for_locks,
	.flush = regular_flush,
	.saved_as = &stdio_kind,
};

static const struct file_ops reopened_ops = {
	.pread = regular_pread,
	.pwrite = regular_pwrite,
	.map = regular_map,
	.sync = regular_sync,
	.allocate = regular_allocate,
	.host_for_locks = regular_host_for_locks,
	.flush = regular_flush,
	.saved_as = &stdio_kind,
};

static bool has_position(const struct inode *inode)
{
	return inode_type(inode) == S_IFREG || inode_type(inode) == S_IFBLK;
}

// Unlike Linux, we let a socket be reopened: it may be all that /dev/stdout is.
static long inherited_open(struct inode *inode, struct file *file)
{
	int access = container_of(inode, struct inherited, inode)->host_flags & O_ACCMODE;
	if ((file->readable && access == O_WRONLY) || (file->writable && access == O_RDONLY))
		return -EACCES;
	file->ops = has_position(inode) ? &reopened_ops : &host_stream_ops;
	return 0;
}

// The mode and owner are ours: a chmod or chown never reaches the host.
static long inherited_getattr(struct inode *inode, bool fresh, struct attr *out)
{
	struct stat status;
	TRY(host_status(container_of(inode, struct inherited, inode)->host->fd, &status));
	GUARD(&inode->attr_lock);
	status.st_mode = inode->attr.mode;
	attr_from_host(&inode->attr, &status);
	*out = inode->attr;
	return 0;
}

static long inherited_setattr(struct inode *inode, const struct attr_change *change)
{
	hostfd fd = container_of(inode, struct inherited, inode)->host->fd;
	if (change->mask & ATTR_SIZE)
		TRY(HOST(ftruncate(fd.raw, change->size)));
	GUARD(&inode->attr_lock);
	attr_apply(&inode->attr, change);
	return 0;
}

static void inherited_release(struct inode *inode)
{
	struct inherited *inherited = container_of(inode, struct inherited, inode);
	if (inherited->watched)
		poller_remove(&inherited->watch);
	host_file_put(inherited->host);
	mem_free(inherited);
}

static const struct inode_ops inherited_ops = {
	.open = inherited_open,
	.getattr = inherited_getattr,
	.setattr = inherited_setattr,
	.release = inherited_release,
};

// Two descriptors for one host file get the same numbers, as `cat f >> f` needs to see.
static long inherited_new(struct account *account, const struct cred *cred, hostfd fd,
			  struct inode **out)
{
	OWNED(host_file) host = host_file_new(account, fd);
	if (!host)
		return -ENOMEM;
	struct stat status;
	TRY(host_status(host->fd, &status));
	int flags = (int)TRY(HOST(fcntl(host->fd.raw, F_GETFL)));
	if (S_ISDIR(status.st_mode) || (flags & O_PATH))
		return S_ISDIR(status.st_mode) ? -EISDIR : -EBADF;
	struct inherited *inherited = NEW(account, struct inherited);
	if (!inherited)
		return -ENOMEM;
	struct attr attr = { .uid = cred->uid,
			     .gid = cred->gid,
			     .dev = dev_from_host(status.st_dev),
			     .ino = status.st_ino,
			     .rdev = status.st_rdev };
	status.st_mode |= S_IRUSR | S_IWUSR;
	attr_from_host(&attr, &status);
	inode_init(&inherited->inode, anonymous_filesystem(attr.mode & S_IFMT), &inherited_ops,
		   &attr);
	inherited->inode.opens_itself = true;
	inherited->host = MOVE(host);
	inherited->host_flags = flags;
	waitq_init(&inherited->changed);
	*out = &inherited->inode;
	return 0;
}

long host_file_adopt(struct account *account, struct cred *cred, hostfd fd, struct file **out)
{
	OWNED(inode) inode = NULL;
	TRY(inherited_new(account, cred, fd, &inode));
	int flags = container_of(inode, struct inherited, inode)->host_flags;
	mode_t type = inode_type(inode);
	struct anonymous_file spec = {
		.account = account,
		.cred = cred,
		.ops = has_position(inode) ? &shared_ops : &host_stream_ops,
		.flags = flags & (O_ACCMODE | O_APPEND | O_NONBLOCK),
		.name = type == S_IFIFO	   ? "pipe:"
			: type == S_IFSOCK ? "socket:"
					   : "host:",
		.inode = inode,
	};
	return file_new_anonymous(&spec, out);
}

void host_file_set_number(struct file *file, int number)
{
	inherited_of(file)->number = number;
}

// A copy has descriptors 0 to 2 of its own, which stand for those of every saved command.
static long code_stdio(struct snapshot *s, void **object, void *context)
{
	struct file *file = *object;
	unsigned number = file ? (unsigned)inherited_of(file)->number : 0;
	int flags = file ? file->flags & (O_ACCMODE | O_NONBLOCK) : 0;
	if (number >= ARRAY_SIZE(s->stdio))
		return snapshot_refuse(s, "the host's descriptor %u is open in it", number);
	TRY(SNAP(s, number, flags));
	if (file)
		return 0;
	TRY(SNAP_CHECK(s, number < ARRAY_SIZE(s->stdio) && !(flags & ~(O_ACCMODE | O_NONBLOCK))));
	struct file *given = s->stdio[number];
	if (!given)
		return snapshot_refuse(s, "it needs descriptor %u, which is closed", number);
	if (given->ops != &host_stream_ops ||
	    file_open(s->account, given->cred, &given->path, flags, &file) < 0)
		file = file_get(given);
	*object = file;
	return 0;
}

const struct snapshot_kind stdio_kind = { "stdio", &file_kind, code_stdio };

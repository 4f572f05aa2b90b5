// Syscalls that look at files, directories and filesystems.
#include <dirent.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/cursor.h"
#include "fs/goferfs/client.h"
#include "fs/tmpfs/tmpfs.h"
#include "sentry/fd/fdtable.h"
#include "sentry/mm/pages.h"
#include "sentry/published/view.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/path.h"

#define STAT_FLAGS (AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH | AT_STATX_SYNC_TYPE)
// The most that one getdents gives.
#define LISTING_MAX (256UL << 10)
enum { HANDLE_UNIQUE_MOUNT = 1, HANDLE_CONNECTABLE = 2, HANDLE_FID = 0x200 }; // AT_HANDLE_

_Static_assert(sizeof(struct stat) == 144 && sizeof(struct statx) == 256 &&
		       sizeof(struct statfs) == 120,
	       "libc's layouts are the kernel's");

static long stat_path_fetch(struct task *t, int dirfd, gaddr text, unsigned flags,
			    struct guest_path *out)
{
	if (flags & ~STAT_FLAGS)
		return -EINVAL;
	if (!gaddr_is_null(text) || !(flags & AT_EMPTY_PATH))
		return guest_path_fetch(t, dirfd, text, flags, out);
	out->name = pathname_of(t, "");
	return guest_path_start_at(t, dirfd, out);
}

static long stat_path(struct task *t, int dirfd, const struct guest_path *path, unsigned flags,
		      struct attr *attr, struct path *found)
{
	long result = AGAIN_IF_STALE(path_stat(&path->name, walk_flags_of(flags), attr, found));
	view_after_call(t, dirfd, path->directory,
			(struct view_question){ &path->name, .asks = ASKS_STATUS,
						.follows = !(flags & AT_SYMLINK_NOFOLLOW) });
	return result;
}

long sys_newfstatat(struct task *t, int dirfd, gaddr text, gaddr out, unsigned flags)
{
	GUEST_PATH(path);
	TRY(stat_path_fetch(t, dirfd, text, flags, &path));
	struct attr attr;
	if (path.directory && !path.name.text[0]) // this is how libc spells fstat
		TRY(file_getattr(path.directory, &attr));
	else
		TRY(stat_path(t, dirfd, &path, flags, &attr, NULL));
	struct stat status = file_status_of(t->cred, &attr, NULL).stat;
	return copy_out(t, out, &status, sizeof status);
}

long sys_stat(struct task *t, gaddr text, gaddr out)
{
	return sys_newfstatat(t, AT_FDCWD, text, out, 0);
}

long sys_lstat(struct task *t, gaddr text, gaddr out)
{
	return sys_newfstatat(t, AT_FDCWD, text, out, AT_SYMLINK_NOFOLLOW);
}

long sys_fstat(struct task *t, int fd, gaddr out)
{
	return fd < 0 ? -EBADF : sys_newfstatat(t, fd, gaddr_of(0), out, AT_EMPTY_PATH);
}

long sys_statx(struct task *t, int dirfd, gaddr text, unsigned flags, unsigned mask, gaddr out)
{
	if (mask & STATX__RESERVED || (flags & AT_STATX_SYNC_TYPE) == AT_STATX_SYNC_TYPE)
		return -EINVAL;
	GUEST_PATH(asked);
	TRY(stat_path_fetch(t, dirfd, text, flags, &asked));
	struct attr attr;
	OWNED_PATH(path);
	TRY(stat_path(t, dirfd, &asked, flags, &attr, &path));
	struct file_status shown = file_status_of(t->cred, &attr, &path);
	struct statx status = statx_of(&shown, mask);
	return copy_out(t, out, &status, sizeof status);
}

// There is no open_by_handle_at, so the handle serves only to tell files apart.
long sys_name_to_handle_at(struct task *t, int dirfd, gaddr text, gaddr out, gaddr mount_id_out,
			   unsigned flags)
{
	enum { FILEID_INO64_GEN = 0x81, FILEID_KERNFS = 0xfe, FILEID_INVALID = 0xff };
	if (flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH | HANDLE_FID | HANDLE_UNIQUE_MOUNT |
		      HANDLE_CONNECTABLE) ||
	    (flags & HANDLE_CONNECTABLE && flags & (HANDLE_FID | AT_EMPTY_PATH)))
		return -EINVAL;
	OWNED_PATH(path);
	unsigned at_flags =
		(flags & AT_EMPTY_PATH) | (flags & AT_SYMLINK_FOLLOW ? 0 : AT_SYMLINK_NOFOLLOW);
	TRY(guest_path_resolve(t, dirfd, text, at_flags, &path));
	long magic = path_inode(&path)->fs->ops->magic;
	if (!(flags & HANDLE_FID) && magic != TMPFS_MAGIC && magic != V9FS_MAGIC &&
	    magic != CGROUP2_SUPER_MAGIC)
		return -EOPNOTSUPP;
	uint32_t room;
	TRY(copy_in(t, &room, out, sizeof room));
	if (room > MAX_HANDLE_SZ)
		return -EINVAL;
	// A cgroup's handle is its id, and programs give it room for no more.
	bool is_cgroup = magic == CGROUP2_SUPER_MAGIC;
	uint64_t ino = path_inode(&path)->attr.ino;
	struct {
		uint32_t size, type, id[3];
	} handle = { is_cgroup ? sizeof ino : sizeof handle.id,
		     is_cgroup ? FILEID_KERNFS : FILEID_INO64_GEN,
		     { (uint32_t)ino, (uint32_t)(ino >> 32) } };
	if (room < handle.size)
		handle.type = FILEID_INVALID;
	uint64_t unique_id = mount_unique_id(path.mount);
	TRY(flags & HANDLE_UNIQUE_MOUNT
		    ? copy_out(t, mount_id_out, &unique_id, sizeof unique_id)
		    : copy_out(t, mount_id_out, &path.mount->id, sizeof path.mount->id));
	TRY(copy_out(t, out, &handle,
		     sizeof(struct file_handle) + (room < handle.size ? 0 : handle.size)));
	return room < handle.size ? -EOVERFLOW : 0;
}

// A file that lives in memory is cached wherever it is not a hole. Other caches are the host's.
static long cachestat_on_host(struct task *t, struct file *file, struct span range, gaddr out)
{
	uint64_t counts[5] = { 0 };
	OWNED(host_file) host = NULL;
	struct gofer_request request = { GOFER_CACHESTAT, .data = cursor_of(&range, sizeof range) };
	if (inode_type(file->inode) == S_IFREG && file_mmap(file, false, &host) >= 0 && host)
		TRY(gofer_ask_about(host->fd, request, counts, sizeof counts));
	return copy_out(t, out, counts, sizeof counts);
}

long sys_cachestat(struct task *t, int fd, gaddr range_at, gaddr out, unsigned flags)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	struct span range;
	TRY(copy_in(t, &range, range_at, sizeof range));
	if (flags)
		return -EINVAL;
	if (!file->writable && !may_know_what_is_cached(file, t->cred))
		return -EPERM;
	if (file->ops != &tmpfs_file_ops)
		return cachestat_on_host(t, file, range, out);
	uint64_t end;
	if (!range.len || add_overflows(range.address, range.len, &end))
		end = UINT64_MAX;
	uint64_t counts[5] = { 0 }; // the first is of cached pages
	for (uint64_t at = ALIGN_DOWN(range.address, ABI_PAGE); at < end;) {
		long data = file->ops->seek(file, (off_t)at, SEEK_DATA);
		long hole = data < 0 ? data : file->ops->seek(file, data, SEEK_HOLE);
		if (hole < 0 || (uint64_t)data >= end)
			break;
		at = ALIGN_UP(MIN((uint64_t)hole, end), ABI_PAGE);
		counts[0] += (at - (uint64_t)data) / ABI_PAGE;
	}
	return copy_out(t, out, counts, sizeof counts);
}

static long statfs_store(struct task *t, const struct path *path, gaddr out)
{
	struct statfs status;
	TRY(path_statfs(path, &status));
	return copy_out(t, out, &status, sizeof status);
}

long sys_statfs(struct task *t, gaddr text, gaddr out)
{
	OWNED_PATH(path);
	TRY(guest_path_resolve(t, AT_FDCWD, text, 0, &path));
	return statfs_store(t, &path, out);
}

long sys_fstatfs(struct task *t, int fd, gaddr out)
{
	OWNED(file) file = fd_get_any(t->fds, fd, NULL);
	return file ? statfs_store(t, &file->path, out) : -EBADF;
}

// The credentials that access(2) goes by.
static struct cred *real_cred(struct task *t)
{
	struct cred *cred = t->cred;
	struct cred real = cred_model_for_access(cred);
	bool is_same = real.fsuid == cred->fsuid && real.fsgid == cred->fsgid &&
		       real.effective == cred->effective;
	return is_same ? cred_get(cred) : cred_copy(t->account, &real);
}

long sys_faccessat2(struct task *t, int dirfd, gaddr text, int access, unsigned flags)
{
	if (access & ~(R_OK | W_OK | X_OK) ||
	    flags & ~(AT_EACCESS | AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH))
		return -EINVAL;
	GUEST_PATH(name);
	TRY(guest_path_fetch(t, dirfd, text, flags, &name));
	OWNED(cred) cred = flags & AT_EACCESS ? cred_get(t->cred) : real_cred(t);
	if (!cred)
		return -ENOMEM;
	name.name.cred = cred;
	OWNED_PATH(path);
	long found = path_resolve(&name.name, walk_flags_of(flags), &path);
	view_after_call(
		t, dirfd, name.directory,
		(struct view_question){ &name.name, .follows = !(flags & AT_SYMLINK_NOFOLLOW) });
	return found < 0 ? found : path_access(&path, cred, access);
}

long sys_faccessat(struct task *t, int dirfd, gaddr text, int access)
{
	return sys_faccessat2(t, dirfd, text, access, 0);
}

long sys_access(struct task *t, gaddr text, int access)
{
	return sys_faccessat2(t, AT_FDCWD, text, access, 0);
}

long sys_readlinkat(struct task *t, int dirfd, gaddr text, gaddr out, int size)
{
	if (size <= 0)
		return -EINVAL;
	GUEST_PATH(name);
	TRY(guest_path_fetch(t, dirfd, text, AT_EMPTY_PATH, &name));
	OWNED_PATH(path);
	long found = path_resolve(&name.name, WALK_EMPTY, &path);
	view_after_call(t, dirfd, name.directory,
			(struct view_question){ &name.name, .follows = false });
	TRY(found);
	if (!name.text[0] && inode_type(path_inode(&path)) != S_IFLNK)
		return -ENOENT;
	char target[ABI_PATH_MAX];
	long len = MIN(TRY(inode_readlink(path_inode(&path), target)), (long)size);
	if (link_read_sets_atime(&path))
		link_set_atime(path_inode(&path));
	TRY(copy_out(t, out, target, (size_t)len));
	return len;
}

long sys_readlink(struct task *t, gaddr text, gaddr out, int size)
{
	return sys_readlinkat(t, AT_FDCWD, text, out, size);
}

long sys_getcwd(struct task *t, gaddr out, size_t size)
{
	char text[ABI_PATH_MAX];
	size_t needed = (size_t)TRY(fs_context_cwd_text(t->fs, text)) + 1;
	struct pathname here = pathname_of(t, ".");
	view_after_call(t, AT_FDCWD, NULL, (struct view_question){ &here });
	if (needed > size)
		return -ERANGE;
	TRY(copy_out(t, out, text, needed));
	return (long)needed;
}

struct listing {
	struct dir_sink sink;
	struct writer records;
	bool type_is_last; // as in the older struct linux_dirent
	bool full;
};

static bool listing_take(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type,
			 off_t next)
{
	struct listing *listing = container_of(sink, struct listing, sink);
	struct dirent64 record;
	size_t size = dirent_fill(&record, name, ino, type, next);
	char *bytes = (char *)&record;
	if (listing->type_is_last) {
		size_t type_at = offsetof(struct dirent64, d_type);
		memmove(bytes + type_at, record.d_name, size - type_at - 1);
		bytes[size - 1] = (char)IFTODT(type);
	}
	listing->full = put_bytes(&listing->records, bytes, size) < 0;
	return !listing->full;
}

// After a fault, keeps the whole records before it. The rest are listed again, so none is lost.
static long copy_records(struct task *t, struct file *file, off_t start, gaddr out,
			 struct cursor records)
{
	struct iobuf buf = iobuf_of_guest(t, out, records.left);
	long copied = iobuf_write(&buf, records.at, records.left), kept = 0;
	if (copied == (long)records.left)
		return copied;
	for (struct dirent64 record; kept < copied; kept += record.d_reclen) {
		memcpy(&record, records.at + kept, offsetof(struct dirent64, d_name));
		if (kept + record.d_reclen > copied)
			break;
		start = record.d_off;
	}
	IGNORE(file_seek(file, start, SEEK_SET));
	return kept ?: -EFAULT;
}

static long list_directory(struct task *t, int fd, gaddr out, size_t size, bool type_is_last)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	size = MIN(size, LISTING_MAX);
	SCRATCH char *records = mem_alloc_raw(t->account, size);
	if (!records)
		return -ENOMEM;
	struct listing listing = { { .take = listing_take, .room = size },
				   writer_of(records, size),
				   type_is_last };
	off_t start = READ_ONCE(file->pos);
	long result = file_readdir(file, &listing.sink);
	if (!listing.records.len)
		return listing.full ? -EINVAL : result;
	return copy_records(t, file, start, out, cursor_of(records, listing.records.len));
}

long sys_getdents(struct task *t, int fd, gaddr out, unsigned size)
{
	return list_directory(t, fd, out, size, true);
}

long sys_getdents64(struct task *t, int fd, gaddr out, unsigned size)
{
	return list_directory(t, fd, out, size, false);
}

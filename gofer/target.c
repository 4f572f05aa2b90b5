#include "gofer/target.h"

#include <ctype.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/cred.h"
#include "base/mutex.h"
#include "base/tree.h"
#include "gofer/deep_paths.h"
#include "gofer/device.h"
#include "gofer/handles.h"
#include "gofer/owner.h"
#include "gofer/secrets.h"
#include "gofer/xattr.h"

#define WITHIN_ONE_MOUNT (RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV)
#define OPEN_REGULAR_ONLY (UINT64_C(1) << 32) // OPENAT2_REGULAR, which older headers lack

// The ids of the mounts that have been admitted. They are all ours, so their number is fixed.
static struct mutex admitted_lock = MUTEX_INIT(RANK_LEAF);
static struct tree admitted;

static _Thread_local struct anchor {
	uint32_t export;
	const char *path;
	size_t len;
	struct target directory;
} anchors[3];
static _Thread_local size_t anchor_count;

void target_close(struct target *target)
{
	if (!target->borrowed)
		hostfd_close(&target->fd);
	target->fd = HOSTFD_NONE;
}

static long status_without(unsigned unwanted, hostfd directory, const char *name, struct statx *out)
{
	return HOST(statx(directory.raw, name,
			  AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
			  (STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID) & ~unwanted, out));
}

long status_at(hostfd directory, const char *name, struct statx *out)
{
	return status_without(0, directory, name, out);
}

long target_refresh(struct target *target)
{
	return status_at(target->fd, "", &target->status);
}

// The same number comes again and again, and printing it costs a fifth of an open.
struct link link_to(hostfd fd)
{
	static _Thread_local hostfd last;
	static _Thread_local struct link link = { "0" };
	if (last.raw != fd.raw)
		snprintf(link.path, sizeof link.path, "%d", fd.raw);
	last = fd;
	return link;
}

long own_path_of(hostfd file, char out[ABI_PATH_MAX])
{
	out[TRY(HOST(readlinkat(AT_FDCWD, link_to(file).path, out, ABI_PATH_MAX - 1)))] = '\0';
	return 0;
}

// Each export is attached at its host path, or else under a dot and its number.
long host_path_of(hostfd file, char out[HOST_PATH_SIZE])
{
	char path[ABI_PATH_MAX], *rest = path;
	TRY(own_path_of(file, path));
	bool is_numbered = path[1] == '.' && isdigit((unsigned char)path[2]);
	size_t export = is_numbered ? strtoul(path + 2, &rest, 10) : 0;
	if (is_numbered && export >= server.export_count)
		return -EBADF;
	const char *top = is_numbered ? server.exports[export].host_path : "";
	snprintf(out, HOST_PATH_SIZE, "%s%s", *rest && strcmp(top, "/") == 0 ? "" : top, rest);
	return 0;
}

static long target_fill(hostfd fd, bool borrowed, struct target *out)
{
	out->fd = fd;
	out->borrowed = borrowed;
	return target_refresh(out);
}

// Once these two times have been asked for, the host stamps the next write anew, even within a
// tick. They need not be: all of a new file's times are the same.
long target_of_new_file(hostfd fd, struct target *out)
{
	out->fd = fd;
	out->borrowed = false;
	TRY(status_without(STATX_MTIME | STATX_CTIME, fd, "", &out->status));
	if (!(out->status.stx_mask & STATX_MTIME))
		out->status.stx_mtime = out->status.stx_atime;
	if (!(out->status.stx_mask & STATX_CTIME))
		out->status.stx_ctime = out->status.stx_atime;
	return 0;
}

static bool is_admitted(const struct target *target)
{
	static _Thread_local const struct tree_node *last;
	if (last && last->key == target->status.stx_mnt_id)
		return true;
	GUARD(&admitted_lock);
	last = tree_find(&admitted, target->status.stx_mnt_id);
	return last;
}

bool is_mount_root(hostfd file)
{
	struct statx status;
	return status_at(file, "", &status) == 0 && status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

bool is_kernel_filesystem(uint32_t type)
{
	enum { CONFIGFS_MAGIC = 0x62656570, FUSECTL_MAGIC = 0x65735543, MQUEUE_MAGIC = 0x19800202 };
	static const uint32_t types[] = {
		PROC_SUPER_MAGIC,    SYSFS_MAGIC,	 DEBUGFS_MAGIC,	 TRACEFS_MAGIC,
		SECURITYFS_MAGIC,    SELINUX_MAGIC,	 SMACK_MAGIC,	 CGROUP_SUPER_MAGIC,
		CGROUP2_SUPER_MAGIC, BPF_FS_MAGIC,	 EFIVARFS_MAGIC, PSTOREFS_MAGIC,
		BINFMTFS_MAGIC,	     DEVPTS_SUPER_MAGIC, NSFS_MAGIC,	 RDTGROUP_SUPER_MAGIC,
		CONFIGFS_MAGIC,	     FUSECTL_MAGIC,	 MQUEUE_MAGIC,
	};
	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (types[i] == type)
			return true;
	return false;
}

long target_admit(const struct target *target)
{
	if (is_admitted(target))
		return 0;
	struct statfs filesystem;
	TRY(HOST(fstatfs(target->fd.raw, &filesystem)));
	// A single file of procfs is a mount of its own only if someone asked for just that file.
	bool is_lone_file = S_ISREG(target->status.stx_mode) &&
			    (target->status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
	if (filesystem.f_type == PROC_SUPER_MAGIC && !is_lone_file)
		return -EACCES;
	if (!server.serves_engine && is_kernel_filesystem((uint32_t)filesystem.f_type))
		return -EACCES;
	struct tree_node *node = NEW(&kernel_account, struct tree_node);
	if (!node)
		return -ENOMEM;
	GUARD(&admitted_lock);
	tree_insert(&admitted, node, target->status.stx_mnt_id);
	return 0;
}

long open_beneath(hostfd directory, const char *path)
{
	struct open_how how = { .flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
				.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };
	return HOST(syscall(SYS_openat2, directory.raw, path, &how, sizeof how));
}

bool is_local_filesystem(long type)
{
	return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
	       type == F2FS_SUPER_MAGIC || type == TMPFS_MAGIC;
}

long filesystem_type(const struct statx *status, hostfd at, const char *name)
{
	enum { REMEMBERED = 16 };
	static _Thread_local struct {
		uint64_t mount;
		long type;
	} known[REMEMBERED];
	__auto_type slot = &known[status->stx_mnt_id % REMEMBERED];
	if (slot->type && slot->mount == status->stx_mnt_id)
		return slot->type;
	TARGET(file);
	struct statfs filesystem;
	long fd = *name ? open_beneath(at, name) : at.raw;
	if (fd < 0 || target_fill((hostfd){ (int)fd }, !*name, &file) < 0 ||
	    file.status.stx_mnt_id != status->stx_mnt_id || fstatfs(file.fd.raw, &filesystem) < 0)
		return 0;
	slot->mount = status->stx_mnt_id;
	return slot->type = filesystem.f_type;
}

// The layers of an overlayfs may not be changed while it is mounted.
bool target_is_local(const struct target *target)
{
	long type = filesystem_type(&target->status, target->fd, "");
	return is_local_filesystem(type) || type == OVERLAYFS_SUPER_MAGIC ||
	       type == SQUASHFS_MAGIC || type == EROFS_SUPER_MAGIC_V1;
}

void target_anchor(uint32_t export, const char *path, size_t len, struct target *directory)
{
	CHECK(anchor_count < ARRAY_SIZE(anchors));
	anchors[anchor_count++] = (struct anchor){ export, path, len, *directory };
	directory->fd = HOSTFD_NONE;
}

void target_drop_anchors(void)
{
	while (anchor_count)
		target_close(&anchors[--anchor_count].directory);
}

// The deepest at or above the path. NULL if there is none.
static const struct anchor *anchor_for(uint32_t export, const char *path, size_t len)
{
	const struct anchor *best = NULL;
	for (const struct anchor *at = anchors; at < anchors + anchor_count; at++)
		if (at->export == export && at->len <= len && (!best || at->len > best->len) &&
		    (at->len == len || path[at->len] == '/') && !memcmp(at->path, path, at->len))
			best = at;
	return best;
}

// Goes in pieces that the host takes.
static long open_long_path(hostfd start, const char *path, size_t len, hostfd *out)
{
	OWNED_FD reached = HOSTFD_NONE;
	while (len) {
		UNZEROED char piece[ABI_PATH_MAX];
		const char *end =
			len < sizeof piece ? path + len : memrchr(path, '/', sizeof piece);
		if (!end)
			return -ENAMETOOLONG;
		size_t taken = (size_t)(end - path);
		*(char *)mempcpy(piece, path, taken) = 0;
		long next = TRY(open_beneath(reached.raw < 0 ? start : reached, piece));
		hostfd_close(&reached);
		reached.raw = (int)next;
		len -= MIN(len, taken + 1);
		path = end + 1;
	}
	*out = hostfd_move(&reached);
	return 0;
}

static long open_from_root(uint32_t export, const char *path, size_t len, hostfd *out)
{
	OWNED_FD start = HOSTFD_NONE;
	size_t known = deep_path_start(export, path, len, &start);
	if (known && open_long_path(start, path + known, len - known, out) == 0)
		return 0;
	if (known)
		deep_paths_forget();
	return open_long_path(server.roots[export], path, len, out);
}

long target_of_path(uint32_t export, const char *path, size_t len, struct target *out)
{
	if (export >= server.export_count)
		return -EINVAL;
	const struct anchor *anchor = anchor_for(export, path, len);
	if (anchor && anchor->len == len) {
		*out = anchor->directory;
		out->borrowed = true;
		return 0;
	}
	hostfd reached = HOSTFD_NONE;
	TRY(anchor ? open_long_path(anchor->directory.fd, path + anchor->len + 1,
				    len - anchor->len - 1, &reached)
		   : open_from_root(export, path, len, &reached));
	TRY(target_fill(len ? reached : server.roots[export], !len, out));
	TRY(secrets_check(export, path, len, out));
	return target_admit(out);
}

long target_of_request(const struct gofer_request *request, struct target *out)
{
	if (request->fd) {
		// It must be one of ours, and not, say, the file that stdout was redirected to.
		TRY(target_fill(*request->fd, true, out));
		return S_ISREG(out->status.stx_mode) && is_admitted(out) ? 0 : -EBADF;
	}
	TRY(target_of_path(request->export, request->path, strlen(request->path), out));
	return request->ino && request->ino != out->status.stx_ino ? -ESTALE : 0;
}

// 0 unless all that is in the mount at the export's root may be served.
static uint64_t open_mount_of(uint32_t export)
{
	static _Atomic uint64_t mounts[GOFER_EXPORTS_MAX];
	if (export >= server.export_count || server.exports[export].public_only)
		return 0;
	if (!mounts[export]) {
		TARGET(root);
		if (target_of_path(export, "", 0, &root) == 0)
			mounts[export] = root.status.stx_mnt_id;
	}
	return mounts[export];
}

long target_of_parent(uint32_t export, const char *path, const char **name, struct target *out)
{
	if (!*path || !gofer_path_is_valid(path))
		return -EINVAL;
	const char *slash = strrchr(path, '/');
	*name = slash ? slash + 1 : path;
	size_t len = slash ? (size_t)(slash - path) : 0;
	if (len || !open_mount_of(export))
		return target_of_path(export, path, len, out);
	// Saves asking for the attributes.
	*out = (struct target){ server.roots[export], true,
				.status.stx_mnt_id = open_mount_of(export) };
	return 0;
}

long target_of_child(const struct target *directory, const char *name, struct target *out)
{
	TRY(target_admit(directory));
	return target_fill((hostfd){ (int)TRY(open_beneath(directory->fd, name)) }, false, out);
}

long target_open(const struct target *target, int access, hostfd *out)
{
	if (!S_ISREG(target->status.stx_mode))
		return S_ISDIR(target->status.stx_mode) ? -EISDIR : -EACCES;
	TRY(target_admit(target));
	out->raw = (int)TRY(HOST(openat(AT_FDCWD, link_to(target->fd).path, access | O_CLOEXEC)));
	return 0;
}

// Since Linux 7.2 the host can refuse all but a regular file, which saves the way through /proc.
static long read_regular(hostfd directory, const char *path)
{
	static atomic_bool is_unknown;
	struct open_how how = { .flags = OPEN_REGULAR_ONLY | O_RDONLY | O_NOFOLLOW | O_CLOEXEC,
				.resolve = WITHIN_ONE_MOUNT };
	if (is_unknown)
		return -EINVAL;
	long fd = HOST(syscall(SYS_openat2, directory.raw, path, &how, sizeof how));
	if (fd == -EINVAL)
		is_unknown = true;
	return fd;
}

long target_of_regular_child(const struct target *directory, const char *name, struct target *out)
{
	TRY(target_admit(directory));
	return target_fill((hostfd){ (int)TRY(read_regular(directory->fd, name)) }, false, out);
}

static long open_again_by_name(const struct target *target, const struct gofer_request *request,
			       hostfd *out)
{
	TARGET(parent);
	const char *name;
	TRY(target_of_parent(request->export, request->path, &name, &parent));
	OWNED_FD fd = { (int)TRY(read_regular(parent.fd, name)) };
	UNZEROED struct statx found;
	TRY(HOST(statx(fd.raw, "", AT_EMPTY_PATH, STATX_INO, &found)));
	if (found.stx_ino != target->status.stx_ino ||
	    found.stx_dev_major != target->status.stx_dev_major ||
	    found.stx_dev_minor != target->status.stx_dev_minor)
		return -ESTALE;
	*out = hostfd_move(&fd);
	return 0;
}

long target_open_again(const struct target *target, const struct gofer_request *request,
		       hostfd *out)
{
	return open_again_by_name(target, request, out) == 0 ? 0
							     : target_open(target, O_RDONLY, out);
}

long target_disarm(struct target *target)
{
	if (server.serves_engine || !S_ISREG(target->status.stx_mode))
		return 0;
	if (!(target->status.stx_mode & SET_ID_BITS) &&
	    getxattr(link_to(target->fd).path, CAPABILITY_XATTR, NULL, 0) < 0)
		return 0;
	// A chown drops them, even if it names no new owner.
	TRY(HOST(fchownat(target->fd.raw, "", ID_NONE, ID_NONE, AT_EMPTY_PATH)));
	return target_refresh(target);
}

static struct timespec time_of(struct statx_timestamp stamp)
{
	return (struct timespec){ stamp.tv_sec, stamp.tv_nsec };
}

struct gofer_attrs attrs_of(const struct statx *status, hostfd at, const char *name)
{
	struct owner owner = owner_of(status, at, name);
	struct gofer_attrs attrs = {
		.dev = makedev(status->stx_dev_major, status->stx_dev_minor),
		.ino = status->stx_ino,
		.size = status->stx_size,
		.blocks = status->stx_blocks,
		.mode = status->stx_mode,
		.nlink = status->stx_nlink,
		.uid = owner.uid,
		.gid = owner.gid,
		.rdev_major = status->stx_rdev_major,
		.rdev_minor = status->stx_rdev_minor,
		.atime = time_of(status->stx_atime),
		.mtime = time_of(status->stx_mtime),
		.ctime = time_of(status->stx_ctime),
		.btime = time_of(status->stx_btime),
		.lacks = xattrs_lacking(status, at, name),
		.flags = (uint8_t)status->stx_attributes,
		.handle = handle_of(status, at, name),
	};
	device_show(status, at, name, &attrs);
	return attrs;
}

long target_put_attrs(const struct target *target, struct writer *w)
{
	struct gofer_attrs attrs = attrs_of(&target->status, target->fd, "");
	return gofer_put_attrs(w, &attrs);
}

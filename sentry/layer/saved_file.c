// Trust: the guest chose every size.
#include "sentry/layer/saved_file.h"

#include <linux/limits.h>
#include <unistd.h>

#include "base/log.h"
#include "fs/overlay/changes.h"
#include "fs/vfs/acl.h"
#include "fs/vfs/file.h"
#include "sentry/layer/copies.h"

enum { COPY_PIECE = 256 << 10 };
// These leave room for the rest of an entry's records.
enum { XATTR_BYTES_MAX = TAR_RECORDS_MAX - (2 << 20), MAPPED_EXTENTS_MAX = 1 << 20 };

// The stored list for access does not follow a chmod.
static long read_xattr(struct inode *inode, const char *name, char value[XATTR_SIZE_MAX])
{
	if (!is_acl_xattr(name))
		return inode_getxattr(inode, name, value, XATTR_SIZE_MAX);
	SCRATCH struct acl *acl = NULL;
	TRY(inode_get_acl(inode, name, &acl));
	acl_encode(acl, value);
	return (long)acl_size(acl);
}

static long gather_xattrs(struct inode *inode, const char *path, struct text *out)
{
	long size = inode_listxattr(inode, NULL, 0);
	if (size <= 0)
		return size == -ENOMEM ? size : 0;
	SCRATCH char *names = mem_alloc_raw(&kernel_account, XATTR_LIST_MAX + XATTR_SIZE_MAX);
	if (!names)
		return -ENOMEM;
	char *value = names + XATTR_LIST_MAX;
	const char *end = names + TRY(inode_listxattr(inode, names, XATTR_LIST_MAX));
	for (const char *name = names; name < end; name += strlen(name) + 1) {
		long len = read_xattr(inode, name, value);
		if (len >= 0 && out->len < XATTR_BYTES_MAX)
			tar_add_xattr(out, name, value, (size_t)len);
		else
			log_warning("--keep: cannot keep the attribute %s of /%s", name, path);
	}
	return out->failed ? -ENOMEM : 0;
}

static long gather_extents(struct file *file, int64_t size, struct text *out)
{
	for (off_t pos = 0; pos < size;) {
		pos = file->ops->seek ? file->ops->seek(file, pos, SEEK_DATA) : pos;
		if (pos == -ENXIO || TRY(pos) >= size)
			break;
		off_t hole = file->ops->seek ? TRY(file->ops->seek(file, pos, SEEK_HOLE)) : size;
		struct tar_extent extent = { pos, MAX(MIN(hole, size) - pos, (off_t)1) };
		text_append(out, &extent, sizeof extent);
		pos += extent.len;
	}
	return out->failed ? -ENOMEM : 0;
}

static long put_extent(struct tar_writer *tar, off_t at, struct file *file,
		       struct tar_extent extent)
{
	size_t room = (size_t)MIN(extent.len, (int64_t)COPY_PIECE);
	SCRATCH char *piece = mem_alloc_raw(&kernel_account, room);
	if (!piece)
		return -ENOMEM;
	for (off_t done = 0; done < extent.len;) {
		struct iobuf buf = iobuf_of(piece, MIN(room, (size_t)(extent.len - done)));
		if (!TRY(file->ops->pread(file, &buf, extent.offset + done)))
			return 0;
		TRY(tar_put_data(tar, at + done, piece, buf.done));
		done += (off_t)buf.done;
	}
	return 0;
}

// Holes stay holes, so a huge sparse file costs neither time nor the host's disk. If they are too
// many for a map, they become holes of the archive.
static long put_regular(struct tar_writer *tar, struct tar_entry entry, struct inode *inode)
{
	OWNED(file) file = NULL;
	TEXT(found, &kernel_account);
	TRY((overlay_holds(inode) ? overlay_open_contents : copies_open)(inode, &file));
	TRY(gather_extents(file, entry.size, &found));
	const struct tar_extent *extents = (const struct tar_extent *)found.data;
	size_t count = found.len / sizeof *extents;
	struct tar_extent whole = { 0, entry.size };
	bool is_mapped = count <= MAPPED_EXTENTS_MAX;
	entry.extents = is_mapped ? extents : &whole;
	entry.extent_count = is_mapped ? count : 1;
	TRY(tar_put_entry(tar, &entry));
	off_t packed = 0;
	for (size_t i = 0; i < count; packed += extents[i++].len)
		TRY(put_extent(tar, is_mapped ? packed : extents[i].offset, file, extents[i]));
	return 0;
}

long layer_put_file(struct tar_writer *tar, const char *path, struct inode *inode,
		    const char *target)
{
	struct attr attr;
	TRY(inode_getattr(inode, true, &attr));
	char text[ABI_PATH_MAX] = "";
	struct tar_entry entry = { attr.mode,
				   attr.uid,
				   attr.gid,
				   attr.rdev,
				   attr.mtime,
				   .path = path,
				   .target = target ?: text };
	if (target) {
		entry.mode &= ALLPERMS;
		return tar_put_entry(tar, &entry);
	}
	TEXT(xattrs, &kernel_account);
	TRY(gather_xattrs(inode, path, &xattrs));
	entry.xattrs = cursor_of(xattrs.data, xattrs.len);
	if (S_ISLNK(attr.mode))
		TRY(inode_readlink(inode, text));
	if (!S_ISREG(attr.mode))
		return tar_put_entry(tar, &entry);
	entry.size = attr.size;
	return put_regular(tar, entry, inode);
}

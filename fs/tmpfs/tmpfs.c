// The filesystem, its options, and what all its inodes have in common.
#include "fs/tmpfs/tmpfs.h"

#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/text.h"
#include "fs/tmpfs/node.h"
#include "fs/vfs/revoke.h"

// What statfs reports as the size when neither the options nor the account set a limit.
#define NOMINAL_BYTES (1UL << 40)
#define UNLIMITED PAGES_UNLIMITED
enum { BYTES_PER_INODE = 512, INLINE_TARGET_MAX = 127 };

struct options {
	size_t pages, inodes;
	mode_t mode;
	uid_t uid;
	gid_t gid;
};

static long symlink_read(struct inode *inode, char *buffer)
{
	size_t len = (size_t)inode->attr.size;
	memcpy(buffer, node_of(inode)->target, len);
	return (long)len;
}

static void symlink_release(struct inode *inode)
{
	mem_free(node_of(inode)->target);
	tmpfs_node_free(inode);
}

static const struct inode_ops symlink_ops = { .readlink = symlink_read,
					      TMPFS_XATTR_OPS,
					      .release = symlink_release,
					      .saved_as = &tmpfs_node_kind };
static const struct inode_ops special_ops = { TMPFS_XATTR_OPS, .release = tmpfs_node_free,
					      .saved_as = &tmpfs_node_kind };

long tmpfs_node_new(struct tmpfs *tmpfs, const struct new_inode *spec, struct inode **out)
{
	struct account *account = tmpfs->fs.account;
	SCRATCH struct tmpfs_node *node = mem_alloc_object(account, USE_NAMES, sizeof *node);
	SCRATCH char *target = S_ISLNK(spec->mode) ? mem_strdup(account, spec->target) : NULL;
	if (!node || (S_ISLNK(spec->mode) && !target))
		return -ENOSPC;
	if (++tmpfs->inode_count > tmpfs->inode_limit) {
		tmpfs->inode_count--;
		return -ENOSPC;
	}
	struct attr attr = attr_of_new(spec->mode, spec->uid, spec->gid, ++tmpfs->last_ino);
	attr.btime = attr.ctime;
	attr.rdev = spec->rdev;
	attr.nlink = S_ISDIR(spec->mode);
	const struct inode_ops *ops = &special_ops;
	if (S_ISDIR(spec->mode)) {
		ops = &tmpfs_directory_ops;
		attr.size = 2 * TMPFS_ENTRY_SIZE;
	} else if (S_ISREG(spec->mode)) {
		ops = &tmpfs_regular_ops;
		node->contents.extents.quota = tmpfs->disk ? &tmpfs->disk->pages : &tmpfs->pages;
		node->contents.seals = F_SEAL_SEAL;
	} else if (target) {
		ops = &symlink_ops;
		attr.size = (int64_t)strlen(target);
		attr.blocks = attr.size > INLINE_TARGET_MAX ? ABI_PAGE / S_BLKSIZE : 0;
		node->target = MOVE(target);
	}
	inode_init(&node->inode, &tmpfs->fs, ops, &attr);
	node->inode.is_delegable = S_ISREG(spec->mode);
	node->inode.keeps_times = true;
	*out = &MOVE(node)->inode;
	return 0;
}

void tmpfs_node_free(struct inode *inode)
{
	tmpfs_xattrs_free(node_of(inode));
	tmpfs_of(inode)->inode_count--;
	mem_free(node_of(inode));
}

// Nothing here outlasts the sandbox.
long tmpfs_sync(struct file *file, bool data_only)
{
	return 0;
}

static size_t memory_limit(const struct account *account)
{
	return MIN(account_capacity(account), NOMINAL_BYTES);
}

// Each limit is the option's or what the account has room for, whichever is less.
static long tmpfs_statfs(struct filesystem *fs, struct statfs *out)
{
	struct tmpfs *tmpfs = container_of(fs, struct tmpfs, fs);
	IGNORE(memfds_refresh(fs)); // short of memory, the last count will do
	size_t memory = memory_limit(fs->account);
	size_t spare = account_room(fs->account, USE_FILE_DATA);
	size_t pages = tmpfs->pages.used;
	size_t inodes = tmpfs->inode_count;
	out->f_blocks = MIN((size_t)tmpfs->pages.limit, memory / ABI_PAGE);
	out->f_bfree = out->f_bavail =
		MIN(out->f_blocks - MIN(pages, out->f_blocks), spare / ABI_PAGE);
	if (tmpfs->disk) {
		out->f_bfree = out->f_bavail = disk_room(tmpfs->disk);
		out->f_blocks = out->f_bfree + tmpfs->disk->pages.used;
	}
	out->f_files = MIN((size_t)tmpfs->inode_limit, memory / BYTES_PER_INODE);
	out->f_ffree = out->f_files - MIN(inodes, out->f_files);
	return 0;
}

// A number with an optional K, M, G or T, or a percentage of `whole`.
static long parse_number(const char *text, int base, size_t whole, size_t *out)
{
	static const char units[] = "kmgt";
	char *end;
	size_t number = strtoull(text, &end, base);
	if (*text < '0' || *text > '9' || (*end && end[1]))
		return -EINVAL;
	const char *unit = *end ? strchr(units, *end | ('a' - 'A')) : NULL;
	size_t scale = unit ? 1UL << (10 * (unit - units + 1)) : *end == '%' ? whole / 100 : !*end;
	if (!scale || mul_overflows(number, scale, &number) || number > UNLIMITED)
		return -EINVAL;
	*out = number;
	return 0;
}

static long parse_id(const char *text, const struct id_map *map, uint32_t *out)
{
	size_t id;
	TRY(parse_number(text, 10, 0, &id));
	*out = id < ID_NONE ? id_to_global(map, (uint32_t)id) : ID_NONE;
	return *out == ID_NONE ? -EINVAL : 0;
}

static long parse_option(char *name, const struct mount_request *request, struct options *options)
{
	if (!*name || !strcmp(name, "inode32") || !strcmp(name, "inode64") ||
	    !strcmp(name, "noswap") || !strcmp(name, "huge=never"))
		return 0;
	char *value = strchr(name, '=');
	if (!value)
		return -EINVAL;
	*value++ = '\0';
	if (!strcmp(name, "uid"))
		return parse_id(value, &request->cred->user_ns->uids, &options->uid);
	if (!strcmp(name, "gid"))
		return parse_id(value, &request->cred->user_ns->gids, &options->gid);
	bool is_mode = !strcmp(name, "mode");
	size_t number;
	TRY(parse_number(value, is_mode ? 8 : 0, memory_limit(request->account), &number));
	if (is_mode)
		options->mode = number & ALLPERMS;
	else if (!strcmp(name, "size"))
		options->pages = number ? ALIGN_UP(number, ABI_PAGE) / ABI_PAGE : UNLIMITED;
	else if (!strcmp(name, "nr_blocks"))
		options->pages = number ? number : UNLIMITED;
	else if (!strcmp(name, "nr_inodes"))
		options->inodes = number ? number : UNLIMITED;
	else
		return -EINVAL;
	return 0;
}

static long parse_options(const struct mount_request *request, struct options *options)
{
	SCRATCH char *copy = mem_strdup(request->account, request->options ? request->options : "");
	if (!copy)
		return -ENOMEM;
	for (char *rest = copy; rest;)
		TRY(parse_option(strsep(&rest, ","), request, options));
	return 0;
}

static long tmpfs_reconfigure(struct filesystem *fs, const struct mount_request *request)
{
	struct tmpfs *tmpfs = container_of(fs, struct tmpfs, fs);
	struct options options = { tmpfs->pages.limit, tmpfs->inode_limit };
	TRY(parse_options(request, &options));
	if (options.pages == tmpfs->pages.limit && options.inodes == tmpfs->inode_limit)
		return 0;
	if (tmpfs->disk && options.pages != UNLIMITED)
		return -EINVAL;
	if (options.pages < tmpfs->pages.used || options.inodes < tmpfs->inode_count)
		return -EINVAL;
	tmpfs->pages.limit = options.pages;
	tmpfs->inode_limit = options.inodes;
	return 0;
}

static void tmpfs_show_options(struct filesystem *fs, struct text *out)
{
	struct tmpfs *tmpfs = container_of(fs, struct tmpfs, fs);
	if (tmpfs->pages.limit != UNLIMITED)
		text_printf(out, ",size=%zuk", tmpfs->pages.limit * (ABI_PAGE >> 10));
	if (tmpfs->inode_limit != UNLIMITED)
		text_printf(out, ",nr_inodes=%zu", (size_t)tmpfs->inode_limit);
}

static void tmpfs_release(struct filesystem *fs)
{
	struct tmpfs *tmpfs = container_of(fs, struct tmpfs, fs);
	disk_putp(&tmpfs->disk);
	mem_free(tmpfs);
}

static const struct filesystem_ops tmpfs_ops = { .name = "tmpfs",
						 .magic = TMPFS_MAGIC,
						 .holds_whiteouts = true,
						 .keeps_flags = true,
						 .statfs = tmpfs_statfs,
						 .reconfigure = tmpfs_reconfigure,
						 .show_options = tmpfs_show_options,
						 .release = tmpfs_release,
						 .snapshot = tmpfs_snapshot };

struct tmpfs *tmpfs_new_unlimited(struct account *account, struct user_ns *owner)
{
	struct tmpfs *tmpfs = NEW(account, struct tmpfs);
	if (!tmpfs)
		return NULL;
	filesystem_init(&tmpfs->fs, &tmpfs_ops, account);
	tmpfs->fs.tells_changes = true;
	mutex_init(&tmpfs->lock, RANK_FILE_STATE);
	tmpfs->fs.owner = user_ns_get(owner);
	tmpfs->pages.account = account;
	tmpfs->pages.limit = tmpfs->inode_limit = UNLIMITED;
	return tmpfs;
}

long tmpfs_make(const struct mount_request *request, struct inode **root)
{
	struct options options = { UNLIMITED, UNLIMITED, S_ISVTX | ACCESSPERMS,
				   request->cred->fsuid, request->cred->fsgid };
	TRY(parse_options(request, &options));
	struct tmpfs *tmpfs = tmpfs_new_unlimited(request->account, request->cred->user_ns);
	if (!tmpfs)
		return -ENOMEM;
	OWNED(filesystem) fs = &tmpfs->fs;
	tmpfs->pages.limit = options.pages;
	tmpfs->inode_limit = options.inodes;
	tmpfs->disk = request->disk ? disk_get(request->disk) : NULL;
	struct new_inode spec = { S_IFDIR | options.mode, options.uid, options.gid };
	if (tmpfs_node_new(tmpfs, &spec, root) < 0)
		return -ENOMEM;
	(*root)->attr.nlink++;
	return 0;
}

// Each has a filesystem to itself, for the sake of its account, and all show as one device.
long tmpfs_file_new_on(struct disk *disk, struct account *account, struct cred *cred,
		       const char *name, mode_t mode, bool sealable, struct file **out)
{
	struct tmpfs *tmpfs = tmpfs_new_unlimited(account, cred->user_ns);
	if (!tmpfs)
		return -ENOMEM;
	OWNED(filesystem) fs = &tmpfs->fs;
	fs->dev = TMPFS_NAMELESS_DEV;
	tmpfs->disk = disk ? disk_get(disk) : NULL;
	tmpfs->last_ino = anonymous_ino() - 1;
	OWNED(inode) inode = NULL;
	struct new_inode spec = { S_IFREG | mode, cred->fsuid, cred->fsgid };
	if (tmpfs_node_new(tmpfs, &spec, &inode) < 0)
		return -ENOMEM;
	if (sealable)
		node_of(inode)->contents.seals = 0;
	char shown[ABI_NAME_MAX + 1];
	static const char deleted[] = " (deleted)";
	(void)snprintf(shown, sizeof shown, "/%.*s%s", (int)(sizeof shown - sizeof deleted - 1),
		       name, deleted);
	return file_new_anonymous(&(struct anonymous_file){ .account = account,
							    .cred = cred,
							    .ops = &tmpfs_file_ops,
							    .flags = O_RDWR | ABI_O_LARGEFILE,
							    .name = shown,
							    .inode = inode },
				  out);
}

long tmpfs_file_new(struct account *account, struct cred *cred, const char *name, mode_t mode,
		    bool sealable, struct file **out)
{
	return tmpfs_file_new_on(NULL, account, cred, name, mode, sealable, out);
}

#include "fs/goferfs/node.h"

#include <linux/magic.h>

#include "fs/host/io.h"

static long goferfs_readlink(struct inode *inode, char *buffer)
{
	const char *target = node_of(inode)->target;
	return (char *)mempcpy(buffer, target, strlen(target)) - buffer;
}

static long goferfs_locate(struct inode *inode, char *buffer)
{
	GOFER_REPLY(reply, buffer, ABI_PATH_MAX - 1);
	TRY(directory_call(node_of(inode), NULL, &(struct gofer_request){ GOFER_LOCATE }, &reply));
	buffer[reply.body.left] = '\0';
	return *buffer && gofer_path_is_valid(buffer) ? 0 : -EIO;
}

static long goferfs_open(struct inode *inode, struct file *file)
{
	return (inode_is_dir(inode) ? directory_open : regular_open)(node_of(inode), file);
}

const struct inode_ops node_ops = {
	.lookup = goferfs_lookup,
	.create = goferfs_create,
	.link = goferfs_link,
	.remove = goferfs_remove,
	.rename = goferfs_rename,
	.readlink = goferfs_readlink,
	.locate = goferfs_locate,
	.open = goferfs_open,
	.getattr = goferfs_getattr,
	.setattr = goferfs_setattr,
	.getxattr = goferfs_getxattr,
	.setxattr = goferfs_setxattr,
	.listxattr = goferfs_listxattr,
	.flock = goferfs_flock,
	.watches_changed = goferfs_watches_changed,
	.catch_up = goferfs_catch_up,
	.reports_on = goferfs_reports_on,
	.seek_reports = goferfs_seek_reports,
	.release = node_release,
};

static long goferfs_statfs(struct filesystem *filesystem, struct statfs *out)
{
	struct goferfs *fs = container_of(filesystem, struct goferfs, fs);
	struct gofer_statfs figures;
	GOFER_REPLY(reply, &figures, sizeof figures);
	TRY(gofer_call(fs->client, &(struct gofer_request){ GOFER_STATFS, fs->export }, &reply));
	out->f_bsize = out->f_frsize = (long)figures.block_size;
	out->f_blocks = figures.blocks;
	out->f_bfree = figures.blocks_free;
	out->f_bavail = figures.blocks_available;
	out->f_files = figures.files;
	out->f_ffree = figures.files_free;
	return 0;
}

static bool host_mount_is_noatime(const struct goferfs_spec *spec)
{
	struct gofer_statfs figures = { 0 };
	GOFER_REPLY(reply, &figures, sizeof figures);
	return gofer_call(spec->client, &(struct gofer_request){ GOFER_STATFS, spec->export },
			  &reply) >= 0 &&
	       figures.is_noatime;
}

// The host's whole filesystem, with everyone else's writes, is flushed only if it has to be.
static long goferfs_sync(struct filesystem *filesystem)
{
	struct goferfs *fs = container_of(filesystem, struct goferfs, fs);
	TRY(flush_open_files(fs));
	GUARD(&fs->syncing);
	if (!atomic_exchange(&fs->unsynced, false))
		return 0;
	long result =
		gofer_call(fs->client, &(struct gofer_request){ GOFER_SYNCFS, fs->export }, NULL);
	if (result < 0)
		fs->unsynced = true;
	return result;
}

static void goferfs_release(struct filesystem *filesystem)
{
	struct goferfs *fs = container_of(filesystem, struct goferfs, fs);
	notifier_stop(&fs->notifier);
	hostfd_close(&fs->follower.reports);
	mem_free(fs->follower.changes);
	mem_free(fs);
}

// To a program it is most like 9p: files that belong to another kernel.
static const struct filesystem_ops goferfs_ops = {
	.name = "goferfs",
	.magic = V9FS_MAGIC,
	.holds_whiteouts = true,
	.keeps_nodump = true,
	.inherits_acls = true,
	.checks_names = true,
	.statfs = goferfs_statfs,
	.sync = goferfs_sync,
	.read_reports = goferfs_read_reports,
	.release = goferfs_release,
};

long goferfs_make(const struct goferfs_spec *spec, struct inode **root)
{
	uint8_t buffer[GOFER_ATTRS_SIZE + 4];
	GOFER_REPLY(reply, buffer, sizeof buffer);
	// A shared export asks the host about every spelling anyway.
	struct gofer_request request = { GOFER_WALK, spec->export,
					 spec->cached && !spec->exclusive ? GOFER_WALK_ASKS_CASE
									  : 0 };
	lookup_horizon(); // so that the ticket is of this epoch
	uint64_t ticket = lookup_serial();
	bool ignores_case = TRY(gofer_call(spec->client, &request, &reply));
	struct gofer_step step;
	TRY(gofer_parse_step(&reply.body, &step));
	TRY(step.error);

	struct goferfs *fs = NEW(spec->account, struct goferfs);
	if (!fs)
		return -ENOMEM;
	fs->follower.reports = HOSTFD_NONE;
	filesystem_init(&fs->fs, &goferfs_ops, spec->account);
	OWNED(filesystem) ours = &fs->fs;
	fs->fs.dev = dev_from_host(step.attrs.dev);
	fs->fs.read_only = !spec->writable;
	fs->fs.host_sets_atime = spec->writable && !host_mount_is_noatime(spec);
	fs->fs.tells_changes = true;
	fs->fs.is_volume = !spec->cached;
	fs->client = spec->client;
	fs->export = spec->export;
	fs->writable = spec->writable;
	fs->cached = spec->cached;
	fs->exclusive = spec->exclusive;
	fs->ignores_case = ignores_case;
	mutex_init(&fs->lock, RANK_GOFER_NODES);
	waitq_init(&fs->gate_changed);
	mutex_init(&fs->syncing, RANK_GOFER);
	mutex_init(&fs->follower.reading, RANK_GOFER);
	mutex_init(&fs->notifier.reading, RANK_INODE);
	mutex_init(&fs->notifier.changing, RANK_GOFER);
	return node_get(fs, &(struct sighting){ NULL, "", &step, ticket, .dir_is_locked = true },
			root);
}

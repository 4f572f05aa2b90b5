// Files and paths that are in no directory: pipes, sockets, event files.
#include <linux/magic.h>
#include <pthread.h>

#include "fs/vfs/internal.h"
#include "fs/vfs/snapshot.h"

enum { FOR_PIPES, FOR_SOCKETS, FOR_OTHERS, KINDS };

static const struct filesystem_ops filesystem_ops[KINDS] = {
	[FOR_PIPES] = { .name = "pipefs", .magic = PIPEFS_MAGIC },
	[FOR_SOCKETS] = { .name = "sockfs", .magic = SOCKFS_MAGIC },
	[FOR_OTHERS] = { .name = "anon_inodefs", .magic = ANON_INODE_FS_MAGIC },
};
static const struct inode_ops plain_ops = { .saved_as = &plain_inode_kind };
static _Atomic uint64_t last_ino = 1024;
static struct filesystem filesystems[KINDS];
// Every such path is on one of these mounts, which are in no namespace and have no root.
static struct mount nowhere = { .ref = { 1 }, .fs = &filesystems[FOR_OTHERS] };
static struct mount never_runs = { .ref = { 1 },
				   .fs = &filesystems[FOR_OTHERS],
				   .flags = MS_NOEXEC };

static void filesystems_init(void)
{
	for (int i = 0; i < KINDS; i++)
		filesystem_init(&filesystems[i], &filesystem_ops[i], &kernel_account);
}

struct filesystem *anonymous_filesystem(mode_t type)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, filesystems_init);
	return &filesystems[S_ISFIFO(type) ? FOR_PIPES : S_ISSOCK(type) ? FOR_SOCKETS : FOR_OTHERS];
}

uint64_t anonymous_ino(void)
{
	return ++last_ino;
}

struct mount *anonymous_mount(const struct inode *inode)
{
	anonymous_filesystem(0);
	mode_t type = inode_type(inode);
	return type && type != S_IFSOCK && type != S_IFIFO ? &nowhere : &never_runs;
}

long path_new_anonymous(struct account *account, struct inode *inode, const char *name,
			struct path *out)
{
	struct dentry *dentry = dentry_new_root(account, inode, name);
	if (!dentry)
		return -ENOMEM;
	*out = (struct path){ mount_get(anonymous_mount(inode)), dentry };
	return 0;
}

static struct inode *plain_inode_new(const struct anonymous_file *spec)
{
	struct inode *inode = NEW(spec->account, struct inode);
	if (!inode)
		return NULL;
	struct attr attr = attr_of_new(spec->mode ? spec->mode : S_IRUSR | S_IWUSR,
				       spec->cred->fsuid, spec->cred->fsgid, anonymous_ino());
	if (!(attr.mode & S_IFMT)) // Linux has one inode, of root's, for all event files
		attr.uid = attr.gid = 0;
	inode_init(inode, anonymous_filesystem(spec->mode), &plain_ops, &attr);
	return inode;
}

long file_new_anonymous(const struct anonymous_file *spec, struct file **out)
{
	OWNED(inode) inode = spec->inode ? inode_get(spec->inode) : plain_inode_new(spec);
	if (!inode)
		return -ENOMEM;
	OWNED_PATH(path);
	TRY(path_new_anonymous(spec->account, inode, spec->name, &path));
	struct file *file = file_new(spec->account, spec->cred, &path, spec->flags);
	if (!file)
		return -ENOMEM;
	file->ops = spec->ops;
	file->private = spec->private;
	*out = file;
	return 0;
}

static long code_plain_inode(struct snapshot *s, void **object, void *context)
{
	struct inode *inode = *object;
	struct attr attr = inode ? inode->attr : (struct attr){ .nlink = 1 };
	TRY(snapshot_attr(s, &attr));
	TRY(SNAP_CHECK(s, !(attr.mode & S_IFMT) || S_ISFIFO(attr.mode) || S_ISSOCK(attr.mode)));
	if (inode)
		return 0;
	if (!(inode = *object = NEW(s->account, struct inode)))
		return -ENOMEM;
	inode_init(inode, anonymous_filesystem(attr.mode), &plain_ops, &attr);
	return 0;
}

const struct snapshot_kind plain_inode_kind = { "inode", &inode_kind, code_plain_inode };

long snapshot_anonymous_numbers(struct snapshot *s)
{
	return SNAP(s, last_ino);
}

// The filesystem that names POSIX message queues.
#include <string.h>

#include "fs/vfs/path.h"
#include "fs/vfs/snapshot.h"
#include "sentry/ipc/mqueue.h"
#include "sentry/ipc/save.h"
#include "sentry/task/task.h"

#define MQUEUE_MAGIC 0x19800202

// Not even CAP_SYS_RESOURCE goes beyond these.
enum { CAPACITY_MAX = 65536, MESSAGE_SIZE_MAX = 16 << 20, QUEUES_MAX = 4096 };
enum { MESSAGE_OVERHEAD = 96, STATUS_SIZE = 80 };

struct directory {
	struct inode inode;
	struct list queues; // oldest first; each is held
	uint64_t count, last_ino;
};

// How mq_open's attributes reach the create operation, which the VFS calls on the same thread.
static _Thread_local const struct mqueue_attributes *wanted_attributes;

static struct directory *directory_of(struct inode *inode)
{
	return container_of(inode, struct directory, inode);
}

static long queue_open(struct inode *inode, struct file *file)
{
	file->ops = &mqueue_file_ops;
	return 0;
}

static void queue_release(struct inode *inode)
{
	struct mqueue *queue = container_of(inode, struct mqueue, inode);
	backpressure_release(&queue->pressure);
	mqueue_drop_messages(queue);
	mem_free(queue->name);
	mem_free(queue);
}

static const struct inode_ops queue_ops = { .open = queue_open,
					    .release = queue_release,
					    .saved_as = &mqueue_kind };

static long directory_lookup(struct inode *dir, const struct lookup *lookup, struct inode **out)
{
	LIST_FOR_EACH(queue, &directory_of(dir)->queues, struct mqueue, directory_node)
		if (strcmp(queue->name, lookup->name) == 0) {
			*out = inode_get(&queue->inode);
			return 0;
		}
	return -ENOENT;
}

static uint64_t cost_of(long capacity, long message_size)
{
	return (uint64_t)capacity * (uint64_t)(message_size + MESSAGE_OVERHEAD);
}

static long shape_choose(struct task *t, struct directory *directory, struct mqueue_attributes *out)
{
	const _Atomic uint64_t *limits = t->ns->ipc->limits;
	bool privileged = cred_capable(t->cred, CAP_SYS_RESOURCE);
	if (directory->count >= QUEUES_MAX ||
	    (!privileged && directory->count >= limits[LIMIT_MQ_QUEUES]))
		return -ENOSPC;
	long capacity = (long)limits[LIMIT_MQ_MESSAGES], size = (long)limits[LIMIT_MQ_SIZE];
	if (wanted_attributes)
		*out = *wanted_attributes;
	else
		*out = (struct mqueue_attributes){
			.capacity = MIN(capacity, (long)limits[LIMIT_MQ_DEFAULT_MESSAGES]),
			.message_size = MIN(size, (long)limits[LIMIT_MQ_DEFAULT_SIZE]),
		};
	if (out->capacity <= 0 || out->capacity > CAPACITY_MAX || out->message_size <= 0 ||
	    out->message_size > MESSAGE_SIZE_MAX ||
	    (!privileged && (out->capacity > capacity || out->message_size > size)))
		return -EINVAL;
	uint64_t cost = cost_of(out->capacity, out->message_size);
	LIST_FOR_EACH(queue, &directory->queues, struct mqueue, directory_node)
		if (queue->payer == t->cred->uid)
			cost += cost_of(queue->capacity, queue->message_size);
	return cost > task_limit(t, RLIMIT_MSGQUEUE) ? -EMFILE : 0;
}

// It is entered in the directory unless it has no links.
static struct mqueue *queue_new(struct account *account, struct inode *dir, const char *name,
				struct attr attr)
{
	SCRATCH char *own_name = mem_strdup(account, name);
	struct mqueue *queue =
		own_name ? mem_alloc_object(account, USE_MESSAGES, sizeof *queue) : NULL;
	if (!queue)
		return NULL;
	attr.size = STATUS_SIZE;
	inode_init(&queue->inode, dir->fs, &queue_ops, &attr);
	waitq_init(&queue->changed);
	mutex_init(&queue->lock, RANK_IPC);
	queue->name = MOVE(own_name);
	if (attr.nlink) {
		inode_get(&queue->inode);
		list_append(&directory_of(dir)->queues, &queue->directory_node);
		directory_of(dir)->count++;
	}
	return queue;
}

static long directory_create(struct inode *dir, const char *name, const struct new_inode *spec,
			     struct inode **out)
{
	struct task *t = task_current();
	struct directory *directory = directory_of(dir);
	if (!t || !name || !S_ISREG(spec->mode))
		return name ? -EPERM : -EOPNOTSUPP;
	struct mqueue_attributes shape;
	TRY(shape_choose(t, directory, &shape));
	struct attr attr = attr_of_new(spec->mode, spec->uid, spec->gid, ++directory->last_ino);
	struct mqueue *queue = queue_new(t->account, dir, name, attr);
	if (!queue)
		return -ENOMEM;
	queue->capacity = shape.capacity;
	queue->message_size = shape.message_size;
	queue->payer = t->cred->uid;
	*out = &queue->inode;
	return 0;
}

static long directory_remove(struct inode *dir, const char *name, struct inode *victim)
{
	list_remove(&directory_of(dir)->queues,
		    &container_of(victim, struct mqueue, inode)->directory_node);
	directory_of(dir)->count--;
	WRITE_ONCE(victim->attr.nlink, 0);
	inode_put(victim);
	return 0;
}

// A position is the inode number to go on from.
static long directory_readdir(struct file *file, struct dir_sink *sink)
{
	GUARD(&file->layer->lock);
	LIST_FOR_EACH(queue, &directory_of(file->layer)->queues, struct mqueue, directory_node) {
		off_t ino = (off_t)queue->inode.attr.ino;
		if (ino >= sink->pos &&
		    !dir_emit(sink, queue->name, (uint64_t)ino, S_IFREG, ino + 1))
			break;
	}
	return 0;
}

static long directory_open(struct inode *inode, struct file *file)
{
	static const struct file_ops ops = { .readdir = directory_readdir };
	file->ops = &ops;
	return 0;
}

static void directory_release(struct inode *inode)
{
	LIST_FOR_EACH(queue, &directory_of(inode)->queues, struct mqueue, directory_node)
		inode_put(&queue->inode);
	mem_free(directory_of(inode));
}

static const struct inode_ops directory_ops = {
	.lookup = directory_lookup,
	.create = directory_create,
	.remove = directory_remove,
	.open = directory_open,
	.release = directory_release,
	.saved_as = &mqueue_directory_kind,
};

// Each mount of the directory asks for this.
static long code_contents(struct snapshot *s, struct inode *dir)
{
	static const struct snapshot_kind contents_kind = { "mqueues" };
	if (snapshot_knows(s, &contents_kind, dir))
		return 0;
	TRY(snapshot_give(s, &contents_kind, dir) ?: snapshot_give(s, &mqueue_directory_kind, dir));
	TRY(snapshot_attr(s, &dir->attr) ?: SNAP_CHECK(s, inode_is_dir(dir)));
	TRY(SNAP(s, directory_of(dir)->last_ino));
	struct list_node *node = s->loading ? NULL : directory_of(dir)->queues.first;
	for (; TRY(snapshot_flag(s, node)); node = node ? node->next : NULL) {
		struct inode *queue =
			node ? &container_of(node, struct mqueue, directory_node)->inode : NULL;
		TRY(snapshot_inode_in(s, dir, &queue));
	}
	return 0;
}

static struct inode *directory_new(struct account *account, uid_t owner, gid_t group)
{
	static const struct filesystem_ops type = { "mqueue", MQUEUE_MAGIC,
						    .snapshot = code_contents };
	OWNED(filesystem) fs = NEW(account, struct filesystem);
	if (!fs)
		return NULL;
	filesystem_init(fs, &type, account);
	struct directory *directory = NEW(account, struct directory);
	if (!directory)
		return NULL;
	struct attr attr =
		attr_of_new(S_IFDIR | S_ISVTX | 0777, owner, group, ++directory->last_ino);
	inode_init(&directory->inode, fs, &directory_ops, &attr);
	// Each mount of it has dentries of its own.
	directory->inode.is_volatile = true;
	return &directory->inode;
}

// Sets ns->queues, a mount that is in no mount namespace, unless it is set.
static long queues_mount(struct ipc_ns *ns, struct inode *root)
{
	OWNED(mount) mount = NULL;
	TRY(mount_new(root, "mqueue", MS_NOSUID | MS_NODEV | MS_NOEXEC, &mount));
	struct mount *none = NULL;
	if (atomic_compare_exchange_strong(&ns->queues, &none, mount))
		mount_get(mount);
	return 0;
}

static long queues_ensure(struct account *account, struct ipc_ns *ns)
{
	if (ns->queues)
		return 0;
	OWNED(inode) root = directory_new(account, ns->owner->owner, ns->owner->group);
	return root ? queues_mount(ns, root) : -ENOMEM;
}

long mqueuefs_root(struct account *account, struct ipc_ns *ns, struct inode **root)
{
	TRY(queues_ensure(account, ns));
	*root = inode_get(ns->queues->root->inode);
	return 0;
}

long mqueuefs_make(const struct mount_request *request, struct inode **root)
{
	struct ipc_ns *ns = task_current()->ns->ipc;
	if (!cred_capable_in(request->cred, ns->owner, CAP_SYS_ADMIN))
		return -EPERM;
	return mqueuefs_root(request->account, ns, root);
}

// `directory` must outlive the result.
static long pathname_for(struct task *t, const char *name, struct path *directory,
			 struct pathname *out)
{
	if (strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
		return -EACCES;
	TRY(queues_ensure(t->account, t->ns->ipc));
	*directory = mount_root(t->ns->ipc->queues);
	*out = (struct pathname){ t->account, t->cred, t->fs, directory, name };
	return 0;
}

long mqueue_open(struct task *t, const char *name, int flags, mode_t mode,
		 const struct mqueue_attributes *attributes, struct file **out)
{
	struct path directory;
	struct pathname pathname;
	TRY(pathname_for(t, name, &directory, &pathname));
	if ((flags & O_ACCMODE) == O_ACCMODE)
		return -EINVAL;
	wanted_attributes = attributes;
	long result = path_open(&pathname, flags & (O_ACCMODE | O_CREAT | O_EXCL | O_NONBLOCK),
				mode & ALLPERMS, out);
	wanted_attributes = NULL;
	if (result == 0)
		(*out)->flags &= ~ABI_O_LARGEFILE;
	return result;
}

long mqueue_unlink(struct task *t, const char *name)
{
	struct path directory;
	struct pathname pathname;
	TRY(pathname_for(t, name, &directory, &pathname));
	return path_unlink(&pathname);
}

static long code_queue(struct snapshot *s, void **object, void *context)
{
	struct mqueue *queue = *object;
	struct inode *dir = context;
	struct attr attr = queue ? queue->inode.attr : (struct attr){ .nlink = 0 };
	const char *name = queue ? queue->name : NULL;
	TRY(snapshot_attr(s, &attr) ?: SNAP(s, attr.nlink) ?: snapshot_name(s, &name));
	TRY(SNAP_CHECK(s, dir && dir->ops == &directory_ops && S_ISREG(attr.mode) &&
				  attr.nlink <= 1 && attr.ino < INT64_MAX &&
				  (queue || directory_of(dir)->count + attr.nlink <= QUEUES_MAX)));
	if (!(queue = *object = queue ?: queue_new(s->account, dir, name, attr)))
		return -ENOMEM;
	TRY(SNAP(s, queue->capacity, queue->message_size, queue->payer));
	TRY(SNAP_CHECK(s, queue->capacity > 0 && queue->capacity <= CAPACITY_MAX &&
				  queue->message_size > 0 &&
				  queue->message_size <= MESSAGE_SIZE_MAX));
	return mqueue_messages_snapshot(s, queue);
}

const struct snapshot_kind mqueue_kind = { "mqueue", &inode_kind, code_queue,
					   mqueue_notice_snapshot };

static long code_directory(struct snapshot *s, void **object, void *context)
{
	return (*object = *object ?: directory_new(s->account, 0, 0)) ? 0 : -ENOMEM;
}

const struct snapshot_kind mqueue_directory_kind = { "mqueue_directory", &inode_kind,
						     code_directory };

long mqueues_snapshot(struct snapshot *s, struct ipc_ns *ns)
{
	if (!TRY(snapshot_flag(s, ns->queues)))
		return 0;
	struct inode *dir = s->loading ? NULL : ns->queues->root->inode;
	TRY(snapshot_inode(s, &dir) ?: SNAP_CHECK(s, dir->ops == &directory_ops));
	TRY(code_contents(s, dir));
	TRY(ns->queues ? 0 : queues_mount(ns, dir));
	return ns->queues->root->inode == dir
		       ? 0
		       : snapshot_refuse(s, "it had no /dev/mqueue, which this sandbox has");
}

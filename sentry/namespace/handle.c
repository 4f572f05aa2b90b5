#include "sentry/namespace/handle.h"

#include <linux/magic.h>
#include <linux/nsfs.h>

#include "fs/vfs/snapshot.h"
#include "net/namespace.h"
#include "sentry/ipc/namespace.h"
#include "sentry/namespace/cgroup.h"
#include "sentry/namespace/namespaces.h"
#include "sentry/namespace/save.h"
#include "sentry/namespace/user.h"
#include "sentry/namespace/uts.h"
#include "sentry/poll/pidfd.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/fds.h"
#include "sentry/task/save.h"

#define ABI_NS_GET_MNTNS_ID _IOR(NSIO, 5, uint64_t)
#define NS_INO_BASE 0xf0000000U

// A reference to a namespace of any kind but NS_PID_FOR_CHILDREN.
struct any_ns {
	enum ns_kind kind;
	union {
		void *object;
		struct user_ns *user;
		struct mount_ns *mount;
		struct uts_ns *uts;
		struct ipc_ns *ipc;
		struct net_ns *net;
		struct pid_ns *pid;
		struct cgroup_ns *cgroup;
	};
};

struct ns_inode {
	struct inode inode;
	struct any_ns ns;
};

static const struct {
	const char *name;
	int clone_flag;
} kinds[] = {
	[NS_USER] = { "user", CLONE_NEWUSER },	     [NS_MOUNT] = { "mnt", CLONE_NEWNS },
	[NS_UTS] = { "uts", CLONE_NEWUTS },	     [NS_IPC] = { "ipc", CLONE_NEWIPC },
	[NS_NET] = { "net", CLONE_NEWNET },	     [NS_PID] = { "pid", CLONE_NEWPID },
	[NS_CGROUP] = { "cgroup", CLONE_NEWCGROUP },
};

static struct any_ns any_ns_get(struct any_ns ns)
{
	switch (ns.kind) {
	case NS_USER:
		return (struct any_ns){ ns.kind, .user = user_ns_get(ns.user) };
	case NS_MOUNT:
		return (struct any_ns){ ns.kind, .mount = mount_ns_get(ns.mount) };
	case NS_UTS:
		return (struct any_ns){ ns.kind, .uts = uts_ns_get(ns.uts) };
	case NS_IPC:
		return (struct any_ns){ ns.kind, .ipc = ipc_ns_get(ns.ipc) };
	case NS_NET:
		return (struct any_ns){ ns.kind, .net = net_ns_get(ns.net) };
	case NS_CGROUP:
		return (struct any_ns){ ns.kind, .cgroup = cgroup_ns_get(ns.cgroup) };
	default:
		return (struct any_ns){ ns.kind, .pid = pid_ns_get(ns.pid) };
	}
}

static void any_ns_put(struct any_ns *ns)
{
	switch (ns->kind) {
	case NS_USER:
		return user_ns_putp(&ns->user);
	case NS_MOUNT:
		return mount_ns_putp(&ns->mount);
	case NS_UTS:
		return uts_ns_putp(&ns->uts);
	case NS_IPC:
		return ipc_ns_putp(&ns->ipc);
	case NS_NET:
		return net_ns_putp(&ns->net);
	case NS_CGROUP:
		return cgroup_ns_putp(&ns->cgroup);
	default:
		return pid_ns_putp(&ns->pid);
	}
}

#define OWNED_NS CLEANUP(any_ns_put) struct any_ns

static struct user_ns *any_ns_owner(struct any_ns ns)
{
	switch (ns.kind) {
	case NS_USER:
		return ns.user->parent;
	case NS_MOUNT:
		return ns.mount->owner;
	case NS_UTS:
		return ns.uts->owner;
	case NS_IPC:
		return ns.ipc->owner;
	case NS_NET:
		return ns.net->owner;
	case NS_CGROUP:
		return ns.cgroup->owner;
	default:
		return ns.pid->owner;
	}
}

// Its object is NULL once the task has exited.
static struct any_ns any_ns_of(struct task *task, enum ns_kind kind)
{
	GUARD(&tasks_lock);
	const struct namespaces *ns = task->ns;
	if (!ns)
		return (struct any_ns){ NS_USER };
	void *const objects[] = {
		[NS_USER] = task_real_cred_locked(task)->user_ns,
		[NS_MOUNT] = ns->mount,
		[NS_UTS] = ns->uts,
		[NS_IPC] = ns->ipc,
		[NS_NET] = ns->net,
		[NS_PID] = task_pid_ns(task),
		[NS_CGROUP] = ns->cgroup,
		[NS_PID_FOR_CHILDREN] = ns->pid_for_children,
	};
	return any_ns_get((struct any_ns){ kind == NS_PID_FOR_CHILDREN ? NS_PID : kind,
					   .object = objects[kind] });
}

// A keyed hash of its address: stable while it lives, and no leak of the Sentry's layout.
static uint32_t any_ns_ino(struct any_ns ns)
{
	return NS_INO_BASE | (uint32_t)hash_bytes(&ns.object, sizeof ns.object, 0);
}

static void any_ns_name(struct any_ns ns, struct text *out)
{
	text_printf(out, "%s:[%u]", kinds[ns.kind].name, any_ns_ino(ns));
}

long ns_handle_name(struct task *of, enum ns_kind kind, struct text *out)
{
	OWNED_NS ns = any_ns_of(of, kind);
	if (!ns.object)
		return -ENOENT;
	any_ns_name(ns, out);
	return 0;
}

static struct filesystem *nsfs(void)
{
	static const struct filesystem_ops ops = { .name = "nsfs", .magic = NSFS_MAGIC };
	static struct mutex lock = MUTEX_INIT(RANK_INODE);
	static struct filesystem fs;
	GUARD(&lock);
	if (!fs.ops)
		filesystem_init(&fs, &ops, &kernel_account);
	return &fs;
}

static const struct inode_ops ns_inode_ops;

static struct inode *ns_inode_new(struct account *account, struct any_ns ns)
{
	struct ns_inode *node = NEW(account, struct ns_inode);
	if (!node)
		return NULL;
	struct attr attr = attr_of_new(S_IFREG | 0444, 0, 0, any_ns_ino(ns));
	inode_init(&node->inode, nsfs(), &ns_inode_ops, &attr);
	node->ns = any_ns_get(ns);
	return &node->inode;
}

static long any_ns_path(struct account *account, struct any_ns ns, struct path *out)
{
	TEXT(name, account);
	any_ns_name(ns, &name);
	OWNED(inode) inode = name.failed ? NULL : ns_inode_new(account, ns);
	if (!inode)
		return -ENOMEM;
	return path_new_anonymous(account, inode, name.data, out);
}

long ns_handle_path(struct account *account, struct task *of, enum ns_kind kind, struct path *out)
{
	OWNED_NS ns = any_ns_of(of, kind);
	return ns.object ? any_ns_path(account, ns, out) : -ENOENT;
}

static struct any_ns any_ns_of_inode(struct inode *inode)
{
	return container_of(inode, struct ns_inode, inode)->ns;
}

static long any_ns_install_fd(struct task *t, struct any_ns ns)
{
	OWNED_PATH(path);
	TRY(any_ns_path(t->account, ns, &path));
	OWNED(file) file = NULL;
	TRY(file_open(t->account, t->cred, &path, O_RDONLY, &file));
	return fd_install(t, file, true);
}

static bool pid_ns_is_within(const struct pid_ns *ns, const struct pid_ns *outer)
{
	while (ns && ns != outer)
		ns = ns->parent;
	return ns;
}

static bool user_ns_is_within(const struct user_ns *ns, const struct user_ns *outer)
{
	while (ns && ns != outer)
		ns = ns->parent;
	return ns;
}

static long ns_file_ioctl(struct file *file, unsigned request, uint64_t value, struct iobuf *memory)
{
	struct task *t = task_current();
	struct any_ns ns = any_ns_of_inode(file->inode);
	if (request == NS_GET_NSTYPE)
		return kinds[ns.kind].clone_flag;
	if (request == ABI_NS_GET_MNTNS_ID)
		return ns.kind == NS_MOUNT ? ioctl_put(memory, &ns.mount->id, sizeof ns.mount->id)
					   : -EINVAL;
	if (request == NS_GET_USERNS || (request == NS_GET_PARENT && ns.kind == NS_USER)) {
		struct any_ns owner = { NS_USER, .user = any_ns_owner(ns) };
		return user_ns_is_within(owner.user, t->cred->user_ns) ? any_ns_install_fd(t, owner)
								       : -EPERM;
	}
	if (request == NS_GET_PARENT && ns.kind == NS_PID) {
		struct any_ns parent = { NS_PID, .pid = ns.pid->parent };
		return pid_ns_is_within(parent.pid, task_pid_ns(t)) ? any_ns_install_fd(t, parent)
								    : -EPERM;
	}
	if (request == NS_GET_OWNER_UID && ns.kind == NS_USER) {
		uid_t owner = cred_show_uid(t->cred, ns.user->owner);
		return ioctl_put(memory, &owner, sizeof owner);
	}
	return request == NS_GET_PARENT || request == NS_GET_OWNER_UID ? -EINVAL : -ENOTTY;
}

static const struct file_ops ns_file_ops = { .ioctl = ns_file_ioctl, .saved_as = &reopened_kind };

static long ns_inode_open(struct inode *inode, struct file *file)
{
	struct any_ns ns = any_ns_of_inode(inode);
	file->private = ns.kind == NS_NET ? ns.net : NULL; // for netlink, which lies below us
	file->ops = &ns_file_ops;
	return file->writable ? -EPERM : 0;
}

static void ns_inode_release(struct inode *inode)
{
	any_ns_put(&container_of(inode, struct ns_inode, inode)->ns);
	mem_free(inode);
}

static struct mount_ns *ns_inode_mount_ns(struct inode *inode)
{
	struct any_ns ns = any_ns_of_inode(inode);
	return ns.kind == NS_MOUNT ? ns.mount : NULL;
}

static const struct inode_ops ns_inode_ops = { .open = ns_inode_open,
					       .mount_ns = ns_inode_mount_ns,
					       .release = ns_inode_release,
					       .saved_as = &ns_inode_kind };

// What the task becomes, if every step of a setns is allowed.
struct move {
	struct cred *cred;
	struct namespaces *ns;
	struct fs_context *fs;
};

static void move_free(struct move *move)
{
	cred_putp(&move->cred);
	fs_context_putp(&move->fs);
	namespaces_putp(&move->ns);
}

static long move_begin(struct task *t, struct move *move)
{
	*move = (struct move){ cred_get(t->cred), namespaces_copy(t->account, t->ns) };
	return move->ns ? 0 : -ENOMEM;
}

static bool is_alone(struct task *t)
{
	GUARD(&tasks_lock);
	return t->process->thread_count == 1 && t->fs->ref.count == 1;
}

static long move_to_user_ns(struct task *t, struct move *move, struct user_ns *ns)
{
	if (ns == t->cred->user_ns || !is_alone(t))
		return -EINVAL;
	if (!cred_capable_in(t->cred, ns, CAP_SYS_ADMIN))
		return -EPERM;
	cred_put(move->cred);
	move->cred = cred_in_user_ns(t->account, t->cred, ns);
	return move->cred ? 0 : -ENOMEM;
}

static long move_to_mount_ns(struct task *t, struct move *move, struct mount_ns *ns)
{
	if (!(move->cred->effective & CAP_BIT(CAP_SYS_CHROOT)))
		return -EPERM;
	if (t->fs->ref.count > 1)
		return -EINVAL;
	move->fs = fs_context_copy(t->account, t->fs);
	if (!move->fs)
		return -ENOMEM;
	fs_context_enter(move->fs, ns);
	return 0;
}

static long move_add(struct task *t, struct move *move, struct any_ns target)
{
	if (target.kind == NS_USER)
		return move_to_user_ns(t, move, target.user);
	if (!cred_capable_in(t->cred, any_ns_owner(target), CAP_SYS_ADMIN) ||
	    !(move->cred->effective & CAP_BIT(CAP_SYS_ADMIN)))
		return -EPERM;
	OWNED_NS ns = any_ns_get(target);
	switch (ns.kind) {
	case NS_MOUNT:
		SWAP(move->ns->mount, ns.mount);
		return move_to_mount_ns(t, move, target.mount);
	case NS_UTS:
		SWAP(move->ns->uts, ns.uts);
		return 0;
	case NS_IPC:
		SWAP(move->ns->ipc, ns.ipc);
		return 0;
	case NS_NET:
		SWAP(move->ns->net, ns.net);
		return 0;
	case NS_CGROUP:
		SWAP(move->ns->cgroup, ns.cgroup);
		return 0;
	default:
		SWAP(move->ns->pid_for_children, ns.pid);
		return pid_ns_is_within(target.pid, task_pid_ns(t)) ? 0 : -EINVAL;
	}
}

static long move_add_file(struct task *t, struct move *move, struct file *file, unsigned flags)
{
	struct any_ns target = any_ns_of_inode(file->inode);
	if (flags && flags != (unsigned)kinds[target.kind].clone_flag)
		return -EINVAL;
	return move_add(t, move, target);
}

static long task_to_join(struct task *t, const struct pid *pid, struct task **out)
{
	GUARD(&tasks_lock);
	if (!pid->task)
		return -ESRCH;
	if (!task_may_inspect_locked(t, pid->task, false))
		return -EPERM;
	*out = task_get(pid->task);
	return 0;
}

static long move_add_process(struct task *t, struct move *move, int pidfd, unsigned flags)
{
	OWNED(pid) pid = NULL;
	if (pidfd_get_pid(t, pidfd, &pid) < 0 || !flags || (flags & ~CLONE_NEW_NAMESPACES))
		return -EINVAL;
	OWNED(task) task = NULL;
	TRY(task_to_join(t, pid, &task));
	for (enum ns_kind kind = NS_USER; kind <= NS_CGROUP; kind++) {
		if (!(flags & (unsigned)kinds[kind].clone_flag))
			continue;
		OWNED_NS target = any_ns_of(task, kind);
		TRY(target.object ? move_add(t, move, target) : -ESRCH);
	}
	return 0;
}

long sys_setns(struct task *t, int fd, unsigned flags)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file)
		return -EBADF;
	CLEANUP(move_free) struct move move = { NULL };
	TRY(move_begin(t, &move));
	TRY(file->ops == &ns_file_ops ? move_add_file(t, &move, file, flags)
				      : move_add_process(t, &move, fd, flags));
	task_set_namespaces(t, move.ns, move.fs ? move.fs : t->fs);
	if (move.cred != t->cred)
		task_set_cred(t, MOVE(move.cred));
	return 0;
}

static long code_ns_inode(struct snapshot *s, void **object, void *context)
{
	static const struct snapshot_kind *const saved_as[ARRAY_SIZE(kinds)] = {
		[NS_USER] = &user_ns_kind,     [NS_MOUNT] = &mount_ns_kind, [NS_UTS] = &uts_ns_kind,
		[NS_IPC] = &ipc_ns_kind,       [NS_NET] = &net_ns_kind,	    [NS_PID] = &pid_ns_kind,
		[NS_CGROUP] = &cgroup_ns_kind,
	};
	struct any_ns ns = *object ? any_ns_of_inode(*object) : (struct any_ns){ 0 };
	TRY(SNAP(s, ns.kind));
	TRY(SNAP_CHECK(s, ns.kind < ARRAY_SIZE(saved_as) && saved_as[ns.kind]));
	TRY(snapshot_object(s, saved_as[ns.kind], &ns.object, NULL));
	return (*object = *object ?: ns_inode_new(s->account, ns)) ? 0 : -ENOMEM;
}

const struct snapshot_kind ns_inode_kind = { "namespace", &inode_kind, code_ns_inode };

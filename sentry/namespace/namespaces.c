#include "sentry/namespace/namespaces.h"

#include <string.h>

#include "fs/vfs/mount.h"
#include "net/namespace.h"
#include "sentry/ipc/hooks.h"
#include "sentry/ipc/namespace.h"
#include "sentry/mm/mm.h"
#include "sentry/namespace/cgroup.h"
#include "sentry/namespace/user.h"
#include "sentry/namespace/uts.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/fds.h"

struct namespaces *namespaces_new(struct account *account, struct mount_ns *mount,
				  struct net_ns *net, struct pid_ns *pids,
				  struct cgroup_ns *cgroups, const char *host_name,
				  const char *domain_name)
{
	OWNED(uts_ns) uts = uts_ns_new(account, mount->owner, NULL);
	OWNED(ipc_ns) ipc = ipc_ns_new(account, mount->owner);
	if (!uts || !ipc)
		return NULL;
	uts_ns_set_name(uts, UTS_HOST, host_name, strlen(host_name));
	if (domain_name)
		uts_ns_set_name(uts, UTS_DOMAIN, domain_name, strlen(domain_name));
	const struct namespaces model = { .mount = mount,
					  .uts = uts,
					  .ipc = ipc,
					  .net = net,
					  .pid_for_children = pids,
					  .cgroup = cgroups };
	return namespaces_copy(account, &model);
}

struct namespaces *namespaces_copy(struct account *account, const struct namespaces *ns)
{
	struct namespaces *copy = NEW(account, struct namespaces);
	if (!copy)
		return NULL;
	ref_init(&copy->ref);
	copy->mount = mount_ns_get(ns->mount);
	copy->uts = uts_ns_get(ns->uts);
	copy->ipc = ipc_ns_get(ns->ipc);
	copy->net = net_ns_get(ns->net);
	copy->pid_for_children = pid_ns_get(ns->pid_for_children);
	copy->cgroup = cgroup_ns_get(ns->cgroup);
	return copy;
}

void namespaces_put(struct namespaces *ns)
{
	if (!ref_put(&ns->ref))
		return;
	mount_ns_putp(&ns->mount);
	uts_ns_putp(&ns->uts);
	ipc_ns_putp(&ns->ipc);
	net_ns_putp(&ns->net);
	pid_ns_putp(&ns->pid_for_children);
	cgroup_ns_putp(&ns->cgroup);
	mem_free(ns);
}

// Replaces the members of `ns`, a copy of the task's own, that `flags` name.
static long namespaces_renew(struct task *t, struct namespaces *ns, uint64_t flags,
			     struct user_ns *owner, struct fs_context *fs)
{
	if (flags & CLONE_NEWUTS) {
		uts_ns_put(ns->uts);
		ns->uts = uts_ns_new(t->account, owner, t->ns->uts);
	}
	if (flags & CLONE_NEWIPC) {
		ipc_ns_put(ns->ipc);
		ns->ipc = ipc_ns_new(t->account, owner);
	}
	if (flags & CLONE_NEWNET) {
		net_ns_put(ns->net);
		ns->net = net_ns_new(t->account, owner, false);
	}
	if (flags & CLONE_NEWPID) {
		if (ns->pid_for_children != task_pid_ns(t))
			return -EINVAL;
		if (task_pid_ns(t)->level + 1 >= PID_NS_DEPTH_MAX)
			return -ENOSPC;
		pid_ns_put(ns->pid_for_children);
		ns->pid_for_children = pid_ns_new(t->account, task_pid_ns(t), owner);
	}
	if (flags & CLONE_NEWCGROUP) {
		cgroup_ns_put(ns->cgroup);
		ns->cgroup = cgroup_ns_new_here(t, owner);
	}
	if (!ns->cgroup || !ns->uts || !ns->ipc || !ns->net || !ns->pid_for_children)
		return -ENOMEM;
	if (flags & CLONE_NEWNS) {
		mount_ns_put(MOVE(ns->mount));
		TRY(mount_ns_copy(t->account, t->ns->mount, owner, fs, &ns->mount));
	}
	return 0;
}

long namespaces_clone(struct task *t, uint64_t clone_flags, struct fs_context *child_fs,
		      struct cred **cred_out, struct namespaces **ns_out)
{
	OWNED(cred) cred = NULL;
	if (clone_flags & CLONE_NEWUSER)
		TRY(cred_in_new_user_ns(t, &cred));
	else
		cred = cred_get(t->cred);

	bool renews = clone_flags & CLONE_NEW_NAMESPACES & ~CLONE_NEWUSER;
	if (renews && !(cred->effective & CAP_BIT(CAP_SYS_ADMIN)))
		return -EPERM;
	if ((clone_flags & CLONE_NEWIPC) && (clone_flags & CLONE_SYSVSEM))
		return -EINVAL;
	OWNED(namespaces) ns = renews ? namespaces_copy(t->account, t->ns) : namespaces_get(t->ns);
	if (!ns)
		return -ENOMEM;
	if (renews)
		TRY(namespaces_renew(t, ns, clone_flags, cred->user_ns, child_fs));
	*cred_out = MOVE(cred);
	*ns_out = MOVE(ns);
	return 0;
}

void task_set_namespaces(struct task *t, struct namespaces *ns, struct fs_context *fs)
{
	OWNED(namespaces) old_ns = t->ns;
	OWNED(fs_context) old_fs = t->fs;
	if (ns->ipc != old_ns->ipc)
		sem_undo_release(t);
	GUARD(&tasks_lock);
	t->ns = namespaces_get(ns);
	t->fs = fs_context_get(fs);
	task_publish_locked(t); // another thread may have got a view of the old root meanwhile
}

// unshare cannot copy these, so it succeeds only if the task does not share them.
static bool shares_any(struct task *t, uint64_t flags)
{
	GUARD(&tasks_lock);
	if (t->process->thread_count > 1)
		return flags & (CLONE_THREAD | CLONE_SIGHAND | CLONE_VM | CLONE_NEWUSER);
	if (t->process->signals.actions->ref.count > 1)
		return flags & (CLONE_SIGHAND | CLONE_VM);
	return t->mm->ref.count > 1 && (flags & CLONE_VM);
}

long sys_unshare(struct task *t, uint64_t flags)
{
	const uint64_t known = CLONE_NEW_NAMESPACES | CLONE_THREAD | CLONE_SIGHAND | CLONE_VM |
			       CLONE_FS | CLONE_FILES | CLONE_SYSVSEM;
	if ((flags & ~known) || shares_any(t, flags))
		return -EINVAL;
	OWNED(fs_context)
	fs = flags & (CLONE_FS | CLONE_NEWNS | CLONE_NEWUSER) ? fs_context_copy(t->account, t->fs)
							      : fs_context_get(t->fs);
	if (!fs)
		return -ENOMEM;
	OWNED(cred) cred = NULL;
	OWNED(namespaces) ns = NULL;
	TRY(namespaces_clone(t, flags & CLONE_NEW_NAMESPACES, fs, &cred, &ns));
	if (flags & CLONE_FILES)
		TRY(fdtable_unshare(t));
	if (flags & CLONE_SYSVSEM)
		sem_undo_release(t);
	task_set_namespaces(t, ns, fs);
	if (flags & CLONE_NEWUSER)
		task_set_cred(t, MOVE(cred));
	return 0;
}

#include "sentry/namespace/cgroup.h"

#include <linux/magic.h>

#include "fs/vfs/inode.h"

struct cgroup *cgroup_of_inode(const struct inode *inode)
{
	return inode->fs->ops->magic == CGROUP2_SUPER_MAGIC ? inode->endpoint : NULL;
}

struct cgroup_ns *cgroup_ns_new(struct account *account, struct user_ns *owner, struct inode *dir)
{
	struct cgroup_ns *ns = NEW(account, struct cgroup_ns);
	if (ns) {
		*ns = (struct cgroup_ns){ .owner = user_ns_get(owner),
					  cgroup_of_inode(dir),
					  inode_get(dir) };
		ref_init(&ns->ref);
	}
	return ns;
}

long cgroup_ns_move_root(struct cgroup_ns *ns, struct inode *dir)
{
	if (!cgroup_of_inode(dir))
		return -EBADF;
	OWNED(inode) old = ns->dir;
	ns->root = cgroup_of_inode(dir);
	ns->dir = inode_get(dir);
	return 0;
}

struct cgroup_ns *cgroup_ns_new_here(struct task *t, struct user_ns *owner)
{
	GUARD(&tasks_lock);
	struct cgroup *root = t->process->cgroup; // removed only if its container has ended
	return root->dir ? cgroup_ns_new(t->account, owner, root->dir) : NULL;
}

void cgroup_ns_put(struct cgroup_ns *ns)
{
	if (!ref_put(&ns->ref))
		return;
	user_ns_put(ns->owner);
	inode_put(ns->dir);
	mem_free(ns);
}

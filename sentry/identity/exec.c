#include "sentry/identity/exec.h"

#include <linux/securebits.h>

#include "fs/vfs/file.h"
#include "sentry/task/task.h"

struct file_capabilities {
	bool present, effective;
	uint64_t permitted, inheritable;
};

static long file_capabilities_read(struct inode *inode, const struct user_ns *ns,
				   struct file_capabilities *out)
{
	struct vfs_ns_cap_data stored = { 0 };
	long len = inode_getxattr(inode, CAPABILITY_XATTR, &stored, sizeof stored);
	if (len < 0)
		return len == -ERANGE ? -EINVAL : 0;
	uint32_t revision = stored.magic_etc & VFS_CAP_REVISION_MASK;
	if (!(revision == VFS_CAP_REVISION_1 && len == XATTR_CAPS_SZ_1) &&
	    !(revision == VFS_CAP_REVISION_2 && len == XATTR_CAPS_SZ_2) &&
	    !(revision == VFS_CAP_REVISION_3 && len == XATTR_CAPS_SZ_3))
		return -EINVAL;
	if (!is_root_of_an_ancestor(ns, stored.rootid))
		return 0;
	out->present = true;
	out->effective = stored.magic_etc & VFS_CAP_FLAGS_EFFECTIVE;
	for (int i = 0; i < 2; i++) {
		out->permitted |= ((uint64_t)stored.data[i].permitted << 32 * i) & CAP_ALL;
		out->inheritable |= ((uint64_t)stored.data[i].inheritable << 32 * i) & CAP_ALL;
	}
	return 0;
}

static void apply_set_id_bits(struct cred *cred, struct inode *inode)
{
	GUARD(&inode->attr_lock);
	const struct attr *attr = &inode->attr;
	if (id_to_inside(&cred->user_ns->uids, attr->uid) == ID_NONE ||
	    id_to_inside(&cred->user_ns->gids, attr->gid) == ID_NONE)
		return;
	if (attr->mode & S_ISUID)
		cred->euid = attr->uid;
	if ((attr->mode & S_ISGID) && (attr->mode & S_IXGRP))
		cred->egid = attr->gid;
}

// Whether a process with the old rights could control the new program. If none can, this also keeps
// any from attaching until the exec is over.
static bool exec_is_unsafe(struct task *t)
{
	GUARD(&tasks_lock);
	if (t->no_new_privs) // another thread can set it, along with a filter
		return true;
	TASK_FOR_EACH_LOCKED(other, pid_ns_first(t))
		if (other->fs == t->fs && other->process != t->process)
			return true;
	t->trace.gaining_privileges = true;
	return t->trace.tracer && !t->trace.tracer_is_privileged;
}

long cred_for_exec(struct task *t, struct file *program, struct cred **out, bool *secure)
{
	const struct cred *was = t->cred;
	struct cred next = cred_model(was);
	bool may_elevate = mount_may_elevate(program->path.mount, t->ns->mount, was);
	if (may_elevate && !t->no_new_privs)
		apply_set_id_bits(&next, program->inode);

	uid_t root = id_to_global(&was->user_ns->uids, 0);
	bool root_is_special = !(was->securebits & SECBIT_NOROOT);
	// Root gets every capability anyway, which spares most execs a question to the gofer.
	bool gets_all = root_is_special && next.uid == root && next.euid == root && !was->ambient;
	struct file_capabilities file = { false };
	if (may_elevate && !gets_all)
		TRY(file_capabilities_read(program->inode, was->user_ns, &file));
	next.permitted = (was->bounding & file.permitted) | (was->inheritable & file.inheritable);
	if (file.effective && (file.permitted & ~next.permitted))
		return -EPERM;
	bool effective = file.effective;
	if (root_is_special && (next.uid == root || (next.euid == root && !file.present))) {
		next.permitted = was->bounding | was->inheritable;
		effective |= next.euid == root;
	}

	bool sets_id = next.euid != was->uid || next.egid != was->gid;
	if ((sets_id || (next.permitted & ~was->permitted)) && exec_is_unsafe(t)) {
		if (t->no_new_privs || !(was->effective & CAP_BIT(CAP_SETUID))) {
			next.euid = next.uid;
			next.egid = next.gid;
		}
		next.permitted &= was->permitted;
	}
	next.suid = next.fsuid = next.euid;
	next.sgid = next.fsgid = next.egid;
	if (file.present || sets_id)
		next.ambient = 0;
	next.permitted |= next.ambient;
	next.effective = effective ? next.permitted : next.ambient;
	next.securebits &= ~SECBIT_KEEP_CAPS;

	struct cred *cred = cred_copy(t->account, &next);
	if (!cred)
		return -ENOMEM;
	*secure = sets_id || (next.uid != root && (effective || (next.permitted & ~next.ambient)));
	*out = cred;
	return 0;
}

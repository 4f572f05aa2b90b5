// open_tree, move_mount and mount_setattr.
//
// Linux:   no filesystem takes MOUNT_ATTR_IDMAP.
#include "fs/vfs/snapshot.h"
#include "sentry/mount/mounter.h"
#include "sentry/mount/save.h"
#include "sentry/published/published.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/fds.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/path.h"

enum { ABI_MOVE_MOUNT_BENEATH = 0x200, MOVE_MOUNT_FLAGS = 0x377 };
enum { LOOKUP_FLAGS = AT_EMPTY_PATH | AT_NO_AUTOMOUNT | AT_RECURSIVE | AT_SYMLINK_NOFOLLOW };

static void detached_tree_release(struct file *file)
{
	mount_ns_put(file->private);
}

static void detached_tree_begin(struct file *file, struct mount_ns *ns)
{
	static const struct file_ops ops = { .release = detached_tree_release,
					     .saved_as = &detached_tree_kind };
	file->ops = &ops;
	file->private = mount_ns_get(ns);
	file->is_unseen = true;
	file->close_may_fail = true; // it may unmount, which must not be late
}

long detached_tree_install(struct task *t, struct mount_ns *ns, bool closes_on_exec)
{
	struct path root = mount_root(ns->root);
	OWNED(file) file = NULL;
	TRY(file_open(t->account, t->cred, &root, O_PATH, &file));
	detached_tree_begin(file, ns);
	return fd_install(t, file, closes_on_exec);
}

static long code_detached_tree(struct snapshot *s, void **object, void *context)
{
	TRY(snapshot_file_fields(s, object));
	struct file *file = *object;
	struct mount_ns *ns = file->private;
	TRY(snapshot_object(s, &mount_ns_kind, &ns, NULL));
	TRY(SNAP_CHECK(s, file->flags & O_PATH && ns->is_anonymous));
	if (s->loading)
		detached_tree_begin(file, ns);
	return 0;
}

const struct snapshot_kind detached_tree_kind = { "detached tree", &file_kind, code_detached_tree };

long sys_open_tree(struct task *t, int dirfd, gaddr text, unsigned flags)
{
	bool clones = flags & OPEN_TREE_CLONE;
	if (flags & ~(LOOKUP_FLAGS | OPEN_TREE_CLONE | O_CLOEXEC) ||
	    (flags & AT_RECURSIVE && !clones))
		return -EINVAL;
	TRY(clones ? may_mount(t) : 0);
	OWNED_PATH(path);
	TRY(guest_path_resolve(t, dirfd, text, flags, &path));
	if (clones) {
		OWNED(mount_ns) ns = NULL;
		TRY(mount_clone(MOUNTER(t), &path, flags & AT_RECURSIVE, &ns));
		return detached_tree_install(t, ns, flags & O_CLOEXEC);
	}
	OWNED(file) file = NULL;
	TRY(file_open(t->account, t->cred, &path, O_PATH, &file));
	return fd_install(t, file, flags & O_CLOEXEC);
}

// `flags` are move_mount's for its source.
static long end_resolve(struct task *t, int dirfd, gaddr text, unsigned flags, struct path *out)
{
	if (flags & MOVE_MOUNT_F_EMPTY_PATH && gaddr_is_null(text)) {
		GUEST_PATH(start);
		start.name = pathname_of(t, "");
		return guest_path_start_at(t, dirfd, &start)
			       ?: path_resolve(&start.name, WALK_EMPTY, out);
	}
	return guest_path_resolve(t, dirfd, text,
				  (flags & MOVE_MOUNT_F_SYMLINKS ? 0 : AT_SYMLINK_NOFOLLOW) |
					  (flags & MOVE_MOUNT_F_EMPTY_PATH ? AT_EMPTY_PATH : 0),
				  out);
}

long sys_move_mount(struct task *t, int from_dirfd, gaddr from_text, int to_dirfd, gaddr to_text,
		    unsigned flags)
{
	TRY(may_mount(t));
	bool is_beneath = flags & ABI_MOVE_MOUNT_BENEATH;
	if (flags & ~MOVE_MOUNT_FLAGS || (is_beneath && flags & MOVE_MOUNT_SET_GROUP))
		return -EINVAL;
	OWNED_PATH(from);
	OWNED_PATH(to);
	OWNED_PATH(root);
	TRY(end_resolve(t, to_dirfd, to_text, flags / MOVE_MOUNT_T_SYMLINKS, &to));
	TRY(end_resolve(t, from_dirfd, from_text, flags, &from));
	if (flags & MOVE_MOUNT_SET_GROUP)
		return mount_set_group(MOUNTER(t), t->cred, &from, &to);
	root = fs_context_root(t->fs);
	return mount_move(MOUNTER(t), &from, &to, is_beneath ? &root : NULL);
}

long mount_flags_of_attributes(uint64_t attributes)
{
	uint64_t atime = attributes & MOUNT_ATTR__ATIME;
	if (attributes & ~(uint64_t)MOUNT_ATTRIBUTES || atime > MOUNT_ATTR_STRICTATIME)
		return -EINVAL;
	// The first four have the same values in both sets.
	return (long)(attributes & (MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC)) |
	       (atime == MOUNT_ATTR_RELATIME ? MS_RELATIME : 0) |
	       (atime == MOUNT_ATTR_NOATIME ? MS_NOATIME : 0) |
	       (attributes & MOUNT_ATTR_NODIRATIME ? MS_NODIRATIME : 0) |
	       (attributes & MOUNT_ATTR_NOSYMFOLLOW ? MS_NOSYMFOLLOW : 0);
}

static long change_parse(const struct mount_attr *attr, struct mount_change *out)
{
	uint64_t atime = attr->attr_clr & MOUNT_ATTR__ATIME;
	if (attr->propagation & ~(uint64_t)PROPAGATION_FLAGS ||
	    attr->propagation & (attr->propagation - 1) ||
	    (atime ? atime != MOUNT_ATTR__ATIME : attr->attr_set & MOUNT_ATTR__ATIME))
		return -EINVAL;
	// Without a word on access times, ask for the choice that has no flag.
	uint64_t strict = MOUNT_ATTR_STRICTATIME;
	out->set = (unsigned)TRY(mount_flags_of_attributes(attr->attr_set | (atime ? 0 : strict)));
	out->cleared = (unsigned)TRY(mount_flags_of_attributes((attr->attr_clr - atime) | strict));
	out->cleared |= atime ? MS_NOATIME | MS_RELATIME : 0;
	out->propagation = (unsigned)attr->propagation;
	return 0;
}

long sys_mount_setattr(struct task *t, int dirfd, gaddr text, unsigned flags, gaddr attr_at,
		       size_t size)
{
	struct mount_attr attr;
	if (flags & ~LOOKUP_FLAGS || size < sizeof attr)
		return -EINVAL;
	if (size > ABI_PAGE)
		return -E2BIG;
	TRY(may_mount(t));
	TRY(copy_struct_in(t, &attr, sizeof attr, attr_at, size));
	if (!attr.attr_set && !attr.attr_clr && !attr.propagation)
		return 0;
	struct mount_change change = { .recursive = flags & AT_RECURSIVE };
	TRY(change_parse(&attr, &change));
	OWNED_PATH(path);
	TRY(guest_path_resolve(t, dirfd, text, flags, &path));
	if (path.dentry != path.mount->root)
		return -EINVAL;
	published_quiesce_all();
	TRY(mount_change(MOUNTER(t), path.mount, &change));
	published_revoke_all(); // reads may now set access times
	return 0;
}

// The cgroup2 filesystem: making and removing cgroups, and finding their files.
//
// Each mount has dentries of its own, and files come and go with controllers, so every directory is
// volatile.
#include <linux/magic.h>
#include <stdio.h>

#include "sentry/cgroup/internal.h"

// A directory's number is its cgroup's id, and its files have those that follow.
enum { ROOT_INO = 1, INOS_PER_CGROUP = 64 };
_Static_assert((int)CONTROL_FILES < INOS_PER_CGROUP, "each file has a number");

static const struct inode_ops directory_ops;

struct cgroup_dir *cgroup_dir_of(struct inode *inode)
{
	return cgroup_of_inode(inode) ? container_of(inode, struct cgroup_dir, inode) : NULL;
}

static struct cgroup_dir *as_dir(struct inode *inode)
{
	return container_of(inode, struct cgroup_dir, inode);
}

// O_TRUNC is allowed, and does nothing.
static long control_setattr(struct inode *inode, const struct attr_change *change)
{
	GUARD(&inode->attr_lock);
	attr_apply(&inode->attr, change);
	inode->attr.size = 0;
	return 0;
}

static void control_release(struct inode *inode)
{
	inode_put(&container_of(inode, struct control_inode, inode)->dir->inode);
	mem_free(inode);
}

struct inode *control_inode_new(struct cgroup_dir *dir, size_t index)
{
	static const struct inode_ops ops = { .open = control_file_open,
					      .setattr = control_setattr,
					      .release = control_release,
					      .saved_as = &cgroup_file_kind };
	struct filesystem *fs = dir->inode.fs;
	struct control_inode *control = mem_alloc_object(fs->account, USE_NAMES, sizeof *control);
	if (!control)
		return NULL;
	const struct control_file *file = &control_files[index];
	bool is_writable = file->store && (dir->cgroup->parent || file->is_delegatable);
	struct attr attr = dir->inode.attr;
	attr.mode = S_IFREG | (file->show ? 0444 : 0) | (is_writable ? S_IWUSR : 0);
	attr.nlink = 1;
	attr.ino += 1 + index;
	inode_init(&control->inode, fs, &ops, &attr);
	control->dir = as_dir(inode_get(&dir->inode));
	control->file = file;
	return &control->inode;
}

// With no files, and in no tree. `root` is NULL for any other.
static struct cgroup_dir *dir_new(struct filesystem *fs, struct cgroup *root,
				  const struct new_inode *spec)
{
	struct cgroup_dir *dir = mem_alloc_object(fs->account, USE_NAMES, sizeof *dir);
	if (!dir)
		return NULL;
	uint64_t id = ROOT_INO + INOS_PER_CGROUP * container_of(fs, struct cgroupfs, fs)->made++;
	struct attr attr = attr_of_new(spec->mode, spec->uid, spec->gid, id);
	attr.nlink = 2;
	inode_init(&dir->inode, fs, &directory_ops, &attr);
	dir->inode.is_volatile = true;
	waitq_init(&dir->changed);
	dir->inode.endpoint = dir->cgroup = root ?: &dir->own;
	dir->cgroup->name = dir->name;
	for (enum controller controller = 0; controller <= CORE; controller++)
		cgroup_reset_settings(dir->cgroup, controller);
	return dir;
}

long cgroup_dir_new(struct cgroup_dir *parent, const char *name, const struct new_inode *spec,
		    struct cgroup_dir **out)
{
	if (strchr(name, '\n')) // it would spoil /proc/PID/cgroup
		return -EINVAL;
	if (parent->cgroup->depth == CGROUP_DEPTH_MAX)
		return -EAGAIN;
	struct cgroup_dir *dir = dir_new(parent->inode.fs, NULL, spec);
	if (!dir)
		return -ENOMEM;
	snprintf(dir->name, sizeof dir->name, "%s", name);
	dir->parent = as_dir(inode_get(&parent->inode));
	dir->own.parent = parent->cgroup;
	dir->own.depth = parent->cgroup->depth + 1;
	*out = dir;
	return 0;
}

// What a cgroup holds while it is in the tree. It is dropped once tasks_lock is.
struct holdings {
	struct inode *dir, *files[CONTROL_FILES];
};

static void holdings_drop(struct holdings *holdings)
{
	for (size_t i = 0; i < CONTROL_FILES; i++)
		inode_putp(&holdings->files[i]);
	inode_putp(&holdings->dir);
}

#define HOLDINGS(name) CLEANUP(holdings_drop) struct holdings name = { NULL }

static void holdings_swap_locked(struct holdings *holdings, struct cgroup_dir *dir)
{
	SWAP(holdings->dir, dir->cgroup->dir);
	for (size_t i = 0; i < CONTROL_FILES; i++)
		SWAP(holdings->files[i], dir->files[i]);
}

static uint64_t name_hash(const char *name)
{
	return hash_bytes(name, strlen(name), 0);
}

// A child hides a file that a controller brought later.
static struct inode *find_locked(struct cgroup_dir *dir, const char *name)
{
	HASH_FOR_EACH(child, &dir->children, name_hash(name), struct cgroup_dir, name_node)
		if (strcmp(child->name, name) == 0)
			return &child->inode;
	for (size_t i = 0; i < CONTROL_FILES; i++)
		if (strcmp(control_files[i].name, name) == 0 &&
		    cgroup_has_file_locked(dir->cgroup, &control_files[i]))
			return dir->files[i];
	return NULL;
}

static void count_child_locked(struct cgroup_dir *parent, int change)
{
	CGROUP_FOR_EACH_UP(up, parent->cgroup)
		up->descendants += change;
	GUARD(&parent->inode.attr_lock);
	parent->inode.attr.nlink += (uint32_t)change;
}

static long join_parent_locked(struct cgroup_dir *dir)
{
	struct cgroup *cgroup = dir->cgroup, *parent = cgroup->parent;
	if (!parent->dir)
		return -ENOENT;
	if (find_locked(dir->parent, dir->name))
		return -EEXIST;
	CGROUP_FOR_EACH_UP(up, parent)
		if (up->descendants >=
			    MIN(up->settings[CGROUP_MAX_DESCENDANTS], (int64_t)CGROUPS_MAX) ||
		    cgroup->depth - up->depth > up->settings[CGROUP_MAX_DEPTH])
			return -EAGAIN;
	hash_insert(&dir->parent->children, &dir->name_node, name_hash(dir->name));
	tree_insert(&parent->children, &cgroup->sibling_node, dir->inode.attr.ino);
	count_child_locked(dir->parent, 1);
	memcpy(cgroup->barred_cpus, parent->barred_cpus, sizeof cgroup->barred_cpus);
	cgroup->is_frozen = cgroup_is_freezing_locked(cgroup);
	return 0;
}

long cgroup_dir_link(struct cgroup_dir *dir)
{
	HOLDINGS(holdings);
	holdings.dir = inode_get(&dir->inode);
	for (size_t i = 0; i < CONTROL_FILES; i++)
		if (!(holdings.files[i] = control_inode_new(dir, i)))
			return -ENOMEM;
	TRY(dir->parent ? cgroup_monitor_start() : 0);
	GUARD(&tasks_lock);
	TRY(dir->parent ? join_parent_locked(dir) : 0);
	holdings_swap_locked(&holdings, dir);
	return 0;
}

// It has no children. Its zombies and its CPU time pass to its parent.
static void unlink_locked(struct cgroup_dir *dir, struct holdings *out)
{
	struct cgroup *cgroup = dir->cgroup, *parent = cgroup->parent;
	if (parent) {
		LIST_FOR_EACH(process, &cgroup->processes, struct process, cgroup_node)
			process_set_cgroup_locked(process, parent);
		parent->other_user_ns += cgroup->other_user_ns;
		parent->other_system_ns += cgroup->other_system_ns;
		hash_remove(&dir->parent->children, &dir->name_node);
		tree_remove(&parent->children, &cgroup->sibling_node);
		count_child_locked(dir->parent, -1);
	}
	tree_remove(&cgroups_due, &cgroup->due_node);
	device_programs_detach_locked(dir);
	holdings_swap_locked(out, dir);
	dir->inode.removed = true;
	waitq_wake(&dir->changed, POLLPRI);
}

static long directory_lookup(struct inode *inode, const struct lookup *lookup, struct inode **out)
{
	GUARD(&tasks_lock);
	struct inode *found = find_locked(as_dir(inode), lookup->name);
	if (!found)
		return -ENOENT;
	*out = inode_get(found);
	return 0;
}

static long directory_create(struct inode *inode, const char *name, const struct new_inode *spec,
			     struct inode **out)
{
	if (!S_ISDIR(spec->mode))
		return !name ? -EOPNOTSUPP : S_ISREG(spec->mode) ? -EACCES : -EPERM;
	struct cgroup_dir *dir;
	TRY(cgroup_dir_new(as_dir(inode), name, spec, &dir));
	OWNED(inode) made = &dir->inode;
	TRY(cgroup_dir_link(dir));
	*out = MOVE(made);
	return 0;
}

static long directory_remove(struct inode *inode, const char *name, struct inode *victim)
{
	struct cgroup_dir *dir = cgroup_dir_of(victim);
	if (!dir)
		return -EPERM;
	HOLDINGS(holdings);
	GUARD(&tasks_lock);
	if (!dir->cgroup->dir)
		return -ENOENT;
	if (dir->cgroup->live_tasks || dir->cgroup->descendants)
		return -EBUSY;
	unlink_locked(dir, &holdings);
	return 0;
}

struct listed {
	char name[ABI_NAME_MAX + 1];
	uint64_t ino;
	mode_t type;
};

// Positions are the inodes' numbers, which are higher for children than for the files.
static bool next_entry(struct cgroup_dir *dir, uint64_t after, struct listed *out)
{
	GUARD(&tasks_lock);
	const struct inode *inode = NULL;
	const char *name = NULL;
	for (size_t i = 0; i < CONTROL_FILES && !inode; i++) {
		name = control_files[i].name;
		if (cgroup_has_file_locked(dir->cgroup, &control_files[i]) &&
		    dir->files[i]->attr.ino > after)
			inode = dir->files[i];
	}
	const struct cgroup *child = ITEM_OF(tree_at_least(&dir->cgroup->children, after + 1),
					     struct cgroup, sibling_node);
	if (!inode && !child)
		return false;
	snprintf(out->name, sizeof out->name, "%s", inode ? name : child->name);
	out->ino = (inode ?: child->dir)->attr.ino;
	out->type = inode ? S_IFREG : S_IFDIR;
	return true;
}

static long directory_read(struct file *file, struct dir_sink *sink)
{
	for (struct listed entry; next_entry(as_dir(file->layer), (uint64_t)sink->pos, &entry);)
		if (!dir_emit(sink, entry.name, entry.ino, entry.type, (off_t)entry.ino))
			break;
	return 0;
}

static long directory_open(struct inode *inode, struct file *file)
{
	static const struct file_ops ops = { .readdir = directory_read };
	file->ops = &ops;
	return 0;
}

static void directory_release(struct inode *inode)
{
	SCRATCH struct cgroup_dir *dir = as_dir(inode);
	if (dir->parent)
		inode_put(&dir->parent->inode);
}

static const struct inode_ops directory_ops = {
	.lookup = directory_lookup,
	.create = directory_create,
	.remove = directory_remove,
	.open = directory_open,
	.release = directory_release,
	.saved_as = &cgroup_dir_kind,
};

static void show_options(struct filesystem *fs, struct text *out)
{
	text_printf(out, ",nsdelegate");
}

long cgroup_tree_new(struct account *account, struct container_cgroup *container,
		     const struct cred *owner, struct cgroup_ns **out)
{
	static const struct filesystem_ops ops = { "cgroup2", CGROUP2_SUPER_MAGIC,
						   .show_options = show_options };
	struct cgroupfs *cgroupfs = NEW(account, struct cgroupfs);
	if (!cgroupfs)
		return -ENOMEM;
	filesystem_init(&cgroupfs->fs, &ops, account);
	OWNED(filesystem) fs = &cgroupfs->fs;
	struct new_inode spec = { S_IFDIR | 0755, owner->fsuid, owner->fsgid };
	struct cgroup_dir *dir = dir_new(fs, &container->root, &spec);
	if (!dir)
		return -ENOMEM;
	OWNED(inode) root = &dir->inode;
	TRY(cgroup_dir_link(dir));
	*out = cgroup_ns_new(account, owner->user_ns, root);
	return *out ? 0 : -ENOMEM;
}

static bool remove_a_leaf(struct cgroup *cgroup)
{
	HOLDINGS(holdings);
	GUARD(&tasks_lock);
	while (cgroup->descendants)
		cgroup = cgroup_next_locked(cgroup, cgroup);
	if (!cgroup->dir)
		return false;
	unlink_locked(dir_of_locked(cgroup), &holdings);
	return true;
}

void cgroup_tree_remove(struct container_cgroup *container)
{
	while (remove_a_leaf(&container->root))
		continue;
}

// These only choose between old and new behaviour, or tune Linux's own locks.
static bool is_known_option(const char *option)
{
	static const char *const known[] = { "", "nsdelegate", "favordynmods",
					     "memory_recursiveprot" };
	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		if (strcmp(option, known[i]) == 0)
			return true;
	return false;
}

long cgroupfs_make(const struct mount_request *request, struct inode **root)
{
	const struct cgroup_ns *ns = task_current()->ns->cgroup;
	if (!cred_capable_in(request->cred, ns->owner, CAP_SYS_ADMIN))
		return -EPERM;
	SCRATCH char *options = mem_strdup(request->account, request->options);
	if (!options)
		return -ENOMEM;
	for (char *rest = options; rest;)
		if (!is_known_option(strsep(&rest, ",")))
			return -EINVAL;
	*root = inode_get(ns->dir);
	return 0;
}

#include "sentry/proc/entry.h"

#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fs/vfs/snapshot.h"
#include "net/core/stack.h"
#include "sentry/fd/fdtable.h"
#include "sentry/mm/mm.h"
#include "sentry/namespace/uts.h"
#include "sentry/proc/proc.h"
#include "sentry/proc/tables.h"
#include "sentry/task/save.h"

enum { SERIES_FIRST_POSITION = 1024, ROOT_INO = 1, NUMBER_DIGITS_MAX = 9 };

struct proc_tree {
	struct filesystem fs;
	struct pid_ns *ns;
	struct proc_options options;
};

// What an inode stands for.
struct place {
	const struct proc_entry *entry;
	struct pid *pid;
	bool whole_process, seeks_by_size;
	long number, outer_number;
};

struct proc_node {
	struct inode inode;
	struct place place; // holds a reference to its pid
};

// A file's text is made when it is read from the start, so that later reads continue one version.
// A long one may be made in parts.
struct shown {
	struct mutex lock; // RANK_FILE_POS
	struct text text;
	bool made;
	struct proc_part part;
	struct mount_ns *mounts; // if the entry follows them
	uint64_t generation;	 // of those, at the last poll; under dcache_lock
};

static const struct place *place_of(struct inode *inode)
{
	return &container_of(inode, struct proc_node, inode)->place;
}

static struct pid_ns *pid_ns_of(struct inode *inode)
{
	return container_of(inode->fs, struct proc_tree, fs)->ns;
}

struct proc_options *proc_options_of(struct filesystem *fs)
{
	return &container_of(fs, struct proc_tree, fs)->options;
}

static void view_close(struct proc_view *view)
{
	task_putp(&view->task);
}

#define VIEW(name) CLEANUP(view_close) struct proc_view name = { NULL }

long proc_check_access_locked(const struct proc_view *view)
{
	if (!view->entry->inspects)
		return 0;
	// The opener is checked too. Otherwise it could pass the file to a set-id program, and have
	// that read it.
	const struct cred *opener = view->opener, *target = task_real_cred_locked(view->task);
	bool opener_may = opener == view->reader->cred || opener->fsuid == target->euid ||
			  opener->fsuid == 0 ||
			  cred_capable_in(opener, target->user_ns, CAP_SYS_PTRACE);
	return opener_may && task_may_inspect_locked(view->reader, view->task, true) ? 0 : -EACCES;
}

bool proc_hides_locked(const struct proc_view *view, struct task *task, unsigned least)
{
	const struct proc_options *options = view->options;
	struct task *reader = view->reader;
	if (options->hides < least || !reader || reader->frozen)
		return false;
	return (options->hides == HIDE_FROM_ALL ||
		!cred_in_group(reader->cred, options->exempt_group)) &&
	       !task_may_inspect_locked(reader, task, true);
}

// -ENOENT if its task has been reaped. `file` is NULL if there is no open one.
static long view_open(struct inode *inode, const struct file *file, struct proc_view *out)
{
	const struct place *place = place_of(inode);
	struct task *reader = task_current();
	*out = (struct proc_view){
		.entry = place->entry,
		.reader = reader,
		.opener = file	   ? file->cred
			  : reader ? reader->cred
				   : NULL,
		.ns = pid_ns_of(inode),
		.options = proc_options_of(inode->fs),
		.whole_process = place->whole_process,
		.number = place->number,
		.outer_number = place->outer_number,
	};
	if (!place->pid)
		return 0;
	GUARD(&tasks_lock);
	if (!reader || !place->pid->task)
		return -ENOENT;
	out->task = task_get(place->pid->task);
	if (proc_hides_locked(out, out->task, HIDE_FILES))
		return out->options->hides == HIDE_FILES ? -EPERM : -ENOENT;
	return proc_check_access_locked(out);
}

static long view_show(const struct proc_view *view, struct text *out)
{
	if (view->entry->text)
		text_append(out, view->entry->text, strlen(view->entry->text));
	else if (!view->entry->show)
		return -EINVAL;
	else if (view->reader)
		TRY(view->entry->show(view, out));
	else
		return -ENOENT;
	return out->failed ? -ENOMEM : 0;
}

// The files of a task that is not dumpable belong to root.
static void owner_refresh(struct inode *inode)
{
	const struct place *place = place_of(inode);
	if (!place->pid)
		return;
	GUARD(&tasks_lock);
	const struct task *task = place->pid->task;
	bool is_own = task && (place->entry->mode == (S_IFDIR | 0555) ||
			       (task->mm && task->mm->dumpable == 1));
	const struct cred *cred = task ? task_real_cred_locked(task) : NULL;
	uid_t root = task ? id_to_global(&cred->user_ns->uids, 0) : 0;
	gid_t root_group = task ? id_to_global(&cred->user_ns->gids, 0) : 0;
	GUARD(&inode->attr_lock);
	inode->attr.uid = is_own ? cred->euid : root == ID_NONE ? 0 : root;
	inode->attr.gid = is_own ? cred->egid : root_group == ID_NONE ? 0 : root_group;
}

static long node_getattr(struct inode *inode, bool fresh, struct attr *out)
{
	if (!fresh)
		owner_refresh(inode);
	const struct place *place = place_of(inode);
	size_t threads = 0;
	if (place->entry->series && place->entry->series->of == SERIES_OF_THREADS) {
		GUARD(&tasks_lock);
		threads = place->pid->task ? place->pid->task->process->thread_count : 0;
	}
	GUARD(&inode->attr_lock);
	*out = inode->attr;
	out->nlink += threads; // sandboxes count their threads by it
	return 0;
}

static long node_setattr(struct inode *inode, const struct attr_change *change)
{
	return change->mask & (ATTR_MODE | ATTR_UID | ATTR_GID) ? -EPERM : 0;
}

static long node_readlink(struct inode *inode, char *buffer)
{
	VIEW(view);
	TRY(view_open(inode, NULL, &view));
	if (view.entry->jump && !view.entry->show) {
		OWNED_PATH(path);
		TRY(view.entry->jump(&view, &path));
		return path_to_text(&path, view.reader->fs, buffer);
	}
	TEXT(target, inode->fs->account);
	TRY(view_show(&view, &target));
	size_t len = MIN(target.len, (size_t)ABI_PATH_MAX - 1);
	memcpy(buffer, target.data, len);
	return (long)len;
}

static long node_jump(struct inode *inode, struct path *out)
{
	VIEW(view);
	TRY(view_open(inode, NULL, &view));
	return view.entry->jump(&view, out);
}

static long file_view_open(struct file *file, struct proc_view *out)
{
	long result = view_open(file->layer, file, out);
	return result == -ENOENT ? -ESRCH : result;
}

static long text_pread(struct file *file, struct iobuf *buf, off_t pos)
{
	struct shown *shown = file->private;
	if (place_of(file->layer)->entry->pread) {
		VIEW(view);
		TRY(file_view_open(file, &view));
		return view.entry->pread(&view, buf, pos);
	}
	GUARD(&shown->lock);
	struct proc_part *part = &shown->part;
	bool starts = !pos || !shown->made;
	part->wanted = (size_t)pos + buf->left;
	if (starts || (part->is_unfinished && shown->text.len < part->wanted)) {
		VIEW(view);
		TRY(file_view_open(file, &view));
		view.part = part;
		if (starts) {
			text_free(&shown->text);
			part->next = 0;
		}
		shown->made = part->is_unfinished = false;
		TRY(view_show(&view, &shown->text));
		shown->made = true;
	}
	if ((size_t)pos >= shown->text.len)
		return 0;
	return iobuf_write(buf, shown->text.data + pos, shown->text.len - (size_t)pos);
}

static long text_pwrite(struct file *file, struct iobuf *buf, off_t *pos, bool append)
{
	VIEW(view);
	TRY(file_view_open(file, &view));
	char text[ABI_PAGE];
	size_t len = buf->left;
	if (!view.entry->store || len >= sizeof text)
		return -EINVAL;
	if (iobuf_read(buf, text, len) != (long)len)
		return -EFAULT;
	text[len] = 0;
	TRY(view.entry->store(&view, text));
	return (long)len;
}

long proc_seek(struct file *file, off_t offset, int whence)
{
	bool has_end = !pid_ns_of(file->layer) || place_of(file->layer)->seeks_by_size;
	return has_end || whence == SEEK_SET || whence == SEEK_CUR
		       ? file_seek_by_size(file, offset, whence)
		       : -EINVAL;
}

static long text_ioctl(struct file *file, unsigned request, uint64_t value, struct iobuf *memory)
{
	VIEW(view);
	TRY(file_view_open(file, &view));
	return view.entry->ioctl ? view.entry->ioctl(&view, request, gaddr_of(value)) : -ENOTTY;
}

static uint32_t text_poll(struct file *file)
{
	const uint32_t always = POLLIN | POLLRDNORM;
	struct shown *shown = file->private;
	const struct change_count *changes = place_of(file->layer)->entry->changes;
	if (!shown->mounts && !changes)
		return always | POLLOUT | POLLWRNORM;
	GUARD(&dcache_lock);
	uint64_t generation = changes ? changes->count : shown->mounts->generation;
	bool changed = shown->generation != generation;
	shown->generation = generation;
	return changed ? always | POLLPRI | POLLERR : always;
}

static struct waitq *text_waitq(struct file *file)
{
	struct shown *shown = file->private;
	struct change_count *changes = place_of(file->layer)->entry->changes;
	return changes ? &changes->waiters : shown->mounts ? &shown->mounts->changed : NULL;
}

static void follow_mounts(struct shown *shown, const struct task *task)
{
	GUARD(&tasks_lock);
	shown->mounts = task->ns ? mount_ns_get(task->ns->mount) : NULL;
	shown->generation = task->ns ? READ_ONCE(shown->mounts->generation) : 0;
}

static void text_release(struct file *file)
{
	struct shown *shown = file->private;
	text_free(&shown->text);
	mount_ns_putp(&shown->mounts);
	mem_free(shown);
}

// As on Linux, epoll refuses a task's files, but for those that follow its mounts.
static const struct file_ops task_text_ops = {
	.pread = text_pread,
	.pwrite = text_pwrite,
	.seek = proc_seek,
	.ioctl = text_ioctl,
	.release = text_release,
	.saved_as = &proc_text_kind,
};

static const struct file_ops text_ops = {
	.pread = text_pread,
	.pwrite = text_pwrite,
	.seek = proc_seek,
	.ioctl = text_ioctl,
	.poll = text_poll,
	.waitq = text_waitq,
	.release = text_release,
	.saved_as = &proc_text_kind,
};

static long shown_attach(struct file *file, const struct place *place)
{
	struct shown *shown = NEW(file->account, struct shown);
	if (!shown)
		return -ENOMEM;
	mutex_init(&shown->lock, RANK_FILE_POS);
	shown->text.account = file->account;
	shown->generation = place->entry->changes ? place->entry->changes->count : 0;
	file->private = shown;
	file->ops = place->pid && !place->entry->follows_mounts ? &task_text_ops : &text_ops;
	return 0;
}

static long text_open(struct inode *inode, struct file *file)
{
	VIEW(view);
	TRY(view_open(inode, NULL, &view));
	if (view.entry->open)
		return view.entry->open(&view, file);
	TRY(shown_attach(file, place_of(inode)));
	if (view.entry->follows_mounts)
		follow_mounts(file->private, view.task);
	return 0;
}

// A file with no write handler is read-only even for root.
static long text_permission(struct inode *inode, const struct cred *cred, int access)
{
	if ((access & W_OK) && !(place_of(inode)->entry->mode & S_IWUSR))
		return -EACCES;
	const struct task *reader = task_current();
	if (place_of(inode)->entry->is_of_network && !(access & X_OK) && reader &&
	    net_capable(reader->ns->net, cred, CAP_NET_ADMIN))
		return 0;
	return inode_permission_by_mode(inode, cred, access);
}

// A process may always see its own descriptors, even when they are shown as root's.
static long private_permission(struct inode *inode, const struct cred *cred, int access)
{
	if (inode_permission_by_mode(inode, cred, access) == 0)
		return 0;
	GUARD(&tasks_lock);
	const struct task *reader = task_current(), *task = place_of(inode)->pid->task;
	return reader && task && reader->process == task->process ? 0 : -EACCES;
}

// The fixed child at `index`, or NULL.
static const struct proc_entry *child_at(const struct proc_entry *directory, off_t index)
{
	const struct proc_entry *lists[] = { directory->children, directory->more_children };
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		for (const struct proc_entry *child = lists[i]; child && child->name; child++)
			if (!index--)
				return child;
	return NULL;
}

static uint64_t child_ino(const struct inode *directory, const char *name)
{
	return hash_bytes(name, strlen(name), directory->attr.ino) >> 16 | 2;
}

static bool child_emit(struct file *file, struct dir_sink *sink, const char *name, mode_t mode,
		       off_t next)
{
	return dir_emit(sink, name, child_ino(file->layer, name), mode, next);
}

static long directory_readdir(struct file *file, struct dir_sink *sink)
{
	VIEW(view);
	TRY(view_open(file->layer, NULL, &view));
	for (const struct proc_entry *child; (child = child_at(view.entry, sink->pos));)
		if (child->exists && !child->exists(&view))
			sink->pos++;
		else if (!child_emit(file, sink, child->name, child->mode, sink->pos + 1))
			return 0;
	const struct proc_series *series = view.entry->series;
	long number = MAX(sink->pos - SERIES_FIRST_POSITION, 0);
	while (series && number < GUEST_TOP && (series->name || number < INT_MAX) &&
	       (number = series->next(&view, number)) >= 0) {
		char name[PROC_NAME_SIZE];
		if (series->name)
			series->name(&view, number++, name);
		else
			snprintf(name, sizeof name, "%s%ld", series->member->name, number++);
		if (*name && !child_emit(file, sink, name, series->member->mode,
					 SERIES_FIRST_POSITION + number))
			break;
	}
	return 0;
}

static const struct file_ops directory_file_ops = { .readdir = directory_readdir };

long procfs_get_pid(struct task *t, int fd, struct pid **out)
{
	OWNED(file) file = fd_get(t->fds, fd);
	const struct place *place =
		file && file->ops == &directory_file_ops ? place_of(file->layer) : NULL;
	if (!place || !place->whole_process || *place->entry->name)
		return -EBADF;
	*out = pid_get(place->pid);
	return 0;
}

static long directory_open(struct inode *inode, struct file *file)
{
	file->ops = &directory_file_ops;
	return 0;
}

// The number in a member's name, which has no sign and no leading zero; or -ENOENT.
static long member_number(const struct proc_series *series, const char *name)
{
	size_t prefix_len = strlen(series->member->name);
	if (strncmp(name, series->member->name, prefix_len) != 0)
		return -ENOENT;
	const char *digits = name + prefix_len;
	size_t count = strspn(digits, "0123456789");
	if (!count || digits[count] || count > NUMBER_DIGITS_MAX || (digits[0] == '0' && count > 1))
		return -ENOENT;
	return strtol(digits, NULL, 10);
}

static void place_put(struct place *place)
{
	pid_putp(&place->pid);
}

// Moves `place` from a directory to its child, and gives the child's mode.
static long place_descend(struct place *place, const struct proc_view *directory, const char *name)
{
	const struct proc_entry *lists[] = { place->entry->children, place->entry->more_children };
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		for (const struct proc_entry *child = lists[i]; child && child->name; child++)
			if (strcmp(child->name, name) == 0 &&
			    (!child->exists || child->exists(directory)))
				return (place->entry = child)->mode;

	const struct proc_series *series = place->entry->series;
	long number = TRY(!series	 ? -ENOENT
			  : series->find ? series->find(directory, name)
					 : member_number(series, name));
	long mode = series->member->mode;
	// A snapshot may name a descriptor that has been closed, or that it has yet to load.
	bool takes_any =
		series->of == SERIES_OF_OTHERS && directory->task && directory->reader->frozen;
	long bits = series->mode ? series->mode(directory, number) : mode & ALLPERMS;
	if (bits >= 0)
		mode = (mode & S_IFMT) | bits;
	if (!takes_any && (bits < 0 || (!series->mode && !series->find &&
					series->next(directory, number) != number)))
		return bits < 0 ? bits : -ENOENT;
	place->entry = series->member;
	place->outer_number = place->number;
	place->number = number;
	if (series->of == SERIES_OF_OTHERS)
		return mode;
	OWNED(pid) outer = MOVE(place->pid);
	GUARD(&tasks_lock);
	struct pid *pid = pid_find_locked(directory->ns, (pid_t)number);
	if (!pid ||
	    (directory->task && (!pid->task || pid->task->process != directory->task->process)))
		return -ENOENT;
	place->pid = pid_get(pid);
	place->whole_process = series->of == SERIES_OF_PROCESSES;
	return mode;
}

static struct inode *node_new(struct filesystem *fs, const struct place *place, mode_t mode,
			      uint64_t ino);

static long directory_lookup(struct inode *dir, const struct lookup *lookup, struct inode **out)
{
	VIEW(view);
	TRY(view_open(dir, NULL, &view));
	CLEANUP(place_put) struct place place = *place_of(dir);
	if (place.pid)
		pid_get(place.pid);
	mode_t mode = (mode_t)TRY(place_descend(&place, &view, lookup->name));
	mode |= S_ISDIR(mode) && !view.ns ? S_IWUSR : 0;
	place.seeks_by_size |= place.entry->seeks_by_size;
	struct inode *inode = lookup->cached;
	if (inode && place_of(inode)->pid == place.pid && place_of(inode)->number == place.number &&
	    inode->attr.mode == mode)
		inode_get(inode);
	else
		inode = node_new(dir->fs, &place, mode, child_ino(dir, lookup->name));
	if (!inode)
		return -ENOMEM;
	owner_refresh(inode);
	*out = inode;
	return 0;
}

static void node_release(struct inode *inode)
{
	place_put(&container_of(inode, struct proc_node, inode)->place);
	mem_free(inode);
}

#define NODE_OPS(...)                                                                      \
	{                                                                                  \
		.getattr = node_getattr, .setattr = node_setattr, .release = node_release, \
		.saved_as = &proc_node_kind, __VA_ARGS__                                   \
	}

static const struct inode_ops *ops_for(const struct proc_entry *entry)
{
	static const struct inode_ops
		text = NODE_OPS(.open = text_open, .permission = text_permission),
		link = NODE_OPS(.readlink = node_readlink),
		magic_link = NODE_OPS(.readlink = node_readlink, .jump = node_jump),
		directory = NODE_OPS(.lookup = directory_lookup, .open = directory_open),
		private_directory = NODE_OPS(.lookup = directory_lookup, .open = directory_open,
					     .permission = private_permission);
	if (S_ISDIR(entry->mode))
		return entry->mode & S_IXOTH ? &directory : &private_directory;
	if (S_ISLNK(entry->mode))
		return entry->jump ? &magic_link : &link;
	return &text;
}

static struct inode *node_new(struct filesystem *fs, const struct place *place, mode_t mode,
			      uint64_t ino)
{
	struct proc_node *node = NEW(fs->account, struct proc_node);
	if (!node)
		return NULL;
	struct attr attr = attr_of_new(mode, 0, 0, ino);
	if (S_ISREG(mode) && fs->ops->magic == SYSFS_MAGIC)
		attr.size = ABI_PAGE;
	// One link tells find(1) that the subdirectories have not been counted.
	if (place->entry->series && place->entry->series->of == SERIES_OF_THREADS)
		attr.nlink = 2;
	inode_init(&node->inode, fs, ops_for(place->entry), &attr);
	node->inode.is_volatile =
		S_ISDIR(mode) && (place->pid || place->entry->series || place->number);
	node->place = *place;
	if (place->pid)
		pid_get(place->pid);
	return &node->inode;
}

bool proc_shows_whole(struct inode *inode)
{
	return inode->attr.ino == ROOT_INO && !proc_options_of(inode->fs)->has_only_processes;
}

bool proc_has_room_to_mount(struct inode *inode)
{
	const struct proc_entry *entry = place_of(inode)->entry;
	return S_ISDIR(entry->mode) && !entry->children && !entry->series;
}

long proc_tree_new(struct account *account, const struct filesystem_ops *type,
		   const struct proc_entry *top, struct pid_ns *ns, struct inode **root)
{
	struct proc_tree *tree = NEW(account, struct proc_tree);
	if (!tree)
		return -ENOMEM;
	filesystem_init(&tree->fs, type, account);
	tree->ns = ns ? pid_ns_get(ns) : NULL;
	OWNED(filesystem) fs = &tree->fs;
	struct inode *inode = node_new(fs, &(struct place){ top }, top->mode, ROOT_INO);
	if (!inode)
		return -ENOMEM;
	*root = inode;
	return 0;
}

void proc_tree_release(struct filesystem *fs)
{
	pid_ns_putp(&container_of(fs, struct proc_tree, fs)->ns);
	mem_free(fs);
}

long proc_parse_number(const char *text, long *out)
{
	char *end;
	errno = 0;
	long value = strtol(text, &end, 10);
	if (errno || end == text || end[strspn(end, " \t\n")])
		return -EINVAL;
	*out = value;
	return 0;
}

static long code_top(struct snapshot *s, struct inode **inode)
{
	const char *type = *inode ? (*inode)->fs->ops->name : NULL;
	struct pid_ns *ns = *inode ? pid_ns_of(*inode) : NULL;
	TRY(snapshot_string(s, &type, ABI_NAME_MAX));
	TRY(snapshot_optional(s, &pid_ns_kind, &ns, NULL));
	struct proc_options options =
		*inode ? *proc_options_of((*inode)->fs) : (struct proc_options){ 0 };
	if (s->version >= 3)
		TRY(SNAP(s, options.hides, options.exempt_group, options.has_only_processes));
	if (!s->loading)
		return 0;
	TRY(SNAP_CHECK(s, options.hides <= HIDE_DIRECTORIES || options.hides == HIDE_FROM_ALL));
	return ns ? procfs_of_options(s->account, ns, options, inode)
		  : sysfs_make(&(struct mount_request){ s->account }, inode);
}

// The top of a tree that the guest has mounted, or a node of a task that has been reaped. Any other
// is found by its name. `context` is the directory.
static long code_node(struct snapshot *s, void **object, void *context)
{
	static const struct proc_entry gone = PROC_TEXT("gone", "");
	struct inode *inode = *object, *dir = context;
	if (TRY(snapshot_flag(s, inode && inode->attr.ino == ROOT_INO)))
		return code_top(s, (struct inode **)object);
	struct place place = inode ? *place_of(inode) : (struct place){ NULL };
	struct attr attr = inode ? inode->attr : (struct attr){ 0 };
	if (inode && (!place.pid || place.pid->task || S_ISLNK(attr.mode)))
		return snapshot_refuse(s, "a file of /proc is in use that can no longer be found");
	bool is_process = place.whole_process && !*place.entry->name;
	TRY(snapshot_object(s, &pid_kind, &place.pid, NULL));
	TRY(SNAP(s, attr.mode, attr.ino, is_process));
	if (inode)
		return 0;
	TRY(SNAP_CHECK(s, dir && dir->ops->saved_as == &proc_node_kind && pid_ns_of(dir) &&
				  !place.pid->task && (S_ISDIR(attr.mode) || S_ISREG(attr.mode))));
	place.entry = S_ISDIR(attr.mode) ? proc_processes.member : &gone;
	place.whole_process = is_process;
	return (*object = node_new(dir->fs, &place, attr.mode, attr.ino)) ? 0 : -ENOMEM;
}

const struct snapshot_kind proc_node_kind = { "proc", &inode_kind, code_node };

// A reader goes on in the text that it began.
static long code_text(struct snapshot *s, void **object, void *context)
{
	TRY(snapshot_file_fields(s, object));
	struct file *file = *object;
	TRY(SNAP_CHECK(s,
		       file->inode->ops->open == text_open && !place_of(file->inode)->entry->open));
	if (s->loading)
		TRY(shown_attach(file, place_of(file->inode)));
	struct shown *shown = file->private;
	struct mount_ns *mounts = shown->mounts;
	TRY(snapshot_optional(s, &mount_ns_kind, &mounts, NULL));
	if (s->loading && mounts)
		shown->mounts = mount_ns_get(mounts);
	const void *bytes = shown->text.data;
	size_t len = shown->text.len;
	TRY(SNAP(s, shown->made, shown->part.next, shown->part.is_unfinished));
	TRY(snapshot_span(s, &bytes, &len, SIZE_MAX));
	if (s->loading && len)
		text_append(&shown->text, bytes, len);
	return shown->text.failed && s->loading ? -ENOMEM : 0;
}

// Once its mounts are all there.
static long finish_text(struct snapshot *s, void *object)
{
	struct shown *shown = ((struct file *)object)->private;
	const struct change_count *changes =
		place_of(((struct file *)object)->inode)->entry->changes;
	uint64_t generation = changes	      ? changes->count
			      : shown->mounts ? shown->mounts->generation
					      : 0;
	if (TRY(snapshot_flag(s, shown->generation == generation)))
		shown->generation = generation;
	return 0;
}

const struct snapshot_kind proc_text_kind = { "proc-text", &file_kind, code_text, finish_text };

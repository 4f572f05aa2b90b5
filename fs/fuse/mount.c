// The options of a FUSE filesystem, and what is asked of it as a whole.
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "fs/fuse/node.h"

enum { OPTION_FD, OPTION_ROOT_MODE, OPTION_USER, OPTION_GROUP, OPTION_READ_MAX, NUMBERS };
enum { REQUIRED = (1 << OPTION_READ_MAX) - 1 };

struct options {
	uint32_t numbers[NUMBERS];
	unsigned given; // a bit for each of those
	bool allows_others, has_default_permissions;
	const char *subtype;
};

static long parse_option(struct options *options, char *value)
{
	static const char *const names[NUMBERS] = { "fd", "rootmode", "user_id", "group_id",
						    "max_read" };
	const char *name = strsep(&value, "=");
	if (!value) {
		bool *flag = !strcmp(name, "allow_other") ? &options->allows_others
			     : !strcmp(name, "default_permissions")
				     ? &options->has_default_permissions
				     : NULL;
		if (flag)
			*flag = true;
		return flag || !*name ? 0 : -EINVAL;
	}
	if (!strcmp(name, "subtype")) {
		options->subtype = value;
		return 0;
	}
	for (unsigned i = 0; i < NUMBERS; i++) {
		char *end;
		unsigned long number = strtoul(value, &end, i == OPTION_ROOT_MODE ? 8 : 0);
		if (strcmp(name, names[i]) != 0 || end == value || *end || number > UINT32_MAX)
			continue;
		options->numbers[i] = (uint32_t)number;
		options->given |= 1U << i;
		return 0;
	}
	return -EINVAL;
}

static struct fusefs *fusefs_from(struct filesystem *fs)
{
	return container_of(fs, struct fusefs, fs);
}

static long fusefs_statfs(struct filesystem *common, struct statfs *out)
{
	struct fusefs *fs = fusefs_from(common);
	if (fuse_check_caller(fs) < 0)
		return 0;
	struct fuse_node root = { .inode.fs = common, .id = FUSE_ROOT_ID };
	struct fuse_kstatfs status;
	TRY(fuse_ask(&root.inode, FUSE_STATFS, (struct message){ 0 }, &status, sizeof status));
	out->f_bsize = status.bsize;
	out->f_frsize = status.frsize;
	out->f_blocks = status.blocks;
	out->f_bfree = status.bfree;
	out->f_bavail = status.bavail;
	out->f_files = status.files;
	out->f_ffree = status.ffree;
	out->f_namelen = status.namelen;
	return 0;
}

static void fusefs_abort(struct filesystem *fs)
{
	connection_end(fusefs_from(fs)->connection);
}

static void fusefs_show_options(struct filesystem *common, struct text *out)
{
	const struct fusefs *fs = fusefs_from(common);
	text_printf(out, ",user_id=%u,group_id=%u%s%s",
		    id_to_inside(&common->owner->uids, fs->user),
		    id_to_inside(&common->owner->gids, fs->group),
		    common->checks_rights ? "" : ",default_permissions",
		    fs->allows_others ? ",allow_other" : "");
}

static void fusefs_release(struct filesystem *common)
{
	SCRATCH struct fusefs *fs = fusefs_from(common);
	OWNED(connection) connection = fs->connection;
	if (connection)
		connection_end(connection);
	fs->tasks->pid_ns_put(fs->pid_ns);
}

static struct fusefs *fusefs_new(const struct mount_request *request,
				 const struct fuse_tasks *tasks, const struct options *options)
{
	static const struct filesystem_ops ops = { "fuse",
						   FUSE_SUPER_MAGIC,
						   .statfs = fusefs_statfs,
						   .abort = fusefs_abort,
						   .show_options = fusefs_show_options,
						   .release = fusefs_release };
	size_t name_size = options->subtype ? sizeof "fuse." + strlen(options->subtype) : 0;
	struct fusefs *fs = NEW_FLEX(request->account, struct fusefs, name, name_size);
	if (!fs)
		return NULL;
	filesystem_init(&fs->fs, &ops, request->account);
	mutex_init(&fs->lock, RANK_FILE_STATE);
	struct user_ns *owner = fs->fs.owner = user_ns_get(request->cred->user_ns);
	fs->fs.stack_depth = 1;
	fs->fs.checks_rights = !options->has_default_permissions;
	if (options->subtype) {
		(void)snprintf(fs->name, name_size, "fuse.%s", options->subtype);
		fs->fs.name = fs->name;
	}
	fs->tasks = tasks;
	fs->pid_ns = tasks->pid_ns_get();
	fs->user = id_to_global(&owner->uids, options->numbers[OPTION_USER]);
	fs->group = id_to_global(&owner->gids, options->numbers[OPTION_GROUP]);
	fs->allows_others = options->allows_others;
	fs->read_max = MIN(MAX(options->numbers[OPTION_READ_MAX], (uint32_t)ABI_PAGE),
			   (uint32_t)TRANSFER_MAX);
	return fs;
}

long fuse_make(const struct mount_request *request, const struct fuse_tasks *tasks,
	       struct inode **root)
{
	SCRATCH char *copy = mem_strdup(request->account, request->options);
	if (!copy)
		return -ENOMEM;
	struct options options = { .numbers[OPTION_READ_MAX] = TRANSFER_MAX,
				   .subtype = request->subtype };
	for (char *rest = copy; rest;)
		TRY(parse_option(&options, strsep(&rest, ",")));
	if (request->is_trial)
		return 0;
	OWNED(file) device = tasks->file_of((int)options.numbers[OPTION_FD]);
	// Or a task could be tricked into giving its own rights to another's daemon.
	if ((options.given & REQUIRED) != REQUIRED || !device ||
	    device->cred->user_ns != request->cred->user_ns)
		return -EINVAL;
	struct fusefs *fs = fusefs_new(request, tasks, &options);
	if (!fs)
		return -ENOMEM;
	OWNED(filesystem) ours = &fs->fs;
	OWNED(inode) top = NULL;
	if (fs->user == ID_NONE || fs->group == ID_NONE)
		return -EINVAL;
	TRY(fuse_root_new(fs, options.numbers[OPTION_ROOT_MODE], &top));
	TRY(connection_start(device, &fs->connection));
	*root = MOVE(top);
	return 0;
}

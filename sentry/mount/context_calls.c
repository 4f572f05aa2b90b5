// fsopen, fspick, fsconfig and fsmount. A context collects options in the form that mount(2) has
// them. Each is tried alone as it comes, so that the call which gives a bad one fails.
//
// Locking: the file's pos_lock covers its context.
// Linux:   a context keeps only its last message, which names the option that was refused.
#include <stdio.h>
#include <string.h>

#include "fs/vfs/snapshot.h"
#include "sentry/mount/mounter.h"
#include "sentry/mount/save.h"
#include "sentry/published/published.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/fds.h"
#include "sentry/uaccess/path.h"

enum { ABI_FSCONFIG_CMD_CREATE_EXCL = 8, PARAMETER_ROOM = 256, OPTIONS_MAX = 256 << 10 };
enum { MESSAGE_ROOM = PARAMETER_ROOM + 64 };

struct mount_context {
	enum { TO_CREATE, TO_MOUNT, TO_RECONFIGURE, FAILED } phase;
	enum { UNSAID, READ_ONLY, READ_WRITE } access;
	long type;	     // an index into filesystem_types, or negative
	struct mount *mount; // of the filesystem once it is there, and never attached
	char *source;
	struct text options;
	char message[MESSAGE_ROOM]; // empty once it has been read
};

static void context_clear(struct mount_context *context)
{
	mem_free(MOVE(context->source));
	text_free(&context->options);
	context->options = (struct text){ .account = context->options.account };
	context->access = UNSAID;
}

static void mount_context_put(struct mount_context *context)
{
	context_clear(context);
	mount_putp(&context->mount);
	mem_free(context);
}
DEFINE_OWNED(mount_context)

static long context_read(struct file *file, struct iobuf *buf)
{
	struct mount_context *context = file->private;
	GUARD(&file->pos_lock);
	size_t len = strlen(context->message);
	long result = !len		? -ENODATA
		      : len > buf->left ? -EMSGSIZE
					: iobuf_write(buf, context->message, len);
	*context->message = '\0';
	return result;
}

static void context_release(struct file *file)
{
	mount_context_put(file->private);
}

static const struct file_ops context_ops = { .read = context_read,
					     .release = context_release,
					     .saved_as = &mount_context_kind };

// `picked` is NULL for a filesystem that has yet to be made.
static long context_install(struct task *t, long type, const struct mount *picked, bool closes)
{
	OWNED(mount_context) context = NEW(t->account, struct mount_context);
	if (!context)
		return -ENOMEM;
	*context = (struct mount_context){ picked ? TO_RECONFIGURE : TO_CREATE, .type = type,
					   .options.account = t->account };
	if (picked && !(context->mount = mount_of_dentry(t->account, picked->root, "")))
		return -ENOMEM;
	OWNED(file) file = NULL;
	TRY(file_new_anonymous(&(struct anonymous_file){ t->account, t->cred, &context_ops, context,
							 O_RDWR, "anon_inode:[fscontext]" },
			       &file));
	context = NULL;
	return fd_install(t, file, closes);
}

long sys_fsopen(struct task *t, gaddr type_at, unsigned flags)
{
	TRY(may_mount(t));
	if (flags & ~FSOPEN_CLOEXEC)
		return -EINVAL;
	SCRATCH char *type = NULL;
	TRY(mount_string_fetch(t, type_at, ABI_PATH_MAX, &type));
	return context_install(t, TRY(filesystem_type_index(type)), NULL, flags);
}

long sys_fspick(struct task *t, int dirfd, gaddr text, unsigned flags)
{
	TRY(may_mount(t));
	if (flags &
	    ~(FSPICK_CLOEXEC | FSPICK_SYMLINK_NOFOLLOW | FSPICK_NO_AUTOMOUNT | FSPICK_EMPTY_PATH))
		return -EINVAL;
	OWNED_PATH(path);
	TRY(guest_path_resolve(t, dirfd, text,
			       (flags & FSPICK_SYMLINK_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0) |
				       (flags & FSPICK_EMPTY_PATH ? AT_EMPTY_PATH : 0),
			       &path));
	if (path.dentry != path.mount->root)
		return -EINVAL;
	return context_install(t, filesystem_type_index(path.mount->fs->ops->name), path.mount,
			       flags & FSPICK_CLOEXEC);
}

// A backslash keeps a comma in the value. An option that ends in '+' is given without escapes.
static void option_format(struct text *out, const char *key, const char *value)
{
	text_printf(out, "%s%s", key, value ? "=" : "");
	bool is_literal = strchr(key, '+');
	for (const char *at = value ?: ""; *at; at++) {
		if (*at == '\\' && !is_literal && at[1])
			text_append(out, at++, 1);
		else if (*at == ',' || *at == '\\')
			text_append(out, "\\", 1);
		text_append(out, at, 1);
	}
}

static long context_add_option(struct task *t, struct file *file, const char *key,
			       const char *value)
{
	struct mount_context *context = file->private;
	if (!*key || strpbrk(key, ",=\\"))
		return -EINVAL;
	TEXT(option, t->account);
	option_format(&option, key, value);
	if (option.failed || context->options.len + option.len >= OPTIONS_MAX)
		return -ENOMEM;
	struct pathname caller = pathname_of(t, "");
	struct mount_request trial = { t->account, file->cred, option.data, .caller = &caller,
				       .is_trial = true };
	OWNED(inode) root = NULL;
	long result = context->type < 0 ? 0 : filesystem_types[context->type].make(&trial, &root);
	if (result < 0 && result != -EPERM) // which is for the end
		return result;
	text_printf(&context->options, "%s%s", context->options.len ? "," : "", option.data);
	return context->options.failed ? -ENOMEM : 0;
}

// Every filesystem takes these.
static bool is_ignored(const char *key)
{
	static const char *const keys[] = { "async",	"sync",	      "dirsync",
					    "lazytime", "nolazytime", "nomand" };
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (!strcmp(key, keys[i]))
			return true;
	return false;
}

static long context_set(struct task *t, struct file *file, unsigned command, const char *key,
			char **value)
{
	struct mount_context *context = file->private;
	if (context->phase != TO_CREATE && context->phase != TO_RECONFIGURE)
		return -EBUSY;
	if (!strcmp(key, "ro") || !strcmp(key, "rw")) {
		context->access = key[1] == 'o' ? READ_ONLY : READ_WRITE;
		return 0;
	}
	if (is_ignored(key))
		return 0;
	if (command != FSCONFIG_SET_FLAG && command != FSCONFIG_SET_STRING)
		return -EINVAL;
	if (strcmp(key, "source") != 0)
		return context_add_option(t, file, key, *value);
	if (!*value || context->source)
		return -EINVAL;
	context->source = MOVE(*value);
	return 0;
}

static long context_create(struct mount_context *context, const struct mount_request *request)
{
	OWNED(inode) root = NULL;
	TRY(filesystem_types[context->type].make(request, &root));
	TRY(mount_new_requested(request, root, context->source ?: "none", 0, &context->mount));
	context->phase = TO_MOUNT;
	return 0;
}

static long context_run(struct task *t, struct file *file, bool creates)
{
	struct mount_context *context = file->private;
	TRY(landlock_check_mounting(t->cred));
	if (context->phase != (creates ? TO_CREATE : TO_RECONFIGURE))
		return -EBUSY;
	if (creates && !cred_capable_in(t->cred, file->cred->user_ns, CAP_SYS_ADMIN))
		return -EPERM;
	struct pathname caller = pathname_of(t, "");
	struct mount_request request = { t->account, creates ? file->cred : t->cred,
					 context->options.data ?: "", .caller = &caller,
					 .is_read_only = context->access == READ_ONLY ||
							 (!creates && !context->access &&
							  context->mount->fs->read_only) };
	long result = context->options.failed ? -ENOMEM
		      : creates		      ? context_create(context, &request)
				: filesystem_reconfigure(context->mount->fs, &request);
	if (result < 0)
		context->phase = FAILED;
	context_clear(context);
	return result;
}

static long check_arguments(unsigned command, bool has_key, bool has_value, int extra)
{
	enum { BINARY_MAX = 1 << 20 };
	bool is_right;
	if (command == FSCONFIG_SET_FLAG || command == FSCONFIG_SET_STRING)
		is_right = has_key && has_value == (command == FSCONFIG_SET_STRING) && !extra;
	else if (command == FSCONFIG_SET_BINARY)
		is_right = has_key && has_value && extra > 0 && extra <= BINARY_MAX;
	else if (command == FSCONFIG_SET_PATH || command == FSCONFIG_SET_PATH_EMPTY)
		is_right = has_key && has_value && (extra >= 0 || extra == AT_FDCWD);
	else if (command == FSCONFIG_SET_FD)
		is_right = has_key && !has_value && extra >= 0;
	else if (command <= ABI_FSCONFIG_CMD_CREATE_EXCL)
		is_right = !has_key && !has_value && !extra;
	else
		return -EOPNOTSUPP;
	return is_right ? 0 : -EINVAL;
}

static long context_file_get(struct task *t, int fd, struct file **out)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file || file->ops != &context_ops)
		return file ? -EINVAL : -EBADF;
	*out = MOVE(file);
	return 0;
}

long sys_fsconfig(struct task *t, int fd, unsigned command, gaddr key_at, gaddr value_at, int extra)
{
	if (fd < 0)
		return -EINVAL;
	TRY(check_arguments(command, !gaddr_is_null(key_at), !gaddr_is_null(value_at), extra));
	OWNED(file) file = NULL;
	TRY(context_file_get(t, fd, &file));
	SCRATCH char *key = NULL;
	SCRATCH char *value = NULL;
	if (command <= FSCONFIG_SET_FD)
		TRY(mount_string_fetch(t, key_at, PARAMETER_ROOM, &key));
	if (command == FSCONFIG_SET_STRING)
		TRY(mount_string_fetch(t, value_at, PARAMETER_ROOM, &value));
	OWNED(file) given = command == FSCONFIG_SET_FD ? fd_get_any(t->fds, extra, NULL) : NULL;
	if (command == FSCONFIG_SET_FD && !given)
		return -EBADF;
	if (command == FSCONFIG_CMD_RECONFIGURE)
		published_quiesce_all();
	GUARD(&file->pos_lock);
	if (!key)
		return context_run(t, file, command != FSCONFIG_CMD_RECONFIGURE);
	struct mount_context *context = file->private;
	long result = context_set(t, file, command, key, &value);
	if (result == -EINVAL && context->type >= 0)
		(void)snprintf(context->message, sizeof context->message,
			       "e %s: Bad parameter '%s'\n", filesystem_types[context->type].name,
			       key);
	return result;
}

static long context_mount(struct task *t, struct file *file, unsigned flags, struct mount_ns **out)
{
	struct mount_context *context = file->private;
	GUARD(&file->pos_lock);
	if (context->phase != TO_MOUNT)
		return context->mount ? -EBUSY : -EINVAL;
	OWNED(mount)
	mount = mount_of_dentry(t->account, context->mount->root, context->mount->source);
	if (!mount)
		return -ENOMEM;
	mount->flags = flags;
	TRY(mount_check_revealing(t, mount));
	if (!(*out = mount_ns_new_anonymous(t->account, mount, t->ns->mount->owner, 0)))
		return -ENOMEM;
	context->phase = TO_RECONFIGURE;
	return 0;
}

long sys_fsmount(struct task *t, int fd, unsigned flags, unsigned attributes)
{
	TRY(may_mount(t));
	if (flags & ~FSMOUNT_CLOEXEC)
		return -EINVAL;
	long mount_flags = TRY(mount_flags_of_attributes(attributes));
	OWNED(file) file = NULL;
	OWNED(mount_ns) ns = NULL;
	TRY(context_file_get(t, fd, &file));
	TRY(context_mount(t, file, (unsigned)mount_flags, &ns));
	return detached_tree_install(t, ns, flags);
}

static long code_context(struct snapshot *s, void **object, void *unused)
{
	TRY(snapshot_file_fields(s, object));
	struct file *file = *object;
	struct mount_context *context = file->private ?: NEW(s->account, struct mount_context);
	if (!context)
		return -ENOMEM;
	const char *type = context->type < 0 ? "" : filesystem_types[context->type].name;
	const char *source = context->source ?: "", *options = context->options.data ?: "";
	TRY(SNAP(s, context->phase, context->access));
	TRY(snapshot_string(s, &type, ABI_NAME_MAX));
	TRY(snapshot_string(s, &source, PARAMETER_ROOM));
	TRY(snapshot_string(s, &options, OPTIONS_MAX));
	TRY(snapshot_optional(s, &mount_kind, &context->mount, NULL));
	if (s->version >= 3)
		TRY(snapshot_bytes(s, context->message, sizeof context->message - 1));
	if (!s->loading)
		return 0;
	file->private = context;
	file->ops = &context_ops;
	if (context->mount)
		mount_get(context->mount);
	context->type = filesystem_type_index(type);
	context->options.account = s->account;
	text_printf(&context->options, "%s", options);
	if (*source && !(context->source = mem_strdup(s->account, source)))
		return -ENOMEM;
	return SNAP_CHECK(s, context->phase == TO_CREATE
				     ? context->type >= 0 && !context->mount
				     : context->phase == FAILED || context->mount);
}

const struct snapshot_kind mount_context_kind = { "mount context", &file_kind, code_context };

// The options of an overlay, and setting up its layers.
#include <linux/magic.h>
#include <string.h>

#include "base/acl.h"
#include "base/text.h"
#include "fs/overlayfs/merged.h"

struct options {
	const struct pathname *caller;
	struct path upper, work;
	struct path *lowers; // LOWERS_MAX of them
	size_t lower_count;
	bool has_user_xattrs;
	struct text shown;
};

static void options_free(struct options *options)
{
	path_put(&options->upper);
	path_put(&options->work);
	while (options->lower_count)
		path_put(&options->lowers[--options->lower_count]);
	mem_free(options->lowers);
	text_free(&options->shown);
}

// As strsep, but a backslash protects the next character.
static char *split(char **rest, char separator)
{
	char *start = *rest, *at = start;
	while (*at && *at != separator)
		at += *at == '\\' && at[1] ? 2 : 1;
	*rest = *at ? at + 1 : NULL;
	*at = '\0';
	return start;
}

static long directory_find(const struct options *options, char *escaped, struct path *out)
{
	char *end = escaped;
	for (const char *at = escaped; *at; at++)
		if (*at != '\\' || *++at)
			*end++ = *at;
		else
			break;
	*end = '\0';
	struct pathname name = *options->caller;
	name.text = escaped;
	path_put(out);
	TRY(*escaped ? path_resolve(&name, WALK_FOLLOW, out) : -EINVAL);
	const struct inode *dir = path_inode(out);
	// That leaves out /proc and its kind, whose files depend on who asks.
	bool holds_files = dir->fs->tells_changes || dir->fs->stack_depth;
	return inode_is_dir(dir) && !dir->ignores_case && holds_files ? 0 : -EINVAL;
}

static long add_lower(struct options *options, char *escaped)
{
	if (options->lower_count == LOWERS_MAX)
		return -EINVAL;
	return directory_find(options, escaped, &options->lowers[options->lower_count++]);
}

// Linux too goes without a feature that its layers cannot have, and says so only in its log.
static bool is_ignored(const char *name, const char *value)
{
	static const char *const known[] = {
		"default_permissions",
		"override_creds",
		"volatile",
		"verity=off",
		"index=on",
		"index=off",
		"metacopy=on",
		"metacopy=off",
		"nfs_export=on",
		"nfs_export=off",
		"xino=on",
		"xino=off",
		"xino=auto",
		"redirect_dir=on",
		"redirect_dir=off",
		"redirect_dir=follow",
		"redirect_dir=nofollow",
		"uuid=on",
		"uuid=off",
		"uuid=null",
		"uuid=auto",
	};
	size_t len = strlen(name);
	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		if (!strncmp(known[i], name, len) && known[i][len] == (value ? '=' : '\0') &&
		    (!value || !strcmp(known[i] + len + 1, value)))
			return true;
	return false;
}

static void show_option(struct text *out, const char *name, const char *value)
{
	text_printf(out, ",%s%s", name, value ? "=" : "");
	for (const char *at = value ?: ""; *at; at++)
		text_printf(out, strchr(", \t\n\\", *at) ? "\\%03o" : "%c", *at);
}

static long parse_option(struct options *options, char *name)
{
	char *value = name;
	strsep(&value, "=");
	if (!*name || is_ignored(name, value))
		return 0;
	show_option(&options->shown, name, value);
	if (!value) {
		options->has_user_xattrs = true;
		return strcmp(name, "userxattr") == 0 ? 0 : -EINVAL;
	}
	if (!strcmp(name, "upperdir") || !strcmp(name, "workdir")) {
		struct path *dir = *name == 'u' ? &options->upper : &options->work;
		TRY(directory_find(options, value, dir));
		return path_inode(dir)->fs->stack_depth || mount_check_writable(dir->mount)
			       ? -EINVAL
			       : 0;
	}
	if (!strcmp(name, "lowerdir+"))
		return add_lower(options, value);
	if (strcmp(name, "lowerdir") != 0)
		return -EINVAL;
	while (options->lower_count)
		path_put(&options->lowers[--options->lower_count]);
	for (char *rest = *value ? value : NULL; rest;)
		TRY(add_lower(options, split(&rest, ':')));
	return 0;
}

static long parse_options(const struct mount_request *request, struct options *out)
{
	SCRATCH char *copy = mem_strdup(request->account, request->options);
	out->lowers = NEW_ARRAY(request->account, struct path, LOWERS_MAX);
	if (!copy || !out->lowers)
		return -ENOMEM;
	for (char *rest = copy; rest;)
		TRY(parse_option(out, split(&rest, ',')));
	text_append(&out->shown, "", 1);
	return out->shown.failed ? -ENOMEM : 0;
}

static bool is_within(const struct path *inner, const struct path *outer)
{
	DCACHE_READ();
	return outer->mount &&
	       path_is_within_locked((struct path){ outer->mount, inner->dentry }, outer);
}

static long check_layout(const struct options *options)
{
	const struct path *upper = &options->upper, *work = &options->work;
	if (options->lower_count < (upper->mount ? 1 : 2) ||
	    (upper->mount &&
	     (upper->mount != work->mount || is_within(upper, work) || is_within(work, upper))))
		return -EINVAL;
	for (const struct path *lower = options->lowers;
	     lower < options->lowers + options->lower_count; lower++) {
		if (path_inode(lower)->fs->stack_depth >= STACK_DEPTH_MAX)
			return -EINVAL;
		if (upper->mount && (is_within(lower, upper) || is_within(lower, work)))
			return -ELOOP;
		for (const struct path *other = options->lowers; other < lower; other++)
			if (is_within(lower, other) || is_within(other, lower))
				return -ELOOP;
	}
	return 0;
}

static long overlayfs_statfs(struct filesystem *fs, struct statfs *out)
{
	const struct overlayfs *overlay = container_of(fs, struct overlayfs, fs);
	struct path top = mount_root(overlay->upper.mount ?: overlay->lowers[0].mount);
	struct statfs ours = *out;
	TRY(path_statfs(&top, out));
	out->f_type = ours.f_type;
	out->f_fsid = ours.f_fsid;
	return 0;
}

static long overlayfs_sync(struct filesystem *fs)
{
	struct mount *upper = container_of(fs, struct overlayfs, fs)->upper.mount;
	return upper ? filesystem_sync(upper->fs) : 0;
}

static long overlayfs_reconfigure(struct filesystem *fs, const struct mount_request *request)
{
	return request->is_read_only || container_of(fs, struct overlayfs, fs)->work ? 0 : -EROFS;
}

static void overlayfs_show_options(struct filesystem *fs, struct text *out)
{
	text_printf(out, "%s", container_of(fs, struct overlayfs, fs)->options);
}

static void overlayfs_release(struct filesystem *fs)
{
	struct overlayfs *overlay = container_of(fs, struct overlayfs, fs);
	TREE_FOR_EACH(origin, &overlay->origins, struct origin, node)
		overlayfs_forget_origin(overlay, origin->node.key);
	dentry_putp(&overlay->work);
	mount_putp(&overlay->upper.mount);
	for (size_t i = 0; i < overlay->lower_count; i++)
		mount_putp(&overlay->lowers[i].mount);
	cred_put(overlay->cred);
	mem_free(overlay->options);
	mem_free(overlay);
}

struct overlayfs *overlayfs_new(struct account *account, struct cred *cred, size_t lower_count)
{
	static const struct filesystem_ops ops = { "overlay",
						   OVERLAYFS_SUPER_MAGIC,
						   .statfs = overlayfs_statfs,
						   .sync = overlayfs_sync,
						   .reconfigure = overlayfs_reconfigure,
						   .show_options = overlayfs_show_options,
						   .release = overlayfs_release };
	struct overlayfs *overlay = NEW_FLEX(account, struct overlayfs, lowers, lower_count);
	if (!overlay)
		return NULL;
	filesystem_init(&overlay->fs, &ops, account);
	mutex_init(&overlay->fs.rename_lock, RANK_STACKED_RENAME);
	mutex_init(&overlay->lock, RANK_FILE_STATE);
	overlay->cred = cred_get(cred);
	overlay->lower_count = lower_count;
	return overlay;
}

const char *overlayfs_xattr_prefix(const struct overlayfs *overlay)
{
	return overlay->has_user_xattrs ? "user.overlay." : "trusted.overlay.";
}

// The top layer's filesystem keeps its numbers, and each other one gets high bits of its own.
static void salt_numbers(struct overlayfs *overlay)
{
	enum { SALT_SHIFT = 54 };
	const struct filesystem *top = (overlay->upper.mount ?: overlay->lowers[0].mount)->fs;
	for (size_t i = 0; i < overlay->lower_count; i++) {
		const struct filesystem *fs = overlay->lowers[i].mount->fs;
		size_t first = 0;
		while (overlay->lowers[first].mount->fs != fs)
			first++;
		overlay->lowers[i].ino_salt = fs == top ? 0 : (uint64_t)(first + 1) << SALT_SHIFT;
	}
}

long overlayfs_make_root(struct overlayfs *overlay, struct inode **out)
{
	struct filesystem *fs = &overlay->fs;
	SCRATCH struct real *lowers = NEW_ARRAY(fs->account, struct real, overlay->lower_count);
	if (!lowers)
		return -ENOMEM;
	salt_numbers(overlay);
	fs->read_only = !overlay->work;
	fs->tells_changes = true;
	for (size_t i = 0; i < overlay->lower_count; i++) {
		const struct mount *mount = overlay->lowers[i].mount;
		lowers[i] = (struct real){ &overlay->lowers[i], mount->root };
		fs->tells_changes &= mount->fs->tells_changes;
		fs->stack_depth = MAX(fs->stack_depth, (uint8_t)(mount->fs->stack_depth + 1));
	}
	struct dentry *upper = overlay->work ? overlay->upper.mount->root : NULL;
	return merged_get(overlay, &(struct found){ NULL, "", upper, lowers, overlay->lower_count },
			  out);
}

// Only the mounter can enter it, and what is made there inherits nothing.
static long make_work_directory(struct overlayfs *overlay, struct dentry *dir)
{
	struct upper_name name = { dir, "work" };
	struct new_inode spec = { S_IFDIR, overlay->cred->fsuid, overlay->cred->fsgid,
				  .open_flags = -1 };
	IGNORE(upper_remove(overlay, name)); // with what an earlier mount has left
	long result = upper_create(overlay, name, &spec, &overlay->work);
	if (result == -EEXIST)
		result = layer_lookup(overlay, dir, name.text, &overlay->work);
	TRY(result);
	if (!overlay->work || !inode_is_dir(overlay->work->inode))
		return -EINVAL;
	TRY(upper_setattr(overlay, overlay->work, &(struct attr_change){ ATTR_MODE, 0 }));
	IGNORE(inode_setxattr(overlay->work->inode, ACL_DEFAULT_XATTR, NULL, 0, 0));
	return 0;
}

long overlayfs_make(const struct mount_request *request, struct inode **root)
{
	CLEANUP(options_free)
	struct options options = { request->caller, .shown.account = request->account };
	TRY(parse_options(request, &options));
	if (request->is_trial)
		return 0;
	TRY(check_layout(&options));
	// A context may come from another namespace, and a layer shows what this one's mounts
	// cover.
	if (!cred_capable_in(request->caller->cred, request->caller->ns->owner, CAP_SYS_ADMIN))
		return -EPERM;
	struct overlayfs *overlay =
		overlayfs_new(request->account, request->cred, options.lower_count);
	if (!overlay)
		return -ENOMEM;
	OWNED(filesystem) ours = &overlay->fs;
	overlay->has_user_xattrs = options.has_user_xattrs;
	overlay->options = MOVE(options.shown.data);
	struct mounter by = { request->account, request->caller->ns };
	for (size_t i = 0; i < options.lower_count; i++)
		TRY(mount_clone_layer(&by, &options.lowers[i], MS_RDONLY,
				      &overlay->lowers[i].mount));
	if (options.upper.mount) {
		TRY(mount_clone_layer(&by, &options.upper, 0, &overlay->upper.mount));
		TRY(make_work_directory(overlay, options.work.dentry));
	}
	return overlayfs_make_root(overlay, root);
}

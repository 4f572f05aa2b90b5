// Trust: the archive is hostile. Its paths are walked as a guest's are, so symlinks and ".." stay
//        under the sandbox's root, and the directory that a walk ends in must be an overlay's.
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "fs/overlay/changes.h"
#include "sentry/layer/excerpt.h"
#include "sentry/layer/layer.h"
#include "sentry/layer/tar.h"

struct application {
	const struct pathname *context;
	struct host_file *archive;
	const char *name;
	struct tar_reader reader;
	size_t left_out;
};

static struct pathname name_in(const struct application *a, const struct path *dir,
			       const char *text)
{
	struct pathname name = *a->context;
	name.start = dir;
	name.text = text;
	return name;
}

static long require_overlay(const struct path *path)
{
	return overlay_holds(path_inode(path)) ? 0 : -EXDEV;
}

// A layer need not list the directories on the way.
static long make_directories(const struct application *a, char *path, struct path *out)
{
	OWNED_PATH(at);
	at = fs_context_root(a->context->fs);
	for (char *rest = path, *part; (part = strtok_r(NULL, "/", &rest));) {
		struct pathname name = name_in(a, &at, part);
		OWNED_PATH(next);
		long result = path_resolve(&name, WALK_FOLLOW | WALK_DIRECTORY, &next);
		if (result == -ENOENT && (result = require_overlay(&at)) == 0)
			result = path_create(&name, S_IFDIR | 0755, 0, NULL, &next);
		TRY(result);
		SWAP(at, next);
	}
	*out = path_move(&at);
	return 0;
}

static const char *last_name(const char *path)
{
	const char *slash = strrchr(path, '/');
	return slash ? slash + 1 : path;
}

static long find_parent(const struct application *a, const char *path, bool make, struct path *out)
{
	char parent[ABI_PATH_MAX + 1];
	snprintf(parent, sizeof parent, "/%.*s", (int)(last_name(path) - path), path);
	struct pathname name = name_in(a, NULL, parent);
	long result = path_resolve(&name, WALK_FOLLOW | WALK_DIRECTORY, out);
	return result == -ENOENT && make ? make_directories(a, parent, out) : result;
}

static bool holds_a_mount(const struct path *dir)
{
	GUARD(&dcache_lock);
	LIST_FOR_EACH(child, &dir->mount->children, struct mount, sibling_node)
		if (path_is_within_locked((struct path){ dir->mount, child->point }, dir))
			return true;
	return false;
}

static long empty_directory(const struct path *dir)
{
	TRY(require_overlay(dir));
	if (holds_a_mount(dir))
		return -EBUSY;
	overlay_empty_directory(dir->dentry);
	return 0;
}

static long remove_found(const struct pathname *name, const struct path *found)
{
	TRY(require_overlay(name->start));
	if (found->mount != name->start->mount)
		return -EBUSY;
	if (!inode_is_dir(path_inode(found)))
		return path_unlink(name);
	TRY(empty_directory(found));
	return path_rmdir(name);
}

static bool is_dots(const char *name)
{
	return !*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

static long apply_whiteout(const struct application *a, const char *path)
{
	const char *name = last_name(path);
	struct pathname victim = name_in(a, NULL, name + strlen(WHITEOUT_PREFIX));
	if (is_dots(victim.text))
		return -EBADMSG;
	OWNED_PATH(parent);
	OWNED_PATH(found);
	if (strcmp(name, WHITEOUT_OPAQUE) == 0) {
		// A symlink in its place is about to be replaced, and where it leads must stay.
		char directory[ABI_PATH_MAX + 1];
		snprintf(directory, sizeof directory, "/%.*s", (int)MAX(name - path - 1, 0), path);
		victim.text = directory;
		TRY(path_resolve(&victim, WALK_DIRECTORY, &found));
		return empty_directory(&found);
	}
	TRY(find_parent(a, path, false, &parent));
	victim.start = &parent;
	TRY(path_resolve(&victim, 0, &found));
	return remove_found(&victim, &found);
}

static long set_attributes(const struct path *path, const struct tar_entry *entry)
{
	TRY(require_overlay(path));
	struct attr_change change = { ATTR_MODE | ATTR_UID | ATTR_GID | ATTR_ATIME | ATTR_MTIME,
				      entry->mode & ALLPERMS,
				      entry->uid,
				      entry->gid,
				      .atime = { entry->mtime },
				      .mtime = { entry->mtime } };
	return inode_setattr(path_inode(path), &change);
}

static long make_link(const struct application *a, const struct pathname *name, const char *target)
{
	struct pathname old = name_in(a, NULL, target);
	OWNED_PATH(found);
	TRY(path_resolve(&old, 0, &found));
	return path_link(&found, name);
}

static long make_file(const struct application *a, const struct pathname *name,
		      const struct tar_entry *entry)
{
	TRY(require_overlay(name->start));
	if (!(entry->mode & S_IFMT))
		return make_link(a, name, entry->target);
	OWNED_PATH(made);
	TRY(path_create(name, entry->mode, entry->rdev, entry->target, &made));
	if (S_ISREG(entry->mode)) {
		OWNED_PATH(contents);
		TRY(excerpt_new(name->account, a->archive, a->reader.data_at, entry->size,
				&contents));
		overlay_back_file(path_inode(&made), contents.dentry);
	}
	return set_attributes(&made, entry);
}

static long apply_file(const struct application *a, const struct tar_entry *entry)
{
	OWNED_PATH(parent);
	TRY(find_parent(a, entry->path, true, &parent));
	struct pathname name = name_in(a, &parent, last_name(entry->path));
	if (is_dots(name.text) && !S_ISDIR(entry->mode))
		return -EBADMSG;
	OWNED_PATH(found);
	long result = path_resolve(&name, WALK_EMPTY, &found);
	if (result == 0 && S_ISDIR(entry->mode) && inode_is_dir(path_inode(&found)))
		return set_attributes(&found, entry);
	if (result != -ENOENT)
		TRY(result < 0 ? result : remove_found(&name, &found));
	return make_file(a, &name, entry);
}

static void leave_out(struct application *a, long cause)
{
	if (a->left_out++ == 0)
		log_warning("%s: left out /%s: %s", a->name, a->reader.path,
			    cause == -EXDEV || cause == -EBUSY
				    ? "a layer cannot change /tmp, /dev, or a --ro, --rw or "
				      "--tmpfs path"
				    : strerrordesc_np((int)-cause));
}

static long apply_all(struct application *a, bool whiteouts)
{
	a->reader.next = 0;
	for (struct tar_entry entry; TRY(tar_next(&a->reader, &entry));) {
		char *path = a->reader.path;
		for (size_t len = strlen(path); len && path[len - 1] == '/';)
			path[--len] = '\0';
		if (whiteouts !=
		    !strncmp(last_name(path), WHITEOUT_PREFIX, strlen(WHITEOUT_PREFIX)))
			continue;
		long result = whiteouts ? apply_whiteout(a, path) : apply_file(a, &entry);
		if (result == -EBADMSG || result == -ENOMEM || result == -ENOSPC ||
		    result == -ENOTCONN)
			return result;
		bool was_gone = whiteouts && (result == -ENOENT || result == -ENOTDIR);
		if (result < 0 && !was_gone)
			leave_out(a, result);
	}
	return 0;
}

long layer_apply(const struct pathname *context, struct host_file *archive, const char *name)
{
	struct application a = { context, archive, name, { archive->fd } };
	// Whiteouts remove only what lies below the layer, wherever in it they stand.
	long result = apply_all(&a, true);
	if (result == 0)
		result = apply_all(&a, false);
	if (a.left_out > 1)
		log_warning("%s: left out %zu more", name, a.left_out - 1);
	if (result == -EBADMSG)
		log_error("%s: damaged at byte %ld, or not a plain tar archive in GNU's form", name,
			  a.reader.header_at);
	else if (result != -ENOTCONN) // else the gofer has said why
		log_failure(result, "%s", name);
	return result;
}

// Trust: the guest chose every name and size.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/journal.h"
#include "base/log.h"
#include "base/tree.h"
#include "fs/overlay/changes.h"
#include "fs/vfs/file.h"
#include "sentry/layer/copies.h"
#include "sentry/layer/layer.h"
#include "sentry/layer/tar.h"

enum { COPY_PIECE = 256 << 10 };

// An overlay, or a tmpfs that may come to hold copies.
struct watched {
	struct list_node node;
	struct mount *mount;
	char path[]; // "" for the root
};

// A file with several names, and the one under which it was saved.
struct first_name {
	struct tree_node node; // its key is the inode, which it holds
	char path[];
};

struct saving {
	struct change_visitor visitor;
	const struct watched *overlay;
	struct tar_writer tar;
	struct tree first_names;
	char *piece;
};

static long find_overlays(struct overlays *overlays, const struct path *root)
{
	GUARD(&dcache_lock);
	for (struct mount *at = root->mount; at; at = mount_next_locked(at, root->mount)) {
		char path[sizeof COPIES_DIRECTORY + ABI_PATH_MAX] = "";
		if (copies_may_be_in(at))
			strcpy(path, COPIES_DIRECTORY);
		else if (!overlay_holds(at->root->inode))
			continue;
		if (at != root->mount)
			TRY(mount_point_text_locked(at, root, path + strlen(path)));
		size_t size = strlen(path) + 1;
		struct watched *watched = NEW_FLEX(&kernel_account, struct watched, path, size);
		if (!watched)
			return -ENOMEM;
		watched->mount = mount_get(at);
		memcpy(watched->path, path, size);
		list_append(&overlays->list, &watched->node);
	}
	return 0;
}

long overlays_watch(struct overlays *overlays, struct fs_context *fs)
{
	OWNED_PATH(root);
	root = fs_context_root(fs);
	TRY(log_failure(find_overlays(overlays, &root), "cannot watch for changes"));
	LIST_FOR_EACH(watched, &overlays->list, struct watched, node)
		if (overlay_holds(watched->mount->root->inode))
			overlay_mark_unchanged(watched->mount->root->inode);
	return 0;
}

static long visit_changes(const struct watched *watched, struct change_visitor *visitor)
{
	struct dentry *root = watched->mount->root;
	return overlay_holds(root->inode) ? overlay_visit_changes(root->inode, visitor)
					  : copies_visit(root, visitor);
}

struct counting {
	struct change_visitor visitor;
	const struct watched *overlay;
	const char *directory;
	long count;
};

static long count_change(struct change_visitor *visitor, const struct overlay_change *change)
{
	struct counting *c = container_of(visitor, struct counting, visitor);
	char path[2 * ABI_PATH_MAX];
	snprintf(path, sizeof path, "%s%s", c->overlay->path, change->path);
	size_t len = strcmp(c->directory, "/") == 0 ? 0 : strlen(c->directory);
	// An old directory's times change with each name in it.
	if (!change->inode || !inode_is_dir(change->inode) || change->is_new)
		c->count += strncmp(path, c->directory, len) == 0 && path[len] == '/';
	return 0;
}

long overlays_count_changes(const struct overlays *overlays, const char *directory)
{
	struct counting c = { { count_change }, .directory = directory };
	LIST_FOR_EACH(watched, &overlays->list, struct watched, node) {
		c.overlay = watched;
		TRY(log_failure(visit_changes(watched, &c.visitor),
				"cannot count what the program changed"));
	}
	return c.count;
}

static long put_whiteout(struct saving *s, const char *directory, size_t len, const char *prefix,
			 const char *name)
{
	char path[ABI_PATH_MAX];
	if (snprintf(path, sizeof path, "%.*s%s%s", (int)len, directory, prefix, name) >=
	    (int)sizeof path)
		return -ENAMETOOLONG;
	return tar_put_entry(&s->tar, &(struct tar_entry){ S_IFREG, .path = path, .target = "" });
}

// Holes stay holes, so a huge sparse file costs neither time nor the host's disk.
static long put_contents(struct saving *s, struct file *file, int64_t size)
{
	for (off_t pos = 0; pos < size;) {
		pos = file->ops->seek ? file->ops->seek(file, pos, SEEK_DATA) : pos;
		if (pos < 0 || pos >= size)
			return pos < 0 && pos != -ENXIO ? pos : 0;
		off_t hole = file->ops->seek ? TRY(file->ops->seek(file, pos, SEEK_HOLE)) : size;
		while (pos < MIN(hole, size)) {
			off_t wanted = MIN(MIN(hole, size) - pos, (off_t)COPY_PIECE);
			struct iobuf buf = iobuf_of(s->piece, (size_t)wanted);
			if (!TRY(file->ops->pread(file, &buf, pos)))
				return 0;
			TRY(tar_put_data(&s->tar, pos, s->piece, buf.done));
			pos += (off_t)buf.done;
		}
	}
	return 0;
}

static long remember_name(struct saving *s, struct inode *inode, const char *path)
{
	size_t size = strlen(path) + 1;
	struct first_name *first = NEW_FLEX(&kernel_account, struct first_name, path, size);
	if (!first)
		return -ENOMEM;
	memcpy(first->path, path, size);
	tree_insert(&s->first_names, &first->node, (uintptr_t)inode_get(inode));
	return 0;
}

static long put_file(struct saving *s, const char *path, struct inode *inode)
{
	struct attr attr;
	TRY(inode_getattr(inode, true, &attr));
	char target[ABI_PATH_MAX] = "";
	struct tar_entry entry = { attr.mode,	      attr.uid,	    attr.gid,	     attr.rdev,
				   attr.mtime.tv_sec, .path = path, .target = target };
	struct first_name *first =
		ITEM_OF(tree_find(&s->first_names, (uintptr_t)inode), struct first_name, node);
	if (first) {
		entry.mode &= ALLPERMS;
		entry.target = first->path;
		return tar_put_entry(&s->tar, &entry);
	}
	OWNED(file) contents = NULL; // first, so that a file that cannot be read leaves no entry
	if (S_ISREG(attr.mode))
		TRY((overlay_holds(inode) ? overlay_open_contents : copies_open)(inode, &contents));
	if (attr.nlink > 1 && !S_ISDIR(attr.mode))
		TRY(remember_name(s, inode, path));
	if (S_ISLNK(attr.mode))
		TRY(inode_readlink(inode, target));
	entry.size = contents ? attr.size : 0;
	TRY(tar_put_entry(&s->tar, &entry));
	return contents ? put_contents(s, contents, entry.size) : 0;
}

// `path` has no first slash.
static long put_change(struct saving *s, const char *path, const struct overlay_change *change)
{
	const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
	if (!change->inode || inode_type(change->inode) == S_IFSOCK) // which tar cannot hold
		return put_whiteout(s, path, (size_t)(name - path), WHITEOUT_PREFIX, name);
	TRY(put_file(s, *path ? path : ".", change->inode));
	return change->is_opaque ? put_whiteout(s, path, strlen(path), "/", WHITEOUT_OPAQUE) : 0;
}

static long visit(struct change_visitor *visitor, const struct overlay_change *change)
{
	struct saving *s = container_of(visitor, struct saving, visitor);
	char path[2 * ABI_PATH_MAX];
	int len = snprintf(path, sizeof path, "%s%s", s->overlay->path, change->path);
	journal_note(change->inode ? JOURNAL_WRITTEN : JOURNAL_REMOVED, "%s", len ? path : "/");
	if (s->tar.file.raw < 0)
		return 0;
	if (strstr(path, "/" WHITEOUT_PREFIX) || len + sizeof WHITEOUT_OPAQUE >= ABI_PATH_MAX) {
		log_warning("--keep: a layer cannot hold the name %s", path);
		return 0;
	}
	long result = put_change(s, path + (len > 0), change);
	// A host file that the guest only moved, or changed the mode of, may be beyond its reach,
	// or the gofer may have died.
	if (result == -EACCES || result == -ESTALE || result == -ENOENT || result == -ENOTCONN)
		log_warning("--keep: cannot read %s", path);
	else if (result < 0)
		return log_failure(result, "--keep: %s", path);
	return 0;
}

static void skip(struct change_visitor *visitor, const char *path, long error)
{
	const struct saving *s = container_of(visitor, struct saving, visitor);
	journal_note(JOURNAL_FULL, "%s", "");
	if (error == -ENAMETOOLONG)
		log_warning("a path that ends in %s is too long to record", path);
	else
		log_warning("cannot read %s%s, so it is not recorded", s->overlay->path, path);
}

static void saving_end(struct saving *s)
{
	TREE_FOR_EACH(first, &s->first_names, struct first_name, node) {
		tree_remove(&s->first_names, &first->node);
		inode_put((struct inode *)first->node.key);
		mem_free(first);
	}
	mem_free(s->piece);
}

long overlays_save(const struct overlays *overlays, hostfd archive)
{
	CLEANUP(saving_end)
	struct saving s = { { visit, skip },
			    .tar = { archive },
			    .piece = mem_alloc_raw(&kernel_account, COPY_PIECE) };
	long result = s.piece ? 0 : -ENOMEM;
	LIST_FOR_EACH(watched, &overlays->list, struct watched, node) {
		s.overlay = watched;
		if (result == 0)
			result = visit_changes(watched, &s.visitor);
	}
	if (result == 0 && archive.raw >= 0)
		result = tar_put_end(&s.tar);
	return log_failure(result, "cannot record what the program changed");
}

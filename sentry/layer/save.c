// Trust: the guest chose every name and size.
#include <stdio.h>
#include <string.h>

#include "base/journal.h"
#include "base/log.h"
#include "fs/overlay/changes.h"
#include "sentry/layer/copies.h"
#include "sentry/layer/hard_links.h"
#include "sentry/layer/layer.h"
#include "sentry/layer/saved_file.h"
#include "sentry/layer/watched.h"

struct saving {
	struct change_visitor visitor;
	const struct watched *overlay;
	struct tar_writer tar;
	struct hard_links links;
	struct link_finder finder;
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
	struct inode *root = c->overlay->mount->root->inode;
	if (overlay_holds(root) && overlay_change_is_applied(root, change))
		return 0;
	// An old directory's times change with each name in it.
	if (!change->inode || !inode_is_dir(change->inode) || change->is_new)
		c->count +=
			strncmp(path, c->directory, len) == 0 &&
			(path[len] == '/' || (!path[len] && !*change->path)); // or a mounted file
	return 0;
}

// The root is "" or "/".
static bool is_at_or_below(const char *path, const char *top)
{
	size_t len = strcmp(top, "/") == 0 ? 0 : strlen(top);
	return strncmp(path, top, len) == 0 && (!path[len] || path[len] == '/');
}

// Only the overlays that show something in the directory are walked: those in it, and the nearest
// above it.
long overlays_count_changes(const struct overlays *overlays, const char *directory)
{
	struct counting c = { { count_change }, .directory = directory };
	size_t nearest = 0;
	LIST_FOR_EACH(watched, &overlays->list, struct watched, node)
		if (is_at_or_below(directory, watched->path))
			nearest = MAX(nearest, strlen(watched->path));
	LIST_FOR_EACH(watched, &overlays->list, struct watched, node) {
		if (!is_at_or_below(watched->path, directory) &&
		    !(is_at_or_below(directory, watched->path) && strlen(watched->path) == nearest))
			continue;
		c.overlay = watched;
		TRY(log_failure(visit_changes(watched, &c.visitor),
				"cannot count what the program changed"));
	}
	return c.count;
}

struct noting {
	struct change_visitor visitor;
	const struct watched *overlay;
	uint32_t origin;
	enum journal_kind kind;
};

static long note_change(struct change_visitor *visitor, const struct overlay_change *change)
{
	const struct noting *n = container_of(visitor, struct noting, visitor);
	char stamp[96] = "-";
	struct attr attr = { 0 };
	if (change->inode) {
		IGNORE(inode_getattr(change->inode, false, &attr));
		snprintf(stamp, sizeof stamp, "%ld.%ld,%ld", attr.ctime.tv_sec, attr.ctime.tv_nsec,
			 (long)attr.size);
	}
	journal_note_in(n->origin, n->kind, "%s %s%s", stamp, n->overlay->path,
			*n->overlay->path || *change->path ? change->path : "/");
	return 0;
}

void overlays_note(const struct overlays *overlays, uint32_t origin, enum journal_kind kind)
{
	struct noting n = { { note_change }, .origin = origin, kind };
	LIST_FOR_EACH(watched, &overlays->list, struct watched, node) {
		n.overlay = watched;
		if (overlay_holds(watched->mount->root->inode) &&
		    visit_changes(watched, &n.visitor) < 0)
			journal_note_in(origin, JOURNAL_FULL, "%s", "");
	}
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

static long put_file(struct saving *s, const char *path, struct inode *inode)
{
	const char *first = hard_links_first(&s->links, inode);
	TRY(layer_put_file(&s->tar, *path ? path + 1 : ".", inode, first ? first + 1 : NULL));
	return hard_links_add(&s->links, inode, path);
}

static long put_change(struct saving *s, const char *whole, const struct overlay_change *change)
{
	const char *path = whole + (*whole == '/');
	const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
	if (!change->inode || inode_type(change->inode) == S_IFSOCK) // which tar cannot hold
		return put_whiteout(s, path, (size_t)(name - path), WHITEOUT_PREFIX, name);
	TRY(put_file(s, whole, change->inode));
	return change->is_opaque ? put_whiteout(s, path, strlen(path), "/", WHITEOUT_OPAQUE) : 0;
}

static long visit(struct change_visitor *visitor, const struct overlay_change *change)
{
	struct saving *s = container_of(visitor, struct saving, visitor);
	char path[2 * ABI_PATH_MAX];
	int len = snprintf(path, sizeof path, "%s%s", s->overlay->path, change->path);
	journal_note_in(0, change->inode ? JOURNAL_WRITTEN : JOURNAL_REMOVED, "%s",
			len ? path : "/");
	if (s->tar.file.raw < 0)
		return 0;
	if (strstr(path, "/" WHITEOUT_PREFIX) || len + sizeof WHITEOUT_OPAQUE >= ABI_PATH_MAX) {
		log_warning("--keep: a layer cannot hold the name %s", path);
		return 0;
	}
	long result = put_change(s, path, change);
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

static long visit_other_name(struct link_finder *finder, const char *path, struct inode *inode)
{
	struct saving *s = container_of(finder, struct saving, finder);
	return visit(&s->visitor,
		     &(struct overlay_change){ path + strlen(s->overlay->path), inode });
}

static long expect_names(void *links, struct inode *file)
{
	return hard_links_expect(links, file);
}

static long save_overlay(struct saving *s, struct cred *cred)
{
	struct dentry *root = s->overlay->mount->root;
	if (s->tar.file.raw >= 0 && overlay_holds(root->inode))
		TRY(overlay_visit_linked(root->inode, expect_names, &s->links));
	TRY(visit_changes(s->overlay, &s->visitor));
	long result = hard_links_find(&s->links, root, s->overlay->path, cred, &s->finder);
	if (result != -ETIMEDOUT)
		return result;
	log_warning("--keep: %s/ is too large to search for the other names of changed files",
		    s->overlay->path);
	return 0;
}

long overlays_save(const struct overlays *overlays, struct cred *cred, hostfd archive)
{
	struct saving s = { { visit, skip }, .tar = { archive }, .finder = { visit_other_name } };
	long result = 0;
	LIST_FOR_EACH(watched, &overlays->list, struct watched, node) {
		s.overlay = watched;
		if (result == 0)
			result = save_overlay(&s, cred);
		hard_links_free(&s.links);
	}
	if (result == 0 && archive.raw >= 0)
		result = tar_put_end(&s.tar);
	return log_failure(result, "cannot record what the program changed");
}

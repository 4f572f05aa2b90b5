// Trust:   the guest chose the tree, so directories wait in a list and nothing recurses.
// Locking: no lock is held while the visitor runs.
#include "fs/overlay/changes.h"

#include <string.h>

#include "base/text.h"
#include "fs/overlay/layered.h"

static void mark_unchanged(struct layered *layered)
{
	layered->is_altered = false;
	layered->is_placeholder = layered->has_data && !layered->lower;
	TREE_FOR_EACH(entry, &layered->ordered, struct entry, order_node) {
		entry->is_changed = false;
		entry->hides_lower = true; // so that its removal leaves a trace
	}
}

void overlay_mark_unchanged(struct inode *root)
{
	struct overlay *overlay = overlay_of(layered_of(root));
	overlay->keeps_bases = true;
	mark_unchanged(overlay->root);
	GUARD(&overlay->lock);
	LIST_FOR_EACH(kept, &overlay->kept, struct layered, kept_node)
		mark_unchanged(kept);
}

bool overlay_has_contents(const struct inode *inode)
{
	return layered_of(inode)->has_data || !layered_of(inode)->lower;
}

long overlay_open_contents(struct inode *inode, struct file **out)
{
	const struct layered *layered = layered_of(inode);
	return file_open_layer(&kernel_account, overlay_of(layered)->cred,
			       layered->has_data ? layered->upper : layered->lower->inode, O_RDONLY,
			       out);
}

// A file that is still to be looked at.
struct stop {
	struct list_node node;
	const struct stop *parent; // NULL if `name` is a whole path
	struct inode *inode;
	bool is_new; // at this path
	char name[];
};

struct tour {
	struct change_visitor *visitor;
	struct list stops;
	char path[ABI_PATH_MAX];
};

static void tour_end(struct tour *tour)
{
	LIST_FOR_EACH(stop, &tour->stops, struct stop, node) {
		inode_put(stop->inode);
		mem_free(stop);
	}
}

static long add_stop(struct tour *tour, const struct stop *parent, const char *name,
		     struct inode *inode, bool is_new)
{
	size_t size = strlen(name) + 1;
	struct stop *stop = NEW_FLEX(&kernel_account, struct stop, name, size);
	if (!stop)
		return -ENOMEM;
	*stop = (struct stop){ .parent = parent, .inode = inode_get(inode), .is_new = is_new };
	memcpy(stop->name, name, size);
	list_append(&tour->stops, &stop->node);
	return 0;
}

// Paths are built backwards from the end of the buffer. NULL stays NULL, and is "too long".
static char *prepend(struct tour *tour, char *path, const char *name, bool with_slash)
{
	size_t len = strlen(name);
	if (!path || len + with_slash > (size_t)(path - tour->path))
		return NULL;
	path -= len;
	mempcpy(path, name, len);
	if (with_slash)
		*--path = '/';
	return path;
}

static char *empty_path(struct tour *tour)
{
	char *end = &tour->path[sizeof tour->path - 1];
	*end = '\0';
	return end;
}

static const char *path_of(struct tour *tour, const struct stop *parent, const char *name)
{
	char *path = prepend(tour, empty_path(tour), name, true);
	for (; parent && path; parent = parent->parent)
		path = prepend(tour, path, parent->name, parent->parent);
	return path;
}

static bool has_changed(const struct layered *layered)
{
	struct attr attr;
	if (layered->is_altered || !layered->has_data || layered->recorded.is_as_restored)
		return layered->is_altered;
	return !layered->is_placeholder || inode_getattr(layered->upper, false, &attr) < 0 ||
	       attr.size;
}

static bool is_seen_changed(const struct tour *tour, const struct layered *layered)
{
	return has_changed(layered) ||
	       (tour->visitor->sees_earlier_runs && layered->recorded.has_attrs);
}

// The overlay's inode for a lower one, if it has any in memory.
static struct inode *inode_above(struct overlay *overlay, const struct inode *lower)
{
	GUARD(&overlay->lock);
	HASH_FOR_EACH(known, &overlay->by_lower, lower_hash(lower), struct layered, hash_node)
		if (known->lower->inode == lower && ref_tryget(&known->inode.ref))
			return &known->inode;
	return NULL;
}

static bool is_overridden(struct overlay *overlay, const struct dentry *lower, bool is_last)
{
	OWNED(inode) parent = inode_above(overlay, lower->parent->inode);
	if (!parent)
		return false;
	GUARD(&parent->lock);
	const struct entry *entry = entry_find(layered_of(parent), lower->name);
	return entry && (is_last || !entry->is_settled);
}

// NULL unless the lower tree alone leads to it. If an entry is on the way, that finds it.
static const char *unchanged_path(struct tour *tour, const struct layered *layered)
{
	struct overlay *overlay = overlay_of(layered);
	char *path = empty_path(tour);
	const struct dentry *lower = layered->lower;
	for (; lower && lower->parent && !is_overridden(overlay, lower, lower == layered->lower);
	     lower = lower->parent)
		path = prepend(tour, path, lower->name, true);
	return lower == overlay->lower->root ? path : NULL;
}

static long add_kept(struct tour *tour, struct overlay *overlay)
{
	CLEANUP(tour_end) struct tour all = { NULL };
	{
		GUARD(&overlay->lock);
		LIST_FOR_EACH(kept, &overlay->kept, struct layered, kept_node)
			if (kept->lower && !kept->holds_name) // or its directory's entry finds it
				TRY(add_stop(&all, NULL, "", &kept->inode, false));
	}
	TRY(add_stop(tour, NULL, "", &overlay->root->inode, false));
	LIST_FOR_EACH(stop, &all.stops, struct stop, node) {
		const char *path = unchanged_path(tour, layered_of(stop->inode));
		if (path)
			TRY(add_stop(tour, NULL, path, stop->inode, false));
	}
	return 0;
}

// Each name follows a byte of these flags, and ends with a NUL.
enum { NAME_IS_NEW = 1, NAME_HIDES = 2 };

struct names {
	struct dir_sink sink;
	struct text *text;
};

static void add_name(struct text *names, const char *name, int flags)
{
	text_append(names, &(char){ (char)flags }, 1);
	text_append(names, name, strlen(name) + 1);
}

static bool take_name(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type,
		      off_t next)
{
	add_name(container_of(sink, struct names, sink)->text, name, NAME_IS_NEW);
	return true;
}

static int flags_of(const struct tour *tour, const struct entry *entry)
{
	if (tour->visitor->sees_earlier_runs)
		return (entry->is_settled ? 0 : NAME_IS_NEW) |
		       (entry->covers_lower ? NAME_HIDES : 0);
	return (entry->is_changed ? NAME_IS_NEW : 0) | (entry->hides_lower ? NAME_HIDES : 0);
}

static long list_names(const struct tour *tour, const struct stop *stop, struct text *names)
{
	struct layered *dir = layered_of(stop->inode);
	if (stop->is_new) {
		OWNED(file) file = NULL;
		TRY(file_open_layer(&kernel_account, overlay_of(dir)->cred, stop->inode,
				    O_RDONLY | O_DIRECTORY, &file));
		return file->ops->readdir(file, &(struct names){ { 0, take_name }, names }.sink);
	}
	GUARD(&dir->inode.lock);
	TRY(layered_review(dir));
	TREE_FOR_EACH(entry, &dir->ordered, struct entry, order_node)
		if (entry->file || flags_of(tour, entry) == (NAME_IS_NEW | NAME_HIDES))
			add_name(names, entry->name, flags_of(tour, entry));
	return 0;
}

static long look_up(struct inode *dir, const char *name, struct inode **out)
{
	GUARD(&dir->lock);
	long result = overlay_lookup(dir, &(struct lookup){ name, "", -1 }, out);
	return result == -ENOENT ? 0 : result;
}

// The host may refuse part of a tree that the guest moved, or the gofer may have died. That is no
// reason to lose the other changes.
static long skip_if_unreadable(struct tour *tour, const struct stop *parent, const char *name,
			       long result)
{
	if (result >= 0 || result == -ENOMEM)
		return result;
	const char *path = parent ? path_of(tour, parent, name) : name;
	if (tour->visitor->skip)
		tour->visitor->skip(tour->visitor, path ?: name, result);
	return 0;
}

static long visit_name(struct tour *tour, const struct stop *parent, const char *name, int flags)
{
	OWNED(inode) inode = NULL;
	long found = look_up(parent->inode, name, &inode);
	const char *path = path_of(tour, parent, name);
	if (found < 0 || !path)
		return skip_if_unreadable(tour, parent, name, path ? found : -ENAMETOOLONG);
	bool is_new = flags & NAME_IS_NEW, is_dir = inode && inode_is_dir(inode);
	struct overlay_change change = { path, inode, is_dir && is_new && flags & NAME_HIDES,
					 is_new, parent->inode };
	if (!inode || is_new || is_seen_changed(tour, layered_of(inode)))
		TRY(tour->visitor->visit(tour->visitor, &change));
	return is_dir ? add_stop(tour, parent, name, inode, is_new) : 0;
}

static long visit_stop(struct tour *tour, const struct stop *stop)
{
	if (!stop->parent && is_seen_changed(tour, layered_of(stop->inode)))
		TRY(tour->visitor->visit(tour->visitor,
					 &(struct overlay_change){ stop->name, stop->inode }));
	if (!inode_is_dir(stop->inode))
		return 0;
	TEXT(names, &kernel_account);
	TRY(skip_if_unreadable(tour, stop->parent, stop->name, list_names(tour, stop, &names)));
	if (names.failed)
		return -ENOMEM;
	for (size_t at = 0; at < names.len; at += strlen(names.data + at + 1) + 2)
		TRY(visit_name(tour, stop, names.data + at + 1, names.data[at]));
	return 0;
}

long overlay_visit_changes(struct inode *root, struct change_visitor *visitor)
{
	CLEANUP(tour_end) struct tour tour = { visitor };
	TRY(add_kept(&tour, overlay_of(layered_of(root))));
	for (struct list_node *node = tour.stops.first; node; node = node->next)
		TRY(visit_stop(&tour, container_of(node, struct stop, node)));
	return 0;
}

long overlay_visit_linked(struct inode *root, long (*visit)(void *context, struct inode *file),
			  void *context)
{
	struct overlay *overlay = overlay_of(layered_of(root));
	CLEANUP(tour_end) struct tour all = { NULL };
	{
		GUARD(&overlay->lock);
		LIST_FOR_EACH(kept, &overlay->kept, struct layered, kept_node)
			if (kept->lower && !inode_is_dir(&kept->inode) &&
			    READ_ONCE(kept->lower->inode->attr.nlink) > 1)
				TRY(add_stop(&all, NULL, "", &kept->inode, false));
	}
	LIST_FOR_EACH(stop, &all.stops, struct stop, node)
		if (has_changed(layered_of(stop->inode)))
			TRY(visit(context, stop->inode));
	return 0;
}

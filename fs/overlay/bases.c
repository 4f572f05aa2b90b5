// An overlay's bases. They are kept by path, and not in its files or entries, since those go when
// a directory is removed.
//
// Theory of operation
//
// A path gets its base when the guest first writes, removes or moves the lower file there. The
// lower file of that moment will not do: a program may have read the file, and be writing back
// what it made of that, while the host has saved a newer version in between. So the base is the
// version that the guest read *first*. A later read proves nothing, since any process may have
// made it. If the guest has not read the file in this run, the base is the version that the
// overlay started with.
//
// A version is known by its ctime. Where it is cheap, its contents are hashed too, so that a host
// file which was only touched can be told from one which was edited.
//
// Whatever cannot be recorded makes a conflict, and never hides one.
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/clock.h"
#include "fs/overlay/changes.h"
#include "fs/overlay/layered.h"

enum { READS_BYTES_MAX = 8 << 20, DIGESTED_BYTES_MAX = 1 << 20 };
enum { CTIME_UNKNOWN = 1 }; // no host file has it

// It lasts as long as the overlay.
struct path_base {
	struct hash_node hash_node;
	struct list_node node;
	struct base base;
	int64_t applied_as_of; // the host has been given what the path held then; or 0
	char path[];
};

mode_t git_mode_of(mode_t mode)
{
	if (S_ISREG(mode))
		return S_IFREG | (mode & S_IXUSR ? 0755 : 0644);
	return S_ISLNK(mode) ? S_IFLNK : 0;
}

int64_t base_ctime(struct timespec ctime)
{
	return MAX(timespec_to_ns(ctime), (int64_t)CTIME_UNKNOWN + 1);
}

uint64_t base_digest(mode_t mode, const void *data, size_t len)
{
	return XXH3_64bits_withSeed(data, len, git_mode_of(mode)) ?: 1;
}

static struct path_base *find_locked(const struct bases *table, const char *path)
{
	HASH_FOR_EACH(known, &table->by_path, hash_bytes(path, strlen(path), 0), struct path_base,
		      hash_node)
		if (strcmp(known->path, path) == 0)
			return known;
	return NULL;
}

long bases_set(struct overlay *overlay, struct bases *table, const char *path, struct base base,
	       bool replaces)
{
	GUARD(&overlay->lock);
	struct path_base *known = find_locked(table, path);
	if (known && replaces)
		known->base = base;
	if (known)
		return replaces;
	size_t len = strlen(path);
	bool is_full = table == &overlay->reads && !replaces &&
		       (table->has_lost_one || table->bytes > READS_BYTES_MAX);
	struct path_base *made =
		is_full ? NULL : NEW_FLEX(overlay->fs.account, struct path_base, path, len + 1);
	if (!made) {
		table->has_lost_one = true;
		return -ENOMEM;
	}
	made->base = base;
	memcpy(made->path, path, len);
	hash_insert(&table->by_path, &made->hash_node, hash_bytes(path, len, 0));
	list_append(&table->list, &made->node);
	table->bytes += sizeof *made + len;
	return 1;
}

void bases_free(struct bases *table)
{
	LIST_FOR_EACH(known, &table->list, struct path_base, node) {
		hash_remove(&table->by_path, &known->hash_node);
		mem_free(known);
	}
}

long bases_visit(struct overlay *overlay, const struct bases *table, base_visitor *visit,
		 void *context)
{
	for (const struct path_base *at = NULL;;) {
		struct base base;
		{
			GUARD(&overlay->lock);
			at = ITEM_OF(at ? at->node.next : table->list.first, struct path_base,
				     node);
			if (!at)
				return 0;
			base = at->base;
		}
		TRY(visit(context, at->path, base));
	}
}

long bases_record_locked(struct overlay *overlay, const char *path, struct base base, bool replaces)
{
	if (TRY(bases_set(overlay, &overlay->bases, path, base, replaces)) && overlay->log)
		record_put_base(&overlay->log->pending, overlay->root->recorded.id, path, &base);
	return 0;
}

// Builds it backwards from the end of the buffer. NULL if it is too long.
static const char *lower_path(const struct dentry *lower, const char *name,
			      char buffer[ABI_PATH_MAX])
{
	char *path = &buffer[ABI_PATH_MAX - 1];
	*path = '\0';
	GUARD(&dcache_lock);
	while (name || lower->parent) {
		if (!name) {
			name = lower->name;
			lower = lower->parent;
		}
		size_t len = strlen(name);
		if (len >= (size_t)(path - buffer))
			return NULL;
		path -= len + 1;
		mempcpy(mempcpy(path, "/", 1), MOVE(name), len);
	}
	return path;
}

struct base overlay_base_now(struct inode *inode)
{
	struct inode *lower = layered_of(inode)->lower->inode;
	GUARD(&lower->attr_lock);
	return (struct base){ base_ctime(lower->attr.ctime) };
}

static bool may_change_below(const struct layered *file)
{
	return overlay_of(file)->keeps_bases && file->lower && file->inode.expires &&
	       !file->has_data;
}

void layered_note_read(struct layered *file)
{
	struct attr attr;
	if (file->was_read || !may_change_below(file) ||
	    inode_getattr(file->lower->inode, true, &attr) < 0)
		return;
	struct overlay *overlay = overlay_of(file);
	UNZEROED char buffer[ABI_PATH_MAX];
	const char *path = lower_path(file->lower, NULL, buffer);
	if (path)
		IGNORE(bases_set(overlay, &overlay->reads, path,
				 (struct base){ base_ctime(attr.ctime) }, false));
	file->was_read = true;
}

bool layered_is_new_and_unread(struct layered *file)
{
	struct attr attr;
	return !file->was_read && may_change_below(file) &&
	       (inode_getattr(file->lower->inode, true, &attr) < 0 ||
		base_ctime(attr.ctime) > overlay_of(file)->started);
}

void layered_digest_lower(struct layered *file)
{
	if (!may_change_below(file) || !S_ISREG(inode_type(&file->inode)))
		return;
	struct overlay *overlay = overlay_of(file);
	struct inode *lower = file->lower->inode;
	size_t size = (size_t)READ_ONCE(lower->attr.size);
	OWNED(file) from = NULL;
	if (size > DIGESTED_BYTES_MAX ||
	    file_open_layer(overlay->fs.account, overlay->cred, lower, O_RDONLY, &from) < 0)
		return;
	SCRATCH char *data = mem_alloc_raw(overlay->fs.account, size + 1);
	struct iobuf room = iobuf_of(data, size + 1);
	struct attr after; // so that an edit during the read gives it another ctime than the base's
	if (!data || from->ops->pread(from, &room, 0) != (long)size ||
	    inode_getattr(lower, false, &after) < 0)
		return;
	struct base digested = { base_ctime(after.ctime), base_digest(after.mode, data, size) };
	GUARD(&overlay->lock);
	file->digested = digested;
}

static struct base base_of(struct layered *file, const char *path)
{
	struct overlay *overlay = overlay_of(file);
	struct base base = overlay_base_now(&file->inode);
	GUARD(&overlay->lock);
	const struct path_base *read = find_locked(&overlay->reads, path);
	if (read)
		base = read->base;
	else if (base.ctime > overlay->started)
		base.ctime = CTIME_UNKNOWN;
	return base.ctime == file->digested.ctime ? file->digested : base;
}

void layered_note_base_locked(struct layered *file, struct layered *dir, const char *name)
{
	struct overlay *overlay = overlay_of(file);
	if (!overlay->keeps_bases || !file->lower || (dir && !dir->lower))
		return;
	// A directory's base says that each file which the guest saw in it has its own.
	if (inode_is_dir(&file->inode) && READ_ONCE(overlay->bases.has_lost_one))
		return;
	UNZEROED char buffer[ABI_PATH_MAX];
	const char *path = lower_path(dir ? dir->lower : file->lower, name, buffer);
	if (path) // without a base, the file will seem to have changed on the host
		IGNORE(bases_record_locked(overlay, path, base_of(file, path), false));
}

// A file that cannot be read will not arrive under its new name, so its old one must stay.
static long note_if_moved(struct change_visitor *visitor, const struct overlay_change *change)
{
	if (!change->inode || !change->is_new || !layered_of(change->inode)->lower)
		return 0;
	struct layered *file = layered_of(change->inode), *dir = layered_of(change->directory);
	const char *name = strrchr(change->path, '/') + 1;
	OWNED(file) contents = NULL;
	if (S_ISREG(inode_type(change->inode)) &&
	    overlay_open_contents(change->inode, &contents) < 0)
		return 0;
	GUARD(&dir->inode.lock);
	const struct entry *entry = entry_find(dir, name);
	if (entry && !entry->is_settled)
		return 0;
	TRY(layered_reserve(dir, LOG_TO_FREE));
	CHANGELOG_BATCH(overlay_of(dir)->log);
	layered_note_base_locked(file, dir, name);
	return 0;
}

long overlay_note_moved(struct inode *root)
{
	return overlay_visit_changes(
		root, &(struct change_visitor){ note_if_moved, .sees_earlier_runs = true });
}

struct base overlay_base_of_link(struct inode *inode, const char *path)
{
	struct layered *file = layered_of(inode);
	struct overlay *overlay = overlay_of(file);
	UNZEROED char buffer[ABI_PATH_MAX];
	const char *first = file->lower ? lower_path(file->lower, NULL, buffer) : NULL;
	GUARD(&overlay->lock);
	const struct path_base *known =
		find_locked(&overlay->bases, path) ?: find_locked(&overlay->bases, first ?: path);
	return known ? known->base : (struct base){ CTIME_UNKNOWN };
}

long overlay_set_base(struct inode *root, const char *path, struct base base)
{
	struct overlay *overlay = overlay_of(layered_of(root));
	CHANGELOG_BATCH(overlay->log);
	TRY(bases_record_locked(overlay, path, base, true));
	GUARD(&overlay->lock);
	find_locked(&overlay->bases, path)->applied_as_of = overlay->detached_at;
	return 0;
}

bool overlay_change_is_applied(struct inode *root, const struct overlay_change *change)
{
	struct overlay *overlay = overlay_of(layered_of(root));
	struct attr attr = { 0 };
	if (change->inode && inode_getattr(change->inode, false, &attr) < 0)
		return false;
	GUARD(&overlay->lock);
	const struct path_base *known = find_locked(&overlay->bases, change->path);
	return known && !known->base.ctime == !change->inode &&
	       timespec_to_ns(attr.ctime) < known->applied_as_of;
}

long overlay_visit_bases(struct inode *root, base_visitor *visit, void *context)
{
	struct overlay *overlay = overlay_of(layered_of(root));
	return bases_visit(overlay, &overlay->bases, visit, context);
}

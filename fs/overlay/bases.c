// An overlay's bases. They are kept by path, and not in its files or entries, since those go when
// a directory is removed.
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "fs/overlay/changes.h"
#include "fs/overlay/layered.h"

// It lasts as long as the overlay.
struct path_base {
	struct hash_node hash_node;
	struct list_node node;
	struct base base;
	char path[];
};

long bases_set(struct overlay *overlay, const char *path, struct base base, bool replaces)
{
	size_t size = strlen(path) + 1;
	uint64_t hash = hash_bytes(path, size, 0);
	GUARD(&overlay->lock);
	HASH_FOR_EACH(known, &overlay->bases_by_path, hash, struct path_base, hash_node) {
		if (strcmp(known->path, path) != 0)
			continue;
		if (replaces)
			known->base = base;
		return replaces;
	}
	struct path_base *made = NEW_FLEX(overlay->fs.account, struct path_base, path, size);
	if (!made) {
		overlay->has_lost_base = true;
		return -ENOMEM;
	}
	made->base = base;
	memcpy(made->path, path, size);
	hash_insert(&overlay->bases_by_path, &made->hash_node, hash);
	list_append(&overlay->bases, &made->node);
	return 1;
}

void bases_free(struct overlay *overlay)
{
	LIST_FOR_EACH(known, &overlay->bases, struct path_base, node) {
		hash_remove(&overlay->bases_by_path, &known->hash_node);
		mem_free(known);
	}
}

long bases_record_locked(struct overlay *overlay, const char *path, struct base base, bool replaces)
{
	if (TRY(bases_set(overlay, path, base, replaces)) && overlay->log)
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
	return (struct base){ MAX(timespec_to_ns(lower->attr.ctime), INT64_C(1)) };
}

void layered_note_base_locked(struct layered *file, struct layered *dir, const char *name)
{
	struct overlay *overlay = overlay_of(file);
	if (!overlay->keeps_bases || !file->lower || (dir && !dir->lower))
		return;
	struct base base = overlay_base_now(&file->inode);
	bool is_dir = inode_is_dir(&file->inode);
	if (is_dir && READ_ONCE(file->inode.attr.nlink))
		base = (struct base){ clock_read(CLOCK_REALTIME), .is_moved = true };
	// A directory's base says that each file in it had its own.
	else if (is_dir && READ_ONCE(overlay->has_lost_base))
		return;
	UNZEROED char buffer[ABI_PATH_MAX];
	const char *path = lower_path(dir ? dir->lower : file->lower, name, buffer);
	if (path) // without a base, the file will seem to have changed on the host
		IGNORE(bases_record_locked(overlay, path, base, false));
}

long overlay_set_base(struct inode *root, const char *path, struct base base)
{
	struct overlay *overlay = overlay_of(layered_of(root));
	CHANGELOG_BATCH(overlay->log);
	return bases_record_locked(overlay, path, base, true);
}

long overlay_visit_bases(struct inode *root,
			 long (*visit)(void *context, const char *path, struct base base),
			 void *context)
{
	struct overlay *overlay = overlay_of(layered_of(root));
	for (const struct path_base *at = NULL;;) {
		struct base base;
		{
			GUARD(&overlay->lock);
			at = ITEM_OF(at ? at->node.next : overlay->bases.first, struct path_base,
				     node);
			if (!at)
				return 0;
			base = at->base;
		}
		TRY(visit(context, at->path, base));
	}
}

// An overlay's changes in a snapshot. A file that came from the lower tree is found there again by
// its path. As in tmpfs, the names that lead to other mounts are there already, and are kept.
#include "base/snapshot_store.h"
#include "fs/overlay/changes.h"
#include "fs/overlay/layered.h"
#include "fs/overlay/overlay.h"
#include "fs/tmpfs/tmpfs.h"
#include "fs/vfs/snapshot.h"

static long save_base(void *context, const char *path, struct base base)
{
	struct snapshot *s = context;
	TRY(snapshot_flag(s, true));
	TRY(snapshot_string(s, &path, ABI_PATH_MAX));
	return SNAP(s, base.ctime, base.digest);
}

// So that `picket apply` in a copy knows what the host has changed since.
static long code_bases(struct snapshot *s, struct overlay *overlay, struct bases *table)
{
	TRY(s->loading ? 0 : bases_visit(overlay, table, save_base, s));
	while (TRY(snapshot_flag(s, false))) {
		const char *path = NULL;
		struct base base = { 0 };
		TRY(snapshot_string(s, &path, ABI_PATH_MAX) ?: SNAP(s, base.ctime, base.digest));
		TRY(bases_set(overlay, table, path, base, true));
	}
	return SNAP(s, table->has_lost_one);
}

static long finish_overlay(struct snapshot *s, void *object)
{
	struct overlay *overlay = object;
	uint64_t next = overlay->next_ino;
	TRY(SNAP(s, next, overlay->started));
	overlay->next_ino = MAX(next, (uint64_t)overlay->next_ino);
	return code_bases(s, overlay, &overlay->bases) ?: code_bases(s, overlay, &overlay->reads);
}

// Every overlay is given.
static const struct snapshot_kind overlay_kind = { "overlay", .finish = finish_overlay };

// Moves *at to the file that is `name` in its lower directory, or to NULL.
static long step_below(struct inode **at, const char *name)
{
	OWNED(inode) dir = MOVE(*at);
	OWNED(dentry) lower = NULL;
	if (!dir)
		return 0;
	layered_changed(layered_of(dir), 0);
	long result =
		dentry_lookup(layered_of(dir)->lower, &(struct lookup){ name, "", -1 }, &lower);
	if (result == -ENOENT || result == -ENOTDIR || result == -EACCES)
		return 0;
	return result ?: layered_of_lower(overlay_of(layered_of(dir)), lower, at);
}

static long save_origin(struct snapshot *s, const struct dentry *lower)
{
	size_t depth = 0;
	for (const struct dentry *at = lower; at->parent; at = at->parent)
		depth++;
	SCRATCH const char **names = NEW_ARRAY(&kernel_account, const char *, depth + 1);
	if (!names)
		return -ENOMEM;
	for (size_t i = 0; i < depth; i++, lower = lower->parent)
		names[i] = lower->name;
	while (TRY(snapshot_flag(s, depth)))
		TRY(snapshot_name(s, &names[--depth]));
	return 0;
}

// Gives NULL if the host has removed it. *name is the last of its path.
static long load_origin(struct snapshot *s, struct overlay *overlay, const char **name,
			struct inode **out)
{
	OWNED(inode) at = inode_get(&overlay->root->inode);
	while (TRY(snapshot_flag(s, false)))
		TRY(snapshot_name(s, name) ?: step_below(&at, *name));
	*out = MOVE(at);
	return 0;
}

static long load_lower(struct snapshot *s, struct overlay *overlay, mode_t type, bool has_data,
		       struct inode **out)
{
	const char *name = "/";
	OWNED(inode) found = NULL;
	TRY(load_origin(s, overlay, &name, &found));
	if (found && inode_type(found) == type && !snapshot_knows(s, &inode_kind, found))
		*out = MOVE(found);
	else if (!has_data && type != S_IFDIR)
		return snapshot_refuse(s, "it needs the host's file '%s', which has gone", name);
	return 0;
}

// Of a lower file, only what the guest has changed: the host's own changes show as usual.
static long code_attr(struct snapshot *s, struct layered *layered)
{
	struct inode *inode = &layered->inode;
	if (!s->loading) // which takes over the host's latest changes
		IGNORE(inode_getattr(inode, false, &(struct attr){ 0 }));
	GUARD(&inode->attr_lock);
	struct attr attr = inode->attr, *own = &inode->attr;
	bool is_own = !layered->lower || layered->has_data || layered->is_altered;
	TRY(snapshot_attr(s, &attr));
	TRY(SNAP(s, attr.nlink));
	TRY(SNAP_CHECK(s, (attr.mode & S_IFMT) == inode_type(inode)));
	if (!s->loading)
		return 0;
	if (layered->lower) {
		attr.ino = own->ino;
		attr.btime = own->btime;
	}
	if (!is_own && timespec_is_after(own->ctime, attr.ctime) && attr.nlink)
		return 0;
	*own = attr;
	return 0;
}

static long code_upper(struct snapshot *s, struct layered *layered, bool has_data)
{
	if (!TRY(snapshot_flag(s, layered->upper)))
		return SNAP_CHECK(s, !has_data);
	if (s->loading) {
		GUARD(&layered->inode.lock);
		TRY(layered_make_blank_upper(layered));
	}
	TRY(tmpfs_snapshot_file(s, layered->upper));
	if (layered->upper->acl_hints && s->loading)
		inode_expect_acl(&layered->inode);
	layered->has_data |= has_data;
	return 0;
}

// `context` is a file to load it into, if neither has a lower one and the types agree.
static long code_layered(struct snapshot *s, void **object, void *context)
{
	struct inode *inode = *object, *present = context;
	struct layered *saved = inode ? layered_of(inode) : NULL;
	struct overlay *overlay = saved ? overlay_of(saved) : NULL;
	struct new_inode spec = { saved ? inode_type(inode) : 0 };
	bool has_lower = saved && saved->lower, has_data = saved && saved->has_data;
	spec.target = saved && S_ISLNK(spec.mode) && !has_lower ? saved->target : "";
	TRY(snapshot_object(s, &overlay_kind, &overlay, NULL));
	TRY(SNAP(s, spec.mode, has_lower, has_data));
	TRY(SNAP_CHECK(s,
		       spec.mode && !(spec.mode & ~S_IFMT) && (!has_data || S_ISREG(spec.mode))));
	TRY(snapshot_string(s, &spec.target, ABI_PATH_MAX - 1));
	if (has_lower)
		TRY(saved ? save_origin(s, saved->lower)
			  : load_lower(s, overlay, spec.mode, has_data, &inode));
	if (!inode && present && present->fs == &overlay->fs && inode_type(present) == spec.mode &&
	    !layered_of(present)->lower && !S_ISLNK(spec.mode) &&
	    !snapshot_knows(s, &inode_kind, present))
		inode = inode_get(present);
	if (!inode)
		TRY(layered_new(overlay, &spec, &inode));
	*object = inode;
	struct layered *layered = layered_of(inode);
	TRY(SNAP(s, layered->is_altered, layered->is_placeholder, inode->ignores_case));
	TRY(code_upper(s, layered, has_data));
	TRY(code_attr(s, layered));
	if (s->loading)
		layered_changed(layered, 0);
	return 0;
}

const struct snapshot_kind layered_kind = { "overlay-file", &inode_kind, code_layered };

// Apart from its being kept, only a dentry holds a file yet.
static bool leads_to_a_mount(const struct entry *entry)
{
	return entry->file && entry->file->inode.ref.count > 1;
}

static void discard_unused(struct layered *dir)
{
	GUARD(&dir->inode.lock);
	TREE_FOR_EACH(entry, &dir->ordered, struct entry, order_node) {
		if (leads_to_a_mount(entry))
			continue;
		OWNED(inode) held = entry->file ? inode_get(&entry->file->inode) : NULL;
		entry_discard(dir, entry);
	}
}

static long load_entry(struct snapshot *s, struct layered *dir, const char *name, uint64_t serial,
		       struct entry **out)
{
	const struct entry *present = entry_find(dir, name);
	struct inode *there = present && present->file ? &present->file->inode : NULL, *inode;
	size_t count = s->object_count;
	TRY(snapshot_optional(s, &layered_kind, &inode, there));
	if (there && inode != there && inode_is_dir(there))
		return snapshot_refuse(s, "a mount is in the way of '%s'", name);
	// A directory gets its name when it is made, and no other, so the names make a tree.
	TRY(SNAP_CHECK(s, !inode || (inode->fs == dir->inode.fs &&
				     (s->object_count > count || !inode_is_dir(inode)))));
	GUARD(&dir->inode.lock);
	uint64_t highest = MAX(dir->next_serial, serial + 1);
	dir->next_serial = serial;
	if (!(*out = entry_prepare(dir, name, NULL)))
		return -ENOMEM;
	dir->next_serial = highest;
	if (!there)
		entry_point(*out, inode ? layered_of(inode) : NULL);
	return 0;
}

static long code_entries(struct snapshot *s, struct layered *dir)
{
	if (s->loading)
		discard_unused(dir);
	struct tree_node *node = s->loading ? NULL : tree_at_least(&dir->ordered, 0);
	for (; TRY(snapshot_flag(s, node)); node = node ? tree_next(node) : NULL) {
		struct entry *entry = ITEM_OF(node, struct entry, order_node);
		const char *name = entry ? entry->name : NULL;
		uint32_t serial = node ? (uint32_t)node->key : 0;
		struct inode *inode = entry && entry->file ? &entry->file->inode : NULL;
		TRY(snapshot_name(s, &name));
		TRY(SNAP(s, serial));
		TRY(entry ? snapshot_optional(s, &layered_kind, &inode, NULL)
			  : load_entry(s, dir, name, serial, &entry));
		TRY(SNAP(s, entry->hides_lower, entry->covers_lower, entry->is_changed,
			 entry->is_settled));
		entry->is_settled &= entry->file && entry->file->lower && dir->lower;
	}
	return 0;
}

// The file, and all that its entries lead to.
static long code_tree(struct snapshot *s, struct overlay *overlay, struct inode *top)
{
	size_t next = s->object_count;
	TRY(snapshot_object(s, &layered_kind, &top, NULL));
	TRY(SNAP_CHECK(s, top->fs == &overlay->fs));
	for (; next < s->object_count; next++) {
		struct inode *inode = snapshot_nth(s, next, &layered_kind);
		if (inode && inode_is_dir(inode))
			TRY(code_entries(s, layered_of(inode)));
	}
	return 0;
}

static long settle(struct layered *dir)
{
	GUARD(&dir->inode.lock);
	return layered_settle(dir);
}

// A changed file that no entry leads to is still under its lower name.
long overlay_snapshot(struct snapshot *s, struct inode *root)
{
	struct overlay *overlay = overlay_of(layered_of(root));
	if (s->loading && overlay->log)
		return snapshot_refuse(s, "--state has files of its own");
	TRY(snapshot_give(s, &overlay_kind, overlay));
	struct list *kept = s->loading ? &(struct list){ NULL } : &overlay->kept;
	TRY(settle(overlay->root));
	LIST_FOR_EACH(layered, kept, struct layered, kept_node)
		TRY(settle(layered));
	TRY(code_tree(s, overlay, root));
	LIST_FOR_EACH(layered, kept, struct layered, kept_node)
		if (!layered->entry_count && !snapshot_knows(s, &inode_kind, &layered->inode))
			TRY(snapshot_flag(s, true) < 0 ? -ENOMEM
						       : code_tree(s, overlay, &layered->inode));
	while (TRY(snapshot_flag(s, false)))
		TRY(code_tree(s, overlay, NULL));
	return 0;
}

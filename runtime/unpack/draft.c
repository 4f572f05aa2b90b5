#include "runtime/unpack/draft.h"

#include <stdio.h>
#include <sys/stat.h>

enum { SYMLINKS_MAX = 40 };

static bool is_dir(const struct draft_node *node)
{
	return node && S_ISDIR(node->stored.mode);
}

static bool is_dots(const char *name)
{
	return !*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

static uint64_t hash_of(const struct draft_node *dir, const char *text)
{
	return hash_bytes(text, strlen(text), (uintptr_t)dir);
}

static struct draft_name *name_find(struct draft *draft, const struct draft_node *dir,
				    const char *text)
{
	HASH_FOR_EACH(name, &draft->names, hash_of(dir, text), struct draft_name, hash_node)
		if (name->dir == dir && strcmp(name->text, text) == 0)
			return name;
	return NULL;
}

// Drops one of its names. A directory is empty by now.
static long node_put(struct draft *draft, struct draft_node *node)
{
	if (!node || --node->stored.nlink)
		return 0;
	bool has_contents = S_ISREG(node->stored.mode) && node->stored.size;
	long result = has_contents && draft->root ? output_erase(&draft->output, &node->stored) : 0;
	mem_free(node->target);
	mem_free(node);
	return result;
}

static long name_free(struct draft *draft, struct draft_name *name)
{
	SCRATCH struct draft_name *freed = name;
	hash_remove(&draft->names, &name->hash_node);
	list_remove(&name->dir->names, &name->node);
	return node_put(draft, name->file);
}

// Removes the names below `top` that came before archive `first`. Those that stay are marked and
// moved to the end, so a directory is done when one of them comes round again.
static long remove_older(struct draft *draft, struct draft_node *top, uint32_t first)
{
	for (struct draft_node *dir = top;;) {
		struct draft_name *name = LIST_FIRST_ITEM(&dir->names, struct draft_name, node);
		if (!name || name->kept_by == first) {
			dir->emptied_by = first;
			if (dir == top)
				return 0;
			dir = dir->parent;
		} else if (is_dir(name->file) && name->file->emptied_by != first) {
			dir = name->file;
		} else if (name->archive < first) {
			TRY(name_free(draft, name));
		} else {
			name->kept_by = first;
			list_remove(&dir->names, &name->node);
			list_append(&dir->names, &name->node);
		}
	}
}

static long name_remove(struct draft *draft, struct draft_name *name)
{
	if (is_dir(name->file))
		TRY(remove_older(draft, name->file, UINT32_MAX));
	return name_free(draft, name);
}

// Puts `file`, or a whiteout, in the place of whatever has the name.
static long name_set(struct draft *draft, struct draft_node *dir, const char *text,
		     struct draft_node *file)
{
	size_t len = strlen(text);
	if (file)
		file->stored.nlink++;
	long result = len > ABI_NAME_MAX || dir->depth >= DRAFT_DEPTH_MAX ? -ENAMETOOLONG
		      : ++draft->name_count > INDEX_NAMES_MAX		  ? -E2BIG
									  : 0;
	struct draft_name *old = name_find(draft, dir, text), *name = NULL;
	if (result == 0 && old)
		result = name_remove(draft, old);
	if (result == 0)
		name = NEW_FLEX(&kernel_account, struct draft_name, text, len + 1);
	if (!name) {
		IGNORE(node_put(draft, file));
		return result ?: -ENOMEM;
	}
	*name = (struct draft_name){ .dir = dir, .file = file, .archive = draft->archive };
	memcpy(name->text, text, len + 1);
	hash_insert(&draft->names, &name->hash_node, hash_of(dir, text));
	list_append(&dir->names, &name->node);
	if (is_dir(file)) {
		file->parent = dir;
		file->depth = dir->depth + 1;
		file->stored.flags |= old && draft->keeps_whiteouts ? INDEX_OPAQUE : 0;
	}
	return 0;
}

static struct draft_node *implied_directory(struct timespec time)
{
	struct draft_node *node = NEW(&kernel_account, struct draft_node);
	if (node)
		node->stored = (struct index_node){ S_IFDIR | 0755, .flags = INDEX_IMPLIED,
						    .mtime_seconds = time.tv_sec };
	return node;
}

struct walk {
	const struct tar_entry *entry; // that directories are made for; NULL if none is
	struct draft_node *dir;
	const char *last; // "" if the path ends in `dir` itself
	char *rest;
	// Paths lie at its end, so that a symlink's target can be put before what is left.
	char buffer[(SYMLINKS_MAX + 1) * ABI_PATH_MAX];
};

static void walk_push(struct draft *draft, struct walk *walk, const char *path, char end)
{
	size_t len = strlen(path);
	*--walk->rest = end;
	walk->rest = memcpy(walk->rest - len, path, len);
	if (path[0] == '/')
		walk->dir = draft->root;
}

static long walk_enter(struct draft *draft, struct walk *walk, const char *text)
{
	struct draft_name *name = name_find(draft, walk->dir, text);
	if (name && is_dir(name->file)) {
		name->archive = walk->entry ? draft->archive : name->archive;
		walk->dir = name->file;
		return 0;
	}
	if (!walk->entry || (name && name->file && name->archive == draft->archive))
		return -ENOTDIR;
	struct draft_node *made = implied_directory(walk->entry->mtime);
	TRY(made ? name_set(draft, walk->dir, text, made) : -ENOMEM);
	walk->dir = made;
	return 0;
}

// Up to the last name. The result lasts until the next walk.
static long walk_path(struct draft *draft, const char *path, const struct tar_entry *entry,
		      bool follows_last, struct walk **out)
{
	static struct walk walk;
	*out = &walk;
	walk.entry = entry;
	walk.dir = draft->root;
	walk.rest = walk.buffer + sizeof walk.buffer;
	walk_push(draft, &walk, path, '\0');
	for (int symlinks = 0;;) {
		char *text = walk.rest + strspn(walk.rest, "/"), *end = strchrnul(text, '/');
		walk.rest = end + strspn(end, "/");
		bool is_last = !*walk.rest;
		*end = '\0';
		const struct draft_name *name = name_find(draft, walk.dir, text);
		if (name && name->file && name->file->target && (!is_last || follows_last)) {
			if (++symlinks > SYMLINKS_MAX)
				return -ELOOP;
			draft->followed += (size_t)name->file->stored.size;
			walk_push(draft, &walk, name->file->target, '/');
			continue;
		}
		if (strcmp(text, "..") == 0 && walk.dir->parent)
			walk.dir = walk.dir->parent;
		walk.last = is_dots(text) ? "" : text;
		if (is_last)
			return 0;
		if (*walk.last)
			TRY(walk_enter(draft, &walk, text));
	}
}

static struct draft_node *find(struct draft *draft, const char *path, bool follows_last)
{
	struct walk *walk;
	if (walk_path(draft, path, NULL, follows_last, &walk) < 0)
		return NULL;
	const struct draft_name *name = name_find(draft, walk->dir, walk->last);
	return name ? name->file : NULL;
}

const struct index_node *draft_find_regular(struct draft *draft, const char *path)
{
	const struct draft_node *node = find(draft, path, true);
	return node && S_ISREG(node->stored.mode) ? &node->stored : NULL;
}

static long make_opaque(struct draft *draft, struct draft_node *dir)
{
	dir->stored.flags |= draft->keeps_whiteouts ? INDEX_OPAQUE : 0;
	return dir->emptied_by == draft->archive ? 0 : remove_older(draft, dir, draft->archive);
}

// A symlink in the directory's place is about to be replaced, and where it leads must stay.
static long apply_opaque(struct draft *draft, const struct tar_entry *entry, size_t directory_len)
{
	char directory[ABI_PATH_MAX];
	snprintf(directory, sizeof directory, "%.*s", (int)directory_len, entry->path);
	struct walk *walk;
	TRY(walk_path(draft, directory, entry, false, &walk));
	if (*walk->last)
		TRY(walk_enter(draft, walk, walk->last));
	return make_opaque(draft, walk->dir);
}

static long apply_whiteout(struct draft *draft, const struct tar_entry *entry, const char *last)
{
	if (strcmp(last, WHITEOUT_OPAQUE) == 0)
		return apply_opaque(draft, entry, (size_t)(last - entry->path));
	struct walk *walk;
	TRY(walk_path(draft, entry->path, draft->keeps_whiteouts ? entry : NULL, false, &walk));
	const char *victim = walk->last + strlen(WHITEOUT_PREFIX);
	if (is_dots(victim))
		return -EINVAL;
	struct draft_name *name = name_find(draft, walk->dir, victim);
	if (!name)
		return draft->keeps_whiteouts ? name_set(draft, walk->dir, victim, NULL) : 0;
	if (name->archive < draft->archive)
		return name_remove(draft, name);
	return is_dir(name->file) ? make_opaque(draft, name->file) : 0;
}

static long set_attributes(struct draft *draft, const struct tar_entry *entry,
			   struct index_node *stored)
{
	stored->mode = S_ISLNK(entry->mode) ? S_IFLNK | ACCESSPERMS : entry->mode;
	stored->uid = entry->uid;
	stored->gid = entry->gid;
	stored->rdev = entry->rdev;
	stored->flags &= ~(uint32_t)INDEX_IMPLIED;
	stored->mtime_seconds = entry->mtime.tv_sec;
	stored->mtime_nanoseconds = (uint32_t)entry->mtime.tv_nsec;
	stored->xattrs_size = (uint32_t)entry->xattrs.left;
	stored->xattrs_at =
		(uint64_t)TRY(output_append(&draft->output, entry->xattrs.at, entry->xattrs.left));
	return 0;
}

static long fill_node(struct draft *draft, const struct tar_entry *entry, struct source *contents,
		      struct draft_node *node)
{
	struct index_node *stored = &node->stored;
	if (S_ISLNK(entry->mode)) {
		node->target = mem_strdup(&kernel_account, entry->target);
		stored->size = (int64_t)strlen(entry->target);
		stored->contents_at = (uint64_t)TRY(
			output_append(&draft->output, entry->target, (size_t)stored->size));
		if (!node->target)
			return -ENOMEM;
	} else if (S_ISREG(entry->mode)) {
		stored->size = entry->size;
		TRY(output_contents(&draft->output, contents, stored));
	}
	return set_attributes(draft, entry, stored);
}

static long apply_link(struct draft *draft, const struct tar_entry *entry)
{
	struct draft_node *file = find(draft, entry->target, false);
	if (!file || is_dir(file))
		return -ENOLINK;
	file->stored.nlink++; // the walk may replace its only name
	struct walk *walk;
	long result = walk_path(draft, entry->path, entry, false, &walk);
	if (result == 0)
		result = *walk->last ? name_set(draft, walk->dir, walk->last, file) : -EINVAL;
	return node_put(draft, file) ?: result;
}

long draft_apply(struct draft *draft, const struct tar_entry *entry, struct source *contents)
{
	if (draft->followed > DRAFT_FOLLOWED_MAX)
		return -EMLINK;
	const char *slash = strrchr(entry->path, '/'), *last = slash ? slash + 1 : entry->path;
	if (strncmp(last, WHITEOUT_PREFIX, strlen(WHITEOUT_PREFIX)) == 0) {
		long result = apply_whiteout(draft, entry, last);
		return result == -ENOTDIR ? 0 : result;
	}
	if (!(entry->mode & S_IFMT))
		return apply_link(draft, entry);
	struct walk *walk;
	TRY(walk_path(draft, entry->path, entry, false, &walk));
	const struct draft_name *old = name_find(draft, walk->dir, walk->last);
	if (S_ISDIR(entry->mode) && (!*walk->last || (old && is_dir(old->file)))) {
		if (*walk->last)
			TRY(walk_enter(draft, walk, walk->last));
		return set_attributes(draft, entry, &walk->dir->stored);
	}
	if (!*walk->last || (S_ISLNK(entry->mode) && !*entry->target))
		return -EINVAL;
	struct draft_node *node = NEW(&kernel_account, struct draft_node);
	if (!node)
		return -ENOMEM;
	node->stored.mode = entry->mode;
	TRY(name_set(draft, walk->dir, walk->last, node));
	return fill_node(draft, entry, contents, node);
}

long draft_begin(struct draft *draft)
{
	draft->archive = 1;
	draft->root = implied_directory((struct timespec){ 0 });
	return draft->root ? 0 : -ENOMEM;
}

void draft_end(struct draft *draft)
{
	SCRATCH struct draft_node *root = MOVE(draft->root); // so that no contents are erased
	if (root)
		IGNORE(remove_older(draft, root, UINT32_MAX));
	text_free(&draft->output.pending);
}

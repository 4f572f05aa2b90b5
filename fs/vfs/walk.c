// From a pathname to a path.
//
// Trust:   the guest chooses the text and the tree. A walk follows at most 40 links, and never
//          recurses: a link's text is put in front of what is left.
// Locking: a walk is a reader of the cache (dcache_lock.h) and holds no reference. It swaps one for
//          the other to ask a filesystem.
// Linux:   as path_resolution(7) and openat2(2), with fs.protected_symlinks set.
#include <linux/openat2.h>
#include <string.h>
#include <unistd.h>

#include "fs/vfs/acl.h"
#include "fs/vfs/internal.h"

enum { LINKS_MAX = 40 };
enum { RESOLVE_SCOPED = RESOLVE_BENEATH | RESOLVE_IN_ROOT };
enum { STEP_FOLLOWED_LINK = 1 };

struct walk {
	const struct pathname *name;
	int open_flags;
	struct dcache_readers *readers;
	struct path at;	    // borrowed while the lock is held
	struct path pinned; // keeps `at` while it is not
	struct path scope;  // the root, under RESOLVE_SCOPED
	const char *rest;
	char *spliced; // holds `rest` once a link has been followed
	uint64_t serial, horizon;
	int links;
	bool fresh;
	// What ".." has checked since the lock was last taken, which costs the depth of the tree.
	const struct mount *known_mount; // we are below its root
	bool known_in_scope;
};

struct component {
	const char *text;
	size_t len;
	enum last_kind kind;
};

static void walk_lock(struct walk *walk)
{
	walk->readers = dcache_read_begin();
}

static void walk_unlock(struct walk *walk)
{
	struct path old = walk->pinned;
	walk->pinned = path_get(&walk->at);
	walk->known_mount = NULL;
	walk->known_in_scope = false;
	dcache_read_end(&walk->readers);
	path_put(&old);
}

static const struct path *walk_root(const struct walk *walk)
{
	return walk->scope.mount ? &walk->scope : &walk->name->fs->root;
}

static long walk_move(struct walk *walk, const struct path *to)
{
	if (unlikely(walk->name->resolve & RESOLVE_NO_XDEV) && to->mount != walk->at.mount)
		return -EXDEV;
	walk->at = *to;
	return 0;
}

static long walk_may_search(struct walk *walk)
{
	struct inode *dir = path_inode(&walk->at);
	if (!inode_is_dir(dir))
		return -ENOTDIR;
	if (likely(!dir->ops->permission && !acl_may_decide(dir, walk->name->cred)))
		return inode_permission_by_mode(dir, walk->name->cred, X_OK);
	walk_unlock(walk);
	long result = inode_permission(dir, walk->name->cred, X_OK);
	walk_lock(walk);
	return result;
}

bool path_is_within_locked(struct path path, const struct path *top)
{
	while (path.mount != top->mount && path.mount->parent)
		path = (struct path){ path.mount->parent, path.mount->point };
	return path.mount == top->mount && dentry_is_within_locked(path.dentry, top->dentry);
}

// A rename can take a directory out from under a bind mount's root, or the scope.
static long walk_check_within(struct walk *walk, const struct path *up)
{
	if (up->mount->root->parent && up->mount != walk->known_mount &&
	    !dentry_is_within_locked(up->dentry, up->mount->root))
		return -ENOENT;
	if (walk->scope.mount && !walk->known_in_scope && !path_is_within_locked(*up, &walk->scope))
		return -EAGAIN;
	walk->known_mount = walk->known_mount ?: up->mount;
	walk->known_in_scope = true;
	return 0;
}

static long walk_up(struct walk *walk)
{
	const struct path *root = walk_root(walk);
	struct path up = walk->at;
	while (!path_equal(&up, root) && up.dentry == up.mount->root && up.mount->parent) {
		if (up.mount == walk->known_mount)
			walk->known_mount = NULL;
		up = (struct path){ up.mount->parent, up.mount->point };
	}
	if (path_equal(&up, root) || up.dentry == up.mount->root || !up.dentry->parent) {
		if (walk->name->resolve & RESOLVE_BENEATH)
			return -EXDEV;
		up = walk->at;
	} else {
		up.dentry = up.dentry->parent;
		TRY(walk_check_within(walk, &up));
	}
	path_descend_locked(&up);
	walk->fresh = false;
	return walk_move(walk, &up);
}

// Asks the filesystem, with the lock dropped. The entry is borrowed from walk->pinned.
static long walk_ask(struct walk *walk, const struct component *part, struct dentry **out)
{
	if (walk->name->resolve & RESOLVE_CACHED)
		return -EAGAIN;
	if (!walk->serial)
		walk->serial = lookup_serial();
	char name[ABI_NAME_MAX + 1];
	*(char *)mempcpy(name, part->text, part->len) = '\0';
	struct lookup lookup = { .name = name,
				 .rest = walk->rest + strspn(walk->rest, "/"),
				 .open_flags = walk->open_flags,
				 .serial = walk->serial };
	walk_unlock(walk);
	struct dentry *dir = walk->at.dentry;
	struct dentry *found = NULL;
	mutex_lock(&dir->inode->lock);
	long result = dentry_fetch(dir, &lookup, &found);
	mutex_unlock(&dir->inode->lock);
	walk_lock(walk);
	if (result < 0)
		return result;
	if (found->parent != dir) {
		// Renamed meanwhile, so it does not keep `dir` alive: look again.
		dcache_read_end(&walk->readers);
		dentry_put(found);
		walk_lock(walk);
		return 0;
	}
	CHECK(!ref_put(&dir->ref));
	*out = walk->pinned.dentry = found;
	return 0;
}

bool may_follow_link(const struct inode *dir, const struct inode *link, const struct cred *cred)
{
	uid_t owner = READ_ONCE(link->attr.uid);
	return (READ_ONCE(dir->attr.mode) & (S_ISVTX | S_IWOTH)) != (S_ISVTX | S_IWOTH) ||
	       owner == cred->fsuid || owner == READ_ONCE(dir->attr.uid);
}

static long walk_splice(struct walk *walk, struct inode *link)
{
	UNZEROED char target[ABI_PATH_MAX];
	TRY(inode_readlink(link, target));
	size_t len = strlen(target);
	size_t rest_size = strlen(walk->rest) + 1;
	if (!len)
		return -ENOENT;
	char *spliced = mem_alloc_raw(walk->name->account, len + rest_size);
	if (!spliced)
		return -ENOMEM;
	memcpy(mempcpy(spliced, target, len), walk->rest, rest_size);
	mem_free(walk->spliced);
	walk->rest = walk->spliced = spliced;
	return 0;
}

static long walk_jump(struct walk *walk, struct inode *link)
{
	OWNED_PATH(target);
	TRY(link->ops->jump(link, &target));
	if (walk->name->resolve & RESOLVE_NO_MAGICLINKS)
		return -ELOOP;
	if (walk->name->resolve & RESOLVE_SCOPED)
		return -EXDEV;
	TRY(walk_move(walk, &target));
	SWAP(walk->pinned, target);
	return 0;
}

static long walk_follow(struct walk *walk, const struct path *link, bool is_last)
{
	if (++walk->links > LINKS_MAX || link->mount->flags & MS_NOSYMFOLLOW ||
	    walk->name->resolve & RESOLVE_NO_SYMLINKS)
		return -ELOOP;
	if (is_last && !may_follow_link(path_inode(&walk->at), path_inode(link), walk->name->cred))
		return -EACCES;
	struct inode *inode = inode_get(path_inode(link));
	bool is_magic = inode->ops->jump, sets_atime = link_read_sets_atime(link);
	walk_unlock(walk);
	if (sets_atime)
		link_set_atime(inode);
	long result = is_magic ? walk_jump(walk, inode) : walk_splice(walk, inode);
	inode_put(inode);
	walk_lock(walk);
	walk->fresh = false;
	if (result < 0 || is_magic)
		return result;
	if (walk->rest[0] == '/') {
		if (walk->name->resolve & RESOLVE_BENEATH)
			return -EXDEV;
		TRY(walk_move(walk, walk_root(walk)));
	}
	return STEP_FOLLOWED_LINK;
}

// Finds a name in the current directory. Gives a path whose inode is NULL for a miss.
static long walk_find(struct walk *walk, const struct component *part, struct path *out)
{
	if (part->len > ABI_NAME_MAX)
		return -ENAMETOOLONG;
	struct dentry *found = dentry_find_locked(walk->at.dentry, part->text, part->len,
						  walk->serial, walk->horizon);
	while (!found)
		TRY(walk_ask(walk, part, &found));
	*out = (struct path){ walk->at.mount, found };
	if (unlikely(!list_is_empty(&found->mounts)))
		path_descend_locked(out);
	walk->fresh = walk->serial && out->dentry->checked_at >= walk->serial;
	return 0;
}

static struct component walk_next(struct walk *walk)
{
	const char *start = walk->rest;
	while (*start == '/')
		start++;
	const char *end = start;
	while (*end && *end != '/')
		end++;
	walk->rest = end;
	struct component part = { start, (size_t)(end - start), LAST_NAME };
	if (part.len == 0)
		part.kind = LAST_ROOT;
	else if (start[0] == '.' && part.len == 1)
		part.kind = LAST_DOT;
	else if (start[0] == '.' && part.len == 2 && start[1] == '.')
		part.kind = LAST_DOT_DOT;
	return part;
}

static bool walk_is_at_last(const struct walk *walk)
{
	const char *rest = walk->rest;
	while (*rest == '/')
		rest++;
	return !*rest;
}

static void walk_record(const struct walk *walk, const struct component *part, struct walk_end *end)
{
	end->kind = part->kind;
	end->trailing_slash = *walk->rest == '/';
	end->name_too_long = part->len > ABI_NAME_MAX;
	*(char *)mempcpy(end->name, part->text, MIN(part->len, (size_t)ABI_NAME_MAX)) = '\0';
}

static long walk_components(struct walk *walk, unsigned flags, struct walk_end *end)
{
	for (;;) {
		struct component part = walk_next(walk);
		bool is_last = walk_is_at_last(walk);
		if (part.kind != LAST_ROOT)
			TRY(walk_may_search(walk));
		if (is_last && flags & WALK_PARENT) {
			walk_record(walk, &part, end);
			return 0;
		}
		if (is_last && part.kind == LAST_NAME && *walk->rest) {
			if (flags & WALK_CREATE)
				return -EISDIR;
			flags |= WALK_FOLLOW | WALK_DIRECTORY;
		}
		if (part.kind == LAST_DOT_DOT) {
			TRY(walk_up(walk));
		} else if (part.kind == LAST_NAME) {
			struct path found;
			TRY(walk_find(walk, &part, &found));
			if (!path_inode(&found)) {
				if (!is_last || !(flags & WALK_CREATE))
					return -ENOENT;
				walk_record(walk, &part, end);
				return WALK_MISSING;
			}
			if (inode_type(path_inode(&found)) != S_IFLNK ||
			    (is_last && !(flags & WALK_FOLLOW)))
				TRY(walk_move(walk, &found));
			else if (TRY(walk_follow(walk, &found, is_last)) == STEP_FOLLOWED_LINK)
				continue;
		}
		if (is_last)
			break;
	}
	return flags & WALK_DIRECTORY && !inode_is_dir(path_inode(&walk->at)) ? -ENOTDIR : 0;
}

static bool starts_upwards(const char *text)
{
	while (text[0] == '.' && text[1] == '/')
		text += 1 + strspn(text + 1, "/");
	return text[0] == '.' && text[1] == '.' && (!text[2] || text[2] == '/');
}

long path_walk(const struct pathname *name, unsigned flags, int open_flags, struct walk_end *end)
{
	bool is_absolute = name->text[0] == '/';
	if (!name->text[0] && !(flags & WALK_EMPTY))
		return -ENOENT;
	if (is_absolute && name->resolve & RESOLVE_BENEATH)
		return -EXDEV;
	if (name->resolve & RESOLVE_IN_ROOT && name->start &&
	    !inode_is_dir(path_inode(name->start)))
		return -ENOTDIR;
	struct walk walk = { .name = name, .open_flags = open_flags, .rest = name->text };
	// The host may have given the start another parent.
	OWNED_PATH(moved);
	if (unlikely(starts_upwards(name->text)) && !(name->resolve & RESOLVE_CACHED)) {
		if (name->start)
			path_relocate(name->start, &moved);
		else
			fs_context_relocate_cwd(name->fs);
	}
	walk.horizon = lookup_horizon();

	walk_lock(&walk);
	walk.at = moved.mount ? moved : name->start ? *name->start : name->fs->cwd;
	if (name->resolve & RESOLVE_SCOPED)
		walk.scope = path_get(&walk.at);
	if (is_absolute)
		walk.at = *walk_root(&walk);
	long result = walk_components(&walk, flags, end);
	if (result >= 0)
		end->path = path_get(&walk.at);
	dcache_read_end(&walk.readers);

	end->serial = walk.serial;
	end->fresh = walk.fresh;
	path_put(&walk.pinned);
	path_put(&walk.scope);
	mem_free(walk.spliced);
	return result;
}

long path_resolve(const struct pathname *name, unsigned walk_flags, struct path *out)
{
	WALK_END(end);
	TRY(path_walk(name, walk_flags, -1, &end));
	*out = path_move(&end.path);
	return 0;
}

long path_stat(const struct pathname *name, unsigned walk_flags, struct attr *out,
	       struct path *found)
{
	WALK_END(end);
	TRY(path_walk(name, walk_flags, -1, &end));
	TRY(inode_getattr(path_inode(&end.path), end.fresh, out));
	if (found)
		*found = path_move(&end.path);
	return 0;
}

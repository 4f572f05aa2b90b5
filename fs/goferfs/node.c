// The table of nodes, one for each host file, and the names by which they are reached.
#include "fs/goferfs/node.h"

#include <sys/sysmacros.h>

#include "base/status.h"
#include "fs/host/io.h"

enum { OLD_CTIME_SECONDS = 3 }; // more than the coarsest clock of a filesystem

// Where the guests meet at a host's FIFO or socket, whichever mount or container they come by.
struct rendezvous {
	void *endpoint;
	struct hash_node hash_node;
	bool hashed;
	uint64_t dev, ino;
	size_t node_count;
};
static struct mutex rendezvous_lock = MUTEX_INIT(RANK_GOFER_NODES); // after an export's
static struct hash_table rendezvous_table;

static struct place *first_place(const struct node *node)
{
	return node ? LIST_FIRST_ITEM(&node->places, struct place, node) : NULL;
}

// NULL also if the directory has been removed.
static struct place *place_new_locked(struct goferfs *fs, struct node *dir, const char *name)
{
	SCRATCH char *copy = mem_strdup(fs->fs.account, name);
	struct place *parent = first_place(dir);
	struct place *place = copy && (parent || !dir) ? NEW(fs->fs.account, struct place) : NULL;
	if (!place)
		return NULL;
	ref_init(&place->ref);
	place->name = MOVE(copy);
	place->parent = parent;
	if (parent)
		ref_get(&parent->ref);
	return place;
}

struct place *place_new(struct goferfs *fs, struct node *dir, const char *name)
{
	GUARD(&fs->lock);
	return place_new_locked(fs, dir, name);
}

void place_put(struct place *place)
{
	while (place && ref_put(&place->ref)) {
		struct place *parent = place->parent;
		mem_free(place->name);
		mem_free(place);
		place = parent;
	}
}

static void place_drop(struct node *node, struct place *place)
{
	list_remove(&node->places, &place->node);
	place->owner = NULL;
	place_put(place);
}

static void place_add(struct node *node, struct place *place)
{
	place->owner = node;
	list_prepend(&node->places, &place->node);
}

static struct place *place_find(const struct node *node, const struct node *dir, const char *name)
{
	LIST_FOR_EACH(place, &node->places, struct place, node)
		if (place->parent == first_place(dir) &&
		    (dir && dir->inode.ignores_case ? strcasecmp : strcmp)(place->name, name) == 0)
			return place;
	return NULL;
}

static struct attr attr_of(const struct gofer_attrs *attrs)
{
	return (struct attr){
		.mode = attrs->mode,
		.uid = attrs->uid,
		.gid = attrs->gid,
		.nlink = attrs->nlink,
		.dev = dev_from_host(attrs->dev),
		.rdev = makedev(attrs->rdev_major, attrs->rdev_minor),
		.ino = attrs->ino,
		.size = (int64_t)attrs->size,
		.blocks = (int64_t)attrs->blocks,
		.atime = attrs->atime,
		.mtime = attrs->mtime,
		.ctime = attrs->ctime,
		.btime = attrs->btime,
		.flags = attrs->flags & STATX_INODE_FLAGS,
	};
}

bool node_is(const struct node *node, const struct gofer_attrs *attrs)
{
	return node->inode.attr.ino == attrs->ino &&
	       node->inode.attr.dev == dev_from_host(attrs->dev) &&
	       inode_type(&node->inode) == (attrs->mode & S_IFMT) && node->handle == attrs->handle;
}

// False if the node already has newer attributes.
static bool update(struct node *node, const struct gofer_attrs *attrs, uint64_t ticket)
{
	GUARD(node_lock(node));
	if (ticket < node->ticket || !node_is(node, attrs))
		return false;
	node->ticket = ticket;
	node->stale = false;
	node->lacks = attrs->lacks;
	if (attrs->lacks & GOFER_XATTR_ACCESS_ACL)
		node->inode.acl_hints = 0;
	else
		inode_expect_acl(&node->inode);
	node->told.ticket = ticket;
	node->told.ctime = attrs->ctime;
	node->told.ctime_is_old = attrs->ctime.tv_sec <
				  clock_read(CLOCK_REALTIME_COARSE) / SECOND - OLD_CTIME_SECONDS;
	node->told.opened_since = node->open_count || node->writer_count;
	node->told.written_since = node->writer_count;
	// Our own reads move it here first, and on the host a mere lookup reads a symlink.
	bool keeps_atime =
		timespec_equal(node->inode.attr.ctime, attrs->ctime) &&
		node->inode.fs->host_sets_atime &&
		(S_ISLNK(attrs->mode) || timespec_is_after(node->inode.attr.atime, attrs->atime));
	if (!keeps_atime &&
	    !timespec_equal(node->inode.attr.atime, attrs->atime)) // of which no report comes
		view_revoke(&node->inode, REVOKE_ATIME, NULL);
	GUARD(&node->inode.attr_lock);
	struct attr *attr = &node->inode.attr;
	WRITE_ONCE(attr->mode, attrs->mode);
	WRITE_ONCE(attr->uid, attrs->uid);
	WRITE_ONCE(attr->gid, attrs->gid);
	WRITE_ONCE(attr->nlink, attrs->nlink);
	attr->size = (int64_t)attrs->size;
	attr->blocks = (int64_t)attrs->blocks;
	attr->atime = keeps_atime ? attr->atime : attrs->atime;
	attr->mtime = attrs->mtime;
	attr->ctime = attrs->ctime;
	attr->btime = attrs->btime;
	attr->flags = attrs->flags & STATX_INODE_FLAGS;
	return true;
}

void node_update(struct node *node, const struct gofer_attrs *attrs, uint64_t ticket)
{
	update(node, attrs, ticket);
}

static struct rendezvous *rendezvous_of(const struct node *node)
{
	return ITEM_OF(node->inode.shared_endpoint, struct rendezvous, endpoint);
}

// When its file has lost its last name, or with `leaves` when a node of it is released.
static void rendezvous_drop(struct rendezvous *rendezvous, bool leaves)
{
	if (!rendezvous)
		return;
	GUARD(&rendezvous_lock);
	if (leaves && --rendezvous->node_count)
		return;
	if (rendezvous->hashed)
		hash_remove(&rendezvous_table, &rendezvous->hash_node);
	rendezvous->hashed = false;
	if (leaves)
		mem_free(rendezvous);
}

static void unhash(struct node *node)
{
	if (node->hashed)
		hash_remove(&goferfs_of(node)->nodes, &node->hash_node);
	node->hashed = false;
}

static uint64_t hash_of(const struct gofer_attrs *attrs)
{
	return hash_bytes(&attrs->ino, sizeof attrs->ino, attrs->dev);
}

// No one container pays for it, since it may outlast any of them.
static struct rendezvous *rendezvous_join(const struct gofer_attrs *attrs)
{
	GUARD(&rendezvous_lock);
	HASH_FOR_EACH(known, &rendezvous_table, hash_of(attrs), struct rendezvous, hash_node) {
		if (known->dev == attrs->dev && known->ino == attrs->ino) {
			known->node_count++;
			return known;
		}
	}
	struct rendezvous *fresh = NEW(&kernel_account, struct rendezvous);
	if (!fresh)
		return NULL;
	*fresh = (struct rendezvous){ .hashed = true, attrs->dev, attrs->ino, .node_count = 1 };
	hash_insert(&rendezvous_table, &fresh->hash_node, hash_of(attrs));
	return fresh;
}

// A directory that turns up elsewhere is a new node, so that no directory has two names and no
// rename on the host can make a cycle of ours.
static struct node *find_locked(struct goferfs *fs, const struct sighting *seen)
{
	const struct gofer_attrs *attrs = &seen->step->attrs;
	HASH_FOR_EACH(node, &fs->nodes, hash_of(attrs), struct node, hash_node) {
		if (!node_is(node, attrs) ||
		    (S_ISDIR(attrs->mode) && !place_find(node, seen->dir, seen->name)) ||
		    (S_ISLNK(attrs->mode) && strcmp(node->target, seen->step->target) != 0))
			continue;
		if (ref_tryget(&node->inode.ref))
			return node;
	}
	return NULL;
}

static struct node *add_locked(struct goferfs *fs, const struct gofer_step *step)
{
	bool is_link = S_ISLNK(step->attrs.mode);
	SCRATCH char *target = is_link ? mem_strdup(fs->fs.account, step->target) : NULL;
	size_t size =
		S_ISDIR(step->attrs.mode) ? sizeof(struct directory_node) : sizeof(struct node);
	struct node *node = target || !is_link ? mem_alloc(fs->fs.account, size) : NULL;
	if (!node)
		return NULL;
	struct attr attr = attr_of(&step->attrs);
	inode_init(&node->inode, &fs->fs, &node_ops, &attr);
	node->inode.is_volatile = !fs->cached && S_ISDIR(attr.mode);
	node->inode.expires = fs->cached && !fs->exclusive;
	node->inode.ignores_case = fs->ignores_case && attr.dev == fs->fs.dev;
	node->inode.is_delegable = fs->cached && S_ISREG(attr.mode);
	node->inode.is_shared_with_host = !fs->cached && S_ISREG(attr.mode);
	node->shard = shard_for_new_node();
	node->target = MOVE(target);
	node->handle = step->attrs.handle;
	mutex_init(&node->busy, RANK_GOFER);
	hash_insert(&fs->nodes, &node->hash_node, hash_of(&step->attrs));
	node->hashed = true;
	return node;
}

static void note_name(struct node *node, const struct sighting *seen)
{
	struct name_at name = { name_key(seen->dir, seen->name), seen->ticket };
	GUARD(node_lock(node));
	node->keeps_reader = goferfs_of(node)->cached || (seen->dir && node_is_followed(seen->dir));
	node->seen = name;
}

static long record_locked(struct node *node, const struct sighting *seen)
{
	bool is_latest = update(node, &seen->step->attrs, seen->ticket);
	if (!seen->name)
		return 0;
	if (is_latest)
		note_name(node, seen);
	struct place *place = place_find(node, seen->dir, seen->name);
	if (!place && !is_latest && !seen->dir_is_locked)
		return -ESTALE;
	if (!place)
		place = place_new_locked(goferfs_of(node), seen->dir, seen->name);
	if (!place)
		return seen->dir && !first_place(seen->dir) ? -ENOENT : -ENOMEM;
	place->handle = seen->step->attrs.handle;
	list_remove(&node->places, &place->node);
	while (is_latest && seen->step->attrs.nlink == 1 && first_place(node))
		place_drop(node, first_place(node));
	place_add(node, place);
	return 0;
}

long node_get(struct goferfs *fs, const struct sighting *sighting, struct inode **out)
{
	OWNED(inode) inode = NULL;
	GUARD(&fs->lock);
	struct node *node = find_locked(fs, sighting);
	if (!node)
		node = add_locked(fs, sighting->step);
	if (!node)
		return -ENOMEM;
	inode = &node->inode;
	mode_t type = inode_type(inode);
	if ((type == S_IFIFO || type == S_IFSOCK) && !inode->shared_endpoint) {
		struct rendezvous *rendezvous = rendezvous_join(&sighting->step->attrs);
		if (!rendezvous)
			return -ENOMEM;
		inode->shared_endpoint = &rendezvous->endpoint;
	}
	TRY(record_locked(node, sighting));
	*out = MOVE(inode);
	return 0;
}

static void forget(struct node *node)
{
	GUARD(&goferfs_of(node)->lock);
	unhash(node);
	node_forget_watch_locked(node);
	if (node_is_followed(node))
		node_unfollow_locked(node);
	while (first_place(node))
		place_drop(node, first_place(node));
}

void node_release(struct inode *inode)
{
	struct node *node = node_of(inode);
	node_close_descriptors(node);
	forget(node);
	if (inode_is_dir(inode))
		directory_release(node);
	rendezvous_drop(rendezvous_of(node), true);
	mem_free(node->target);
	mem_free(node);
}

void node_changed_locked(struct node *node)
{
	node->ticket = lookup_serial();
	node->stale = true;
}

static void changed(struct node *node)
{
	GUARD(node_lock(node));
	node_changed_locked(node);
}

void node_linked(struct node *node, struct place *place)
{
	GUARD(&goferfs_of(node)->lock);
	place_add(node, place);
	changed(node);
}

// True if it was the last.
static bool count_link_lost(struct node *node)
{
	GUARD(node_lock(node));
	bool had_changed = node->stale;
	node_changed_locked(node);
	GUARD(&node->inode.attr_lock);
	struct attr *attr = &node->inode.attr;
	if (had_changed && inode_is_dir(&node->inode)) // the host can no longer say when
		attr->mtime = attr_now();
	WRITE_ONCE(attr->nlink, inode_is_dir(&node->inode) || !attr->nlink ? 0 : attr->nlink - 1);
	return !attr->nlink;
}

void node_unlinked(struct node *node, struct node *dir, const char *name)
{
	GUARD(&goferfs_of(node)->lock);
	for (struct place *place; (place = place_find(node, dir, name));)
		place_drop(node, place);
	// The host may give its number to a new file.
	if (count_link_lost(node)) {
		unhash(node);
		rendezvous_drop(rendezvous_of(node), false);
	}
}

// The old place stays, with its new contents, since a directory's children point at it.
void node_moved(struct node *node, struct node *dir, const char *name, struct place *place)
{
	GUARD(&goferfs_of(node)->lock);
	struct place *old = place_find(node, dir, name);
	// Only a race with a rename on the host can put a directory below itself.
	bool is_cycle = false;
	for (const struct place *above = place; above; above = above->parent)
		is_cycle |= above == old;
	if (old && !is_cycle) {
		SWAP(old->parent, place->parent);
		SWAP(old->name, place->name);
	}
	if (old || inode_is_dir(&node->inode))
		place_put(place);
	else
		place_add(node, place);
	changed(node);
}

bool node_drop_first_place(struct node *node)
{
	GUARD(&goferfs_of(node)->lock);
	if (node->places.first == node->places.last)
		return false;
	place_drop(node, first_place(node));
	return true;
}

struct inode *node_parent(struct node *node, char name[static ABI_NAME_MAX + 1])
{
	GUARD(&goferfs_of(node)->lock);
	const struct place *place = first_place(node);
	struct node *dir = place && place->parent ? place->parent->owner : NULL;
	if (!dir || !ref_tryget(&dir->inode.ref))
		return NULL;
	*(char *)mempcpy(name, place->name, strnlen(place->name, ABI_NAME_MAX)) = '\0';
	return &dir->inode;
}

#include "fs/vfs/dentry.h"

#include <string.h>

#include "base/host_epoch.h"
#include "fs/vfs/internal.h"

// How many entries one insertion may look at to find a victim, and how many go when memory is
// short.
enum { EVICTION_STEPS = 16, SHORTAGE_EVICTIONS = 1024 };
enum { LIMIT_PER_ENTRY = 16 << 10 };

static struct hash_table entries;
static struct list by_age; // oldest first

// Entries that have left the cache. Their references go once dcache_lock is dropped.
static void dropped_free(struct list *dropped)
{
	LIST_FOR_EACH(dentry, dropped, struct dentry, age_node) {
		list_remove(dropped, &dentry->age_node);
		dentry_put(dentry);
	}
}
#define DROPPED(name) CLEANUP(dropped_free) struct list name = { NULL, NULL }

static struct dentry *dentry_alloc(struct account *account, struct inode *inode, const char *name)
{
	size_t len = strnlen(name, ABI_NAME_MAX);
	struct dentry *dentry = NEW_FLEX(account, struct dentry, first_name, len + 1);
	if (!dentry)
		return NULL;
	ref_init(&dentry->ref);
	dentry->inode = inode ? inode_get(inode) : NULL;
	dentry->name = memcpy(dentry->first_name, name, len);
	dentry->name_len = (uint8_t)len;
	return dentry;
}

struct dentry *dentry_new_root(struct account *account, struct inode *inode, const char *name)
{
	return dentry_alloc(account, inode, name);
}

struct dentry *dentry_new_unlinked(struct dentry *dir, struct inode *inode, const char *name)
{
	struct dentry *dentry = dentry_alloc(dir->inode->fs->account, inode, name);
	if (dentry)
		dentry->parent = dentry_get(dir);
	return dentry;
}

void dentry_put(struct dentry *dentry)
{
	while (dentry && ref_put(&dentry->ref)) {
		struct dentry *parent = dentry->parent;
		if (dentry->inode)
			inode_put(dentry->inode);
		if (dentry->name != dentry->first_name)
			mem_free(dentry->name);
		mem_free(dentry);
		dentry = parent;
	}
}

static struct dentry *find_locked(struct dentry *dir, const char *name, size_t len)
{
	uint64_t hash = directory_hash_name(dir->inode, name, len, (uintptr_t)dir);
	HASH_FOR_EACH(dentry, &entries, hash, struct dentry, hash_node)
		if (dentry->parent == dir && dentry->name_len == len &&
		    directory_names_match(dir->inode, dentry->name, name, len))
			return dentry;
	return NULL;
}

static void name_link_locked(struct dentry *dentry)
{
	hash_insert(&entries, &dentry->hash_node,
		    directory_hash_name(dentry->parent->inode, dentry->name, dentry->name_len,
					(uintptr_t)dentry->parent));
	list_append(&dentry->parent->children, &dentry->sibling_node);
	dentry->parent->inode->fs->cached_count++;
}

static void name_unlink_locked(struct dentry *dentry)
{
	view_revoke(dentry->parent->inode, REVOKE_NAME, dentry->name);
	hash_remove(&entries, &dentry->hash_node);
	list_remove(&dentry->parent->children, &dentry->sibling_node);
	dentry->parent->inode->fs->cached_count--;
}

static void drop_one_locked(struct dentry *dentry, struct list *dropped)
{
	name_unlink_locked(dentry);
	dentry->cached = false;
	list_remove(&by_age, &dentry->age_node);
	list_append(dropped, &dentry->age_node);
}

static void drop_below_locked(struct dentry *top, struct list *dropped)
{
	struct dentry *at = top;
	while (at != top || !list_is_empty(&top->children)) {
		if (list_is_empty(&at->children)) {
			drop_one_locked(at, dropped);
			at = at->parent;
		} else {
			at = LIST_FIRST_ITEM(&at->children, struct dentry, sibling_node);
		}
	}
}

// `dentry` may be NULL.
static void drop_locked(struct dentry *dentry, struct list *dropped)
{
	if (!dentry)
		return;
	drop_below_locked(dentry, dropped);
	drop_one_locked(dentry, dropped);
}

// During a change, nobody can come by a reference to an entry that only the cache holds.
static bool is_idle_locked(const struct dentry *dentry)
{
	return dentry->ref.count == 1;
}

// The clock algorithm: an entry that was used since the hand last passed gets another round.
static void evict_locked(size_t keep, size_t steps, struct list *dropped)
{
	for (; steps && entries.count > keep; steps--) {
		struct dentry *oldest = LIST_FIRST_ITEM(&by_age, struct dentry, age_node);
		if (!oldest->recently_used && is_idle_locked(oldest)) {
			drop_one_locked(oldest, dropped);
			continue;
		}
		atomic_store_explicit(&oldest->recently_used, false, memory_order_relaxed);
		list_remove(&by_age, &oldest->age_node);
		list_append(&by_age, &oldest->age_node);
	}
}

void dcache_shrink(size_t count)
{
	DROPPED(dropped);
	DCACHE_WRITE();
	evict_locked(entries.count - MIN(count, entries.count), 2 * entries.count, &dropped);
}

// Its entries hold for good, since the host has no say in them.
static bool is_local(const struct inode *dir)
{
	return !dir->is_volatile && !dir->expires;
}

// Newest first, so that most children go before their parents.
bool dcache_forget_local(void)
{
	DROPPED(dropped);
	DCACHE_WRITE();
	for (struct list_node *at = by_age.last, *older; at; at = older) {
		struct dentry *dentry = container_of(at, struct dentry, age_node);
		older = at->prev;
		if (is_local(dentry->parent->inode) && is_idle_locked(dentry))
			drop_one_locked(dentry, &dropped);
	}
	return !list_is_empty(&dropped);
}

void dcache_forget_filesystem(struct dentry *top)
{
	const struct filesystem *fs = top->inode->fs;
	DROPPED(dropped);
	DCACHE_WRITE();
	drop_below_locked(top, &dropped);
	// Others hang from another mount's root, or from a directory that had left the cache.
	if (unlikely(fs->cached_count))
		LIST_FOR_EACH(dentry, &by_age, struct dentry, age_node)
			if (dentry->parent->inode->fs == fs)
				drop_one_locked(dentry, &dropped);
}

uint64_t lookup_serial(void)
{
	static _Atomic uint64_t walks;
	return ++walks;
}

uint64_t lookup_horizon(void)
{
	static struct mutex lock = MUTEX_INIT(RANK_LEAF);
	static _Atomic int64_t drawn_in;
	static _Atomic uint64_t horizon;
	int64_t epoch = host_epoch();
	if (likely(epoch <= drawn_in))
		return horizon;
	GUARD(&lock);
	if (epoch > drawn_in) {
		horizon = lookup_serial();
		drawn_in = epoch;
	}
	return horizon;
}

// A mount stays where it is even if the host replaces what it covers.
static bool is_good_for_locked(const struct dentry *dentry, uint64_t serial, uint64_t horizon)
{
	const struct inode *dir = dentry->parent->inode;
	return (!dir->is_volatile && (!dir->expires || dentry->checked_at > horizon)) ||
	       (serial && dentry->checked_at >= serial) || !list_is_empty(&dentry->mounts);
}

struct dentry *dentry_find_locked(struct dentry *dir, const char *name, size_t len, uint64_t serial,
				  uint64_t horizon)
{
	struct dentry *dentry = find_locked(dir, name, len);
	if (!dentry || !is_good_for_locked(dentry, serial, horizon))
		return NULL;
	if (!dentry->recently_used)
		dentry->recently_used = true;
	return dentry;
}

bool dentry_is_within_locked(const struct dentry *dentry, const struct dentry *top)
{
	while (dentry && dentry != top)
		dentry = dentry->parent;
	return dentry;
}

// With what its inode keeps, an entry can cost 1 KiB. The host cannot take that back when the guest
// needs it, so the cache keeps to a small part of the limit.
static size_t room_for(const struct account *account)
{
	return MIN(MAX(account->limit / LIMIT_PER_ENTRY, (size_t)SHORTAGE_EVICTIONS),
		   (size_t)DCACHE_MAX);
}

// Makes the cache say what `fresh` says, in place of `known`, which may be NULL.
static struct dentry *publish_locked(struct dentry *fresh, struct dentry *known, uint64_t serial,
				     struct list *dropped)
{
	if (!known || known->inode != fresh->inode) {
		drop_locked(known, dropped);
		evict_locked(room_for(fresh->parent->inode->fs->account) - 1, EVICTION_STEPS,
			     dropped);
		known = dentry_get(fresh);
		known->cached = true;
		name_link_locked(known);
		list_append(&by_age, &known->age_node);
	}
	if (known->checked_at < serial)
		known->checked_at = serial;
	return dentry_get(known);
}

static long publish(struct dentry *dir, const char *name, struct inode *inode, uint64_t serial,
		    bool is_change, struct dentry **out)
{
	OWNED(dentry) fresh = dentry_new_unlinked(dir, inode, name);
	if (!fresh) {
		dcache_shrink(SHORTAGE_EVICTIONS);
		fresh = dentry_new_unlinked(dir, inode, name);
	}
	if (!fresh) {
		if (is_change)
			dentry_forget(dir, name);
		return -ENOMEM;
	}
	if (is_local(dir->inode))
		dcache_note_local();
	DROPPED(dropped);
	DCACHE_WRITE();
	if (is_change)
		dir->inode->fs->changes++;
	*out = publish_locked(fresh, find_locked(dir, name, fresh->name_len), serial, &dropped);
	return 0;
}

struct dentry *dentry_prime(struct dentry *dir, const char *name, struct inode *inode,
			    const struct lookup *since)
{
	if (!dir || !dir->inode || !inode_is_dir(dir->inode) || strlen(name) > ABI_NAME_MAX)
		return NULL;
	OWNED(dentry) fresh = dentry_new_unlinked(dir, inode, name);
	if (!fresh)
		return NULL;
	DROPPED(dropped);
	DCACHE_WRITE();
	struct dentry *known = find_locked(dir, name, fresh->name_len);
	// An entry in use may be halfway through a change, so only a lookup of its own replaces it.
	if (dir->inode->fs->changes != since->changes ||
	    (known && known->inode != inode && !is_idle_locked(known)))
		return NULL;
	return publish_locked(fresh, known, since->serial, &dropped);
}

// False if the entry has left the cache meanwhile.
static bool confirm(struct dentry *dentry, const struct dentry *dir, uint64_t serial)
{
	DCACHE_READ();
	if (!dentry->cached || dentry->parent != dir)
		return false;
	if (dentry->checked_at < serial) // under the directory's lock, so nobody else confirms it
		dentry->checked_at = serial;
	return true;
}

long dentry_fetch(struct dentry *dir, const struct lookup *lookup, struct dentry **out)
{
	struct inode *parent = dir->inode;
	mutex_assert_held(&parent->lock);
	if (parent->removed)
		return -ENOENT;
	uint64_t horizon = parent->expires ? lookup_horizon() : 0;
	OWNED(dentry) known = NULL;
	{
		DCACHE_READ();
		struct dentry *found = find_locked(dir, lookup->name, strlen(lookup->name));
		if (found && is_good_for_locked(found, lookup->serial, horizon)) {
			*out = dentry_get(found);
			return 0;
		}
		known = found ? dentry_get(found) : NULL;
	}
	struct lookup asked = { .name = lookup->name,
				.rest = lookup->rest ? lookup->rest : "",
				.open_flags = lookup->open_flags,
				.parent = dir,
				.cached = known ? known->inode : NULL,
				.is_cached = known,
				.checked_at = known ? known->checked_at : 0,
				.serial = lookup->serial ? lookup->serial : lookup_serial(),
				.changes = parent->fs->changes };
	OWNED(inode) inode = NULL;
	long result = parent->ops->lookup ? parent->ops->lookup(parent, &asked, &inode) : -ENOENT;
	if (result < 0 && result != -ENOENT)
		return result;
	if (!known || known->inode != inode || !confirm(known, dir, asked.serial))
		return publish(dir, lookup->name, inode, asked.serial, false, out);
	*out = MOVE(known);
	return 0;
}

struct dentry *dentry_recall(struct dentry *dir, const char *name)
{
	DCACHE_READ();
	struct dentry *found = find_locked(dir, name, strlen(name));
	return found && found->inode ? dentry_get(found) : NULL;
}

long dentry_lookup(struct dentry *dir, const struct lookup *lookup, struct dentry **out)
{
	if (!inode_is_dir(dir->inode))
		return -ENOTDIR;
	OWNED(dentry) found = NULL;
	GUARD(&dir->inode->lock);
	TRY(dentry_fetch(dir, lookup, &found));
	if (!found->inode)
		return -ENOENT;
	*out = MOVE(found);
	return 0;
}

long dentry_created(struct dentry *dir, const char *name, struct inode *inode, uint64_t serial,
		    struct dentry **out)
{
	return publish(dir, name, inode, serial, true, out);
}

static struct dentry *parent_of(const struct dentry *dentry)
{
	DCACHE_READ();
	return dentry->parent ? dentry_get(dentry->parent) : NULL;
}

void dentry_doubt(struct dentry *dentry)
{
	OWNED(dentry) dir = parent_of(dentry);
	if (!dir)
		return;
	DROPPED(dropped);
	GUARD(&dir->inode->lock);
	DCACHE_WRITE();
	if (dentry->cached && dentry->parent == dir && list_is_empty(&dentry->mounts))
		drop_locked(dentry, &dropped);
}

void dentry_forget(struct dentry *dir, const char *name)
{
	DROPPED(dropped);
	DCACHE_WRITE();
	dir->inode->fs->changes++;
	drop_locked(find_locked(dir, name, strlen(name)), &dropped);
}

// The caller of the rename holds both directories, so the old parent's reference is not its last.
static void place_locked(struct dentry *dentry, struct dentry *dir, char *name,
			 struct list *dropped)
{
	if (dentry->name != dentry->first_name)
		mem_free(dentry->name);
	dentry->name = name;
	dentry->name_len = (uint8_t)strlen(name);
	CHECK(!ref_put(&dentry->parent->ref));
	dentry->parent = dentry_get(dir);
	drop_locked(find_locked(dir, name, dentry->name_len), dropped);
}

void dentry_renamed(struct dentry *moved, struct dentry *dir, char *name, struct dentry *other,
		    char *other_name)
{
	DROPPED(dropped);
	DCACHE_WRITE();
	dir->inode->fs->changes++;
	struct dentry *old_dir = moved->parent;
	if (moved->cached)
		name_unlink_locked(moved);
	if (other && other->cached)
		name_unlink_locked(other);
	place_locked(moved, dir, name, &dropped);
	if (other)
		place_locked(other, old_dir, other_name, &dropped);
	if (moved->cached)
		name_link_locked(moved);
	if (other && other->cached)
		name_link_locked(other);
}

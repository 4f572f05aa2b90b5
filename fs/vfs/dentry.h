// The dentry cache: names, and the inodes or misses that they lead to.
//
// Theory of operation
//
// One hash table, keyed by parent and name, serves every filesystem. An entry's inode never
// changes: when a name comes to mean something else, the entry leaves the cache with all below it,
// and a new one takes its place. Open files keep the old one. Only a rename moves an entry.
//
// A walk that misses locks the directory, asks the filesystem, and adds the answer (dentry_fetch).
// The filesystem may add further names that it learnt on the way (dentry_prime). It does not hold
// their directories' locks, so they are refused if any name in it has changed since it was asked.
//
// In a volatile directory, such as one that the host may change, an entry is good only for the walk
// that last checked it. Each walk has a serial number for that purpose. In a directory that
// expires, an entry is good until the end of the epoch (base/host_epoch.h) in which it was checked.
//
// The cache holds a reference to each entry, and each entry to its parent. Beyond DCACHE_MAX
// entries, or fewer when memory is short, a clock algorithm evicts those that nothing else holds.
// Those that are found again without the host also go when the sandbox is quiet (dcache_aging.c).
//
// Locking: a walk through cached names takes no lock (dcache_lock.h) and no reference. dentry_put
//          may release an inode.
#pragma once

#include "base/hash.h"
#include "fs/vfs/dcache_lock.h"
#include "fs/vfs/inode.h"

enum { DCACHE_MAX = 65536 };

struct dentry {
	struct ref ref;
	struct inode *inode; // never changes; NULL for a miss

	// Under dcache_lock.
	struct hash_node hash_node;
	struct dentry *parent; // NULL for a root
	char *name;
	uint8_t name_len;
	bool cached; // false for a root, and once the name has gone
	atomic_bool recently_used;
	_Atomic uint64_t checked_at; // the serial of the last walk that asked the filesystem
	struct list mounts;	     // of mount.point_node: those on it, in any namespace
	struct list children;	     // of dentry.sibling_node: the cached ones
	struct list_node sibling_node, age_node;
	char first_name[];
};
DECLARE_REF(dentry)

// One step through the cache, with no permission check and no mount crossed: for a filesystem
// stacked on another. Uses the name, rest and open_flags of `lookup`. A miss is -ENOENT.
MUST_USE long dentry_lookup(struct dentry *dir, const struct lookup *lookup, struct dentry **out);

// For a filesystem that learns more than it was asked: records that `name` in `dir` is `inode`, or
// a miss if that is NULL. `since` is the lookup that was being served. Gives the entry, or NULL if
// the answer may be stale by now. Prime the lookup's own name first to get the parent of the next.
struct dentry *dentry_prime(struct dentry *dir, const char *name, struct inode *inode,
			    const struct lookup *since);
// A number above that of every walk so far.
uint64_t lookup_serial(void);
// A serial from the start of the present epoch.
uint64_t lookup_horizon(void);

// After -ESTALE: waits for any change to its directory, and has the next walk ask about the name.
void dentry_doubt(struct dentry *dentry);
// Forgets every entry of the filesystem that `top` is a root of.
void dcache_forget_filesystem(struct dentry *top);
// Forgets up to `count` entries that nothing holds, to get back what their inodes keep.
void dcache_shrink(size_t count);

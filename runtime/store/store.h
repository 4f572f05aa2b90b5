// A store of unpacked trees, such as images, which any number of picket processes use at once.
//
//   trees/ID/     what was unpacked, and its "facts". It never changes. An id is a SHA-256.
//   names/HASH    facts: a "name", the "id" that it leads to, and the "stamp" of its source
//   drafts/*/     downloads, trees in the making, and trees on their way out
//   lock          empty; each of its bytes is a lock
//
// A name or a tree appears by one rename, after it is on disk, and goes by one unlink or rename. So
// a reader needs no lock to see a whole one, and a writer may be killed at any step. Whoever uses a
// tree or a draft holds a shared flock on its directory. A sweep removes the drafts that nobody
// holds, and the trees that nobody holds and no name leads to.
//
// Locking: a name's lock, then an id's, then the store's own. The first two keep two processes from
//          doing the same work. The last keeps a sweep from seeing what is half entered.
#pragma once

#include "runtime/store/facts.h"

struct store {
	const char *path; // without symlinks
};

struct store_name {
	const char *name, *id, *stamp;
};

// A directory that is held for as long as its descriptor is open.
struct held {
	const char *path;
	hostfd directory;
};

// Where all stores lie, without symlinks, whether or not they exist. Or NULL.
const char *store_top(void);

// These log the cause of a failure, but for -ENOENT from those that find something.

// Makes nothing. `kind` is its directory, whose name has the version of what it holds.
MUST_USE long store_open(const char *kind, struct store *out);
MUST_USE long store_create(const struct store *store);
// Waits for the lock of a name or an id, which lasts until `out` is closed.
MUST_USE long store_lock(const struct store *store, const char *name, bool is_id, hostfd *out);

MUST_USE long store_find_name(const struct store *store, const char *name, struct store_name *out);
// Gives their number. They are in order.
MUST_USE long store_list_names(const struct store *store, struct store_name **out);
MUST_USE long store_find_tree(const struct store *store, const char *id, struct held *out,
			      struct facts *facts);

MUST_USE long store_begin_draft(const struct store *store, struct held *out);
// Syncs `draft`, makes it the tree of `name`, and adds its "size" to the facts.
MUST_USE long store_add_tree(const struct store *store, const struct held *draft,
			     struct facts facts, const struct store_name *name);
// For a tree that the caller holds.
MUST_USE long store_add_name(const struct store *store, const struct store_name *name);
MUST_USE long store_remove_name(const struct store *store, const char *name);
MUST_USE long store_sweep(const struct store *store);

// In hexadecimal.
const char *sha256_of(const char *bytes, size_t len);

// The names of files that have several, as a layer is saved. An overlay knows only the names that
// the guest has used, so the others must be searched for.
#pragma once

#include "base/tree.h"
#include "fs/vfs/mount.h"

// It starts zeroed, and serves one overlay.
struct hard_links {
	struct tree files;	 // by inode number
	struct hash_table names; // those that are saved
	size_t missing;		 // how many are not
};
void hard_links_free(struct hard_links *links);

// The path under which the file was saved first, or NULL.
const char *hard_links_first(const struct hard_links *links, const struct inode *inode);
// The file is to be searched for, even if no name of it is added.
MUST_USE long hard_links_expect(struct hard_links *links, struct inode *inode);
// After a name of the file was saved.
MUST_USE long hard_links_add(struct hard_links *links, struct inode *inode, const char *path);

struct link_finder {
	long (*found)(struct link_finder *finder, const char *path, struct inode *inode);
};
// Searches below `top`, whose path is `path`, until `found` has added every name. -ETIMEDOUT if the
// tree is too large.
MUST_USE long hard_links_find(struct hard_links *links, struct dentry *top, const char *path,
			      struct cred *cred, struct link_finder *finder);

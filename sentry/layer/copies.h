// A layer leaves temporary files out, except those that may be the only copy of a file that the
// guest removed from the host: regular files with the size or the name of one.
#pragma once

#include "fs/overlay/changes.h"

// A layer has them below this, since a tmpfs would cover them in their own place.
#define COPIES_DIRECTORY "/picket-saved"

bool copies_may_be_in(const struct mount *mount);
// Shows each as a new file. `root` is such a mount's. Stops at the visitor's first error.
MUST_USE long copies_visit(struct dentry *root, struct change_visitor *visitor);
// Call the file's operations directly.
MUST_USE long copies_open(struct inode *inode, struct file **out);

// A union: layers above a base, read-only, to be the lower tree of an overlay.
#pragma once

#include "fs/index/indexfs.h"

struct union_layer {
	struct inode *dir; // of indexfs
	const char *at;	   // where it lies below the union's directory: "" or "a/b"
	const char *name;  // for messages
};

// The first layer is the top one. Borrows the inodes, and the strings must outlive the union.
MUST_USE long union_make(struct cred *cred, const struct union_layer *layers, size_t count,
			 struct inode *base, struct inode **root);

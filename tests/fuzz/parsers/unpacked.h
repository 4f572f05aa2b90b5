// For the fuzzers of layers: uses an index as a sandbox does.
#pragma once

#include <stdio.h>

#include "fs/overlay/overlay.h"
#include "fs/tmpfs/tmpfs.h"
#include "sentry/layer/stack.h"
#include "tests/fuzz/parsers/input.h"

enum { NAMES_LOOKED_AT = 8, DEPTH_LOOKED_AT = 3 };

struct some_names {
	struct dir_sink sink;
	size_t count;
	char names[NAMES_LOOKED_AT][ABI_NAME_MAX + 1];
};

static bool take_some(struct dir_sink *sink, const char *name, uint64_t ino, mode_t type,
		      off_t next)
{
	struct some_names *some = container_of(sink, struct some_names, sink);
	REQUIRE(*name && strlen(name) <= ABI_NAME_MAX && !strchr(name, '/') && strcmp(name, ".."));
	snprintf(some->names[some->count], sizeof some->names[0], "%s", name);
	return ++some->count < NAMES_LOOKED_AT;
}

// With `is_sound`, nothing may fail but the opening of a host file, since there are none.
static void look_at(struct dentry *dentry, struct cred *cred, int depth, bool is_sound)
{
	struct inode *inode = dentry->inode;
	static char bytes[64 << 10];
	long listed = inode_listxattr(inode, bytes, sizeof bytes);
	REQUIRE(!is_sound || listed >= 0);
	if (listed > 0)
		REQUIRE(inode_getxattr(inode, bytes, NULL, 0) >= 0);
	if (inode_type(inode) == S_IFLNK)
		REQUIRE(inode_readlink(inode, bytes) > 0 || !is_sound);
	OWNED(file) file = NULL;
	if ((inode_type(inode) != S_IFREG && !inode_is_dir(inode)) ||
	    file_open_layer(inode->fs->account, cred, inode, O_RDONLY, &file) < 0)
		return;
	struct iobuf buf = iobuf_of(bytes, sizeof bytes);
	struct some_names some = { { 0, take_some } };
	long result = inode_is_dir(inode) ? file->ops->readdir(file, &some.sink)
					  : file->ops->pread(file, &buf, 0);
	REQUIRE(!is_sound || result >= 0);
	for (size_t i = 0; i < some.count && depth < DEPTH_LOOKED_AT; i++) {
		OWNED(dentry) child = NULL;
		result = dentry_lookup(dentry, &(struct lookup){ some.names[i], "", -1 }, &child);
		REQUIRE(!is_sound || result == 0);
		for (const struct dentry *above = dentry; child && above; above = above->parent)
			REQUIRE(above->inode != child->inode);
		if (child)
			look_at(child, cred, depth + 1, is_sound);
	}
}

// It is laid twice over a tmpfs, so that every directory is a union.
static void use_index_on(struct account *account, struct cursor bytes, bool is_sound)
{
	OWNED(cred) cred = cred_new(account, 0, 0, CAP_ALL);
	OWNED(file) file = NULL;
	OWNED(index) index = NULL;
	struct iobuf buf = iobuf_of(bytes.at, bytes.left);
	REQUIRE(tmpfs_file_new(account, cred, "index", 0, false, &file) == 0);
	if (file_pwrite(file, &buf, 0) != (long)bytes.left)
		return;
	if (index_of_file(file, &index) < 0) {
		REQUIRE(!is_sound);
		return;
	}
	CLEANUP(stack_free) struct stack stack = { cred };
	struct mount_request request = { account, cred, "" };
	OWNED(inode) base = NULL;
	OWNED(inode) lower = NULL;
	OWNED(inode) root = NULL;
	OWNED(mount) mount = NULL;
	REQUIRE(stack_push(&stack, index, "one") == 0 && stack_push(&stack, index, "two") == 0);
	REQUIRE(tmpfs_make(&request, &base) == 0);
	long result =
		stack_make_way(&stack, "/a/v", true) ?: stack_cover(&stack, "/", base, &lower);
	REQUIRE(!is_sound || result == 0);
	if (result < 0)
		return;
	REQUIRE(overlay_make(&request, lower, &root) == 0 &&
		mount_new(root, "root", 0, &mount) == 0);
	look_at(mount->root, cred, 0, is_sound);
}

static void use_index(struct cursor bytes, bool is_sound)
{
	struct account account = { .limit = 256 << 20 };
	use_index_on(&account, bytes, is_sound);
	REQUIRE(account.used == 0);
}

// Mounts, names and open files in a snapshot (base/snapshot.h).
//
// A snapshot grants nothing. The mounts that a sandbox starts with are *given*: whoever restores it
// makes them afresh, and the snapshot only names them and holds what the guest changed in them.
//
// An open regular file or directory is opened again by its name. Any other file needs `saved_as` in
// its operations, as does an inode that has no name; a save refuses those that have none.
#pragma once

#include "base/snapshot.h"
#include "fs/vfs/file.h"

// Families.
extern const struct snapshot_kind file_kind, inode_kind;
// A file that is opened again, and the inode of a pipe or an event file.
extern const struct snapshot_kind reopened_kind, plain_inode_kind;
extern const struct snapshot_kind mount_kind, mount_ns_kind, fs_context_kind;

// References, which a load lends.
MUST_USE long snapshot_file(struct snapshot *s, struct file **file);
// `dir` is the directory that it was in, or NULL, and is its kind's context.
MUST_USE long snapshot_inode_in(struct snapshot *s, struct inode *dir, struct inode **inode);
#define snapshot_inode(s, inode) snapshot_inode_in(s, NULL, inode)
MUST_USE long snapshot_dentry(struct snapshot *s, struct dentry **dentry);
MUST_USE long snapshot_path(struct snapshot *s, struct path *path);

// The first step of a kind of file: its path, opener, flags and position. A load sets *object to a
// file that has yet to be given its `ops` and `private`.
MUST_USE long snapshot_file_fields(struct snapshot *s, void **object);
// All but `dev`, `nlink`, the size and the blocks.
MUST_USE long snapshot_attr(struct snapshot *s, struct attr *attr);
MUST_USE long snapshot_name(struct snapshot *s, const char **name);

// The locks that `owner` holds through the file: the file itself, or a table of descriptors.
MUST_USE long snapshot_locks(struct snapshot *s, struct file *file, const void *owner);

// As snapshot_refuse, after the file's path.
PRINTF(3, 4)
MUST_USE long refuse_file(struct snapshot *s, const struct file *file, const char *format, ...);

// Once a container's mounts are made.
MUST_USE long mount_ns_mark_given(struct mount_ns *ns);
// What the guest changed in the filesystems of s->first_mounts. It comes before any path.
MUST_USE long snapshot_given_filesystems(struct snapshot *s);
MUST_USE long snapshot_anonymous_numbers(struct snapshot *s);

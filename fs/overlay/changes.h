// What layers need of an overlay: finding the guest's changes.
#pragma once

#include "fs/overlay/base.h"
#include "fs/overlay/overlay.h"

bool overlay_holds(const struct inode *inode);

// What has been done so far no longer counts as a change. No guest runs yet.
void overlay_mark_unchanged(struct inode *root);

struct changelog;
// For a new overlay: puts back what the log has for that mount point, and records all changes there
// from now on. Gives -EBADMSG if the records make no tree.
MUST_USE long overlay_restore(struct inode *root, struct changelog *log, const char *mount_point);

struct overlay_change {
	const char *path; // from the overlay's root: "" for that, and otherwise with a first slash
	struct inode *inode; // NULL if the name was removed
	bool is_opaque;	     // a directory in the place of another, none of whose names it inherits
	bool is_new;	     // at this path
	struct inode *directory; // which has the name, if that is new
};

// Whether they are its own, and no longer a lower file's.
bool overlay_has_contents(const struct inode *inode);
// For reading a regular file that no path leads to any more. Call the file's operations directly.
MUST_USE long overlay_open_contents(struct inode *inode, struct file **out);

struct change_visitor {
	long (*visit)(struct change_visitor *visitor, const struct overlay_change *change);
	// Optional: hears of what cannot be read. For -ENAMETOOLONG, `path` is only the last name.
	void (*skip)(struct change_visitor *visitor, const char *path, long error);
	bool sees_earlier_runs; // whose changes overlay_mark_unchanged has put aside
};

// A directory comes before what it holds. One that was made or moved comes with all that it holds;
// any other, only if its own attributes changed. A path of ABI_PATH_MAX or more is skipped. Stops
// at the visitor's first error.
MUST_USE long overlay_visit_changes(struct inode *root, struct change_visitor *visitor);

// A path is as in an overlay_change. The visitor may keep it.
MUST_USE long overlay_visit_bases(struct inode *root, base_visitor *visit, void *context);
MUST_USE long overlay_set_base(struct inode *root, const char *path, struct base base);
// Whether the base was set for this very change, which the host therefore has.
bool overlay_change_is_applied(struct inode *root, const struct overlay_change *change);
// What the base of a file that has a lower one would be, if it were taken now.
struct base overlay_base_now(struct inode *inode);
// For a file that was copied up, under one of its other names in the lower tree.
struct base overlay_base_of_link(struct inode *inode, const char *path);
// Gives bases to the files in moved directories. Until then, they follow the host's.
MUST_USE long overlay_note_moved(struct inode *root);
// Lets the changes be written to the lower tree without altering what the guest sees.
MUST_USE long overlay_detach(struct inode *root);

// The changed files that have several names in the lower tree. The call above finds only the names
// that the guest used, and those may be gone.
MUST_USE long overlay_visit_linked(struct inode *root,
				   long (*visit)(void *context, struct inode *file), void *context);

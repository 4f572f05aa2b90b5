// The layers that a sandbox starts from, and how their absolute paths fall on its mounts.
//
// Trust: layers are hostile. They lie only below overlays, so they change no host file, and they
//        cannot move a mount.
#pragma once

#include "fs/index/index.h"

struct stack {
	struct cred *cred;  // borrowed
	struct list layers; // the top one first
};
void stack_free(struct stack *stack);

// Puts one on top. `name` is for messages.
MUST_USE long stack_push(struct stack *stack, struct index *index, const char *name);

// Paths are absolute, with no "." or "..". These come before the mount that they bear on.

// The root has this symlink. What a layer has under its name, if it does not list that as a
// directory, goes where it leads.
MUST_USE long stack_follow_link(struct stack *stack, const char *name, const char *target);
// The same for each symlink in `root`.
MUST_USE long stack_follow_links(struct stack *stack, struct inode *root);
// Leaves out the files that are in the way of a mount, with a warning.
MUST_USE long stack_make_way(struct stack *stack, const char *destination, bool is_directory);
// Gives the lower tree for an overlay there.
MUST_USE long stack_cover(struct stack *stack, const char *destination, struct inode *base,
			  struct inode **out);

enum stack_word {
	STACK_SILENT,
	STACK_IMPLIED, // a directory, whose attributes no layer gives
	STACK_LISTED,
	STACK_REMOVED,
};
// What the layers together say of a path.
MUST_USE long stack_word_on(struct stack *stack, const char *path);

// For a directory that no layer can change. Warns of the first name in it for each layer, but for
// the paths that `is_spared`.
MUST_USE long stack_warn_of(struct stack *stack, const char *directory,
			    bool (*is_spared)(const void *context, const char *path),
			    const void *context);

// What `picket do` shows of the host: its system directories and the working directory under an
// overlay, the paths that the user names, and a /dev, /proc, /sys and /tmp of the sandbox's own.
// What is hidden is hidden by the gofer, so that it holds against a Sentry that has fallen.
#pragma once

#include "gofer/gofer.h"
#include "runtime/support/host_path.h"
#include "sentry/boot/spec.h"

enum { VIEW_HOMES_MAX = 3 };
enum { VIEW_PATHS_MAX = 512, VIEW_ENTRIES_MAX = VIEW_PATHS_MAX + 64, VIEW_HIDDEN_MAX = 4096 };

enum view_flag { VIEW_RO, VIEW_RW, VIEW_COW, VIEW_HIDE, VIEW_TMPFS, VIEW_ROOTFS };

struct place {
	struct mount_spec mount;
	const char *host_path; // NULL unless it is the host's
	bool public_only;
	bool is_to_be_made; // a directory that the host lacks
	bool is_cow;	    // named by --cow
};

struct path_flag {
	enum view_flag flag;
	const char *path;
	const char *destination; // NULL unless it was given as SRC:DST
};

// It lasts as long as the process, and so do the strings in it.
struct view {
	size_t place_count, name_count, hidden_count;
	struct place places[VIEW_ENTRIES_MAX];
	struct name_spec names[2 * VIEW_ENTRIES_MAX];
	char *hidden[VIEW_HIDDEN_MAX + 1];
	size_t flag_count;
	struct path_flag flags[VIEW_PATHS_MAX];
	const char *homes[VIEW_HOMES_MAX + 1]; // the caller's, and the one that it works in
	bool writes_git;		       // --rw-git
	bool has_image;			       // --image
	bool may_have_root;		       // as its user, or that of an exec
};

// Those that can fail log the cause.

// The flags are applied together, since what --rw names decides which symlinks any may follow. If a
// path is named twice, the later holds.
void view_add_flag(struct view *view, enum view_flag flag, const char *text);
MUST_USE long view_apply_flags(struct view *view, const char *cwd);

// Then, for a view with no root yet: makes that the unpacked image, which has `cwd` if it lacked
// it. The host's working directory is not shown, and the temporary directories are the image's.
void view_set_image(struct view *view, const char *directory, const char *cwd);

// Adds all else. `home` is the guest's, and may be NULL.
MUST_USE long view_finish(struct view *view, const struct process_spec *process, const char *home);
// After that: hides a file of picket's own if the guest could change it.
MUST_USE long view_protect(struct view *view, const char *path);
// Likewise for a directory that need not exist yet, and of which no part may be written.
MUST_USE long view_protect_all(struct view *view, const char *real);
// For a file that a later run will trust, and that the guest may as well read.
MUST_USE long view_keep_read_only(struct view *view, const char *real);
// Last of all: fills in the mounts, names, exports and hidden paths.
void view_describe(struct view *view, struct container_spec *container, struct gofer_config *gofer);

// The place that shows the host's absolute `path` at that same path, or NULL.
const struct place *view_place_of(struct view *view, const char *path);
// Whether the sandbox has a directory by that name, the host's or its own.
bool view_has_directory(struct view *view, const char *path);
bool view_has_root(struct view *view);
// Whether a SRC:DST or a host path at its own place holds the sandbox's `path`.
bool view_is_given(struct view *view, const char *path);
// The directory of --rootfs or --image, or NULL.
const char *view_own_root(struct view *view);
// Whether `path` is a home, and no flag shows any of it.
bool view_withholds_home(struct view *view, const char *path);

// Absolute, and without a final "/" or "/.", which would name a directory behind the last name.
char *path_as_name(const char *path);

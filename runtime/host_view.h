// What `picket do` shows of the host: its system directories and the working directory under an
// overlay, the paths that the user names, and a /dev, /proc, /sys and /tmp of the sandbox's own.
#pragma once

#include "gofer/gofer.h"
#include "sentry/boot/spec.h"

enum { VIEW_PATHS_MAX = 512, VIEW_ENTRIES_MAX = VIEW_PATHS_MAX + 64 };

// It lasts as long as the process, and so do the strings in it.
struct host_view {
	size_t mount_count, export_count, name_count;
	struct mount_spec mounts[VIEW_ENTRIES_MAX];
	struct gofer_export exports[VIEW_ENTRIES_MAX];
	struct name_spec names[VIEW_ENTRIES_MAX];
};

// Each logs the cause of a failure.
// For --ro and --rw. If a path is named twice, the later holds.
MUST_USE long host_view_add(struct host_view *view, const char *path, bool writable);
// Adds all else, and puts the mounts in order. `home` may be NULL.
MUST_USE long host_view_finish(struct host_view *view, const struct process_spec *process,
			       const char *home);

// The places and hidden paths of a view, for the files that plan it.
#pragma once

#include <sys/mount.h>

#include "runtime/do/view.h"

#define SCRATCH_AT(path, mode)                                             \
	((struct mount_spec){ path, MS_NOSUID | MS_NODEV, .type = "tmpfs", \
			      .options = "mode=" mode })

#define PLACE_FOR_EACH(item, view)                                                             \
	for (struct place *item = (view)->places; item < (view)->places + (view)->place_count; \
	     item++)

// Whether it is in /dev, /proc or /sys. The host's would show its processes and devices.
bool is_kernel_path(const char *path);
// The innermost place that holds `path`, or NULL.
struct place *place_holding(struct view *view, const char *path);
struct place *place_at(struct view *view, const char *path);
bool place_mirrors_host(const struct place *place);
// Whether it was given as SRC:DST.
bool place_is_moved(const struct place *place);
// The DST of a --cow whose SRC is that path, or NULL.
const char *cow_moved_to(struct view *view, const char *host_path);
// What the sandbox's `path`, which `place` holds, is on the host.
const char *place_host_path(const struct place *place, const char *path);
const char *path_parent(const char *path);
// The innermost hidden path that holds `path`, or NULL.
const char *hidden_holding(const struct view *view, const char *path);
void view_set_place(struct view *view, struct place place);
// An overlay takes device nodes, as a container's root does. They open the Sentry's devices.
struct place place_of_overlay(const char *host_path, const char *destination);
void view_add_name(struct view *view, struct name_spec name);
MUST_USE long view_add_hidden(struct view *view, char *path);
// Logs that, and gives -EINVAL.
long refuse_path(const char *flag, const char *path, const char *cause);
bool view_is_home(const struct view *view, const char *path);

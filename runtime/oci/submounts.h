// `ro` makes only the top of a recursive bind read-only, and leaves its submounts as they are.
#pragma once

// The writable mounts below `top`, which has no symlinks, as paths that end with NULL. None is
// below another. It leaves out any that would give a container a say over the host: one of the
// kernel's own filesystems, and one that holds or lies in such a filesystem or picket's state.
char **submounts_writable(const char *top);

// Resolving a deep path without walking all of it.
//
// Theory of operation
//
// Each request resolves its path from the export's root, which in a deep tree costs more than all
// else that it does. So along the last deep path we keep a descriptor for every 32nd directory, and
// have the host's inotify watch each directory on the way. A watched one cannot move unreported.
// While none has, a kept descriptor is what its part of the path would resolve to, unless it has
// been removed, and then nothing is found below it.
//
// Trust: the Sentry chooses the paths. A request adds at most one descriptor and its watches.
#pragma once

#include "gofer/target.h"

// Gives how many of the `len` bytes of a valid path lead to the directory *out, with the slash
// after them. If that is 0, it is left alone.
size_t deep_path_start(uint32_t export, const char *path, size_t len, hostfd *out);
// After a failure to resolve the rest: the directory may have been removed and made again.
void deep_paths_forget(void);
// Call it now and then. Forgets what has not been used since the last time.
void deep_paths_sweep(void);

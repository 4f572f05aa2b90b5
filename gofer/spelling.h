// Other spellings of a guarded path, on a filesystem that ignores letter case.
//
// Overmounts and protected paths are known by one spelling. A request that may mean one of them by
// another is rewritten to that spelling before any rule sees it, unless the directory shows that
// the two names are different files. So a guarded name that does not exist takes all its spellings
// with it, on any filesystem.
#pragma once

#include "gofer/handles.h"

// -ENOENT for a name of FAT's or NTFS's short form, which could stand for any other.
MUST_USE long spelling_correct(struct gofer_request *request, struct found_paths *room);
// Whether a name in the request's directory is a hidden one that is to stay absent, in any
// spelling.
bool spelling_is_kept_absent(const struct gofer_request *request, const char *name);

// By trying a name that it has. The guest can race with this, so no rule may rest on it.
bool directory_ignores_case(hostfd directory);

// Writing a changeset to the host.
#pragma once

#include "runtime/changes/changeset.h"

// Conflicts are the caller's to refuse. Marks each change that it has made, and stops at the first
// that fails or whose file has changed since the comparison, which it logs.
MUST_USE long changeset_apply(struct changeset *set);

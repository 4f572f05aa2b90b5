// The files of the mount calls in a snapshot.
#pragma once

#include "base/snapshot.h"

extern const struct snapshot_kind detached_tree_kind, mount_context_kind;

// What the files of this folder know of each mount in a `struct overlays`.
#pragma once

#include "fs/vfs/mount.h"

// An overlay, or a tmpfs that may come to hold copies.
struct watched {
	struct list_node node;
	struct mount *mount;
	char path[]; // "" for the root
};

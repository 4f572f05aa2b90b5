// The flags that chattr sets.
#pragma once

#include "fs/vfs/file.h"

// -ENOTTY for any other request.
MUST_USE long inode_flags_ioctl(struct file *file, unsigned request, struct iobuf *memory);

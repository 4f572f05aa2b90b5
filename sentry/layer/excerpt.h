// A file whose contents are a range of a host file, so that a layer is read only as it is used.
#pragma once

#include "fs/vfs/file.h"

// For an overlay to take as a lower file.
MUST_USE long excerpt_new(struct account *account, struct host_file *whole, off_t start,
			  int64_t size, struct path *out);

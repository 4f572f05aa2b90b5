// eventfd, for those who signal one on the guest's behalf.
#pragma once

#include "fs/vfs/file.h"

bool file_is_eventfd(const struct file *file);
// Adds one, up to a count that no write could reach.
void eventfd_signal(struct file *file);

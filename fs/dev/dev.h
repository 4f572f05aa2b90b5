// The memory devices, and the names that every /dev starts with.
#pragma once

#include "fs/vfs/mount.h"

// Fills the tmpfs directory `dir`: null, zero, full, random, urandom and tty; the links fd, stdin,
// stdout, stderr and ptmx (to pts/ptmx); and the directories pts, shm (mode 1777) and mqueue.
// Call it before any walk has looked into `dir`. It also registers the memory devices.
MUST_USE long dev_populate(struct inode *dir);

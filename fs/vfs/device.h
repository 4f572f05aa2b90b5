// Character devices, by number. A device node never reaches the host.
#pragma once

#include <sys/sysmacros.h>

#include "fs/vfs/file.h"

struct char_device {
	unsigned major, first_minor, minor_count;
	// As an inode's open operation. The number is file->inode->attr.rdev. It may sleep.
	long (*open)(struct file *file);
	struct list_node node;
};

// For ever. Registering one twice does nothing.
void char_device_register(struct char_device *device);
// -ENXIO if nothing has the number.
MUST_USE long char_device_open(struct file *file);

// Asks the calling task's cgroup about a character or block device: 0 or -EPERM. `access` is a mask
// of R_OK and W_OK, or 0 for mknod.
MUST_USE long device_check_rules(mode_t type, dev_t number, unsigned access);
// What does that, once there is any rule.
extern long (*_Atomic device_rules)(mode_t type, dev_t number, unsigned access);

#include "fs/vfs/device.h"

static struct mutex devices_lock = MUTEX_INIT(RANK_LEAF);
static struct list devices;

void char_device_register(struct char_device *device)
{
	GUARD(&devices_lock);
	if (!device->node.linked)
		list_append(&devices, &device->node);
}

static const struct char_device *char_device_find(dev_t number)
{
	GUARD(&devices_lock);
	LIST_FOR_EACH(device, &devices, struct char_device, node)
		if (device->major == major(number) &&
		    minor(number) - device->first_minor < device->minor_count)
			return device;
	return NULL;
}

long char_device_open(struct file *file)
{
	const struct char_device *device = char_device_find(file->inode->attr.rdev);
	return device ? device->open(file) : -ENXIO;
}

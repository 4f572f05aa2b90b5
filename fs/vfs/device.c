#include "fs/vfs/device.h"

static struct mutex devices_lock = MUTEX_INIT(RANK_LEAF);
static struct list devices;
long (*_Atomic device_rules)(mode_t type, dev_t number, unsigned access);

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

long device_check_rules(mode_t type, dev_t number, unsigned access)
{
	bool is_device = S_ISBLK(type) || (S_ISCHR(type) && number); // 0:0 is a whiteout
	return is_device && device_rules ? device_rules(type, number, access) : 0;
}

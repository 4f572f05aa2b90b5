#include "gofer/pins.h"

#include "base/list.h"
#include "gofer/target.h"

struct pin {
	struct list_node node;
	struct statx status;
};

static struct list pins;

long pin_directory(hostfd directory)
{
	SCRATCH struct pin *pin = NEW(&kernel_account, struct pin);
	if (!pin)
		return -ENOMEM;
	TRY(status_at(directory, "", &pin->status));
	list_append(&pins, &MOVE(pin)->node);
	return 0;
}

bool is_pinned(hostfd parent, const char *name)
{
	if (list_is_empty(&pins))
		return false;
	struct statx status;
	if (status_at(parent, name, &status) < 0)
		return false;
	LIST_FOR_EACH(pin, &pins, struct pin, node)
		if (pin->status.stx_ino == status.stx_ino &&
		    pin->status.stx_dev_major == status.stx_dev_major &&
		    pin->status.stx_dev_minor == status.stx_dev_minor)
			return true;
	return false;
}

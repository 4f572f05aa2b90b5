// Device nodes that a container makes, and whiteouts. A real one would open the host's device for
// whoever finds it, so the host gets an empty file that describes it, and the Sentry opens its own
// device.
#pragma once

#include "gofer/target.h"

// On such a file its value is "1 TYPE MAJOR MINOR", with "c" or "b" as the type and 1 as the
// format's version. On the top of an export it is "1", and says that there may be some below.
#define DEVICE_XATTR "user.picket.device"

MUST_USE long device_create(const struct gofer_request *request, const struct target *parent,
			    const char *name, struct target *out);
// Turns the attributes of such a file into the device's. `name` is "" for `at` itself.
void device_show(const struct statx *status, hostfd at, const char *name,
		 struct gofer_attrs *attrs);
// The mode to give the host's file, when the guest asks for `mode`.
mode_t device_host_mode(const struct target *file, mode_t mode);
bool export_may_have_devices(uint32_t export);

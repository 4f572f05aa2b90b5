// What a config.json asks of the host's cgroups.
#pragma once

#include "runtime/cgroup/scope.h"
#include "runtime/support/field.h"

// From `linux.resources`, which `update` also takes.
struct resources resources_read(struct field field);
// From a cgroupsPath of the form SLICE:PREFIX:NAME, which may be absent. Ends the command if it has
// another form.
struct scope scope_read(struct field path, const char *id);
// Whether linux.resources throttles a block device.
bool resources_limit_io(struct field field);

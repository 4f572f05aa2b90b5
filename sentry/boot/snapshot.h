// The requests that save a container, and that restore one. Each logs the cause of a failure.
#pragma once

#include "sentry/boot/process.h"

MUST_USE long container_save(struct container *container, hostfd socket);
// Into one that has no process yet. Takes the descriptors out of `stdio`. If `out` is not NULL, the
// saved container's own process becomes that of `rpc`. Nothing runs until its init is started.
MUST_USE long container_restore(struct container *container, hostfd socket,
				hostfd stdio[STDIO_COUNT], struct host_file *rpc,
				struct launched **out);

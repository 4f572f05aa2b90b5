// From a confined Sentry to a running program.
#pragma once

#include "sentry/boot/process.h"

// Builds the first container and starts its process. Takes the descriptors. Logs the cause of a
// failure.
MUST_USE long sentry_boot(const struct container_spec *container,
			  const struct process_spec *process, hostfd gofer,
			  const struct process_ends *ends);

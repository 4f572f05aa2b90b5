// From a confined process to a Sentry under its filter.
#pragma once

#include "platform/start.h"
#include "sentry/machine.h"

// Gets from the host what the filter forbids, starts the platform, and installs the filter. The
// caller has one thread. Logs the cause of a failure.
MUST_USE long sentry_start(enum platform_kind platform, struct limits limits);

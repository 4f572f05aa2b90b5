// The launcher's side of sentry/mm/stub_files.h.
#pragma once

#include "runtime/core/sandbox.h"

// Answers one request, or closes the socket if the Sentry has.
void stub_files_serve(struct sandbox *sandbox);

// The file of --audit-log, which has a line of JSON for each event of sentry/task/audit.h.
#pragma once

#include "base/compiler.h"

// Does nothing without that flag. Logs the cause of a failure.
MUST_USE long audit_log_open(const char *sandbox_id);
// Takes the text apart. Does nothing unless the file is open.
void audit_log_append(char *event, bool is_cut);

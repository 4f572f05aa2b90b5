// Every syscall's handler, by number. A task is given this table when it is launched, so that the
// loop that runs it depends on no handler.
#pragma once

#include "sentry/task/task.h"

extern syscall_handler *const syscall_handlers[];

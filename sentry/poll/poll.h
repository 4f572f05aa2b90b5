#pragma once

#include "sentry/task/task.h"

// What restart_syscall goes on with after poll.
long resume_poll(struct task *t, const struct restart *restart);

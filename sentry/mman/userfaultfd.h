// userfaultfd: its file, and the faults that wait there. sentry/mm/userfault.h has the pages.
#pragma once

#include "base/snapshot.h"
#include "sentry/task/task.h"

// For a fault of the calling task that its mapping's protection allows. Gives SIGBUS, or 0 to try
// again.
int userfaultfd_take_fault(struct task *t, uint64_t address, bool is_write);

extern const struct snapshot_kind userfaultfd_kind;

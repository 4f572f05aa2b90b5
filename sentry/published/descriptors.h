// Which descriptors a task's stub may use alone (platform/stub/published.h). For published.c.
#pragma once

struct task;

// Lets its stub use the table, if it can.
void descriptors_join(struct task *t);
void descriptors_before_run(struct task *t);
void descriptors_after_syscall(struct task *t, long result);

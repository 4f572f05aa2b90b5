// Which descriptors a task's stub may use alone (platform/stub/published.h). For published.c.
#pragma once

struct task;

void descriptors_before_run(struct task *t);
void descriptors_after_syscall(struct task *t, long result);

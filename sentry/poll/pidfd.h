// Descriptors that name a process, or with PIDFD_OF_THREAD one thread.
#pragma once

#include <fcntl.h>

#include "sentry/task/task.h"

enum { PIDFD_OF_THREAD = O_EXCL };

struct file;

// Bind it before anyone else can see it.
MUST_USE long pidfd_new(struct task *t, int flags, struct file **out);
void pidfd_bind(struct file *file, struct pid *pid);
// Gives the file's flags, or -EBADF.
MUST_USE long pidfd_get_pid(struct task *t, int fd, struct pid **out);

// A nursery is a stub that runs no guest code, and whose forks serve one container's execs. The
// runtime moves it to that container's host cgroup, and so all of the container's stubs are there.
#pragma once

#include "platform/platform.h"

struct nursery;

// It forks nothing until it is first asked to.
MUST_USE long nursery_new(struct nursery **out);
void nursery_put(struct nursery *nursery);
// Ends its stubs. Afterwards it gives -EAGAIN.
void nursery_close(struct nursery *nursery);
// In the Sentry's pid namespace.
pid_t nursery_host_pid(const struct nursery *nursery);

// As guest_thread_fresh, which it calls if `nursery` is NULL.
MUST_USE long nursery_take(struct nursery *nursery, struct guest_thread **out);

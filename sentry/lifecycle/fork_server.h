// A fork server is a stub that runs no guest code, and whose forks serve one container's execs. The
// runtime moves it to that container's host cgroup, and so all of the container's stubs are there.
#pragma once

#include "platform/platform.h"

struct fork_server;

// It forks nothing until it is first asked to.
MUST_USE long fork_server_new(struct fork_server **out);
void fork_server_put(struct fork_server *server);
// Ends its stubs. Afterwards it gives -EAGAIN.
void fork_server_close(struct fork_server *server);
// In the Sentry's pid namespace.
pid_t fork_server_host_pid(const struct fork_server *server);

// As guest_thread_fresh, which it calls if `fork_server` is NULL.
MUST_USE long fork_server_take(struct fork_server *server, struct guest_thread **out);

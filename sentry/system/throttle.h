// A container's CPU quota, where the Sentry is outside its cgroup, as in a pod.
//
// The host holds the container's stubs and gofer to the quota, but not the Sentry's threads: in
// cgroup version 2 it cannot tell those apart. So the Sentry adds up all three, and while they are
// over the quota the container's tasks wait at the top of their loops, where they hold no lock.
// There is no timer: tasks look when they cross, so a container that does not cross costs nothing.
#pragma once

#include "sentry/task/cgroup.h"

// Each is for the calling task, and takes tasks_lock.
// Counts what this thread has used since it last did so.
void throttle_charge(struct task *t);
// The same every so often, and sleeps for as long as the container is over its quota.
void throttle_wait(struct task *t);

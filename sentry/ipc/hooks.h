// What the lives of tasks mean to System V IPC.
#pragma once

#include "base/compiler.h"

struct snapshot;
struct task;

// For CLONE_SYSVSEM: gives `child`, which does not run yet, the caller's semaphore adjustments.
MUST_USE long sem_undo_share(struct task *t, struct task *child);
// Lets go of t->sem_undo, if any; the last holder applies the adjustments. Call it with no lock
// held when a task exits, or when a child that was given one will never run.
void sem_undo_release(struct task *t);
// As a task exits, with no lock held: under kernel.shm_rmid_forced, a process's segments go with
// it.
void shm_release_unattached(struct task *t);
// Once it has its namespaces.
MUST_USE long sem_undo_snapshot(struct snapshot *s, struct task *t);

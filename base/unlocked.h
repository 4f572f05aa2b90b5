// Host calls that wake another thread, put off until the caller holds no lock.
#pragma once

#include <stdbool.h>

bool mutex_none_held(void);

// As wake_when_unlocked (base/mutex.h), for any way to wake. If many are waiting, it runs at once.
void run_when_unlocked(void (*run)(void *argument), void *argument);
// Before a sleep under a lock, which one of those threads may have to end.
void run_deferred_now(void);

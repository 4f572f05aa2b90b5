// For a way into a mutex's critical section that does not take it, such as a reader's.
#pragma once

struct mutex;

// Between these the thread counts as its holder, in the lock order and for run_when_unlocked.
void lock_order_enter(const struct mutex *mutex);
void lock_order_leave(const struct mutex *mutex);

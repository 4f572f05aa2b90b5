// futex_waitv. Its flags lie in memory, where no filter can pin them, so stubs may not call the
// host's. Its waiters wait in the Sentry, and once it has been used, every wake comes here first.
#pragma once

#include "base/abi.h"

struct task;

// Wakes up to `count` of those that wait on the word, and gives how many.
uint32_t waitv_wake(struct task *t, gaddr word, bool private, uint32_t count);
// Gives how many it moved.
uint32_t waitv_requeue(struct task *t, gaddr from, gaddr to, bool private, uint32_t count);

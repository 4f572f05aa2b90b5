// Futexes. Guest memory is real host memory, so the waiting is the host's, done by the stub.
#pragma once

struct task;

// When a task leaves its address space: releases its robust futexes, and clears its tid word.
void futex_leave_mm(struct task *t);
struct restart;
// What restart_syscall goes on with after a timed wait.
long resume_futex_wait(struct task *t, const struct restart *wait);

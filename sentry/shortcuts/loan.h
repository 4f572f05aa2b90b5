// Most files are opened, asked for their size, read to the end and closed. So the one that a task
// opened last is lent to its stub, which then answers fstat, isatty, the first reads, one at the
// end, and close. Of a writer or a stateless device, only the close is lent. The Sentry carries the
// close out at the task's next syscall, or sooner if anyone could tell.
//
// Locking: loans_lock covers every loan, and comes before a table's lock. Ending a loan may release
//          a file, so hold no lock around these.
#pragma once

struct file;
struct task;

// For a file that the task has just opened.
void loan_make(struct task *t, int fd, struct file *file);
// Before each syscall. The loan outlasts only those that cannot affect it.
void loan_review(struct task *t);
// Before the task gives up its stub.
void loan_end(struct task *t);
// Before a call that could notice another task's late close.
void loans_recall(void);

// Most files are opened, asked for their size, read to the end and closed. So the one that a task
// opened last is delegated to its stub, much as an NFS server delegates a file to a client. The
// stub then answers fstat, isatty, the first reads, one read at the end, and close.
//
// That needs a read-only, unlocked file in a cached export, a descriptor table that is not shared,
// and no inotify watch in the sandbox. For a writer there, or a device that keeps no state, only
// the close is delegated. A change to the file withdraws its data and attributes, and so does the
// end of an epoch (expiry.h).
//
// The Sentry carries out a close at the task's next event. Calls through which another task could
// notice the delay recall every delegation first.
//
// Locking: delegations_lock covers every delegation, and comes before a table's lock. Ending one
//          may release a file, so hold no lock around these.
#pragma once

struct file;
struct task;

// For a file that the task has just opened.
void delegation_grant(struct task *t, int fd, struct file *file);
// Before each syscall. The delegation outlasts only those that cannot affect it.
void delegation_review(struct task *t);
// These leave only the close delegated.
void delegation_withdraw_status(struct task *t);
void delegations_withdraw_status(void);
// Before the task gives up its stub.
void delegation_end(struct task *t);
// Before a call that could notice a close which another task has yet to carry out.
void delegations_recall(void);

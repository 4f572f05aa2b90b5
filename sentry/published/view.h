// Where a task meets its name view (fs/vfs/view.h).
//
// Locking: call these with no lock held.
#pragma once

#include "fs/vfs/file.h"
#include "fs/vfs/view.h"

struct task;

// Gives a new program its view, and keeps the stub's working directory up to date.
void view_before_run(struct task *t);
void view_after_syscall(struct task *t);
void view_withdraw(struct task *t);
// Whether its stub has a view, and may answer from it.
bool view_is_usable(struct task *t);
// After a call on a path that the stub might have answered. `directory` is what `dirfd` stood for,
// or NULL. The fields of the question that concern the task are filled in here.
void view_after_call(struct task *t, int dirfd, struct file *directory,
		     struct view_question question);

// Opens what the stub of `owner` says that it has opened. All but `owner` is hostile. It may be
// called on any thread, and meanwhile the owner keeps its memory, descriptors and credentials.
MUST_USE long view_open(struct task *owner, uint64_t ref, int flags, off_t position,
			struct file **out);
// The entry of a file that the Sentry has opened, or 0.
uint64_t view_of_file(struct task *t, struct file *file);

// --audit-log: what the guest executes, opens and connects to. Each event is told from the copy
// that the syscall acted on, before the syscall returns, so a guest can neither disguise nor outrun
// it.
#pragma once

#include "sentry/task/task.h"

struct file;

enum { AUDIT_EVENT_MAX = 4096 }; // with its NUL; a longer one is cut

// An event is lines: its kind, the container, the pid, the uid, the result and then its strings, in
// which a newline or a backslash is written \xNN. NULL unless there is a log. Set before any guest
// runs.
extern void (*audit_sink)(const char *event);

// `more` is `count` further strings, each with its NUL. Hold no lock.
void audit_note(struct task *t, const char *kind, long result, const char *subject,
		const char *more, size_t count);
// The same, with the path of `file` as the subject, or `given` if there is no file.
void audit_note_file(struct task *t, const char *kind, long result, const struct file *file,
		     const char *given, const char *more, size_t count);

#include "sentry/task/audit.h"

#include <stdio.h>
#include <string.h>

#include "fs/vfs/file.h"
#include "fs/vfs/mount.h"
#include "sentry/task/cgroup.h"

void (*audit_sink)(const char *event);

// On the stack, since a guest that has used up its memory must not go unseen.
struct event_text {
	char bytes[AUDIT_EVENT_MAX];
	size_t len;
};

static void add_line(struct event_text *event, const char *text)
{
	size_t last = sizeof event->bytes - 1;
	if (event->len < last)
		event->bytes[event->len++] = '\n';
	for (; *text && event->len < last; text++) {
		bool is_plain = *text != '\n' && *text != '\\';
		int len = snprintf(event->bytes + event->len, sizeof event->bytes - event->len,
				   is_plain ? "%c" : "\\x%02x", *text);
		event->len = MIN(event->len + (size_t)len, last);
	}
}

void audit_note(struct task *t, const char *kind, long result, const char *subject,
		const char *more, size_t count)
{
	struct event_text event = { 0 };
	const struct pid *pid = t->process->pid;
	event.len = (size_t)snprintf(event.bytes, sizeof event.bytes, "%s\n%s\n%d\n%u\n%ld", kind,
				     t->container->container_id, pid_number(pid, pid_ns_first(t)),
				     t->cred->euid, MIN(result, 0L));
	add_line(&event, subject);
	for (; count && event.len < sizeof event.bytes - 1; count--, more += strlen(more) + 1)
		add_line(&event, more);
	audit_sink(event.bytes);
}

void audit_note_file(struct task *t, const char *kind, long result, const struct file *file,
		     const char *given, const char *more, size_t count)
{
	char path[ABI_PATH_MAX];
	bool has_path = file && file->path.dentry && path_to_text(&file->path, NULL, path) >= 0;
	audit_note(t, kind, result, has_path ? path : given, more, count);
}

// Terminals and their files in a snapshot.
#include "sentry/task/save.h"
#include "fs/vfs/snapshot.h"
#include "sentry/tty/terminal.h"

// A terminal of the host's is not saved. As with other standard input and output, a copy has that
// of its own command in its place, or else /dev/null. So it can stand for only one.
static long code_is_hosts(struct snapshot *s, const struct tty *tty)
{
	bool is_hosts = tty && !tty->driver->saved_as;
	if (is_hosts && s->has_command && (tty != s->terminal || tty->hangups))
		return snapshot_refuse(s, "/dev/pts/%u is a second terminal of the host's",
				       devpts_number(tty));
	return snapshot_flag(s, is_hosts);
}

long host_terminal_snapshot(struct snapshot *s)
{
	struct tty *tty = s->terminal;
	struct pid *session = tty ? tty->session : NULL, *foreground = tty ? tty->foreground : NULL;
	struct attr attr = tty ? tty->node->attr : (struct attr){ .nlink = 1 };
	struct termios2 modes = tty_default_modes;
	if (tty)
		IGNORE(tty->driver->get_modes(tty, &modes));
	struct termios2 present = modes;
	TRY(snapshot_optional(s, &pid_kind, &session, NULL));
	TRY(snapshot_optional(s, &pid_kind, &foreground, NULL));
	TRY(SNAP(s, attr.uid, attr.gid) ?: snapshot_bytes(s, &modes, sizeof modes));
	if (!s->loading || !tty)
		return 0;
	tty->session = session ? pid_get(session) : NULL;
	tty->foreground = foreground ? pid_get(foreground) : NULL;
	tty->node->attr = attr;
	if (foreground != session)
		tty->driver->foreground_chosen(tty);
	return memcmp(&modes, &present, sizeof modes) ? tty->driver->set_modes(tty, &modes, false)
						      : 0;
}

static long code_hosts_file(struct snapshot *s, struct file **file)
{
	int flags = *file ? (*file)->flags & (O_ACCMODE | O_NONBLOCK) : 0;
	TRY(SNAP(s, flags) ?: SNAP_CHECK(s, !(flags & ~(O_ACCMODE | O_NONBLOCK))));
	if (!s->loading)
		return 0;
	for (size_t fd = 0; fd < ARRAY_SIZE(s->stdio); fd++) {
		struct file *given = s->stdio[fd];
		if (given && given->ops == &tty_ops)
			return file_open(s->account, given->cred, &given->path, flags | O_NOCTTY,
					 file);
	}
	TRY(SNAP_CHECK(s, s->stdio[0]));
	*file = file_get(s->stdio[0]);
	return 0;
}

long snapshot_tty_fields(struct snapshot *s, struct tty *tty)
{
	TRY(devpts_name_snapshot(s, tty));
	TRY(snapshot_held_pid(s, &tty->session) ?: snapshot_held_pid(s, &tty->foreground));
	TRY(snapshot_bytes(s, &tty->size, sizeof tty->size));
	TRY(snapshot_bytes(s, &tty->locked_modes, sizeof tty->locked_modes));
	return SNAP(s, tty->hangups, tty->was_opened, tty->locked, tty->exclusive);
}

long terminal_snapshot(struct snapshot *s, struct process *process)
{
	struct tty *tty = process->terminal;
	if (TRY(code_is_hosts(s, tty)))
		tty = s->loading ? s->terminal : tty;
	else
		TRY(snapshot_optional(s, &pty_kind, &tty, NULL));
	TRY(snapshot_held_pid(s, &process->last_foreground));
	if (!s->loading)
		return 0;
	GUARD(&tasks_lock);
	TRY(SNAP_CHECK(s, !tty || (tty->session == process->session && !process->zombie)));
	process->terminal = tty;
	return 0;
}

static long code_tty_file(struct snapshot *s, void **object, void *context)
{
	struct file *file = *object;
	if (TRY(code_is_hosts(s, file ? ((struct tty_file *)file->private)->tty : NULL)))
		return code_hosts_file(s, (struct file **)object);
	struct tty_file *opened = file ? file->private : NEW(s->account, struct tty_file);
	if (!opened)
		return -ENOMEM;
	TRY(snapshot_object(s, &pty_kind, &opened->tty, NULL) ?: SNAP(s, opened->hangups));
	TRY(snapshot_file_fields(s, object));
	if (file)
		return 0;
	file = *object;
	TRY(SNAP_CHECK(s, inode_type(file->inode) == S_IFCHR));
	GUARD(&opened->tty->lock);
	tty_get(opened->tty)->open_count++;
	file->private = opened;
	file->ops = &tty_ops;
	return 0;
}

const struct snapshot_kind tty_file_kind = { "terminal", &file_kind, code_tty_file };

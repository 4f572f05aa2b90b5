// Terminals.
//
// A struct tty is the side that programs run on. A read, write or ioctl passes through three
// layers:
//
// 1. terminal.c, the file. It refuses a file that was opened before the last hang-up, and keeps the
//    MIN and TIME timeouts.
// 2. job_control.c, which stops a background process with SIGTTIN or SIGTTOU. It knows the tty's
//    session and foreground group, and sends them the signals of keys and hang-ups.
// 3. The driver. That of a pty (pty.c) runs the line discipline (discipline.c), whose other end is
//    the master file. That of a host terminal (sentry/boot/host_terminal.c) passes bytes and modes
//    through, and leaves the editing to the host.
//
// A pty has no thread: keys are edited and echoed in the master's write, and output is translated
// in the slave's. devpts.c gives both kinds their names.
//
// Locking: tty.lock, then tasks_lock. devpts's own lock comes before both.
#pragma once

#include <asm/termbits.h>
#include <sys/ioctl.h>

#include "fs/vfs/file.h"
#include "sentry/tty/tty.h"

#define TTY_READABLE (POLLIN | POLLRDNORM)
#define TTY_WRITABLE (POLLOUT | POLLWRNORM)

// Called with no lock held. Only set_modes may sleep.
struct tty_driver {
	// Gives whatever is there, or -EAGAIN. MIN and TIME are the caller's business.
	long (*read)(struct tty *tty, struct iobuf *buf);
	long (*write)(struct tty *tty, struct iobuf *buf);
	uint32_t (*poll)(struct tty *tty);
	long (*get_modes)(struct tty *tty, struct termios2 *out);
	long (*set_modes)(struct tty *tty, const struct termios2 *modes, bool flush_input);
	// Requests about its queues. -ENOTTY for the rest.
	long (*ioctl)(struct tty *tty, unsigned request, uint64_t value, struct iobuf *memory);
	// Optional: brings tty.size up to date.
	void (*refresh_size)(struct tty *tty);
	void (*foreground_chosen)(struct tty *tty); // optional
	void (*release)(struct tty *tty);	    // frees it
	const struct snapshot_kind *saved_as;	    // optional
};

struct tty {
	struct ref ref;
	const struct tty_driver *driver;
	struct inode *node; // in devpts
	struct waitq changed;
	_Atomic uint64_t hangups; // a file that was opened before the last one is dead

	// Under tasks_lock. Each is a reference, or NULL.
	struct pid *session, *foreground;
	bool withheld; // the host has given the terminal to another job

	struct mutex lock; // RANK_TTY; covers the rest, and the driver's state
	struct winsize size;
	struct termios locked_modes;
	size_t open_count;
	bool was_opened, locked, exclusive;
	struct waitq *last_closed; // optional; woken when open_count falls to 0
};
void tty_init(struct tty *tty, const struct tty_driver *driver);
DECLARE_REF(tty)

// terminal.c
struct tty_file {
	struct tty *tty;
	uint64_t hangups; // as it was opened
};
extern const struct file_ops tty_ops;
// Makes `file` a file of the terminal's, and the terminal the caller's if it qualifies.
MUST_USE long tty_open(struct tty *tty, struct file *file);
void tty_hang_up(struct tty *tty);
// Hangs it up for good, as its driver goes.
void tty_unplug(struct tty *tty);
// Registers /dev/tty.
void tty_register_alias(void);

// save.c
// For its driver's kind.
MUST_USE long snapshot_tty_fields(struct snapshot *s, struct tty *tty);

// settings.c: the requests that either side of a terminal may make. -ENOTTY for the rest.
MUST_USE long tty_settings_ioctl(struct tty *tty, unsigned request, struct iobuf *memory);
// Those of a terminal that nobody has set up.
extern const struct termios2 tty_default_modes;

// job_control.c
// 0 if the caller may go on. Otherwise its group is in the background, and has been sent `signal`
// (-ERESTARTSYS) or cannot be stopped (-EIO).
MUST_USE long job_check(struct tty *tty, int signal);
bool job_is_background(struct tty *tty);
void job_signal(struct tty *tty, int signal);
// `by_master` requests need not come from the terminal's own session.
MUST_USE long job_ioctl(struct tty *tty, const struct file *file, bool by_master, unsigned request,
			uint64_t value, struct iobuf *memory);
// Gives the terminal to the session of `process`, with its group in the foreground.
void job_attach_locked(struct tty *tty, struct process *process);
// After an open without O_NOCTTY.
void job_attach_if_free(struct tty *tty);
void job_hang_up(struct tty *tty);
// The caller's controlling terminal, with a reference, or NULL.
struct tty *job_own_terminal(void);

// devpts.c
// Names the terminal, in the devpts whose ptmx is `ptmx`, and gives the path of its node.
MUST_USE long devpts_add(const struct path *ptmx, struct tty *tty, const struct cred *owner,
			 struct path *out);
// The name goes at once, and the number with devpts_forget.
void devpts_unlink(struct tty *tty);
void devpts_forget(struct tty *tty);
// The ptmx of the devpts on /dev/pts, as seen by `context`, whose text is ignored.
MUST_USE long devpts_find(const struct pathname *context, struct path *out);
unsigned devpts_number(const struct tty *tty);
// Its node and its number.
MUST_USE long devpts_name_snapshot(struct snapshot *s, struct tty *tty);

// pty.c
extern const struct snapshot_kind pty_kind;
MUST_USE long pty_open_master(const struct path *ptmx, struct file *file);

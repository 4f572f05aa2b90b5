// The host does the line editing, so nothing is read from the terminal until a guest asks, and
// what the user types ahead stays there for the next program. We add the name and job control.
//
// Trust:   the guest reaches the terminal's modes and queues, and nothing else: it cannot push
//          input, and a window size that it sets is kept here.
#include "sentry/boot/host_terminal.h"

#include <string.h>

#include "sentry/boot/rpc.h"
#include "sentry/fd/fdtable.h"
#include "sentry/task/signal.h"
#include "sentry/tty/terminal.h"

struct host_terminal {
	struct tty tty;
	struct file *input, *output; // references, often to one file
	struct wait_entry on_host;
	struct winsize host_size; // under tty.lock: the last that the host gave
	struct host_file *rpc;
	atomic_bool modes_changed, controls_jobs;
};

static struct host_terminal *host_of(struct tty *tty)
{
	return container_of(tty, struct host_terminal, tty);
}

static long ask_host(struct file *file, unsigned request, uint64_t value, void *data, size_t size)
{
	struct iobuf memory = iobuf_of(data, size);
	return file->ops->ioctl ? file->ops->ioctl(file, request, value, &memory) : -ENOTTY;
}

// The host stops only those whose controlling terminal it is, and it is not the Sentry's.
static bool is_withheld(struct tty *tty)
{
	GUARD(&tasks_lock);
	return tty->withheld;
}

static long host_read(struct tty *tty, struct iobuf *buf)
{
	struct file *input = host_of(tty)->input;
	return is_withheld(tty) ? -EAGAIN : input->ops->read(input, buf);
}

static long host_write(struct tty *tty, struct iobuf *buf)
{
	struct file *output = host_of(tty)->output;
	return output->ops->write(output, buf);
}

static uint32_t host_poll(struct tty *tty)
{
	return file_poll(host_of(tty)->input);
}

static long host_get_modes(struct tty *tty, struct termios2 *out)
{
	return ask_host(host_of(tty)->input, TCGETS2, 0, out, sizeof *out);
}

static long host_set_modes(struct tty *tty, const struct termios2 *modes, bool flush_input)
{
	struct host_terminal *host = host_of(tty);
	if (is_withheld(tty))
		return -EIO;
	if (!atomic_exchange(&host->modes_changed, true))
		rpc_send(host->rpc->fd, RPC_MODES_CHANGED, 0);
	struct termios2 copy = *modes;
	return ask_host(host->input, flush_input ? TCSETSF2 : TCSETSW2, 0, &copy, sizeof copy);
}

static long host_ioctl(struct tty *tty, unsigned request, uint64_t value, struct iobuf *memory)
{
	struct file *input = host_of(tty)->input;
	switch (request) {
	case TCFLSH:
		return is_withheld(tty) ? -EIO : input->ops->ioctl(input, request, value, memory);
	case FIONREAD:
		return input->ops->ioctl(input, request, value, memory);
	case TCXONC:
		// Output that the guest had stopped would stay so after it has gone.
		return value == TCOON ? 0 : value > TCION ? -EINVAL : -EIO;
	case TIOCSTI:
		return -EIO; // as where dev.tty.legacy_tiocsti is off
	default:
		return -ENOTTY;
	}
}

static void host_refresh_size(struct tty *tty)
{
	struct host_terminal *host = host_of(tty);
	struct winsize size;
	if (ask_host(host->input, TIOCGWINSZ, 0, &size, sizeof size))
		return;
	GUARD(&tty->lock);
	if (memcmp(&size, &host->host_size, sizeof size) != 0)
		tty->size = host->host_size = size;
}

static void host_foreground_chosen(struct tty *tty)
{
	struct host_terminal *host = host_of(tty);
	if (!atomic_exchange(&host->controls_jobs, true))
		rpc_send(host->rpc->fd, RPC_JOB_CONTROL, 0);
}

static void host_release(struct tty *tty)
{
	SCRATCH struct host_terminal *host = host_of(tty);
	waitq_remove(&host->on_host);
	file_put(host->input);
	file_put(host->output);
	host_file_put(host->rpc);
}

static const struct tty_driver host_driver = {
	.read = host_read,
	.write = host_write,
	.poll = host_poll,
	.get_modes = host_get_modes,
	.set_modes = host_set_modes,
	.ioctl = host_ioctl,
	.refresh_size = host_refresh_size,
	.foreground_chosen = host_foreground_chosen,
	.release = host_release,
};

static void pass_on(struct wait_entry *entry, uint32_t events)
{
	waitq_wake(&container_of(entry, struct host_terminal, on_host)->tty.changed, events);
}

// With a reference, or NULL.
static struct file *first_terminal(struct fdtable *fds)
{
	for (int fd = 0; fd < STDIO_COUNT; fd++) {
		OWNED(file) file = fd_get(fds, fd);
		struct termios2 modes;
		if (file && inode_type(file->inode) == S_IFCHR &&
		    ask_host(file, TCGETS2, 0, &modes, sizeof modes) == 0)
			return MOVE(file);
	}
	return NULL;
}

static void replace_file(struct file **slot, struct file *file)
{
	OWNED(file) old = *slot;
	*slot = file_get(file);
}

// If descriptor `fd` is the same device, puts a file of the guest's terminal in its place.
static long reopen(struct host_terminal *host, const struct pathname *context,
		   const struct path *node, struct fdtable *fds, int fd)
{
	OWNED(file) file = fd_get(fds, fd);
	if (!file || inode_type(file->inode) != S_IFCHR ||
	    file->inode->attr.rdev != host->input->inode->attr.rdev)
		return 0;
	if (!host->input->readable)
		replace_file(&host->input, file);
	if (!host->output->writable)
		replace_file(&host->output, file);
	OWNED(file) opened = NULL;
	TRY(file_open(context->account, context->cred, node, (file->flags & O_ACCMODE) | O_NOCTTY,
		      &opened));
	return fd_install_at(fds, fd, opened, false);
}

long host_terminal_adopt(const struct pathname *context, struct fdtable *fds, struct host_file *rpc,
			 struct tty **out)
{
	OWNED(file) first = first_terminal(fds);
	OWNED_PATH(ptmx);
	if (!first || devpts_find(context, &ptmx))
		return 0;
	struct host_terminal *host = NEW(context->account, struct host_terminal);
	if (!host)
		return -ENOMEM;
	tty_init(&host->tty, &host_driver);
	OWNED(tty) tty = &host->tty;
	host->input = file_get(first);
	host->output = file_get(first);
	host->rpc = host_file_get(rpc);
	OWNED_PATH(node);
	TRY(devpts_add(&ptmx, tty, context->cred, &node));
	for (int fd = 0; fd < STDIO_COUNT; fd++)
		TRY(reopen(host, context, &node, fds, fd));
	host->on_host = (struct wait_entry){ .events = WAIT_ANY_EVENT, .notify = pass_on };
	waitq_add(file_waitq(host->input), &host->on_host);
	*out = MOVE(tty);
	return 0;
}

void host_terminal_control(struct tty *tty, struct process *process)
{
	GUARD(&tasks_lock);
	job_attach_locked(tty, process);
	LIST_FOR_EACH(member, &process->session->session, struct process, session_node)
		member->terminal = tty;
}

void host_terminal_withhold(struct tty *tty, bool withheld)
{
	GUARD(&tasks_lock);
	tty->withheld = withheld;
	waitq_wake(&tty->changed, TTY_READABLE);
}

bool host_terminal_signal(struct tty *tty, int signal)
{
	if (signal != SIGINT && signal != SIGQUIT && signal != SIGTSTP && signal != SIGWINCH)
		return false;
	siginfo_t info = siginfo_from_kernel(signal);
	GUARD(&tasks_lock);
	return tty->foreground && signal_send_group_locked(tty->foreground, &info) == 0;
}

void host_terminal_unplug(struct tty *tty)
{
	tty_unplug(tty);
}

void host_terminal_put(struct tty *tty)
{
	tty_put(tty);
}

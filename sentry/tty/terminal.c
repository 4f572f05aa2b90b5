// The files of a terminal: job control and read timeouts, around what its driver does.
#include "sentry/tty/terminal.h"

#include "fs/vfs/device.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/sleep.h"

#define DECISECOND (SECOND / 10)

void tty_init(struct tty *tty, const struct tty_driver *driver)
{
	ref_init(&tty->ref);
	tty->driver = driver;
	waitq_init(&tty->changed);
	mutex_init(&tty->lock, RANK_TTY);
}

void tty_put(struct tty *tty)
{
	if (!ref_put(&tty->ref))
		return;
	job_hang_up(tty);
	devpts_forget(tty);
	tty->driver->release(tty);
}

void tty_hang_up(struct tty *tty)
{
	tty->hangups++;
	job_hang_up(tty);
	waitq_wake(&tty->changed, WAIT_ANY_EVENT);
}

void tty_unplug(struct tty *tty)
{
	mutex_lock(&tty->lock);
	tty->locked = true;
	mutex_unlock(&tty->lock);
	devpts_unlink(tty);
	tty_hang_up(tty);
}

// NULL after a hang-up.
static struct tty *live_tty(const struct file *file)
{
	const struct tty_file *opened = file->private;
	return opened->hangups == opened->tty->hangups ? opened->tty : NULL;
}

// With MIN and TIME the read has timeouts of its own, so unlike others it does its own waiting.
static long read_timed(struct file *file, struct tty *tty, struct iobuf *buf, long least,
		       int64_t gap)
{
	WAITING_ON(&tty->changed, TTY_READABLE | POLLHUP);
	int64_t deadline = least ? NEVER : call_deadline_after(gap);
	long total = 0;
	while (live_tty(file)) {
		long result = tty->driver->read(tty, buf);
		if (result > 0) {
			total += result;
			if (total >= least || !buf->left)
				break;
			deadline = gap ? deadline_after(gap) : NEVER;
			continue;
		}
		if (result == -EAGAIN && !least && !gap)
			break;
		if (result == -EAGAIN && !(file->flags & O_NONBLOCK)) {
			result = task_sleep(deadline);
			if (!result)
				continue;
		}
		return total || result == -ETIMEDOUT ? total : result;
	}
	return total;
}

static long tty_read(struct file *file, struct iobuf *buf)
{
	struct tty *tty = live_tty(file);
	if (!tty)
		return 0;
	TRY(job_check(tty, SIGTTIN));
	struct termios2 modes;
	if (!buf->left || tty->driver->get_modes(tty, &modes))
		return 0;
	if ((modes.c_lflag & ICANON) || modes.c_cc[VMIN] == 1)
		return tty->driver->read(tty, buf);
	return read_timed(file, tty, buf, modes.c_cc[VMIN], modes.c_cc[VTIME] * DECISECOND);
}

static long tty_write(struct file *file, struct iobuf *buf)
{
	struct tty *tty = live_tty(file);
	if (!tty)
		return -EIO;
	struct termios2 modes;
	if (job_is_background(tty) && !tty->driver->get_modes(tty, &modes) &&
	    (modes.c_lflag & TOSTOP))
		TRY(job_check(tty, SIGTTOU));
	return buf->left ? tty->driver->write(tty, buf) : 0;
}

static uint32_t tty_poll(struct file *file)
{
	struct tty *tty = live_tty(file);
	return tty ? tty->driver->poll(tty) : TTY_READABLE | TTY_WRITABLE | POLLERR | POLLHUP;
}

static struct waitq *tty_waitq(struct file *file)
{
	return &((struct tty_file *)file->private)->tty->changed;
}

static long tty_ioctl(struct file *file, unsigned request, uint64_t value, struct iobuf *memory)
{
	struct tty *tty = live_tty(file);
	if (!tty)
		return request == TIOCSPGRP ? -ENOTTY : -EIO;
	if (request == TCFLSH || request == TCXONC)
		TRY(job_check(tty, SIGTTOU));
	long result = tty_settings_ioctl(tty, request, memory);
	if (result == -ENOTTY)
		result = job_ioctl(tty, file, false, request, value, memory);
	return result == -ENOTTY ? tty->driver->ioctl(tty, request, value, memory) : result;
}

static void tty_release(struct file *file)
{
	SCRATCH struct tty_file *opened = file->private;
	OWNED(tty) tty = opened->tty;
	GUARD(&tty->lock);
	if (!--tty->open_count && tty->last_closed)
		waitq_wake(tty->last_closed, TTY_READABLE | POLLHUP);
}

const struct file_ops tty_ops = {
	.read = tty_read,
	.write = tty_write,
	.poll = tty_poll,
	.waitq = tty_waitq,
	.ioctl = tty_ioctl,
	.release = tty_release,
	.saved_as = &tty_file_kind,
};

static long open_file(struct tty *tty, struct file *file)
{
	SCRATCH struct tty_file *opened = NEW(file->account, struct tty_file);
	if (!opened)
		return -ENOMEM;
	GUARD(&tty->lock);
	if (tty->locked)
		return -EIO;
	if (tty->exclusive && !cred_capable(file->cred, CAP_SYS_ADMIN))
		return -EBUSY;
	tty->open_count++;
	tty->was_opened = true;
	*opened = (struct tty_file){ tty_get(tty), tty->hangups };
	file->private = MOVE(opened);
	file->ops = &tty_ops;
	return 0;
}

long tty_open(struct tty *tty, struct file *file)
{
	TRY(open_file(tty, file));
	if (!(file->flags & O_NOCTTY) && file->readable)
		job_attach_if_free(tty);
	return 0;
}

static long open_own_terminal(struct file *file)
{
	OWNED(tty) tty = job_own_terminal();
	return tty ? open_file(tty, file) : -ENXIO;
}

void tty_register_alias(void)
{
	static struct char_device alias = { 5, 0, 1, open_own_terminal };
	char_device_register(&alias);
}

long sys_vhangup(struct task *t)
{
	if (!cred_capable(t->cred, CAP_SYS_TTY_CONFIG))
		return -EPERM;
	OWNED(tty) tty = job_own_terminal();
	if (tty)
		tty_hang_up(tty);
	return 0;
}

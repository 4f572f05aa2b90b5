// Pseudoterminals: a terminal whose keyboard and screen are a file, the master.
//
// Locking: tty.lock covers the whole pair.
#include "base/text.h"
#include "fs/vfs/snapshot.h"
#include "sentry/task/fds.h"
#include "sentry/tty/discipline.h"
#include "sentry/tty/terminal.h"

struct pty {
	struct tty tty;
	struct waitq master_changed;
	struct path slave; // held while the master is open
	bool packet_mode;
	struct discipline discipline;
};

static struct pty *pty_of(struct tty *tty)
{
	return container_of(tty, struct pty, tty);
}

static uint32_t slave_events_locked(const struct pty *pty)
{
	return (discipline_can_read(&pty->discipline) ? TTY_READABLE : 0) |
	       (discipline_can_write(&pty->discipline) ? TTY_WRITABLE : 0);
}

static uint32_t master_events_locked(const struct pty *pty)
{
	const struct discipline *d = &pty->discipline;
	return (discipline_showable(d) ? TTY_READABLE : 0) |
	       (discipline_can_type(d) ? TTY_WRITABLE : 0) |
	       (pty->packet_mode && d->status ? TTY_READABLE | POLLPRI : 0) |
	       (pty->tty.was_opened && !pty->tty.open_count ? POLLHUP : 0);
}

// For a change after which any reader or writer may be able to continue.
static void wake_all_locked(struct pty *pty)
{
	waitq_wake(&pty->tty.changed, TTY_READABLE | TTY_WRITABLE);
	waitq_wake(&pty->master_changed, master_events_locked(pty));
}

static long slave_read(struct tty *tty, struct iobuf *buf)
{
	struct pty *pty = pty_of(tty);
	GUARD(&tty->lock);
	bool was_full = !discipline_can_type(&pty->discipline);
	long len = TRY(discipline_read(&pty->discipline, buf));
	if (was_full)
		waitq_wake(&pty->master_changed, TTY_WRITABLE);
	return len;
}

static long slave_write(struct tty *tty, struct iobuf *buf)
{
	struct pty *pty = pty_of(tty);
	GUARD(&tty->lock);
	long len = TRY(discipline_write(&pty->discipline, buf));
	waitq_wake(&pty->master_changed, TTY_READABLE);
	return len;
}

static uint32_t slave_poll(struct tty *tty)
{
	GUARD(&tty->lock);
	return slave_events_locked(pty_of(tty));
}

static long slave_get_modes(struct tty *tty, struct termios2 *out)
{
	GUARD(&tty->lock);
	*out = pty_of(tty)->discipline.modes;
	return 0;
}

static long slave_set_modes(struct tty *tty, const struct termios2 *modes, bool flush_input)
{
	struct pty *pty = pty_of(tty);
	GUARD(&tty->lock);
	if (flush_input)
		discipline_flush_input(&pty->discipline);
	discipline_set_modes(&pty->discipline, modes);
	wake_all_locked(pty);
	return 0;
}

// Gives how many keys there was room for.
static size_t type_locked(struct pty *pty, const uint8_t *keys, size_t count)
{
	size_t done = 0;
	while (done < count && discipline_can_type(&pty->discipline)) {
		int signal = discipline_type(&pty->discipline, keys[done++]);
		if (signal)
			job_signal(&pty->tty, signal);
	}
	return done;
}

static long fake_input_locked(struct pty *pty, struct iobuf *memory)
{
	struct task *t = task_current();
	if (READ_ONCE(t->process->terminal) != &pty->tty && !cred_capable(t->cred, CAP_SYS_ADMIN))
		return -EPERM;
	uint8_t key;
	TRY(ioctl_get(memory, &key, sizeof key));
	type_locked(pty, &key, 1);
	return 0;
}

static long flush_slave(struct discipline *d, uint64_t queue)
{
	if (queue > TCIOFLUSH)
		return -EINVAL;
	if (queue != TCOFLUSH)
		discipline_flush_input(d);
	if (queue != TCIFLUSH)
		discipline_flush_output(d);
	return 0;
}

static long put_int(struct iobuf *memory, size_t value)
{
	int narrow = (int)value;
	return ioctl_put(memory, &narrow, sizeof narrow);
}

static long slave_ioctl(struct tty *tty, unsigned request, uint64_t value, struct iobuf *memory)
{
	struct pty *pty = pty_of(tty);
	GUARD(&tty->lock);
	switch (request) {
	case FIONREAD:
		return put_int(memory, discipline_readable(&pty->discipline));
	case TCFLSH:
		TRY(flush_slave(&pty->discipline, value));
		break;
	case TCXONC:
		TRY(discipline_flow(&pty->discipline, (unsigned)value));
		break;
	case TIOCSTI:
		TRY(fake_input_locked(pty, memory));
		break;
	default:
		return -ENOTTY;
	}
	wake_all_locked(pty);
	return 0;
}

static void pty_free(struct tty *tty)
{
	mem_free(pty_of(tty));
}

static const struct tty_driver pty_driver = {
	.read = slave_read,
	.write = slave_write,
	.poll = slave_poll,
	.get_modes = slave_get_modes,
	.set_modes = slave_set_modes,
	.ioctl = slave_ioctl,
	.release = pty_free,
	.saved_as = &pty_kind,
};

// In packet mode a read gives a status byte alone, or TIOCPKT_DATA and then data.
static long master_read(struct file *file, struct iobuf *buf)
{
	struct pty *pty = file->private;
	struct discipline *d = &pty->discipline;
	if (!buf->left)
		return 0;
	GUARD(&pty->tty.lock);
	uint32_t events = master_events_locked(pty);
	if (!(events & POLLIN))
		return events & POLLHUP ? -EIO : -EAGAIN;
	long header = pty->packet_mode ? TRY(iobuf_write(buf, &d->status, 1)) : 0;
	if (events & POLLPRI) {
		d->status = TIOCPKT_DATA;
		return header;
	}
	bool was_full = !discipline_can_write(d);
	long len = TRY(discipline_show(d, buf));
	if (was_full)
		waitq_wake(&pty->tty.changed, TTY_WRITABLE);
	return header + len;
}

static long master_write(struct file *file, struct iobuf *buf)
{
	struct pty *pty = file->private;
	struct discipline *d = &pty->discipline;
	GUARD(&pty->tty.lock);
	bool was_stopped = d->stopped;
	size_t showable = discipline_showable(d);
	uint8_t status = d->status;
	long total = 0;
	long got = buf->left ? -EAGAIN : 0;
	// Editing keys never fill the buffer, so check for a signal to keep a huge write
	// interruptible.
	while (buf->left && discipline_can_type(d) &&
	       !(buf->done && waiter_current()->interrupted)) {
		uint8_t keys[4096];
		got = iobuf_read(buf, keys, sizeof keys);
		if (got < 0)
			break;
		size_t taken = type_locked(pty, keys, (size_t)got);
		iobuf_rewind(buf, (size_t)got - taken);
		total += (long)taken;
	}
	if (!total)
		return got;
	if (d->stopped != was_stopped || d->status != status || discipline_showable(d) < showable) {
		wake_all_locked(pty);
		return total;
	}
	waitq_wake(&pty->tty.changed, TTY_READABLE);
	if (discipline_showable(d))
		waitq_wake(&pty->master_changed, TTY_READABLE);
	return total;
}

static uint32_t master_poll(struct file *file)
{
	struct pty *pty = file->private;
	GUARD(&pty->tty.lock);
	return master_events_locked(pty);
}

static struct waitq *master_waitq(struct file *file)
{
	return &((struct pty *)file->private)->master_changed;
}

static long get_flag(struct iobuf *memory)
{
	int value;
	TRY(ioctl_get(memory, &value, sizeof value));
	return value != 0;
}

// What the master has written is typed at once, so only its input can be flushed.
static long flush_master_locked(struct pty *pty, uint64_t queue)
{
	if (queue > TCIOFLUSH)
		return -EINVAL;
	if (queue != TCOFLUSH)
		discipline_discard_shown(&pty->discipline);
	wake_all_locked(pty);
	return 0;
}

static long master_own_ioctl(struct pty *pty, unsigned request, uint64_t value,
			     struct iobuf *memory)
{
	GUARD(&pty->tty.lock);
	switch (request) {
	case TIOCGPTN:
		return put_int(memory, devpts_number(&pty->tty));
	case TIOCGPTLCK:
		return put_int(memory, pty->tty.locked);
	case TIOCSPTLCK:
		pty->tty.locked = TRY(get_flag(memory));
		return 0;
	case TIOCGPKT:
		return put_int(memory, pty->packet_mode);
	case TIOCPKT:
		if (!pty->packet_mode)
			pty->discipline.status = TIOCPKT_DATA;
		pty->packet_mode = TRY(get_flag(memory));
		return 0;
	case TIOCSIG:
		if (value != SIGINT && value != SIGQUIT && value != SIGTSTP)
			return -EINVAL;
		job_signal(&pty->tty, (int)value);
		return 0;
	case FIONREAD:
		return put_int(memory, discipline_showable(&pty->discipline));
	case TCFLSH:
		return flush_master_locked(pty, value);
	case TCXONC:
		return value > TCION ? -EINVAL : 0;
	default:
		return -ENOTTY;
	}
}

static long open_peer(struct pty *pty, int flags)
{
	struct task *t = task_current();
	OWNED(file) slave = NULL;
	TRY(file_open(t->account, t->cred, &pty->slave, flags & (O_ACCMODE | O_NOCTTY | O_NONBLOCK),
		      &slave));
	return fd_install(t, slave, flags & O_CLOEXEC);
}

static long master_ioctl(struct file *file, unsigned request, uint64_t value, struct iobuf *memory)
{
	struct pty *pty = file->private;
	if (request == TIOCGPTPEER)
		return open_peer(pty, (int)value);
	long result = master_own_ioctl(pty, request, value, memory);
	if (result == -ENOTTY)
		result = tty_settings_ioctl(&pty->tty, request, memory);
	return result == -ENOTTY ? job_ioctl(&pty->tty, file, true, request, value, memory)
				 : result;
}

static void master_show(struct file *file, struct text *out)
{
	text_printf(out, "tty-index:\t%u\n", devpts_number(&((struct pty *)file->private)->tty));
}

static void master_release(struct file *file)
{
	struct pty *pty = file->private;
	tty_unplug(&pty->tty);
	path_put(&pty->slave);
	tty_put(&pty->tty);
}

static const struct file_ops master_ops = {
	.read = master_read,
	.write = master_write,
	.poll = master_poll,
	.waitq = master_waitq,
	.ioctl = master_ioctl,
	.show_fdinfo = master_show,
	.release = master_release,
	.saved_as = &pty_master_kind,
};

static struct tty *pty_new(struct account *account)
{
	struct pty *pty = NEW(account, struct pty);
	if (!pty)
		return NULL;
	tty_init(&pty->tty, &pty_driver);
	waitq_init(&pty->master_changed);
	pty->tty.last_closed = &pty->master_changed;
	pty->tty.locked = true;
	pty->discipline.modes = tty_default_modes;
	return &pty->tty;
}

long pty_open_master(const struct path *ptmx, struct file *file)
{
	OWNED(tty) tty = pty_new(file->account);
	if (!tty)
		return -ENOMEM;
	TRY(devpts_add(ptmx, tty, file->cred, &pty_of(tty)->slave));
	file->ops = &master_ops;
	file->private = pty_of(MOVE(tty));
	return 0;
}

static long code_pty(struct snapshot *s, void **object, void *context)
{
	struct tty *tty = *object = *object ?: pty_new(s->account);
	if (!tty)
		return -ENOMEM;
	TRY(snapshot_tty_fields(s, tty) ?: SNAP(s, pty_of(tty)->packet_mode));
	return discipline_snapshot(s, &pty_of(tty)->discipline);
}

static void put_pty(void *tty)
{
	tty_put(tty);
}

const struct snapshot_kind pty_kind = { "pty", .code = code_pty, .put = put_pty };

static long code_master(struct snapshot *s, void **object, void *context)
{
	TRY(snapshot_file_fields(s, object));
	struct file *file = *object;
	struct tty *tty = file->private ? &((struct pty *)file->private)->tty : NULL;
	TRY(snapshot_object(s, &pty_kind, &tty, NULL));
	struct path slave = pty_of(tty)->slave;
	TRY(snapshot_path(s, &slave));
	if (!s->loading)
		return 0;
	TRY(SNAP_CHECK(s, inode_type(file->inode) == S_IFCHR && path_inode(&slave) == tty->node &&
				  slave.mount->root && !pty_of(tty)->slave.dentry));
	pty_of(tty)->slave = path_get(&slave);
	file->ops = &master_ops;
	file->private = pty_of(tty_get(tty));
	return 0;
}

const struct snapshot_kind pty_master_kind = { "pty_master", &file_kind, code_master };

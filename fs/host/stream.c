// Inherited pipes, sockets and terminals. Their open files are not ours to make non-blocking, so
// each call asks for RWF_NOWAIT. Where the host lacks that, we poll first, and a signal ends the
// call if it blocks all the same.
#include <asm/termbits.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/host_epoch.h"
#include "base/timer.h"
#include "fs/host/inherited.h"
#include "fs/host/io.h"

#define NUDGE_SIGNAL SIGURG
#define NUDGE_INTERVAL (20 * MILLISECOND)
// What a pipe that polls as writable takes without blocking.
enum { SURE_TO_FIT = 4096 };

// REQUEST(name, bytes in, bytes out). None reaches beyond the terminal's own settings and queues.
#define TERMINAL_REQUESTS(REQUEST)                     \
	REQUEST(TCGETS, 0, sizeof(struct termios))     \
	REQUEST(TCSETS, sizeof(struct termios), 0)     \
	REQUEST(TCSETSW, sizeof(struct termios), 0)    \
	REQUEST(TCSETSF, sizeof(struct termios), 0)    \
	REQUEST(TCGETS2, 0, sizeof(struct termios2))   \
	REQUEST(TCSETS2, sizeof(struct termios2), 0)   \
	REQUEST(TCSETSW2, sizeof(struct termios2), 0)  \
	REQUEST(TCSETSF2, sizeof(struct termios2), 0)  \
	REQUEST(TIOCGWINSZ, 0, sizeof(struct winsize)) \
	REQUEST(TCFLSH, 0, 0)                          \
	REQUEST(FIONREAD, 0, sizeof(int))

#define REQUEST_RULE(name, in, out) ALLOW(ioctl, "an inherited terminal", PIN(1, name)),
#define REQUEST_ROW(name, in, out) { name, in, out },

const struct filter_rule host_file_rules[] = {
	ALLOW(mmap, "name a range to read ahead", PIN(2, PROT_NONE), PIN(3, MAP_PRIVATE)),
	ALLOW(madvise, "read ahead", PIN(2, MADV_WILLNEED)),
	ALLOW(preadv2, "read host files", PIN_WITHIN(5, RWF_NOWAIT)),
	ALLOW(pwritev2, "write host files", PIN_WITHIN(5, RWF_NOWAIT | RWF_APPEND)),
	ALLOW_ANY(fstat, "a host file's size and times"),
	ALLOW_ANY(lseek, "a shared offset, and holes"),
	ALLOW_ANY(ftruncate, "size host files"),
	ALLOW_ANY(fallocate, "reserve and punch host files"),
	ALLOW_ANY(fsync, "flush a host file"),
	ALLOW(fcntl, "how an inherited file was opened", PIN(1, F_GETFL)),
	ALLOW(fcntl, "a copy to close, for the errors that come then", PIN(1, F_DUPFD_CLOEXEC)),
	ALLOW(poll, "whether an inherited stream is ready", PIN(1, 1), PIN(2, 0)),
	ALLOW(kill, "end a call that blocks on an inherited stream", PIN(1, NUDGE_SIGNAL)),
	ALLOW_ANY(rt_sigprocmask, "let that signal in"),
	ALLOW_ANY(rt_sigreturn, "come back from it"),
	TERMINAL_REQUESTS(REQUEST_RULE) RULES_END,
};

static pid_t own_pid;

static void ignore_nudge(int number)
{
}

static long mask_nudges(int how)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, NUDGE_SIGNAL);
	return HOST(sigprocmask(how, &set, NULL));
}

long host_files_init(void)
{
	own_pid = getpid();
	TRY(HOST(sigaction(SIGPIPE, &(struct sigaction){ .sa_handler = SIG_IGN }, NULL)));
	TRY(HOST(sigaction(SIGXFSZ, &(struct sigaction){ .sa_handler = SIG_IGN }, NULL)));
	TRY(HOST(sigaction(NUDGE_SIGNAL, &(struct sigaction){ .sa_handler = ignore_nudge }, NULL)));
	return mask_nudges(SIG_BLOCK);
}

// Only a thread that is in such a call unblocks the signal, so the host delivers it to one of them.
static void nudge(struct timer *timer)
{
	kill(own_pid, NUDGE_SIGNAL);
	timer_set(timer, deadline_after(NUDGE_INTERVAL));
}

static void impatience_begin(struct timer *timer)
{
	*timer = (struct timer){ .fire = nudge };
	timer_set(timer, deadline_after(NUDGE_INTERVAL));
	mask_nudges(SIG_UNBLOCK);
}

static void impatience_end(struct timer *timer)
{
	mask_nudges(SIG_BLOCK);
	timer_cancel(timer);
}

static uint32_t stream_poll(struct file *file)
{
	struct pollfd probe = { inherited_of(file)->host->fd.raw,
				POLLIN | POLLRDNORM | POLLOUT | POLLWRNORM | POLLPRI | POLLRDHUP,
				0 };
	while (poll(&probe, 1, 0) < 0 && errno == EINTR)
		continue;
	if (probe.revents & ~(POLLOUT | POLLWRNORM))
		host_epoch_end();
	return (uint16_t)probe.revents;
}

static long transfer(struct file *file, struct iobuf *buf, bool write, int flags)
{
	long result = (write ? host_write : host_read)(inherited_of(file)->host->fd, buf,
						       HOST_POSITION, flags);
	if (write ? result == -EPIPE : result != -EAGAIN)
		host_epoch_end();
	return result;
}

static long transfer_if_ready(struct file *file, struct iobuf *buf, bool write)
{
	if (!(stream_poll(file) & ((write ? POLLOUT : POLLIN) | POLLERR | POLLHUP)))
		return -EAGAIN;
	CLEANUP(impatience_end) struct timer impatience;
	impatience_begin(&impatience);
	// A guest that asked not to block gets no more than is sure to go at once.
	size_t held_back = write && (file->flags & O_NONBLOCK)
				   ? buf->left - MIN(buf->left, (size_t)SURE_TO_FIT)
				   : 0;
	buf->left -= held_back;
	long result = transfer(file, buf, write, 0);
	buf->left += held_back;
	return result;
}

static long stream_transfer(struct file *file, struct iobuf *buf, bool write)
{
	struct inherited *inherited = inherited_of(file);
	if (!buf->left)
		return 0;
	if (!inherited->may_block) {
		long result = transfer(file, buf, write, RWF_NOWAIT);
		if (result != -EOPNOTSUPP)
			return result;
		inherited->may_block = true;
	}
	for (;;) {
		long result = transfer_if_ready(file, buf, write);
		if (result != -EINTR)
			return result;
		if (waiter_current()->interrupted)
			return -EAGAIN;
	}
}

static long stream_read(struct file *file, struct iobuf *buf)
{
	return stream_transfer(file, buf, false);
}

static long stream_write(struct file *file, struct iobuf *buf)
{
	return stream_transfer(file, buf, true);
}

static void stream_ready(struct poller_watch *watch, uint32_t events)
{
	waitq_wake(&container_of(watch, struct inherited, watch)->changed, events);
}

// The poller hears of a stream only once someone waits for it. It refuses one that is always ready.
static struct waitq *stream_waitq(struct file *file)
{
	struct inherited *inherited = inherited_of(file);
	if (!atomic_exchange(&inherited->watched, true)) {
		inherited->watch.fd = inherited->host->fd;
		inherited->watch.ready = stream_ready;
		IGNORE(poller_add(&inherited->watch, EPOLLIN | EPOLLRDNORM | EPOLLOUT |
							     EPOLLWRNORM | EPOLLPRI | EPOLLRDHUP |
							     EPOLLET));
	}
	return &inherited->changed;
}

static long impatient_ioctl(hostfd fd, unsigned request, uint64_t value)
{
	CLEANUP(impatience_end) struct timer impatience;
	impatience_begin(&impatience);
	long result;
	do
		result = HOST(ioctl(fd.raw, request, value));
	while (result == -EINTR && !waiter_current()->interrupted);
	return result == -EINTR ? -ERESTARTSYS : result;
}

static long stream_ioctl(struct file *file, unsigned request, uint64_t value, struct iobuf *memory)
{
	static const struct {
		unsigned request;
		size_t in, out;
	} known[] = { TERMINAL_REQUESTS(REQUEST_ROW) };
	hostfd fd = inherited_of(file)->host->fd;
	for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
		if (known[i].request != request)
			continue;
		struct termios2 argument = { 0 };
		if (known[i].out) {
			TRY(HOST(ioctl(fd.raw, request, &argument)));
			return ioctl_put(memory, &argument, known[i].out);
		}
		if (known[i].in)
			TRY(ioctl_get(memory, &argument, known[i].in));
		return impatient_ioctl(fd, request, known[i].in ? (uintptr_t)&argument : value);
	}
	return -ENOTTY;
}

// Devices such as /dev/null can seek; the host refuses for the rest.
static long stream_seek(struct file *file, off_t offset, int whence)
{
	return HOST(lseek(inherited_of(file)->host->fd.raw, offset, whence));
}

const struct file_ops host_stream_ops = {
	.saved_as = &stdio_kind,
	.read = stream_read,
	.write = stream_write,
	.seek = stream_seek,
	.poll = stream_poll,
	.waitq = stream_waitq,
	.ioctl = stream_ioctl,
};

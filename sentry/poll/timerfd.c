// timerfd. Expirations are counted when someone looks, so a timer that goes unread costs nothing.
//
// Linux:   we are not told when the host's clock is set, so TFD_TIMER_CANCEL_ON_SET never cancels.
#include <inttypes.h>
#include <sys/ioctl.h>
#include <sys/timerfd.h>

#include "base/text.h"
#include "base/timer.h"
#include "sentry/fd/fdtable.h"
#include "sentry/poll/event_file.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/timespec.h"

#define TFD_IOC_SET_TICKS _IOW('T', 0, uint64_t)

struct timerfd {
	struct waitq expired;
	clockid_t named_clock, host_clock;
	struct timer alarm; // armed while there is nothing to read

	struct mutex lock; // RANK_GUEST_TIMER; covers the rest
	unsigned flags;
	clockid_t clock; // that `expires` is on
	int64_t expires; // 0 if disarmed
	int64_t interval;
	uint64_t ticks;
};

// Counts the expirations so far, and gives the setting that is left.
static struct timer_setting advance_locked(struct timerfd *timer)
{
	int64_t now = clock_read(timer->clock);
	if (timer->expires && timer->expires <= now) {
		bool was_readable = timer->ticks;
		if (timer->interval) {
			timer->ticks +=
				(uint64_t)expiry_forward(&timer->expires, timer->interval, now);
		} else {
			timer->ticks++;
			timer->expires = 0;
		}
		if (!was_readable) {
			timer_set(&timer->alarm, NEVER);
			waitq_wake(&timer->expired, POLLIN);
		}
	}
	return (struct timer_setting){ timer->expires ? timer->expires - now : 0, timer->interval };
}

static void set_alarm_locked(struct timerfd *timer)
{
	bool needed = timer->expires && !timer->ticks;
	timer_set(&timer->alarm, needed ? deadline_at(timer->clock, timer->expires) : NEVER);
}

static void ring(struct timer *alarm)
{
	struct timerfd *timer = container_of(alarm, struct timerfd, alarm);
	GUARD(&timer->lock);
	advance_locked(timer);
	set_alarm_locked(timer);
}

static uint64_t take_ticks(struct timerfd *timer)
{
	GUARD(&timer->lock);
	advance_locked(timer);
	uint64_t ticks = timer->ticks;
	timer->ticks = 0;
	if (ticks)
		set_alarm_locked(timer);
	return ticks;
}

static long timerfd_read(struct file *file, struct iobuf *buf)
{
	if (buf->left < sizeof(uint64_t))
		return -EINVAL;
	uint64_t ticks = take_ticks(file->private);
	if (!ticks)
		return -EAGAIN;
	TRY(ioctl_put(buf, &ticks, sizeof ticks));
	return sizeof ticks;
}

static uint32_t timerfd_poll(struct file *file)
{
	struct timerfd *timer = file->private;
	GUARD(&timer->lock);
	advance_locked(timer);
	return timer->ticks ? POLLIN : 0;
}

static struct waitq *timerfd_waitq(struct file *file)
{
	return &((struct timerfd *)file->private)->expired;
}

static long timerfd_ioctl(struct file *file, unsigned request, uint64_t value, struct iobuf *memory)
{
	struct timerfd *timer = file->private;
	if (request != TFD_IOC_SET_TICKS)
		return -ENOTTY;
	uint64_t ticks;
	TRY(ioctl_get(memory, &ticks, sizeof ticks));
	if (!ticks)
		return -EINVAL;
	GUARD(&timer->lock);
	timer->ticks = ticks;
	waitq_wake(&timer->expired, POLLIN);
	return 0;
}

static void timerfd_show(struct file *file, struct text *out)
{
	struct timerfd *timer = file->private;
	GUARD(&timer->lock);
	struct timer_setting setting = advance_locked(timer);
	text_printf(out,
		    "clockid: %d\nticks: %" PRIu64 "\nsettime flags: 0%o\n"
		    "it_value: (%ld, %ld)\nit_interval: (%ld, %ld)\n",
		    timer->named_clock, timer->ticks, timer->flags, setting.value / SECOND,
		    setting.value % SECOND, setting.interval / SECOND, setting.interval % SECOND);
}

static void timerfd_release(struct file *file)
{
	struct timerfd *timer = file->private;
	mutex_lock(&timer->lock);
	timer->expires = 0;
	mutex_unlock(&timer->lock);
	timer_cancel(&timer->alarm);
	mem_free(timer);
}

static const struct file_ops timerfd_ops = {
	.read = timerfd_read,
	.seek = event_file_seek,
	.poll = timerfd_poll,
	.waitq = timerfd_waitq,
	.exclusive_waits = POLLIN,
	.ioctl = timerfd_ioctl,
	.show_fdinfo = timerfd_show,
	.release = timerfd_release,
	.saved_as = &timerfd_kind,
};

// The host's clock behind `id`, if the task may set a timer on it.
static long host_clock_for(const struct task *t, clockid_t id)
{
	if (id == CLOCK_REALTIME || id == CLOCK_MONOTONIC || id == CLOCK_BOOTTIME)
		return id;
	if (id != CLOCK_REALTIME_ALARM && id != CLOCK_BOOTTIME_ALARM)
		return -EINVAL;
	if (!cred_capable(t->cred, CAP_WAKE_ALARM))
		return -EPERM;
	return id == CLOCK_REALTIME_ALARM ? CLOCK_REALTIME : CLOCK_BOOTTIME;
}

static void timerfd_init(struct timerfd *timer)
{
	waitq_init(&timer->expired);
	mutex_init(&timer->lock, RANK_GUEST_TIMER);
	timer->alarm.fire = ring;
}

long sys_timerfd_create(struct task *t, int id, unsigned flags)
{
	if (flags & ~(TFD_CLOEXEC | TFD_NONBLOCK))
		return -EINVAL;
	clockid_t host_clock = (clockid_t)TRY(host_clock_for(t, id));
	struct timerfd *timer = NEW(t->account, struct timerfd);
	if (!timer)
		return -ENOMEM;
	timerfd_init(timer);
	timer->named_clock = id;
	timer->clock = timer->host_clock = host_clock;
	return event_file_install(t, "anon_inode:[timerfd]", &timerfd_ops, timer, flags);
}

// Gives the setting, and then replaces it if `wanted` is not NULL.
static struct timer_setting exchange(struct timerfd *timer, const struct timer_setting *wanted,
				     unsigned flags)
{
	GUARD(&timer->lock);
	struct timer_setting old = advance_locked(timer);
	if (!wanted)
		return old;
	bool absolute = flags & TFD_TIMER_ABSTIME;
	timer->flags = flags;
	timer->clock = timer->host_clock == CLOCK_REALTIME && !absolute ? CLOCK_MONOTONIC
									: timer->host_clock;
	timer->expires = wanted->value && !absolute
				 ? time_add(clock_read(timer->clock), wanted->value)
				 : wanted->value;
	timer->interval = wanted->interval;
	timer->ticks = 0;
	set_alarm_locked(timer);
	return old;
}

long sys_timerfd_settime(struct task *t, int fd, unsigned flags, gaddr in, gaddr out)
{
	struct timer_setting wanted;
	TRY(itimerspec_fetch(t, in, &wanted));
	if (flags & ~(TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET))
		return -EINVAL;
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file || file->ops != &timerfd_ops)
		return file ? -EINVAL : -EBADF;
	struct timerfd *timer = file->private;
	TRY(host_clock_for(t, timer->named_clock));
	struct timer_setting old = exchange(timer, &wanted, flags);
	return gaddr_is_null(out) ? 0 : itimerspec_store(t, out, old);
}

long sys_timerfd_gettime(struct task *t, int fd, gaddr out)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file || file->ops != &timerfd_ops)
		return file ? -EINVAL : -EBADF;
	return itimerspec_store(t, out, exchange(file->private, NULL, 0));
}

static long code_timerfd(struct snapshot *s, void **object, void *context)
{
	TRY(event_file_snapshot(s, object, &timerfd_ops, sizeof(struct timerfd)));
	struct timerfd *timer = ((struct file *)*object)->private;
	if (s->loading)
		timerfd_init(timer);
	GUARD(&timer->lock);
	TRY(SNAP(s, timer->named_clock, timer->host_clock, timer->flags, timer->clock,
		 timer->expires, timer->interval, timer->ticks));
	TRY(SNAP_CHECK(s, (unsigned)(timer->host_clock | timer->clock) <= CLOCK_BOOTTIME &&
				  timer->expires >= 0 && timer->interval >= 0));
	if (s->loading)
		set_alarm_locked(timer);
	return 0;
}

const struct snapshot_kind timerfd_kind = { "timerfd", &file_kind, code_timerfd };

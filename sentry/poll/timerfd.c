// timerfd. Expirations are counted when someone looks, so a timer that goes unread costs nothing.
//
// We are not told when the host's clock is set. So a timer with TFD_TIMER_CANCEL_ON_SET compares it
// with the monotonic clock whenever someone looks, and once a second.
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

// Bounds on how far the real-time clock is ahead of the monotonic one. Only setting it changes
// that.
struct clock_lead {
	int64_t least, most;
};

static struct clock_lead clock_lead_now(void)
{
	int64_t before = clock_now(), real = clock_read(CLOCK_REALTIME);
	return (struct clock_lead){ real - clock_now() - MICROSECOND, real - before + MICROSECOND };
}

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
	struct clock_lead lead;
	bool is_cancelled;
};

static bool may_cancel_locked(const struct timerfd *timer)
{
	return timer->flags & TFD_TIMER_CANCEL_ON_SET && timer->flags & TFD_TIMER_ABSTIME &&
	       timer->clock == CLOCK_REALTIME;
}

static void notice_clock_locked(struct timerfd *timer)
{
	struct clock_lead was = timer->lead, now = clock_lead_now();
	if (now.least <= was.most && now.most >= was.least)
		return;
	timer->lead = now;
	timer->is_cancelled = true;
	timer->ticks++;
	waitq_wake(&timer->expired, POLLIN);
}

// Counts the expirations so far, and gives the setting that is left.
static struct timer_setting advance_locked(struct timerfd *timer)
{
	if (may_cancel_locked(timer))
		notice_clock_locked(timer);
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
	int64_t look = may_cancel_locked(timer) && !timer->ticks ? deadline_after(SECOND) : NEVER;
	timer_set(&timer->alarm,
		  MIN(look, needed ? deadline_at(timer->clock, timer->expires) : NEVER));
}

static void ring(struct timer *alarm)
{
	struct timerfd *timer = container_of(alarm, struct timerfd, alarm);
	GUARD(&timer->lock);
	advance_locked(timer);
	set_alarm_locked(timer);
}

static long take_ticks(struct timerfd *timer, uint64_t *out)
{
	GUARD(&timer->lock);
	advance_locked(timer);
	if (!timer->ticks)
		return -EAGAIN;
	bool is_cancelled = timer->is_cancelled;
	*out = timer->ticks;
	timer->ticks = timer->is_cancelled = 0;
	set_alarm_locked(timer);
	return is_cancelled ? -ECANCELED : 0;
}

static long timerfd_read(struct file *file, struct iobuf *buf)
{
	if (buf->left < sizeof(uint64_t))
		return -EINVAL;
	uint64_t ticks;
	TRY(take_ticks(file->private, &ticks));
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
	timer->expires = timer->flags = 0;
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
	timer->ticks = timer->is_cancelled = 0;
	timer->lead = clock_lead_now();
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
	if (s->version >= 2)
		TRY(SNAP(s, timer->lead.least, timer->lead.most, timer->is_cancelled));
	TRY(SNAP_CHECK(s, (unsigned)(timer->host_clock | timer->clock) <= CLOCK_BOOTTIME &&
				  timer->expires >= 0 && timer->interval >= 0));
	if (s->loading)
		set_alarm_locked(timer);
	return 0;
}

const struct snapshot_kind timerfd_kind = { "timerfd", &file_kind, code_timerfd };

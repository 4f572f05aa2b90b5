// Reading clocks.
//
// Linux:   the guest cannot set or tune the time, whatever its capabilities. The alarm clocks act
//          as on a machine with no real-time clock.
#include "sentry/time/clock.h"

#include <sys/times.h>
#include <sys/timex.h>

#include "sentry/syscall/handlers.h"
#include "sentry/uaccess/copy.h"
#include "sentry/uaccess/timespec.h"

// A negative id is the complement of a pid, above these bits.
enum { CPU_MEASURE_MASK = 3, CPU_PER_THREAD = 4, CPU_PID_SHIFT = 3 };

struct guest_clock guest_clock_of_process(struct process *process, enum cpu_measure measure)
{
	return (struct guest_clock){ .process = process_get(process), .measure = measure };
}

static long open_cpu_clock(struct task *t, pid_t number, unsigned kind, enum clock_use use,
			   struct guest_clock *out)
{
	if ((kind & CPU_MEASURE_MASK) > CPU_SCHEDULED)
		return -EINVAL;
	GUARD(&tasks_lock);
	struct task *owner = task_find_locked(t, number);
	if (!owner)
		return -EINVAL;
	bool names_process = owner == owner->process->leader ||
			     (owner == t && (number == 0 || use == CLOCK_TO_READ));
	if (kind & CPU_PER_THREAD ? owner->process != t->process : !names_process)
		return -EINVAL;
	*out = guest_clock_of_process(owner->process, kind & CPU_MEASURE_MASK);
	if (kind & CPU_PER_THREAD)
		out->thread = task_get(owner);
	return 0;
}

long guest_clock_open(struct task *t, clockid_t id, enum clock_use use, struct guest_clock *out)
{
	if (id < 0)
		return open_cpu_clock(t, ~(id >> CPU_PID_SHIFT), (unsigned)id, use, out);
	switch (id) {
	case CLOCK_PROCESS_CPUTIME_ID:
		return open_cpu_clock(t, 0, CPU_SCHEDULED, use, out);
	case CLOCK_THREAD_CPUTIME_ID:
		return open_cpu_clock(t, 0, CPU_SCHEDULED | CPU_PER_THREAD, use, out);
	case CLOCK_MONOTONIC_RAW:
	case CLOCK_REALTIME_COARSE:
	case CLOCK_MONOTONIC_COARSE:
		if (use == CLOCK_TO_WAIT)
			return -EOPNOTSUPP;
		break;
	case CLOCK_REALTIME_ALARM:
	case CLOCK_BOOTTIME_ALARM:
		return use == CLOCK_TO_WAIT ? -EOPNOTSUPP : -EINVAL;
	case CLOCK_REALTIME:
	case CLOCK_MONOTONIC:
	case CLOCK_BOOTTIME:
	case CLOCK_TAI:
		break;
	default:
		return -EINVAL;
	}
	*out = (struct guest_clock){ .host = id };
	return 0;
}

void guest_clock_close(struct guest_clock *clock)
{
	task_putp(&clock->thread);
	process_putp(&clock->process);
	*clock = (struct guest_clock){ 0 };
}

int64_t guest_clock_read_locked(const struct guest_clock *clock)
{
	if (!clock->process)
		return clock_read(clock->host);
	if (clock->thread ? clock->thread->exited : !clock->process->leader)
		return -ESRCH;
	struct usage usage = clock->thread ? task_usage_locked(clock->thread)
					   : process_usage_locked(clock->process);
	return usage.user_ns + (clock->measure == CPU_USER ? 0 : usage.system_ns);
}

int64_t guest_clock_read(const struct guest_clock *clock)
{
	if (!clock->process)
		return clock_read(clock->host);
	GUARD(&tasks_lock);
	return guest_clock_read_locked(clock);
}

long sys_clock_gettime(struct task *t, int id, gaddr time)
{
	GUEST_CLOCK(clock);
	TRY(guest_clock_open(t, id, CLOCK_TO_READ, &clock));
	int64_t now = guest_clock_read(&clock);
	return now < 0 ? -EINVAL : timespec_store(t, time, now);
}

long sys_clock_getres(struct task *t, int id, gaddr resolution)
{
	GUEST_CLOCK(clock);
	TRY(guest_clock_open(t, id, CLOCK_TO_READ, &clock));
	struct timespec step = { 0, 1 };
	if (!clock.process)
		clock_getres(clock.host, &step);
	else if (clock.measure != CPU_SCHEDULED)
		clock_getres(CLOCK_MONOTONIC_COARSE, &step);
	return gaddr_is_null(resolution) ? 0 : copy_out(t, resolution, &step, sizeof step);
}

long sys_clock_settime(struct task *t, int id, gaddr time)
{
	if (id > CLOCK_REALTIME)
		return -EINVAL;
	int64_t ns;
	TRY(timespec_fetch(t, time, &ns));
	GUEST_CLOCK(clock);
	TRY(guest_clock_open(t, id, CLOCK_TO_WAIT, &clock));
	return ns == NEVER ? -EINVAL : -EPERM;
}

long sys_gettimeofday(struct task *t, gaddr time, gaddr zone)
{
	struct timeval now = timeval_of(clock_read(CLOCK_REALTIME));
	if (!gaddr_is_null(time))
		TRY(copy_out(t, time, &now, sizeof now));
	struct timezone utc = { 0 };
	return gaddr_is_null(zone) ? 0 : copy_out(t, zone, &utc, sizeof utc);
}

long sys_settimeofday(struct task *t, gaddr time, gaddr zone)
{
	struct timeval new_time = { 0 };
	struct timezone new_zone;
	if (!gaddr_is_null(time))
		TRY(copy_in(t, &new_time, time, sizeof new_time));
	if (!gaddr_is_null(zone))
		TRY(copy_in(t, &new_zone, zone, sizeof new_zone));
	return timeval_is_valid(new_time) ? -EPERM : -EINVAL;
}

long sys_time(struct task *t, gaddr out)
{
	time_t now = clock_read(CLOCK_REALTIME_COARSE) / SECOND;
	if (!gaddr_is_null(out))
		TRY(copy_out(t, out, &now, sizeof now));
	return now;
}

static clock_t ticks_of(int64_t ns)
{
	return ns / (SECOND / ABI_CLOCK_TICKS);
}

static struct tms process_times(const struct process *process)
{
	GUARD(&tasks_lock);
	struct usage own = process_usage_locked(process);
	return (struct tms){ .tms_utime = ticks_of(own.user_ns),
			     .tms_stime = ticks_of(own.system_ns),
			     .tms_cutime = ticks_of(process->children_usage.user_ns),
			     .tms_cstime = ticks_of(process->children_usage.system_ns) };
}

long sys_times(struct task *t, gaddr out)
{
	if (!gaddr_is_null(out)) {
		struct tms times = process_times(t->process);
		TRY(copy_out(t, out, &times, sizeof times));
	}
	return ticks_of(clock_now());
}

// The Sentry cannot ask whether NTP adjusts the host's clock, so it reports the state after boot.
static void describe_discipline(struct timex *state)
{
	enum { ERROR_LIMIT_US = 16000000, TOLERANCE = 500 << 16 };
	int64_t now = clock_read(CLOCK_REALTIME);
	state->offset = state->freq = state->ppsfreq = state->jitter = state->stabil = 0;
	state->jitcnt = state->calcnt = state->errcnt = state->stbcnt = state->shift = 0;
	state->maxerror = state->esterror = ERROR_LIMIT_US;
	state->status = STA_UNSYNC;
	state->constant = 2;
	state->precision = 1;
	state->tolerance = TOLERANCE;
	state->time = timeval_of(now);
	state->tick = SECOND / MICROSECOND / ABI_CLOCK_TICKS;
	state->tai = (int)((clock_read(CLOCK_TAI) - now) / SECOND);
}

long sys_clock_adjtime(struct task *t, int id, gaddr timex)
{
	enum { LIKE_ADJTIME = ADJ_OFFSET_SINGLESHOT & ~ADJ_OFFSET };
	struct timex state;
	TRY(copy_in(t, &state, timex, sizeof state));
	GUEST_CLOCK(clock);
	TRY(guest_clock_open(t, id, CLOCK_TO_READ, &clock));
	if (id != CLOCK_REALTIME)
		return -EOPNOTSUPP;
	if ((state.modes & LIKE_ADJTIME) && !(state.modes & ADJ_OFFSET))
		return -EINVAL;
	if (state.modes && state.modes != ADJ_OFFSET_SS_READ)
		return -EPERM;
	describe_discipline(&state);
	TRY(copy_out(t, timex, &state, sizeof state));
	return TIME_ERROR;
}

long sys_adjtimex(struct task *t, gaddr timex)
{
	return sys_clock_adjtime(t, CLOCK_REALTIME, timex);
}

// The timers that every process has: the three interval timers and the CPU limit.
#include "sentry/time/process_timers.h"

#include "sentry/syscall/handlers.h"
#include "sentry/task/signal.h"
#include "sentry/time/timers.h"
#include "sentry/uaccess/copy.h"

static void send_locked(struct process *process, const struct clock_timer *timer, int signal)
{
	siginfo_t info = siginfo_from_kernel(signal);
	signal_send_preferring_locked(process, timer->runner, &info);
}

static void interval_expired(struct clock_timer *base, int64_t now)
{
	struct interval_timer *timer = container_of(base, struct interval_timer, timer);
	bool unheard = (timer->process->signals.queue.pending & SIGBIT(timer->signal)) ||
		       signal_is_ignored_locked(timer->process, timer->signal);
	send_locked(timer->process, base, timer->signal);
	if (!timer->interval)
		return;
	int64_t next = base->expires;
	bool too_fast = unheard && timer->interval < UNHEARD_PERIOD_MIN;
	expiry_forward(&next, timer->interval, too_fast ? now + UNHEARD_PERIOD_MIN : now);
	clock_timer_arm_locked(base, next);
}

static int64_t cpu_limit_ns(rlim_t seconds)
{
	return seconds > NEVER / SECOND ? NEVER : (int64_t)seconds * SECOND;
}

static void arm_cpu_limit_locked(struct clock_timer *timer)
{
	int64_t soft = cpu_limit_ns(timer->clock.process->limits[RLIMIT_CPU].rlim_cur);
	if (soft == NEVER)
		clock_timer_disarm_locked(timer);
	else
		clock_timer_arm_locked(timer, soft);
}

// As on Linux, each SIGXCPU raises the soft limit by a second.
static void cpu_limit_expired(struct clock_timer *timer, int64_t now)
{
	struct process *process = timer->clock.process;
	struct rlimit *limit = &process->limits[RLIMIT_CPU];
	if (now >= cpu_limit_ns(limit->rlim_max)) {
		send_locked(process, timer, SIGKILL);
		return;
	}
	if (now >= cpu_limit_ns(limit->rlim_cur)) {
		send_locked(process, timer, SIGXCPU);
		WRITE_ONCE(limit->rlim_cur, (rlim_t)(now / SECOND + 1));
	}
	arm_cpu_limit_locked(timer);
}

static struct interval_timer interval_timer_of(struct process *process, struct guest_clock clock,
					       int signal)
{
	return (struct interval_timer){ .timer = { .clock = clock, .expired = interval_expired },
					.process = process,
					.signal = signal };
}

struct process_timers *process_timers_locked(struct process *process)
{
	if (process->timers || process->timers_ended)
		return process->timers;
	// One of a fixed size for each process. The CPU limit must hold even when the guest has
	// spent its account.
	struct process_timers *timers = NEW(&kernel_account, struct process_timers);
	if (!timers)
		return NULL;
	timers->intervals[ITIMER_REAL] = interval_timer_of(
		process, (struct guest_clock){ .host = CLOCK_MONOTONIC }, SIGALRM);
	timers->intervals[ITIMER_VIRTUAL] =
		interval_timer_of(process, guest_clock_of_process(process, CPU_USER), SIGVTALRM);
	timers->intervals[ITIMER_PROF] =
		interval_timer_of(process, guest_clock_of_process(process, CPU_PROFILE), SIGPROF);
	timers->cpu_limit.clock = guest_clock_of_process(process, CPU_PROFILE);
	timers->cpu_limit.expired = cpu_limit_expired;
	process->timers = timers;
	return timers;
}

void process_timers_limit_changed(struct process *process)
{
	GUARD(&tasks_lock);
	if (!process->timers && process->limits[RLIMIT_CPU].rlim_cur == RLIM_INFINITY)
		return;
	struct process_timers *timers = process_timers_locked(process);
	if (timers)
		arm_cpu_limit_locked(&timers->cpu_limit);
}

void process_timers_fork(struct process *child)
{
	process_timers_limit_changed(child);
}

void process_timers_exec(struct process *process)
{
	posix_timers_delete_all(process);
}

void process_timers_exit(struct process *process)
{
	posix_timers_delete_all(process);
	mutex_lock(&tasks_lock);
	SCRATCH struct process_timers *timers = MOVE(process->timers);
	process->timers_ended = true;
	mutex_unlock(&tasks_lock);
	if (!timers)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(timers->intervals); i++)
		clock_timer_destroy(&timers->intervals[i].timer);
	clock_timer_destroy(&timers->cpu_limit);
}

// Gives the timer's setting in *old, and then replaces it if `wanted` is not NULL.
static long exchange_interval(struct process *process, int which,
			      const struct timer_setting *wanted, struct timer_setting *old)
{
	if (which < ITIMER_REAL || which > ITIMER_PROF)
		return -EINVAL;
	GUARD(&tasks_lock);
	struct process_timers *timers = process_timers_locked(process);
	if (!timers)
		return -ENOMEM;
	struct interval_timer *timer = &timers->intervals[which];
	int64_t now = guest_clock_read_locked(&timer->timer.clock);
	old->value = timer->timer.armed ? MAX(timer->timer.expires - now, MICROSECOND) : 0;
	old->interval = timer->interval;
	if (!wanted)
		return 0;
	timer->interval = wanted->value || which != ITIMER_REAL ? wanted->interval : 0;
	if (wanted->value)
		clock_timer_arm_locked(&timer->timer, time_add(now, wanted->value));
	else
		clock_timer_disarm_locked(&timer->timer);
	return 0;
}

static long itimerval_store(struct task *t, gaddr out, struct timer_setting setting)
{
	struct itimerval value = { .it_interval = timeval_of(setting.interval),
				   .it_value = timeval_of(setting.value) };
	return copy_out(t, out, &value, sizeof value);
}

long sys_getitimer(struct task *t, int which, gaddr out)
{
	struct timer_setting setting;
	TRY(exchange_interval(t->process, which, NULL, &setting));
	return itimerval_store(t, out, setting);
}

long sys_setitimer(struct task *t, int which, gaddr in, gaddr out)
{
	struct itimerval value = { 0 };
	if (!gaddr_is_null(in))
		TRY(copy_in(t, &value, in, sizeof value));
	if (!timeval_is_valid(value.it_value) || !timeval_is_valid(value.it_interval))
		return -EINVAL;
	struct timer_setting wanted = { timeval_to_ns(value.it_value),
					timeval_to_ns(value.it_interval) };
	struct timer_setting old;
	TRY(exchange_interval(t->process, which, &wanted, &old));
	return gaddr_is_null(out) ? 0 : itimerval_store(t, out, old);
}

long sys_alarm(struct task *t, unsigned seconds)
{
	struct timer_setting wanted = { .value = seconds * SECOND };
	struct timer_setting old;
	TRY(exchange_interval(t->process, ITIMER_REAL, &wanted, &old));
	// To the nearest second, but an armed timer never reads as 0.
	return old.value ? (unsigned)MAX(time_add(old.value, SECOND / 2) / SECOND, (int64_t)1) : 0;
}

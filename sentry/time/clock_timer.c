// The host tells us of no CPU clock's progress, so a timer is checked at the earliest moment that
// it could be due, and again until it is. While all the threads that it counts sleep in the Sentry
// it dozes, and the first of them to wake starts the checks again.
//
// Linux sees a CPU timer expire only at a tick, in the thread that is running, and profilers count
// on that. So one that is due waits, for up to a tick's worth of CPU time, until a thread runs.
#include "sentry/time/clock_timer.h"

#include "sentry/machine.h"
#include "sentry/time/timers.h"
#include "sentry/uaccess/timespec.h"

#define TICK (4 * MILLISECOND)
#define CPU_CHECK_MIN MILLISECOND
// The longest gap between checks. A thread that waits on a futex in its stub can wake unseen, so
// its CPU time must be polled.
#define CPU_CHECK_MAX (100 * MILLISECOND)

static void schedule_check(struct clock_timer *timer, int64_t now)
{
	const struct guest_clock *clock = &timer->clock;
	if (!clock->process) {
		timer_set(&timer->check, deadline_at(clock->host, timer->expires));
		return;
	}
	int64_t speed = clock->thread ? 1 : machine.cpus;
	int64_t delay = MAX((timer->expires - now) / speed, timer->check_interval);
	timer->last_reading = now;
	timer_set(&timer->check, now >= timer->latest ? 0 : deadline_after(delay));
}

static bool clock_is_stopped(const struct guest_clock *clock)
{
	if (clock->thread)
		return clock->thread->waiter.asleep;
	LIST_FOR_EACH(thread, &clock->process->threads, struct task, thread_node)
		if (!thread->waiter.asleep)
			return false;
	return true;
}

// No wake is missed: a waking thread clears `asleep` and then reads the list, while we join the
// list and then read `asleep`.
static bool try_go_idle(struct clock_timer *timer)
{
	struct list *idle_timers = &timer->clock.process->idle_cpu_timers;
	list_append(idle_timers, &timer->idle_node);
	atomic_thread_fence(memory_order_seq_cst);
	if (clock_is_stopped(&timer->clock))
		return true;
	list_remove(idle_timers, &timer->idle_node);
	return false;
}

// They take turns.
static struct task *pick_runner(struct clock_timer *timer)
{
	const struct guest_clock *clock = &timer->clock;
	if (clock->thread || !clock->process)
		return clock->thread && task_state_locked(clock->thread) == 'R' ? clock->thread
										: NULL;
	size_t count = 0, index = 0;
	LIST_FOR_EACH(thread, &clock->process->threads, struct task, thread_node)
		count += task_state_locked(thread) == 'R';
	timer->turn++;
	LIST_FOR_EACH(thread, &clock->process->threads, struct task, thread_node)
		if (count && task_state_locked(thread) == 'R' && index++ == timer->turn % count)
			return thread;
	return NULL;
}

static void check(struct timer *base)
{
	struct clock_timer *timer = container_of(base, struct clock_timer, check);
	GUARD(&tasks_lock);
	if (!timer->armed || timer->idle_node.linked)
		return;
	int64_t now = guest_clock_read_locked(&timer->clock);
	if (now < 0)
		return;
	timer->runner = now >= timer->expires ? pick_runner(timer) : NULL;
	if (timer->runner || now >= timer->latest) {
		timer->armed = false;
		timer->expired(timer, now);
		return;
	}
	bool idle = timer->clock.process && now == timer->last_reading;
	if (idle && try_go_idle(timer))
		return;
	timer->check_interval =
		idle ? MIN(timer->check_interval * 2, CPU_CHECK_MAX) : CPU_CHECK_MIN;
	schedule_check(timer, now);
}

void clock_timer_arm_locked(struct clock_timer *timer, int64_t expires)
{
	if (timer->clock.process)
		list_remove(&timer->clock.process->idle_cpu_timers, &timer->idle_node);
	if (!timer->check.fire)
		timer->check.fire = check;
	timer->armed = true;
	timer->expires = expires;
	timer->check_interval = CPU_CHECK_MIN;
	int64_t now = MAX(guest_clock_read_locked(&timer->clock), (int64_t)0);
	timer->latest = timer->clock.process && now < expires ? time_add(expires, TICK) : expires;
	schedule_check(timer, now);
}

void clock_timer_disarm_locked(struct clock_timer *timer)
{
	mutex_assert_held(&tasks_lock);
	if (timer->clock.process)
		list_remove(&timer->clock.process->idle_cpu_timers, &timer->idle_node);
	timer->armed = false;
	timer_set(&timer->check, NEVER);
}

void clock_timer_destroy(struct clock_timer *timer)
{
	mutex_lock(&tasks_lock);
	clock_timer_disarm_locked(timer);
	mutex_unlock(&tasks_lock);
	timer_cancel(&timer->check);
	guest_clock_close(&timer->clock);
}

void process_timers_wake(struct process *process)
{
	if (likely(!READ_ONCE(process->idle_cpu_timers.first)))
		return;
	GUARD(&tasks_lock);
	LIST_FOR_EACH(timer, &process->idle_cpu_timers, struct clock_timer, idle_node) {
		if (timer->clock.thread && timer->clock.thread->waiter.asleep)
			continue;
		list_remove(&process->idle_cpu_timers, &timer->idle_node);
		timer->check_interval = CPU_CHECK_MIN;
		schedule_check(timer, timer->last_reading);
	}
}

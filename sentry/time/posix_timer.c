// POSIX timers. A periodic one is armed again only when its signal is taken, and counts the
// periods that it missed, so a short interval costs no more than the guest's own handling of it.
//
// Locking: tasks_lock covers every timer.
#include <limits.h>

#include "sentry/syscall/handlers.h"
#include "sentry/task/save.h"
#include "sentry/task/signal.h"
#include "sentry/time/process_timers.h"
#include "sentry/time/timers.h"
#include "sentry/uaccess/copy.h"

struct posix_timer {
	struct tree_node node; // its key is the id
	struct clock_timer timer;
	struct process *process; // weak
	struct task *target;	 // a reference, for SIGEV_THREAD_ID
	struct queued_signal signal;
	bool silent;	  // SIGEV_NONE
	bool running;	  // set, and periodic or yet to expire; `timer.expires` holds
	int64_t interval; // 0 for once
	int overruns;	  // of the last signal taken
};

// The kernel's struct sigevent.
struct signal_event {
	union sigval value;
	int signal, notify;
	pid_t thread;
	int padding[11];
};

static void timer_expired(struct clock_timer *base, int64_t now)
{
	struct posix_timer *timer = container_of(base, struct posix_timer, timer);
	timer->running = timer->interval != 0;
	if (timer->signal.node.linked || (timer->target && timer->target->exited))
		return;
	if (signal_queue_owned_locked(timer->process, timer->target,
				      base->clock.process == timer->process ? base->runner : NULL,
				      &timer->signal) ||
	    !timer->interval)
		return;
	int64_t next = base->expires;
	bool too_fast = timer->interval < UNHEARD_PERIOD_MIN;
	expiry_forward(&next, timer->interval, too_fast ? now + UNHEARD_PERIOD_MIN : now);
	clock_timer_arm_locked(base, next);
}

static void signal_taken(struct queued_signal *queued, siginfo_t *info)
{
	struct posix_timer *timer = container_of(queued, struct posix_timer, signal);
	if (!timer->running)
		return;
	int64_t next = timer->timer.expires;
	int64_t periods = expiry_forward(&next, timer->interval,
					 guest_clock_read_locked(&timer->timer.clock));
	timer->overruns = (int)MIN(MAX(periods - 1, (int64_t)0), (int64_t)INT_MAX);
	info->si_overrun = timer->overruns;
	if (periods)
		clock_timer_arm_locked(&timer->timer, next);
}

static void stop_locked(struct posix_timer *timer)
{
	clock_timer_disarm_locked(&timer->timer);
	if (timer->signal.node.linked)
		signal_unqueue_owned_locked(timer->process, timer->target, &timer->signal);
	timer->running = false;
	timer->interval = 0;
	timer->overruns = 0;
}

// Of a timer that is stopped and in no tree.
static void posix_timer_put(struct posix_timer *timer)
{
	clock_timer_destroy(&timer->timer);
	task_putp(&timer->target);
	mem_free(timer);
}
DEFINE_OWNED(posix_timer)

static struct posix_timer *find_locked(const struct process *process, int id)
{
	if (!process->timers || id < 0)
		return NULL;
	return ITEM_OF(tree_find(&process->timers->posix, (uint64_t)id), struct posix_timer, node);
}

// Takes out the first timer whose id is in the range.
static struct posix_timer *take(struct process *process, int first, int last)
{
	GUARD(&tasks_lock);
	struct process_timers *timers = process->timers;
	struct tree_node *node = timers ? tree_at_least(&timers->posix, (uint64_t)first) : NULL;
	if (!node || node->key > (uint64_t)last)
		return NULL;
	struct posix_timer *timer = container_of(node, struct posix_timer, node);
	stop_locked(timer);
	tree_remove(&timers->posix, node);
	timers->posix_count--;
	return timer;
}

void posix_timers_delete_all(struct process *process)
{
	for (struct posix_timer *timer; (timer = take(process, 0, INT_MAX));)
		posix_timer_put(timer);
}

long sys_timer_delete(struct task *t, int id)
{
	OWNED(posix_timer) timer = take(t->process, id, id);
	return timer ? 0 : -EINVAL;
}

static long choose_notice_locked(struct task *t, struct posix_timer *timer,
				 const struct signal_event *event)
{
	if (event->notify == SIGEV_NONE) {
		timer->silent = true;
		return 0;
	}
	if (event->notify == SIGEV_THREAD_ID) {
		struct task *target = event->thread > 0 ? task_find_locked(t, event->thread) : NULL;
		if (!target || target->process != t->process)
			return -EINVAL;
		timer->target = task_get(target);
	} else if (event->notify != SIGEV_SIGNAL && event->notify != SIGEV_THREAD) {
		return -EINVAL;
	}
	if (event->signal <= 0 || event->signal > ABI_NSIG)
		return -EINVAL;
	timer->signal.info.si_signo = event->signal;
	timer->signal.info.si_value = event->value;
	return 0;
}

// Gives the id. On success the process owns the timer.
static long install(struct task *t, struct posix_timer *timer, const struct signal_event *event)
{
	GUARD(&tasks_lock);
	struct process_timers *timers = process_timers_locked(t->process);
	if (!timers || timers->posix_count >= MIN(task_limit(t, RLIMIT_SIGPENDING), 1UL << 20))
		return -EAGAIN;
	int id;
	do {
		id = timers->next_id;
		timers->next_id = id == INT_MAX ? 0 : id + 1;
	} while (find_locked(t->process, id));
	struct signal_event by_default = { .value.sival_int = id, .signal = SIGALRM };
	TRY(choose_notice_locked(t, timer, event ? event : &by_default));
	timer->signal.info.si_code = SI_TIMER;
	timer->signal.info.si_timerid = id;
	tree_insert(&timers->posix, &timer->node, (uint64_t)id);
	timers->posix_count++;
	return id;
}

long sys_timer_create(struct task *t, int clock, gaddr event_in, gaddr id_out)
{
	struct signal_event event;
	if (!gaddr_is_null(event_in))
		TRY(copy_in(t, &event, event_in, sizeof event));
	OWNED(posix_timer) timer = NEW(t->account, struct posix_timer);
	if (!timer)
		return -EAGAIN;
	TRY(guest_clock_open(t, clock, CLOCK_TO_WAIT, &timer->timer.clock));
	timer->process = t->process;
	timer->timer.expired = timer_expired;
	timer->signal.on_dequeue = signal_taken;
	int id = (int)TRY(install(t, timer, gaddr_is_null(event_in) ? NULL : &event));
	timer = NULL;
	long result = copy_out(t, id_out, &id, sizeof id);
	if (result)
		sys_timer_delete(t, id);
	return result;
}

void posix_timers_show(struct process *process, const struct pid_ns *ns, struct text *out)
{
	enum { OF_THREAD = 4 };
	GUARD(&tasks_lock);
	if (!process->timers)
		return;
	TREE_FOR_EACH(timer, &process->timers->posix, struct posix_timer, node) {
		const struct guest_clock *clock = &timer->timer.clock;
		const siginfo_t *info = &timer->signal.info;
		text_printf(out, "ID: %lu\nsignal: %d/%016lx\nnotify: %s/%s.%d\nClockID: %d\n",
			    timer->node.key, info->si_signo, (uintptr_t)info->si_ptr,
			    timer->silent ? "none" : "signal", timer->target ? "tid" : "pid",
			    pid_number(timer->target ? timer->target->pid : process->pid, ns),
			    clock->process
				    ? ~7 | (clock->thread ? OF_THREAD : 0) | (int)clock->measure
				    : clock->host);
	}
}

static struct timer_setting setting_at(const struct posix_timer *timer, int64_t now)
{
	if (!timer->running || now < 0)
		return (struct timer_setting){ 0 };
	int64_t expires = timer->timer.expires;
	if (timer->interval)
		expiry_forward(&expires, timer->interval, now);
	// One that is due, but whose signal is yet to be sent, must not look disarmed.
	int64_t least = timer->silent ? 0 : 1;
	return (struct timer_setting){ MAX(expires - now, least), timer->interval };
}

static long exchange(struct task *t, int id, const struct timer_setting *wanted, bool absolute,
		     struct timer_setting *old)
{
	GUARD(&tasks_lock);
	struct posix_timer *timer = find_locked(t->process, id);
	if (!timer)
		return -EINVAL;
	int64_t now = guest_clock_read_locked(&timer->timer.clock);
	*old = setting_at(timer, now);
	if (!wanted)
		return 0;
	TRY(now);
	stop_locked(timer);
	if (!wanted->value)
		return 0;
	timer->running = true;
	timer->interval = wanted->interval;
	timer->timer.expires = absolute ? wanted->value : time_add(now, wanted->value);
	if (!timer->silent)
		clock_timer_arm_locked(&timer->timer, timer->timer.expires);
	return 0;
}

long sys_timer_settime(struct task *t, int id, unsigned flags, gaddr in, gaddr out)
{
	if (gaddr_is_null(in))
		return -EINVAL;
	struct timer_setting wanted;
	struct timer_setting old;
	TRY(itimerspec_fetch(t, in, &wanted));
	TRY(exchange(t, id, &wanted, flags & TIMER_ABSTIME, &old));
	return gaddr_is_null(out) ? 0 : itimerspec_store(t, out, old);
}

long sys_timer_gettime(struct task *t, int id, gaddr out)
{
	struct timer_setting setting;
	TRY(exchange(t, id, NULL, false, &setting));
	return itimerspec_store(t, out, setting);
}

long sys_timer_getoverrun(struct task *t, int id)
{
	GUARD(&tasks_lock);
	const struct posix_timer *timer = find_locked(t->process, id);
	return timer ? timer->overruns : -EINVAL;
}

// A thread that has gone is saved as NULL.
static long code_thread(struct snapshot *s, struct task **thread)
{
	struct pid *pid = *thread && !(*thread)->exited ? (*thread)->pid : NULL;
	TRY(snapshot_optional(s, &pid_kind, &pid, NULL));
	TRY(SNAP_CHECK(s, !pid || pid->task));
	if (s->loading && pid)
		*thread = task_get(pid->task);
	return pid != NULL;
}

static long code_clock(struct snapshot *s, struct guest_clock *clock)
{
	struct task *leader = clock->process ? clock->process->leader : NULL;
	struct pid *pid = leader ? leader->pid : NULL;
	if ((clock->process && !leader) || (clock->thread && clock->thread->exited))
		return snapshot_refuse(s, "a timer counts the CPU time of a thread that has ended");
	TRY(SNAP(s, clock->host, clock->measure));
	TRY(snapshot_optional(s, &pid_kind, &pid, NULL));
	TRY(code_thread(s, &clock->thread));
	TRY(SNAP_CHECK(s, pid ? pid->task && clock->measure <= CPU_SCHEDULED
			      : !clock->thread && (unsigned)clock->host <= CLOCK_TAI));
	if (s->loading && pid)
		clock->process = process_get(pid->task->process);
	return 0;
}

static long code_timer(struct snapshot *s, struct posix_timer *timer)
{
	TRY(code_clock(s, &timer->timer.clock));
	bool is_unheard = timer->target && timer->target->exited;
	TRY(code_thread(s, &timer->target));
	GUARD(&tasks_lock);
	siginfo_t *info = &timer->signal.info;
	bool is_queued = timer->signal.node.linked, silent = timer->silent || is_unheard;
	TRY(SNAP(s, info->si_signo, info->si_timerid, is_queued, silent, timer->running,
		 timer->interval, timer->overruns));
	TRY(snapshot_bytes(s, &info->si_value, sizeof info->si_value));
	TRY(clock_timer_snapshot_locked(s, &timer->timer));
	if (!s->loading)
		return 0;
	TRY(SNAP_CHECK(s, (signal_is_valid(info->si_signo) || (silent && !is_queued)) &&
				  timer->interval >= 0 && info->si_timerid >= 0 &&
				  !(is_queued && timer->running && !timer->interval) &&
				  (!timer->target || timer->target->process == timer->process) &&
				  !find_locked(timer->process, info->si_timerid)));
	info->si_code = SI_TIMER;
	timer->silent = silent;
	if (silent)
		clock_timer_disarm_locked(&timer->timer);
	tree_insert(&timer->process->timers->posix, &timer->node, (uint64_t)info->si_timerid);
	timer->process->timers->posix_count++;
	if (is_queued)
		signal_queue_owned_locked(timer->process, timer->target, NULL, &timer->signal);
	return 0;
}

long posix_timers_snapshot(struct snapshot *s, struct process *process)
{
	TREE_FOR_EACH(timer, &process->timers->posix, struct posix_timer, node)
		TRY(snapshot_flag(s, true) < 0 ? -ENOMEM : code_timer(s, timer));
	while (TRY(snapshot_flag(s, false))) {
		struct posix_timer *timer = NEW(s->account, struct posix_timer);
		if (!timer)
			return -ENOMEM;
		*timer = (struct posix_timer){ .timer.expired = timer_expired,
					       .process = process,
					       .signal.on_dequeue = signal_taken };
		TRY(code_timer(s, timer));
	}
	return 0;
}

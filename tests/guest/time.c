// Clocks, sleeps, interval timers, POSIX timers and the CPU limit.
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/times.h>
#include <sys/timex.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/guest.h"
#include "tests/support/timing.h"

static const struct timespec no_wait = { 0 };

static void spin_until_pending(int signal)
{
	sigset_t pending;
	do {
		for (volatile int i = 0; i < 100000; i++)
			continue;
		sigpending(&pending);
	} while (!sigismember(&pending, signal));
}

static timer_t new_timer(clockid_t clock, struct sigevent event, int64_t value, int64_t interval)
{
	timer_t timer;
	assert_ok(timer_create(clock, &event, &timer));
	struct itimerspec spec = { .it_value = span(value), .it_interval = span(interval) };
	assert_ok(timer_settime(timer, 0, &spec, NULL));
	return timer;
}

static void the_syscalls_agree_with_the_vdso(void **state)
{
	const clockid_t clocks[] = { CLOCK_REALTIME, CLOCK_MONOTONIC,	    CLOCK_MONOTONIC_RAW,
				     CLOCK_BOOTTIME, CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC_COARSE,
				     CLOCK_TAI };
	for (size_t i = 0; i < sizeof clocks / sizeof clocks[0]; i++) {
		struct timespec time;
		struct timespec step;
		int64_t before = now_on(clocks[i]);
		assert_ok(syscall(SYS_clock_gettime, clocks[i], &time));
		assert_in_range(ns_of(time), before, now_on(clocks[i]));
		assert_ok(syscall(SYS_clock_getres, clocks[i], &time));
		assert_ok(clock_getres(clocks[i], &step));
		assert_int_equal(ns_of(time), ns_of(step));
	}
	struct timeval day;
	time_t before = time(NULL);
	time_t stored;
	assert_ok(syscall(SYS_gettimeofday, &day, NULL));
	assert_in_range(day.tv_sec, before, time(NULL) + 1);
	long returned = syscall(SYS_time, &stored);
	assert_int_equal(returned, stored);
	assert_in_range(stored, before, time(NULL));
}

static void bad_clocks_and_times_are_refused(void **state)
{
	struct timespec time = { 0, 1000 * MS };
	assert_errno(syscall(SYS_clock_gettime, 10, &time), EINVAL);
	assert_errno(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, 8), EFAULT);
	assert_errno(nanosleep(&time, NULL), EINVAL);
	assert_errno(syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC_RAW, 0, &no_wait, 0), EOPNOTSUPP);
	assert_errno(clock_settime(CLOCK_MONOTONIC, &no_wait), EINVAL);
	assert_errno(syscall(SYS_clock_settime, CLOCK_REALTIME, &time), EINVAL);
	assert_errno(syscall(SYS_settimeofday, &(struct timeval){ 0, -1 }, NULL), EINVAL);
	assert_errno(setitimer(3, &(struct itimerval){ 0 }, NULL), EINVAL);
	assert_errno(syscall(SYS_timer_delete, 12345), EINVAL);
	timer_t timer;
	assert_errno(timer_create(CLOCK_MONOTONIC, &(struct sigevent){ .sigev_signo = 65 }, &timer),
		     EINVAL);
}

static void adjtimex_reads_the_time(void **state)
{
	struct timex discipline = { 0 };
	time_t before = time(NULL);
	assert_ok(syscall(SYS_adjtimex, &discipline));
	assert_in_range(discipline.time.tv_sec, before, time(NULL) + 1);
	assert_in_range(discipline.tick, 9000, 11000);
	assert_errno(clock_adjtime(CLOCK_MONOTONIC, &(struct timex){ 0 }), EOPNOTSUPP);
}

static void sleeps_never_end_early(void **state)
{
	const clockid_t clocks[] = { CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_TAI };
	for (size_t i = 0; i < sizeof clocks / sizeof clocks[0]; i++) {
		int64_t start = now_on(clocks[i]);
		struct timespec time = span(5 * MS);
		assert_int_equal(clock_nanosleep(clocks[i], 0, &time, NULL), 0);
		assert_true(now_on(clocks[i]) >= start + 5 * MS);
		time = span(now_on(clocks[i]) + 5 * MS);
		assert_int_equal(clock_nanosleep(clocks[i], TIMER_ABSTIME, &time, NULL), 0);
		assert_true(now_on(clocks[i]) >= ns_of(time));
	}
}

static void interrupt_a_sleep(void)
{
	interrupt_every(20);
	struct timespec left;
	assert_errno(syscall(SYS_nanosleep, &(struct timespec){ 100, 0 }, &left), EINTR);
	assert_in_range(left.tv_sec, 50, 99);
}

static void a_handler_ends_a_sleep_with_the_time_left(void **state)
{
	assert_in_child(interrupt_a_sleep);
}

static void sleep_in_full(void)
{
	int64_t start = now_on(CLOCK_MONOTONIC);
	assert_ok(nanosleep(&(struct timespec){ 0, 150 * MS }, NULL));
	assert_true(now_on(CLOCK_MONOTONIC) >= start + 150 * MS);
}

static void a_sleep_goes_on_after_a_stop(void **state)
{
	pid_t child = start_child(sleep_in_full);
	sleep_ms(30);
	assert_ok(kill(child, SIGSTOP));
	sleep_ms(10);
	assert_ok(kill(child, SIGCONT));
	assert_exits(child, 0);
}

static void use_alarm(void)
{
	assert_int_equal(alarm(100), 0);
	struct itimerval value;
	assert_ok(getitimer(ITIMER_REAL, &value));
	assert_in_range(value.it_value.tv_sec, 90, 100);
	pid_t child = fork_child();
	if (!child)
		_exit((int)alarm(0));
	assert_exits(child, 0);
	assert_in_range(alarm(0), 90, 100);
	assert_int_equal(alarm(0), 0);
}

static void alarm_is_the_real_timer_and_is_not_inherited(void **state)
{
	assert_in_child(use_alarm);
}

static void exec_with_timers(void)
{
	new_timer(CLOCK_MONOTONIC, (struct sigevent){ .sigev_signo = SIGUSR1 }, 400 * MS, 0);
	assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){ .it_value = { 0, 500000 } }, NULL));
	execl("/bin/sleep", "sleep", "20", NULL);
}

static void exec_keeps_interval_timers_and_deletes_posix_ones(void **state)
{
	assert_killed(start_child(exec_with_timers), SIGALRM);
}

static void use_cpu_timers(void)
{
	const int signals[] = { [ITIMER_VIRTUAL] = SIGVTALRM, [ITIMER_PROF] = SIGPROF };
	for (int which = ITIMER_VIRTUAL; which <= ITIMER_PROF; which++) {
		sigset_t set = block_signal(signals[which]);
		assert_ok(setitimer(which, &(struct itimerval){ .it_value = { 0, 40000 } }, NULL));
		sleep_ms(60);
		assert_errno(sigtimedwait(&set, NULL, &no_wait), EAGAIN);
		spin_until_pending(signals[which]);
	}
	block_signal(SIGUSR1);
	int64_t start = now_on(CLOCK_THREAD_CPUTIME_ID);
	new_timer(CLOCK_THREAD_CPUTIME_ID, (struct sigevent){ .sigev_signo = SIGUSR1 }, 20 * MS, 0);
	spin_until_pending(SIGUSR1);
	assert_true(now_on(CLOCK_THREAD_CPUTIME_ID) >= start + 20 * MS);
	struct tms used;
	assert_ok(times(&used));
	assert_true(used.tms_utime + used.tms_stime >= 4);
}

static void cpu_timers_count_only_running_time(void **state)
{
	assert_in_child(use_cpu_timers);
}

static void *spin(void *unused)
{
	for (volatile bool always = true; always;)
		continue;
	return NULL;
}

static void sleep_on_a_busy_thread(void)
{
	pthread_t thread;
	clockid_t clock;
	assert_int_equal(pthread_create(&thread, NULL, spin, NULL), 0);
	assert_int_equal(pthread_getcpuclockid(thread, &clock), 0);
	assert_int_equal(clock_nanosleep(clock, 0, &(struct timespec){ 0, 30 * MS }, NULL), 0);
	assert_true(now_on(clock) >= 30 * MS);
	assert_true(now_on(CLOCK_PROCESS_CPUTIME_ID) >= 30 * MS);
}

static void a_thread_can_sleep_on_the_cpu_clock_of_another(void **state)
{
	assert_in_child(sleep_on_a_busy_thread);
}

static void exceed_cpu_limit(void)
{
	block_signal(SIGXCPU);
	assert_ok(setrlimit(RLIMIT_CPU, &(struct rlimit){ 0, 1 }));
	spin_until_pending(SIGXCPU);
	spin(NULL);
}

static void the_cpu_limit_warns_and_then_kills(void **state)
{
	assert_killed(start_child(exceed_cpu_limit), SIGKILL);
}

static void overrun_a_timer(void)
{
	sigset_t set = block_signal(SIGRTMIN);
	struct sigevent event = { .sigev_signo = SIGRTMIN, .sigev_value.sival_int = 7 };
	timer_t timer = new_timer(CLOCK_MONOTONIC, event, MS, MS);
	sleep_ms(30);
	siginfo_t info;
	assert_int_equal(sigwaitinfo(&set, &info), SIGRTMIN);
	assert_int_equal(info.si_code, SI_TIMER);
	assert_int_equal(info.si_value.sival_int, 7);
	assert_true(info.si_overrun >= 28);
	assert_int_equal(timer_getoverrun(timer), info.si_overrun);
	assert_int_equal(sigwaitinfo(&set, &info), SIGRTMIN);
	assert_ok(timer_delete(timer));
	assert_errno(timer_delete(timer), EINVAL);
}

static void a_periodic_timer_queues_one_signal_and_counts_the_rest(void **state)
{
	assert_in_child(overrun_a_timer);
}

static void *take_own_timer(void *unused)
{
	sigset_t set = block_signal(SIGUSR1);
	struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR1 };
	event._sigev_un._tid = gettid();
	new_timer(CLOCK_REALTIME, event, MS, MS);
	sleep_ms(20);
	assert_int_equal(sigwaitinfo(&set, NULL), SIGUSR1);
	return NULL;
}

// The main thread leaves SIGUSR1 fatal, and outlives the thread that the timer names.
static void aim_a_timer_at_a_thread(void)
{
	pthread_t thread;
	assert_int_equal(pthread_create(&thread, NULL, take_own_timer, NULL), 0);
	assert_int_equal(pthread_join(thread, NULL), 0);
	sleep_ms(10);
}

static void a_timer_can_signal_one_thread(void **state)
{
	assert_in_child(aim_a_timer_at_a_thread);
}

static void a_silent_timer_only_counts_down(void **state)
{
	struct sigevent silent = { .sigev_notify = SIGEV_NONE };
	timer_t once = new_timer(CLOCK_MONOTONIC, silent, MS, 0);
	timer_t periodic = new_timer(CLOCK_MONOTONIC, silent, MS, 5000 * MS);
	sleep_ms(5);
	struct itimerspec spec;
	assert_ok(timer_gettime(once, &spec));
	assert_int_equal(ns_of(spec.it_value), 0);
	assert_ok(timer_gettime(periodic, &spec));
	assert_in_range(ns_of(spec.it_value), 1, 5000 * MS);
	assert_int_equal(ns_of(spec.it_interval), 5000 * MS);
	assert_ok(timer_delete(once));
	assert_ok(timer_delete(periodic));
}

static void *work_between_meetings(void *barrier)
{
	for (int64_t until = 5 * MS;; until += 5 * MS) {
		pthread_barrier_wait(barrier);
		while (now_on(CLOCK_THREAD_CPUTIME_ID) < until)
			continue;
		pthread_barrier_wait(barrier);
	}
	return NULL;
}

static void read_the_clock_of_a_waiting_thread(void)
{
	pthread_t thread;
	pthread_barrier_t barrier;
	clockid_t clock;
	assert_int_equal(pthread_barrier_init(&barrier, NULL, 2), 0);
	assert_int_equal(pthread_create(&thread, NULL, work_between_meetings, &barrier), 0);
	assert_int_equal(pthread_getcpuclockid(thread, &clock), 0);
	for (int round = 1; round <= 5; round++) {
		pthread_barrier_wait(&barrier);
		pthread_barrier_wait(&barrier);
		int64_t own = now_on(CLOCK_THREAD_CPUTIME_ID), other = now_on(clock);
		assert_true(other >= 5 * MS * round);
		assert_true(now_on(CLOCK_PROCESS_CPUTIME_ID) >= own + other);
	}
}

static void cpu_clocks_count_what_a_thread_did_between_waits(void **state)
{
	assert_in_child(read_the_clock_of_a_waiting_thread);
}

static _Atomic int samples_here, samples_elsewhere;
static _Thread_local bool is_the_spinner;

static void count_sample(int signal)
{
	++*(is_the_spinner ? &samples_here : &samples_elsewhere);
}

static void *spin_until_sampled(void *unused)
{
	is_the_spinner = true;
	while (samples_here + samples_elsewhere < 20)
		continue;
	return NULL;
}

static void profiling_signals_go_to_the_thread_that_runs(void **state)
{
	pid_t child = fork_child();
	if (child) {
		assert_exits(child, 0);
		return;
	}
	signal(SIGPROF, count_sample);
	const struct itimerval often = { { 0, 4000 }, { 0, 4000 } };
	assert_ok(setitimer(ITIMER_PROF, &often, NULL));
	pthread_t spinner;
	assert_int_equal(pthread_create(&spinner, NULL, spin_until_sampled, NULL), 0);
	assert_int_equal(pthread_join(spinner, NULL), 0);
	assert_true(samples_here > samples_elsewhere);
	_exit(0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_syscalls_agree_with_the_vdso),
		cmocka_unit_test(bad_clocks_and_times_are_refused),
		cmocka_unit_test(adjtimex_reads_the_time),
		cmocka_unit_test(sleeps_never_end_early),
		cmocka_unit_test(a_handler_ends_a_sleep_with_the_time_left),
		cmocka_unit_test(a_sleep_goes_on_after_a_stop),
		cmocka_unit_test(alarm_is_the_real_timer_and_is_not_inherited),
		cmocka_unit_test(exec_keeps_interval_timers_and_deletes_posix_ones),
		cmocka_unit_test(cpu_timers_count_only_running_time),
		cmocka_unit_test(a_thread_can_sleep_on_the_cpu_clock_of_another),
		cmocka_unit_test(cpu_clocks_count_what_a_thread_did_between_waits),
		cmocka_unit_test(the_cpu_limit_warns_and_then_kills),
		cmocka_unit_test(a_periodic_timer_queues_one_signal_and_counts_the_rest),
		cmocka_unit_test(a_timer_can_signal_one_thread),
		cmocka_unit_test(a_silent_timer_only_counts_down),
		cmocka_unit_test(profiling_signals_go_to_the_thread_that_runs),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

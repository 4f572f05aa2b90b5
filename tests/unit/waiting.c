// Sleeping, waking and timers. A lost wake shows as a wait that runs into PATIENCE.
#include <poll.h>
#include <pthread.h>

#include "base/timer.h"
#include "base/wait.h"
#include "tests/support/cmocka.h"

#define PATIENCE (20 * SECOND)

enum { ROUNDS = 2000 };

static struct waitq changed = WAITQ_INIT;
static _Atomic int progress;

static void advance(void)
{
	progress++;
	waitq_wake(&changed, WAIT_ANY_EVENT);
}

static long await_progress(int wanted)
{
	WAITING_ON(&changed, WAIT_ANY_EVENT);
	while (progress < wanted)
		TRY(wait_killable(deadline_after(PATIENCE)));
	return 0;
}

static int start_afresh(void **state)
{
	static struct waiter waiter;
	waiter = (struct waiter){ 0 };
	waiter_set_current(&waiter);
	progress = 0;
	return 0;
}

static void a_wake_before_the_sleep_ends_it_once(void **state)
{
	waiter_wake(waiter_current());
	assert_int_equal(wait_interruptible(deadline_after(PATIENCE)), 0);
	int64_t deadline = deadline_after(MILLISECOND);
	assert_int_equal(wait_interruptible(deadline), -ETIMEDOUT);
	assert_true(clock_now() >= deadline);
}

static void only_a_fatal_signal_ends_a_killable_sleep(void **state)
{
	waiter_current()->interrupted = true;
	assert_int_equal(wait_interruptible(NEVER), -ERESTARTSYS);
	assert_int_equal(wait_killable(deadline_after(MILLISECOND)), -ETIMEDOUT);
	waiter_current()->killed = true;
	assert_int_equal(wait_killable(NEVER), -EINTR);
}

static void count_call(struct wait_entry *entry, uint32_t events)
{
	progress++;
}

static void a_queue_tells_only_the_entries_that_care(void **state)
{
	struct wait_entry entry = { .events = POLLIN | POLLHUP, .notify = count_call };
	waitq_add(&changed, &entry);
	waitq_wake(&changed, POLLOUT);
	assert_int_equal(progress, 0);
	waitq_wake(&changed, POLLOUT | POLLHUP);
	assert_int_equal(progress, 1);
	waitq_remove(&entry);
	waitq_remove(&entry);
	waitq_wake(&changed, POLLIN);
	assert_int_equal(progress, 1);
}

static void an_event_wakes_one_exclusive_waiter_and_its_leaving_the_next(void **state)
{
	struct waiter waiters[4] = { 0 };
	struct wait_entry entries[4];
	for (int i = 0; i < 4; i++) {
		entries[i] = (struct wait_entry){ .events = (i < 3 ? POLLIN : POLLOUT) | POLLHUP,
						  .waiter = &waiters[i],
						  .is_exclusive = true };
		waitq_add(&changed, &entries[i]);
	}
	waitq_wake(&changed, POLLIN);
	for (int i = 0; i < 4; i++)
		assert_int_equal(waiter_is_woken(&waiters[i]), i == 0);
	waitq_remove(&entries[0]);
	for (int i = 1; i < 4; i++)
		assert_int_equal(waiter_is_woken(&waiters[i]), i == 1);
	waitq_wake(&changed, POLLHUP);
	for (int i = 1; i < 4; i++)
		assert_true(waiter_is_woken(&waiters[i]));
	for (int i = 1; i < 4; i++)
		waitq_remove(&entries[i]);
}

static void *answer_each_step(void *unused)
{
	for (int i = 0; i < ROUNDS && await_progress(2 * i + 1) == 0; i++)
		advance();
	return NULL;
}

static void threads_that_take_turns_lose_no_wake(void **state)
{
	pthread_t other;
	assert_int_equal(pthread_create(&other, NULL, answer_each_step, NULL), 0);
	for (int i = 1; i <= ROUNDS; i++) {
		advance();
		assert_int_equal(await_progress(2 * i), 0);
	}
	assert_int_equal(pthread_join(other, NULL), 0);
}

static void *wake_the_waiter(void *waiter)
{
	waiter_wake(waiter);
	return NULL;
}

// A stub owns such a word, and must not be able to keep its Sentry thread asleep.
static void a_wait_on_a_shared_word_also_ends_by_its_waiter(void **state)
{
	_Atomic uint32_t word = 1;
	int64_t deadline = deadline_after(PATIENCE);
	assert_int_equal(wait_on_shared_word(&word, 2, deadline), 0);
	pthread_t other;
	assert_int_equal(pthread_create(&other, NULL, wake_the_waiter, waiter_current()), 0);
	assert_int_equal(wait_on_shared_word(&word, 1, deadline), 0);
	assert_int_equal(pthread_join(other, NULL), 0);
	assert_true(clock_now() < deadline);
	assert_int_equal(wait_on_shared_word(&word, 1, clock_now()), -ETIMEDOUT);
}

struct alarm {
	struct timer timer;
	int64_t fired_at;
	int place; // among those that fired, from 1
};

static void note_firing(struct timer *timer)
{
	struct alarm *alarm = container_of(timer, struct alarm, timer);
	alarm->fired_at = clock_now();
	alarm->place = progress + 1;
	advance();
}

static void timers_fire_in_order_and_never_early(void **state)
{
	struct alarm moved = { { note_firing } }, disarmed = moved, overdue = moved;
	timer_set(&moved.timer, deadline_after(10 * PATIENCE));
	timer_set(&disarmed.timer, deadline_after(PATIENCE));
	timer_set(&disarmed.timer, NEVER);
	timer_set(&overdue.timer, -1);
	int64_t deadline = deadline_after(5 * MILLISECOND);
	timer_set(&moved.timer, deadline);
	assert_int_equal(await_progress(2), 0);
	timer_cancel(&moved.timer);
	assert_int_equal(overdue.place, 1);
	assert_int_equal(moved.place, 2);
	assert_true(moved.fired_at >= deadline);
	assert_int_equal(disarmed.timer.node.height, 0);
}

static void linger_and_arm_again(struct timer *timer)
{
	advance();
	nanosleep(&(struct timespec){ .tv_nsec = 20 * MILLISECOND }, NULL);
	timer_set(timer, deadline_after(PATIENCE));
	advance();
}

static void cancelling_outlasts_a_callback_that_arms_again(void **state)
{
	struct timer timer = { linger_and_arm_again };
	timer_set(&timer, 0);
	assert_int_equal(await_progress(1), 0);
	timer_cancel(&timer);
	assert_int_equal(progress, 2);
	assert_int_equal(timer.node.height, 0);
}

#define TEST(test) cmocka_unit_test_setup(test, start_afresh)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_wake_before_the_sleep_ends_it_once),
		TEST(only_a_fatal_signal_ends_a_killable_sleep),
		TEST(a_queue_tells_only_the_entries_that_care),
		TEST(an_event_wakes_one_exclusive_waiter_and_its_leaving_the_next),
		TEST(threads_that_take_turns_lose_no_wake),
		TEST(a_wait_on_a_shared_word_also_ends_by_its_waiter),
		TEST(timers_fire_in_order_and_never_early),
		TEST(cancelling_outlasts_a_callback_that_arms_again),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

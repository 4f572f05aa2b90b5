// poll, select and epoll, and the files that exist to be polled.
#include <fcntl.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/select.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include "tests/support/timing.h"

enum { FIRST_FREE_FD = 3, UNUSED_FD = 60 };

static int close_all(void **state)
{
	return close_range(FIRST_FREE_FD, ~0U, 0);
}

static int new_eventfd(unsigned count)
{
	return (int)assert_ok(eventfd(count, EFD_NONBLOCK));
}

static int watch(int epoll, int fd, uint32_t events)
{
	return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ events, { .fd = fd } });
}

static int new_epoll_on(int fd, uint32_t events)
{
	int epoll = (int)assert_ok(epoll_create1(0));
	assert_ok(watch(epoll, fd, events));
	return epoll;
}

// The events of the first ready descriptor, or 0.
static uint32_t next_events(int epoll)
{
	struct epoll_event event = { 0 };
	assert_ok(epoll_wait(epoll, &event, 1, 0));
	return event.events;
}

static uint64_t take_count(int fd)
{
	uint64_t count;
	assert_int_equal(read(fd, &count, sizeof count), sizeof count);
	return count;
}

static pid_t signal_soon(int fd)
{
	pid_t child = fork_child();
	if (!child) {
		sleep_ms(20);
		_exit(eventfd_write(fd, 1));
	}
	return child;
}

static void poll_reports_each_entry(void **state)
{
	struct pollfd fds[100];
	int ready = new_eventfd(1);
	for (int i = 0; i < 100; i++)
		fds[i] = (struct pollfd){ ready, POLLIN | POLLPRI, -1 };
	fds[0].fd = -1;
	fds[1].fd = UNUSED_FD;
	fds[2].fd = new_eventfd(0);
	fds[3].fd = (int)assert_ok(open("/", O_RDONLY));
	assert_int_equal(poll(fds, 100, -1), 98);
	assert_int_equal(fds[0].revents, 0);
	assert_int_equal(fds[1].revents, POLLNVAL);
	assert_int_equal(fds[2].revents, 0);
	assert_int_equal(fds[3].revents, POLLIN);
	assert_int_equal(fds[99].revents, POLLIN);
	assert_errno(syscall(SYS_poll, fds, INT32_MAX, 0), EINVAL);
	assert_errno(syscall(SYS_poll, 8, 1, 0), EFAULT);
}

static void *change_events(void *argument)
{
	struct pollfd *entry = argument;
	sleep_ms(20);
	entry->events = POLLIN | POLLPRI;
	eventfd_write(entry->fd, 1);
	return NULL;
}

static void poll_never_writes_events(void **state)
{
	struct pollfd entry = { new_eventfd(0), POLLIN };
	pthread_t thread;
	assert_int_equal(pthread_create(&thread, NULL, change_events, &entry), 0);
	assert_int_equal(poll(&entry, 1, -1), 1);
	pthread_join(thread, NULL);
	assert_int_equal(entry.events, POLLIN | POLLPRI);
}

static void select_rewrites_its_sets_and_its_timeout(void **state)
{
	int quiet = new_eventfd(0);
	int late = (int)assert_ok(dup2(new_eventfd(0), 200));
	fd_set reads;
	fd_set writes;
	FD_ZERO(&reads);
	FD_SET(quiet, &reads);
	FD_SET(late, &reads);
	writes = reads;
	pid_t child = signal_soon(late);
	struct timeval timeout = { 100, 0 };
	assert_int_equal(syscall(SYS_select, late + 1, &reads, NULL, NULL, &timeout), 1);
	assert_true(FD_ISSET(late, &reads) && !FD_ISSET(quiet, &reads));
	assert_in_range(timeout.tv_sec, 50, 99);
	assert_exits(child, 0);
	assert_int_equal(select(FD_SETSIZE, &reads, &writes, NULL, NULL), 3);
	assert_int_equal(select(late, &reads, NULL, NULL, &(struct timeval){ 0 }), 0);
	FD_SET(UNUSED_FD, &reads);
	assert_errno(select(late, &reads, NULL, NULL, NULL), EBADF);
	assert_errno(select(-1, NULL, NULL, NULL, NULL), EINVAL);
}

static void timeouts_never_end_early(void **state)
{
	int epoll = (int)assert_ok(syscall(SYS_epoll_create, 1));
	struct epoll_event event;
	struct timespec timeout = span(5 * MS);
	int64_t start = now_on(CLOCK_MONOTONIC);
	assert_int_equal(poll(NULL, 0, 5), 0);
	assert_int_equal(ppoll(NULL, 0, &timeout, NULL), 0);
	assert_int_equal(pselect(0, NULL, NULL, NULL, &timeout, NULL), 0);
	assert_int_equal(epoll_wait(epoll, &event, 1, 5), 0);
	assert_int_equal(epoll_pwait2(epoll, &event, 1, &timeout, NULL), 0);
	assert_true(now_on(CLOCK_MONOTONIC) >= start + 25 * MS);
	assert_errno(ppoll(NULL, 0, &(struct timespec){ -1, 0 }, NULL), EINVAL);
}

static void wait_with_masks(void)
{
	assert_true(signal(SIGUSR1, do_nothing) != SIG_ERR);
	block_signal(SIGUSR1);
	sigset_t none;
	sigemptyset(&none);
	int epoll = epoll_create1(0);
	struct epoll_event event;
	assert_ok(raise(SIGUSR1));
	assert_errno(ppoll(NULL, 0, NULL, &none), EINTR);
	assert_ok(raise(SIGUSR1));
	assert_errno(pselect(0, NULL, NULL, NULL, &(struct timespec){ 0 }, &none), EINTR);
	assert_ok(raise(SIGUSR1));
	assert_errno(epoll_pwait(epoll, &event, 1, -1, &none), EINTR);
	assert_ok(raise(SIGUSR1));
	assert_int_equal(ppoll(&(struct pollfd){ new_eventfd(1), POLLIN }, 1, NULL, &none), 1);
	sigset_t pending;
	assert_ok(sigpending(&pending));
	assert_true(sigismember(&pending, SIGUSR1));
}

static void a_mask_holds_only_for_the_wait(void **state)
{
	assert_in_child(wait_with_masks);
}

static void epoll_has_levels_edges_and_one_shots(void **state)
{
	int fd = new_eventfd(1);
	int level = new_epoll_on(fd, EPOLLIN);
	int edge = new_epoll_on(fd, EPOLLIN | EPOLLET);
	int once = new_epoll_on(fd, EPOLLIN | EPOLLONESHOT);
	for (int round = 0; round < 2; round++) {
		assert_int_equal(next_events(level), EPOLLIN);
		assert_int_equal(next_events(edge), round ? 0 : EPOLLIN);
		assert_int_equal(next_events(once), round ? 0 : EPOLLIN);
	}
	// Every write is a new edge, though the last was never read.
	assert_ok(eventfd_write(fd, 1));
	assert_int_equal(next_events(edge), EPOLLIN);
	assert_int_equal(next_events(once), 0);
	assert_ok(epoll_ctl(once, EPOLL_CTL_MOD, fd, &(struct epoll_event){ EPOLLOUT }));
	assert_int_equal(next_events(once), EPOLLOUT);
	take_count(fd);
	assert_int_equal(next_events(level), 0);
	assert_int_equal(next_events(edge), 0);
}

static void epoll_takes_turns_and_keeps_what_it_cannot_deliver(void **state)
{
	enum { COUNT = 300 };
	int epoll = epoll_create1(0);
	int first = epoll + 1;
	for (int i = 0; i < COUNT; i++)
		assert_ok(watch(epoll, new_eventfd(1), i % 2 ? EPOLLIN : EPOLLIN | EPOLLET));
	assert_errno(syscall(SYS_epoll_wait, epoll, 8, 1, 0), EFAULT);
	struct epoll_event events[COUNT];
	bool seen[COUNT] = { false };
	for (int half = 0; half < 2; half++) {
		assert_int_equal(epoll_wait(epoll, events, COUNT / 2, 0), COUNT / 2);
		for (int i = 0; i < COUNT / 2; i++) {
			assert_false(seen[events[i].data.fd - first]);
			seen[events[i].data.fd - first] = true;
		}
	}
	assert_int_equal(epoll_wait(epoll, events, COUNT, 0), COUNT / 2);
}

static void epoll_watches_the_file_and_not_the_descriptor(void **state)
{
	int fds[2];
	assert_ok(pipe(fds));
	int epoll = new_epoll_on(fds[0], EPOLLIN);
	int copy = dup(fds[0]);
	close(fds[0]);
	close(fds[1]);
	assert_int_equal(next_events(epoll), EPOLLHUP);
	assert_errno(epoll_ctl(epoll, EPOLL_CTL_DEL, copy, NULL), ENOENT);
	close(copy);
	assert_int_equal(next_events(epoll), 0);
}

static void epoll_reports_the_later_of_two_watches_on_a_file_first(void **state)
{
	int fd = new_eventfd(0), copy = dup(fd), epoll = new_epoll_on(fd, EPOLLIN);
	assert_ok(watch(epoll, copy, EPOLLIN));
	assert_ok(eventfd_write(fd, 1));
	struct epoll_event events[2];
	assert_int_equal(epoll_wait(epoll, events, 2, 0), 2);
	assert_int_equal(events[0].data.fd, copy);
}

static void epoll_refuses_what_linux_does(void **state)
{
	int fd = new_eventfd(0);
	int epoll = new_epoll_on(fd, EPOLLIN | EPOLLEXCLUSIVE);
	struct epoll_event event = { EPOLLIN };
	assert_errno(watch(epoll, fd, EPOLLIN), EEXIST);
	assert_errno(watch(epoll, epoll, EPOLLIN), EINVAL);
	assert_errno(watch(fd, epoll, EPOLLIN), EINVAL);
	assert_errno(watch(epoll, UNUSED_FD, EPOLLIN), EBADF);
	assert_errno(watch(epoll, open("/bin/sh", O_RDONLY), EPOLLIN), EPERM);
	assert_errno(watch(epoll, new_eventfd(0), EPOLLEXCLUSIVE | EPOLLONESHOT), EINVAL);
	assert_errno(epoll_ctl(epoll, EPOLL_CTL_MOD, fd, &event), EINVAL);
	assert_errno(syscall(SYS_epoll_wait, epoll, &event, 0, 0), EINVAL);
	assert_errno(epoll_create1(1), EINVAL);
}

static void epolls_nest_five_deep_and_never_loop(void **state)
{
	int fd = new_eventfd(0);
	int innermost = new_epoll_on(fd, EPOLLIN);
	int outer = new_epoll_on(innermost, EPOLLIN);
	assert_errno(watch(innermost, outer, EPOLLIN), ELOOP);
	for (int depth = 3; depth <= 5; depth++)
		outer = new_epoll_on(outer, EPOLLIN);
	assert_int_equal(watch(epoll_create1(0), outer, EPOLLIN), -1);
	assert_true(errno == ELOOP || errno == EINVAL);
	pid_t child = signal_soon(fd);
	await(outer, POLLIN);
	assert_int_equal(next_events(outer), EPOLLIN);
	assert_exits(child, 0);
	take_count(fd);
	assert_int_equal(ready_now(outer), 0);
}

static void *wait_for_one(void *epoll)
{
	struct epoll_event event;
	return epoll_wait(*(int *)epoll, &event, 1, 10000) == 1 ? epoll : NULL;
}

static void a_level_wakes_every_waiter_in_turn(void **state)
{
	int fd = new_eventfd(0);
	int epoll = new_epoll_on(fd, EPOLLIN | EPOLLEXCLUSIVE);
	pthread_t threads[3];
	for (int i = 0; i < 3; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, wait_for_one, &epoll), 0);
	sleep_ms(20);
	assert_ok(eventfd_write(fd, 1));
	for (int i = 0; i < 3; i++) {
		void *woken;
		pthread_join(threads[i], &woken);
		assert_non_null(woken);
	}
}

static void eventfd_counts_up_to_its_limit(void **state)
{
	int fd = new_eventfd(2);
	uint64_t count;
	assert_errno(read(fd, &count, 7), EINVAL);
	assert_errno(eventfd_write(fd, UINT64_MAX), EINVAL);
	assert_errno(eventfd_write(fd, UINT64_MAX - 2), EAGAIN);
	assert_ok(eventfd_write(fd, UINT64_MAX - 3));
	assert_int_equal(ready_now(fd), POLLIN);
	assert_int_equal(take_count(fd), UINT64_MAX - 1);
	assert_errno(eventfd_read(fd, &count), EAGAIN);

	int semaphore = eventfd(2, EFD_SEMAPHORE);
	assert_int_equal(take_count(semaphore), 1);
	assert_int_equal(ready_now(semaphore), POLLIN | POLLOUT);
	int blocking = (int)assert_ok(syscall(SYS_eventfd, 0));
	pid_t child = signal_soon(blocking);
	assert_int_equal(take_count(blocking), 1);
	assert_exits(child, 0);
}

static void timerfd_counts_expirations(void **state)
{
	int fd = (int)assert_ok(timerfd_create(CLOCK_REALTIME, 0));
	struct itimerspec spec = { .it_interval = span(2 * MS), .it_value = span(2 * MS) };
	assert_ok(timerfd_settime(fd, 0, &spec, NULL));
	sleep_ms(20);
	assert_true(take_count(fd) >= 10);
	assert_true(take_count(fd) >= 1);

	int64_t when = now_on(CLOCK_REALTIME) + 10 * MS;
	struct itimerspec once = { .it_value = span(when) };
	assert_ok(timerfd_settime(fd, TFD_TIMER_ABSTIME, &once, &spec));
	assert_int_equal(ns_of(spec.it_interval), 2 * MS);
	await(new_epoll_on(fd, EPOLLIN | EPOLLET), POLLIN);
	assert_true(now_on(CLOCK_REALTIME) >= when);
	assert_ok(timerfd_gettime(fd, &spec));
	assert_int_equal(ns_of(spec.it_value), 0);
	assert_int_equal(take_count(fd), 1);
	assert_int_equal(ready_now(fd), 0);
	assert_errno(timerfd_create(CLOCK_PROCESS_CPUTIME_ID, 0), EINVAL);
	assert_errno(timerfd_gettime(new_eventfd(0), &spec), EINVAL);
}

static void use_signalfd(void)
{
	sigset_t set = block_signal(SIGRTMIN);
	int fd = (int)assert_ok(syscall(SYS_signalfd, -1, &set, sizeof(uint64_t)));
	int epoll = new_epoll_on(fd, EPOLLIN);
	assert_ok(sigqueue(getpid(), SIGRTMIN, (union sigval){ .sival_int = 5 }));
	assert_ok(raise(SIGRTMIN));
	assert_int_equal(next_events(epoll), EPOLLIN);
	struct signalfd_siginfo info[3];
	assert_errno(read(fd, info, sizeof info[0] - 1), EINVAL);
	assert_int_equal(read(fd, info, sizeof info), 2 * sizeof info[0]);
	assert_int_equal(info[0].ssi_code, SI_TKILL);
	assert_int_equal(info[1].ssi_int, 5);
	assert_int_equal(info[1].ssi_pid, getpid());

	set = block_signal(SIGCHLD);
	assert_int_equal(signalfd(fd, &set, 0), fd);
	pid_t child = fork_child();
	if (!child) { // here the same file gives this process's signals
		pid_t grandchild = signal_soon(new_eventfd(0));
		assert_int_equal(read(fd, info, sizeof info), sizeof info[0]);
		_exit(info[0].ssi_pid == (uint32_t)grandchild ? 7 : 1);
	}
	assert_int_equal(read(fd, info, sizeof info), sizeof info[0]);
	assert_int_equal(info[0].ssi_code, CLD_EXITED);
	assert_int_equal(info[0].ssi_status, 7);
}

static void signalfd_gives_the_signals_of_its_reader(void **state)
{
	assert_in_child(use_signalfd);
}

#define TEST(test) cmocka_unit_test_teardown(test, close_all)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(poll_reports_each_entry),
		TEST(poll_never_writes_events),
		TEST(select_rewrites_its_sets_and_its_timeout),
		TEST(timeouts_never_end_early),
		TEST(a_mask_holds_only_for_the_wait),
		TEST(epoll_has_levels_edges_and_one_shots),
		TEST(epoll_takes_turns_and_keeps_what_it_cannot_deliver),
		TEST(epoll_watches_the_file_and_not_the_descriptor),
		TEST(epoll_reports_the_later_of_two_watches_on_a_file_first),
		TEST(epoll_refuses_what_linux_does),
		TEST(epolls_nest_five_deep_and_never_loop),
		TEST(a_level_wakes_every_waiter_in_turn),
		TEST(eventfd_counts_up_to_its_limit),
		TEST(timerfd_counts_expirations),
		TEST(signalfd_gives_the_signals_of_its_reader),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// For guest tests of clocks, streams and calls that wait.
#pragma once

#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/guest.h"

#define MS INT64_C(1000000)

static inline int64_t ns_of(struct timespec time)
{
	return time.tv_sec * 1000 * MS + time.tv_nsec;
}

static inline struct timespec span(int64_t ns)
{
	return (struct timespec){ ns / (1000 * MS), ns % (1000 * MS) };
}

static inline int64_t now_on(clockid_t clock)
{
	struct timespec now;
	assert_ok(clock_gettime(clock, &now));
	return ns_of(now);
}

static inline void do_nothing(int signal)
{
}

// For a child: from now on a handler without SA_RESTART runs every few milliseconds.
static inline void interrupt_every(long milliseconds)
{
	assert_ok(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = do_nothing }, NULL));
	struct timeval period = { 0, milliseconds * 1000 };
	assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL));
}

// Which of POLLIN, POLLOUT and the unmaskable events hold now.
static inline int ready_now(int fd)
{
	struct pollfd entry = { fd, POLLIN | POLLOUT };
	assert_ok(poll(&entry, 1, 0));
	return entry.revents;
}

// Waits for `events`, which a terminal or a timer may take a moment to give.
static inline void await(int fd, short events)
{
	struct pollfd entry = { fd, events };
	assert_int_equal(poll(&entry, 1, 10000), 1);
}

static inline void put_text(int fd, const char *text)
{
	assert_int_equal(write(fd, text, strlen(text)), strlen(text));
}

// Asserts what one read gives.
static inline void expect_text(int fd, const char *text)
{
	char got[256] = "";
	assert_ok(read(fd, got, sizeof got - 1));
	assert_string_equal(got, text);
}

static inline sigset_t block_signal(int signal)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, signal);
	assert_ok(sigprocmask(SIG_BLOCK, &set, NULL));
	return set;
}

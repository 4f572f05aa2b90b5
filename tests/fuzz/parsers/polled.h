// For the targets whose code runs on the poller's thread.
#pragma once

#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/poller.h"
#include "tests/fuzz/parsers/input.h"

static struct poller_watch barrier;
static sem_t barrier_passed;

static inline void pass_barrier(struct poller_watch *watch, uint32_t events)
{
	eventfd_t count;
	if (eventfd_read(watch->fd.raw, &count) == 0)
		sem_post(&barrier_passed);
}

static inline void *run_poller(void *unused)
{
	poller_run();
}

static inline void start_poller(void)
{
	barrier = (struct poller_watch){ { eventfd(0, EFD_NONBLOCK) }, pass_barrier };
	REQUIRE(sem_init(&barrier_passed, 0, 0) == 0 && poller_init() == 0);
	REQUIRE(poller_add(&barrier, EPOLLIN | EPOLLET) == 0 &&
		host_thread_start(run_poller, NULL) == 0);
}

// Waits until the poller has served what is ready now, and what that makes ready.
static inline void run_until_idle(void)
{
	for (int round = 0; round < 2; round++) {
		REQUIRE(eventfd_write(barrier.fd.raw, 1) == 0);
		while (sem_wait(&barrier_passed) < 0)
			continue;
	}
}

// A frame of base/relay_protocol.h: as the input gives it, or one of a length that it gives.
static inline void send_frame(struct cursor *input, hostfd to)
{
	static const uint8_t zeros[2 * UINT16_MAX];
	struct cursor frame = take_chunk(input);
	if (!frame.left)
		frame = cursor_of(zeros, 2UL * TAKE(input, uint16_t));
	IGNORE(send(to.raw, frame.at, frame.left, MSG_DONTWAIT | MSG_NOSIGNAL));
}

static inline void drain(hostfd from)
{
	static uint8_t bytes[UINT16_MAX];
	while (recv(from.raw, bytes, sizeof bytes, MSG_DONTWAIT) > 0)
		continue;
}

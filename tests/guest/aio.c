// The io_setup family.
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tests/support/timing.h"

static aio_context_t context_new(void)
{
	aio_context_t context = 0;
	assert_ok(syscall(SYS_io_setup, 4, &context));
	return context;
}

static long submit(aio_context_t context, struct iocb *request)
{
	return syscall(SYS_io_submit, context, 1, &request);
}

static int64_t result_of(aio_context_t context, struct iocb request)
{
	request.aio_data = 42;
	assert_int_equal(submit(context, &request), 1);
	struct io_event event;
	assert_int_equal(syscall(SYS_io_getevents, context, 1, 1, &event, NULL), 1);
	assert_int_equal(event.data, 42);
	assert_ptr_equal(event.obj, &request);
	return event.res;
}

#define REQUEST(op, fd, buffer, len, at)                \
	((struct iocb){ .aio_lio_opcode = (op),         \
			.aio_fildes = (fd),             \
			.aio_buf = (uintptr_t)(buffer), \
			.aio_nbytes = (len),            \
			.aio_offset = (at) })

static void requests_read_write_and_sync_at_their_offsets(void **state)
{
	aio_context_t context = context_new();
	int fd = (int)assert_ok(open("file", O_RDWR | O_CREAT, 0600));
	char head[3] = "", tail[8] = "";
	struct iovec parts[] = { { head, 2 }, { tail, 7 } };
	assert_int_equal(result_of(context, REQUEST(IOCB_CMD_PWRITE, fd, "hello", 5, 10)), 5);
	assert_int_equal(result_of(context, REQUEST(IOCB_CMD_FDSYNC, fd, 0, 0, 0)), 0);
	assert_int_equal(result_of(context, REQUEST(IOCB_CMD_PREADV, fd, parts, 2, 10)), 5);
	assert_string_equal(head, "he");
	assert_string_equal(tail, "llo");
	assert_int_equal(result_of(context, REQUEST(IOCB_CMD_PREAD, fd, 8, 1, 10)), -EFAULT);
	assert_int_equal(lseek(fd, 0, SEEK_CUR), 0);
	assert_ok(close(fd));
	assert_ok(syscall(SYS_io_destroy, context));
}

static void a_batch_stops_at_a_bad_request_and_counts_on_an_eventfd(void **state)
{
	aio_context_t context = context_new();
	int null = (int)assert_ok(open("/dev/null", O_WRONLY)), counter = eventfd(0, 0);
	struct iocb good = REQUEST(IOCB_CMD_PWRITE, null, "x", 1, 0);
	struct iocb bad = REQUEST(IOCB_CMD_PREAD, null, &good, 1, 0);
	good.aio_flags = IOCB_FLAG_RESFD;
	good.aio_resfd = (uint32_t)counter;
	struct iocb *batch[] = { &good, &good, &bad, &good };
	assert_int_equal(syscall(SYS_io_submit, context, 4, batch), 2);
	assert_errno(submit(context, &bad), EBADF);
	struct io_event events[4];
	assert_int_equal(
		syscall(SYS_io_getevents, context, 3, 4, events, &(struct timespec){ 0, MS }), 2);
	eventfd_t count;
	assert_ok(eventfd_read(counter, &count));
	assert_int_equal(count, 2);
	assert_errno(syscall(SYS_io_cancel, context, &good, events), EINVAL);

	// Events that nobody reaps fill the context.
	int submitted = 0;
	while (submitted < 100000 && submit(context, &good) == 1)
		submitted++;
	assert_true(submitted >= 4 && errno == EAGAIN);
	assert_ok(close(null) | close(counter));
	assert_ok(syscall(SYS_io_destroy, context));
}

static void a_context_is_its_address_spaces_own(void **state)
{
	aio_context_t context = context_new(), none = 0;
	assert_errno(syscall(SYS_io_setup, 1, &context), EINVAL);
	assert_errno(syscall(SYS_io_setup, 0, &none), EINVAL);
	pid_t child = fork_child();
	if (!child) {
		assert_errno(syscall(SYS_io_destroy, context), EINVAL);
		_exit(0);
	}
	assert_exits(child, 0);
	assert_ok(syscall(SYS_io_destroy, context));
	assert_errno(syscall(SYS_io_getevents, context, 0, 0, NULL, NULL), EINVAL);
}

static void wait_under_a_mask(void)
{
	aio_context_t context = context_new();
	sigset_t alarms;
	sigemptyset(&alarms);
	sigaddset(&alarms, SIGALRM);
	const uintptr_t mask[] = { (uintptr_t)&alarms, 8 };
	struct io_event event;
	interrupt_every(5);
	assert_errno(syscall(SYS_io_getevents, context, 1, 1, &event, NULL), EINTR);
	struct timespec timeout = span(30 * MS);
	assert_int_equal(syscall(SYS_io_pgetevents, context, 1, 1, &event, &timeout, mask), 0);
}

static void a_signal_ends_a_wait_unless_it_is_masked(void **state)
{
	assert_in_child(wait_under_a_mask);
}

static void a_poll_waits_for_its_events_or_to_be_cancelled(void **state)
{
	aio_context_t context = context_new();
	int ends[2];
	assert_ok(pipe(ends));
	assert_int_equal(result_of(context, REQUEST(IOCB_CMD_POLL, ends[1], POLLOUT, 0, 0)),
			 POLLOUT);
	struct iocb poll = REQUEST(IOCB_CMD_POLL, ends[0], POLLIN, 1, 0);
	assert_errno(submit(context, &poll), EINVAL);
	poll.aio_nbytes = 0;
	struct io_event event;
	assert_int_equal(submit(context, &poll), 1);
	assert_int_equal(syscall(SYS_io_getevents, context, 0, 1, &event, NULL), 0);
	assert_errno(syscall(SYS_io_cancel, context, &poll, &event), EINPROGRESS);
	assert_int_equal(syscall(SYS_io_getevents, context, 1, 1, &event, NULL), 1);
	assert_int_equal(event.res, 0);

	// The end of the context lets go of the file.
	assert_int_equal(submit(context, &poll), 1);
	assert_ok(close(ends[0]) | syscall(SYS_io_destroy, context));
	await(ends[1], POLLERR);
	assert_ok(close(ends[1]));
}

static void events_can_be_taken_from_the_ring(void **state)
{
	aio_context_t context = context_new();
	volatile struct {
		uint32_t id, slots, head, tail, magic, features[2], header_length;
		struct io_event events[];
	} *ring = (void *)context;
	assert_int_equal(ring->magic, 0xa10a10a1);
	int counter = eventfd(0, 0), source = eventfd(0, 0);
	struct iocb poll = REQUEST(IOCB_CMD_POLL, source, POLLIN, 0, 0);
	poll.aio_flags = IOCB_FLAG_RESFD;
	poll.aio_resfd = (uint32_t)counter;
	for (eventfd_t count; poll.aio_data < ring->slots + 2; poll.aio_data++) {
		assert_int_equal(submit(context, &poll), 1);
		assert_int_equal(ring->head, ring->tail);
		assert_ok(eventfd_write(source, 1) | eventfd_read(counter, &count));
		assert_int_equal(ring->tail, (ring->head + 1) % ring->slots);
		assert_int_equal(ring->events[ring->head].data, poll.aio_data);
		assert_true(ring->events[ring->head].res & POLLIN);
		ring->head = ring->tail;
		assert_ok(eventfd_read(source, &count));
	}
	assert_ok(close(counter) | close(source) | syscall(SYS_io_destroy, context));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_ON_EACH_FS(requests_read_write_and_sync_at_their_offsets),
		cmocka_unit_test(a_batch_stops_at_a_bad_request_and_counts_on_an_eventfd),
		cmocka_unit_test(a_poll_waits_for_its_events_or_to_be_cancelled),
		cmocka_unit_test(events_can_be_taken_from_the_ring),
		cmocka_unit_test(a_context_is_its_address_spaces_own),
		cmocka_unit_test(a_signal_ends_a_wait_unless_it_is_masked),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

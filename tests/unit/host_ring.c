// The io_uring: what it does, what it refuses, and the plain calls that stand in for it.
#include <fcntl.h>
#include <liburing.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/abi.h"
#include "base/clock.h"
#include "fs/host/ring.h"
#include "tests/support/cmocka.h"

static hostfd scratch_file(void)
{
	hostfd file = { open("/var/tmp", O_TMPFILE | O_RDWR, 0600) };
	assert_true(file.raw >= 0);
	return file;
}

static void a_flush_reports_a_failure_in_any_batch(void **state)
{
	OWNED_FD file = scratch_file();
	int ends[2];
	assert_int_equal(pipe(ends), 0);
	hostfd files[150];
	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		files[i] = file;
	assert_int_equal(host_flush_files(files, ARRAY_SIZE(files)), 0);
	files[100].raw = ends[1];
	assert_int_equal(host_flush_files(files, ARRAY_SIZE(files)), -EINVAL);
	// The ring has kept no hold on it.
	assert_int_equal(close(ends[1]), 0);
	assert_int_equal(read(ends[0], &(char){ 0 }, 1), 0);
	assert_int_equal(close(ends[0]), 0);
}

static bool is_cached(const char *page)
{
	unsigned char flags;
	assert_int_equal(mincore((void *)page, ABI_PAGE, &flags), 0);
	return flags & 1;
}

static void reading_ahead_fills_the_hosts_cache(void **state)
{
	enum { SIZE = 12 << 20, START = 1 << 20 };
	OWNED_FD file = scratch_file();
	assert_int_equal(ftruncate(file.raw, SIZE), 0);
	const char *view = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, file.raw, 0);
	host_read_ahead(file, START, 0);
	const char *awaited = view + (*state ? SIZE - ABI_PAGE : START);
	for (int64_t deadline = deadline_after(5 * SECOND); !is_cached(awaited); usleep(1000))
		if (clock_now() > deadline)
			fail_msg("it was not read");
	assert_false(is_cached(view));
}

// As a Sentry that has fallen would: with its own view of the same ring.
static void the_ring_refuses_all_else(void **state)
{
	int ring = *(int *)*state;
	assert_int_equal(io_uring_register((unsigned)ring, IORING_UNREGISTER_FILES, NULL, 0),
			 -EACCES);
	struct io_uring_params shape = { 0 };
	assert_int_equal(close(io_uring_setup(64, &shape)), 0);
	struct io_uring view;
	assert_int_equal(io_uring_queue_mmap(ring, &shape, &view), 0);
	view.ring_fd = view.enter_ring_fd = ring;
	view.features = shape.features;
	view.sq.sqe_head = view.sq.sqe_tail = *view.sq.ktail;
	for (int opcode = 0; opcode < IORING_OP_LAST; opcode++) {
		struct io_uring_sqe *request = io_uring_get_sqe(&view);
		io_uring_prep_rw(opcode, request, 0, NULL, 0, 0);
		bool is_named = opcode == IORING_OP_FSYNC || opcode == IORING_OP_FADVISE;
		request->flags = is_named ? 0 : IOSQE_FIXED_FILE;
		struct io_uring_cqe *done;
		assert_int_equal(io_uring_submit(&view), 1);
		assert_int_equal(io_uring_wait_cqe(&view, &done), 0);
		assert_int_equal(done->res, -EACCES);
		io_uring_cqe_seen(&view, done);
	}
}

static int make_ring(void **state)
{
	static int ring;
	ring = dup(STDERR_FILENO);
	close(ring);
	*state = host_ring_init() ? &ring : NULL;
	return 0;
}

static void the_ring_is_restricted(void **state)
{
	if (!*state) {
		print_message("the host has no io_uring\n");
		skip();
	}
	the_ring_refuses_all_else(state);
}

int main(void)
{
	const struct CMUnitTest plain[] = {
		cmocka_unit_test(a_flush_reports_a_failure_in_any_batch),
	};
	const struct CMUnitTest ringed[] = {
		cmocka_unit_test(a_flush_reports_a_failure_in_any_batch),
		cmocka_unit_test(reading_ahead_fills_the_hosts_cache),
		cmocka_unit_test(the_ring_is_restricted),
	};
	int failures = cmocka_run_group_tests(plain, NULL, NULL);
	return failures + cmocka_run_group_tests(ringed, make_ring, NULL);
}

// io_uring.
#include <fcntl.h>
#include <liburing.h>
#include <netinet/in.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "tests/support/timing.h"

static struct io_uring ring;
static int ends[2];
static char bytes[64];
static struct __kernel_timespec soon = { 0, 2 * MS }, late = { 1000, 0 };

static void open_ring(unsigned entries, unsigned flags)
{
	int result = io_uring_queue_init(entries, &ring, flags);
	if (result == -EPERM || result == -ENOSYS)
		skip_because("the host has turned io_uring off");
	assert_int_equal(result, 0);
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	memset(bytes, 0, sizeof bytes);
}

#define QUEUE(id, sqe_flags, operation, ...)                         \
	({                                                           \
		struct io_uring_sqe *sqe_ = io_uring_get_sqe(&ring); \
		io_uring_prep_##operation(sqe_, ##__VA_ARGS__);      \
		sqe_->user_data = (id);                              \
		sqe_->flags = (sqe_flags);                           \
		sqe_;                                                \
	})

static void submit(int count)
{
	assert_int_equal(io_uring_submit(&ring), count);
}

struct completion {
	uint64_t user_data;
	int res;
	unsigned flags;
};

static struct completion next(void)
{
	struct io_uring_cqe *cqe;
	assert_int_equal(io_uring_wait_cqe(&ring, &cqe), 0);
	struct completion copy = { cqe->user_data, cqe->res, cqe->flags };
	io_uring_cqe_seen(&ring, cqe);
	return copy;
}

#define EXPECT(id, result)                            \
	({                                            \
		struct completion cqe_ = next();      \
		assert_int_equal(cqe_.user_data, id); \
		assert_int_equal(cqe_.res, result);   \
		cqe_.flags;                           \
	})

// The results of requests 1 and 2, which may come in either order.
static void expect_both(int first, int second)
{
	struct completion a = next(), b = next();
	assert_int_equal(a.user_data + b.user_data, 3);
	assert_int_equal((a.user_data == 1 ? a : b).res, first);
	assert_int_equal((a.user_data == 1 ? b : a).res, second);
}

TEST_IN_CHILD(a_chain_opens_writes_and_reads_a_file_that_has_no_descriptor)
{
	open_ring(8, 0);
	struct iovec buffer = { bytes, sizeof bytes };
	struct statx status;
	assert_int_equal(io_uring_register_files_sparse(&ring, 2), 0);
	assert_int_equal(io_uring_register_buffers(&ring, &buffer, 1), 0);
	unsigned fixed = IOSQE_IO_LINK | IOSQE_FIXED_FILE;
	QUEUE(1, IOSQE_IO_LINK, openat_direct, AT_FDCWD, "a", O_RDWR | O_CREAT, 0600, 1);
	QUEUE(2, fixed, write, 1, "hello", 5, 3);
	QUEUE(3, fixed, fsync, 1, 0);
	QUEUE(4, IOSQE_IO_LINK, renameat, AT_FDCWD, "a", AT_FDCWD, "b", 0);
	QUEUE(5, IOSQE_IO_LINK, statx, AT_FDCWD, "b", 0, STATX_SIZE, &status);
	QUEUE(6, fixed, read_fixed, 1, bytes, 10, 4, 0);
	QUEUE(7, 0, close_direct, 1); // the read was short
	submit(7);
	const int results[] = { 0, 5, 0, 0, 0, 4, -ECANCELED };
	for (int i = 0; i < 7; i++)
		EXPECT(i + 1, results[i]);
	assert_string_equal(bytes, "ello");
	assert_int_equal(status.stx_size, 8);
	QUEUE(8, IOSQE_FIXED_FILE, read_fixed, 1, bytes + 60, 5, 0, 0);
	submit(1);
	EXPECT(8, -EFAULT);
	QUEUE(9, IOSQE_FIXED_FILE, read, 0, bytes, 1, 0);
	submit(1);
	EXPECT(9, -EBADF);
}

TEST_IN_CHILD(arguments_are_read_as_they_are_submitted)
{
	open_ring(4, 0);
	char name[] = "made";
	struct iovec part = { bytes, 2 };
	QUEUE(1, IOSQE_IO_LINK, readv, ends[0], &part, 1, 0);
	QUEUE(2, 0, mkdirat, AT_FDCWD, name, 0700);
	submit(2);
	part = (struct iovec){ NULL, 0 };
	name[0] = 'f';
	put_text(ends[1], "hi");
	EXPECT(1, 2);
	EXPECT(2, 0);
	assert_ok(rmdir("made"));
}

TEST_IN_CHILD(a_completion_arrives_while_the_submitter_computes)
{
	open_ring(4, 0);
	QUEUE(1, IOSQE_IO_HARDLINK, timeout, &soon, 0, 0);
	QUEUE(2, 0, write, ends[1], "x", 1, 0);
	QUEUE(3, 0, recv, ends[0], bytes, 1, 0);
	submit(3);
	while (io_uring_cq_ready(&ring) < 3)
		continue;
	assert_string_equal(bytes, "x");
}

static void *post_when_readable(void *semaphore)
{
	await(ends[0], POLLIN);
	sem_post(semaphore);
	return NULL;
}

TEST_IN_CHILD(requests_go_on_while_the_submitter_sleeps_elsewhere)
{
	open_ring(4, 0);
	sem_t semaphore;
	pthread_t thread;
	for (int in_futex = 0; in_futex < 2; in_futex++) {
		QUEUE(1, IOSQE_IO_HARDLINK, timeout, &soon, 0, 0);
		QUEUE(2, 0, write, ends[1], "x", 1, 0);
		submit(2);
		if (in_futex) {
			assert_ok(sem_init(&semaphore, 0, 0));
			assert_int_equal(
				pthread_create(&thread, NULL, post_when_readable, &semaphore), 0);
			assert_ok(sem_wait(&semaphore));
		}
		expect_text(ends[0], "x");
		EXPECT(1, -ETIME);
		EXPECT(2, 1);
	}
}

TEST_IN_CHILD(timeouts_count_completions_and_cancel_what_they_guard)
{
	open_ring(4, 0);
	QUEUE(1, IOSQE_IO_LINK, recv, ends[0], bytes, 1, 0);
	QUEUE(2, 0, link_timeout, &soon, 0);
	submit(2);
	expect_both(-ECANCELED, -ETIME);
	QUEUE(1, IOSQE_IO_LINK, recv, ends[0], bytes, 1, 0);
	QUEUE(2, 0, link_timeout, &late, 0);
	submit(2);
	put_text(ends[1], "x");
	expect_both(1, -ECANCELED);
	QUEUE(1, 0, timeout, &late, 1, 0);
	QUEUE(2, 0, nop);
	submit(2);
	expect_both(0, 0);
	QUEUE(1, 0, timeout, &late, 0, 0);
	QUEUE(2, 0, timeout_update, &soon, 1, 0);
	submit(2);
	expect_both(-ETIME, 0);
	struct io_uring_cqe *cqe;
	assert_int_equal(io_uring_wait_cqe_timeout(&ring, &cqe, &soon), -ETIME);
}

TEST_IN_CHILD(a_drain_waits_until_what_came_before_is_cancelled)
{
	open_ring(4, 0);
	QUEUE(1, 0, poll_add, ends[0], POLLIN);
	QUEUE(2, 0, recv, ends[0], bytes, 1, 0);
	QUEUE(3, IOSQE_IO_DRAIN, nop);
	submit(3);
	assert_int_equal(io_uring_cq_ready(&ring), 0);
	struct io_uring_sync_cancel_reg all = { .fd = ends[0],
						.flags = IORING_ASYNC_CANCEL_FD |
							 IORING_ASYNC_CANCEL_ALL,
						.timeout = { -1, -1 } };
	assert_int_equal(io_uring_register_sync_cancel(&ring, &all), 2);
	expect_both(-ECANCELED, -ECANCELED);
	EXPECT(3, 0);
	QUEUE(4, 0, cancel64, 1, 0);
	submit(1);
	EXPECT(4, -ENOENT);
}

TEST_IN_CHILD(a_server_accepts_and_receives_many_times_into_provided_buffers)
{
	open_ring(8, 0);
	struct io_uring_buf_ring *buffers = aligned_alloc(4096, 4096);
	io_uring_buf_ring_init(buffers);
	struct io_uring_buf_reg group = { (uintptr_t)buffers, 2, 7 };
	assert_int_equal(io_uring_register_buf_ring(&ring, &group, 0), 0);
	for (int i = 0; i < 2; i++)
		io_uring_buf_ring_add(buffers, bytes + 8L * i, 8, (uint16_t)(5 + i), 1, i);
	io_uring_buf_ring_advance(buffers, 2);
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	struct sockaddr *name = (struct sockaddr *)&address;
	int listener = socket(AF_INET, SOCK_STREAM, 0), client = -1, server = -1;
	assert_ok(bind(listener, name, sizeof address) | listen(listener, 4));
	assert_ok(getsockname(listener, name, &(socklen_t){ sizeof address }));
	QUEUE(1, 0, multishot_accept, listener, NULL, NULL, 0);
	submit(1);
	for (int i = 0; i < 2; i++) {
		QUEUE(2, IOSQE_CQE_SKIP_SUCCESS, connect, client = socket(AF_INET, SOCK_STREAM, 0),
		      name, sizeof address);
		submit(1);
		server = client + 1;
		assert_true(EXPECT(1, server) & IORING_CQE_F_MORE);
	}
	QUEUE(3, IOSQE_BUFFER_SELECT, recv_multishot, server, NULL, 0, 0)->buf_group = 7;
	submit(1);
	put_text(client, "one");
	assert_int_equal(EXPECT(3, 3), 5 << 16 | IORING_CQE_F_BUFFER | IORING_CQE_F_MORE);
	put_text(client, "more than fits");
	assert_int_equal(EXPECT(3, 8) >> 16, 6);
	assert_int_equal(EXPECT(3, -ENOBUFS), 0);
	assert_string_equal(bytes + 8, "more tha");
}

TEST_IN_CHILD(waitall_goes_on_until_everything_has_moved)
{
	enum { SIZE = 2 << 20 };
	open_ring(4, 0);
	char *sent = malloc(SIZE), *got = calloc(1, SIZE);
	for (int i = 0; i < SIZE; i++)
		sent[i] = (char)(i % 251);
	struct iovec parts[] = { { got, 5 }, { got + 5, SIZE - 5 } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2 };
	QUEUE(1, 0, send, ends[1], sent, SIZE, MSG_WAITALL);
	QUEUE(2, 0, recvmsg, ends[0], &message, MSG_WAITALL);
	submit(2);
	expect_both(SIZE, SIZE);
	assert_memory_equal(sent, got, SIZE);
	free(sent);
	free(got);
}

TEST_IN_CHILD(completions_that_find_the_queue_full_are_kept_in_order)
{
	open_ring(1, 0);
	for (int i = 0; i < 5; i++) {
		QUEUE(i, 0, nop);
		submit(1);
	}
	assert_true(io_uring_cq_has_overflow(&ring));
	for (int i = 0; i < 5; i++)
		EXPECT(i, 0);
}

TEST_IN_CHILD(deferred_work_is_announced_and_waits_to_be_asked_for)
{
	open_ring(4, IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN);
	int counter = eventfd(0, 0);
	assert_int_equal(io_uring_register_eventfd(&ring, counter), 0);
	QUEUE(1, 0, recv, ends[0], bytes, 1, 0);
	submit(1);
	put_text(ends[1], "x");
	await(counter, POLLIN);
	assert_int_equal(io_uring_cq_ready(&ring), 0);
	EXPECT(1, 1);
	pid_t child = fork_child();
	if (!child)
		_exit(io_uring_enter((unsigned)ring.ring_fd, 1, 0, 0, NULL) != -EEXIST);
	assert_exits(child, 0);
}

TEST_IN_CHILD(bad_entries_and_indexes_earn_errors)
{
	open_ring(4, 0);
	QUEUE(1, IOSQE_IO_LINK, nop);
	QUEUE(2, 0, nop)->opcode = 200;
	submit(2);
	expect_both(-ECANCELED, -EINVAL);
	QUEUE(1, 0, link_timeout, &soon, 0);
	submit(1);
	EXPECT(1, -EINVAL);
	QUEUE(1, 0, read, INT32_MAX - 1, bytes, 1, 0);
	submit(1);
	EXPECT(1, -EBADF);
	ring.sq.array[*ring.sq.ktail & ring.sq.ring_mask] = 4;
	*ring.sq.ktail += 1000;
	assert_int_equal(io_uring_enter((unsigned)ring.ring_fd, 1, 0, 0, NULL), 0);
	assert_int_equal(*ring.sq.kdropped, 1);
	assert_errno(mmap(NULL, 4096, PROT_READ, MAP_SHARED, ring.ring_fd, 0x20000000), EINVAL);
	assert_int_equal(io_uring_enter((unsigned)ends[0], 0, 0, 0, NULL), -EOPNOTSUPP);
	struct io_uring_probe *probe = io_uring_get_probe_ring(&ring);
	assert_true(io_uring_opcode_supported(probe, IORING_OP_SEND_ZC));
	assert_false(io_uring_opcode_supported(probe, 200));
	io_uring_free_probe(probe);
}

TEST_IN_CHILD(a_ring_cannot_keep_itself_open_and_its_end_frees_its_files)
{
	open_ring(4, 0);
	assert_int_equal(io_uring_register_files(&ring, &ring.ring_fd, 1), -EBADF);
	struct {
		size_t len;
		int level, type, fd;
	} rights = { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS, ring.ring_fd };
	struct msghdr message = { NULL, 0, &(struct iovec){ bytes, 1 }, 1, &rights, sizeof rights };
	assert_errno(sendmsg(ends[0], &message, 0), EINVAL);
	assert_int_equal(io_uring_register_files(&ring, ends, 1), 0);
	QUEUE(1, 0, recv, ends[0], bytes, 1, 0);
	submit(1);
	assert_ok(close(ends[0]));
	assert_int_equal(ready_now(ends[1]), POLLOUT);
	io_uring_queue_exit(&ring);
	expect_text(ends[1], "");
}

TEST_IN_CHILD(an_exec_cancels_the_requests_of_its_task)
{
	open_ring(4, 0);
	pid_t child = fork_child();
	if (!child) {
		QUEUE(1, 0, timeout, &late, 0, 0);
		submit(1);
		_exit(execlp("true", "true", NULL));
	}
	EXPECT(1, -ECANCELED);
	assert_exits(child, 0);
}

TEST_IN_CHILD(a_ring_that_reads_its_own_eventfd_comes_to_rest)
{
	open_ring(4, IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN);
	int counter = eventfd(0, 0);
	assert_int_equal(io_uring_register_eventfd(&ring, counter), 0);
	QUEUE(1, 0, read, counter, bytes, 8, 0);
	QUEUE(2, 0, nop);
	submit(2);
	expect_both(8, 0);
}

static pid_t ended;

static void *submit_and_end(void *unused)
{
	ended = gettid();
	QUEUE(1, 0, timeout, &soon, 0, 0);
	QUEUE(2, 0, recv, ends[0], bytes, 1, 0);
	submit(2);
	return NULL;
}

TEST_IN_CHILD(a_thread_that_has_ended_takes_no_data_but_its_timeouts_fire)
{
	open_ring(4, 0);
	pthread_t thread;
	assert_int_equal(pthread_create(&thread, NULL, submit_and_end, NULL), 0);
	assert_int_equal(pthread_join(thread, NULL), 0);
	while (tgkill(getpid(), ended, 0) == 0)
		sched_yield();
	EXPECT(1, -ETIME);
	put_text(ends[1], "x");
	EXPECT(2, -ECANCELED);
	expect_text(ends[0], "x");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_ON_EACH_FS(a_chain_opens_writes_and_reads_a_file_that_has_no_descriptor),
		TEST_IN_TMP(arguments_are_read_as_they_are_submitted),
		cmocka_unit_test(a_completion_arrives_while_the_submitter_computes),
		cmocka_unit_test(requests_go_on_while_the_submitter_sleeps_elsewhere),
		cmocka_unit_test(timeouts_count_completions_and_cancel_what_they_guard),
		cmocka_unit_test(a_drain_waits_until_what_came_before_is_cancelled),
		cmocka_unit_test(a_server_accepts_and_receives_many_times_into_provided_buffers),
		cmocka_unit_test(waitall_goes_on_until_everything_has_moved),
		cmocka_unit_test(completions_that_find_the_queue_full_are_kept_in_order),
		cmocka_unit_test(deferred_work_is_announced_and_waits_to_be_asked_for),
		cmocka_unit_test(a_ring_that_reads_its_own_eventfd_comes_to_rest),
		cmocka_unit_test(bad_entries_and_indexes_earn_errors),
		cmocka_unit_test(a_ring_cannot_keep_itself_open_and_its_end_frees_its_files),
		cmocka_unit_test(a_thread_that_has_ended_takes_no_data_but_its_timeouts_fire),
		cmocka_unit_test(an_exec_cancels_the_requests_of_its_task),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

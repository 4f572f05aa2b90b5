// io_uring.
#include <fcntl.h>
#include <liburing.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>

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
	skip_on_linux_before("6.12", "register no buffer in a program's data");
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
	skip_on_linux_before("7.3", "give ENOMEM for a bad offset");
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

// Skips the test where the host's Linux is older than what it tries.
static void need(int result)
{
	if (result == -EINVAL)
		skip_because("the host's io_uring is too old");
	assert_int_equal(result, 0);
}

enum { BUNDLE = 1 << 4, RING_MMAP = 1, RING_INC = 2, BUF_MORE = 1 << 4 };

// Group 1, with `bytes` as four buffers whose ids are their numbers.
static void provide_quarters(uint16_t flags, uint32_t least_left)
{
	struct io_uring_buf_reg asked = { .ring_entries = 4, .bgid = 1, .pad = RING_MMAP | flags };
	asked.resv[0] = least_left;
	need(io_uring_register_buf_ring(&ring, &asked, 0));
	struct io_uring_buf_ring *group = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED,
					       ring.ring_fd, 0x80000000 | 1 << 16);
	assert_ptr_not_equal(group, MAP_FAILED);
	assert_int_equal(group->tail, 0);
	for (int i = 0; i < 4; i++)
		io_uring_buf_ring_add(group, bytes + 16 * i, 16, (uint16_t)i, 3, i);
	io_uring_buf_ring_advance(group, 4);
}

static void with_buffers(struct io_uring_sqe *sqe, uint16_t flags)
{
	sqe->flags |= IOSQE_BUFFER_SELECT;
	sqe->buf_group = 1;
	sqe->ioprio |= flags;
	need(io_uring_submit(&ring) == 1 && ring.features & 1 << 14 ? 0 : -EINVAL);
}

#define BUFFER(id) (IORING_CQE_F_BUFFER | (id) << IORING_CQE_BUFFER_SHIFT)
#define FORTY "0123456789abcdefghijABCDEFGHIJklmnopqrst"

TEST_IN_CHILD(a_bundle_fills_or_sends_several_buffers)
{
	open_ring(4, 0);
	provide_quarters(0, 0);
	put_text(ends[1], FORTY);
	with_buffers(QUEUE(1, 0, recv, ends[0], NULL, 48, 0), BUNDLE);
	assert_int_equal(EXPECT(1, 40), BUFFER(0));
	assert_string_equal(bytes, FORTY);
	put_text(ends[1], "x");
	with_buffers(QUEUE(2, 0, recv, ends[0], NULL, 0, 0), 0);
	assert_int_equal(EXPECT(2, 1), BUFFER(3));

	assert_int_equal(io_uring_unregister_buf_ring(&ring, 1), 0);
	provide_quarters(0, 0);
	with_buffers(QUEUE(3, 0, send, ends[0], NULL, 0, 0), BUNDLE);
	assert_int_equal(EXPECT(3, 64), BUFFER(0));
	char sent[sizeof bytes];
	assert_int_equal(read(ends[1], sent, sizeof sent), sizeof sent);
	assert_memory_equal(sent, bytes, sizeof sent);
}

TEST_IN_CHILD(a_buffer_is_used_in_parts_until_too_little_is_left)
{
	open_ring(4, 0);
	provide_quarters(RING_INC, 6);
	struct io_uring_sqe *sqe = QUEUE(1, 0, recv, ends[0], NULL, 0, 0);
	sqe->file_index = 18; // bytes in all
	with_buffers(sqe, IORING_RECV_MULTISHOT);
	const unsigned flags[] = { BUFFER(0) | BUF_MORE | IORING_CQE_F_MORE,
				   BUFFER(0) | IORING_CQE_F_MORE, BUFFER(1) | BUF_MORE };
	for (int i = 0; i < 3; i++) {
		put_text(ends[1], "sixsix");
		assert_int_equal(EXPECT(1, 6), flags[i]);
	}
	assert_string_equal(bytes, "sixsixsixsix");
	assert_string_equal(bytes + 16, "sixsix");
}

TEST_IN_CHILD(vectors_must_lie_in_a_buffer_which_another_ring_can_clone)
{
	enum { CLONE_BUFFERS = 30, READV_FIXED = 60 };
	open_ring(4, 0);
	struct io_uring source;
	assert_int_equal(io_uring_queue_init(1, &source, 0), 0);
	assert_int_equal(io_uring_register_buffers(&source, &(struct iovec){ bytes, 8 }, 1), 0);
	uint32_t clone[8] = { (uint32_t)source.ring_fd };
	need(io_uring_register((unsigned)ring.ring_fd, CLONE_BUFFERS, clone, 1));
	assert_int_equal(io_uring_register((unsigned)ring.ring_fd, CLONE_BUFFERS, clone, 1),
			 -EBUSY);
	io_uring_queue_exit(&source);
	need(io_uring_opcode_supported(io_uring_get_probe_ring(&ring), READV_FIXED) ? 0 : -EINVAL);
	put_text(ends[1], "cdab");
	struct iovec parts[] = { { bytes + 2, 2 }, { bytes, 2 }, { bytes + 7, 2 } };
	QUEUE(1, 0, readv, ends[0], parts, 3, 0)->opcode = READV_FIXED;
	submit(1);
	EXPECT(1, -EFAULT);
	QUEUE(2, 0, readv, ends[0], parts, 2, 0)->opcode = READV_FIXED;
	submit(1);
	EXPECT(2, 4);
	assert_string_equal(bytes, "abcd");
}

TEST_IN_CHILD(a_request_waits_for_an_epolls_events)
{
	enum { EPOLL_WAIT = 59 };
	open_ring(4, 0);
	need(io_uring_opcode_supported(io_uring_get_probe_ring(&ring), EPOLL_WAIT) ? 0 : -EINVAL);
	int epoll = epoll_create1(0);
	struct epoll_event event = { EPOLLIN, { .u64 = 7 } }, got[2];
	assert_ok(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event));
	QUEUE(1, 0, read, epoll, got, 2, 0)->opcode = EPOLL_WAIT;
	submit(1);
	assert_int_equal(io_uring_cq_ready(&ring), 0);
	put_text(ends[1], "x");
	EXPECT(1, 1);
	assert_int_equal(got[0].data.u64, 7);
}

static int open_secret(int personality)
{
	QUEUE(1, 0, openat, AT_FDCWD, "secret", O_RDONLY, 0)->personality = (uint16_t)personality;
	assert_in_range(io_uring_submit(&ring), 0, 1); // the ring's thread may have taken it
	int result = next().res;
	return result < 0 ? result : 0;
}

TEST_IN_CHILD(requests_have_the_credentials_of_a_personality_or_of_a_polled_rings_creator)
{
	skip_unless_root();
	assert_ok(chmod(".", 0755));
	assert_ok(close(open("secret", O_CREAT | O_WRONLY, 0600)));
	open_ring(4, IORING_SETUP_SQPOLL);
	struct io_uring polled = ring;
	open_ring(4, 0);
	int root = io_uring_register_personality(&ring);
	assert_int_equal(root, 1);
	assert_ok(setresuid(1234, 1234, 1234));
	assert_int_equal(open_secret(0), -EACCES);
	assert_int_equal(open_secret(root), 0);
	assert_errno(open("secret", O_RDONLY), EACCES);
	assert_int_equal(geteuid(), 1234);
	assert_int_equal(io_uring_unregister_personality(&ring, root), 0);
	assert_int_equal(open_secret(root), -EINVAL);
	ring = polled;
	assert_int_equal(open_secret(0), 0);
	assert_int_equal(open_secret(io_uring_register_personality(&ring)), -EACCES);
}

static int creator_lives[2];

static void submit_when_the_creator_has_gone(void)
{
	assert_int_equal(read(creator_lives[0], bytes, 1), 1);
	QUEUE(1, 0, nop);
	io_uring_submit(&ring);
	assert_errno(syscall(SYS_io_uring_enter, ring.ring_fd, 1, 0, IORING_ENTER_SQ_WAKEUP, 0, 0),
		     EOWNERDEAD);
}

static void leave_a_polled_ring_to_a_child(void)
{
	open_ring(4, IORING_SETUP_SQPOLL);
	start_child(submit_when_the_creator_has_gone);
}

TEST_IN_CHILD(a_polled_ring_takes_nothing_once_its_creator_has_ended)
{
	open_ring(4, 0); // which may skip
	assert_ok(pipe(creator_lives) | prctl(PR_SET_CHILD_SUBREAPER, 1));
	assert_in_child(leave_a_polled_ring_to_a_child);
	assert_int_equal(write(creator_lives[1], "", 1), 1);
	int status;
	assert_ok(wait(&status));
	assert_int_equal(status, 0);
}

static void stop_under_a_filter(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getpgrp, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	assert_ok(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, code }));
	QUEUE(1, 0, poll_add, ends[0], POLLIN);
	submit(1);
	assert_ok(ptrace(PTRACE_TRACEME, 0, 0, 0));
	assert_errno(kill(getpid(), SIGUSR1), EINTR);
}

// picket cuts a call short for a completion, and then serves it again without asking the filter.
TEST_IN_CHILD(a_completion_does_not_take_a_tracers_call_past_a_filter)
{
	open_ring(4, 0);
	pid_t child = start_child(stop_under_a_filter);
	struct user_regs_struct regs;
	assert_true(WIFSTOPPED(wait_status_of(child)));
	assert_int_equal(write(ends[1], "", 1), 1);
	assert_ok(ptrace(PTRACE_GETREGS, child, 0, &regs));
	regs.orig_rax = SYS_getpgrp;
	regs.rax = (unsigned long long)-EINTR;
	assert_ok(ptrace(PTRACE_SETREGS, child, 0, &regs));
	assert_ok(ptrace(PTRACE_DETACH, child, 0, 0));
	assert_exits(child, 0);
}

TEST_IN_CHILD(a_timeout_outlasts_the_process_that_submitted_it)
{
	open_ring(4, 0);
	pid_t child = fork();
	if (child == 0) {
		QUEUE(1, 0, timeout, &late, 1, 0);
		_exit(io_uring_submit(&ring) != 1);
	}
	int status;
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_int_equal(io_uring_cq_ready(&ring), 0);
	ring.sq.sqe_head = ring.sq.sqe_tail = 1;
	QUEUE(2, 0, nop);
	submit(1);
	expect_both(0, 0);
}

TEST_IN_CHILD(a_fixed_slot_takes_no_file_that_is_only_a_path)
{
	open_ring(4, 0);
	assert_ok(close(open("a", O_CREAT | O_WRONLY, 0600)));
	assert_int_equal(io_uring_register_files_sparse(&ring, 1), 0);
	QUEUE(1, 0, openat_direct, AT_FDCWD, "a", O_PATH, 0, 0);
	submit(1);
	EXPECT(1, -EBADF);
	QUEUE(2, IOSQE_FIXED_FILE, fsync, 0, 0);
	submit(1);
	EXPECT(2, -EBADF);
}

// More than a reply has room for, and enough to earn more room.
TEST_IN_CHILD(every_read_of_a_batch_lands_before_its_buffer_is_used_again)
{
	enum { COUNT = 60, SIZE = 3000 };
	static char data[COUNT][SIZE], got[COUNT][SIZE + 1];
	open_ring(64, 0);
	int fd = open("a", O_CREAT | O_RDWR, 0600);
	for (int round = 0; round < 40; round++) {
		for (int i = 0; i < COUNT; i++) {
			memset(data[i], round + i, SIZE);
			QUEUE(0, IOSQE_IO_LINK, read, fd, got[i], SIZE, (uint64_t)i * SIZE);
		}
		assert_int_equal(pwrite(fd, data, sizeof data, 0), sizeof data);
		QUEUE(0, 0, write, ends[1], got[COUNT - 1], 1, 0);
		submit(COUNT + 1);
		for (int i = 0; i < COUNT; i++) {
			EXPECT(0, SIZE);
			assert_memory_equal(got[i], data[i], SIZE);
		}
		EXPECT(0, 1);
		assert_int_equal(read(ends[0], bytes, 1), 1);
		assert_int_equal(bytes[0], data[COUNT - 1][0]);
	}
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
		cmocka_unit_test(a_bundle_fills_or_sends_several_buffers),
		cmocka_unit_test(a_buffer_is_used_in_parts_until_too_little_is_left),
		cmocka_unit_test(vectors_must_lie_in_a_buffer_which_another_ring_can_clone),
		cmocka_unit_test(a_request_waits_for_an_epolls_events),
		TEST_IN_TMP(
			requests_have_the_credentials_of_a_personality_or_of_a_polled_rings_creator),
		cmocka_unit_test(a_polled_ring_takes_nothing_once_its_creator_has_ended),
		cmocka_unit_test(a_completion_does_not_take_a_tracers_call_past_a_filter),
		cmocka_unit_test(a_timeout_outlasts_the_process_that_submitted_it),
		TEST_IN_TMP(a_fixed_slot_takes_no_file_that_is_only_a_path),
		TEST_IN_TMP(every_read_of_a_batch_lands_before_its_buffer_is_used_again),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// What the differential fuzzer has shown Linux to do, where the other tests had not looked.
#include <fcntl.h>
#include <linux/openat2.h>
#include <mqueue.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/support/guest.h"

enum { NO_APPEND = 0x20, PAGE = 4096 };

// Each runs in a child, which may change anything and need close nothing.
#define CASE(name)                            \
	static void name##_body(void);        \
	static void name(void **state)        \
	{                                     \
		assert_in_child(name##_body); \
	}                                     \
	static void name##_body(void)

static int open_filled(const char *path, int flags)
{
	write_file(path, "0123456789");
	return (int)assert_ok(open(path, flags));
}

static void limit_file_size(rlim_t size)
{
	signal(SIGXFSZ, SIG_IGN);
	assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ size, size }));
}

CASE(a_missing_file_is_named_before_a_bad_owner_or_time)
{
	struct timespec bad[2] = { { 0, 1000000000 } };
	assert_errno(utimensat(AT_FDCWD, "missing", bad, 0), ENOENT);
	assert_errno(utimensat(AT_FDCWD, ".", bad, 0), EINVAL);
	assert_ok(unshare(CLONE_NEWUSER));
	assert_errno(chown("missing", 5, 5), ENOENT);
	assert_errno(chown(".", 5, 5), EINVAL);
}

CASE(open_checks_its_flags_first_and_makes_nothing_in_proc)
{
	assert_errno(openat(-1, "x", O_TMPFILE | O_RDONLY, 0600), EINVAL);
	assert_errno(open("/proc/self/fd/99", O_CREAT | O_RDWR, 0600), ENOENT);
}

CASE(a_listing_into_a_bad_address_loses_no_entry)
{
	int fd = open(".", O_RDONLY);
	assert_errno(syscall(SYS_getdents64, fd, 8, PAGE), EFAULT);
	assert_true(syscall(SYS_getdents64, fd, (char[PAGE]){ 0 }, PAGE) > 0);
}

CASE(event_files_belong_to_root_and_move_no_data)
{
	skip_on_linux_before("6.12", "take a long write to an eventfd");
	int counter = eventfd(0, 0), signals = signalfd(-1, &(sigset_t){ 0 }, 0);
	struct stat status;
	assert_ok(fstat(counter, &status));
	assert_int_equal(status.st_uid, 0);
	assert_errno(write(counter, (char[16]){ 1 }, 16), EINVAL);
	assert_errno(writev(signals, NULL, 0), EINVAL);
	assert_int_equal(lseek(inotify_init(), 5, SEEK_SET), 0);
}

CASE(an_open_file_can_ask_for_its_own_lock)
{
	skip_on_linux_before("6.12", "refuse F_UNLCK in F_OFD_GETLK");
	int fd = open_filled("file", O_RDWR);
	struct flock held = { F_WRLCK, .l_start = 2, .l_len = 3 }, asked = { F_UNLCK };
	assert_ok(fcntl(fd, F_OFD_SETLK, &held));
	assert_errno(fcntl(fd, F_GETLK, &asked), EINVAL);
	assert_ok(fcntl(fd, F_OFD_GETLK, &asked));
	assert_true(asked.l_type == F_WRLCK && asked.l_start == 2 && asked.l_len == 3);
}

CASE(a_write_can_decline_to_append)
{
	skip_on_linux_before("6.12", "lack RWF_NOAPPEND");
	int fd = open_filled("file", O_RDWR | O_APPEND);
	struct iovec data = { "x", 1 };
	assert_int_equal(pwritev2(fd, &data, 1, 1, NO_APPEND), 1);
	assert_errno(pwritev2(fd, &data, 1, 1, NO_APPEND | RWF_APPEND), EINVAL);
	assert_string_equal(read_file("file"), "0x23456789");
}

CASE(the_size_limit_binds_only_what_would_be_written)
{
	int fd = open_filled("file", O_RDWR);
	limit_file_size(20);
	assert_errno(copy_file_range(fd, &(off_t){ 0 }, fd, &(off_t){ 20 }, 5, 0), EFBIG);
	assert_int_equal(copy_file_range(fd, &(off_t){ 10 }, fd, &(off_t){ INT64_MAX }, 5, 0), 0);
	assert_errno(fallocate(memfd_create("m", 0), FALLOC_FL_KEEP_SIZE, 0, 21), EFBIG);
}

CASE(sendfile_to_a_pipe_needs_a_free_page_and_takes_a_socket)
{
	int ends[2], pair[2], fd = open_filled("file", O_RDONLY);
	assert_ok(pipe2(ends, O_NONBLOCK));
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	assert_ok(write(pair[0], "abc", 3));
	assert_int_equal(sendfile(ends[1], pair[1], NULL, 10), 3);
	assert_ok(fcntl(ends[0], F_SETPIPE_SZ, PAGE));
	assert_errno(sendfile(ends[1], fd, NULL, 10), EAGAIN);
	assert_errno(splice(ends[0], NULL, pair[0], &(off_t){ 0 }, 1, 0), EINVAL);
}

CASE(a_zombie_is_no_child_to_one_who_waits_for_continuing)
{
	pid_t child = fork_child();
	if (!child)
		_exit(0);
	siginfo_t info;
	assert_ok(waitid(P_PID, child, &info, WEXITED | WNOWAIT));
	assert_errno(waitid(P_PID, child, &info, WCONTINUED | WNOHANG), ECHILD);
}

static void stop_self(void)
{
	raise(SIGSTOP);
}

static void leave_a_zombie_in_the_group(void)
{
	siginfo_t info;
	assert_ok(waitid(P_PID, start_child(stop_self), &info, WSTOPPED));
	kill(info.si_pid, SIGKILL);
	assert_ok(waitid(P_PID, info.si_pid, &info, WEXITED | WNOWAIT));
	assert_ok(setpgid(0, 0));
}

CASE(even_a_zombie_that_loses_its_parent_orphans_its_group)
{
	assert_ok(setsid());
	pid_t stopped = start_child(stop_self);
	assert_ok(waitpid(stopped, NULL, WUNTRACED));
	signal(SIGHUP, SIG_IGN);
	assert_in_child(leave_a_zombie_in_the_group);
	assert_killed(stopped, SIGHUP);
}

CASE(a_datagram_socket_that_is_shut_down_looks_for_no_receiver)
{
	skip_on_linux_before("7.3", "look for the receiver first");
	int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
	struct sockaddr_un nowhere = { AF_UNIX, "missing" };
	assert_ok(shutdown(fd, SHUT_WR));
	assert_errno(send(fd, "x", 1, 0), EPIPE);
	assert_errno(sendto(fd, "x", 1, 0, (void *)&nowhere, sizeof nowhere), EPIPE);
}

CASE(a_write_to_a_datagram_socket_raises_no_sigpipe)
{
	int pair[2];
	assert_ok(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
	assert_ok(shutdown(pair[0], SHUT_WR));
	assert_errno(write(pair[0], "x", 1), EPIPE);
}

CASE(recvmmsg_reports_a_pending_error_before_any_data)
{
	int pair[2];
	struct iovec room = { (char[1]){ 0 }, 1 };
	struct mmsghdr entry = { { .msg_iov = &room, .msg_iovlen = 1 } };
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	assert_ok(write(pair[0], "x", 1));
	assert_ok(write(pair[1], "x", 1));
	close(pair[1]);
	assert_errno(recvmmsg(pair[0], &entry, 1, 0, NULL), ECONNRESET);
	assert_int_equal(recvmmsg(pair[0], &entry, 1, 0, NULL), 1);
}

CASE(losing_one_empty_packet_is_no_reset)
{
	int pair[2];
	assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
	assert_ok(send(pair[0], "", 0, 0));
	close(pair[1]);
	assert_int_equal(recv(pair[0], (char[1]){ 0 }, 1, 0), 0);
}

CASE(udp_takes_a_port_even_for_a_send_that_fails)
{
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	struct sockaddr_in own;
	assert_errno(send(fd, "x", 1, 0), EDESTADDRREQ);
	assert_ok(getsockname(fd, (void *)&own, &(socklen_t){ sizeof own }));
	assert_int_not_equal(own.sin_port, 0);
	assert_errno(setsockopt(socket(AF_INET, SOCK_STREAM, 0), SOL_IP, IP_MULTICAST_TTL,
				&(int){ 1 }, sizeof(int)),
		     EINVAL);
}

CASE(a_socket_bound_to_one_ipv6_address_refuses_ipv4)
{
	int fd = socket(AF_INET6, SOCK_DGRAM, 0), only = 0;
	struct sockaddr_in6 own = { AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	struct sockaddr_in peer = { AF_INET, htons(9), { htonl(INADDR_LOOPBACK) } };
	if (bind(fd, (void *)&own, sizeof own) < 0)
		skip_because("there is no ::1");
	assert_ok(getsockopt(fd, SOL_IPV6, IPV6_V6ONLY, &only, &(socklen_t){ sizeof only }));
	assert_true(only);
	assert_errno(connect(fd, (void *)&peer, sizeof peer), EAFNOSUPPORT);
	assert_errno(sendto(fd, "x", 1, 0, (void *)&peer, sizeof peer), ENETUNREACH);
	peer.sin_family = AF_UNIX;
	assert_errno(sendto(fd, "x", 1, 0, (void *)&peer, sizeof peer), EINVAL);
}

CASE(a_socket_connected_over_ipv4_sends_no_ipv6)
{
	int fd = socket(AF_INET6, SOCK_DGRAM, 0);
	struct sockaddr_in peer = { AF_INET, htons(9), { htonl(INADDR_LOOPBACK) } };
	struct sockaddr_in6 other = { AF_INET6, htons(9), .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	assert_ok(connect(fd, (void *)&peer, sizeof peer));
	assert_errno(sendto(fd, "x", 1, 0, (void *)&other, sizeof other), EAFNOSUPPORT);
}

CASE(a_taken_address_is_named_before_a_file_that_cannot_be_mapped)
{
	void *taken = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_errno(
		mmap(taken, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED_NOREPLACE, eventfd(0, 0), 0),
		EEXIST);
}

CASE(a_move_that_is_refused_does_not_shrink_its_source)
{
	skip_on_linux_before("7.3", "shrink the source first");
	char *pages =
		mmap(NULL, 8 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_ok(mprotect(pages + PAGE, PAGE, PROT_READ));
	assert_errno(
		mremap(pages, 3 * PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, pages + 4 * PAGE),
		EFAULT);
	assert_ok(msync(pages + 2 * PAGE, PAGE, MS_ASYNC));
}

CASE(splice_reports_a_lost_reader_before_the_end_of_its_source)
{
	int from[2], to[2];
	assert_ok(pipe(from));
	assert_ok(pipe(to));
	close(from[1]);
	close(to[0]);
	signal(SIGPIPE, SIG_IGN);
	assert_errno(splice(from[0], NULL, to[1], NULL, 1, 0), EPIPE);
}

static void fill_an_ipc_namespace(void)
{
	assert_ok(unshare(CLONE_NEWUSER | CLONE_NEWIPC));
	for (int i = 0; i < 8; i++)
		assert_ok(msgget(IPC_PRIVATE, 0600));
}

CASE(an_ipc_namespace_ends_with_its_objects)
{
	assert_in_child(fill_an_ipc_namespace);
}

CASE(spliced_data_keeps_pages_of_its_own)
{
	int ends[2], copy[2], fd = open_filled("file", O_RDWR);
	assert_ok(ftruncate(fd, 3 * PAGE));
	assert_ok(pipe2(ends, O_NONBLOCK));
	assert_ok(pipe2(copy, O_NONBLOCK));
	assert_ok(fcntl(ends[0], F_SETPIPE_SZ, 2 * PAGE));
	assert_ok(fcntl(copy[0], F_SETPIPE_SZ, PAGE));
	assert_int_equal(splice(fd, &(off_t){ PAGE - 1 }, ends[1], NULL, 2, 0), 2);
	assert_errno(write(ends[1], "x", 1), EAGAIN);
	assert_int_equal(tee(ends[0], copy[1], 2, 0), 1);
	assert_errno(write(copy[1], "x", 1), EAGAIN);
}

CASE(splice_keeps_packets_apart_and_vmsplice_does_not)
{
	int from[2], to[2];
	char got[8];
	assert_ok(pipe2(from, O_DIRECT));
	assert_ok(pipe(to));
	for (int i = 0; i < 3; i++)
		assert_ok(write(from[1], "ab", 2));
	assert_int_equal(splice(from[0], NULL, to[1], NULL, 6, 0), 6);
	assert_int_equal(read(to[0], got, sizeof got), 2);
	assert_int_equal(vmsplice(to[0], &(struct iovec){ got, sizeof got }, 1, 0), 4);
}

CASE(sendfile_checks_where_it_would_write)
{
	int from = open_filled("file", O_RDONLY), to = memfd_create("m", 0);
	assert_ok(lseek(to, INT64_MAX, SEEK_SET));
	assert_errno(sendfile(to, from, NULL, 1), EINVAL);
	assert_errno(sendfile(open("/dev/full", O_WRONLY), from, NULL, 1), EINVAL);
}

CASE(an_eventfd_takes_a_vector_one_segment_at_a_time)
{
	uint64_t two = 2, sum;
	struct iovec twice[] = { { &two, sizeof two }, { &two, sizeof two } };
	int counter = eventfd(0, 0);
	assert_int_equal(writev(counter, twice, 2), 2 * sizeof two);
	assert_ok(read(counter, &sum, sizeof sum));
	assert_int_equal(sum, 4);
}

CASE(each_end_of_a_pipe_has_its_own_edges)
{
	int ends[2], epoll = epoll_create1(0);
	struct epoll_event event = { EPOLLIN | EPOLLOUT | EPOLLET };
	assert_ok(pipe(ends));
	assert_ok(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[1], &event));
	assert_int_equal(epoll_wait(epoll, &event, 1, 0), 1);
	assert_ok(write(ends[1], "x", 1));
	assert_int_equal(epoll_wait(epoll, &event, 1, 0), 0);
}

CASE(closing_any_descriptor_of_a_queue_ends_its_notice)
{
	struct sigevent silently = { .sigev_notify = SIGEV_NONE };
	char name[32];
	(void)snprintf(name, sizeof name, "/corner-%d", getpid());
	mqd_t queue = (mqd_t)assert_ok(mq_open(name, O_CREAT | O_RDWR, 0600, NULL));
	assert_ok(mq_unlink(name));
	assert_ok(mq_notify(queue, &silently));
	assert_errno(mq_notify(queue, &silently), EBUSY);
	close(dup(queue));
	assert_ok(mq_notify(queue, &silently));
}

CASE(shared_memory_can_be_synced)
{
	assert_ok(unshare(CLONE_NEWUSER | CLONE_NEWIPC));
	assert_ok(msync(shmat(shmget(IPC_PRIVATE, PAGE, 0600), NULL, 0), PAGE, MS_SYNC));
}

CASE(udp_reads_its_data_last)
{
	struct sockaddr_in to = { AF_INET, htons(9), { htonl(INADDR_LOOPBACK) } };
	int udp = (int)assert_ok(socket(AF_INET, SOCK_DGRAM, 0));
	assert_errno(syscall(SYS_write, udp, 8, 1), EDESTADDRREQ);
	assert_ok(connect(udp, (struct sockaddr *)&to, sizeof to));
	assert_errno(syscall(SYS_write, udp, 8, 1), EFAULT);
	assert_ok(shutdown(udp, SHUT_WR));
	assert_errno(syscall(SYS_write, udp, 8, 1), EPIPE);
}

CASE(splice_reads_both_offsets_before_it_looks_for_a_pipe)
{
	int file = open_filled("file", O_RDWR);
	assert_errno(syscall(SYS_splice, file, &(off_t){ 0 }, file, 8, 1, 0), EFAULT);
}

CASE(mincore_answers_for_the_pages_before_a_hole)
{
	char *pages = (char *)assert_ok(
		mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	unsigned char resident[2] = { 0, 7 };
	*pages = 1;
	assert_ok(munmap(pages + 4096, 4096));
	assert_errno(mincore(pages, 8192, resident), ENOMEM);
	assert_memory_equal(resident, "\1\7", 2);
	assert_errno(syscall(SYS_mincore, pages, 8192, 8), EFAULT);
}

CASE(an_older_mapping_punches_no_hole_in_a_sealed_file)
{
	int fd = (int)assert_ok(memfd_create("sealed", MFD_ALLOW_SEALING));
	assert_int_equal(write(fd, "x", 1), 1);
	char *page = (char *)assert_ok(mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0));
	assert_ok(fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE));
	assert_errno(madvise(page, 4096, MADV_REMOVE), EPERM);
	assert_int_equal(*page, 'x');
}

CASE(vmsplice_needs_a_free_page)
{
	int ends[2];
	assert_ok(pipe(ends));
	assert_ok(fcntl(ends[1], F_SETPIPE_SZ, 4096));
	assert_int_equal(write(ends[1], "x", 1), 1);
	assert_errno(vmsplice(ends[1], &(struct iovec){ "y", 1 }, 1, SPLICE_F_NONBLOCK), EAGAIN);
}

CASE(only_a_directory_can_stand_for_the_root)
{
	struct open_how how = { .flags = O_RDWR, .resolve = RESOLVE_IN_ROOT };
	assert_errno(syscall(SYS_openat2, open_filled("file", O_PATH), "/", &how, sizeof how),
		     ENOTDIR);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_IN_TMP(a_missing_file_is_named_before_a_bad_owner_or_time),
		TEST_IN_TMP(open_checks_its_flags_first_and_makes_nothing_in_proc),
		TEST_IN_TMP(a_listing_into_a_bad_address_loses_no_entry),
		TEST_IN_TMP(event_files_belong_to_root_and_move_no_data),
		TEST_IN_TMP(an_open_file_can_ask_for_its_own_lock),
		TEST_IN_TMP(a_write_can_decline_to_append),
		TEST_IN_TMP(the_size_limit_binds_only_what_would_be_written),
		TEST_IN_TMP(sendfile_to_a_pipe_needs_a_free_page_and_takes_a_socket),
		TEST_IN_TMP(a_zombie_is_no_child_to_one_who_waits_for_continuing),
		TEST_IN_TMP(even_a_zombie_that_loses_its_parent_orphans_its_group),
		TEST_IN_TMP(a_datagram_socket_that_is_shut_down_looks_for_no_receiver),
		TEST_IN_TMP(a_write_to_a_datagram_socket_raises_no_sigpipe),
		TEST_IN_TMP(recvmmsg_reports_a_pending_error_before_any_data),
		TEST_IN_TMP(losing_one_empty_packet_is_no_reset),
		TEST_IN_TMP(udp_takes_a_port_even_for_a_send_that_fails),
		TEST_IN_TMP(a_socket_bound_to_one_ipv6_address_refuses_ipv4),
		TEST_IN_TMP(a_socket_connected_over_ipv4_sends_no_ipv6),
		TEST_IN_TMP(a_taken_address_is_named_before_a_file_that_cannot_be_mapped),
		TEST_IN_TMP(a_move_that_is_refused_does_not_shrink_its_source),
		TEST_IN_TMP(splice_reports_a_lost_reader_before_the_end_of_its_source),
		TEST_IN_TMP(an_ipc_namespace_ends_with_its_objects),
		TEST_IN_TMP(spliced_data_keeps_pages_of_its_own),
		TEST_IN_TMP(splice_keeps_packets_apart_and_vmsplice_does_not),
		TEST_IN_TMP(sendfile_checks_where_it_would_write),
		TEST_IN_TMP(an_eventfd_takes_a_vector_one_segment_at_a_time),
		TEST_IN_TMP(each_end_of_a_pipe_has_its_own_edges),
		TEST_IN_TMP(closing_any_descriptor_of_a_queue_ends_its_notice),
		TEST_IN_TMP(shared_memory_can_be_synced),
		TEST_IN_TMP(udp_reads_its_data_last),
		TEST_IN_TMP(splice_reads_both_offsets_before_it_looks_for_a_pipe),
		TEST_IN_TMP(mincore_answers_for_the_pages_before_a_hole),
		TEST_IN_TMP(an_older_mapping_punches_no_hole_in_a_sealed_file),
		TEST_IN_TMP(vmsplice_needs_a_free_page),
		TEST_IN_TMP(only_a_directory_can_stand_for_the_root),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// Reads of a socket and calls of epoll_ctl that a stub answers alone are as Linux's.

#include <fcntl.h>
#include <linux/futex.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/support/answered.h"
#include "tests/support/sockets.h"

static int client, server, poller;

static int control(int operation, int fd, uint32_t events)
{
	return epoll_ctl(poller, operation, fd, &(struct epoll_event){ events, { .fd = fd } });
}

static uint32_t polled(int timeout_ms)
{
	struct epoll_event event = { 0 };
	assert_ok(epoll_wait(poller, &event, 1, timeout_ms));
	return event.events;
}

// The server's end does not block, and is in the poller.
static int connect_pair(void **state)
{
	int listener = socket_at("127.0.0.1", SOCK_STREAM);
	assert_ok(listen(listener, 1));
	client = socket_for("127.0.0.1", SOCK_STREAM);
	set_option(client, IPPROTO_TCP, TCP_NODELAY, 1);
	assert_ok(connect_to(client, "127.0.0.1", port_of(listener)));
	server = (int)assert_ok(accept4(listener, NULL, NULL, SOCK_NONBLOCK));
	poller = (int)assert_ok(epoll_create1(0));
	assert_ok(control(EPOLL_CTL_ADD, server, EPOLLIN));
	for (int i = 0; i < 16; i++)
		assert_ok(control(EPOLL_CTL_MOD, server, EPOLLIN));
	return 0;
}

static void deliver(const char *text)
{
	send_text(client, text);
	assert_int_equal(polled(-1), EPOLLIN);
}

static void data_comes_with_the_event(void **state)
{
	char bytes[16] = "";
	deliver("request");
	assert_int_equal(ANSWERED(read(server, bytes, 3)), 3);
	assert_int_equal(ANSWERED(recv(server, bytes + 3, 12, 0)), 4);
	assert_string_equal(bytes, "request");
	assert_errno(ANSWERED(read(server, bytes, 1)), EAGAIN);
	assert_int_equal(polled(0), 0);
	assert_ok(shutdown(client, SHUT_WR));
	assert_int_equal(polled(-1), EPOLLIN);
	assert_int_equal(ANSWERED(read(server, bytes, 1)), 0);
}

static void an_arrival_is_seen_at_once(void **state)
{
	char bytes[16] = "";
	send_text(server, "hello");
	assert_errno(ANSWERED(read(server, bytes, 1)), EAGAIN);
	deliver("one");
	send_text(client, "two");
	while (ioctl_count(client, SIOCOUTQ))
		continue;
	assert_int_equal(read(server, bytes, sizeof bytes), 6);
	assert_string_equal(bytes, "onetwo");
}

static void expect_the_rest(void)
{
	assert_string_equal(receive_text(server, 0), "ef");
}

static void what_was_read_is_gone_for_everyone(void **state)
{
	char bytes[2];
	deliver("abcdef");
	assert_int_equal(ANSWERED(read(server, bytes, 2)), 2);
	assert_int_equal(ioctl_count(server, FIONREAD), 4);
	assert_int_equal(ANSWERED(read(server, bytes, 2)), 2);
	assert_in_child(expect_the_rest);
	assert_errno(read(server, bytes, 2), EAGAIN);
}

static void a_close_after_the_last_read_is_no_reset(void **state)
{
	char bytes[8];
	deliver("bye");
	assert_int_equal(ANSWERED(read(server, bytes, sizeof bytes)), 3);
	assert_ok(dup2(poller, server));
	assert_int_equal(read(client, bytes, sizeof bytes), 0);
}

static void controls_take_effect_in_order(void **state)
{
	assert_errno(ANSWERED(control(EPOLL_CTL_ADD, server, EPOLLIN)), EEXIST);
	assert_int_equal(ANSWERED(control(EPOLL_CTL_DEL, server, 0)), 0);
	assert_errno(ANSWERED(control(EPOLL_CTL_MOD, server, EPOLLIN)), ENOENT);
	assert_int_equal(ANSWERED(control(EPOLL_CTL_ADD, server, EPOLLIN)), 0);
	assert_int_equal(ANSWERED(control(EPOLL_CTL_MOD, server, EPOLLOUT)), 0);
	assert_int_equal(polled(0), EPOLLOUT);
	for (int i = 0; i < 5 * OUTBOX_SIZE + 1; i++)
		assert_ok(control(i % 2 ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, server, EPOLLOUT));
	assert_int_equal(polled(0), 0);
	assert_int_equal(ANSWERED(control(EPOLL_CTL_ADD, server, EPOLLPRI)), 0);
	char path[64];
	snprintf(path, sizeof path, "/proc/self/fdinfo/%d", poller);
	assert_non_null(strstr(read_file(path), "events:       1a"));
}

static void remove_server(void)
{
	assert_ok(control(EPOLL_CTL_DEL, server, 0));
}

static void a_childs_control_counts_too(void **state)
{
	assert_in_child(remove_server);
	assert_int_equal(polled(0), 0);
	assert_ok(control(EPOLL_CTL_ADD, server, EPOLLOUT));
	assert_int_equal(polled(0), EPOLLOUT);
}

enum { ROUNDS = 2000, BURST = 16, BURSTS = 20 };
static _Atomic int rounds_heard;

static void *hear_each_round(void *unused)
{
	for (int i = 0; i < ROUNDS; i++) {
		assert_int_equal(polled(-1), EPOLLOUT);
		rounds_heard++;
		syscall(SYS_futex, &rounds_heard, FUTEX_WAKE_PRIVATE, 1);
	}
	return NULL;
}

static void a_control_wakes_a_thread_that_waits(void **state)
{
	pthread_t thread;
	assert_int_equal(pthread_create(&thread, NULL, hear_each_round, NULL), 0);
	for (int i = 0; i < ROUNDS; i++) {
		assert_ok(control(EPOLL_CTL_MOD, server, EPOLLOUT | EPOLLONESHOT));
		while (rounds_heard == i) // a wait that does not cross
			syscall(SYS_futex, &rounds_heard, FUTEX_WAIT_PRIVATE, i, NULL);
	}
	assert_int_equal(pthread_join(thread, NULL), 0);
}

static _Atomic uint64_t sum_read;

static void *read_to_the_end(void *unused)
{
	for (;;) {
		unsigned char bytes[3];
		long count = read(server, bytes, sizeof bytes);
		if (!count)
			return NULL;
		if (count < 0)
			polled(-1);
		for (long i = 0; i < count; i++)
			sum_read += bytes[i];
	}
}

static void threads_read_each_byte_once(void **state)
{
	pthread_t threads[3];
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		assert_int_equal(pthread_create(&threads[i], NULL, read_to_the_end, NULL), 0);
	uint64_t sum = 0;
	for (int i = 0; i < ROUNDS; i++) {
		unsigned char bytes[8];
		memset(bytes, i % 251, sizeof bytes);
		sum += sizeof bytes * bytes[0];
		assert_int_equal(write(client, bytes, sizeof bytes), sizeof bytes);
	}
	assert_ok(shutdown(client, SHUT_WR));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		assert_int_equal(pthread_join(threads[i], NULL), 0);
	assert_int_equal(sum_read, sum);
}

// A child and its parent pass word through these, with no syscall.
static _Atomic int *done, *checked;

// The child spins, so it must not outlive a parent that fails.
static pid_t start_sharing_counts(void (*body)(void))
{
	done = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	checked = done + 1;
	pid_t parent = getpid(), child = fork_child();
	if (child)
		return child;
	assert_ok(prctl(PR_SET_PDEATHSIG, SIGKILL));
	if (getppid() == parent)
		body();
	_exit(0);
}

static void send_then_compute(void)
{
	assert_ok(fcntl(client, F_GETFL)); // so that its stub gets the descriptors
	while (!*checked)
		sched_yield();
	for (int i = 1; i <= BURSTS * BURST; i++) {
		assert_int_equal(write(client, "x", 1), 1);
		*done = i;
		while (i % BURST == 0 && *checked != i)
			continue;
	}
}

static void a_send_has_arrived_when_it_returns(void **state)
{
	int late = 0;
	assert_ok(fcntl(server, F_SETFL, 0));
	pid_t child = start_sharing_counts(send_then_compute);
	assert_ok(close(client));
	*checked = -1;
	for (int i = BURST; i <= BURSTS * BURST; i += BURST) {
		char bytes[BURST];
		while (*done != i)
			sched_yield();
		late += ioctl_count(server, FIONREAD) != BURST;
		assert_int_equal(recv(server, bytes, BURST, MSG_WAITALL), BURST);
		set_option(server, IPPROTO_TCP, TCP_QUICKACK, 1); // for the congestion window
		*checked = i;
	}
	// A busy Linux may leave a delivery to ksoftirqd.
	assert_in_range(late, 0, fast_path_is_on() ? 0 : BURSTS / 2);
	assert_exits(child, 0);
}

static long unread_by_proc(int port)
{
	FILE *table = fopen("/proc/net/tcp", "r");
	long found = -1;
	for (char line[256]; fgets(line, sizeof line, table);) {
		unsigned local, state, unread;
		// NOLINTNEXTLINE(cert-err34-c)
		if (sscanf(line, "%*d: %*x:%x %*x:%*x %x %*x:%x", &local, &state, &unread) == 3 &&
		    local == (unsigned)port && state == TCP_ESTABLISHED)
			found = unread;
	}
	assert_ok(fclose(table));
	return found;
}

static long unread_by_diag(int port)
{
	struct {
		struct nlmsghdr header;
		struct inet_diag_req_v2 body;
	} request = { { sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP },
		      { AF_INET, IPPROTO_TCP, .idiag_states = 1 << TCP_ESTABLISHED } };
	static struct nlmsghdr reply[2048];
	int fd = (int)assert_ok(socket(AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG));
	assert_ok(write(fd, &request, sizeof request));
	for (long len; (len = assert_ok(read(fd, reply, sizeof reply)));)
		for (struct nlmsghdr *at = reply; NLMSG_OK(at, len); at = NLMSG_NEXT(at, len)) {
			const struct inet_diag_msg *info = NLMSG_DATA(at);
			if (at->nlmsg_type != SOCK_DIAG_BY_FAMILY)
				return -1;
			if (ntohs(info->id.idiag_sport) == port)
				return info->idiag_rqueue;
		}
	return -1;
}

static long (*unread_by)(int port);

static void look_at_the_list(void)
{
	int port = ntohs(port_of(server));
	assert_ok(close(server));
	assert_ok(close(poller));
	*checked = 1;
	while (!*done)
		sched_yield();
	long unread = unread_by(port);
	*checked = 2;
	assert_int_equal(unread, 4);
}

static void read_while_a_child_looks(void)
{
	pid_t child = start_sharing_counts(look_at_the_list);
	while (*checked != 1)
		sched_yield();
	deliver("abcdef");
	uint64_t before = calls_answered_when_cool();
	long count = read(server, (char[2]){ 0 }, 2);
	bool was_answered = calls_answered() != before;
	*done = 1;
	while (*checked != 2)
		continue;
	assert_exits(child, 0);
	assert_int_equal(count, 2);
	assert_true(was_answered || !fast_path_is_on());
}

static void proc_leaves_out_what_was_read(void **state)
{
	unread_by = unread_by_proc;
	read_while_a_child_looks();
}

static void netlink_leaves_out_what_was_read(void **state)
{
	if (unread_by_diag(ntohs(port_of(server))) < 0)
		skip_because("this kernel does not list TCP sockets by netlink");
	unread_by = unread_by_diag;
	read_while_a_child_looks();
}

static void a_socket_blocks_as_it_was_last_told(void **state)
{
	assert_int_equal(ANSWERED(fcntl(server, F_GETFL)), O_RDWR | O_NONBLOCK);
	assert_int_equal(ANSWERED(fcntl(server, F_SETFL, 0)), 0);
	assert_int_equal(fcntl((int)assert_ok(dup(server)), F_GETFL), O_RDWR);
	int fresh = socket_for("127.0.0.1", SOCK_DGRAM);
	assert_int_equal(ANSWERED(ioctl(fresh, FIONBIO, &(int){ 1 })), 0);
	assert_errno(read(fresh, &(char){ 0 }, 1), EAGAIN);
}

#define CONNECTED(test) cmocka_unit_test_setup_teardown(test, connect_pair, close_all)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CONNECTED(data_comes_with_the_event),
		CONNECTED(an_arrival_is_seen_at_once),
		CONNECTED(what_was_read_is_gone_for_everyone),
		CONNECTED(a_close_after_the_last_read_is_no_reset),
		CONNECTED(controls_take_effect_in_order),
		CONNECTED(a_childs_control_counts_too),
		CONNECTED(a_control_wakes_a_thread_that_waits),
		CONNECTED(threads_read_each_byte_once),
		CONNECTED(a_send_has_arrived_when_it_returns),
		CONNECTED(proc_leaves_out_what_was_read),
		CONNECTED(netlink_leaves_out_what_was_read),
		CONNECTED(a_socket_blocks_as_it_was_last_told),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

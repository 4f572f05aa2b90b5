#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/un.h>

#include "tests/support/sockets.h"

static int ends[2];

static void make_pair(int type)
{
	assert_ok(socketpair(AF_UNIX, type, 0, ends));
}

// A leading '@' makes the name abstract.
static int with_name(int (*call)(int, const struct sockaddr *, socklen_t), int fd, const char *name)
{
	struct sockaddr_un address = { AF_UNIX };
	memcpy(address.sun_path, name, strlen(name));
	if (*name == '@')
		address.sun_path[0] = '\0';
	return call(fd, (struct sockaddr *)&address, sizeof(sa_family_t) + strlen(name));
}

static int bind_name(int fd, const struct sockaddr *address, socklen_t len)
{
	return bind(fd, address, len);
}

static int connect_name(int fd, const struct sockaddr *address, socklen_t len)
{
	return connect(fd, address, len);
}

static int bound_socket(int type, const char *name)
{
	int fd = assert_ok(socket(AF_UNIX, type, 0));
	assert_ok(with_name(bind_name, fd, name));
	return fd;
}

static int connected_socket(int type, const char *name)
{
	int fd = assert_ok(socket(AF_UNIX, type, 0));
	assert_ok(with_name(connect_name, fd, name));
	return fd;
}

static void a_datagram_is_read_before_its_receiver_refuses_it(void **state)
{
	int ends[2];
	assert_ok(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
	assert_ok(shutdown(ends[1], SHUT_RDWR));
	assert_errno(syscall(SYS_write, ends[0], 8L, 100), EFAULT);
	assert_errno(send(ends[0], "x", 1, MSG_NOSIGNAL), EPIPE);
	assert_ok(shutdown(ends[0], SHUT_WR));
	assert_errno(syscall(SYS_sendto, ends[0], 8L, 100, MSG_NOSIGNAL, NULL, 0), EPIPE);
	close(ends[0]);
	close(ends[1]);
}

static void creation_checks_its_arguments(void **state)
{
	assert_errno(socket(AF_UNIX, SOCK_STREAM | 0x100, 0), EINVAL);
	assert_errno(socket(AF_UNIX, SOCK_RDM, 0), ESOCKTNOSUPPORT);
	assert_errno(socket(AF_UNIX, SOCK_STREAM, 6), EPROTONOSUPPORT);
	assert_errno(socket(0, SOCK_STREAM, 0), EAFNOSUPPORT);
	assert_errno(syscall(SYS_socketpair, AF_UNIX, SOCK_STREAM, 0, 8L), EFAULT);
	int fd = assert_ok(socket(AF_UNIX, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
	assert_int_equal(get_option(fd, SOL_SOCKET, SO_TYPE), SOCK_DGRAM);
	assert_int_equal(get_option(fd, SOL_SOCKET, SO_DOMAIN), AF_UNIX);
	assert_int_equal(fcntl(fd, F_GETFL), O_RDWR | O_NONBLOCK);
	assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
	struct stat status;
	assert_ok(fstat(fd, &status));
	assert_int_equal(status.st_mode, S_IFSOCK | 0777);
	assert_errno(listen(assert_ok(open("/dev/null", O_RDONLY)), 1), ENOTSOCK);
}

static void stream_keeps_every_byte(void **state)
{
	make_pair(SOCK_STREAM);
	assert_stream_is_faithful(ends[0], ends[1], 8 << 20);
}

static void stream_joins_writes_and_peeks(void **state)
{
	make_pair(SOCK_STREAM);
	send_text(ends[0], "one");
	send_text(ends[0], "two");
	assert_int_equal(ioctl_count(ends[1], FIONREAD), 6);
	assert_string_equal(receive_text(ends[1], MSG_PEEK), "onetwo");
	assert_string_equal(receive_text(ends[1], 0), "onetwo");
	assert_errno(recv(ends[1], &(char){ 0 }, 1, MSG_DONTWAIT), EAGAIN);
}

static void waitall_waits_for_the_rest(void **state)
{
	make_pair(SOCK_STREAM);
	send_text(ends[0], "ab");
	pid_t child = fork_child();
	if (!child) {
		sleep_ms(20);
		send_text(ends[0], "cd");
		_exit(0);
	}
	char got[4];
	assert_int_equal(recv(ends[1], got, sizeof got, MSG_WAITALL), 4);
	assert_exits(child, 0);
}

static void only_a_read_that_waits_for_more_uses_up_a_reset(void **state)
{
	char got[4];
	for (int waits = 0; waits < 2; waits++) {
		make_pair(SOCK_STREAM);
		send_text(ends[0], "ab");
		send_text(ends[1], "unread");
		assert_ok(close(ends[0]));
		assert_int_equal(recv(ends[1], got, sizeof got, waits ? MSG_WAITALL : 0), 2);
		assert_int_equal(get_option(ends[1], SOL_SOCKET, SO_ERROR), waits ? 0 : ECONNRESET);
	}
}

static void records_keep_their_bounds(void **state)
{
	for (int type = SOCK_DGRAM; type <= SOCK_SEQPACKET; type += SOCK_SEQPACKET - SOCK_DGRAM) {
		make_pair(type);
		send_text(ends[0], "first");
		send_text(ends[0], "");
		send_text(ends[0], "third");
		char two[2];
		assert_int_equal(recv(ends[1], two, sizeof two, MSG_TRUNC), 5);
		assert_string_equal(receive_text(ends[1], 0), "");
		assert_string_equal(receive_text(ends[1], 0), "third");
		static char huge[1 << 20];
		assert_errno(send(ends[0], huge, sizeof huge, 0), EMSGSIZE);
	}
}

static void write_to_closed_peer(void)
{
	make_pair(SOCK_STREAM);
	close(ends[1]);
	assert_errno(send(ends[0], "x", 1, MSG_NOSIGNAL), EPIPE);
	send(ends[0], "x", 1, 0);
}

static void closing_tells_the_peer(void **state)
{
	make_pair(SOCK_STREAM);
	assert_ok(shutdown(ends[0], SHUT_WR));
	assert_int_equal(events_of(ends[1], 0), POLLIN | POLLOUT | POLLRDHUP);
	assert_string_equal(receive_text(ends[1], 0), "");
	send_text(ends[1], "unread");
	close(ends[0]);
	assert_int_equal(events_of(ends[1], 0), POLLIN | POLLOUT | POLLRDHUP | POLLHUP | POLLERR);
	assert_errno(recv(ends[1], &(char){ 0 }, 1, 0), ECONNRESET);
	assert_string_equal(receive_text(ends[1], 0), "");
	assert_killed(start_child(write_to_closed_peer), SIGPIPE);
}

static void full_buffer_blocks_until_the_timeout(void **state)
{
	make_pair(SOCK_STREAM);
	static char block[4096];
	while (send(ends[0], block, sizeof block, MSG_DONTWAIT) > 0)
		continue;
	assert_int_equal(events_of(ends[0], 0), 0);
	struct timeval brief = { 0, 20000 };
	assert_ok(setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &brief, sizeof brief));
	assert_ok(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &brief, sizeof brief));
	assert_errno(send(ends[0], block, 1, 0), EAGAIN);
	assert_errno(write(ends[0], block, 1), EAGAIN);
	assert_errno(recv(ends[0], block, 1, 0), EAGAIN);
	assert_errno(read(ends[0], block, 1), EAGAIN);
	while (recv(ends[1], block, sizeof block, MSG_DONTWAIT) > 0)
		continue;
	assert_int_equal(events_of(ends[0], 0), POLLOUT);
}

static void path_names_a_listener(void **state)
{
	int listener = bound_socket(SOCK_STREAM, "socket");
	int other = assert_ok(socket(AF_UNIX, SOCK_STREAM, 0));
	assert_errno(with_name(bind_name, other, "socket"), EADDRINUSE);
	assert_errno(with_name(bind_name, listener, "second"), EINVAL);
	assert_errno(with_name(connect_name, other, "second"), ENOENT);
	assert_errno(with_name(connect_name, other, "socket"), ECONNREFUSED);
	assert_ok(listen(listener, 4));
	assert_errno(with_name(connect_name, socket(AF_UNIX, SOCK_DGRAM, 0), "socket"), EPROTOTYPE);
	assert_ok(link("socket", "alias"));
	assert_ok(unlink("socket"));
	int client = connected_socket(SOCK_STREAM, "alias");
	struct sockaddr_un name;
	socklen_t len = sizeof name;
	assert_ok(getpeername(client, (struct sockaddr *)&name, &len));
	assert_int_equal(len, sizeof(sa_family_t) + sizeof "socket");
	assert_string_equal(name.sun_path, "socket");
	int server = assert_ok(accept4(listener, (struct sockaddr *)&name, &len, SOCK_CLOEXEC));
	assert_int_equal(len, sizeof(sa_family_t));
	send_text(client, "hello");
	assert_string_equal(receive_text(server, 0), "hello");
	close(listener);
	assert_errno(with_name(connect_name, other, "alias"), ECONNREFUSED);
	close_all(state);
}

static void a_node_takes_the_mode_of_its_socket(void **state)
{
	int fd = (int)assert_ok(socket(AF_UNIX, SOCK_DGRAM, 0));
	struct sockaddr_un name = { AF_UNIX, "private" };
	struct stat status;
	assert_ok(fchmod(fd, 0600));
	assert_ok(bind(fd, (void *)&name, sizeof name));
	assert_ok(stat("private", &status));
	assert_int_equal(status.st_mode, S_IFSOCK | 0600);
}

static void backlog_holds_connections_back(void **state)
{
	int listener = assert_ok(socket(AF_UNIX, SOCK_STREAM, 0));
	struct sockaddr_un name = { AF_UNIX };
	assert_ok(bind(listener, (struct sockaddr *)&name, sizeof(sa_family_t)));
	socklen_t len = sizeof name;
	assert_ok(getsockname(listener, (struct sockaddr *)&name, &len));
	assert_int_equal(len, sizeof(sa_family_t) + 6);
	name.sun_path[0] = '@';
	assert_ok(listen(listener, 0));
	connected_socket(SOCK_STREAM, name.sun_path);
	int second = assert_ok(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0));
	assert_errno(with_name(connect_name, second, name.sun_path), EAGAIN);
	assert_ok(accept(listener, NULL, NULL));
	assert_ok(with_name(connect_name, second, name.sun_path));
	close(listener);
	assert_errno(recv(second, &(char){ 0 }, 1, 0), ECONNRESET);
}

static void datagrams_carry_their_source(void **state)
{
	int server = bound_socket(SOCK_DGRAM, "server");
	int client = bound_socket(SOCK_DGRAM, "client");
	assert_errno(send(client, "x", 1, 0), ENOTCONN);
	assert_ok(with_name(connect_name, client, "server"));
	send_text(client, "hello");
	struct envelope e;
	assert_int_equal(receive_envelope(server, &e, 0, 0), 5);
	assert_string_equal(((struct sockaddr_un *)&e.name)->sun_path, "client");
	assert_errno(with_name(connect_name, socket(AF_UNIX, SOCK_DGRAM, 0), "client"), EPERM);
	close(server);
	assert_errno(send(client, "x", 1, 0), ECONNREFUSED);
	assert_errno(send(client, "x", 1, 0), ENOTCONN);
	close_all(state);
}

static void pass_fd(int through, const char *text, int fd)
{
	assert_ok(send_with_control(through, text, SOL_SOCKET, SCM_RIGHTS, &fd, sizeof fd));
}

static void files_pass_and_end_a_read(void **state)
{
	make_pair(SOCK_STREAM);
	int channel[2], received = -1;
	assert_ok(pipe(channel));
	assert_errno(send_with_control(ends[0], "x", SOL_SOCKET, SCM_RIGHTS, &(int){ 999 }, 4),
		     EBADF);
	pass_fd(ends[0], "a", channel[1]);
	pass_fd(ends[0], "b", channel[1]);
	close(channel[1]);
	struct envelope e;
	assert_int_equal(receive_envelope(ends[1], &e, sizeof e.control, MSG_CMSG_CLOEXEC), 1);
	take_control(&e, SOL_SOCKET, SCM_RIGHTS, &received, sizeof received);
	assert_int_equal(fcntl(received, F_GETFD), FD_CLOEXEC);
	close(received);
	assert_int_equal(events_of(channel[0], 0), 0);
	assert_int_equal(receive_envelope(ends[1], &e, 0, 0), 1);
	assert_int_equal(e.header.msg_flags, MSG_CTRUNC);
	assert_int_equal(events_of(channel[0], POLLHUP), POLLHUP);
}

static void cycles_are_collected_and_chains_are_not(void **state)
{
	int canary[2], keeper[2];
	assert_ok(pipe(canary));
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, keeper));
	make_pair(SOCK_STREAM);
	pass_fd(ends[0], "a", canary[1]);
	pass_fd(ends[0], "b", ends[1]);
	pass_fd(keeper[0], "c", ends[1]);
	close(canary[1]);
	close(ends[0]);
	close(ends[1]);
	close(socket(AF_UNIX, SOCK_STREAM, 0));
	assert_int_equal(events_of(canary[0], 0), 0);
	assert_string_equal(receive_text(keeper[1], 0), "c");
	close(keeper[0]);
	assert_int_equal(events_of(canary[0], POLLHUP), POLLHUP);
}

static void credentials_outlive_the_peer(void **state)
{
	int listener = bound_socket(SOCK_SEQPACKET, "socket");
	set_option(listener, SOL_SOCKET, SO_PASSCRED, 1);
	assert_ok(listen(listener, 1));
	pid_t child = fork_child();
	if (!child) {
		send_text(connected_socket(SOCK_SEQPACKET, "socket"), "hello");
		_exit(0);
	}
	assert_exits(child, 0);
	int server = assert_ok(accept(listener, NULL, NULL));
	struct ucred expected = { child, getuid(), getgid() }, peer;
	assert_ok(getsockopt(server, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }));
	assert_memory_equal(&peer, &expected, sizeof peer);
	struct envelope e;
	assert_int_equal(receive_envelope(server, &e, sizeof e.control, 0), 5);
	take_control(&e, SOL_SOCKET, SCM_CREDENTIALS, &peer, sizeof peer);
	assert_memory_equal(&peer, &expected, sizeof peer);
	close_all(state);
}

static void passing_credentials_takes_a_name_even_for_a_failed_connect(void **state)
{
	int fd = (int)assert_ok(socket(AF_UNIX, SOCK_STREAM, 0));
	set_option(fd, SOL_SOCKET, SO_PASSCRED, 1);
	struct sockaddr_un name = { AF_UNIX, "missing" };
	socklen_t len = sizeof name;
	assert_errno(connect(fd, (void *)&name, len), ENOENT);
	assert_ok(getsockname(fd, (void *)&name, &len));
	assert_int_equal(len, sizeof name.sun_family + 6);
}

static void claim_to_be_root(void)
{
	if (getuid() == 0)
		assert_ok(setuid(1000));
	struct ucred claim = { getpid(), getuid(), getgid() };
	assert_ok(
		send_with_control(ends[0], "x", SOL_SOCKET, SCM_CREDENTIALS, &claim, sizeof claim));
	claim.uid = 0;
	assert_errno(
		send_with_control(ends[0], "x", SOL_SOCKET, SCM_CREDENTIALS, &claim, sizeof claim),
		EPERM);
}

static void credentials_cannot_be_made_up(void **state)
{
	make_pair(SOCK_DGRAM);
	assert_in_child(claim_to_be_root);
}

static void several_messages_move_in_one_call(void **state)
{
	make_pair(SOCK_DGRAM);
	char text[3][4] = { "a", "bc" };
	struct iovec vectors[] = { { text[0], 1 }, { text[1], 2 }, { text[2], 3 } };
	struct mmsghdr entries[3];
	for (int i = 0; i < 3; i++)
		entries[i] = (struct mmsghdr){ { .msg_iov = &vectors[i], .msg_iovlen = 1 } };
	assert_int_equal(sendmmsg(ends[0], entries, 2, 0), 2);
	memset(text, 0, sizeof text);
	assert_int_equal(recvmmsg(ends[1], entries, 3, MSG_WAITFORONE, NULL), 2);
	assert_int_equal(entries[1].msg_len, 2);
	assert_string_equal(text[1], "bc");
}

static void a_peers_pidfd_that_cannot_be_told_is_not_opened(void **state)
{
	enum { PEERPIDFD = 77 };
	int ends[2], pidfd;
	socklen_t len = sizeof pidfd;
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	if (getsockopt(ends[0], SOL_SOCKET, PEERPIDFD, &pidfd, &len) < 0 && errno == ENOPROTOOPT)
		skip_because("needs Linux 6.5");
	assert_int_equal(fcntl(pidfd, F_GETFD), FD_CLOEXEC);
	assert_ok(close(pidfd));
	assert_errno(getsockopt(ends[0], SOL_SOCKET, PEERPIDFD, (void *)8, &len), EFAULT);
	assert_errno(fcntl(pidfd, F_GETFD), EBADF);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(creation_checks_its_arguments),
		TEST(a_datagram_is_read_before_its_receiver_refuses_it),
		TEST(stream_keeps_every_byte),
		TEST(stream_joins_writes_and_peeks),
		TEST(waitall_waits_for_the_rest),
		TEST(only_a_read_that_waits_for_more_uses_up_a_reset),
		TEST(records_keep_their_bounds),
		TEST(closing_tells_the_peer),
		TEST(full_buffer_blocks_until_the_timeout),
		TEST_ON_EACH_FS(path_names_a_listener),
		TEST_ON_EACH_FS(a_node_takes_the_mode_of_its_socket),
		TEST(backlog_holds_connections_back),
		TEST_IN_TMP(datagrams_carry_their_source),
		TEST(files_pass_and_end_a_read),
		TEST(cycles_are_collected_and_chains_are_not),
		TEST_IN_TMP(credentials_outlive_the_peer),
		TEST_IN_TMP(passing_credentials_takes_a_name_even_for_a_failed_connect),
		TEST(credentials_cannot_be_made_up),
		TEST(several_messages_move_in_one_call),
		cmocka_unit_test(a_peers_pidfd_that_cannot_be_told_is_not_opened),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

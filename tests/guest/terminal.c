// Pseudoterminals: the line discipline, and job control.
#include <asm/termbits.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include "tests/support/timing.h"

static int master, slave;

static int open_pair(void **state)
{
	master = (int)assert_ok(posix_openpt(O_RDWR | O_NOCTTY));
	assert_ok(unlockpt(master));
	slave = (int)assert_ok(open(ptsname(master), O_RDWR | O_NOCTTY));
	return 0;
}

static int close_pair(void **state)
{
	close(master);
	close(slave);
	return 0;
}

static struct termios2 modes_now(void)
{
	struct termios2 modes;
	assert_ok(ioctl(slave, TCGETS2, &modes));
	return modes;
}

static void toggle(tcflag_t input, tcflag_t output, tcflag_t local)
{
	struct termios2 modes = modes_now();
	modes.c_iflag ^= input;
	modes.c_oflag ^= output;
	modes.c_lflag ^= local;
	assert_ok(ioctl(slave, TCSETS2, &modes));
}

static void set_timing(cc_t least, cc_t deciseconds)
{
	struct termios2 modes = modes_now();
	modes.c_lflag &= ~(ICANON | ECHO);
	modes.c_cc[VMIN] = least;
	modes.c_cc[VTIME] = deciseconds;
	assert_ok(ioctl(slave, TCSETS2, &modes));
}

// Linux passes data on in the background, so it may come in pieces.
static void expect_all(int fd, const char *text)
{
	char got[256] = "";
	for (size_t len = 0; len < strlen(text);) {
		await(fd, POLLIN);
		len += (size_t)assert_ok(read(fd, got + len, sizeof got - 1 - len));
	}
	assert_string_equal(got, text);
}

static void a_terminal_has_a_name_while_its_master_is_open(void **state)
{
	char name[64];
	assert_int_equal(ttyname_r(slave, name, sizeof name), 0);
	assert_string_equal(name, ptsname(master));
	struct stat status;
	assert_ok(stat(name, &status));
	assert_int_equal(major(status.st_rdev), 136);
	assert_int_equal(status.st_uid, geteuid());
	assert_ok(ioctl(master, TIOCSPTLCK, &(int){ 1 }));
	assert_errno(open(name, O_RDWR | O_NOCTTY), EIO);
	assert_ok(unlockpt(master));
	int peer = (int)assert_ok(ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY));
	assert_string_equal(ttyname(peer), name);
	close(peer);
	close(master);
	assert_errno(stat(name, &status), ENOENT);
}

static void modes_come_in_three_layouts(void **state)
{
	struct termios2 modes = modes_now();
	assert_int_equal(modes.c_iflag, ICRNL | IXON);
	assert_int_equal(modes.c_cflag, B38400 | CS8 | CREAD);
	assert_int_equal(modes.c_ospeed, 38400);
	modes.c_cflag = BOTHER | CS7 | PARENB;
	modes.c_ospeed = 12345;
	assert_ok(ioctl(master, TCSETSW2, &modes));
	assert_int_equal(modes_now().c_ispeed, 12345);
	struct termios plain;
	assert_ok(ioctl(slave, TCGETS, &plain));
	assert_int_equal(plain.c_cflag, BOTHER | CS8 | CREAD);
	struct termio brief;
	assert_ok(ioctl(slave, TCGETA, &brief));
	brief.c_cflag = B115200;
	assert_ok(ioctl(slave, TCSETAF, &brief));
	assert_int_equal(modes_now().c_ospeed, 115200);
	assert_int_equal(modes_now().c_lflag, modes.c_lflag);
}

static void lines_are_edited_and_echoed(void **state)
{
	static const struct {
		tcflag_t input, output, local; // toggled from the defaults
		const char *keys, *line, *echo;
	} cases[] = {
		{ 0, 0, 0, "ab\177c\r", "ac\n", "ab\b \bc\r\n" },
		{ 0, 0, 0, "\177a\025b\n", "b\n", "a\b \bb\r\n" },
		{ 0, 0, 0, "a b. \027\n", "a \n", "a b. \b \b\b \b\b \b\r\n" },
		{ 0, 0, 0, "\001\177\n", "\n", "^A\b \b\b \b\r\n" },
		{ 0, 0, 0, "abc\t\177\n", "abc\n", "abc\t\b\b\b\b\b\r\n" },
		{ 0, 0, 0, "\026\003\026\n\n", "\003\n\n", "^\b^C^\b^J\r\n" },
		{ 0, 0, 0, "ab\022\n", "ab\n", "ab^R\r\nab\r\n" },
		{ IUTF8, 0, 0, "a\303\251\177\n", "a\n", "a\303\251\b \b\r\n" },
		{ ICRNL, 0, 0, "a\r\n", "a\r\n", "a^M\r\n" },
		{ IGNCR | ISTRIP, 0, 0, "\341\r\n", "a\n", "a\r\n" },
		{ IUCLC, OLCUC, 0, "aB\n", "ab\n", "AB\r\n" },
		{ PARMRK, 0, 0, "\377\n", "\377\377\n", "\377\r\n" },
		{ 0, XTABS, 0, "abc\t\n", "abc\t\n", "abc     \r\n" },
		{ 0, 0, ECHOKE, "ab\025c\n", "c\n", "ab^U\r\nc\r\n" },
		{ 0, 0, ECHOE, "ab\177\n", "a\n", "ab^?\r\n" },
		{ 0, 0, ECHOPRT, "abc\177\177d\n", "ad\n", "abc\\cb/d\r\n" },
		{ 0, 0, ECHO | ECHONL, "secret\n", "secret\n", "\r\n" },
		{ 0, 0, ISIG, "\003\n", "\003\n", "^C\r\n" },
		{ 0, 0, NOFLSH, "a\003b\n", "ab\n", "a^Cb\r\n" },
		{ 0, 0, IEXTEN, "a\027\n", "a\027\n", "a^W\r\n" },
		{ 0, 0, ICANON, "a\177\r\n", "a\177\n\n", "a^?\r\n^J" },
		{ 0, 0, 0, "ab\004", "ab", "ab" },
	};
	for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
		toggle(cases[i].input, cases[i].output, cases[i].local);
		put_text(master, cases[i].keys);
		expect_all(master, cases[i].echo);
		expect_all(slave, cases[i].line);
		toggle(cases[i].input, cases[i].output, cases[i].local);
	}
}

static void a_read_gives_one_line(void **state)
{
	put_text(master, "one\n\004two\nrest");
	expect_all(master, "one\r\ntwo\r\nrest");
	int unread;
	assert_ok(ioctl(slave, FIONREAD, &unread));
	assert_int_equal(unread, 8);
	expect_text(slave, "one\n");
	expect_text(slave, "");
	expect_text(slave, "two\n");
	assert_int_equal(ready_now(slave), POLLOUT);
	toggle(0, 0, ICANON);
	expect_text(slave, "rest");
}

static void a_long_line_is_cut(void **state)
{
	static char line[5001];
	toggle(0, 0, ECHO);
	memset(line, 'x', sizeof line - 1);
	put_text(master, line);
	put_text(master, "\n");
	assert_int_equal(read(slave, line, sizeof line), 4096);
	assert_int_equal(line[4095], '\n');
}

static void output_is_translated(void **state)
{
	put_text(slave, "a\n\r");
	expect_all(master, "a\r\n\r");
	toggle(0, ONOCR | OCRNL, 0);
	put_text(slave, "\rb\r");
	expect_all(master, "b\n");
	toggle(0, OPOST, 0);
	put_text(slave, "c\n");
	expect_all(master, "c\n");
}

static void min_and_time_end_a_read(void **state)
{
	set_timing(0, 0);
	expect_text(slave, "");
	set_timing(0, 1);
	int64_t start = now_on(CLOCK_MONOTONIC);
	expect_text(slave, "");
	assert_true(now_on(CLOCK_MONOTONIC) >= start + 90 * MS);
	set_timing(3, 1);
	put_text(master, "a");
	expect_text(slave, "a");
	set_timing(3, 0);
	put_text(master, "ab");
	assert_int_equal(ready_now(slave), POLLOUT);
	put_text(master, "c");
	expect_text(slave, "abc");
}

static void much_data_passes_both_ways(void **state)
{
	static char data[200000];
	set_timing(1, 0);
	const int ends[] = { master, slave };
	for (int from = 0; from < 2; from++) {
		for (size_t i = 0; i < sizeof data; i++)
			data[i] = (char)('a' + i % 23);
		pid_t child = fork_child();
		if (!child)
			_exit(write(ends[from], data, sizeof data) != sizeof data);
		char got[3000];
		for (size_t at = 0, len; at < sizeof data; at += len) {
			len = (size_t)assert_ok(read(ends[!from], got, sizeof got));
			assert_memory_equal(got, data + at, len);
		}
		assert_exits(child, 0);
	}
}

static void expect_status(int status)
{
	await(master, POLLPRI);
	expect_text(master, (char[]){ (char)status, 0 });
}

static void packet_mode_reports_flow_and_flushes(void **state)
{
	assert_ok(fcntl(slave, F_SETFL, O_NONBLOCK));
	assert_ok(ioctl(master, TIOCPKT, &(int){ 1 }));
	put_text(master, "\023");
	expect_status(TIOCPKT_STOP);
	assert_errno(write(slave, "x", 1), EAGAIN);
	put_text(master, "\021");
	expect_status(TIOCPKT_START);
	assert_ok(ioctl(slave, TCXONC, TCOOFF));
	assert_int_equal(ready_now(slave), 0);
	assert_ok(ioctl(slave, TCXONC, TCOON));
	assert_ok(ioctl(slave, TCFLSH, TCIFLUSH));
	expect_status(TIOCPKT_START | TIOCPKT_FLUSHREAD);
	put_text(slave, "x");
	char got[4];
	assert_int_equal(read(master, got, sizeof got), 2);
	assert_memory_equal(got, "\0x", 2);
}

static void each_side_sees_the_other_close(void **state)
{
	put_text(slave, "bye");
	close(slave);
	expect_all(master, "bye");
	assert_errno(read(master, (char[1]){ 0 }, 1), EIO);
	assert_int_equal(ready_now(master), POLLOUT | POLLHUP);
	slave = (int)assert_ok(open(ptsname(master), O_RDWR | O_NOCTTY));
	assert_int_equal(ready_now(master), POLLOUT);
	close(master);
	assert_int_equal(ready_now(slave), POLLIN | POLLOUT | POLLERR | POLLHUP);
	expect_text(slave, "");
	assert_errno(write(slave, "x", 1), EIO);
	assert_false(isatty(slave));
}

static void become_leader(void)
{
	assert_ok(setsid());
	assert_ok(ioctl(slave, TIOCSCTTY, 0));
}

static void take_and_leave_the_terminal(void)
{
	assert_errno(ioctl(slave, TIOCSCTTY, 0), EPERM);
	assert_ok(setsid());
	assert_errno(open("/dev/tty", O_RDWR), ENXIO);
	assert_errno(tcgetpgrp(slave), ENOTTY);
	assert_ok(open(ptsname(master), O_RDWR));
	pid_t session;
	assert_ok(ioctl(master, TIOCGSID, &session));
	assert_int_equal(session, getpid());
	put_text((int)assert_ok(open("/dev/tty", O_RDWR)), "own");
	expect_all(master, "own");

	struct stat status;
	char expected[64];
	assert_ok(fstat(slave, &status));
	assert_ok(snprintf(expected, sizeof expected, " %d %lu %d ", session, status.st_rdev,
			   session));
	assert_non_null(strstr(read_file("/proc/self/stat"), expected));

	sigset_t set = block_signal(SIGHUP);
	assert_ok(ioctl(slave, TIOCNOTTY));
	assert_int_equal(sigwaitinfo(&set, NULL), SIGHUP);
	assert_errno(open("/dev/tty", O_RDWR), ENXIO);
}

static void a_session_leader_gains_and_loses_control(void **state)
{
	assert_in_child(take_and_leave_the_terminal);
}

static void take_terminal_signals(void)
{
	become_leader();
	static const struct {
		const char *key;
		int signal;
	} keys[] = { { "\003", SIGINT }, { "\034", SIGQUIT }, { "\032", SIGTSTP } };
	for (size_t i = 0; i < sizeof keys / sizeof keys[0]; i++) {
		sigset_t set = block_signal(keys[i].signal);
		put_text(master, "flushed");
		put_text(master, keys[i].key);
		assert_int_equal(sigwaitinfo(&set, NULL), keys[i].signal);
	}
	put_text(master, "kept\n");
	expect_text(slave, "kept\n");
	sigset_t set = block_signal(SIGWINCH);
	struct winsize size = { 24, 80 };
	assert_ok(ioctl(master, TIOCSWINSZ, &size));
	assert_int_equal(sigwaitinfo(&set, NULL), SIGWINCH);
	assert_ok(ioctl(master, TIOCSWINSZ, &size));
	assert_errno(sigtimedwait(&set, NULL, &(struct timespec){ 0 }), EAGAIN);
	assert_ok(ioctl(slave, TIOCGWINSZ, memset(&size, 0, sizeof size)));
	assert_int_equal(size.ws_col, 80);
}

static void keys_and_resizes_signal_the_foreground(void **state)
{
	assert_in_child(take_terminal_signals);
}

static void read_in_background(void)
{
	assert_ok(setpgid(0, 0));
	expect_text(slave, "mine\n");
}

static void write_in_background(void)
{
	assert_ok(setpgid(0, 0));
	block_signal(SIGTTIN);
	assert_errno(read(slave, (char[1]){ 0 }, 1), EIO);
	put_text(slave, "free");
	toggle(0, 0, TOSTOP);
}

static void bring_to_foreground(pid_t job, int stopped_by)
{
	int status;
	assert_ok(waitpid(job, &status, WUNTRACED));
	assert_int_equal(status, W_STOPCODE(stopped_by));
	sigset_t set = block_signal(SIGTTOU);
	assert_ok(tcsetpgrp(slave, job));
	assert_ok(sigprocmask(SIG_UNBLOCK, &set, NULL));
	assert_ok(kill(job, SIGCONT));
	assert_exits(job, 0);
}

static void act_as_a_shell(void)
{
	become_leader();
	put_text(master, "mine\n");
	assert_errno(tcsetpgrp(slave, getppid()), EPERM);
	bring_to_foreground(start_child(read_in_background), SIGTTIN);
	bring_to_foreground(start_child(write_in_background), SIGTTOU);
	// Now the shell is in the background, and its group is orphaned.
	assert_errno(write(slave, "x", 1), EIO);
	block_signal(SIGTTOU);
	assert_ok(tcsetpgrp(slave, getpid()));
	put_text(slave, "x");
}

static void background_jobs_are_stopped(void **state)
{
	assert_in_child(act_as_a_shell);
}

// The leader starts a foreground job, which holds `alive` open until a signal ends it.
static pid_t start_session(int alive[2], void (*then)(void))
{
	assert_ok(pipe(alive));
	pid_t leader = fork_child();
	if (leader) {
		close(alive[1]);
		expect_text(alive[0], "ready");
		return leader;
	}
	close(master);
	become_leader();
	pid_t job = fork_child();
	if (!job)
		_exit((int)sleep(30));
	assert_ok(setpgid(job, job));
	assert_ok(tcsetpgrp(slave, job));
	put_text(alive[1], "ready");
	then();
	_exit(0);
}

static void linger(void)
{
	sleep(30);
}

static void closing_the_master_hangs_up_the_session(void **state)
{
	int alive[2];
	pid_t leader = start_session(alive, linger);
	close(master);
	master = -1;
	assert_killed(leader, SIGHUP);
	await(alive[0], POLLHUP);
	close(alive[0]);
}

static void revoke_terminal(void)
{
	assert_true(signal(SIGHUP, SIG_IGN) != SIG_ERR);
	if (vhangup() == 0)
		assert_errno(write(slave, "x", 1), EIO);
	else
		assert_int_equal(errno, EPERM);
}

static void the_foreground_job_ends_with_the_leader(void **state)
{
	int alive[2];
	assert_exits(start_session(alive, revoke_terminal), 0);
	await(alive[0], POLLHUP);
	close(alive[0]);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, open_pair, close_pair)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_terminal_has_a_name_while_its_master_is_open),
		TEST(modes_come_in_three_layouts),
		TEST(lines_are_edited_and_echoed),
		TEST(a_read_gives_one_line),
		TEST(a_long_line_is_cut),
		TEST(output_is_translated),
		TEST(min_and_time_end_a_read),
		TEST(much_data_passes_both_ways),
		TEST(packet_mode_reports_flow_and_flushes),
		TEST(each_side_sees_the_other_close),
		TEST(a_session_leader_gains_and_loses_control),
		TEST(keys_and_resizes_signal_the_foreground),
		TEST(background_jobs_are_stopped),
		TEST(closing_the_master_hangs_up_the_session),
		TEST(the_foreground_job_ends_with_the_leader),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// A guest that forges its descriptor table, its outbox and its signal actions gains nothing, learns
// nothing and holds no one up. There is nothing to forge on Linux, or under ptrace.

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/support/answered.h"
#include "tests/support/sockets.h"

static void need_a_stub(void)
{
	if (!fast_path_is_on())
		skip_because("no stub answers calls here");
}

static bool is_open(pid_t pid, int fd)
{
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/fdinfo/%d", pid, fd);
	int info = open(path, O_RDONLY);
	bool found = info >= 0 && read(info, path, sizeof path) > 0;
	close(info);
	return found;
}

// Whether the Sentry has it, whatever the stub believes.
static bool is_held(int fd)
{
	return fcntl(fd, F_GETOWN) >= 0;
}

static bool forged_close_works(int fd)
{
	uint64_t word = atomic_exchange(&published->fds[fd].word, FD_FREE);
	published->closed = UINT32_MAX;
	sched_yield();
	if ((word & FD_STATE) == FD_HELD)
		published->fds[fd].word = word | FD_FROZEN;
	return !is_held(fd);
}

static void forge_closes(void)
{
	int ends[2], plain = (int)assert_ok(open("plain", O_RDONLY));
	assert_true(forged_close_works(plain)); // which it had the right to make
	int locked = (int)assert_ok(open("locked", O_RDONLY));
	assert_ok(fcntl(locked, F_SETLK, &(struct flock){ .l_type = F_RDLCK }));
	assert_false(forged_close_works(locked));
	assert_ok(pipe(ends));
	assert_false(forged_close_works(ends[1]));
}

static void a_close_needs_its_right(void **state)
{
	need_a_stub();
	write_file("plain", "text");
	write_file("locked", "text");
	assert_in_child(forge_closes);
}

static void refuse(int nr)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)nr, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	assert_ok(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, code }));
}

static void forge_under_a_filter(void)
{
	int fd = (int)assert_ok(open("plain", O_RDONLY));
	refuse(SYS_close);
	refuse(SYS_rt_sigaction);
	assert_errno(close(fd), EPERM);
	assert_false(forged_close_works(fd));
	struct shared_actions *actions = &own_stub_thread()->slot->answers.actions;
	actions->distinct[SHARED_ACTIONS_MAX - 1] = (struct shared_action){ (uintptr_t)SIG_IGN };
	actions->of[SIGTERM - 1] = SHARED_ACTIONS_MAX - 1;
	kill(getpid(), SIGTERM);
}

static void a_filter_cannot_be_passed(void **state)
{
	need_a_stub();
	write_file("plain", "text");
	assert_killed(start_child(forge_under_a_filter), SIGTERM);
}

static void ignore_sigkill(void)
{
	struct shared_actions *actions = &own_stub_thread()->slot->answers.actions;
	actions->distinct[SHARED_ACTIONS_MAX - 1] = (struct shared_action){ (uintptr_t)SIG_IGN };
	actions->of[SIGKILL - 1] = SHARED_ACTIONS_MAX - 1;
	kill(getpid(), SIGKILL);
}

static void sigkill_keeps_its_action(void **state)
{
	need_a_stub();
	assert_killed(start_child(ignore_sigkill), SIGKILL);
}

static bool can_see(const void *start, size_t len)
{
	static const char rest[] = "he secret"; // so that the program does not hold all of it
	for (const char *at = start; (at = memmem(at, len - (size_t)(at - (char *)start), rest, 9));
	     at++)
		if (at[-1] == 'T')
			return true;
	return false;
}

static bool pages_hold_the_secret(void)
{
	return can_see(published, STUB_PUBLISHED_SIZE) ||
	       can_see(own_stub_thread()->slot, STUB_SLOT_SIZE);
}

static void look_at_every_page(void)
{
	struct stat status;
	assert_ok(fstat((int)assert_ok(open("secret", O_PATH)), &status));
	assert_ok(fstat((int)assert_ok(open("secret", O_WRONLY)), &status));
	assert_false(pages_hold_the_secret()); // though its parent's do
}

static void its_pages_hold_only_what_it_may_read(void **state)
{
	need_a_stub();
	write_file("secret", "The secret");
	assert_ok(chmod("secret", 0600));
	assert_ok(utimensat(AT_FDCWD, "secret", (struct timespec[2]){ { time(NULL) + 1000 } }, 0));
	int fd = (int)assert_ok(open("secret", O_RDONLY));
	assert_true(can_see(published, STUB_PUBLISHED_SIZE));
	assert_ok(close(fd));
	assert_in_child(look_at_every_page);
}

static int client, server, poller;

static void make_streams(void)
{
	int listener = socket_at("127.0.0.1", SOCK_STREAM);
	assert_ok(listen(listener, 1));
	client = socket_for("127.0.0.1", SOCK_STREAM | SOCK_NONBLOCK);
	connect_to(client, "127.0.0.1", port_of(listener));
	server = (int)assert_ok(accept4(listener, NULL, NULL, SOCK_NONBLOCK));
	poller = (int)assert_ok(epoll_create1(0));
	for (int i = 0; i < 16; i++)
		epoll_ctl(poller, EPOLL_CTL_ADD, server, &(struct epoll_event){ EPOLLIN });
}

static void claim_to_have_read_more(void)
{
	make_streams();
	send_text(client, "one");
	assert_int_equal(epoll_wait(poller, &(struct epoll_event){ 0 }, 1, -1), 1);
	send_text(client, "two");
	published->fds[server].word |= (uint64_t)STREAM_COUNT_MASK << FD_POSITION_SHIFT;
	published->streams.were_read = UINT64_MAX;
	events_of(server, POLLIN);
	assert_string_equal(receive_text(server, 0), "two");
}

static void it_drops_no_more_than_it_was_shown(void **state)
{
	need_a_stub();
	assert_in_child(claim_to_have_read_more);
}

static uint64_t any_bits(void)
{
	uint64_t bits = (uint64_t)random() << 33 ^ (uint64_t)random();
	return random() % 2 ? bits : bits % 16;
}

static void *scribble(void *unused)
{
	for (;;) {
		struct descriptor *descriptor = &published->fds[random() % 12];
		descriptor->word ^= random() % 4 ? UINT64_C(1) << random() % 64 : any_bits();
		descriptor->view = any_bits();
		published->closed = (uint32_t)any_bits();
		published->read_hint = (uint32_t)any_bits();
		published->streams.were_read = any_bits();
		published->outbox[random() % OUTBOX_SIZE] = (struct outbox_entry){
			{ (uint32_t)poller, (uint32_t)fd_serial(published->fds[poller].word) },
			{ (uint32_t)(descriptor - published->fds),
			  (uint32_t)fd_serial(descriptor->word) },
			(uint32_t)any_bits(),
			(uint32_t)any_bits(),
		};
		published->streams.written += random() % 8 ? 1 : any_bits();
		if (random() % 4 == 0)
			sched_yield();
	}
	return NULL;
}

static _Atomic unsigned *rounds;

// Every call crosses, so that only the Sentry reads the nonsense.
static void work_while_scribbling(void)
{
	make_streams();
	pthread_t thread;
	assert_int_equal(pthread_create(&thread, NULL, scribble, NULL), 0);
	for (char bytes[8];; ++*rounds) {
		own_stub_thread()->slot->answers.enabled = false;
		int fd = open("plain", O_RDONLY);
		(void)!read(fd, bytes, 2);
		send(client, bytes, sizeof bytes, MSG_DONTWAIT); // O_NONBLOCK is its to forge
		epoll_wait(poller, &(struct epoll_event){ 0 }, 1, 0);
		recv(server, bytes, sizeof bytes, MSG_DONTWAIT);
		close(fd);
		if (*rounds % 16 == 0) // which starts the table afresh
			setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 100, 100 });
	}
}

static void nonsense_holds_no_one_up(void **state)
{
	need_a_stub();
	write_file("plain", "text");
	rounds = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child = start_child(work_while_scribbling);
	int watches = (int)assert_ok(inotify_init1(0));
	for (int i = 0; *rounds < 1000; i++) {
		is_open(child, i % 12);
		assert_ok(inotify_add_watch(watches, "plain", IN_MODIFY));
		assert_int_equal(waitpid(child, NULL, WNOHANG), 0);
	}
	assert_ok(kill(child, SIGKILL));
	assert_killed(child, SIGKILL);
	assert_string_equal(read_file("plain"), "text");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST_IN_TMP(a_close_needs_its_right),
		TEST_IN_TMP(a_filter_cannot_be_passed),
		TEST_IN_TMP(sigkill_keeps_its_action),
		TEST_IN_TMP(its_pages_hold_only_what_it_may_read),
		TEST_IN_TMP(it_drops_no_more_than_it_was_shown),
		TEST_IN_TMP(nonsense_holds_no_one_up),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// Several processes block on one object, and each must be served. A lost wake shows as SIGALRM.
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/socket.h>

#include "tests/support/guest.h"
#include "tests/support/timing.h"

enum { WAITERS = 5, PATIENCE_SECONDS = 60, PAGE = 4096 };

static pid_t waiters[WAITERS + 1];
static int ends[2];
static char bytes[16 * PAGE];

static void await_sleep(pid_t child)
{
	char path[32];
	snprintf(path, sizeof path, "/proc/%d/stat", child);
	while (!strstr(read_file(path), ") S "))
		sleep_ms(1);
}

// The one that waits longest is killed at the last moment, so that it may take a wake with it.
static void start_waiters(void (*wait)(void))
{
	for (int i = 0; i <= WAITERS; i++) {
		waiters[i] = fork_child();
		if (!waiters[i]) {
			alarm(PATIENCE_SECONDS);
			wait();
			_exit(0);
		}
		await_sleep(waiters[i]);
	}
	assert_ok(kill(waiters[0], SIGKILL));
}

// Each test gives enough for the killed one too.
static void assert_all_served(void)
{
	for (int i = 1; i <= WAITERS; i++)
		assert_exits(waiters[i], 0);
	wait_status_of(waiters[0]);
}

static void read_a_byte(void)
{
	assert_int_equal(read(ends[0], bytes, 1), 1);
}

static void receive_a_byte(void)
{
	assert_int_equal(recv(ends[0], bytes, 1, 0), 1);
}

static void write_to_all(void (*wait)(void))
{
	start_waiters(wait);
	assert_int_equal(write(ends[1], bytes, WAITERS + 1), WAITERS + 1);
	assert_all_served();
}

static void one_write_serves_all_readers_of_a_pipe(void **state)
{
	assert_ok(pipe(ends));
	write_to_all(read_a_byte);
}

static void one_write_serves_all_readers_of_a_socket(void **state)
{
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	write_to_all(receive_a_byte);
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	write_to_all(read_a_byte);
}

static void receive_the_end(void)
{
	assert_int_equal(recv(ends[0], bytes, 1, 0), 0);
}

static void a_shutdown_reaches_all_readers(void **state)
{
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	start_waiters(receive_the_end);
	assert_ok(shutdown(ends[1], SHUT_WR));
	assert_all_served();
}

static void write_a_page(void)
{
	assert_int_equal(write(ends[1], bytes, PAGE), PAGE);
}

static void one_read_serves_all_writers_of_a_pipe(void **state)
{
	assert_ok(pipe(ends));
	assert_int_equal(fcntl(ends[1], F_SETPIPE_SZ, sizeof bytes), sizeof bytes);
	assert_int_equal(write(ends[1], bytes, sizeof bytes), sizeof bytes);
	start_waiters(write_a_page);
	assert_int_equal(read(ends[0], bytes, sizeof bytes), sizeof bytes);
	assert_all_served();
}

static void take_a_count(void)
{
	assert_ok(eventfd_read(ends[0], &(eventfd_t){ 0 }));
}

static void one_write_serves_all_readers_of_a_semaphore(void **state)
{
	ends[0] = (int)assert_ok(eventfd(0, EFD_SEMAPHORE));
	start_waiters(take_a_count);
	assert_ok(eventfd_write(ends[0], WAITERS + 1));
	assert_all_served();
}

static void accept_one(void)
{
	assert_ok(accept(ends[0], NULL, NULL));
}

static void a_burst_of_connections_serves_all_acceptors(void **state)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	socklen_t len = sizeof address;
	ends[0] = (int)assert_ok(socket(AF_INET, SOCK_STREAM, 0));
	assert_ok(bind(ends[0], (struct sockaddr *)&address, len));
	assert_ok(listen(ends[0], WAITERS + 1));
	assert_ok(getsockname(ends[0], (struct sockaddr *)&address, &len));
	start_waiters(accept_one);
	for (int i = 0; i <= WAITERS; i++)
		assert_ok(
			connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&address, len));
	assert_all_served();
}

static void receive_a_message(void)
{
	assert_ok(msgrcv(ends[0], bytes, 0, 0, 0));
}

static void a_burst_of_messages_serves_all_receivers(void **state)
{
	ends[0] = (int)assert_ok(msgget(IPC_PRIVATE, 0600));
	start_waiters(receive_a_message);
	for (int i = 0; i <= WAITERS; i++)
		assert_ok(msgsnd(ends[0], &(long){ 1 }, 0, 0));
	assert_all_served();
	assert_ok(msgctl(ends[0], IPC_RMID, NULL));
}

static void take_the_flock(void)
{
	assert_ok(flock(open("lock", O_RDONLY), LOCK_EX));
}

static void a_flock_reaches_each_waiter_in_turn(void **state)
{
	int fd = (int)assert_ok(open("lock", O_RDONLY | O_CREAT, 0600));
	assert_ok(flock(fd, LOCK_EX));
	start_waiters(take_the_flock);
	assert_ok(flock(fd, LOCK_UN));
	assert_all_served();
	close(fd);
}

static pthread_mutex_t *mutex;

static void take_the_mutex(void)
{
	int result = pthread_mutex_lock(mutex);
	assert_int_equal(result == EOWNERDEAD ? pthread_mutex_consistent(mutex) : result, 0);
	assert_int_equal(pthread_mutex_unlock(mutex), 0);
}

static void a_pi_mutex_reaches_each_waiter_in_turn(void **state)
{
	mutex = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_mutexattr_t attributes;
	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
	assert_int_equal(pthread_mutex_init(mutex, &attributes), 0);
	assert_int_equal(pthread_mutex_lock(mutex), 0);
	start_waiters(take_the_mutex);
	assert_int_equal(pthread_mutex_unlock(mutex), 0);
	assert_all_served();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_write_serves_all_readers_of_a_pipe),
		cmocka_unit_test(one_write_serves_all_readers_of_a_socket),
		cmocka_unit_test(a_shutdown_reaches_all_readers),
		cmocka_unit_test(one_read_serves_all_writers_of_a_pipe),
		cmocka_unit_test(one_write_serves_all_readers_of_a_semaphore),
		cmocka_unit_test(a_burst_of_connections_serves_all_acceptors),
		cmocka_unit_test(a_burst_of_messages_serves_all_receivers),
		TEST_ON_EACH_FS(a_flock_reaches_each_waiter_in_turn),
		cmocka_unit_test(a_pi_mutex_reaches_each_waiter_in_turn),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

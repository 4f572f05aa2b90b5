// The benchmark rows that time one operation. `micro ROW` repeats it for about half a second,
// checks every result, and prints the seconds that one took.
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bench/timing.h"

#define SYSTEM_FILE "/usr/include/linux/fs.h"

enum { MAPPING = 256 << 10, SMALL_FILES = 5000 };

static double repeat(void (*operation)(void))
{
	operation(); // fills caches
	double start = now(), elapsed = 0;
	long done = 0;
	for (long batch = 1; elapsed < 0.5; batch += batch / 4 + 1) {
		for (long i = 0; i < batch; i++)
			operation();
		done += batch;
		elapsed = now() - start;
	}
	return elapsed / (double)done;
}

static void call_getppid(void)
{
	static pid_t first = -1;
	pid_t parent = getppid();
	if (first < 0)
		first = parent;
	EXPECT(parent >= 0 && parent == first);
}

static void call_stat(void)
{
#define HEADER(name) "/usr/include/linux/" #name ".h"
	static const char *const paths[] = {
		HEADER(fs),
		HEADER(if),
		HEADER(in),
		HEADER(ip),
		HEADER(bpf),
		HEADER(elf),
		HEADER(tcp),
		HEADER(udp)
	};
	static size_t turn;
	struct stat status;
	EXPECT(stat(paths[turn++ % (sizeof paths / sizeof paths[0])], &status) == 0 &&
	       status.st_size);
}

static void open_read_close(void)
{
	static char page[PAGE];
	page[0] = 0;
	int fd = open(SYSTEM_FILE, O_RDONLY);
	EXPECT(read(fd, page, PAGE) == PAGE && page[0] == '/' && close(fd) == 0);
}

static void map_and_touch(void)
{
	volatile char *memory =
		mmap(NULL, MAPPING, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	EXPECT(memory != MAP_FAILED);
	for (int at = 0; at < MAPPING; at += PAGE)
		memory[at] = 1;
	EXPECT(memory[1] == 0 && munmap((void *)memory, MAPPING) == 0);
}

static void fork_and_wait(void)
{
	pid_t child = fork();
	if (child == 0)
		_exit(0);
	wait_for_success(child);
}

static double repeat_in_two_processes(void (*operation)(void))
{
	pid_t child = fork();
	double seconds = repeat(operation);
	if (child == 0)
		_exit(0);
	wait_for_success(child);
	return seconds;
}

static double stat_in_two_processes(void)
{
	return repeat_in_two_processes(call_stat);
}

static int there[2], back[2];

static void send_and_receive(void)
{
	static char sent;
	char received;
	sent++;
	EXPECT(write(there[1], &sent, 1) == 1 && read(back[0], &received, 1) == 1);
	EXPECT(received == sent);
}

static double pipe_pingpong(void)
{
	EXPECT(pipe(there) == 0 && pipe(back) == 0);
	pid_t child = fork();
	if (child == 0) {
		close(there[1]);
		for (char byte; read(there[0], &byte, 1) == 1;)
			EXPECT(write(back[1], &byte, 1) == 1);
		_exit(0);
	}
	double seconds = repeat(send_and_receive);
	close(there[1]);
	wait_for_success(child);
	return seconds;
}

static sem_t ping, pong;

static void *answer_pings(void *unused)
{
	for (;;)
		EXPECT(sem_wait(&ping) == 0 && sem_post(&pong) == 0);
	return NULL;
}

static void post_and_wait(void)
{
	EXPECT(sem_post(&ping) == 0 && sem_wait(&pong) == 0);
}

static double futex_pingpong(void)
{
	pthread_t partner;
	EXPECT(sem_init(&ping, 0, 0) == 0 && sem_init(&pong, 0, 0) == 0);
	EXPECT(pthread_create(&partner, NULL, answer_pings, NULL) == 0);
	return repeat(post_and_wait);
}

static void create_small_file(const char *name)
{
	int fd = open(name, O_WRONLY | O_CREAT | O_EXCL, 0644);
	EXPECT(write(fd, name, strlen(name)) == (ssize_t)strlen(name) && close(fd) == 0);
}

static void read_small_file(const char *name)
{
	struct stat status;
	char text[32] = "";
	EXPECT(stat(name, &status) == 0);
	int fd = open(name, O_RDONLY);
	EXPECT(read(fd, text, sizeof text - 1) == status.st_size && close(fd) == 0);
	EXPECT(strcmp(text, name) == 0);
}

static void remove_small_file(const char *name)
{
	EXPECT(unlink(name) == 0);
}

static double small_files(void)
{
	void (*const passes[])(const char *) = { create_small_file, read_small_file,
						 remove_small_file };
	double start = now();
	for (size_t pass = 0; pass < sizeof passes / sizeof passes[0]; pass++)
		for (int i = 0; i < SMALL_FILES; i++) {
			char name[32];
			snprintf(name, sizeof name, "file-%d", i);
			passes[pass](name);
		}
	return now() - start;
}

static const struct row {
	const char *name;
	void (*operation)(void);
	double (*measure)(void); // for a row that needs more than repeating
} rows[] = {
	{ "getppid", call_getppid },
	{ "stat", call_stat },
	{ "open-read-close", open_read_close },
	{ "mmap-touch", map_and_touch },
	{ "fork", fork_and_wait },
	{ "stat-2-procs", .measure = stat_in_two_processes },
	{ "pipe-pingpong", .measure = pipe_pingpong },
	{ "futex-pingpong", .measure = futex_pingpong },
	{ "small-files", .measure = small_files },
};

int main(int argc, char **argv)
{
	for (size_t i = 0; argc == 2 && i < sizeof rows / sizeof rows[0]; i++)
		if (strcmp(argv[1], rows[i].name) == 0) {
			printf("%g\n",
			       rows[i].measure ? rows[i].measure() : repeat(rows[i].operation));
			return 0;
		}
	errx(2, "usage: micro ROW");
}

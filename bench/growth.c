// The rows of bench/scale. `growth ROW N` holds N of something at once, does the same work on each,
// checks every result, and prints the seconds that it all took. Some rows also stop at a checkpoint
// before and after their work, so that its CPU time can be read from outside.
#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bench/timing.h"

static void *table_of(long count, size_t size)
{
	void *table = mmap(NULL, (size_t)count * size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	EXPECT(table != MAP_FAILED);
	return table;
}

// Waits for a byte, or the end, of the input.
static void checkpoint(void)
{
	char byte;
	EXPECT(write(STDOUT_FILENO, "\n", 1) == 1 && read(STDIN_FILENO, &byte, 1) >= 0);
}

static const char *name_of(long i)
{
	static char name[32];
	snprintf(name, sizeof name, "file-%ld", i);
	return name;
}

// Creates, lists with a stat of each, and removes.
static void fill_directory(long count)
{
	char path[] = "growth-XXXXXX";
	DIR *directory = mkdtemp(path) ? opendir(path) : NULL;
	EXPECT(directory);
	int at = dirfd(directory);
	for (long i = 0; i < count; i++)
		EXPECT(close(openat(at, name_of(i), O_WRONLY | O_CREAT, 0644)) == 0);
	rewinddir(directory);
	long files = 0;
	for (struct dirent *entry; (entry = readdir(directory));) {
		struct stat status;
		EXPECT(fstatat(at, entry->d_name, &status, 0) == 0);
		files += S_ISREG(status.st_mode);
	}
	EXPECT(files == count);
	for (long i = 0; i < count; i++)
		EXPECT(unlinkat(at, name_of(i), 0) == 0);
	EXPECT(closedir(directory) == 0 && rmdir(path) == 0);
}

// Each descriptor becomes ready alone, several times.
static void fill_epoll(long count)
{
	enum { TURNS = 10 };
	struct rlimit limit;
	EXPECT(getrlimit(RLIMIT_NOFILE, &limit) == 0);
	EXPECT(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max }) == 0);
	int epoll = epoll_create1(0), *fds = table_of(count, sizeof *fds);
	for (long i = 0; i < count; i++) {
		fds[i] = eventfd(0, 0);
		struct epoll_event wanted = { EPOLLIN, { .fd = fds[i] } };
		EXPECT(epoll_ctl(epoll, EPOLL_CTL_ADD, fds[i], &wanted) == 0);
	}
	for (long turn = 0; turn < TURNS * count; turn++) {
		int fd = fds[turn % count];
		struct epoll_event ready[2];
		eventfd_t value;
		EXPECT(eventfd_write(fd, 1) == 0 && epoll_wait(epoll, ready, 2, -1) == 1);
		EXPECT(ready[0].data.fd == fd && eventfd_read(fd, &value) == 0);
	}
	for (long i = 0; i < count; i++)
		EXPECT(close(fds[i]) == 0);
}

static void *meet(void *barrier)
{
	pthread_barrier_wait(barrier);
	return NULL;
}

static void start_threads(long count)
{
	pthread_t *threads = table_of(count, sizeof *threads);
	pthread_barrier_t barrier;
	EXPECT(pthread_barrier_init(&barrier, NULL, (unsigned)count + 1) == 0);
	checkpoint();
	for (long i = 0; i < count; i++)
		EXPECT(pthread_create(&threads[i], NULL, meet, &barrier) == 0);
	meet(&barrier);
	for (long i = 0; i < count; i++)
		EXPECT(pthread_join(threads[i], NULL) == 0);
	checkpoint();
}

static void start_processes(long count)
{
	pid_t *children = table_of(count, sizeof *children);
	int gate[2];
	EXPECT(pipe(gate) == 0);
	for (long i = 0; i < count; i++) {
		char byte;
		children[i] = fork();
		if (children[i] == 0)
			_exit(close(gate[1]) != 0 || read(gate[0], &byte, 1) != 0);
	}
	EXPECT(close(gate[1]) == 0);
	for (long i = 0; i < count; i++)
		wait_for_success(children[i]);
}

// Neighbours differ in protection, so that none merge. Every other one goes first, which leaves
// holes that the larger ones to follow do not fit.
static void make_mappings(long count)
{
	char **pages = table_of(count, sizeof *pages);
	const int flags = MAP_PRIVATE | MAP_ANONYMOUS;
	for (long i = 0; i < count; i++) {
		pages[i] = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, flags, -1, 0);
		EXPECT(pages[i] != MAP_FAILED);
		*pages[i] = (char)i;
		EXPECT(i % 2 || mprotect(pages[i], PAGE, PROT_READ) == 0);
	}
	for (long i = 1; i < count; i += 2)
		EXPECT(munmap(pages[i], PAGE) == 0);
	for (long i = 1; i < count; i += 2)
		pages[i] = mmap(NULL, 2 * PAGE, i & 2 ? PROT_READ : PROT_NONE, flags, -1, 0);
	for (long i = 0; i < count; i++)
		EXPECT(i % 2 ? munmap(pages[i], 2 * PAGE) == 0
			     : *pages[i] == (char)i && munmap(pages[i], PAGE) == 0);
}

static void write_and_read_file(long bytes)
{
	static long block[125000];
	long count = bytes / (long)sizeof block;
	int fd = open("large", O_RDWR | O_CREAT | O_EXCL, 0644);
	for (block[0] = 0; block[0] < count; block[0]++)
		EXPECT(write(fd, block, sizeof block) == sizeof block);
	EXPECT(lseek(fd, 0, SEEK_SET) == 0);
	for (long i = 0; i < count; i++)
		EXPECT(read(fd, block, sizeof block) == sizeof block && block[0] == i);
	EXPECT(close(fd) == 0 && unlink("large") == 0);
}

enum { EVENTS = 2000 };
static sem_t served;
static int ends[2];

// Starts threads that never end, and waits until each has posted `served`.
static void start_crowd(long count, void *(*run)(void *))
{
	pthread_t thread;
	EXPECT(sem_init(&served, 0, 0) == 0);
	for (long i = 0; i < count; i++)
		EXPECT(pthread_create(&thread, NULL, run, NULL) == 0 && sem_wait(&served) == 0);
}

static void *keep_accepting(void *unused)
{
	for (;;)
		EXPECT(sem_post(&served) == 0 && close(accept(ends[0], NULL, NULL)) == 0);
}

static void share_listener(long count)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	socklen_t len = sizeof address;
	ends[0] = socket(AF_INET, SOCK_STREAM, 0);
	EXPECT(bind(ends[0], (struct sockaddr *)&address, len) == 0 && listen(ends[0], 1) == 0);
	EXPECT(getsockname(ends[0], (struct sockaddr *)&address, &len) == 0);
	start_crowd(count, keep_accepting);
	checkpoint();
	for (int i = 0; i < EVENTS; i++) {
		int client = socket(AF_INET, SOCK_STREAM, 0);
		EXPECT(connect(client, (struct sockaddr *)&address, len) == 0);
		EXPECT(sem_wait(&served) == 0 && close(client) == 0);
	}
	checkpoint();
}

static void *keep_reading(void *unused)
{
	for (char byte;;)
		EXPECT(sem_post(&served) == 0 && read(ends[0], &byte, 1) == 1);
}

static void share_pipe(long count)
{
	EXPECT(pipe(ends) == 0);
	start_crowd(count, keep_reading);
	checkpoint();
	for (int i = 0; i < EVENTS; i++)
		EXPECT(write(ends[1], "x", 1) == 1 && sem_wait(&served) == 0);
	checkpoint();
}

static sem_t released;
static pthread_mutex_t mutex;

// The holder waits for the main thread, so all the others are waiting for the lock.
static void hold_lock(void)
{
	EXPECT(sem_wait(&released) == 0 && sem_post(&served) == 0);
}

static void *keep_flocking(void *unused)
{
	int fd = open("/dev/shm/growth-lock", O_RDONLY | O_CREAT, 0600);
	for (sem_post(&served);; EXPECT(flock(fd, LOCK_UN) == 0)) {
		EXPECT(flock(fd, LOCK_EX) == 0);
		hold_lock();
	}
}

static void *keep_locking(void *unused)
{
	for (sem_post(&served);; EXPECT(pthread_mutex_unlock(&mutex) == 0)) {
		EXPECT(pthread_mutex_lock(&mutex) == 0);
		hold_lock();
	}
}

static void share_lock(long count, void *(*run)(void *))
{
	EXPECT(sem_init(&released, 0, 0) == 0);
	start_crowd(count, run);
	checkpoint();
	for (int i = 0; i < EVENTS; i++)
		EXPECT(sem_post(&released) == 0 && sem_wait(&served) == 0 && usleep(200) == 0);
	checkpoint();
}

static void share_flock(long count)
{
	share_lock(count, keep_flocking);
	EXPECT(unlink("/dev/shm/growth-lock") == 0);
}

static void share_pi_mutex(long count)
{
	pthread_mutexattr_t attributes;
	EXPECT(pthread_mutexattr_init(&attributes) == 0);
	EXPECT(pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT) == 0);
	EXPECT(pthread_mutex_init(&mutex, &attributes) == 0);
	share_lock(count, keep_locking);
}

static void peek_at_maps(long count)
{
	char *pages = table_of(count, PAGE), text[1024];
	for (long i = 0; i < count; i += 2)
		EXPECT(mprotect(pages + i * PAGE, PAGE, PROT_READ) == 0);
	checkpoint();
	for (int i = 0; i < 100; i++) {
		int fd = open("/proc/self/maps", O_RDONLY);
		EXPECT(read(fd, text, sizeof text) == sizeof text && close(fd) == 0);
	}
	checkpoint();
}

// Like a queue of jobs in a directory: takes the first name of a new listing, until none is left.
static void drain_directory(long count)
{
	EXPECT(mkdir("queue", 0700) == 0 && chdir("queue") == 0);
	for (long i = 0; i < count; i++)
		EXPECT(close(open(name_of(i), O_WRONLY | O_CREAT, 0644)) == 0);
	checkpoint();
	for (long i = 0; i < count; i++) {
		_Alignas(struct dirent64) char names[256];
		struct dirent64 *entry = (void *)names;
		int fd = open(".", O_RDONLY);
		EXPECT(getdents64(fd, names, sizeof names) > 0);
		while (entry->d_name[0] == '.')
			entry = (void *)((char *)entry + entry->d_reclen);
		EXPECT(unlink(entry->d_name) == 0 && close(fd) == 0);
	}
	checkpoint();
}

static void dig_tree(long depth)
{
	checkpoint();
	for (long i = 0; i < depth; i++)
		EXPECT(mkdir("d", 0700) == 0 && chdir("d") == 0 &&
		       close(open("f", O_WRONLY | O_CREAT, 0644)) == 0);
	for (long i = 0; i < depth; i++)
		EXPECT(unlink("f") == 0 && chdir("..") == 0 && rmdir("d") == 0);
	checkpoint();
}

static void *stay_idle(void *unused)
{
	EXPECT(sem_post(&served) == 0 && sem_wait(&released) == 0);
	return NULL;
}

static void read_cpu_clock(long threads)
{
	EXPECT(sem_init(&released, 0, 0) == 0);
	start_crowd(threads, stay_idle);
	checkpoint();
	for (clock_t i = 0, last = 0, next; i < 1000; i++, last = next)
		EXPECT((next = clock()) >= last);
	checkpoint();
}

static const struct row {
	const char *name;
	void (*work)(long count);
} rows[] = {
	{ "directory", fill_directory },
	{ "epoll", fill_epoll },
	{ "threads", start_threads },
	{ "processes", start_processes },
	{ "mappings", make_mappings },
	{ "file", write_and_read_file },
	{ "accept", share_listener },
	{ "pipe", share_pipe },
	{ "flock", share_flock },
	{ "pi-mutex", share_pi_mutex },
	{ "maps", peek_at_maps },
	{ "drain", drain_directory },
	{ "deep", dig_tree },
	{ "cpu-clock", read_cpu_clock },
};

int main(int argc, char **argv)
{
	for (size_t i = 0; argc == 3 && i < sizeof rows / sizeof rows[0]; i++)
		if (strcmp(argv[1], rows[i].name) == 0) {
			double start = now();
			rows[i].work(strtol(argv[2], NULL, 10));
			printf("%g\n", now() - start);
			return 0;
		}
	errx(2, "usage: growth ROW N");
}

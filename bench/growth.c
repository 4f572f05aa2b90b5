// The rows of bench/scale. `growth ROW N` holds N of something at once, does the same work on each,
// checks every result, and prints the seconds that it all took.
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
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
	for (long i = 0; i < count; i++)
		EXPECT(pthread_create(&threads[i], NULL, meet, &barrier) == 0);
	meet(&barrier);
	for (long i = 0; i < count; i++)
		EXPECT(pthread_join(threads[i], NULL) == 0);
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

static const struct row {
	const char *name;
	void (*work)(long count);
} rows[] = {
	{ "directory", fill_directory }, { "epoll", fill_epoll },
	{ "threads", start_threads },	 { "processes", start_processes },
	{ "mappings", make_mappings },	 { "file", write_and_read_file },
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

// Looks at a directory until its stub answers alone, and then again after some kind of word.
//
//   published_files pipe   prints what it sees, and again for each line of stdin
//   published_files poll   prints what it sees whenever that has changed
//   published_files lock   after a line of stdin, takes the lock file and prints what it sees
//   published_files sleep|futex|deadline|overdue   as `pipe`, but word comes in the mapped file
//       "turn", and then it sleeps briefly in that way
//   published_files twice OTHER   changes the directory through another mount of it, and looks
#include <dirent.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/answered.h"

enum { SIGHT_MAX = 128 };

// The file's mode, size and contents, whether "new" is there, and the size of the listing.
// True if the stub answered all of that.
static bool look(char out[SIGHT_MAX])
{
	uint64_t before = calls_answered_when_cool(), calls = 6;
	struct stat status = { 0 };
	char text[32] = "", records[1024];
	int fd = stat("dir/file", &status) == 0 ? open("dir/file", O_RDONLY) : -1;
	if (fd >= 0) {
		calls += 2;
		IGNORE(read(fd, text, sizeof text - 1));
		close(fd);
	} else {
		calls--;
	}
	bool has_new = access("dir/new", F_OK) == 0;
	fd = open("dir", O_RDONLY | O_DIRECTORY);
	long listed = getdents64(fd, records, sizeof records);
	close(fd);
	(void)snprintf(out, SIGHT_MAX, "%o %ld '%s' %d %ld", status.st_mode & ALLPERMS,
		       status.st_size, text, has_new, listed);
	return calls_answered() - before == calls;
}

// Prints what it saw first.
static void look_and_settle(void)
{
	char first[SIGHT_MAX], later[SIGHT_MAX];
	for (bool is_answered = look(first); !is_answered;)
		is_answered = look(later);
	puts(first);
}

static void expect(const char *wanted)
{
	char sight[SIGHT_MAX];
	for (bool is_answered = false; !is_answered;) {
		is_answered = look(sight);
		if (!strstr(sight, wanted)) {
			printf("saw %s, not %s\n", sight, wanted);
			exit(1);
		}
	}
}

static void change_through(const char *other)
{
	int dir = open(other, O_PATH), fd = openat(dir, "dir/file", O_RDWR);
	expect("'text' 0");
	IGNORE(pwrite(fd, "n", 1, 0));
	expect("'next' 0");
	IGNORE(mkdirat(dir, "dir/new", 0755));
	expect("'next' 1");
	IGNORE(renameat(dir, "dir/new", dir, "dir/old"));
	expect("'next' 0");
	IGNORE(ftruncate(fd, 1));
	expect("'n' 0");
	char sight[SIGHT_MAX], wanted[] = "'?'";
	char *mapped = mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fd, 0);
	for (wanted[1] = 'a'; wanted[1] <= 'z'; wanted[1]++) {
		*mapped = wanted[1];
		look(sight);
		if (!strstr(sight, wanted))
			printf("saw %s, not %s\n", sight, wanted);
	}
	puts("same");
}

static void sleep_briefly(const char *how)
{
	struct timespec span = { .tv_nsec = 100000 }, now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	if (strcmp(how, "sleep") == 0)
		nanosleep(&span, NULL);
	else if (strcmp(how, "futex") == 0)
		syscall(SYS_futex, &(int){ 0 }, FUTEX_WAIT, 0, &span);
	else if (strcmp(how, "overdue") == 0)
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &now, NULL);
	else
		syscall(SYS_futex, &(int){ 0 }, FUTEX_WAIT_BITSET, 0, &now, 0, ~0);
}

static void look_after_each_sleep(const char *how)
{
	const _Atomic char *turn = mmap(NULL, 1, PROT_READ, MAP_SHARED, open("turn", O_RDONLY), 0);
	char sight[SIGHT_MAX];
	for (char next = 0;; next++) {
		while (*turn != next)
			look(sight);
		sleep_briefly(how);
		look(sight);
		puts(sight);
	}
}

int main(int count, char **arguments)
{
	char line[SIGHT_MAX], last[SIGHT_MAX] = "";
	alarm(100); // in case the stub never answers
	setlinebuf(stdout);
	if (strcmp(arguments[1], "twice") == 0) {
		change_through(arguments[2]);
		return 0;
	}
	if (strstr("sleep futex deadline overdue", arguments[1]))
		look_after_each_sleep(arguments[1]);
	while (strcmp(arguments[1], "poll") == 0)
		if (look(line) && strcmp(line, last) != 0)
			puts(memcpy(last, line, sizeof last));
	look_and_settle();
	while (fgets(line, sizeof line, stdin)) {
		if (strcmp(arguments[1], "lock") == 0) {
			look_and_settle();
			int fd;
			while ((fd = open("lock", O_CREAT | O_EXCL | O_WRONLY, 0600)) < 0)
				look(line);
			close(fd);
		}
		look_and_settle();
	}
	return 0;
}

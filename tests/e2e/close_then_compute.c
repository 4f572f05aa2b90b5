// Closes or removes files, says so in the mapped file `step`, and then never makes another call.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FILES = 301, NAME_SIZE = 32 };

// The last one stays open for `delay` turns of a loop.
static int write_files(long delay)
{
	int failures = 0;
	for (int i = 1; i <= FILES; i++) {
		int fd = open("late-written", O_WRONLY | O_CREAT, 0644);
		failures += write(fd, "x", 1) != 1;
		for (volatile long turn = 0; i == FILES && turn < delay; turn++)
			continue;
		failures += close(fd) != 0;
	}
	return failures;
}

static int remove_files(void)
{
	static char names[FILES][NAME_SIZE];
	int failures = 0;
	for (int i = 0; i < FILES; i++) {
		(void)snprintf(names[i], NAME_SIZE, "late-%d", i);
		failures += close(open(names[i], O_WRONLY | O_CREAT, 0644)) != 0;
	}
	for (int i = 0; i < FILES; i++)
		failures += unlink(names[i]) != 0;
	return failures;
}

int main(int argc, char **argv)
{
	volatile char *step =
		mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, open("step", O_RDWR), 0);
	if (strcmp(argv[1], "write") == 0 ? write_files(strtol(argv[2], NULL, 10)) : remove_files())
		return 1;
	for (*step = '1'; *step;)
		continue;
	return 0;
}

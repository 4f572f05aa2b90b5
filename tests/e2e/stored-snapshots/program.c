// The program in saved.tar.gz. It was saved while it waited for its input. It has no libc, to be
// small.
#include <fcntl.h>
#include <sys/syscall.h>

#define VDSO_TIME 0x7fff4010cb00

static long call(long number, long first, long second, long third)
{
	__asm__ volatile("xor %%r10d, %%r10d; syscall"
			 : "+a"(number)
			 : "D"(first), "S"(second), "d"(third)
			 : "rcx", "r10", "r11", "memory");
	return number;
}

static void pass_on(long from)
{
	char bytes[16];
	call(SYS_write, 1, (long)bytes, call(SYS_read, from, (long)bytes, sizeof bytes));
}

void start(void);
void start(void)
{
	static int ends[2];
	call(SYS_pipe, (long)ends, 0, 0);
	call(SYS_write, ends[1], (long)"pipe ", 5);
	long file = call(SYS_open, (long)"/tmp/file", O_RDWR | O_CREAT, 0600);
	call(SYS_write, file, (long)"file ", 5);
	call(SYS_lseek, file, 0, 0);
	if (call(SYS_fork, 0, 0, 0) == 0) {
		call(SYS_write, 1, (long)"ready\n", 6);
		pass_on(0);
		pass_on(ends[0]);
		call(SYS_exit, 0, 0, 0);
	}
	call(SYS_wait4, -1, 0, 0);
	pass_on(file);
	call(SYS_exit, ((long (*)(long))VDSO_TIME)(0) > 0 ? 7 : 1, 0, 0);
}

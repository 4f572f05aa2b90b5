// Asks for its pid through the 32-bit or the x32 ABI, and prints the raw answer.
#include <stdio.h>
#include <string.h>

enum { I386_GETPID = 20, X32_GETPID = 0x40000000 | 39 };

int main(int argc, char **argv)
{
	long result;
	if (argc > 1 && strcmp(argv[1], "x32") == 0)
		__asm__ volatile("syscall"
				 : "=a"(result)
				 : "a"(X32_GETPID)
				 : "rcx", "r11", "memory");
	else
		__asm__ volatile("int $0x80"
				 : "=a"(result)
				 : "a"(I386_GETPID)
				 : "r8", "r9", "r10", "r11", "memory");
	printf("%d\n", (int)result);
	return 0;
}

// Finds out what the stub's own host calls give a guest, and prints it.
#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/e2e/own_stub.h"

enum { NUMBERS = 600, X32_BIT = 0x40000000, PAGE = 4096, KEPT = 16 };
// The sixth argument of every attempt, and the errno by which the Sentry shows that it got one.
enum { MARK = 0x7069636b, SEEN_BY_SENTRY = 4000 };
// Linux lets these past every filter, and the first raises SIGILL.
enum { URETPROBE = 335, UPROBE = 336 };

static void must(bool held)
{
	if (!held) {
		perror("stub_reach");
		exit(1);
	}
}

// A guest's filter is the Sentry's to run. So no attempt is served, and any other answer is the
// host's.
static void have_sentry_refuse_attempts(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[5])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MARK, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | SEEN_BY_SENTRY),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		   &(struct sock_fprog){ ARRAY_SIZE(code), code }) == 0);
}

static long attempt(const void *instruction, long nr, const uint64_t arguments[3])
{
	register uint64_t r10 __asm__("r10") = 0, r8 __asm__("r8") = 0, r9 __asm__("r9") = MARK;
	__asm__ volatile("sub $128, %%rsp; call *%[to]; add $128, %%rsp; xor %%r9d, %%r9d"
			 : "+a"(nr), "+r"(r10), "+r"(r8), "+r"(r9)
			 : [to] "r"(instruction), "D"(arguments[0]), "S"(arguments[1]),
			   "d"(arguments[2]), "b"(0)
			 : "rcx", "r11", "memory", "cc");
	return nr;
}

static void attempt_all(const char *abi, const void *instruction, long base,
			const uint64_t arguments[3])
{
	bool is_native = !strcmp(abi, "x86-64");
	for (long nr = 0; nr < NUMBERS; nr++) {
		if (is_native &&
		    (nr == SYS_exit || nr == SYS_rt_sigreturn || nr == URETPROBE || nr == UPROBE))
			continue;
		long result = attempt(instruction, base | nr, arguments);
		if (result != -SEEN_BY_SENTRY && (is_native || result != -ENOSYS))
			printf("%s %ld\n", abi, nr);
	}
}

// The stub has no `int 0x80`, so this writes one into the padding at the end of its code.
static void attempt_all_as_i386(void)
{
	char *place = (char *)STUB_TEXT_END - 4;
	if (as_stub(SYS_mprotect, STUB_TEXT_END - PAGE, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, 0,
		    0) < 0)
		return; // under ptrace
	memcpy(place, (char[]){ '\xcd', '\x80', '\xc3' }, 3);
	attempt_all("i386", place, 0, (uint64_t[3]){ 0 });
}

static void make_every_call(const char *file, pid_t pid)
{
	const uint64_t aims[][3] = { { (uintptr_t)file, O_WRONLY | O_TRUNC },
				     { (uint64_t)AT_FDCWD, (uintptr_t)file, O_WRONLY | O_TRUNC },
				     { (uint64_t)pid, SIGKILL } };
	setbuf(stdout, NULL);
	have_sentry_refuse_attempts();
	for (size_t i = 0; i < ARRAY_SIZE(aims); i++) {
		attempt_all("x86-64", stub_instruction(), 0, aims[i]);
		attempt_all("x32", stub_instruction(), X32_BIT, aims[i]);
	}
	// A host without 32-bit support faults on the instruction itself.
	if (fork() == 0) {
		attempt_all_as_i386();
		_exit(0);
	}
	must(wait(NULL) > 0);
}

// The Sentry holds the file open for writing meanwhile, for another descriptor.
static void write_through_read_only_mapping(const char *path)
{
	int writer = open(path, O_RDWR | O_CREAT, 0644), reader = open(path, O_RDONLY);
	must(write(writer, "original\n", 9) == 9);
	must(munmap(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, writer, 0), PAGE) == 0);
	char *mapped = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, reader, 0);
	must(mapped != MAP_FAILED && *mapped == 'o');
	if (as_stub(SYS_mprotect, (uintptr_t)mapped, PAGE, PROT_READ | PROT_WRITE, 0, 0) == 0)
		*mapped = 'X';
	for (uint64_t fd = 0; fd < 64; fd++) {
		long again = as_stub(SYS_mmap, 0, PAGE, PROT_WRITE, MAP_SHARED, fd);
		if (again > 0)
			*(char *)again = 'Y';
	}
	(void)fputs(mapped, stdout);
}

static char *map_new_file(int number, char filling)
{
	int fd = number % 2 ? open("/tmp", O_TMPFILE | O_RDWR, 0600) : -1;
	must(fd < 0 || ftruncate(fd, PAGE) == 0);
	char *mapped = mmap(NULL, PAGE, PROT_READ | PROT_WRITE,
			    MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
	must(mapped != MAP_FAILED);
	close(fd);
	return memset(mapped, filling, PAGE);
}

static sigjmp_buf after_fault;

static void leave_fault(int signal)
{
	siglongjmp(after_fault, 1);
}

// A file on the disk is emptied when it goes, and its page then faults.
static bool starts_with(const volatile char *page, char byte)
{
	signal(SIGBUS, leave_fault);
	if (sigsetjmp(after_fault, true))
		return false;
	return *page == byte;
}

// The second mapping of each is one that the Sentry does not know of.
static void keep_mappings(void)
{
	const char *kept[KEPT];
	for (int i = 0; i < KEPT; i++) {
		char *mapped = map_new_file(i, 'k');
		long alias = as_stub(SYS_mremap, (uintptr_t)mapped, 0, PAGE, MREMAP_MAYMOVE, 0);
		kept[i] = (const char *)alias;
		must(alias > 0 && munmap(mapped, PAGE) == 0);
	}
	for (int i = 0; i < 4 * KEPT; i++)
		map_new_file(i, 's');
	int changed = 0;
	for (int i = 0; i < KEPT; i++)
		changed += starts_with(kept[i], 's');
	printf("%d of them changed\n", changed);
}

int main(int argc, char **argv)
{
	if (!strcmp(argv[1], "calls"))
		make_every_call(argv[2], (pid_t)strtol(argv[3], NULL, 10));
	else if (!strcmp(argv[1], "keep"))
		keep_mappings();
	else
		for (int i = 2; i < argc; i++)
			write_through_read_only_mapping(argv[i]);
	return 0;
}

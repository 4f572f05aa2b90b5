// What a fault tells its handler, and what a call does when its buffer ends early.
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/guest.h"

enum { PAGE = 4096 };
enum { DIVIDE = 0, BREAKPOINT = 3, INVALID_OPCODE = 6, PROTECTION = 13, PAGE_FAULT = 14 };
enum { BY_WRITE = 2, BY_USER = 4, BY_FETCH = 16 };

static _Thread_local sigjmp_buf back;
static _Thread_local volatile greg_t trap, error, address, first_vector;

static void note_fault(int signal, siginfo_t *info, void *context)
{
	const mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
	trap = machine->gregs[REG_TRAPNO];
	error = machine->gregs[REG_ERR];
	address = machine->gregs[REG_CR2];
	first_vector = machine->fpregs->_xmm[0].element[0];
	siglongjmp(back, 1);
}

#define assert_faults(action, number, code)     \
	do {                                    \
		trap = -1;                      \
		if (!sigsetjmp(back, 1))        \
			action;                 \
		assert_int_equal(trap, number); \
		assert_int_equal(error, code);  \
	} while (0)

static void *fault_in_each_way(void *unused)
{
	volatile char *volatile page =
		mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (volatile int round = 0; round < 20; round++) {
		assert_faults(page[9] = 1, PAGE_FAULT, BY_USER | BY_WRITE);
		assert_int_equal(address, page + 9);
		assert_faults((void)page[0], PAGE_FAULT, BY_USER);
		assert_faults(((void (*)(void))page)(), PAGE_FAULT, BY_USER | BY_FETCH);
		assert_faults(__asm__("int3"), BREAKPOINT, 0);
		assert_faults(__asm__("mov %0, %%es" ::"r"(0x168)), PROTECTION, 0x168);
		assert_faults(__asm__("div %0" ::"r"(0) : "rax", "rdx"), DIVIDE, 0);
		assert_faults(__asm__("movd %0, %%xmm0; ud2" ::"r"(77)
				      : "xmm0"),
			      INVALID_OPCODE, 0);
		assert_int_equal(first_vector, 77);
	}
	return NULL;
}

static void fault_in_threads(void)
{
	struct sigaction action = { .sa_sigaction = note_fault, .sa_flags = SA_SIGINFO };
	for (const int *signal = (const int[]){ SIGSEGV, SIGTRAP, SIGILL, SIGFPE, 0 }; *signal;
	     signal++)
		assert_ok(sigaction(*signal, &action, NULL));
	pthread_t other;
	assert_int_equal(pthread_create(&other, NULL, fault_in_each_way, NULL), 0);
	fault_in_each_way(NULL);
	assert_int_equal(pthread_join(other, NULL), 0);
}

static void frame_has_the_trap_number_and_error_code(void **state)
{
	assert_in_child(fault_in_threads);
}

// The end of a page, after which nothing can be written.
static char *end_of_page(void)
{
	char *pages =
		mmap(NULL, 2UL * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_ok(mprotect(pages + PAGE, PAGE, PROT_NONE));
	return pages + PAGE;
}

static void listing_gives_the_entries_that_fit(void **state)
{
	enum { FILES = 20, RECORD = 24 };
	for (int i = 0; i < FILES; i++)
		write_file((char[]){ (char)('a' + i), 0 }, "");
	char *end = end_of_page();
	int fd = assert_ok(open(".", O_RDONLY));
	long total = 0;
	assert_errno(getdents64(fd, end - 8, PAGE), EFAULT);
	for (long got; (got = assert_ok(getdents64(fd, end - 2L * RECORD - 8, PAGE))); total += got)
		assert_int_equal(got, 2 * RECORD);
	assert_int_equal(total, (FILES + 2) * RECORD);
}

static void read_that_faults_leaves_the_data_in_the_pipe(void **state)
{
	int ends[2];
	char text[16] = "";
	assert_ok(pipe(ends));
	assert_ok(write(ends[1], "all of it", 9));
	assert_errno(read(ends[0], end_of_page(), 9), EFAULT);
	assert_errno(read(ends[0], end_of_page() - 4, 9), EFAULT);
	assert_int_equal(read(ends[0], text, sizeof text), 9);
	assert_string_equal(text, "all of it");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(frame_has_the_trap_number_and_error_code),
		TEST_ON_EACH_FS(listing_gives_the_entries_that_fit),
		cmocka_unit_test(read_that_faults_leaves_the_data_in_the_pipe),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

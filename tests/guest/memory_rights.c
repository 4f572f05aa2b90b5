// Guard regions, secret memory, and the settings that decide what may be executed or where it goes.
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tests/support/guest.h"

#define PAGE 4096L
#define WRITABLE (PROT_READ | PROT_WRITE)

enum { GUARD_INSTALL = 102, GUARD_REMOVE, SET_MDWE = 65, GET_MDWE };

static char *map(long pages, int prot)
{
	return mmap(NULL, pages * PAGE, prot, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static sigjmp_buf escape;

static void leave(int signal, siginfo_t *info, void *context)
{
	siglongjmp(escape, info->si_code);
}

// The si_code of the SIGSEGV that a load earns, or 0.
static int fault_of(const volatile char *address)
{
	sigaction(SIGSEGV, &(struct sigaction){ .sa_sigaction = leave, .sa_flags = SA_SIGINFO },
		  NULL);
	int code = sigsetjmp(escape, 1);
	if (!code)
		(void)*address;
	return code;
}

TEST_IN_CHILD(a_guard_outlasts_mprotect_and_leaves_zeros)
{
	char *memory = memset(map(3, WRITABLE), 1, 3 * PAGE), *guard = memory + PAGE;
	if (madvise(guard, PAGE, GUARD_INSTALL) < 0 && errno == EINVAL)
		skip_because("needs Linux 6.13");
	assert_ok(madvise(guard, PAGE, GUARD_INSTALL));
	for (int i = 0; i < 50; i++)
		assert_ok(mprotect(memory, 3 * PAGE, i % 2 ? WRITABLE : PROT_READ));
	assert_ok(madvise(guard, PAGE, MADV_DONTNEED));
	assert_int_equal(fault_of(guard), SEGV_MAPERR);
	assert_errno(syscall(SYS_getcwd, guard, PAGE), EFAULT);
	assert_errno(pwrite(open("/proc/self/mem", O_RDWR), "x", 1, (off_t)guard), EIO);
	assert_ok(madvise(memory, 3 * PAGE, GUARD_REMOVE));
	assert_memory_equal(guard - 1, "\1", 2);
	assert_int_equal(++guard[0], guard[PAGE]);
	assert_ok(mlock(memory, PAGE));
	assert_errno(madvise(memory, PAGE, GUARD_INSTALL), EINVAL);
	assert_int_equal(memory[0], 1);
}

TEST_IN_CHILD(secret_memory_shows_only_in_its_mappings)
{
	skip_if_restored("secret memory refuses a snapshot");
	int fd = (int)syscall(SYS_memfd_secret, O_CLOEXEC);
	if (fd < 0 && errno == ENOSYS)
		skip_because("the kernel has no secret memory");
	char byte, path[32];
	assert_errno(syscall(SYS_memfd_secret, 1), EINVAL);
	assert_ok(ftruncate(fd, 16 << 20));
	assert_errno(ftruncate(fd, PAGE), EINVAL);
	assert_errno(mmap(NULL, PAGE, WRITABLE, MAP_PRIVATE, fd, 0), EINVAL);
	char *one = mmap(NULL, PAGE, WRITABLE, MAP_SHARED, fd, 0);
	char *other = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0);
	assert_int_equal(read(open("/proc/version", O_RDONLY), one, 5), 5);
	assert_string_equal(other, "Linux");
	assert_errno(read(fd, &byte, 1), EINVAL);
	assert_errno(write(fd, &byte, 1), EINVAL);
	sprintf(path, "/proc/self/fd/%d", fd);
	assert_errno(open(path, O_RDONLY), ENXIO);
	assert_errno(pread(open("/proc/self/mem", O_RDONLY), &byte, 1, (off_t)one), EIO);
	assert_errno(process_vm_readv(getpid(), &(struct iovec){ &byte, 1 }, 1,
				      &(struct iovec){ one, 1 }, 1, 0),
		     EFAULT);
	assert_ok(munlock(one, PAGE));
	assert_errno(mlock(one, PAGE), ENOMEM);
}

static void run_self(const char *question)
{
	execl("/proc/self/exe", "memory_rights", question, NULL);
	abort();
}

static int answer(const char *question)
{
	if (!strcmp(question, "mdwe"))
		return prctl(GET_MDWE, 0, 0, 0, 0);
	char *first = map(1000, WRITABLE), *second = map(1000, WRITABLE);
	return second > first && (uintptr_t)first < 1UL << 46;
}

TEST_IN_CHILD(memory_can_be_kept_from_becoming_executable)
{
	char *data = map(1, WRITABLE), *code = map(1, PROT_READ | PROT_EXEC);
	if (prctl(SET_MDWE, 1, 0, 0, 0) < 0 && errno == EINVAL)
		skip_because("needs Linux 6.3");
	assert_errno(prctl(SET_MDWE, 0, 0, 0, 0), EPERM);
	for (int i = 0; i < 50; i++) {
		assert_errno(map(1, WRITABLE | PROT_EXEC), EACCES);
		assert_errno(mprotect(data, PAGE, PROT_READ | PROT_EXEC), EACCES);
		assert_ok(mprotect(code, PAGE, PROT_READ | PROT_EXEC));
		assert_ok(map(1, PROT_READ | PROT_EXEC));
	}
	pid_t child = fork_child();
	if (!child)
		run_self("mdwe");
	assert_exits(child, 1);
}

TEST_IN_CHILD(a_personality_makes_readable_memory_executable)
{
	enum { RETURN = 0xc3 };
	assert_ok(personality(READ_IMPLIES_EXEC));
	for (int i = 0; i < 50; i++) {
		unsigned char *page = (unsigned char *)map(1, WRITABLE);
		*page = RETURN;
		((void (*)(void))page)();
		assert_ok(mprotect(page, PAGE, PROT_READ));
		((void (*)(void))page)();
	}
}

static void a_personality_makes_mappings_go_upwards(void **state)
{
	for (int upwards = 0; upwards < 2; upwards++) {
		pid_t child = fork_child();
		if (!child) {
			assert_ok(personality(upwards ? ADDR_COMPAT_LAYOUT : 0));
			run_self("upwards");
		}
		assert_exits(child, upwards);
	}
}

int main(int argc, char **argv)
{
	if (argc == 2)
		return answer(argv[1]);
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_guard_outlasts_mprotect_and_leaves_zeros),
		cmocka_unit_test(secret_memory_shows_only_in_its_mappings),
		cmocka_unit_test(memory_can_be_kept_from_becoming_executable),
		cmocka_unit_test(a_personality_makes_readable_memory_executable),
		cmocka_unit_test(a_personality_makes_mappings_go_upwards),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// Barriers, names of mappings, and the calls that act on another process's memory.
#include <fcntl.h>
#include <limits.h>
#include <linux/membarrier.h>
#include <linux/mempolicy.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tests/support/guest.h"

#define PAGE 4096L

static char *map_pages(long count)
{
	char *memory = mmap(NULL, count * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			    -1, 0);
	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}

static long membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0);
}

static void register_for_barriers(void)
{
	assert_true(membarrier(MEMBARRIER_CMD_QUERY) & MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE);
	assert_errno(syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 2, 0), EINVAL);
	assert_errno(membarrier(3), EINVAL);
	assert_errno(membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED), EPERM);
	assert_ok(membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED));
	assert_ok(membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED));
	assert_ok(membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED));
	assert_errno(membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE), EPERM);
}

static void a_private_barrier_needs_its_registration(void **state)
{
	assert_in_child(register_for_barriers);
}

static volatile long theirs, ours, seen_of_ours;
static atomic_bool is_done;

// Each side stores a count and then loads the other's. This one has no barrier of its own.
static void *count_up(void *unused)
{
	while (!is_done) {
		theirs++;
		seen_of_ours = ours;
	}
	return NULL;
}

static void order_a_busy_thread(void)
{
	pthread_t thread;
	assert_ok(membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED));
	assert_int_equal(pthread_create(&thread, NULL, count_up, NULL), 0);
	for (long round = 1; round <= 20; round++) {
		ours = round;
		assert_ok(membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED));
		for (long count = theirs; theirs < count + 2;)
			sched_yield();
		assert_int_equal(seen_of_ours, round);
	}
	is_done = true;
	pthread_join(thread, NULL);
}

static void a_busy_thread_goes_on_after_barriers(void **state)
{
	assert_in_child(order_a_busy_thread);
}

static long name_pages(void *start, long count, const char *name)
{
	return prctl(PR_SET_VMA, PR_SET_VMA_ANON_NAME, start, count * PAGE, name);
}

static void anonymous_memory_takes_a_name(void **state)
{
	char *memory = map_pages(3), line[128];
	if (name_pages(memory, 2, "first part") < 0 && errno == EINVAL)
		skip_because("the kernel names no mappings");
	assert_ok(name_pages(memory + 2 * PAGE, 1, "first part"));
	snprintf(line, sizeof line, "%lx-%lx rw-p", (long)memory, (long)memory + 3 * PAGE);
	assert_non_null(strstr(strstr(read_file("/proc/self/maps"), line), " [anon:first part]\n"));
	assert_errno(name_pages(memory, 1, "a[b"), EINVAL);
	assert_errno(name_pages((void *)((long)map_pages & -PAGE), 1, "code"), EBADF);
	assert_ok(name_pages(memory, 3, NULL));
	assert_null(strstr(read_file("/proc/self/maps"), "[anon:"));
}

static void check_huge_pages_refused(void)
{
	assert_int_equal(prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0), 1);
	assert_non_null(strstr(read_file("/proc/self/status"), "THP_enabled:\t0\n"));
}

static void refuse_huge_pages(void)
{
	assert_ok(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
	assert_in_child(check_huge_pages_refused);
	char *memory = map_pages(2048);
	madvise(memory, 2048 * PAGE, MADV_HUGEPAGE);
	memory[1024 * PAGE] = 1;
	unsigned char resident[2];
	assert_ok(mincore(memory + 1023 * PAGE, PAGE, resident));
	assert_ok(mincore(memory + 1025 * PAGE, PAGE, resident + 1));
	assert_int_equal(resident[0] | resident[1], 0);
}

static void huge_pages_can_be_refused(void **state)
{
	assert_in_child(refuse_huge_pages);
}

static void move_the_command_line(void)
{
	unsigned size;
	if (prctl(PR_SET_MM, PR_SET_MM_MAP_SIZE, &size, 0, 0) < 0)
		skip_because("the kernel has no PR_SET_MM_MAP");
	char *title = strcpy(map_pages(1), "new title");
	uintptr_t at = (uintptr_t)title, brk = (uintptr_t)sbrk(0);
	struct prctl_mm_map map = { at, at + 1, at,	 at,	  brk,	   brk,
				    at, at,	at + 10, at + 10, at + 10, .exe_fd = -1 };
	assert_ok(prctl(PR_SET_MM, PR_SET_MM_MAP, &map, size, 0));
	assert_string_equal(read_file("/proc/self/cmdline"), "new title");
	// It costs its owner nothing, and must cost a reader little.
	char *vast = mmap(NULL, 1L << 36, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_ptr_not_equal(vast, MAP_FAILED);
	map.arg_start = (uintptr_t)vast;
	map.arg_end = map.arg_start + (1L << 36);
	assert_ok(prctl(PR_SET_MM, PR_SET_MM_MAP, &map, size, 0));
	assert_int_equal(read(assert_ok(open("/proc/self/cmdline", O_RDONLY)), title, 10), 10);
	map.arg_end = map.arg_start - 1;
	assert_errno(prctl(PR_SET_MM, PR_SET_MM_MAP, &map, size, 0), EINVAL);
}

static void a_process_can_describe_its_own_layout(void **state)
{
	assert_in_child(move_the_command_line);
}

static void wait_for_ever(void)
{
	for (;;)
		pause();
}

static void another_process_takes_only_hints(void **state)
{
	struct iovec range = { map_pages(2), 2 * PAGE };
	pid_t child = start_child(wait_for_ever);
	int pidfd = assert_ok(syscall(SYS_pidfd_open, child, 0));
	long result = syscall(SYS_process_madvise, pidfd, &range, 1, MADV_COLD, 0);
	assert_true(result == 2 * PAGE || errno == EPERM);
	assert_errno(syscall(SYS_process_madvise, pidfd, &range, 1, MADV_DONTNEED, 0), EINVAL);
	assert_errno(syscall(SYS_process_madvise, 0, &range, 1, MADV_COLD, 0), EBADF);
	assert_errno(syscall(SYS_process_mrelease, pidfd, 0), EINVAL);
	kill(child, SIGKILL);
	assert_true(syscall(SYS_process_mrelease, pidfd, 0) == 0 || errno == ESRCH ||
		    errno == EAGAIN);
	assert_killed(child, SIGKILL);
	assert_errno(syscall(SYS_process_mrelease, pidfd, 0), ESRCH);
	close(pidfd);
}

static void pages_are_on_the_first_node(void **state)
{
	char *memory = map_pages(3);
	*memory = 1;
	munmap(memory + 2 * PAGE, PAGE);
	void *pages[] = { memory, memory + PAGE, memory + 2 * PAGE };
	int status[3], far[3] = { 1023 };
	if (syscall(SYS_move_pages, 0, 3, pages, NULL, status, 0) < 0)
		skip_because("the kernel has no memory policy");
	assert_true(status[0] >= 0 && status[1] < 0);
	assert_int_equal(status[2], -EFAULT);
	assert_errno(syscall(SYS_move_pages, 0, 1, pages, far, status, 0), ENODEV);
	unsigned long first = 1, two = 5, told;
	assert_int_equal(syscall(SYS_migrate_pages, 0, 64, &first, &first), 0);
	assert_errno(syscall(SYS_set_mempolicy_home_node, memory, PAGE, 0, 0), ENOENT);
	assert_ok(syscall(SYS_mbind, memory, PAGE, MPOL_BIND | MPOL_F_STATIC_NODES, &two, 64, 0));
	assert_ok(syscall(SYS_set_mempolicy_home_node, memory, PAGE, 0, 0));
	assert_ok(syscall(SYS_get_mempolicy, NULL, &told, 64, memory, MPOL_F_ADDR));
	assert_int_equal(told, two);
	assert_non_null(strstr(read_file("/proc/self/numa_maps"), " bind=static:0"));
}

static void the_default_protection_key_is_always_there(void **state)
{
	char *memory = map_pages(1);
	assert_ok(syscall(SYS_pkey_mprotect, memory, PAGE, PROT_READ, -1));
	assert_errno(syscall(SYS_pkey_mprotect, memory, PAGE, PROT_READ, 9), EINVAL);
	assert_errno(syscall(SYS_pkey_free, 9), EINVAL);
	assert_errno(syscall(SYS_pkey_alloc, 1, 0), EINVAL);
}

// Only a program that no longer maps its executable may name another, so this one moves itself to
// anonymous memory first.
TEST_IN_CHILD(a_new_executable_cannot_be_written)
{
	if (unshare(CLONE_NEWUSER) < 0)
		skip_because("needs a user namespace");
	char own[PATH_MAX] = "", name[32], *maps = strdup(read_file("/proc/self/maps"));
	assert_ok(readlink("/proc/self/exe", own, sizeof own - 1));
	for (char *line; (line = strsep(&maps, "\n"));) {
		char *rest, *start = (char *)strtoul(line, &rest, 16);
		if (!strstr(line, own))
			continue;
		size_t len = (char *)strtoul(rest + 1, NULL, 16) - start;
		void *copy = mmap(NULL, len, PROT_READ | PROT_WRITE | PROT_EXEC,
				  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		assert_ok(mremap(memcpy(copy, start, len), len, len, MREMAP_MAYMOVE | MREMAP_FIXED,
				 start));
	}
	int memory = (int)assert_ok(memfd_create("next", 0));
	sprintf(name, "/proc/self/fd/%d", memory);
	uintptr_t at = (uintptr_t)own, brk = (uintptr_t)sbrk(0);
	struct prctl_mm_map map = { at, at + 1, at, at, brk, brk,
				    at, at,	at, at, at,  .exe_fd = open(name, O_RDONLY) };
	int writer = (int)assert_ok(open(name, O_WRONLY));
	if (prctl(PR_SET_MM, PR_SET_MM_MAP, &map, sizeof map, 0) < 0 && errno == EINVAL)
		skip_because("the kernel has no PR_SET_MM_MAP");
	assert_errno(prctl(PR_SET_MM, PR_SET_MM_MAP, &map, sizeof map, 0), EACCES);
	assert_ok(close(writer));
	assert_ok(prctl(PR_SET_MM, PR_SET_MM_MAP, &map, sizeof map, 0));
	assert_errno(open(name, O_WRONLY), ETXTBSY);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_private_barrier_needs_its_registration),
		cmocka_unit_test(a_busy_thread_goes_on_after_barriers),
		cmocka_unit_test(anonymous_memory_takes_a_name),
		cmocka_unit_test(huge_pages_can_be_refused),
		cmocka_unit_test(a_process_can_describe_its_own_layout),
		cmocka_unit_test(another_process_takes_only_hints),
		cmocka_unit_test(pages_are_on_the_first_node),
		cmocka_unit_test(the_default_protection_key_is_always_there),
		cmocka_unit_test(a_new_executable_cannot_be_written),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

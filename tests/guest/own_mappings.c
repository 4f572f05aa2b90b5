// Changes to the memory map that a stub makes alone, and what the rest of the system sees of them.

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tests/support/answered.h"
#include "tests/support/in_child.h"

#define PAGE 4096L
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define RW (PROT_READ | PROT_WRITE)

enum { UNMAPPED = -1 };

// A hint makes the call cross, after which the stub has fresh rights.
static char *map_by_crossing(long pages, int prot)
{
	return (char *)assert_ok(
		mmap((void *)PAGE, (size_t)(pages * PAGE), prot, ANONYMOUS, -1, 0));
}

struct listed {
	int prot;
	unsigned long offset, inode;
};

// What /proc says of each of some pages.
static void list_pages(pid_t pid, const char *first, long count, struct listed *out)
{
	char path[32], line[512];
	snprintf(path, sizeof path, "/proc/%d/maps", pid);
	FILE *maps = fopen(path, "r");
	assert_non_null(maps);
	for (long i = 0; i < count; i++)
		out[i].prot = UNMAPPED;
	while (fgets(line, sizeof line, maps)) {
		char *rest;
		uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, &rest, 16);
		int prot = (rest[1] == 'r' ? PROT_READ : 0) | (rest[2] == 'w' ? PROT_WRITE : 0);
		unsigned long offset = strtoul(rest + 5, &rest, 16);
		unsigned long inode = strtoul(strchr(rest + 1, ' '), NULL, 10);
		for (long i = 0; i < count; i++) {
			uintptr_t page = (uintptr_t)(first + i * PAGE);
			if (page >= start && page < end)
				out[i] = (struct listed){ prot, offset + page - start, inode };
		}
	}
	assert_ok(fclose(maps));
}

static struct listed listed_at(pid_t pid, const char *page)
{
	struct listed listed;
	list_pages(pid, page, 1, &listed);
	return listed;
}

IN_CHILD(anonymous_memory_needs_no_crossing)
{
	map_by_crossing(1, RW);
	char *memory = (char *)ANSWERED(mmap(NULL, 3 * PAGE, RW, ANONYMOUS, -1, 0));
	memory[0] = memory[PAGE] = 1;
	assert_ok(ANSWERED(madvise(memory, PAGE, MADV_DONTNEED)));
	assert_ok(ANSWERED(mprotect(memory + PAGE, PAGE, PROT_READ)));
	assert_ok(ANSWERED(munmap(memory + 2 * PAGE, PAGE)));
	char *brk = (char *)ANSWERED(syscall(SYS_brk, 0));
	assert_ptr_equal(ANSWERED(syscall(SYS_brk, brk + 2 * PAGE)), brk + 2 * PAGE);
	assert_ptr_equal(ANSWERED(syscall(SYS_brk, brk)), brk);
	assert_int_equal(memory[0], 0);
	assert_int_equal(memory[PAGE], 1);
	pid_t child = fork_child();
	if (child == 0)
		_exit(listed_at(getpid(), memory + PAGE).prot);
	assert_exits(child, PROT_READ);
	assert_ok(ANSWERED(mprotect(memory, PAGE, RW)));
	assert_errno(mprotect(memory, 3 * PAGE, PROT_READ), ENOMEM);
	assert_errno(getcwd(memory, PAGE) ? 0 : -1, EFAULT);
}

static int open_numbered_pages(const char *path, char first)
{
	int fd = (int)assert_ok(open(path, O_WRONLY | O_CREAT, 0644));
	for (char i = 0; i < 4; i++)
		assert_int_equal(pwrite(fd, &(char){ (char)(first + i) }, 1, i * PAGE), 1);
	assert_ok(close(fd));
	return (int)assert_ok(open(path, O_RDONLY));
}

static long map_page_at(char *place, int fd, long page)
{
	return (long)mmap(place, PAGE, RW, MAP_PRIVATE | MAP_FIXED, fd, page * PAGE);
}

static char *map_as_a_loader(int fd)
{
	return (char *)assert_ok(mmap(NULL, 4 * PAGE, PROT_READ, MAP_PRIVATE, fd, 0));
}

static void a_file_is_mapped_again_alone_only_through_the_same_descriptor(void **state)
{
	int fd = open_numbered_pages("one", 10), other = open_numbered_pages("other", 20);
	for (int i = 0; i < 20; i++) // until mmap has been patched
		assert_ok(munmap(map_as_a_loader(fd), 4 * PAGE));
	char *library = map_as_a_loader(fd);
	assert_ok(ANSWERED(map_page_at(library + PAGE, fd, 3)));
	assert_ok(ANSWERED(mprotect(library + PAGE, PAGE, PROT_READ)));
	assert_int_equal(library[PAGE], 13);
	struct listed page = listed_at(getpid(), library + PAGE);
	assert_int_equal(page.offset, 3 * PAGE);
	assert_int_equal(page.inode, listed_at(getpid(), library).inode);

	library = map_as_a_loader(fd);
	assert_ok(dup2(other, fd));
	assert_ok(map_page_at(library + PAGE, fd, 3));
	assert_int_equal(library[PAGE], 23);

	library = map_as_a_loader(fd);
	assert_ok(close(fd));
	assert_errno(map_page_at(library + PAGE, fd, 3), EBADF);
	assert_int_equal(open("one", O_RDONLY), fd);
	assert_ok(map_page_at(library + PAGE, fd, 2));
	assert_int_equal(library[PAGE], 12);
	assert_ok(close(fd));
	assert_ok(close(other));
}

static void map_under_a_limit_and_then_without(void)
{
	assert_ok(setrlimit(RLIMIT_AS, &(struct rlimit){ 1UL << 46, RLIM_INFINITY }));
	int fd = open_numbered_pages("one", 10), other = open_numbered_pages("other", 20);
	char *library = map_as_a_loader(fd);
	assert_ok(mmap(NULL, 4 * PAGE, PROT_READ, MAP_SHARED, other, 0));
	assert_ok(setrlimit(RLIMIT_AS, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY }));
	map_by_crossing(1, RW);
	calls_answered_when_cool();
	assert_ok(map_page_at(library + PAGE, fd, 3));
	assert_int_equal(library[PAGE], 13);
}

static void a_file_that_was_mapped_since_does_not_take_its_place(void **state)
{
	assert_in_child(map_under_a_limit_and_then_without);
}

// The child makes no syscall after `act`, so only its parent can make the Sentry look.
static pid_t act_and_spin(char *(*act)(void), char **result)
{
	char *_Atomic *shared =
		(void *)assert_ok(mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
	pid_t child = fork_child();
	if (child == 0)
		for (*shared = act();;)
			__builtin_ia32_pause();
	while (!(*result = *shared))
		sleep_ms(1);
	return child;
}

static char *map_and_protect(void)
{
	map_by_crossing(1, RW);
	char *memory = mmap(NULL, 2 * PAGE, RW, ANONYMOUS, -1, 0);
	*memory = 7;
	mprotect(memory + PAGE, PAGE, PROT_NONE);
	return memory;
}

static void other_processes_see_the_changes_at_once(void **state)
{
	char *memory, bytes[2 * PAGE];
	pid_t child = act_and_spin(map_and_protect, &memory);
	int prot = listed_at(child, memory + PAGE).prot;
	ssize_t got = process_vm_readv(child, &(struct iovec){ bytes, sizeof bytes }, 1,
				       &(struct iovec){ memory, sizeof bytes }, 1, 0);
	assert_ok(kill(child, SIGKILL));
	assert_killed(child, SIGKILL);
	assert_int_equal(prot, PROT_NONE);
	assert_int_equal(got, PAGE);
	assert_int_equal(bytes[0], 7);
}

static char *lock_map_and_let_go(void)
{
	int fd = open("locked", O_RDONLY);
	char *library = map_as_a_loader(fd);
	flock(fd, LOCK_EX);
	close(fd);
	munmap(library + PAGE, 3 * PAGE);
	munmap(library, PAGE);
	return library;
}

static void the_last_munmap_of_a_file_releases_its_lock(void **state)
{
	int fd = open_numbered_pages("locked", 0);
	char *unused;
	pid_t child = act_and_spin(lock_map_and_let_go, &unused);
	int result = flock(fd, LOCK_EX | LOCK_NB);
	assert_ok(kill(child, SIGKILL));
	assert_killed(child, SIGKILL);
	assert_int_equal(result, 0);
	assert_ok(close(fd));
}

IN_CHILD(limits_and_locks_still_count)
{
	char *memory = map_by_crossing(4, RW);
	assert_ok(mlock(memory, PAGE));
	assert_ok(mprotect(memory + 2 * PAGE, PAGE, PROT_READ));
	assert_errno(madvise(memory, PAGE, MADV_DONTNEED), EINVAL);
	map_by_crossing(1, RW);
	assert_ok(setrlimit(RLIMIT_DATA, &(struct rlimit){ PAGE, RLIM_INFINITY }));
	assert_errno(mmap(NULL, PAGE, RW, ANONYMOUS, -1, 0), ENOMEM);
	assert_errno(mprotect(memory + 2 * PAGE, PAGE, RW), ENOMEM);
}

static void *read_into(void *argument)
{
	const struct iovec *where = argument;
	return (void *)read((int)where->iov_len, where->iov_base, 1);
}

IN_CHILD(a_blocked_read_into_memory_that_was_protected_meanwhile_loses_nothing)
{
	int ends[2];
	assert_ok(pipe(ends));
	_Atomic char *go =
		(void *)assert_ok(mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
	pid_t writer = fork_child();
	if (writer == 0) {
		while (!*go)
			sleep_ms(1);
		_exit(write(ends[1], "x", 1) != 1);
	}
	struct iovec where = { map_by_crossing(1, RW), (size_t)ends[0] };
	pthread_t reader;
	void *result;
	assert_int_equal(pthread_create(&reader, NULL, read_into, &where), 0);
	sleep_ms(20);
	assert_ok(mprotect(where.iov_base, PAGE, RW));
	assert_ok(mprotect(where.iov_base, PAGE, PROT_READ));
	*go = 1;
	assert_int_equal(pthread_join(reader, &result), 0);
	assert_int_equal((long)result, -1);
	assert_exits(writer, 0);
	assert_ok(close(ends[1]));
	assert_int_equal(read(ends[0], &result, 1), 1);
}

enum { BLOCKS = 8, BLOCK_PAGES_MAX = 6 };

struct block {
	char *start;
	long pages;
	int prot[BLOCK_PAGES_MAX];
	char content[BLOCK_PAGES_MAX];
};

static void check_block(const struct block *block, bool with_proc)
{
	struct listed listed[BLOCK_PAGES_MAX];
	if (with_proc)
		list_pages(getpid(), block->start, block->pages, listed);
	for (long i = 0; i < block->pages; i++) {
		if (with_proc)
			assert_int_equal(listed[i].prot, block->prot[i]);
		if (block->prot[i])
			assert_int_equal(block->start[i * PAGE], block->content[i]);
	}
}

static void change_block(struct block *block, unsigned *seed)
{
	static const int protections[] = { PROT_NONE, PROT_READ, RW, RW };
	int prot = protections[rand_r(seed) % 4], how = block->pages ? rand_r(seed) % 5 : 0;
	long page = block->pages ? rand_r(seed) % block->pages : 0;
	char *at = block->start + page * PAGE;
	if (how == 0) {
		if (block->pages)
			assert_ok(munmap(block->start, (size_t)(block->pages * PAGE)));
		*block = (struct block){ .pages = 1 + rand_r(seed) % BLOCK_PAGES_MAX };
		block->start = (char *)assert_ok(
			mmap(NULL, (size_t)(block->pages * PAGE), prot, ANONYMOUS, -1, 0));
		for (long i = 0; i < block->pages; i++)
			block->prot[i] = prot;
	} else if (how == 1) {
		assert_ok(mmap(at, PAGE, block->prot[page] = prot, ANONYMOUS | MAP_FIXED, -1, 0));
		block->content[page] = 0;
	} else if (how == 2) {
		assert_ok(mprotect(at, PAGE, block->prot[page] = prot));
	} else if (how == 3) {
		assert_ok(madvise(at, PAGE, MADV_DONTNEED));
		block->content[page] = 0;
	} else if (block->prot[page] == RW) {
		*at = block->content[page] = (char)rand_r(seed);
	}
}

static void *change_blocks(void *argument)
{
	unsigned seed = (unsigned)(uintptr_t)argument;
	struct block blocks[BLOCKS] = { 0 };
	for (int step = 0; step < 3000; step++) {
		struct block *block = &blocks[rand_r(&seed) % BLOCKS];
		change_block(block, &seed);
		check_block(block, step % 64 == 0);
	}
	return NULL;
}

IN_CHILD(threads_that_change_the_map_at_random_never_meet)
{
	pthread_t threads[3];
	change_blocks(NULL);
	for (uintptr_t i = 0; i < 3; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, change_blocks, (void *)(i + 1)),
				 0);
	for (int i = 0; i < 3; i++)
		assert_int_equal(pthread_join(threads[i], NULL), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(anonymous_memory_needs_no_crossing),
		TEST_IN_TMP(a_file_is_mapped_again_alone_only_through_the_same_descriptor),
		TEST_IN_TMP(a_file_that_was_mapped_since_does_not_take_its_place),
		cmocka_unit_test(other_processes_see_the_changes_at_once),
		TEST_IN_TMP(the_last_munmap_of_a_file_releases_its_lock),
		cmocka_unit_test(limits_and_locks_still_count),
		cmocka_unit_test(
			a_blocked_read_into_memory_that_was_protected_meanwhile_loses_nothing),
		cmocka_unit_test(threads_that_change_the_map_at_random_never_meet),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

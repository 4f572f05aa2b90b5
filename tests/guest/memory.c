// The memory map.

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tests/support/in_child.h"

#define PAGE 4096L
#define MIB (1L << 20)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static char *map_pages(long pages, int flags)
{
	return (char *)assert_ok(mmap(NULL, pages * PAGE, READ_WRITE, flags, -1, 0));
}

static int signal_from_reading(const volatile char *address)
{
	pid_t child = fork_child();
	if (child == 0)
		_exit(*address & 0);
	return wait_status_of(child) & 0x7f;
}

IN_CHILD(bad_mappings_are_refused)
{
	assert_errno(mmap(NULL, 0, READ_WRITE, ANONYMOUS, -1, 0), EINVAL);
	assert_errno(mmap(NULL, PAGE, READ_WRITE, MAP_ANONYMOUS, -1, 0), EINVAL);
	assert_errno(mmap((void *)0x10001, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0), EINVAL);
	assert_errno(mmap(NULL, 1L << 60, READ_WRITE, ANONYMOUS, -1, 0), ENOMEM);
	assert_errno(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, 999, 0), EBADF);
	assert_errno(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open("/", O_RDONLY), 0), ENODEV);
	assert_errno(munmap((void *)1, PAGE), EINVAL);
}

IN_CHILD(noreplace_leaves_the_old_data)
{
	char *pages = map_pages(3, ANONYMOUS);
	pages[PAGE] = 'x';
	assert_ok(munmap(pages, PAGE));
	assert_errno(mmap(pages, 2 * PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
		     EEXIST);
	assert_int_equal(pages[PAGE], 'x');
	assert_ptr_equal(mmap(pages, 2 * PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0), pages);
	assert_int_equal(pages[PAGE], 0);
}

IN_CHILD(holes_and_protections_hold)
{
	char *pages = map_pages(4, ANONYMOUS);
	assert_ok(munmap(pages + 2 * PAGE, PAGE));
	assert_errno(mprotect(pages + PAGE, 3 * PAGE, PROT_NONE), ENOMEM);
	assert_int_equal(signal_from_reading(pages), 0);
	assert_int_equal(signal_from_reading(pages + PAGE), SIGSEGV);
	assert_int_equal(signal_from_reading(pages + 2 * PAGE), SIGSEGV);
	assert_int_equal(signal_from_reading(pages + 3 * PAGE), 0);
	assert_errno(msync(pages, 4 * PAGE, MS_ASYNC), ENOMEM);
	unsigned char resident[4] = { 0 };
	assert_errno(mincore(pages, 4 * PAGE, resident), ENOMEM);
	pages[0] = 1;
	assert_ok(mincore(pages, PAGE, resident));
	assert_int_equal(resident[0] & 1, 1);
}

IN_CHILD(a_fork_copies_private_memory_and_shares_the_rest)
{
	char *own = map_pages(1, ANONYMOUS), *shared = map_pages(1, MAP_SHARED | MAP_ANONYMOUS);
	char *wiped = map_pages(1, ANONYMOUS), *kept_out = map_pages(1, ANONYMOUS);
	*wiped = 1;
	assert_ok(madvise(wiped, PAGE, MADV_WIPEONFORK));
	assert_ok(madvise(kept_out, PAGE, MADV_DONTFORK));
	pid_t child = fork_child();
	if (child == 0) {
		*own = *shared = 1;
		assert_errno(mprotect(kept_out, PAGE, PROT_READ), ENOMEM);
		_exit(*wiped);
	}
	assert_exits(child, 0);
	assert_int_equal(*own, 0);
	assert_int_equal(*shared, 1);
	assert_ok(madvise(wiped, PAGE, MADV_DONTNEED));
	assert_int_equal(*wiped, 0);
	assert_errno(madvise(shared, PAGE, MADV_FREE), EINVAL);
	assert_errno(madvise(own, PAGE, 9999), EINVAL);
}

static void a_file_and_its_mappings_agree(void **state)
{
	write_file("file", "abc");
	int fd = (int)assert_ok(open("file", O_RDWR)),
	    read_only = (int)assert_ok(open("file", O_RDONLY));
	char *shared = (char *)assert_ok(mmap(NULL, 2 * PAGE, READ_WRITE, MAP_SHARED, fd, 0));
	char *own = (char *)assert_ok(mmap(NULL, PAGE, READ_WRITE, MAP_PRIVATE, read_only, 0));
	char *viewer = (char *)assert_ok(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, read_only, 0));
	own[0] = 'P';
	shared[1] = 'S';
	assert_ok(pwrite(fd, "W", 1, 2));
	assert_ok(msync(shared, PAGE, MS_SYNC));
	assert_string_equal(read_file("file"), "aSW");
	assert_string_equal(viewer, "aSW");
	assert_string_equal(own, "Pbc");
	assert_int_equal(signal_from_reading(shared + PAGE), SIGBUS);
	assert_errno(read(fd, shared + PAGE, 1), EFAULT);
	assert_errno(mprotect(viewer, PAGE, READ_WRITE), EACCES);
	assert_errno(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, read_only, 0), EACCES);
	assert_ok(munmap(shared, 2 * PAGE) | munmap(own, PAGE) | munmap(viewer, PAGE) | close(fd) |
		  close(read_only));
}

IN_CHILD(mremap_grows_moves_and_shrinks)
{
	char *pages = map_pages(3, ANONYMOUS);
	pages[0] = 'x';
	assert_errno(mremap(pages, PAGE, 2 * PAGE, 0), ENOMEM);
	assert_ptr_equal(mremap(pages, 3 * PAGE, PAGE, 0), pages);
	assert_ptr_equal(mremap(pages, PAGE, 2 * PAGE, 0), pages);
	char *moved = (char *)assert_ok(mremap(pages, PAGE, 1000 * PAGE, MREMAP_MAYMOVE));
	moved[999 * PAGE] = 1;
	assert_int_equal(moved[0], 'x');
	assert_errno(mremap(pages, PAGE, PAGE, 0), EFAULT);
	char *twin = (char *)assert_ok(
		mremap(moved, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL));
	assert_int_equal(twin[0], 'x');
	assert_int_equal(moved[0], 0);
	assert_errno(mremap(moved, PAGE, PAGE, MREMAP_FIXED, twin), EINVAL);
}

IN_CHILD(a_sealed_mapping_stays_as_it_is)
{
	enum { MSEAL = 462 };
	char *pages = map_pages(2, ANONYMOUS);
	assert_ok(mprotect(pages, PAGE, PROT_READ));
	if (syscall(MSEAL, pages, PAGE, 0) < 0)
		skip_because("this kernel has no mseal");
	assert_errno(munmap(pages, 2 * PAGE), EPERM);
	assert_errno(mprotect(pages, PAGE, READ_WRITE), EPERM);
	assert_errno(madvise(pages, PAGE, MADV_DONTNEED), EPERM);
	assert_errno(mremap(pages, PAGE, 9 * PAGE, MREMAP_MAYMOVE), EPERM);
	assert_errno(mmap(pages, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0), EPERM);
	assert_ok(munmap(pages + PAGE, PAGE));
	assert_errno(syscall(MSEAL, pages, 2 * PAGE, 0), ENOMEM);
}

IN_CHILD(a_shared_files_pages_can_be_rearranged)
{
	int fd = (int)assert_ok(memfd_create("pages", 0));
	assert_ok(pwrite(fd, "b", 1, PAGE));
	char *pages = (char *)assert_ok(mmap(NULL, 2 * PAGE, READ_WRITE, MAP_SHARED, fd, 0));
	assert_ok(remap_file_pages(pages, PAGE, 0, 1, 0));
	assert_int_equal(pages[0], 'b');
	assert_errno(remap_file_pages(map_pages(1, ANONYMOUS), PAGE, 0, 0, 0), EINVAL);
}

IN_CHILD(the_break_moves_both_ways)
{
	char *start = (char *)syscall(SYS_brk, 0), *end = start + 100 * PAGE;
	assert_ptr_equal(syscall(SYS_brk, end), end);
	end[-1] = 1;
	assert_ptr_equal(syscall(SYS_brk, start), start);
	assert_int_equal(signal_from_reading(end - 1), SIGSEGV);
	assert_ptr_equal(syscall(SYS_brk, 1L << 50), start);
}

static sigjmp_buf after_fault;

static void jump_with_code(int signal, siginfo_t *info, void *context)
{
	siglongjmp(after_fault, info->si_code);
}

// Gives SIGSEGV's code, or 0.
static int fault_from_reading(const volatile char *address)
{
	struct sigaction action = { .sa_sigaction = jump_with_code, .sa_flags = SA_SIGINFO };
	assert_ok(sigaction(SIGSEGV, &action, NULL));
	int code = sigsetjmp(after_fault, 1);
	return code ?: *address & 0;
}

static char *move_break(char *to)
{
	assert_ptr_equal(syscall(SYS_brk, to), to);
	return to;
}

static char *page_above_break(void)
{
	return (char *)((syscall(SYS_brk, 0) + PAGE - 1) & -PAGE);
}

IN_CHILD(a_large_heap_ends_exactly_at_the_break)
{
	static const long steps[] = { 300, 33, 500, -1, -7, 3, 1200, -600, 610, -1900, 900, -2, 1 };
	char *end = page_above_break();
	for (size_t i = 0; i < sizeof steps / sizeof steps[0]; i++) {
		char *old = end;
		end = move_break(end + steps[i] * PAGE);
		for (; old < end; old += PAGE) {
			assert_true(!old[0] && !old[PAGE - 1]);
			old[0] = old[PAGE - 1] = 1;
		}
		assert_int_equal(end[-1], 1);
		assert_int_equal(fault_from_reading(end), SEGV_MAPERR);
		assert_errno(mprotect(end, PAGE, PROT_READ), ENOMEM);
		assert_errno(syscall(SYS_getcwd, end, PAGE), EFAULT);
	}
}

static long resident_bytes(void)
{
	const char *resident = strstr(read_file("/proc/self/status"), "VmRSS:");
	assert_non_null(resident);
	return strtol(resident + strlen("VmRSS:"), NULL, 10) << 10;
}

IN_CHILD(a_heap_and_mappings_that_are_not_touched_take_no_memory)
{
	long before = resident_bytes();
	char *end = page_above_break();
	for (int i = 0; i < 1000; i++) {
		end = move_break(end + MIB);
		map_pages(MIB / PAGE, ANONYMOUS);
	}
	assert_in_range(resident_bytes(), 1, before + 2 * MIB);
}

IN_CHILD(locking_on_fault_fills_nothing)
{
	long before = resident_bytes();
	assert_ok(mlockall(MCL_FUTURE | MCL_ONFAULT));
	if (mmap(NULL, 6 * MIB, READ_WRITE, ANONYMOUS, -1, 0) == MAP_FAILED)
		skip_because("RLIMIT_MEMLOCK is under 6 MiB");
	assert_in_range(resident_bytes(), 1, before + 2 * MIB);
}

static void assert_sparse_table_stays_small(int advice)
{
	long before = resident_bytes();
	char *table = map_pages(256 * MIB / PAGE, ANONYMOUS);
	madvise(table, 256 * MIB, advice); // which a kernel without huge pages refuses
	for (long at = 0; at < 256 * MIB; at += 2 * MIB)
		table[at] = 1;
	assert_in_range(resident_bytes(), 1, before + 4 * MIB);
}

IN_CHILD(a_sparse_table_gets_small_pages_unless_the_host_or_the_program_says_otherwise)
{
	assert_sparse_table_stays_small(MADV_NOHUGEPAGE);
	if (!strstr(read_file("/sys/kernel/mm/transparent_hugepage/enabled"), "[always]"))
		assert_sparse_table_stays_small(MADV_NORMAL);
}

// Often enough for the call to get hot.
static void swing_break(char *low, long pages)
{
	for (int i = 0; i < 200; i++) {
		char *high = move_break(low + pages * PAGE);
		assert_true(!low[0] && !high[-1]);
		low[0] = high[-1] = 1;
		move_break(low + PAGE + 1);
		move_break(low);
	}
}

IN_CHILD(a_swinging_break_is_where_every_call_expects_it)
{
	char *low = move_break(page_above_break() + PAGE), range[64];
	for (long pages = 9; pages < 1000; pages *= 10) {
		swing_break(low, pages);
		assert_int_equal(fault_from_reading(low), SEGV_MAPERR);
		char *end = move_break(low + 5 * PAGE);
		assert_ok(snprintf(range, sizeof range, "-%lx rw-p", (unsigned long)end));
		assert_non_null(strstr(read_file("/proc/self/maps"), range));
		assert_int_equal(signal_from_reading(end - 1), 0);
		assert_int_equal(signal_from_reading(end), SIGSEGV);
		move_break(low);
	}
	swing_break(low, 9);
	char *blocker = low + 4 * PAGE;
	assert_ok(mmap(blocker, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
	assert_ptr_equal(syscall(SYS_brk, blocker), low);
	assert_ok(munmap(blocker, PAGE));
	swing_break(low, 9);
	assert_ok(setrlimit(RLIMIT_DATA, &(struct rlimit){ PAGE, PAGE }));
	assert_ptr_equal(syscall(SYS_brk, low + PAGE), low);
}

IN_CHILD(the_room_above_a_large_heap_is_free)
{
	char *end = move_break(page_above_break() + 3 * MIB), *above = end + 4 * PAGE;
	assert_ptr_equal(mmap(above, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
			 above);
	assert_ptr_equal(mremap(above, PAGE, 3 * PAGE, 0), above);
	above[2 * PAGE] = 1;
	assert_ptr_equal(syscall(SYS_brk, above + PAGE), end);
	assert_ok(munmap(above, 3 * PAGE));
	move_break(above + 9 * PAGE);
	assert_int_equal(above[2 * PAGE], 0);
}

IN_CHILD(a_large_mapping_and_a_small_neighbour_grow_as_one)
{
	char *room = map_pages(4 * MIB / PAGE + 2, ANONYMOUS);
	assert_ok(munmap(room, 4 * MIB + 2 * PAGE));
	const long offsets[] = { 0, PAGE, PAGE + 4 * MIB, 2 * PAGE + 4 * MIB };
	for (int i = 0; i < 3; i++) {
		char *at = room + offsets[i];
		assert_ok(mmap(at, offsets[i + 1] - offsets[i], READ_WRITE, ANONYMOUS | MAP_FIXED,
			       -1, 0));
		*at = (char)(i + 1);
	}
	char *moved = (char *)assert_ok(mremap(room, offsets[3], 64 * MIB, MREMAP_MAYMOVE));
	for (int i = 0; i < 3; i++)
		assert_int_equal(moved[offsets[i]], i + 1);
}

static void do_nothing(int signal)
{
}

// Only the host knows that it will not commit this much.
IN_CHILD(what_the_host_refuses_changes_nothing)
{
	const long vast = 1L << 44;
	char *none = (char *)assert_ok(mmap(NULL, vast, PROT_NONE, ANONYMOUS, -1, 0));
	if (mprotect(none, vast, READ_WRITE) == 0)
		skip_because("this host commits any amount of memory");
	char *end = (char *)syscall(SYS_brk, 0);
	static char maps[64 << 10];
	strncpy(maps, read_file("/proc/self/maps"), sizeof maps - 1);
	assert_ok(signal(SIGALRM, do_nothing));
	assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 500 }, { 0, 500 } }, NULL));
	for (int i = 0; i < 500; i++) {
		assert_errno(mprotect(none, vast, READ_WRITE), ENOMEM);
		assert_errno(mmap(NULL, vast, READ_WRITE, ANONYMOUS, -1, 0), ENOMEM);
		assert_ptr_equal(syscall(SYS_brk, end + vast / 2), end);
		char *page = map_pages(1, ANONYMOUS);
		*page = 1;
		assert_ok(munmap(page, PAGE));
	}
	assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
	assert_string_equal(read_file("/proc/self/maps"), maps);
	assert_ptr_equal(syscall(SYS_brk, 0), end);
}

IN_CHILD(the_stack_grows_to_a_raised_limit)
{
	struct rlimit limit;
	assert_ok(getrlimit(RLIMIT_STACK, &limit));
	limit.rlim_cur = 32 << 20;
	if (setrlimit(RLIMIT_STACK, &limit) < 0)
		skip_because("the hard limit on the stack is low");
	char *frame = __builtin_frame_address(0);
	assert_int_equal(signal_from_reading(frame - (20 << 20)), 0);
	assert_int_equal(signal_from_reading(frame - (40 << 20)), SIGSEGV);
}

IN_CHILD(limits_are_enforced)
{
	char *pages = map_pages(8, ANONYMOUS);
	assert_ok(setrlimit(RLIMIT_AS, &(struct rlimit){ 1L << 30, 1L << 30 }));
	assert_errno(mmap(NULL, 1L << 30, PROT_NONE, ANONYMOUS, -1, 0), ENOMEM);
	assert_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 4 * PAGE, 4 * PAGE }));
	if (geteuid() == 0)
		assert_ok(setuid(65534));
	assert_ok(mlock(pages, 2 * PAGE));
	assert_ok(mlock2(pages, 4 * PAGE, MLOCK_ONFAULT));
	assert_errno(mlock(pages, 5 * PAGE), ENOMEM);
	assert_errno(mlockall(MCL_CURRENT), ENOMEM);
	assert_errno(madvise(pages, PAGE, MADV_DONTNEED), EINVAL);
	assert_ok(munlock(pages, PAGE));
	assert_ok(madvise(pages, PAGE, MADV_DONTNEED));
	assert_ok(mremap(pages + PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL));
	assert_ok(madvise(pages + PAGE, PAGE, MADV_DONTNEED));
	assert_errno(madvise(pages + 2 * PAGE, PAGE, MADV_DONTNEED), EINVAL);
	assert_ok(munlockall());
	assert_ok(madvise(pages, 8 * PAGE, MADV_DONTNEED));
}

IN_CHILD(scattered_mappings_never_overlap)
{
	enum { COUNT = 600 };
	static char *held[COUNT];
	for (int round = 0; round < 3; round++)
		for (int i = round; i < COUNT; i += round + 1) {
			long size = (1 + i % 5) * PAGE;
			if (held[i])
				assert_ok(munmap(held[i], size));
			held[i] = memset(map_pages(size / PAGE, ANONYMOUS), i, size);
		}
	for (int i = 0; i < COUNT; i++)
		assert_true(held[i][0] == (char)i && held[i][(1 + i % 5) * PAGE - 1] == (char)i);
}

IN_CHILD(a_parent_reads_and_writes_its_childs_memory)
{
	static volatile char cell[8] = "before";
	char seen[8];
	pid_t child = fork_child();
	if (child == 0) {
		while (cell[0] == 'b')
			sleep_ms(1);
		_exit(cell[0]);
	}
	struct iovec there = { (char *)cell, sizeof cell };
	assert_int_equal(process_vm_readv(child, &(struct iovec){ seen, 8 }, 1, &there, 1, 0), 8);
	assert_string_equal(seen, "before");
	assert_errno(process_vm_readv(child, &there, 1, &(struct iovec){ NULL, 8 }, 1, 0), EFAULT);
	assert_int_equal(process_vm_writev(child, &(struct iovec){ "a", 1 }, 1, &there, 1, 0), 1);
	assert_exits(child, 'a');
}

static void process_vm_readv_stops_at_write_only_memory(void **state)
{
	char *pages = mmap(NULL, 2 * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), seen[8];
	struct iovec here = { seen, sizeof seen }, there = { pages + PAGE - 3, sizeof seen };
	assert_errno(process_vm_readv(getpid(), &here, 1, &there, 1, 0), EFAULT);
	assert_ok(mprotect(pages, PAGE, PROT_READ));
	assert_int_equal(process_vm_readv(getpid(), &here, 1, &there, 1, 0), 3);
	assert_ok(munmap(pages, 2 * PAGE));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(bad_mappings_are_refused),
		cmocka_unit_test(noreplace_leaves_the_old_data),
		cmocka_unit_test(holes_and_protections_hold),
		cmocka_unit_test(process_vm_readv_stops_at_write_only_memory),
		cmocka_unit_test(a_fork_copies_private_memory_and_shares_the_rest),
		TEST_ON_EACH_FS(a_file_and_its_mappings_agree),
		cmocka_unit_test(mremap_grows_moves_and_shrinks),
		cmocka_unit_test(a_sealed_mapping_stays_as_it_is),
		cmocka_unit_test(a_shared_files_pages_can_be_rearranged),
		cmocka_unit_test(the_break_moves_both_ways),
		cmocka_unit_test(a_large_heap_ends_exactly_at_the_break),
		cmocka_unit_test(a_heap_and_mappings_that_are_not_touched_take_no_memory),
		cmocka_unit_test(locking_on_fault_fills_nothing),
		cmocka_unit_test(
			a_sparse_table_gets_small_pages_unless_the_host_or_the_program_says_otherwise),
		cmocka_unit_test(a_swinging_break_is_where_every_call_expects_it),
		cmocka_unit_test(the_room_above_a_large_heap_is_free),
		cmocka_unit_test(a_large_mapping_and_a_small_neighbour_grow_as_one),
		cmocka_unit_test(what_the_host_refuses_changes_nothing),
		cmocka_unit_test(the_stack_grows_to_a_raised_limit),
		cmocka_unit_test(limits_are_enforced),
		cmocka_unit_test(scattered_mappings_never_overlap),
		cmocka_unit_test(a_parent_reads_and_writes_its_childs_memory),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

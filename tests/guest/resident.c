// Which pages are in memory, and what putting them there has cost.
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/guest.h"

#define PAGE 4096L
#define MIB (1L << 20)
#define READ_WRITE (PROT_READ | PROT_WRITE)

// Between pages that keep it apart from its neighbours.
static char *map_alone(long len)
{
	if (may_be_restored())
		skip_because("a copy's pages are not resident until it uses them");
	char *all = mmap(NULL, len + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_ptr_not_equal(all, MAP_FAILED);
	assert_ok(mprotect(all + PAGE, len, READ_WRITE));
	madvise(all + PAGE, len, MADV_NOHUGEPAGE);
	return all + PAGE;
}

// In KiB, of the mapping that starts at `start`, or from smaps_rollup for NULL.
static long figure_of(const void *start, const char *label)
{
	FILE *smaps = fopen(start ? "/proc/self/smaps" : "/proc/self/smaps_rollup", "re");
	assert_non_null(smaps);
	long figure = -1;
	bool is_there = !start;
	for (char line[512], *end; figure < 0 && fgets(line, sizeof line, smaps);) {
		is_there |= strtoul(line, &end, 16) == (uintptr_t)start && *end == '-';
		if (is_there && strncmp(line, label, strlen(label)) == 0)
			figure = strtol(line + strlen(label), NULL, 10);
	}
	fclose(smaps);
	return figure;
}

static uint64_t pagemap_entry(const void *page)
{
	uint64_t entry;
	int fd = assert_ok(open("/proc/self/pagemap", O_RDONLY));
	assert_int_equal(pread(fd, &entry, sizeof entry, (intptr_t)page / PAGE * 8), 8);
	close(fd);
	return entry;
}

static int resident_pages(void *start, long pages)
{
	unsigned char vector[256];
	assert_ok(mincore(start, pages * PAGE, vector));
	int count = 0;
	while (pages--)
		count += vector[pages] & 1;
	return count;
}

static void smaps_counts_the_touched_pages_of_a_mapping(void **state)
{
	char *memory = map_alone(MIB);
	assert_int_equal(figure_of(memory, "Rss:"), 0);
	memset(memory, 1, 10 * PAGE);
	assert_int_equal(figure_of(memory, "Size:"), 1024);
	assert_int_equal(figure_of(memory, "Rss:"), 40);
	assert_int_equal(figure_of(memory, "Pss:"), 40);
	assert_int_equal(figure_of(memory, "Private_Dirty:"), 40);
	assert_int_equal(figure_of(memory, "Anonymous:"), 40);
	assert_int_equal(figure_of(memory, "Shared_Dirty:"), 0);
}

static void neighbours_that_differ_only_in_a_flag_are_counted_apart(void **state)
{
	char *low = map_alone(2 * MIB), *high = low + MIB;
	memset(low, 1, 3 * PAGE);
	memset(high, 1, 7 * PAGE);
	assert_ok(madvise(high, MIB, MADV_DONTDUMP));
	assert_int_equal(figure_of(low, "Rss:"), 12);
	assert_int_equal(figure_of(high, "Rss:"), 28);
	assert_int_equal(figure_of(high, "Pss:"), 28);
}

static void a_fork_halves_the_proportional_size(void **state)
{
	char *memory = map_alone(8 * MIB);
	memset(memory, 1, 8 * MIB);
	pid_t child = fork_child();
	if (!child)
		for (;;)
			pause();
	assert_int_equal(figure_of(memory, "Pss:"), 4096);
	assert_int_equal(figure_of(memory, "Shared_Dirty:"), 8192);
	assert_int_equal(figure_of(memory, "Private_Dirty:"), 0);
	assert_in_range(figure_of(NULL, "Pss_Anon:"), 4096, figure_of(NULL, "Rss:") - 4096);
	kill(child, SIGKILL);
	assert_killed(child, SIGKILL);
	munmap(memory, 8 * MIB);
}

static void pagemap_and_mincore_tell_touched_pages(void **state)
{
	char *memory = map_alone(4 * PAGE);
	memory[PAGE] = 1;
	unsigned char vector[4];
	assert_ok(mincore(memory, 4 * PAGE, vector));
	assert_memory_equal(vector, "\0\1\0\0", 4);
	assert_int_equal(pagemap_entry(memory) >> 61, 0);
	assert_int_equal(pagemap_entry(memory + PAGE) >> 61, 4);
	assert_ok(madvise(memory, 4 * PAGE, MADV_DONTNEED));
	assert_int_equal(resident_pages(memory, 4), 0);
	int fd = assert_ok(open("/proc/self/pagemap", O_RDONLY));
	assert_errno(pread(fd, vector, 4, 0), EINVAL);
	assert_int_equal(pread(fd, &(uint64_t){ 0 }, 8, 1L << 50), 0);
	close(fd);
}

static void pagemap_has_no_frame_for_the_unprivileged(void **state)
{
	pid_t child = fork_child();
	if (!child) {
		if (unshare(CLONE_NEWUSER) < 0)
			skip_because("no user namespace");
		char *memory = map_alone(PAGE);
		*memory = 1;
		assert_int_equal(pagemap_entry(memory) << 9, 0);
		_exit(0);
	}
	assert_exits(child, 0);
}

static void mincore_and_cachestat_see_a_files_written_pages(void **state)
{
	int fd = assert_ok(open("file", O_RDWR | O_CREAT, 0600));
	assert_ok(ftruncate(fd, 256 * PAGE));
	assert_int_equal(pwrite(fd, "x", 1, 200 * PAGE), 1);
	char *memory = mmap(NULL, 256 * PAGE, PROT_READ, MAP_SHARED, fd, 0);
	assert_int_equal(resident_pages(memory, 16), 0);
	assert_int_equal(resident_pages(memory + 200 * PAGE, 1), 1);
	uint64_t range[2] = { 200 * PAGE, PAGE }, counts[5];
	if (syscall(451, fd, range, counts, 0) == 0)
		assert_int_equal(counts[0], 1);
	else
		assert_int_equal(errno, ENOSYS);
	munmap(memory, 256 * PAGE);
	close(fd);
}

static void mlock_faults_pages_in(void **state)
{
	char *memory = map_alone(8 * PAGE);
	assert_ok(mlock2(memory, 4 * PAGE, MLOCK_ONFAULT));
	assert_int_equal(resident_pages(memory, 8), 0);
	assert_ok(mlock(memory + 4 * PAGE, 4 * PAGE));
	assert_int_equal(resident_pages(memory, 8), 4);
	assert_int_equal(figure_of(memory + 4 * PAGE, "Locked:"), 16);
	assert_ok(madvise(memory + 4 * PAGE, PAGE, MADV_DONTNEED_LOCKED));
	assert_int_equal(resident_pages(memory, 8), 3);
	assert_errno(mlock(memory - PAGE, PAGE), ENOMEM);
	memory = mmap(memory, PAGE, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	assert_ok(mlock(memory, PAGE));
	assert_int_equal(resident_pages(memory, 1), 1);
	munmap(memory - PAGE, 10 * PAGE);
}

static void advice_populates_or_says_why_not(void **state)
{
	char *memory = map_alone(8 * PAGE);
	assert_ok(madvise(memory, 5 * PAGE, MADV_POPULATE_WRITE));
	assert_int_equal(figure_of(memory, "Private_Dirty:"), 20);
	assert_errno(madvise(memory - PAGE, PAGE, MADV_POPULATE_READ), EINVAL);
	munmap(memory + 7 * PAGE, PAGE);
	assert_errno(madvise(memory, 8 * PAGE, MADV_POPULATE_READ), ENOMEM);
	int empty = assert_ok(memfd_create("empty", 0));
	memory = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, empty, 0);
	assert_errno(madvise(memory, PAGE, MADV_POPULATE_WRITE), EFAULT);
	close(empty);
}

static void touch_a_segment(void)
{
	if (unshare(CLONE_NEWUSER | CLONE_NEWIPC) < 0)
		skip_because("no user namespace");
	struct shm_info info;
	int id = assert_ok(shmget(IPC_PRIVATE, 64 * PAGE, 0600));
	char *memory = shmat(id, NULL, 0);
	memset(memory, 1, 3 * PAGE);
	assert_ok(shmctl(0, SHM_INFO, (struct shmid_ds *)&info));
	assert_int_equal(info.shm_rss, 3);
}

static void a_segment_has_only_its_touched_pages(void **state)
{
	assert_in_child(touch_a_segment);
}

enum { TOUCHED = 2000 };

static void *touch_pages(void *unused)
{
	memset(map_alone(TOUCHED * PAGE), 1, TOUCHED * PAGE);
	return NULL;
}

static void touch_pages_and_exit(void)
{
	touch_pages(NULL);
}

static long faults_of(int who)
{
	struct rusage usage;
	assert_ok(getrusage(who, &usage));
	return usage.ru_minflt;
}

static long stat_field(int wanted)
{
	const char *at = strrchr(read_file("/proc/self/stat"), ')');
	for (int field = 2; field < wanted; field++)
		at = strchr(at + 1, ' ');
	return strtol(at, NULL, 10);
}

static void a_threads_faults_are_counted_at_once(void **state)
{
	long before = faults_of(RUSAGE_THREAD), in_stat = stat_field(10);
	touch_pages(NULL);
	assert_in_range(faults_of(RUSAGE_THREAD) - before, TOUCHED, TOUCHED + 500);
	assert_in_range(stat_field(10) - in_stat, TOUCHED, TOUCHED + 500);
}

static void the_faults_of_ended_threads_stay_with_the_process(void **state)
{
	map_alone(PAGE); // which may skip
	long before = faults_of(RUSAGE_SELF), own = faults_of(RUSAGE_THREAD);
	for (int i = 1; i <= 3; i++) {
		pthread_t thread;
		assert_int_equal(pthread_create(&thread, NULL, touch_pages, NULL), 0);
		pthread_join(thread, NULL);
		assert_in_range(faults_of(RUSAGE_SELF) - before, i * TOUCHED, i * TOUCHED + 1500);
	}
	assert_true(faults_of(RUSAGE_THREAD) - own < TOUCHED);
}

static void wait_for_a_toucher(void)
{
	assert_in_child(touch_pages_and_exit);
}

static void wait_tells_the_faults_and_peak_of_short_lived_descendants(void **state)
{
	map_alone(PAGE); // which may skip
	long before = faults_of(RUSAGE_CHILDREN);
	struct rusage usage;
	assert_ok(wait4(start_child(wait_for_a_toucher), NULL, 0, &usage));
	assert_in_range(usage.ru_minflt, TOUCHED, TOUCHED + 1500);
	assert_true(usage.ru_maxrss >= TOUCHED * 3);
	assert_int_equal(faults_of(RUSAGE_CHILDREN) - before, usage.ru_minflt);
	assert_int_equal(stat_field(11), faults_of(RUSAGE_CHILDREN));
}

static void futex_waits_are_voluntary_switches(void **state)
{
	pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	pthread_cond_t never = PTHREAD_COND_INITIALIZER;
	struct rusage before, after;
	getrusage(RUSAGE_THREAD, &before);
	pthread_mutex_lock(&lock);
	for (int i = 0; i < 20; i++) {
		struct timespec until;
		clock_gettime(CLOCK_REALTIME, &until);
		until.tv_sec += (until.tv_nsec += 2000000) / 1000000000;
		until.tv_nsec %= 1000000000;
		pthread_cond_timedwait(&never, &lock, &until);
	}
	getrusage(RUSAGE_THREAD, &after);
	assert_true(after.ru_nvcsw + after.ru_nivcsw - before.ru_nvcsw - before.ru_nivcsw >= 10);
}

// Gives a sparse file of 64 MiB on a new tmpfs of 1 MiB, and maps it.
static char *map_on_small_tmpfs(int *fd)
{
	char map[32];
	int uid = (int)geteuid(), gid = (int)getegid();
	if (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
		skip_because("no user namespace");
	snprintf(map, sizeof map, "0 %d 1", uid);
	write_file("/proc/self/uid_map", map);
	write_file("/proc/self/setgroups", "deny");
	snprintf(map, sizeof map, "0 %d 1", gid);
	write_file("/proc/self/gid_map", map);
	assert_ok(mount("none", "/tmp", "tmpfs", 0, "size=1m"));
	*fd = assert_ok(open("/tmp/big", O_RDWR | O_CREAT, 0600));
	assert_ok(ftruncate(*fd, 64 * MIB));
	char *memory = mmap(NULL, 64 * MIB, READ_WRITE, MAP_SHARED, *fd, 0);
	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}

static long free_pages(void)
{
	struct statfs space;
	assert_ok(statfs("/tmp", &space));
	return (long)space.f_bfree;
}

static void fill_small_tmpfs_by_stores(void)
{
	int fd;
	char *memory = map_on_small_tmpfs(&fd);
	for (long page = 0; page < 256; page++)
		memory[page * 61 * PAGE] = 1;
	assert_int_equal(free_pages(), 0);
	pid_t child = fork_child();
	if (!child) {
		memory[61 * PAGE + 1] = 2;
		memory[PAGE] = 1;
		_exit(0);
	}
	assert_int_equal(wait_status_of(child) & 0x7f, SIGBUS);
	assert_ok(mprotect(memory, 64 * MIB, PROT_READ));
	assert_int_equal(memory[61 * PAGE + 1], 2);
	assert_ok(mprotect(memory, 64 * MIB, READ_WRITE));
	assert_ok(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, PAGE));
	memory = mremap(memory, 64 * MIB, 128 * MIB, MREMAP_MAYMOVE);
	memory[PAGE] = 1;
	assert_int_equal(free_pages(), 0);
}

static void a_store_past_the_size_of_a_tmpfs_gets_sigbus(void **state)
{
	assert_in_child(fill_small_tmpfs_by_stores);
}

static void fill_small_tmpfs_by_calls(void)
{
	int fd, zero = assert_ok(open("/dev/zero", O_RDONLY)), ends[2];
	char *memory = map_on_small_tmpfs(&fd);
	assert_ok(pipe(ends));
	assert_int_equal(pwrite(fd, "/tmp", 5, 9 * MIB), 5);
	assert_ok(access(memory + 9 * MIB, F_OK));
	assert_int_equal(write(ends[1], memory + 9 * MIB, 5), 5);
	assert_int_equal(read(ends[0], memory + PAGE - 2, 5), 5);
	assert_string_equal(memory + PAGE - 2, "/tmp");
	assert_int_equal(free_pages(), 253);
	assert_ok(fallocate(fd, 0, 20 * MIB, PAGE));
	assert_int_equal(read(zero, memory + MIB, 2 * MIB), 252 * PAGE);
	memory[20 * MIB] = 1;
}

static void calls_reach_a_mapping_of_a_tmpfs_up_to_its_size(void **state)
{
	assert_in_child(fill_small_tmpfs_by_calls);
}

static void use_futexes_on_small_tmpfs(void)
{
	int fd;
	char *memory = map_on_small_tmpfs(&fd);
	assert_int_equal(syscall(SYS_futex, memory, FUTEX_WAKE, 1), 0);
	assert_errno(syscall(SYS_futex, memory + MIB, FUTEX_WAIT, 1, NULL), EAGAIN);
	assert_errno(
		syscall(SYS_futex, memory + 2 * MIB, FUTEX_WAIT, 0, &(struct timespec){ 0, 1 }),
		ETIMEDOUT);
	assert_ok(syscall(SYS_futex, memory + 3 * MIB, FUTEX_TRYLOCK_PI));
	assert_int_equal(*(pid_t *)(memory + 3 * MIB), gettid());
	assert_ok(mprotect(memory, 64 * MIB, PROT_READ));
	assert_errno(syscall(SYS_futex, memory + 3 * MIB, FUTEX_UNLOCK_PI), EFAULT);
}

static void a_futex_needs_no_earlier_touch_of_its_page(void **state)
{
	assert_in_child(use_futexes_on_small_tmpfs);
}

static long peak_in_mib(void)
{
	return strtol(strstr(read_file("/proc/self/status"), "VmHWM:") + 6, NULL, 10) / 1024;
}

// This program, run again.
static int check_own_peak(const char *how)
{
	char *memory = strcmp(how, "brk") ? map_alone(5 * MIB) : sbrk(5 * MIB);
	bool is_used = strcmp(how, "none");
	if (is_used)
		memset(memory, 1, 5 * MIB);
	if (!strcmp(how, "brk"))
		sbrk(-5 * MIB);
	else if (!strcmp(how, "madvise"))
		assert_ok(madvise(memory, 5 * MIB, MADV_DONTNEED));
	else if (!strcmp(how, "mmap"))
		assert_ok(mmap(memory, 5 * MIB, PROT_NONE, MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS,
			       -1, 0));
	else
		assert_ok(munmap(memory, 5 * MIB));
	struct rusage usage;
	assert_ok(getrusage(RUSAGE_SELF, &usage));
	assert_true(usage.ru_maxrss >= 10 * 1024); // which does go on from the last program
	assert_in_range(peak_in_mib(), is_used ? 5 : 0, is_used ? 9 : 4);
	return 0;
}

static void an_exec_starts_a_new_peak(void **state)
{
	static const char *const ways[] = { "none", "munmap", "madvise", "mmap", "brk" };
	map_alone(PAGE); // which may skip
	for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
		pid_t child = fork_child();
		if (!child) { // picket keeps the host's process for an exec only if it is small
			assert_ok(setrlimit(RLIMIT_STACK, &(struct rlimit){ MIB, MIB }));
			_exit(execl("/proc/self/exe", "self", "grow", ways[i], NULL));
		}
		assert_exits(child, 0);
	}
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "grow")) {
		memset(map_alone(12 * MIB), 1, 12 * MIB);
		return execl("/proc/self/exe", "self", "shrink", argv[2], NULL);
	}
	if (argc == 3 && !strcmp(argv[1], "shrink"))
		return check_own_peak(argv[2]);
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(smaps_counts_the_touched_pages_of_a_mapping),
		cmocka_unit_test(neighbours_that_differ_only_in_a_flag_are_counted_apart),
		cmocka_unit_test(a_fork_halves_the_proportional_size),
		cmocka_unit_test(pagemap_and_mincore_tell_touched_pages),
		cmocka_unit_test(pagemap_has_no_frame_for_the_unprivileged),
		TEST_ON_EACH_FS(mincore_and_cachestat_see_a_files_written_pages),
		cmocka_unit_test(mlock_faults_pages_in),
		cmocka_unit_test(advice_populates_or_says_why_not),
		cmocka_unit_test(a_segment_has_only_its_touched_pages),
		cmocka_unit_test(a_threads_faults_are_counted_at_once),
		cmocka_unit_test(the_faults_of_ended_threads_stay_with_the_process),
		cmocka_unit_test(wait_tells_the_faults_and_peak_of_short_lived_descendants),
		cmocka_unit_test(an_exec_starts_a_new_peak),
		cmocka_unit_test(futex_waits_are_voluntary_switches),
		cmocka_unit_test(a_store_past_the_size_of_a_tmpfs_gets_sigbus),
		cmocka_unit_test(calls_reach_a_mapping_of_a_tmpfs_up_to_its_size),
		cmocka_unit_test(a_futex_needs_no_earlier_touch_of_its_page),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

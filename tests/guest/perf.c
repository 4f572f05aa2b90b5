// perf_event_open's software events: counting, inheritance, samples and their signals.
#include <fcntl.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/in_child.h"

enum { PAGE = 4096, RING = 16 * PAGE, MS = 1000000 };

static long try_open(struct perf_event_attr attr, pid_t pid, int cpu, int group)
{
	attr.size = sizeof attr;
	attr.type = attr.type ?: PERF_TYPE_SOFTWARE;
	attr.exclude_kernel = true;
	return syscall(SYS_perf_event_open, &attr, pid, cpu, group, 0);
}

static int open_event(struct perf_event_attr attr, pid_t pid, int group)
{
	long fd = try_open(attr, pid, -1, group);
	if (fd < 0 && (errno == EACCES || errno == EPERM ||
		       (errno == ENOSYS && access("/proc/sys/kernel/perf_event_paranoid", F_OK))))
		skip_because("this kernel gives us no perf events");
	return (int)assert_ok(fd);
}

static uint64_t count_of(int fd)
{
	uint64_t count;
	assert_int_equal(read(fd, &count, sizeof count), sizeof count);
	return count;
}

// The tests look for samples in this section.
extern const char spin_start[] __asm__("__start_spinning"), spin_end[] __asm__("__stop_spinning");
__attribute__((noinline, section("spinning"))) static void spin(void)
{
	for (volatile int i = 0; i < 1000000; i++)
		continue;
}

static void spin_for_20_ms(void)
{
	for (clock_t start = clock(); clock() - start < 20000;)
		spin();
}

static void touch_pages(size_t count)
{
	char *pages = (char *)assert_ok(
		mmap(NULL, count * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	for (size_t i = 0; i < count; i++)
		pages[i * PAGE] = 1;
}

IN_CHILD(a_group_counts_only_while_it_is_enabled)
{
	skip_if_restored("a restore faults pages in again");
	int clock = open_event(
		(struct perf_event_attr){ .config = PERF_COUNT_SW_TASK_CLOCK,
					  .disabled = true,
					  .read_format = PERF_FORMAT_GROUP |
							 PERF_FORMAT_TOTAL_TIME_ENABLED },
		0, -1);
	int faults = open_event((struct perf_event_attr){ .config = PERF_COUNT_SW_PAGE_FAULTS }, 0,
				clock);
	touch_pages(100);
	assert_int_equal(count_of(faults), 0);
	assert_ok(ioctl(clock, PERF_EVENT_IOC_ENABLE, PERF_IOC_FLAG_GROUP));
	touch_pages(100);
	spin_for_20_ms();
	assert_ok(ioctl(clock, PERF_EVENT_IOC_DISABLE, PERF_IOC_FLAG_GROUP));
	touch_pages(400);
	uint64_t values[4];
	assert_errno(read(clock, values, 24), ENOSPC);
	assert_int_equal(read(clock, values, sizeof values), sizeof values);
	assert_int_equal(values[0], 2);
	assert_true(values[1] >= 19 * MS && values[2] >= 19 * MS);
	assert_in_range(values[3], 100, 300);
	assert_ok(ioctl(faults, PERF_EVENT_IOC_RESET, 0));
	assert_int_equal(count_of(faults), 0);
}

IN_CHILD(children_are_counted_from_their_exec)
{
	skip_if_restored("a restore faults pages in again");
	int go[2];
	assert_ok(pipe(go));
	pid_t child = fork_child();
	if (!child) {
		close(go[1]);
		if (read(go[0], &(char){ 0 }, 1) != 1)
			_exit(1);
		for (int i = 0; i < 10; i++)
			touch_pages(400);
		_exit(execl("/proc/self/exe", "perf", "--fork", NULL));
	}
	struct perf_event_attr attr = { .config = PERF_COUNT_SW_PAGE_FAULTS,
					.disabled = true,
					.enable_on_exec = true };
	int own = open_event(attr, child, -1);
	attr.inherit = true;
	int all = open_event(attr, child, -1);
	assert_ok(write(go[1], "", 1));
	assert_exits(child, 0);
	assert_in_range(count_of(own), 1, 2000);
	assert_in_range(count_of(all) - count_of(own), 400, 2000);
}

IN_CHILD(samples_and_mappings_reach_the_ring)
{
	int fd = open_event((struct perf_event_attr){ .config = PERF_COUNT_SW_CPU_CLOCK,
						      .sample_period = MS,
						      .wakeup_events = 10,
						      .mmap = true,
						      .sample_type = PERF_SAMPLE_IP |
								     PERF_SAMPLE_TID |
								     PERF_SAMPLE_CALLCHAIN,
						      .sample_max_stack = 4 },
			    0, -1);
	assert_errno(mmap(NULL, PAGE + 3 * PAGE, PROT_READ, MAP_SHARED, fd, 0), EINVAL);
	struct perf_event_mmap_page *ring = (void *)assert_ok(
		mmap(NULL, PAGE + RING, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
	long code = assert_ok(mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE,
				   open("/proc/self/exe", O_RDONLY), 0));
	for (int round = 0; round < 2; round++)
		do
			spin_for_20_ms();
		while (!assert_ok(poll(&(struct pollfd){ fd, POLLIN }, 1, 0)));
	assert_ok(ioctl(fd, PERF_EVENT_IOC_DISABLE, 0));
	int hits = 0, mappings = 0;
	for (uint64_t at = 0; at < ring->data_head;) {
		const struct perf_event_header *header = (void *)((char *)ring + PAGE + at);
		const uint64_t *words = (const void *)(header + 1);
		at += header->size;
		mappings += header->type == PERF_RECORD_MMAP && words[1] == (uint64_t)code;
		if (header->type != PERF_RECORD_SAMPLE)
			continue;
		assert_int_equal(words[1] >> 32, gettid());
		assert_in_range(words[2], 2, 5);
		assert_int_equal(words[3], PERF_CONTEXT_USER);
		assert_int_equal(words[4], words[0]);
		hits += words[0] >= (uintptr_t)spin_start && words[0] < (uintptr_t)spin_end;
	}
	assert_true(hits >= 3);
	assert_true(mappings == 1 || (mappings && may_be_restored()));
}

IN_CHILD(a_full_ring_counts_what_it_loses)
{
	int fd = open_event((struct perf_event_attr){ .sample_period = MS,
						      .sample_type = PERF_SAMPLE_STACK_USER,
						      .sample_stack_user = 1024,
						      .read_format = PERF_FORMAT_LOST },
			    0, -1);
	struct perf_event_mmap_page *ring = (void *)assert_ok(
		mmap(NULL, PAGE + PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
	for (uint64_t values[2] = { 0 }; !values[1]; spin())
		assert_ok(read(fd, values, sizeof values));
	assert_in_range(ring->data_head, 1024, PAGE);
}

static volatile sig_atomic_t overflows, last_code;

static void note_overflow(int signal, siginfo_t *info, void *context)
{
	last_code = info->si_code;
	overflows++;
}

IN_CHILD(an_overflow_sends_a_signal)
{
	int fd = open_event((struct perf_event_attr){ .sample_period = 2 * MS, .disabled = true },
			    0, -1);
	assert_ok(sigaction(
		SIGPROF,
		&(struct sigaction){ .sa_sigaction = note_overflow, .sa_flags = SA_SIGINFO },
		NULL));
	assert_ok(fcntl(fd, F_SETFL, O_ASYNC));
	assert_ok(fcntl(fd, F_SETSIG, SIGPROF));
	assert_ok(fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){ F_OWNER_TID, gettid() }));
	for (int round = 1; round <= 3; round++) {
		assert_ok(ioctl(fd, PERF_EVENT_IOC_REFRESH, 1));
		while (overflows < round)
			spin();
		assert_int_equal(last_code, POLL_HUP);
	}
	spin_for_20_ms();
	assert_int_equal(overflows, 3);
}

IN_CHILD(bad_requests_are_refused)
{
	int fd = open_event((struct perf_event_attr){ 0 }, 0, -1);
	assert_errno(try_open((struct perf_event_attr){ .config = 99 }, 0, -1, -1), ENOENT);
	assert_errno(try_open((struct perf_event_attr){ 0 }, 0x3fffffff, -1, -1), ESRCH);
	assert_errno(try_open((struct perf_event_attr){ 0 }, -1, -1, -1), EINVAL);
	assert_errno(try_open((struct perf_event_attr){ 0 }, 0, -1, 1), EBADF);
	assert_errno(try_open((struct perf_event_attr){ .freq = true, .sample_freq = 1UL << 40 }, 0,
			      -1, -1),
		     EINVAL);
	assert_errno(ioctl(fd, PERF_EVENT_IOC_REFRESH, 1), EINVAL);
	assert_errno(ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, fd), EINVAL);
	assert_errno(write(fd, "", 1), EINVAL);
}

static void touch_400_pages(void)
{
	touch_pages(400);
}

int main(int argc, char **argv)
{
	if (argc > 1 && !strcmp(argv[1], "--fork"))
		return wait_status_of(start_child(touch_400_pages));
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_group_counts_only_while_it_is_enabled),
		cmocka_unit_test(children_are_counted_from_their_exec),
		cmocka_unit_test(samples_and_mappings_reach_the_ring),
		cmocka_unit_test(a_full_ring_counts_what_it_loses),
		cmocka_unit_test(an_overflow_sends_a_signal),
		cmocka_unit_test(bad_requests_are_refused),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// userfaultfd, as an unprivileged program may use it.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tests/support/guest.h"

#define PAGE 4096L
#define MISSING UFFDIO_REGISTER_MODE_MISSING
#define PROTECTED UFFDIO_REGISTER_MODE_WP

enum { PAGES = 64, READERS = 3 };

static int fd;
static char *memory, source[4 * PAGE];

static struct uffdio_range pages(long first, long count)
{
	return (struct uffdio_range){ (uintptr_t)memory + first * PAGE, count * PAGE };
}

static long fill(long first, long count, char value, uint64_t mode)
{
	memset(source, value, sizeof source);
	struct uffdio_copy copy = { pages(first, count).start, (uintptr_t)source, count * PAGE,
				    mode };
	ioctl(fd, UFFDIO_COPY, &copy);
	return copy.copy;
}

// The last page is there already.
static void set_up(uint64_t modes, uint64_t features)
{
	fd = (int)syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY | O_CLOEXEC);
	if (fd < 0)
		skip_because("the kernel has no userfaultfd");
	assert_ok(ioctl(fd, UFFDIO_API, &(struct uffdio_api){ UFFD_API, features }));
	memory = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		      0);
	madvise(memory, PAGES * PAGE, MADV_NOHUGEPAGE);
	memory[(PAGES - 1) * PAGE] = 9;
	struct uffdio_register request = { pages(0, PAGES), modes };
	if (ioctl(fd, UFFDIO_REGISTER, &request) < 0 && modes & PROTECTED)
		skip_because("the kernel protects no pages");
	assert_true(request.ioctls & 1 << _UFFDIO_COPY);
}

static int tear_down(void **state)
{
	close(fd);
	munmap(memory, PAGES * PAGE);
	return 0;
}

static struct uffd_msg next_fault(void)
{
	struct uffd_msg message;
	assert_int_equal(read(fd, &message, sizeof message), sizeof message);
	assert_int_equal(message.event, UFFD_EVENT_PAGEFAULT);
	return message;
}

static void *load(void *address)
{
	return (void *)(long)*(volatile char *)address;
}

static void *store(void *address)
{
	*(volatile char *)address = 7;
	return NULL;
}

static pthread_t start(void *(*body)(void *), long offset)
{
	pthread_t thread;
	assert_int_equal(pthread_create(&thread, NULL, body, memory + offset), 0);
	return thread;
}

static long finish(pthread_t thread)
{
	void *result;
	pthread_join(thread, &result);
	return (long)result;
}

static bool a_call_can_read(long page)
{
	return access(memory + page * PAGE, F_OK) == 0 || errno != EFAULT;
}

static void a_missing_page_waits_for_its_contents(void **state)
{
	set_up(MISSING, UFFD_FEATURE_THREAD_ID);
	assert_int_equal(memory[(PAGES - 1) * PAGE], 9);
	assert_false(a_call_can_read(2));
	pthread_t reader = start(load, 2 * PAGE + 5);
	struct uffd_msg fault = next_fault();
	assert_int_equal(fault.arg.pagefault.address, pages(2, 1).start);
	assert_int_equal(fault.arg.pagefault.flags, 0);
	assert_true(fault.arg.pagefault.feat.ptid &&
		    fault.arg.pagefault.feat.ptid != (unsigned)gettid());
	assert_int_equal(fill(2, 1, 42, 0), PAGE);
	assert_int_equal(finish(reader), 42);
	assert_true(a_call_can_read(2));
	assert_int_equal(fill(2, 1, 1, 0), -EEXIST);
	assert_int_equal(fill(0, 4, 1, 0), 2 * PAGE);
	assert_int_equal(fill(PAGES - 1, 2, 1, 0), -ENOENT);
	assert_ok(ioctl(fd, UFFDIO_ZEROPAGE, &(struct uffdio_zeropage){ pages(3, 1) }));
	assert_int_equal(memory[3 * PAGE], 0);
}

static void a_discarded_page_is_missing_again_whatever_its_protection(void **state)
{
	set_up(MISSING, 0);
	assert_int_equal(fill(0, 2, 1, 0), 2 * PAGE);
	assert_ok(madvise(memory, PAGE, MADV_DONTNEED));
	assert_ok(mprotect(memory, PAGES * PAGE, PROT_READ));
	assert_false(a_call_can_read(0));
	assert_true(a_call_can_read(1));
	assert_int_equal(fill(0, 1, 5, 0), PAGE);
	assert_int_equal(*memory, 5);
	assert_errno(getcwd(memory, PAGE) ? 0 : -1, EFAULT);
}

static long protect(long first, long count, uint64_t mode)
{
	return ioctl(fd, UFFDIO_WRITEPROTECT,
		     &(struct uffdio_writeprotect){ pages(first, count), mode });
}

static void a_store_to_a_protected_page_waits(void **state)
{
	set_up(PROTECTED, UFFD_FEATURE_PAGEFAULT_FLAG_WP);
	assert_ok(protect(0, PAGES, UFFDIO_WRITEPROTECT_MODE_WP));
	if (!may_be_restored())
		*memory = 1; // which was not there to be protected
	pthread_t writer = start(store, (PAGES - 1) * PAGE);
	assert_int_equal(next_fault().arg.pagefault.flags,
			 UFFD_PAGEFAULT_FLAG_WP | UFFD_PAGEFAULT_FLAG_WRITE);
	assert_int_equal(memory[(PAGES - 1) * PAGE], 9);
	assert_ok(protect(PAGES - 1, 1, 0));
	finish(writer);
	assert_int_equal(memory[(PAGES - 1) * PAGE], 7);
}

static void *sum_page_ends(void *start)
{
	long sum = 0;
	for (long page = 0; page < PAGES - 1; page++)
		sum += ((volatile char *)start)[page * PAGE + PAGE - 1];
	return (void *)sum;
}

static void no_thread_sees_a_page_half_filled(void **state)
{
	set_up(MISSING, 0);
	pthread_t readers[READERS];
	for (int i = 0; i < READERS; i++)
		readers[i] = start(sum_page_ends, 0);
	for (long page = 0; page < PAGES - 1; page++)
		assert_int_equal(fill(page, 1, 1, 0), PAGE);
	for (int i = 0; i < READERS; i++)
		assert_int_equal(finish(readers[i]), PAGES - 1);
}

static void serve_one_fault(void)
{
	assert_int_equal(memory[PAGE], 0); // its own copy is not registered
	assert_int_equal(fill((long)(next_fault().arg.pagefault.address - (uintptr_t)memory) / PAGE,
			      2, 33, 0),
			 2 * PAGE);
}

static void another_process_can_be_the_handler(void **state)
{
	set_up(MISSING, 0);
	pid_t handler = start_child(serve_one_fault);
	assert_int_equal(*(volatile char *)(memory + 4 * PAGE), 33);
	assert_true(a_call_can_read(5));
	assert_exits(handler, 0);
}

static void a_sleeping_call_can_use_a_page_that_another_process_fills(void **state)
{
	int ends[2];
	set_up(MISSING, 0);
	assert_ok(pipe(ends));
	pid_t handler = fork_child();
	if (!handler) {
		char path[32];
		sprintf(path, "/proc/%d/stat", getppid());
		while (!strstr(read_file(path), ") S "))
			sleep_ms(1);
		assert_int_equal(fill(0, 1, 3, 0), PAGE);
		_exit(write(ends[1], "x", 1) != 1);
	}
	assert_int_equal(read(ends[0], memory, 1), 1);
	assert_memory_equal(memory, "x\3", 2);
	assert_exits(handler, 0);
	close(ends[0]);
	close(ends[1]);
}

static void closing_or_unregistering_lets_the_waiters_go(void **state)
{
	set_up(MISSING, 0);
	pthread_t reader = start(load, 0);
	next_fault();
	struct uffdio_range first = pages(0, 1);
	assert_ok(ioctl(fd, UFFDIO_UNREGISTER, &first));
	assert_int_equal(finish(reader), 0);
	reader = start(load, PAGE);
	assert_ok(fcntl(fd, F_SETFL, O_NONBLOCK));
	assert_int_equal(poll(&(struct pollfd){ fd, POLLIN }, 1, -1), 1);
	close(fd);
	fd = -1;
	assert_int_equal(finish(reader), 0);
	assert_true(a_call_can_read(9));
}

static void moved_pages_leave_missing_ones_behind(void **state)
{
	set_up(MISSING, 0);
	assert_int_equal(fill(0, 1, 3, 0), PAGE);
	char *moved =
		mremap(memory, PAGES * PAGE, PAGES * PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
	assert_int_equal(moved[0] + moved[PAGE], 3);
	assert_false(a_call_can_read(0));
	munmap(moved, PAGES * PAGE);
}

static void touch_with_sigbus(void)
{
	set_up(MISSING, UFFD_FEATURE_SIGBUS);
	load(memory);
}

static void requests_are_checked(void **state)
{
	set_up(MISSING, 0);
	assert_int_equal(wait_status_of(start_child(touch_with_sigbus)) & 0x7f, SIGBUS);
	int other = assert_ok(syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY | O_NONBLOCK));
	struct uffdio_register request = { pages(0, 1), MISSING };
	assert_errno(ioctl(other, UFFDIO_REGISTER, &request), EINVAL);
	assert_ok(ioctl(other, UFFDIO_API, &(struct uffdio_api){ UFFD_API }));
	assert_errno(ioctl(other, UFFDIO_REGISTER, &request), EBUSY);
	assert_errno(read(other, source, sizeof(struct uffd_msg)), EAGAIN);
	assert_errno(read(other, source, 8), EINVAL);
	request.range.start++;
	assert_errno(ioctl(fd, UFFDIO_REGISTER, &request), EINVAL);
	assert_errno(protect(0, 1, 0), ENOENT);
	close(other);
}

#define TEST(name) cmocka_unit_test_teardown(name, tear_down)

static void a_debugger_can_use_pages_that_it_has_just_filled(void **state)
{
	pid_t owner = getpid();
	set_up(MISSING, 0);
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	pid_t handler = fork_child();
	if (!handler) {
		char seen[2] = { 1, 1 }, path[32];
		sprintf(path, "/proc/%d/stat", owner);
		while (!strstr(read_file(path), ") S "))
			sleep_ms(1);
		assert_int_equal(fill(0, 1, 3, 0), PAGE);
		assert_ok(ioctl(fd, UFFDIO_ZEROPAGE, &(struct uffdio_zeropage){ pages(1, 1) }));
		struct iovec here = { seen, 2 }, there = { memory + PAGE - 1, 2 };
		assert_int_equal(process_vm_readv(owner, &here, 1, &there, 1, 0), 2);
		assert_memory_equal(seen, "\3", 2);
		here.iov_base = "ab";
		assert_int_equal(process_vm_writev(owner, &here, 1, &there, 1, 0), 2);
		_exit(0);
	}
	assert_exits(handler, 0);
	assert_memory_equal(memory + PAGE - 2, "\3ab", 4);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_missing_page_waits_for_its_contents),
		TEST(a_discarded_page_is_missing_again_whatever_its_protection),
		TEST(a_store_to_a_protected_page_waits),
		TEST(no_thread_sees_a_page_half_filled),
		TEST(another_process_can_be_the_handler),
		TEST(a_sleeping_call_can_use_a_page_that_another_process_fills),
		TEST(closing_or_unregistering_lets_the_waiters_go),
		TEST(moved_pages_leave_missing_ones_behind),
		TEST(requests_are_checked),
		TEST(a_debugger_can_use_pages_that_it_has_just_filled),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// What is done to host files besides reads and writes.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/abi.h"
#include "base/clock.h"
#include "fs/host/io.h"
#include "tests/support/cmocka.h"

static bool is_cached(const char *page)
{
	unsigned char flags;
	assert_int_equal(mincore((void *)page, ABI_PAGE, &flags), 0);
	return flags & 1;
}

static void reading_ahead_fills_the_hosts_cache(void **state)
{
	enum { SIZE = 12 << 20, START = 1 << 20 };
	OWNED_FD file = { open("/var/tmp", O_TMPFILE | O_RDWR, 0600) };
	assert_int_equal(ftruncate(file.raw, SIZE), 0);
	const char *view = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, file.raw, 0);
	host_read_ahead(file, START + 1, 0);
	for (int64_t deadline = deadline_after(5 * SECOND); !is_cached(view + SIZE - ABI_PAGE);
	     usleep(1000))
		if (clock_now() > deadline)
			fail_msg("it was not read");
	assert_false(is_cached(view));
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(reading_ahead_fills_the_hosts_cache) };
	return cmocka_run_group_tests(tests, NULL, NULL);
}

// Memory policy, and the files that describe the first node.
#include <linux/mempolicy.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/guest.h"

enum { PAGE = 4096, BITS = 1024 };

static const unsigned long first_node[BITS / 64] = { 1 }, last_node[BITS / 64] = { [15] = 1 };
static unsigned long nodes[BITS / 64];

static int policy_of(void *address, unsigned long flags)
{
	int mode = -1;
	long result = syscall(SYS_get_mempolicy, &mode, nodes, (long)BITS, address, flags);
	if (result < 0 && (errno == ENOSYS || errno == EPERM))
		skip_because("the kernel has no memory policy");
	assert_ok(result);
	return mode;
}

static long set_policy(int mode, const unsigned long *mask)
{
	return syscall(SYS_set_mempolicy, mode, mask, (long)BITS);
}

static void check_inherited(void)
{
	assert_int_equal(policy_of(NULL, 0), MPOL_INTERLEAVE);
	assert_int_equal(nodes[0], 1);
}

static void threads_policy_is_kept_and_inherited(void **state)
{
	policy_of(NULL, MPOL_F_MEMS_ALLOWED);
	assert_true(nodes[0] & 1);
	assert_errno(set_policy(MPOL_BIND, NULL), EINVAL);
	assert_errno(set_policy(MPOL_BIND, last_node), EINVAL);
	assert_errno(set_policy(MPOL_DEFAULT, first_node), EINVAL);
	assert_errno(set_policy(99, first_node), EINVAL);
	assert_ok(set_policy(MPOL_INTERLEAVE, first_node));
	assert_in_child(check_inherited);
	assert_ok(set_policy(MPOL_DEFAULT, NULL));
	assert_int_equal(policy_of(NULL, 0), MPOL_DEFAULT);
	assert_int_equal(nodes[0], 0);
}

static long bind_range(char *start, long pages)
{
	return syscall(SYS_mbind, start, pages * PAGE, (long)MPOL_BIND, first_node, (long)BITS, 0L);
}

static void range_has_a_policy_of_its_own(void **state)
{
	const int flags = MAP_PRIVATE | MAP_ANONYMOUS, prot = PROT_READ | PROT_WRITE;
	char *pages = mmap(NULL, 3L * PAGE, prot, flags, -1, 0);
	assert_int_equal(policy_of(pages, MPOL_F_ADDR), MPOL_DEFAULT);
	assert_ok(munmap(pages + 2L * PAGE, PAGE));
	assert_errno(bind_range(pages, 3), EFAULT);
	assert_errno(bind_range(pages + 1, 1), EINVAL);
	assert_ok(bind_range(pages + PAGE, 1));
	assert_int_equal(policy_of(pages, MPOL_F_ADDR), MPOL_DEFAULT);
	assert_int_equal(policy_of(pages + PAGE, MPOL_F_ADDR), MPOL_BIND);
	assert_int_equal(policy_of(pages + PAGE, MPOL_F_ADDR | MPOL_F_NODE), 0);
	assert_ok(mmap(pages + PAGE, PAGE, prot, flags | MAP_FIXED, -1, 0));
	assert_int_equal(policy_of(pages + PAGE, MPOL_F_ADDR), MPOL_DEFAULT);
}

static void first_node_is_described(void **state)
{
	policy_of(NULL, 0);
	assert_int_equal(read_file("/sys/devices/system/node/online")[0], '0');
	assert_memory_equal(read_file("/sys/devices/system/node/node0/distance"), "10", 2);
	assert_non_null(
		strstr(read_file("/sys/devices/system/node/node0/meminfo"), "Node 0 MemFree: "));
	assert_true(strlen(read_file("/sys/devices/system/node/node0/cpumap")) > 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(threads_policy_is_kept_and_inherited),
		cmocka_unit_test(range_has_a_policy_of_its_own),
		cmocka_unit_test(first_node_is_described),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

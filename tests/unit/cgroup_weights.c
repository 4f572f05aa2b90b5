// Only a host with cgroup version 2 shows these in a file.
#include "runtime/cgroup/resources.h"
#include "tests/support/cmocka.h"

static int64_t weight_of(int64_t shares)
{
	return resources_cpu_weight(&(struct resources){ .cpu_shares = shares });
}

static void shares_keep_the_least_the_default_and_the_greatest(void **state)
{
	const int64_t pairs[][2] = {
		{ 0, 0 }, { 2, 1 }, { 512, 59 }, { 1024, 100 }, { 262144, 10000 }
	};
	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
		assert_int_equal(weight_of(pairs[i][0]), pairs[i][1]);
}

static void every_weight_has_shares_that_give_it(void **state)
{
	for (int64_t weight = 1; weight <= 10000; weight++)
		assert_int_equal(weight_of(resources_shares_of(weight, true)), weight);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(shares_keep_the_least_the_default_and_the_greatest),
		cmocka_unit_test(every_weight_has_shares_that_give_it),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

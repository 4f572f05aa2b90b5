// Lets tests/run choose cases by name, and keeps reports in order when a test forks or crashes.
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/cmocka.h"

__attribute__((constructor)) static void apply_case_filter(void)
{
	setvbuf(stdout, NULL, _IONBF, 0);
	cmocka_set_test_filter(getenv("TEST_CASES"));
}

// The input is the index of an unpacked tree.
#include "tests/fuzz/parsers/unpacked.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	log_set_sink(inspect_log);
	use_index(cursor_of(data, size), false);
	return 0;
}

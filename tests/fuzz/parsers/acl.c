// The input is the value of an access control list's extended attribute.
#include "base/acl.h"

#include <sys/stat.h>

#include "tests/fuzz/parsers/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	log_set_sink(inspect_log);
	SCRATCH struct acl *acl = NULL;
	if (acl_parse(&kernel_account, cursor_of(data, size), &acl) < 0)
		return 0;
	REQUIRE(acl_size(acl) <= size);
	if (!acl_is_valid(acl))
		return 0;
	mode_t mode = ~acl_mode(acl) & ACCESSPERMS;
	acl_set_mode(acl, mode);
	SCRATCH void *value = copy_of(cursor_of(data, size));
	acl_encode(acl, value);
	SCRATCH struct acl *again = NULL;
	REQUIRE(acl_parse(&kernel_account, cursor_of(value, acl_size(acl)), &again) == 0);
	REQUIRE(acl_is_valid(again) && acl_mode(again) == mode);
	return 0;
}

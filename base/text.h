// A string that grows, for text that the Sentry generates. After a failure it ignores what is
// added, so only the end needs a check.
#pragma once

#include "base/account.h"

struct text {
	struct account *account;
	char *data; // NUL-terminated, or NULL while empty
	size_t len, capacity;
	bool failed;
};

void text_append(struct text *text, const void *data, size_t len);
PRINTF(2, 3) void text_printf(struct text *text, const char *format, ...);
void text_free(struct text *text);

#define TEXT(name, payer) CLEANUP(text_free) struct text name = { .account = (payer) }

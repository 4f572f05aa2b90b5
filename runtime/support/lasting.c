#include "runtime/support/lasting.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/account.h"
#include "base/log.h"

static void *or_exit(void *memory)
{
	if (!memory) {
		log_error("out of memory");
		exit(EXIT_PICKET_FAILED);
	}
	return memory;
}

void *lasting_array(size_t count, size_t item_size)
{
	return or_exit(mem_alloc_flex(&kernel_account, 0, count, item_size));
}

char *lasting_printf(const char *format, ...)
{
	char *text;
	va_list arguments;
	va_start(arguments, format);
	int len = vasprintf(&text, format, arguments);
	va_end(arguments);
	return or_exit(len < 0 ? NULL : text);
}

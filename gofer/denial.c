#include "gofer/denial.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/journal.h"
#include "base/log.h"

enum { DENIALS_LOGGED_MAX = 100, WHAT_SIZE = 512 };

static uint64_t logged[DENIALS_LOGGED_MAX]; // the hashes of their remedies
static size_t logged_count;

void denial_log(const char *remedy, const char *format, ...)
{
	char what[WHAT_SIZE];
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(what, sizeof what, format, arguments);
	va_end(arguments);
	journal_note(JOURNAL_DENIED, "%s\n--allow-net %s", what, remedy);
	uint64_t hash = hash_bytes(remedy, strlen(remedy), 0);
	for (size_t i = 0; i < logged_count; i++)
		if (logged[i] == hash)
			return;
	if (logged_count == DENIALS_LOGGED_MAX)
		return;
	logged[logged_count++] = hash;
	log_warning("denied %s; allow it with --allow-net %s", what, remedy);
	if (logged_count == DENIALS_LOGGED_MAX)
		log_warning("further denials are not logged");
}

#include "base/journal.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/mutex.h"

enum { RECORD_SIZE_MAX = 24 << 10 }; // an export's path, and the longest within it

static struct {
	hostfd file;
	struct mutex lock; // covers the rest
	struct hash_table written;
	size_t records[JOURNAL_KINDS], bytes[JOURNAL_KINDS];
} journal = { { -1 }, MUTEX_INIT(RANK_LEAF) };

void journal_start(hostfd file)
{
	journal.file = file;
}

bool journal_is_kept(void)
{
	return journal.file.raw >= 0;
}

// False if there is no room for it.
static bool append(enum journal_kind kind, const char *record, size_t size)
{
	uint64_t hash = hash_bytes(record, size, 0);
	GUARD(&journal.lock);
	if (hash_first(&journal.written, hash))
		return true;
	bool fits = journal.records[kind] < JOURNAL_RECORDS_MAX &&
		    journal.bytes[kind] + size <= JOURNAL_BYTES_MAX;
	struct hash_node *node = fits ? NEW(&kernel_account, struct hash_node) : NULL;
	if (!node)
		return false;
	hash_insert(&journal.written, node, hash);
	journal.records[kind]++;
	journal.bytes[kind] += size;
	return write(journal.file.raw, record, size) == (ssize_t)size;
}

void journal_note(enum journal_kind kind, const char *format, ...)
{
	if (!journal_is_kept())
		return;
	UNZEROED char record[RECORD_SIZE_MAX];
	record[0] = (char)kind;
	va_list arguments;
	va_start(arguments, format);
	size_t len = (size_t)vsnprintf(record + 1, sizeof record - 1, format, arguments);
	va_end(arguments);
	// Cut short, it could pass for another name.
	if (len + 2 > sizeof record || !append(kind, record, len + 2))
		append(JOURNAL_FULL, (char[]){ JOURNAL_FULL, '\0' }, 2);
}

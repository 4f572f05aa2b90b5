#include "base/journal.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/mutex.h"

enum { RECORD_SIZE_MAX = 24 << 10 }; // an export's path, and the longest within it

struct written {
	struct hash_node node;
	struct written *earlier;
};

struct journal {
	struct list_node node;
	uint32_t origin;
	hostfd file;
	struct hash_table written;
	struct written *latest;
	size_t records[JOURNAL_KINDS], bytes[JOURNAL_KINDS];
};

static atomic_size_t count;
static struct mutex lock = MUTEX_INIT(RANK_LEAF); // covers the list and all in it
static struct list journals;

long journal_start(uint32_t origin, hostfd file)
{
	OWNED_FD owned = file;
	if (owned.raw < 0)
		return 0;
	struct journal *journal = NEW(&kernel_account, struct journal);
	if (!journal)
		return -ENOMEM;
	*journal = (struct journal){ .origin = origin, hostfd_move(&owned) };
	GUARD(&lock);
	list_append(&journals, &journal->node);
	count++;
	return 0;
}

void journal_stop(uint32_t origin)
{
	GUARD(&lock);
	LIST_FOR_EACH(journal, &journals, struct journal, node) {
		if (journal->origin != origin)
			continue;
		while (journal->latest) {
			SCRATCH struct written *written = journal->latest;
			journal->latest = written->earlier;
			hash_remove(&journal->written, &written->node);
		}
		list_remove(&journals, &journal->node);
		hostfd_close(&journal->file);
		mem_free(journal);
		count--;
	}
}

bool journal_is_kept(void)
{
	return count;
}

// False if there is no room for it.
static bool append_locked(struct journal *journal, const char *record, size_t size)
{
	enum journal_kind kind = (uint8_t)record[0];
	uint64_t hash = hash_bytes(record, size, 0);
	if (hash_first(&journal->written, hash))
		return true;
	bool fits = journal->records[kind] < JOURNAL_RECORDS_MAX &&
		    journal->bytes[kind] + size <= JOURNAL_BYTES_MAX;
	struct written *written = fits ? NEW(&kernel_account, struct written) : NULL;
	if (!written)
		return false;
	hash_insert(&journal->written, &written->node, hash);
	written->earlier = journal->latest;
	journal->latest = written;
	journal->records[kind]++;
	journal->bytes[kind] += size;
	return write(journal->file.raw, record, size) == (ssize_t)size;
}

static PRINTF(4, 0) void note(uint32_t origin, bool is_shared, enum journal_kind kind,
			      const char *format, va_list arguments)
{
	if (!journal_is_kept())
		return;
	UNZEROED char record[RECORD_SIZE_MAX];
	record[0] = (char)kind;
	size_t len = (size_t)vsnprintf(record + 1, sizeof record - 1, format, arguments);
	GUARD(&lock);
	LIST_FOR_EACH(journal, &journals, struct journal, node) {
		if (journal->origin != origin && !(is_shared && (!origin || !journal->origin)))
			continue;
		// Cut short, it could pass for another name.
		if (len + 2 > sizeof record || !append_locked(journal, record, len + 2))
			append_locked(journal, (char[]){ JOURNAL_FULL, '\0' }, 2);
	}
}

void journal_note(enum journal_kind kind, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	note(log_origin, true, kind, format, arguments);
	va_end(arguments);
}

void journal_note_in(uint32_t origin, enum journal_kind kind, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	note(origin, false, kind, format, arguments);
	va_end(arguments);
}

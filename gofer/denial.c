#include "gofer/denial.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/journal.h"
#include "base/log.h"

enum { DENIALS_LOGGED_MAX = 100, REMEMBERED_MAX = 100000, WHAT_SIZE = 512 };

struct tally {
	struct hash_node node;
	unsigned count;
};

bool denial_offers_net;
static struct hash_table tallies;

// How often this has been called with the text, for the present origin. It is above any limit if
// there is no room to remember that.
static unsigned count_one(const char *text)
{
	uint64_t hash = hash_bytes(text, strlen(text), log_origin);
	struct tally *tally = ITEM_OF(hash_first(&tallies, hash), struct tally, node);
	if (!tally && tallies.count < REMEMBERED_MAX &&
	    (tally = NEW(&kernel_account, struct tally)))
		hash_insert(&tallies, &tally->node, hash);
	return tally ? tally->count += tally->count < UINT_MAX : UINT_MAX;
}

void denial_log(const char *remedy, const char *format, ...)
{
	char what[WHAT_SIZE];
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(what, sizeof what, format, arguments);
	va_end(arguments);
	journal_note(JOURNAL_DENIED, "%s\n--allow-net %s", what, remedy);
	unsigned nth = count_one(remedy) == 1 ? count_one("") : UINT_MAX;
	if (nth <= DENIALS_LOGGED_MAX)
		log_warning("denied %s; allow it with --allow-net %s%s", what, remedy,
			    denial_offers_net ? ", or public addresses with --net" : "");
	if (nth == DENIALS_LOGGED_MAX)
		log_warning("further denials are not logged");
}

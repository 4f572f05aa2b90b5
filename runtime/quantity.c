#include "runtime/quantity.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/settings.h"

#define KIB 1024.0
#define MIB (KIB * KIB)
#define GIB (KIB * MIB)
#define TIB (KIB * GIB)

const struct unit size_units[] = { { "", 1 },	  { "k", KIB },	  { "kb", KIB },  { "kib", KIB },
				   { "m", MIB },  { "mb", MIB },  { "mib", MIB }, { "g", GIB },
				   { "gb", GIB }, { "gib", GIB }, { "t", TIB },	  { 0 } };
const struct unit time_units[] = { { "", 1 },	  { "ms", 0.001 }, { "s", 1 }, { "m", 60 },
				   { "h", 3600 }, { "d", 86400 },  { 0 } };
const struct unit no_units[] = { { "", 1 }, { 0 } };

double parse_quantity(const struct quantity *quantity, const char *text)
{
	char *end;
	double number = strtod(text, &end);
	const struct unit *unit = quantity->units;
	while (unit->suffix && strcasecmp(end, unit->suffix) != 0)
		unit++;
	number *= unit->size;
	size_t digits = strspn(text, quantity->is_whole ? "0123456789" : "0123456789.");
	if (text + digits != end || !(number >= quantity->least && number <= quantity->most))
		usage_error("%s takes %s, not '%s'", quantity->flag, quantity->expected, text);
	return number;
}

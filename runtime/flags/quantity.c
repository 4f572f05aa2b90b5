#include "runtime/flags/quantity.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/flags/settings.h"
#include "runtime/support/lasting.h"

#define KIB 1024.0
#define MIB (KIB * KIB)
#define GIB (KIB * MIB)
#define TIB (KIB * GIB)

// clang-format off
const struct unit size_units[] = {
	{ "", 1 }, { "b", 1 },
	{ "k", KIB }, { "kb", KIB }, { "ki", KIB }, { "kib", KIB },
	{ "m", MIB }, { "mb", MIB }, { "mi", MIB }, { "mib", MIB },
	{ "g", GIB }, { "gb", GIB }, { "gi", GIB }, { "gib", GIB },
	{ "t", TIB }, { "tb", TIB }, { "ti", TIB }, { "tib", TIB }, { 0 },
};
const struct unit time_units[] = {
	{ "", 1 }, { "ms", 0.001 }, { "s", 1 }, { "sec", 1 }, { "m", 60 }, { "min", 60 },
	{ "h", 3600 }, { "hr", 3600 }, { "d", 86400 }, { 0 },
};
// clang-format on
const struct unit cpu_units[] = { { "", 1 }, { "m", 0.001 }, { 0 } };
const struct unit no_units[] = { { "", 1 }, { 0 } };

// Takes a number and its unit off `text`. The unit is NULL if they are none.
static double take_term(const struct quantity *quantity, const char **text, const struct unit **out)
{
	size_t digits = strspn(*text, quantity->is_whole ? "0123456789" : "0123456789.");
	char *end, *copy = lasting_printf("%.*s", (int)digits, *text);
	double number = strtod(copy, &end);
	const char *suffix = *text + digits + ((*text)[digits] == ' ');
	size_t len = strcspn(suffix, "0123456789 ");
	const struct unit *unit = quantity->units;
	while (unit->suffix &&
	       (strlen(unit->suffix) != len || strncasecmp(suffix, unit->suffix, len) != 0))
		unit++;
	*out = digits && !*end && unit->suffix ? unit : NULL;
	*text = suffix + len + (suffix[len] == ' ');
	return number * unit->size;
}

double parse_quantity(const struct quantity *quantity, const char *text)
{
	const char *rest = text;
	const struct unit *unit;
	double number = take_term(quantity, &rest, &unit);
	// A time may go on in smaller units. Each needs its name: 1h30 could be minutes or seconds.
	while (*rest && unit && *unit->suffix && quantity->units == time_units) {
		double larger = unit->size;
		number += take_term(quantity, &rest, &unit);
		if (unit && (!*unit->suffix || unit->size >= larger))
			unit = NULL;
	}
	if (*rest || !unit || !(number >= quantity->least && number <= quantity->most))
		usage_error("%s takes %s, not '%s'", quantity->flag, quantity->expected, text);
	return number;
}

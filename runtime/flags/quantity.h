// Numbers on the command line, with their units.
#pragma once

#include "base/compiler.h"

#define SIZE_MOST 0x1p50

// A list of these ends with a NULL suffix.
struct unit {
	const char *suffix;
	double size;
};
// In bytes, in seconds, in CPUs, and plain.
extern const struct unit size_units[], time_units[], cpu_units[], no_units[];

struct quantity {
	const char *flag, *expected; // for the message
	double least, most;
	const struct unit *units;
	bool is_whole;
};

// Ends the command if it is not one.
double parse_quantity(const struct quantity *quantity, const char *text);

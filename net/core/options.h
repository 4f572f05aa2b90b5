// Socket options that are one stored number, as tables.
#pragma once

#include "base/cursor.h"

struct option_row {
	int level, name;
	struct {
		uint16_t offset, size;
	} field;      // an int, or a byte if every value fits one
	int min, max; // both 0 for a flag, which takes any value
};

#define OPTION_FIELD(T, name)                             \
	{                                                 \
		offsetof(T, name), sizeof(((T *)0)->name) \
	}

struct option_table {
	const struct option_row *rows;
	size_t count;
};

#define OPTION_TABLE(rows) ((struct option_table){ rows, ARRAY_SIZE(rows) })

// Of a struct socket_options.
extern const struct option_table socket_option_table;

// Each gives -ENOPROTOOPT if the table has no such row.
MUST_USE long option_store(struct option_table table, void *options, int level, int name,
			   int value);
MUST_USE long option_load(struct option_table table, const void *options, int level, int name,
			  int *out);

MUST_USE static inline long option_take_int(struct cursor value, int *out)
{
	return cur_bytes(&value, out, sizeof *out);
}

// Each cuts the value to fit, and gives 0.
long option_put(struct writer *out, const void *value, size_t len);
long option_put_int(struct writer *out, int value);

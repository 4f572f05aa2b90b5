// The unpacker: a child that parses what nobody vouches for. It is confined as the Sentry is, and
// can open nothing.
//
// Trust: assume that it falls. It asks for files by number, and we choose their names. Its output
//        is as hostile as its input.
#pragma once

#include "base/filter.h"
#include "base/host.h"
#include "base/text.h"

// The numbers of the files that are not called by theirs.
enum { UNPACKED_INDEX, UNPACKED_PASSWD, UNPACKED_GROUP, UNPACKED_FIRST_FILE };

enum { UNPACKER_OUTPUT_MAX = 64 << 20 };

struct unpacker {
	const char *name; // of its input, for messages
	// Runs in the child, and logs the cause of a failure.
	long (*work)(const void *argument);
	const void *argument;
	const hostfd *inputs; // the descriptors that it keeps, for pread
	size_t input_count;
	hostfd directory;      // for its files, or HOSTFD_NONE
	struct text *output;   // for what it says, or NULL
	struct text *warnings; // unless NULL, they go here and not to the log, each with a NUL
};

// Waits for its end. Logs the cause of a failure.
MUST_USE long unpacker_run(const struct unpacker *unpacker);

// These are for `work`, and log nothing.
MUST_USE long unpacker_say(const void *data, size_t len);
// Makes the file if it is not there.
MUST_USE long unpacker_open(uint32_t number, hostfd *out);
void unpacker_remove(uint32_t number);

extern const struct filter_rule unpacker_rules[];

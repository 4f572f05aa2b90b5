// The file of a change log: a header, and then batches of records. A batch counts whole or not at
// all, so one that a kill or a power cut left unfinished is dropped.
#pragma once

#include "base/host.h"
#include "fs/changelog/records.h"

enum { LOG_VERSION = 2 }; // 1 is the same without bases

struct log_file {
	hostfd fd;	     // borrowed
	uint64_t generation; // of two files, the higher is the log; 0 if this one is none
	off_t whole_until;   // so much was flushed before the header was written
	off_t end;	     // of the last batch
	bool is_old;	     // in its version, so it must be written anew before it grows
};

// Gives -EBADMSG for damage, and -EPROTO for another version.
MUST_USE long log_file_read_header(struct log_file *file);
MUST_USE long log_file_read(struct log_file *file, struct record_table *table);

// Writes a table as the whole of the file, which becomes valid only in the last step.
MUST_USE long log_file_write(struct log_file *file, uint64_t generation,
			     const struct record_table *table);
MUST_USE long log_file_append(struct log_file *file, const struct text *records);

// A change log keeps a container's overlays from one run to the next.
//
// Theory of operation
//
// A file's contents lie in a data file of the disk, and are written there at once. All else is in
// the log, to which each change adds one batch of records before its syscall returns. So the host
// has everything, and a kill of picket loses nothing. Only fsync waits for the host's disk.
//
// Nothing is recorded for a write. Instead a file is marked RECORD_IS_WRITTEN while it has writers,
// and the next run asks the host for the size of any that was left so. A file is recorded before
// its data file is made and until that is removed, so the next run also finds those left over.
//
// A change cannot be taken back once it is made, so room in the log is reserved first. When the
// log has doubled, the records that still hold are written to a second file, which takes over.
//
// Locking: `lock` is held from the start of a change until its records are written.
#pragma once

#include "fs/changelog/log_file.h"
#include "fs/disk/disk.h"

struct changelog {
	struct ref ref;
	struct disk *disk;
	struct host_file *hosts[2];
	struct record_table restored; // what it held when it was opened, until changelog_start
	_Atomic uint64_t last_id;
	bool is_abandoned; // so nothing more is written or removed

	struct mutex lock; // RANK_GOFER; covers the rest
	struct log_file file;
	struct text pending; // records that are yet to be written
	size_t reserved_pages;
	off_t compact_at;
	bool is_flushed, has_warned;
};
DECLARE_REF(changelog)

// Gives -EBADMSG for damage, -EPROTO for another version, and -EBUSY if it is in use.
MUST_USE long changelog_open(struct disk *disk, struct changelog **out);
// One of these follows: the first once every overlay has been restored, the second on a failure.
void changelog_start(struct changelog *log);
void changelog_abandon(struct changelog *log);

// On a full disk, only the last two may use up what has been reserved, and the last never fails.
enum log_need { LOG_TO_ADD, LOG_TO_ALTER, LOG_TO_FREE };
// Before a change: gives 0, or -ENOSPC if it might not be recorded.
MUST_USE long changelog_reserve(struct changelog *log, enum log_need kind);

// Its records are added to log->pending. Both do nothing to a NULL log.
struct changelog *changelog_begin(struct changelog *log);
void changelog_commit(struct changelog **log);
// What the rest of the block records is one batch.
#define CHANGELOG_BATCH(log)      \
	CLEANUP(changelog_commit) \
	__attribute__((unused)) struct changelog *batch_ = changelog_begin(log)

// Waits until the host's disk has the records, and the names of the data files.
MUST_USE long changelog_flush(struct changelog *log);

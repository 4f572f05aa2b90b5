// What a process of the sandbox has seen the guest do, kept in a file for `picket do --report`.
// The gofer and the Sentry have a file each, so that neither can speak for the other.
//
// A `picket exec --report` has journals of its own while it runs. They get what is noted under its
// log_origin, and what is noted under none.
//
// A record is one byte for its kind, then text, then a NUL. None is written twice.
#pragma once

#include "base/host.h"

enum journal_kind {
	JOURNAL_FULL = 1,	 // something was left out, as past one of the limits below
	JOURNAL_WRITTEN,	 // a path that was made or changed
	JOURNAL_REMOVED,	 // a path
	JOURNAL_CONNECTED,	 // "PROTOCOL ADDRESS:PORT NAME:PORT"; the name may be the address
	JOURNAL_ACCEPTED,	 // the guest's port
	JOURNAL_LOOKED_UP,	 // a name
	JOURNAL_DENIED,		 // "WHAT\nREMEDY"
	JOURNAL_MISSING_SYSCALL, // its name
	JOURNAL_USAGE,		 // the guest's "USER_NS SYSTEM_NS PEAK_BYTES"
	// The changes in the overlays as a command starts and as it ends: "STAMP PATH". The stamp
	// differs once the file has changed again, and is "-" for one that is removed.
	JOURNAL_BEFORE,
	JOURNAL_AFTER,
	JOURNAL_KINDS,
};

// For each kind.
enum { JOURNAL_RECORDS_MAX = 200000, JOURNAL_BYTES_MAX = 32 << 20 };

// Takes `file`, which may be HOSTFD_NONE. The origin 0 is the whole sandbox's. Without any journal,
// notes cost nothing and go nowhere.
MUST_USE long journal_start(uint32_t origin, hostfd file);
void journal_stop(uint32_t origin);
bool journal_is_kept(void);
// Takes only a lock of RANK_LEAF.
PRINTF(2, 3) void journal_note(enum journal_kind kind, const char *format, ...);
// In that one journal alone.
PRINTF(3, 4) void journal_note_in(uint32_t origin, enum journal_kind kind, const char *format, ...);

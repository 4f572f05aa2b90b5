// What a process of the sandbox has seen the guest do, kept in a file for `picket do --report`.
// The gofer and the Sentry have a file each, so that neither can speak for the other.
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
	JOURNAL_KINDS,
};

// For each kind.
enum { JOURNAL_RECORDS_MAX = 200000, JOURNAL_BYTES_MAX = 32 << 20 };

// Takes `file`. Until then, notes cost nothing and go nowhere.
void journal_start(hostfd file);
bool journal_is_kept(void);
// Takes only a lock of RANK_LEAF.
PRINTF(2, 3) void journal_note(enum journal_kind kind, const char *format, ...);

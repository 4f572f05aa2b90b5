// A tether is a socket on which the runtime drives the Sentry. It belongs to one container, and may
// launch one process, which dies with it. The host process at its other end is that process's
// stand-in: it takes its signals and carries its exit status.
//
// Trust: the Sentry believes the runtime. The runtime takes from the Sentry only numbers and log
//        lines, and no descriptor.
#pragma once

#include "base/host.h"

enum { STDIO_COUNT = 3, TETHER_SLOT_GOFER = STDIO_COUNT, TETHER_SLOT_PACKETS, TETHER_SLOTS };
enum { TETHER_TEXT_MAX = 4096 };

enum tether_kind {
	// To the Sentry. After a failure it logs the cause, answers TETHER_DONE with the errno, and
	// ignores all else.
	TETHER_ATTACH,	   // with another tether, for the same container
	TETHER_DESCRIPTOR, // with one to keep in slot `value`
	TETHER_SYNC,	   // asks for TETHER_DONE
	TETHER_PRESERVE,   // with one that the tether's process gets as `value`, before it starts
	TETHER_REFRESH,	   // the host may have changed the container's root
	// With a memfd of `value` bytes that holds a spec.
	TETHER_CREATE, // the tether moves to a new container, which uses the gofer slot
	TETHER_LAUNCH, // a process on the stdio slots; the first is the container's init
	TETHER_LINK,   // a change of an interface; a new one is on the packets slot
	TETHER_LIMITS, // changes to the container's: 0 keeps one, and -1 lifts it
	// For `picket do`. The first two come before its process.
	TETHER_LAYER, // with an archive to apply, whose name is the text
	TETHER_WATCH, // changes count from here; with the Sentry's journal, if there is one
	TETHER_LIST,  // asks for TETHER_LISTED
	// These are for after its exit.
	TETHER_DEBRIEF,	       // writes the journal, the profile, and a layer if given a file
	TETHER_COUNT_CHANGES,  // in the overlays, below the directory that is the text
	TETHER_COUNT_REMOVALS, // of host files that the guest had not made
	// These act on the tether's process, or if it has none on the container's init.
	TETHER_START,
	TETHER_SIGNAL,	   // `value` is the signal
	TETHER_SIGNAL_JOB, // for the foreground job, as from a terminal
	TETHER_FOREGROUND, // whether the host lets it use its terminal
	TETHER_SIGNAL_ALL, // for every process of the container

	// To the runtime.
	TETHER_DONE,	      // an errno, or else the pid of the container's nursery if it has one
	TETHER_LOG,	      // `value` is the level of the text
	TETHER_NO_EXEC,	      // execve's errno
	TETHER_STOPPED,	      // by signal `value`; not sent again before a TETHER_FOREGROUND
	TETHER_MODES_CHANGED, // once, before the guest first changes its terminal's modes
	TETHER_JOB_CONTROL,   // once, when the guest first chooses a foreground job
	TETHER_LISTED,	      // the text describes one process
	TETHER_COUNTED,	      // the answer to either request to count
	TETHER_EXITED,	      // the wait status
	TETHER_LOST_TEMPLATE, // no program can start any more
};

struct tether_message {
	uint32_t kind;
	int32_t value;
	char text[TETHER_TEXT_MAX]; // ends with a NUL once received
};

// Each borrows what it sends. If the other end has gone, the next receive says so.
void tether_send(hostfd tether, enum tether_kind kind, int value);
void tether_send_descriptor(hostfd tether, enum tether_kind kind, int value, hostfd passed);
void tether_send_text(hostfd tether, enum tether_kind kind, int value, const char *text);
void tether_send_named(hostfd tether, enum tether_kind kind, hostfd passed, const char *name);

// Waits for a message. -EPIPE once the other end has gone. A descriptor that comes with it is
// dropped if `passed` is NULL.
MUST_USE long tether_receive(hostfd tether, struct tether_message *out, hostfd *passed);

// The runtime drives the Sentry through RPC sockets. Each belongs to one container, and may
// launch one process, which dies with it. The host process at its other end is that process's
// stand-in: it takes its signals and carries its exit status.
//
// Trust: the Sentry believes the runtime. The runtime takes from the Sentry only numbers and log
//        lines, and no descriptor. A transfer is as hostile as a layer.
#pragma once

#include "base/host.h"

enum { STDIO_COUNT = 3, RPC_SLOT_GOFER = STDIO_COUNT, RPC_SLOT_PACKETS, RPC_SLOTS };
enum { RPC_TEXT_MAX = 4096 };

enum rpc_kind {
	// To the Sentry. After a failure it logs the cause, answers RPC_DONE with the errno, and
	// ignores all else.
	RPC_ATTACH,	// with another RPC socket, for the same container
	RPC_DESCRIPTOR, // with one to keep in slot `value`
	RPC_SYNC,	// asks for RPC_DONE
	RPC_PRESERVE,	// with one that the socket's process gets as `value`, before it starts
	// With a memfd of `value` bytes that holds a spec.
	RPC_CREATE, // the socket moves to a new container, which uses the gofer slot
	RPC_LAUNCH, // a process on the stdio slots; the first is the container's init
	RPC_LINK,   // a change of an interface; a new one is on the packets slot
	RPC_LIMITS, // changes to the container's: 0 keeps one, and -1 lifts it
	// With a stream socket for a transfer, whose purpose is `value`. Failures are told there.
	RPC_COPY,
	RPC_CHANGES,
	// With the socket of base/snapshot_protocol.h.
	RPC_SNAPSHOT,
	RPC_RESTORE, // on the stdio slots, before RPC_LAUNCH or if `value` is 1 in its place
	// For `picket do`. RPC_WATCH comes before its process, and its `value` asks for a notice
	// when the guest misses the network. For a process with an origin, it and RPC_DEBRIEF come
	// before the start and after the exit, and concern only a journal of that origin.
	RPC_WATCH, // changes count from here; with the Sentry's journal, if there is one
	RPC_CPUS, // the text has a 1 for each host CPU that the sandbox may use, and a 0 for others
	RPC_LIST, // asks for RPC_LISTED
	RPC_LIST_WAITS, // the same, for each task: its syscall, and where the Sentry sleeps in that
	RPC_FIND_THREAD, // asks for RPC_COUNTED, with the container's `first_thread`
	// These are for after its exit.
	RPC_DEBRIEF,	    // writes the journal, the profile, and a layer if given a file
	RPC_COUNT_CHANGES,  // in the overlays, below the directory that is the text
	RPC_COUNT_REMOVALS, // of host files that the guest had not made
	// These act on the socket's process, or if it has none on the container's init.
	RPC_START,
	RPC_SIGNAL,	// `value` is the signal
	RPC_SIGNAL_JOB, // for the foreground job, as from a terminal
	RPC_FOREGROUND, // whether the host lets it use its terminal
	RPC_SIGNAL_ALL, // for every process of the container
	RPC_END,	// SIGTERM for them all, and SIGKILL after `value` milliseconds
	RPC_DISOWN,	// the process is to outlive the socket

	// To the runtime.
	RPC_DONE,	   // an errno, or else the pid of the container's fork server if it has one
	RPC_LOG,	   // `value` is the level of the text
	RPC_AUDITED,	   // an event of sentry/task/audit.h
	RPC_EXECUTED,	   // execve's errno; 0 is sent only after RPC_DISOWN
	RPC_STOPPED,	   // by signal `value`; not sent again before an RPC_FOREGROUND
	RPC_MODES_CHANGED, // once, before the guest first changes its terminal's modes
	RPC_JOB_CONTROL,   // once, when the guest first chooses a foreground job
	RPC_LISTED,	   // the text describes one process, which has `value` threads
	RPC_COUNTED,	   // the answer to either request to count
	RPC_TIMED_OUT,	   // these two come before RPC_EXITED, for a process with an origin
	RPC_HOST_KILLED,   // it or a descendant, as the host does for memory
	RPC_EXITED,	   // the wait status
	RPC_LOST_TEMPLATE, // no program can start any more
};

struct rpc_message {
	uint32_t kind;
	int32_t value;
	char text[RPC_TEXT_MAX]; // ends with a NUL once received
};

// Each borrows what it sends. If the other end has gone, the next receive says so.
void rpc_send(hostfd rpc, enum rpc_kind kind, int value);
void rpc_send_descriptor(hostfd rpc, enum rpc_kind kind, int value, hostfd passed);
void rpc_send_text(hostfd rpc, enum rpc_kind kind, int value, const char *text);
void rpc_send_all(hostfd rpc, enum rpc_kind kind, int value, const char *text, hostfd passed);

// Waits for a message. -EPIPE once the other end has gone. A descriptor that comes with it is
// dropped if `passed` is NULL.
MUST_USE long rpc_receive(hostfd rpc, struct rpc_message *out, hostfd *passed);

// A process that the runtime launches, and the RPC socket on which its stand-in hears of it.
#pragma once

#include "sentry/boot/container.h"
#include "sentry/boot/rpc.h"
#include "sentry/lifecycle/launch.h"

struct launched {
	struct ref ref; // the process holds one until it exits
	struct container *container;
	struct host_file *rpc;
	struct launch_observer observer;
	struct process *process;
	struct tty *terminal; // a reference, if its stdio has one
	atomic_bool started, stop_reported;
	atomic_bool hurried; // its exit is to be reported without much regard for its last data
};
DECLARE_REF(launched)

// Takes the descriptors out of `stdio`. Each logs the cause of a failure.
MUST_USE long launched_new(struct container *container, const struct process_spec *spec,
			   hostfd stdio[STDIO_COUNT], struct host_file *rpc, struct launched **out);
MUST_USE long launched_preserve(struct launched *launched, int fd, hostfd *passed);
MUST_USE long launched_find_program(struct launched *launched, const char *program);
MUST_USE long launched_start(struct launched *launched);

// `kind` is one of the RPC_SIGNAL kinds.
void launched_signal(struct launched *launched, enum rpc_kind kind, int signal);
void launched_set_foreground(struct launched *launched, bool in_foreground);
// Kills it, whether or not it was started.
void launched_abandon(struct launched *launched);

// With a reference; NULL if `container` is, or if its init has exited.
struct launched *container_init(struct container *container);

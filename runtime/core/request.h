// Asking things of a container that exists, down a new RPC socket. All that can fail logs the
// cause.
#pragma once

#include "runtime/core/stand_in.h"
#include "runtime/core/state.h"

// A new RPC socket to a running container. -ESRCH if it has stopped.
MUST_USE long container_connect(const struct state *state, hostfd *out);
// The same for any of its sockets.
MUST_USE long container_connect_to(const struct state *state, const char *socket_name, hostfd *out);
// Asks for a process on the caller's stdio and `preserved` more descriptors, which it closes.
MUST_USE long container_launch(struct sandbox *sandbox, struct process_spec *process,
			       int preserved);
// Starts such a process in a container that exists, and makes the caller its stand-in.
MUST_USE long container_execute(const struct state *state, struct process_spec *process,
				int preserved, struct stand_in *out);
// Makes one request of a container, and waits until it is done.
MUST_USE long container_request(const struct state *state, enum rpc_kind kind, int value);

// For a sandbox of `up` or `do`.
// Kills the guest, and waits while the launcher writes --keep and --report. False if the Sentry
// does not obey.
bool container_end_guest(const struct state *state);

// The requests that `picket do` makes beyond those of a container: layers, and what the guest did.
#pragma once

#include "sentry/boot/process.h"

// For RPC_WATCH and RPC_DEBRIEF on the socket of a process that has an origin.
MUST_USE long observe_origin(const struct origin *origin, enum rpc_kind kind, hostfd *passed);
// For RPC_WATCH, RPC_DEBRIEF and RPC_LIST. Logs the cause of a failure.
MUST_USE long observe_obey(struct container *container, hostfd rpc,
			   const struct rpc_message *message, hostfd *passed);

// Transfers with a Sentry, down one of its RPC sockets. All that can fail logs the cause.
#pragma once

#include "runtime/changes/changeset.h"
#include "sentry/boot/rpc.h"

// `kind` is RPC_COPY or RPC_CHANGES. From here on, SIGPIPE is ignored.
MUST_USE long transfer_open(hostfd rpc, enum rpc_kind kind, int purpose, struct transfer **out);
void transfer_close(struct transfer **t);

// Fills set->received.
MUST_USE long changes_fetch(hostfd rpc, enum changes_request request, struct changeset *set);
// Tells the sandbox of the bases that the changes which are made have now.
MUST_USE long changes_settle(hostfd rpc, const struct changeset *set);
// Writes the bases in a scope to a file, as a transfer.
MUST_USE long changes_save_bases(hostfd rpc, const struct scope *scope, hostfd file);

// From a confined Sentry to running programs.
#pragma once

#include "base/host.h"

// Takes the first RPC socket. With `relay_log`, log lines go down the RPC sockets from now on.
void sentry_set_rpc(hostfd rpc, bool relay_log);
// Serves it on a new thread. The Sentry exits when it is closed.
MUST_USE long sentry_boot(void);
// The runtime then ends the sandbox, once it has saved what it was asked to.
void sentry_report_lost_template(void);
// Sends RPC_AUDITED down the first socket from here on.
void sentry_audit(void);

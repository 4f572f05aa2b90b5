// The gofer's side of base/relay_protocol.h. Once it has begun, all of it runs on the main thread.
#pragma once

#include "base/host.h"
#include "base/relay_protocol.h"
#include "gofer/policy.h"

// Before the gofer is confined: binds the published ports. Logs the cause of a failure.
MUST_USE long relay_start(struct net_policy *policy);
// Sends a message on the control channel, now or later. Takes `flow`.
void relay_tell(const struct relay_message *message, hostfd flow);
// Says once what was refused, and which value of --allow-net would allow it.
void relay_log_denial(const char *what, const char *remedy);

// The Sentry has gone. Exits once what it sent has been passed on, or after a few seconds.
void flows_finish(void);

enum flow_kind { FLOW_STREAM, FLOW_DATAGRAMS, FLOW_DNS };

// Takes a host socket that may still be connecting. Once it is connected, `news` goes to the Sentry
// with its end of the flow; if it fails to, a refusal does.
MUST_USE long flow_begin(enum flow_kind kind, hostfd host, struct net_policy *policy,
			 const struct relay_message *news);

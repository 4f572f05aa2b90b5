// The gofer's side of base/relay_protocol.h. Once it has begun, all of it runs on the main thread.
#pragma once

#include "base/host.h"
#include "base/relay_protocol.h"
#include "gofer/policy.h"

enum { RELAY_SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

// Before the gofer is confined: binds the published ports. Logs the cause of a failure.
MUST_USE long relay_start(struct net_policy *policy);
// Sends a message on the control channel, now or later. Takes `flow`.
void relay_tell(const struct relay_message *message, hostfd flow);
// False while messages wait for the control channel. Nothing new is taken on then.
bool relay_has_room(void);
MUST_USE long host_socket_enable(hostfd socket, int level, int option);
// Says once what was refused, and which value of --allow-net would allow it.
void relay_log_denial(const char *what, const char *remedy);

MUST_USE long listener_publish(const struct published_port *port);
MUST_USE long datagram_port_publish(const struct published_port *port);
// Accepts the clients that came while the relay had no room.
void listeners_resume(void);
// A mirror that cannot be made is left out: the guest's own listener is none the worse.
void mirror_open(const struct endpoint *place, uint64_t id);
void mirror_close(uint64_t id);

// The Sentry has gone. Exits once what it sent has been passed on, or else after a time.
void flows_finish(void);

enum flow_kind { FLOW_STREAM, FLOW_DATAGRAMS, FLOW_DNS };

// Takes a host socket that may still be connecting. Once it is connected, `news` goes to the Sentry
// with its end of the flow; if it fails to, a refusal does. Only FLOW_DNS needs the policy.
MUST_USE long flow_begin(enum flow_kind kind, hostfd host, struct net_policy *policy,
			 const struct relay_message *news);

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

MUST_USE long listener_publish(const struct published_port *port);
MUST_USE long datagram_port_publish(const struct published_port *port);
// Accepts the clients that came while the relay had no room.
void listeners_resume(void);
// A mirror that cannot be made is left out: the guest's own listener is none the worse.
void mirror_open(const struct endpoint *place, uint64_t id);
void mirror_close(uint64_t id);

// The Sentry has gone. Exits once what it sent has been passed on, or else after a time.
void flows_finish(void);

// What reads a flow's data on its way.
enum flow_reader { FLOW_UNREAD, FLOW_SITE_CHECK, FLOW_RESOLVER };

// Takes a host socket that may still be connecting. Once it is connected, `news` goes to the Sentry
// with its end of the flow; if it fails to, a refusal does. A reader needs the policy and the peer.
MUST_USE long flow_begin(hostfd host, const struct relay_message *news, enum flow_reader reader,
			 struct net_policy *policy, const struct endpoint *peer);
// Gives up the RELAY_OPEN with that id, unless it has been answered.
void flow_cancel(uint64_t id);

// The gofer's side of base/relay_protocol.h. Once it has begun, all of it runs on the main thread.
#pragma once

#include "base/host.h"
#include "base/relay_protocol.h"
#include "gofer/policy.h"

enum { RELAY_SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

// Before the gofer is confined: watches the published ports. Logs the cause of a failure.
MUST_USE long relay_start(struct net_policy *policy);
// Replaces the rules. `rules` is as for net_policy_allow, or empty. Takes `hosts`, the host's
// /etc/hosts, which may be HOSTFD_NONE.
MUST_USE long relay_change_rules(bool allows_public, const char *rules, hostfd hosts);
// Sends a message on the control channel, now or later. Takes `flow`.
void relay_send(const struct relay_message *message, hostfd flow);
// False while messages are queued for the control channel. No new flow may be started then.
bool relay_has_room(void);
MUST_USE long host_socket_enable(hostfd socket, int level, int option);

MUST_USE long listener_publish(const struct published_port *port);
MUST_USE long datagram_port_publish(const struct published_port *port);
// Accepts the clients that came while the relay had no room.
void listeners_resume(void);
// These make a host listener at the address of one of the guest's, for `kubectl port-forward`. A
// failure to make one is ignored, since the guest's own listener works without it.
void guest_listener_open(const struct endpoint *place, uint64_t id, bool is_exposed);
void guest_listener_close(uint64_t id);

// Call this when the Sentry has exited. The gofer exits once it has sent the remaining data, or
// after a timeout.
void flows_finish(void);

// What inspects a flow's data as it passes.
enum flow_reader { FLOW_UNREAD, FLOW_SITE_CHECK, FLOW_RESOLVER };

// Takes a host socket that may still be connecting. Once it is connected, `message` goes to the
// Sentry with its end of the flow; if it fails to, a refusal does. A reader needs the policy and
// the peer.
MUST_USE long flow_begin(hostfd host, const struct relay_message *message, enum flow_reader reader,
			 struct net_policy *policy, const struct endpoint *peer);
// Takes a connected Unix socket of that type, and the gofer's end of a flow that the Sentry gets
// otherwise.
MUST_USE long flow_adopt(hostfd host, hostfd sentry, int type);
// After a change of the rules: resets the flows that they no longer admit. Which name admitted a
// flow is not kept, so unless every name still has its rule, all those go.
void flows_review(const struct net_policy *policy, bool has_every_name);
// Abandons the RELAY_OPEN with that id, unless it has been answered.
void flow_cancel(uint64_t id);

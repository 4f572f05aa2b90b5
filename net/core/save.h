// What the families share in a snapshot (base/snapshot.h).
#pragma once

#include "base/snapshot.h"
#include "net/core/address.h"
#include "net/core/bytes.h"
#include "net/core/options.h"
#include "net/core/socket.h"

// The family of every kind of socket. IP and netlink sockets are listed by their namespace, which
// only numbers them as this.
extern const struct snapshot_kind any_socket_kind;

MUST_USE long snapshot_ip(struct snapshot *s, struct ip_address *address);
MUST_USE long snapshot_endpoint(struct snapshot *s, struct endpoint *endpoint);
// A load gives a reference.
MUST_USE long snapshot_slice(struct snapshot *s, struct slice *slice, size_t most);
MUST_USE long snapshot_byte_queue(struct snapshot *s, struct byte_queue *queue);
// Each row by its level and name, so that rows may be added.
MUST_USE long snapshot_options(struct snapshot *s, struct option_table table, void *options);
// Its owner, options, pending error and shutdown.
MUST_USE long snapshot_socket_fields(struct snapshot *s, struct socket *socket);
// The values of /proc/sys/net. Hold no lock.
MUST_USE long snapshot_net_settings(struct snapshot *s, struct net_ns *ns);

// Making a socket of any family, and closing it.
#pragma once

#include "net/core/socket.h"
#include "net/namespace.h"

MUST_USE long socket_new(struct net_ns *ns, const struct socket_caller *caller,
			 struct socket_kind kind, struct socket **out);
MUST_USE long socket_new_pair(struct net_ns *ns, const struct socket_caller *caller,
			      struct socket_kind kind, struct socket *out[2]);
// Closes it. A socket has one owner. Hold no lock.
void socket_put(struct socket *socket);
DEFINE_OWNED(socket)

#pragma once

#include "gofer/target.h"

// Makes a socket's node. If --host-uds allows, a host socket is bound there, for GOFER_LISTEN.
MUST_USE long unix_socket_create(const struct gofer_request *request, const struct target *parent,
				 const char *name, mode_t mode);

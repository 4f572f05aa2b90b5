// What the log and the audit log are told of the addresses that a guest calls.
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "fs/vfs/path.h"
#include "sentry/socket/socket.h"
#include "sentry/task/audit.h"
#include "sentry/task/cgroup.h"

enum { PATH_AT = offsetof(struct sockaddr_un, sun_path), TEXT_SIZE = 128 };

// An abstract name has @ for each NUL.
static void address_to_text(const struct socket_address *to, char out[static TEXT_SIZE])
{
	char ip[INET6_ADDRSTRLEN];
	if (to->family == AF_INET)
		snprintf(out, TEXT_SIZE, "%s:%u",
			 inet_ntop(AF_INET, &to->in.sin_addr, ip, sizeof ip),
			 ntohs(to->in.sin_port));
	else if (to->family == AF_INET6)
		snprintf(out, TEXT_SIZE, "[%s]:%u",
			 inet_ntop(AF_INET6, &to->in6.sin6_addr, ip, sizeof ip),
			 ntohs(to->in6.sin6_port));
	else if (to->family != AF_UNIX || to->len <= PATH_AT)
		snprintf(out, TEXT_SIZE, "family %u", to->family);
	else
		for (size_t i = 0; i < MIN(to->len - PATH_AT, sizeof to->un.sun_path); i++) {
			out[i] = to->un.sun_path[i] ?: to->un.sun_path[0] ? '\0' : '@';
			out[i + 1] = '\0';
		}
}

static bool is_on_host(struct task *t, const char *text)
{
	struct pathname name = { t->account, t->cred, t->fs, .text = text };
	OWNED_PATH(path);
	return path_resolve(&name, WALK_FOLLOW, &path) == 0 &&
	       strcmp(path_inode(&path)->fs->ops->name, "goferfs") == 0;
}

void socket_notice(struct task *t, const struct socket *socket, const char *kind,
		   const struct socket_address *to, long result)
{
	bool may_miss_host = to && to->family == AF_UNIX && result == -ECONNREFUSED &&
			     socket->type != SOCK_STREAM && *t->container->container_id &&
			     !t->container->told_of_host_socket;
	if (!may_miss_host && !(to && audit_sink))
		return;
	char text[TEXT_SIZE];
	address_to_text(to, text);
	if (audit_sink)
		audit_note(t, kind, result, text, NULL, 0);
	if (may_miss_host && is_on_host(t, text) &&
	    !atomic_exchange(&t->container->told_of_host_socket, true))
		log_warning("nothing in the sandbox listens at %s, and only stream sockets on a "
			    "volume can reach the host or another sandbox",
			    text);
}

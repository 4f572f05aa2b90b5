// What the audit log is told of the addresses that a guest calls.
#include <arpa/inet.h>
#include <stdio.h>

#include "sentry/socket/socket.h"
#include "sentry/task/audit.h"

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

void socket_notice(struct task *t, const char *kind, const struct socket_address *to, long result)
{
	if (!to || !audit_sink)
		return;
	char text[TEXT_SIZE];
	address_to_text(to, text);
	audit_note(t, kind, result, text, NULL, 0);
}

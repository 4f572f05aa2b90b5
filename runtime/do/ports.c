#include "runtime/do/ports.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/support/given_path.h"
#include "runtime/support/lasting.h"

// A Unix socket that we made, so that only it is removed.
static struct made {
	hostfd directory;
	const char *name;
	ino_t inode;
} made[POLICY_PORTS_MAX];

const char *ports_add_path(struct net_policy *policy, const char *text)
{
	const char *colon = strrchr(text, ':');
	if (!colon || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")])
		return "a Unix socket is given as PATH:GUEST_PORT, with one TCP port";
	const char *complaint = net_policy_publish(policy, colon + 1);
	if (!complaint)
		policy->ports[policy->port_count - 1].path =
			lasting_printf("%.*s", (int)(colon - text), text);
	return complaint;
}

// One that a sandbox left when it was killed.
static bool is_abandoned(const struct sockaddr_un *address)
{
	struct stat status;
	OWNED_FD probe = { socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0) };
	return lstat(address->sun_path, &status) == 0 && S_ISSOCK(status.st_mode) &&
	       HOST(connect(probe.raw, (const struct sockaddr *)address, sizeof *address)) ==
		       -ECONNREFUSED;
}

// Through its directory's descriptor, which follows no symlink and allows a path of any length.
static long bind_path(struct published_port *port, struct made *out)
{
	const char *name = strrchr(port->path, '/') + 1;
	const char *parent = dirname(lasting_printf("%s", port->path));
	OWNED_FD directory = { (int)TRY(
		open_without_symlinks(parent, O_PATH | O_DIRECTORY | O_CLOEXEC)) };
	struct sockaddr_un address = { AF_UNIX };
	if ((size_t)snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s",
			     directory.raw, name) >= sizeof address.sun_path)
		return -ENAMETOOLONG;
	if (is_abandoned(&address))
		unlinkat(directory.raw, name, 0);
	int fd = port->socket.raw =
		(int)TRY(HOST(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
	TRY(HOST(fchmod(fd, 0600))); // which bind gives to the file
	TRY(HOST(bind(fd, (struct sockaddr *)&address, sizeof address)));
	struct stat status;
	TRY(HOST(fstatat(directory.raw, name, &status, AT_SYMLINK_NOFOLLOW)));
	*out = (struct made){ hostfd_move(&directory), name, status.st_ino };
	return HOST(listen(fd, SOMAXCONN));
}

static long publish_at_path(struct view *view, struct published_port *port, struct made *out)
{
	char *real;
	TRY(given_path_check_new("-p", port->path));
	TRY(given_path_resolve("-p", port->path, &real));
	port->path = real;
	TRY(log_failure(bind_path(port, out), "cannot listen on %s", real));
	return view_protect(view, real); // or the guest could lead its clients elsewhere
}

static long publish_at_address(struct published_port *port, bool says_where)
{
	bool is_chosen = !port->host.port;
	long result = published_port_bind(port);
	char place[ENDPOINT_TEXT_SIZE];
	endpoint_to_text(&port->host, place);
	TRY(log_failure(result, "cannot listen on %s", place));
	if (is_chosen && says_where)
		log_warning("port %u%s is published on %s", port->guest_port,
			    port->is_udp ? "/udp" : "", place);
	return 0;
}

long ports_bind(struct do_options *o)
{
	for (size_t i = 0; i < o->network.port_count; i++) {
		struct published_port *port = &o->network.ports[i];
		TRY(port->path ? publish_at_path(&o->view, port, &made[i])
			       : publish_at_address(port, !o->prints_json));
	}
	return 0;
}

void ports_close(struct net_policy *policy)
{
	for (size_t i = 0; i < policy->port_count; i++)
		hostfd_close(&policy->ports[i].socket);
}

void ports_remove(const struct net_policy *policy)
{
	for (const struct made *at = made; at < made + policy->port_count; at++) {
		struct stat status;
		if (at->name &&
		    fstatat(at->directory.raw, at->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
		    status.st_ino == at->inode)
			unlinkat(at->directory.raw, at->name, 0);
	}
}

static json_object *describe(const struct published_port *port)
{
	char text[ENDPOINT_TEXT_SIZE];
	struct endpoint address = port->host;
	address.port = 0;
	endpoint_to_text(&address, text);
	text[strcspn(text, "]")] = '\0';
	json_object *out = json_object_new_object();
	put_integer(out, "guest", port->guest_port);
	put_member(out, "host", port->path ? NULL : json_object_new_int(port->host.port));
	put_string(out, "address", port->path ? NULL : text + (text[0] == '['));
	put_string(out, "protocol", port->is_udp ? "udp" : "tcp");
	if (port->path)
		put_string(out, "path", port->path);
	return out;
}

json_object *ports_describe(const struct net_policy *policy)
{
	json_object *all = json_object_new_array();
	for (size_t i = 0; i < policy->port_count; i++)
		json_object_array_add(all, describe(&policy->ports[i]));
	return all;
}

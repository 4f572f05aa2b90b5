#include "runtime/oci/network.h"

#include <fcntl.h>
#include <linux/if_packet.h>
#include <net/if_arp.h>
#include <sched.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "runtime/oci/attach.h"
#include "runtime/oci/netlink.h"

enum { SOCKET_BUFFER = 8 << 20 };

struct survey {
	struct netlink_dump links, addresses, routes;
};

static bool is_ip(int family)
{
	return family == AF_INET || family == AF_INET6;
}

static void add_setting(struct text *out, uint16_t type, const struct netlink_object *object)
{
	uint16_t header[] = { type, (uint16_t)object->body.left };
	text_append(out, header, sizeof header);
	text_append(out, object->body.at, object->body.left);
}

static void list_settings(const struct survey *survey, int index, struct text *out)
{
	for (size_t i = 0; i < survey->addresses.count; i++) {
		const struct netlink_object *at = &survey->addresses.objects[i];
		if ((int)at->address.ifa_index == index && is_ip(at->address.ifa_family))
			add_setting(out, RTM_NEWADDR, at);
	}
	for (size_t i = 0; i < survey->routes.count; i++) {
		const struct netlink_object *at = &survey->routes.objects[i];
		int through = 0;
		netlink_attribute(at, RTA_OIF, &through, sizeof through);
		if (through == index && is_ip(at->route.rtm_family) &&
		    at->route.rtm_table == RT_TABLE_MAIN && at->route.rtm_type == RTN_UNICAST)
			add_setting(out, RTM_NEWROUTE, at);
	}
}

static long set_option(hostfd socket, int level, int name, int value)
{
	return HOST(setsockopt(socket.raw, level, name, &value, sizeof value));
}

static long open_packet_socket(int index, hostfd *out)
{
	out->raw = (int)TRY(HOST(socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
	TRY(set_option(*out, SOL_PACKET, PACKET_VNET_HDR, 1));
	TRY(set_option(*out, SOL_PACKET, PACKET_IGNORE_OUTGOING, 1));
	// Only the host's root may pass net.core.rmem_max.
	if (set_option(*out, SOL_SOCKET, SO_RCVBUFFORCE, SOCKET_BUFFER) < 0)
		TRY(set_option(*out, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER));
	if (set_option(*out, SOL_SOCKET, SO_SNDBUFFORCE, SOCKET_BUFFER) < 0)
		TRY(set_option(*out, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER));
	struct sockaddr_ll where = { AF_PACKET, htobe16(ETH_P_ALL), index };
	return HOST(bind(out->raw, (struct sockaddr *)&where, sizeof where));
}

static long silence_host(const struct netlink_dump *addresses, int index, const char *name)
{
	for (size_t i = 0; i < addresses->count; i++) {
		const struct netlink_object *at = &addresses->objects[i];
		// Removing an address also removes those that are secondary to it.
		long result = (int)at->address.ifa_index == index
				      ? netlink_send_back(at, RTM_DELADDR)
				      : 0;
		if (result != -EADDRNOTAVAIL)
			TRY(result);
	}
	// Else a router's advertisement would give it a new address.
	const char *path = lasting_printf("/proc/sys/net/ipv6/conf/%s/disable_ipv6", name);
	OWNED_FD setting = { open(path, O_WRONLY | O_CLOEXEC) };
	return setting.raw < 0 ? 0 : HOST(write(setting.raw, "1", 1));
}

static long hand_over_link(const struct survey *survey, const struct netlink_object *link,
			   struct link_spec *spec, struct sandbox *sandbox)
{
	int index = spec->index;
	if (link->link.ifi_type != ARPHRD_ETHER)
		return -EPROTONOSUPPORT;
	netlink_attribute(link, IFLA_ADDRESS, spec->mac, sizeof spec->mac);
	netlink_attribute(link, IFLA_MTU, &spec->mtu, sizeof spec->mtu);
	TEXT(settings, &kernel_account);
	list_settings(survey, index, &settings);
	if (settings.failed)
		return -ENOMEM;
	spec->settings = settings.data;
	spec->settings_len = settings.len;
	OWNED_FD packets = HOSTFD_NONE;
	TRY(open_packet_socket(index, &packets));
	TRY(silence_host(&survey->addresses, index, spec->name));
	return sandbox_add_link(sandbox, spec, packets);
}

static long survey_namespace(hostfd ns, struct survey *out)
{
	TRY(HOST(setns(ns.raw, CLONE_NEWNET)));
	TRY(netlink_dump(RTM_GETLINK, &out->links));
	TRY(netlink_dump(RTM_GETADDR, &out->addresses));
	return netlink_dump(RTM_GETROUTE, &out->routes);
}

static long hand_over_all(const struct state *state, hostfd ns)
{
	struct survey survey;
	TRY(log_failure(survey_namespace(ns, &survey), "cannot read the container's network"));
	struct stand_in caller = { .for_engine = true };
	TRY(container_connect(state, &caller.sandbox.tether));
	for (size_t i = 0; i < survey.links.count; i++) {
		const struct netlink_object *link = &survey.links.objects[i];
		if ((link->link.ifi_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)
			continue;
		struct link_spec spec = { link->link.ifi_index };
		netlink_attribute(link, IFLA_IFNAME, spec.name, sizeof spec.name - 1);
		TRY(log_failure(hand_over_link(&survey, link, &spec, &caller.sandbox),
				"cannot take over the interface %s", spec.name));
	}
	return stand_in_sync(&caller);
}

static bool is_namespace_of(hostfd ns, const char *process)
{
	struct stat ours, theirs;
	return fstat(ns.raw, &ours) == 0 &&
	       stat(lasting_printf("/proc/%s/ns/net", process), &theirs) == 0 &&
	       ours.st_ino == theirs.st_ino;
}

long network_hand_over(const struct state *state)
{
	const char *path = lasting_printf("/proc/%d/ns/net", state->stand_in.pid);
	OWNED_FD ns = { (int)TRY(log_failure(HOST(open(path, O_RDONLY | O_CLOEXEC)), "%s", path)) };
	if (is_namespace_of(ns, "self") || is_namespace_of(ns, "1")) {
		log_warning(
			"the host's network is never shared: the container has only a loopback");
		return 0;
	}
	// In a child, since a rootless engine's namespace can be left but not entered again.
	pid_t child = (pid_t)TRY(log_failure(HOST(fork()), "cannot read the container's network"));
	if (child == 0)
		_exit(hand_over_all(state, ns) < 0);
	int status;
	TRY(HOST(waitpid(child, &status, 0)));
	return status ? -ECANCELED : 0;
}

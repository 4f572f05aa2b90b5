#include "runtime/oci/traffic_control.h"

#include <linux/bpf.h>
#include <linux/pkt_sched.h>
#include <net/if.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/oci/netlink.h"

enum { TCX_INGRESS = 46, TCX_EGRESS = 47 }; // attach types of Linux 6.6

// The query fails on older kernels, and for a rootless engine, which cannot attach one either.
static bool has_program(int index, unsigned type)
{
	union bpf_attr query;
	memset(&query, 0, sizeof query);
	query.query.target_fd = (uint32_t)index;
	query.query.attach_type = type;
	return syscall(SYS_bpf, BPF_PROG_QUERY, &query, sizeof query) == 0 && query.query.prog_cnt;
}

bool traffic_control_has_program(int index)
{
	return has_program(index, TCX_INGRESS) ||
	       (index == LOOPBACK_INDEX && has_program(index, TCX_EGRESS));
}

// Gives whether the hook has any.
static long has_filter(int index, uint32_t hook)
{
	OWNED_FD socket = HOSTFD_NONE;
	TRY(host_netlink_open(NETLINK_ROUTE, 0, &socket));
	TEXT(filters, &kernel_account);
	struct tcmsg place = { .tcm_ifindex = index, .tcm_parent = TC_H_MAKE(TC_H_CLSACT, hook) };
	long result = host_netlink_ask(socket, RTM_GETTFILTER, NLM_F_DUMP,
				       cursor_of(&place, sizeof place), &filters);
	if (result != -EOPNOTSUPP) // else the host has no filters
		TRY(result);
	return filters.len > 0;
}

static bool has_xdp(struct cursor attributes)
{
	struct cursor xdp, mode;
	return netlink_find(attributes, IFLA_XDP, &xdp) == 0 &&
	       netlink_find(xdp, IFLA_XDP_ATTACHED, &mode) == 0 && mode.left &&
	       mode.at[0] != XDP_ATTACHED_NONE;
}

static bool has_queue(struct cursor attributes)
{
	char kind[IFNAMSIZ + 1] = "";
	struct cursor value;
	if (netlink_find(attributes, IFLA_QDISC, &value) == 0)
		netlink_take_fixed(&value, kind, IFNAMSIZ);
	return *kind && strcmp(kind, "noqueue") != 0 && strcmp(kind, "noop") != 0;
}

long traffic_control_find(struct cursor link, const char **out)
{
	struct ifinfomsg info;
	TRY(cur_bytes(&link, &info, sizeof info));
	bool is_loopback = info.ifi_index == LOOPBACK_INDEX;
	if (!is_loopback && !(info.ifi_flags & IFF_UP))
		return 0;
	if (TRY(has_filter(info.ifi_index, TC_H_MIN_INGRESS)))
		*out = "a tc ingress filter";
	else if (traffic_control_has_program(info.ifi_index))
		*out = "a tcx program";
	else if (is_loopback && TRY(has_filter(info.ifi_index, TC_H_MIN_EGRESS)))
		*out = "a tc egress filter";
	else if (is_loopback && has_xdp(link))
		*out = "an XDP program";
	else if (is_loopback && has_queue(link))
		*out = "a queueing discipline";
	return 0;
}

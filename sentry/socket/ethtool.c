// SIOCETHTOOL: what engines and monitors ask of a link.
#include <linux/ethtool.h>

#include "net/link/bridge.h"
#include "net/link/tun.h"
#include "sentry/socket/socket.h"
#include "sentry/task/task.h"
#include "sentry/uaccess/copy.h"

// The only statistic, which a veth has.
static const char peer_index[ETH_GSTRING_LEN] = "peer_ifindex";

union command {
	struct ethtool_value value;
	struct ethtool_cmd settings;
	struct ethtool_drvinfo driver;
	struct {
		uint32_t code, reserved;
		uint64_t mask;
		uint32_t count;
	} sets;
	struct {
		uint32_t code, set, count;
		char name[ETH_GSTRING_LEN];
	} strings;
	struct {
		uint32_t code, count;
		uint64_t value;
	} statistics;
};

// How much of it is read.
static size_t size_of_question(uint32_t code)
{
	switch (code) {
	case ETHTOOL_GSSET_INFO:
		return sizeof(struct ethtool_sset_info);
	case ETHTOOL_GSTRINGS:
	case ETHTOOL_STXCSUM:
	case ETHTOOL_SSG:
	case ETHTOOL_STSO:
	case ETHTOOL_SGSO:
		return sizeof(struct ethtool_value);
	default:
		return sizeof code;
	}
}

// Gives the size of the answer. The offloads all stand for taking bursts.
static long answer(struct interface *interface, const struct cred *cred, union command *c)
{
	uint32_t count = interface->peer != NULL, code = c->value.cmd;
	bool is_loopback = interface->flags & IFF_LOOPBACK;
	switch (code) {
	case ETHTOOL_GDRVINFO:
		c->driver = (struct ethtool_drvinfo){ code, .version = "1.0", .n_stats = count };
		strcpy(c->driver.driver, interface->ops->kind ?: "picket");
		return is_loopback ? -EOPNOTSUPP : (long)sizeof c->driver;
	case ETHTOOL_GSET:
		c->settings =
			(struct ethtool_cmd){ code, .speed = SPEED_10000, .duplex = DUPLEX_FULL };
		return is_loopback ? -EOPNOTSUPP : (long)sizeof c->settings;
	case ETHTOOL_GLINK:
		c->value.data = interface_is_running(interface);
		return sizeof c->value;
	case ETHTOOL_GSSET_INFO:
		c->sets.mask &= (uint64_t)count << ETH_SS_STATS;
		c->sets.count = count;
		return (long)(sizeof(struct ethtool_sset_info) + (c->sets.mask ? sizeof count : 0));
	case ETHTOOL_GSTRINGS:
		c->strings.count = c->strings.set == ETH_SS_STATS ? count : 0;
		memcpy(c->strings.name, peer_index, sizeof peer_index);
		return (long)(sizeof(struct ethtool_gstrings) +
			      c->strings.count * sizeof peer_index);
	case ETHTOOL_GSTATS:
		c->statistics.count = count;
		c->statistics.value = count ? (uint64_t)interface->peer->index : 0;
		return count ? (long)sizeof c->statistics : -EOPNOTSUPP;
	case ETHTOOL_GRXCSUM:
	case ETHTOOL_GTXCSUM:
	case ETHTOOL_GSG:
	case ETHTOOL_GTSO:
	case ETHTOOL_GGSO:
		c->value.data = interface->segments;
		return sizeof c->value;
	case ETHTOOL_STXCSUM:
	case ETHTOOL_SSG:
	case ETHTOOL_STSO:
	case ETHTOOL_SGSO:
		if (!net_capable(interface->ns, cred, CAP_NET_ADMIN))
			return -EPERM;
		if (!interface->ops->kind || tun_of(interface))
			return -EOPNOTSUPP;
		interface->segments = c->value.data;
		return 0;
	default:
		return -EOPNOTSUPP;
	}
}

static long ask(struct net_ns *ns, const struct cred *cred, const char *name, union command *c)
{
	NET_GUARD(ns);
	struct interface *interface = interface_by_name(ns, name);
	return interface ? answer(interface, cred, c) : -ENODEV;
}

long ethtool_ioctl(struct task *t, struct net_ns *ns, const char *name, gaddr argument)
{
	union command command;
	memset(&command, 0, sizeof command);
	uint32_t code;
	TRY(copy_in(t, &code, argument, sizeof code));
	TRY(copy_in(t, &command, argument, size_of_question(code)));
	command.value.cmd = code;
	size_t size = (size_t)TRY(ask(ns, t->cred, name, &command));
	return size ? copy_out(t, argument, &command, size) : 0;
}
